"""The definition of `RegressionMixture`, in which each component has its own regression."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Self, cast

import numpy as np

from latentia.data.formatting import count
from latentia.data.row_arguments import COMMON, LABELS, PERSONS, TARGET
from latentia.data.schema import Schema
from latentia.data.types import Array, Params
from latentia.definitions.mixing import SHARES
from latentia.definitions.regression_components import (
    OFFSET,
    SHARING_FLAGS,
    TRIALS,
    RegressionDefinition,
    column_indices,
    table_by_group,
    target_name,
    term_names,
)
from latentia.engine.result import Result
from latentia.engine.thread_pool import Pool
from latentia.families.attributes import Attribute, Axis, Range
from latentia.families.base import Block
from latentia.families.design import Design
from latentia.families.random_effects import Effects, MixedRegression
from latentia.families.regression import Regression, RegressionSpec
from latentia.families.zero_inflated_regression import ZeroRegression
from latentia.fitting.column_families import INTERCEPT, column_list
from latentia.fitting.dataset import Dataset
from latentia.fitting.definition import Attributes, Problem, UserStart
from latentia.fitting.description import Description, Figure, Section
from latentia.fitting.fit import Fit
from latentia.fitting.flags import Flag
from latentia.fitting.group_profiles import Groups
from latentia.fitting.layout import Layout
from latentia.models.abilities import Fittable
from latentia.models.mixing import Proportions
from latentia.models.regression import GrowthModel, RegressionModel, Regressions

_ZERO_INFLATED = "zero_inflated_poisson"
_ZERO_LOG_ODDS = Attribute(
    "log odds at zero of a sure zero", Range.FREE, (Axis.COMPONENT,), can_fix=True, is_effect=True
)
_ZERO_ATTRIBUTES = {
    "zero_coef_": _ZERO_LOG_ODDS._replace(
        noun="log odds ratio of a sure zero", axes=(Axis.COMPONENT, Axis.COVARIATE), joiner="for"
    ),
    "zero_intercept_": _ZERO_LOG_ODDS,
}
_RANDOM_COVARIANCE = Attribute(
    "variance",
    Range.COVARIANCE,
    (Axis.COMPONENT, Axis.INNER, Axis.INNER),
    can_fix=True,
    joiner="between persons of",
)
_MAX_RANDOM_EFFECTS = 20  # the cost of a step grows as the fourth power of their number
_SHARE_TOLERANCE = 0.005  # weights further than this from the rows' shares must count persons


@dataclass(frozen=True, kw_only=True, eq=False)
class RegressionMixtureDefinition(RegressionDefinition):
    name, command = "RegressionMixture", "regression"
    row_arguments = *COMMON, LABELS, TARGET, TRIALS, OFFSET, PERSONS
    flags = (
        *SHARING_FLAGS,
        Flag(
            "random-effects",
            "random_effects",
            "The terms that vary by --person: intercept, or predictors.",
            "A,B",
            names_columns=True,
        ),
        Flag(
            "zero-covariates",
            "zero_covariates",
            "Predictors of a zero-inflated target's zeros.",
            "A,B",
            names_columns=True,
        ),
    )
    reading_options = ("family",)
    extra_attributes = "term_names_", "zero_names_", "random_names_"

    random_effects: Sequence[str | int] = ()
    zero_covariates: Sequence[str | int] = ()

    def __post_init__(self) -> None:
        super().__post_init__()
        if column_list(self.random_effects) and self.family != "gaussian":
            raise ValueError('random_effects need family="gaussian"')
        if column_list(self.zero_covariates) and self.family != _ZERO_INFLATED:
            raise ValueError(f'zero_covariates need family="{_ZERO_INFLATED}"')

    @property
    def regression_attributes(self) -> Mapping[str, Attribute]:
        effects = (
            {"random_covariance_": _RANDOM_COVARIANCE} if column_list(self.random_effects) else {}
        )
        return {
            **super().regression_attributes,
            **effects,
            **(_ZERO_ATTRIBUTES if self.family == _ZERO_INFLATED else {}),
        }

    @property
    def attributes(self) -> Mapping[str, Attribute]:
        return {"weights_": SHARES, **self.regression_attributes}

    def used_columns(self, schema: Schema) -> tuple[Array, Array | None]:
        zeros = column_indices("zero_covariates", self.zero_covariates, schema)
        return super().used_columns(schema)[0], zeros if self.family == _ZERO_INFLATED else None

    def _random_effect_terms(self, layout: Layout) -> Effects:
        used = column_indices("random_effects", self.random_effects, layout.schema, INTERCEPT)
        effects = Effects.of(
            Design.plain(layout.schema.columns, used[used >= 0]), -1 in used, layout.profile
        )
        if len(effects.names) > _MAX_RANDOM_EFFECTS:
            raise ValueError(
                f"random_effects make {len(effects.names):,} terms, and the limit is {_MAX_RANDOM_EFFECTS}"
            )
        return effects

    def axis_names(self, layout: Layout) -> Mapping[Axis, Sequence[str]]:
        return {Axis.INNER: self._random_effect_terms(layout).names}

    def transform_names(self, layout: Layout) -> list[str]:
        return [f"effect_{name}" for name in self._random_effect_terms(layout).names]

    def make_family(
        self, layout: Layout, block: Block, design: Design, form: RegressionSpec
    ) -> Regression:
        if column_list(self.random_effects):
            return MixedRegression(block, design, form, self._random_effect_terms(layout))
        if layout.covariates:
            return ZeroRegression(block, design, form, layout.covariates)
        return Regression(block, design, form)

    def model(self, layout: Layout) -> RegressionModel:
        model_class = GrowthModel if column_list(self.random_effects) else RegressionModel
        return model_class(
            self.k, self.emissions(layout), Proportions(self.k, fixed="weights_" in self.held)
        )

    def build_problem(self, data: Dataset, layout: Layout, given: UserStart, pool: Pool) -> Problem:
        if column_list(self.random_effects) and data.units.are_rows:
            raise ValueError(
                "random effects vary by person; say whose each row is, with groups= or --person"
            )
        if column_list(self.random_effects) and data.n_units(pool) >= data.weight / data.row_weight:
            raise ValueError(
                "every person has one row, so random effects cannot be told from the errors"
            )
        return super().build_problem(data, layout, given, pool)

    def export(self, layout: Layout, model: Fittable, params: Params) -> Attributes:
        return {"weights_": params.mixing, **self.export_regressions(model, params)}

    def derived(self, fit: Fit) -> Mapping[str, Callable[[], object]]:
        getters = dict(super().derived(fit))
        if zeros := fit.layout.covariates:
            getters["zero_names_"] = lambda: [*zeros.names]
        if column_list(self.random_effects):
            getters["random_names_"] = lambda: self._random_effect_terms(fit.layout).names
        return getters

    def completed(self, given: Attributes) -> tuple[Self, Attributes]:
        implied = {"zero_covariates": "zero_names_", "random_effects": "random_names_"}
        options: dict[str, object] = {
            key: [*given[name]] for key, name in implied.items() if name in given
        }
        definition = self.with_options(
            options | ({"family": _ZERO_INFLATED} if "zero_intercept_" in given else {})
        )
        return RegressionDefinition.completed(definition, given)

    def warnings(self, data: Dataset, problem: Problem, result: Result[Params]) -> Iterator[str]:
        yield from super().warnings(data, problem, result)
        family = cast(Regressions, problem.model).family
        if isinstance(family, MixedRegression) and family.is_singular(result.params.components[0]):
            yield "a random effect hardly varies, or follows from the others; fewer of them would fit as well"
        if (
            data.units.are_persons
            and self.k > 1
            and np.allclose(result.stats.mass, result.stats.mixing)
        ):
            yield "every person has one row, so groups= changes nothing"
        if isinstance(family, ZeroRegression) and not self.held & self.regression_attributes.keys():
            p = family.design.width
            blocks = result.stats.components[0].information[:, p:, p:] / data.row_weight
            if any(family.zeros.separating_terms(block) for block in blocks):
                yield (
                    "some rows have no excess of zeros, or nothing but zeros, so the zeros' "
                    "coefficients have no finite best value"
                )

    def describe(self, fit: Fit, errors: Attributes | None = None) -> Description:
        weights = fit.array("weights_")
        shares = np.asarray(fit.shares)
        has_persons = (
            PERSONS.name in fit.arguments
            or bool(column_list(self.random_effects))
            or not np.allclose(weights, shares, atol=_SHARE_TOLERANCE)
        )
        title = f"Mixture of {count(self.k, self.kind_in_words)}"
        if column_list(self.random_effects):
            title = f"{title} with random effects" if self.k > 1 else "Linear mixed model"
        return Description(
            title,
            f"The {fit.rows_in_words} fall into {self.k} groups, each with its own rule "
            f"for {target_name(fit)}.",
            ["All the rows of a person are in one group."] if has_persons and self.k > 1 else [],
            Groups(shares if has_persons else weights),
            [self.coefficient_table(fit), *self._extra_tables(fit)],
            self.cards(fit, weights, "persons" if has_persons else "rows"),
            [Figure.LINES],
            fields={"term_names": term_names(fit)},
        )

    def _extra_tables(self, fit: Fit) -> Iterator[Section]:
        """Yield the summary's tables of the zero inflation and of the random effects, if any."""
        if zeros := fit.layout.covariates:
            lines = [
                (INTERCEPT, fit.array("zero_intercept_")),
                *zip(zeros.names, fit.array("zero_coef_").T, strict=True),
            ]
            yield table_by_group(
                fit,
                "Sure zeros",
                lines,
                "A line is the change in the log odds that a row can only be 0.",
            )
        if column_list(self.random_effects):
            names = self._random_effect_terms(fit.layout).names
            covariances = fit.array("random_covariance_")
            deviations = np.sqrt(np.einsum("jaa->aj", covariances))
            lines = [
                (f"standard deviation of {name}", values)
                for name, values in zip(names, deviations, strict=True)
            ]
            lines += [
                (
                    f"correlation of {names[a]} and {names[b]}",
                    covariances[:, a, b] / (deviations[a] * deviations[b] + 1e-300),
                )
                for a, b in zip(*np.triu_indices(len(names), 1), strict=True)
            ]
            yield table_by_group(
                fit,
                "Random effects",
                lines,
                "How persons' own coefficients spread about their group's.",
            )
