"""The model file: a zip of `model.json` and `.npy` arrays. docs/saved-models.md is its contract."""

import json
import math
import warnings
import zipfile
import zlib
from collections.abc import Callable, Mapping
from importlib.metadata import version
from typing import Any

import numpy as np

from latentia.data.files.formats import Source, read_npy
from latentia.data.files.writing import replacing
from latentia.data.schema import Column, Schema
from latentia.engine.result import SearchReport, Status
from latentia.estimators.factor_analysis import FactorAnalysis
from latentia.estimators.gaussian_mixture import GaussianMixture
from latentia.estimators.hmm import HMM
from latentia.estimators.kmeans import KMeans
from latentia.estimators.layout import Layout
from latentia.estimators.mixture import Mixture
from latentia.estimators.regression_mixture import RegressionMixture
from latentia.families.catalogue import FAMILIES
from latentia.families.design import Design
from latentia.families.profile import Profile
from latentia.families.redundancy import Redundancy

VERSION = 1
MAX_UNPACKED = 2**31  # bytes in all
_MAX_DESCRIPTION = 2**28
_DESCRIPTION = "model.json"
_TYPES = ("bool", "int32", "int64", "float32", "float64")

# Nothing else is ever built from a file. These names and their fields are part of the format.
ESTIMATORS: dict[str, Any] = {
    kind.__name__: kind
    for kind in (KMeans, GaussianMixture, Mixture, HMM, FactorAnalysis, RegressionMixture)
}
_RECORDS = (Column, Schema, Layout, Profile, Redundancy, Design, SearchReport)


def _record(name: str) -> Any:
    """The class that a file may name, or None."""
    kinds = (*_RECORDS, *(family.distribution for family in FAMILIES.values()))
    return next((kind for kind in kinds if kind.__name__ == name), None)


def save(estimator: Any, path: Source) -> None:
    name = type(estimator).__name__
    if ESTIMATORS.get(name) is not type(estimator):
        raise TypeError(
            f"{name} is not one of Latentia's own estimators, so no release could open it"
        )
    arrays: list[np.ndarray] = []
    parameters = {}
    for key, value in estimator.get_params(deep=False).items():
        if callable(value) or isinstance(value, np.random.RandomState | np.random.Generator):
            warnings.warn(f"{key} is code, not data, and is saved as its default", stacklevel=3)
        else:
            parameters[key] = _encode(value, arrays)
    fitted = {key: _encode(getattr(estimator, key), arrays) for key in _fitted_names(estimator)}
    header = {"format": "latentia", "version": VERSION, "written_by": version("latentia")}
    description = header | {"estimator": name, "parameters": parameters, "fitted": fitted}
    if (size := sum(array.nbytes for array in arrays)) > MAX_UNPACKED - _MAX_DESCRIPTION:
        raise ValueError(f"the model holds {size:,} bytes, too many for a model file")
    with replacing(path) as file, zipfile.ZipFile(file, "w") as archive:
        text = json.dumps(description, allow_nan=False, separators=(",", ":"))
        archive.writestr(zipfile.ZipInfo(_DESCRIPTION), text, zipfile.ZIP_DEFLATED)
        for number, array in enumerate(arrays):
            with archive.open(zipfile.ZipInfo(f"{number}.npy"), "w") as entry:
                np.lib.format.write_array(entry, array, allow_pickle=False)


def _is_fitted_name(name: str) -> bool:
    return name.isidentifier() and name.endswith("_") and not name.startswith("_")


def _fitted_names(estimator: Any) -> list[str]:
    return [*filter(_is_fitted_name, vars(estimator)), *estimator._kept]


def _encode(value: Any, arrays: list[np.ndarray]) -> Any:
    """Plain JSON, with every other kind of value as an object that names its kind."""
    value = value.item() if isinstance(value, np.generic) else value
    if isinstance(value, Status):
        return {"status": str(value)}
    if isinstance(value, float) and not math.isfinite(value):
        return {"float": str(value)}
    if value is None or isinstance(value, str | int | float):
        return value
    if _record(type(value).__name__) is type(value):
        fields = value._asdict() if hasattr(value, "_asdict") else vars(value)
        return {
            "record": [type(value).__name__, {k: _encode(v, arrays) for k, v in fields.items()}]
        }
    if isinstance(value, Mapping):
        return {"dict": [[_encode(part, arrays) for part in pair] for pair in value.items()]}
    if isinstance(value, list):
        return [_encode(item, arrays) for item in value]
    if isinstance(value, tuple | set | frozenset | range):
        return {"tuple": [_encode(item, arrays) for item in value]}
    array = np.asarray(value.toarray() if hasattr(value, "toarray") else value)
    if array.dtype.kind in "OU" and all(isinstance(item, str) for item in array.flat):
        return {"names": [str(item) for item in array]}
    arrays.append(array if array.dtype.name in _TYPES else array.astype(np.float64))
    return {"array": len(arrays) - 1}


