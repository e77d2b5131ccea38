"""A structural model of one series: a trend, a season and noise, of which only the variances are fitted."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import scipy

from latentia import kernels
from latentia.data.batch import Batch
from latentia.data.messages import quoted
from latentia.data.row_arguments import PREVIOUS
from latentia.data.types import Array
from latentia.engine.model import Cost, Effort
from latentia.families.base import TINY
from latentia.families.prior import Prior
from latentia.models.abilities import Decomposes
from latentia.models.dynamics.initial_state import Diffuse, Params
from latentia.models.dynamics.model import StateSpaceModel
from latentia.models.dynamics.observation import FLOOR
from latentia.models.dynamics.parameterization import (
    LOADINGS,
    NOISE,
    OFFSETS,
    PROCESS_COVARIANCE,
    TRANSITION,
    Parameterization,
)

_LEAST_START = 1e-4  # of a random start's variances, as a share of the variance of the steps
_AUTO_EFFORT = Effort(min_starts=2, max_starts=6, agreeing=2)


class Structure(NamedTuple):
    """The states of a structural model: the level, any slope, and any season with its earlier values."""

    has_slope: bool
    period: int  # 1 if there is no season

    @property
    def k(self) -> int:
        return self.has_slope + self.period

    @property
    def shocked(self) -> dict[str, int]:
        """The states that have shocks, by name."""
        names = [
            "level",
            *(["slope"] if self.has_slope else []),
            *(["season"] if self.period > 1 else []),
        ]
        return {name: state for state, name in enumerate(names)}

    @property
    def matrices(self) -> dict[str, Array]:
        """The matrices that are not fitted. The seasons of any full period add up to a shock."""
        season = np.eye(self.period - 1, k=-1)
        season[:1] = -1
        trend = np.tri(1 + self.has_slope).T
        loadings = np.zeros((1, self.k))
        loadings[0, [0, self.shocked.get("season", 0)]] = 1
        transition = scipy.linalg.block_diag(trend, season) if season.size else trend
        return {TRANSITION: transition, LOADINGS: loadings, OFFSETS: np.zeros(1)}


class Stats(NamedTuple):
    n_sequences: float
    weight: float
    gradient: Array  # in the variances of the shocks, and last in that of the noise


class _DiffuseLevel(Diffuse):
    """A diffuse start whose centre has the series' mean in the level."""

    def moments(self, params: Params) -> tuple[Array, Array]:
        return -params.observation[0, -1] / params.observation[0, 0] * np.eye(len(self.mean))[
            0
        ], self.covariance


