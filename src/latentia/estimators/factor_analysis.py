"""The `FactorAnalysis` estimator."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import TYPE_CHECKING

import numpy as np

from latentia.data.types import Array
from latentia.definitions.factor_analysis import FactorAnalysisDefinition
from latentia.estimators.attributes import fit_of
from latentia.estimators.base import Estimator
from latentia.estimators.mixins import Imputing, Likelihood, Transforming
from latentia.estimators.types import Floats, TableLike
from latentia.fitting import prediction
from latentia.fitting.definition import HasReferenceModels
from latentia.fitting.prior_option import PriorOption
from latentia.models.abilities import require


@dataclass(repr=False, eq=False)
class FactorAnalysis(
    Transforming,
    Imputing,
    Likelihood,
    Estimator,
    definition=FactorAnalysisDefinition,
):
    """Factor analysis: a few hidden normal factors explain the correlations among many columns.

    Args:
        n_components: How many factors.
        noise_type: "diagonal" gives each column its own noise. "isotropic" gives all columns the
            same noise, which is probabilistic PCA.
        rotation: None, "varimax" or "oblimin".
        standardize: Make isotropic noise equal on the standardized columns, not on the raw ones.
        pattern: For a confirmatory analysis, each factor's name with its columns. The factors have
            variance 1, correlate, and are not rotated. Columns that it does not name are left out.
        prior: "auto" compares starts under a weak prior, and then drops the prior if the data allow.
            None is maximum likelihood, and a number is a multiple of the prior's strength.
        effort: How hard to search for the best optimum. "auto" searches while that is worth the time,
            "quick" runs one good start, and "thorough" is the deepest search.
        n_init: "auto" runs starts until they agree, and then improves the best. A number runs
            exactly that many starts.
        solver: "auto" or "squarem" to extrapolate, or "plain".
        tol: "auto" stops when about 0.001 of total log-likelihood is left to gain. A number is the
            smallest gain per row in one step, and 0 runs exactly `max_iter` steps.
        max_iter: The maximum number of steps for one start.
        random_state: The seed of the starts and of `sample`.
        warm_start: Start from the last fit.
        n_jobs: The number of threads; by default every core. The result does not depend on it.
        verbose: "auto" shows progress after two seconds, on a terminal or in a notebook. 1 always
            shows it, and 0 never.
        fixed: The attributes that keep their starting values: any of "components_", "noise_variance_"
            and "mean_".
            A dict of arrays by attribute holds single entries, with NaN for a free one.

    Attributes:
        components_: (k, d) loadings, in the table's units.
        noise_variance_: (d,) noise variances.
        mean_: (d,) means of the columns.
        factor_correlation_: (k, k) correlations of the factors; the identity unless there is a
            pattern, or the rotation is "oblimin".
        standardized_components_: With a pattern, the loadings on columns of variance 1.
        log_likelihood_: The total log-likelihood of the training rows.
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
    pattern: Mapping[str, Sequence[str | int]] | None = None

    if TYPE_CHECKING:  # the fitted attributes, for editors
        components_: Floats = field(init=False)
        noise_variance_: Floats = field(init=False)
        mean_: Floats = field(init=False)
        factor_correlation_: Floats = field(init=False)
        standardized_components_: Floats = field(init=False)
        log_likelihood_: float = field(init=False)
        prior_: float = field(init=False)

    def transform(self, X: TableLike) -> Floats:
        """The (n, k) factor scores: each factor's expected value, given the cells that a row has."""
        fit = fit_of(self)
        return prediction.for_each_row(fit, X, {}, prediction.transformed, float, fit.definition.k)

    def sample(self, n_samples: int = 1) -> tuple[Array, Array]:
        """Draw new rows. Returns the rows and their factors."""
        fit = fit_of(self)
        rows, z = prediction.sample(fit, n_samples)
        return rows, z @ np.linalg.cholesky(fit.array("factor_correlation_")).T

    def get_covariance(self) -> Array:
        """The (d, d) covariance of the columns under the model."""
        fit = fit_of(self)
        return require(fit.definition, HasReferenceModels).covariance(fit.attributes)
