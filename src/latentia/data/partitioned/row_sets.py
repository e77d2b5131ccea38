"""Rows that are spread over parts, and what can be asked of rows wherever they are."""

from collections.abc import Callable, Hashable
from typing import Any, TypeAlias

import numpy as np

from latentia.data import batch as batches
from latentia.data.batch import Batch
from latentia.data.messages import counting_from
from latentia.data.partitioned.partitions import Partitions
from latentia.data.types import Array

_HEAD = 16  # rows that show the columns, the types and which per-row parts there are
_MOST_CELLS = 2**24  # of a sample of sequences, which a model may otherwise ask for whole


class PartitionedRows:
    """Parts that are batches, none of them empty."""

    def __init__(self, parts: Partitions, sizes: Array, weight: float, head: Batch) -> None:
        self.partitions, self.sizes, self.weight, self.head = parts, sizes, weight, head
        self.cache: dict[Hashable, Any] = {}

    @classmethod
    def of(cls, parts: Partitions) -> "PartitionedRows":
        """Takes a pass."""
        found = parts.map(lambda batch: (len(batch), batch.weights.sum())).run()
        sizes, weights = (np.array(column) for column in zip(*found, strict=True))
        if not weights.any():
            raise ValueError("every weight is zero; at least one row needs a weight above zero")
        parts = parts if sizes.all() else parts.only(np.flatnonzero(sizes).tolist())
        return cls(
            parts, sizes[sizes > 0], float(weights.sum()), parts.only([0]).map(head).run()[0]
        )

    def __len__(self) -> int:
        return int(self.sizes.sum())

    @property
    def offsets(self) -> list[int]:
        return [0, *self.sizes[:-1].cumsum().tolist()]


Rows: TypeAlias = Batch | PartitionedRows


def head(rows: Rows) -> Batch:
    """A copy of the first few rows, in memory."""
    return (
        rows.head
        if isinstance(rows, PartitionedRows)
        else batches.on_host(rows[np.arange(min(_HEAD, len(rows)))])
    )


def weight_of(rows: Rows) -> float:
    return rows.weight if isinstance(rows, PartitionedRows) else float(rows.weights.sum())


def row_weight(rows: Rows) -> float:
    """What counts as one row: 1 if the weights are whole numbers, and otherwise their mean."""

    def are_whole(batch: Batch) -> bool:
        return bool((batch.weights == np.rint(batch.weights)).all())

    def find(rows: Rows) -> float:
        is_whole = (
            are_whole(rows)
            if isinstance(rows, Batch)
            else all(rows.partitions.map(are_whole).run())
        )
        return 1.0 if is_whole else weight_of(rows) / len(rows)

    return batches.cached(rows, "row weight", find)


def mapped(rows: Rows, function: Callable[[Batch], Batch]) -> Rows:
    """The same rows with other cells."""
    if isinstance(rows, Batch):
        return function(rows)
    return PartitionedRows(
        rows.partitions.map(function), rows.sizes, rows.weight, function(rows.head)
    )


def rescaled(rows: Rows, factor: float) -> Rows:
    found = mapped(rows, lambda batch: batches.with_arrays(batch, weights=batch.weights * factor))
    if isinstance(found, PartitionedRows):
        found.weight *= factor
    return found


def mean_weight(rows: Rows) -> float:
    """Of the rows that have any."""

    def count(batch: Batch) -> int:
        return int(np.count_nonzero(batch.weights))

    return weight_of(rows) / (
        count(rows) if isinstance(rows, Batch) else sum(rows.partitions.map(count).run())
    )


def inspect(rows: Rows, check: Callable[[Batch], None]) -> None:
    """Run a check over all the rows."""

    def check_part(batch: Batch, offset: int) -> None:
        with counting_from(offset):
            check(batch)

    check(rows) if isinstance(rows, Batch) else rows.partitions.map(check_part, rows.offsets).run()


def sample(rows: Rows, size: int, rng: np.random.Generator) -> Batch:
    """Rows from all over the table, in memory. Independent rows are the same wherever they are."""
    if isinstance(rows, Batch):
        return batches.on_host(batches.sample(rows, size, rng))
    if rows.head.heads is None:
        chosen = batches.choose(len(rows), size, rng)
        cuts = np.searchsorted(chosen, rows.offsets[1:])
        own = [
            positions - offset
            for positions, offset in zip(np.split(chosen, cuts), rows.offsets, strict=True)
        ]
        return batches.concatenate(rows.partitions.map(_take, own).run())
    size = min(size, _MOST_CELLS // rows.head.X.shape[1])
    visited = np.unique(np.linspace(0, len(rows.sizes) - 1, 8).round().astype(int))
    visited = np.arange(len(rows.sizes)) if len(rows) <= 2 * size else visited
    shares = [size if len(rows) <= 2 * size else size // len(visited)] * len(visited)
    drawn = rows.partitions.only(visited.tolist()).map(
        batches.sample, shares, rng.spawn(len(visited))
    )
    return batches.concatenate(drawn.run())


def _take(batch: Batch, positions: Array) -> Batch:
    return batches.on_host(batch[positions])
