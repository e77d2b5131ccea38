"""Mixins with the methods that several estimators share. They only forward, and hold no state."""

from typing import Any, NamedTuple, Self, overload

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags

from latentia.data.partitioned.row_sets import present_weight
from latentia.data.row_arguments import COMMON, LABELS, TARGET, Arguments, Call
from latentia.data.types import Array
from latentia.data.units import Units
from latentia.engine.result import check_count
from latentia.estimators.attributes import fit_of, is_fitted, set_fit, unchanged_on_failure
from latentia.estimators.base import arguments_of
from latentia.estimators.types import (
    CellValues,
    Floats,
    Integers,
    RowValues,
    SameTable,
    Start,
    TableLike,
)
from latentia.fitting import partial_fit, prediction
from latentia.fitting.fit import Fit
from latentia.fitting.reading import counted_rows
from latentia.inference.multiple_imputation import imputations


class Likelihood:
    """Scoring methods for models with a likelihood.

    `per_row` is whatever else `fit` takes for each row, such as `labels`.
    """

    def score(
        self,
        X: TableLike,
        y: RowValues | None = None,
        sample_weight: RowValues | None = None,
        **per_row: CellValues | None,
    ) -> float:
        """The mean log-likelihood of a row."""
        fit = fit_of(self)
        rows = counted_rows(fit, X, arguments_of(self, X, y, per_row, sample_weight=sample_weight))
        return prediction.objective(fit, rows) / present_weight(rows)

    def score_samples(
        self, X: TableLike, y: RowValues | None = None, **per_row: CellValues | None
    ) -> Floats:
        """Each row's log-likelihood."""
        return prediction.for_each_row(
            fit_of(self), X, arguments_of(self, X, y, per_row), prediction.scores, float
        )

    def bic(
        self,
        X: TableLike,
        y: RowValues | None = None,
        sample_weight: RowValues | None = None,
        **per_row: CellValues | None,
    ) -> float:
        """The Bayesian information criterion; lower is better."""
        return criterion("bic", self, X, y, sample_weight, per_row)

    def aic(
        self,
        X: TableLike,
        y: RowValues | None = None,
        sample_weight: RowValues | None = None,
        **per_row: CellValues | None,
    ) -> float:
        """Akaike's information criterion; lower is better."""
        return criterion("aic", self, X, y, sample_weight, per_row)


def criterion(
    name: str,
    estimator: object,
    X: TableLike,
    y: object,
    weights: object,
    per_row: Arguments,
) -> float:
    """Compute the information criterion called `name`, such as "bic", on these rows."""
    arguments = arguments_of(estimator, X, y, per_row, sample_weight=weights)
    return prediction.criterion(name, fit_of(estimator), X, arguments)


class Imputing:
    """The `impute` method, for models that can fill in missing cells."""

    @overload
    def impute(
        self, X: SameTable, *, draws: None = None, **per_row: CellValues | None
    ) -> SameTable: ...
    @overload
    def impute(
        self, X: SameTable, *, draws: int, **per_row: CellValues | None
    ) -> list[SameTable]: ...
    def impute(
        self, X: TableLike, *, draws: int | None = None, **per_row: CellValues | None
    ) -> object:
        """Fill each missing cell with its expected value or likeliest level.

        The result is the same kind of table as X. With `draws`, it is a list of that many tables for
        multiple imputation. Their cells are drawn at random, and so are the parameters behind each
        table, so X must be the table that was fitted.
        """
        if draws is None:
            return prediction.impute(fit_of(self), X, per_row)
        return imputations(fit_of(self), X, per_row, draws)


class Clustering(Imputing):
    """Methods for models that assign rows to groups."""

    def predict(self, X: TableLike, **per_row: CellValues | None) -> Integers:
        """The likeliest group of each row, or -1 for an outlier.

        For a hidden Markov model, the result is the likeliest path of states.
        """
        return prediction.for_each_row(fit_of(self), X, per_row, prediction.labels, np.int64)

    def fit_predict(
        self,
        X: TableLike,
        y: RowValues | None = None,
        sample_weight: RowValues | None = None,
        *,
        start: Start | None = None,
        **per_row: CellValues | None,
    ) -> Integers:
        """Fit, and return each row's group."""
        _fit(self, X, y, sample_weight, start=start, **per_row)
        return self.predict(X, **per_row)

    def predict_proba(self, X: TableLike, **per_row: CellValues | None) -> Floats:
        """The (n, k) posterior probabilities of the groups."""
        fit = fit_of(self)
        return prediction.for_each_row(
            fit, X, per_row, prediction.probabilities, float, fit.n_groups
        )

    def icl(
        self,
        X: TableLike,
        y: RowValues | None = None,
        sample_weight: RowValues | None = None,
        **per_row: CellValues | None,
    ) -> float:
        """BIC plus a penalty for rows that are hard to assign; lower is better."""
        return criterion("icl", self, X, y, sample_weight, per_row)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()  # type: ignore[misc]
        tags.estimator_type = "density_estimator"
        return tags


def _fit(estimator: Any, *arguments: object, **keywords: object) -> None:
    """Call the estimator's own `fit`, whose signature a mixin cannot know."""
    estimator.fit(*arguments, **keywords)


