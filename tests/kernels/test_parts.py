import numpy as np
import pytest
from numba import njit

from latentia.kernels.arrays import empty, zeros
from latentia.kernels.compiler import part


@part
def _new(n):
    return zeros((n, 3), np.float32)


@part
def _tail(values):
    return values[1:]


def test_new_arrays_are_aligned_and_outlive_their_part():
    first, flags = njit(lambda n: (_new(n), empty(n, np.bool_)))(5)
    assert (first.shape, first.dtype, first.any()) == ((5, 3), np.float32, False)
    assert (flags.shape, flags.strides) == ((5,), (1,))
    assert first.ctypes.data % 64 == flags.ctypes.data % 64 == 0
    assert first.base.refcount == 1


def test_a_part_that_counts_no_references_cannot_return_an_array():
    with pytest.raises(Exception, match=r"(?i)return.*array"):
        njit(lambda values: _tail(values))(np.ones(3))
