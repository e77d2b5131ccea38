"""The `FactorMixture` estimator."""

from dataclasses import KW_ONLY, dataclass, field
from typing import TYPE_CHECKING

from latentia.data.types import Array
from latentia.definitions.factor_mixture import FactorMixtureDefinition
from latentia.estimators.attributes import fit_of
from latentia.estimators.base import Estimator
from latentia.estimators.mixins import Clustering, GroupFeatures, Incremental, Likelihood
from latentia.estimators.types import CellValues, Floats, TableLike
from latentia.fitting import prediction
from latentia.fitting.prior_option import PriorOption


@dataclass(repr=False, eq=False)
class FactorMixture(
    Clustering,
    GroupFeatures,
    Likelihood,
    Incremental,
    Estimator,
    definition=FactorMixtureDefinition,
):
    """A mixture of factor analysers, for tables with too many columns for full covariances.

    Args:
        n_components: How many groups.
        n_factors: How many factors each group has.
        shared_noise: Whether a column's noise is the same in every group.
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
        fixed: "weights_" keeps the weights at their starting values.

    Attributes:
        weights_: (k,) mixing weights, largest first unless a start or labels set the order.
        means_: (k, d) means of the components.
        components_: (k, n_factors, d) loadings, in the table's units.
        noise_variance_: (d,) noise variances, or (k, d) without `shared_noise`.
        log_likelihood_: The total log-likelihood of the training rows.
        prior_: The strength of the prior that the fit ended with; 0 is maximum likelihood.

    Examples:
        >>> birds = lt.read("examples/penguins.csv").select([2, 3, 4, 5])
        >>> lt.FactorMixture(3, random_state=0).fit(birds).components_.shape
        (3, 1, 4)
    """

    n_components: int = 1
    _: KW_ONLY
    prior: PriorOption = "auto"
    n_factors: int = 1
    shared_noise: bool = True

    if TYPE_CHECKING:  # the fitted attributes, for editors
        weights_: Floats = field(init=False)
        means_: Floats = field(init=False)
        components_: Floats = field(init=False)
        noise_variance_: Floats = field(init=False)
        classes_: Array = field(init=False)
        log_likelihood_: float = field(init=False)
        prior_: float = field(init=False)

    def factor_scores(self, X: TableLike, **per_row: CellValues | None) -> Floats:
        """The (n, n_factors) expected factors of each row, in its likeliest component."""
        fit = fit_of(self)
        return prediction.for_each_row(
            fit, X, per_row, prediction.transformed, float, fit.array("components_").shape[1]
        )

    def sample(self, n_samples: int = 1) -> tuple[Array, Array]:
        """Draw new rows, sorted by component. Returns the rows and their components."""
        return prediction.sample(fit_of(self), n_samples)
