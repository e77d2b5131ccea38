import numpy as np
import pytest
from sklearn.metrics import adjusted_rand_score
from support import groups

from latentia.models.components import one_hot
from latentia.models.cuts import best_cuts
from latentia.models.initial_assignments import Space
from latentia.models.split_merge import SplitMerge


@pytest.mark.parametrize("n_slivers", [1, 2])
def test_the_first_move_on_a_sample_spends_every_sliver_on_the_heaviest_groups(n_slivers):
    k = 2 + n_slivers
    X, truth = groups(np.array([[0.0], [100.0], [130.0], [1000.0]])[:k], 200)
    labels = np.minimum(truth, 1)
    labels[np.flatnonzero(truth == 0)[:n_slivers]] = range(2, k)
    regrouping = SplitMerge(Space(X, np.ones(len(X))), one_hot(labels, k))
    move = next(regrouping.moves(np.zeros(len(X)), np.random.default_rng(0), is_sample=True))
    assert move().sum(axis=0) == pytest.approx(1)
    assert adjusted_rand_score(truth, move().argmax(axis=0)) > 0.98


def frugal_moves(X, labels, scores=None):
    regrouping = SplitMerge(Space(X, np.ones(len(X))), one_hot(labels, labels.max() + 1))
    scores = np.zeros(len(X)) if scores is None else scores
    return [move() for move in regrouping.moves(scores, np.random.default_rng(0), is_frugal=True)]


@pytest.mark.parametrize("d", [2, 20])
def test_a_split_is_offered_only_if_it_can_pay_for_its_merge(d):
    X, truth = groups(12 * np.eye(3, d), 600)
    assert not frugal_moves(X, truth)
    wrong = np.where(truth == 0, X[:, 1] > 0, 2)
    (q,) = frugal_moves(X, wrong)
    assert adjusted_rand_score(truth, q.argmax(axis=0)) > 0.99


def test_a_rare_group_in_a_wide_table_is_seeded_on_its_low_scores():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1500, 400))
    X[:12] += 0.7 * rng.normal(size=400)
    q = frugal_moves(X, np.arange(1500) % 2, -(X**2).sum(axis=1) / 2)[-1]
    assert q[-1, :12].sum() >= 10
    assert q[-1, 12:].sum() <= 2


@pytest.mark.parametrize("d", [1, 5, 30])
def test_components_are_cut_together_as_they_are_alone(d):
    X, truth = groups(6 * np.random.default_rng(0).normal(size=(5, d)), 60)
    space, q = Space(X, np.linspace(1, 2, len(X))), one_hot(np.minimum(truth // 2, 2), 4)
    together = best_cuts(space, q)
    for j in range(4):
        alone = best_cuts(space, q[j : j + 1])
        assert together.gains[j] == pytest.approx(alone.gains[0])
        assert (together.sides[j] == alone.sides[0]).all()
