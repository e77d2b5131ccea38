"""The `Mixture` estimator."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import TYPE_CHECKING, Any, Self

from latentia.data.types import Array
from latentia.definitions.mixture import MixtureDefinition
from latentia.estimators.attributes import fit_of
from latentia.estimators.base import Estimator
from latentia.estimators.mixins import Clustering, GroupFeatures, Incremental, Likelihood
from latentia.estimators.types import CellValues, Floats, RowValues, Start, TableLike
from latentia.fitting import prediction
from latentia.fitting.column_families import Families
from latentia.fitting.prior_option import PriorOption


@dataclass(repr=False, eq=False)
class Mixture(
    Clustering, GroupFeatures, Likelihood, Incremental, Estimator, definition=MixtureDefinition
):
    """A mixture for a table of any columns: numbers, categories, counts, with missing cells.

    Args:
        n_components: How many groups.
        families: One name for all columns, or a dict from column to name: "gaussian", "amount",
            "student", "categorical", "poisson", "negative_binomial", "zero_inflated_poisson",
            "multinomial", "gamma", "weibull", "lognormal" or "von_mises_fisher"; or a subclass of
            `Family`. Other numbers are Gaussian, or amounts if they are clearly skewed or heap at
            zero. Text, categories and booleans are categorical.
        covariance_type: The structure of the Gaussian columns and amounts, and of the Student block.
        outliers: Add a uniform background, which is label -1 and the last column of
            `predict_proba` and of `weights_`.
        covariates: Columns that predict the group, by a multinomial logit, and are not modelled.
        standardize: Impose the covariance structure on standardized columns. This matters only for
            structures that depend on scale, such as "spherical". Results stay in the table's units.
        prior: "auto" compares starts under a weak prior, and then drops the prior if the data allow.
            None is maximum likelihood, and a number is a multiple of the prior's strength.
        effort: How hard to search for the best optimum. "auto" searches while that is worth the time,
            "quick" runs one good start, and "thorough" is the deepest search.
        n_init: "auto" runs starts until they agree, and then improves the best. A number runs
            exactly that many starts.
        solver: "auto" or "squarem" to extrapolate, "plain", or "online" for `max_iter` epochs.
        tol: "auto" stops when about 0.001 of total log-likelihood is left to gain. A number is the
            smallest gain per row in one step, and 0 runs exactly `max_iter` steps.
        max_iter: The maximum number of steps for one start.
        random_state: The seed of the starts and of `sample`.
        warm_start: Start from the last fit.
        n_jobs: The number of threads; by default every core. The result does not depend on it.
        verbose: "auto" shows progress after two seconds, on a terminal or in a notebook. 1 always
            shows it, and 0 never.
        arcsinh: A cofactor c, to model each measurement x as arcsinh(x / c), as is usual for cytometry.
        device: "cuda" runs the passes on a GPU, through PyTorch, if every column is Gaussian.
        fixed: The attributes that keep their starting values: "weights_", "distributions_" or both.
            "means_" and "covariances_" fix only those of the Gaussian block.
            A dict of arrays by attribute holds single entries, with NaN for a free one.

    Attributes:
        weights_: (k,) mixing weights, largest first unless a start or labels set the order.
        families_: Each column's family, by name.
        distributions_: Each family's parameters in the table's units, by name.
        covariate_coef_: With covariates, (k, terms) log odds ratios against group 0. The terms
            are in `covariate_names_`, and the intercepts in `covariate_intercept_`.
        log_likelihood_: The total log-likelihood of the training rows.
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

    if TYPE_CHECKING:  # the fitted attributes, for editors
        weights_: Floats = field(init=False)
        families_: dict[str, str] = field(init=False)
        distributions_: dict[str, Any] = field(init=False)
        covariate_coef_: Floats = field(init=False)
        covariate_intercept_: Floats = field(init=False)
        covariate_names_: list[str] = field(init=False)
        classes_: Array = field(init=False)
        log_likelihood_: float = field(init=False)
        prior_: float = field(init=False)

    def fit(
        self,
        X: TableLike,
        y: RowValues | None = None,
        sample_weight: RowValues | None = None,
        *,
        survey_weight: RowValues | None = None,
        censored: CellValues | None = None,
        labels: RowValues | None = None,
        start: Start | None = None,
    ) -> Self:
        """Fit the model.

        Args:
            X: An array, a data frame, a Dask collection or a `scan`. NaN or null is a missing cell.
            y: Not used.
            sample_weight: How many copies each row counts as.
            survey_weight: Sampling weights, in place of `sample_weight`. Their scale has no effect.
            censored: A dict from column to mask, true where the real value is above the cell. With
                one column of times, the mask alone will do.
            labels: Known classes, -1 or missing where unknown.
            start: An assignment (a label for each row), or a dict of starting values by fitted attribute.

        If X is a data frame, any argument with one value per row may be a column's name.
        """
        per_row = {"survey_weight": survey_weight, "censored": censored, "labels": labels}
        return self._fit(X, y, sample_weight=sample_weight, start=start, **per_row)

    def sample(self, n_samples: int = 1) -> tuple[TableLike, Array]:
        """Draw new rows, sorted by component. Returns the rows and their components.

        The rows are the same kind of table as the one that was fitted.
        """
        return prediction.sample(fit_of(self), n_samples)
