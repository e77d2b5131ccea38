"""`read`: a file as a typed table."""

import functools
import os
import warnings
from collections import Counter
from collections.abc import Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from latentia.data.files import meaning
from latentia.data.files.cells import Cells, Options
from latentia.data.files.formats import Source, read_cells
from latentia.data.files.meaning import Meaning
from latentia.data.files.spellings import is_number
from latentia.data.names import check_choice
from latentia.data.types import Array


@dataclass(frozen=True)
class Reading:
    """Files as they were written, and as they were understood."""

    cells: Cells
    rows: Array  # where the rows that are not blank are among `cells`
    meanings: dict[str, Meaning]  # of those rows, by column
    decimal: str

    def table(self, names: Sequence[str], text: Collection[str] = ()) -> Any:
        """These columns, typed. Those in `text` may be categories even if they look like numbers."""
        for name in names:
            if (fault := self.meanings[name].fault) and name not in text:
                raise fault
        return pa.table({name: self.meanings[name].values for name in names})


def understand(paths: Sequence[Source], options: Options, *, keep_blank: bool = False) -> Reading:
    """`keep_blank` keeps the blank rows within the table, which in a series are missing steps."""
    cells = _without_margins(read_cells(paths, options))
    columns, blank = [_plain(column) for column in cells.columns], _blank_rows(cells.columns)
    if blank.all():
        raise ValueError("the table has no rows")
    rows = np.flatnonzero(~blank)
    rows = np.arange(rows[0], rows[-1] + 1) if keep_blank else rows
    if len(rows) < len(blank):
        columns = [column.take(rows) for column in columns]
    samples = [meaning.sample_of(column) if meaning.is_text(column) else None for column in columns]
    usual = options.decimal or _usual_mark([s for s in samples if s], cells.separator)

    def interpret(name: str, column: Any, sample: list[str] | None) -> Meaning:
        if sample is None:
            return Meaning(column, is_date=pa.types.is_temporal(column.type))
        return meaning.interpret(name, column, sample, options.decimal, usual)

    with ThreadPoolExecutor(pa.cpu_count()) as threads:
        meanings = list(threads.map(interpret, cells.names, columns, samples))
    return Reading(cells, rows, dict(zip(cells.names, meanings, strict=True)), usual or ".")


def _plain(column: Any) -> Any:
    column = column.cast(column.type.value_type) if pa.types.is_dictionary(column.type) else column
    return column.cast(pa.large_string()) if pa.types.is_string_view(column.type) else column


def _is_blank(column: Any) -> Any:
    return pc.equal(pc.binary_length(pc.utf8_trim(column, " \t\u00a0\x1a")), 0).fill_null(True)


def _blank_rows(columns: list[Any]) -> Array:
    blank = np.full(len(columns[0]), all(map(meaning.is_text, columns)))
    for column in columns:
        if blank.any():
            blank &= _is_blank(column).to_numpy(zero_copy_only=False)
    return blank


def _without_margins(cells: Cells) -> Cells:
    """Columns with neither a heading nor a cell are the margins of a sheet, or a last separator."""
    headings = cells.headings or [""] * len(cells.columns)

    def is_empty(column: Any) -> bool:
        return meaning.is_text(column) and all(
            pc.all(_is_blank(c)).as_py() for c in (column[:10], column)
        )

    kept = [
        a for a, column in enumerate(cells.columns) if headings[a].strip() or not is_empty(column)
    ]
    if len(kept) in (0, len(headings)):
        return cells
    columns = [cells.columns[a] for a in kept]
    return replace(cells, headings=cells.headings and [headings[a] for a in kept], columns=columns)


def _usual_mark(samples: list[list[str]], separator: str | None) -> str | None:
    """The decimal mark that the file's numbers show. If none does, only semicolons leave doubt."""
    shown = functools.reduce(
        Counter.__add__, (meaning.marks_shown(s[:50]) for s in samples[:200]), Counter[str]()
    )
    if shown:
        return shown.most_common(1)[0][0]
    commas = any("," in cell and is_number(cell) for s in samples for cell in s)
    return None if separator == ";" or (commas and separator != ",") else "."


def read(
    path: Source | Sequence[Source],
    *,
    sheet: str | int | None = None,
    encoding: str = "utf-8",
    separator: str | None = None,
    decimal: str | None = None,
    header: int | None = None,
    text: Collection[str] = (),
) -> Any:
    """Read a table as its author meant it, into a PyArrow table with typed columns.

    Args:
        path: A CSV, TSV, space-separated, gzipped, Parquet, xlsx or `.npy` file; "-" for standard
            input; or a list of files with the same columns.
        sheet: A workbook's sheet, by name or by number from 1.
        encoding: That of a text file.
        separator: One character, "tab" or "space". By default it is worked out.
        decimal: "." or ",". By default it is worked out.
        header: The line that holds the names, from 1; 0 for none. By default it is worked out.
        text: Columns to keep as text.

    Raises:
        ValueError: If the file is ambiguous, or a column of numbers has a typo.
    """
    paths = [path] if isinstance(path, str | os.PathLike) else list(path)
    reading = understand(paths, Options(sheet, encoding, separator, decimal, header))
    text = [text] if isinstance(text, str) else text
    for name in text:
        check_choice("column", name, reading.meanings)
        written = _plain(reading.cells.columns[reading.cells.names.index(name)]).take(reading.rows)
        reading.meanings[name] = Meaning(meaning.tidy(written.cast(pa.string())))
    for note in filter(None, [*reading.cells.notes, *(m.note for m in reading.meanings.values())]):
        warnings.warn(note, stacklevel=2)
    return reading.table(reading.cells.names)
