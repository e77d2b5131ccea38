"""The linear Gaussian state space: x[t] = A x[t - 1] + shock, and y[t] = C x[t] + d + noise.

The E-step is the Kalman smoother. The M-step is Shumway and Stoffer's (1982), from sums about the
current parameters. A stationary or a diffuse first state adds a term with no closed-form maximum, so
the step includes that term's gradient.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import scipy

from latentia import kernels
from latentia.data.batch import Batch, cached, with_cells
from latentia.data.messages import quoted
from latentia.data.row_arguments import PREVIOUS
from latentia.data.types import Array
from latentia.engine.abilities import (
    HasHints,
    HasPrior,
    HasScore,
    MayCrawl,
    MayDegenerate,
    MayNeedPrior,
    Shortens,
    VariesStarts,
)
from latentia.engine.model import Cost, Effort, Hints
from latentia.engine.trees import interpolate
from latentia.families.design import newton_direction
from latentia.families.prior import Prior
from latentia.families.small_matrices import covariance_root
from latentia.models.abilities import (
    DrawsMissing,
    Filters,
    Forecasts,
    HasBound,
    HasPriorParts,
    HasSignal,
    Imputes,
    Reflects,
    Simulates,
    Transforms,
)
from latentia.models.dynamics.initial_state import Diffuse, Gradients, Params
from latentia.models.dynamics.observation import FLOOR, Full, Rows, Sums
from latentia.models.dynamics.parameterization import (
    NOISE,
    OFFSETS,
    PROCESS_COVARIANCE,
    TRANSITION,
    Parameterization,
    change_basis,
)
from latentia.models.dynamics.starts import start
from latentia.models.factors import NO_NOISE

# Noise below this share of the variance that one step's shock gives a column is next to none.
_NEGLIGIBLE_NOISE = 0.005
# EM crawls if a column's noise is under this share of that variance, or a shock's of the others' or the
# noise's; or if the spectral radius is this near to 1.
_SLOW_SHARE, _SLOW_RADIUS = 0.05, 0.99
_MAX_HALVINGS = 40  # bounds the search for a step that keeps the transition matrix stationary
_PROCESS_NOISE = Full()  # the process covariance is fitted like a full observation covariance
_MAX_SHRINKAGE = 100  # one step divides the least eigenvalue of that covariance by at most this
_DEGENERATE_NOISE = 1e3 * FLOOR  # a noise variance below this has all but reached the floor
_DIFFUSE_ROUNDING = 1e-9  # nats a row by which a diffuse model's objective may be off
# The search's budgets. Starts are its only way to another optimum, since this model has no moves.
_THOROUGH_EFFORT = Effort(min_starts=6, max_starts=24, agreeing=4)
_AUTO_EFFORT = Effort(min_starts=4, max_starts=8, agreeing=3, most_cycles=1e9)


class Stats(NamedTuple):
    n_sequences: float
    firsts: Any  # what the initial distribution needs of the first states
    steps: Sums  # for regressing each state on the one before, with no offset
    rows: Sums  # for regressing each row on its state


class StateSpaceModel(
    HasPrior,
    Shortens,
    MayDegenerate,
    HasHints,
    MayNeedPrior,
    VariesStarts,
    HasPriorParts,
    Transforms,
    Imputes,
    DrawsMissing,
    Filters,
    HasSignal,
    Forecasts,
    Simulates,
    HasBound,
    HasScore,
    MayCrawl,
    Reflects,
):
    """EM for k states and d standardized columns. Each base declares an optional ability."""

    has_score = True

    def __init__(
        self, parameterization: Parameterization, prior: Prior, names: Sequence[str]
    ) -> None:
        self.parameterization = parameterization
        self.k = parameterization.k
        self.d = parameterization.d
        self.noise = parameterization.noise
        self.names = names
        self.initial_distribution = parameterization.initial_distribution()
        self.n_parameters = parameterization.count_parameters()
        self.given: Mapping[str, object] = {}  # the starting values that the user gave
        self.prior = prior.only() if NOISE in parameterization.held else prior.only("spreads")
        self._prior_weight = self.prior.spreads * prior.row_weight
        self._fits_process_covariance = (
            PROCESS_COVARIANCE not in parameterization.held and not parameterization.is_basis_free
        )
        cost = Cost(300 + 25 * self.k**3 + self.d * (20 + self.k**2), 1e6)
        rounding = _DIFFUSE_ROUNDING if isinstance(self.initial_distribution, Diffuse) else 0.0
        self.engine_hints = Hints(
            cost, _THOROUGH_EFFORT, _AUTO_EFFORT, rounding=rounding, has_ridges=True
        )

    def _rows(self, batch: Batch) -> Rows:
        origin, scale = self.parameterization.origin, self.parameterization.scale
        key = "series", origin.tobytes(), scale.tobytes()
        return cached(batch, key, lambda batch: Rows.of((batch.X - origin) / scale))

    def _from_first_cell(self, batch: Batch) -> tuple[Array | slice, Batch]:
        """The positions of the rows that the likelihood is of, and those rows.

        A diffuse sequence begins at its first cell, since nothing is known of the state before.
        """

        def find(batch: Batch) -> tuple[Array, Batch] | None:
            units = batch.units
            has_cell = ~np.isnan(batch.X).all(axis=1)
            n_seen = has_cell.cumsum()
            is_kept = n_seen > units.repeat(units.first(n_seen - has_cell))
            return (
                None
                if is_kept.all() or not is_kept.any()
                else (np.flatnonzero(is_kept), batch[is_kept])
            )

        is_diffuse = (
            isinstance(self.initial_distribution, Diffuse) and PREVIOUS.name not in batch.per_row
        )
        return (is_diffuse and cached(batch, "from the first cell", find)) or (slice(None), batch)

    def check(self, params: Params) -> Params:
        if not self.initial_distribution.allows(params.transition):
            raise ValueError(
                f"{TRANSITION} is explosive, or has a unit root, so there is no stationary distribution; "
                'pass initial="diffuse"'
            )
        return params

    def varied_start(self, sample: Batch, rng: np.random.Generator, index: int) -> Params:
        params = start(
            self.parameterization, self._rows(sample), np.asarray(sample.heads), rng, index
        )
        return self.check(
            self.parameterization.with_given(params, {**self.given, **self.parameterization.held})
        )

    def initialize(self, sample: Batch, rng: np.random.Generator) -> Params:
        return self.varied_start(sample, rng, 0)

    def _filtered(self, params: Params, batch: Batch) -> Any:
        """Run the Kalman filter over the batch, and return the kernel's result."""
        initial = [moment[None] for moment in self.initial_distribution.moments(params)]
        if PREVIOUS.name in batch.per_row:
            initial = [
                *self._predict_step(
                    params,
                    *self._unpack_beliefs(batch.per_row[PREVIOUS.name][batch.units.firsts]),
                )
            ]
        rows = self._rows(batch)
        precisions, information_vector = self.noise.information(
            params.observation, params.noise, rows
        )
        matrices = map(
            np.ascontiguousarray, (params.transition, params.process_covariance, *initial)
        )
        return kernels.kalman.forward(
            *matrices, np.array(batch.heads), precisions, rows.pattern_index, information_vector
        )  # type: ignore[call-arg]

    def _smooth(self, params: Params, filtered: Any, batch: Batch) -> Array:
        """Smooth the filtered states in place, and return their summed lag-one covariances."""
        return kernels.kalman.backward(
            np.ascontiguousarray(params.transition),
            filtered,
            np.array(batch.heads),
            np.array(batch.weights),
        )

    def _scores(self, params: Params, filtered: Any, batch: Batch) -> Array:
        rows = self._rows(batch)
        deviances = filtered.misfits + self.noise.deviances(
            rows.residuals(params.observation, filtered.means), params.noise, rows
        )
        scores = (
            deviances / -2
            - (rows.patterns @ np.log(self.parameterization.scale))[rows.pattern_index]
        )
        if PREVIOUS.name not in batch.per_row:
            scores[batch.units.firsts] += self.initial_distribution.log_corrections(params, batch)
        return np.asarray(scores)

    def row_scores(self, params: Params, batch: Batch) -> Array:
        at, rows = self._from_first_cell(batch)
        scores = np.zeros(len(batch))
        scores[at] = self._scores(params, self._filtered(params, rows), rows)
        return scores

    def e_step(self, params: Params, batch: Batch) -> tuple[Stats | None, float]:
        if not self.initial_distribution.allows(params.transition):
            return None, -math.inf
        batch = self._from_first_cell(batch)[1]
        states = self._filtered(params, batch)
        weights = batch.weights
        transition = params.transition
        objective = float(self._scores(params, states, batch) @ weights)
        cross = self._smooth(params, states, batch)
        means, covariances = states[:2]
        firsts = batch.units.firsts
        step_weights = (weights * ~np.asarray(batch.heads))[1:]
        earlier, later = (
            np.tensordot(step_weights, part, 1) for part in (covariances[:-1], covariances[1:])
        )
        residuals = means[1:] - means[:-1] @ transition.T
        weighted = means[:-1].T * step_weights
        correction = cross - transition @ earlier
        squares = (
            (residuals.T * step_weights) @ residuals
            + later
            - transition @ cross.T
            - correction @ transition.T
        )
        moments = np.zeros((1, self.k + 1, self.k + 1))
        moments[0, :-1, :-1] = weighted @ means[:-1] + earlier
        moments[0, -1, -1] = step_weights.sum()
        products = np.column_stack([(weighted @ residuals).T + correction, np.zeros(self.k)])
        of_firsts = self.initial_distribution.statistics(
            params, batch, means[firsts], covariances[firsts]
        )
        rows = self.noise.sums(
            params.observation, params.noise, self._rows(batch), means, covariances, weights
        )
        return Stats(
            float(weights[firsts].sum()), of_firsts, Sums(moments, products, squares), rows
        ), objective

    def m_step(self, params: Params, stats: Stats) -> Params:
        gradients = self.initial_distribution.gradients(params, stats.n_sequences, stats.firsts)
        parameterization = self.parameterization
        new = Params(
            *self._fit_dynamics(params, stats, gradients),
            *self._fit_observations(params, stats.rows, gradients),
        )
        if parameterization.is_basis_free:  # Q was freed for one step, which quickens EM
            basis = np.linalg.cholesky(new.process_covariance) @ np.linalg.inv(
                np.linalg.cholesky(params.process_covariance)
            )
            new = change_basis(new, basis)
        return (
            new
            if self._fits_process_covariance
            else new._replace(process_covariance=params.process_covariance)
        )

    def _fit_dynamics(
        self, params: Params, stats: Stats, gradients: Gradients
    ) -> tuple[Array, Array]:
        """The M-step for the transition matrix and the process covariance."""
        transition, process_covariance = params[:2]
        sums = stats.steps
        step = np.zeros((self.k, self.k + 1))
        if TRANSITION not in self.parameterization.held:
            gradient = sums.products[:, :-1] + process_covariance @ (
                gradients.transition + np.zeros(transition.shape)
            )
            step[:, :-1] = newton_direction(sums.moments[:, :-1, :-1], gradient, np.inf)
            for _ in range(_MAX_HALVINGS):
                if self.initial_distribution.allows(transition + step[:, :-1]):
                    break
                step /= 2
        extra_count = stats.n_sequences * self.initial_distribution.informs_process_covariance
        squares = (
            _PROCESS_NOISE.squares_after(sums, step)
            + process_covariance
            @ (2 * gradients.process_covariance + np.zeros(transition.shape))
            @ process_covariance
            + extra_count * process_covariance
        )
        eigenvalues, axes = np.linalg.eigh(squares / (sums.counts[0] + extra_count))
        floor = max(FLOOR, np.linalg.eigvalsh(process_covariance)[0] / _MAX_SHRINKAGE)
        return transition + step[:, :-1], (axes * np.maximum(eigenvalues, floor)) @ axes.T

    def _fit_observations(
        self, params: Params, sums: Sums, gradients: Gradients
    ) -> tuple[Array, Array]:
        """The M-step for the observation matrix, the offsets and the noise."""
        free = self.parameterization.is_free
        step = np.zeros(params.observation.shape)
        gradient = sums.products.copy()
        gradient[:, :-1] += self.noise.times(
            params.noise, np.broadcast_to(gradients.loadings, (self.d, self.k))
        )
        if free.any():
            step[:, free] = newton_direction(
                sums.moments[:, free][:, :, free], gradient[:, free], np.inf
            )
        if NOISE in self.parameterization.held:
            return params.observation + step, params.noise
        return params.observation + step, self.noise.m_step(
            self.noise.squares_after(sums, step), sums.counts, self._prior_weight
        )

    def shorten(self, params: Params, proposal: Params, fraction: float) -> Params:
        return Params(*interpolate(params, proposal, fraction))

    def bound(self, params: Params, about: Params, stats: Stats) -> float:
        """EM's expected log-likelihood at `params`, up to a constant, from statistics taken at `about`.

        Its curvature in the observation matrix is that of a noise of 1. EM's own grows without limit as
        a noise tends to zero, and beside it the likelihood would seem flat.
        """
        steps = [new - old for new, old in zip(params, about, strict=True)]
        gradients = self.initial_distribution.gradients(about, stats.n_sequences, stats.firsts)
        initial_term = sum(
            np.sum(gradient * step)
            for gradient, step in zip(gradients, (*steps[:2], steps[2][:, :-1]), strict=True)
        )
        squares = _PROCESS_NOISE.squares_after(stats.steps, np.pad(steps[0], [(0, 0), (0, 1)]))
        if self._fits_process_covariance:
            process_term = _PROCESS_NOISE.bound(
                params.process_covariance, squares, stats.steps.counts
            )
        else:
            process_term = (
                float(np.sum(np.linalg.pinv(params.process_covariance, hermitian=True) * squares))
                / -2
            )
        rows, step = stats.rows, steps[2]
        curvature = (rows.moments @ step[..., None])[..., 0]
        observation_term = np.sum(
            step * (self.noise.solve(about.noise, rows.products) - curvature / 2)
        )
        return float(
            initial_term
            + process_term
            + observation_term
            + self.noise.bound(params.noise, rows.squares, rows.counts)
        )

    def score(self, params: Params, stats: Stats) -> Array:
        initial = self.initial_distribution.gradients(params, stats.n_sequences, stats.firsts)
        held = self.parameterization.held
        precision = np.linalg.pinv(params.process_covariance, hermitian=True)
        of_observation = self.noise.solve(params.noise, stats.rows.products)
        of_observation[:, :-1] += initial.loadings
        parts = [of_observation[:, self.parameterization.is_free].ravel()]
        if self._fits_process_covariance:
            parts.insert(
                0,
                _PROCESS_NOISE.score(
                    params.process_covariance, stats.steps, 0.0, initial.process_covariance
                ),
            )
        if TRANSITION not in held:
            parts.insert(0, np.ravel(precision @ stats.steps.products[:, :-1] + initial.transition))
        if NOISE not in held:
            parts.append(self.noise.score(params.noise, stats.rows, self._prior_weight))
        return np.concatenate(parts)

    def reflected(self, params: Params, j: int) -> Params:
        if self.parameterization.held.keys() - {OFFSETS, NOISE}:
            return params
        return change_basis(params, np.diag(np.where(np.arange(self.k) == j, -1.0, 1.0)))

    def crawls(self, params: Params) -> bool:
        if self._noiseless(params, _SLOW_SHARE):
            return True
        if (
            TRANSITION not in self.parameterization.held
            and np.abs(np.linalg.eigvals(params.transition)).max() > _SLOW_RADIUS
        ):
            return True
        shocks = np.linalg.eigvalsh(params.process_covariance)
        return self._fits_process_covariance and shocks[0] < _SLOW_SHARE * max(
            shocks[-1], params.noise.max()
        )

    def _free_parts(self, params: Params) -> list[Array]:
        none = np.zeros(0)
        held = self.parameterization.held
        return [
            none if TRANSITION in held else params.transition.ravel(),
            _PROCESS_NOISE.to_coordinates(params.process_covariance)
            if self._fits_process_covariance
            else none,
            params.observation[:, self.parameterization.is_free].ravel(),
            none if NOISE in held else self.noise.to_coordinates(params.noise),
        ]

    def to_coordinates(self, params: Params) -> Array:
        return np.concatenate(self._free_parts(params))

    def from_coordinates(self, vector: Array, like: Params) -> Params:
        transition, process_covariance, free, noise = np.split(
            vector, np.cumsum([len(part) for part in self._free_parts(like)[:-1]])
        )
        observation = like.observation.copy()
        observation[:, self.parameterization.is_free] = free.reshape(self.d, -1)
        return Params(
            transition.reshape(self.k, -1) if transition.size else like.transition,
            _PROCESS_NOISE.from_coordinates(process_covariance)
            if process_covariance.size
            else like.process_covariance,
            observation,
            self.noise.from_coordinates(noise) if noise.size else like.noise,
        )

    def log_prior(self, params: Params) -> float:
        return self._prior_weight and self._prior_weight * self.noise.log_prior(params.noise)

    def _shock_variances(self, params: Params) -> Array:
        """The variance that one step's shock gives each column."""
        return np.asarray(self._signal_variances(params, params.process_covariance[None])[0])

    def _noiseless(self, params: Params, share: float = _NEGLIGIBLE_NOISE) -> list[str]:
        """The names of the columns whose fitted noise is next to none."""

        is_noiseless = (
            self.noise.variances(params.noise) < share * self._shock_variances(params)
        ) & (NOISE not in self.parameterization.held)
        return [self.names[a] for a in np.flatnonzero(is_noiseless).tolist()]

    def why_prior_is_needed(self, params: Params, stats: Stats, scale: float) -> str:
        names = self._noiseless(params)
        return f"{NO_NOISE} {quoted(names)}" if names else ""

    def adopt_parameters(self, params: Params) -> Params:
        return params

    def is_degenerate(self, params: Params, stats: Stats) -> bool:
        """Whether more columns have no noise than there are states to explain them."""
        return (
            NOISE not in self.parameterization.held
            and int((self.noise.variances(params.noise) < _DEGENERATE_NOISE).sum()) > self.k
        )

    def _unpack_beliefs(self, beliefs: Array) -> tuple[Array, Array]:
        """Unpack beliefs into means and covariances of the scaled states.

        A belief is the state's mean and then its flattened covariance, on the user's scale.
        """
        means = beliefs[:, : self.k] / self.parameterization.state_scales
        return means, beliefs[:, self.k :].reshape(
            -1, self.k, self.k
        ) / self.parameterization.covariance_scales

    def _pack_beliefs(self, means: Array, covariances: Array) -> Array:
        return np.hstack(
            [
                means * self.parameterization.state_scales,
                (covariances * self.parameterization.covariance_scales).reshape(len(means), -1),
            ]
        )

    def _predict_step(
        self, params: Params, means: Array, covariances: Array
    ) -> tuple[Array, Array]:
        """The means and covariances of the states one step later."""
        return (
            means @ params.transition.T,
            params.transition @ covariances @ params.transition.T + params.process_covariance,
        )

    def check_beliefs(self, beliefs: Array) -> None:
        if beliefs.shape[1:] != (self.k * (self.k + 1),) or not np.isfinite(beliefs).all():
            raise ValueError("previous must be a row of this model's filter, such as filter(X)[-1]")

    def filter(self, params: Params, batch: Batch) -> Array:
        return self._pack_beliefs(*self._filtered(params, batch)[:2])

    def _smoothed(self, params: Params, batch: Batch) -> tuple[Array, Array]:
        states = self._filtered(params, batch)
        self._smooth(params, states, batch)
        return states.means, states.covariances

    def transform(self, params: Params, batch: Batch) -> Array:
        return np.asarray(self._smoothed(params, batch)[0] * self.parameterization.state_scales)

    def _cells(self, params: Params, states: Array, noise: Array | float = 0.0) -> Array:
        """The rows that the states and the noise produce, on the table's scale."""
        return np.asarray(
            self.parameterization.origin
            + self.parameterization.scale
            * (states @ params.observation[:, :-1].T + params.observation[:, -1] + noise)
        )

    def _signal_variances(self, params: Params, covariances: Array) -> Array:
        """The (n, d) variances of the standardized cells without their noise."""
        loadings = params.observation[:, :-1]
        products = (loadings[:, :, None] * loadings[:, None]).reshape(self.d, -1)
        return np.asarray(np.maximum(covariances.reshape(len(covariances), -1) @ products.T, 0))

    def signal(self, params: Params, batch: Batch) -> tuple[Array, Array]:
        means, covariances = self._smoothed(params, batch)
        deviations = self.parameterization.scale * np.sqrt(
            self._signal_variances(params, covariances)
        )
        return self._cells(params, means), deviations

    def impute(self, params: Params, batch: Batch) -> Array:
        means = self._smoothed(params, batch)[0]
        rows = self._rows(batch)
        return self._cells(
            params,
            means,
            self.noise.expected(rows.residuals(params.observation, means), params.noise, rows),
        )

    def forecast(
        self, params: Params, batch: Batch, future: Array, levels: Array
    ) -> tuple[Array, Array]:
        means, covariances = (moment[future] for moment in self._filtered(params, batch)[:2])
        values = self._cells(params, means)
        variances = self._signal_variances(params, covariances) + np.diag(
            self.noise.matrix(params.noise)
        )
        deviations = self.parameterization.scale * np.sqrt(variances)
        multiples = np.append(0, scipy.special.ndtri(levels))
        return self._pack_beliefs(means, covariances), values + multiples[
            :, None, None
        ] * deviations

    def draw_components(self, params: Params, like: Batch, rng: np.random.Generator) -> Array:
        """Draw a path of states for each sequence. A diffuse path begins at the columns' means."""
        mean, covariance = self.initial_distribution.moments(params)
        heads = np.array(like.heads)
        noise = rng.standard_normal((len(like), self.k))
        states = noise @ covariance_root(PROCESS_COVARIANCE, params.process_covariance).T
        initial_root = covariance_root(PROCESS_COVARIANCE, covariance) * (
            not isinstance(self.initial_distribution, Diffuse)
        )
        states[heads] = mean + noise[heads] @ initial_root.T
        kernels.kalman.walk(np.ascontiguousarray(params.transition), heads, states)
        return np.asarray(states * self.parameterization.state_scales)

    def emit(self, params: Params, like: Batch, z: Array, rng: np.random.Generator) -> Batch:
        noise = (
            rng.standard_normal(like.X.shape)
            @ np.linalg.cholesky(self.noise.matrix(params.noise)).T
        )
        return with_cells(
            like,
            np.where(
                np.isnan(like.X),
                np.nan,
                self._cells(params, z / self.parameterization.state_scales, noise),
            ),
        )

    def draw_missing(self, params: Params, batch: Batch, rng: np.random.Generator) -> Array:
        """Draw the missing cells by the simulation smoother (Durbin and Koopman, 2002).

        A simulated series differs from its own expected cells by as much as the real one does.
        """
        simulated = self.emit(
            params,
            with_cells(batch, np.zeros(batch.X.shape)),
            self.draw_components(params, batch, rng),
            rng,
        ).X
        masked = with_cells(batch, np.where(np.isnan(batch.X), np.nan, simulated))
        return np.asarray(self.impute(params, batch) + simulated - self.impute(params, masked))
