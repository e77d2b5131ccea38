"""Moments and draws for a family that gives only its density, from a grid over the table's range."""

from typing import Any

import numpy as np
import scipy

from latentia.data.types import Array
from latentia.families.custom_family import Family
from latentia.families.profile import Profile

_POINTS = 4096  # intervals in each of the two grids, linear and geometric, that are merged


class Grid:
    """Quadrature points over each column's range, which is all that is known to be in the support."""

    def __init__(self, family: Family, profile: Profile) -> None:
        if family.takes_rows:
            raise ValueError(
                f"{type(family).__name__} takes whole rows, so it needs its own moments and sample"
            )
        self.family = family
        low, high = (profile.low, profile.high + family.is_discrete)
        linear = np.linspace(low, high, _POINTS + 1)
        is_positive = low > 0
        geometric = np.geomspace(
            np.where(is_positive, low, 1.0), np.where(is_positive, high, 1.0), _POINTS + 1
        )
        edges = np.sort(np.vstack([linear, np.where(is_positive, geometric, linear)]), axis=0)
        edges = np.rint(edges) if family.is_discrete else edges
        self.widths = np.diff(edges, axis=0)
        self.points = edges[:-1] + (self.widths // 2 if family.is_discrete else self.widths / 2)

    def probabilities(self, p: Any) -> Array:
        """Return the (points, d) probability of each interval of the grid, normalized in each column."""
        with np.errstate(all="ignore"):
            logs = self.family.log_density(self.family.prepare(self.points), p) + np.log(
                self.widths
            )
        return np.asarray(scipy.special.softmax(np.where(np.isfinite(logs), logs, -1e300), axis=0))

    def moments(self, p: Any) -> tuple[Array, Array]:
        probabilities = self.probabilities(p)
        mean = (probabilities * self.points).sum(axis=0)
        return mean, np.sqrt((probabilities * (self.points - mean) ** 2).sum(axis=0))

    def sample(self, p: Any, n: int, rng: np.random.Generator) -> Array:
        rows = np.column_stack(
            [rng.choice(len(column), n, p=column) for column in self.probabilities(p).T]
        )
        points, widths = (
            np.take_along_axis(values, rows, 0) for values in (self.points, self.widths)
        )
        return (
            points
            if self.family.is_discrete
            else points + widths * rng.uniform(-0.5, 0.5, rows.shape)
        )
