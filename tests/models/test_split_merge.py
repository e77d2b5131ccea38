import numpy as np
import pytest
from sklearn.metrics import adjusted_rand_score
from support import groups

from latentia.models.components import one_hot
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
