"""`Encoder` turns a table and its row arguments into a `Batch`.

It is the one way in for rows: for a fit and for later calls, for the catalogue's models and for a
user's own, and for a table in memory or each partition of a larger one.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from latentia.data.batch import Batch, make_batch
from latentia.data.messages import CellError, check_choice
from latentia.data.row_arguments import (
    LENGTHS,
    TIME,
    Arguments,
    RowArgument,
    Shape,
    named_columns,
    unit_ids_of,
)
from latentia.data.row_times import RowTimes, read_times
from latentia.data.row_values import row_ids, row_values, shown_name
from latentia.data.schema import Schema
from latentia.data.stamps import readings_of
from latentia.data.tables import Table, has_time_index
from latentia.data.timeline import GRID, Timeline
from latentia.data.types import Array
from latentia.data.units import Units, check_adjacent, sorted_ranks


class UnitRuns(NamedTuple):
    """The units of one partition, which stand in place of the user's ids or lengths."""

    lengths: Array
    codes: Array  # each unit's number in the whole table


class CellColumns(NamedTuple):
    """The columns for which an argument of `Shape.CELL` may be given."""

    refusals: Mapping[int, str]  # for each column that cannot take it, the reason
    implied: int | None  # the column that is meant if the values name none


@dataclass(frozen=True)
class Encoder:
    """Encodes tables that have the schema's columns.

    Attributes:
        schema: The columns to encode.
        declared: The row arguments that a table may come with.
        owner: What messages call the model.
        is_after_fit: Whether the schema was learned on another table, so that levels may be unseen.
        cell_columns: For an argument of `Shape.CELL`, by name, any limits on its columns.
        locate: Finds the schema's columns in a table, if `Schema.locate` does not suit.
        check: Raises if the model cannot take a batch, given the arguments that it was read with.
        derive: Adds the schema's derived columns to a batch.
        adopt: The timeline that the model takes, given a table's own; used if the schema has none.
    """

    schema: Schema
    declared: Sequence[RowArgument]
    owner: str = "the model"
    is_after_fit: bool = False
    cell_columns: Mapping[str, CellColumns] = field(default_factory=dict)
    locate: Callable[[Table], Sequence[int]] | None = None
    check: Callable[[Batch, Arguments], None] | None = None
    derive: Callable[[Batch], Batch] | None = None
    adopt: Callable[[Timeline], Timeline] = lambda timeline: timeline

    def encode(self, table: Table, arguments: Arguments) -> Batch:
        """The rows in the table's order. `in_unit_order` gives the order that models need."""
        units = read_units(table, self.declared, arguments)
        arrays = {}
        if times := times_of(table, units, arguments, self.schema.timeline):
            timeline = self.schema.timeline or self.adopt(times.summary.timeline())
            on_grid = timeline.spacing == GRID
            units = Units.from_codes(
                times.codes,
                times.positions(timeline),
                ids=units.ids,
                are_sequences=True,
                on_grid=on_grid,
            )
            arrays = {TIME.name: times.stamps.values, "is_absent": np.zeros(table.n_rows, bool)}
        for argument in self.declared:
            values = arguments.get(argument.name, argument.default)
            if values is None or not argument.is_encoded:
                continue
            if argument.shape is Shape.CELL:
                arrays[argument.name] = self._read_cells(argument, table, values)
            else:
                arrays[argument.field or argument.name] = read_rows(argument, table, values, units)
        if self.is_after_fit and self.schema.has_levels:
            arrays["n_unseen"] = np.zeros(table.n_rows)
        cells = self.schema.of_table.encode(
            table,
            self.owner,
            warn=self.is_after_fit,
            n_unseen=arrays.get("n_unseen"),
            positions=self.locate(table) if self.locate else (),
        )
        batch = make_batch(cells, units, arrays)
        if self.check:
            self.check(batch, arguments)
        return self.derive(batch) if self.derive and self.schema.n_derived else batch

    def _read_cells(self, argument: RowArgument, table: Table, values: Any) -> Array:
        """An (n, d) array. A column that is not given has the argument's default, or else zeros."""
        names = self.schema.names
        columns = self.cell_columns.get(argument.name) or CellColumns(
            {}, 0 if len(names) == 1 else None
        )
        if np.isscalar(values) and not isinstance(values, str):
            values = {name: values for a, name in enumerate(names) if a not in columns.refusals}
        elif not isinstance(values, Mapping):
            values = self._by_column(argument.name, values, columns.implied)
        default = argument.read(table, argument.default or 0, argument.name)
        cells = np.repeat(default[:, None], len(names), axis=1)
        for key, column_values in values.items():
            is_position = isinstance(key, int | np.integer) and 0 <= key < len(names)
            name = names[key] if is_position and str(key) not in names else str(key)
            check_choice(f"column in {argument.name}", name, names)
            a = names.index(name)
            cells[:, a] = argument.read(table, column_values, argument.name)
            if a in columns.refusals and (cells[:, a] != default).any():
                raise ValueError(columns.refusals[a])
        return cells

    def _by_column(self, name: str, values: Any, implied: int | None) -> Mapping[Any, Any]:
        """A dict by column, from an (n, d) table or from the values of the implied column."""
        if not isinstance(values, str) and np.ndim(values) == 2:
            table = Table(values)
            if table.named:
                return {key: table.column(a) for a, key in enumerate(table.names)}
            if len(table.names) != len(self.schema.columns):
                raise ValueError(
                    f"{name} has {len(table.names)} columns, but the model has "
                    f"{len(self.schema.columns)}"
                )
            return {key: table.column(a) for a, key in enumerate(self.schema.names)}
        if implied is None:
            raise ValueError(f"say which column {name} is for, as in {name}={{column: values}}")
        return {self.schema.names[implied]: values}


