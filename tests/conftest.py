import numpy as np
import pytest
from hypothesis import settings

# The same examples on every run. No deadline, since the first call of a kernel compiles it.
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def _same_global_seed():
    """A model with no `random_state` draws on NumPy's global state, which must not vary between runs."""
    np.random.seed(0)


@pytest.fixture(scope="session")
def cluster():
    """Two worker processes on loopback, which are started again if they die."""
    import dask
    from distributed import LocalCluster

    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "threads_per_worker": 1}
    steady = dask.config.set({"distributed.scheduler.work-stealing": False})
    with steady, LocalCluster(n_workers=2, **options) as running:
        yield running
