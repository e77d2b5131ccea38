"""The `ItemResponse` estimator."""

from dataclasses import KW_ONLY, dataclass, field
from typing import TYPE_CHECKING

from latentia.data.batch import Batch
from latentia.data.schema import Level
from latentia.data.types import Array
from latentia.definitions.item_response import ItemResponseDefinition
from latentia.estimators.attributes import fit_of
from latentia.estimators.base import Estimator
from latentia.estimators.mixins import Imputing, Likelihood, Transforming
from latentia.estimators.types import Floats, TableLike
from latentia.fitting import prediction
from latentia.fitting.fit import Fit
from latentia.fitting.prior_option import PriorOption


@dataclass(repr=False, eq=False)
class ItemResponse(
    Transforming, Imputing, Likelihood, Estimator, definition=ItemResponseDefinition
):
    """An item response model: one normal trait explains binary or ordered answers.

    It covers the one- and two-parameter logistic models, and the graded response model.
    The log odds of an answer above a step are the step's intercept, plus the item's slope times the
    trait. Answers are numbers, two words, or an ordered category.

    Args:
        equal_slopes: Whether all the items have one slope, as in Rasch's model.
        n_components: The number of traits, which must be 1.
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
        fixed: The attributes that keep their starting values: "slopes_", "intercepts_" or both.
            A dict of arrays by attribute holds single entries, with NaN for a free one.

    Attributes:
        slopes_: (d,) slopes (discriminations) of the items.
        intercepts_: One for each step, item by item: (d,) if the items are binary.
        difficulties_: For each step, the trait at which half of the persons answer above it.
        levels_: Each item's answers in order, by name.
        log_likelihood_: The total log-likelihood of the training rows.
        prior_: The strength of the prior that the fit ended with; 0 is maximum likelihood.

    Examples:
        >>> rng = np.random.default_rng(0)
        >>> right = rng.normal(size=(500, 1)) + rng.logistic(size=(500, 8)) > np.linspace(-1, 1, 8)
        >>> lt.ItemResponse().fit(right).transform(right).shape
        (500, 1)
    """

    _: KW_ONLY
    equal_slopes: bool = False
    n_components: int = 1
    prior: PriorOption = "auto"

    if TYPE_CHECKING:  # the fitted attributes, for editors
        slopes_: Floats = field(init=False)
        intercepts_: Floats = field(init=False)
        difficulties_: Floats = field(init=False)
        levels_: dict[str, tuple[Level, ...]] = field(init=False)
        log_likelihood_: float = field(init=False)
        prior_: float = field(init=False)

    def transform(self, X: TableLike) -> Floats:
        """The (n, 1) scores: each person's expected trait, given the answers that are present."""
        return prediction.for_each_row(fit_of(self), X, {}, _traits, float, 1)

    def trait_errors(self, X: TableLike) -> Floats:
        """The (n,) standard errors of the scores from `transform`."""
        return prediction.for_each_row(fit_of(self), X, {}, _trait_errors, float)

    def sample(self, n_samples: int = 1) -> tuple[TableLike, Array]:
        """Draw new answers, as the kind of table that was fitted. Returns them and their traits."""
        return prediction.sample(fit_of(self), n_samples)


def _traits(fit: Fit, batch: Batch) -> Array:
    return prediction.transformed(fit, batch)[:, :1]


def _trait_errors(fit: Fit, batch: Batch) -> Array:
    return prediction.transformed(fit, batch)[:, 1]
