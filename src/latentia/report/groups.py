"""The groups of a fit, column by column, whatever the model."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from latentia.data.types import Array
from latentia.estimators.factor_analysis import FactorAnalysis
from latentia.estimators.hmm import HMM
from latentia.estimators.kmeans import KMeans
from latentia.estimators.regression_mixture import RegressionMixture
from latentia.families.categorical import CategoricalDistribution


class Trait(NamedTuple):
    """One column in each group: (k,) means of a number, or (k, levels) shares of a category."""

    name: str
    position: int  # in the schema
    values: Array
    deviations: Array | None  # within the groups, if the model has them
    levels: tuple[Any, ...] | None
    spread: float  # over the whole table
    explained: float  # the share of the column's variation that lies between the groups


class Mark(NamedTuple):
    """How a group differs from the whole table in one column, in deviations."""

    size: float
    words: str


@dataclass(frozen=True)
class Groups:
    names: list[str]
    shares: Array
    traits: list[Trait]
    noun: str = "group"

    @property
    def titles(self) -> list[str]:
        return [f"{self.noun} {name}" if name.isdecimal() else name for name in self.names]

    def telling(self, most: int) -> list[Trait]:
        """The columns that differ most between the groups, in the table's order."""
        order = np.argsort([-trait.explained for trait in self.traits], kind="stable")
        return [self.traits[a] for a in sorted(order[:most])]

    def marks(self, j: int, most: int = 3) -> list[str]:
        """What sets group j apart, strongest first."""
        found = sorted((self._mark(trait, j) for trait in self.telling(200)), reverse=True)
        return [mark.words for mark in found[:most] if mark.size > 0.4]

    def _mark(self, trait: Trait, j: int) -> Mark:
        overall = self.shares / self.shares.sum() @ trait.values
        gaps = trait.values[j] - overall
        if trait.levels is None:
            size = abs(gaps) / trait.spread if trait.spread else 0.0
            return Mark(float(size), f"{'high' if gaps > 0 else 'low'} {trait.name}")
        sizes = gaps / np.sqrt(np.maximum(overall * (1 - overall), 0.05))
        return Mark(float(sizes.max()), f"{trait.name} = {trait.levels[sizes.argmax()]}")


def group_names(fitted: Any, k: int) -> list[str]:
    """The user's own names for the classes, where labels gave some."""
    classes = [str(name) for name in fitted._classes or ()]
    return [*classes, *(f"new {j}" if classes else str(j) for j in range(len(classes), k))]


def groups_of(fitted: Any) -> Groups:
    columns = fitted._schema.columns
    if isinstance(fitted, RegressionMixture):
        return Groups(group_names(fitted, len(fitted.weights_)), fitted.weights_, [])
    if isinstance(fitted, KMeans):
        shares, spreads = fitted._sizes / fitted._sizes.sum(), fitted._profile.deviation
        means, deviations, categories = fitted.cluster_centers_.astype(float), None, None
    else:
        model, params = fitted._fitted()
        shares, spreads = fitted._shares[: model.k], fitted._layout.profile.deviation
        means = model.emissions.means(params.components)
        deviations = model.emissions.deviations(params.components)
        categories = getattr(fitted, "distributions_", {}).get("categorical")
    traits, weights = [], shares / shares.sum()
    for a, column in enumerate(columns):
        if column.name not in getattr(fitted, "families_", [column.name]):
            continue
        if isinstance(categories, CategoricalDistribution) and column.levels is not None:
            values, within = categories.probabilities[column.name], None
            total = (
                1 - ((weights @ values) ** 2).sum()
            )  # Gini's: this gives Goodman and Kruskal's tau
        else:
            values, within = means[:, a], None if deviations is None else deviations[:, a]
            total = spreads[a] ** 2
        between = float(np.sum(weights @ (values - weights @ values) ** 2))
        explained = min(1.0, between / total) if total > 0 else 0.0
        traits.append(
            Trait(column.name, a, values, within, column.levels, float(spreads[a]), explained)
        )
    return Groups(group_names(fitted, len(shares)), shares, traits, noun_of(fitted))


def noun_of(fitted: Any) -> str:
    return (
        "state"
        if isinstance(fitted, HMM)
        else "factor"
        if isinstance(fitted, FactorAnalysis)
        else "group"
    )
