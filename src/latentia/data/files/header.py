"""Finds where a table starts: its header, which may stand under a title, and its first row of data."""

import itertools
import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from latentia.data.spellings import MEASUREMENT_UNIT, MISSING_NUMBER, REMARK, is_number

HEAD_ROWS = 200  # rows that are looked at for the header
HEAD_COLUMNS = 50  # leading columns that are looked at, which are enough to tell a row's kind
_NEARLY_FULL = 0.7  # a header over text fills more than this share of the fullest row's cells
_YEAR = re.compile(r"(?:19|20)[0-9][0-9]")
Row = Sequence[str]


class Start(NamedTuple):
    """The positions among the rows of the header (None if there is none) and of the row after it."""

    header: int | None
    data: int


def find_start(rows: Sequence[Row]) -> Start:
    """Find the header, which is the fullest row above the first numbers. Rows before it are a title."""
    width = min(HEAD_COLUMNS, max(map(len, rows)))
    rows = [[cell.strip() for cell in row[:width]] + [""] * (width - len(row)) for row in rows]
    nonempty_rows = [i for i, row in enumerate(rows) if any(row)]
    if not nonempty_rows:
        return Start(None, 0)
    body = [rows[i] for i in nonempty_rows[len(nonempty_rows) // 3 :]]
    used_columns = [a for a in range(width) if any(row[a] for row in body)]
    numeric = numeric_columns(body)
    # One cell over two columns is a title, unless it is the name beside an unnamed index.
    wide = [
        i
        for i in nonempty_rows
        if n_filled(rows[i]) > len(used_columns) / 2
        or (len(used_columns) == 2 and not rows[i][used_columns[0]])
    ] or nonempty_rows
    if not numeric:
        fullest = max(n_filled(rows[i]) for i in wide)
        first = next(i for i in wide if n_filled(rows[i]) > _NEARLY_FULL * fullest)
        if _repeats_below(rows, first):
            return Start(None, first)
        has_more = first + 2 < len(rows) and not _repeats_below(rows, first + 1)
        return _start_with_stacked_header(rows, first, first + (2 if has_more else 1), used_columns)
    data = [i for i in nonempty_rows if _is_data(rows[i], numeric)] or nonempty_rows[-1:]
    first = next((i for i in data if not is_remark(rows[i], body)), data[0])
    if _numbers_name_columns(rows[first], rows[first + 1 :], numeric):
        return Start(first, first + 1)
    above = [i for i in wide if i < first]
    candidates = [i for i in above if present(rows[i], numeric)]
    if not candidates:  # the rows right above are data rows whose numbers are missing
        while first - 1 in above:
            first -= 1
        return Start(None, first)

    def header_rank(i: int) -> tuple[int, ...]:
        """Rank a row as the header: the largest tuple wins."""
        cells = present(rows[i], numeric)
        return (
            len({cell for cell in rows[i][used_columns[0] + 1 :] if cell}),
            -sum(map(is_number, cells)),
            not all(map(MEASUREMENT_UNIT.fullmatch, cells)),
            not REMARK.match(rows[i][0]),
            sum(not any(row) for row in rows[:i]),  # an empty row ends a title
            -i
            if len(used_columns) > 2
            else i,  # only in a narrow table is a title as full as the names
        )

    return _start_with_stacked_header(rows, max(candidates, key=header_rank), first, used_columns)


def given_start(ends: Sequence[int], line: int) -> Start:
    """The start for the header line that the user gave. `ends` are the lines on which the rows end."""
    if line > ends[-1]:
        raise ValueError(f"the header cannot be line {line}: there are only {ends[-1]} lines")
    row = next(i for i, end in enumerate(ends) if end >= line)
    return Start(row, row + 1) if line else Start(None, 0)


def n_filled(row: Row) -> int:
    """The number of non-empty cells in a row."""
    return sum(map(bool, row))


def present(row: Row, columns: Sequence[int]) -> list[str]:
    """The row's cells in these columns, without the missing ones."""
    return [row[a] for a in columns if row[a].casefold() not in MISSING_NUMBER]


def numeric_columns(rows: Sequence[Row]) -> list[int]:
    """The positions of the columns in which most non-missing cells are numbers."""
    columns = (present(column, range(len(rows))) for column in zip(*rows, strict=True))
    return [a for a, cells in enumerate(columns) if sum(map(is_number, cells)) > len(cells) / 2]


def _is_data(row: Row, numeric: list[int]) -> bool:
    """Whether a row has numbers in the numeric columns. A cell such as "38oo" is a typo, not a name."""
    cells = present(row, numeric)
    return any(map(is_number, cells)) and all(c[0].isdigit() or is_number(c) for c in cells)


def is_remark(row: Row, body: Sequence[Row]) -> bool:
    """Whether a row starts with "#", "Source:" or the like, while most rows of the table do not."""
    marked = sum(bool(REMARK.match(other[0])) for other in body)
    return bool(REMARK.match(row[0])) and marked <= len(body) / 2


def _numbers_name_columns(first: Row, rest: Sequence[Row], numeric: list[int]) -> bool:
    """Whether a row of numbers is a header: years or 0, 1, 2, rising over columns unlike them."""
    numeric = [a for a in numeric if a or first[a]]
    if len(numeric) < 2 or not rest or not all(first[a].isdecimal() for a in numeric):
        return False
    steps = {int(first[b]) - int(first[a]) for a, b in itertools.pairwise(numeric)}
    below = [[row[a] for row in rest] for a in numeric]
    if all(_YEAR.fullmatch(first[a]) for a in numeric):
        years = sum(bool(_YEAR.fullmatch(cell)) for cells in below for cell in cells)
        return min(steps) > 0 and years < len(numeric) * len(rest) / 4
    if len(steps) > 1 or min(steps) < 1 or (len(numeric) < 3 and first[numeric[0]] != "0"):
        return False
    n_similar = sum(
        any(cell.isdecimal() and len(cell) == len(first[a]) for cell in cells)
        for a, cells in zip(numeric, below, strict=True)
    )
    return n_similar < len(numeric) / 2


def _repeats_below(rows: Sequence[Row], i: int) -> bool:
    """Whether row `i` of a table of text repeats cells of the rows below it, and so is no header."""
    is_repeated = [
        any(row[a].casefold() == cell.casefold() for row in rows[i + 1 :] if row != rows[i])
        for a, cell in enumerate(rows[i])
        if cell
    ]
    return sum(is_repeated) > len(is_repeated) / 2 or rows[i + 1 :].count(rows[i]) > len(rows) / 20


def _start_with_stacked_header(
    rows: Sequence[Row], header: int, data: int, used_columns: list[int]
) -> Start:
    """The start of the table, allowing for a header of two rows.

    Two rows are one header if together they tell the columns apart, and neither does alone.
    """

    def names_all(row: Row) -> bool:
        names = [row[a] for a in (used_columns if row[used_columns[0]] else used_columns[1:])]
        return all(names) and len(set(names)) == len(names)

    for top in (header - 1, header):
        if 0 <= top < data - 1 and n_filled(rows[top]) > 1:
            pair = rows[top], rows[top + 1]
            if names_all(_join_header_rows(*pair)) and not any(map(names_all, pair)):
                return Start(top, top + 2)
    return Start(header, header + 1)


def _join_header_rows(top: Row, under: Row) -> list[str]:
    """Join two header rows into names. A top cell spans the empty cells to its right."""
    pairs = [(a.strip(), b.strip()) for a, b in itertools.zip_longest(top, under, fillvalue="")]
    spans: list[str] = []
    for a, _ in pairs:
        spans.append(a or "".join(spans[-1:]))
    span_widths = Counter(span for span, (a, b) in zip(spans, pairs, strict=True) if a or b)
    return [
        f"{span}: {b}" if span and b and span_widths[span] > 1 else a or b
        for span, (a, b) in zip(spans, pairs, strict=True)
    ]


def headings_of(rows: Sequence[Row], start: Start) -> tuple[list[str], list[str]]:
    """Return the column headings, and a note if they come from two rows."""
    assert start.header is not None
    if start.data - start.header == 1:
        return list(rows[start.header]), []
    note = "The header has two rows, which were joined; --header names one line instead."
    return _join_header_rows(*rows[start.header : start.data]), [note]
