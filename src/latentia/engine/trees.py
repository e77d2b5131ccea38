"""Operations on trees: arrays, or nested tuples, lists, dicts and dataclasses of arrays.

Parameters and statistics are such trees.
"""

import copy
import dataclasses
import operator
from collections.abc import Callable, Iterator
from numbers import Number
from typing import Any

import numpy as np

from latentia.data.types import Array


def _branches(tree: Any) -> dict[Any, Any] | None:
    """A node's children by name or position, or None for a leaf. A dict's keys are sorted."""
    if isinstance(tree, tuple | list):
        return dict(zip(getattr(tree, "_fields", range(len(tree))), tree, strict=True))
    if isinstance(tree, dict):
        return {key: tree[key] for key in sorted(tree, key=repr)}
    if dataclasses.is_dataclass(tree):
        return {field.name: getattr(tree, field.name) for field in dataclasses.fields(tree)}
    return None


def map_leaves(function: Callable[..., Any], *trees: Any) -> Any:
    """Apply a function to the matching leaves of trees of one structure, and return a new tree."""
    first = trees[0]
    if first is None:
        return None
    if isinstance(first, np.ndarray | float):
        return function(*trees)
    if isinstance(first, tuple | list):
        branches = [map_leaves(function, *matching) for matching in zip(*trees, strict=True)]
        return type(first)(*branches) if hasattr(first, "_fields") else type(first)(branches)
    if isinstance(first, dict):
        return _map_dicts(function, trees)
    if (fields := _branches(first)) is None:
        return function(*trees)
    mapped = copy.copy(first)
    for name in fields:
        object.__setattr__(mapped, name, map_leaves(function, *(getattr(t, name) for t in trees)))
    return mapped


def _map_dicts(function: Callable[..., Any], trees: tuple[Any, ...]) -> Any:
    """Map over dicts. A key that one of them lacks stands for zeros, as in a dict of counts."""
    mapped = copy.copy(trees[0])
    union = {key: tree[key] for tree in trees for key in tree}
    for key, template in (_branches(union) or {}).items():
        matching = (tree[key] if key in tree else map_leaves(_zero, template) for tree in trees)
        mapped[key] = map_leaves(function, *matching)
    return mapped


def _zero(leaf: Any) -> Any:
    return leaf * 0


def add(first: Any, second: Any) -> Any:
    return map_leaves(operator.add, first, second)


def interpolate(start: Any, end: Any, fraction: float) -> Any:
    """The linear interpolation between two trees."""
    return map_leaves(lambda old, new: old + fraction * (new - old), start, end)


def is_numeric(leaf: Any) -> bool:
    return isinstance(leaf, np.ndarray | Number) and np.asarray(leaf).dtype.kind in "biuf"


def is_float(leaf: Any) -> bool:
    return is_numeric(leaf) and np.asarray(leaf).dtype.kind == "f"


def named_leaves(tree: Any, name: str = "") -> Iterator[tuple[str, Any]]:
    """Each leaf with its path, as Python would spell it after `name`."""
    branches = None if isinstance(tree, np.ndarray) else _branches(tree)
    if branches is None:
        yield from () if tree is None else [(name, tree)]
        return
    for key, branch in branches.items():
        is_field = isinstance(key, str) and not isinstance(tree, dict)
        yield from named_leaves(branch, f"{name}.{key}" if is_field else f"{name}[{key!r}]")


def leaves(tree: Any) -> list[Any]:
    if isinstance(tree, np.ndarray) or (branches := _branches(tree)) is None:
        return [] if tree is None else [tree]
    return [leaf for branch in branches.values() for leaf in leaves(branch)]


def flatten(tree: Any) -> Array:
    return np.concatenate([np.ravel(leaf) for leaf in leaves(tree)], dtype=np.float64)


def unflatten(vector: Array, template: Any) -> Any:
    """The tree with the structure and shapes of `template` that flattens to `vector`."""
    ends = np.cumsum([np.size(leaf) for leaf in leaves(template)])
    pieces = iter(np.split(vector, ends[:-1]))
    return map_leaves(lambda leaf: next(pieces).reshape(np.shape(leaf))[()], template)
