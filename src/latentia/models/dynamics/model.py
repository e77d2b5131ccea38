"""x[t] = A x[t - 1] + shock, and y[t] = C x[t] + d + noise. The E-step is the Kalman smoother.

The M-step is Shumway and Stoffer's (1982), from sums about the present parameters. A stationary or a
diffuse first state adds a term with no closed maximum, so the step takes in its slope.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from latentia import kernels
from latentia.data.batch import Batch, cached, sequence_ends, with_cells
from latentia.data.messages import quoted
from latentia.data.sequences import PREVIOUS
from latentia.data.types import Array
from latentia.engine.model import Cost, Effort, Hints
from latentia.engine.trees import part_way
from latentia.families.design import newton_direction
from latentia.families.prior import Prior
from latentia.families.small_matrices import root_of
from latentia.models.dynamics.initial_state import Diffuse, Params, Slopes
from latentia.models.dynamics.observation import FLOOR, Full, Rows, Sums
from latentia.models.dynamics.parameterization import MOVES, NOISE, SHOCKS, Parameterization, turned
from latentia.models.dynamics.starts import start
from latentia.models.factors import NO_NOISE

_SLIGHT = 0.005  # of the variance that one step's shock gives a column: less noise is next to none
_HALVINGS = 40
_SHOCKS = Full()


class Stats(NamedTuple):
    n_sequences: float
    firsts: Array  # the second moments of the first states
    steps: Sums  # as if each state were a row of the one before, with no offset
    rows: Sums


class StateSpaceModel:
    def __init__(self, frame: Parameterization, prior: Prior, names: Sequence[str]) -> None:
        self.frame = frame
        self.k = frame.k
        self.d = frame.d
        self.noise = frame.noise
        self.names = names
        self.beginning, self.n_parameters = frame.beginning(), frame.count()
        self.given: Mapping[str, object] = {}  # the parts of a start that the user gave
        self.prior = prior.only() if NOISE in frame.held else prior.only("spreads")
        self._pull = self.prior.spreads * prior.row_weight
        self._fits_shocks = SHOCKS not in frame.held and not frame.can_turn
        cost = Cost(300 + 25 * self.k**3 + self.d * (20 + self.k**2), 1e6)
        deepest = Effort(min_starts=6, max_starts=24, agreeing=4)
        usual = Effort(min_starts=4, max_starts=8, agreeing=3, most_cycles=1e9)
        self.engine_hints = Hints(
            cost, deepest, usual, rounding=1e-9 * isinstance(self.beginning, Diffuse)
        )

    def _rows(self, batch: Batch) -> Rows:
        frame = self.frame
        key = "series", frame.origin.tobytes(), frame.scale.tobytes()
        return cached(batch, key, lambda batch: Rows.of((batch.X - frame.origin) / frame.scale))

    def check(self, params: Params) -> Params:
        if not self.beginning.allows(params.moves):
            raise ValueError(
                f"{MOVES} is explosive, or has a unit root, so there is no stationary distribution; "
                'pass initial="diffuse"'
            )
        return params

    def varied_start(self, sample: Batch, rng: np.random.Generator, index: int) -> Params:
        found = start(self.frame, self._rows(sample), np.asarray(sample.heads), rng, index)
        return self.check(self.frame.with_given(found, {**self.given, **self.frame.held}))

    def initialize(self, sample: Batch, rng: np.random.Generator) -> Params:
        return self.varied_start(sample, rng, 0)

    def _filtered(self, params: Params, batch: Batch) -> Any:
        firsts = [own[None] for own in self.beginning.first(params)]
        if PREVIOUS in batch.per_row:
            firsts = [
                *self._stepped(
                    params, *self._apart(batch.per_row[PREVIOUS][sequence_ends(batch)[:-1]])
                )
            ]
        precisions, pulls = self.noise.information(
            params.lines, params.noise, rows := self._rows(batch)
        )
        matrices = map(np.ascontiguousarray, (params.moves, params.shocks, *firsts))
        return kernels.kalman.forward(
            *matrices, np.array(batch.heads), precisions, rows.owners, pulls
        )  # type: ignore[call-arg]

    def _smooth(self, params: Params, found: Any, batch: Batch) -> Array:
        return kernels.kalman.backward(
            np.ascontiguousarray(params.moves),
            found,
            np.array(batch.heads),
            np.array(batch.weights),
        )

    def _scores(self, params: Params, found: Any, batch: Batch) -> Array:
        rows = self._rows(batch)
        misfits = found.misfits + self.noise.misfits(
            rows.errors(params.lines, found.means), params.noise, rows
        )
        scores = misfits / -2 - (rows.patterns @ np.log(self.frame.scale))[rows.owners]
        scores[sequence_ends(batch)[:-1]] += self.beginning.bonus(params) * (
            PREVIOUS not in batch.per_row
        )
        return np.asarray(scores)

    def row_scores(self, params: Params, batch: Batch) -> Array:
        return self._scores(params, self._filtered(params, batch), batch)

    def e_step(self, params: Params, batch: Batch) -> tuple[Stats | None, float]:
        if not self.beginning.allows(params.moves):
            return None, -math.inf
        found = self._filtered(params, batch)
        weights = batch.weights
        moves = params.moves
        objective = float(self._scores(params, found, batch) @ weights)
        cross = self._smooth(params, found, batch)
        means, covariances = found[:2]
        firsts = sequence_ends(batch)[:-1]
        into = (weights * ~np.asarray(batch.heads))[1:]
        earlier, later = (np.tensordot(into, own, 1) for own in (covariances[:-1], covariances[1:]))
        shocks = means[1:] - means[:-1] @ moves.T
        weighted = means[:-1].T * into
        unsure = cross - moves @ earlier
        squares = (shocks.T * into) @ shocks + later - moves @ cross.T - unsure @ moves.T
        moments = np.zeros((1, self.k + 1, self.k + 1))
        moments[0, :-1, :-1] = weighted @ means[:-1] + earlier
        moments[0, -1, -1] = into.sum()
        products = np.column_stack([(weighted @ shocks).T + unsure, np.zeros(self.k)])
        begun = np.tensordot(
            weights[firsts], covariances[firsts] + means[firsts, :, None] * means[firsts, None], 1
        )
        rows = self.noise.sums(
            params.lines, params.noise, self._rows(batch), means, covariances, weights
        )
        return Stats(
            float(weights[firsts].sum()), begun, Sums(moments, products, squares), rows
        ), objective

    def m_step(self, params: Params, stats: Stats) -> Params:
        slopes = self.beginning.slopes(params, stats.n_sequences, stats.firsts)
        frame = self.frame
        new = Params(
            *self._dynamics(params, stats, slopes), *self._observations(params, stats.rows, slopes)
        )
        if frame.can_turn:  # the shocks were set free for one step, which quickens EM
            basis = np.linalg.cholesky(new.shocks) @ np.linalg.inv(
                np.linalg.cholesky(params.shocks)
            )
            new = turned(new, basis)
        return new if self._fits_shocks else new._replace(shocks=params.shocks)

    def _dynamics(self, params: Params, stats: Stats, slopes: Slopes) -> tuple[Array, Array]:
        moves, shocks = params[:2]
        sums = stats.steps
        step = np.zeros((self.k, self.k + 1))
        if MOVES not in self.frame.held:
            pulls = sums.products[:, :-1] + shocks @ (slopes.moves + np.zeros(moves.shape))
            step[:, :-1] = newton_direction(sums.moments[:, :-1, :-1], pulls, np.inf)
            for _ in range(_HALVINGS):
                if self.beginning.allows(moves + step[:, :-1]):
                    break
                step /= 2
        more = stats.n_sequences * self.beginning.counts
        squares = (
            _SHOCKS.left(sums, step)
            + shocks @ (2 * slopes.shocks + np.zeros(moves.shape)) @ shocks
            + more * shocks
        )
        sizes, axes = np.linalg.eigh(squares / (sums.counts[0] + more))
        least = max(FLOOR, np.linalg.eigvalsh(shocks)[0] / 100)
        return moves + step[:, :-1], (axes * np.maximum(sizes, least)) @ axes.T

    def _observations(self, params: Params, sums: Sums, slopes: Slopes) -> tuple[Array, Array]:
        free = self.frame.is_free
        step = np.zeros(params.lines.shape)
        pulls = sums.products.copy()
        pulls[:, :-1] += self.noise.times(params.noise, slopes.loadings + step[:, :-1])
        if free.any():
            step[:, free] = newton_direction(
                sums.moments[:, free][:, :, free], pulls[:, free], np.inf
            )
        if NOISE in self.frame.held:
            return params.lines + step, params.noise
        return params.lines + step, self.noise.best(
            self.noise.left(sums, step), sums.counts, self._pull
        )

    def shorten(self, params: Params, proposal: Params, fraction: float) -> Params:
        return Params(*part_way(params, proposal, fraction))

    def bound(self, params: Params, about: Params, stats: Stats) -> float:
        steps = [new - old for new, old in zip(params, about, strict=True)]
        slopes = self.beginning.slopes(about, stats.n_sequences, stats.firsts)
        first = sum(
            np.sum(slope * step)
            for slope, step in zip(slopes, (*steps[:2], steps[2][:, :-1]), strict=True)
        )
        squares = _SHOCKS.left(stats.steps, np.pad(steps[0], [(0, 0), (0, 1)]))
        if self._fits_shocks:
            moved = _SHOCKS.bound(params.shocks, squares, stats.steps.counts)
        else:
            moved = float(np.sum(np.linalg.pinv(params.shocks, hermitian=True) * squares)) / -2
        return float(
            first
            + moved
            + self.noise.bound(
                params.noise, self.noise.left(stats.rows, steps[2]), stats.rows.counts
            )
        )

    def _free_parts(self, params: Params) -> list[Array]:
        none = np.zeros(0)
        held = self.frame.held
        return [
            none if MOVES in held else params.moves.ravel(),
            _SHOCKS.to_coordinates(params.shocks) if self._fits_shocks else none,
            params.lines[:, self.frame.is_free].ravel(),
            none if NOISE in held else self.noise.to_coordinates(params.noise),
        ]

    def to_coordinates(self, params: Params) -> Array:
        return np.concatenate(self._free_parts(params))

    def from_coordinates(self, vector: Array, like: Params) -> Params:
        moves, shocks, free, noise = np.split(
            vector, np.cumsum([len(own) for own in self._free_parts(like)[:-1]])
        )
        lines = like.lines.copy()
        lines[:, self.frame.is_free] = free.reshape(self.d, -1)
        return Params(
            moves.reshape(self.k, -1) if moves.size else like.moves,
            _SHOCKS.from_coordinates(shocks) if shocks.size else like.shocks,
            lines,
            self.noise.from_coordinates(noise) if noise.size else like.noise,
        )

    def log_prior(self, params: Params) -> float:
        return self._pull and self._pull * self.noise.log_prior(params.noise)

    def _noiseless(self, params: Params) -> list[str]:
        shocks = (params.lines[:, :-1] @ params.shocks * params.lines[:, :-1]).sum(axis=1)
        is_slight = (self.noise.variances(params.noise) < _SLIGHT * shocks) & (
            NOISE not in self.frame.held
        )
        return [self.names[a] for a in np.flatnonzero(is_slight).tolist()]

    def why_prior_is_needed(self, params: Params, stats: Stats, scale: float) -> str:
        return f"{NO_NOISE} {quoted(names)}" if (names := self._noiseless(params)) else ""

    def adopt_parameters(self, params: Params) -> Params:
        return params

    def is_degenerate(self, params: Params, stats: Stats) -> bool:
        """More columns without noise than there are states to explain them."""
        return (
            NOISE not in self.frame.held
            and int((self.noise.variances(params.noise) < 1e3 * FLOOR).sum()) > self.k
        )

    def _apart(self, beliefs: Array) -> tuple[Array, Array]:
        """A belief is the state's mean and then its covariance, in the user's units."""
        return beliefs[:, : self.k] / self.frame.units, beliefs[:, self.k :].reshape(
            -1, self.k, self.k
        ) / self.frame.squares

    def _joined(self, means: Array, covariances: Array) -> Array:
        return np.hstack(
            [means * self.frame.units, (covariances * self.frame.squares).reshape(len(means), -1)]
        )

    def _stepped(self, params: Params, means: Array, covariances: Array) -> tuple[Array, Array]:
        return means @ params.moves.T, params.moves @ covariances @ params.moves.T + params.shocks

    def check_beliefs(self, beliefs: Array) -> None:
        if beliefs.shape[1:] != (self.k * (self.k + 1),) or not np.isfinite(beliefs).all():
            raise ValueError("previous must be a row of this model's filter, such as filter(X)[-1]")

    def filter(self, params: Params, batch: Batch) -> Array:
        return self._joined(*self._filtered(params, batch)[:2])

    def _smoothed(self, params: Params, batch: Batch) -> tuple[Array, Array]:
        self._smooth(params, found := self._filtered(params, batch), batch)
        return found.means, found.covariances

    def transform(self, params: Params, batch: Batch) -> Array:
        return np.asarray(self._smoothed(params, batch)[0] * self.frame.units)

    def _cells(self, params: Params, states: Array, noise: Array | float = 0.0) -> Array:
        return np.asarray(
            self.frame.origin
            + self.frame.scale * (states @ params.lines[:, :-1].T + params.lines[:, -1] + noise)
        )

    def signal(self, params: Params, batch: Batch) -> tuple[Array, Array]:
        means, covariances = self._smoothed(params, batch)
        loadings = params.lines[:, :-1]
        variances = (
            covariances.reshape(len(means), -1)
            @ (loadings[:, :, None] * loadings[:, None]).reshape(self.d, -1).T
        )
        return self._cells(params, means), self.frame.scale * np.sqrt(np.maximum(variances, 0))

    def impute(self, params: Params, batch: Batch) -> Array:
        means = self._smoothed(params, batch)[0]
        rows = self._rows(batch)
        return self._cells(
            params, means, self.noise.expected(rows.errors(params.lines, means), params.noise, rows)
        )

    def forecast(self, params: Params, last: Array, steps: int) -> tuple[Array, Array]:
        beliefs = [self._apart(last)]
        for _ in range(steps):
            beliefs.append(self._stepped(params, *beliefs[-1]))
        means, covariances = (np.stack(own, axis=1) for own in zip(*beliefs[1:], strict=True))
        means = means.reshape(-1, self.k)
        return self._joined(means, covariances.reshape(-1, self.k, self.k)), self._cells(
            params, means
        )

    def draw_components(self, params: Params, like: Batch, rng: np.random.Generator) -> Array:
        """A diffuse model's sequences begin at the columns' means."""
        mean, covariance = self.beginning.first(params)
        heads = np.array(like.heads)
        noise = rng.standard_normal((len(like), self.k))
        states = noise @ root_of(SHOCKS, params.shocks).T
        spread = root_of(SHOCKS, covariance) * (not isinstance(self.beginning, Diffuse))
        states[heads] = mean + noise[heads] @ spread.T
        kernels.kalman.walk(np.ascontiguousarray(params.moves), heads, states)
        return np.asarray(states * self.frame.units)

    def emit(self, params: Params, like: Batch, z: Array, rng: np.random.Generator) -> Batch:
        noise = (
            rng.standard_normal(like.X.shape)
            @ np.linalg.cholesky(self.noise.matrix(params.noise)).T
        )
        return with_cells(
            like,
            np.where(np.isnan(like.X), np.nan, self._cells(params, z / self.frame.units, noise)),
        )

    def draw_missing(self, params: Params, batch: Batch, rng: np.random.Generator) -> Array:
        """A new series misses its own expected cells by as much as this one does (Durbin and
        Koopman, 2002)."""
        new = self.emit(
            params,
            with_cells(batch, np.zeros(batch.X.shape)),
            self.draw_components(params, batch, rng),
            rng,
        ).X
        masked = with_cells(batch, np.where(np.isnan(batch.X), np.nan, new))
        return np.asarray(self.impute(params, batch) + new - self.impute(params, masked))
