"""Between a state space's matrices as users see them and its parameters; and which of them are free."""

from collections.abc import Mapping

import numpy as np

from latentia.data.checks import checked_array
from latentia.data.types import Array
from latentia.families.profile import Profile
from latentia.families.small_matrices import root_of
from latentia.models.dynamics.initial_state import Diffuse, Known, Params, Stationary, views_of
from latentia.models.dynamics.observation import Diagonal, Full

MOVES, SHOCKS = "transition_matrix_", "transition_covariance_"
LOADINGS, OFFSETS, NOISE = "observation_matrix_", "observation_offset_", "observation_covariance_"
FIRST = "initial_mean_", "initial_covariance_"


class Parameterization:
    """`held` has the matrices that are not fitted.

    Attributes:
        units: Of the states, such that a standardized column sees each at about its own size.
        can_turn: Whether any change of the states' basis leaves the model as it is. The shocks are
            then not fitted either, but take that freedom up.
    """

    def __init__(
        self, k: int, profile: Profile, held: Mapping[str, Array], initial: str, *, is_full: bool
    ) -> None:
        self.k = k
        self.d = len(profile.mean)
        self.origin = profile.mean
        self.scale = profile.spread
        self.noise = Full() if is_full else Diagonal()
        self.initial = initial
        self.held = {name: self.checked(name, value) for name, value in held.items()}
        sizes = np.ones(k)
        if LOADINGS in held:
            views = views_of(
                self.held.get(MOVES, np.zeros((k, k))), self.held[LOADINGS] / self.scale[:, None]
            )
            sizes = 1 / np.where((seen := (views**2).sum(axis=(0, 1))) > 0, seen, 1.0)
        elif spread := next((name for name in (SHOCKS, FIRST[1]) if name in held), None):
            sizes = np.diag(self.held[spread])
        self.units = np.sqrt(np.where(sizes > 0, sizes, 1.0))
        self.squares = np.outer(self.units, self.units)
        is_regular = (
            SHOCKS not in held or np.linalg.matrix_rank(self.held[SHOCKS] / self.squares) == k
        )
        self.can_turn = is_regular and initial != "known" and not held.keys() & {MOVES, LOADINGS}
        self.is_free = np.array([*[LOADINGS not in held] * k, OFFSETS not in held])

    def checked(self, name: str, value: object) -> Array:
        """A diagonal may stand for a covariance, and a number for a matrix of one."""
        k, d = self.k, self.d
        shape = {LOADINGS: (d, k), OFFSETS: (d,), NOISE: (d, d), FIRST[0]: (k,)}.get(name, (k, k))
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
        root_of(name, matrix)
        return matrix

    def beginning(self) -> Known:
        if self.initial == "diffuse":
            return Diffuse(self.k, float(np.log(self.scale).mean()))
        if self.initial == "stationary":
            return Stationary(np.zeros(self.k), np.eye(self.k))
        return Known(self.held[FIRST[0]] / self.units, self.held[FIRST[1]] / self.squares)

    def count(self) -> int:
        """The free numbers, less the changes of basis that leave every held matrix as it is."""
        k, d = self.k, self.d
        sizes = {
            MOVES: k * k,
            SHOCKS: k * (k + 1) // 2,
            LOADINGS: d * k,
            OFFSETS: d,
            NOISE: self.noise.count(d),
        }
        turns = np.eye(k * k).reshape(-1, k, k)
        rules = [np.zeros((k * k, 1))]
        for name, value in self.held.items():
            if name == MOVES:
                rules.append(turns @ value - value @ turns)
            elif name in (SHOCKS, FIRST[1]):
                rules.append(turns @ value + value @ turns.mT)
            elif name in (LOADINGS, FIRST[0]):
                rules.append(value @ turns if name == LOADINGS else turns @ value)
        lines = np.hstack(
            [rule.reshape(k * k, -1) / (np.abs(rule).max() + 1e-300) for rule in rules]
        )
        spare = k * k - int(np.linalg.matrix_rank(lines))
        return sum(size for name, size in sizes.items() if name not in self.held) - spare

    def with_given(self, params: Params, given: Mapping[str, object]) -> Params:
        own = {
            name: self.checked(name, value) for name, value in given.items() if name not in FIRST
        }
        moves, shocks, lines, noise = params
        scale = self.scale
        lines = lines.copy()
        if MOVES in own:
            moves = own[MOVES] * self.units / self.units[:, None]
        if SHOCKS in own:
            shocks = own[SHOCKS] / self.squares
        if LOADINGS in own:
            lines[:, :-1] = own[LOADINGS] * self.units / scale[:, None]
        if OFFSETS in own:
            lines[:, -1] = (own[OFFSETS] - self.origin) / scale
        if NOISE in own:
            matrix = own[NOISE] / np.outer(scale, scale)
            noise = matrix if isinstance(self.noise, Full) else np.diag(matrix).copy()
            if not np.array_equal(self.noise.matrix(noise), matrix):
                raise ValueError(f'{NOISE} is not diagonal; pass noise_type="full"')
            if np.linalg.eigvalsh(matrix).min() <= 0:
                raise ValueError(
                    f"{NOISE} must be positive definite; a tiny variance will do for none"
                )
        return Params(moves, shocks, lines, noise)

    def shown(self, params: Params) -> dict[str, Array]:
        """Free states are turned so that the first shows most, each apart from the others, and
        mostly upward."""
        if self.can_turn:
            root = np.linalg.cholesky(params.shocks)
            views = views_of(params.moves, params.lines[:, :-1]) @ root
            axes = np.linalg.eigh((views.mT @ views).sum(axis=0))[1][:, ::-1]
            axes = axes * np.where(
                (np.arange(self.d, 2 * self.d) @ (views[0] @ axes) ** 3) < 0, -1, 1
            )
            params = turned(params, root @ axes @ np.linalg.inv(root))._replace(
                shocks=params.shocks
            )
        moves, shocks, lines, noise = params
        scale = self.scale
        found = {
            MOVES: moves * self.units[:, None] / self.units,
            SHOCKS: shocks * self.squares,
            LOADINGS: lines[:, :-1] * scale[:, None] / self.units,
            OFFSETS: self.origin + scale * lines[:, -1],
            NOISE: self.noise.matrix(noise) * np.outer(scale, scale),
        }
        return found | self.held


def turned(params: Params, basis: Array) -> Params:
    """The same model, where the old state is `basis` times the new."""
    inverse = np.linalg.inv(basis)
    lines = params.lines.copy()
    lines[:, :-1] = lines[:, :-1] @ basis
    return Params(
        inverse @ params.moves @ basis, inverse @ params.shocks @ inverse.T, lines, params.noise
    )
