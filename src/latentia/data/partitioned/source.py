"""`Source`: the base of the tables that come in partitions, which are files and Dask collections."""

import functools
import itertools
from abc import ABC, abstractmethod
from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np

from latentia.data.partitioned.partitions import Partitions
from latentia.data.types import Array, PartitionedTable


class CarriedColumn(str):
    """The name of an extra column in each partition, passed in place of the per-row argument it holds."""


class Source(PartitionedTable, ABC):
    """A table whose partitions are arrays or data frames. Some of them may have no rows."""

    @property
    @abstractmethod
    def partitions(self) -> Partitions: ...

    @abstractmethod
    def collect(self, results: Partitions, sizes: Array | None, like: Array | None) -> Any:
        """Join the partitions' results: arrays like the empty array `like`, or tables if that is None."""

    @functools.cached_property
    def sizes(self) -> Array:
        """The number of rows in each partition. It may take a pass to count them."""
        return np.array(self.partitions.map(len).run())

    @property
    def known_sizes(self) -> Array | None:
        """The number of rows in each partition, or None if it would take a pass to count them."""
        return self.sizes

    def with_carried_arguments(
        self, arguments: Mapping[Hashable, Any]
    ) -> tuple["Source", Mapping[Hashable, Any]]:
        """Move into the partitions the arguments that must be computed together with their rows.

        Return the new source, and the arguments with a `CarriedColumn` for each one that was moved.
        """
        return self, arguments

    def for_many_passes(self) -> "Source":
        """This source, with its partitions cached if that makes repeated passes cheaper."""
        return self

    def cut(self, name: str, values: Any, sizes: Array) -> list[Any]:
        """Split per-row values into pieces of these sizes."""
        if len(values) != sizes.sum():
            raise ValueError(
                f"{name} has {len(values)} values, but the table has {sizes.sum()} rows"
            )
        rows = getattr(values, "iloc", values)
        ends = [0, *sizes.cumsum().tolist()]
        return [rows[first:last] for first, last in itertools.pairwise(ends)]
