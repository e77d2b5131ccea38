"""The `HMM` estimator."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import TYPE_CHECKING, Any, Self

from numpy.typing import ArrayLike

from latentia.data.types import Array
from latentia.definitions.hmm import HMMDefinition
from latentia.estimators.attributes import fit_of
from latentia.estimators.base import Estimator
from latentia.estimators.mixins import (
    Clustering,
    Forecast,
    Incremental,
    Likelihood,
    sample_sequences,
)
from latentia.estimators.types import CellValues, Floats, RowValues, Start, TableLike
from latentia.fitting import forecasting, prediction
from latentia.fitting.column_families import Families
from latentia.fitting.prior_option import PriorOption


@dataclass(repr=False, eq=False)
class HMM(Clustering, Likelihood, Incremental, Estimator, definition=HMMDefinition):
    """A hidden Markov model, fitted by Baum-Welch.

    Every method that takes X also takes `lengths`, one for each sequence, or `sequences`, an id for
    each row. With neither, X is one sequence. Weights are for whole sequences. `time` orders the
    rows and gives their gaps; with none, they are even steps in their order.

    Args:
        n_components: How many states.
        families: The columns' families, as for `Mixture`.
        covariance_type: The structure of the Gaussian block, and of the Student block.
        standardize: Impose the covariance structure on standardized columns, as for `Mixture`.
        covariates: Columns that predict the transitions, by a logit, and are not otherwise modelled.
            A row's covariates apply to the transition into that row.
        initial: "free" fits the probabilities of the first state, and "stationary" uses the chain's
            stationary distribution.
        n_mix: The number of components in each state's mixture.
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
        fixed: The attributes that keep their starting values: any of "startprob_", "transmat_" and
            "distributions_". "means_" and "covariances_" fix only those of the Gaussian block.
            A dict of arrays by attribute holds single entries, with NaN for a free one.

    Attributes:
        startprob_: (k,) probabilities of a sequence's first state.
        transmat_: (k, k) transition matrix; entry (i, j) is the probability of going from state i to j.
        transition_rates_: If the times are uneven, the (k, k) rates of a chain in continuous time, for
            each day or unit of time. `transmat_` is then that of the median gap.
        transition_coef_: With covariates, (k, k, terms) log odds ratios of each transition against
            staying. The terms are in `covariate_names_`, and the intercepts in `transition_intercept_`.
            `transmat_` is then evaluated at the covariates' means.
        mix_weights_: With `n_mix`, the (k, n_mix) weights within each state. `distributions_` then has
            every component, state by state.
        families_: Each column's family, by name.
        distributions_: Each family's parameters in the table's units, by name.
        log_likelihood_: The total log-likelihood of the training sequences.
        prior_: The strength of the prior that the fit ended with; 0 is maximum likelihood.

    Examples:
        >>> series = [[0.1], [-0.2], [0.0], [5.2], [4.9], [5.0], [0.3], [-0.1]]
        >>> lt.HMM(2, random_state=0).fit(series).predict(series)
        array([0, 0, 0, 1, 1, 1, 0, 0])
    """

    n_components: int = 2
    _: KW_ONLY
    prior: PriorOption = "auto"
    families: Families = None
    covariance_type: str = "full"
    standardize: bool = False
    covariates: Sequence[str | int] | None = None
    initial: str = "free"
    n_mix: int = 1

    if TYPE_CHECKING:  # the fitted attributes, for editors
        startprob_: Floats = field(init=False)
        transmat_: Floats = field(init=False)
        transition_rates_: Floats = field(init=False)
        transition_coef_: Floats = field(init=False)
        transition_intercept_: Floats = field(init=False)
        covariate_names_: list[str] = field(init=False)
        mix_weights_: Floats = field(init=False)
        families_: dict[str, str] = field(init=False)
        distributions_: dict[str, Any] = field(init=False)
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
        censored: CellValues | None = None,
        labels: RowValues | None = None,
        start: Start | None = None,
    ) -> Self:
        """Fit the model.

        Args:
            X: An array or a data frame. NaN or null is a missing cell.
            y: Not used.
            sample_weight: How many copies each sequence counts as.
            survey_weight: Sampling weights, in place of `sample_weight`. Their scale has no effect.
            lengths: The number of rows in each sequence.
            sequences: An id for each row, or the name of a column of them.
            time: Each row's date or time, or the name of a column of them. By default it is a frame's
                index, if that holds dates. False takes the rows as even steps in their order.
            censored: Masks of the censored cells, as for `Mixture`.
            labels: Known states, -1 or missing where unknown.
            start: A state for each row, or a dict of starting values by fitted attribute. Zeros
                in "transmat_", "transition_rates_" and "startprob_" stay zero.
        """
        per_row = {
            "lengths": lengths,
            "sequences": sequences,
            "time": time,
            "labels": labels,
            "censored": censored,
        }
        return self._fit(
            X, y, sample_weight=sample_weight, survey_weight=survey_weight, start=start, **per_row
        )

    def filter(
        self, X: TableLike, *, previous: ArrayLike | None = None, **per_row: CellValues | None
    ) -> Floats:
        """The (n, k) probabilities of the states, given only each row and those before it.

        To continue an earlier call, pass its last row as `previous`, or one row for each sequence.
        """
        fit = fit_of(self)
        arguments = {"previous": previous, **per_row}
        return prediction.for_each_row(
            fit, X, arguments, prediction.filtered, float, fit.definition.k
        )

    def forecast(
        self,
        X: TableLike,
        steps: int = 1,
        *,
        level: float = 0.95,
        previous: ArrayLike | None = None,
        **per_row: CellValues | None,
    ) -> Forecast:
        """Forecast the `steps` steps that follow each sequence, as the kind of table that was fitted.

        An interval holds its cell with probability `level`, if the fitted parameters are true. With
        covariates, each sequence must end in `steps` rows that have only those. `previous` is as
        for `filter`.
        """
        fit = fit_of(self)
        ahead = forecasting.forecast(fit, X, {"previous": previous, **per_row}, steps, level)
        values, lower, upper = ahead.tables(fit.backend)
        return Forecast(
            ahead.beliefs, values, lower, upper, ahead.times.to_numpy(zero_copy_only=False)
        )

    def sample(
        self,
        n_samples: int | None = None,
        *,
        lengths: ArrayLike | None = None,
        like: TableLike | None = None,
        **per_row: CellValues | None,
    ) -> tuple[TableLike, Array]:
        """Draw new rows, as the kind of table that was fitted. Returns the rows and their states.

        They are one sequence of `n_samples` rows, 1 by default, or sequences of these `lengths`. A
        model with covariates needs a table as `like`, and keeps that table's covariates and sequences.
        """
        if like is not None:
            return prediction.sample_given_predictors(
                fit_of(self), like, {"lengths": lengths, **per_row}
            )
        return sample_sequences(self, n_samples, lengths)
