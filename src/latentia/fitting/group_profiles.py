"""Describes the groups of any fit column by column, and finds what sets each group apart."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from latentia.data.formatting import number, percent
from latentia.data.schema import Level
from latentia.data.types import Array
from latentia.fitting.column_families import AMOUNT
from latentia.fitting.layout import Layout
from latentia.fitting.row_figures import RowFigures, measured_columns

_NOTABLE = 0.5  # standard deviations from the other rows; less is not worth a mention
_EXTREME = 2.0  # standard deviations from the average, beyond which a mean is "very" high or low
_MIN_LEVEL_VARIANCE = 0.05  # without a floor, every rare level would seem to matter most
_SLIGHT = 0.01  # a share of a column's variation that is not worth its levels' lines
_MOST_DISTINCTIONS = 3  # columns that describe one group
_MAX_SEARCHED_COLUMNS = 200  # when looking for what sets a group apart


class ColumnProfile(NamedTuple):
    """One column in each group: (k,) means of a number, or (k, levels) shares of a category."""

    name: str
    position: int  # in the schema
    values: Array
    deviations: Array | None  # standard deviations within the groups, if they are known
    levels: tuple[Level, ...] | None
    spread: float  # the whole table's standard deviation, which scales a difference between groups
    kind: str  # its family, or the metric of k-means
    explained: float = math.nan  # the share of the column's variation that lies between the groups
    rows: RowFigures | None = None  # this column's part of them, if `values` are the rows' own
    scores: Array | None = None  # of each level, if the levels are answers on a scale
    answers: "ColumnProfile | None" = None  # the levels' shares, if `values` are mean scores

    @property
    def is_relative(self) -> bool:
        """Whether the column is part of a direction, so that `spread` only compares columns."""
        return self.kind == "cosine"

    @property
    def has_medians(self) -> bool:
        """Whether `values` are the medians of an amount."""
        return self.kind == AMOUNT and self.rows is not None

    def pooled(self, shares: Array) -> "ColumnProfile":
        """The profile of merged groups. `shares[i, j]` is present group j's share of merged group i."""
        means = shares @ self.values
        if self.deviations is None:
            return self._replace(values=means)
        variances = shares * (self.deviations**2 + (self.values - means[:, None]) ** 2)
        return self._replace(values=means, deviations=np.sqrt(variances.sum(axis=1)))

    def with_all_rows(self, weights: Array) -> "ColumnProfile":
        """The profile with one more group at the end, which is all the rows."""
        if self.rows is None or self.is_relative:
            return self.pooled(np.vstack([np.eye(len(weights)), weights]))
        values = self.rows.medians if self.has_medians else self.rows.means
        return self._replace(values=values, deviations=self.rows.deviations)

    def text(self, j: int) -> str:
        """Group j's value of a number, to as many digits as matter."""
        scale = (self.values[j] or self.spread) if self.has_medians else self.spread
        return number(self.values[j], scale) if self.values[j] or not self.has_medians else "0"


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
    shifts: Array | None = None  # (d,): s for a column that is log(x + s), and NaN for any other


