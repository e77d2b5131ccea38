"""Converts between a state space's parameters and the matrices that users see, some of them fixed."""

from collections.abc import Mapping

import numpy as np

from latentia.data.checks import checked_array
from latentia.data.types import Array
from latentia.families.profile import Profile
from latentia.families.small_matrices import covariance_root
from latentia.models.dynamics.initial_state import Diffuse, Known, Params, Stationary, observability
from latentia.models.dynamics.observation import Diagonal, Full

TRANSITION, PROCESS_COVARIANCE = "transition_matrix_", "transition_covariance_"
LOADINGS, OFFSETS, NOISE = "observation_matrix_", "observation_offset_", "observation_covariance_"
INITIAL_MOMENTS = "initial_mean_", "initial_covariance_"


class Parameterization:
    """The scales of a state space's columns and states, and which of its matrices are fitted.

    Attributes:
        held: The matrices that are not fitted.
        entries: Matrices of which the user holds some entries, with NaN for the others.
        state_scales: The states' scales, such that each has an effect of about 1 on a standardized column.
        covariance_scales: The outer product of those scales, which is the scale of a state's covariance.
        is_basis_free: Whether any change of the states' basis leaves the model as it is. The
            process covariance is then not fitted either, which takes that freedom up.
    """

    def __init__(
        self,
        k: int,
        profile: Profile,
        held: Mapping[str, Array],
        initial: str,
        *,
        is_full: bool,
        entries: Mapping[str, Array] = {},
    ) -> None:
        self.k = k
        self.d = len(profile.mean)
        self.origin = profile.mean
        self.scale = profile.spread
        self.noise = Full() if is_full else Diagonal()
        self.initial = initial
        self.entries = entries
        self.held = {name: self.checked(name, value) for name, value in held.items()}
        variances = np.ones(k)
        if LOADINGS in held:
            blocks = observability(
                self.held.get(TRANSITION, np.zeros((k, k))),
                self.held[LOADINGS] / self.scale[:, None],
            )
            effects = (blocks**2).sum(axis=(0, 1))
            variances = 1 / np.where(effects > 0, effects, 1.0)
        elif covariance_name := next(
            (name for name in (PROCESS_COVARIANCE, INITIAL_MOMENTS[1]) if name in held), None
        ):
            variances = np.diag(self.held[covariance_name])
        self.state_scales = np.sqrt(np.where(variances > 0, variances, 1.0))
        self.covariance_scales = np.outer(self.state_scales, self.state_scales)
        is_regular = (
            PROCESS_COVARIANCE not in held
            or np.linalg.matrix_rank(self.held[PROCESS_COVARIANCE] / self.covariance_scales) == k
        )
        self.is_basis_free = (
            is_regular
            and initial != "known"
            and not held.keys() & {TRANSITION, LOADINGS}
            and not entries.keys() & {TRANSITION, LOADINGS, PROCESS_COVARIANCE}
        )
        self.is_free = np.array([*[LOADINGS not in held] * k, OFFSETS not in held])

    def checked(self, name: str, value: object) -> Array:
        """Validate a user's matrix. A vector may stand for a diagonal covariance, and a number for 1 x 1."""
        k, d = self.k, self.d
        shape = {LOADINGS: (d, k), OFFSETS: (d,), NOISE: (d, d), INITIAL_MOMENTS[0]: (k,)}.get(
            name, (k, k)
        )
        if np.isscalar(value) and max(shape) == 1:
            value = np.full(shape, value)
        if "covariance" not in name:
            return checked_array(name, value, shape)
        is_diagonal = np.ndim(value) == 1  # type: ignore[arg-type]
        matrix = (
            np.diag(checked_array(name, value, shape[:1]))
            if is_diagonal
            else checked_array(name, value, shape)
        )
        covariance_root(name, matrix)
        return matrix

    def initial_distribution(self) -> Known:
        """The distribution of each sequence's first state."""
        if self.initial == "diffuse":
            return Diffuse(self.k, float(np.log(self.scale).mean()))
        if self.initial == "stationary":
            return Stationary(np.zeros(self.k), np.eye(self.k))
        return Known(
            self.held[INITIAL_MOMENTS[0]] / self.state_scales,
            self.held[INITIAL_MOMENTS[1]] / self.covariance_scales,
        )

    def count_parameters(self) -> int:
        """Count the free parameters, less the changes of basis that keep every held matrix as it is."""
        k, d = self.k, self.d
        sizes = {
            TRANSITION: k * k,
            PROCESS_COVARIANCE: k * (k + 1) // 2,
            LOADINGS: d * k,
            OFFSETS: d,
            NOISE: self.noise.n_parameters(d),
        }
        n_free = sum(size for name, size in sizes.items() if name not in self.held)
        if self.held.keys() >= {TRANSITION, LOADINGS}:
            blocks = observability(self.held[TRANSITION], self.held[LOADINGS]).reshape(-1, k)
            if np.linalg.matrix_rank(blocks) == k:  # these two settle the basis
                return n_free
        directions = np.eye(k * k).reshape(-1, k, k)
        constraints = [np.zeros((k * k, 1))]
        for name, given in {**self.entries, **self.held}.items():
            value = np.where(np.isnan(given), np.random.default_rng(0).random(given.shape), given)
            if name == TRANSITION:
                changes = directions @ value - value @ directions
            elif name in (PROCESS_COVARIANCE, INITIAL_MOMENTS[1]):
                value = (value + value.T) / 2
                changes = directions @ value + value @ directions.mT
            elif name in (LOADINGS, INITIAL_MOMENTS[0]):
                changes = value @ directions if name == LOADINGS else directions @ value
            else:
                continue
            constraints.append(changes * ~np.isnan(given))
        stacked = np.hstack(
            [
                constraint.reshape(k * k, -1) / (np.abs(constraint).max() + 1e-300)
                for constraint in constraints
            ]
        )
        n_redundant = k * k - int(np.linalg.matrix_rank(stacked))
        return n_free - n_redundant

    def with_given(self, params: Params, given: Mapping[str, object]) -> Params:
        """The parameters with the user's matrices put in, after scaling those."""
        matrices = {
            name: self.checked(name, value)
            for name, value in given.items()
            if name not in INITIAL_MOMENTS
        }
        transition, process_covariance, observation, noise = params
        scale = self.scale
        observation = observation.copy()
        if TRANSITION in matrices:
            transition = matrices[TRANSITION] * self.state_scales / self.state_scales[:, None]
        if PROCESS_COVARIANCE in matrices:
            process_covariance = matrices[PROCESS_COVARIANCE] / self.covariance_scales
        if LOADINGS in matrices:
            observation[:, :-1] = matrices[LOADINGS] * self.state_scales / scale[:, None]
        if OFFSETS in matrices:
            observation[:, -1] = (matrices[OFFSETS] - self.origin) / scale
        if NOISE in matrices:
            matrix = matrices[NOISE] / np.outer(scale, scale)
            noise = matrix if isinstance(self.noise, Full) else np.diag(matrix).copy()
            if not np.array_equal(self.noise.matrix(noise), matrix):
                raise ValueError(f'{NOISE} is not diagonal; pass noise_type="full"')
            if np.linalg.eigvalsh(matrix).min() <= 0:
                raise ValueError(
                    f"{NOISE} must be positive definite; a tiny variance will do for none"
                )
        return Params(transition, process_covariance, observation, noise)

    def export(self, params: Params) -> dict[str, Array]:
        """The fitted matrices by attribute name, on the table's scale.

        If the basis is free, the states are rotated so that the first has the largest effect on the
        rows, their effects are orthogonal, and their loadings are mostly positive.
        """
        if self.is_basis_free:
            root = np.linalg.cholesky(params.process_covariance)
            blocks = observability(params.transition, params.observation[:, :-1]) @ root
            axes = np.linalg.eigh((blocks.mT @ blocks).sum(axis=0))[1][:, ::-1]
            axes = axes * np.where(
                (np.arange(self.d, 2 * self.d) @ (blocks[0] @ axes) ** 3) < 0, -1, 1
            )
            params = change_basis(params, root @ axes @ np.linalg.inv(root))._replace(
                process_covariance=params.process_covariance
            )
        transition, process_covariance, observation, noise = params
        scale = self.scale
        matrices = {
            TRANSITION: transition * self.state_scales[:, None] / self.state_scales,
            PROCESS_COVARIANCE: process_covariance * self.covariance_scales,
            LOADINGS: observation[:, :-1] * scale[:, None] / self.state_scales,
            OFFSETS: self.origin + scale * observation[:, -1],
            NOISE: self.noise.matrix(noise) * np.outer(scale, scale),
        }
        return matrices | self.held


def change_basis(params: Params, basis: Array) -> Params:
    """Express the parameters in another basis, where the old state is `basis` times the new."""
    inverse = np.linalg.inv(basis)
    observation = params.observation.copy()
    observation[:, :-1] = observation[:, :-1] @ basis
    return Params(
        inverse @ params.transition @ basis,
        inverse @ params.process_covariance @ inverse.T,
        observation,
        params.noise,
    )
