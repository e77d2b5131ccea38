"""The usual effort finds the groups that a cheap search is most likely to miss."""

import numpy as np
import pytest
from sklearn.metrics import adjusted_rand_score as agreement
from support import groups

import latentia as lt
from latentia.engine.climb import Climb
from latentia.estimators.attributes import fit_of

# The centres, the sizes and the spreads.
TABLES = {
    "tight beside": ([[0, 0], [6, 0], [3, 5]], [300, 300, 60], [1, 1, 0.01]),
    "tight inside": ([[0, 0], [8, 0], [0.5, 0]], [400, 400, 60], [1, 1, 0.02]),
    "tight inside, one column": ([[0], [0.3]], [900, 100], [1, 0.001]),
    "small and far": ([[0, 0], [5, 0], [20, 20]], [1000, 1000, 8], [1, 1, 1]),
    "small and far, in a large table": ([[0, 0], [5, 0], [0, 25]], [40_000, 40_000, 12], [1, 1, 1]),
    "lopsided pair": ([[0, 0], [40, 0], [40, 9]], [2000, 300, 15], [3, 1, 1]),
    "nested": ([[0, 0, 0], [0, 0, 0]], [500, 500], [1, 12]),
}


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("name", TABLES)
def test_each_group_gets_a_component(name, seed):
    centres, sizes, spreads = map(np.array, TABLES[name])
    z, rng = np.arange(len(sizes)).repeat(sizes), np.random.default_rng(seed)
    X = rng.normal(centres[z], spreads[z, None])
    found = lt.GaussianMixture(len(sizes), random_state=seed).fit_predict(X)
    for j in range(len(sizes)):
        own = found == np.bincount(found[z == j]).argmax()
        assert (own & (z == j)).sum() > 0.8 * (own | (z == j)).sum()


def test_rounded_columns_do_not_lure_the_search():
    """Maximum likelihood gains most from components that are thin on a few coarse values."""
    rng, z = np.random.default_rng(0), np.arange(3).repeat(40)
    X = rng.normal(3.5 * np.eye(3, 10)[z])
    X[:, 5:] = (0.5 * X[:, 5:]).round()
    usual = lt.GaussianMixture(3, random_state=0).fit(X)
    deepest = lt.GaussianMixture(3, prior=None, effort="thorough", random_state=0).fit(X)
    assert deepest.log_likelihood_ > usual.log_likelihood_
    assert agreement(z, usual.predict(X)) > max(0.85, agreement(z, deepest.predict(X)) + 0.1)


@pytest.mark.parametrize("model", [lt.GaussianMixture(4), lt.KMeans(4), lt.HMM(4)], ids=repr)
def test_the_effort_sets_the_starts_unless_they_are_counted(model):
    X = np.random.default_rng(0).normal(5 * np.eye(4).repeat(40, axis=0))
    quick, usual, deep, counted = (
        model.set_params(random_state=0, **options).fit(X).search_.n_starts
        for options in (
            {"effort": "quick"},
            {"effort": "auto"},
            {"effort": "thorough"},
            {"n_init": 5},
        )
    )
    assert 1 == quick <= usual < deep
    assert counted == 5


def test_a_start_that_repeats_the_leaders_agrees_without_a_climb(monkeypatch):
    climbs, run = set(), Climb.run
    monkeypatch.setattr(Climb, "run", lambda self, *a, **k: climbs.add(self) or run(self, *a, **k))
    X = groups(np.outer([0, 20, 40], np.ones(3)), 12)[0]
    assert lt.GaussianMixture(3, random_state=0).fit(X).search_ == (2, 2)
    assert len(climbs) == 1


def test_a_lone_optimum_of_a_sample_meets_all_the_rows_only_without_the_prior():
    X = groups(8 * np.eye(3), 5000)[0]
    stages = fit_of(lt.GaussianMixture(3, random_state=0).fit(X)).training.history.stages
    assert [(stage.is_sample, stage.has_prior) for stage in stages] == [
        (True, True),
        (False, False),
    ]
