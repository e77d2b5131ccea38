"""`Mixing`: how a definition's components are mixed, as fitted attributes and as part of its model."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, cast

import numpy as np

from latentia.data.batch import Batch
from latentia.data.checks import checked_array, checked_shares
from latentia.data.messages import quoted
from latentia.data.types import Array, Params
from latentia.definitions.odds_ratios import levels_note, odds_ratio
from latentia.engine.result import Result
from latentia.engine.thread_pool import Pool
from latentia.families.attributes import Attribute, Axis, Range
from latentia.families.design import Design
from latentia.families.prior import Prior
from latentia.fitting.attribute_trees import Tree
from latentia.fitting.column_families import column_list
from latentia.fitting.dataset import Dataset
from latentia.fitting.definition import Attributes, Problem
from latentia.fitting.description import Section
from latentia.fitting.fit import Fit
from latentia.fitting.layout import Layout
from latentia.models.mixing import Logit, Proportions

SHARES = Attribute("share", Range.PROBABILITY, (Axis.GROUP,), can_fix=True)
_LOGIT_ATTRIBUTES = {
    "covariate_coef_": Attribute(
        "log odds ratio",
        Range.FREE,
        (Axis.GROUP, Axis.TERM),
        can_fix=True,
        has_reference=True,
        is_effect=True,
    ),
    "covariate_intercept_": Attribute(
        "log odds at zero", Range.FREE, (Axis.GROUP,), can_fix=True, is_effect=True
    ),
}


@dataclass(frozen=True)
class Mixing(ABC):
    """The part of a definition that says how likely each component is before a row is seen.

    Attributes:
        size: The number of components, with any background of outliers.
        held: The names of the fitted attributes that the user fixed.
    """

    size: int
    held: frozenset[str]

    @property
    @abstractmethod
    def attributes(self) -> dict[str, Attribute]:
        """Its fitted attributes. The optional ones follow from the others."""

    @abstractmethod
    def restore(self, layout: Layout, given: Attributes, fallback: Any) -> Any:
        """Build the model's mixing parameters from attributes. `fallback` supplies any they lack."""

    @abstractmethod
    def export(self, layout: Layout, mixing: Any) -> dict[str, Tree]:
        """Convert the model's mixing parameters to attributes."""

    @property
    def names(self) -> tuple[str, ...]:
        """The names of the attributes that are parameters."""
        return tuple(name for name, declared in self.attributes.items() if not declared.is_optional)

    def is_complete(self, given: Attributes) -> bool:
        """Whether these starting values give all its parameters."""
        return given.keys() >= set(self.names)

    def design(self, layout: Layout) -> Design | None:
        """The design of the covariates that the mixing depends on, if there are any."""
        return None

    def shares(self, attributes: Attributes) -> Array | None:
        """The components' shares of the rows, if these attributes determine them."""
        return attributes.get("weights_")

    def constrained(self, layout: Layout, given: Attributes) -> Layout:
        """The layout with any constraints that these starting values impose."""
        return layout

    def check_rows(self, layout: Layout, rows: Batch) -> None:
        """Raise if the known classes of these rows are impossible."""
        return

    def warm_values(self, previous: Fit) -> Attributes:
        """Starting values that serve a warm start better than the earlier fit's own."""
        return {}

    def auto_prior(self, prior: Prior, data: Dataset, pool: Pool, *, is_started: bool) -> Prior:
        """The automatic prior, with the parts that bear on the mixing."""
        return prior

    def warnings(
        self, problem: Problem, result: Result[Params], row_weight: float
    ) -> Iterator[str]:
        return iter(())

    def tables(self, fit: Fit, errors: Attributes | None) -> list[Section]:
        return []


@dataclass(frozen=True)
class Weights(Mixing):
    """Mixing weights that are the same for every row."""

    @property
    def attributes(self) -> dict[str, Attribute]:
        return {"weights_": SHARES}

    def model(self, layout: Layout) -> Proportions:
        return Proportions(self.size, fixed="weights_" in self.held)

    def restore(self, layout: Layout, given: Attributes, fallback: Any) -> Any:
        if "weights_" not in given:
            return fallback
        return checked_shares("the weights", given["weights_"], (self.size,))

    def export(self, layout: Layout, mixing: Any) -> dict[str, Tree]:
        return {"weights_": mixing}


@dataclass(frozen=True)
class CovariateWeights(Weights):
    """Mixing weights from a multinomial logit. `weights_` is the mean of the rows' probabilities."""

    @property
    def attributes(self) -> dict[str, Attribute]:
        return {"weights_": SHARES._replace(can_fix=False, is_optional=True), **_LOGIT_ATTRIBUTES}

    def design(self, layout: Layout) -> Design:
        return cast(Design, layout.design)

    def model(self, layout: Layout) -> Logit:
        held = self.held & {*self.names}
        if len(held) == 1:
            raise ValueError(
                "the covariates' coefficients and intercepts can only be fixed together"
            )
        return Logit(self.size, self.design(layout), fixed=bool(held))

    def restore(self, layout: Layout, given: Attributes, fallback: Any) -> Any:
        design = self.design(layout)
        slopes, intercepts = (
            checked_array(name, given.get(name, default), default.shape)
            for name, default in zip(self.names, design.export(fallback), strict=True)
        )
        log_odds = design.restore(slopes, intercepts)
        return np.asarray(log_odds - log_odds[0])

    def export(self, layout: Layout, mixing: Any) -> dict[str, Tree]:
        coefficients = dict(zip(self.names, self.design(layout).export(mixing), strict=True))
        return {"weights_": self.model(layout).usual_shares(mixing), **coefficients}

    def warnings(
        self, problem: Problem, result: Result[Params], row_weight: float
    ) -> Iterator[str]:
        if not self.model(problem.layout).n_parameters:
            return
        design = self.design(problem.layout)
        if terms := design.separating_terms(result.stats.mixing[1] / row_weight):
            yield (
                f"perfect separation: a class is ruled in or out by {quoted(terms)}, so its odds "
                "ratios have no finite best value; those shown are where the fit stopped"
            )

    def tables(self, fit: Fit, errors: Attributes | None) -> list[Section]:
        terms = self.design(fit.layout).names
        return [_odds_ratio_table(fit, terms, errors)] if self.size > 1 else []


def named_covariates(option: object, given: Attributes) -> tuple[list[Any] | None, Attributes]:
    """Make the option `covariates` and the attribute `covariate_names_` agree. The attribute wins."""
    covariates = list(given.get("covariate_names_", column_list(option)))
    if covariates:
        return covariates, {**given, "covariate_names_": covariates}
    if any(
        name.startswith(("covariate_", "transition_coef", "transition_intercept"))
        for name in given.keys() - {"covariate_names_"}
    ):
        raise ValueError("covariate_names_ must say which columns the coefficients are for")
    return None, given


def _odds_ratio_table(fit: Fit, terms: Sequence[str], errors: Attributes | None) -> Section:
    reference, *others = [*fit.titles, "outliers"][: fit.definition.n_groups]
    rows = [
        [
            name,
            *(odds_ratio(fit, errors, "covariate_coef_", (j + 1, t)) for j in range(len(others))),
        ]
        for t, name in enumerate(terms)
    ]
    note = (
        f"One more unit of a covariate multiplies the odds of each group against {reference} by "
        f"this, so 1 is no effect.{levels_note(fit)}"
    )
    intervals = " In brackets, 95% intervals." if errors else ""
    return Section("Odds ratios", ["", *others], rows, [note + intervals])
