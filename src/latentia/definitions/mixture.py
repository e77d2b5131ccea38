"""The definition of `Mixture`: a family for each column, mixed by weights or a covariate logit."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self, cast

import numpy as np

from latentia.data.checks import checked_array
from latentia.data.messages import quoted
from latentia.data.partitioned.row_sets import Rows, head
from latentia.data.row_arguments import CENSORED
from latentia.data.types import Params
from latentia.definitions.column_families import COVARIANCE, DISTRIBUTIONS, ColumnFamiliesDefinition
from latentia.definitions.components import SHARES
from latentia.definitions.descriptions import describe_components, levels_note, odds_ratio
from latentia.engine.executor import Executor
from latentia.engine.result import Result
from latentia.engine.thread_pool import Pool
from latentia.families.attributes import Attribute, Axis, Range
from latentia.fitting.abilities import Fittable
from latentia.fitting.column_families import column_list, with_covariates
from latentia.fitting.dataset import Dataset
from latentia.fitting.definition import Attributes, Problem
from latentia.fitting.description import Description, Section
from latentia.fitting.fit import Fit
from latentia.fitting.layout import Layout
from latentia.fitting.options import ARCSINH, CENSORING, DEVICE, LABELS, WEIGHTED, Flag
from latentia.models.mixing import Logit, Proportions
from latentia.models.mixture import MixtureModel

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


@dataclass(frozen=True, kw_only=True, eq=False)
class MixtureDefinition(ColumnFamiliesDefinition):
    name, command = "Mixture", "mixture"
    flags = (
        COVARIANCE,
        Flag("outliers", "outliers", "Let rows belong to no group."),
        ARCSINH,
        DEVICE,
    )
    per_row = *WEIGHTED, LABELS, CENSORING
    reading_options = "families", "covariates", "arcsinh"
    extra_attributes = "families_", "covariate_names_"

    outliers: bool = False
    arcsinh: float | None = None
    device: str | None = None
    covariates: Sequence[str | int] | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.outliers not in (False, True):
            raise ValueError(f"outliers must be True or False, not {self.outliers!r}")

    @property
    def n_groups(self) -> int:
        return self.k + bool(self.outliers)

    @property
    def mixing_names(self) -> tuple[str, ...]:
        return tuple(_LOGIT_ATTRIBUTES) if column_list(self.covariates) else ("weights_",)

    @property
    def attributes(self) -> Mapping[str, Attribute]:
        """The fitted attributes that hold the parameters.

        With covariates, `weights_` is not a parameter, but the mean of the rows' probabilities.
        """
        if not column_list(self.covariates):
            return {"weights_": SHARES, "distributions_": DISTRIBUTIONS}
        return {
            "weights_": SHARES._replace(can_fix=False, is_optional=True),
            **_LOGIT_ATTRIBUTES,
            "distributions_": DISTRIBUTIONS,
        }

    def chosen_families(self, names: list[str]) -> Mapping[str, str]:
        return with_covariates(self.families, self.covariates, names)

    def learn_layout(self, data: Dataset, pool: Pool) -> Layout:
        layout = super().learn_layout(data, pool)
        if self.gpu and (
            {*layout.families} != {"gaussian"}
            or self.outliers
            or CENSORED in head(data.counted).per_row
        ):
            raise ValueError(
                "a GPU takes only Gaussian columns, with no covariates, outliers or censored cells"
            )
        return layout

    def model(self, layout: Layout) -> MixtureModel:
        held = self.held & set(self.mixing_names)
        if held and len(held) < len(self.mixing_names):
            raise ValueError(
                "the covariates' coefficients and intercepts can only be fixed together"
            )
        mixing = Proportions(self.n_groups, fixed=bool(held))
        if layout.design:
            mixing = Logit(self.n_groups, layout.design, fixed=bool(held))
        return MixtureModel(self.k, self.emissions(layout, self.k), mixing)

    def mixing(self, layout: Layout, given: Attributes, fallback: Any) -> Any:
        if (design := layout.design) is None:
            return super().mixing(layout, given, fallback)
        slopes, intercepts = (
            checked_array(name, given.get(name, default), default.shape)
            for name, default in zip(_LOGIT_ATTRIBUTES, design.export(fallback), strict=True)
        )
        log_odds = design.restore(slopes, intercepts)
        return np.asarray(log_odds - log_odds[0])

    def export(self, layout: Layout, model: Fittable, params: Params) -> Attributes:
        mixture = cast(MixtureModel, model)
        logit = (
            dict(zip(_LOGIT_ATTRIBUTES, layout.design.export(params.mixing), strict=True))
            if layout.design
            else {}
        )
        distributions = mixture.emissions.export(params.components)
        return {"weights_": mixture.usual_shares(params), **logit, "distributions_": distributions}

    def finish_fit(self, fit: Fit, rows: Rows, pool: Pool) -> Fit:
        return (
            replace(fit, attributes={**fit.attributes, "weights_": fit.shares})
            if fit.layout.design
            else fit
        )

    def averages(self, model: Fittable, params: Params, executor: Executor) -> Attributes:
        logit = cast(MixtureModel, model).mixing
        if not isinstance(logit, Logit):
            return {}
        total = executor.total(lambda b: np.exp(logit.log_shares(params.mixing, b)) @ b.weights)
        return {"weights_": total / executor.weight}

    def derived(self, fit: Fit) -> Mapping[str, Callable[[], object]]:
        design = fit.layout.design
        return {
            **super().derived(fit),
            **({"covariate_names_": lambda: [*design.names]} if design else {}),
        }

    def completed(self, given: Attributes) -> tuple[Self, Attributes]:
        if covariates := list(given.get("covariate_names_", column_list(self.covariates))):
            given = {**given, "covariate_names_": covariates}
        elif given.keys() & _LOGIT_ATTRIBUTES.keys():
            raise ValueError("covariate_names_ must say which columns the coefficients are for")
        definition, given = super().completed(given)
        return definition.with_options({"covariates": covariates or None}), given

    def warnings(self, data: Dataset, problem: Problem, result: Result[Params]) -> Iterator[str]:
        yield from super().warnings(data, problem, result)
        logit = cast(MixtureModel, problem.model).mixing
        if not isinstance(logit, Logit) or not logit.n_parameters:
            return
        if terms := logit.design.separating_terms(result.stats.mixing[1] / data.row_weight):
            yield (
                f"perfect separation: a class is ruled in or out by {quoted(terms)}, so its odds "
                "ratios have no finite best value; those shown are where the fit stopped"
            )

    def describe(self, fit: Fit, errors: Attributes | None = None) -> Description:
        description = describe_components(fit, "Mixture of", self.covariance_type)
        if (design := fit.layout.design) is None:
            return description
        tables = [_odds_ratio_table(fit, design.names, errors)] if self.n_groups > 1 else []
        return replace(
            description,
            tables=tables,
            fields={**description.fields, "covariate_names": design.names},
        )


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
