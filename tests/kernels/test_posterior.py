import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from kernels import twins
from kernels.cases import assert_close, rows, seeds, sizes

from latentia.kernels.posterior import likeliest, normalize


@given(rows, sizes, seeds, st.sampled_from([1.0, 30.0, 1e4]), st.sampled_from([0.0, 0.5]))
def test_normalize(n, k, seed, spread, impossible):
    rng = np.random.default_rng(seed)
    joint, weights = spread * rng.normal(size=(k, n)), rng.uniform(0, 3, n)
    joint[1:][rng.random((k - 1, n)) < impossible] = -np.inf
    expected = twins.normalize(joint, weights)
    scores = normalize(joint, weights)
    assert_close((joint, scores), expected, 1e-11)


def test_a_negligible_posterior_is_exactly_zero():
    joint = np.array([[0.0], [-39.0], [-41.0], [-800.0], [-np.inf]])
    normalize(joint, np.ones(1))
    assert (joint[:, 0] > 0).tolist() == [True, True, False, False, False]


@given(rows, sizes, seeds)
def test_likeliest_takes_the_first_of_equals(n, k, seed):
    table = np.random.default_rng(seed).choice([-np.inf, -1.0, 0.0, 2.0], (k, n))
    np.testing.assert_array_equal(likeliest(table), table.argmax(axis=0))
