"""`read`: a file as a typed table."""

import os
import warnings
from collections.abc import Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from latentia.data.files import meaning
from latentia.data.files.cells import Cells, Options, is_blank, is_text
from latentia.data.files.formats import Source, read_cells
from latentia.data.files.meaning import Meaning
from latentia.data.files.spellings import is_number
from latentia.data.names import check_choice
from latentia.data.types import Array

_SAMPLED = 100_000  # cells in the samples of all columns, so that a wide table is quick too


@dataclass(frozen=True)
class Reading:
    """Files as they were written, and as they were understood."""

    cells: Cells
    rows: Array  # where the rows of data are among `cells`: not the blank ones, nor asides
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
    cells = read_cells(paths, options)
    columns = [_plain(column) for column in cells.columns]
    rows = _data_rows(columns, cells.asides, keep_blank)
    if len(rows) < len(columns[0]):
        is_run = rows[-1] - rows[0] + 1 == len(rows)
        columns = [c.slice(rows[0], len(rows)) if is_run else c.take(rows) for c in columns]
    size = int(np.clip(_SAMPLED // len(columns), 20, meaning.SAMPLE))
    samples = [meaning.sample_of(column, size) if is_text(column) else None for column in columns]
    usual = options.decimal or _usual_mark([s for s in samples if s], cells.separator)

    def interpret(name: str, column: Any, sample: list[str] | None) -> Meaning:
        if sample is not None:
            return meaning.interpret(name, column, sample, options.decimal, usual)
        if pa.types.is_floating(column.type):
            return Meaning(meaning.without_nan(column))
        return Meaning(column, is_date=pa.types.is_temporal(column.type))

    with ThreadPoolExecutor(pa.cpu_count()) as threads:
        meanings = list(threads.map(interpret, cells.names, columns, samples))
    return Reading(cells, rows, dict(zip(cells.names, meanings, strict=True)), usual or ".")


def _plain(column: Any) -> Any:
    """In a type that Arrow's functions take."""
    column = column.cast(column.type.value_type) if pa.types.is_dictionary(column.type) else column
    if pa.types.is_decimal(column.type):  # the direct cast can be off in the last digit
        return column.cast(pa.string()).cast(pa.float64())
    if pa.types.is_float16(column.type):
        return column.cast(pa.float32())
    return column.cast(pa.large_string()) if pa.types.is_string_view(column.type) else column


def _data_rows(columns: list[Any], asides: list[int], keep_blank: bool) -> Array:
    is_out = np.full(len(columns[0]), all(map(is_text, columns)))
    for column in columns:
        if not is_out.any():
            break
        is_out &= is_blank(column).to_numpy(zero_copy_only=False)
    is_out[asides] = True
    rows = np.flatnonzero(~is_out)
    if not rows.size:
        raise ValueError("the table has no rows")
    return np.setdiff1d(np.arange(rows[0], rows[-1] + 1), asides) if keep_blank else rows


def _usual_mark(samples: list[list[str]], separator: str | None) -> str | None:
    """The decimal mark that the file's numbers show, or None if it is in doubt."""
    numeric = [s for s in samples[:200] if sum(map(is_number, s[:20])) > len(s[:20]) / 2]
    if shown := set(filter(None, map(meaning.mark_shown, numeric))):
        return shown.pop() if len(shown) == 1 else None
    commas = any("," in cell for sample in numeric for cell in sample)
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
