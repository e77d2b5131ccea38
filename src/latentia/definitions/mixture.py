"""The definition of `Mixture`: a family for each column, mixed by weights or a covariate logit."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import cast

import numpy as np

from latentia.data.partitioned.row_sets import Rows, head
from latentia.data.row_arguments import CENSORED, COMMON, LABELS
from latentia.data.types import Array, Params
from latentia.definitions.column_families import COVARIANCE, DISTRIBUTIONS, ColumnFamiliesDefinition
from latentia.definitions.descriptions import describe_components
from latentia.definitions.mixing import CovariateWeights, Weights
from latentia.engine.executor import Executor
from latentia.engine.thread_pool import Pool
from latentia.families.attributes import Attribute
from latentia.families.skew import find_amounts
from latentia.fitting.attribute_trees import branches
from latentia.fitting.column_families import column_list
from latentia.fitting.dataset import Dataset
from latentia.fitting.definition import Attributes, HasAveragedAttributes
from latentia.fitting.description import Description
from latentia.fitting.fit import Fit
from latentia.fitting.flags import ARCSINH, DEVICE, Flag
from latentia.fitting.layout import Layout
from latentia.models.abilities import Fittable
from latentia.models.mixing import Logit
from latentia.models.mixture import MixtureModel


@dataclass(frozen=True, kw_only=True, eq=False)
class MixtureDefinition(ColumnFamiliesDefinition, HasAveragedAttributes):
    name, command = "Mixture", "mixture"
    has_many_kernels = True
    flags = (
        COVARIANCE,
        Flag("outliers", "outliers", "Let stray rows belong to no group."),
        ARCSINH,
        DEVICE,
    )
    row_arguments = *COMMON, LABELS, CENSORED
    reading_options = "families", "covariates", "arcsinh"
    counts_groups = True

    outliers: bool = False
    arcsinh: float | None = None
    device: str | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.outliers not in (False, True):
            raise ValueError(f"outliers must be True or False, not {self.outliers!r}")

    @property
    def n_groups(self) -> int:
        return self.k + bool(self.outliers)

    @property
    def mixing(self) -> Weights:
        kind = CovariateWeights if column_list(self.covariates) else Weights
        return kind(self.n_groups, self.held)

    @property
    def attributes(self) -> Mapping[str, Attribute]:
        return {**self.mixing.attributes, "distributions_": DISTRIBUTIONS}

    def learn_layout(self, data: Dataset, pool: Pool) -> Layout:
        layout = super().learn_layout(data, pool)
        if self.gpu and (
            {*layout.families} != {"gaussian"}
            or self.outliers
            or CENSORED.name in head(data.counted).per_row
        ):
            raise ValueError(
                "a GPU takes only Gaussian columns, with no covariates, outliers or censored cells"
            )
        return layout

    def infer_amounts(self, data: Dataset, is_open: Array, start: object) -> tuple[int, ...]:
        """Judge the columns by their values, unless an option or the start is about Gaussian ones."""
        values = start if isinstance(start, Mapping) else {}
        is_about_gaussians = (
            "gaussian" in self.distributions(Layout.neutral(data.schema, data.families), values)
            or "gaussian" in branches(self.held_entries.get("distributions_"))
            or self.arcsinh
            or self.gpu
            or CENSORED.name in head(data.counted).per_row
        )
        if is_about_gaussians or not is_open.any():
            return ()
        with Pool(self.n_jobs) as pool:
            return find_amounts(data.scan(pool), data.profile(pool), is_open, data.row_weight)

    def model(self, layout: Layout) -> MixtureModel:
        return MixtureModel(self.k, self.emissions(layout, self.k), self.mixing.model(layout))

    def export(self, layout: Layout, model: Fittable, params: Params) -> Attributes:
        distributions = cast(MixtureModel, model).emissions.export(params.components)
        return {**self.mixing.export(layout, params.mixing), "distributions_": distributions}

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

    def describe(self, fit: Fit, errors: Attributes | None = None) -> Description:
        description = describe_components(fit, "Mixture of", self.covariance_type)
        if (design := fit.layout.design) is None:
            return description

        return replace(
            description,
            tables=self.mixing.tables(fit, errors),
            fields={**description.fields, "covariate_names": design.names},
        )
