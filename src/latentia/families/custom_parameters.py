"""The parameters of a `Family` for a block of columns: their shapes, starts and coordinates."""

from typing import Any

import numpy as np

from latentia.data.types import Array
from latentia.families.attributes import BY_COLUMN, Attribute, Range
from latentia.families.custom_family import Family, Values
from latentia.families.profile import Profile

_WITHIN = {"positive": Range.POSITIVE, "scale": Range.POSITIVE, "probability": Range.CHANCE}
_FARTHEST = 300.0  # of a logarithm


def is_by_column(kind: type[Family], within: str) -> bool:
    return not kind.takes_rows or within in ("location", "direction")


def attributes_of(kind: type[Family]) -> dict[str, Attribute]:
    return {
        name: Attribute(
            name.replace("_", " "),
            _WITHIN.get(within, Range.FREE),
            BY_COLUMN[: 1 + is_by_column(kind, within)],
        )
        for name, within in kind.parameters.items()
    }


class Ranges:
    """Coordinates are unit-free and unconstrained: (..., units, size), where a unit is a column,
    or the whole row. A probability is a squared sine, so that one on its way to 0 does not run off."""

    def __init__(self, kind: type[Family], profile: Profile) -> None:
        self.kind = kind
        self.within = [*kind.parameters.values()]
        d = len(profile.mean)
        self.mean = profile.mean
        self.spread = np.where(profile.spread > 0, profile.spread, 1.0)
        self.shapes = [(d,) if is_by_column(kind, own) else () for own in self.within]
        sizes = [d if shape and kind.takes_rows else 1 for shape in self.shapes]
        self.n_units = 1 if kind.takes_rows else d
        self.size = sum(sizes)
        self._ends = np.cumsum(sizes)
        self.n_free = self.n_units * self.size - self.within.count("direction")

    def middle(self) -> Any:
        scale = self.spread.mean() if self.kind.takes_rows else self.spread
        usual = {"real": 0.0, "location": self.mean, "scale": scale, "probability": 0.5}
        values = (usual.get(own, 1.0) for own in self.within)
        return self.kind.Parameters(*map(np.full, self.shapes, values))

    def replaced(self, p: Any, values: Values) -> Any:
        """One component's parameters with some new values, which are kept in their ranges."""
        if strange := values.keys() - set(p._fields):
            raise ValueError(f"{self.kind.__name__} has no parameter {', '.join(strange)}")
        new = zip(self.shapes, p._replace(**values), strict=True)
        return self.kind.Parameters(
            *map(_kept, self.within, (np.full(*pair, np.float64) for pair in new))
        )

    def coordinates(self, params: Any) -> Array:
        parts = []
        for within, shape, value in zip(self.within, self.shapes, params, strict=True):
            if within == "location":
                value = (value - self.mean) / self.spread
            elif within == "probability":
                value = np.arcsin(np.sqrt(value))
            elif within in ("positive", "scale"):
                value = np.log(value)
            own = value if shape else np.asarray(value)[..., None]
            parts.append(own[..., None, :] if self.kind.takes_rows else own[..., None])
        return np.concatenate(parts, axis=-1)

    def parameters(self, coordinates: Array) -> Any:
        values = []
        parts = np.split(coordinates, self._ends[:-1], axis=-1)
        for within, shape, part in zip(self.within, self.shapes, parts, strict=True):
            value = part.reshape(*part.shape[:-2], *shape)
            if within == "location":
                value = self.mean + self.spread * value
            elif within == "probability":
                value = np.sin(value) ** 2
            elif within in ("positive", "scale"):
                value = np.exp(np.clip(value, -_FARTHEST, _FARTHEST))
            values.append(_kept(within, value))
        return self.kind.Parameters(*values)


def _kept(within: str, value: Array) -> Array:
    if within == "direction":
        value = value + 1e-100 * ~value.any(axis=-1, keepdims=True)
        return np.asarray(value / np.linalg.norm(value, axis=-1, keepdims=True))
    if within == "probability":
        return np.clip(value, 1e-300, 1 - 1e-16)
    return np.maximum(value, 1e-300) if within in ("positive", "scale") else value
