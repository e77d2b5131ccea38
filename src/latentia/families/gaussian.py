"""Correlated normal columns, under any of the 14 covariance structures."""

import math
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import scipy

from latentia import kernels
from latentia.data.batch import read_only
from latentia.data.devices import is_on_device, take
from latentia.data.types import Array
from latentia.families.attributes import COVARIANCES, MEANS
from latentia.families.base import FEW_ROWS, THIN_VARIANCE, Block, BlockFamily
from latentia.families.covariance import Covariances, Shapes
from latentia.families.lifetimes import hazard
from latentia.families.prior import NO_PRIOR
from latentia.kernels.constants import VARIABLE, Moments

if TYPE_CHECKING:
    from latentia.kernels.device_rows import DeviceRows

_MAX_WITHOUT_KERNEL = 10_000  # cells times components, up to which a start uses plain NumPy
_WIDE_COLUMNS, _SHORT_BATCH_ROWS = 24, 16  # a batch this wide and this short is scored row by row


class GaussianDistribution(NamedTuple):
    means: Array  # (k, d)
    covariances: Array  # (k, d, d)


class Params(NamedTuple):
    """The parameters of the columns that are not redundant."""

    means: Array
    shapes: Shapes


class Rows(NamedTuple):
    """A batch as the Gaussian kernels read it, without the redundant columns."""

    X: Any
    has_missing: bool
    resident: "DeviceRows | None" = None  # X, if that is on a device
    is_row_by_row: bool = (
        False  # the rows are so few and wide that a whole block would cost much more
    )
    limits: Array | None = None  # the lower bounds of censored cells, which X lacks; NaN elsewhere


