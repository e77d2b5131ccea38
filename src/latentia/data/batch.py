"""A batch of rows: what a model sees of the data."""

import itertools
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, TypeVar, cast

import numpy as np
import scipy

from latentia.data.devices import is_on_device, take, to_host
from latentia.data.types import Array, is_partitioned

T = TypeVar("T")

ROWS, GROUPS = "row numbers", "group numbers"  # in `Batch.per_row`
_RUNS = 64  # stretches in a portion: enough for a sorted table, and long enough to read quickly


class Batch:
    """Rows of data with their weights.

    Attributes:
        X: The cells, one row each. NaN is a missing cell.
        weights: How many copies each row counts as. Ones unless given.
        labels: Known classes, -1 where unknown; or None.
        heads: For sequences, true at the first row of each; or None. No batch cuts a sequence.
            The same for groups, whose rows are adjacent in every batch that a model sees.
        levels: For each column of text in a user's own model, what its codes stand for.
        per_row: Further arrays with one value a row, by name, such as a regression's target.
        scratch: Per-row state that only saves work. It is private to one start, and may be
            dropped between passes.
        cache: Values that depend on the rows alone. All starts share it.
    """

    __slots__ = ("X", "cache", "heads", "labels", "levels", "per_row", "scratch", "weights")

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
        self.weights: Array = _unit_weights(X) if weights is None else weights
        self.labels: Array | None = labels
        self.heads: Array | None = heads
        self.per_row: Mapping[str, Array] = per_row or {}
        self.levels: Mapping[str, tuple[Any, ...]] = {}
        self.scratch: dict[str, Any] = {}
        self.cache: dict[Hashable, Any] = {}

    @property
    def rows(self) -> Array:
        """Each row's position in the table that `em` was given."""
        return self.per_row[ROWS] if ROWS in self.per_row else np.arange(len(self))

    @property
    def groups(self) -> Array | None:
        """Each row's group, numbered from 0 in sorted order over the whole table; or None."""
        return self.per_row.get(GROUPS)

    def __len__(self) -> int:
        return len(self.weights)

    def __sizeof__(self) -> int:
        """Dask goes by this when it decides whether to move a batch or a task."""
        return sum(getattr(part, "nbytes", 0) for part in (self.X, *arrays_of(self).values()))

    def __getitem__(self, rows: slice | Array) -> "Batch":
        """In sequences, a row begins a new one if the row before it is left out."""
        arrays = {name: values[rows] for name, values in arrays_of(self).items()}
        if GROUPS in arrays:
            arrays["heads"] = arrays["heads"] | (np.diff(arrays[GROUPS], prepend=-1) != 0)
        elif self.heads is not None:
            n = len(self)
            kept = np.arange(*rows.indices(n)) if isinstance(rows, slice) else np.arange(n)[rows]
            arrays["heads"] = arrays["heads"] | (np.diff(kept, prepend=-2) != 1)
        X = take(self.X, rows) if is_on_device(self.X) else read_only(self.X[rows])
        return _like(self, X, arrays)


def arrays_of(batch: Batch) -> dict[str, Array]:
    """Everything that the batch has one of for each row, but its cells."""
    usual = {"weights": batch.weights, "labels": batch.labels, "heads": batch.heads}
    return {name: values for name, values in usual.items() if values is not None} | {
        **batch.per_row
    }


def batch_of(X: Any, weights: Any, labels: Any = None, heads: Any = None, **per_row: Any) -> Batch:
    """The inverse of `arrays_of`."""
    return Batch(X, weights, labels=labels, heads=heads, per_row=per_row)


def _like(batch: Batch, X: Any, arrays: Mapping[str, Any]) -> Batch:
    twin = batch_of(X, **arrays)
    twin.levels = batch.levels
    return twin


def _unit_weights(X: Any) -> Any:
    """None for a table in parts, whose rows are not counted until it is read."""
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
    """Something that depends on the batch's rows alone, computed once for all starts."""
    if key not in batch.cache:
        batch.cache[key] = compute(batch)
    return cast(T, batch.cache[key])


def with_new_scratch(batch: Batch) -> Batch:
    twin = _like(batch, batch.X, arrays_of(batch))
    twin.cache = batch.cache
    return twin


