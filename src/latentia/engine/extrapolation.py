"""The paths along which SQUAREM extrapolates: in a model's coordinates, or on its raw parameters."""

import math
from typing import Any, Protocol

import numpy as np

from latentia.data.types import Array
from latentia.engine import trees
from latentia.engine.abilities import HasCoordinates

_MARGIN = 0.1  # share of a parameter's distance from a bound that an extrapolation must leave
_MAX_PROBABILITY = 1 + 1e-9  # allows for rounding


class Path(Protocol):
    """The quadratic path that three successive EM iterates define."""

    length: float  # the step length that Varadhan and Roland (2008) call S3; 1 is two plain steps

    def at(self, length: float) -> Any: ...

    def holds(self, params: Any) -> bool:
        """Whether these parameters are inside the model, as far as can be told."""


def _differences(first: Array, second: Array, third: Array) -> tuple[Array, Array]:
    """The first and second differences of three iterates."""
    change = second - first
    return change, third - second - change


class CoordinatePath:
    """A path in the model's unconstrained coordinates."""

    def __init__(self, coordinates: HasCoordinates, *iterates: Any) -> None:
        self._coordinates = coordinates
        self._template = iterates[-1]
        self._first, *later = map(coordinates.to_coordinates, iterates)
        self._change, self._curvature = _differences(self._first, *later)
        self.length = math.sqrt(
            self._change.dot(self._change) / self._curvature.dot(self._curvature)
        )

    def at(self, length: float) -> Any:
        vector = self._first + length * (2 * self._change + length * self._curvature)
        return self._coordinates.from_coordinates(vector, self._template)

    def holds(self, params: Any) -> bool:
        return True


class _Leaf:
    """The path of one array of raw parameters.

    If the iterates stayed above 0, within 0 and 1, or at fixed sums, that is taken as a constraint.
    """

    def __init__(self, *iterates: Any) -> None:
        self.first, second, self.last = (np.asarray(leaf, np.float64) for leaf in iterates)
        self.change, self.curvature = _differences(self.first, second, self.last)
        arrays = self.first, second, self.last
        self.low = 0.0 if all(leaf.min(initial=0) >= 0 for leaf in arrays) else -math.inf
        is_probability = not self.low and all(
            leaf.max(initial=0) <= _MAX_PROBABILITY for leaf in arrays
        )
        self.high = _MAX_PROBABILITY if is_probability else math.inf

    def at(self, length: float) -> Array:
        moved: Array = self.first + length * (2 * self.change + length * self.curvature)
        if self.low:
            return moved
        moved = np.maximum(moved, _MARGIN * self.last)
        for axis in (*range(moved.ndim), None) if moved.ndim else ():
            sums = self.last.sum(axis, keepdims=True)
            if np.abs(self.change.sum(axis)).max() <= 1e-12 * sums.max():
                return np.asarray(moved * (sums / (moved.sum(axis, keepdims=True) + 1e-300)))
        return np.minimum(moved, 1 - _MARGIN * (1 - self.last)) if self.high < math.inf else moved

    def holds(self, leaf: Any) -> bool:
        return bool(self.low <= np.min(leaf, initial=0) and np.max(leaf, initial=0) <= self.high)


class RawPath:
    """A path on the raw parameters of a model that has no coordinates. Only floats are extrapolated."""

    def __init__(self, *iterates: Any) -> None:
        self._template = iterates[-1]
        histories = list(zip(*map(trees.leaves, iterates), strict=True))
        self._leaves = [
            _Leaf(*history) if trees.is_float(history[-1]) else None for history in histories
        ]
        moving = [leaf for leaf in self._leaves if leaf]
        change = sum(np.vdot(leaf.change, leaf.change) for leaf in moving)
        self.length = math.sqrt(
            change / sum(np.vdot(leaf.curvature, leaf.curvature) for leaf in moving)
        )

    def at(self, length: float) -> Any:
        paths = iter(self._leaves)

        def extrapolate(last: Any) -> Any:
            path = next(paths)
            return last if path is None else np.asarray(path.at(length))[()]

        return trees.map_leaves(extrapolate, self._template)

    def holds(self, params: Any) -> bool:
        pairs = zip(self._leaves, trees.leaves(params), strict=True)
        return all(path.holds(leaf) for path, leaf in pairs if path)
