"""The parameters of a `Family` for a block of columns: their shapes, starts and coordinates."""

from typing import Any

import numpy as np

from latentia.data.types import Array
from latentia.families.attributes import BY_COLUMN, Attribute, Range
from latentia.families.custom_family import Family, Values
from latentia.families.numerical_steps import clip_to_range, from_coordinate, to_coordinate
from latentia.families.profile import Profile

_ATTRIBUTE_RANGES = {
    "positive": Range.POSITIVE,
    "scale": Range.POSITIVE,
    "probability": Range.CHANCE,
}


def is_by_column(kind: type[Family], range_name: str) -> bool:
    """Whether a parameter with this range has a value for each column."""
    return not kind.takes_rows or range_name in ("location", "direction")


def attributes_of(kind: type[Family]) -> dict[str, Attribute]:
    return {
        name: Attribute(
            name.replace("_", " "),
            _ATTRIBUTE_RANGES.get(range_name, Range.FREE),
            BY_COLUMN if is_by_column(kind, range_name) else BY_COLUMN[:1],
        )
        for name, range_name in kind.parameters.items()
    }


class Ranges:
    """Converts a family's parameters to unconstrained, scale-free coordinates and back.

    Coordinates are (..., n_densities, size). Each column has a density of its own, or there is one
    for the whole row if the family takes rows.
    """

    def __init__(self, kind: type[Family], profile: Profile) -> None:
        self.kind = kind
        self.range_names = [*kind.parameters.values()]
        d = len(profile.mean)
        self.mean = profile.mean
        self.spread = np.where(profile.spread > 0, profile.spread, 1.0)
        self.shapes = [(d,) if is_by_column(kind, name) else () for name in self.range_names]
        sizes = [d if shape and kind.takes_rows else 1 for shape in self.shapes]
        self.n_densities = 1 if kind.takes_rows else d
        self.size = sum(sizes)
        self._ends = np.cumsum(sizes)
        self.n_free = self.n_densities * self.size - self.range_names.count("direction")

    def default_start(self) -> Any:
        """Return one component's parameters, each in the middle of its range."""
        scale = self.spread.mean() if self.kind.takes_rows else self.spread
        defaults = {"real": 0.0, "location": self.mean, "scale": scale, "probability": 0.5}
        values = (defaults.get(name, 1.0) for name in self.range_names)
        return self.kind.Parameters(*map(np.full, self.shapes, values))

    def replaced(self, p: Any, values: Values) -> Any:
        """Return one component's parameters with some new values, which are kept in their ranges."""
        if unknown := values.keys() - set(p._fields):
            raise ValueError(f"{self.kind.__name__} has no parameter {', '.join(unknown)}")
        new = zip(self.shapes, p._replace(**values), strict=True)
        return self.kind.Parameters(
            *map(clip_to_range, self.range_names, (np.full(*pair, np.float64) for pair in new))
        )

    def coordinates(self, params: Any) -> Array:
        parts = []
        for range_name, shape, value in zip(self.range_names, self.shapes, params, strict=True):
            if range_name == "location":
                value = (value - self.mean) / self.spread
            value = to_coordinate(range_name, value)
            part = value if shape else np.asarray(value)[..., None]
            parts.append(part[..., None, :] if self.kind.takes_rows else part[..., None])
        return np.concatenate(parts, axis=-1)

    def parameters(self, coordinates: Array) -> Any:
        values = []
        parts = np.split(coordinates, self._ends[:-1], axis=-1)
        for range_name, shape, part in zip(self.range_names, self.shapes, parts, strict=True):
            value = part.reshape(*part.shape[:-2], *shape)
            if range_name == "location":
                value = self.mean + self.spread * value
            values.append(from_coordinate(range_name, value))
        return self.kind.Parameters(*values)
