"""Where the table starts among a file's first rows, and whether it has a header."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

from latentia.data.files.spellings import MISSING_NUMBER, is_number

HEAD = 200  # rows that are looked at
Row = Sequence[str]


class Start(NamedTuple):
    header: int | None  # positions among the rows
    data: int


def find_start(rows: Sequence[Row], width: int) -> Start:
    """`width` is the usual number of cells in a row. Whatever comes before the header is a title."""
    rows = [[cell.strip() for cell in row] for row in rows]
    filled = [i for i, row in enumerate(rows) if any(row)]
    body = [rows[i] for i in filled[len(filled) // 2 :] if len(rows[i]) == width]
    used = max(1, sum(any(column) for column in zip(*body, strict=True)))
    numeric = [a for a, column in enumerate(zip(*body, strict=True)) if _mostly_numbers(column)]

    def count(i: int) -> int:
        return sum(map(bool, rows[i]))

    def is_data(i: int) -> bool:
        if len(rows[i]) != width or not numeric:
            return len(rows[i]) >= width - 1 and count(i) >= used
        cells = [rows[i][a] for a in numeric if rows[i][a].casefold() not in MISSING_NUMBER]
        return bool(cells) and all(map(is_number, cells))

    def is_title(i: int) -> bool:
        unnamed_index = used == 2 and not rows[i][0]
        return count(i) <= used / 2 and not unnamed_index and (used > 2 or len(rows[i]) >= width)

    if numeric:
        first = next((i for i in filled if len(rows[i]) == width and is_data(i)), filled[-1])
        if _numbers_name_columns(
            rows[first], [r for r in rows[first + 1 :] if len(r) == width], numeric
        ):
            return Start(first, first + 1)
    else:
        first = next(
            (i for i in filled if is_data(i) or (not is_title(i) and count(i) > used * 0.7)),
            filled[0],
        )
        if not _recurs(rows[first], rows[first + 1 :]):
            return Start(first, first + 1)
    above = [i for i in filled if i < first]
    if above and numeric:
        fullest = [i for i in above if count(i) == max(map(count, above))]
        blanks = [i for i in range(fullest[-1]) if not any(rows[i])]
        best = next(i for i in fullest if i > max(blanks, default=-1))
        if used == 1:  # a title and a name look alike; the name is the nearer
            best = next(
                (i for i in reversed(above) if rows[i][0].casefold() not in MISSING_NUMBER), best
            )
        if not is_title(best):
            return Start(best, best + 1)
    return Start(None, first)


def _mostly_numbers(column: Row) -> bool:
    cells = [cell for cell in column if cell.casefold() not in MISSING_NUMBER]
    return sum(map(is_number, cells)) > len(cells) / 2


def _numbers_name_columns(first: Row, rest: Sequence[Row], numeric: list[int]) -> bool:
    """Years, or 0, 1, 2: evenly rising whole numbers, over columns that hold nothing like them."""
    numeric = [a for a in numeric if a or first[a]]
    if len(numeric) < 2 or not all(first[a].isdecimal() for a in numeric):
        return False
    steps = {int(first[b]) - int(first[a]) for a, b in itertools.pairwise(numeric)}

    def is_unlike(a: int) -> bool:
        return not any(row[a].isdecimal() and len(row[a]) == len(first[a]) for row in rest)

    return len(steps) == 1 and min(steps) > 0 and sum(map(is_unlike, numeric)) > len(numeric) / 2


def _recurs(first: Row, rest: Sequence[Row]) -> bool:
    """Whether a row of text is like those below it, and so is no header."""
    again = [
        any(a < len(row) and row[a].casefold() == cell.casefold() for row in rest)
        for a, cell in enumerate(first)
        if cell
    ]
    return sum(again) > len(again) / 2