def read_rows(argument: RowArgument, table: Table, values: Any, units: Units) -> Array:
    """The value of an argument at each row, for `Shape.ROW` and `Shape.UNIT`."""
    if argument.shape is Shape.ROW or units.are_rows:
        return argument.read(table, values, argument.name)
    index = units.index
    shape = np.asarray(values).shape  # a column's name and a single number have the shape ()
    if shape[:1] == (units.count,):
        values = np.asarray(values)[index]
    elif shape[:1] not in ((), (table.n_rows,)):
        raise ValueError(
            f"{argument.name} has shape {shape}, but there are {units.count} {units.noun}s"
        )
    array = argument.read(table, values, argument.name)
    differs = (array != units.first(array)[index]).reshape(table.n_rows, -1).any(axis=1)
    if differs.any():
        problem = f"{argument.name} changes within a {units.noun}, which has only one"
        raise CellError(shown_name(values, argument.name), int(differs.argmax()), problem)
    return array


def read_units(table: Table, declared: Sequence[RowArgument], arguments: Arguments) -> Units:
    """Each row's unit, which is its sequence or its person, from ids or lengths."""
    unit_ids = unit_ids_of(declared)
    values = arguments.get(unit_ids.name) if unit_ids else None
    if unit_ids is None or (values is None and not unit_ids.are_sequences):
        return Units(table.n_rows)
    if values is None:
        return Units.from_lengths(arguments.get(LENGTHS.name, [table.n_rows]), table.n_rows)
    ids = None
    if isinstance(values, UnitRuns):
        codes = values.codes.repeat(values.lengths)
    else:
        codes, ids = row_ids(table, values, unit_ids.name)
        if unit_ids.are_sequences and not has_times(arguments):
            check_adjacent(codes, ids, shown_name(values, unit_ids.name))
        if unit_ids.numbers_sorted_ids:
            ranks = sorted_ranks(ids)
            codes, ids = ranks[codes], ids.take(ranks.argsort())
    return Units.from_codes(codes, ids=ids, are_sequences=unit_ids.are_sequences)


def has_times(arguments: Arguments) -> bool:
    return arguments.get(TIME.name) is not None and arguments[TIME.name] is not False


def times_of(
    table: Table, units: Units, arguments: Arguments, timeline: Timeline | None
) -> RowTimes | None:
    """The rows' times, if they have any. Raise if a sequence turns out to hold several series."""
    if not has_times(arguments):
        return None
    values = arguments[TIME.name]
    name = shown_name(values, TIME.name)
    if values is True:
        if not has_time_index(table.native):
            raise ValueError("time=True needs a frame whose index holds dates")
        values = table.native.index.to_series()
        name = str(values.name or "the index")
    if isinstance(values, str) and table.ordered_levels(values):
        values = table.numbers(table.position(values))
    times = read_times(
        readings_of(row_values(table, values, TIME.name)), units.index, name, timeline
    )
    others = set(table.names if table.backend else ()) - named_columns(arguments)
    times.check_one_series(
        (other, table.column(a)) for a, other in enumerate(table.names) if other in others
    )
    return times
