"""Reading a selection's table: the best row of each size, and when a simpler one would do."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from latentia.fitting.attribute_trees import Tree
from latentia.fitting.definition import Definition

Row = dict[str, Tree]  # a candidate's options and figures

_MOST = 0.8  # of the gain in the criterion over the smallest size
_SMALL = 0.1  # of the rows


class Simpler(NamedTuple):
    row: Row
    size: int
    share: float  # of the best row's gain in the criterion


def sound_rows(table: Sequence[Row]) -> list[Row]:
    return [row for row in table if row["status"] not in ("failed", "degenerate")]


def size_of(row: Row, definition: Definition) -> int:
    return int(row.get(definition.size_option, definition.k))


def best_by_size(table: Sequence[Row], definition: Definition) -> dict[int, Row]:
    """`table` is in order of merit."""
    best: dict[int, Row] = {}
    for row in sound_rows(table):
        best.setdefault(size_of(row, definition), row)
    return dict(sorted(best.items()))


def like_the_best(table: Sequence[Row], definition: Definition) -> list[Row]:
    """The rows that differ from the first in their size alone, smallest first."""
    others = [
        key
        for key in table[0]
        if key in definition.options.keys() - {definition.size_option, "prior"}
    ]
    rows = [
        row
        for row in table
        if not row["error"] and all(repr(row[key]) == repr(table[0][key]) for key in others)
    ]
    return sorted(rows, key=lambda row: size_of(row, definition))


def simpler_row(table: Sequence[Row], definition: Definition, criterion: str) -> Simpler | None:
    """On real tables BIC often keeps adding groups that only mend the shape of larger ones."""
    sizes = best_by_size(table, definition)
    k = size_of(table[0], definition)
    if (
        criterion == "silhouette"
        or k not in sizes
        or len(sizes) < 3
        or math.isnan(smallest := sizes[k]["smallest_class"])
    ):
        return None
    gains = {size: sizes[min(sizes)][criterion] - row[criterion] for size, row in sizes.items()}
    enough = next((size for size, gain in gains.items() if gain >= _MOST * gains[k]), k)
    if enough >= k or not (smallest < _SMALL or k == max(sizes)):
        return None
    return Simpler(sizes[enough], enough, gains[enough] / gains[k])
