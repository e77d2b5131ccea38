"""Each test here needs one part of the search, and fails when that part is switched off."""

from dataclasses import replace

import numpy as np
import pytest
from sklearn.metrics import adjusted_rand_score as agreement
from support import groups

import latentia as lt
from latentia.engine.abilities import MoveContext
from latentia.engine.race import Race
from latentia.engine.result import Settings
from latentia.engine.thread_pool import Pool
from latentia.estimators.attributes import definition_of
from latentia.fitting import solving
from latentia.fitting.reading import read
from latentia.models.components import ComponentModel


def engaged(estimator, X, start=None):
    definition, pool = replace(definition_of(estimator), effort="thorough"), Pool(1)
    data = read(definition, X, {"start": start})
    problem = solving.build_problem(definition, data, pool, start)
    return *solving.make_executor(definition, data, problem, pool), problem.start


def after_moves(estimator, X, stuck, tries, sample=None):
    """The groups at the optimum that a partition leads to, and after at most `tries` failed moves."""
    abilities, executor, start = engaged(estimator, X, stuck)
    race, rows = Race(abilities, executor, Settings()), executor.rows
    race.width = 1
    race.enter([lambda: start], to_the_end=True)
    before = abilities.model.assign(race.winner.point.params, rows)
    race.improve(rows if sample is None else rows[sample], np.random.default_rng(0), tries, tries)
    return before, abilities.model.assign(race.winner.point.params, rows)


def assert_mended(before, after, z):
    assert agreement(z, before) < 0.9
    assert agreement(z, after) > 0.97


def halved(X, z, group, joined):
    """The true groups, but with one cut in two and two others in one."""
    stuck = np.where(z == joined[1], joined[0], z)
    return np.where((z == group) & (X[:, 1] > np.median(X[z == group, 1])), joined[1], stuck)


def test_a_merge_and_a_split_mend_a_doubled_group():
    X, z = groups([[0, 0], [30, 30], [36, 36]], 150)
    X[0] = -6, 0  # the row that is explained least is no guide
    assert_mended(
        *after_moves(lt.GaussianMixture(3, covariance_type="tied"), X, halved(X, z, 0, (1, 2)), 1),
        z,
    )


def test_the_worst_rows_get_a_component():
    X, z = groups([[0, 0], [100, 0]], 400, spread=[8, 1])
    X, z = np.vstack([X, groups([[100, 9]], 8, spread=0.5)[0]]), np.append(z, [2] * 8)
    before, after = after_moves(
        lt.GaussianMixture(3, covariance_type="tied"), X, halved(X, z, 0, (1, 2)), 2
    )
    assert before[-1] in before[z == 1]
    assert after[-1] not in after[z < 2]


def test_a_random_move_finds_a_tight_group_inside_a_broad_one():
    X, z = groups(40 * np.eye(5)[:2], 300, spread=3)
    X, z = (
        np.vstack([X, groups(40 * np.eye(5)[1:2] + 1, 25, spread=0.02)[0]]),
        np.append(z, [2] * 25),
    )
    before, after = after_moves(
        lt.GaussianMixture(3, covariance_type="spherical"), X, halved(X, z, 0, (1, 2)), 30
    )
    assert (before == before[-1]).sum() > 100
    assert (after == after[-1]).sum() < 30


def test_slivers_of_a_sample_are_spent_on_splits_of_the_largest_groups():
    X, z = groups([[0, 0], [4, 0], [30, 0], [34, 0]], 3000)
    stuck = z // 2
    stuck[np.argsort(X[:, 1])[[*range(4), *range(-4, 0)]]] = np.repeat([2, 3], 4)
    abilities, executor, start = engaged(
        lt.GaussianMixture(4, covariance_type="spherical"), X, stuck
    )
    race, rows = Race(abilities, executor, Settings(max_iter=3)), executor.rows
    race.width = 1
    race.enter([lambda: start], to_the_end=True)
    context = MoveContext(rows[::10], executor, np.random.default_rng(0), None)
    moved = next(abilities.moves(race.winner.point, context))()
    assert agreement(z, abilities.model.assign(moved, rows)) > 0.9


