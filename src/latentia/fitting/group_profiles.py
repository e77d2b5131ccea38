"""Describes the groups of any fit column by column, and finds what sets each group apart."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from latentia.data.formatting import number, percent
from latentia.data.schema import Level
from latentia.data.types import Array

_NOTABLE = 0.5  # standard deviations from the other rows; less is not worth a mention
_EXTREME = 2.0  # standard deviations from the average, beyond which a mean is "very" high or low
_MIN_LEVEL_VARIANCE = 0.05  # without a floor, every rare level would seem to matter most
_MAX_SEARCHED_COLUMNS = 200  # when looking for what sets a group apart


class ColumnProfile(NamedTuple):
    """One column in each group: (k,) means of a number, or (k, levels) shares of a category."""

    name: str
    position: int  # in the schema
    values: Array
    deviations: Array | None  # standard deviations within the groups, if the model has them
    levels: tuple[Level, ...] | None
    spread: float  # the whole table's standard deviation, which scales a difference between groups
    kind: str  # its family, or the metric of k-means
    explained: float = 0.0  # the share of the column's variation that lies between the groups

    @property
    def is_relative(self) -> bool:
        """Whether the column is part of a direction, so `spread` and `explained` only compare columns."""
        return self.kind == "cosine"

    def pooled(self, shares: Array) -> "ColumnProfile":
        """The profile of merged groups. `shares[i, j]` is present group j's share of merged group i."""
        means = shares @ self.values
        if self.deviations is None:
            return self._replace(values=means)
        variances = shares * (self.deviations**2 + (self.values - means[:, None]) ** 2)
        return self._replace(values=means, deviations=np.sqrt(variances.sum(axis=1)))


class Distinction(NamedTuple):
    """How a group differs from the other rows in one column."""

    size: float  # in standard deviations
    words: str
    value: str


class Ellipsoids(NamedTuple):
    """The ellipsoids that hold 95% of each group, in one block of correlated columns."""

    positions: Array  # in the schema
    centres: Array  # (k, d)
    matrices: Array  # (k, d, d), or (k, d) if diagonal
    squared_radii: Array  # (k,)


@dataclass(frozen=True)
class Groups:
    """The shares of a fit's groups, and their profiles in each column."""

    shares: Array  # of all the rows; outliers have the rest
    profiles: Sequence[ColumnProfile] = ()
    ellipsoids: Sequence[Ellipsoids] = ()

    def __post_init__(self) -> None:
        object.__setattr__(self, "profiles", _with_explained(self.profiles, self.weights))

    @functools.cached_property
    def weights(self) -> Array:
        return np.asarray(self.shares / self.shares.sum())

    @functools.cached_property
    def ranked(self) -> list[ColumnProfile]:
        """The columns' profiles, with those that differ most between the groups first."""
        return sorted(self.profiles, key=lambda profile: -profile.explained)

    @property
    def numeric(self) -> list[ColumnProfile]:
        return [profile for profile in self.ranked if profile.levels is None and profile.spread]

    def most_distinctive(self, most: int) -> list[ColumnProfile]:
        """Up to `most` of the columns that differ most between the groups, in the table's order."""
        return sorted(self.ranked[:most], key=lambda profile: profile.position)

    def standardized_differences(self, profile: ColumnProfile) -> Array:
        """Each group's value in a column, in standard deviations from the average row."""
        average = self.weights @ profile.values
        if profile.levels is None:
            return np.asarray((profile.values - average) / (profile.spread or np.inf))
        variances = np.maximum(average * (1 - average), _MIN_LEVEL_VARIANCE)
        return np.asarray((profile.values - average) / np.sqrt(variances))

    def distinctions(self, j: int, most: int = 3) -> list[Distinction]:
        """Up to `most` of the differences that set group j apart, strongest first."""
        distinctions = sorted(
            (self._distinction(profile, j) for profile in self.ranked[:_MAX_SEARCHED_COLUMNS]),
            reverse=True,
        )
        return [distinction for distinction in distinctions[:most] if distinction.size > _NOTABLE]

    def _distinction(self, profile: ColumnProfile, j: int) -> Distinction:
        """How group j differs from the other rows in one column.

        It is not compared with the average, to which a large group is close however distinct it is.
        """
        gap = self.standardized_differences(profile)[j]
        others_share = max(1 - self.weights[j], 1e-9)
        if profile.levels is not None:
            words = f"{profile.name} = {profile.levels[gap.argmax()]}"
            return Distinction(
                gap.max() / others_share, words, percent(profile.values[j, gap.argmax()])
            )
        degree = "very " if abs(gap) > _EXTREME and not profile.is_relative else ""
        words = f"{degree}{'high' if gap > 0 else 'low'} {profile.name}"
        size = gap if profile.is_relative else abs(gap)  # a topic is known by the words that it has
        return Distinction(size / others_share, words, number(profile.values[j], profile.spread))


def _with_explained(profiles: Sequence[ColumnProfile], weights: Array) -> list[ColumnProfile]:
    """The profiles with `explained` filled in. For a category it is Goodman and Kruskal's tau."""

    def between_variance(profile: ColumnProfile) -> float:
        return float(np.sum(weights @ (profile.values - weights @ profile.values) ** 2))

    largest_variance = max(
        (between_variance(profile) for profile in profiles if profile.is_relative), default=0.0
    )
    completed = []
    for profile in profiles:
        spread = np.sqrt(largest_variance) if profile.is_relative else profile.spread
        total = spread**2 if profile.levels is None else 1 - ((weights @ profile.values) ** 2).sum()
        explained = min(1.0, between_variance(profile) / total) if total > 0 else 0.0
        completed.append(profile._replace(spread=float(spread), explained=explained))
    return completed
