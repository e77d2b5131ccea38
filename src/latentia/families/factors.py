"""Columns that a few factors correlate within each component. No columns by columns matrix is made."""

from typing import Any, NamedTuple

import numpy as np

from latentia.data.types import Array
from latentia.families.base import Block, BlockFamily, ratio
from latentia.families.design import newton_direction
from latentia.families.prior import PULL, ROWS_NEEDED, TOO_FEW_ROWS, TOO_ROUNDED
from latentia.families.redundancy import Redundancy
from latentia.families.small_matrices import inverted

_FLOOR = 1e-8  # of a column's variance; the distances are expanded, and lose that many digits
_SLIGHT = 0.005  # of a column's variance within a component: less noise is next to none
_USUAL = 0.05  # of a column's variance: the noise of the one row that the prior adds
_DRAWN = 3 * PULL  # rows, by which the prior draws a component's own noise towards the others'
_STEPS = 3  # of subspace iteration, for a start
NO_NOISE = "the factors would leave a column no noise"


class FactorDistribution(NamedTuple):
    means: Array  # (k, d)
    components: Array  # (k, q, d)
    noise_variance: Array  # (k, d)


class Params(NamedTuple):
    """For the standardized columns that vary."""

    lines: Array  # (k, d, q + 1): the loadings, and last the means
    noise: Array


class Rows(NamedTuple):
    cells: Array  # 0 where missing
    squares: Array
    lacks: Array | None  # 1 for a missing cell, if there is any


class Stats(NamedTuple):
    moments: Array  # (k, q + 1, q + 1), of the factors and a 1
    absent: Any  # the part of those from the rows that lack each column, (k, d, q + 1, q + 1); or 0
    products: Array  # (k, d, q + 1)
    squares: Array


