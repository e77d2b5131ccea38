"""Reads delimited text such as CSV: finds the separator and the header, and lets PyArrow parse."""

import csv
import io
import re

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from latentia.data.files.cells import MAX_COLUMNS, Cells, NoRows, Options, check_width
from latentia.data.files.header import (
    HEAD_ROWS,
    Start,
    find_start,
    given_start,
    headings_of,
    numeric_columns,
)
from latentia.data.files.separator import (
    LONGEST_ROW,
    SEPARATORS,
    Rows,
    chosen_separator,
    find_separator,
    is_filled,
    long_cells,
    single_spaced,
    split_rows,
    usual_width,
)
from latentia.data.spellings import REMARK, is_number
from latentia.data.types import Arrow

_LINE = re.compile(rb"[^\r\n]*(?:\r\n|\r|\n|$)")
_HEAD_SIZE = 1 << 19  # bytes, after which a few lines are enough to go by
_FEW_LINES = 6  # lines that are looked at for the header, however long they are
_CHECKED_CELLS = 1000  # cells with line breaks that are checked for a stray quote, in each column


def as_utf8(content: bytes, encoding: str, skipped: int = 0) -> bytes:
    """Re-encode text as the UTF-8 that PyArrow takes. `skipped` counts the file's earlier lines."""
    hint = "name its encoding with --encoding, such as cp1252 or utf-16"
    if encoding == "utf-8" and content.isascii():  # spares two copies
        return content
    try:
        return content.decode(encoding).removeprefix("\ufeff").encode()
    except LookupError:
        raise ValueError(f'"{encoding}" is not an encoding; {hint}') from None
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + skipped + 1
        raise ValueError(f"line {line} is not {encoding} text; {hint}") from None


def read_delimited(text: bytes, options: Options) -> Cells:
    """Read UTF-8 text as cells, detecting the separator and the header unless the options give them."""
    lines = _first_lines(text, options.header or 0)
    separator = chosen_separator(options.separator) if options.separator else find_separator(lines)
    rows, ends = split_rows(lines, separator)
    if not any(map(is_filled, rows)) or not "".join(lines).strip(SEPARATORS + "\r\n"):
        raise NoRows("it is empty")
    width = usual_width(rows)[0]
    check_width(width)
    start = find_start(rows) if options.header is None else given_start(ends, options.header)
    if options.header is None and _is_short_header(rows, start, separator):
        start = Start(start.data - 1, start.data)
    headings = None
    notes = list[str]()
    if start.header is not None:
        headings, notes = headings_of(rows, start)
        headings = _match_headings_to_width(headings, rows[start.data :], width, ends[start.header])
    skipped = ends[start.data - 1] if start.data else 0
    offset = len("".join(lines[:skipped]).encode())
    columns, row_notes = read_rows(
        text, offset, separator, len(headings) if headings else width, skipped
    )
    return Cells(headings, columns, separator, notes + row_notes)


def read_rows(
    text: bytes, offset: int, separator: str, width: int, skipped: int
) -> tuple[list[Arrow], list[str]]:
    """Parse UTF-8 text from the byte `offset`, which follows `skipped` lines, into columns and notes."""
    body = memoryview(text)[offset:]
    if separator == " ":
        body = memoryview(single_spaced(str(body, "utf-8")).encode())
    if not body:
        raise NoRows("it has a header but no rows")
    columns = _parse(body, separator, width)
    notes = list[str]()
    if columns is None or _has_open_quote(columns[-1][-1:].to_pylist(), body):
        with long_cells():
            padded, notes = _pad_rows(str(body, "utf-8"), separator, width, skipped)
        if (columns := _parse(memoryview(padded.encode()), separator, width)) is None:
            raise ValueError("it cannot be read as a table; pass --separator or --header")
    if text.find(b'"', offset) >= 0 and (cell := _cell_with_stray_quote(columns, separator)):
        first = cell.splitlines()[0]
        line = skipped + 1 + text.count(b"\n", offset, text.find(f'"{first}'.encode(), offset))
        raise ValueError(
            f"a stray quote on line {line}, before {first[:30]!r}, takes {len(cell.splitlines())} "
            "rows into one cell; close or remove it"
        )
    return columns, notes


def _cell_with_stray_quote(columns: list[Arrow], separator: str) -> str | None:
    """Find a quoted cell whose lines look like rows of the table, which shows a stray quote."""
    width = len(columns)
    cells = list[str]()
    for column in columns:
        cells += column.filter(pc.match_substring(column, "\n"))[:_CHECKED_CELLS].to_pylist()
    if not cells:
        return None
    numeric = numeric_columns(
        list(zip(*(column[:40].to_pylist() for column in columns), strict=True))
    )
    for cell in cells:
        first, *middle, last = (line.split(separator) for line in re.split("\r?\n", cell))
        rows = [row for row in middle if row != [""]]
        if max(len(first), len(last)) > width or any(len(row) != width for row in rows):
            continue
        end_rows = [[""] * (width - len(first) + 1) + first[1:], last[:-1]]
        expected_numbers = [
            row[a] for row in rows + end_rows for a in numeric if a < len(row) and row[a].strip()
        ]
        if expected_numbers and (rows or len(first) + len(last) == width + 1):
            if (
                sum(is_number(value.strip()) for value in expected_numbers)
                > len(expected_numbers) / 2
            ):
                return cell
        elif len(rows) * (width - 1) > 2 or (
            separator == "\t" and len(first) + len(last) == width + 1 > 2
        ):
            return cell
    return None


