"""A state space's parameters, and its three kinds of initial state: known, stationary and diffuse."""

from typing import Any, NamedTuple

import numpy as np
import scipy

from latentia.data.batch import Batch, cached
from latentia.data.types import Array

_DIFFUSE_VARIANCE = 1e8  # stands for a flat prior; the likelihood is off by about its inverse
_MAX_RADIUS = 1 - 1e-9  # a stationary model's spectral radius stays below this
_MANY_STATES = 10  # from here on, SciPy's solver replaces the direct system of k**2 unknowns


class Params(NamedTuple):
    """The model's matrices, for standardized columns and scaled states."""

    transition: Array  # A, the transition matrix
    process_covariance: Array  # Q
    observation: Array  # C, the observation matrix, with the offsets d as a last column
    noise: Array  # R, the observation covariance, or only its diagonal


class Gradients(NamedTuple):
    """The gradients of the first states' term in the bound."""

    transition: Array | float = 0.0
    process_covariance: Array | float = 0.0
    loadings: Array | float = 0.0


class Known:
    """An initial state with a given mean and covariance, before the first row is seen."""

    informs_process_covariance = False  # whether a first state counts toward the process covariance

    def __init__(self, mean: Array, covariance: Array) -> None:
        self.mean, self.covariance = mean, covariance

    def allows(self, transition: Array) -> bool:
        """Whether this kind of initial state exists under the transition matrix."""
        return True

    def moments(self, params: Params) -> tuple[Array, Array]:
        """The mean and covariance of a sequence's first state."""
        return self.mean, self.covariance

    def log_corrections(self, params: Params, batch: Batch) -> Array | float:
        """The term that is added to each sequence's log-likelihood."""
        return 0.0

    def statistics(self, params: Params, batch: Batch, means: Array, covariances: Array) -> Any:
        """What `gradients` needs of the sequences' first states: the sum of their second moments."""
        weights = batch.units.first(batch.weights)
        return np.tensordot(weights, covariances + means[:, :, None] * means[:, None], 1)

    def gradients(self, params: Params, n_sequences: float, moments: Any) -> Gradients:
        """The gradients of the first states' term, from the sum of their `statistics`."""
        return Gradients()


class Stationary(Known):
    """An initial state drawn from the stationary distribution of the process."""

    informs_process_covariance = True

    def allows(self, transition: Array) -> bool:
        return bool(
            np.isfinite(transition).all()
            and np.abs(np.linalg.eigvals(transition)).max() < _MAX_RADIUS
        )

    def moments(self, params: Params) -> tuple[Array, Array]:
        return np.zeros(len(params.transition)), _solve_lyapunov(
            params.transition, params.process_covariance
        )

    def gradients(self, params: Params, n_sequences: float, moments: Array) -> Gradients:
        covariance = self.moments(params)[1]
        precision = np.linalg.pinv(covariance, hermitian=True)
        adjoint = _solve_lyapunov(
            params.transition.T, (precision @ moments @ precision - n_sequences * precision) / 2
        )
        return Gradients(2 * adjoint @ params.transition @ covariance, adjoint)


def _solve_lyapunov(transition: Array, process_covariance: Array) -> Array:
    """Solve the discrete Lyapunov equation P = A P A' + Q for P."""
    k = len(transition)
    if k >= _MANY_STATES:
        solution = scipy.linalg.solve_discrete_lyapunov(transition, process_covariance)
    else:
        kronecker = (transition[:, None, :, None] * transition[:, None]).reshape(k * k, -1)
        solution = np.linalg.solve(np.eye(k * k) - kronecker, process_covariance.ravel()).reshape(
            k, k
        )
    return np.asarray((solution + solution.T) / 2)


