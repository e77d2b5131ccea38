"""From what a user names (a file, a folder or a pattern) to files, and the kind of each."""

import glob
import itertools
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote

Source = str | os.PathLike[str]

PARQUET = (".parquet", ".pq")
WORKBOOK = (".xlsx", ".xlsm")
LABELLED = (".sav", ".zsav", ".dta")
REFUSED = (".xls", ".ods", ".json", ".jsonl", ".zip", ".npz", ".pkl", ".feather")
_BINARY = (".gz", ".npy", ".fcs", *PARQUET, *WORKBOOK, *LABELLED)
_ENDINGS = (".csv", ".tsv", ".txt", *_BINARY)  # of the files in a folder
_SIGNATURES = {
    b"\x1f\x8b": "gzip",
    b"PAR1": "parquet",
    b"\x93NUMPY": "array",
    b"PK\x03\x04": "workbook",
    b"FCS2.0 ": "cells",
    b"FCS3.0 ": "cells",
    b"FCS3.1 ": "cells",
    b"$FL2": "spss",
    b"$FL3": "spss",
    b"<stata_dta>": "stata",
}
_BY_ENDING = {".npy": "array", ".fcs": "cells", ".sav": "spss", ".zsav": "spss", ".dta": "stata"}
_BY_ENDING |= dict.fromkeys(PARQUET, "parquet") | dict.fromkeys(WORKBOOK, "workbook")
_NO_VALUE = "__HIVE_DEFAULT_PARTITION__"


@dataclass(frozen=True)
class Part:
    """A file under folders such as `site=north`, each of which is a column of its rows."""

    path: Path
    keys: tuple[tuple[str, str], ...]

    def __fspath__(self) -> str:
        return str(self.path)

    def __str__(self) -> str:
        return str(self.path)


def at_home(path: Source) -> Path:
    """With `~` for the user's folder."""
    return Path(os.path.expanduser(path))


def expand(paths: Sequence[Source]) -> list[Source]:
    """Each folder and pattern as its files, in the order of their names."""
    files: list[Source] = []
    for given in paths:
        path = at_home(given)
        if path.is_dir():
            top = path
            found = [file for file in path.rglob("*") if _is_table(file, path)]
        elif not path.exists() and _is_pattern(str(path)):
            top = Path(*itertools.takewhile(lambda name: not _is_pattern(name), path.parts))
            found = [Path(name) for name in glob.glob(str(path), recursive=True)]
        else:
            files.append(given if path == Path(given) else path)
            continue
        found = [file for file in found if file.is_file() and not file.name.startswith("~$")]
        if not found:
            raise ValueError(f"{given} has no files of tables")
        files += [_with_keys(file, top) for file in sorted(found, key=_natural)]
    return files


def _is_pattern(name: str) -> bool:
    return glob.escape(name) != name


def _is_table(file: Path, folder: Path) -> bool:
    """Spark and Dask mark their other files with a leading underscore or point."""
    is_hidden = any(name[0] in "._" and "=" not in name for name in file.relative_to(folder).parts)
    return file.suffix.lower() in _ENDINGS and not is_hidden


def _natural(file: Path) -> list[int | str]:
    """So that part.2 comes before part.10."""
    return [int(run) if i % 2 else run for i, run in enumerate(re.split("([0-9]+)", str(file)))]


def _with_keys(file: Path, top: Path) -> Source:
    pairs = [name.partition("=") for name in file.parent.relative_to(top).parts]
    keys = [
        (unquote(key), unquote(value).replace(_NO_VALUE, ""))
        for key, is_key, value in pairs
        if is_key
    ]
    return Part(file, tuple(keys)) if keys else file


def format_of(path: Source, start: bytes) -> str:
    """By the first bytes, since standard input has no ending; and otherwise by the ending."""
    signed = (kind for mark, kind in _SIGNATURES.items() if start.startswith(mark))
    return next(signed, _BY_ENDING.get(Path(path).suffix.lower(), "text"))


def kind_of(path: Source) -> str:
    """One of "text", "gzip", "parquet" and "array"; or "whole" for a file that is not read in chunks."""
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
