"""Passes over rows, wherever they are: in memory, on a device, in files or on Dask workers."""

import contextlib
import copy
import functools
import math
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numpy as np

from latentia.data import batch as batches
from latentia.data import sampling
from latentia.data.batch import Batch
from latentia.data.devices import is_on_device
from latentia.data.partitioned import row_sets
from latentia.data.partitioned.partitions import Partitions
from latentia.data.partitioned.row_sets import PartitionedRows, Rows
from latentia.data.types import Array
from latentia.engine import trees
from latentia.engine.model import Cost
from latentia.engine.thread_pool import Pool

R = TypeVar("R")

_MAX_BATCH_CYCLES = 2e7  # limit for one batch; it bounds the wait for Ctrl-C and the working arrays
_MIN_WORK_RATIO = 20  # but that limit is never under this many times a batch's fixed cost
_DEVICE_NUMBERS = 2**28  # limit on the numbers computed for one batch on a device: 2 GiB

# glibc hands freed memory back to the system above a mark that follows the largest block yet freed;
# see mallopt(3). Below that mark, a pass does not pay page faults again for its working arrays.
np.empty(2**20)


def count_batches(n_rows: int, cost: Cost) -> int:
    """The number of batches: enough to share among cores, and few enough to keep their fixed cost small.

    The count depends on the job alone, never on the threads, so that sums keep their order.
    """
    work = n_rows * cost.row
    longest = max(_MAX_BATCH_CYCLES, _MIN_WORK_RATIO * cost.batch)
    count = max(1.0, math.sqrt(work / (2 * cost.batch)), work / longest)
    return 1 << int(math.log2(count))


class Executor:
    """Runs a function over the batches of a table, and adds the results in a fixed order.

    Each partition of a partitioned table gets an executor of its own, where the partition is.
    """

    def __init__(self, rows: Rows, pool: Pool, cost: Cost) -> None:
        self.rows = rows
        self.pool = pool
        self.cost = cost
        self.n_rows = len(rows)
        self.batches: list[Batch] = []
        self._threads = pool
        if isinstance(rows, PartitionedRows):
            return
        count = count_batches(len(rows), cost)
        if is_on_device(rows.X):  # the device has its own threads
            numbers = len(rows) * cost.width
            count = math.ceil(numbers / _DEVICE_NUMBERS)
            self._threads = Pool(1)
        self.batches = [rows]
        if count > 1:
            self.batches = batches.cached(rows, count, lambda rows: batches.split(rows, count))

    @functools.cached_property
    def weight(self) -> float:
        return batches.cached(self.rows, "weight", row_sets.weight_of)

    def over(self, rows: Rows) -> "Executor":
        """An executor for other rows, with the same pool and cost."""
        return self if rows is self.rows else Executor(rows, self.pool, self.cost)

    def for_one_start(self) -> "Executor":
        """A copy whose batches have empty scratch spaces, for the use of one start."""
        executor = copy.copy(self)
        executor.batches = [batches.with_new_scratch(batch) for batch in self.batches]
        return executor

    def map(self, function: Callable[[Batch], R]) -> list[R]:
        """The function's result for each batch, in order."""
        if isinstance(self.rows, Batch):
            return self._threads.map(function, self.batches)
        by_partition = self._map_partitions(self.rows.partitions, Executor.map, function).run()
        return [result for results in by_partition for result in results]

    def total(self, function: Callable[[Batch], R], portion: int = 0, n_portions: int = 1) -> R:
        """The sum of the function's results over all the rows, or over one of `n_portions` portions.

        It is None if that portion is empty.
        """
        sums: list[Any] = [None]
        if isinstance(self.rows, PartitionedRows):
            totals = self._map_partitions(
                self.rows.partitions, Executor.total, function, portion, n_portions
            )
            sums[0] = totals.total(_add)
        elif n_portions == 1:
            self._threads.feed(
                function, self.batches, lambda new: sums.append(_add(sums.pop(), new))
            )
        else:
            rows = sampling.portion(self.rows, portion, n_portions)
            if len(rows):
                sums[0] = self.over(rows).total(function)
        return cast(R, sums[0])

    def _map_partitions(
        self, partitions: Partitions, method: Callable[..., Any], *arguments: Any
    ) -> Partitions:
        """Apply a method of `Executor` to each partition."""
        pool = self.pool if partitions.is_local else None
        cost = self.cost

        def run(batch: Batch) -> Any:
            with contextlib.nullcontext(pool) if pool else Pool(1) as local_pool:
                return method(Executor(batch, local_pool, cost).for_one_start(), *arguments)

        return partitions.map(run)

    def sample(self, size: int, rng: np.random.Generator | None = None) -> Batch:
        """About `size` rows from all over the table, or the whole of a table that is not much larger."""
        return row_sets.sample(self.rows, size, rng)

    def largest(self, measure: Callable[[Batch], Array], count: int, least: float) -> Batch:
        """The `count` rows with the largest `measure`, largest first. Only those above `least` count."""

        def top(values: Array) -> Array:
            rows = np.argpartition(-values, min(count, len(values) - 1))[:count]
            return rows[np.lexsort((rows, -values[rows]))]

        def candidates(batch: Batch) -> tuple[Batch, Array]:
            values = measure(batch)
            rows = top(values)
            return batches.on_host(batch[rows]), values[rows]

        top_rows, measures = zip(*self.map(candidates), strict=True)
        values = np.concatenate(measures)
        rows = top(values)
        return batches.concatenate(top_rows)[rows[values[rows] > least]]


def _add(first: Any, second: Any) -> Any:
    return second if first is None else first if second is None else trees.add(first, second)
