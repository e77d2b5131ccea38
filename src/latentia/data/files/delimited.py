"""Text tables: find the separator and the header, and let PyArrow parse."""

import codecs
import csv
import io
import re
from collections import Counter
from typing import Any

import pyarrow as pa
import pyarrow.csv

from latentia.data.files.cells import BLANKS, Cells, Options, check_width
from latentia.data.files.header import HEAD, Start, find_start, given_start
from latentia.data.files.spellings import REMARK, is_number

# In order of preference: a comma inside a cell is common, and a tab or a semicolon is not.
_SEPARATORS = "\t;|, "
_NAMED = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";"}
_LINE = re.compile(rb"[^\r\n]*(?:\r\n|\r|\n|$)")
_BADLY_CUT = re.compile(r"[\t;|]|,\S|^[0-9]+ +-?[0-9]+$")  # a cell with another separator in it
_HEAD_SIZE = 1 << 19  # bytes, after which a few lines are enough to go by
_BLOCK = 1 << 22  # bytes that PyArrow parses at a time; no row may be longer
Rows = list[list[str]]


def read_delimited(content: bytes, options: Options) -> Cells:
    text = as_utf8(content, options.encoding)
    lines = _first_lines(text, options.header or 0)
    separator = _chosen(options.separator) if options.separator else _find_separator(lines)
    rows, ends = _split(lines, separator)
    if not any(map(_is_filled, rows)) or not "".join(lines).strip(_SEPARATORS + "\r\n"):
        raise ValueError("it is empty")
    width = _usual_width(rows)[0]
    check_width(width)
    start = find_start(rows) if options.header is None else given_start(ends, options.header)
    if options.header is None and _is_short_header(rows, start, separator):
        start = Start(start.data - 1, start.data)
    headings = None if start.header is None else _headings(rows, start, width, ends[start.header])
    width = len(headings) if headings else width
    skipped = ends[start.data - 1] if start.data else 0
    body = text[len("".join(lines[:skipped]).encode()) :]
    columns, notes = read_rows(body, separator, width, skipped)
    return Cells(headings, columns, separator, notes)


def read_rows(
    body: memoryview, separator: str, width: int, skipped: int
) -> tuple[list[Any], list[str]]:
    """The columns of UTF-8 text that stands under `skipped` lines, and notes on them."""
    if separator == " ":
        body = memoryview(_single_spaced(str(body, "utf-8")).encode())
    if not body:
        raise ValueError("it has a header but no rows")
    columns, notes = _parse(body, separator, width), list[str]()
    if columns is None or _has_open_quote(columns[-1][-1:].to_pylist(), body):
        evened, notes = _evened(str(body, "utf-8"), separator, width, skipped)
        if (columns := _parse(memoryview(evened.encode()), separator, width)) is None:
            raise ValueError("it cannot be read as a table; pass --separator or --header")
    return columns, notes


def as_utf8(content: bytes, encoding: str, skipped: int = 0) -> memoryview:
    """The text as PyArrow takes it. UTF-8 is only checked, piece by piece: a copy would be slow."""
    hint, at = "name its encoding with --encoding, such as cp1252 or utf-16", 0
    try:
        if codecs.lookup(encoding).name != "utf-8":
            content = content.decode(encoding).encode()
        decoder = codecs.getincrementaldecoder("utf-8")()
        for at in range(0, len(content), _HEAD_SIZE):
            decoder.decode(content[at : at + _HEAD_SIZE], at + _HEAD_SIZE >= len(content))
    except LookupError:
        raise ValueError(f'"{encoding}" is not an encoding; {hint}') from None
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, at + error.start) + skipped + 1
        raise ValueError(f"line {line} is not {encoding} text; {hint}") from None
    if content.count(0, 0, 4096) > len(content[:4096]) / 10:
        raise ValueError(f"it is not {encoding} text; {hint}")
    return memoryview(content)[3 if content.startswith(codecs.BOM_UTF8) else 0 :]


