import numpy as np
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st
from kernels.cases import assert_close, rows, seeds, sizes

from latentia.kernels import sparse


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

    table = sparse.squared_distances(*parts, sparse.by_feature(centres), (centres**2).sum(axis=1))
    np.testing.assert_allclose(table, ((X[:, None] - centres) ** 2).sum(axis=2), atol=1e-10)
    sparse.sums_by_label(*parts, weights, labels, sums := np.zeros((k, d)))
    assert_close(sums, (np.eye(k)[labels].T * weights) @ X)
