"""Detects the separator of a text table, and splits its first lines into rows."""

import contextlib
import csv
import re
from collections import Counter
from collections.abc import Iterator

from latentia.data.files.cells import BLANKS
from latentia.data.spellings import DATE, MEASUREMENT_UNIT, REMARK, is_number

# In order of preference: a comma inside a cell is common, and a tab or a semicolon is not.
SEPARATORS = "\t;|, "
LONGEST_ROW = 2**22  # bytes
_MOST = 0.8  # the share of the lines that must agree on whether spaces separate their cells
_NAMED = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";"}
_HAS_OTHER_SEPARATOR = re.compile(r"[\t;|]|,\S|^[0-9]+ +-?[0-9]+$")  # within a cell
Rows = list[list[str]]


@contextlib.contextmanager
def long_cells() -> Iterator[None]:
    """Raise the `csv` module's limit on a cell's length for a while, since it is process-wide."""
    before = csv.field_size_limit(max(LONGEST_ROW, csv.field_size_limit()))
    try:
        yield
    finally:
        csv.field_size_limit(before)


def chosen_separator(separator: str) -> str:
    """Check the user's separator, and turn a name such as "tab" into its character."""
    separator = _NAMED.get(separator.casefold(), separator)
    if len(separator) != 1 or not separator.isascii() or separator in '"\r\n':
        raise ValueError(
            f'the separator must be one character, "tab" or "space", not "{separator}"'
        )
    return separator


def single_spaced(text: str) -> str:
    """Collapse the runs of blanks that line up columns to single spaces, except within quotes."""
    pieces = text.split('"')
    for i in range(0, len(pieces), 2):
        pieces[i] = re.sub(r" ?(\r\n|\r|\n) ?", r"\1", re.sub(r"[ \t]{2,}|\t", " ", pieces[i]))
    return '"'.join(pieces).strip(" ")


def split_rows(lines: list[str], separator: str) -> tuple[Rows, list[int]]:
    """Split lines into rows of cells. Also returns the line on which each row ends."""
    spaced = map(single_spaced, lines) if separator == " " else lines
    reader = csv.reader(spaced, delimiter=separator, skipinitialspace=separator != " ")
    try:
        with long_cells():
            pairs = [(row, reader.line_num) for row in reader]
    except csv.Error as error:
        raise ValueError(f"line {reader.line_num} cannot be read: {error}") from None
    for row, _ in pairs:
        if row[:1] == ["#"] and separator == " ":  # as NumPy marks a header
            row[:2] = [" ".join(row[:2])]
    return [row for row, _ in pairs], [end for _, end in pairs]


def is_filled(row: list[str]) -> bool:
    return any(cell.strip(BLANKS) for cell in row)


def usual_width(rows: Rows) -> tuple[int, float]:
    """The commonest number of cells in the later rows, and the share of them that have it."""
    widths = [len(row) for row in rows if is_filled(row) and not REMARK.match(row[0])]
    widths = widths[len(widths) // 3 :] or [len(row) for row in rows if row] or [1]
    count, width = max((count, width) for width, count in Counter(widths).items())
    return width, count / len(widths)


def find_separator(lines: list[str]) -> str:
    """Detect the separator from the first lines of a file."""
    scores = {separator: _separator_score(lines, separator) for separator in SEPARATORS}
    best = max(scores, key=scores.__getitem__)
    if scores[best] and not (best == " " and _is_one_column(lines)):
        return best
    # One column. Quotes around its commas show that it was saved as comma-separated.
    with_commas = [line for line in lines if "," in line]
    return "," if with_commas and all(line[0] == '"' for line in with_commas) else "\t"


def _separator_score(lines: list[str], separator: str) -> float:
    """Score how cleanly a separator cuts the lines, above all the header, into cells; 0 if it fails."""
    if not any(separator in line for line in lines):
        return 0
    try:
        rows = list(filter(is_filled, split_rows(lines, separator)[0]))
    except ValueError:  # a row that this separator leaves whole can pass the limit on a cell
        return 0
    width, share = usual_width(rows)
    if width == 1:  # unless most rows are short, under names that some row fills
        are_names = separator != " " and not any(map(is_number, rows[0] if rows else []))
        width = len(rows[0]) if are_names and any(len(r) == len(rows[0]) for r in rows[1:]) else 1
    if width == 1:
        return 0
    first = next(i for i, row in enumerate(rows) if len(row) >= max(2, width - 1))
    if first and len(rows[first - 1]) == 1 and separator in ", ":
        # Under one name, "1,5" or "1 500" is one number, and "New York" one place.
        unsplit = [separator.join(row) for row in rows[first:]]
        is_prose = separator == " " and not any(is_number(c) for row in rows for c in row)
        if is_prose or all(is_number(line) or separator not in line for line in unsplit):
            return 0
    if separator == " " and share < _MOST:
        return 0

    def clean_share(rows: Rows) -> float:
        cells = [cell.strip() for row in rows for cell in row[:20]]
        return sum(
            is_number(cell) or not _HAS_OTHER_SEPARATOR.search(cell) for cell in cells
        ) / len(cells)

    split_share = sum(len(row) > 1 for row in rows) / len(rows)
    penalty = SEPARATORS.index(separator) / 20
    return (
        1 + split_share + clean_share(rows[first : first + 1]) + clean_share(rows[-40:]) - penalty
    )


def _is_one_column(lines: list[str]) -> bool:
    """Whether single spaces are within the cells, as in "annual income" over "67 261"."""
    name, *cells = [line.strip() for line in lines if line.strip()]
    if not cells or any(mark in "".join(lines) for mark in ('"', "  ", "\t")):
        return False
    widths = {len(line.split()) for line in (name, *cells)}

    def most(flags: list[bool]) -> bool:
        return sum(flags) > _MOST * len(flags)

    if most([bool(DATE.fullmatch(cell)) for cell in cells]):
        return True
    parts = [cell.rpartition(" ") for cell in cells]
    if len({last for _, _, last in parts}) == 1 and MEASUREMENT_UNIT.fullmatch(parts[0][2]):
        return most([is_number(first) for first, _, _ in parts])
    if most([is_number(cell) or " " not in cell for cell in cells]) and any(map(is_number, cells)):
        if len(widths) > 1 or any(" 0" in cell for cell in cells):
            return True
        if is_number(name) or name.startswith("#") or len(name) <= 2 * len(name.split()):
            return False  # no name, or letters for names
    elif max(widths) > 3 or any(c.isdigit() or c == "_" for c in "".join(lines)):
        return False
    elif len(widths) > 1:
        return True
    raise ValueError(
        f'"{name}" over "{cells[0]}" may be one column or several; '
        "pass --separator tab for one, or --separator space"
    )
