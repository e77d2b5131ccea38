"""What the mixture estimators share."""

import math
from abc import abstractmethod
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from scipy.special import xlogy
from sklearn.base import DensityMixin
from sklearn.utils.validation import check_is_fitted

from latentia.data.batch import Batch
from latentia.data.filling import with_holes_filled
from latentia.data.types import Array
from latentia.engine.api import generator
from latentia.engine.executor import Executor
from latentia.engine.pool import Pool
from latentia.engine.result import Result, check_count
from latentia.estimators.base import Dataset, Estimator, Problem, checked_shares, is_partition
from latentia.estimators.layout import Layout, check_support
from latentia.estimators.starting import GivenComponents, from_partition
from latentia.models.mixture import MixtureModel, Params

_CERTAINTY_ROWS = 2048  # of a large table, for the summary's figures on assignments


def criteria(
    log_likelihood: float, n_parameters: int, weight: float, doubt: float
) -> dict[str, float]:
    """`doubt` is minus the weighted sum of each row's largest log posterior."""
    bic = n_parameters * math.log(weight) - 2 * log_likelihood
    return {"aic": 2 * n_parameters - 2 * log_likelihood, "bic": bic, "icl": bic + 2 * doubt}


def assignments(q: Array, weights: Array) -> Array:
    """(4, k), for the rows that each component wins: weight, and weighted certainty, doubt, entropy."""
    best, top = q.argmax(axis=0), q.max(axis=0)
    terms = 1.0, top, -np.log(top), -xlogy(q, q).sum(axis=0)
    return np.array([np.bincount(best, weights * term, len(q)) for term in terms])


