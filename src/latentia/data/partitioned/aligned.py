"""`AlignedPartitions`: a partitioned table and its row arguments, all cut in the same places."""

import itertools
from collections.abc import Callable, Hashable, Mapping, Sequence
from numbers import Real
from typing import Any, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np
import pyarrow as pa

from latentia.data.encoder import UnitRuns
from latentia.data.messages import counting_from
from latentia.data.partitioned.partitions import Partitions
from latentia.data.partitioned.source import CarriedColumn, Source
from latentia.data.row_arguments import (
    LENGTHS,
    Arguments,
    RowArgument,
    Shape,
    UnitIds,
    unit_ids_of,
)
from latentia.data.row_values import row_ids, shown_name
from latentia.data.tables import Table
from latentia.data.types import Array, UserTable
from latentia.data.units import check_adjacent, checked_lengths, comes_back_error, sorted_ranks

_FIRST_ROWS = 16  # enough to show the columns and their types


class Partition(NamedTuple):
    native: UserTable
    arguments: Arguments
    offset: int  # the position of its first row in the whole table, or 0 if that is not known


class AlignedPartitions:
    """The partitions of a table, each with its share of the row arguments. None cuts a unit.

    A unit is one sequence, or one person's rows.

    Making them takes no pass, unless there are units or arrays to cut.

    Attributes:
        sizes: The rows in each partition, or None if they have not been counted.
    """

    def __init__(
        self,
        source: Source,
        declared: Sequence[RowArgument],
        arguments: Arguments,
        *,
        for_many_passes: bool = False,
    ) -> None:
        source, flat = source.with_carried_arguments(flatten(arguments))
        self.source = source.for_many_passes() if for_many_passes else source
        self.partitions = self.source.partitions
        self.sizes = self.source.known_sizes
        carried = [values for values in flat.values() if isinstance(values, CarriedColumn)]
        shared = dict(flat)
        cut: dict[Hashable, Sequence[Any]] = {}
        if unit_ids := units_in(declared, arguments):
            cut |= self._keep_units_whole(unit_ids, declared, shared)
        for key in [key for key in shared if not is_shared(shared[key])]:
            self.sizes = self.source.sizes if self.sizes is None else self.sizes
            cut[key] = self.source.cut(argument_name(key), shared.pop(key), self.sizes)

        def align(native: UserTable, offset: int = 0, *pieces: Any) -> Partition:
            values = shared | dict(zip(cut, pieces, strict=True))
            return Partition(*take_carried(native, values, carried), offset)

        if self.sizes is None:
            self.partitions = self.partitions.map(align)
        else:
            self.partitions = self.partitions.map(align, _offsets(self.sizes), *cut.values())

    def drop_empty(self) -> None:
        """Count the rows, and leave out the partitions that have none."""
        sizes = self.source.sizes if self.sizes is None else self.sizes
        if not sizes.any():
            raise ValueError("the table has no rows")
        self.partitions = self.partitions.map(
            lambda partition, offset: partition._replace(offset=offset), _offsets(sizes)
        ).only(np.flatnonzero(sizes).tolist())
        self.sizes = sizes[sizes > 0]

    def map(self, function: Callable[[Partition], Any]) -> Partitions:
        """Apply a function lazily. A `CellError` from it names the row in the whole table."""

        def apply(partition: Partition) -> Any:
            with counting_from(partition.offset):
                return function(partition)

        return self.partitions.map(apply)

    def first_rows(self) -> UserTable:
        first = self.partitions.only([0])
        return first.map(lambda partition: _rows_of([partition.native], 0, _FIRST_ROWS)).run()[0]

    def _keep_units_whole(
        self, unit_ids: UnitIds, declared: Sequence[RowArgument], shared: dict[Hashable, Any]
    ) -> dict[Hashable, Sequence[Any]]:
        """Move the cuts to where units end.

        Return each partition's share of the arguments that have one value a unit, and remove those
        from `shared`.
        """
        sizes = self.source.sizes
        if unit_ids.name in shared:
            runs = _runs_of(self.source, unit_ids, shared.pop(unit_ids.name))
        else:
            lengths = checked_lengths(shared.pop(LENGTHS.name, [sizes.sum()]), int(sizes.sum()))
            runs = UnitRuns(lengths, np.arange(len(lengths)))
        unit_ends = runs.lengths.cumsum()
        old_ends = np.append(0, sizes.cumsum())
        last_units = np.unique(np.searchsorted(unit_ends, old_ends[1:][sizes > 0]))
        new_ends = np.append(0, unit_ends[last_units])
        bundles = [
            np.flatnonzero((old_ends[:-1] < last) & (old_ends[1:] > first) & (sizes > 0)).tolist()
            for first, last in itertools.pairwise(new_ends)
        ]
        skips = new_ends[:-1] - old_ends[[bundle[0] for bundle in bundles]]
        self.sizes = np.diff(new_ends)
        self.partitions = self.partitions.bundled(bundles).map(
            _rows_of, skips.tolist(), self.sizes.tolist()
        )

        def by_partition(values: Any) -> list[Array]:
            return np.split(np.asarray(values), last_units[:-1] + 1)

        cut: dict[Hashable, Sequence[Any]] = {
            unit_ids.name: list(map(UnitRuns, *map(by_partition, runs)))
        }
        for argument in declared:
            values = shared.get(argument.name)
            is_in_memory = not hasattr(values, "dask") and not isinstance(values, Mapping)
            is_by_unit = argument.shape is Shape.UNIT and is_in_memory
            if is_by_unit and np.shape(values)[:1] == unit_ends.shape:  # type: ignore[arg-type]
                cut[argument.name] = by_partition(shared.pop(argument.name))
        return cut


