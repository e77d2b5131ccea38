"""The criterion "groups" finds the kinds of row, and not the shapes of the columns."""

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from sklearn.metrics import adjusted_rand_score
from support import groups

import latentia as lt

N = 600


def select(X, mixture=None, **options):
    return lt.select(mixture or lt.Mixture(random_state=0), X, **options)


def spending(rng, n=N):
    kind = rng.integers(3, size=n)
    return np.exp(rng.normal(5, 0.6, (n, 3)) + 2.5 * np.eye(3)[kind]).round(2), kind


CLOUDS = {
    "negative skew": lambda rng: (
        -np.exp(0.6 * rng.normal(size=(N, 3)) + rng.normal(0, 0.5, (N, 1)))
    ),
    "heavy tails": lambda rng: rng.standard_t(3, (N, 3)),
    "flat": lambda rng: rng.uniform(18, 80, (N, 2)).round(),
    "a shared gamma": lambda rng: rng.gamma(2, 1, (N, 3)) + rng.gamma(2, 1, (N, 1)),
}


@pytest.mark.parametrize("shape", CLOUDS)
def test_one_cloud_is_one_group_where_bic_finds_more(shape):
    chosen = select(CLOUDS[shape](np.random.default_rng(0)))
    assert (chosen.criterion, chosen.best.n_components) == ("groups", 1)
    assert min(chosen.table, key=lambda row: row["bic"])["n_components"] > 1


CLEAR = {
    "nested": lambda rng: groups(
        [[x + dx, y] for x, y in [(0, 0), (60, 0), (30, 50)] for dx in (0, 6)], 80
    ),
    "in one column": lambda rng: groups([[0, 0, 0], [5, 0, 0]], 200),
    "close in two columns": lambda rng: groups([[0, 0], [2.4, 2.4]], 400),
    "skewed": spending,
    "boxes": lambda rng: (lambda z: (rng.random((N, 2)) + 1.4 * np.eye(3)[z, :2], z))(
        rng.integers(3, size=N)
    ),
}


@pytest.mark.parametrize("case", CLEAR)
def test_clear_groups_are_all_found(case):
    X, kind = CLEAR[case](np.random.default_rng(0))
    best = select(X).best
    assert best.n_components == kind.max() + 1
    assert adjusted_rand_score(kind, best.predict(X)) > 0.8


def test_the_table_shows_the_cost_that_chose():
    X, _ = CLEAR["boxes"](np.random.default_rng(0))
    table = select(X).table
    one = min(row["bic"] for row in table if row["n_components"] == 1)
    lowest = min(row["bic"] for row in table)
    costed = [row for row in table if not np.isnan(row["groups"])]
    assert len(costed) > 2
    assert costed == table[: len(costed)] == sorted(costed, key=lambda row: row["groups"])
    for row in costed:
        assert row["gain"] == pytest.approx((one - row["bic"]) / (one - lowest))
        cost = 1 - row["gain"] + 0.04 * row["n_components"] + 4 * row["doubt"]
        assert row["groups"] == pytest.approx(cost)


def test_sizes_or_another_model_keep_bic_unless_asked():
    X, _ = CLEAR["boxes"](np.random.default_rng(0))
    grid = {"n_components": range(2, 9)}
    assert select(X, grid=grid).criterion == select(X[:99], lt.GaussianMixture()).criterion == "bic"
    assert select(X, grid=grid).best.n_components > 3
    assert (
        select(
            X, lt.GaussianMixture(random_state=0), grid=grid, criterion="groups"
        ).best.n_components
        == 3
    )
    with pytest.raises(ValueError, match="KMeans has no distinct groups"):
        select(X, lt.KMeans(), criterion="groups")


def test_weights_missing_cells_and_partitions_change_nothing():
    rng = np.random.default_rng(0)
    X, _ = spending(rng)
    X[rng.random(N) < 0.1, 0] = np.nan
    stray = np.exp(rng.normal(12, 0.3, (200, 3)))
    weights = np.append(rng.uniform(0.5, 2, N), np.zeros(200))
    whole = np.vstack([X, stray])
    for table in (whole, da.from_array(whole, (300, 3))):
        mixture = lt.Mixture(covariance_type="diag", random_state=0)
        assert select(table, mixture, sample_weight=weights).best.n_components == 3


@pytest.mark.parametrize("n_topics", [1, 4])
def test_word_counts_get_their_topics_where_bic_finds_one(n_topics):
    rng = np.random.default_rng(0)
    chances = np.exp(rng.normal(0, 0.8, (n_topics, 2000))) / np.arange(1, 2001)
    chances /= chances.sum(axis=1, keepdims=True)
    X = scipy.sparse.csr_array(rng.multinomial(120, chances[rng.integers(n_topics, size=400)]))
    chosen = select(X, lt.Mixture(families="multinomial", random_state=0))
    assert chosen.best.n_components == n_topics
    assert min(chosen.table, key=lambda row: row["bic"])["n_components"] == 1


def test_a_wide_table_tries_only_the_structures_that_its_rows_can_support():
    X = pd.DataFrame(np.random.default_rng(0).normal(size=(40, 60)))
    chosen = select(X)
    assert chosen.best.n_components == 1
    assert {row["covariance_type"] for row in chosen.table} == {"EEI", "VVI"}
