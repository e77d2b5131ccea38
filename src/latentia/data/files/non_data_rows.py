"""Finds the parts of a table that are not data: margins, extra headers, footers and empty rows."""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow.compute as pc

from latentia.data.files.cells import Cells, is_blank
from latentia.data.files.header import (
    HEAD_COLUMNS,
    Row,
    is_remark,
    n_filled,
    numeric_columns,
    present,
)
from latentia.data.spellings import MEASUREMENT_UNIT, MISSING_NUMBER, TOTAL, is_number
from latentia.data.types import Array

_EDGE_ROWS = 40  # rows that are looked at, under the header and at the foot
_JSON = re.compile(r'\{".*\}')


def inside_margins(cells: Cells) -> list[int]:
    """The positions of the columns that have a heading or any cell.

    The others are the margins of a sheet, or come from a separator at the end of each line.
    """
    headings = cells.headings or [""] * len(cells.columns)
    kept = [
        a
        for a, column in enumerate(cells.columns)
        if headings[a].strip() or not all(pc.all(is_blank(c)).as_py() for c in (column[:9], column))
    ]
    return kept or list(range(len(headings)))


def mark_non_data_rows(cells: Cells, above: int = 0, *, is_last: bool = True) -> Cells:
    """Mark the rows that are not data, and the empty rows between rows of data.

    If the cells are a chunk of a file, `above` is the number of rows before it.
    """
    text_rows = _header_and_footer_rows(cells, above, is_last)
    is_empty = _empty_rows(cells)
    is_excluded = is_empty.copy()
    is_excluded[list(text_rows)] = True
    first = 0 if above else int(is_excluded.argmin())
    last = len(cells) - int(is_excluded[::-1].argmin()) if is_last else len(cells)
    is_empty[:first] = is_empty[last:] = False
    is_empty &= bool(above) or not is_excluded.all()
    notes = []
    if text_rows:
        shown = " ".join(filter(None, text_rows[min(text_rows)]))[:40]
        more = f", and {len(text_rows) - 1} more like it" if len(text_rows) > 1 else ""
        notes = [
            f'Left out, as it is not data: row {above + min(text_rows) + 1} ("{shown}"){more}.'
        ]
    asides = np.flatnonzero(is_excluded & ~is_empty)
    blanks = np.flatnonzero(is_empty)
    return replace(cells, non_data_rows=asides, blanks=blanks, notes=[*cells.notes, *notes])


def _empty_rows(cells: Cells) -> Array:
    is_empty = np.ones(len(cells), bool)
    for column in cells.columns:
        is_empty &= is_blank(column).to_numpy(zero_copy_only=False)
        if not is_empty.any():
            break
    return is_empty


def _header_and_footer_rows(cells: Cells, above: int, is_last: bool) -> dict[int, Row]:
    """Find further rows of the header, its repeats and a footer. Returns their cells by position."""
    height = len(cells)
    columns = cells.columns[:HEAD_COLUMNS]

    def rows_from(start: int, count: int) -> list[Row]:
        parts = (column.slice(start, count).to_pylist() for column in columns)
        return [[cell.strip() for cell in row] for row in zip(*parts, strict=True)]

    head = rows_from(0, _EDGE_ROWS)
    tail = rows_from(max(0, height - _EDGE_ROWS), _EDGE_ROWS if is_last else 0)
    numeric = numeric_columns(head)
    non_data = dict[int, Row]()
    if cells.headings:
        non_data |= enumerate([] if above else head[: _n_extra_header_rows(head, numeric)])
        names = [heading.strip() for heading in cells.headings[:HEAD_COLUMNS]]
        checked = numeric or range(len(names) if len(names) > 1 else 0)
        for a in [a for a in checked if names[a] and not is_number(names[a])][:1]:
            matches = pc.indices_nonzero(pc.equal(columns[a], cells.headings[a])).to_pylist()
            non_data |= {i: names for i in matches if rows_from(i, 1) == [names]}
    for i, row in reversed(list(enumerate(tail, height - len(tail)))):
        if any(row):
            if i == 0 or not _is_footer(row, head[:i], numeric):
                break
            non_data[i] = row
    return non_data


def _n_extra_header_rows(head: Sequence[Row], numeric: list[int]) -> int:
    """Count the extra header rows under the names: units of measurement, question wording, or JSON.

    Some survey tools write such a row of JSON.
    """
    is_json = [sum(bool(_JSON.fullmatch(c)) for c in row) > len(row) / 2 for row in head[:4]]
    if sum(is_json) == 1 and not is_json[-1]:
        return is_json.index(True) + 1
    for i, row in enumerate(head[:2]):
        if not (_is_units(row, head[i + 1 :], numeric) or _is_wording(row, head[i + 1 :], numeric)):
            return i
    return min(2, len(head))


def _is_units(row: Row, below: Sequence[Row], numeric: list[int]) -> bool:
    """Whether a row gives units of measurement, as words above the numbers.

    A single word must be a known unit, since anything else is a typo.
    """
    if all(re.fullmatch(":?---+:?", cell) for cell in row):  # the rule under typed names
        return True
    if below and numeric and "-" in row and set(row) <= {"", "-"}:  # columns that have no units
        return True
    cells = present(row, numeric)
    if not cells or not below or any(map(is_number, cells)):
        return False
    words = [cell for cell in cells if not cell[0].isdigit() or len(cell.split()) > 2]
    return all(map(MEASUREMENT_UNIT.fullmatch, cells)) or len(words) > 1


def _is_wording(row: Row, below: Sequence[Row], numeric: list[int]) -> bool:
    """Whether a row gives the wording of a survey's questions.

    Such a row has no number, and has phrases that nobody gave in the columns whose answers repeat.
    """
    if any(map(is_number, row)):
        return False
    answers = [[other[a] for other in below if other[a]] for a in range(len(row))]
    closed_questions = [
        a for a, column in enumerate(answers) if row[a] and 0 < len(set(column)) <= len(column) / 3
    ]
    if len(closed_questions) < 2 or any(row[a] in answers[a] for a in closed_questions):
        return False
    phrases = sum(len(row[a].split()) > 1 for a in closed_questions)
    return phrases > 0.7 * len(closed_questions) or bool(
        numeric and not any(row[a] for a in numeric) and not row[0]
    )


def _is_footer(row: Row, body: Sequence[Row], numeric: list[int]) -> bool:
    """Whether a row at the foot of the table is a total, a remark or prose, and not data."""
    a, label = next((a, cell) for a, cell in enumerate(row) if cell)
    above = [other[a] for other in body if other[a]]
    if is_number(label) or label in above or label.casefold() in MISSING_NUMBER:
        return False
    if TOTAL.fullmatch(label):  # "Average" may also be a grade, in a row as full as the others
        is_sum = "total" in label.casefold() or a in numeric or n_filled(row) < len(row)
        is_summary_table = bool(above and TOTAL.fullmatch(above[0]))  # a table of such summaries
        return bool(numeric) and not is_summary_table and (is_sum or len(set(above)) == len(above))
    if any(other[0] for other in body) and a:
        return False
    words = max((len(cell.split()) for cell in above[: len(above) // 2 + 1]), default=0)
    is_prose = len(label.split()) > words + 2 or (
        a in numeric and len(row) > 1 and label[0].isalpha()
    )
    has_numbers = any(map(is_number, present(row, numeric)))
    if is_remark(row, body):
        return n_filled(row) < len(row) or not has_numbers or a in numeric
    return is_prose and n_filled(row) <= max(1, len(row) / 2) and not has_numbers
