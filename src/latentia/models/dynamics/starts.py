"""Starting parameters for a state space."""

import numpy as np

from latentia.data.types import Array
from latentia.models.dynamics.initial_state import Params
from latentia.models.dynamics.observation import Rows
from latentia.models.dynamics.parameterization import (
    LOADINGS,
    TRANSITION,
    Parameterization,
    change_basis,
)
from latentia.models.subspace import principal_axes

_MAX_RADIUS = 0.98  # caps the spectral radius of a start's transition matrix, to keep it stable
_MIN_NOISE_DIVISOR = 20  # a start's noise is at least the steps' variance over this
_SPARE_LAGS = 3  # bounds the rows that are stacked for the principal components, beyond k


def start(
    parameterization: Parameterization,
    rows: Rows,
    heads: Array,
    rng: np.random.Generator,
    index: int,
) -> Params:
    """Make the search's start number `index`.

    Free states begin as the principal components of the last few rows. Otherwise, and in every
    other start, the variance of the steps between rows is shared between the process and the noise.
    """
    k, d = parameterization.k, parameterization.d
    observed = np.ones(rows.cells.shape) if rows.observed is None else rows.observed
    pairs = observed[1:] * observed[:-1] * ~heads[1:, None]
    step_variances = (
        (np.diff(rows.cells, axis=0) ** 2 * pairs).sum(axis=0) + 1e-9 + ~pairs.any(axis=0)
    ) / (pairs.sum(axis=0) + 1)
    if parameterization.held.keys() & {TRANSITION, LOADINGS} or index % 2 or len(heads) <= 2 * k:
        noise_share = rng.uniform(0.02, 0.48) if index else 0.25
        rates = rng.uniform(-0.3, _MAX_RADIUS, k) if index else np.linspace(0.9, 0.5, k)
        observation = np.column_stack([rng.normal(size=(d, k)) / np.sqrt(k), np.zeros(d)])
        process_covariance = np.eye(k) * step_variances.mean() * (1 - 2 * noise_share)
        params = Params(
            np.diag(rates),
            process_covariance,
            observation,
            parameterization.noise.of_variances(noise_share * step_variances),
        )
    else:
        params = _from_principal_components(
            parameterization, rows.cells, observed, heads, -(-k // d) + (k >= d) + index // 2, rng
        )
        noise = np.maximum(params.noise, step_variances / _MIN_NOISE_DIVISOR)
        params = params._replace(noise=parameterization.noise.of_variances(noise))
    if parameterization.is_basis_free:
        params = change_basis(params, np.linalg.cholesky(params.process_covariance))
        params = params._replace(process_covariance=np.eye(k))
    return params


def _from_principal_components(
    parameterization: Parameterization,
    cells: Array,
    observed: Array,
    heads: Array,
    lags: int,
    rng: np.random.Generator,
) -> Params:
    """A start whose states are the principal components of each row and the rows just before it."""
    k = parameterization.k
    lagged = np.hstack([np.roll(cells, lag, axis=0) for lag in range(min(lags, k + _SPARE_LAGS))])
    eigenvalues, axes = principal_axes(lagged, k, rng)
    states = lagged @ axes * np.sqrt(len(cells) / (eigenvalues + 1e-6 * eigenvalues[0] + 1e-300))
    before, after = states[:-1][~heads[1:]], states[1:][~heads[1:]]
    transition = np.linalg.solve(before.T @ before + np.eye(k), before.T @ after).T
    transition *= _MAX_RADIUS / max(_MAX_RADIUS, np.abs(np.linalg.eigvals(transition)).max())
    residuals = after - before @ transition.T
    loadings = cells.T @ states / (observed.sum(axis=0)[:, None] + 1)
    noise = ((cells - states @ loadings.T) ** 2 * observed).sum(axis=0) / (observed.sum(axis=0) + 1)
    observation = np.column_stack([loadings, np.zeros(parameterization.d)])
    return Params(
        transition,
        (residuals.T @ residuals + 0.1 * np.eye(k)) / (len(residuals) + 1),
        observation,
        noise,
    )
