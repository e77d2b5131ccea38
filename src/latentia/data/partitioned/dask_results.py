"""Answers for the rows of a Dask frame, as a series or a frame that can be assigned to it."""

import itertools
from collections.abc import Callable, Mapping
from numbers import Real
from typing import Any

import dask
import dask.dataframe
import numpy as np
import pandas as pd

from latentia.data.partitioned.aligned import AlignedPartitions
from latentia.data.partitioned.dask_source import (
    DaskFrameSource,
    DaskPartitions,
    empty_like,
    in_order_of,
)
from latentia.data.partitioned.source import CarriedColumn
from latentia.data.schema import Schema
from latentia.data.types import Array


def answers(
    X: Any,
    arguments: Mapping[str, Any],
    answer: Callable[..., Any],
    like: Array | None,
    schema: Schema,
    *,
    is_sequential: bool,
) -> Any:
    """`answer` gives arrays like the empty `like`, or else a part with the schema's cells filled."""
    empty = empty_like(X)
    types = _filled_types(empty, schema) if like is None else {}

    def labelled(part: Any, **own: Any) -> Any:
        found = answer(part, **own)
        if like is None:
            return found.astype(types)
        return (pd.Series if like.ndim == 1 else pd.DataFrame)(found, index=part.index)

    source, carried = DaskFrameSource(X).carrying(arguments)
    meta = labelled(empty)
    if not is_sequential and all(
        isinstance(value, str | Real | None) for value in carried.values()
    ):

        def of_part(part: Any) -> Any:
            own = {
                name: part[value]
                for name, value in carried.items()
                if isinstance(value, CarriedColumn)
            }
            return labelled(
                part.drop(columns=[carried[name] for name in own]), **{**carried, **own}
            )

        return source.frame.map_partitions(of_part, meta=meta, enforce_metadata=False)
    pieces = AlignedPartitions(source, carried, is_sequential=is_sequential)
    results = pieces.map(labelled)
    assert isinstance(results, DaskPartitions)
    parts = _cut_like(
        source.sizes, results, source.sizes if pieces.sizes is None else pieces.sizes, meta
    )
    if like is None or X.known_divisions:
        return dask.dataframe.from_delayed(
            parts, meta, X.divisions if X.known_divisions else None, verify_meta=False
        )
    # With no divisions, Dask keeps a result beside a frame only if it is made from that frame.
    return X.map_partitions(_own_part, dask.delayed(list)(parts), meta=meta, enforce_metadata=False)


def _own_part(part: Any, results: list[Any], partition_info: Any = None) -> Any:
    return in_order_of(part, results[partition_info["number"]], "the result")


def _cut_like(sizes: Array, results: DaskPartitions, own_sizes: Array, empty: Any) -> list[Any]:
    """The results, which may be cut where sequences end, in parts of the frame's sizes."""
    edges = np.append(0, own_sizes.cumsum())
    parts = []
    for first, last in itertools.pairwise([0, *sizes.cumsum().tolist()]):
        used = np.flatnonzero((edges[:-1] < last) & (edges[1:] > first))
        skip = first - int(edges[used[0]]) if len(used) else 0
        parts.append(
            dask.delayed(_stretch)([results.tasks[i] for i in used] or [empty], skip, last - first)
        )
    return parts


def _stretch(results: list[Any], skip: int, size: int) -> Any:
    return pd.concat(results).iloc[skip : skip + size]


def _filled_types(empty: Any, schema: Schema) -> dict[Any, Any]:
    """The types that filling a cell changes. A partition with nothing to fill must have them too."""
    by_name = {str(key): key for key in empty.columns}
    keys = [by_name.get(name) for name in schema.names] if schema.named else list(empty.columns)
    types: dict[Any, Any] = {}
    for key, (_, levels) in zip(keys, schema.columns, strict=False):
        kind = empty.dtypes.get(key)
        if isinstance(kind, pd.CategoricalDtype):
            if levels and dask.dataframe.utils.has_known_categories(empty[key]):
                fresh = [level for level in levels if level not in kind.categories]
                types[key] = pd.CategoricalDtype([*kind.categories, *fresh], kind.ordered)
        elif (
            not levels and isinstance(kind, pd.api.extensions.ExtensionDtype) and kind.kind in "iub"
        ):
            types[key] = "float64[pyarrow]" if isinstance(kind, pd.ArrowDtype) else "Float64"
    return types
