"""One sheet of an xlsx workbook, as text."""

import io
import re
import zipfile
from typing import Any

import fastexcel
import pyarrow as pa
import pyarrow.compute as pc

from latentia.data.files.cells import Cells, Options
from latentia.data.files.header import HEAD, find_start, given_start
from latentia.data.names import quoted, unknown

MAX_UNPACKED = 2**30  # bytes
MAX_AREA = 10**8  # cells in the rectangle that a sheet spans: the empty ones take memory too


def read_workbook(content: bytes, options: Options) -> Cells:
    try:
        _check_size(content)
        book = fastexcel.read_excel(content)
        name = _sheet(book, options.sheet)
        columns = _as_text(book, name)
    except (zipfile.BadZipFile, fastexcel.FastExcelError) as error:
        raise ValueError(
            f"it is not a readable xlsx workbook: {str(error).splitlines()[0]}"
        ) from None
    head = [column.slice(0, HEAD + (options.header or 0)).to_pylist() for column in columns]
    rows = [list(row) for row in zip(*head, strict=True)]
    if not any(cell.strip() for row in rows for cell in row):
        raise ValueError(f'the sheet "{name}" is empty')
    lines = range(1, len(rows) + 1)
    start = find_start(rows) if options.header is None else given_start(lines, options.header)
    others = [other for other in book.sheet_names if other != name and options.sheet is None]
    notes = [f'Read the sheet "{name}"; --sheet chooses {quoted(others)}.'] if others else []
    headings = None if start.header is None else rows[start.header]
    return Cells(headings, [column.slice(start.data) for column in columns], notes=notes)


def _check_size(content: bytes) -> None:
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        if (size := sum(entry.file_size for entry in archive.infolist())) > MAX_UNPACKED:
            raise ValueError(
                f"it unpacks to {size:,} bytes, and the limit is {MAX_UNPACKED:,}; save it as CSV"
            )
        for name in archive.namelist():
            if "worksheets/" in name and name.endswith(".xml"):
                _check_area(archive.read(name))


def _check_area(sheet: bytes) -> None:
    height = max(map(int, re.findall(rb'row r="(\d+)"', sheet)), default=0)
    letters = set(re.findall(rb'c r="([A-Z]{2,3})\d', sheet)) | {b"Z"}
    width = max(sum((c - 64) * 26**i for i, c in enumerate(reversed(s))) for s in letters)
    if height * width > MAX_AREA:
        raise ValueError(
            f"a sheet spans {height:,} rows by {width:,} columns, and the limit is "
            f"{MAX_AREA:,} cells; delete stray cells far from the table"
        )


def _sheet(book: Any, wanted: str | int | None) -> str:
    """By name, by number from 1, or else the first that shows and holds a table."""
    names: list[str] = book.sheet_names
    if wanted is None:
        ranks = {}
        for name in names if len(names) > 1 else ():
            sheet = book.load_sheet(name, header_row=None)
            ranks[name] = (sheet.visible == "visible", sheet.height > 2, sheet.width > 1)
            if all(ranks[name]):
                break
        return max(ranks, key=ranks.__getitem__, default=names[0])
    by_name = {str(i): name for i, name in enumerate(names, 1)}
    by_name |= {name.casefold(): name for name in names}
    if str(wanted).casefold() not in by_name:
        raise unknown("sheet", wanted, names)
    return by_name[str(wanted).casefold()]


def _as_text(book: Any, name: str) -> list[Any]:
    """fastexcel rounds the numbers that it makes text, so their digits need a second reading."""
    text, numbers = (
        book.load_sheet(name, header_row=None, skip_rows=0, dtypes=kind).to_arrow().columns
        for kind in ("string", "float")
    )
    columns = []
    for cells, values in zip(text, numbers, strict=True):
        rounded = pc.match_substring_regex(cells, r"^-?[0-9]+(\.[0-9]+)?$")
        shown = pc.if_else(rounded, cells, None).cast(pa.float64())
        is_off = pc.not_equal(shown, values)
        # Huge numbers come with every digit, as codes do; but a code is seldom exactly a float.
        is_huge = pc.greater(pc.abs(shown), 1e17)
        huge = cells.filter(is_huge).to_pylist()
        if huge and all(cell == f"{float(cell):.0f}" for cell in huge):
            is_off = pc.or_(is_off, is_huge)
        exact = pc.if_else(is_off, values.cast(pa.string()), None)
        columns.append(pc.coalesce(exact, cells, ""))
    return columns
