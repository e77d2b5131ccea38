"""The model file: a zip of `model.json` and `.npy` arrays. docs/saved-models.md is its contract."""

import json
import math
import zipfile
import zlib
from collections.abc import Callable, Iterable, Mapping
from dataclasses import fields
from importlib import metadata

import numpy as np

from latentia.data.files.atomic_write import replacing
from latentia.data.files.paths import Source, at_home
from latentia.data.files.typed_formats import read_npy
from latentia.data.schema import Column, Schema
from latentia.data.types import Array
from latentia.engine.result import SearchReport, Status
from latentia.families.catalogue import FAMILIES, CustomFamilyName, choice_of, family_of, name_of
from latentia.families.design import Design
from latentia.families.prior import Prior
from latentia.families.profile import Profile
from latentia.families.redundancy import Redundancy
from latentia.fitting.attribute_trees import Tree
from latentia.fitting.definition import Definition
from latentia.fitting.fit import Fit, Notice
from latentia.fitting.layout import Layout
from latentia.fitting.migration import migrated, migrated_record
from latentia.fitting.saved_state import fit_from, state_of

VERSION = 2
MAX_UNPACKED = 2**31  # bytes in all
MAX_DESCRIPTION = 6 * 10**8  # bytes of memory that it may take as Python's objects
_FREELY_PACKED, _PACKING = 2**27, 4  # `save` does not compress arrays, and others gain little
_DESCRIPTION = "model.json"
_TYPES = ("bool", "int32", "int64", "float32", "float64")

Catalogue = Mapping[str, type[Definition]]  # by name


def _records(families: Iterable[str]) -> dict[str, type]:
    """Nothing else is ever built from a file. These names and their fields are part of the format."""
    own: dict[str, type] = {
        "Column": Column,
        "Schema": Schema,
        "Layout": Layout,
        "Profile": Profile,
    }
    own |= {
        "Redundancy": Redundancy,
        "Design": Design,
        "SearchReport": SearchReport,
        "Prior": Prior,
    }
    return own | {
        f"{name.title().replace('_', '')}Distribution": family_of(name).distribution
        for name in (*FAMILIES, *families)
    }


def save(fit: Fit, path: Source) -> list[Notice]:
    arrays: list[Array] = []
    records = _records(fit.layout.blocks)
    parameters = {}
    notices = []
    for key, value in sorted(fit.definition.options.items()):
        if isinstance(value, np.random.RandomState | np.random.Generator) or (
            callable(value) and key != "families"
        ):
            notices.append(Notice(f"{key} is code, not data, and is saved as its default"))
        else:
            parameters[key] = _encode(value, arrays, records)
    fitted = {key: _encode(value, arrays, records) for key, value in state_of(fit).items()}
    header = {"format": "latentia", "version": VERSION, "written_by": metadata.version("latentia")}
    description = header | {
        "estimator": fit.definition.name,
        "parameters": parameters,
        "fitted": fitted,
    }
    text = json.dumps(description, allow_nan=False, separators=(",", ":")).encode()
    size = len(text) + sum(array.nbytes + 256 for array in arrays)
    if size > MAX_UNPACKED or _memory_for(text) > MAX_DESCRIPTION:
        raise ValueError(f"the model holds {size:,} bytes, too many for a model file")
    with replacing(path) as file, zipfile.ZipFile(file, "w") as archive:
        archive.writestr(zipfile.ZipInfo(_DESCRIPTION), text, zipfile.ZIP_DEFLATED)
        for number, array in enumerate(arrays):
            with archive.open(zipfile.ZipInfo(f"{number}.npy"), "w") as entry:
                np.lib.format.write_array(entry, array, allow_pickle=False)
    return notices


def _memory_for(text: bytes) -> int:
    """About what parsing and decoding JSON takes."""
    containers = text.count(b"[") + text.count(b"{")
    letters = len(text) * (3 if text.isascii() and b"\\ud8" not in text else 9)
    return letters + 250 * containers + 30 * text.count(b'"') + 48 * text.count(b",")


def _read(archive: zipfile.ZipFile, name: str) -> bytes:
    """No more than the entry says that it holds. Only deflate can be stopped there."""
    entry = archive.getinfo(name)
    if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise zipfile.BadZipFile(f"{name} is compressed in an unusual way")
    with archive.open(entry) as file:
        return file.read(entry.file_size + 1)


