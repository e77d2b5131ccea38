"""The covariances of a block of columns: kept in one structure, above a floor, and factorized."""

from typing import NamedTuple

import numpy as np
import scipy

from latentia import kernels
from latentia.data.types import Array
from latentia.families.prior import (
    ROWS_NEEDED,
    SHRINKAGE_ROWS_PER_DIMENSION,
    TOO_FEW_ROWS,
    TOO_ROUNDED,
    Prior,
)
from latentia.families.profile import Profile
from latentia.families.structures import Structure, floored
from latentia.kernels.constants import FLOOR

_AT_FLOOR = 1.5 * FLOOR  # rounding, or a constrained structure, can end a little above the floor
_MAX_SPREAD_RATIO = 1e8  # between columns; beyond it, the smaller eigenvalues have no digit left
_SINGLE_POINT_RATIO = 1.1  # a variance under this many times the added one is of one repeated value
_LAPACK_FROM = 128  # columns; from here its blocked factorization beats plain loops


class Shapes(NamedTuple):
    """The components' covariances, with what their densities and the prior need of them."""

    covariances: Array  # (k, d, d), or (k, d) if diagonal, in the data's units
    whiten: Array  # the inverses of their lower Cholesky factors
    constants: Array  # the log densities at the means
    eigenvalue_bounds: Array  # under each smallest eigenvalue, in units of the columns' spreads
    targets: Array | None = None  # what the prior shrinks each towards, in units of `scale`
    log_priors: Array | None = None


