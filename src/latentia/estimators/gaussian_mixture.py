"""The `GaussianMixture` estimator."""

from dataclasses import KW_ONLY, dataclass, field
from typing import TYPE_CHECKING

from numpy.typing import ArrayLike

from latentia.data.types import Array
from latentia.definitions.gaussian_mixture import GaussianMixtureDefinition
from latentia.estimators.attributes import fit_of
from latentia.estimators.base import Estimator
from latentia.estimators.mixins import Clustering, GroupFeatures, Incremental, Likelihood
from latentia.estimators.types import Floats
from latentia.fitting import prediction
from latentia.fitting.prior_option import PriorOption


@dataclass(repr=False, eq=False)
class GaussianMixture(
    Clustering,
    GroupFeatures,
    Likelihood,
    Incremental,
    Estimator,
    definition=GaussianMixtureDefinition,
):
    """A mixture of Gaussians. Missing cells are hidden variables.

    Args:
        n_components: How many Gaussians.
        covariance_type: "full", "tied", "diag", "spherical", or one of `COVARIANCE_TYPES`.
        tol: "auto" stops when about 0.001 of total log-likelihood is left to gain. A number is the
            smallest gain per row in one step, and 0 runs exactly `max_iter` steps.
        reg_covar: An amount added to each variance, in the data's units. The fit does not need it.
        max_iter: The maximum number of steps for one start.
        prior: "auto" compares starts under a weak prior, and then drops the prior if the data allow.
            None is maximum likelihood, and a number is a multiple of the prior's strength.
        effort: How hard to search for the best optimum. "auto" searches while that is worth the time,
            "quick" runs one good start, and "thorough" is the deepest search.
        n_init: "auto" runs starts until they agree, and then improves the best. A number runs
            exactly that many starts.
        init_params: "auto" varies the starts. "kmeans", "k-means++", "random" and
            "random_from_data" make them all of that kind.
        weights_init: Starting weights.
        means_init: Starting means.
        precisions_init: Starting inverse covariances, shaped as `precisions_`.
        random_state: The seed of the starts and of `sample`.
        warm_start: Start from the last fit.
        verbose: "auto" shows progress after two seconds, on a terminal or in a notebook. 1 always
            shows it, and 0 never.
        verbose_interval: Ignored, and accepted for compatibility with scikit-learn. The progress bar
            is redrawn at intervals of time.
        solver: "auto" or "squarem" to extrapolate, "plain", or "online" for `max_iter` epochs.
        n_jobs: The number of threads; by default every core. The result does not depend on it.
        arcsinh: A cofactor c, to model each measurement x as arcsinh(x / c), as is usual for cytometry.
        device: "cuda" runs the passes on a GPU, through PyTorch.
        fixed: The attributes that keep their starting values: any of "weights_", "means_" and
            "covariances_".
            A dict of arrays by attribute holds single entries, with NaN for a free one.

    Attributes:
        weights_: (k,) mixing weights, largest first unless a start or labels set the order.
        means_: (k, d) means of the components.
        covariances_: (k, d, d); (d, d) if "tied", (k, d) if "diag" and (k,) if "spherical".
        precisions_: The inverses of the covariances, which are zero in constant or collinear columns.
        precisions_cholesky_: Upper triangular factors of the precisions.
        log_likelihood_: The total log-likelihood of the training rows.
        prior_: The strength of the prior that the fit ended with; 0 is maximum likelihood.
        lower_bound_: The mean log-likelihood of a training row.
        lower_bounds_: That mean after each step.

    Examples:
        >>> birds = lt.read("examples/penguins.csv").select([2, 3, 4, 5])
        >>> model = lt.GaussianMixture(3, random_state=0).fit(birds)
        >>> model.weights_.round(2), round(model.log_likelihood_, 1)
        (array([0.45, 0.36, 0.19]), -5150.7)
    """

    n_components: int = 1
    _: KW_ONLY
    arcsinh: float | None = None
    device: str | None = None
    prior: PriorOption = "auto"
    covariance_type: str = "full"
    reg_covar: float = 0.0
    init_params: str = "auto"
    weights_init: ArrayLike | None = None
    means_init: ArrayLike | None = None
    precisions_init: ArrayLike | None = None
    verbose_interval: int = 10

    if TYPE_CHECKING:  # the fitted attributes, for editors
        weights_: Floats = field(init=False)
        means_: Floats = field(init=False)
        covariances_: Floats = field(init=False)
        precisions_: Floats = field(init=False)
        precisions_cholesky_: Floats = field(init=False)
        lower_bound_: float = field(init=False)
        lower_bounds_: list[float] = field(init=False)
        classes_: Array = field(init=False)
        log_likelihood_: float = field(init=False)
        prior_: float = field(init=False)

    def sample(self, n_samples: int = 1) -> tuple[Array, Array]:
        """Draw new rows, sorted by component. Returns the rows and their components."""
        return prediction.sample(fit_of(self), n_samples)
