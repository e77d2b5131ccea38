"""The covariances of a block of columns: kept in one structure, above a floor, and factorized."""

from typing import NamedTuple

import numpy as np
import scipy

from latentia import kernels
from latentia.data.types import Array
from latentia.families.prior import PULL, ROWS_NEEDED, TOO_FEW_ROWS, TOO_ROUNDED, Prior
from latentia.families.profile import Profile
from latentia.families.structures import Structure, floored
from latentia.kernels.constants import FLOOR

_AT_FLOOR = 1.5 * FLOOR  # rounding, and lifting a constrained structure, end a little above it
_WIDEST_GAP = 1e8  # between spreads; beyond, no eigenvalue of the smaller has a digit left
_BARE = 1.1  # times the blur: a variance under this is of one repeated value
_LAPACK_FROM = 128  # columns; from here its blocked factorization beats plain loops


class Shapes(NamedTuple):
    covariances: Array  # (k, d, d), or (k, d) if diagonal, in the data's units
    whiten: Array  # the inverses of their lower Cholesky factors
    constants: Array  # the log densities at the means
    thinness: Array  # lower bounds on the smallest eigenvalues, in units of the columns' spreads
    targets: Array | None = None  # under a prior: what each is drawn towards, in units of `scale`
    log_priors: Array | None = None