class StructuralModel(StateSpaceModel, Decomposes):
    """A state space whose passes use its sparse matrices. The states' estimates come as for any other."""

    def __init__(
        self,
        structure: Structure,
        parameterization: Parameterization,
        prior: Prior,
        names: Sequence[str],
    ) -> None:
        super().__init__(parameterization, prior, names)
        self.structure = structure
        self.initial_distribution = _DiffuseLevel(self.k, float(np.log(parameterization.scale[0])))
        self._shocked = np.array([*structure.shocked.values()])
        held = parameterization.held
        self._is_free = np.array(
            [*[PROCESS_COVARIANCE not in held] * len(self._shocked), NOISE not in held]
        )
        self.n_parameters = int(self._is_free.sum())
        self.engine_hints = self.engine_hints._replace(
            cost=Cost(100 + 10 * self.k**2, 1e5), auto=_AUTO_EFFORT
        )

    def _variances(self, params: Params) -> Array:
        return np.append(np.diag(params.process_covariance)[self._shocked], params.noise)

    def _with_variances(self, params: Params, free: Array) -> Params:
        variances = self._variances(params)
        variances[self._is_free] = free
        covariance = np.zeros((self.k, self.k))
        covariance[self._shocked, self._shocked] = variances[:-1]
        return params._replace(
            process_covariance=covariance, noise=np.maximum(variances[-1:], FLOOR)
        )

    def check(self, params: Params) -> Params:
        if np.count_nonzero(params.process_covariance) > np.count_nonzero(
            self._variances(params)[:-1]
        ):
            raise ValueError(
                f"{PROCESS_COVARIANCE} may have only the variances of {quoted(self.structure.shocked)}"
            )
        return params

    def varied_start(self, sample: Batch, rng: np.random.Generator, index: int) -> Params:
        """A start whose variances are shares of that of the changes over a period."""
        cells = self._cells_of(sample)
        changes = cells[self.structure.period :] - cells[: -self.structure.period]
        variance = changes[~np.isnan(changes)].var() if (~np.isnan(changes)).sum() > 1 else 1.0
        shares = np.exp(rng.uniform(np.log(_LEAST_START), 0, len(self._is_free))) if index else 0.2
        blank = Params(*np.zeros((2, self.k, self.k)), np.zeros((1, self.k + 1)), np.ones(1))  # type: ignore[call-arg]
        params = self._with_variances(
            blank, (max(variance, FLOOR) * shares * np.ones(len(self._is_free)))[self._is_free]
        )
        return self.check(
            self.parameterization.with_given(params, {**self.given, **self.parameterization.held})
        )

    def _cells_of(self, batch: Batch) -> Array:
        return np.asarray(
            (batch.X[:, 0] - self.parameterization.origin) / self.parameterization.scale, np.float64
        )

    def _pass(self, params: Params, batch: Batch) -> tuple[Array, Array]:
        targets, sources = map(np.ascontiguousarray, np.nonzero(params.transition))
        scores, gradient = kernels.structural.scores(
            targets,
            sources,
            params.transition[targets, sources],
            params.observation[0, :-1].copy(),
            params.process_covariance.diagonal().copy(),
            float(params.noise[0]),
            self._cells_of(batch),  # the level takes up their origin
            np.array(batch.heads),
            np.array(batch.weights),
        )
        return scores - (scores != 0) * np.log(self.parameterization.scale), gradient[
            [*self._shocked, -1]
        ]

    def row_scores(self, params: Params, batch: Batch) -> Array:
        return (
            super().row_scores(params, batch)
            if PREVIOUS.name in batch.per_row
            else self._pass(params, batch)[0]
        )

    def e_step(self, params: Params, batch: Batch) -> tuple[Any, float]:
        scores, gradient = self._pass(params, batch)
        weights = batch.weights
        return Stats(
            float(batch.units.first(weights).sum()), float(weights.sum()), gradient
        ), float(scores @ weights)

    def score(self, params: Params, stats: Any) -> Array:
        gradient = stats.gradient * self._variances(params)
        gradient[-1] += self._prior_weight * (1 - params.noise[0]) / 2
        return np.asarray(gradient[self._is_free])

    def m_step(self, params: Params, stats: Any) -> Params:
        """Set each variance to the mean square of its disturbances (Koopman, 1993)."""
        variances = self._variances(params)
        squares = variances * (stats.weight + 2 * variances * stats.gradient)
        noise = self.noise.m_step(squares[-1:], np.array([stats.weight]), self._prior_weight)
        return self._with_variances(
            params, np.append(np.maximum(squares[:-1], 0) / stats.weight, noise)[self._is_free]
        )

    def bound(self, params: Params, about: Params, stats: Any) -> float:
        """A quadratic in the logarithms, with the score as its gradient and EM's curvature."""
        step = self.to_coordinates(params) - self.to_coordinates(about)
        gradient = (stats.gradient * self._variances(about))[self._is_free]
        return float(step @ (gradient - stats.weight * step / 4))

    def to_coordinates(self, params: Params) -> Array:
        return np.asarray(np.log(self._variances(params)[self._is_free] + TINY))

    def from_coordinates(self, vector: Array, like: Params) -> Params:
        return self._with_variances(like, np.exp(vector))

    def crawls(self, params: Params) -> bool:
        return True

    def why_prior_is_needed(self, params: Params, stats: Any, scale: float) -> str:
        return ""  # a trend with no noise is an ordinary answer

    def is_degenerate(self, params: Params, stats: Any) -> bool:
        """Whether the series follows its trend and season exactly."""
        return bool(self._is_free.all() and self._variances(params).max() < 1e3 * FLOOR)

    def parts(self, params: Params, batch: Batch) -> dict[str, Array]:
        """The smoothed trend, any season, and the rest of the cells, on the table's scale."""
        states = self.transform(params, batch)
        parts = {"trend": states[:, 0]}
        if self.structure.period > 1:
            parts["season"] = states[:, self.structure.shocked["season"]]
        return parts | {"rest": batch.X[:, 0] - sum(parts.values())}