def with_arrays(batch: Batch, **changes: Array | None) -> Batch:
    """The same cells with other weights, labels or further arrays."""
    return _like(batch, batch.X, {**arrays_of(batch), **changes})


def with_cells(batch: Batch, X: Any) -> Batch:
    return _like(batch, read_only(X), arrays_of(batch))


def on_host(batch: Batch) -> Batch:
    return (
        with_cells(batch, np.ascontiguousarray(to_host(batch.X)))
        if is_on_device(batch.X)
        else batch
    )


def concatenate(batches: Sequence[Batch]) -> Batch:
    stack = scipy.sparse.vstack if scipy.sparse.issparse(batches[0].X) else np.concatenate
    each = [arrays_of(batch) for batch in batches]
    arrays = {name: np.concatenate([own[name] for own in each]) for name in each[0]}
    return _like(batches[0], read_only(stack([batch.X for batch in batches])), arrays)


def gathering(batch: Batch) -> Array | None:
    """The order that puts each group's rows together; None if they are."""
    if (groups := batch.groups) is None:
        return None
    is_back = (np.diff(groups) != 0) & ~np.asarray(batch.heads)[1:]
    return groups.argsort(kind="stable") if is_back.any() else None


def together(batch: Batch) -> Batch:
    """With each group's rows adjacent, as passes need them. `rows` tells where they were."""
    order = gathering(batch)
    return batch if order is None else with_arrays(batch, **{ROWS: batch.rows})[order]


def sequence_ends(batch: Batch) -> Array:
    """Where each sequence begins, and then the number of rows."""
    return cached(
        batch, "ends", lambda rows: np.append(np.flatnonzero(np.asarray(rows.heads)), len(rows))
    )


def by_unit(batch: Batch, values: Array) -> tuple[Array, Array]:
    """The rows' values added within each independent unit, a row or a sequence; and its weight."""
    if batch.heads is None:
        return values, batch.weights
    firsts = sequence_ends(batch)[:-1]
    return np.add.reduceat(values, firsts), batch.weights[firsts]


def split(batch: Batch, count: int) -> list[Batch]:
    """About `count` views of nearly equal size."""
    size = -(-len(batch) // (count * 128)) * 128  # whole blocks for the kernels
    cuts = np.append(np.arange(0, len(batch), size), len(batch))
    if batch.heads is not None:
        cuts = np.unique(sequence_ends(batch)[np.searchsorted(sequence_ends(batch), cuts)])
    return [batch[first:last] for first, last in itertools.pairwise(cuts.tolist())]


def sample(batch: Batch, size: int, rng: np.random.Generator) -> Batch:
    """`size` rows from all over the batch, or the batch itself if it is not much larger."""
    if len(batch) <= 2 * size:
        return batch
    if batch.heads is not None:
        return batch[_stretches(sequence_ends(batch), size, rng, may_cut=batch.groups is None)]
    return batch[choose(len(batch), size, rng)]


def choose(n: int, size: int, rng: np.random.Generator) -> Array:
    """The numbers of a sample's rows, in order."""
    return np.arange(n) if n <= 2 * size else np.sort(rng.choice(n, size, False, shuffle=False))


def portion(batch: Batch, turn: int, turns: int) -> Batch:
    """One of `turns` shares of the rows, each from all over the batch. It may be empty."""
    if batch.heads is not None:
        return batch[(np.cumsum(batch.heads) - 1) % turns == turn]
    run = max(1, len(batch) // (turns * _RUNS))
    positions = np.add.outer(np.arange(turn * run, len(batch), turns * run), np.arange(run)).ravel()
    return batch[positions[positions < len(batch)]]


def _stretches(ends: Array, size: int, rng: np.random.Generator, *, may_cut: bool) -> Array:
    """About `size` rows in whole sequences, or in stretches of the long ones."""
    cuts = (
        ends
        if not may_cut or np.diff(ends).max() <= size // 8
        else np.union1d(ends, np.arange(0, ends[-1], size // 32 + 1))
    )
    order = rng.permutation(len(cuts) - 1)
    count = np.searchsorted(np.diff(cuts)[order].cumsum(), size) + 1
    chosen = np.sort(order[: max(count, 2)])
    return np.concatenate([np.arange(cuts[s], cuts[s + 1]) for s in chosen])