class Diffuse(Known):
    """An initial state with a flat prior.

    The likelihood is the marginal one (Francke and others, 2010) over the first k rows that have a cell.
    It does not depend on the states' scales, and with one column it is that of the later rows given those.
    """

    def __init__(self, k: int, log_scale: float) -> None:
        super().__init__(np.zeros(k), _DIFFUSE_VARIANCE * np.eye(k))
        self._log_scale = log_scale

    def moments(self, params: Params) -> tuple[Array, Array]:
        mean = np.linalg.lstsq(params.observation[:, :-1], -params.observation[:, -1])[0]
        return mean, self.covariance

    def _gramians(self, params: Params, batch: Batch) -> tuple[Array, Any, Array]:
        """The blocks C A^t, the sequences' `first_cells`, and the Gramian of those cells' rows of blocks."""
        k, d = len(self.mean), batch.X.shape[1]
        cells = first_cells(batch, k)
        blocks = observability(params.transition, params.observation[:, :-1], cells.shape[1] // d)
        lines = blocks.reshape(-1, k)
        gramians = (cells @ (lines[:, :, None] * lines[:, None]).reshape(-1, k * k)).reshape(
            -1, k, k
        )
        return blocks, cells, gramians + np.eye(k) / _DIFFUSE_VARIANCE

    def log_corrections(self, params: Params, batch: Batch) -> Array:
        k = len(self.mean)
        log_determinants = np.linalg.slogdet(_DIFFUSE_VARIANCE * self._gramians(params, batch)[2])[
            1
        ]
        return np.asarray(
            log_determinants / 2
            + n_given_cells(batch, k) * (np.log(2 * np.pi) / 2 + self._log_scale)
        )

    def statistics(
        self, params: Params, batch: Batch, means: Array, covariances: Array
    ) -> Gradients:
        """The gradients themselves, which depend on each sequence's first cells."""
        k = len(self.mean)
        blocks, cells, gramians = self._gramians(params, batch)
        inverses = (
            np.linalg.inv(gramians).reshape(-1, k * k) * batch.units.first(batch.weights)[:, None]
        )
        of_blocks = (blocks[..., None, :] @ (cells.T @ inverses).reshape(*blocks.shape, k))[
            ..., 0, :
        ]
        of_transition = np.zeros((k, k))
        for t in range(len(blocks) - 1, 0, -1):
            of_transition += blocks[t - 1].T @ of_blocks[t]
            of_blocks[t - 1] += of_blocks[t] @ params.transition.T
        return Gradients(of_transition, 0.0, of_blocks[0])

    def gradients(self, params: Params, n_sequences: float, moments: Gradients) -> Gradients:
        return moments


def first_cells(batch: Batch, k: int) -> Any:
    """The cells of each sequence's first k rows that have any, as a sparse (sequences, steps * d) mask."""

    def find(batch: Batch) -> Any:
        units = batch.units
        is_seen = ~np.isnan(batch.X)
        has_cell = is_seen.any(axis=1)
        n_seen = has_cell.cumsum()
        is_early = n_seen - units.repeat(units.first(n_seen - has_cell)) <= k
        rows, columns = np.nonzero(is_seen & is_early[:, None])
        sequences = units.index[rows]
        steps = rows - units.firsts[sequences]
        d = is_seen.shape[1]
        shape = units.count, (steps.max(initial=0) + 1) * d
        return scipy.sparse.csr_array((np.ones(len(rows)), (sequences, steps * d + columns)), shape)

    return cached(batch, ("first cells", k), find)


def n_given_cells(batch: Batch, k: int) -> Array:
    """How many cells of each sequence a diffuse likelihood takes as given: k, unless it has fewer."""
    return np.asarray(np.minimum(np.diff(first_cells(batch, k).indptr), k))


def observability(transition: Array, loadings: Array, n_steps: int | None = None) -> Array:
    """The blocks C A^t, by default k of them, that tell how the first state shows in row t."""
    blocks = [loadings]
    for _ in range((n_steps or len(transition)) - 1):
        blocks.append(blocks[-1] @ transition)
    return np.array(blocks)
