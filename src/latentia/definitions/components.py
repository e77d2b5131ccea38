"""The base of the definitions with k discrete components: mixtures and hidden Markov models."""

from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, ClassVar, cast

import numpy as np

from latentia.data.batch import Batch
from latentia.data.checks import checked_shares
from latentia.data.types import Array, Params
from latentia.definitions.initial_values import GivenComponents, from_assignment
from latentia.engine.executor import Executor
from latentia.engine.result import Result
from latentia.engine.thread_pool import Pool
from latentia.families.attributes import Attribute, Axis, Range
from latentia.families.catalogue import family_of
from latentia.families.structures import COVARIANCE_TYPES
from latentia.fitting.attribute_trees import branches
from latentia.fitting.dataset import Dataset
from latentia.fitting.definition import Attributes, Grid, Moments, Problem, UserStart
from latentia.fitting.layout import Layout, check_support
from latentia.fitting.options import LABELS, WEIGHTED, PerRow
from latentia.fitting.prior_option import LikelihoodDefinition
from latentia.models.components import ComponentModel

Components = ComponentModel[Params]

SHARES = Attribute("share", Range.PROBABILITY, (Axis.GROUP,), can_fix=True)
_UNIDENTIFIED = (
    "the model is not identified: it has {:,} parameters, but this table can settle at most "
    "{:,.0f}; use fewer components"
)


@dataclass(frozen=True, kw_only=True, eq=False)
class ComponentDefinition(LikelihoodDefinition):
    """A model whose parameters say how the components are mixed, and what each emits.

    By default the components are mixed by weights.
    """

    per_row: ClassVar[tuple[PerRow, ...]] = *WEIGHTED, LABELS
    degenerate_message = (
        "every start ended with a component collapsed onto repeated values or a few rows, so the "
        "likelihood means little; try fewer components or a simpler covariance type"
    )

    n_components: int = 1

    @abstractmethod
    def model(self, layout: Layout) -> Components: ...

    @abstractmethod
    def distributions(self, layout: Layout, attributes: Attributes) -> Attributes:
        """Each family's distribution, or as many of its fields as the attributes give."""

    @property
    def is_compact(self) -> bool:
        """Whether users see covariances as diagonals, not as matrices."""
        return False

    @property
    def mixing_names(self) -> tuple[str, ...]:
        """The names of the attributes that hold the mixing parameters."""
        return ("weights_",)

    def mixing(self, layout: Layout, given: Attributes, fallback: Any) -> Any:
        """Build the model's mixing parameters from attributes. `fallback` supplies any they lack."""
        if "weights_" not in given:
            return fallback
        return checked_shares("the weights", given["weights_"], (self.n_groups,))

    def restore(self, layout: Layout, attributes: Attributes) -> tuple[Components, Params]:
        model = self.model(layout)
        pooled = model.pooled()
        by_family = self.distributions(layout, attributes)
        distributions = {
            f.name: f.distribution(**branches(by_family[f.name])) for f in model.emissions.families
        }
        components = model.emissions.restore(distributions, pooled.components)
        return model, type(pooled)(self.mixing(layout, attributes, pooled.mixing), components)

    def learn_layout(self, data: Dataset, pool: Pool) -> Layout:
        return Layout.learn(data, pool, reduce=True)

    def check_rows(self, layout: Layout, rows: Batch) -> None:
        check_support(layout.schema, layout.families, rows)

    def build_problem(self, data: Dataset, layout: Layout, given: UserStart, pool: Pool) -> Problem:
        model = self.model(layout)
        if given.assignment is not None:
            unconstrained = replace(self, fixed=()).model(replace(layout, zeros={}))
            assigned_rows = Executor(given.assignment, pool, model.engine_hints.cost)
            return Problem(
                model, layout, from_assignment(unconstrained, assigned_rows), keeps_order=True
            )
        if not given.values:
            return Problem(model, layout)
        fields = self.distributions(layout, given.values)
        components = GivenComponents(model.emissions, fields, is_compact=self.is_compact)
        if "distributions_" in self.held and not components.is_complete:
            raise ValueError('"distributions_" is fixed, so start must give every part of it')

        def pin(params: Params) -> Params:
            mixing = self.mixing(layout, given.values, params.mixing)
            return type(params)(mixing, components.pin(params.components))

        model.pin = pin
        model.is_anchored = components.is_anchored
        pinned = pin(model.pooled())
        is_complete = components.is_complete and given.values.keys() >= set(self.mixing_names)
        return Problem(model, layout, pinned if is_complete else None, keeps_order=True)

    def degeneracy_reason(self, data: Dataset, problem: Problem, result: Result[Params]) -> str:
        model = cast(Components, problem.model)
        capacity = problem.layout.pattern_capacity()
        if capacity < model.n_parameters and model.has_single_rows:
            return _UNIDENTIFIED.format(model.n_parameters, capacity)
        if model.has_duplicate_classes(result.params, result.stats):
            return "two classes are copies of each other, or one is empty; use fewer components"
        return ""

    def warnings(self, data: Dataset, problem: Problem, result: Result[Params]) -> Iterator[str]:
        yield from problem.layout.warnings()
        capacity = problem.layout.cell_capacity(data.n_rows)
        if capacity < problem.model.n_parameters:
            yield _UNIDENTIFIED.format(problem.model.n_parameters, capacity)

    def grid(self, layout: Layout) -> Grid:
        width = correlated_width(layout)
        # With one column the variances can only be equal or not: the first two types.
        return {"covariance_type": [*COVARIANCE_TYPES[: None if width > 1 else 2]]} if width else {}

    def given_shares(self, attributes: Attributes) -> Array | None:
        """The components' shares of the rows, if these attributes determine them."""
        return attributes.get("weights_")

    def moments(self, layout: Layout, attributes: Attributes) -> Moments:
        model, params = self.restore(layout, attributes)
        shares = self.given_shares(attributes)
        shares = model.usual_shares(params) if shares is None else shares
        modelled = slice(model.emissions.width)
        mean, deviation = np.zeros(len(layout.families)), np.ones(len(layout.families))
        if layout.blocks:
            weights = model.component_probabilities(params, shares[: self.k, None])[:, 0] + 1e-200
            weights /= weights.sum()
            means = np.nan_to_num(model.emissions.means(params.components))
            within = np.nan_to_num(model.emissions.deviations(params.components), nan=1.0)
            mean[modelled] = weights @ means
            deviation[modelled] = np.sqrt(weights @ (within**2 + (means - mean[modelled]) ** 2))
        return Moments(mean, deviation, shares)


def correlated_width(layout: Layout) -> int:
    """The number of columns in the widest block that has a covariance matrix."""
    blocks = layout.blocks.items()
    return max(
        (len(columns) for name, columns in blocks if family_of(name).is_correlated), default=0
    )
