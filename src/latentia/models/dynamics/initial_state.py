"""A state space's parameters, and its three kinds of initial state: known, stationary and diffuse."""

from typing import NamedTuple

import numpy as np
import scipy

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

    def log_correction(self, params: Params) -> float:
        """The term that is added to each sequence's log-likelihood."""
        return 0.0

    def gradients(self, params: Params, n_sequences: float, moments: Array) -> Gradients:
        """The gradients of the first states' term, from the sum of their second `moments`."""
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

    The likelihood is the marginal one (Francke and others, 2010) over the first k rows. It does not
    depend on the states' scales, and with one column it is that of the later rows given those.
    """

    def __init__(self, k: int, log_scale: float) -> None:
        super().__init__(np.zeros(k), _DIFFUSE_VARIANCE * np.eye(k))
        self._constant = k * (np.log(2 * np.pi * _DIFFUSE_VARIANCE) / 2 + log_scale)

    def moments(self, params: Params) -> tuple[Array, Array]:
        mean = np.linalg.lstsq(params.observation[:, :-1], -params.observation[:, -1])[0]
        return mean, self.covariance

    def _gramian(self, blocks: Array) -> Array:
        return np.asarray(
            (blocks.mT @ blocks).sum(axis=0) + np.eye(len(blocks)) / _DIFFUSE_VARIANCE
        )

    def log_correction(self, params: Params) -> float:
        blocks = observability(params.transition, params.observation[:, :-1])
        return float(self._constant + np.linalg.slogdet(self._gramian(blocks))[1] / 2)

    def gradients(self, params: Params, n_sequences: float, moments: Array) -> Gradients:
        blocks = observability(params.transition, params.observation[:, :-1])
        transition_gradient = np.zeros(params.transition.shape)
        block_gradients = n_sequences * blocks @ np.linalg.inv(self._gramian(blocks))
        for i in range(len(blocks) - 1, 0, -1):
            transition_gradient += blocks[i - 1].T @ block_gradients[i]
            block_gradients[i - 1] += block_gradients[i] @ params.transition.T
        return Gradients(transition_gradient, 0.0, block_gradients[0])


def observability(transition: Array, loadings: Array) -> Array:
    """The (k, d, k) blocks C A^t of the observability matrix: how the first state shows in row t."""
    blocks = [loadings]
    for _ in transition[1:]:
        blocks.append(blocks[-1] @ transition)
    return np.array(blocks)
