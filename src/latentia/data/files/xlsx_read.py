"""Reads one sheet of an xlsx workbook."""

import datetime
import io
import re
import zipfile
import zlib
from collections.abc import Iterator

import fastexcel
import pyarrow as pa
import pyarrow.compute as pc

from latentia.data.files.cells import Cells, NoRows, Options
from latentia.data.files.header import HEAD_ROWS, find_start, given_start, headings_of
from latentia.data.messages import quoted, unknown_name_error
from latentia.data.types import Arrow

MAX_UNPACKED = 2**30  # bytes, which hold some 25 million cells
# Each cell of the rectangle that a sheet spans takes about 60 bytes, filled or not.
_FREE_AREA = 5 * 10**6  # the area that any sheet may span
_AREA_PER_CELL = 20  # the further area allowed for each filled cell
MAX_AREA = 5 * 10**7
_CELL = re.compile(rb'c r="([A-Z]{1,3})([0-9]+)"[^>/]*>')  # a cell with only a style ends in "/>"
# fastexcel refuses a sheet with any error but those of Excel 2007.
_NEW_ERROR = re.compile(rb"v>#(?!(?:DIV/0!|N/A|NAME\?|NULL!|NUM!|REF!|VALUE!)<)[A-Z_]+!?<")


def read_workbook(content: bytes, options: Options) -> Cells:
    try:
        content = _checked(content)
        book = fastexcel.read_excel(content)
        name = _sheet_name(book, options.sheet)
        columns, numbers = _load(book, name)
    except (zipfile.BadZipFile, zlib.error, RuntimeError, fastexcel.FastExcelError) as error:
        raise ValueError(
            f"it is not a readable xlsx workbook: {str(error).splitlines()[0]}"
        ) from None
    head = [column.slice(0, HEAD_ROWS + (options.header or 0)).to_pylist() for column in columns]
    rows = [list(row) for row in zip(*head, strict=True)]
    if not any(cell.strip() for row in rows for cell in row):
        raise NoRows(f'the sheet "{name}" is empty')
    lines = range(1, len(rows) + 1)
    start = find_start(rows) if options.header is None else given_start(lines, options.header)
    headings, notes = (None, []) if start.header is None else headings_of(rows, start)
    if others := [other for other in book.sheet_names if other != name and options.sheet is None]:
        notes.append(f'Read the sheet "{name}"; --sheet chooses {quoted(others)}.')
    return Cells(
        headings,
        [column[start.data :] for column in columns],
        notes=notes,
        numbers={a: column[start.data :] for a, column in enumerate(numbers)},
    )


def _checked(content: bytes) -> bytes:
    """Check that a workbook is within the limits, and return it with only errors that fastexcel knows."""
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        if (size := sum(entry.file_size for entry in archive.infolist())) > MAX_UNPACKED:
            raise ValueError(
                f"it unpacks to {size:,} bytes, and the limit is {MAX_UNPACKED:,}; save it as CSV"
            )
        to_mend = [name for name in archive.namelist() if _check_sheet(archive, name)]
        if not to_mend:
            return content
        file = io.BytesIO()
        with zipfile.ZipFile(file, "w") as mended:
            for name in archive.namelist():
                part = archive.read(name)
                mended.writestr(name, _NEW_ERROR.sub(b"v>#N/A<", part) if name in to_mend else part)
        return file.getvalue()


def _blocks(archive: zipfile.ZipFile, name: str) -> Iterator[bytes]:
    """Yield an entry's bytes in blocks that overlap a little, so that no tag is lost.

    An entry that lies about its size raises.
    """
    if archive.getinfo(name).compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise zipfile.BadZipFile(f"{name} is compressed in an unusual way")
    with archive.open(name) as entry:
        last = b""
        while block := entry.read(2**22):
            yield last + block
            last = block[-200:]


