"""The groups of a fit, column by column, whatever the model."""

import functools
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from latentia.data.types import Array
from latentia.estimators.factor_analysis import FactorAnalysis
from latentia.estimators.hmm import HMM
from latentia.estimators.kmeans import KMeans
from latentia.estimators.regression_mixture import RegressionMixture
from latentia.report.text import number, percent

_NOTABLE = 0.5  # deviations between a group and the other rows; less is not worth a mention
_EXTREME = 2.0  # deviations from the average, beyond which a mean is "very" high or low
_RARE = 0.05  # the least variance of a level, or every rare one would seem to matter most
_MARKED = 200  # columns that are searched for what sets a group apart


class Trait(NamedTuple):
    """One column in each group: (k,) means of a number, or (k, levels) shares of a category."""

    name: str
    position: int  # in the schema
    values: Array
    deviations: Array | None  # within the groups, if the model has them
    levels: tuple[Any, ...] | None
    spread: float  # the unit of a difference between groups: the deviation over the whole table
    explained: float  # the share of the column's variation that lies between the groups
    kind: str  # its family, or the metric of k-means

    @property
    def is_relative(self) -> bool:
        """A direction has no units: `spread` and `explained` only compare the columns."""
        return self.kind == "cosine"


class Mark(NamedTuple):
    """How a group differs from the other rows in one column."""

    size: float  # in deviations
    words: str
    value: str


@dataclass(frozen=True)
class Groups:
    names: list[str]
    shares: Array  # of all the rows; outliers have the rest
    traits: list[Trait]
    noun: str = "group"

    @property
    def titles(self) -> list[str]:
        return [f"{self.noun} {name}" if name.isdecimal() else name for name in self.names]

    @functools.cached_property
    def weights(self) -> Array:
        return np.asarray(self.shares / self.shares.sum())

    @functools.cached_property
    def ranked(self) -> list[Trait]:
        """The columns that differ most between the groups come first."""
        return sorted(self.traits, key=lambda trait: -trait.explained)

    @property
    def numeric(self) -> list[Trait]:
        return [trait for trait in self.ranked if trait.levels is None and trait.spread]

    def telling(self, most: int) -> list[Trait]:
        """The columns that differ most, in the table's order."""
        return sorted(self.ranked[:most], key=lambda trait: trait.position)

    def gaps(self, trait: Trait) -> Array:
        """The trait's values, in deviations from the average row."""
        average = self.weights @ trait.values
        if trait.levels is None:
            return np.asarray((trait.values - average) / (trait.spread or np.inf))
        variances = np.maximum(average * (1 - average), _RARE)
        return np.asarray((trait.values - average) / np.sqrt(variances))

    def marks(self, j: int, most: int = 3) -> list[Mark]:
        """What sets group j apart, strongest first."""
        found = sorted((self._mark(trait, j) for trait in self.ranked[:_MARKED]), reverse=True)
        return [mark for mark in found[:most] if mark.size > _NOTABLE]

    def _mark(self, trait: Trait, j: int) -> Mark:
        """A large group is close to the average however unlike the others it is."""
        gap, others = self.gaps(trait)[j], max(1 - self.weights[j], 1e-9)
        if trait.levels is not None:
            words = f"{trait.name} = {trait.levels[gap.argmax()]}"
            return Mark(gap.max() / others, words, percent(trait.values[j, gap.argmax()]))
        degree = "very " if abs(gap) > _EXTREME and not trait.is_relative else ""
        words = f"{degree}{'high' if gap > 0 else 'low'} {trait.name}"
        size = gap if trait.is_relative else abs(gap)  # a topic is known by the words that it has
        return Mark(size / others, words, number(trait.values[j], trait.spread))


def noun_of(fitted: Any) -> str:
    if isinstance(fitted, FactorAnalysis):
        return "factor"
    return "state" if isinstance(fitted, HMM) else "group"


def group_names(fitted: Any, k: int) -> list[str]:
    """The user's own names for the classes, where labels gave some."""
    classes = [str(name) for name in fitted._classes or ()]
    return [*classes, *(f"new {j}" if classes else str(j) for j in range(len(classes), k))]


def groups_of(fitted: Any) -> Groups:
    if isinstance(fitted, RegressionMixture):
        shares, traits = fitted.weights_, []
    elif isinstance(fitted, KMeans):
        shares, traits = fitted._sizes / fitted._sizes.sum(), _centre_traits(fitted)
    else:
        shares, traits = fitted._shares[: fitted._k], _family_traits(fitted)
    traits = _explain(traits, shares / shares.sum())
    return Groups(group_names(fitted, len(shares)), shares, traits, noun_of(fitted))


def _centre_traits(fitted: Any) -> list[Trait]:
    centres, spreads = fitted.cluster_centers_.astype(float), fitted._profile.deviation
    return [
        Trait(name, a, centres[:, a], None, None, spreads[a], 0.0, fitted.metric)
        for a, name in enumerate(fitted._schema.names)
    ]


def _family_traits(fitted: Any) -> list[Trait]:
    model, params = fitted._fitted()
    means = model.emissions.means(params.components)
    deviations = model.emissions.deviations(params.components)
    spreads, traits = fitted._layout.profile.deviation, []
    families = getattr(fitted, "families_", None) or dict.fromkeys(fitted._schema.names, "gaussian")
    for a, (name, levels) in enumerate(fitted._schema.columns):
        family = families.get(name)  # a covariate has none
        if family == "categorical":
            chances = fitted.distributions_[family].probabilities[name]
            traits.append(Trait(name, a, chances, None, levels, 1.0, 0.0, family))
        elif family:
            moments = means[:, a], deviations[:, a]
            traits.append(Trait(name, a, *moments, None, spreads[a], 0.0, family))
    return traits


def _explain(traits: list[Trait], weights: Array) -> list[Trait]:
    """With `explained` filled in. For a category it is Goodman and Kruskal's tau."""

    def between(trait: Trait) -> float:
        return float(np.sum(weights @ (trait.values - weights @ trait.values) ** 2))

    widest = max((between(trait) for trait in traits if trait.is_relative), default=0.0)
    found = []
    for trait in traits:
        spread = np.sqrt(widest) if trait.is_relative else trait.spread
        total = spread**2 if trait.levels is None else 1 - ((weights @ trait.values) ** 2).sum()
        explained = min(1.0, between(trait) / total) if total > 0 else 0.0
        found.append(trait._replace(spread=float(spread), explained=explained))
    return found


def certainty(fitted: Any) -> float:
    """The average probability of a row's likeliest component."""
    weight, sure = fitted._assignments[:2].sum(axis=1)
    return float(sure / weight)
