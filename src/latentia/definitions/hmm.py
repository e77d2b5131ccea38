"""The definition of `HMM`, a hidden Markov model with a family for each column."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self, cast

import numpy as np

from latentia.data.batch import Batch
from latentia.data.checks import checked_shares
from latentia.data.messages import check_choice
from latentia.data.row_arguments import CENSORED, COMMON, LABELS, SERIES
from latentia.data.timeline import Timeline
from latentia.data.types import Params
from latentia.definitions.column_families import COVARIANCE, DISTRIBUTIONS, ColumnFamiliesDefinition
from latentia.definitions.descriptions import describe_components
from latentia.definitions.markov_chain import INITIAL, INITIAL_CHOICES, Chain
from latentia.engine.result import check_count
from latentia.engine.thread_pool import Pool
from latentia.families.attributes import Attribute, Axis, Range
from latentia.families.base import Block
from latentia.families.redundancy import Redundancy
from latentia.families.state_mixture_weights import StateMixtureWeights
from latentia.fitting.column_families import column_list
from latentia.fitting.dataset import Dataset
from latentia.fitting.definition import Attributes, Problem, UserStart
from latentia.fitting.description import Description, Figure
from latentia.fitting.fit import Fit
from latentia.fitting.flags import Flag
from latentia.fitting.from_parameters import length_along
from latentia.fitting.layout import Layout
from latentia.models.abilities import Fittable
from latentia.models.markov import MarkovModel
from latentia.models.mixture_hmm import MixtureMarkovModel

_MIX_WEIGHTS = "mix_weights_"
_NO_LABELS = "with n_mix, states cannot be given by labels or by a starting assignment"


@dataclass(frozen=True, kw_only=True, eq=False)
class HMMDefinition(ColumnFamiliesDefinition):
    noun = "state"
    name, command = "HMM", "hmm"
    default_max_size = 6
    row_arguments = *COMMON, LABELS, *SERIES, CENSORED
    flags = (
        COVARIANCE,
        INITIAL,
        Flag("n-mix", "n_mix", "For hmm: the mixture components in each state.", "N", parse=int),
    )

    n_components: int = 2
    initial: str = "free"
    n_mix: int = 1

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice("initial", self.initial, INITIAL_CHOICES)
        check_count("n_mix", self.n_mix)

    @property
    def mixing(self) -> Chain:
        axis = Axis.TERM if column_list(self.covariates) else None
        return Chain(self.k, self.held, self.initial, axis)

    @property
    def attributes(self) -> Mapping[str, Attribute]:
        if self.n_mix == 1:
            return {**self.mixing.attributes, "distributions_": DISTRIBUTIONS}
        return self.mixing.attributes | {
            _MIX_WEIGHTS: Attribute(
                "share", Range.PROBABILITY, (Axis.COMPONENT, Axis.INNER), can_fix=True
            ),
            "distributions_": DISTRIBUTIONS._replace(axes=(Axis.FAMILY, Axis.PART)),
        }

    def axis_names(self, layout: Layout) -> Mapping[Axis, Sequence[str]]:
        parts = [f"part {m}" for m in range(self.n_mix)]
        return {
            Axis.INNER: parts,
            Axis.PART: [f"{part} of state {j}" for j in range(self.k) for part in parts],
        }

    def timeline_for(self, found: Timeline, start: object) -> Timeline:
        return self.mixing.timeline_for(found, start)

    def model(self, layout: Layout) -> MarkovModel:
        if self.n_mix == 1:
            return MarkovModel(self.k, self.emissions(layout, self.k), self.mixing.model(layout))
        no_columns = np.arange(0)
        block = Block((), layout.profile.of(no_columns), Redundancy.none(0))
        mix_weights = StateMixtureWeights(block, self.n_mix, is_held=_MIX_WEIGHTS in self.held)
        return MixtureMarkovModel(
            self.emissions(layout, self.k * self.n_mix, (mix_weights, no_columns)),
            self.mixing.model(layout),
            self.n_mix,
        )

    def distributions(self, layout: Layout, attributes: Attributes) -> Attributes:
        fields = super().distributions(layout, attributes)
        if _MIX_WEIGHTS not in attributes:
            return fields
        weights = checked_shares(
            f"each line of {_MIX_WEIGHTS}", attributes[_MIX_WEIGHTS], (self.k, self.n_mix)
        )
        return {**fields, StateMixtureWeights.name: {"weights": weights.ravel()}}

    def export(self, layout: Layout, model: Fittable, params: Params) -> Attributes:
        distributions = cast(MarkovModel, model).emissions.export(params.components)
        mix_weights = (
            {_MIX_WEIGHTS: distributions.pop(StateMixtureWeights.name).weights.reshape(self.k, -1)}
            if self.n_mix > 1
            else {}
        )
        return (
            self.mixing.export(layout, params.mixing)
            | mix_weights
            | {"distributions_": distributions}
        )

    def check_rows(self, layout: Layout, rows: Batch) -> None:
        super().check_rows(layout, rows)
        if self.n_mix > 1 and rows.labels is not None:
            raise ValueError(_NO_LABELS)

    def build_problem(self, data: Dataset, layout: Layout, given: UserStart, pool: Pool) -> Problem:
        if self.n_mix > 1 and (data.has_labels or given.assignment is not None):
            raise ValueError(_NO_LABELS)
        return super().build_problem(data, layout, given, pool)

    def completed(self, given: Attributes) -> tuple[Self, Attributes]:
        definition, given = super().completed(self.mixing.completed(given))
        if _MIX_WEIGHTS not in given:
            return definition, given
        return definition.with_options({"n_mix": length_along(given, (_MIX_WEIGHTS,), 1, 2)}), given

    def implied_layout(self, given: Attributes) -> Layout:
        return self.mixing.implied_layout(super().implied_layout(given), given)

    def describe(self, fit: Fit, errors: Attributes | None = None) -> Description:
        state_weights = None
        remarks = []
        if self.n_mix > 1:
            state_weights = (
                np.eye(self.k).repeat(self.n_mix, axis=1) * fit.array(_MIX_WEIGHTS).ravel()
            )
            remarks = [f"Each state is a mixture of {self.n_mix} parts."]
        description = describe_components(
            fit, "Hidden Markov model with", self.covariance_type, state_weights
        )
        lead = f"Over time, the {fit.rows_in_words} pass between {self.k} states"
        return replace(
            description,
            lead=f"{lead} that the table does not record.",
            remarks=[*description.remarks, *remarks],
            tables=self.mixing.tables(fit, errors),
            figures=[
                Figure.STATES,
                *(
                    figure
                    for figure in description.figures
                    if state_weights is None or figure is not Figure.ITEMS
                ),
            ],
        )
