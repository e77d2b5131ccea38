"""The `StateSpace` estimator, and the classes of its results."""

import math
from dataclasses import KW_ONLY, dataclass, field
from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from latentia.data.types import Array
from latentia.definitions.state_space import StateSpaceDefinition
from latentia.estimators.attributes import fit_of
from latentia.estimators.base import Estimator
from latentia.estimators.mixins import Imputing, Likelihood, Transforming, sample_sequences
from latentia.estimators.types import CellValues, Floats, Integers, RowValues, Start, TableLike
from latentia.fitting import forecasting, prediction
from latentia.fitting.prior_option import PriorOption


class Beliefs:
    """Normal distributions of the state, one for each row. An index or a slice gives some of them."""

    def __init__(self, packed: Floats) -> None:
        self._packed = packed  # for each row, the mean and then the flattened covariance
        self._k = math.isqrt(packed.shape[-1])

    @property
    def mean(self) -> Floats:
        """The (n, k) means of the state."""
        return self._packed[..., : self._k]

    @property
    def covariance(self) -> Floats:
        """The (n, k, k) covariances of the state."""
        return self._packed[..., self._k :].reshape(*self._packed.shape[:-1], self._k, self._k)

    def __len__(self) -> int:
        return len(self.mean)

    def __getitem__(self, rows: int | slice | Integers) -> "Beliefs":
        return Beliefs(self._packed[rows, :])

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        return np.array(self._packed, dtype, copy=copy)

    def __repr__(self) -> str:
        return f"Beliefs(mean={self.mean!r}, covariance=...)"


class Forecast(NamedTuple):
    """The result of `StateSpace.forecast`: `steps` rows for each sequence, one after another."""

    values: Floats
    lower: Floats
    upper: Floats
    states: Beliefs
    times: Array  # of the rows, or their numbers of steps ahead if the rows have no times


@dataclass(repr=False, eq=False)
class StateSpace(Transforming, Imputing, Likelihood, Estimator, definition=StateSpaceDefinition):
    """A linear Gaussian state-space model.

    x[t] = A x[t - 1] + N(0, Q), and y[t] = C x[t] + d + N(0, R). Every method that takes X also
    takes `time`, and `lengths` or `sequences`, as an `HMM`'s does.

    Args:
        n_components: How many states.
        initial: The state at a sequence's first row: "stationary"; "diffuse", for a level that
            wanders; or "known", from "initial_mean_" and "initial_covariance_" in `start`.
        noise_type: Whether R is "diagonal" or "full".
        trend: "level" or "linear", for a structural model of one series. The states are then the level,
            any slope and any season, the start is diffuse, and only the variances are fitted.
        seasonal: The steps in a season of that model, such as 12 for months.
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
        fixed: The attributes that keep their starting values: any of the matrices and vectors below.
            A dict of arrays by attribute holds single entries, with NaN for a free one.

    Attributes:
        transition_matrix_: A, (k, k).
        transition_covariance_: Q, (k, k). If A and C are both fitted, it is the identity.
        observation_matrix_: C, (d, k).
        observation_offset_: d, (d,).
        observation_covariance_: R, (d, d).
        initial_mean_: (k,) mean of the first row's state, before that row is seen.
        initial_covariance_: (k, k) covariance of the first row's state, before that row is seen.
        log_likelihood_: The total log-likelihood of the training rows.
        prior_: The strength of the prior that the fit ended with; 0 is maximum likelihood.

    Examples:
        >>> rng = np.random.default_rng(0)
        >>> waves = np.sin(np.arange(200) / 9)[:, None] + rng.normal(0, 0.3, (200, 3))
        >>> model = lt.StateSpace(1, random_state=0).fit(waves)
        >>> model.transform(waves).shape, model.forecast(waves, 5).upper.shape
        ((200, 1), (5, 3))
    """

    n_components: int = 1
    _: KW_ONLY
    prior: PriorOption = "auto"
    initial: str = "stationary"
    noise_type: str = "diagonal"
    trend: str | None = None
    seasonal: int | None = None

    if TYPE_CHECKING:  # the fitted attributes, for editors
        transition_matrix_: Floats = field(init=False)
        transition_covariance_: Floats = field(init=False)
        observation_matrix_: Floats = field(init=False)
        observation_offset_: Floats = field(init=False)
        observation_covariance_: Floats = field(init=False)
        initial_mean_: Floats = field(init=False)
        initial_covariance_: Floats = field(init=False)
        log_likelihood_: float = field(init=False)
        prior_: float = field(init=False)

    def fit(  # type: ignore[override]
        self,
        X: TableLike,
        y: RowValues | None = None,
        sample_weight: RowValues | None = None,
        *,
        survey_weight: RowValues | None = None,
        lengths: ArrayLike | None = None,
        sequences: RowValues | None = None,
        time: RowValues | bool | None = None,
        start: Start | None = None,
    ) -> Self:
        """Fit the model.

        Args:
            X: An array or a data frame of numbers. NaN or null is a missing cell.
            y: Not used.
            sample_weight: How many copies each sequence counts as.
            survey_weight: Sampling weights, in place of `sample_weight`. Their scale has no effect.
            lengths: The number of rows in each sequence.
            sequences: An id for each row, or the name of a column of them.
            time: Each row's date or time, or the name of a column of them. By default it is a frame's
                index, if that holds dates. False takes the rows as even steps in their order.
            start: A dict of starting values by fitted attribute.
        """
        per_row = {
            "survey_weight": survey_weight,
            "lengths": lengths,
            "sequences": sequences,
            "time": time,
        }
        return self._fit(X, y, sample_weight=sample_weight, start=start, **per_row)

    def transform(self, X: TableLike, **per_row: CellValues | None) -> Floats:
        """The (n, k) smoothed states: their expected values, given all the rows of the sequence."""
        fit = fit_of(self)
        return prediction.for_each_row(
            fit, X, per_row, prediction.transformed, float, fit.definition.k
        )

    def filter(
        self, X: TableLike, *, previous: ArrayLike | None = None, **per_row: CellValues | None
    ) -> Beliefs:
        """The distribution of the state at each row, given only that row and those before it.

        To continue an earlier call, pass its last belief as `previous`, or one for each sequence.
        """
        fit = fit_of(self)
        arguments = {"previous": previous, **per_row}
        packed = prediction.for_each_row(
            fit, X, arguments, prediction.filtered, float, fit.k * (fit.k + 1)
        )
        return Beliefs(
            packed.to_dask_array(lengths=True) if hasattr(packed, "to_dask_array") else packed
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
        """Forecast the `steps` steps that follow each sequence, with prediction intervals.

        An interval holds its cell with probability `level`, if the fitted parameters are true.
        `previous` is as for `filter`.
        """
        ahead = forecasting.forecast(
            fit_of(self), X, {"previous": previous, **per_row}, steps, level
        )
        values, lower, upper = ahead.cells
        return Forecast(
            values, lower, upper, Beliefs(ahead.beliefs), ahead.times.to_numpy(zero_copy_only=False)
        )

    def sample(
        self, n_samples: int | None = None, *, lengths: ArrayLike | None = None
    ) -> tuple[TableLike, Array]:
        """Draw new rows. Returns the rows and their states.

        They are one sequence of `n_samples` rows, or sequences of these `lengths`.
        """
        return sample_sequences(self, n_samples, lengths)