def _first_lines(text: memoryview, header: int) -> list[str]:
    lines: list[str] = []
    for match in _LINE.finditer(text):
        lines.append(match.group().decode())
        if len(lines) >= header + (HEAD if match.end() < _HEAD_SIZE else 6):
            break
    return lines


def _chosen(separator: str) -> str:
    separator = _NAMED.get(separator.casefold(), separator)
    if len(separator) != 1 or not separator.isascii() or separator in '"\r\n':
        raise ValueError(
            f'the separator must be one character, "tab" or "space", not "{separator}"'
        )
    return separator


def _single_spaced(text: str) -> str:
    """Columns that were lined up with runs of blanks, one blank apart. Quoted cells are kept."""
    pieces = text.split('"')
    for i in range(0, len(pieces), 2):
        pieces[i] = re.sub(r" ?(\r\n|\r|\n) ?", r"\1", re.sub(r"[ \t]{2,}|\t", " ", pieces[i]))
    return '"'.join(pieces).strip(" ")


def _split(lines: list[str], separator: str) -> tuple[Rows, list[int]]:
    """The first rows, and the line on which each ends."""
    spaced = map(_single_spaced, lines) if separator == " " else lines
    reader = csv.reader(spaced, delimiter=separator, skipinitialspace=separator != " ")
    try:
        pairs = [(row, reader.line_num) for row in reader]
    except csv.Error as error:
        raise ValueError(f"line {reader.line_num} cannot be read: {error}") from None
    for row, _ in pairs:
        if row[:1] == ["#"] and separator == " ":  # as NumPy marks a header
            row[:2] = [" ".join(row[:2])]
    return [row for row, _ in pairs], [end for _, end in pairs]


def _is_filled(row: list[str]) -> bool:
    return any(cell.strip(BLANKS) for cell in row)


