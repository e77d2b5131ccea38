"""The `BayesianGaussianMixture` estimator."""

from dataclasses import KW_ONLY, dataclass, field
from typing import TYPE_CHECKING

from numpy.typing import ArrayLike

from latentia.data.types import Array
from latentia.definitions.bayesian_mixture import BayesianGaussianMixtureDefinition
from latentia.estimators.attributes import fit_of
from latentia.estimators.base import Estimator
from latentia.estimators.mixins import Clustering, GroupFeatures, Likelihood
from latentia.estimators.types import Floats
from latentia.fitting import prediction


@dataclass(repr=False, eq=False)
class BayesianGaussianMixture(
    Clustering, GroupFeatures, Likelihood, Estimator, definition=BayesianGaussianMixtureDefinition
):
    """A mixture of Gaussians by variational EM, which leaves empty the components that it does not need.

    The options, the attributes and the default priors are scikit-learn's.

    Args:
        n_components: The maximum number of Gaussians.
        covariance_type: "full", "tied", "diag" or "spherical".
        weight_concentration_prior_type: "dirichlet_process" or "dirichlet_distribution".
        weight_concentration_prior: A larger value favours more components. By default
            1 / `n_components`.
        mean_precision_prior: How many rows the prior on a mean counts as. By default 1.
        mean_prior: The centre of the prior on the means. By default the columns' means.
        degrees_of_freedom_prior: The degrees of freedom of the Wishart prior on a precision matrix.
            By default the number of columns.
        covariance_prior: The inverse scale matrix of that Wishart prior, shaped as one covariance.
            By default the columns' covariance.
        reg_covar: An amount added to each variance, in the data's units. The fit does not need it.
        init_params: How starts are made, as for `GaussianMixture`.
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
        verbose_interval: Ignored, and accepted for compatibility with scikit-learn. The progress bar
            is redrawn at intervals of time.
        arcsinh: A cofactor c, to model each measurement x as arcsinh(x / c), as is usual for cytometry.
        device: "cuda" runs the passes on a GPU, through PyTorch.
        fixed: Nothing can be fixed; use the priors.

    Attributes:
        weights_: (k,) expected weights, largest first unless a start or labels set the order.
        counts_: (k,) expected numbers of rows, which are 0 for the components that are not needed.
        means_: (k, d) means of the components.
        covariances_: The inverses of the expected precisions, shaped as a `GaussianMixture`'s.
        elbo_: The complete lower bound on the log evidence, which can be compared between fits.
        lower_bound_: scikit-learn's version of the bound, without the constants that depend on the model.

    Examples:
        >>> birds = lt.read("examples/penguins.csv").select([2, 3, 4, 5])
        >>> model = lt.BayesianGaussianMixture(8, random_state=0).fit(birds)
        >>> int((model.counts_ > 1).sum())
        3
    """

    n_components: int = 1
    _: KW_ONLY
    covariance_type: str = "full"
    weight_concentration_prior_type: str = "dirichlet_process"
    weight_concentration_prior: float | None = None
    mean_precision_prior: float | None = None
    mean_prior: ArrayLike | None = None
    degrees_of_freedom_prior: float | None = None
    covariance_prior: ArrayLike | None = None
    reg_covar: float = 0.0
    init_params: str = "auto"
    verbose_interval: int = 10
    arcsinh: float | None = None
    device: str | None = None

    if TYPE_CHECKING:  # the fitted attributes, for editors
        weights_: Floats = field(init=False)
        means_: Floats = field(init=False)
        covariances_: Floats = field(init=False)
        precisions_: Floats = field(init=False)
        precisions_cholesky_: Floats = field(init=False)
        lower_bound_: float = field(init=False)
        lower_bounds_: list[float] = field(init=False)
        counts_: Floats = field(init=False)
        elbo_: float = field(init=False)
        classes_: Array = field(init=False)

    def sample(self, n_samples: int = 1) -> tuple[Array, Array]:
        """Draw new rows, sorted by component. Returns the rows and their components."""
        return prediction.sample(fit_of(self), n_samples)
