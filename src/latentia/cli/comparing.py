"""`--compare`, which cross-tabulates the groups with a column that the fit did not see."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from latentia.data.files.cells import concat_pieces
from latentia.data.formatting import count
from latentia.data.schema import distinct_levels
from latentia.data.tables import to_arrow
from latentia.data.types import Array
from latentia.fitting.description import Section

_MAX_LEVELS_SHOWN = 30  # the most levels that the cross-table shows


def count_pairs(column: Any, labels: Any) -> Any:
    """Count the rows that have each pair of a value and a group."""
    column = to_arrow(column)
    if pa.types.is_temporal(column.type) or pa.types.is_decimal(column.type):
        column = column.cast(pa.string())
    pairs = pa.table({"value": column, "group": to_arrow(labels)})
    return pairs.group_by(["value", "group"], use_threads=False).aggregate([([], "count_all")])


def compare(name: str, counts: Sequence[Any], noun: str) -> tuple[float, Section]:
    """Return the adjusted Rand index (Hubert and Arabie, 1985) and the cross-table.

    `counts` has the result of `count_pairs` for each chunk.
    """
    pairs = pa.table(
        {key: concat_pieces([part[key] for part in counts]) for key in counts[0].column_names}
    )
    known = pairs.drop_null()
    if not len(known):
        raise ValueError(f'column "{name}" is empty, so there is nothing to compare with')
    (levels, rows), (groups, columns) = _factorize(known["value"]), _factorize(known["group"])
    table = np.zeros((len(levels), len(groups)), np.int64)
    np.add.at(table, (rows, columns), known["count_all"].to_numpy())
    index = _adjusted_rand_index(table)
    notes = [f"Adjusted Rand index {index:z.3f}: 1 is perfect agreement, and 0 is chance."]
    if len(levels) > _MAX_LEVELS_SHOWN:
        notes.append(f"These are the {_MAX_LEVELS_SHOWN} commonest of {len(levels):,} values.")
    if unknown := pc.sum(pairs["count_all"]).as_py() - int(table.sum()):
        notes.append(f"Left out, with no value: {count(unknown, 'row')}.")
    header = [name, *(group if isinstance(group, str) else f"{noun} {group}" for group in groups)]
    shown = sorted(np.argsort(-table.sum(axis=1), kind="stable")[:_MAX_LEVELS_SHOWN])
    lines = [[str(levels[i]), *(f"{n:,}" for n in table[i])] for i in shown]
    return index, Section(f"{noun.capitalize()}s against {name}", header, lines, notes)


def _adjusted_rand_index(table: Array) -> float:
    margins = table, table.sum(axis=1), table.sum(axis=0), table.sum()
    same_both, same_value, same_group, pairs = (float(np.sum(n * (n - 1.0))) for n in margins)
    expected = same_value * same_group / max(1.0, pairs)
    maximum = (same_value + same_group) / 2
    return 1.0 if maximum == expected else (same_both - expected) / (maximum - expected)


def _factorize(column: Any) -> tuple[list[Any], Array]:
    """Return a column's distinct levels, and each row's index among them."""
    levels = distinct_levels(column)
    return levels, pc.index_in(column, pa.array(levels, column.type)).to_numpy().astype(np.int64)
