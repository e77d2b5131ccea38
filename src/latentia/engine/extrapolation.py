"""Where SQUAREM leaps: in a model's own coordinates, or with care on its raw parameters."""

import math
from typing import Any, Protocol

import numpy as np

from latentia.data.types import Array
from latentia.engine import trees
from latentia.engine.abilities import HasCoordinates

_NEAREST = 0.1  # of its distance from a limit: as near as one leap takes a parameter


class Path(Protocol):
    """Through three successive iterates."""

    length: float  # of the step that Varadhan and Roland (2008) call S3; 1 is two plain steps

    def at(self, length: float) -> Any: ...

    def holds(self, params: Any) -> bool:
        """Whether these parameters are inside the model, as far as can be told."""


def _differences(first: Array, second: Array, third: Array) -> tuple[Array, Array]:
    change = second - first
    return change, third - second - change


class InCoordinates:
    def __init__(self, coordinates: HasCoordinates, *iterates: Any) -> None:
        self._coordinates = coordinates
        self._like = iterates[-1]
        self._first, *later = map(coordinates.to_coordinates, iterates)
        self._change, self._bend = _differences(self._first, *later)
        self.length = math.sqrt(self._change.dot(self._change) / self._bend.dot(self._bend))

    def at(self, length: float) -> Any:
        vector = self._first + length * (2 * self._change + length * self._bend)
        return self._coordinates.from_coordinates(vector, self._like)

    def holds(self, params: Any) -> bool:
        return True


class _Leaf:
    """An array that has stayed above 0, within 0 and 1, or at fixed sums, may have to."""

    def __init__(self, *iterates: Any) -> None:
        self.first, second, self.last = (np.asarray(leaf, np.float64) for leaf in iterates)
        self.change, self.bend = _differences(self.first, second, self.last)
        each = self.first, second, self.last
        self.low = 0.0 if all(leaf.min(initial=0) >= 0 for leaf in each) else -math.inf
        is_share = not self.low and all(leaf.max(initial=0) <= 1 + 1e-9 for leaf in each)
        self.high = 1 + 1e-9 if is_share else math.inf

    def at(self, length: float) -> Array:
        far: Array = self.first + length * (2 * self.change + length * self.bend)
        if self.low:
            return far
        far = np.maximum(far, _NEAREST * self.last)
        for axis in (*range(far.ndim), None) if far.ndim else ():
            sums = self.last.sum(axis, keepdims=True)
            if np.abs(self.change.sum(axis)).max() <= 1e-12 * sums.max():
                return np.asarray(far * (sums / (far.sum(axis, keepdims=True) + 1e-300)))
        return np.minimum(far, 1 - _NEAREST * (1 - self.last)) if self.high < math.inf else far

    def holds(self, leaf: Any) -> bool:
        return bool(self.low <= np.min(leaf, initial=0) and np.max(leaf, initial=0) <= self.high)


class Raw:
    """Of a model that has not said what its parameters may be. Only floats are extrapolated."""

    def __init__(self, *iterates: Any) -> None:
        self._like = iterates[-1]
        columns = list(zip(*map(trees.leaves, iterates), strict=True))
        self._leaves = [_Leaf(*same) if trees.is_float(same[-1]) else None for same in columns]
        moving = [leaf for leaf in self._leaves if leaf]
        change = sum(np.vdot(leaf.change, leaf.change) for leaf in moving)
        self.length = math.sqrt(change / sum(np.vdot(leaf.bend, leaf.bend) for leaf in moving))

    def at(self, length: float) -> Any:
        own = iter(self._leaves)

        def leap(like: Any) -> Any:
            return like if (leaf := next(own)) is None else np.asarray(leaf.at(length))[()]

        return trees.map_leaves(leap, self._like)

    def holds(self, params: Any) -> bool:
        pairs = zip(self._leaves, trees.leaves(params), strict=True)
        return all(own.holds(leaf) for own, leaf in pairs if own)
