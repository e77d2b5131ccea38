"""Fitted attributes as one vector, and the name of each value in it.

A tree here is arrays in nested dicts and named tuples, as `distributions_` is.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from latentia.data.types import Array

Place = tuple[str, ...]  # the keys and fields that lead to an array


def _branches(tree: Any) -> dict[str, Any]:
    if hasattr(tree, "_asdict"):
        return dict(tree._asdict())
    return tree if isinstance(tree, dict) else {}


def leaves_of(tree: Any, place: Place = ()) -> Iterator[tuple[Place, Array]]:
    if isinstance(tree, np.ndarray):
        yield place, tree
    for name, branch in _branches(tree).items():
        yield from leaves_of(branch, (*place, name))


def flat(tree: Any) -> Array:
    return np.concatenate([leaf.ravel() for _, leaf in leaves_of(tree)])


def rebuilt(like: Any, vector: Array) -> Any:
    """The tree of `like`'s shape that flattens to `vector`."""
    pieces = iter(np.split(vector, np.cumsum([leaf.size for _, leaf in leaves_of(like)])))

    def build(tree: Any) -> Any:
        if isinstance(tree, np.ndarray):
            return next(pieces).reshape(tree.shape)
        built = {name: build(branch) for name, branch in _branches(tree).items()}
        if isinstance(tree, dict):
            return built
        return type(tree)(**built) if built else tree

    return build(like)


def label_of(place: Place, index: tuple[int, ...]) -> str:
    """As it would be typed: dicts and named tuples take turns."""
    steps = [f".{name}" if depth % 2 else f'["{name}"]' for depth, name in enumerate(place[1:])]
    return f"{place[0]}{''.join(steps)}{list(index)}"
