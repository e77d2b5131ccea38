import numpy as np
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st
from kernels.cases import assert_close, rows, seeds, sizes

from latentia.data.batch import Batch
from latentia.kernels import sparse
from latentia.models import sparse_distances


@pytest.mark.parametrize("dtype", ["f8", "f4", None])
@given(n=rows, d=st.integers(1, 70), k=sizes, seed=seeds, filled=st.sampled_from([0.1, 0.0, 1.0]))
def test_products_equal_dense_ones(dtype, n, d, k, seed, filled):
    rng = np.random.default_rng(seed)
    cells = rng.normal(size=(n, d)).astype(dtype) if dtype else 1.0
    X = cells * (rng.random((n, d)) < filled)
    stored = scipy.sparse.csr_array(X)
    parts = stored.indptr, stored.indices, stored.data if dtype else None
    coefficients, table = rng.normal(size=(k, d)), rng.normal(size=(k, n))

    assert_close(sparse.weighted_sums(*parts, table, d), table @ X)
    expected = table + coefficients @ X.T
    sparse.add_products(*parts, coefficients, table)
    assert_close(table, expected)


@given(n=rows, d=st.integers(1, 70), k=sizes, seed=seeds, filled=st.sampled_from([0.1, 0.0, 1.0]))
def test_distances_and_sums_equal_dense_ones(n, d, k, seed, filled):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, d)) * (rng.random((n, d)) < filled)
    stored = scipy.sparse.csr_array(X)
    parts = stored.indptr, stored.indices, stored.data
    centres, weights, labels = rng.normal(size=(k, d)), rng.random(n), rng.integers(k, size=n)

    table = np.empty((k, n))
    sparse.squared_distances(*parts, *sparse.by_feature(centres), table, 0)
    np.testing.assert_allclose(table.T, ((X[:, None] - centres) ** 2).sum(axis=2), atol=1e-10)
    found, least, second = sparse.two_least(table)
    assert (found == table.argmin(axis=0)).all()
    ordered = np.sort(np.column_stack([table.T, np.full(n, np.inf)]))
    assert (np.column_stack([least, second]) == ordered[:, :2]).all()
    sparse.add_rows(*parts, weights, labels == 0, centres[0], sums := np.zeros(d))
    np.testing.assert_allclose(sums, weights * (labels == 0) @ (X - centres[0]), atol=1e-10)
    described = [weights @ X, weights @ X**2, X.min(axis=0), X.max(axis=0), (X != 0).sum(axis=0)]
    np.testing.assert_allclose(sparse.describe(*parts, weights, d).T, described, atol=1e-10)


def test_only_centres_that_moved_are_measured_again(monkeypatch):
    rng = np.random.default_rng(0)
    X, centres = (
        scipy.sparse.random_array((50, 30), density=0.3, rng=rng).tocsr(),
        rng.random((6, 30)),
    )
    batch = Batch(X)
    sparse_distances.assign(batch, centres)
    # The reversed centre has the length of one that is known.
    later = np.vstack([centres[:1:-1], -centres[0], rng.random(30)])
    expected = sparse_distances.assign(Batch(X), later)
    measure, counts = sparse_distances.squared_distances, []
    monkeypatch.setattr(
        sparse_distances, "squared_distances", lambda X, c: counts.append(len(c)) or measure(X, c)
    )
    np.testing.assert_array_equal(sparse_distances.assign(batch, later), expected)
    assert counts == [2]
