"""Rows as sparse features, for families whose log density is linear in them."""

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import scipy

from latentia import kernels
from latentia.data.types import Array

if TYPE_CHECKING:
    from latentia.families.profile import Profile

WILD = 6.0  # standard deviations from the mean, beyond which a cell may be an error
_INFLATED = 2.0  # such cells are ignored in a column's scale if they multiply it by more than this


class Features(NamedTuple):
    """A sparse matrix of features in CSR form. `values` is None if all are 1."""

    starts: Array
    indices: Array
    values: Array | None
    width: int

    @classmethod
    def indicators(cls, codes: Array, width: int) -> "Features":
        """Build rows with a 1 at each of their codes. A code is below `width`, or NaN for none."""
        seen = ~np.isnan(codes)
        starts = np.concatenate([[0], np.cumsum(seen.sum(axis=1))])
        return cls(starts, codes[seen].astype(np.int32), None, width)

    @classmethod
    def of(cls, matrix: Any) -> "Features":
        rows = matrix if getattr(matrix, "format", "") == "csr" else scipy.sparse.csr_array(matrix)
        values = np.require(rows.data, np.float64, ["C", "W"])
        indices = np.require(rows.indices, np.int32, ["C", "W"])
        return cls(rows.indptr.astype(np.int64), indices, values, rows.shape[1])

    def add_products(self, coefficients: Array, joint: Array) -> None:
        """Add `coefficients @ features.T` to the (k, n) array `joint`, in place."""
        coefficients = np.ascontiguousarray(coefficients)
        kernels.sparse.add_products(self.starts, self.indices, self.values, coefficients, joint)

    def weighted_sums(self, posterior: Array) -> Array:
        """Return `posterior @ features`, of shape (k, width)."""
        return kernels.sparse.weighted_sums(
            self.starts, self.indices, self.values, posterior, self.width
        )

    def matrix(self) -> Any:
        values = np.ones(len(self.indices)) if self.values is None else self.values
        shape = len(self.starts) - 1, self.width
        return scipy.sparse.csr_array((values, self.indices, self.starts), shape=shape)


def not_counts(cells: Array) -> Array:
    """Mark the cells that are negative or fractional."""
    return np.asarray((cells < 0) | (cells > np.floor(cells)))


def count_means(profile: "Profile", k: int) -> int:
    """Count the free means of k components.

    The components share the mean of a constant column, and a column of zeros has none.
    """
    varies = profile.high > profile.low
    return int(np.where(varies, k, profile.high > 0).sum())


def standardized(values: Array) -> Array:
    """Standardize each column, with 0 for a missing cell. A few wild cells do not set its scale."""
    cells = np.ma.masked_invalid(values)
    mean, deviation = cells.mean(axis=0), cells.std(axis=0)
    tame = np.ma.masked_where((np.abs(cells - mean) > WILD * deviation).filled(True), cells)
    tame_deviation = tame.std(axis=0)
    is_inflated = ((tame_deviation > 0) & (tame_deviation < deviation / _INFLATED)).filled(False)
    mean[is_inflated] = tame.mean(axis=0)[is_inflated]
    deviation[is_inflated] = tame_deviation[is_inflated]
    return np.asarray(((cells - mean) / deviation).filled(0.0))


def embed_counts(X: Array) -> Array:
    """Return standardized square roots, which give small and large counts a similar spread."""
    return standardized(np.sqrt(X))


def per_count(share: float, X: Array) -> Array:
    """A share of each row that holds at most that share of one count, however large its own counts."""
    return np.asarray(share / np.fmax.reduce(np.abs(X), axis=1, initial=1.0))
