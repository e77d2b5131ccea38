"""Tables that are ordinary to their owners, and hard on the arithmetic of starts."""

import numpy as np
import pytest
import scipy.sparse
from support import groups

import latentia as lt


@pytest.mark.parametrize("large", [1.7e12, 1.7e18])
def test_a_large_constant_column_changes_no_cluster(large):
    X = groups(5 * np.random.default_rng(0).normal(size=(12, 2)), 100, 0.4)[0] * 1e-3
    plain, beside = (
        lt.KMeans(12, random_state=0).fit(one) for one in (X, np.c_[X, np.full(len(X), large)])
    )
    assert beside.inertia_ == pytest.approx(plain.inertia_, rel=1e-3)


def test_a_short_table_of_very_many_columns_is_reduced_for_its_starts():
    X, truth = groups(np.random.default_rng(1).normal(size=(2, 50_000)), 10)
    labels = lt.GaussianMixture(2, covariance_type="diag", random_state=0).fit_predict(X)
    assert len(set(zip(labels, truth, strict=True))) == len(set(labels)) == 2


@pytest.mark.parametrize("seed", range(3))
def test_cosine_centres_have_a_direction_though_some_rows_are_empty(seed):
    X = scipy.sparse.random_array((60, 20), density=0.1, rng=seed).tocsr()
    assert not np.diff(X.indptr).all()
    centres = lt.KMeans(4, metric="cosine", random_state=0).fit(X).cluster_centers_
    assert np.linalg.norm(centres, axis=1) == pytest.approx(1)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize(("d", "k", "far"), [(5, 4, 1e7), (2, 3, 1e9)])
def test_one_far_row_does_not_end_a_mixtures_search(d, k, far):
    for seed in range(10):
        X = groups(4 * np.random.default_rng(seed).normal(size=(k, d)), 300 // k, 0.5, seed)[0]
        X[0] = far
        assert np.isfinite(lt.GaussianMixture(k, random_state=0).fit(X).log_likelihood_)