def _first_lines(text: bytes, header: int) -> list[str]:
    """The first lines of the text, from which the separator and the header are detected."""
    lines: list[str] = []
    for match in _LINE.finditer(text):
        line = match.group()
        if len(line) > 50 * MAX_COLUMNS and b'"' not in line:  # so long, it is slow to split
            check_width(1 + max(line.count(mark.encode()) for mark in SEPARATORS.strip(" ")))
        if len(line) > LONGEST_ROW:
            raise ValueError(
                f"line {len(lines) + 1} is longer than the limit of {LONGEST_ROW:,} bytes"
            )
        lines.append(line.decode())
        if len(lines) >= header + (HEAD_ROWS if match.end() < _HEAD_SIZE else _FEW_LINES):
            break
    return lines


def _is_short_header(rows: Rows, start: Start, separator: str) -> bool:
    """Whether the row above the data holds column names, even if it has too few cells for the data."""
    above = rows[start.data - 1] if start.header is None and start.data else []
    are_words = all(cell and " " not in cell and not is_number(cell) for cell in above)
    return separator != " " and len(above) > 1 and are_words and not REMARK.match(above[0])


def _match_headings_to_width(headings: list[str], rows: Rows, width: int, line: int) -> list[str]:
    """Pad or trim the headings so that each column has one.

    R leaves out the heading of its row names, and some programs end only the header, or only the
    rows, with a separator.
    """
    headings = [headings[0].removeprefix("# "), *headings[1:]] if headings else []
    body = [row for row in rows if len(row) == width]
    while len(headings) > width and not headings[-1].strip():
        headings = headings[:-1]
    if len(headings) >= width:
        check_width(len(headings))
        return headings
    if not any(is_filled(row[len(headings) :]) for row in body):
        return headings + [""] * (width - len(headings))
    first_cells = [row[0] for row in body]
    if len(headings) == width - 1 and len(set(first_cells)) == len(first_cells):
        row_numbers = [str(i) for i in range(1, len(first_cells) + 1)]
        if first_cells == row_numbers or not any(map(is_number, first_cells)):
            return ["", *headings]
    raise ValueError(
        f"the header on line {line} has {len(headings)} cells, but most rows have {width}; "
        "name every column, or pass --header or --separator"
    )


def _parse(body: memoryview, separator: str, width: int) -> list[Arrow] | None:
    """Parse the rows into columns of text, or return None if a row does not have `width` cells."""
    names = [str(a) for a in range(width)]
    try:
        table = pyarrow.csv.read_csv(
            pa.BufferReader(pa.py_buffer(body)),
            pyarrow.csv.ReadOptions(column_names=names, block_size=LONGEST_ROW),
            pyarrow.csv.ParseOptions(
                delimiter=separator, newlines_in_values=True, ignore_empty_lines=width > 1
            ),
            pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(names, pa.string()), check_utf8=False
            ),
        )
    except pa.ArrowInvalid:
        return None
    return list(table.columns)


def _has_open_quote(last_cells: list[str], body: memoryview) -> bool:
    """Whether a quote is never closed, and so has taken the rest of the file into the last cell."""
    return any("\n" in cell for cell in last_cells) and not bytes(body[-99:]).rstrip().endswith(
        b'"'
    )


def _pad_rows(text: str, separator: str, width: int, skipped: int) -> tuple[str, list[str]]:
    """Rewrite the text so that every row has `width` cells, with a note if some were short.

    This is the slow path, for text that PyArrow cannot parse as it is.
    """
    # The extra line is a row of its own, unless a quote is still open.
    source = io.StringIO(text + "\n\n", newline="")
    padded = io.StringIO()
    reader = csv.reader(source, delimiter=separator, skipinitialspace=separator != " ")
    writer = csv.writer(padded, delimiter=separator)
    short = []
    line = skipped + 1
    row: list[str] = []
    try:
        for row in reader:
            start = line
            line = skipped + reader.line_num + 1
            if len(row) != width and is_filled(row):
                if row[0].split()[:1] == ["#"]:
                    row = []
                elif REMARK.match(row[0]):
                    row = [separator.join(row)]
                elif is_filled(row[width:]) or separator == " ":
                    raise ValueError(
                        f"line {start} has {len(row)} cells where the others have {width}: "
                        f"{separator.join(row)[:60]!r}; mend it, or pass --separator or --header"
                    )
                elif 1 < len(row) < width:
                    short.append(start)
            if len(row) == width or is_filled(row):
                writer.writerow(row[:width] + [""] * (width - len(row)))
    except csv.Error:  # a cell without an end
        row = [""]
        start = line
    if row:
        raise ValueError(f"a quote on line {start} is never closed; close or remove it")
    if not short:
        return padded.getvalue(), []
    note = f"Short rows: {len(short):,}, the first on line {short[0]}. Their ends count as empty."
    return padded.getvalue(), [note]
