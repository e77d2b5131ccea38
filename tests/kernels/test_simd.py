import numpy as np
import pytest
from numba import config, njit

from latentia.kernels import simd
from latentia.kernels.blocks import ROWS, STRIDE, gather
from latentia.kernels.simd import LANES, load, store

checked = pytest.mark.skipif(not config.BOUNDSCHECK, reason="needs NUMBA_BOUNDSCHECK=1")


def in_lanes(instruction, values):
    @njit
    def run(x):
        for i in range(0, x.size, LANES):
            store(x, i, instruction(load(x, i)))
        return x

    return run(np.resize(values, -(-len(values) // LANES) * LANES))[: len(values)]


def test_exp_is_accurate_over_its_range():
    x = np.concatenate([np.linspace(-708, 708, 20_001), np.linspace(-1, 1, 20_001), [0.0]])
    found = in_lanes(simd.exp, x)
    np.testing.assert_allclose(found, np.exp(x), rtol=1e-15)
    assert found[-1] == 1


def test_log_is_accurate_over_its_range_and_near_one():
    near = np.geomspace(1e-16, 0.5, 10_000)
    x = np.concatenate([np.geomspace(3e-308, 1e308, 20_001), 1 + near, 1 - near, [1.0]])
    np.testing.assert_allclose(in_lanes(simd.log, x), np.log(x), rtol=1e-15)


def test_a_block_holds_whole_wide_vectors_of_either_type():
    assert ROWS % (simd.WIDE_BYTES // 4) == 0


@njit
def move(x, source, target):
    store(x, target, load(x, source))


@checked
@pytest.mark.parametrize(("source", "target"), [(LANES + 1, 0), (0, LANES + 1), (-1, 0), (0, -1)])
def test_a_vector_that_leaves_its_array_by_one_lane_is_caught(source, target):
    x = np.zeros(4 * LANES)[LANES:-LANES]
    move(x, LANES, LANES)
    with pytest.raises(IndexError):
        move(x, source, target)


@checked
def test_a_gather_beyond_the_last_row_is_caught():
    @njit
    def run(X, starts):
        gather(X, starts, np.zeros(LANES), np.zeros(LANES * STRIDE))

    X = np.zeros((3, LANES))[:2]
    run(X, np.full(ROWS, LANES))
    with pytest.raises(IndexError):
        run(X, np.full(ROWS, LANES + 1))
