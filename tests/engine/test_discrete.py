import numpy as np
import pytest
from engine.models import (
    NOTICES,
    NOTICES_START,
    HardMeans,
    Means,
    Poissons,
    Rates,
    offering,
    two_groups,
)
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.special import rel_entr, softmax
from scipy.stats import poisson
from support import assert_rises

import latentia as lt

seeds = st.integers(0, 2**32 - 1)


@given(seeds, st.booleans())
def test_the_bound_falls_short_by_the_divergence(seed, point_masses):
    rng = np.random.default_rng(seed)
    params = Poissons().initialize(NOTICES, rng)
    q = np.eye(2)[rng.integers(2, size=10)] if point_masses else rng.dirichlet([1, 1], 10)
    joint = params.shares * poisson.pmf(NOTICES.X, params.rates)
    posterior = joint / joint.sum(axis=1, keepdims=True)

    bound = lt.elbo(Poissons(), params, NOTICES, q)
    assert bound.log_likelihood == pytest.approx(NOTICES.weights @ np.log(joint.sum(axis=1)))
    assert bound.kl == pytest.approx(NOTICES.weights @ rel_entr(q, posterior).sum(axis=1))
    assert bound.elbo + bound.kl == pytest.approx(bound.log_likelihood)


@given(seeds)
def test_the_e_step_makes_the_bound_touch_and_the_m_step_raises_it(seed):
    model, X = Means(3), two_groups(10)
    means = model.initialize(lt.Batch(X), np.random.default_rng(seed))
    q = softmax(model.log_joint(means, X), axis=1)
    stats, objective = model.e_step(means, lt.Batch(X))
    before, after = (lt.elbo(model, at, X, q) for at in (means, model.m_step(means, stats)))
    assert before == pytest.approx((objective, 0, objective), abs=1e-9)
    assert before.elbo < after.elbo < after.log_likelihood


def test_an_impossible_value_costs_nothing_unless_q_believes_in_it():
    model = offering(Means(), log_joint=lambda _, X: np.tile([-1.0, -np.inf], (len(X), 1)))
    assert lt.elbo(model, None, [[0]], [[1, 0]]) == (-1, 0, -1)
    assert lt.elbo(model, None, [[0]], [[0.5, 0.5]]) == (-np.inf, np.inf, -1)
    assert lt.elbo(model, None, lt.Batch([[0], [0]], [2, 0]), np.eye(2)) == (-2, 0, -2)


@pytest.mark.parametrize(
    ("q", "cause"),
    [
        ([[1, 0, 0]], "shape"),
        ([[0.5, 0.6]], "add up"),
        ([[2, -1]], "add up"),
        ([[np.nan, 1]], "add up"),
    ],
)
def test_q_must_hold_distributions(q, cause):
    with pytest.raises(ValueError, match=cause):
        lt.elbo(Poissons(), NOTICES_START, [[1]], q)


def test_a_transposed_log_joint_is_named():
    with pytest.raises(ValueError, match=r"log_joint returned shape \(2, 10\)"):
        lt.em(offering(Poissons(), log_joint=lambda *_: np.zeros((2, 10))), NOTICES)


def test_densities_may_underflow():
    far = Rates(np.full(2, 0.5), np.array([1e3, 1e5]))
    (mass, _), objective = Poissons().e_step(far, NOTICES)
    assert mass.tolist() == [1096, 0]
    assert np.isfinite(objective)


def test_hard_em_is_lloyds_algorithm():
    X = two_groups()
    result, centres = lt.em(HardMeans(4), X, start=X[:4]), X[:4]
    for _ in range(100):
        labels = ((X[:, None] - centres) ** 2).sum(axis=2).argmin(axis=1)
        centres = np.array([X[labels == j].mean(axis=0) for j in range(4)])
    assert_allclose(result.params, centres)
    assert result.status == "converged"
    assert result.objective == pytest.approx(lt.elbo(Means(4), centres, X, np.eye(4)[labels]).elbo)
    assert_rises(result.trace)


def test_a_hard_tie_goes_to_the_first_value_alone():
    (mass, _), _ = HardMeans().e_step(np.array([[-1.0], [1.0]]), lt.Batch(np.zeros((1, 1))))
    assert mass.tolist() == [1, 0]
