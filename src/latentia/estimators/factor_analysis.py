"""`FactorAnalysis`."""

from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin

from latentia.data.types import Array
from latentia.definitions.factor_analysis import FactorAnalysisDefinition
from latentia.definitions.loadings import uncorrelated
from latentia.estimators.attributes import fit_of
from latentia.estimators.base import Estimator
from latentia.estimators.mixins import Imputing, Likelihood
from latentia.fitting import prediction
from latentia.fitting.prior_option import PriorOption


@dataclass(repr=False, eq=False)
class FactorAnalysis(
    ClassNamePrefixFeaturesOutMixin,
    TransformerMixin,
    Imputing,
    Likelihood,
    Estimator,
    definition=FactorAnalysisDefinition,
):
    """A few hidden normal factors that explain the correlations among many columns.

    Args:
        n_components: How many factors.
        noise_type: "diagonal" gives each column its own noise. "isotropic" gives all the same,
            which is probabilistic PCA.
        rotation: None, "varimax" or "oblimin".
        standardize: For isotropic noise: hold it equal on standardized columns.
        prior: "auto" has starts compete under a weak prior, and drops it where the data supports
            that. None is maximum likelihood, and a number is a multiple of the prior's strength.
        effort: "auto" searches while that pays, "quick" runs one good start, and "thorough" is the
            deepest search.
        n_init: A number runs exactly that many starts, in place of the search.
        solver: "auto" or "squarem" to extrapolate, or "plain".
        tol: "auto" stops when about 0.001 of total log-likelihood is left to gain. A number is the
            least gain a row in one step, and 0 runs exactly `max_iter` steps.
        max_iter: The most steps for one start.
        random_state: The seed of the starts and of `sample`.
        warm_start: Start from the last fit.
        n_jobs: Threads; by default every core. The result does not depend on it.
        verbose: "auto" shows progress after two seconds, on a terminal or in a notebook. 1 always
            shows it, and 0 never.
        fixed: Those of "components_", "noise_variance_" and "mean_" that keep their starting values.

    Attributes:
        components_: (k, d) loadings, in the table's units.
        noise_variance_: (d,).
        mean_: (d,).
        factor_correlation_: (k, k); the identity unless the rotation is "oblimin".
        log_likelihood_: The total over the training rows.
        prior_: The strength of the prior that the fit ended with; 0 is maximum likelihood.

    Examples:
        >>> birds = lt.read("examples/penguins.csv").select([2, 3, 4, 5])
        >>> model = lt.FactorAnalysis(2, noise_type="isotropic", standardize=True).fit(birds)
        >>> model.transform(birds).shape
        (344, 2)
    """

    n_components: int = 1
    _: KW_ONLY
    prior: PriorOption = "auto"
    noise_type: str = "diagonal"
    rotation: str | None = None
    standardize: bool = False

    def transform(self, X: Any) -> Any:
        """The (n, k) factor scores: each factor's expected value, given the cells that a row has."""
        fit = fit_of(self)
        return prediction.for_each_row(fit, X, {}, prediction.transformed, float, fit.definition.k)

    def sample(self, n_samples: int = 1) -> tuple[Array, Array]:
        """New rows and their factors."""
        rows, z = prediction.sample(fit := fit_of(self), n_samples)
        return rows, z @ np.linalg.cholesky(fit.array("factor_correlation_")).T

    def get_covariance(self) -> Array:
        """The (d, d) covariance of the columns under the model."""
        loadings = uncorrelated((fit := fit_of(self)).attributes)
        return np.asarray(loadings.T @ loadings + np.diag(fit.array("noise_variance_")))

    @property
    def _n_features_out(self) -> int:
        if not self.__sklearn_is_fitted__():  # which scikit-learn finds out by asking for this
            raise AttributeError("_n_features_out")
        return fit_of(self).definition.k
