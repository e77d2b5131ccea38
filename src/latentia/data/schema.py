"""`Schema` records the columns that a model was fitted on, and encodes any later table as a matrix."""

import functools
import warnings
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import scipy

from latentia.data.batch import read_only
from latentia.data.devices import is_on_device, namespace, take, to_host
from latentia.data.messages import CellError, counting_from, quoted
from latentia.data.tables import Table
from latentia.data.timeline import Timeline
from latentia.data.types import Array

Level = str | int | float | bool

MAX_LEVELS = 10_000  # of one category; more is an identifier or free text
_LARGEST = 1e150  # the square of anything larger overflows
_TOO_LARGE = "is infinity or too large to square; a missing cell is NaN or empty"
_CELLS_PER_CHECK = 2**24  # cells of a device array at a time


class Column(NamedTuple):
    """A column of numbers, or with `levels` a category, coded by position among them."""

    name: str
    levels: tuple[Level, ...] | None = None


@dataclass(frozen=True)
class Schema:
    """The names and levels of a model's columns. `named` says whether the table gave the names."""

    columns: tuple[Column, ...]
    named: bool
    cofactors: tuple[float, ...] = ()  # for each column, c where it is read as arcsinh(x / c), or 0
    has_jacobian: bool = False  # whether scores are densities, and so need `log_jacobian`
    ordered: tuple[str, ...] = ()  # the categories whose levels the table declared in order
    # For each column of numbers that came as ordered levels: its name, and each level with its number.
    scales: tuple[tuple[str, tuple[tuple[str, float], ...]], ...] = ()

    timeline: Timeline | None = None  # how the rows' times become steps, if they had times
    n_derived: int = 0  # the last columns are not the table's, but follow from it, as lags do

    def __post_init__(self) -> None:
        """Check the columns, since a schema may come from a file."""
        if self.timeline is not None:
            self.timeline.check()
        if self.n_derived not in range(len(self.columns) + 1):
            raise ValueError("there are more derived columns than columns")
        if not all(isinstance(column, Column) and _is_valid(column) for column in self.columns):
            raise ValueError("each column needs a name, and levels that are single values")
        if not all(isinstance(number, float) for _, scale in self.scales for _, number in scale):
            raise ValueError("each level of a scale needs a number")

    @property
    def names(self) -> list[str]:
        return [column.name for column in self.columns]

    @property
    def of_table(self) -> "Schema":
        """The schema of only those columns that a table must have."""
        if not self.n_derived:
            return self
        return replace(self, columns=self.columns[: -self.n_derived], n_derived=0)

    def with_derived(self, names: Sequence[str]) -> "Schema":
        if clashes := [name for name in names if name in self.names]:
            raise ValueError(
                f"the model makes a column {quoted(clashes)} itself; rename the table's"
            )
        return replace(self, columns=(*self.columns, *map(Column, names)), n_derived=len(names))

    @functools.cached_property
    def has_levels(self) -> bool:
        return any(column.levels is not None for column in self.columns)

    @classmethod
    def learn(
        cls,
        table: Table,
        leave_out: Collection[str] = (),
        is_category: Callable[[int], bool] | None = None,
        counted: Array | None = None,
        *,
        may_be_empty: bool = False,
    ) -> "Schema":
        """Learn a table's schema. Levels come from the rows where `counted` is true, or from all rows."""
        if is_category is None and not (leave_out or table.named or table.backend) and table.names:
            return _unnamed(len(table.names))
        columns = [
            _learn_category(table, i, counted) if is_category and is_category(i) else Column(name)
            for i, name in enumerate(table.names)
            if name not in leave_out
        ]
        if not columns and not may_be_empty:
            raise ValueError("no column is left to fit")
        return cls(tuple(columns), table.named).ordered_as(table)

    def ordered_as(self, table: Table) -> "Schema":
        """The schema with the levels of each ordered category in the order that the table declares."""

        def ordered(column: Column) -> Column:
            if not column.levels or not (order := table.ordered_levels(column.name)):
                return column
            ranks = {level_key(level): rank for rank, level in enumerate(order)}
            levels = sorted(
                column.levels, key=lambda level: ranks.get(level_key(level), len(ranks))
            )
            return Column(column.name, tuple(levels))

        if not table.backend:
            return self
        scales = tuple(
            (name, tuple(scale.items()))
            for name, levels in self.columns
            if levels is None and (scale := table.scale_of(name))
        )
        names = tuple(
            name for name, levels in self.columns if levels and table.ordered_levels(name)
        )
        return Schema(tuple(map(ordered, self.columns)), self.named, ordered=names, scales=scales)

    def merged(self, other: "Schema") -> "Schema":
        """Merge the schemas of two partitions of one table, by uniting each column's levels."""
        if self.names != other.names:
            raise ValueError(
                f"one part has {quoted(self.names)}, and another {quoted(other.names)}"
            )
        columns = [
            ours
            if theirs.levels is None
            else _category(ours.name, [*(ours.levels or ()), *theirs.levels])
            for ours, theirs in zip(self.columns, other.columns, strict=True)
        ]
        return Schema(tuple(columns), self.named)

    def locate(self, table: Table, owner: str) -> list[int]:
        """Each column's position in the table: by name if both have names, and otherwise in order."""
        if (self.named and table.named) or not self.columns:
            present = set(table.names)
            if absent := [name for name in self.names if name not in present]:
                raise ValueError(f"the table lacks {quoted(absent)}, which the fit used")
            return [table.position(name) for name in self.names]
        actual, expected = len(table.names), len(self.columns)
        if actual != expected:
            raise ValueError(
                f"X has {actual} features, but {owner} is expecting {expected} features as input"
            )
        return list(range(expected))

    def encode(
        self,
        table: Table,
        owner: str = "the model",
        *,
        warn: bool = True,
        n_unseen: Array | None = None,
        positions: Sequence[int] = (),
    ) -> Any:
        """A read-only, C-contiguous float matrix (CSR for sparse input), copied only if need be.

        A level that the schema lacks is a missing cell, and is counted in its row's `n_unseen`.
        """
        positions = positions or self.locate(table, owner)
        unseen = dict[str, list[Level]]()
        scales = {name: dict(scale) for name, scale in self.scales}
        if not (self.has_levels or scales):
            X = table.matrix(positions)
        else:
            X = np.empty((table.n_rows, len(positions)))
            for a, (column, position) in enumerate(zip(self.columns, positions, strict=True)):
                if column.levels is None:
                    X[:, a] = table.numbers(position, scales.get(column.name))
                else:
                    cells = table.column(position)
                    X[:, a], unseen[column.name] = level_codes(cells, column.levels)
                    if unseen[column.name] and n_unseen is not None:
                        n_unseen += np.isnan(X[:, a]) & cells.is_valid().to_numpy(
                            zero_copy_only=False
                        )
        if warn and any(unseen.values()):
            listing = "; ".join(
                f"{quoted(levels)} in column {quoted([name])}"
                for name, levels in unseen.items()
                if levels
            )
            warnings.warn(
                "levels not seen in fitting are ignored in choosing a row's group, "
                f"and make the row count as unusual: {listing}",
                stacklevel=4,
            )
        self._check_finite(X)
        return read_only(self._apply_arcsinh(X) if self.cofactors else X)

    def _apply_arcsinh(self, X: Any) -> Array:
        if not isinstance(X, np.ndarray):
            raise ValueError("arcsinh needs a dense table on the processor")
        cofactors = np.array(self.cofactors, X.dtype)
        return np.where(cofactors > 0, np.arcsinh(X / np.where(cofactors > 0, cofactors, 1)), X)

    def decoded(self, values: Array) -> Array:
        """Undo any arcsinh, so that a model's values are on the scale of the user's table."""
        if not self.cofactors:
            return values
        cofactors = np.array(self.cofactors)
        return np.where(cofactors > 0, cofactors * np.sinh(values * (cofactors > 0)), values)

    def log_jacobian(self, X: Array) -> Array:
        """What turns the log density of each encoded row into that of the row in the table's units."""
        cofactors = np.array(self.cofactors)
        values = X[:, cofactors > 0].astype(np.float64)
        slopes = np.logaddexp(values, -values) + np.log(cofactors[cofactors > 0] / 2)
        return np.asarray(-np.nansum(slopes, axis=1))

    def _check_finite(self, X: Any) -> None:
        if is_on_device(X):
            return self._check_on_device(X)
        sparse = scipy.sparse.issparse(X)
        cells = X.data if sparse else X.reshape(-1)
        if not cells.size:
            return
        with np.errstate(over="ignore", invalid="ignore"):  # one quick pass clears most tables
            if float(np.dot(cells, cells)) < _LARGEST**2:
                return
        low, high = float(np.fmin.reduce(cells)), float(np.fmax.reduce(cells))
        if low < -_LARGEST or high > _LARGEST:
            self.refuse(X, np.abs(cells) > np.float64(_LARGEST), _TOO_LARGE)
        if sparse and np.isnan(cells.sum()):
            self.refuse(X, np.isnan(cells), "is NaN, which a sparse matrix cannot hold")

    def _check_on_device(self, X: Any) -> None:
        xp = namespace(X)
        step = max(1, _CELLS_PER_CHECK // X.shape[1])
        for first in range(0, X.shape[0], step):
            cells = take(X, slice(first, first + step))
            bad = xp.abs(cells) > min(_LARGEST, xp.finfo(X.dtype).max)
            if xp.any(bad):
                with counting_from(first):
                    self.refuse(to_host(cells), to_host(bad), _TOO_LARGE)

    def refuse(self, X: Any, bad: Array, problem: str, columns: Any = ()) -> None:
        """Raise for the first cell that is `bad`, if any is. X may hold only some `columns`."""
        if not bad.any():
            return
        at = int(bad.argmax())
        if scipy.sparse.issparse(X):
            row = np.searchsorted(X.indptr, at, "right") - 1
            a = X.indices[at]
            value = X.data[at]
        else:
            row, a = divmod(at, X.shape[1])
            value = X[row, a]
        name = self.columns[columns[a] if len(columns) else a].name
        raise CellError(
            name, int(row), f"{'the cell' if np.isnan(value) else f'{value:.15g}'} {problem}"
        )


@functools.lru_cache(4)
def _unnamed(width: int) -> Schema:
    """The schema of an array. It is kept, because a sparse one may have very many columns."""
    return Schema(tuple(Column(f"x{a}") for a in range(width)), named=False)


def _is_valid(column: Column) -> bool:
    name, levels = column
    is_single = levels is None or (
        isinstance(levels, tuple) and all(isinstance(level, Level) for level in levels)
    )
    return is_single and isinstance(name, str)


def level_key(level: Level) -> str:
    """The text that identifies a level, so that 1, 1.0 and "1" are one level in tables of any origin."""
    return str(int(level)) if isinstance(level, float) and level.is_integer() else str(level)


def distinct_levels(column: Any) -> list[Level]:
    """The distinct values of an Arrow array, sorted, as plain Python values."""
    values = pc.unique(column).drop_null().to_pylist()
    return sorted(value if isinstance(value, Level) else str(value) for value in values)


def _learn_category(table: Table, position: int, counted: Array | None) -> Column:
    column = table.column(position)
    name = table.names[position]
    if pa.types.is_nested(column.type):
        raise ValueError(f'column "{name}" holds {column.type}, not single values')
    return _category(name, distinct_levels(column if counted is None else column.filter(counted)))


def _category(name: str, values: Sequence[Level]) -> Column:
    levels = sorted_levels(values)
    if len(levels) > MAX_LEVELS:
        raise ValueError(
            f'column "{name}" has {len(levels):,} levels and the limit is {MAX_LEVELS:,}; '
            "leave it out if it is an identifier"
        )
    return Column(name, tuple(levels))


def sorted_levels(values: Sequence[Level]) -> list[Level]:
    """The distinct levels in sorted order, with numbers before text."""
    distinct = {level_key(value): value for value in reversed(values)}
    return sorted(distinct.values(), key=lambda level: (isinstance(level, str), level))


def level_codes(column: Any, levels: Sequence[Level]) -> tuple[Array, list[Level]]:
    """Each cell's position among `levels`, or NaN; and the values that are not among them."""
    if column.null_count == len(column):
        return np.full(len(column), np.nan), []
    known = {level_key(v): i for i, v in enumerate(levels)}
    coded = column.dictionary_encode()
    # A missing cell often turns booleans into floats.
    for name, number in (("False", "0"), ("True", "1")):
        if (name in known) != (number in known):
            known[name] = known[number] = known[name if name in known else number]
    values = coded.dictionary.to_pylist()
    codes = np.array([known.get(level_key(value), np.nan) for value in values] + [np.nan])
    unseen = [value for value in values if level_key(value) not in known]
    return codes[coded.indices.fill_null(len(values)).to_numpy()], unseen
