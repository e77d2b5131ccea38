import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from kernels import twins
from kernels.cases import assert_close, seeds, sizes, whitening
from numpy.testing import assert_allclose

from latentia.kernels.constants import EQUAL, FLOOR, IDENTITY, VARIABLE
from latentia.kernels.covariance_structures import common_axes, constrain

volumes = pytest.mark.parametrize("volume", [EQUAL, VARIABLE])
shapes = pytest.mark.parametrize("shape", [IDENTITY, EQUAL, VARIABLE])


@volumes
@shapes
@given(k=sizes, d=sizes, seed=seeds)
def test_constrain(volume, shape, k, d, seed):
    rng = np.random.default_rng(seed)
    given = rng.lognormal(size=(k, d)), rng.uniform(1, 50, k), volume, shape
    assert_allclose(constrain(*given), twins.constrain(*given), rtol=1e-8)


@volumes
@shapes
@given(k=sizes, d=sizes, seed=seeds, flat=st.sampled_from([0.1, 0.6, 1.0]))
def test_the_floor_keeps_the_structure(volume, shape, k, d, seed, flat):
    rng = np.random.default_rng(seed)
    variances = rng.lognormal(size=(k, d)) * (rng.random((k, d)) > flat)
    mass = rng.uniform(1, 50, k)
    found = constrain(variances, mass, volume, shape)
    assert found.min() >= FLOOR
    assert_allclose(twins.constrain(found, mass, volume, shape), found, rtol=1e-8)


@volumes
@settings(max_examples=20)
@given(k=st.integers(1, 6), d=st.integers(1, 7), seed=seeds)
def test_common_axes_climb_to_a_stationary_point(volume, k, d, seed):
    rng = np.random.default_rng(seed)
    scatter, mass = twins.covariances_of(whitening(rng, k, d, "full")), rng.uniform(1, 50, k)
    lower, axes, structure = scatter.transpose(1, 2, 0).copy(), np.eye(d), (mass, volume, VARIABLE)
    losses = []
    for sweeps in (0, 1, 1, 5000):
        variances = common_axes(lower, np.zeros((k, d)), axes, *structure, sweeps)
        turned, expected, loss = twins.common_axes(scatter, axes.T, *structure)
        assert_close((np.tril(lower.transpose(2, 0, 1)), variances), (np.tril(turned), expected))
        losses.append(loss)
    assert (np.diff(losses) < 1e-9).all()
    assert_close(axes.T @ axes, np.eye(d))
    slope = (mass[:, None, None] * turned / variances[:, None]).sum(axis=0)
    assert_close(slope, slope.T, 1e-8)  # no rotation changes the likelihood to first order
