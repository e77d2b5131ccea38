"""Reads Dask arrays and frames as partitions that stay on the workers of the active client."""

import functools
import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import dask
import numpy as np

from latentia.data.partitioned.partitions import Partitions
from latentia.data.partitioned.source import CarriedColumn, Source
from latentia.data.types import Array

_FAN_IN = 8  # results that one task adds


class DaskPartitions(Partitions):
    """Partitions as Dask tasks. Each keeps its graph, so Dask can recompute it if its worker is lost."""

    is_local = False

    def __init__(self, tasks: Sequence[Any]) -> None:
        self.tasks = list(tasks)

    def map(self, function: Callable[..., Any], *arguments: Sequence[Any]) -> "DaskPartitions":
        shared = dask.delayed(_Call(function), traverse=False)  # sent once, not for each task
        call = dask.delayed(_call)
        return DaskPartitions(
            [call(shared, *inputs) for inputs in zip(self.tasks, *arguments, strict=True)]
        )

    def bundled(self, bundles: Sequence[Sequence[int]]) -> "DaskPartitions":
        return DaskPartitions(
            [dask.delayed(list)([self.tasks[i] for i in bundle]) for bundle in bundles]
        )

    def kept(self) -> "DaskPartitions":
        return DaskPartitions(dask.persist(*self.tasks))

    def run(self) -> list[Any]:
        return list(dask.compute(*self.tasks))

    def total(self, add: Callable[[Any, Any], Any]) -> Any:
        level = self.tasks
        while len(level) > 1:
            bundles = (level[i : i + _FAN_IN] for i in range(0, len(level), _FAN_IN))
            level = [dask.delayed(functools.reduce)(add, bundle) for bundle in bundles]
        return level[0].compute()


class _Call:
    """A wrapper that passes a function as data. Dask would take a bare function for a task."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function


def _call(shared: _Call, *arguments: Any) -> Any:
    return shared.function(*arguments)


class DaskSource(Source):
    """A table whose partitions are made by Dask tasks."""

    def __init__(
        self, partitions: DaskPartitions, sizes: Array | None = None, empty: Any = None
    ) -> None:
        """`empty` is a partition with no rows."""
        self._partitions, self._sizes, self._empty = partitions, sizes, empty

    @property
    def partitions(self) -> DaskPartitions:
        return self._partitions

    @functools.cached_property
    def sizes(self) -> Array:
        return super().sizes if self._sizes is None else self._sizes

    @property
    def known_sizes(self) -> Array | None:
        return self._sizes

    def for_many_passes(self) -> "DaskSource":
        return DaskSource(self._partitions.kept(), self._sizes, self._empty)

    def cut(self, name: str, values: Any, sizes: Array) -> list[Any]:
        if not dask.is_dask_collection(values):
            return [
                dask.delayed(piece, traverse=False) for piece in super().cut(name, values, sizes)
            ]
        array = values.to_dask_array() if hasattr(values, "to_dask_array") else values
        array = array.copy().compute_chunk_sizes() if math.isnan(array.size) else array
        if array.shape[:1] != (sizes.sum(),):
            raise ValueError(
                f"{name} has shape {array.shape}, but the table has {sizes.sum()} rows"
            )
        return list(array.rechunk((tuple(sizes.tolist()), *array.shape[1:])).to_delayed().ravel())

    def collect(self, results: Partitions, sizes: Array | None, like: Array | None) -> Any:
        import dask.array

        assert isinstance(results, DaskPartitions)
        like = self._empty if like is None else like
        lengths = [math.nan] * len(results.tasks) if sizes is None else sizes.tolist()
        blocks = [
            dask.array.from_delayed(task, (length, *like.shape[1:]), meta=like, dtype=like.dtype)
            for task, length in zip(results.tasks, lengths, strict=True)
        ]
        return dask.array.concatenate(blocks, allow_unknown_chunksizes=True)


class DaskFrameSource(DaskSource):
    """The partitions of a Dask frame.

    A shuffle may order a partition's rows differently each time that it is computed, so per-row
    arguments that are Dask series are carried in the frame.
    """

    def __init__(self, frame: Any) -> None:
        self.frame = frame
        self._sizes, self._empty = None, None

    @functools.cached_property
    def _partitions(self) -> DaskPartitions:  # type: ignore[override]
        return DaskPartitions(self.frame.to_delayed())

    def with_carried_arguments(
        self, arguments: Mapping[Hashable, Any]
    ) -> tuple["DaskFrameSource", Mapping[Hashable, Any]]:
        series = {
            key: values
            for key, values in arguments.items()
            if getattr(values, "divisions", None) == self.frame.divisions and values.ndim == 1
        }
        if not series:
            return self, arguments
        names = [f"\0{key}" for key in series]
        meta = _with_columns(empty_like(self.frame), *map(empty_like, series.values()), names=names)
        frame = self.frame.map_partitions(
            _with_columns, *series.values(), names=names, meta=meta, enforce_metadata=False
        )
        carried = dict(zip(series, map(CarriedColumn, names), strict=True))
        return DaskFrameSource(frame), {**arguments, **carried}


def empty_like(collection: Any) -> Any:
    from dask.dataframe.utils import make_meta

    return make_meta(collection)


def _with_columns(partition: Any, *columns: Any, names: list[str]) -> Any:
    return partition.assign(
        **{
            name: in_order_of(partition, column, name[1:]).array
            for name, column in zip(names, columns, strict=True)
        }
    )


def in_order_of(partition: Any, values: Any, name: str) -> Any:
    """Align `values` with a partition: by index if they have the same rows, and otherwise by position."""
    advice = "make it a column of the table"
    if len(values) != len(partition):
        raise ValueError(
            f"a partition of {name} has {len(values)} rows, and the table's {len(partition)}; {advice}"
        )
    if values.index.equals(partition.index) or not values.index.isin(partition.index).all():
        return values
    if not partition.index.is_unique:
        raise ValueError(
            f"{name} cannot be matched with the rows, since their index repeats; {advice}"
        )
    return values.reindex(partition.index)


def from_collection(X: Any) -> DaskSource:
    if X.ndim != 2:
        raise ValueError(f"X must have rows and columns, but it has {X.ndim} dimension(s)")
    if hasattr(X, "columns"):
        return DaskFrameSource(X)
    X = X.rechunk({1: -1})
    sizes = None if math.isnan(X.shape[0]) else np.array(X.chunks[0])
    return DaskSource(
        DaskPartitions(X.to_delayed().ravel().tolist()), sizes, np.empty((0, X.shape[1]), X.dtype)
    )
