"""`PartitionedRows`, and functions that take rows either in one batch or in partitions."""

from collections.abc import Callable, Hashable
from typing import Any, TypeAlias

import numpy as np

from latentia.data import batch as batches
from latentia.data import sampling
from latentia.data.batch import Batch
from latentia.data.messages import counting_from
from latentia.data.partitioned.partitions import Partitions
from latentia.data.types import Array

ALL_WEIGHTS_ZERO = "every weight is zero; at least one row needs a weight above zero"
_HEAD_ROWS = 16  # enough to show the columns, the types and which per-row arrays there are
_MAX_SAMPLE_CELLS = 2**24  # bounds a sample of units, which may be long
_SAMPLED_PARTITIONS = 8  # the most partitions that a sample of sequences reads from a large table


class PartitionedRows:
    """Rows whose partitions are batches, none of them empty."""

    def __init__(self, partitions: Partitions, sizes: Array, weight: float, head: Batch) -> None:
        self.partitions, self.sizes, self.weight, self.head = partitions, sizes, weight, head
        self.cache: dict[Hashable, Any] = {}

    @classmethod
    def of(cls, partitions: Partitions) -> "PartitionedRows":
        """Count the rows and the weight of the partitions in one pass, and drop the empty ones."""
        totals = partitions.map(lambda batch: (len(batch), batch.weights.sum())).run()
        sizes, weights = (np.array(column) for column in zip(*totals, strict=True))
        if not weights.any():
            raise ValueError(ALL_WEIGHTS_ZERO)
        partitions = partitions if sizes.all() else partitions.only(np.flatnonzero(sizes).tolist())
        return cls(
            partitions,
            sizes[sizes > 0],
            float(weights.sum()),
            partitions.only([0]).map(head).run()[0],
        )

    def __len__(self) -> int:
        return int(self.sizes.sum())

    @property
    def offsets(self) -> list[int]:
        """The position of each partition's first row in the whole table."""
        return [0, *self.sizes[:-1].cumsum().tolist()]


Rows: TypeAlias = Batch | PartitionedRows


def head(rows: Rows) -> Batch:
    """A copy of the first few rows, in memory."""
    if isinstance(rows, PartitionedRows):
        return rows.head
    return batches.cached(
        rows, "head", lambda rows: batches.on_host(rows[np.arange(min(_HEAD_ROWS, len(rows)))])
    )


def weight_of(rows: Rows) -> float:
    return rows.weight if isinstance(rows, PartitionedRows) else float(rows.weights.sum())


def present_weight(rows: Rows) -> float:
    """The weight of the table's own rows, without the absent steps of a series."""
    if head(rows).is_absent is None:
        return weight_of(rows)
    if isinstance(rows, Batch):
        return float(batches.present_weights(rows).sum())
    return float(sum(rows.partitions.map(present_weight).run()))


def filtered(rows: Rows, keep: Callable[[Batch], Batch]) -> Rows:
    """The rows that `keep` leaves of each batch."""
    return (
        keep(rows)
        if isinstance(rows, Batch)
        else PartitionedRows.of(rows.partitions.map(keep).kept())
    )


def row_weight(rows: Rows) -> float:
    """The weight that counts as one row: 1 if the weights are whole numbers, and otherwise their mean."""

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
    """Apply to each batch a function that keeps its rows and their total weight."""
    if isinstance(rows, Batch):
        return function(rows)
    return PartitionedRows(
        rows.partitions.map(function), rows.sizes, rows.weight, function(rows.head)
    )


def rescaled(rows: Rows, factor: float) -> Rows:
    """The rows with their weights multiplied by `factor`."""
    result = mapped(rows, lambda batch: batches.with_arrays(batch, weights=batch.weights * factor))
    if isinstance(result, PartitionedRows):
        result.weight *= factor
    return result


def mean_weight(rows: Rows) -> float:
    """The mean weight of the rows whose weight is not zero."""

    def count(batch: Batch) -> int:
        return int(np.count_nonzero(batches.present_weights(batch)))

    return present_weight(rows) / (
        count(rows) if isinstance(rows, Batch) else sum(rows.partitions.map(count).run())
    )


def check_each_batch(rows: Rows, check: Callable[[Batch], None]) -> None:
    """Run a check on each batch. A `CellError` from it names the row in the whole table."""

    def check_partition(batch: Batch, offset: int) -> None:
        with counting_from(offset):
            check(batch)

    if isinstance(rows, Batch):
        check(rows)
    else:
        rows.partitions.map(check_partition, rows.offsets).run()


def sample(rows: Rows, size: int, rng: np.random.Generator | None = None) -> Batch:
    """Sample about `size` rows from all over the table, into memory.

    For independent rows, the sample does not depend on how the table is partitioned. Without `rng`,
    it is the same on every call.
    """
    if isinstance(rows, Batch) and len(rows) <= 2 * size:
        return batches.on_host(rows)
    rng = rng or np.random.default_rng(0)
    if isinstance(rows, Batch):
        return batches.on_host(sampling.sample(rows, size, rng))
    if rows.head.units.are_rows:
        chosen = sampling.choose(len(rows), size, rng)
        cuts = np.searchsorted(chosen, rows.offsets[1:])
        local_positions = [
            positions - offset
            for positions, offset in zip(np.split(chosen, cuts), rows.offsets, strict=True)
        ]
        return batches.concatenate(rows.partitions.map(_take, local_positions).run())
    max_rows = _MAX_SAMPLE_CELLS // max(1, rows.head.X.shape[1])
    size = min(size, max_rows)
    visited = np.unique(
        np.linspace(0, len(rows.sizes) - 1, _SAMPLED_PARTITIONS).round().astype(int)
    )
    visited = np.arange(len(rows.sizes)) if len(rows) <= 2 * size else visited
    sample_sizes = [size if len(rows) <= 2 * size else size // len(visited)] * len(visited)
    drawn = rows.partitions.only(visited.tolist()).map(
        sampling.sample, sample_sizes, rng.spawn(len(visited)), [max_rows] * len(visited)
    )
    return batches.concatenate(drawn.run())


def _take(batch: Batch, positions: Array) -> Batch:
    return batches.on_host(batch[positions])
