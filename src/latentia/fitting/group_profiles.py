"""The groups of a fit, column by column, whatever the model."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from latentia.data.formatting import number, percent
from latentia.data.schema import Level
from latentia.data.types import Array

_NOTABLE = 0.5  # deviations between a group and the other rows; less is not worth a mention
_EXTREME = 2.0  # deviations from the average, beyond which a mean is "very" high or low
_RARE = 0.05  # the least variance of a level, or every rare one would seem to matter most
_MARKED = 200  # columns that are searched for what sets a group apart


class ColumnProfile(NamedTuple):
    """One column in each group: (k,) means of a number, or (k, levels) shares of a category."""

    name: str
    position: int  # in the schema
    values: Array
    deviations: Array | None  # within the groups, if the model has them
    levels: tuple[Level, ...] | None
    spread: float  # the unit of a difference between groups: the deviation over the whole table
    kind: str  # its family, or the metric of k-means
    explained: float = 0.0  # the share of the column's variation that lies between the groups

    @property
    def is_relative(self) -> bool:
        """A direction has no units: `spread` and `explained` only compare the columns."""
        return self.kind == "cosine"

    def pooled(self, parts: Array) -> "ColumnProfile":
        """In wider groups. A line of `parts` has the present ones' shares of one of those."""
        means = parts @ self.values
        if self.deviations is None:
            return self._replace(values=means)
        variances = parts * (self.deviations**2 + (self.values - means[:, None]) ** 2)
        return self._replace(values=means, deviations=np.sqrt(variances.sum(axis=1)))


class Distinction(NamedTuple):
    """How a group differs from the other rows in one column."""

    size: float  # in deviations
    words: str
    value: str


class Ellipsoids(NamedTuple):
    """Those that hold 95% of each group, in a block of correlated columns."""

    positions: Array  # in the schema
    centres: Array  # (k, d)
    matrices: Array  # (k, d, d), or (k, d) if diagonal
    squared_radii: Array  # (k,)


@dataclass(frozen=True)
class Groups:
    shares: Array  # of all the rows; outliers have the rest
    profiles: Sequence[ColumnProfile] = ()
    ellipsoids: Sequence[Ellipsoids] = ()

    def __post_init__(self) -> None:
        object.__setattr__(self, "profiles", _explain(self.profiles, self.weights))

    @functools.cached_property
    def weights(self) -> Array:
        return np.asarray(self.shares / self.shares.sum())

    @functools.cached_property
    def ranked(self) -> list[ColumnProfile]:
        """The columns that differ most between the groups come first."""
        return sorted(self.profiles, key=lambda trait: -trait.explained)

    @property
    def numeric(self) -> list[ColumnProfile]:
        return [trait for trait in self.ranked if trait.levels is None and trait.spread]

    def telling(self, most: int) -> list[ColumnProfile]:
        """The columns that differ most, in the table's order."""
        return sorted(self.ranked[:most], key=lambda trait: trait.position)

    def gaps(self, trait: ColumnProfile) -> Array:
        """The trait's values, in deviations from the average row."""
        average = self.weights @ trait.values
        if trait.levels is None:
            return np.asarray((trait.values - average) / (trait.spread or np.inf))
        variances = np.maximum(average * (1 - average), _RARE)
        return np.asarray((trait.values - average) / np.sqrt(variances))

    def marks(self, j: int, most: int = 3) -> list[Distinction]:
        """What sets group j apart, strongest first."""
        found = sorted((self._mark(trait, j) for trait in self.ranked[:_MARKED]), reverse=True)
        return [mark for mark in found[:most] if mark.size > _NOTABLE]

    def _mark(self, trait: ColumnProfile, j: int) -> Distinction:
        """A large group is close to the average however unlike the others it is."""
        gap = self.gaps(trait)[j]
        others = max(1 - self.weights[j], 1e-9)
        if trait.levels is not None:
            words = f"{trait.name} = {trait.levels[gap.argmax()]}"
            return Distinction(gap.max() / others, words, percent(trait.values[j, gap.argmax()]))
        degree = "very " if abs(gap) > _EXTREME and not trait.is_relative else ""
        words = f"{degree}{'high' if gap > 0 else 'low'} {trait.name}"
        size = gap if trait.is_relative else abs(gap)  # a topic is known by the words that it has
        return Distinction(size / others, words, number(trait.values[j], trait.spread))


def _explain(traits: Sequence[ColumnProfile], weights: Array) -> list[ColumnProfile]:
    """With `explained` filled in. For a category it is Goodman and Kruskal's tau."""

    def between(trait: ColumnProfile) -> float:
        return float(np.sum(weights @ (trait.values - weights @ trait.values) ** 2))

    widest = max((between(trait) for trait in traits if trait.is_relative), default=0.0)
    found = []
    for trait in traits:
        spread = np.sqrt(widest) if trait.is_relative else trait.spread
        total = spread**2 if trait.levels is None else 1 - ((weights @ trait.values) ** 2).sum()
        explained = min(1.0, between(trait) / total) if total > 0 else 0.0
        found.append(trait._replace(spread=float(spread), explained=explained))
    return found
