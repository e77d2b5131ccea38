"""Dask arrays and frames, as parts that stay on the workers of whatever client is active."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import dask
import numpy as np

from latentia.data.parts import Parts
from latentia.data.sources import Source
from latentia.data.types import Array

_FAN_IN = 8  # results that one task adds


class Tasks(Parts):
    """Each part keeps its recipe, so Dask can make it again if its worker is lost."""

    is_local = False

    def __init__(self, tasks: Sequence[Any]) -> None:
        self.tasks = list(tasks)

    def map(self, function: Callable[..., Any], *arguments: Sequence[Any]) -> "Tasks":
        shared = dask.delayed(_Call(function), traverse=False)  # sent once, not once a part
        call = dask.delayed(_call)
        return Tasks([call(shared, *own) for own in zip(self.tasks, *arguments, strict=True)])

    def grouped(self, groups: Sequence[Sequence[int]]) -> "Tasks":
        return Tasks([dask.delayed(list)([self.tasks[i] for i in group]) for group in groups])

    def kept(self) -> "Tasks":
        return Tasks(dask.persist(*self.tasks))

    def run(self) -> list[Any]:
        return list(dask.compute(*self.tasks))

    def total(self, add: Callable[[Any, Any], Any]) -> Any:
        level = self.tasks
        while len(level) > 1:
            groups = (level[i : i + _FAN_IN] for i in range(0, len(level), _FAN_IN))
            level = [dask.delayed(functools.reduce)(add, group) for group in groups]
        return level[0].compute()


class _Call:
    """A function as data: Dask would take a bare one for a task."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function


def _call(shared: _Call, *arguments: Any) -> Any:
    return shared.function(*arguments)


class Remote(Source):
    """Tables that tasks make."""

    def __init__(self, parts: Tasks, sizes: Array | None = None, empty: Any = None) -> None:
        """`empty` is a part with no rows."""
        self._parts, self._sizes, self._empty = parts, sizes, empty

    @property
    def parts(self) -> Tasks:
        return self._parts

    @functools.cached_property
    def sizes(self) -> Array:
        return super().sizes if self._sizes is None else self._sizes

    @property
    def known_sizes(self) -> Array | None:
        return self._sizes

    def for_many_passes(self) -> "Remote":
        return Remote(self._parts.kept(), self._sizes, self._empty)

    def cut(self, name: str, values: Any, sizes: Array) -> list[Any]:
        if not dask.is_dask_collection(values):
            return [dask.delayed(own, traverse=False) for own in super().cut(name, values, sizes)]
        array = values.to_dask_array() if hasattr(values, "to_dask_array") else values
        array = array.copy().compute_chunk_sizes() if math.isnan(array.size) else array
        if array.shape != (sizes.sum(),):
            raise ValueError(
                f"{name} has shape {array.shape}, but the table has {sizes.sum()} rows"
            )
        return list(array.rechunk((tuple(sizes.tolist()),)).to_delayed())

    def collect(self, results: Parts, sizes: Array | None, like: Array | None) -> Any:
        import dask.array

        assert isinstance(results, Tasks)
        if like is None and hasattr(self._empty, "columns"):
            import dask.dataframe

            return dask.dataframe.from_delayed(results.tasks, self._empty, verify_meta=False)
        like = self._empty if like is None else like
        lengths = [math.nan] * len(results.tasks) if sizes is None else sizes.tolist()
        blocks = [
            dask.array.from_delayed(task, (length, *like.shape[1:]), meta=like, dtype=like.dtype)
            for task, length in zip(results.tasks, lengths, strict=True)
        ]
        return dask.array.concatenate(blocks, allow_unknown_chunksizes=True)


def from_collection(X: Any) -> Remote:
    if X.ndim != 2:
        raise ValueError(f"X must have rows and columns, but it has {X.ndim} dimension(s)")
    if hasattr(X, "columns"):
        from dask.dataframe.utils import make_meta

        return Remote(Tasks(X.to_delayed()), empty=make_meta(X))
    X = X.rechunk({1: -1})
    sizes = None if math.isnan(X.shape[0]) else np.array(X.chunks[0])
    return Remote(Tasks(X.to_delayed().ravel().tolist()), sizes, np.empty((0, X.shape[1]), X.dtype))
