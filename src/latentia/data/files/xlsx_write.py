"""Writes tables as the sheets of an xlsx workbook, in which text stays text."""

import contextlib
import datetime
from collections.abc import Callable, Iterator
from typing import Any, BinaryIO

from latentia.data.types import Arrow

# Excel's limits.
MAX_ROWS = 2**20 - 1  # under a header row
MAX_COLUMNS = 2**14
_LONGEST_TEXT = 2**15 - 1
_INEXACT_FROM = 10**15  # Excel rounds whole numbers from this size on
_FORMATS: dict[type, str] = {datetime.datetime: "yyyy-mm-dd hh:mm:ss", datetime.date: "yyyy-mm-dd"}
_FORMATS |= {datetime.time: "hh:mm:ss", datetime.timedelta: "[h]:mm:ss"}


def check_fits(n_rows: int, n_columns: int) -> None:
    """Raise if a table is too large for a sheet."""
    if n_rows > MAX_ROWS or n_columns > MAX_COLUMNS:
        raise ValueError(
            f"a sheet holds {MAX_ROWS:,} rows and {MAX_COLUMNS:,} columns, and the table has more; "
            "write .csv or .parquet"
        )


@contextlib.contextmanager
def workbook_writer(file: BinaryIO) -> Iterator[Callable[[str, Arrow], None]]:
    """Yield a function `add(name, table)` that appends rows to the sheet of that name."""
    import tempfile

    import xlsxwriter

    with tempfile.TemporaryDirectory() as folder:
        options = {
            "constant_memory": True,
            "nan_inf_to_errors": True,
            "remove_timezone": True,
            "tmpdir": folder,
        }
        book = xlsxwriter.Workbook(file, options)
        heights = dict[str, int]()
        formats = {kind: book.add_format({"num_format": code}) for kind, code in _FORMATS.items()}
        bold = book.add_format({"bold": True})

        def add(name: str, table: Arrow) -> None:
            sheet = book.get_worksheet_by_name(name) or book.add_worksheet(name)
            check_fits(heights.get(name, 0) + len(table), table.num_columns)
            if name not in heights:
                heights[name] = 0
                sheet.freeze_panes(1, 0)
                for a, (heading, column) in enumerate(
                    zip(table.column_names, table.columns, strict=True)
                ):
                    widths = (
                        len(f"{cell:.10g}" if isinstance(cell, float) else str(cell))
                        for cell in column[:100].to_pylist()
                    )
                    sheet.set_column(a, a, min(60, 2 + max([len(heading), *widths])))
                    _write_text(sheet, 0, a, heading, bold)
            for batch in table.to_batches(1 << 12):
                for row in zip(*(column.to_pylist() for column in batch.columns), strict=True):
                    heights[name] += 1
                    for a, cell in enumerate(row):
                        if cell is not None:
                            _write(sheet, heights[name], a, cell, formats)

        yield add
        try:
            book.close()
        except xlsxwriter.exceptions.XlsxFileError as error:
            raise OSError(f"the workbook cannot be written: {error}") from None


def _write(sheet: Any, row: int, a: int, cell: object, formats: dict[type, Any]) -> None:
    if isinstance(cell, bool):
        sheet.write_boolean(row, a, cell)
    elif isinstance(cell, float) or (isinstance(cell, int) and abs(cell) < _INEXACT_FROM):
        sheet.write_number(row, a, cell)
    elif (kind := next((kind for kind in formats if isinstance(cell, kind)), None)) and getattr(
        cell, "year", 1900
    ) >= 1900:
        sheet.write_datetime(row, a, cell, formats[kind])
    else:
        _write_text(sheet, row, a, str(cell), None)


def _write_text(sheet: Any, row: int, a: int, text: str, style: Any) -> None:
    if len(text) > _LONGEST_TEXT:
        raise ValueError(
            f"row {row} has a cell of over {_LONGEST_TEXT:,} characters, which a sheet cannot hold"
        )
    # XlsxWriter would take such text for its own markup.
    if text.startswith("<r>") and text.endswith("</r>"):
        sheet.write_rich_string(row, a, text[0], text[1], text[2:])
    else:
        sheet.write_string(row, a, text, style)
