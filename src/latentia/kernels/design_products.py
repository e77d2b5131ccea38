"""Weighted cross products of a narrow design matrix, for which BLAS would spend its time on copies."""

from latentia.data.types import Array
from latentia.kernels.arrays import empty, zeros
from latentia.kernels.compiler import kernel, summing_part

_BLOCK_ROWS = 512  # rows at a time, so that their terms stay in L1


@summing_part
def _dot(first: Array, second: Array) -> float:
    total = 0.0
    for i in range(first.size):
        total += first[i] * second[i]
    return total


@kernel
def weighted_products(terms: Array, weights: Array) -> Array:
    """The (m, p, p) cross products of (p, n) terms, under each row of the (m, n) weights."""
    p, n = terms.shape
    m = weights.shape[0]
    sums = zeros((m, p, p))
    weighted = empty(_BLOCK_ROWS)
    for first in range(0, n, _BLOCK_ROWS):
        last = min(first + _BLOCK_ROWS, n)
        for j in range(m):
            block_weights = weights[j, first:last]
            for a in range(p):
                term = terms[a, first:last]
                for i in range(block_weights.size):
                    weighted[i] = block_weights[i] * term[i]
                for b in range(a + 1):
                    sums[j, a, b] += _dot(terms[b, first:last], weighted)
                    sums[j, b, a] = sums[j, a, b]
    return sums
