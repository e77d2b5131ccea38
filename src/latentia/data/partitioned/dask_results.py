"""Builds per-row results for a Dask frame, as a series or a frame that can be assigned to it."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any, cast

import dask
import dask.dataframe
import numpy as np
import pandas as pd

from latentia.data.partitioned.aligned import (
    AlignedPartitions,
    flatten,
    is_shared,
    take_carried,
    units_in,
)
from latentia.data.partitioned.dask_source import (
    DaskFrameSource,
    DaskPartitions,
    empty_like,
    in_order_of,
)
from latentia.data.partitioned.source import CarriedColumn
from latentia.data.row_arguments import Arguments, RowArgument
from latentia.data.schema import Schema
from latentia.data.types import Array


def map_rows_of_frame(
    X: Any,
    declared: Sequence[RowArgument],
    arguments: Arguments,
    answer: Callable[[Any, Arguments], Any],
    template: Array | None,
    schema: Schema,
) -> Any:
    """Apply `answer` lazily to each partition of X, and return a Dask series or frame aligned with X.

    `answer` returns an array like the empty array `template`. If that is None, it returns the
    partition with the missing cells of the schema's columns filled.
    """
    empty = empty_like(X)
    types = _filled_types(empty, schema) if template is None else {}

    def with_index(partition: Any, partition_arguments: Arguments) -> Any:
        result = answer(partition, partition_arguments)
        if template is None:
            return result.astype(types)
        return (pd.Series if template.ndim == 1 else pd.DataFrame)(result, index=partition.index)

    meta = with_index(empty, {})
    source, flat = DaskFrameSource(X).with_carried_arguments(flatten(arguments))
    if not units_in(declared, arguments) and all(map(is_shared, flat.values())):
        carried = [values for values in flat.values() if isinstance(values, CarriedColumn)]

        def on_partition(partition: Any) -> Any:
            return with_index(*take_carried(partition, flat, carried))

        return source.frame.map_partitions(on_partition, meta=meta, enforce_metadata=False)
    aligned = AlignedPartitions(DaskFrameSource(X), declared, arguments)
    source = cast(DaskFrameSource, aligned.source)
    results = aligned.map(lambda partition: with_index(partition.native, partition.arguments))
    assert isinstance(results, DaskPartitions)
    tasks = _repartition(
        source.sizes, results, source.sizes if aligned.sizes is None else aligned.sizes, meta
    )
    if template is None or X.known_divisions:
        return dask.dataframe.from_delayed(
            tasks, meta, X.divisions if X.known_divisions else None, verify_meta=False
        )
    # With no divisions, Dask keeps a result beside a frame only if it is made from that frame.
    return X.map_partitions(
        _result_for_partition, dask.delayed(list)(tasks), meta=meta, enforce_metadata=False
    )


def _result_for_partition(partition: Any, results: list[Any], partition_info: Any = None) -> Any:
    return in_order_of(partition, results[partition_info["number"]], "the result")


def _repartition(
    sizes: Array, results: DaskPartitions, result_sizes: Array, empty: Any
) -> list[Any]:
    """Recut the results, which may be cut where sequences end, into partitions of the frame's `sizes`."""
    edges = np.append(0, result_sizes.cumsum())
    tasks = []
    for first, last in itertools.pairwise([0, *sizes.cumsum().tolist()]):
        used = np.flatnonzero((edges[:-1] < last) & (edges[1:] > first))
        skip = first - int(edges[used[0]]) if len(used) else 0
        tasks.append(
            dask.delayed(_slice_results)(
                [results.tasks[i] for i in used] or [empty], skip, last - first
            )
        )
    return tasks


def _slice_results(results: list[Any], skip: int, size: int) -> Any:
    return pd.concat(results).iloc[skip : skip + size]


def _filled_types(empty: Any, schema: Schema) -> dict[Any, Any]:
    """The new dtype of each column that filling changes. A partition with nothing to fill needs it too."""
    by_name = {str(key): key for key in empty.columns}
    keys = [by_name.get(name) for name in schema.names] if schema.named else list(empty.columns)
    types: dict[Any, Any] = {}
    for key, (_, levels) in zip(keys, schema.columns, strict=False):
        kind = empty.dtypes.get(key)
        if isinstance(kind, pd.CategoricalDtype):
            if levels and dask.dataframe.utils.has_known_categories(empty[key]):
                new_levels = [level for level in levels if level not in kind.categories]
                types[key] = pd.CategoricalDtype([*kind.categories, *new_levels], kind.ordered)
        elif (
            not levels and isinstance(kind, pd.api.extensions.ExtensionDtype) and kind.kind in "iub"
        ):
            types[key] = "float64[pyarrow]" if isinstance(kind, pd.ArrowDtype) else "Float64"
    return types
