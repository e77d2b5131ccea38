import numpy as np
import pandas as pd
import pytest
from engine.models import Means
from sklearn.base import clone
from support import groups

import latentia as lt

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

N = 60_000


def shuffled():
    X, z = groups([[0, 0, 0], [3, 0, 1], [0, 3, 2]], N // 3)
    rng = np.random.default_rng(1)
    frame = pd.DataFrame(X * [1, 1e3, 1e-2] + 1e5, columns=["a", "b", "c"])
    frame["count"] = rng.poisson(2 + 4 * z)
    frame["size"] = rng.gamma(2 + z)
    frame["colour"] = np.where(rng.random(N) < 0.2 + 0.3 * z, "red", "blue")
    frame.loc[rng.random(N) < 0.05, "b"] = np.nan
    return frame.iloc[rng.permutation(N)]


def mixture(**families):
    return lt.Mixture(3, families=families, random_state=0), ["a", "b", "c", "colour", *families]


MODELS = {
    "kmeans": (lt.KMeans(3, standardize=True, random_state=0), ["a", "c"]),
    "full": (lt.GaussianMixture(3, random_state=0), ["a", "b", "c"]),
    "diag": (lt.GaussianMixture(3, covariance_type="diag", random_state=0), ["a", "b", "c"]),
    "counts": mixture(count="negative_binomial", size="gamma"),
    "student": (lt.Mixture(3, families="student", random_state=0), ["a", "c"]),
}
every_model = pytest.mark.parametrize(("model", "columns"), MODELS.values(), ids=MODELS.keys())


def mean_score(fitted, X):
    return fitted.score(X) / (len(X) if isinstance(fitted, lt.KMeans) else 1)


@every_model
def test_one_pass_comes_near_the_full_fit(model, columns):
    X = shuffled()[columns]
    best = mean_score(clone(model).fit(X), X)
    online = clone(model).set_params(solver="online", max_iter=1).fit(X)
    assert online.n_iter_ == 1
    assert mean_score(online, X) > best - 0.01
    by_hand = clone(model)
    for first in range(0, N, 1500):
        by_hand.partial_fit(X[first : first + 1500])
    assert mean_score(by_hand, X) > best - 0.01


def test_an_epoch_climbs_from_a_poor_start_and_a_sorted_table():
    X = groups([[0, 0], [4, 1]], 30_000)[0]
    start = np.array([[1.0, 2], [2, -2]])
    best = lt.em(Means(), X, start=start).objective
    assert lt.em(Means(), X, start=start, solver="online", max_iter=1).objective > best - 600
    assert lt.em(Means(), X, start=start, solver="plain", max_iter=1).objective < best - 600


@pytest.mark.parametrize("model", [lt.KMeans(2), lt.GaussianMixture(2)], ids=repr)
def test_partial_fit_goes_on_from_a_loaded_fit_and_follows_a_drift(model, tmp_path):
    X = groups([[0, 0], [9, 0]], 500)[0]
    clone(model).set_params(random_state=0).fit(X).save(tmp_path / "m")
    fitted = lt.load(tmp_path / "m")

    def height():
        return getattr(fitted, "means_", getattr(fitted, "cluster_centers_", None))[:, 1]

    fitted.partial_fit(X[[0, -1]] + [0, 1])
    assert np.abs(height()).max() < 0.2  # two rows do not outweigh a thousand
    for _ in range(40):
        fitted.partial_fit(X + np.array([0, 1]))
    np.testing.assert_allclose(height(), 1, atol=0.15)


def test_the_first_batch_fixes_the_columns_and_levels():
    frame = shuffled()[["a", "colour"]]
    fitted = lt.Mixture(2, random_state=0).partial_fit(frame[:500])
    with pytest.warns(UserWarning, match="green"):
        fitted.partial_fit(frame[500:600].assign(colour="green"))
    assert np.isfinite(fitted.score(frame))
    with pytest.raises(ValueError, match="colour"):
        fitted.partial_fit(frame[["a"]])
