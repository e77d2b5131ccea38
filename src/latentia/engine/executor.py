"""A pass over data in memory."""

import copy
import math
from collections.abc import Callable
from typing import Any, Self, TypeVar

import numpy as np

from latentia.data import batch as batches
from latentia.data.batch import Batch
from latentia.data.types import Array
from latentia.engine import trees
from latentia.engine.model import Cost
from latentia.engine.pool import Pool

R = TypeVar("R")

_LONGEST = 2e7  # cycles in a batch; it bounds the wait for Ctrl-C and a batch's working arrays


def count_batches(n_rows: int, cost: Cost) -> int:
    """Enough batches to share among cores, and few enough that their fixed cost stays small.

    The count depends on the job alone, never on the threads, so that sums keep their order.
    """
    work = n_rows * cost.row
    count = max(1.0, math.sqrt(work / (2 * cost.batch)), work / max(_LONGEST, 20 * cost.batch))
    return 1 << int(math.log2(count))


class Executor:
    """Runs a function over the batches of a table, and adds the results in a fixed order."""

    def __init__(self, data: Batch, pool: Pool, cost: Cost) -> None:
        self.pool, self.cost = pool, cost
        self.n_rows, self.weight = len(data), float(data.weights.sum())
        self._data = data
        count = count_batches(len(data), cost)
        self._batches = [data]
        if count > 1:
            self._batches = batches.cached(data, count, lambda data: batches.split(data, count))

    def private(self) -> Self:
        """The same batches with empty scratch spaces, for one start."""
        twin = copy.copy(self)
        twin._batches = [batches.with_own_scratch(batch) for batch in self._batches]
        return twin

    def map(self, function: Callable[[Batch], R]) -> list[R]:
        return self.pool.map(function, self._batches)

    def total(self, function: Callable[[Batch], R]) -> R:
        sums: list[Any] = []

        def take(result: R) -> None:
            sums.append(trees.add(sums.pop(), result) if sums else result)

        self.pool.feed(function, self._batches, take)
        result: R = sums[0]
        return result

    def sample(self, size: int, rng: np.random.Generator) -> Batch:
        """About `size` rows from all over the table; all of a table that is not much larger."""
        return batches.sample(self._data, size, rng)

    def largest(self, measure: Callable[[Batch], Array], count: int, least: float) -> Batch:
        """The `count` rows that measure most, and more than `least`, the largest first."""

        def top(values: Array) -> Array:
            rows = np.argpartition(-values, min(count, len(values) - 1))[:count]
            return rows[np.lexsort((rows, -values[rows]))]

        def candidates(batch: Batch) -> tuple[Batch, Array]:
            rows = top(values := measure(batch))
            return batch[rows], values[rows]

        parts, measures = zip(*self.map(candidates), strict=True)
        rows = top(values := np.concatenate(measures))
        return batches.concatenate(parts)[rows[values[rows] > least]]
