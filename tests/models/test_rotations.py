"""A rotation keeps the covariance, and reaches the best value of its criterion."""

import numpy as np
import pytest
import scipy.optimize
from numpy.testing import assert_allclose
from scipy.stats import ortho_group

from latentia.models.rotations import rotate

NAMES = [None, "varimax", "oblimin"]


def drawn(k, seed=0):
    return np.random.default_rng(seed).uniform(-0.55, 0.55, (9, k))


def turned(loadings, name):
    return rotate(loadings, np.linspace(0.2, 0.6, len(loadings)), name)


def varimax_criterion(loadings):
    return (loadings**2 / (loadings**2).sum(axis=1, keepdims=True)).var(axis=0).sum()


def quartimin_criterion(loadings):
    return np.triu((loadings**2).T @ loadings**2, 1).sum()


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("k", [1, 2, 4])
def test_the_covariance_is_kept(name, k):
    loadings = drawn(k)
    pattern, correlations = turned(loadings, name)
    assert_allclose(pattern @ correlations @ pattern.T, loadings @ loadings.T, atol=1e-12)
    assert_allclose(np.diag(correlations), 1)
    assert (pattern.max(axis=0) == np.abs(pattern).max(axis=0)).all()
    assert name is None or (np.diff((pattern**2).sum(axis=0)) <= 0).all()


@pytest.mark.parametrize("name", NAMES)
def test_the_answer_does_not_depend_on_how_the_factors_came(name):
    loadings = drawn(3)
    other = loadings @ ortho_group.rvs(3, random_state=1)
    assert_allclose(turned(other, name)[0], turned(loadings, name)[0], atol=1e-6)


@pytest.mark.parametrize("seed", range(4))
def test_no_angle_beats_varimax(seed):
    loadings, angles = drawn(2, seed), np.linspace(0, np.pi / 2, 200)
    turns = [[[np.cos(a), -np.sin(a)], [np.sin(a), np.cos(a)]] for a in angles]
    best = max(varimax_criterion(loadings @ turn) for turn in turns)
    assert varimax_criterion(turned(loadings, "varimax")[0]) >= best - 1e-12


def test_varimax_leaves_a_start_where_its_criterion_is_lowest():
    """Two equally strong groups of columns have principal axes halfway between them."""
    simple = np.kron(np.eye(2), np.full((3, 1), 0.7)) + 0.1
    pattern = rotate(simple, np.full(6, 0.35), "varimax")[0]
    assert_allclose(np.sort(pattern, axis=1), np.sort(simple, axis=1), atol=1e-6)


@pytest.mark.parametrize("seed", range(4))
def test_no_pair_of_angles_beats_oblimin(seed):
    loadings = drawn(2, seed)

    def criterion(angles):
        return quartimin_criterion(loadings @ np.linalg.inv([np.cos(angles), np.sin(angles)]).T)

    best = min(scipy.optimize.minimize(criterion, [a, a + 1.5]).fun for a in (0, 0.5, 1))
    assert quartimin_criterion(turned(loadings, "oblimin")[0]) <= best + 1e-9


@pytest.mark.parametrize("name", NAMES)
def test_an_empty_factor_and_an_unexplained_column_give_no_nan(name):
    loadings = drawn(3) * [1, 1, 0]
    loadings[0] = 0
    pattern, correlations = turned(loadings, name)
    assert_allclose(pattern @ correlations @ pattern.T, loadings @ loadings.T, atol=1e-9)
    np.linalg.cholesky(correlations)