class BaseMixture(DensityMixin, Estimator):  # type: ignore[misc]
    """Fitted attributes are the only state: every prediction rebuilds the model from them."""

    weights_: Array
    _layout: Layout

    @abstractmethod
    def _model(
        self, layout: Layout, fixed: frozenset[str] = frozenset(), **options: Any
    ) -> MixtureModel: ...

    @abstractmethod
    def _learn_layout(self, data: Dataset, pool: Pool) -> Layout: ...

    @abstractmethod
    def _given(self, data: Dataset, start: Any) -> tuple[dict[str, Any], tuple[str, ...]]:
        """Starting values by fitted attribute, and the attributes that can be fixed."""

    @abstractmethod
    def _export(self, model: MixtureModel, params: Params) -> None:
        """Set the fitted attributes that describe the components."""

    @abstractmethod
    def _distributions(self) -> Mapping[str, Any]: ...

    def _pose(self, data: Dataset, start: Any, pool: Pool) -> Problem:
        layout = self._learn_layout(data, pool)
        given, fixable = self._given(data, start)
        fixed = self._fixed(fixable, dict.fromkeys(fixable) if is_partition(start) else given)
        model = self._model(layout, fixed, row_weight=data.row_weight)
        if is_partition(start):
            free = self._model(layout)
            groups = Executor(self._partition(data, start), pool, model._cost)
            return Problem(model, from_partition(free, groups), keeps_order=True)
        components, weights = GivenComponents(model.emissions, given), given.get("weights_")
        if "distributions_" in fixed and not components.is_complete:
            raise ValueError('"distributions_" is fixed, so start must give every part of it')
        if weights is not None:
            weights = checked_shares("the starting weights", weights, (model.size,))
        if given:
            model.is_anchored = components.is_anchored
            model.pin = lambda p: Params(
                p.weights if weights is None else weights, components.pin(p.components)
            )
            if components.is_complete and weights is not None:
                return Problem(model, model.pin(model.pooled()), keeps_order=True)
        return Problem(model, keeps_order=bool(given))

    def _publish(self, data: Dataset, problem: Problem, result: Result[Any], pool: Pool) -> None:
        model: MixtureModel = problem.model
        params = result.params if problem.keeps_order else model.by_falling_weight(result.params)
        self._layout = self._learn_layout(data, pool)
        self.weights_ = params.weights
        self.log_likelihood_, self.n_parameters_ = result.objective, model.n_parameters
        self._export(model, params)
        sample = data.scan(pool).sample(_CERTAINTY_ROWS, np.random.default_rng(0))
        self._assignments = assignments(model.posterior(params, sample)[0], sample.weights)

    def _warn(self, result: Result[Any]) -> None:
        self._layout.warn()
        super()._warn(result)

    def _fitted(self) -> tuple[MixtureModel, Params]:
        check_is_fitted(self)
        model = self._model(self._layout)
        weights = np.asarray(self.weights_, np.float64)
        if weights.shape != (model.size,):
            raise ValueError("the parameters have changed since the fit; fit again")
        return model, Params(weights, model.emissions.restore(self._distributions()))

    def _rows(self, X: Any, sample_weight: Any = None) -> Batch:
        rows = super()._rows(X, sample_weight)
        check_support(self._schema, self._layout.families, rows)
        return rows

    def _from_posterior(
        self, rows: Batch, function: Callable[[Array, Array, Batch], Array]
    ) -> Array:
        """Join a function of each batch's (k, n) posterior and log-likelihoods."""
        model, params = self._fitted()
        return self._map_rows(
            rows, model._cost, lambda batch: function(*model.posterior(params, batch), batch)
        )

    def predict(self, X: Any) -> Array:
        """The likeliest component of each row; -1 for the background of outliers."""
        labels = self._from_posterior(self._rows(X), lambda q, *_: q.argmax(axis=0))
        labels[labels == self._k] = -1
        return labels

    def fit_predict(
        self, X: Any, y: Any = None, sample_weight: Any = None, **fit_params: Any
    ) -> Array:
        return self.fit(X, y, sample_weight, **fit_params).predict(X)

    def predict_proba(self, X: Any) -> Array:
        """The (n, k) posterior probabilities of the components."""
        return self._from_posterior(self._rows(X), lambda q, *_: q.T)

    def score_samples(self, X: Any) -> Array:
        """Each row's log-likelihood."""
        return self._from_posterior(self._rows(X), lambda _, scores, __: scores)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """The mean log-likelihood of a row."""
        rows = self._rows(X, sample_weight)
        totals = self._from_posterior(
            rows, lambda _, scores, batch: np.array([scores @ batch.weights])
        )
        return float(totals.sum() / rows.weights.sum())

    def _criteria(self, X: Any, sample_weight: Any) -> dict[str, float]:
        def totals(q: Array, scores: Array, batch: Batch) -> Array:
            return np.array([[scores @ batch.weights, -np.log(q.max(axis=0)) @ batch.weights]])

        rows = self._rows(X, sample_weight)
        log_likelihood, doubt = self._from_posterior(rows, totals).sum(axis=0).tolist()
        return criteria(log_likelihood, self.n_parameters_, float(rows.weights.sum()), doubt)

    def bic(self, X: Any, sample_weight: Any = None) -> float:
        """The Bayesian information criterion; lower is better."""
        return self._criteria(X, sample_weight)["bic"]

    def aic(self, X: Any, sample_weight: Any = None) -> float:
        """Akaike's information criterion; lower is better."""
        return self._criteria(X, sample_weight)["aic"]

    def icl(self, X: Any, sample_weight: Any = None) -> float:
        """BIC plus a penalty for rows that are hard to assign; lower is better."""
        return self._criteria(X, sample_weight)["icl"]

    def impute(self, X: Any) -> Any:
        """The same kind of table, with each hole at its expected value or its likeliest level."""
        rows, (model, params) = self._rows(X), self._fitted()
        if not isinstance(rows.X, np.ndarray):
            return X.copy()

        def fill(q: Array, _: Array, batch: Batch) -> Array:
            if model.outliers:  # the background says nothing, so the components decide
                joint = model.log_joint(params, batch)[: model.k]
                q = np.exp(joint - joint.max(axis=0))
                q /= q.sum(axis=0)
            return model.emissions.impute(params.components, batch.X, q)

        return with_holes_filled(self._table(X), self._schema, self._from_posterior(rows, fill))

    def _sample(self, n_samples: int) -> tuple[Array, Array]:
        check_count("n_samples", n_samples)
        (model, params), rng = self._fitted(), generator(self.random_state)
        z = np.arange(model.size).repeat(rng.multinomial(n_samples, params.weights))
        z[z == model.k] = -1
        return model.sample(params, z, rng), z
