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
