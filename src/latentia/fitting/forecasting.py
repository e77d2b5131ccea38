"""Forecasts of a series: the steps after each sequence, with their times and their intervals."""

import itertools
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from latentia.data.arranging import with_absent_steps
from latentia.data.batch import Batch
from latentia.data.formatting import count
from latentia.data.messages import quoted
from latentia.data.partitioned.row_sets import head
from latentia.data.row_arguments import TARGET, TIME, Arguments, Call
from latentia.data.schema import Column, Schema
from latentia.data.stamps import NUMBERS, Stamps, as_column
from latentia.data.timeline import UNEVEN
from latentia.data.to_user_table import as_table
from latentia.data.types import Array, Arrow, UserTable
from latentia.engine.result import check_count
from latentia.fitting.column_families import PREDICTOR
from latentia.fitting.fit import Fit
from latentia.fitting.prediction import answer_rows
from latentia.fitting.reading import counted_rows
from latentia.models.abilities import Forecasts, require

_MAX_ROWS = 10**7  # of one forecast


class Outlook(NamedTuple):
    """A forecast: `steps` rows for each sequence, one sequence after another.

    Attributes:
        schema: The columns that are forecast. A regression has one, its target.
        beliefs: The distribution of the state at each step, as `filter` gives it.
        cells: (3, rows, columns): the expected cells, and the lower and upper ends of their intervals.
        times: The time of each row, or its number of steps ahead if the rows have no times.
        is_timed: Whether the rows have times.
    """

    schema: Schema
    beliefs: Array
    cells: Array
    times: Arrow
    is_timed: bool

    def tables(self, backend: str | None) -> list[UserTable]:
        """The three layers of `cells` as tables. A category has its likeliest level, and NaN as its ends."""
        has_levels = np.array([column.levels is not None for column in self.schema.columns])
        of_ends = replace(self.schema, columns=tuple(map(Column, self.schema.names)))
        ends = np.where(has_levels, np.nan, self.cells[1:])
        return [
            as_table(self.schema, self.cells[0], backend),
            *(as_table(of_ends, end, backend) for end in ends),
        ]


def forecast(fit: Fit, X: UserTable, arguments: Arguments, steps: int, level: float) -> Outlook:
    """Forecast the steps after each sequence. An interval holds its cell with probability `level`."""
    check_count("steps", steps)
    if not 0 < level < 1:
        raise ValueError(f"level must be between 0 and 1, such as 0.95, not {level!r}")
    levels = np.array([1 - level, 1 + level]) / 2
    timeline = fit.layout.schema.timeline
    is_modelled = np.array(fit.layout.families) != PREDICTOR
    schema = _forecast_schema(fit, is_modelled)
    rows = counted_rows(fit, X, arguments, Call.POSTERIOR, keep=lambda batch: batch)
    has_times = bool(timeline and timeline.step and TIME.name in head(rows).per_row)

    def ahead(fit: Fit, batch: Batch) -> Array:
        batch, future, n_added = _with_future(fit, batch, steps, is_modelled)
        beliefs, cells = require(fit.model, Forecasts).forecast(fit.params, batch, future, levels)
        cells = cells[..., is_modelled] if is_modelled.any() else cells
        stamps = batch.per_row[TIME.name][future] if has_times else np.zeros(len(future))
        return np.column_stack([stamps, n_added, *cells, beliefs])

    d = len(schema.columns)
    stamps, n_added, cells, beliefs = np.hsplit(answer_rows(fit, rows, ahead), [1, 2, 2 + 3 * d])
    times = Stamps(np.arange(len(stamps)) % steps + 1.0, NUMBERS)
    if timeline and has_times:
        last = Stamps(stamps[:, 0], timeline.kind or NUMBERS, timeline.zone)
        times = timeline.after(last, n_added[:, 0].astype(np.int64))
    return Outlook(
        schema, beliefs, cells.reshape(-1, 3, d).transpose(1, 0, 2), as_column(times), has_times
    )


def _forecast_schema(fit: Fit, is_modelled: Array) -> Schema:
    schema = fit.layout.schema
    if not is_modelled.any():
        return Schema((Column(fit.column_of(TARGET) or "target"),), named=True)
    columns = tuple(itertools.compress(schema.columns, is_modelled))
    return Schema(columns, schema.named, tuple(itertools.compress(schema.cofactors, is_modelled)))


def _with_future(
    fit: Fit, batch: Batch, steps: int, is_modelled: Array
) -> tuple[Batch, Array, Array]:
    """The batch with rows for the forecast, their positions, and how far each lies past the table's end.

    If the model has predictors, the table gives their future values in last rows that have nothing else.
    """
    units = batch.units
    if units.count * steps > _MAX_ROWS:
        raise ValueError(
            f"the forecast would have {units.count * steps:,} rows, and the limit is {_MAX_ROWS:,}"
        )
    lasts = origins = units.ends[1:] - 1
    schema = fit.layout.schema
    if not is_modelled.all() or TARGET.name in batch.per_row:
        seen = batch.X[:, is_modelled] if is_modelled.any() else batch.per_row[TARGET.name][:, None]
        positions = np.where(np.isnan(seen).all(axis=1), -1, np.arange(len(batch)))
        origins = np.maximum(np.maximum.reduceat(positions, units.firsts), units.firsts - 1)
    n_added = np.zeros(len(batch), np.intp)
    n_added[lasts] = np.maximum(origins + steps - lasts, 0)
    wanted = (origins[:, None] + np.arange(1, steps + 1)).ravel()
    future = wanted + (n_added.cumsum() - n_added)[lasts].repeat(steps)
    timeline = schema.timeline
    extended = with_absent_steps(
        batch, n_added, timeline.step if timeline and timeline.spacing == UNEVEN else 1.0
    )
    given = np.flatnonzero(~is_modelled[: len(schema.of_table.columns)])
    needed = [schema.names[a] for a in given if np.isnan(extended.X[future, a]).any()]
    if n_added.any():
        defaults = [
            a
            for a in fit.definition.row_arguments
            if a.default is not None and a.name in batch.per_row
        ]
        needed += [a.name for a in defaults if np.ptp(batch.per_row[a.name])]
    if needed:
        raise ValueError(
            f"the forecast depends on the future values of {quoted(needed)}; end each sequence with "
            f"{count(steps, 'row')} in which only those, and any time, are filled in"
        )
    return extended, future, np.maximum(wanted - lasts.repeat(steps), 0)
