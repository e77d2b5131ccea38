"""Saves and loads a model file, a zip of `model.json` and `.npy` arrays. See docs/saved-models.md."""

import json
import math
import zipfile
import zlib
from collections.abc import Callable, Iterable, Mapping
from dataclasses import fields
from importlib import metadata

import numpy as np

from latentia.data.files.atomic_write import atomic_file
from latentia.data.files.paths import FilePath, expand_user
from latentia.data.files.typed_formats import read_npy
from latentia.data.schema import Column, Schema
from latentia.data.timeline import Timeline
from latentia.data.types import Array
from latentia.engine.result import SearchReport, Status
from latentia.families.catalogue import FAMILIES, CustomFamilyName, choice_of, family_of, name_of
from latentia.families.design import Design
from latentia.families.log_scale import LogScale
from latentia.families.prior import Prior
from latentia.families.profile import Profile
from latentia.families.redundancy import Redundancy
from latentia.fitting.attribute_trees import Tree
from latentia.fitting.definition import Definition
from latentia.fitting.fit import Fit, Notice
from latentia.fitting.layout import Layout
from latentia.fitting.migration import migrated, migrated_record
from latentia.fitting.saved_state import fit_from, state_of

VERSION = 3
MAX_UNPACKED = 2**31  # bytes that all the entries may unpack to
MAX_DESCRIPTION = 6 * 10**8  # bytes of memory that `model.json` may take as Python objects
# A file's arrays may unpack to this many bytes, plus this multiple of the file's size.
# `save` does not compress arrays, and other tools that do gain little.
_UNPACKED_ALLOWANCE, _MAX_COMPRESSION_RATIO = 2**27, 4
_HEADER_BYTES = 256  # allowed for the header of each `.npy` entry
_BYTES_PER_CHARACTER = 3  # of memory, at the least, to parse and decode JSON
_DESCRIPTION = "model.json"
_ARRAY_DTYPES = ("bool", "int32", "int64", "float32", "float64")

Catalogue = Mapping[str, type[Definition]]  # by name


def _record_types(families: Iterable[str]) -> dict[str, type]:
    """The only record classes that are ever built from a file, by name.

    These names and their fields are part of the format.
    """
    records: dict[str, type] = {
        "Column": Column,
        "Schema": Schema,
        "Layout": Layout,
        "Profile": Profile,
    }
    records |= {
        "Redundancy": Redundancy,
        "Design": Design,
        "SearchReport": SearchReport,
        "Prior": Prior,
        "LogScale": LogScale,
        "Timeline": Timeline,
    }
    return records | {
        f"{name.title().replace('_', '')}Distribution": family_of(name).distribution
        for name in (*FAMILIES, *families)
    }


def save(fit: Fit, path: FilePath) -> list[Notice]:
    """Write the fit to a file, and return a warning for each option that could not be saved."""
    arrays: list[Array] = []
    records = _record_types(fit.layout.blocks)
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
    size = len(text) + sum(array.nbytes + _HEADER_BYTES for array in arrays)
    if size > MAX_UNPACKED or _memory_for(text) > MAX_DESCRIPTION:
        raise ValueError(f"the model holds {size:,} bytes, too many for a model file")
    with atomic_file(path) as file, zipfile.ZipFile(file, "w") as archive:
        archive.writestr(zipfile.ZipInfo(_DESCRIPTION), text, zipfile.ZIP_DEFLATED)
        for number, array in enumerate(arrays):
            with archive.open(zipfile.ZipInfo(f"{number}.npy"), "w") as entry:
                np.lib.format.write_array(entry, array, allow_pickle=False)
    return notices


def _memory_for(text: bytes) -> int:
    """Estimate the bytes of memory that parsing and decoding this JSON takes."""
    containers = text.count(b"[") + text.count(b"{")
    is_narrow = text.isascii() and b"\\ud8" not in text
    text_bytes = len(text) * _BYTES_PER_CHARACTER * (1 if is_narrow else 3)
    # Each list or dict, each string and each item also costs a Python object.
    return text_bytes + 250 * containers + 30 * text.count(b'"') + 48 * text.count(b",")


def _read_entry(archive: zipfile.ZipFile, name: str) -> bytes:
    """Read a zip entry up to its declared size. Only deflate can be stopped there, so others fail."""
    entry = archive.getinfo(name)
    if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise zipfile.BadZipFile(f"{name} is compressed in an unusual way")
    with archive.open(entry) as file:
        return file.read(entry.file_size + 1)


def _encode(value: Tree, arrays: list[Array], records: Mapping[str, type]) -> Tree:
    """Convert a value to JSON data, and append its arrays to `arrays`.

    A value of a type that JSON lacks becomes an object whose one key names the type.
    """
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
    arrays.append(array if array.dtype.name in _ARRAY_DTYPES else array.astype(np.float64))
    return {"array": len(arrays) - 1}


