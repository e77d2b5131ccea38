"""One small table and one fit for each kind of model."""

import numpy as np
import pandas as pd
import pytest
from support import MEASURES, penguins

import latentia as lt

QUICK = {"n_init": 2, "random_state": 0}


@pytest.fixture(scope="session")
def birds():
    return penguins()


@pytest.fixture(scope="session")
def series():
    """Two sequences that change state every 20 rows."""
    state = np.arange(400) // 20 % 2
    noise = np.random.default_rng(0).normal(size=(2, 400))
    columns = {"heat": 40 + 8 * state + noise[0], "hum": 2 * state + noise[1]}
    return pd.DataFrame(columns | {"machine": np.repeat(["a", "b"], 200)})


@pytest.fixture(scope="session")
def homes():
    rng = np.random.default_rng(0)
    area, floor, is_dear = rng.uniform(30, 200, 300), rng.normal(size=300), rng.random(300) < 0.3
    price = np.where(is_dear, 5.0, 2.0) * area + rng.normal(0, 10, 300)
    return pd.DataFrame({"floor": floor, "area": area, "price": price})


@pytest.fixture(scope="session")
def gaussian(birds):
    return lt.GaussianMixture(3, **QUICK).fit(birds[MEASURES])


@pytest.fixture(scope="session")
def mixture(birds):
    return lt.Mixture(3, **QUICK).fit(birds[["island", *MEASURES, "species"]], labels="species")


@pytest.fixture(scope="session")
def kmeans(birds):
    return lt.KMeans(3, standardize=True, **QUICK).fit(birds[MEASURES])


@pytest.fixture(scope="session")
def hmm(series):
    return lt.HMM(2, **QUICK).fit(series, sequences="machine")


@pytest.fixture(scope="session")
def factors(birds):
    return lt.FactorAnalysis(1, **QUICK).fit(birds[MEASURES])


@pytest.fixture(scope="session")
def regression(homes):
    return lt.RegressionMixture(2, **QUICK).fit(homes, "price")


@pytest.fixture(params=["gaussian", "mixture", "kmeans", "hmm", "factors", "regression"])
def fitted(request):
    return request.getfixturevalue(request.param)
