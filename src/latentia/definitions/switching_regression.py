"""The definition of `SwitchingRegression`, in which a Markov chain selects the regression."""

import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from latentia.data.batch import Batch
from latentia.data.empty_rows import is_complete
from latentia.data.formatting import count
from latentia.data.lags import lag_names
from latentia.data.messages import check_choice
from latentia.data.partitioned.row_sets import Rows, filtered
from latentia.data.row_arguments import COMMON, LABELS, SERIES, TARGET
from latentia.data.row_times import AS_THEY_LIE
from latentia.data.schema import Schema
from latentia.data.timeline import UNEVEN, Timeline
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
from latentia.engine.result import Result, check_count
from latentia.engine.thread_pool import Pool
from latentia.families.attributes import Attribute, Axis
from latentia.families.regression import KINDS
from latentia.fitting.column_families import column_list
from latentia.fitting.dataset import Dataset
from latentia.fitting.definition import Attributes, Problem
from latentia.fitting.description import Description, Figure
from latentia.fitting.fit import Fit
from latentia.fitting.flags import Flag
from latentia.fitting.from_parameters import NAMES, length_along
from latentia.fitting.group_profiles import Groups
from latentia.fitting.layout import Layout
from latentia.models.abilities import Fittable
from latentia.models.switching import SwitchingModel

_MAX_LAG = 1000


def _parse_lags(text: str) -> int | list[int]:
    if not re.fullmatch(r"[\d\s,]*\d[\s,]*", text):
        raise ValueError(f'"{text}" is not a number of lags such as 2, or a list such as 1,12')
    return [int(lag) for lag in re.findall(r"\d+", text)] if "," in text else int(text)


@dataclass(frozen=True, kw_only=True, eq=False)
class SwitchingRegressionDefinition(RegressionDefinition):
    noun = "state"
    name, command = "SwitchingRegression", "switching"
    default_max_size = 4
    allowed_families = KINDS[:3]  # all but the zero-inflated Poisson
    row_arguments = *COMMON, LABELS, *SERIES, TARGET, TRIALS, OFFSET
    flags = (
        *SHARING_FLAGS,
        INITIAL,
        Flag(
            "lags",
            "lags",
            "For switching: the last N targets, or those at these lags, as predictors.",
            "N|A,B",
            parse=_parse_lags,
        ),
    )
    reading_options = "family", "covariates", "lags"
    extra_attributes = "term_names_", "covariate_names_"

    covariates: Sequence[str | int] | None = None
    initial: str = "free"
    lags: int | Sequence[int] = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice("initial", self.initial, INITIAL_CHOICES)
        for lag in np.ravel(np.array(self.lags, object)):
            check_count("lags", lag, least=int(np.ndim(self.lags)))
            if lag > _MAX_LAG:
                raise ValueError(f"lags has {lag:,}, and the limit is {_MAX_LAG:,}")
        if self.lagged and self.family != "gaussian":
            raise ValueError(
                "lags are for the gaussian family; add a column such as the log of the last count"
            )

    @property
    def lagged(self) -> tuple[int, ...]:
        lags = np.asarray(self.lags, np.intp)
        return tuple((np.unique(lags) if lags.ndim else np.arange(1, int(lags) + 1)).tolist())

    def timeline_for(self, found: Timeline, start: object) -> Timeline:
        timeline = self.mixing.timeline_for(found, start)
        if self.lagged and timeline.spacing == UNEVEN:
            raise ValueError(
                f"the times are uneven, and lags need a grid; round them to one, or {AS_THEY_LIE}"
            )
        return timeline

    def may_lack(self, schema: Schema) -> Collection[int]:
        return set(self.used_columns(schema)[0].tolist())

    def scored_rows(self, data: Dataset) -> Rows:
        def complete(batch: Batch) -> Batch:
            return batch if (is_seen := is_complete(batch)).all() else batch[is_seen]

        if not self._count_rows(data, is_complete):
            raise ValueError("every row lacks its target (NaN) or a predictor")
        return filtered(data.counted, complete)

    def _count_rows(self, data: Dataset, is_counted: Callable[[Batch], Array]) -> int:
        with Pool(1) as pool:
            return int(data.scan(pool).total(lambda batch: np.count_nonzero(is_counted(batch))))

    def warnings(self, data: Dataset, problem: Problem, result: Result[Params]) -> Iterator[str]:
        def lacks_predictor(batch: Batch) -> Array:
            is_lacking = np.isnan(batch.X[:, : len(data.schema.of_table.columns)]).any(axis=1)
            return np.asarray(is_lacking & ~np.isnan(batch.per_row[TARGET.name]))

        yield from super().warnings(data, problem, result)
        if n := self._count_rows(data, lacks_predictor):
            yield f"a predictor is empty in {count(n, 'row')}; each counts as a step with nothing seen"

    def unscored_log_density(self, layout: Layout, rows: Batch) -> float:
        if not self.lagged or layout.target is None:
            return 0.0
        is_unscored = ~is_complete(rows) & ~np.isnan(rows.per_row[TARGET.name])
        is_unscored &= ~np.isnan(rows.X[:, : -len(self.lagged)]).any(axis=1)
        return float(rows.weights @ is_unscored * layout.target.typical_log_density[0])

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
        return SwitchingModel(
            self.k, self.emissions(layout), self.mixing.model(layout), self.lagged
        )

    def export(self, layout: Layout, model: Fittable, params: Params) -> Attributes:
        return {
            **self.mixing.export(layout, params.mixing),
            **self.export_regressions(model, params),
        }

    def completed(self, given: Attributes) -> tuple[Self, Attributes]:
        covariates, given = named_covariates(self.covariates, given)
        definition, given = super().completed(self.mixing.completed(given))
        return definition.with_options({"covariates": covariates}), given

    def implied_layout(self, given: Attributes) -> Layout:
        if lags := lag_names(self.lagged):  # their coefficients come last
            n_others = max(0, length_along(given, ("coef_",), 1, 2) - len(lags))
            terms = list(given.get("term_names_", [f"x{a}" for a in range(n_others)]))[:n_others]
            names = given.get(NAMES, [*terms, *given.get("covariate_names_", ())])
            given = {**given, "term_names_": [*terms, *lags], NAMES: [*names, *lags]}
        layout = super().implied_layout(given)
        layout = replace(layout, schema=replace(layout.schema, n_derived=len(lags)))
        return self.mixing.implied_layout(layout, given)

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
