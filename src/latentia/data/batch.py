"""`Batch`: the rows that a model sees, as floats with their weights, units and row arguments."""

import itertools
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, TypeVar, cast

import numpy as np
import scipy

from latentia.data.devices import is_on_device, take, to_host
from latentia.data.types import Array, is_partitioned
from latentia.data.units import Units

T = TypeVar("T")
# Each of these has a value for each row, or is None.
_ROW_FIELDS = "weights", "labels", "positions", "n_unseen", "is_absent"


class Batch:
    """Rows of data with their weights.

    Attributes:
        X: The cells, one row each. NaN is a missing cell.
        weights: How many copies each row counts as. They are ones unless given.
        labels: Known classes, with -1 where the class is unknown; or None.
        levels: For each column of text in a user's own model, what its codes stand for.
        per_row: Further arrays with one value a row, by name, such as a regression's target.
        scratch: Per-row state that only saves work. It is private to one start, and may be
            dropped between passes.
        cache: Values that hold for these rows, whichever start computed them. All starts share it.
    """

    __slots__ = ("X", "_units", "cache", "levels", "per_row", "scratch", *_ROW_FIELDS)

    def __init__(
        self,
        X: Any,
        weights: Any = None,
        *,
        labels: Any = None,
        heads: Any = None,
        per_row: Mapping[str, Any] | None = None,
    ) -> None:
        self.X: Any = X
        self.weights: Array = _weights_of_one(X) if weights is None else weights
        self.labels: Array | None = labels
        self.positions: Array | None = None  # in the user's table, unless they are 0, 1 and so on
        self.n_unseen: Array | None = None  # each row's cells whose level the fit never saw
        self.is_absent: Array | None = None  # true for a step of a series that the table lacks
        self.per_row: Mapping[str, Array] = per_row or {}
        self.levels: Mapping[str, tuple[Any, ...]] = {}
        self.scratch: dict[str, Any] = {}
        self.cache: dict[Hashable, Any] = {}
        self._units = None if heads is None else Units.from_heads(np.asarray(heads, bool))

    @property
    def units(self) -> Units:
        """Which rows belong together."""
        if self._units is None:
            self._units = Units(len(self))
        return self._units

    @units.setter
    def units(self, units: Units) -> None:
        self._units = units

    @property
    def heads(self) -> Array | None:
        """True at the first row of each group or sequence, whose rows are adjacent; or None."""
        return None if self._units is None else self._units.heads

    @property
    def groups(self) -> Array | None:
        """Each row's group, numbered from 0 in sorted order over the whole table; or None."""
        return self.units.codes if self.units.are_persons else None

    @property
    def rows(self) -> Array:
        """Each row's position in the table that `em` was given."""
        return np.arange(len(self)) if self.positions is None else self.positions

    def __len__(self) -> int:
        return len(self.weights)

    def __sizeof__(self) -> int:
        """The bytes of the arrays. Dask goes by this when it decides whether to move a batch."""
        arrays = self.X, self.heads, *_row_arrays(self).values()
        return sum(getattr(array, "nbytes", 0) for array in arrays)

    def __getitem__(self, rows: slice | Array) -> "Batch":
        """Some of the rows. A sequence begins anew after a row that is left out."""
        X = take(self.X, rows) if is_on_device(self.X) else read_only(self.X[rows])
        arrays = {name: values[rows] for name, values in _row_arrays(self).items()}
        return make_batch(X, self.units.take(rows, X.shape[0]), arrays, self.levels)


def _row_arrays(batch: Batch) -> dict[str, Array]:
    """Every array with one value a row, other than the cells and the units."""
    fields = {name: getattr(batch, name) for name in _ROW_FIELDS}
    return {**{name: fields[name] for name in fields if fields[name] is not None}, **batch.per_row}


def make_batch(
    X: Any,
    units: Units,
    arrays: Mapping[str, Any],
    levels: Mapping[str, tuple[Any, ...]] | None = None,
) -> Batch:
    """A batch whose fields, such as its weights, and further arrays are in `arrays` by name."""
    per_row = dict(arrays)
    batch = Batch(X, per_row.pop("weights", None), labels=per_row.pop("labels", None))
    batch.positions = per_row.pop("positions", None)
    batch.n_unseen = per_row.pop("n_unseen", None)
    batch.is_absent = per_row.pop("is_absent", None)
    batch.per_row = per_row
    batch.units = units
    batch.levels = levels or {}
    return batch


def _weights_of_one(X: Any) -> Any:
    """A weight of 1 for each row, or None for a partitioned table, whose rows are not counted yet."""
    if is_partitioned(X):
        return None
    return np.ones(X.shape[0] if hasattr(X, "shape") else len(X))


def read_only(X: T) -> T:
    """A read-only view: no model can change the user's data, and kernels compile for one type."""
    if not isinstance(X, np.ndarray) or not X.flags.writeable:
        return X
    view = X.view()
    view.flags.writeable = False
    return view


def cached(batch: Any, key: Hashable, compute: Callable[[Any], T]) -> T:
    """A value that depends on the batch's rows alone, and so is computed once for all starts."""
    if key not in batch.cache:
        batch.cache[key] = compute(batch)
    return cast(T, batch.cache[key])


def with_new_scratch(batch: Batch) -> Batch:
    """The same rows and cache, with an empty scratch space."""
    twin = with_arrays(batch)
    twin.cache = batch.cache
    return twin


def with_arrays(batch: Batch, **changes: Array | None) -> Batch:
    """The same cells with other weights, labels or further arrays."""
    return make_batch(batch.X, batch.units, _row_arrays(batch) | changes, batch.levels)


def with_cells(batch: Batch, X: Any) -> Batch:
    return make_batch(read_only(X), batch.units, _row_arrays(batch), batch.levels)


def with_units(batch: Batch, units: Units) -> Batch:
    return make_batch(batch.X, units, _row_arrays(batch), batch.levels)


def on_host(batch: Batch) -> Batch:
    if not is_on_device(batch.X):
        return batch
    return with_cells(batch, np.ascontiguousarray(to_host(batch.X)))


def concatenate(batches: Sequence[Batch]) -> Batch:
    stack = scipy.sparse.vstack if scipy.sparse.issparse(batches[0].X) else np.concatenate
    by_batch = [_row_arrays(batch) for batch in batches]
    return make_batch(
        read_only(stack([batch.X for batch in batches])),
        Units.concatenate([batch.units for batch in batches]),
        {
            name: np.concatenate([arrays[name] for arrays in by_batch])
            for name in by_batch[0]
            if all(name in arrays for arrays in by_batch)
        },
        batches[0].levels,
    )


def present_weights(batch: Batch) -> Array:
    """The weights of the table's own rows, with 0 for a step that it lacks."""
    return batch.weights if batch.is_absent is None else batch.weights * ~batch.is_absent


def split(batch: Batch, count: int) -> list[Batch]:
    """About `count` views of nearly equal size, none of which cuts a unit."""
    size = -(-len(batch) // (count * 128)) * 128  # whole blocks for the kernels
    cuts = np.append(np.arange(0, len(batch), size), len(batch))
    if not batch.units.are_rows:
        ends = batch.units.ends
        cuts = np.unique(ends[np.searchsorted(ends, cuts)])
    return [batch[first:last] for first, last in itertools.pairwise(cuts.tolist())]
