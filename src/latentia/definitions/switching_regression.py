"""The definition of `SwitchingRegression`, in which a Markov chain selects the regression."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np

from latentia.data.formatting import count
from latentia.data.schema import Schema
from latentia.data.types import Array, Params
from latentia.definitions.markov_chain import INITIAL, ChainDefinition
from latentia.definitions.regression_components import (
    OFFSET,
    SHARING_FLAGS,
    TARGET,
    TRIALS,
    RegressionDefinition,
    column_indices,
    target_name,
    term_names,
)
from latentia.families.attributes import Attribute, Axis
from latentia.families.regression import KINDS
from latentia.fitting.abilities import Fittable
from latentia.fitting.definition import Attributes
from latentia.fitting.description import Description, Figure
from latentia.fitting.fit import Fit
from latentia.fitting.group_profiles import Groups
from latentia.fitting.layout import Layout
from latentia.fitting.options import LABELS, SEQUENCES, WEIGHTED
from latentia.models.regression import SwitchingModel


@dataclass(frozen=True, kw_only=True, eq=False)
class SwitchingRegressionDefinition(ChainDefinition, RegressionDefinition):
    name, command = "SwitchingRegression", "switching"
    default_max_size = 4
    allowed_families = KINDS[:3]  # all but the zero-inflated Poisson
    per_row = *WEIGHTED, LABELS, SEQUENCES, TARGET, TRIALS, OFFSET
    flags = *SHARING_FLAGS, INITIAL
    reading_options = ("family",)
    extra_attributes = "term_names_", "covariate_names_"

    @property
    def covariate_axis(self) -> Axis:
        return Axis.COVARIATE

    @property
    def attributes(self) -> Mapping[str, Attribute]:
        return {**self.chain_attributes, **self.regression_attributes}

    def used_columns(self, schema: Schema) -> tuple[Array, Array | None]:
        covariates = column_indices("covariates", self.covariates, schema)
        return np.setdiff1d(
            np.arange(len(schema.columns)), covariates
        ), covariates if covariates.size else None

    def model(self, layout: Layout) -> SwitchingModel:
        return SwitchingModel(self.k, self.emissions(layout), self.chain(layout))

    def export(self, layout: Layout, model: Fittable, params: Params) -> Attributes:
        return {
            **self.export_chain(layout, params.mixing),
            **self.export_regressions(model, params),
        }

    def completed(self, given: Attributes) -> tuple[Self, Attributes]:
        definition, given = self.with_named_covariates(given)
        return RegressionDefinition.completed(definition, given)

    def implied_layout(self, given: Attributes) -> Layout:
        return self.with_zeros(super().implied_layout(given), given)

    def describe(self, fit: Fit, errors: Attributes | None = None) -> Description:
        shares = np.asarray(fit.shares)
        return Description(
            f"Switching {self.kind_in_words} with {count(self.k, 'state')}",
            f"Over time, the {fit.rows_in_words} pass between {self.k} states, each with "
            f"its own rule for {target_name(fit)}.",
            groups=Groups(shares),
            tables=[self.coefficient_table(fit), *self.chain_tables(fit, errors)],
            cards=self.cards(fit, shares),
            figures=[Figure.STATES, Figure.LINES],
            fields={"term_names": term_names(fit)},
        )
