"""What every estimator shares: reading input, calling the engine, and reporting how it went."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Hashable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
import scipy.sparse
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from latentia.data.batch import Batch, cached, frozen
from latentia.data.inputs import informative
from latentia.data.names import check_choice
from latentia.data.rows import named_columns, row_classes, row_weights
from latentia.data.schema import Level, Schema
from latentia.data.tables import Table
from latentia.data.types import Array
from latentia.engine.api import generator, warn_about
from latentia.engine.executor import Executor
from latentia.engine.model import Abilities, Cost
from latentia.engine.pool import Pool
from latentia.engine.result import Result, Settings, Status, Step, check_count
from latentia.engine.search import solve
from latentia.estimators import progress
from latentia.estimators.checks import checked_array
from latentia.families.profile import Profile, survey


@dataclass(frozen=True)
class Dataset:
    """A table as a fit sees it."""

    table: Any  # the `Table`, or None for simulated rows
    schema: Schema
    everything: Batch  # every row, in order
    counted: Batch  # the rows that carry weight
    weight: float  # the n of BIC
    classes: list[Level] | None = None

    def scan(self, pool: Pool) -> Executor:
        """For passes that only read the cells."""
        return Executor(self.counted, pool, Cost(row=2.0 * len(self.schema.columns), batch=5e5))

    def profile(self, pool: Pool) -> Profile:
        return cached(self.counted, "profile", lambda _: survey(self.scan(pool), self.schema.names))

    @property
    def row_weight(self) -> float:
        """What counts as one row. Weights that average under 1 are shares, not counts."""
        return cached(self.counted, "row weight", lambda rows: min(1.0, float(rows.weights.mean())))


class Problem(NamedTuple):
    """What the engine is asked to solve."""

    model: Any
    start: Any = None  # complete parameters, which are run alone
    keeps_order: bool = False  # whether the user's start or labels numbered the components


class Estimator(BaseEstimator, ABC):  # type: ignore[misc]
    """Subclasses build a model for the data, and turn its parameters into fitted attributes."""

    _size_parameter = "n_components"
    _takes_text = _takes_sparse = False
    # Private state that is saved beside the fitted attributes. The names are part of the format.
    _kept: tuple[str, ...] = ("_schema", "_weight", "_classes", "_notes")
    _degenerate = (
        "every start ended with a component collapsed onto repeated values or a few rows, so the "
        "likelihood means little; try fewer components or a simpler covariance type"
    )

    n_init: Any
    solver: str
    tol: Any
    max_iter: int
    random_state: Any
    warm_start: bool
    n_jobs: int | None
    verbose: int
    fixed: Collection[str]

    @abstractmethod
    def _pose(self, data: Dataset, start: Any, pool: Pool) -> Problem: ...

    @abstractmethod
    def _publish(self, data: Dataset, problem: Problem, result: Result[Any], pool: Pool) -> None:
        """Set the estimator's own fitted attributes."""

    def fit(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        *,
        labels: Any = None,
        start: Any = None,
    ) -> Self:
        """Fit the model.

        Args:
            X: An array or a data frame. NaN or null is a missing cell.
            y: Not used.
            sample_weight: How many copies each row counts as.
            labels: Known classes, -1 or missing where unknown.
            start: A partition, one label a row, or a dict of starting values by fitted attribute.

        With a frame, an argument with one value a row may be a column's name.
        """
        return self._fit(
            self._read(X, y, sample_weight=sample_weight, labels=labels, start=start), start
        )

    def _fit(self, data: Dataset, start: Any) -> Self:
        with Pool(self.n_jobs) as pool, progress.steps(self.verbose, "Fitting") as callback:
            settings, problem = self._settings(callback), self._checked_problem(data, start, pool)
            abilities = Abilities(problem.model)
            executor = Executor(self._training_rows(data, pool), pool, abilities.cost)
            result = solve(
                abilities, executor, settings, generator(self.random_state), problem.start
            )
            self._adopt(data, problem, result, pool)
        self._warn(problem, result)
        return self

    def _settings(self, callback: Callable[[Step], Any] | None = None) -> Settings:
        return Settings(self.n_init, self.solver, self.tol, self.max_iter, callback)

    def _training_rows(self, data: Dataset, pool: Pool) -> Batch:
        """What the model's E-step reads."""
        return data.counted

    @property
    def _k(self) -> int:
        k = getattr(self, self._size_parameter)
        check_count(self._size_parameter, k)
        return int(k)

    @property
    def _held(self) -> frozenset[str]:
        return frozenset([self.fixed] if isinstance(self.fixed, str) else self.fixed or ())

    def _reading_key(self) -> Hashable:
        """The parameters that `_read` depends on, when there are no labels."""
        return None

    def _learn_schema(self, table: Table, leave_out: set[str], weights: Array) -> Schema:
        return Schema.learn(table, leave_out)

    def _table(self, X: Any) -> Table:
        table = Table(X, text=self._takes_text)
        if scipy.sparse.issparse(table.cells) and not self._takes_sparse:
            raise TypeError(f"{type(self).__name__} does not take sparse input; pass X.toarray()")
        return table

    def _arrange(self, table: Table, y: Any, sample_weight: Any) -> dict[str, Any]:
        """The rows' weights, and what else the model has for each row: `heads` or `targets`."""
        return {"weights": row_weights(table, sample_weight)}

    def _batch(
        self, table: Table, schema: Schema, parts: dict[str, Any], *, warn: bool = True
    ) -> Batch:
        cells, targets = (
            schema.encode(table, type(self).__name__, warn=warn),
            parts.pop("targets", None),
        )
        return Batch(cells if targets is None else frozen(np.hstack([cells, targets])), **parts)

    def _read(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        labels: Any = None,
        start: Any = None,
        **per_row: Any,
    ) -> Dataset:
        table, classes = self._table(X), None
        parts = self._arrange(table, y, sample_weight, **per_row)
        leave_out = named_columns(y, sample_weight, labels, start, *per_row.values())
        schema = (
            self._schema
            if self._is_warm
            else self._learn_schema(table, leave_out, parts["weights"])
        )
        if labels is not None:
            labels, classes = row_classes(table, labels, "labels", self._k)
            parts["labels"] = labels if labels.max() >= 0 else None
        rows = self._batch(table, schema, parts, warn=self._is_warm)
        return Dataset(table, schema, rows, informative(rows), float(rows.weights.sum()), classes)

    @property
    def _is_warm(self) -> bool:
        return bool(self.warm_start) and hasattr(self, "status_")

    def _checked_problem(self, data: Dataset, start: Any, pool: Pool) -> Problem:
        if len(data.counted) < self._k:
            raise ValueError(
                f"the table has fewer usable rows (n_samples={len(data.counted)}) than "
                f"{self._size_parameter}={self._k}"
            )
        problem = self._pose(data, start, pool)
        return problem._replace(keeps_order=problem.keeps_order or data.counted.labels is not None)

    def _partition(self, data: Dataset, start: Any) -> Batch:
        """The rows that a starting partition places, with their groups as labels."""
        groups, names = row_classes(data.table, start, "start", self._k)
        if names and data.classes and set(names) == set(data.classes):
            groups = np.array([*map(data.classes.index, names), -1])[groups]
        rows = data.everything
        placed = Batch(rows.X, rows.weights, labels=groups, heads=rows.heads)
        if not (usable := (groups >= 0) & (rows.weights > 0)).all():
            placed = placed[usable]
        if (found := len(np.unique(groups[usable]))) < self._k:
            raise ValueError(f"start has {found} groups, but {self._size_parameter} is {self._k}")
        return placed

    def _fixed(self, choices: Collection[str], given: Mapping[str, Any]) -> frozenset[str]:
        for name in (fixed := self._held):
            check_choice("attribute in fixed", name, choices)
            if name not in given:
                raise ValueError(
                    f'"{name}" is fixed but has no value; pass start={{"{name}": ...}}'
                )
        return fixed

    def _adopt(self, data: Dataset, problem: Problem, result: Result[Any], pool: Pool) -> None:
        for name in [name for name in vars(self) if name.endswith("_")]:
            delattr(self, name)
        self._schema: Schema = data.schema
        self._weight, self._classes = data.weight, data.classes
        self._notes: dict[str, Any] = {}  # the command line's decisions, for `latentia show`
        self.n_features_in_ = len(data.schema.columns)
        if data.schema.named:
            self.feature_names_in_ = np.array(data.schema.names, dtype=object)
        self.trace_, self.status_, self.search_ = result.trace, result.status, result.search
        self.converged_ = result.status is Status.CONVERGED
        self.n_iter_, self.n_passes_ = result.n_iter, result.n_passes
        self._publish(data, problem, result, pool)

    def _warn(self, problem: Problem, result: Result[Any]) -> None:
        warn_about(result, self._degenerate)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the fitted model to one file, which `latentia.load` opens in any later release."""
        from latentia.estimators.saving import save

        check_is_fitted(self)
        save(self, path)

    def _check_state(self) -> None:
        """Raise unless loaded attributes agree with each other. Kernels trust their shapes."""
        self._settings()
        checked_array("the trace", self.trace_, (self.n_iter_,))
        checked_array("the counts", [self._weight, self.n_parameters_, *self.search_], (4,))
        sound = (
            isinstance(self._schema, Schema) and isinstance(self._notes, dict) and self._weight > 0
        )
        if not sound or not isinstance(self.status_, Status) or len(self._classes or ()) > self._k:
            raise ValueError("the description of the fit is not valid")

    def _rows(
        self, X: Any, y: Any = None, sample_weight: Any = None, labels: Any = None, **per_row: Any
    ) -> Batch:
        """New data in the fitted columns."""
        check_is_fitted(self)
        table = self._table(X)
        parts = self._arrange(table, y, sample_weight, **per_row)
        if labels is not None:
            parts["labels"] = row_classes(table, labels, "labels", self._k, self._classes)[0]
        return self._batch(table, self._schema, parts)

    def _map_rows(self, rows: Batch, cost: Cost, function: Callable[[Batch], Array]) -> Array:
        with Pool(self.n_jobs) as pool:
            return np.concatenate(Executor(rows, pool, cost).map(function))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan, tags.input_tags.sparse = True, self._takes_sparse
        return tags