def _encode(value: Tree, arrays: list[Array], records: Mapping[str, type]) -> Tree:
    """Plain JSON, with every other kind of value as an object that names its kind."""
    value = value.item() if isinstance(value, np.generic) else value
    if isinstance(value, CustomFamilyName | type):
        return {"family" if isinstance(value, type) else "family_name": str(name_of(value))}
    if isinstance(value, Status):
        return {"status": str(value)}
    if isinstance(value, float) and not math.isfinite(value):
        return {"float": str(value)}
    if value is None or isinstance(value, str | int | float):
        return value
    if name := next((name for name, kind in records.items() if kind is type(value)), None):
        keys = getattr(value, "_fields", None) or [field.name for field in fields(value)]
        return {
            "record": [name, {key: _encode(getattr(value, key), arrays, records) for key in keys}]
        }
    if isinstance(value, Mapping):
        return {
            "dict": [[_encode(part, arrays, records) for part in pair] for pair in value.items()]
        }
    if isinstance(value, list):
        return [_encode(item, arrays, records) for item in value]
    if isinstance(value, tuple | set | frozenset | range):
        return {"tuple": [_encode(item, arrays, records) for item in value]}
    array = np.asarray(value.toarray() if hasattr(value, "toarray") else value)
    if array.dtype.kind in "OU" and all(isinstance(item, str) for item in array.flat):
        return {"names": [str(item) for item in array]}
    arrays.append(array if array.dtype.name in _TYPES else array.astype(np.float64))
    return {"array": len(arrays) - 1}


def _decode(
    value: Tree, array: Callable[[int], Array], version: int, own: Mapping[str, str]
) -> Tree:
    if isinstance(value, list):
        return [_decode(item, array, version, own) for item in value]
    if not isinstance(value, dict):
        return value
    ((kind, content),) = value.items()
    if kind in ("family", "family_name"):
        if content not in own:
            raise _Refusal(
                f"the model has a family of its user's own, {content!r:.60}, and a file holds no code; "
                "pass its class, as in lt.load(path, families=[TheClass])"
            )
        return choice_of(own[content]) if kind == "family" else own[content]
    if kind == "record":
        if (record := _records(own.values()).get(content[0])) is None:
            raise _Refusal(
                f"the model file holds {content[0]!r:.60}, which this Latentia does not know: "
                "it is from a newer release, or damaged"
            )
        return record(
            **migrated_record(
                content[0],
                {k: _decode(v, array, version, own) for k, v in content[1].items()},
                version,
            )
        )
    builders: dict[str, Callable[[Tree], Tree]] = {"status": Status, "float": float, "array": array}
    builders |= {"dict": dict, "tuple": tuple, "names": lambda names: np.array(names, dtype=object)}
    return builders[kind](_decode(content, array, version, own))


def load(path: Source, catalogue: Catalogue, families: Iterable[type] = ()) -> Fit:
    own = {str(name): name for name in map(name_of, families)}
    with open(at_home(path), "rb") as file:
        try:
            with zipfile.ZipFile(file) as archive:
                return _build(archive, _describe(archive, path, catalogue), catalogue, own)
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


def _describe(archive: zipfile.ZipFile, path: Source, catalogue: Catalogue) -> Tree:
    if _DESCRIPTION not in archive.namelist():
        raise _Refusal(f"{path} is not a Latentia model: it has no {_DESCRIPTION}")
    size = sum(entry.file_size for entry in archive.infolist())
    own = archive.getinfo(_DESCRIPTION).file_size
    limit = min(MAX_UNPACKED, own + _FREELY_PACKED + _PACKING * at_home(path).stat().st_size)
    if size > limit:
        raise _Refusal(
            f"{path} unpacks to {size:,} bytes, and the limit for a file of its size is {limit:,}"
        )
    if (
        3 * own > MAX_DESCRIPTION
        or _memory_for(text := _read(archive, _DESCRIPTION)) > MAX_DESCRIPTION
    ):
        raise _Refusal(
            f"{path} has a {_DESCRIPTION} that would take more memory than "
            f"the limit of {MAX_DESCRIPTION:,} bytes"
        )
    description = json.loads(text)
    if not isinstance(description, dict) or description.get("format") != "latentia":
        raise _Refusal(f"{path} is not a Latentia model")
    if description["version"] > VERSION or description["estimator"] not in catalogue:
        raise _Refusal(
            f"{path} was saved by a newer Latentia, in format {description['version']}; "
            f"this one reads up to format {VERSION}. Upgrade to open it"
        )
    return description


def _build(
    archive: zipfile.ZipFile, description: Tree, catalogue: Catalogue, own: Mapping[str, str]
) -> Fit:
    unread = set(archive.namelist())
    version = description["version"]

    def array(number: int) -> Array:
        unread.remove(name := f"{number}.npy")  # once each, or a small file could fill memory
        found = read_npy(_read(archive, name))
        if found.dtype.name not in _TYPES:
            raise ValueError(f"{name} holds {found.dtype.name}")
        return np.asarray(found, found.dtype.newbyteorder("="), order="C")

    parameters = {
        name: _decode(value, array, version, own)
        for name, value in description["parameters"].items()
    }
    state = {
        name: _decode(value, array, version, own) for name, value in description["fitted"].items()
    }
    definition = catalogue[description["estimator"]](**parameters)
    return fit_from(definition, migrated(state, version))
