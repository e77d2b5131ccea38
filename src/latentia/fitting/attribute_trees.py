"""Walks nested fitted attributes, flattens them to one vector, and names each value.

A tree here is arrays in nested dicts and named tuples, as `distributions_` is.
"""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeAlias

import numpy as np

from latentia.data.types import Array

Tree: TypeAlias = Any  # families' named tuples have no common type
Path = tuple[str, ...]  # the keys and fields that lead to an array


def branches(tree: Tree) -> Mapping[str, Tree]:
    """The children of a dict or a named tuple, by name. A leaf has none."""
    if hasattr(tree, "_asdict"):
        return dict(tree._asdict())
    return tree if isinstance(tree, Mapping) else {}


def leaves_of(tree: Tree, path: Path = ()) -> Iterator[tuple[Path, Array]]:
    if isinstance(tree, np.ndarray):
        yield path, tree
    for name, branch in branches(tree).items():
        yield from leaves_of(branch, (*path, name))


def to_vector(tree: Tree) -> Array:
    return np.concatenate([leaf.ravel() for _, leaf in leaves_of(tree)])


def from_vector(template: Tree, vector: Array) -> Tree:
    """The tree of `template`'s shape that flattens to `vector`."""
    pieces = iter(np.split(vector, np.cumsum([leaf.size for _, leaf in leaves_of(template)])))

    return map_arrays(lambda _, leaf: next(pieces).reshape(leaf.shape), template)


def map_arrays(function: Callable[[Path, Array], Array], tree: Tree, path: Path = ()) -> Tree:
    """A copy of the tree with each array replaced by `function(path, array)`."""
    if isinstance(tree, np.ndarray):
        return function(path, tree)
    children = {
        name: map_arrays(function, branch, (*path, name)) for name, branch in branches(tree).items()
    }
    if isinstance(tree, dict):
        return children
    return type(tree)(**children) if children else tree


def label_of(path: Path, index: tuple[int, ...] = ()) -> str:
    """The Python expression for a path and an index. Keys and fields alternate along the path."""
    steps = [f".{name}" if depth % 2 else f'["{name}"]' for depth, name in enumerate(path[1:])]
    return f"{path[0]}{''.join(steps)}{list(index) or ''}"
