"""Which rows are the table: not the title and the header above it, nor the footer below."""

import itertools
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import pyarrow.compute as pc

from latentia.data.files.cells import Cells
from latentia.data.files.spellings import MISSING_NUMBER, REMARK, TOTAL, UNIT, is_number

HEAD = 200  # rows that are looked at for the header
_TAIL = 40  # and for a footer
_COLUMNS = 50  # the first ones, which are enough to tell a row's kind
_YEAR = re.compile(r"(?:19|20)[0-9][0-9]")
Row = Sequence[str]


class Start(NamedTuple):
    header: int | None  # positions among the rows
    data: int


def find_start(rows: Sequence[Row]) -> Start:
    """The header is the fullest row above the first numbers. What comes before it is a title."""
    width = min(_COLUMNS, max(map(len, rows)))
    rows = [[cell.strip() for cell in row[:width]] + [""] * (width - len(row)) for row in rows]
    filled = [i for i, row in enumerate(rows) if any(row)]
    if not filled:
        return Start(None, 0)
    body = [rows[i] for i in filled[len(filled) // 3 :]]
    used = [a for a in range(width) if any(row[a] for row in body)]
    numeric = _numeric_columns(body)
    # One cell over two columns is a title, unless it is the name beside an unnamed index.
    wide = [
        i
        for i in filled
        if _count(rows[i]) > len(used) / 2 or (len(used) == 2 and not rows[i][used[0]])
    ] or filled
    if not numeric:
        fullest = max(_count(rows[i]) for i in wide)
        first = next(i for i in wide if _count(rows[i]) > 0.7 * fullest)
        return Start(None, first) if _recurs(rows, first) else Start(first, first + 1)
    data = [i for i in filled if _is_data(rows[i], numeric)] or filled[-1:]
    first = next((i for i in data if not _is_remark(rows[i], body)), data[0])
    if _numbers_name_columns(rows[first], rows[first + 1 :], numeric):
        return Start(first, first + 1)
    above = [i for i in wide if i < first]
    named = [i for i in above if _present(rows[i], numeric)]
    if not named:  # what stands right above the numbers is rows that lack them
        while first - 1 in above:
            first -= 1
        return Start(None, first)

    def merit(i: int) -> tuple[int, ...]:
        cells = _present(rows[i], numeric)
        return (
            len({cell for cell in rows[i][used[0] + 1 :] if cell}),
            -sum(map(is_number, cells)),
            not all(map(UNIT.fullmatch, cells)),
            not REMARK.match(rows[i][0]),
            sum(not any(row) for row in rows[:i]),  # an empty row ends a title
            -i if len(used) > 2 else i,  # only in a narrow table is a title as full as the names
        )

    header = max(named, key=merit)
    return Start(header, header + 1)


def given_start(ends: Sequence[int], line: int) -> Start:
    """From the user's line of the header. `ends` are the lines on which the rows end."""
    if line > ends[-1]:
        raise ValueError(f"the header cannot be line {line}: there are only {ends[-1]} lines")
    row = next(i for i, end in enumerate(ends) if end >= line)
    return Start(row, row + 1) if line else Start(None, 0)


def _count(row: Row) -> int:
    return sum(map(bool, row))


def _present(row: Row, columns: Sequence[int]) -> list[str]:
    return [row[a] for a in columns if row[a].casefold() not in MISSING_NUMBER]


def _numeric_columns(rows: Sequence[Row]) -> list[int]:
    columns = (_present(column, range(len(rows))) for column in zip(*rows, strict=True))
    return [a for a, cells in enumerate(columns) if sum(map(is_number, cells)) > len(cells) / 2]


def _is_data(row: Row, numeric: list[int]) -> bool:
    """It has numbers where they belong. A cell such as "38oo" is a typo, and not a name."""
    cells = _present(row, numeric)
    return any(map(is_number, cells)) and all(c[0].isdigit() or is_number(c) for c in cells)


def _is_remark(row: Row, body: Sequence[Row]) -> bool:
    """It starts with "#" or "Source:" or the like, as the table's own rows do not."""
    marked = sum(bool(REMARK.match(other[0])) for other in body)
    return bool(REMARK.match(row[0])) and marked <= len(body) / 2


def _numbers_name_columns(first: Row, rest: Sequence[Row], numeric: list[int]) -> bool:
    """Years, or 0, 1, 2: rising whole numbers, over columns that hold nothing like them."""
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
    alike = sum(
        any(cell.isdecimal() and len(cell) == len(first[a]) for cell in cells)
        for a, cells in zip(numeric, below, strict=True)
    )
    return alike < len(numeric) / 2


def _recurs(rows: Sequence[Row], i: int) -> bool:
    """Whether a row of text is like those below it, and so is no header."""
    again = [
        any(row[a].casefold() == cell.casefold() for row in rows[i + 1 :] if row != rows[i])
        for a, cell in enumerate(rows[i])
        if cell
    ]
    return sum(again) > len(again) / 2 or rows[i + 1 :].count(rows[i]) > len(rows) / 20


def with_asides(cells: Cells, above: int = 0, *, is_last: bool = True) -> Cells:
    """Mark the rows of text that are no data: units under the header, its repeats, and a footer.

    The cells may be a chunk of a file, with rows `above` it.
    """
    height, columns = len(cells.columns[0]), cells.columns[:_COLUMNS]

    def rows_from(start: int, count: int) -> list[Row]:
        parts = (column.slice(start, count).to_pylist() for column in columns)
        return [[cell.strip() for cell in row] for row in zip(*parts, strict=True)]

    head, tail = rows_from(0, _TAIL), rows_from(max(0, height - _TAIL), _TAIL * is_last)
    numeric, asides = _numeric_columns(head), {}
    if cells.headings:
        for i, row in enumerate([] if above else head[:2]):
            if not _is_units(row, head[i + 1 :], numeric):
                break
            asides[i] = row
        names = [heading.strip() for heading in cells.headings[:_COLUMNS]]
        for a in [a for a in numeric if names[a] and not is_number(names[a])][:1]:
            same = pc.indices_nonzero(pc.equal(columns[a], cells.headings[a])).to_pylist()
            asides |= {i: names for i in same if rows_from(i, 1) == [names]}
    for i, row in reversed(list(enumerate(tail, height - len(tail)))):
        if any(row):
            if i == 0 or not _is_footer(row, head[:i], numeric):
                break
            asides[i] = row
    if not asides:
        return cells
    shown = " ".join(filter(None, asides[min(asides)]))[:40]
    more = f", and {len(asides) - 1} more like it" if len(asides) > 1 else ""
    note = f'Left out, as it is not data: row {above + min(asides) + 1} ("{shown}"){more}.'
    return replace(cells, asides=sorted(asides), notes=[*cells.notes, note])


def _is_units(row: Row, below: Sequence[Row], numeric: list[int]) -> bool:
    """Words over the numbers. Over one column, only a known unit: anything else is a typo."""
    if all(re.fullmatch(":?---+:?", cell) for cell in row):  # the rule under typed names
        return True
    cells = _present(row, numeric)
    if not cells or not below or any(map(is_number, cells)):
        return False
    return all(map(UNIT.fullmatch, cells)) or sum(not cell[0].isdigit() for cell in cells) > 1


def _is_footer(row: Row, body: Sequence[Row], numeric: list[int]) -> bool:
    a, label = next((a, cell) for a, cell in enumerate(row) if cell)
    above = [other[a] for other in body if other[a]]
    if is_number(label) or label in above or label.casefold() in MISSING_NUMBER:
        return False
    if TOTAL.fullmatch(label):  # "Average" may also be a grade, in a row as full as the others
        is_sum = "total" in label.casefold() or a in numeric or _count(row) < len(row)
        is_kind = bool(above and TOTAL.fullmatch(above[0]))  # a table of such summaries
        return bool(numeric) and not is_kind and (is_sum or len(set(above)) == len(above))
    if any(other[0] for other in body) and a:
        return False
    words = max((len(cell.split()) for cell in above[: len(above) // 2 + 1]), default=0)
    is_prose = len(label.split()) > words + 2 or (
        a in numeric and len(row) > 1 and label[0].isalpha()
    )
    has_numbers = any(map(is_number, _present(row, numeric)))
    if _is_remark(row, body):
        return _count(row) < len(row) or not has_numbers or a in numeric
    return is_prose and _count(row) <= max(1, len(row) / 2) and not has_numbers
