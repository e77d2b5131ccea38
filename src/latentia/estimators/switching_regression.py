"""The `SwitchingRegression` estimator."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import TYPE_CHECKING, Self

from numpy.typing import ArrayLike
from sklearn.base import RegressorMixin
from sklearn.utils import Tags

from latentia.data.types import Array
from latentia.definitions.switching_regression import SwitchingRegressionDefinition
from latentia.estimators.attributes import fit_of
from latentia.estimators.base import Estimator, arguments_of
from latentia.estimators.mixins import Forecast, Incremental, Likelihood, Regressing
from latentia.estimators.types import CellValues, Floats, RowValues, Start, TableLike
from latentia.fitting import forecasting, prediction
from latentia.fitting.prior_option import PriorOption


@dataclass(repr=False, eq=False)
class SwitchingRegression(
    Regressing,
    RegressorMixin,
    Likelihood,
    Incremental,
    Estimator,
    definition=SwitchingRegressionDefinition,
):
    """A Markov-switching regression: each hidden state has its own regression of y on X.

    Every method that takes X also takes `time`, and `lengths` or `sequences`, as an
    `HMM`'s does. To continue an earlier `filter`, pass its last row as `previous` to `predict` or
    `filter`.

    Args:
        n_components: How many states.
        family: "gaussian", "poisson" (log link) or "binomial" (logit link).
        shared: Columns whose slopes are the same in every state. "intercept" may be among them.
        shared_variance: Whether every state has the same variance.
        covariates: Columns that predict the transitions, by a logit, and are not otherwise modelled.
            A row's covariates apply to the transition into that row.
        initial: "free" fits the probabilities of the first state, and "stationary" uses the chain's
            stationary distribution.
        lags: Earlier targets as predictors, named "lag 1" and so on: the last so many, or those at
            the listed lags. A row that lacks one is a step with nothing seen.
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
        fixed: The attributes that keep their starting values: any of the chain's, and all or none of
            the regressions'.
            A dict of arrays by attribute holds single entries, with NaN for a free one.

    Attributes:
        coef_: (k, terms) coefficients, in the table's units, for `term_names_`.
        intercept_: (k,) intercepts.
        scale_: (k,) standard deviations of the errors; 1 unless the family is Gaussian.
        startprob_: (k,) probabilities of a sequence's first state.
        transmat_: (k, k) transition matrix; entry (i, j) is the probability of going from state i to j.
        transition_rates_: If the times are uneven, the (k, k) rates of a chain in continuous time, for
            each day or unit of time. `transmat_` is then that of the median gap.
        transition_coef_: With covariates, (k, k, terms) log odds ratios of each transition against
            staying. The terms are in `covariate_names_`, and the intercepts in `transition_intercept_`.
            `transmat_` is then evaluated at the covariates' means.
        log_likelihood_: The total log-likelihood of the training rows.
        prior_: The strength of the prior that the fit ended with; 0 is maximum likelihood.

    Examples:
        >>> rng = np.random.default_rng(0)
        >>> x = rng.normal(size=(300, 1))
        >>> y = np.repeat([2, -1, 2], 100) * x[:, 0] + rng.normal(0, 0.1, 300)
        >>> lt.SwitchingRegression(2, random_state=0).fit(x, y).coef_.round(1).tolist()
        [[2.0], [-1.0]]
    """

    n_components: int = 2
    _: KW_ONLY
    prior: PriorOption = "auto"
    family: str = "gaussian"
    shared: Sequence[str | int] = ()
    shared_variance: bool = False
    covariates: Sequence[str | int] | None = None
    initial: str = "free"
    lags: int | Sequence[int] = 0

    if TYPE_CHECKING:  # the fitted attributes, for editors
        coef_: Floats = field(init=False)
        intercept_: Floats = field(init=False)
        scale_: Floats = field(init=False)
        term_names_: list[str] = field(init=False)
        startprob_: Floats = field(init=False)
        transmat_: Floats = field(init=False)
        transition_rates_: Floats = field(init=False)
        transition_coef_: Floats = field(init=False)
        transition_intercept_: Floats = field(init=False)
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
        lengths: ArrayLike | None = None,
        sequences: RowValues | None = None,
        time: RowValues | bool | None = None,
        trials: RowValues | None = None,
        offset: RowValues | None = None,
        labels: RowValues | None = None,
        start: Start | None = None,
    ) -> Self:
        """Fit the model.

        Args:
            X: The predictors and any covariates. Covariates may have no missing cell.
            y: The target; for a binomial, the successes. A row that lacks it, or a predictor, is a
                step with nothing seen.
            sample_weight: How many copies each sequence counts as.
            survey_weight: Sampling weights, in place of `sample_weight`. Their scale has no effect.
            lengths: The number of rows in each sequence.
            sequences: An id for each row, or the name of a column of them.
            time: Each row's date or time, or the name of a column of them. By default it is a frame's
                index, if that holds dates. False takes the rows as even steps in their order.
            trials: For a binomial, one number or one for each row. By default 1.
            offset: A term of the link whose coefficient is 1.
            labels: Known states, -1 or missing where unknown.
            start: A state for each row, or a dict of starting values by fitted attribute.
        """
        per_row = {
            "lengths": lengths,
            "sequences": sequences,
            "time": time,
            "trials": trials,
            "offset": offset,
            "labels": labels,
        }
        return self._fit(
            X, y, sample_weight=sample_weight, survey_weight=survey_weight, start=start, **per_row
        )

    def filter(
        self,
        X: TableLike,
        y: RowValues,
        *,
        previous: ArrayLike | None = None,
        **per_row: CellValues | None,
    ) -> Floats:
        """The (n, k) probabilities of the states, given only each row and those before it."""
        fit = fit_of(self)
        arguments = arguments_of(self, X, y, per_row, previous=previous)
        return prediction.for_each_row(
            fit, X, arguments, prediction.filtered, float, fit.definition.k
        )

    def forecast(
        self,
        X: TableLike,
        y: RowValues | None = None,
        steps: int = 1,
        *,
        level: float = 0.95,
        previous: ArrayLike | None = None,
        **per_row: CellValues | None,
    ) -> Forecast:
        """Forecast the target for the `steps` steps that follow each sequence's last target.

        If the model has predictors besides its lags, each sequence must end in `steps` rows that have
        those and no target. An interval holds its target with probability `level`, if the fitted
        parameters are true.
        """
        if isinstance(y, int):
            raise TypeError(f"the second argument is the target; pass steps={y} by name")
        arguments = arguments_of(self, X, y, per_row, previous=previous)
        ahead = forecasting.forecast(fit_of(self), X, arguments, steps, level)
        values, lower, upper = ahead.cells[..., 0]
        return Forecast(
            ahead.beliefs, values, lower, upper, ahead.times.to_numpy(zero_copy_only=False)
        )

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True  # such a row is a step with nothing seen
        return tags
