"""The 14 covariance structures.

The three letters of a code say whether the volume, the shape and the axes are Equal across the
components, Variable, or the Identity.
"""

from typing import Any, Final

import numpy as np

from latentia import kernels
from latentia.data.messages import check_choice
from latentia.data.types import Array
from latentia.kernels.constants import EQUAL, FLOOR, IDENTITY, VARIABLE

COVARIANCE_TYPES: Final = (
    *("EII", "VII", "EEI", "VEI", "EVI", "VVI", "EEE"),
    *("VEE", "EVE", "VVE", "EEV", "VEV", "EVV", "VVV"),
)
"""The 14 codes that `covariance_type` takes, besides scikit-learn's four names."""

ALIASES: Final = {"full": "VVV", "tied": "EEE", "diag": "VVI", "spherical": "VII"}
# These structures compare columns with each other, so rescaling one column changes their fit.
NEED_ONE_UNIT: Final = ("EII", "VII", "EVE", "VVE", "EEV", "VEV")

_LETTERS = {"I": IDENTITY, "E": EQUAL, "V": VARIABLE}
_SWEEPS = 3  # over the shared axes in one M-step; the next step goes on from there
_MAX_SWEEPS = 200  # the limit when the shared axes must be fitted exactly
_GUESSES = 3  # the heaviest components, whose axes are tried as starts for the shared axes
_WIDE_COLUMNS = 24  # columns, from which a sweep costs more than an E-step
_MIN_EIGENVALUE_RATIO = 1e-14  # smallest over largest; the least that a Cholesky factor survives


def code_of(covariance_type: Any) -> str:
    """Return the three-letter code of a covariance type, which may be one of scikit-learn's names."""
    check_choice("covariance type", covariance_type, [*ALIASES, *COVARIANCE_TYPES])
    return ALIASES.get(covariance_type) or str(covariance_type)


class Structure:
    """Maps the components' scatter matrices to the likeliest covariances of one structure."""

    def __init__(self, code: str) -> None:
        self.code = code
        self.volume, self.shape, self.axes = (_LETTERS[letter] for letter in code)
        self.is_diagonal = self.axes == IDENTITY
        self.has_closed_form = code in ("VVV", "EEE")
        self.is_exact = self.has_closed_form or code in ("EII", "VII", "EEI", "VVI")

    def count(self, k: int, d: int) -> int:
        """Count the free parameters of all k covariances."""
        sizes = ((self.volume, 1), (self.shape, d - 1), (self.axes, d * (d - 1) // 2))
        return sum((0, 1, k)[letter] * size for letter, size in sizes) if d else 0

    def free_dimensions(self, d: int) -> int:
        """Return roughly how many of its rows a component's covariance can fit exactly.

        Shared axes can rotate into the directions that a small component lacks, but must serve the
        other components too.
        """
        if self.axes == VARIABLE:
            return d
        if self.axes == EQUAL and self.shape == VARIABLE:
            return (d + 1) // 2
        return int(VARIABLE in (self.volume, self.shape))

    def fit(
        self,
        scatter: Array,
        mass: Array,
        near: Array | None,
        *,
        exact: bool = False,
        prior_scatter: Array | None = None,
    ) -> Array:
        """Return the likeliest covariances of this structure, given the scatter matrices.

        `near` are covariances of the structure, whose axes are a good place to begin.
        `prior_scatter` is more scatter, with those axes. Where the axes are shared it rotates with
        them, or it would hold them back. `exact` allows more sweeps over the shared axes.

        The two closed forms skip the floor, which needs eigenvalues: `floored` applies it.
        """
        if prior_scatter is not None and (self.axes != EQUAL or near is None):
            scatter = scatter + prior_scatter
        if self.is_diagonal:
            return kernels.covariance_structures.constrain(scatter, mass, self.volume, self.shape)
        if self.code == "VVV":
            return scatter
        if self.code == "EEE":
            pooled = np.empty_like(scatter)
            pooled.reshape(len(mass), -1)[:] = mass / mass.sum() @ scatter.reshape(len(mass), -1)
            return pooled
        if self.axes == VARIABLE:
            variances, axes = np.linalg.eigh(scatter)
            return _compose(
                axes,
                kernels.covariance_structures.constrain(variances, mass, self.volume, self.shape),
            )
        d = scatter.shape[1]
        usual_sweeps = _SWEEPS if d < _WIDE_COLUMNS else 1
        if near is not None:
            # Unequal weights keep the sum's eigenvalues apart, so it has the same axes as its terms.
            blend = np.sqrt(np.arange(2.0, len(mass) + 2)) @ near.reshape(len(mass), -1)
            sweeps = (_MAX_SWEEPS if d < _WIDE_COLUMNS else _SWEEPS) if exact else usual_sweeps
            return _compose(
                *self._fit_shared_axes(
                    scatter, mass, blend.reshape(near.shape[1:]), sweeps, prior_scatter
                )
            )
        guesses = [np.tensordot(mass, scatter, 1), *scatter[np.argsort(-mass)[:_GUESSES]]]
        if (
            d >= _WIDE_COLUMNS and prior_scatter is not None
        ):  # under a prior, the components' axes differ little
            return _compose(*self._fit_shared_axes(scatter, mass, guesses[0], usual_sweeps))
        fits = [self._fit_shared_axes(scatter, mass, guess, 10 * _SWEEPS) for guess in guesses]
        return _compose(*min(fits, key=lambda fit: mass @ np.log(fit[1]).sum(axis=1)))

    def _fit_shared_axes(
        self,
        scatter: Array,
        mass: Array,
        guess: Array,
        sweeps: int,
        prior_scatter: Array | None = None,
    ) -> tuple[Array, Array]:
        """Return the shared axes and the variances along them, starting from the axes of `guess`."""
        axes = np.linalg.eigh(guess)[1]
        rotated = np.array((axes.T @ scatter @ axes).transpose(1, 2, 0), order="C")
        prior_variances = (
            np.zeros(scatter.shape[:2])
            if prior_scatter is None
            else (prior_scatter @ axes * axes).sum(axis=1)
        )
        rows = np.array(axes.T, order="C")
        letters = self.volume, self.shape
        variances = kernels.covariance_structures.common_axes(
            rotated, prior_variances, rows, mass, *letters, sweeps
        )
        return rows.T, variances


def floored(covariances: Array) -> Array:
    """Return the nearest covariances with no eigenvalue under the floor."""
    variances, axes = np.linalg.eigh(covariances)
    return _compose(
        axes, np.maximum(variances, np.maximum(FLOOR, _MIN_EIGENVALUE_RATIO * variances[:, -1:]))
    )


def _compose(axes: Array, variances: Array) -> Array:
    """Build covariances from their eigenvectors and eigenvalues."""
    roots = axes * np.sqrt(variances)[:, None, :]
    return np.asarray(roots @ roots.transpose(0, 2, 1))