class Covariances:
    """Fits and factorizes the covariances of one block of columns.

    It works on scatter in units of `scale`, which makes floors and steps scale-free.

    Under a prior, each covariance is shrunk towards the harmonic mean of them all, which is the
    likeliest centre of a Wishart on the precisions. Each row is also spread over its rounding
    interval: that subtracts a term from `constants`, and adds the variance of rounding in the
    M-step.
    """

    def __init__(
        self, code: str, profile: Profile, reg_covar: float, one_unit: bool, prior: Prior, k: int
    ) -> None:
        spread = profile.spread
        d = len(profile.spread)
        self.structure = Structure(code if d > 1 else code[0] + "II")  # one column: only a volume
        self.spread = np.where(spread > 0, spread, np.sqrt(reg_covar))
        self.scale = np.full(d, self.spread.min()) if one_unit and d else self.spread
        diagonal = self.structure.is_diagonal
        if not diagonal and (gap := (self.spread / self.scale).max(initial=1)) > _MAX_SPREAD_RATIO:
            raise ValueError(
                f"{code} turns axes across the columns, but their spreads differ by a factor of "
                f"{gap:.0e}; standardize them"
            )
        self._scale_products = self.scale**2 if diagonal else np.outer(self.scale, self.scale)
        self._ridge = None
        if reg_covar:
            self._ridge = (
                reg_covar / self._scale_products if diagonal else np.diag(reg_covar / self.scale**2)
            )

        self.has_prior = bool(prior.spreads and d)
        self.free_dimensions = self.structure.free_dimensions(d)
        self._rounding_variance = (profile.resolution / self.scale) ** 2 / 12
        self._added_variance = min(1.0, prior.spreads) * self._rounding_variance
        rows = prior.spreads * prior.row_weight
        self._prior_rows = (
            rows * SHRINKAGE_ROWS_PER_DIMENSION * (self.free_dimensions + 2)
            if self.free_dimensions and k > 1
            else 0.0
        )
        # A table with too few rows for one covariance is padded with uncorrelated pseudo-rows.
        self._padding_rows = rows * max(0.0, 2 * (1 if diagonal else d) + k - 1 - prior.n_rows) / k
        self._variances = (self.spread / self.scale) ** 2
        self._added_scatter = (
            self._diagonal(self._added_variance) if self.has_prior else np.zeros(0)
        )
        self._log_normalizer = np.log(self.scale * np.sqrt(2 * np.pi)).sum()

    def scaled(self, shapes: Shapes) -> Array:
        return np.asarray(shapes.covariances / self._scale_products)

    def pooled(self, k: int) -> Shapes:
        return self._factorize(np.repeat(self._diagonal(self._variances)[None], k, axis=0))

    def _diagonal(self, variances: Array) -> Array:
        return variances if self.structure.is_diagonal else np.diag(variances)

    def improve(self, scatter: Array, mass: Array, previous: Shapes | None) -> Shapes:
        """Take the M-step. An iterative fit that would lower the bound leaves `previous` in place."""
        if not sum(mass.tolist()) > 1e-200:  # the background of outliers has taken every row
            mass = np.ones(len(mass))
        if self._ridge is not None:
            scatter = scatter + self._ridge
        data_scatter, weight = scatter, mass
        prior_scatter = None
        if self.has_prior:
            scatter = scatter + self._added_scatter
            data_scatter, weight, prior_scatter = self._add_prior_rows(scatter, mass, previous)
        if self.structure.is_exact or previous is None:
            return self._factorize(
                self.structure.fit(data_scatter, weight, None, prior_scatter=prior_scatter)
            )
        fitted = self._factorize(
            self.structure.fit(
                data_scatter, weight, self.scaled(previous), prior_scatter=prior_scatter
            )
        )
        scatter = scatter * self._scale_products
        return (
            fitted if _bound(fitted, scatter, mass) >= _bound(previous, scatter, mass) else previous
        )

    def _add_prior_rows(
        self, scatter: Array, mass: Array, previous: Shapes | None
    ) -> tuple[Array, Array, Array]:
        """Add the prior's pseudo-rows. Return the scatter, the mass, and the target's scatter."""
        weights = mass.reshape(-1, *[1] * (scatter.ndim - 1))
        sums = weights * scatter
        if self._padding_rows:
            sums += self._diagonal(self._padding_rows * self._variances)
        if previous is None or previous.targets is None:
            targets = sums.sum(axis=0) / (mass + self._padding_rows).sum()
        else:
            targets = previous.targets
        totals = weights + (self._prior_rows + self._padding_rows + 1e-200)
        return sums / totals, totals.ravel(), targets * (self._prior_rows / totals)

    def with_prior(self, second: Array, mass: Array, shapes: Shapes) -> tuple[Array, Array]:
        """Return second moments in units of `scale`, and their weight, with the prior's rows added."""
        sums = second / self._scale_products
        if shapes.targets is None:
            return sums, mass
        sums += np.multiply.outer(mass, self._added_scatter) + self._prior_rows * shapes.targets
        if self._padding_rows:
            sums += self._diagonal(self._padding_rows * self._variances)
        return sums, mass + self._prior_rows + self._padding_rows

    def _make_shapes(
        self, covariances: Array, whiten: Array, constants: Array, eigenvalue_bounds: Array
    ) -> Shapes:
        """Assemble factorized covariances into `Shapes`, with the prior's terms if there is one."""
        if not self.has_prior:
            return Shapes(covariances, whiten, constants, eigenvalue_bounds)
        # The log determinant of each whitening factor, in units of `scale`.
        log_dets = constants + self._log_normalizer
        targets, constants, log_priors = kernels.covariances.pool(
            whiten, self.scale, self._added_variance, constants, log_dets, self._prior_rows
        )
        if self._padding_rows:
            squares = (whiten * self.spread).reshape(len(whiten), -1) ** 2
            log_priors += self._padding_rows * (
                log_dets + (np.log(self._variances) + 1).sum() / 2 - squares.sum(axis=1) / 2
            )
        return Shapes(covariances, whiten, constants, eigenvalue_bounds, targets, log_priors)

    def why_prior_is_needed(self, shapes: Shapes, rows: Array) -> str:
        """Return why these covariances need the prior on this many rows, or "" if they don't."""
        dimensions = 1 if self.structure.is_diagonal else len(self.scale)
        are_separate = self.free_dimensions and len(rows) > 1
        if rows.sum() < 2 * dimensions + len(rows) - 1 or (
            are_separate and rows.min() < ROWS_NEEDED * (self.free_dimensions + 1)
        ):
            return TOO_FEW_ROWS
        beyond_rounding = self.scaled(shapes) - self._diagonal(
            self._rounding_variance + self._added_variance
        )
        least = (
            beyond_rounding.min()
            if beyond_rounding.ndim == 2
            else np.linalg.eigvalsh(beyond_rounding).min()
        )
        return "" if least > 0 else TOO_ROUNDED

    def has_single_point(self, shapes: Shapes) -> bool:
        """Whether some component has, in every column, little but the variance that the prior adds."""
        scaled = self.scaled(shapes)
        variances = scaled if scaled.ndim == 2 else np.einsum("jaa->ja", scaled)
        return bool((variances < _SINGLE_POINT_RATIO * self._added_variance).all(axis=1).any())

    def project(self, scaled: Array, near: Shapes | None = None) -> Shapes:
        """Return covariances of the structure close to `scaled`, or equal if it has the structure."""
        if not np.isfinite(scaled).all():
            raise ValueError("covariances must be finite")
        guide = None if near is None or self.structure.is_exact else self.scaled(near)
        return self._factorize(self.structure.fit(scaled, np.ones(len(scaled)), guide, exact=True))

    def of(self, covariances: Array) -> Shapes:
        """Factorize covariances that are in the data's units and already have the structure."""
        return self._factorize(covariances / self._scale_products)

    def restore(self, covariances: Array) -> Shapes:
        """Check and factorize covariances in the data's units, without changing them."""
        if self.structure.is_diagonal and covariances.ndim == 3:
            covariances = np.diagonal(covariances, axis1=1, axis2=2)
        scaled = np.ascontiguousarray(covariances / self._scale_products)
        *parts, least_bound = self._try_factorize(scaled)
        is_symmetric = (
            scaled.ndim == 2 or (scaled == scaled.mT).all() or np.allclose(scaled, scaled.mT)
        )
        if not (least_bound > 0 and is_symmetric):
            raise ValueError("covariances must be symmetric and positive definite")
        return self._make_shapes(*parts)

    def _factorize(self, scaled: Array) -> Shapes:
        """Factorize covariances in units of `scale`, after applying the floor where it is needed."""
        *parts, least_bound = self._try_factorize(scaled)
        if (
            least_bound < FLOOR
            and scaled.ndim == 3
            and (self.structure.has_closed_form or not least_bound)
        ):
            *parts, _ = self._try_factorize(floored(scaled))
        return self._make_shapes(*parts)

    def _try_factorize(self, scaled: Array) -> tuple[Array, Array, Array, Array, float]:
        """Return the first four fields of `Shapes`, and the least eigenvalue bound: 0 on failure."""
        if scaled.ndim == 2 or len(self.scale) < _LAPACK_FROM:
            return kernels.covariances.factorize(scaled, self.scale, self.spread)
        whiten = np.empty_like(scaled)
        is_definite = np.empty(len(scaled), bool)
        for j, matrix in enumerate(scaled):
            lower, error_code = scipy.linalg.lapack.dpotrf(matrix, lower=True)
            whiten[j] = scipy.linalg.lapack.dtrtri(lower, lower=True)[0]
            is_definite[j] = not error_code
        whiten[~is_definite] = np.eye(len(self.scale))
        whiten /= self.scale
        constants = np.log(np.diagonal(whiten, axis1=1, axis2=2) / np.sqrt(2 * np.pi)).sum(axis=1)
        eigenvalue_bounds = is_definite / ((whiten * self.spread) ** 2).sum(axis=(1, 2))
        return (
            scaled * self._scale_products,
            whiten,
            constants,
            eigenvalue_bounds,
            eigenvalue_bounds.min(),
        )

    def smallest_eigenvalues(self, shapes: Shapes) -> Array:
        """Each component's smallest eigenvalue, in units of the columns' spreads."""
        if shapes.covariances.ndim == 2:
            return shapes.eigenvalue_bounds
        return np.linalg.eigvalsh(shapes.covariances / np.outer(self.spread, self.spread))[:, 0]

    def has_collapsed(self, shapes: Shapes) -> bool:
        return bool(
            min(shapes.eigenvalue_bounds.tolist()) <= _AT_FLOOR
            and self.smallest_eigenvalues(shapes).min() <= _AT_FLOOR
        )

    def is_nearly_singular(self, shapes: Shapes) -> bool:
        """Whether in some component a column follows from the others to the last digits.

        One far row does that: it stretches its component along a line.
        """
        if shapes.whiten.ndim == 2:
            return False
        inflation = np.einsum("jaa,jba,jba->ja", shapes.covariances, shapes.whiten, shapes.whiten)
        return bool(inflation.max(initial=0) > 1 / FLOOR)


def _bound(shapes: Shapes, scatter: Array, mass: Array) -> float:
    """The part of the bound that depends on the covariances."""
    whiten = shapes.whiten
    terms = (whiten * scatter if whiten.ndim == 2 else whiten @ scatter) * whiten
    log_dets = np.log(whiten if whiten.ndim == 2 else np.einsum("jaa->ja", whiten)).sum(axis=1)
    prior = 0.0 if shapes.log_priors is None else shapes.log_priors.sum()
    return float(prior + mass @ (log_dets - 0.5 * terms.reshape(len(mass), -1).sum(axis=1)))