class Gaussian(BlockFamily[Params]):
    name = "gaussian"
    distribution = GaussianDistribution
    attributes = {"means": MEANS, "covariances": COVARIANCES}
    is_correlated = takes_censored = True
    prior_part = "spreads"

    def __init__(self, block: Block) -> None:
        super().__init__(block)
        self.redundancy = block.redundancy
        self.profile = block.profile.of(block.redundancy.kept)
        self.origin = self.profile.mean
        self.d = len(self.profile.mean)
        prior = NO_PRIOR if "covariances" in block.fixed else block.prior
        self.covariances = Covariances(
            block.covariance_type, self.profile, block.reg_covar, block.one_unit, prior, block.k
        )
        self.structure = self.covariances.structure
        self.scale = self.covariances.scale
        self._typical_deviations = self.covariances.spread
        if block.one_unit and self.structure.is_diagonal:
            self._typical_deviations = np.full(self.d, self._typical_deviations.max(initial=0.0))
        relative = self._typical_deviations / self.scale
        self._rescale = relative**2 if self.structure.is_diagonal else np.outer(relative, relative)
        self.may_have_missing = bool(self.profile.missing.any())
        products = 2.5 * self.d if self.structure.is_diagonal else self.d * (self.d + 6)
        self.row_cycles = products / 6 * (3 if self.may_have_missing else 1)
        self._fits_means = "means" not in block.fixed
        self._fits_covariances = "covariances" not in block.fixed
        # The structure must be linear in the coordinates. With a ridge, the M-step leaves the bound.
        self.has_score = (
            not (block.fixed & {"means", "covariances"} or block.reg_covar)
            and self.structure.is_exact
            and self.d > 0
        )

    def prepare(self, X: Any) -> Rows:
        if is_on_device(X):
            X = take(X, self.redundancy.kept, axis=1) if self.redundancy.dropped.size else X
            resident = kernels.device_rows.DeviceRows(X)
            return Rows(X, resident.has_missing, resident)
        X = read_only(self.redundancy.narrow(X))
        has_missing = bool(X.size and math.isnan(X.max()))
        is_wide = self.d >= _WIDE_COLUMNS and not self.structure.is_diagonal
        return Rows(
            X,
            has_missing,
            is_row_by_row=is_wide and len(X) <= _SHORT_BATCH_ROWS and not has_missing,
        )

    def prepare_censored(self, X: Array, censored: Array) -> Rows:
        """Treat each censored cell as missing, and keep its lower bound in `limits`."""
        if not censored.any():
            return self.prepare(X)
        if not self.structure.is_diagonal:
            raise ValueError(
                'censored Gaussian cells need a diagonal covariance, such as covariance_type="diag"'
            )
        limits = self.redundancy.narrow(np.where(censored, X, np.nan))
        return self.prepare(np.where(censored, np.nan, X))._replace(limits=limits)

    def _standardized_limits(
        self, params: Params, limits: Array
    ) -> Iterator[tuple[int, Array, Array]]:
        """Yield each column with censored cells, their rows, and their bounds' (k, rows) z-scores."""
        for a, column in enumerate(limits.T):
            if (rows := np.flatnonzero(~np.isnan(column))).size:
                yield (
                    a,
                    rows,
                    (column[rows] - params.means[:, a, None]) * params.shapes.whiten[:, a, None],
                )

    def pooled(self, k: int) -> Params:
        return Params(np.tile(self.origin, (k, 1)), self.covariances.pooled(k))

    def _kernel_arguments(self, params: Params, log_shares: Array) -> tuple[Array, Array, Array]:
        return params.means, params.shapes.whiten, params.shapes.constants + log_shares

    def mixture_pass(
        self, params: Params, data: Rows, weights: Array, log_shares: Array
    ) -> tuple[Moments, float]:
        """Run the whole E-step of a mixture of this family alone. The rows must be complete."""
        if data.resident:
            return data.resident.mixture_pass(weights, *self._kernel_arguments(params, log_shares))
        return kernels.gaussian.mixture_pass(
            data.X, weights, self.origin, *self._kernel_arguments(params, log_shares)
        )

    def likeliest(self, params: Params, data: Rows, log_shares: Array) -> Array:
        if data.resident:
            return data.resident.likeliest(*self._kernel_arguments(params, log_shares))
        return kernels.gaussian.likeliest(
            data.X, self.origin, *self._kernel_arguments(params, log_shares)
        )

    def mixture_posterior(
        self, params: Params, data: Rows, log_shares: Array
    ) -> tuple[Array, Array]:
        if data.resident:
            return data.resident.posterior(*self._kernel_arguments(params, log_shares))
        return kernels.gaussian.mixture_posterior(
            data.X, self.origin, *self._kernel_arguments(params, log_shares)
        )

    def mixture_scores(self, params: Params, data: Rows, log_shares: Array) -> Array:
        if data.resident:
            return data.resident.scores(*self._kernel_arguments(params, log_shares))
        return self.mixture_posterior(params, data, log_shares)[1]

    def add_distances(
        self,
        params: Params,
        data: Rows,
        factor: float,
        constants: Array,
        table: Array,
        joint: Array,
    ) -> None:
        """Add `constants + factor * squared Mahalanobis distances` to `table`, in place.

        The correction for missing cells is added to `joint`.
        """
        arguments = (
            data.X,
            self.origin,
            params.means,
            params.shapes.whiten,
            factor,
            constants,
            table,
        )
        if data.has_missing:
            kernels.missing_cells.add_distances(*arguments, joint)
        elif data.is_row_by_row:
            squares = kernels.mahalanobis.row_by_row(data.X, params.means, params.shapes.whiten)
            table += constants[:, None] + factor * squares
        else:
            kernels.gaussian.add_distances(*arguments)

    def add_log_density(self, params: Params, data: Rows, joint: Array) -> None:
        if data.resident:
            joint += data.resident.map_log_joints(
                lambda table: table, *self._kernel_arguments(params, np.zeros(1))
            )
        else:
            self.add_distances(params, data, -0.5, params.shapes.constants, joint, joint)
        if data.limits is not None:
            for _, rows, z in self._standardized_limits(params, data.limits):
                joint[:, rows] += scipy.special.log_ndtr(-z)

    def moments(self, params: Params, data: Rows, weights: Array, posterior: Array) -> Moments:
        """Return each component's total weight, and its first and second moments about its mean."""
        about = self.origin, params.means, params.shapes.whiten
        if data.resident:
            return kernels.array_api.weighted_moments(data.X, data.has_missing, weights, *about[1:])
        if data.has_missing:
            return kernels.missing_cells.weighted_moments(data.X, weights, posterior, *about)
        return kernels.gaussian.weighted_moments(data.X, weights, *about)

    def statistics(self, params: Params, data: Rows, posterior: Array) -> Moments:
        mass, first, second = self.moments(params, data, posterior, posterior)
        if data.limits is None:
            return mass, first, second
        for a, rows, z in self._standardized_limits(params, data.limits):
            shifts = posterior[:, rows] * hazard(z)
            whiten = params.shapes.whiten[:, a]
            first[:, a] += shifts.sum(axis=1) / whiten
            second[:, a] += (shifts * z).sum(axis=1) / whiten**2
        return mass, first, second

    def start_statistics(self, params: Params, data: Rows, posterior: Array) -> Moments:
        """Compute a start's moments, in NumPy if the table is small, to shorten the first run."""
        if data.has_missing or data.resident or len(posterior) * data.X.size > _MAX_WITHOUT_KERNEL:
            return self.statistics(params, data, posterior)
        centred = data.X - params.means[:, None]
        first = (posterior[:, None] @ centred)[:, 0]
        weighted = centred * posterior[:, :, None]
        if self.structure.is_diagonal:
            return posterior.sum(axis=1), first, np.einsum("jia,jia->ja", weighted, centred)
        return posterior.sum(axis=1), first, weighted.transpose(0, 2, 1) @ centred

    def estimate(self, params: Params, stats: Moments) -> tuple[Array, Array]:
        """Return the new means, and the scatter about them in units of `scale`."""
        previous = params.shapes.covariances
        return kernels.covariances.estimate(
            *stats, params.means, previous, self.scale, self._fits_means
        )

    def m_step(self, params: Params, stats: Moments) -> Params:
        means, scatter = self.estimate(params, stats)
        if not self._fits_covariances:
            return Params(means, params.shapes)
        return Params(means, self.covariances.improve(scatter, stats[0], params.shapes))

    def first_step(self, params: Params, stats: Moments) -> Params:
        means, scatter = self.estimate(params, stats)
        return Params(means, self.covariances.improve(scatter, stats[0], None))

    def recentre(self, stats: Moments, about: Params, params: Params) -> Moments:
        mass, first, second = stats
        shift = params.means - about.means
        new_first = first - mass[:, None] * shift
        if second.ndim == 2:
            return mass, new_first, second - shift * (first + new_first)
        cross = shift[:, :, None] * (first + new_first)[:, None, :] / 2
        return mass, new_first, second - cross - cross.transpose(0, 2, 1)

    def bound(
        self, params: Params, about: Params, stats: Moments, mass: Array | None = None
    ) -> float:
        """Return the expected log density, up to a constant, from moments taken at `about`.

        `mass` weighs the normalizing constants. By default it is the total weight of the moments.
        """
        weight, first, second = stats
        shift = params.means - about.means
        correction = weight[:, None] * shift - 2 * first
        sums = second + (
            shift * correction if second.ndim == 2 else shift[:, :, None] * correction[:, None, :]
        )
        whiten = params.shapes.whiten
        distances = np.sum((whiten * sums if whiten.ndim == 2 else whiten @ sums) * whiten)
        constants = params.shapes.constants - about.shapes.constants
        return float((weight if mass is None else mass) @ constants - distances / 2)

    def n_parameters(self, k: int) -> int:
        n_means = k * self.d if self._fits_means else 0
        return n_means + (self.structure.count(k, self.d) if self._fits_covariances else 0)

    def to_coordinates(self, params: Params) -> Array:
        return kernels.covariances.to_coordinates(
            params.means, params.shapes.whiten, self.origin, self._typical_deviations
        )

    def from_coordinates(self, vector: Array, like: Params) -> Params:
        means, scaled = kernels.covariances.from_coordinates(
            vector, like.shapes.whiten, self.origin, self._typical_deviations
        )
        scaled *= self._rescale
        shapes = (
            self.covariances.project(scaled, like.shapes) if self._fits_covariances else like.shapes
        )
        return Params(means if self._fits_means else like.means, shapes)

    def score(self, params: Params, stats: Moments) -> Array:
        """Return the gradient of the bound plus the log prior, in the order of `to_coordinates`."""
        mass, first, second = stats
        sums, weight = self.covariances.with_prior(second, mass, params.shapes)
        units = self._typical_deviations, self.scale
        return kernels.covariances.score(weight, first, sums, params.shapes.whiten, *units).ravel()

    def log_prior(self, params: Params) -> float:
        return 0.0 if params.shapes.log_priors is None else sum(params.shapes.log_priors.tolist())

    def why_prior_is_needed(self, params: Params, rows: Array) -> str:
        return (
            self.covariances.why_prior_is_needed(params.shapes, rows)
            if self._fits_covariances and self.d
            else ""
        )

    def adopt_parameters(self, params: Params) -> Params:
        return Params(params.means, self.covariances.restore(params.shapes.covariances))

    def dropped_column_penalty(self, X: Any) -> Array | float:
        return self.redundancy.dropped_column_penalty(X, self.block.profile)

    def has_collapsed(self, params: Params) -> bool:
        return self._fits_covariances and self.covariances.has_collapsed(params.shapes)

    def is_degenerate(self, params: Params, rows: Array) -> bool:
        """Whether a component has collapsed, or its variance rests on too few rows to be trusted."""
        has_prior = self.covariances.has_prior
        if self._fits_covariances and self.covariances.is_nearly_singular(params.shapes):
            return True
        if has_prior and len(rows) > 1 and self.covariances.has_single_point(params.shapes):
            return True
        is_variable = VARIABLE in (self.structure.volume, self.structure.shape)
        if not self._fits_covariances or not is_variable:
            return self.has_collapsed(params)
        if has_prior:
            return self.has_collapsed(params) or bool(len(rows) > 1 and rows.min() < 1.5)
        dimensions = self.d if self.structure.axes == self.structure.shape == VARIABLE else 1
        if self.has_collapsed(params) or (self.d and (rows < dimensions + 0.5).any()):
            return True
        suspect = (rows < FEW_ROWS * (dimensions + 1)) & (
            params.shapes.eigenvalue_bounds < THIN_VARIANCE
        )
        return bool(
            suspect.any()
            and self.covariances.smallest_eigenvalues(params.shapes)[suspect].min() < THIN_VARIANCE
        )

    def means(self, params: Params) -> Array:
        return self.redundancy.widen(params.means)

    def deviations(self, params: Params) -> Array:
        covariances = self.export(params).covariances
        return np.asarray(
            np.sqrt(covariances if covariances.ndim == 2 else np.einsum("jaa->ja", covariances))
        )

    def noise(self, params: Params, z: Array, rng: np.random.Generator) -> Array:
        """Draw a row with mean zero and the covariance of each of the components `z`."""
        noise = rng.standard_normal((len(z), self.d))
        for j, whiten in enumerate(params.shapes.whiten):
            if whiten.ndim == 1:
                noise[z == j] /= whiten
            else:
                noise[z == j] = scipy.linalg.solve_triangular(whiten, noise[z == j].T, lower=True).T
        return noise

    def sample(self, params: Params, z: Array, rng: np.random.Generator) -> Array:
        return self.redundancy.widen(params.means[z] + self.noise(params, z, rng))

    def impute(self, params: Params, X: Array, posterior: Array) -> Array:
        X = self.prepare(X).X
        filled = kernels.missing_cells.impute(
            X, posterior, self.origin, params.means, params.shapes.whiten
        )
        return self.redundancy.widen(np.where(np.isnan(X), filled, X))

    def draw_missing(
        self,
        params: Params,
        X: Array,
        z: Array,
        rng: np.random.Generator,
        stretch: Array | float = 1.0,
    ) -> Array:
        """Draw missing cells as their conditional means plus `stretch` times a simulated residual.

        A new row, with the same cells hidden, differs from its own conditional mean by as much as a
        missing cell does.
        """
        posterior = np.ascontiguousarray(np.eye(len(params.means))[:, z])
        simulated = self.sample(params, z, rng)
        residuals = simulated - self.impute(
            params, np.where(np.isnan(X), np.nan, simulated), posterior
        )
        return np.asarray(self.impute(params, X, posterior) + stretch * residuals)

    def embed(self, X: Array) -> Array:
        points = self.redundancy.narrow(X) - self.origin
        points /= self.scale
        return np.asarray(np.nan_to_num(points, copy=False) if np.isnan(points.sum()) else points)

    def background(self, X: Array) -> Array:
        return super().background(self.redundancy.narrow(X))

    def sample_background(self, n: int, rng: np.random.Generator) -> Array:
        return self.redundancy.widen(super().sample_background(n, rng))

    def export(self, params: Params) -> Any:
        """Return the distribution of all the columns. Diagonal covariances stay (k, d)."""
        covariances = params.shapes.covariances
        if self.block.covariance_type.endswith("I"):
            squared = self.redundancy._replace(slopes=self.redundancy.slopes**2)
            return GaussianDistribution(self.means(params), squared.widen(covariances, shift=False))
        return GaussianDistribution(self.means(params), self.redundancy.matrices(covariances))

    def restore(self, distribution: Any) -> Params:
        kept = self.redundancy.kept
        covariances = np.asarray(distribution.covariances, np.float64)
        means = np.asarray(distribution.means, np.float64).take(kept, axis=1)
        if not np.isfinite(means).all():
            raise ValueError("means must be finite")
        if covariances.ndim != 3 and not (covariances.ndim == 2 and self.structure.is_diagonal):
            raise ValueError("covariances must be one matrix for each component")
        for axis in range(1, covariances.ndim):
            covariances = covariances.take(kept, axis=axis)
        return Params(means, self.covariances.restore(covariances))

    def conform(self, params: Params) -> Params:
        if not self._fits_covariances:
            return params
        return Params(
            params.means, self.covariances.project(self.covariances.scaled(params.shapes))
        )
