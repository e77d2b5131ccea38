"""Where a state space starts."""

import numpy as np

from latentia.data.types import Array
from latentia.models.dynamics.initial_state import Params
from latentia.models.dynamics.observation import Rows
from latentia.models.dynamics.parameterization import LOADINGS, MOVES, Parameterization, turned
from latentia.models.subspace import principal_axes

_CALM = 0.98  # the largest spectral radius


def start(
    frame: Parameterization, rows: Rows, heads: Array, rng: np.random.Generator, index: int
) -> Params:
    """Free states begin as the principal components of the last few rows. Held ones are known by
    their steps, of which the start gives a share to the noise."""
    k, d = frame.k, frame.d
    seen = np.ones(rows.cells.shape) if rows.seen is None else rows.seen
    pairs = seen[1:] * seen[:-1] * ~heads[1:, None]
    steps = ((np.diff(rows.cells, axis=0) ** 2 * pairs).sum(axis=0) + 1e-9 + ~pairs.any(axis=0)) / (
        pairs.sum(axis=0) + 1
    )
    if frame.held.keys() & {MOVES, LOADINGS} or index % 2 or len(heads) <= 2 * k:
        share = rng.uniform(0.02, 0.48) if index else 0.25
        rates = rng.uniform(-0.3, _CALM, k) if index else np.linspace(0.9, 0.5, k)
        lines = np.column_stack([rng.normal(size=(d, k)) / np.sqrt(k), np.zeros(d)])
        shocks = np.eye(k) * steps.mean() * (1 - 2 * share)
        params = Params(np.diag(rates), shocks, lines, frame.noise.of_variances(share * steps))
    else:
        params = _from_components(
            frame, rows.cells, seen, heads, -(-k // d) + (k >= d) + index // 2, rng
        )
        noise = np.maximum(params.noise, steps / 20)
        params = params._replace(noise=frame.noise.of_variances(noise))
    return (
        turned(params, np.linalg.cholesky(params.shocks))._replace(shocks=np.eye(k))
        if frame.can_turn
        else params
    )


def _from_components(
    frame: Parameterization,
    cells: Array,
    seen: Array,
    heads: Array,
    lags: int,
    rng: np.random.Generator,
) -> Params:
    k = frame.k
    recent = np.hstack([np.roll(cells, lag, axis=0) for lag in range(min(lags, frame.k + 3))])
    sizes, axes = principal_axes(recent, k, rng)
    states = recent @ axes * np.sqrt(len(cells) / (sizes + 1e-6 * sizes[0] + 1e-300))
    before, after = states[:-1][~heads[1:]], states[1:][~heads[1:]]
    moves = np.linalg.solve(before.T @ before + np.eye(k), before.T @ after).T
    moves *= _CALM / max(_CALM, np.abs(np.linalg.eigvals(moves)).max())
    shocks = after - before @ moves.T
    loadings = cells.T @ states / (seen.sum(axis=0)[:, None] + 1)
    noise = ((cells - states @ loadings.T) ** 2 * seen).sum(axis=0) / (seen.sum(axis=0) + 1)
    lines = np.column_stack([loadings, np.zeros(frame.d)])
    return Params(moves, (shocks.T @ shocks + 0.1 * np.eye(k)) / (len(shocks) + 1), lines, noise)
