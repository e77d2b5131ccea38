"""Sums over a narrow design, for which BLAS would spend its time on copies."""

import numpy as np

from latentia.data.types import Array
from latentia.kernels.compiler import kernel, summing_part

_RUN = 512  # rows; their terms stay in L1


@summing_part
def _dot(first: Array, second: Array) -> float:
    total = 0.0
    for i in range(first.size):
        total += first[i] * second[i]
    return total


@kernel
def weighted_products(terms: Array, weights: Array) -> Array:
    """(m, p, p), from (p, n) terms and (m, n) weights."""
    p, n = terms.shape
    m = weights.shape[0]
    sums = np.zeros((m, p, p))
    line = np.empty(_RUN)
    for first in range(0, n, _RUN):
        last = min(first + _RUN, n)
        for j in range(m):
            own = weights[j, first:last]
            for a in range(p):
                term = terms[a, first:last]
                for i in range(own.size):
                    line[i] = own[i] * term[i]
                for b in range(a + 1):
                    sums[j, a, b] += _dot(terms[b, first:last], line)
                    sums[j, b, a] = sums[j, a, b]
    return sums
