"""Checks that a command may write its outputs. It replaces only what the same flag could have written."""

import contextlib
import itertools
import re
import zipfile
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import pyarrow.compute as pc
import typer

from latentia.data.files.atomic_write import TABLE_ENDINGS, check_writable
from latentia.data.files.cells import Options, is_number
from latentia.data.files.chunks import read_chunks
from latentia.data.files.column_statistics import among
from latentia.data.files.interpreter import Interpreter, ParsedTable
from latentia.data.files.paths import FilePath
from latentia.data.spellings import MISSING
from latentia.report.workbook import SHEETS

_ADDED_COLUMN = re.compile(
    r"(?:cluster|probability|prediction|log_likelihood|factor|score|unusual|.+_signal_upper|.+_factor_score)"
    r"(?:_-?\d+|_outlier)*"
)
_COMPARED_ROWS = 1000  # leading rows that `is_filled_copy` compares


def check_outputs(
    outputs: Mapping[str, Path | None], inputs: Iterable[FilePath], *, force: bool
) -> None:
    """Check before any work that every path can be written, and is no input or other output."""
    taken = {Path(path): "an input" for path in inputs if path != "-"}
    for flag, path in outputs.items():
        if path is None:
            continue
        if str(path) == "-":
            raise typer.BadParameter("it needs the name of a file", param_hint=flag)
        if flag == "--output" and path.suffix.lower() not in TABLE_ENDINGS:
            raise typer.BadParameter(
                "the ending must be .csv, .tsv, .csv.gz, .xlsx or .parquet", param_hint=flag
            )
        if flag == "--tables" and path.suffix.lower() != ".xlsx":
            raise typer.BadParameter("the ending must be .xlsx", param_hint=flag)
        for other, use in taken.items():
            if path.resolve() == other.resolve() or (
                path.exists() and other.exists() and path.samefile(other)
            ):
                raise ValueError(f"{flag} {path} would replace {use}; choose another path")
        check_writable(path)
        if flag in _RECOGNIZERS and not force:
            check_replaceable(flag, path, _RECOGNIZERS[flag])
        taken[path] = f"the file of {flag}"


def check_replaceable(flag: str, path: Path | None, is_ours: Callable[[Path], bool]) -> None:
    """Raise if `path` is a non-empty file that `is_ours` does not recognize as this command's output."""
    if path is None or not path.is_file() or not path.stat().st_size:
        return
    with contextlib.suppress(ValueError, OSError, KeyError, zipfile.BadZipFile):
        if is_ours(path):
            return
    raise ValueError(
        f"{flag} {path} would replace a file that this command did not write; "
        "choose another path, or pass --force"
    )


def _is_model(path: Path) -> bool:
    with zipfile.ZipFile(path) as archive:
        if "model.json" not in archive.namelist():
            return False
        with archive.open("model.json") as entry:
            return b'"latentia"' in entry.read(100)


def _is_report(path: Path) -> bool:
    with open(path, "rb") as file:
        start = file.read(400)
        file.seek(max(0, path.stat().st_size - 400))
        return b"default-src 'none'; img-src data:" in start and b"Latentia" in file.read()


def _is_tables(path: Path) -> bool:
    with zipfile.ZipFile(path) as archive, archive.open("xl/workbook.xml") as entry:
        names = re.findall(r'<sheet name="([^"]*)"', entry.read(10_000).decode(errors="replace"))
    return {"Estimates", "Notes"} <= set(names) <= set(SHEETS)


_RECOGNIZERS = {"--tables": _is_tables, "--save": _is_model, "--report": _is_report}


def has_results(names: Sequence[str], path: Path) -> bool:
    """Whether a table ends in columns that a fit adds, unlike the input, which has `names`."""
    cells = next(read_chunks([path], Options(header=1)))
    added = list(itertools.takewhile(_ADDED_COLUMN.fullmatch, reversed(cells.names)))
    is_result = any(not name.startswith(("probability", "score", "unusual")) for name in added)
    return is_result and cells.names != list(names) and not _has_more_sheets(path)


def has_header(names: Sequence[str], path: Path) -> bool:
    """Whether the table at `path` has exactly these columns."""
    cells = next(read_chunks([path], Options(header=1)))
    return [name.lstrip("'") for name in cells.names] == list(names) and not _has_more_sheets(path)


def _has_more_sheets(path: Path) -> bool:
    if not zipfile.is_zipfile(path):
        return False
    with zipfile.ZipFile(path) as archive:
        return (
            sum(bool(re.search(r"worksheets/[^/]*\.xml$", name)) for name in archive.namelist()) > 1
        )


def is_filled_copy(original: ParsedTable, options: Options, path: Path) -> bool:
    """Whether the table at `path` begins with the input's values, apart from the input's empty cells."""
    options = replace(options, sheet=None, encoding="utf-8", separator=None, decimal=None, header=1)
    existing = Interpreter(options)(next(read_chunks([path], options)))
    if [name.lstrip("'") for name in existing.columns] != list(
        original.columns
    ) or _has_more_sheets(path):
        return False
    n = min(_COMPARED_ROWS, len(existing.rows), len(original.rows))
    rows = original.rows.argsort()
    for before, after in zip(original.columns.values(), existing.columns.values(), strict=True):
        old = before.values.take(rows[:n])
        new = after.values[:n]
        if is_number(old) and is_number(new):
            old, new = (column.cast("float32", safe=False) for column in (old, new))
        else:
            old, new = (pc.utf8_ltrim(column.cast("string"), "'") for column in (old, new))
            old = pc.if_else(among(old, MISSING), None, old)
        if not before.is_date and not pc.all(pc.equal(old, new), min_count=0).as_py():
            return False
    return True
