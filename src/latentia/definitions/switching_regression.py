"""The definition of `SwitchingRegression`, in which a Markov chain selects the regression."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from latentia.data.formatting import count
from latentia.data.messages import check_choice
from latentia.data.row_arguments import COMMON, LABELS, SERIES, TARGET
from latentia.data.schema import Schema
from latentia.data.types import Array, Params
from latentia.definitions.markov_chain import INITIAL, INITIAL_CHOICES, Chain
from latentia.definitions.mixing import named_covariates
from latentia.definitions.regression_components import (
    OFFSET,
    SHARING_FLAGS,
    TRIALS,
    RegressionDefinition,
    column_indices,
    target_name,
    term_names,
)
from latentia.families.attributes import Attribute, Axis
from latentia.families.regression import KINDS
from latentia.fitting.column_families import column_list
from latentia.fitting.definition import Attributes
from latentia.fitting.description import Description, Figure
from latentia.fitting.fit import Fit
from latentia.fitting.group_profiles import Groups
from latentia.fitting.layout import Layout
from latentia.models.abilities import Fittable
from latentia.models.regression import SwitchingModel


@dataclass(frozen=True, kw_only=True, eq=False)
class SwitchingRegressionDefinition(RegressionDefinition):
    noun = "state"
    name, command = "SwitchingRegression", "switching"
    default_max_size = 4
    allowed_families = KINDS[:3]  # all but the zero-inflated Poisson
    row_arguments = *COMMON, LABELS, *SERIES, TARGET, TRIALS, OFFSET
    flags = *SHARING_FLAGS, INITIAL
    reading_options = ("family",)
    extra_attributes = "term_names_", "covariate_names_"

    covariates: Sequence[str | int] | None = None
    initial: str = "free"

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice("initial", self.initial, INITIAL_CHOICES)

    @property
    def mixing(self) -> Chain:
        axis = Axis.COVARIATE if column_list(self.covariates) else None
        return Chain(self.k, self.held, self.initial, axis)

    @property
    def attributes(self) -> Mapping[str, Attribute]:
        return {**self.mixing.attributes, **self.regression_attributes}

    def used_columns(self, schema: Schema) -> tuple[Array, Array | None]:
        covariates = column_indices("covariates", self.covariates, schema)
        return np.setdiff1d(
            np.arange(len(schema.columns)), covariates
        ), covariates if covariates.size else None

    def model(self, layout: Layout) -> SwitchingModel:
        return SwitchingModel(self.k, self.emissions(layout), self.mixing.model(layout))

    def export(self, layout: Layout, model: Fittable, params: Params) -> Attributes:
        return {
            **self.mixing.export(layout, params.mixing),
            **self.export_regressions(model, params),
        }

    def completed(self, given: Attributes) -> tuple[Self, Attributes]:
        covariates, given = named_covariates(self.covariates, given)
        definition, given = super().completed(given)
        return definition.with_options({"covariates": covariates}), given

    def implied_layout(self, given: Attributes) -> Layout:
        return self.mixing.constrained(super().implied_layout(given), given)

    def describe(self, fit: Fit, errors: Attributes | None = None) -> Description:
        shares = np.asarray(fit.shares)
        return Description(
            f"Switching {self.kind_in_words} with {count(self.k, 'state')}",
            f"Over time, the {fit.rows_in_words} pass between {self.k} states, each with "
            f"its own rule for {target_name(fit)}.",
            groups=Groups(shares),
            tables=[self.coefficient_table(fit), *self.mixing.tables(fit, errors)],
            cards=self.cards(fit, shares),
            figures=[Figure.STATES, Figure.LINES],
            fields={"term_names": term_names(fit)},
        )
