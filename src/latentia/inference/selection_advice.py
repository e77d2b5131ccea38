"""Queries on a selection's table: the best row of each size, and whether a simpler one would do."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from latentia.fitting.attribute_trees import Tree
from latentia.fitting.definition import Definition

Row = dict[str, Tree]  # a candidate's options and figures

_ENOUGH_GAIN = 0.8  # a simpler fit must keep this share of the best's gain over the smallest size
_SMALL_SHARE = 0.1  # a group with less than this share of the rows counts as small


class Simpler(NamedTuple):
    """A smaller candidate that gives most of the best one's gain in the criterion."""

    row: Row
    size: int
    share: float  # of the best row's gain in the criterion


def sound_rows(table: Sequence[Row]) -> list[Row]:
    """The rows whose fit neither failed nor is degenerate."""
    return [row for row in table if row["status"] not in ("failed", "degenerate")]


def size_of(row: Row, definition: Definition) -> int:
    return int(row.get(definition.size_option, definition.k))


def best_by_size(table: Sequence[Row], definition: Definition) -> dict[int, Row]:
    """The best sound row of each size, smallest first. `table` must be sorted best first."""
    best: dict[int, Row] = {}
    for row in sound_rows(table):
        best.setdefault(size_of(row, definition), row)
    return dict(sorted(best.items()))


def size_variants_of_best(table: Sequence[Row], definition: Definition) -> list[Row]:
    """The rows that differ from the first in their size alone, smallest first."""
    other_options = [
        key
        for key in table[0]
        if key in definition.options.keys() - {definition.size_option, "prior"}
    ]
    rows = [
        row
        for row in table
        if not row["error"] and all(repr(row[key]) == repr(table[0][key]) for key in other_options)
    ]
    return sorted(rows, key=lambda row: size_of(row, definition))


def simpler_row(table: Sequence[Row], definition: Definition, criterion: str) -> Simpler | None:
    """A smaller candidate to suggest in place of the best one, or None.

    On real tables BIC often keeps adding components that only mend the shape of larger ones.
    """
    best_rows = best_by_size(table, definition)
    k = size_of(table[0], definition)
    if criterion == "silhouette" or k not in best_rows or len(best_rows) < 3:
        return None
    smallest_share = best_rows[k]["smallest_class"]
    if math.isnan(smallest_share):
        return None
    gains = {
        size: best_rows[min(best_rows)][criterion] - row[criterion]
        for size, row in best_rows.items()
    }
    enough_size = next((size for size, gain in gains.items() if gain >= _ENOUGH_GAIN * gains[k]), k)
    if enough_size >= k or not (smallest_share < _SMALL_SHARE or k == max(best_rows)):
        return None
    return Simpler(best_rows[enough_size], enough_size, gains[enough_size] / gains[k])
