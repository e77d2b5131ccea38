import numpy as np
from numpy.testing import assert_allclose

from latentia.data.batch import Batch
from latentia.engine.executor import Executor
from latentia.engine.model import Cost
from latentia.engine.thread_pool import Pool
from latentia.families.profile import profile_columns


def test_the_ends_of_many_batches_are_those_of_the_table():
    X = np.random.default_rng(0).exponential(size=(20_000, 2))
    with Pool(1) as pool:
        profile = profile_columns(executor := Executor(Batch(X), pool, Cost()), ["a", "b"])
    assert len(executor.batches) > 1
    assert_allclose(
        [profile.low, profile.high, profile.mean], [X.min(0), X.max(0), X.mean(0)], atol=1e-12
    )
