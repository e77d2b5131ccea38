"""`read`, which loads files into memory as a table with typed columns."""

import os
import warnings
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace

import pyarrow as pa

from latentia.data.files.cells import Missing, Options, missing_codes
from latentia.data.files.formats import read_files
from latentia.data.files.interpreter import Blanks, Interpreter, ParsedTable, concat_parsed
from latentia.data.files.paths import FilePath, list_files
from latentia.data.formatting import escape_controls
from latentia.data.messages import find_name, quoted, unknown_name_error
from latentia.data.types import Arrow


def parse_files(
    paths: Sequence[FilePath], options: Options, blanks: Blanks = Blanks.DROPPED
) -> ParsedTable:
    """Read whole files and convert their columns. Each file is treated as one chunk of a scan."""
    chunks = list(read_files(list_files(paths), options))
    interpret = Interpreter(options, blanks)
    parsed_chunks = list(map(interpret, chunks))
    parsed = concat_parsed(
        parsed_chunks if interpret.freeze_types() else list(map(interpret.rewound(), chunks))
    )
    if not len(parsed.rows):
        raise ValueError("the table has no rows")
    columns = {
        name: column._replace(values=column.values.cast(pa.float64()))
        if pa.types.is_null(column.values.type)
        else column
        for name, column in parsed.columns.items()
    }
    return replace(parsed, columns=columns)


def options_of(
    sheet: str | int | None,
    encoding: str,
    separator: str | None,
    decimal: str | None,
    header: int | None,
    text: Collection[str],
    missing: Missing,
    not_missing: Missing,
    compensate: bool = True,
) -> Options:
    """Build `Options` from the arguments of `read` or `scan`."""
    names = (text,) if isinstance(text, str) else tuple(text)
    return Options(
        sheet,
        encoding,
        separator,
        decimal,
        header,
        missing_codes(missing),
        missing_codes(not_missing),
        compensate,
        names,
    )


def as_list(path: FilePath | Iterable[FilePath]) -> list[FilePath]:
    return [path] if isinstance(path, str | os.PathLike) else list(path)


def chosen_columns(
    parsed: ParsedTable, options: Options, columns: Sequence[str] | None = None
) -> list[str]:
    """Return the names of the columns that the user gets, and raise the notes on them as warnings.

    A column that the user named and the table lacks is an error.
    """
    names = list(parsed.columns)
    asked = {}
    for name in filter(
        None, [*(columns or ()), *options.text, *dict(options.missing), *dict(options.not_missing)]
    ):
        if (match := find_name(name, names)) is None:
            raise unknown_name_error("column", name, names)
        asked[name] = match
    left_out = {
        name: why
        for name, why in parsed.cells.left_out.items()
        if not columns and name not in asked.values()
    }
    chosen = (
        [asked[name] for name in columns]
        if columns
        else [name for name in names if name not in left_out]
    )
    notes: list[str | None] = [
        *parsed.cells.notes,
        *parsed.notes,
    ]
    for why in dict.fromkeys(left_out.values()):
        notes.append(
            f"Left out, as {why}: {quoted(name for name in left_out if left_out[name] == why)}."
        )
    if (weight := parsed.cells.weight) in chosen:
        notes.append(
            f'The file is weighted by "{weight}"; to fit with it, pass survey_weight="{weight}".'
        )
    notes += [
        note
        for name in chosen
        for note in (*parsed.columns[name].notes, parsed.columns[name].warning)
    ]
    for note in filter(None, notes):
        warnings.warn(escape_controls(note), stacklevel=3)
    return chosen


def read(
    path: FilePath | Sequence[FilePath],
    *,
    sheet: str | int | None = None,
    encoding: str = "utf-8",
    separator: str | None = None,
    decimal: str | None = None,
    header: int | None = None,
    text: Collection[str] = (),
    missing: Missing = None,
    not_missing: Missing = None,
    compensate: bool = True,
) -> Arrow:
    """Read a file into a PyArrow table with typed columns, detecting its layout and types.

    Args:
        path: A CSV, TSV, space-separated, gzipped, Parquet, xlsx, SPSS, Stata, FCS or `.npy` file; "-"
            for standard input; or a folder, a pattern or a list of files with the same columns.
        sheet: A workbook's sheet, by name or by number from 1.
        encoding: The encoding of a text file, or of an SPSS or Stata file that misstates its own.
        separator: One character, "tab" or "space". By default it is worked out.
        decimal: "." or ",". By default it is worked out.
        header: The line that holds the names, from 1; 0 for none. By default it is worked out.
        text: Columns to take as they are written.
        missing: Codes for no answer, such as `[-99]`; or a dict of them by column.
        not_missing: Likewise, values that only look like such codes, or labels to keep as levels.
        compensate: Whether to apply an FCS file's spillover matrix.

    Returns:
        The table. An empty cell is null.

    Raises:
        ValueError: If the file is ambiguous, or a column of numbers has a typo.

    Examples:
        >>> lt.read("examples/penguins.csv").shape
        (344, 8)
    """
    options = options_of(
        sheet, encoding, separator, decimal, header, text, missing, not_missing, compensate
    )
    parsed = parse_files(as_list(path), options, Blanks.AUTO)
    return parsed.table(chosen_columns(parsed, options))