def _decode(
    value: Tree,
    read_array: Callable[[int], Array],
    version: int,
    custom_families: Mapping[str, str],
) -> Tree:
    """Rebuild a value that `_encode` wrote. `read_array` reads an array by its number."""
    if isinstance(value, list):
        return [_decode(item, read_array, version, custom_families) for item in value]
    if not isinstance(value, dict):
        return value
    ((kind, content),) = value.items()
    if kind in ("family", "family_name"):
        if content not in custom_families:
            raise _ModelFileError(
                f"the model has a family of its user's own, {content!r:.60}, and a file holds no code; "
                "pass its class, as in lt.load(path, families=[TheClass])"
            )
        return choice_of(custom_families[content]) if kind == "family" else custom_families[content]
    if kind == "record":
        if (record := _record_types(custom_families.values()).get(content[0])) is None:
            raise _ModelFileError(
                f"the model file holds {content[0]!r:.60}, which this Latentia does not know: "
                "it is from a newer release, or damaged"
            )
        return record(
            **migrated_record(
                content[0],
                {
                    k: _decode(v, read_array, version, custom_families)
                    for k, v in content[1].items()
                },
                version,
            )
        )
    builders: dict[str, Callable[[Tree], Tree]] = {
        "status": Status,
        "float": float,
        "array": read_array,
    }
    builders |= {"dict": dict, "tuple": tuple, "names": lambda names: np.array(names, dtype=object)}
    return builders[kind](_decode(content, read_array, version, custom_families))


def load(path: FilePath, catalogue: Catalogue, families: Iterable[type] = ()) -> Fit:
    """Read a fit from a file. `families` are the classes of any custom families that it uses."""
    custom_families = {str(name): name for name in map(name_of, families)}
    with open(expand_user(path), "rb") as file:
        try:
            with zipfile.ZipFile(file) as archive:
                return _build_fit(
                    archive, _read_description(archive, path, catalogue), catalogue, custom_families
                )
        except _ModelFileError:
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


class _ModelFileError(ValueError):
    """An error whose message already says what is wrong with the file, so `load` does not wrap it."""


def _read_description(archive: zipfile.ZipFile, path: FilePath, catalogue: Catalogue) -> Tree:
    """Parse `model.json`, checking the file's unpacked size, its format and its version."""
    if _DESCRIPTION not in archive.namelist():
        raise _ModelFileError(f"{path} is not a Latentia model: it has no {_DESCRIPTION}")
    size = sum(entry.file_size for entry in archive.infolist())
    description_size = archive.getinfo(_DESCRIPTION).file_size
    limit = min(
        MAX_UNPACKED,
        description_size
        + _UNPACKED_ALLOWANCE
        + _MAX_COMPRESSION_RATIO * expand_user(path).stat().st_size,
    )
    if size > limit:
        raise _ModelFileError(
            f"{path} unpacks to {size:,} bytes, and the limit for a file of its size is {limit:,}"
        )
    is_too_long = _BYTES_PER_CHARACTER * description_size > MAX_DESCRIPTION
    text = b"" if is_too_long else _read_entry(archive, _DESCRIPTION)
    if is_too_long or _memory_for(text) > MAX_DESCRIPTION:
        raise _ModelFileError(
            f"{path} has a {_DESCRIPTION} that would take more memory than "
            f"the limit of {MAX_DESCRIPTION:,} bytes"
        )
    description = json.loads(text)
    if not isinstance(description, dict) or description.get("format") != "latentia":
        raise _ModelFileError(f"{path} is not a Latentia model")
    if description["version"] > VERSION or description["estimator"] not in catalogue:
        raise _ModelFileError(
            f"{path} was saved by a newer Latentia, in format {description['version']}; "
            f"this one reads up to format {VERSION}. Upgrade to open it"
        )
    return description


def _build_fit(
    archive: zipfile.ZipFile,
    description: Tree,
    catalogue: Catalogue,
    custom_families: Mapping[str, str],
) -> Fit:
    unread = set(archive.namelist())
    version = description["version"]

    def read_array(number: int) -> Array:
        name = f"{number}.npy"
        unread.remove(name)  # once each, or a small file could fill memory
        values = read_npy(_read_entry(archive, name))
        if values.dtype.name not in _ARRAY_DTYPES:
            raise ValueError(f"{name} holds {values.dtype.name}")
        return np.asarray(values, values.dtype.newbyteorder("="), order="C")

    parameters = {
        name: _decode(value, read_array, version, custom_families)
        for name, value in description["parameters"].items()
    }
    state = {
        name: _decode(value, read_array, version, custom_families)
        for name, value in description["fitted"].items()
    }
    definition = catalogue[description["estimator"]](**parameters)
    return fit_from(definition, migrated(state, version))
