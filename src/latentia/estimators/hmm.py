"""`HMM`."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, NamedTuple, Self

from latentia.data.types import Array
from latentia.definitions.hmm import HMMDefinition
from latentia.estimators.attributes import fit_of
from latentia.estimators.base import Estimator
from latentia.estimators.mixins import Clustering, Incremental, Likelihood, sequences_drawn
from latentia.fitting import prediction
from latentia.fitting.column_families import Families
from latentia.fitting.prior_option import PriorOption
from latentia.fitting.reading import counted_rows


class Forecast(NamedTuple):
    """`steps` rows for each sequence, one sequence after another."""

    probabilities: Array  # of the states
    values: Any  # expected values and likeliest levels, as the kind of table that was fitted


@dataclass(repr=False, eq=False)
class HMM(Clustering, Likelihood, Incremental, Estimator, definition=HMMDefinition):
    """A hidden Markov model, fitted by Baum-Welch. Rows are in the order of time.

    Every method that takes X also takes `lengths`, one for each sequence, or `sequences`, an id for
    each row. With neither, X is one sequence. Weights are for whole sequences.

    Args:
        n_components: How many states.
        families: As for `Mixture`.
        covariance_type: The structure of the Gaussian block, and of the Student block.
        standardize: As for `Mixture`.
        covariates: Columns that drive the transitions, by a logit, and have no other part. A
            row's drive the move into it.
        initial: "free" fits the chances of the first state, and "stationary" takes the chain's own.
        n_mix: How many parts each state's own mixture has.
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
        fixed: Those of "startprob_", "transmat_" and "distributions_" that keep their starting
            values; "means_" and "covariances_" hold those of the Gaussian block alone.

    Attributes:
        startprob_: (k,) probabilities of a sequence's first state.
        transmat_: (k, k) probabilities of going from a line's state to a column's.
        transition_coef_: With covariates, (k, k, terms) log odds ratios of each move against
            staying, for `covariate_names_`; and `transition_intercept_`. `transmat_` is then at their means.
        mix_weights_: With `n_mix`, (k, n_mix). `distributions_` then has every part, state by state.
        families_: Each column's family, by name.
        distributions_: Each family's parameters in the table's units, by name.
        log_likelihood_: The total over the training sequences.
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

    def fit(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        *,
        survey_weight: Any = None,
        lengths: Any = None,
        sequences: Any = None,
        censored: Any = None,
        labels: Any = None,
        start: Any = None,
    ) -> Self:
        """Fit the model.

        Args:
            X: An array or a data frame. NaN or null is a missing cell.
            y: Not used.
            sample_weight: How many copies each sequence counts as.
            survey_weight: In its place, sampling weights, whose scale means nothing.
            lengths: The rows in each sequence.
            sequences: An id for each row, or the name of a column of them.
            censored: As for `Mixture`.
            labels: Known states, -1 or missing where unknown.
            start: A state for each row, or a dict of starting values by fitted attribute. Zeros
                in "transmat_" and "startprob_" stay zero.
        """
        per_row = {
            "lengths": lengths,
            "sequences": sequences,
            "labels": labels,
            "censored": censored,
        }
        return self._fit(
            X, y, sample_weight=sample_weight, survey_weight=survey_weight, start=start, **per_row
        )

    def filter(self, X: Any, *, previous: Any = None, **per_row: Any) -> Any:
        """The (n, k) probabilities of the states, given each row and those before it alone.

        `previous` is the last line of an earlier call, or one for each sequence, to go on from.
        """
        fit = fit_of(self)
        arguments = {"previous": previous, **per_row}
        return prediction.for_each_row(
            fit, X, arguments, prediction.filtered, float, fit.definition.k
        )

    def forecast(self, X: Any, steps: int = 1, **per_row: Any) -> Forecast:
        """The `steps` rows that follow each sequence."""
        fit = fit_of(self)
        return Forecast(*prediction.forecast(fit, counted_rows(fit, X, per_row), steps))

    def sample(
        self, n_samples: int | None = None, *, lengths: Any = None, like: Any = None, **per_row: Any
    ) -> tuple[Any, Array]:
        """New rows, as the kind of table that was fitted, and their states.

        They are one sequence of `n_samples` rows, 1 by default, or sequences of these `lengths`. A
        model with covariates needs a table to be `like`, and keeps its covariates and sequences.
        """
        if like is not None:
            return prediction.sample_given_predictors(
                fit_of(self), like, {"lengths": lengths, **per_row}
            )
        return sequences_drawn(self, n_samples, lengths)
