"""Text tables: find the separator and the header, and let PyArrow parse."""

import csv
import itertools
import re
from collections import Counter
from typing import Any

import pyarrow as pa
import pyarrow.csv

from latentia.data.files.cells import Cells, Options, check_width
from latentia.data.files.header import HEAD, Start, find_start

# In order of preference: a comma inside a cell is common, and a tab or a semicolon is not.
_SEPARATORS = "\t;|, "
_NAMED = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";"}
_LINE = re.compile(r"[^\r\n]*(?:\r\n|\r|\n|$)")
_BLOCK = 1 << 22  # bytes that PyArrow parses at a time; no row may be longer


def read_delimited(content: bytes, options: Options) -> Cells:
    text = _decode(content, options.encoding)
    lines = [
        match.group()
        for match in itertools.islice(_LINE.finditer(text), HEAD + (options.header or 0))
    ]
    if not "".join(lines).strip():
        raise ValueError("it is empty")
    separator = _chosen(options.separator) if options.separator else _find_separator(lines)
    if separator == " ":
        text, lines = _single_spaced(text), [_single_spaced(line) for line in lines]
    rows, ends = _split(lines, separator)
    if not any(cell.strip() for row in rows for cell in row):
        raise ValueError("it is empty")
    width = _usual_width(rows)[0]
    check_width(width)
    start = (
        find_start(rows, width) if options.header is None else _given_start(ends, options.header)
    )
    headings = (
        None if start.header is None else _fitted(rows[start.header :], width, ends[start.header])
    )
    if options.separator is None and _may_be_one_column(rows, start, separator):
        raise ValueError(
            "it may be two columns, or one with decimal commas or thousands; "
            "pass --separator , for two or --separator ';' for one"
        )
    skipped = ends[start.data - 1] if start.data else 0
    body = pa.py_buffer(text.encode())[len("".join(lines[:skipped]).encode()) :]
    columns = _parse(body, separator, len(headings) if headings else width, skipped)
    return Cells(headings, columns, separator)


def _decode(content: bytes, encoding: str) -> str:
    hint = "name its encoding with --encoding, such as cp1252 or utf-16"
    try:
        text = content.decode(encoding).removeprefix("\ufeff")
    except LookupError:
        raise ValueError(f'"{encoding}" is not an encoding; {hint}') from None
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise ValueError(f"line {line} is not {encoding} text; {hint}") from None
    if "\0" in text[:4096]:
        raise ValueError(f"it is not {encoding} text; {hint}")
    return text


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


def _split(lines: list[str], separator: str) -> tuple[list[list[str]], list[int]]:
    """The first rows, and the line on which each ends."""
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=separator != " ")
    try:
        pairs = [(row, reader.line_num) for row in reader]
    except csv.Error as error:
        raise ValueError(f"line {reader.line_num} cannot be read: {error}") from None
    return [row for row, _ in pairs], [end for _, end in pairs]


def _usual_width(rows: list[list[str]]) -> tuple[int, float]:
    """The commonest number of cells in the later rows, and the share of them that have it."""
    widths = [len(row) for row in rows if any(cell.strip() for cell in row)] or [1]
    widths = widths[len(widths) // 3 :]
    count, width = max((count, width) for width, count in Counter(widths).items())
    return width, count / len(widths)


def _find_separator(lines: list[str]) -> str:
    best, best_share = "\t", 0.0  # one column
    for separator in _SEPARATORS:
        if separator == " " and best_share:
            break
        try:
            rows, _ = _split(
                [_single_spaced(s) for s in lines] if separator == " " else lines, separator
            )
        except ValueError:  # a row that this separator leaves whole can pass the limit on a cell
            continue
        width, share = _usual_width(rows)
        if width > 1 and share > (0.9 if separator == " " else best_share + 0.2):
            best, best_share = separator, share
    quoted_commas = not best_share and any(line.startswith('"') for line in lines)
    return "," if quoted_commas and _usual_width(_split(lines, ",")[0])[1] == 1 else best


def _may_be_one_column(rows: list[list[str]], start: Start, separator: str) -> bool:
    above = [row for row in rows[: start.data] if row]
    pairs = all(
        len(row) <= 2 and re.fullmatch(r"-?\d*", "".join(row).strip()) for row in rows[start.data :]
    )
    return (
        separator == "," and pairs and bool(above) and len(above[-1]) == 1 < _usual_width(rows)[0]
    )


def _given_start(ends: list[int], line: int) -> Start:
    if line > ends[-1]:
        raise ValueError(f"the header cannot be line {line}: there are only {ends[-1]} lines")
    row = next(i for i, end in enumerate(ends) if end >= line)
    return Start(row, row + 1) if line else Start(None, 0)


def _fitted(rows: list[list[str]], width: int, line: int) -> list[str]:
    """The first row as headings, one a column.

    R leaves out the heading of its row names, and some programs end only the header, or only the
    rows, with a separator.
    """
    headings, body = rows[0], [row for row in rows[1:] if len(row) == width]
    while len(headings) > width and not headings[-1].strip():
        headings = headings[:-1]
    if len(headings) == width - 1 and not any(row[-1].strip() for row in body):
        return [*headings, ""]
    if len(headings) == width - 1 and len({row[0] for row in body}) == len(body):
        return ["", *headings]
    if len(headings) != width:
        raise ValueError(
            f"the header on line {line} has {len(headings)} cells, but most rows have {width}; "
            "check the file, or pass --header or --separator"
        )
    return headings


def _parse(body: Any, separator: str, width: int, skipped: int) -> list[Any]:
    if not body.size:
        raise ValueError("it has a header but no rows")
    names, faults = [str(a) for a in range(width)], []

    def on_bad_row(row: Any) -> str:
        if not row.text.replace(separator, "").strip(" \t\x1a"):
            return "skip"
        faults.append(row)
        return "error"

    try:
        table = pyarrow.csv.read_csv(
            pa.BufferReader(body),
            pyarrow.csv.ReadOptions(column_names=names, block_size=_BLOCK),
            pyarrow.csv.ParseOptions(
                delimiter=separator, newlines_in_values=True, invalid_row_handler=on_bad_row
            ),
            pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(names, pa.string()), check_utf8=False
            ),
        )
    except pa.ArrowInvalid as error:
        if not faults:
            raise ValueError(f"it cannot be read as a table: {error}") from None
        content = body.to_pybytes()
        at, row = min((content.find(b"\n" + f.text.encode()), i, f) for i, f in enumerate(faults))[
            ::2
        ]
        line = skipped + 1 + content.count(b"\n", 0, at + 1)
        raise ValueError(
            f"line {line} has {row.actual_columns} cells where the others have {width}: "
            f"{row.text[:60]!r}; mend it, or pass --separator or --header"
        ) from None
    return list(table.columns)
