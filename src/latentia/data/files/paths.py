"""Expands the files, folders and patterns that a user names, and detects each file's format."""

import glob
import itertools
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote

FilePath = str | os.PathLike[str]

PARQUET = (".parquet", ".pq")
WORKBOOK = (".xlsx", ".xlsm")
LABELLED = (".sav", ".zsav", ".dta")
REFUSED = (".xls", ".ods", ".json", ".jsonl", ".zip", ".npz", ".pkl", ".feather")
_BINARY = (".gz", ".npy", ".fcs", *PARQUET, *WORKBOOK, *LABELLED)
_ENDINGS = (".csv", ".tsv", ".txt", *_BINARY)  # which files of a folder are read
_SIGNATURES = {
    b"\x1f\x8b": "gzip",
    b"PAR1": "parquet",
    b"\x93NUMPY": "array",
    b"PK\x03\x04": "workbook",
    b"FCS2.0 ": "fcs",
    b"FCS3.0 ": "fcs",
    b"FCS3.1 ": "fcs",
    b"$FL2": "spss",
    b"$FL3": "spss",
    b"<stata_dta>": "stata",
}
_FORMAT_BY_ENDING = {
    ".npy": "array",
    ".fcs": "fcs",
    ".sav": "spss",
    ".zsav": "spss",
    ".dta": "stata",
}
_FORMAT_BY_ENDING |= dict.fromkeys(PARQUET, "parquet") | dict.fromkeys(WORKBOOK, "workbook")
_NO_VALUE = "__HIVE_DEFAULT_PARTITION__"  # how a folder's name spells a missing value


@dataclass(frozen=True)
class HiveFile:
    """A file under Hive-style folders such as `site=north`, each of which adds a column to its rows."""

    path: Path
    keys: tuple[tuple[str, str], ...]

    def __fspath__(self) -> str:
        return str(self.path)

    def __str__(self) -> str:
        return str(self.path)


def expand_user(path: FilePath) -> Path:
    """The path with a leading `~` expanded to the user's home folder."""
    return Path(os.path.expanduser(path))


def list_files(paths: Sequence[FilePath]) -> list[FilePath]:
    """Replace each folder and glob pattern by its files, in the order of their names."""
    files: list[FilePath] = []
    for named in paths:
        path = expand_user(named)
        if path.is_dir():
            top = path
            matches = [file for file in path.rglob("*") if _is_table(file, path)]
        elif not path.exists() and _is_pattern(str(path)):
            top = Path(*itertools.takewhile(lambda name: not _is_pattern(name), path.parts))
            matches = [Path(name) for name in glob.glob(str(path), recursive=True)]
        else:
            files.append(named if path == Path(named) else path)
            continue
        matches = [file for file in matches if file.is_file() and not file.name.startswith("~$")]
        if not matches:
            raise ValueError(f"{named} has no files of tables")
        files += [_with_keys(file, top) for file in sorted(matches, key=_natural_sort_key)]
    return files


def _is_pattern(name: str) -> bool:
    return glob.escape(name) != name


def _is_table(file: Path, folder: Path) -> bool:
    """Whether a file in a folder is a table. Spark and Dask start their other files with _ or a dot."""
    is_hidden = any(name[0] in "._" and "=" not in name for name in file.relative_to(folder).parts)
    return file.suffix.lower() in _ENDINGS and not is_hidden


def _natural_sort_key(file: Path) -> list[int | str]:
    """A sort key under which part.2 comes before part.10."""
    return [int(run) if i % 2 else run for i, run in enumerate(re.split("([0-9]+)", str(file)))]


def _with_keys(file: Path, top: Path) -> FilePath:
    """The file as a `HiveFile` if any folder between `top` and it is named `key=value`."""
    pairs = [name.partition("=") for name in file.parent.relative_to(top).parts]
    keys = [
        (unquote(key), unquote(value).replace(_NO_VALUE, ""))
        for key, is_key, value in pairs
        if is_key
    ]
    return HiveFile(file, tuple(keys)) if keys else file


def format_of(path: FilePath, start: bytes) -> str:
    """Detect a file's format by its first bytes (standard input has no ending), or else by its ending."""
    by_signature = (kind for signature, kind in _SIGNATURES.items() if start.startswith(signature))
    return next(by_signature, _FORMAT_BY_ENDING.get(Path(path).suffix.lower(), "text"))


def chunked_format_of(path: FilePath) -> str:
    """How to read a file in chunks: "text", "gzip", "parquet" or "array"; "whole" if it cannot be."""
    ending = Path(path).suffix.lower()
    if path == "-" or ending in REFUSED or not Path(path).is_file():
        return "whole"
    with open(path, "rb") as file:
        kind = format_of("", file.read(16))
    return (
        kind
        if kind in ("gzip", "parquet", "array") or (kind == "text" and ending not in _BINARY)
        else "whole"
    )