def _usual_width(rows: Rows) -> tuple[int, float]:
    """The commonest number of cells in the later rows, and the share of them that have it."""
    widths = [len(row) for row in rows if _is_filled(row) and not REMARK.match(row[0])]
    widths = widths[len(widths) // 3 :] or [len(row) for row in rows if row] or [1]
    count, width = max((count, width) for width, count in Counter(widths).items())
    return width, count / len(widths)


def _find_separator(lines: list[str]) -> str:
    merits = {separator: _merit(lines, separator) for separator in _SEPARATORS}
    if any(merits.values()):
        return max(merits, key=merits.__getitem__)
    # One column. Quotes around its commas show that it was saved as comma-separated.
    with_commas = [line for line in lines if "," in line]
    return "," if with_commas and all(line[0] == '"' for line in with_commas) else "\t"


def _merit(lines: list[str], separator: str) -> float:
    """How well it cuts the lines into clean cells, above all the header; 0 if it does not."""
    if not any(separator in line for line in lines):
        return 0
    try:
        rows = list(filter(_is_filled, _split(lines, separator)[0]))
    except ValueError:  # a row that this separator leaves whole can pass the limit on a cell
        return 0
    width, share = _usual_width(rows)
    if width == 1:  # unless most rows are short, under names that some row fills
        are_names = separator != " " and not any(map(is_number, rows[0] if rows else []))
        width = len(rows[0]) if are_names and any(len(r) == len(rows[0]) for r in rows[1:]) else 1
    if width == 1:
        return 0
    first = next(i for i, row in enumerate(rows) if len(row) >= max(2, width - 1))
    if first and len(rows[first - 1]) == 1 and separator in ", ":
        # Under one name, "1,5" or "1 500" is one number, and "New York" one place.
        whole = [separator.join(row) for row in rows[first:]]
        is_prose = separator == " " and not any(is_number(c) for row in rows for c in row)
        if is_prose or all(is_number(line) or separator not in line for line in whole):
            return 0
    if separator == " " and share < 0.8:
        return 0

    def clean(rows: Rows) -> float:
        cells = [cell.strip() for row in rows for cell in row[:20]]
        return sum(is_number(cell) or not _BADLY_CUT.search(cell) for cell in cells) / len(cells)

    split = sum(len(row) > 1 for row in rows) / len(rows)
    handicap = _SEPARATORS.index(separator) / 20
    return 1 + split + clean(rows[first : first + 1]) + clean(rows[-40:]) - handicap


def _is_short_header(rows: Rows, start: Start, separator: str) -> bool:
    """Several words right above the data are its names, even if they are too few for its cells."""
    above = rows[start.data - 1] if start.header is None and start.data else []
    are_words = all(cell and " " not in cell and not is_number(cell) for cell in above)
    return separator != " " and len(above) > 1 and are_words and not REMARK.match(above[0])


def _headings(rows: Rows, start: Start, width: int, line: int) -> list[str]:
    """One a column.

    R leaves out the heading of its row names, and some programs end only the header, or only the
    rows, with a separator.
    """
    headings = rows[start.data - 1]
    headings = [headings[0].removeprefix("# "), *headings[1:]] if headings else []
    body = [row for row in rows[start.data :] if len(row) == width]
    while len(headings) > width and not headings[-1].strip():
        headings = headings[:-1]
    if len(headings) >= width:
        check_width(len(headings))
        return headings
    if not any(_is_filled(row[len(headings) :]) for row in body):
        return headings + [""] * (width - len(headings))
    firsts = [row[0] for row in body]
    if len(headings) == width - 1 and len(set(firsts)) == len(firsts):
        counts = [str(i) for i in range(1, len(firsts) + 1)]
        if firsts == counts or not any(map(is_number, firsts)):
            return ["", *headings]
    raise ValueError(
        f"the header on line {line} has {len(headings)} cells, but most rows have {width}; "
        "name every column, or pass --header or --separator"
    )


def _parse(body: memoryview, separator: str, width: int) -> list[Any] | None:
    """The columns as text, or None if the rows are not all as wide."""
    names = [str(a) for a in range(width)]
    try:
        table = pyarrow.csv.read_csv(
            pa.BufferReader(pa.py_buffer(body)),
            pyarrow.csv.ReadOptions(column_names=names, block_size=_BLOCK),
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


def _has_open_quote(last: list[str], body: memoryview) -> bool:
    """A quote that is never closed takes the rest of the file into the last cell."""
    return any("\n" in cell for cell in last) and not bytes(body[-99:]).rstrip().endswith(b'"')


def _evened(text: str, separator: str, width: int, skipped: int) -> tuple[str, list[str]]:
    """The rows, each with `width` cells, and a note if some were short. This is the slow way."""
    # The extra line is a row of its own, unless a quote is still open.
    source, evened = io.StringIO(text + "\n\n", newline=""), io.StringIO()
    reader = csv.reader(source, delimiter=separator, skipinitialspace=separator != " ")
    writer, short, line = csv.writer(evened, delimiter=separator), [], skipped + 1
    row: list[str] = []
    try:
        for row in reader:
            start, line = line, skipped + reader.line_num + 1
            if len(row) != width and _is_filled(row):
                if row[0].split()[:1] == ["#"]:
                    row = []
                elif REMARK.match(row[0]):
                    row = [separator.join(row)]
                elif _is_filled(row[width:]) or separator == " ":
                    raise ValueError(
                        f"line {start} has {len(row)} cells where the others have {width}: "
                        f"{separator.join(row)[:60]!r}; mend it, or pass --separator or --header"
                    )
                elif 1 < len(row) < width:
                    short.append(start)
            if len(row) == width or _is_filled(row):
                writer.writerow(row[:width] + [""] * (width - len(row)))
    except csv.Error:  # a cell without an end
        row, start = [""], line
    if row:
        raise ValueError(f"a quote on line {start} is never closed; close or remove it")
    if not short:
        return evened.getvalue(), []
    note = f"Short rows: {len(short):,}, the first on line {short[0]}. Their ends count as empty."
    return evened.getvalue(), [note]