def test_breathing_mends_several_doubled_clusters_at_once():
    X, z = groups([[20 * j, 0] for j in range(12)], 40)
    stuck = z
    for first in range(0, 12, 3):
        stuck = np.where(z // 3 == first // 3, halved(X, z, first, (first + 1, first + 2)), stuck)
    assert_mended(*after_moves(lt.KMeans(12), X, stuck, 1), z)


def test_a_few_far_rows_get_a_centre():
    """Their cluster's error is among the smallest, so breathing adds no centre there."""
    X, z = groups(100 * np.eye(10)[:8], 300, spread=np.repeat([2] * 7 + [0.1], 300)[:, None])
    X, z = np.vstack([X, X[-1] + 70 * np.eye(10)[9]]), np.append(z, 8)
    before, after = after_moves(lt.KMeans(9), X, halved(X, z, 0, (7, 8)), 3)
    assert before[-1] in before[:-1]
    assert after[-1] not in after[:-1]


def test_random_centres_are_tried_once_the_ranked_ones_have_failed():
    """The cluster that gains most from a split has the least error, and no far row."""
    X, z = groups(100 * np.eye(30)[:7], 60)
    pair = groups(
        [-100 * np.eye(30)[0] + side * np.eye(30)[1] for side in (-3, 3)], 60, spread=0.1
    )[0]
    X, z = np.vstack([X, pair]), np.append(z, np.repeat([7, 8], 60))
    before, after = after_moves(lt.KMeans(9), X, halved(X, z, 0, (7, 8)), 40)
    assert before[-1] == before[-61]
    assert after[-1] != after[-61]


def test_varied_starts_find_what_k_means_starts_miss(monkeypatch):
    """Thin parallel sheets, across which the rows vary less than along any column."""
    monkeypatch.setattr(ComponentModel, "propose_moves", lambda *_: iter(()))
    X, z = groups([[0, 0, 0], [0, 0, 1]], 120, spread=[1, 1, 0.05])
    X[:, :2] += 8 * np.random.default_rng(2).integers(2, size=(len(X), 1))
    X = X @ np.linalg.qr(np.random.default_rng(1).normal(size=(3, 3)))[0]
    estimator = lt.GaussianMixture(2, effort="thorough", random_state=0)
    assert agreement(z, estimator.fit_predict(X)) > 0.99
    assert agreement(z, estimator.set_params(n_init=20).fit_predict(X)) < 0.5


def test_a_start_that_cannot_win_is_given_up_early():
    X, z = groups([[0, 0], [30, 0], [36, 0]], 300)
    stuck = engaged(lt.GaussianMixture(3), X, halved(X, z, 0, (1, 2)))[2]
    abilities, executor, best = engaged(lt.GaussianMixture(3), X, z)

    def cycles_behind(*leaders):
        race = Race(abilities, executor, Settings())
        race.enter([lambda: best for _ in leaders])
        before = race.cycles
        race.enter([lambda: stuck])
        return race.cycles - before

    assert cycles_behind(best) < cycles_behind() / 3


def test_a_rare_group_that_the_sample_lacks_is_found_on_all_the_rows():
    X = groups([[0, 0], [10, 0]], 100_000)[0]
    X[:9] += [5, 12]
    model = lt.GaussianMixture(3, covariance_type="spherical", random_state=3).fit(X)
    assert not np.isin(
        X[:9, 0], engaged(model, X)[1].sample(4096, np.random.default_rng(3)).X
    ).any()
    assert np.bincount(model.predict(X)).min() == 9


@pytest.mark.parametrize("seed", range(3))
def test_a_split_finds_one_telling_column_among_many_of_noise(seed):
    rng = np.random.default_rng(seed)
    kind = rng.integers(2, size=400)
    X = rng.normal(size=(400, 81))
    X[:, 0] += 7 * kind
    labels = lt.GaussianMixture(2, covariance_type="diag", random_state=seed).fit_predict(X)
    assert abs(np.corrcoef(labels, kind)[0, 1]) > 0.98


def test_seeding_and_splits_on_threads_change_no_bit():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(12_000, 64)) + 3 * rng.normal(size=(40, 64))[rng.integers(40, size=12_000)]
    one, two = (lt.KMeans(300, random_state=0, n_jobs=n).fit(X) for n in (1, 2))
    assert np.array_equal(one.cluster_centers_, two.cluster_centers_)
    one, two = (
        lt.GaussianMixture(30, covariance_type="diag", random_state=0, n_jobs=n).fit(X[:4000])
        for n in (1, 2)
    )
    assert np.array_equal(one.means_, two.means_)
