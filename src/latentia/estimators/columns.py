"""What `Mixture` and `HMM` share: a family for each column of a mixed table."""

from collections.abc import Collection
from typing import Any

from latentia.data.names import check_choice
from latentia.data.schema import Schema
from latentia.data.tables import Table
from latentia.data.types import Array
from latentia.engine.pool import Pool
from latentia.engine.result import Result
from latentia.estimators import starting
from latentia.estimators.base import Problem
from latentia.estimators.checks import given_parts
from latentia.estimators.choosing import (
    CATEGORY_PREDICTOR,
    PREDICTOR,
    Families,
    chosen_families,
    families_of,
    learn_schema,
)
from latentia.estimators.components import Clustering
from latentia.estimators.dataset import Dataset
from latentia.estimators.layout import Layout
from latentia.families.emissions import Emissions
from latentia.families.structures import code_of


class MixedColumns(Clustering):
    _takes_text = _takes_sparse = True
    _kept = (*Clustering._kept, "_backend")

    families: Families
    covariance_type: str
    standardize: bool

    def _reading_key(self) -> str:
        return repr((self.families, self._covariates))

    def _chosen(self, names: list[str]) -> dict[str, str]:
        predictors = chosen_families(dict.fromkeys(self._covariates, "gaussian"), names)
        chosen = chosen_families(self.families, names)
        as_levels = {} if isinstance(self.families, str) else chosen
        return chosen | {
            name: CATEGORY_PREDICTOR if as_levels.get(name) == "categorical" else PREDICTOR
            for name in predictors
        }

    def _learn_schema(self, table: Table, leave_out: set[str], weights: Array) -> Schema:
        chosen = self._chosen(table.names)
        for name in leave_out:
            if chosen.get(name) in (PREDICTOR, CATEGORY_PREDICTOR):
                raise ValueError(f'column "{name}" is a covariate, and cannot have another use')
        return learn_schema(table, chosen, leave_out, weights)

    def _learn_layout(self, data: Dataset, pool: Pool) -> Layout:
        if data.table is None:  # rows that this fit simulated
            families = self._layout.families
        else:
            families = families_of(data.schema, self._chosen(data.table.names))
        return Layout.learn(data, families, pool, reduce=True)

    def _emissions(self, layout: Layout, fixed: Collection[str]) -> Emissions:
        return layout.emissions(
            code_of(self.covariance_type), fixed=fixed, standardize=self.standardize
        )

    def _given(self, data: Dataset, start: Any) -> tuple[dict[str, Any], tuple[str, ...]]:
        parts, given = (*self._prior_attributes, *starting.ATTRIBUTES), {}
        if self._is_warm:
            given = {
                name: getattr(self, name) for name in (*self._prior_attributes, "distributions_")
            }
        return given | given_parts(start, parts), parts

    def _distributions(self) -> dict[str, Any]:
        return self.distributions_

    def _export_components(self, model: Any, params: Any) -> None:
        pairs = zip(self._schema.names, self._layout.families, strict=True)
        self.families_ = {name: family for name, family in pairs if family != PREDICTOR}
        self.distributions_: dict[str, Any] = model.emissions.export(params.components)

    def _publish(self, data: Dataset, problem: Problem, result: Result[Any], pool: Pool) -> None:
        super()._publish(data, problem, result, pool)
        self._backend = data.table.backend

    def _check_state(self) -> None:
        super()._check_state()
        if self._backend is not None:
            check_choice(
                "kind of frame", self._backend, ("pandas", "polars", "pyarrow", "modin", "cudf")
            )

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = self.families == "multinomial"
        return tags
