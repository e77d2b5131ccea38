"""What the mixtures share: weights, or a logit in covariates, over the components."""

import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np

from latentia.data.batch import Batch
from latentia.data.names import quoted
from latentia.data.types import Array
from latentia.engine.api import generator
from latentia.engine.result import Result, check_count
from latentia.estimators.base import Problem
from latentia.estimators.checks import checked_array, checked_shares
from latentia.estimators.components import ComponentEstimator
from latentia.models.mixture import MixtureModel, Params
from latentia.models.priors import Logit


class Mixing(ComponentEstimator):
    weights_: Array

    @property
    def _prior_attributes(self) -> tuple[str, ...]:
        return (
            ("covariate_coef_", "covariate_intercept_")
            if getattr(self, "covariates", None)
            else ("weights_",)
        )

    def _prior(self, model: MixtureModel, given: Mapping[str, Any], otherwise: Array) -> Array:
        if not isinstance(model.prior, Logit):
            weights = given.get("weights_")
            return (
                otherwise
                if weights is None
                else checked_shares("the weights", weights, (model.size,))
            )
        pairs = zip(self._prior_attributes, model.prior.design.export(otherwise), strict=True)
        prior = model.prior.design.restore(
            *(checked_array(n, given.get(n, v), v.shape) for n, v in pairs)
        )
        return np.asarray(prior - prior[0])

    def _export(self, model: MixtureModel, params: Params) -> None:
        self.weights_ = params.prior
        if isinstance(model.prior, Logit):
            self.weights_, self.covariate_names_ = (
                self._shares.copy(),
                list(model.prior.design.names),
            )
            self.covariate_coef_, self.covariate_intercept_ = model.prior.design.export(
                params.prior
            )

    def _warn(self, problem: Problem, result: Result[Any]) -> None:
        super()._warn(problem, result)
        prior = problem.model.prior
        if not isinstance(prior, Logit) or not prior.n_parameters:
            return
        if terms := prior.design.separating(result._stats.prior[1] / problem.model.row_weight):
            warnings.warn(
                f"perfect separation: {quoted(terms)} rules a class in or out, so its odds "
                "ratios have no finite best value; those shown are where the fit stopped",
                stacklevel=4,
            )

    def _sample(self, n_samples: int) -> tuple[Array, Array]:
        check_count("n_samples", n_samples)
        (model, params), rng = self._fitted(), generator(self.random_state)
        if isinstance(model.prior, Logit):
            raise ValueError(
                "a model with covariates cannot make up rows: it has no distribution for them"
            )
        like = Batch(np.zeros((n_samples, self.n_features_in_)))
        z = np.sort(model.draw_components(params, like, rng))
        return model.emit(params, like, z, rng).X, z
