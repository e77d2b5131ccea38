"""Parameters and statistics are arrays, or nested (named) tuples of arrays."""

from collections.abc import Callable
from numbers import Number
from typing import Any

import numpy as np

from latentia.data.types import Array


def map_leaves(function: Callable[..., Any], *trees: Any) -> Any:
    first = trees[0]
    if first is None:
        return None
    if not isinstance(first, tuple):
        return function(*trees)
    branches = [map_leaves(function, *same) for same in zip(*trees, strict=True)]
    return type(first)(*branches) if hasattr(first, "_fields") else tuple(branches)


def add(first: Any, second: Any) -> Any:
    return map_leaves(_add, first, second)


def _add(first: Any, second: Any) -> Any:
    if isinstance(first, list | dict):  # lists would be joined, not added
        raise TypeError(f"statistics must be arrays or a tuple, not {type(first).__name__}")
    return first + second


def is_numeric(leaf: Any) -> bool:
    return isinstance(leaf, np.ndarray | Number) and np.asarray(leaf).dtype.kind in "biuf"


def leaves(tree: Any) -> list[Any]:
    if isinstance(tree, tuple):
        return [leaf for branch in tree for leaf in leaves(branch)]
    return [] if tree is None else [tree]


def flatten(tree: Any) -> Array:
    return np.concatenate([np.ravel(leaf) for leaf in leaves(tree)], dtype=np.float64)


def unflatten(vector: Array, like: Any) -> Any:
    """The tree of `like`'s shape that flattens to `vector`."""
    ends = np.cumsum([np.size(leaf) for leaf in leaves(like)])
    pieces = iter(np.split(vector, ends[:-1]))
    return map_leaves(lambda leaf: next(pieces).reshape(np.shape(leaf))[()], like)
