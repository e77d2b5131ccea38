"""`TableInput`: a user's table with its row arguments, the same whether in memory or in partitions."""

import functools
import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

import numpy as np

from latentia.data.arranging import in_unit_order
from latentia.data.batch import Batch
from latentia.data.partitioned.aligned import AlignedPartitions, Partition, as_source
from latentia.data.partitioned.row_sets import ALL_WEIGHTS_ZERO, PartitionedRows, Rows
from latentia.data.row_arguments import Arguments, RowArgument
from latentia.data.row_values import class_names, known_classes, row_values
from latentia.data.schema import Level, distinct_levels, sorted_levels
from latentia.data.tables import Table
from latentia.data.types import UserTable, is_partitioned

T = TypeVar("T")
# Encodes a table with its arguments, given the position of its first row in the whole table.
Encode = Callable[[Table, Arguments, int], Batch]


class EncodedRows(NamedTuple):
    all_rows: Rows  # every row, in the table's order
    counted: Rows  # the rows that were kept, in the order that models need
    weight: float  # of all the rows


class TableInput(ABC):
    """A table that is to be read whole, perhaps many times.

    Attributes:
        first: The table if it is in memory, and otherwise its first few rows.
        n_rows: The rows of the whole table.
    """

    first: Table
    n_rows: int

    @abstractmethod
    def total(self, function: Callable[[Table, Arguments], T], add: Callable[[T, T], T]) -> T:
        """Apply a function to each partition and its arguments, and add the results in order."""

    @abstractmethod
    def encode(self, encode: Encode, keep: Callable[[Batch], Batch]) -> EncodedRows:
        """Encode every row. `keep` picks the rows that count, and those are encoded only once."""

    @abstractmethod
    def first_partition(self) -> tuple[Table, Arguments]:
        """As much of the table as is in memory at a time, with its arguments."""

    def levels_of(self, name: str) -> tuple[list[Level], list[Level]]:
        """The known classes in an argument, sorted, and the levels that it declares, in order."""

        def levels(table: Table, arguments: Arguments) -> list[tuple[list[Level], list[Level]]]:
            values = arguments[name]
            return [
                (distinct_levels(row_values(table, values, name)), table.declared_levels(values))
            ]

        seen, declared = (
            [level for levels in lists for level in levels]
            for lists in zip(*self.total(levels, operator.add), strict=True)
        )
        return known_classes(sorted_levels(seen)), declared

    def classes_of(self, name: str, k: int) -> list[Level] | None:
        """The names of the classes in an argument, or None if they are numbered from 0."""
        return class_names(*self.levels_of(name), name, k)


class _InMemory(TableInput):
    def __init__(self, table: Table, arguments: Arguments) -> None:
        self.first = table
        self.n_rows = table.n_rows
        self._arguments = arguments

    def total(self, function: Callable[[Table, Arguments], T], add: Callable[[T, T], T]) -> T:
        return function(self.first, self._arguments)

    def encode(self, encode: Encode, keep: Callable[[Batch], Batch]) -> EncodedRows:
        rows = encode(self.first, self._arguments, 0)
        weight = float(rows.weights.sum())
        if not weight:
            raise ValueError(ALL_WEIGHTS_ZERO)
        return EncodedRows(rows, keep(in_unit_order(rows)), weight)

    def first_partition(self) -> tuple[Table, Arguments]:
        return self.first, self._arguments


class _Partitioned(TableInput):
    def __init__(self, aligned: AlignedPartitions, wrap: Callable[[UserTable], Table]) -> None:
        aligned.drop_empty()
        self._aligned = aligned
        self._wrap = wrap
        self._sizes = np.asarray(aligned.sizes)
        self.n_rows = int(self._sizes.sum())

    @functools.cached_property
    def first(self) -> Table:  # type: ignore[override]
        return self._wrap(self._aligned.first_rows())

    def total(self, function: Callable[[Table, Arguments], T], add: Callable[[T, T], T]) -> T:
        wrap = self._wrap  # tasks are sent to workers, and must not hold the whole input
        results = self._aligned.map(lambda p: function(wrap(p.native), p.arguments))
        total: T = results.total(add)
        return total

    def encode(self, encode: Encode, keep: Callable[[Batch], Batch]) -> EncodedRows:
        wrap = self._wrap

        def encode_partition(partition: Partition) -> Batch:
            return encode(wrap(partition.native), partition.arguments, partition.offset)

        batches = self._aligned.map(encode_partition)
        kept = batches.map(lambda b: (keep(in_unit_order(b)), float(b.weights.sum()))).kept()
        counted = PartitionedRows.of(kept.map(operator.itemgetter(0)))
        weight = sum(kept.map(operator.itemgetter(1)).run())
        return EncodedRows(
            PartitionedRows(batches, self._sizes, weight, counted.head), counted, weight
        )

    def first_partition(self) -> tuple[Table, Arguments]:
        partition = self._aligned.partitions.only([0]).run()[0]
        return self._wrap(partition.native), partition.arguments


def open_input(
    X: UserTable,
    declared: Sequence[RowArgument],
    arguments: Arguments,
    wrap: Callable[[UserTable], Table],
) -> TableInput:
    """Open a table of any kind. `wrap` makes a `Table` of it, or of each of its partitions."""
    if not is_partitioned(X):
        return _InMemory(wrap(X), arguments)
    aligned = AlignedPartitions(as_source(X), declared, arguments, for_many_passes=True)
    return _Partitioned(aligned, wrap)
