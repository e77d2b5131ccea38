"""The base of the definitions with k discrete components: mixtures and hidden Markov models."""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import ClassVar, cast

import numpy as np

from latentia.data.batch import Batch
from latentia.data.partitioned.row_sets import check_each_batch
from latentia.data.row_arguments import COMMON, LABELS, RowArgument
from latentia.data.types import Params
from latentia.definitions.initial_values import GivenComponents, from_assignment
from latentia.definitions.mixing import Mixing, Weights
from latentia.engine.executor import Executor
from latentia.engine.result import Result
from latentia.engine.thread_pool import Pool
from latentia.families.catalogue import family_of
from latentia.families.prior import Prior
from latentia.families.structures import COVARIANCE_TYPES
from latentia.fitting.attribute_trees import branches
from latentia.fitting.dataset import Dataset
from latentia.fitting.definition import Attributes, Grid, Moments, Problem, UserStart
from latentia.fitting.fit import Fit
from latentia.fitting.layout import Layout, check_support
from latentia.fitting.prior_option import LikelihoodDefinition
from latentia.models.components import ComponentModel

Components = ComponentModel[Params]


_UNIDENTIFIED = (
    "the model is not identified: it has {:,} parameters, but this table can settle at most "
    "{:,.0f}; use fewer components"
)


@dataclass(frozen=True, kw_only=True, eq=False)
class ComponentDefinition(LikelihoodDefinition):
    """A model whose parameters say how the components are mixed, and what each emits.

    By default the components are mixed by weights.
    """

    row_arguments: ClassVar[tuple[RowArgument, ...]] = *COMMON, LABELS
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
    def mixing(self) -> Mixing:
        return Weights(self.n_groups, self.held)

    def restore(self, layout: Layout, attributes: Attributes) -> tuple[Components, Params]:
        model = self.model(layout)
        pooled = model.pooled()
        by_family = self.distributions(layout, attributes)
        distributions = {
            name: kind(**branches(by_family[name]))
            for name, kind in model.emissions.distribution_types.items()
        }
        components = model.emissions.restore(distributions, pooled.components)
        return model, type(pooled)(
            self.mixing.restore(layout, attributes, pooled.mixing), components
        )

    def learn_layout(self, data: Dataset, pool: Pool) -> Layout:
        return Layout.learn(data, pool, reduce=True)

    def check_rows(self, layout: Layout, rows: Batch) -> None:
        check_support(
            layout.schema,
            layout.families,
            rows,
            {*layout.inferred_amounts, *self.may_lack(layout.schema)},
        )
        self.mixing.check_rows(layout, rows)

    def starting_values(
        self, layout: Layout, user_values: Attributes, previous: Fit | None
    ) -> Attributes:
        values = super().starting_values(layout, user_values, previous)
        if previous is None or previous.definition.k != self.k:
            return values
        return {**values, **self.mixing.warm_values(previous), **user_values}

    def first_prior(self, data: Dataset, pool: Pool, *, is_started: bool) -> Prior:
        prior = super().first_prior(data, pool, is_started=is_started)
        if not self.has_auto_prior:
            return prior
        return self.mixing.auto_prior(prior, data, pool, is_started=is_started)

    def derived(self, fit: Fit) -> Mapping[str, Callable[[], object]]:
        design = self.mixing.design(fit.layout)
        return {"covariate_names_": lambda: [*design.names]} if design else {}

    def build_problem(self, data: Dataset, layout: Layout, given: UserStart, pool: Pool) -> Problem:
        layout = self.mixing.constrained(layout, given.values)
        if data.has_labels and layout.zeros:
            check_each_batch(data.all_rows, partial(self.mixing.check_rows, layout))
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
            mixing = self.mixing.restore(layout, given.values, params.mixing)
            return type(params)(mixing, components.pin(params.components))

        model.pin = pin
        model.is_anchored = components.is_anchored
        pinned = pin(model.pooled())
        is_complete = components.is_complete and self.mixing.is_complete(given.values)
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
        capacity = problem.layout.cell_capacity(data.n_counted)
        if capacity < problem.model.n_parameters:
            yield _UNIDENTIFIED.format(problem.model.n_parameters, capacity)
        yield from self.mixing.warnings(problem, result, data.row_weight)

    def grid(self, layout: Layout) -> Grid:
        width = correlated_width(layout)
        # With one column the variances can only be equal or not: the first two types.
        return {"covariance_type": [*COVARIANCE_TYPES[: None if width > 1 else 2]]} if width else {}

    def moments(self, layout: Layout, attributes: Attributes) -> Moments:
        model, params = self.restore(layout, attributes)
        shares = self.mixing.shares(attributes)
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
    return max(
        (len(layout.modelled(name)) for name in layout.blocks if family_of(name).is_correlated),
        default=0,
    )
