"""`Mixture`."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

from latentia.data.types import Array
from latentia.definitions.mixture import MixtureDefinition
from latentia.estimators.attributes import fit_of
from latentia.estimators.base import Estimator
from latentia.estimators.mixins import Clustering, Incremental, Likelihood
from latentia.fitting import prediction
from latentia.fitting.column_families import Families
from latentia.fitting.prior_option import PriorOption


@dataclass(repr=False, eq=False)
class Mixture(Clustering, Likelihood, Incremental, Estimator, definition=MixtureDefinition):
    """A mixture for a table of any columns: numbers, categories, counts, with missing cells.

    Args:
        n_components: How many groups.
        families: One name for all columns, or a dict from column to name: "gaussian", "student",
            "categorical", "poisson", "negative_binomial", "zero_inflated_poisson", "multinomial",
            "gamma", "weibull", "lognormal" or "von_mises_fisher"; or a subclass of `Family`. Other
            columns go by type: numbers are Gaussian; text, categories and booleans are categorical.
        covariance_type: The structure of the Gaussian block, and of the Student block.
        outliers: Add a uniform background, which is label -1 and the last column of
            `predict_proba` and of `weights_`.
        covariates: Columns that predict the group, by a multinomial logit, and are not modelled.
        standardize: For the structures that depend on units, such as "spherical": hold the
            structure on standardized columns. Results stay in the table's units.
        prior: "auto" has starts compete under a weak prior, and drops it where the data supports
            that. None is maximum likelihood, and a number is a multiple of the prior's strength.
        effort: "auto" searches while that pays, "quick" runs one good start, and "thorough" is the
            deepest search.
        n_init: A number runs exactly that many starts, in place of the search.
        solver: "auto" or "squarem" to extrapolate, "plain", or "online" for `max_iter` epochs.
        tol: "auto" stops when about 0.001 of total log-likelihood is left to gain. A number is the
            least gain a row in one step, and 0 runs exactly `max_iter` steps.
        max_iter: The most steps for one start.
        random_state: The seed of the starts and of `sample`.
        warm_start: Start from the last fit.
        n_jobs: Threads; by default every core. The result does not depend on it.
        verbose: "auto" shows progress after two seconds, on a terminal or in a notebook. 1 always
            shows it, and 0 never.
        arcsinh: A cofactor c. Measurements are then modelled as arcsinh(x / c), as is usual for cytometry.
        device: "cuda" runs the passes on a GPU, through PyTorch, if every column is Gaussian.
        fixed: Those of "weights_" and "distributions_" that keep their starting values; "means_"
            and "covariances_" hold those of the Gaussian block alone.

    Attributes:
        weights_: (k,), falling unless a start or labels set the order.
        families_: Each column's family, by name.
        distributions_: Each family's parameters in the table's units, by name.
        covariate_coef_: With covariates, (k, terms) log odds ratios against group 0. The terms
            are in `covariate_names_`, and the intercepts in `covariate_intercept_`.
        log_likelihood_: The total over the training rows.
        prior_: The strength of the prior that the fit ended with; 0 is maximum likelihood.

    Examples:
        >>> birds = lt.read("examples/penguins.csv").select(["island", "body_mass_g"])
        >>> model = lt.Mixture(2, random_state=0).fit(birds)
        >>> model.families_
        {'island': 'categorical', 'body_mass_g': 'gaussian'}
    """

    n_components: int = 1
    _: KW_ONLY
    arcsinh: float | None = None
    device: str | None = None
    prior: PriorOption = "auto"
    families: Families = None
    covariance_type: str = "full"
    outliers: bool = False
    covariates: Sequence[str | int] | None = None
    standardize: bool = False

    def fit(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        *,
        survey_weight: Any = None,
        censored: Any = None,
        labels: Any = None,
        start: Any = None,
    ) -> Self:
        """Fit the model.

        Args:
            X: An array, a data frame, a Dask collection or a `scan`. NaN or null is a missing cell.
            y: Not used.
            sample_weight: How many copies each row counts as.
            survey_weight: In its place, sampling weights, whose scale means nothing.
            censored: A dict from column to mask, true where the real value is above the cell. With
                one column of times, the mask alone will do.
            labels: Known classes, -1 or missing where unknown.
            start: A partition, one label a row, or a dict of starting values by fitted attribute.

        With a frame, an argument with one value a row may be a column's name.
        """
        per_row = {"survey_weight": survey_weight, "censored": censored, "labels": labels}
        return self._fit(X, y, sample_weight=sample_weight, start=start, **per_row)

    def sample(self, n_samples: int = 1) -> tuple[Any, Array]:
        """New rows, as the kind of table that was fitted, and their components in order."""
        return prediction.sample(fit_of(self), n_samples)