class Transforming(ClassNamePrefixFeaturesOutMixin, TransformerMixin):
    """Makes a model with `transform` a step of a pipeline, with names and `set_output`."""

    def fit_transform(
        self,
        X: TableLike,
        y: RowValues | None = None,
        sample_weight: RowValues | None = None,
        **fit_params: Any,
    ) -> Floats:
        """Fit, and transform the same rows. Known labels shape the fit, and not the result."""
        _fit(self, X, y, sample_weight, **fit_params)
        fit_only = LABELS, *COMMON
        per_row = {
            name: values
            for name, values in fit_params.items()
            if all(name != argument.name for argument in fit_only)
        }
        transformed: Floats = self.transform(X, **per_row)
        return transformed

    @property
    def _n_features_out(self) -> int:
        if not is_fitted(self):  # scikit-learn finds that out by asking for this
            raise AttributeError("_n_features_out")
        return self._width(fit_of(self))

    def _width(self, fit: Fit) -> int:
        """The number of columns that `transform` gives."""
        return fit.definition.k


class GroupFeatures(Transforming):
    """The `transform` of a mixture."""

    def transform(self, X: TableLike, **per_row: CellValues | None) -> Floats:
        """The (n, k) probabilities of the groups, as features for a later step of a pipeline."""
        fit = fit_of(self)
        return prediction.for_each_row(
            fit, X, per_row, prediction.probabilities, float, fit.n_groups
        )

    def _width(self, fit: Fit) -> int:
        return fit.n_groups


class Incremental:
    """The `partial_fit` method, for models that support online EM."""

    def partial_fit(
        self,
        X: TableLike,
        y: RowValues | None = None,
        sample_weight: RowValues | None = None,
        *,
        start: Start | None = None,
        **per_row: CellValues | None,
    ) -> Self:
        """Take one step of online EM on a batch of rows.

        The first call is a whole fit of its batch, and fixes the columns, their levels and their
        spreads. Later calls continue from any fit, including a loaded one. Older batches count for
        less and less, so the rows should come in a random order.
        """
        with unchanged_on_failure(self):
            is_first = not is_fitted(self)
            if is_first:
                _fit(self, X, y, sample_weight, start=start, **per_row)
            elif start is not None:
                raise ValueError("start is for the first call of partial_fit only")
            fit = fit_of(self)
            rows = counted_rows(
                fit, X, arguments_of(self, X, y, per_row, sample_weight=sample_weight)
            )
            update = partial_fit.with_online_state if is_first else partial_fit.online_update
            set_fit(self, update(fit, rows))
        return self


class Regressing:
    """Methods for models that predict a target.

    `per_row` is whatever else `fit` takes for each row, such as `trials`.
    """

    def predict(
        self, X: TableLike, *, trials: RowValues | None = None, **per_row: CellValues | None
    ) -> Floats:
        """The expected target of each row, averaged over the groups or states.

        For a binomial target with one trial, this is the probability of a success.
        """
        return prediction.for_each_row(
            fit_of(self), X, {"trials": trials, **per_row}, prediction.predictions, float
        )

    def posterior(self, X: TableLike, y: RowValues, **per_row: CellValues | None) -> Floats:
        """The (n, k) probabilities of the groups or states, given the targets."""
        fit = fit_of(self)
        arguments = arguments_of(self, X, y, per_row)
        return prediction.for_each_row(fit, X, arguments, prediction.probabilities, float, fit.k)

    def assign(self, X: TableLike, y: RowValues, **per_row: CellValues | None) -> Integers:
        """Each row's likeliest group, given the targets; for a chain, the likeliest path."""
        return prediction.for_each_row(
            fit_of(self), X, arguments_of(self, X, y, per_row), prediction.labels, np.int64
        )

    def score(
        self,
        X: TableLike,
        y: RowValues | None = None,
        sample_weight: RowValues | None = None,
        **per_row: CellValues | None,
    ) -> float:
        """The coefficient of determination (R squared) of `predict`."""
        fit = fit_of(self)
        arguments = arguments_of(self, X, y, per_row, sample_weight=sample_weight)
        return prediction.r_squared(
            fit, counted_rows(fit, X, arguments, Call.R_SQUARED), TARGET.name
        )

    def icl(
        self,
        X: TableLike,
        y: RowValues | None = None,
        sample_weight: RowValues | None = None,
        **per_row: CellValues | None,
    ) -> float:
        """BIC plus a penalty for rows that are hard to assign; lower is better."""
        return criterion("icl", self, X, y, sample_weight, per_row)

    def sample(self, X: TableLike, **per_row: CellValues | None) -> tuple[Array, Array]:
        """Draw a target for each row of X. Returns the targets, and their groups or states."""
        return prediction.sample_given_predictors(fit_of(self), X, per_row)


def sample_sequences(
    estimator: object, n_samples: int | None, lengths: ArrayLike | None
) -> tuple[TableLike, Array]:
    """Draw one sequence of `n_samples` rows, or sequences of these `lengths`, and their states."""
    fit = fit_of(estimator)
    if n_samples is not None:
        check_count("n_samples", n_samples)
    units = Units.from_lengths([n_samples or 1] if lengths is None else lengths, n_samples)
    return prediction.sample(fit, units.n_rows, units.heads)


class Forecast(NamedTuple):
    """A chain's forecast: `steps` rows for each sequence, one sequence after another.

    Attributes:
        probabilities: The probabilities of the states.
        values: The expected values, and a category's likeliest level.
        lower: The lower ends of the prediction intervals; NaN for a category.
        upper: Their upper ends.
        times: Each row's time, or its number of steps ahead if the rows have no times.
    """

    probabilities: Floats
    values: TableLike
    lower: TableLike
    upper: TableLike
    times: Array