def units_in(declared: Sequence[RowArgument], arguments: Arguments) -> UnitIds | None:
    """The declaration of the units' ids, or None if each row of this call is a unit of its own."""
    unit_ids = unit_ids_of(declared)
    return unit_ids if unit_ids and (unit_ids.are_sequences or unit_ids.name in arguments) else None


def is_shared(values: object) -> bool:
    """Whether an argument is the same for every partition: a column's name, or a single number."""
    return isinstance(values, str | Real | np.bool_)


def flatten(arguments: Arguments) -> dict[Hashable, Any]:
    """The arguments, with each entry of a dict under the key (argument, column)."""
    flat: dict[Hashable, Any] = {}
    for name, values in arguments.items():
        if isinstance(values, Mapping):
            flat |= {(name, column): values[column] for column in values}
        else:
            flat[name] = values
    return flat


def argument_name(key: Hashable) -> str:
    return str(key[0] if isinstance(key, tuple) else key)


def take_carried(
    native: UserTable, flat: Mapping[Hashable, Any], carried: Sequence[CarriedColumn]
) -> tuple[UserTable, Arguments]:
    """A partition without its carried columns, and its arguments with their values. Undoes `flatten`."""
    arguments: dict[str, Any] = {}
    for key, values in flat.items():
        values = native[values] if isinstance(values, CarriedColumn) else values
        if isinstance(key, tuple):
            arguments.setdefault(key[0], {})[key[1]] = values
        else:
            arguments[str(key)] = values
    return native.drop(columns=carried) if carried else native, arguments


def as_source(X: UserTable) -> Source:
    if isinstance(X, Source):
        return X
    from latentia.data.partitioned.dask_source import from_collection

    return from_collection(X)


def _offsets(sizes: Array) -> list[int]:
    return list((sizes.cumsum() - sizes).tolist())


def _rows_of(tables: list[UserTable], skip: int, size: int) -> UserTable:
    """`size` rows of the joined tables, after the first `skip`."""
    whole = join(tables) if len(tables) > 1 else tables[0]
    rows: UserTable = getattr(whole, "iloc", whole)
    return rows[skip : skip + size]


def join(tables: list[UserTable]) -> UserTable:
    """Stack tables of one kind, one under another."""
    if isinstance(tables[0], np.ndarray):
        return np.concatenate(tables)
    if isinstance(tables[0], pa.Table):
        return pa.concat_tables(tables, promote_options="permissive")
    return nw.concat([nw.from_native(table) for table in tables]).to_native()


def _runs_of(source: Source, unit_ids: UnitIds, values: object) -> UnitRuns:
    """The lengths and numbers of all the units, from a pass over their ids. They must be adjacent."""
    name = shown_name(values, unit_ids.name) if type(values) is str else unit_ids.name

    def ids_and_lengths(partition: Partition) -> list[tuple[Any, int]]:
        table = Table(partition.native, text=True)
        codes, ids = row_ids(table, partition.arguments[unit_ids.name], name)
        check_adjacent(codes, ids, name)
        return list(zip(ids.to_pylist(), np.bincount(codes).tolist(), strict=True))

    aligned = AlignedPartitions(source, (), {unit_ids.name: values})
    aligned.drop_empty()
    lengths: dict[Any, int] = {}
    pieces = itertools.chain(*aligned.map(ids_and_lengths).run())
    for unit_id, run in itertools.groupby(pieces, lambda piece: piece[0]):
        if unit_id in lengths:
            raise comes_back_error(name, sum(lengths.values()), unit_id)
        lengths[unit_id] = sum(length for _, length in run)
    codes = np.arange(len(lengths))
    if unit_ids.numbers_sorted_ids:
        codes = sorted_ranks(pa.array(list(lengths)))
    return UnitRuns(np.array(list(lengths.values())), codes)