@dataclass(frozen=True)
class Groups:
    """The shares of a fit's groups, and their profiles in each column."""

    shares: Array  # of all the rows; outliers have the rest
    profiles: Sequence[ColumnProfile] = ()
    ellipsoids: Sequence[Ellipsoids] = ()

    def __post_init__(self) -> None:
        object.__setattr__(
            self, "profiles", [_completed(profile, self.weights) for profile in self.profiles]
        )
        lengths = [_between(p, self.weights) for p in self.profiles if p.is_relative]
        if lengths:
            spread = float(np.sqrt(max(lengths)))
            scaled = [p._replace(spread=spread) if p.is_relative else p for p in self.profiles]
            object.__setattr__(self, "profiles", scaled)

    @functools.cached_property
    def weights(self) -> Array:
        return np.asarray(self.shares / self.shares.sum())

    @functools.cached_property
    def ranked(self) -> list[ColumnProfile]:
        """The columns' profiles, with those that differ most between the groups first."""
        explained = [profile.explained for profile in self.profiles if profile.is_relative]
        most = max(np.nan_to_num(explained, nan=1.0), default=0.0)

        def importance(profile: ColumnProfile) -> float:
            if (
                profile.is_relative and profile.spread
            ):  # a rare word says little, however sure it is
                return float(most * _between(profile, self.weights) / profile.spread**2)
            return float(np.nan_to_num(profile.explained))

        return sorted(self.profiles, key=importance, reverse=True)

    @property
    def numeric(self) -> list[ColumnProfile]:
        return [
            profile for profile in self.ranked if profile.kind != "categorical" and profile.spread
        ]

    def most_distinctive(self, most: int) -> list[ColumnProfile]:
        """Up to `most` of the columns that differ most between the groups, in the table's order."""
        return sorted(self.ranked[:most], key=lambda profile: profile.position)

    def standardized_differences(self, profile: ColumnProfile) -> Array:
        """Each group's value in a column, in standard deviations from the average row."""
        if profile.rows and not profile.is_relative:
            return profile.rows.gaps[:-1]
        average = self.weights @ profile.values
        if profile.levels is None:
            return np.asarray((profile.values - average) / (profile.spread or np.inf))
        variances = np.maximum(average * (1 - average), _MIN_LEVEL_VARIANCE)
        return np.asarray((profile.values - average) / np.sqrt(variances))

    def distinctions(self, names: Sequence[str]) -> list[list[Distinction]]:
        """What sets each of the first groups apart, strongest first. `names` are their titles.

        Groups that would be described alike are also told apart from each other.
        """
        searched = self.ranked[:_MAX_SEARCHED_COLUMNS]
        lists = []
        alike: dict[frozenset[str], list[int]] = {}
        for j in range(len(names)):
            strongest = sorted(
                (self._distinction(profile, j) for profile in searched), reverse=True
            )
            lists.append([one for one in strongest[:_MOST_DISTINCTIONS] if one.size > _NOTABLE])
            alike.setdefault(frozenset(one.words for one in lists[j]), []).append(j)
        for members in alike.values():
            for j, other in zip(members, np.roll(members, 1), strict=True):
                if j != other and searched:
                    contrast = max(self._contrast(profile, j, other) for profile in searched)
                    lists[j].append(
                        contrast._replace(words=f"{contrast.words} than {names[other]}")
                    )
        return lists

    def _contrast(self, profile: ColumnProfile, j: int, other: int) -> Distinction:
        """How group j differs from one other group in one column."""
        gaps = self.standardized_differences(profile)
        gap = gaps[j] - gaps[other]
        if profile.levels is None:
            words = f"{'higher' if gap > 0 else 'lower'} {profile.name}"
            return Distinction(abs(gap), words, profile.text(j))
        words = f"{profile.name} = {profile.levels[gap.argmax()]} more often"
        return Distinction(gap.max(), words, percent(profile.values[j, gap.argmax()]))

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
        return Distinction(size / others_share, words, profile.text(j))


def _between(profile: ColumnProfile, weights: Array) -> float:
    """The variance between the groups, summed over any levels."""
    return float(np.sum(weights @ (profile.values - weights @ profile.values) ** 2))


def _completed(profile: ColumnProfile, weights: Array) -> ColumnProfile:
    """The profile with `explained` filled in, which for a category is Goodman and Kruskal's tau.

    Answers on a scale become mean scores, unless those hide how the groups differ, as they do for codes.
    """
    profile = profile.answers or profile
    if profile.rows or profile.is_relative:
        return profile._replace(
            explained=float(profile.rows.explained) if profile.rows else math.nan
        )
    average = weights @ profile.values
    total = profile.spread**2 if profile.levels is None else 1 - (average**2).sum()
    explained = min(1.0, _between(profile, weights) / total) if total > 0 else 0.0
    profile = profile._replace(explained=explained)
    if (scores := profile.scores) is None:
        return profile
    spread = float(np.sqrt(average @ (scores - average @ scores) ** 2))
    means = profile.values @ scores
    deviations = np.sqrt((profile.values * (scores - means[:, None]) ** 2).sum(axis=1))
    scored = ColumnProfile(
        profile.name, profile.position, means, deviations, None, spread, profile.kind
    )
    scored = _completed(scored, weights)._replace(answers=profile)
    return scored if scored.explained >= explained / 2 - _SLIGHT else profile


def with_row_figures(groups: Groups, layout: Layout, figures: RowFigures) -> Groups:
    """The groups with their rows' own figures in place of the model's, for every numeric column."""
    profiles = {profile.position: profile for profile in groups.profiles}
    lines = [*range(len(groups.shares)), -1]
    for place, a in enumerate(measured_columns(layout).tolist()):
        by_group = (part[lines, place] for part in figures[1:-1])
        rows = RowFigures._make([figures.n_sampled, *by_group, figures.explained[place]])
        name, family = layout.schema.names[a], layout.families[a]
        if a in profiles and profiles[a].is_relative:
            profiles[a] = profiles[a]._replace(rows=rows)
        else:
            values = (rows.medians if family == AMOUNT else rows.means)[:-1]
            spread = float(np.nan_to_num(rows.deviations[-1]))
            profiles[a] = ColumnProfile(
                name, a, values, rows.deviations[:-1], None, spread, family, rows=rows
            )
    return replace(groups, profiles=[profiles[a] for a in sorted(profiles)])
