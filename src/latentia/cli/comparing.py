"""`--compare`: the groups against a column that the fit did not see."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from latentia.data.schema import distinct_levels
from latentia.data.tables import to_arrow
from latentia.data.types import Array
from latentia.report.text import Section, count

_SHOWN = 30  # levels


def compare(name: str, column: Any, clusters: Any, noun: str) -> tuple[float, Section]:
    """The adjusted Rand index (Hubert and Arabie, 1985), and the cross-table."""
    column, clusters = to_arrow(column), to_arrow(clusters)
    known = column.is_valid()
    if column.null_count == len(column):
        raise ValueError(f'column "{name}" is empty, so there is nothing to compare with')
    (levels, rows), (groups, columns) = _coded(column.filter(known)), _coded(clusters.filter(known))
    table = np.bincount(rows * len(groups) + columns, minlength=len(levels) * len(groups)).reshape(
        len(levels), -1
    )
    both, first, second = (
        float((n * (n - 1.0)).sum()) for n in (table, table.sum(axis=1), table.sum(axis=0))
    )
    chance = first * second / max(1.0, len(rows) * (len(rows) - 1.0))
    index = (
        (both - chance) / ((first + second) / 2 - chance) if first + second != 2 * chance else 1.0
    )
    shown = sorted(np.argsort(-table.sum(axis=1), kind="stable")[:_SHOWN])
    notes = [f"Adjusted Rand index {index:z.3f}: 1 is perfect agreement, and 0 is chance."]
    notes += (
        [f"These are the {_SHOWN} commonest of {len(levels):,} values."]
        if len(levels) > _SHOWN
        else []
    )
    notes += (
        [f"Left out, with no value: {count(column.null_count, 'row')}."]
        if column.null_count
        else []
    )
    header = [name, *(group if isinstance(group, str) else f"{noun} {group}" for group in groups)]
    lines = [[str(levels[i]), *(f"{n:,}" for n in table[i])] for i in shown]
    return index, Section(f"{noun.capitalize()}s against {name}", header, lines, notes)


def _coded(column: Any) -> tuple[list[Any], Array]:
    column = (
        column.cast(pa.string())
        if pa.types.is_temporal(column.type) or pa.types.is_decimal(column.type)
        else column
    )
    levels = distinct_levels(column)
    return levels, pc.index_in(column, pa.array(levels, column.type)).to_numpy().astype(np.int64)
