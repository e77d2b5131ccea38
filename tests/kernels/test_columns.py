import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from kernels import twins
from kernels.cases import WIDE_JOB, assert_close, jobs

from latentia.kernels.column_statistics import describe


@pytest.mark.parametrize("dtype", ["f8", "f4"])
@given(job=jobs, missing=st.sampled_from([0.0, 0.3, 1.0]))
@example(job=WIDE_JOB, missing=0.1)
def test_describe(dtype, job, missing):
    X, weights, means, _ = job.draw(dtype, missing)
    lanes = describe(X, weights, means[0])
    found = np.vstack([lanes[:4].sum(axis=2), lanes[4].min(axis=1), lanes[5].max(axis=1)])
    assert_close(tuple(found), tuple(twins.describe(X, weights, means[0])))