def _decode(value: Any, array: Callable[[int], np.ndarray]) -> Any:
    if isinstance(value, list):
        return [_decode(item, array) for item in value]
    if not isinstance(value, dict):
        return value
    ((kind, content),) = value.items()
    if kind == "record":
        if (record := _record(content[0])) is None:
            raise _Refusal(
                f"the model file holds {content[0]!r:.60}, which this Latentia does not know: "
                "it is from a newer release, or damaged"
            )
        return record(**{k: _decode(v, array) for k, v in content[1].items()})
    builders: dict[str, Callable[[Any], Any]] = {"status": Status, "float": float, "array": array}
    builders |= {"dict": dict, "tuple": tuple, "names": lambda names: np.array(names, dtype=object)}
    return builders[kind](_decode(content, array))


def load(path: Source) -> Any:
    """The estimator that `save` wrote. No code in the file is ever run.

    Args:
        path: A file from an estimator's `save`, or from `latentia fit --save`.

    Raises:
        ValueError: If the file is cut, foreign, too large, or from a newer release.
    """
    with open(path, "rb") as file:
        try:
            with zipfile.ZipFile(file) as archive:
                return _build(archive, _describe(archive, path))
        except _Refusal:
            raise
        except (zipfile.BadZipFile, zlib.error, EOFError, OSError, NotImplementedError) as error:
            raise ValueError(
                f"{path} is not a Latentia model, or is cut or damaged ({error})"
            ) from None
        except (
            ValueError,
            LookupError,
            TypeError,
            AttributeError,
            ArithmeticError,
            RuntimeError,
        ) as error:
            raise ValueError(
                f"{path} is a damaged model file ({type(error).__name__}: {error})"
            ) from None


class _Refusal(ValueError):
    """Already says what is wrong with the file."""


def _describe(archive: zipfile.ZipFile, path: Source) -> Any:
    if _DESCRIPTION not in archive.namelist():
        raise _Refusal(f"{path} is not a Latentia model: it has no {_DESCRIPTION}")
    size = sum(entry.file_size for entry in archive.infolist())
    if size > MAX_UNPACKED or archive.getinfo(_DESCRIPTION).file_size > _MAX_DESCRIPTION:
        limits = f"{MAX_UNPACKED:,} in all and {_MAX_DESCRIPTION:,} for {_DESCRIPTION}"
        raise _Refusal(f"{path} unpacks to {size:,} bytes, and the limits are {limits}")
    description = json.loads(archive.read(_DESCRIPTION))
    if not isinstance(description, dict) or description.get("format") != "latentia":
        raise _Refusal(f"{path} is not a Latentia model")
    if description["version"] > VERSION or description["estimator"] not in ESTIMATORS:
        raise _Refusal(
            f"{path} was saved by a newer Latentia, in format {description['version']}; "
            f"this one reads up to format {VERSION}. Upgrade to open it"
        )
    return description


def _build(archive: zipfile.ZipFile, description: Any) -> Any:
    unread = set(archive.namelist())

    def array(number: int) -> np.ndarray:
        unread.remove(name := f"{number}.npy")  # once each, or a small file could fill memory
        found = read_npy(archive.read(name))
        if found.dtype.name not in _TYPES:
            raise ValueError(f"{name} holds {found.dtype.name}")
        return np.asarray(found, found.dtype.newbyteorder("="), order="C")

    parameters = {name: _decode(value, array) for name, value in description["parameters"].items()}
    estimator = ESTIMATORS[description["estimator"]](**parameters)
    for name, value in description["fitted"].items():
        if not _is_fitted_name(name) and name not in estimator._kept:
            raise KeyError(name)
        vars(estimator)[name] = _decode(value, array)
    estimator._check_state()
    return estimator