class Factors(BlockFamily[Params]):
    name, distribution, prior_part, is_correlated = "factors", FactorDistribution, "spreads", True

    def __init__(self, block: Block, q: int, *, shares_noise: bool) -> None:
        super().__init__(block)
        self.redundancy = Redundancy.constants(block.profile)
        self.profile, self.has_rules = (
            block.profile.of(self.redundancy.kept),
            bool(self.redundancy.dropped.size),
        )
        self.q, self.d, self.shares_noise = q, len(self.redundancy.kept), shares_noise
        self.row_cycles = 40 + self.d * (q + 2) * (1 + q * bool(self.profile.missing.any())) / 2
        self.step_cycles = 1e5
        self.rounding = 1e-14 * self.d / _FLOOR
        self._rounding = (self.profile.resolution / self.profile.spread) ** 2 / 12
        self._blur = min(1.0, block.prior.spreads) * self._rounding
        self._pull = block.prior.spreads * block.prior.row_weight

    def prepare(self, X: Array) -> Rows:
        cells = (self.redundancy.narrow(X) - self.profile.mean) / self.profile.spread
        lacks = np.isnan(cells)
        cells[lacks] = 0.0
        return Rows(cells, cells**2, 1.0 * lacks if lacks.any() else None)

    def pooled(self, k: int) -> Params:
        return Params(np.zeros((k, self.d, self.q + 1)), np.ones((k, self.d)))

    def _over_seen(self, values: Array, data: Rows) -> Array:
        """(..., d) values, summed over each row's cells; the last axis is 1 if no row lacks any."""
        total = values.sum(axis=-1, keepdims=True)
        return np.asarray(total if data.lacks is None else total - _times(values, data.lacks))

    def _factors(self, params: Params, data: Rows) -> tuple[Array, Array, Array]:
        """Their (k, q, n) means, their covariances, and minus twice the rows' log densities."""
        q = self.q
        lines = params.lines.mT
        scaled = lines / params.noise[:, None]
        pulls = _times(scaled, data.cells)
        pairs = self._over_seen(scaled[:, :, None] * lines[:, None], data)
        doubts, volumes = inverted(pairs[:, :q, :q] + np.eye(q)[..., None])
        gaps = pulls[:, :q] - pairs[:, :q, q]
        means = (
            doubts[..., 0] @ gaps
            if data.lacks is None
            else np.einsum("jabi,jbi->jai", doubts, gaps)
        )
        misfits = (
            1 / params.noise[: 1 if self.shares_noise else None]
        ) @ data.squares.T - 2 * pulls[:, q]
        misfits -= np.einsum("jai,jai->ji", means, gaps)
        logs = np.log(2 * np.pi * params.noise * self.profile.spread**2)
        volumes += self._over_seen(logs + self._blur / params.noise, data)
        return means, doubts, misfits + (volumes + pairs[:, q, q])

    def add_log_density(self, params: Params, data: Rows, joint: Array) -> None:
        joint -= self._factors(params, data)[2] / 2

    def _sums(self, means: Array, doubts: Array, data: Rows, posterior: Array) -> Stats:
        q = self.q
        terms = np.concatenate([means, np.ones((len(means), 1, means.shape[2]))], axis=1)
        weighted = terms * posterior[:, None]
        absent = 0.0
        if data.lacks is None:
            moments = weighted @ terms.mT
            moments[:, :q, :q] += doubts[..., 0] * moments[:, q:, q:]
        else:
            each = weighted[:, :, None] * terms[:, None]
            each[:, :q, :q] += doubts * posterior[:, None, None]
            moments, absent = each.sum(axis=-1), np.moveaxis(_times(each, data.lacks.T), -1, 1)  # type: ignore[assignment]
        return Stats(moments, absent, _times(weighted, data.cells.T).mT, posterior @ data.squares)

    def statistics(self, params: Params, data: Rows, posterior: Array) -> Stats:
        return self._sums(*self._factors(params, data)[:2], data, posterior)

    def start_statistics(self, params: Params, data: Rows, posterior: Array) -> Stats:
        """Each component's principal components stand in for its factors, with some doubt."""
        shares = posterior / (posterior.sum(axis=1, keepdims=True) + 1e-300)
        axes = np.random.default_rng(0).standard_normal((len(shares), self.q, self.d))
        for _ in range(_STEPS):
            scores = _times(axes, data.cells)
            scores -= scores @ shares[..., None]
            spread = (scores * shares[:, None]) @ scores.mT
            ridge = 1e-9 * np.einsum("jaa->j", spread)[:, None, None] + 1e-200
            scores = np.linalg.inv(np.linalg.cholesky(spread + ridge * np.eye(self.q))) @ scores
            axes = _times(scores * shares[:, None], data.cells.T)
        return self._sums(scores, 0.2 * np.eye(self.q)[None, ..., None], data, posterior)

    def _left(self, lines: Array, stats: Stats) -> tuple[Array, Array]:
        """Each component's and column's squared errors, and its weight."""
        moments = stats.moments[:, None] - stats.absent
        fitted = 2 * stats.products - (moments @ lines[..., None])[..., 0]
        counts = moments[..., -1, -1] + 0 * stats.squares
        return stats.squares - (lines * fitted).sum(axis=2) + self._blur * counts, counts

    def _targets(self, noise: Array) -> Array:
        return np.asarray(1 / np.mean(1 / noise, axis=0))

    def m_step(self, params: Params, stats: Stats) -> Params:
        """The factors' mean and covariance are set free for the step, and then taken into the lines."""
        q = self.q
        moments = stats.moments[:, None] - stats.absent
        gradient = stats.products - (moments @ params.lines[..., None])[..., 0]
        if np.ndim(stats.absent):
            lines = params.lines + newton_direction(
                moments + 1e-12 * stats.moments[:, None], gradient, np.inf
            )
        else:
            lines = params.lines + gradient @ np.linalg.inv(stats.moments + 1e-100 * np.eye(q + 1))
        squares, counts = self._left(lines, stats)
        if self.shares_noise:
            squares, counts = (own.sum(axis=0) + 0 * own for own in (squares, counts))
        else:
            squares = squares + self._pull * _DRAWN * self._targets(params.noise)
            counts = counts + self._pull * _DRAWN
        noise = np.maximum(
            ratio(squares + self._pull * _USUAL, counts + self._pull, params.noise), _FLOOR
        )
        usual = (stats.moments + 1e-100 * np.eye(q + 1)) / (stats.moments[:, q:, q:] + 1e-100)
        basis = np.linalg.cholesky(usual[:, ::-1, ::-1] + 1e-14 * np.eye(q + 1))[:, ::-1, ::-1]
        return Params(lines @ basis, noise)

    def log_prior(self, params: Params) -> float:
        noise = params.noise[: 1 if self.shares_noise else None]
        apart = _DRAWN * np.log(noise / self._targets(noise)).sum()
        return self._pull * float(apart + np.sum(np.log(noise) + _USUAL / noise)) / -2

    def bound(self, params: Params, about: Params, stats: Stats) -> float:
        squares, counts = self._left(params.lines, stats)
        return (
            float(np.sum(squares / params.noise + counts * np.log(params.noise / about.noise))) / -2
        )

    def n_parameters(self, k: int) -> int:
        each = self.d * (self.q + 1) - self.q * (self.q - 1) // 2
        return k * each + self.d * (1 if self.shares_noise else k)

    def to_coordinates(self, params: Params) -> Array:
        return np.concatenate(
            [params.lines.ravel(), np.log(params.noise[: 1 if self.shares_noise else None]).ravel()]
        )

    def from_coordinates(self, vector: Array, like: Params) -> Params:
        lines, logs = np.split(vector, [like.lines.size])
        return Params(
            lines.reshape(like.lines.shape),
            np.maximum(np.exp(logs), _FLOOR).reshape(-1, self.d) + 0 * like.noise,
        )

    def conform(self, params: Params) -> Params:
        return (
            params._replace(noise=params.noise.mean(axis=0) + 0 * params.noise)
            if self.shares_noise
            else params
        )

    def objection(self, params: Params, rows: Array) -> str:
        if len(rows) > 1 and rows.min() < ROWS_NEEDED * (self.q + 1):
            return TOO_FEW_ROWS
        if (params.noise <= self._rounding + self._blur).any():
            return TOO_ROUNDED
        common = (params.lines[..., :-1] ** 2).sum(axis=2)
        return (
            NO_NOISE
            if (
                params.noise < _SLIGHT * (common.min(axis=0) if self.shares_noise else common)
            ).any()
            else ""
        )

    def has_collapsed(self, params: Params) -> bool:
        return bool(params.noise.min() < 1.5 * _FLOOR)

    def is_degenerate(self, params: Params, rows: Array) -> bool:
        return self.has_collapsed(params) or bool(len(rows) > 1 and rows.min() < self.q + 1.5)

    def dropped_column_penalty(self, X: Array) -> Array | float:
        return self.redundancy.dropped_column_penalty(X, self.block.profile)

    def _widened(self, cells: Array) -> Array:
        return self.redundancy.widen(self.profile.mean + self.profile.spread * cells)

    def means(self, params: Params) -> Array:
        return self._widened(params.lines[..., -1])

    def deviations(self, params: Params) -> Array:
        own = self.export(params)
        return np.asarray(np.sqrt((own.components**2).sum(axis=1) + own.noise_variance))

    def scores(self, params: Params, data: Rows) -> Array:
        return self._factors(params, data)[0]

    def impute(self, params: Params, X: Array, posterior: Array) -> Array:
        weighted = self.scores(params, self.prepare(X)) * posterior[:, None]
        cells = np.tensordot(weighted, params.lines[..., :-1], ((0, 1), (0, 2)))
        return self._widened(cells + posterior.T @ params.lines[..., -1])

    def sample(self, params: Params, z: Array, rng: np.random.Generator) -> Array:
        cells = params.lines[z, :, -1] + np.sqrt(params.noise)[z] * rng.standard_normal(
            (len(z), self.d)
        )
        for j, lines in enumerate(params.lines):
            cells[z == j] += (
                rng.standard_normal((np.count_nonzero(z == j), self.q)) @ lines[:, :-1].T
            )
        return self._widened(cells)

    def draw_missing(self, params: Params, X: Array, z: Array, rng: np.random.Generator) -> Array:
        """A new row misses its own conditional mean by as much as a missing cell does."""
        posterior = np.eye(len(params.noise))[:, z]
        new = self.sample(params, z, rng)
        misses = new - self.impute(params, np.where(np.isnan(X), np.nan, new), posterior)
        return np.asarray(self.impute(params, X, posterior) + misses)

    def embed(self, X: Array) -> Array:
        return self.prepare(X).cells

    def export(self, params: Params) -> FactorDistribution:
        """Each component's factors are turned to its principal axes, in units of the noise."""
        loadings = params.lines[..., :-1]
        spread = self.profile.spread
        loadings = (
            loadings
            @ np.linalg.eigh((loadings.mT / params.noise[:, None]) @ loadings)[1][..., ::-1]
        )
        loadings = loadings * np.where((loadings**3).sum(axis=1, keepdims=True) < 0, -1, 1)
        components = self.redundancy.widen((loadings.mT * spread).reshape(-1, self.d), shift=False)
        noise = self.redundancy.widen(params.noise * spread**2, shift=False)
        return FactorDistribution(
            self.means(params), components.reshape(len(noise), self.q, -1), noise
        )

    def restore(self, distribution: Any) -> Params:
        means, components, noise = (
            np.asarray(own, np.float64)[..., self.redundancy.kept] for own in distribution
        )
        if not (noise > 0).all() or (self.shares_noise and (noise != noise[0]).any()):
            raise ValueError("noise_variance_ must be positive")
        lines = (
            np.concatenate([components, (means - self.profile.mean)[:, None]], axis=1)
            / self.profile.spread
        )
        return Params(np.ascontiguousarray(lines.mT), noise / self.profile.spread**2)


def _times(values: Array, rows: Array) -> Array:
    """values @ rows.T, in one product whatever the leading axes."""
    return np.asarray((values.reshape(-1, rows.shape[1]) @ rows.T).reshape(*values.shape[:-1], -1))