class Covariances:
    """Works on scatter in units of `scale`, which is what makes floors and steps unit-free.

    Under a prior, each covariance is drawn towards the harmonic mean of them all, which is the
    likeliest centre of a Wishart on the precisions. And each row is blurred over its rounding
    interval: that takes a term from `constants`, and adds the variance of rounding in the M-step.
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
        if not diagonal and (gap := (self.spread / self.scale).max(initial=1)) > _WIDEST_GAP:
            raise ValueError(
                f"{code} turns axes across the columns, but their spreads differ by a factor of "
                f"{gap:.0e}; standardize them"
            )
        self._units = self.scale**2 if diagonal else np.outer(self.scale, self.scale)
        self._ridge = None
        if reg_covar:
            self._ridge = (
                reg_covar / self._units if diagonal else np.diag(reg_covar / self.scale**2)
            )

        self.has_prior = bool(prior.spreads and d)
        self.own = self.structure.own_dimensions(d)
        self._rounding = (profile.resolution / self.scale) ** 2 / 12
        self._blur = min(1.0, prior.spreads) * self._rounding
        rows = prior.spreads * prior.row_weight
        self._pull = rows * PULL * (self.own + 2) if self.own and k > 1 else 0.0
        # Rows that the table lacks for one covariance are made up, as uncorrelated ones.
        self._lacking = rows * max(0.0, 2 * (1 if diagonal else d) + k - 1 - prior.n_rows) / k
        self._variances = (self.spread / self.scale) ** 2
        self._constant = np.log(self.scale * np.sqrt(2 * np.pi)).sum()

    def scaled(self, shapes: Shapes) -> Array:
        return np.asarray(shapes.covariances / self._units)

    def pooled(self, k: int) -> Shapes:
        return self._factorize(np.repeat(self._diagonal(self._variances)[None], k, axis=0))

    def _diagonal(self, variances: Array) -> Array:
        return variances if self.structure.is_diagonal else np.diag(variances)

    def improve(self, scatter: Array, mass: Array, previous: Shapes | None) -> Shapes:
        """The M-step. Where it is iterative or floored, `previous` stays unless the bound rises."""
        if not sum(mass.tolist()) > 1e-200:  # the background of outliers has taken every row
            mass = np.ones(len(mass))
        if self._ridge is not None:
            scatter = scatter + self._ridge
        own, weight, drawn = scatter, mass, None
        if self.has_prior:
            scatter = scatter + self._diagonal(self._blur)
            own, weight, drawn = self._drawn_in(scatter, mass, previous)
        if self.structure.is_exact or previous is None:
            return self._factorize(self.structure.fit(own, weight, None, drawn=drawn))
        fitted = self._factorize(
            self.structure.fit(own, weight, self.scaled(previous), drawn=drawn)
        )
        scatter = scatter * self._units
        return (
            fitted if _bound(fitted, scatter, mass) >= _bound(previous, scatter, mass) else previous
        )

    def _drawn_in(
        self, scatter: Array, mass: Array, previous: Shapes | None
    ) -> tuple[Array, Array, Array]:
        """With the prior's rows: the scatter, the mass, and the scatter that the target adds."""
        weights = mass.reshape(-1, *[1] * (scatter.ndim - 1))
        sums = weights * scatter
        if self._lacking:
            sums += self._diagonal(self._lacking * self._variances)
        if previous is None or previous.targets is None:
            targets = sums.sum(axis=0) / (mass + self._lacking).sum()
        else:
            targets = previous.targets
        extra = self._pull + self._lacking + 1e-200
        return sums / (weights + extra), mass + extra, targets * (self._pull / (weights + extra))

    def with_prior(self, second: Array, mass: Array, shapes: Shapes) -> tuple[Array, Array]:
        """Second moments in units of `scale`, and their weight, with the prior's rows among them."""
        sums = second / self._units
        if shapes.targets is None:
            return sums, mass
        sums += np.multiply.outer(mass, self._diagonal(self._blur)) + self._pull * shapes.targets
        sums += self._diagonal(self._lacking * self._variances)
        return sums, mass + self._pull + self._lacking

    def _shapes(
        self, covariances: Array, whiten: Array, constants: Array, thinness: Array
    ) -> Shapes:
        if not self.has_prior:
            return Shapes(covariances, whiten, constants, thinness)
        target, blurs, volume = kernels.covariances.pool(whiten, self.scale, self._blur)
        halves = (
            constants + self._constant
        )  # minus half of each log determinant, in units of `scale`
        log_priors = self._pull * (halves + volume / 2)
        if self._lacking:
            squares = (whiten * self.spread).reshape(len(whiten), -1) ** 2
            log_priors += self._lacking * (
                halves + (np.log(self._variances) + 1).sum() / 2 - squares.sum(axis=1) / 2
            )
        targets = target[None].repeat(len(whiten), axis=0)
        return Shapes(covariances, whiten, constants - blurs / 2, thinness, targets, log_priors)

    def objection(self, shapes: Shapes, rows: Array) -> str:
        """Why these covariances, on this many rows, cannot do without a prior; or ""."""
        shared = 1 if self.structure.is_diagonal else len(self.scale)
        is_several = self.own and len(rows) > 1
        if rows.sum() < 2 * shared + len(rows) - 1 or (
            is_several and rows.min() < ROWS_NEEDED * (self.own + 1)
        ):
            return TOO_FEW_ROWS
        spare = self.scaled(shapes) - self._diagonal(self._rounding + self._blur)
        least = spare.min() if spare.ndim == 2 else np.linalg.eigvalsh(spare).min()
        return "" if least > 0 else TOO_ROUNDED

    def has_single_point(self, shapes: Shapes) -> bool:
        """Whether some component has little but the prior's blur in every column."""
        scaled = self.scaled(shapes)
        variances = scaled if scaled.ndim == 2 else np.einsum("jaa->ja", scaled)
        return bool((variances < _BARE * self._blur).all(axis=1).any())

    def project(self, scaled: Array, near: Shapes | None = None) -> Shapes:
        """Covariances of the structure close to `scaled`; the same if they are of it already."""
        if not np.isfinite(scaled).all():
            raise ValueError("covariances must be finite")
        guide = None if near is None or self.structure.is_exact else self.scaled(near)
        return self._factorize(self.structure.fit(scaled, np.ones(len(scaled)), guide, exact=True))

    def of(self, covariances: Array) -> Shapes:
        """From covariances in the data's units that have the structure."""
        return self._factorize(covariances / self._units)

    def restore(self, covariances: Array) -> Shapes:
        """From covariances in the data's units, as they are."""
        if self.structure.is_diagonal and covariances.ndim == 3:
            covariances = np.diagonal(covariances, axis1=1, axis2=2)
        scaled = np.ascontiguousarray(covariances / self._units)
        *parts, thinnest = self._try(scaled)
        if not thinnest > 0 or (
            scaled.ndim == 3 and not np.allclose(scaled, scaled.transpose(0, 2, 1))
        ):
            raise ValueError("covariances must be symmetric and positive definite")
        return self._shapes(*parts)

    def _factorize(self, scaled: Array) -> Shapes:
        *parts, thinnest = self._try(scaled)
        if (
            thinnest < FLOOR
            and scaled.ndim == 3
            and (self.structure.has_closed_form or not thinnest)
        ):
            *parts, _ = self._try(floored(scaled))
        return self._shapes(*parts)

    def _try(self, scaled: Array) -> tuple[Array, Array, Array, Array, float]:
        if scaled.ndim == 2 or len(self.scale) < _LAPACK_FROM:
            return kernels.covariances.factorize(scaled, self.scale, self.spread)
        whiten = np.empty_like(scaled)
        sound = np.empty(len(scaled), bool)
        for j, matrix in enumerate(scaled):
            lower, fault = scipy.linalg.lapack.dpotrf(matrix, lower=True)
            whiten[j] = scipy.linalg.lapack.dtrtri(lower, lower=True)[0]
            sound[j] = not fault
        whiten[~sound] = np.eye(len(self.scale))
        whiten /= self.scale
        constants = np.log(np.diagonal(whiten, axis1=1, axis2=2) / np.sqrt(2 * np.pi)).sum(axis=1)
        thinness = sound / ((whiten * self.spread) ** 2).sum(axis=(1, 2))
        return scaled * self._units, whiten, constants, thinness, thinness.min()

    def smallest(self, shapes: Shapes) -> Array:
        """Each component's smallest eigenvalue, in units of the columns' spreads."""
        if shapes.covariances.ndim == 2:
            return shapes.thinness
        return np.linalg.eigvalsh(shapes.covariances / np.outer(self.spread, self.spread))[:, 0]

    def has_collapsed(self, shapes: Shapes) -> bool:
        return bool(
            min(shapes.thinness.tolist()) <= _AT_FLOOR and self.smallest(shapes).min() <= _AT_FLOOR
        )


def _bound(shapes: Shapes, scatter: Array, mass: Array) -> float:
    """The part of the bound that depends on the covariances."""
    whiten = shapes.whiten
    terms = (whiten * scatter if whiten.ndim == 2 else whiten @ scatter) * whiten
    volumes = np.log(whiten if whiten.ndim == 2 else np.einsum("jaa->ja", whiten)).sum(axis=1)
    prior = 0.0 if shapes.log_priors is None else shapes.log_priors.sum()
    return float(prior + mass @ (volumes - 0.5 * terms.reshape(len(mass), -1).sum(axis=1)))
