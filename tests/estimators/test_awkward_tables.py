"""Whatever the table, a fit is finite and rising, or is refused with a reason."""

import numpy as np
import pytest
from support import assert_rises

import latentia as lt
from latentia.families.catalogue import FAMILIES

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

TABLES = 30
REASONS = "no direction|a direction|is empty|fewer usable rows|spreads differ"


def awkward(rng, family):
    n, d = rng.choice([1, 2, 3, 5, 12, 40, 130]), rng.integers(1, 6)
    columns = []
    for _ in range(d):
        x = [
            rng.normal(size=n),
            rng.normal(size=n) + 9 * rng.integers(2, size=n),
            rng.integers(3, size=n).astype(float),
            np.full(n, float(rng.integers(3))),
            rng.standard_cauchy(n),
            np.arange(n) == 0,
            columns[-1] if columns else np.arange(n),
        ][rng.integers(7)]
        if family in (
            "poisson",
            "negative_binomial",
            "multinomial",
            "categorical",
            "zero_inflated_poisson",
        ):
            x = np.floor(np.abs(x * rng.choice([1.0, 1.0, 30.0, 1e7]))) % 1e12
        else:
            x = (x + rng.choice([0, 0, 0, 1e8])) * rng.choice([1, 1, 1, 1e-30, 1e-6, 1e6, 1e30])
        x = np.abs(x * 1.0) if family == "amount" else x
        columns.append(
            np.where(x, np.abs(x), 1.0) if family in ("gamma", "weibull", "lognormal") else x
        )
    X = np.column_stack(columns)
    X[rng.random(X.shape) < rng.choice([0, 0, 0.1, 0.7])] = np.nan
    weights = [None, None, rng.integers(4, size=n) + (np.arange(n) == 0), rng.random(n) ** 8]
    return X, weights[rng.integers(4)]


def estimator(rng, kind):
    k, code = int(rng.integers(1, 4)), str(rng.choice(lt.COVARIANCE_TYPES))
    options = {"n_init": 1, "max_iter": 40, "random_state": 0}
    flag, other = rng.random(2) < 0.3
    if kind == "k-means":
        metric = "cosine" if other else "euclidean"
        return lt.KMeans(k, standardize=flag, metric=metric, random_state=0)
    if kind in lt.COVARIANCE_TYPES:
        return lt.GaussianMixture(k, covariance_type=kind, **options)
    outliers = flag and kind != "von_mises_fisher"
    options |= {"covariance_type": code, "outliers": outliers, "standardize": other}
    return lt.Mixture(k, families=kind, **options)


def check(kind, seed):
    rng = np.random.default_rng(seed)
    (X, weights), model, refusal = awkward(rng, kind), estimator(rng, kind), None
    try:
        model.fit(X, sample_weight=weights)
    except ValueError as error:
        refusal = error
    if refusal:
        assert any(reason in str(refusal) for reason in REASONS.split("|")), refusal
        return
    assert np.isfinite(model.trace_).all()
    if model.status_ != "degenerate":
        assert_rises(model.trace_ - 1e3 * len(X) - (kind == "k-means") * np.abs(model.trace_[0]))
    counted = X if weights is None else X[weights > 0]
    assert np.isfinite(model.score(counted))
    assert np.isfinite(model.impute(counted).astype(float)).all()
    if kind != "k-means":
        np.testing.assert_allclose(model.predict_proba(counted).sum(axis=1), 1)
        assert np.isfinite(model.sample(5)[0]).all()


KINDS = ["k-means", *FAMILIES, *lt.COVARIANCE_TYPES]


@pytest.mark.parametrize("kind", KINDS)
def test_awkward_tables(kind, subtests):
    for seed in range(TABLES):
        with subtests.test(seed=seed):
            check(kind, [KINDS.index(kind), seed])
