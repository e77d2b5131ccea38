"""Tables that come in parts: files, and Dask collections."""

import functools
import itertools
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any

import numpy as np

from latentia.data.partitioned.partitions import Partitions
from latentia.data.types import Array, PartitionedTable


class CarriedColumn(str):
    """In place of a per-row argument: the extra column of each part that holds it."""


class Source(PartitionedTable, ABC):
    """Each part is an array or a data frame. Some may have no rows."""

    @property
    @abstractmethod
    def partitions(self) -> Partitions: ...

    @abstractmethod
    def collect(self, results: Partitions, sizes: Array | None, like: Array | None) -> Any:
        """One result from those of the parts: arrays like the empty `like`, or else tables."""

    @functools.cached_property
    def sizes(self) -> Array:
        """The rows in each part. It may take a pass to count them."""
        return np.array(self.partitions.map(len).run())

    @property
    def known_sizes(self) -> Array | None:
        """The same, if no pass is needed."""
        return self.sizes

    def carrying(self, arguments: Mapping[str, Any]) -> tuple["Source", Mapping[str, Any]]:
        """With those arguments in its parts that must be computed together with their rows."""
        return self, arguments

    def for_many_passes(self) -> "Source":
        return self

    def cut(self, name: str, values: Any, sizes: Array) -> list[Any]:
        """Values for each row, in pieces of these sizes."""
        if len(values) != sizes.sum():
            raise ValueError(
                f"{name} has {len(values)} values, but the table has {sizes.sum()} rows"
            )
        rows = getattr(values, "iloc", values)
        ends = [0, *sizes.cumsum().tolist()]
        return [rows[first:last] for first, last in itertools.pairwise(ends)]