def _check_sheet(archive: zipfile.ZipFile, name: str) -> bool:
    """Check a sheet's area, and return whether it has an error cell that fastexcel does not know."""
    height = width = n_cells = 0
    has_error = False
    for block in _blocks(archive, name):
        if "worksheets/" in name and name.endswith(".xml"):
            has_error = has_error or bool(b"v>#" in block and _NEW_ERROR.search(block))
            addresses = _CELL.findall(block)
            n_cells += len(addresses)
            height = max([height, *map(int, {row for _, row in addresses})])
            for letters in {letters for letters, _ in addresses}:
                width = max(width, sum((c - 64) * 26**i for i, c in enumerate(reversed(letters))))
    if height * width > min(MAX_AREA, _FREE_AREA + _AREA_PER_CELL * n_cells):
        raise ValueError(
            f"a sheet spans {height:,} rows by {width:,} columns for its {n_cells:,} cells, which "
            "is past the limit; delete stray cells far from the table, or save it as CSV"
        )
    return has_error


def _sheet_name(book: fastexcel.ExcelReader, wanted: str | int | None) -> str:
    """The name of the sheet to read, which `wanted` gives by name or by number from 1.

    By default it is the first visible sheet that holds a table.
    """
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
        raise unknown_name_error("sheet", wanted, names)
    return by_name[str(wanted).casefold()]


def _load(book: fastexcel.ExcelReader, name: str) -> tuple[list[Arrow], list[Arrow]]:
    """Load every cell as text, and also the values of the cells that the sheet holds as numbers."""

    def load(kind: fastexcel.DType) -> list[Arrow]:
        return list(
            book.load_sheet(name, header_row=None, skip_rows=0, dtypes=kind).to_arrow().columns
        )

    # As floats, fastexcel also gives text that looks like a number, and truth values. As truth
    # values it gives numbers too, but never text.
    columns, numbers = load("string"), load("float")
    for a, booleans in enumerate(load("boolean")):
        is_boolean = pc.is_in(columns[a], pa.array(["true", "false"]))
        numbers[a] = pc.if_else(pc.and_not(booleans.is_valid(), is_boolean), numbers[a], None)
        columns[a] = pc.coalesce(_format_exactly(numbers[a]), columns[a], "").cast(pa.string())
    duration_columns = [a for a, column in enumerate(columns) if _has_durations(column)]
    for a, durations in zip(
        duration_columns,
        map(load("duration").__getitem__, duration_columns) if duration_columns else (),
        strict=True,
    ):
        columns[a] = pc.coalesce(
            pa.array(map(_format_duration, durations.to_pylist()), pa.string()), columns[a]
        )
    return columns, numbers


def _format_exactly(numbers: Arrow) -> Arrow:
    """Format numbers as text with all their digits.

    fastexcel rounds the numbers that it makes text, and Arrow gives long codes an exponent.
    """
    is_whole = pc.and_(pc.equal(numbers, pc.floor(numbers)), pc.less(pc.abs(numbers), 1e17))
    whole = pc.if_else(is_whole, numbers, None).cast(pa.int64()).cast(pa.string())
    return pc.coalesce(whole, pc.if_else(is_whole, None, numbers).cast(pa.string()))


def _has_durations(column: Arrow) -> bool:
    """Whether a column has durations or times of day, which load as dates from the end of 1899."""
    if not any(pc.any(pc.starts_with(column, year)).as_py() for year in ("1899-", "1900-")):
        return False
    dates = column.filter(pc.match_substring_regex(column, r"^\d{4}-\d\d-\d\d \d\d:"))
    return bool(len(dates) and pc.mean(pc.less(dates, "1904")).as_py() >= 0.5)


def _format_duration(duration: datetime.timedelta | None) -> str | None:
    """Format a duration as h:mm:ss, with milliseconds if it has any."""
    if duration is None:
        return None
    minutes, seconds = divmod(abs(duration.total_seconds()), 60)
    clock = f"{minutes // 60:.0f}:{minutes % 60:02.0f}:{seconds:06.3f}".removesuffix(".000")
    return f"-{clock}" if duration.days < 0 else clock
