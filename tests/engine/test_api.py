import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse
from engine.models import (
    ANIMALS,
    NOTICES,
    NOTICES_BEST,
    Linkage,
    Means,
    Poissons,
    offering,
    two_groups,
)
from numpy.testing import assert_allclose, assert_array_equal

import latentia as lt

START = np.array([[-1.0, 0.0], [1.0, 1.0]])


def test_the_linkage_iterates_of_dempster_laird_and_rubin():
    steps = []
    result = lt.em(Linkage(), ANIMALS, start=0.5, tol=1e-15, callback=steps.append)
    published = [0.608247423, 0.624321051, 0.626488879, 0.626777323, 0.626815632, 0.626820719]
    assert_allclose([step.params for step in steps[:6]], published, atol=1e-9, rtol=0)
    assert result.params == pytest.approx((15 + np.sqrt(53809)) / 394, abs=1e-8)


def test_the_two_coins_of_do_and_batzoglou():
    class Coins(Means):
        def log_joint(self, chances, X):
            return X * np.log(chances[:, 0]) + (10 - X) * np.log(1 - chances[:, 0])

        def m_step(self, chances, stats):
            return super().m_step(chances, stats) / 10

    steps, heads, start = [], [[5], [9], [8], [4], [7]], np.array([[0.6], [0.5]])
    lt.em(Coins(), heads, start=start, solver="plain", tol=1e-12, callback=steps.append)
    assert steps[0].params.round(2).ravel().tolist() == [0.71, 0.58]
    assert steps[9].params.round(2).ravel().tolist() == [0.80, 0.52]


def test_the_death_notices_of_hasselblad():
    result = lt.em(Poissons(), NOTICES, tol=1e-14, random_state=0)
    order = result.params.rates.argsort()
    assert_allclose(result.params.shares[order], [0.3599, 0.6401], atol=2e-4)
    assert_allclose(result.params.rates[order], [1.2561, 2.6634], atol=2e-4)
    assert result.objective == pytest.approx(NOTICES_BEST, abs=1e-5)


@pytest.mark.parametrize(
    "form", [pd.DataFrame, pl.DataFrame, np.asfortranarray, np.ndarray.tolist, lt.Batch]
)
def test_any_table_gives_the_same_fit(form):
    X = two_groups()
    assert_array_equal(
        lt.em(Means(), form(X), start=START).trace, lt.em(Means(), X, start=START).trace
    )


def test_sparse_rows_stay_sparse():
    def e_step(_, batch):
        assert scipy.sparse.issparse(batch.X)
        return batch.weights @ batch.X, 0.0

    model = offering(Linkage(), e_step=e_step, m_step=lambda _, sums: sums)
    X = scipy.sparse.random_array((5000, 3), density=0.1, random_state=0)
    assert_allclose(lt.em(model, X).params, X.sum(axis=0))


def test_a_weight_counts_as_copies_and_zero_as_absence():
    X, copies = two_groups(), np.arange(200) % 4
    X[0] = 1e90
    weighted = lt.em(Means(), lt.Batch(X, copies), start=START, solver="plain")
    copied = lt.em(Means(), X.repeat(copies, axis=0), start=START, solver="plain")
    assert_allclose(weighted.trace, copied.trace, rtol=1e-12)


def test_a_model_cannot_change_the_data():
    X = two_groups()
    with pytest.raises(ValueError, match="read-only"):
        lt.em(offering(Means(), statistics=lambda X, q: X.fill(0)), X)
    assert X.flags.writeable


@pytest.mark.parametrize("seed", [int, np.random.default_rng, np.random.RandomState])
def test_a_seed_repeats_the_fit_and_leaves_the_global_state_alone(seed):
    np.random.seed(0)
    first, same, other = (lt.em(Means(), two_groups(), random_state=seed(s)) for s in (1, 1, 2))
    assert_array_equal(first.trace, same.trace)
    assert first.trace[0] != other.trace[0]
    assert np.random.random() == np.random.RandomState(0).random()


def test_no_seed_draws_on_the_global_state():
    traces = []
    for _ in range(2):
        np.random.seed(3)
        traces.append(lt.em(Means(), two_groups()).trace)
    assert_array_equal(*traces)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        (name, value)
        for name, values in {
            "n_init": [0, 1.5, True, "many", None],
            "solver": ["squarum", None],
            "tol": [-1, np.nan, np.inf, "tight"],
            "max_iter": [-1, 2.5, None],
            "n_jobs": [0, 1.5, "all"],
            "random_state": [-1, 0.5, "seed"],
        }.items()
        for value in values
    ],
)
def test_a_bad_setting_is_named(name, value):
    with pytest.raises(ValueError, match=name):
        lt.em(Linkage(), ANIMALS, **{name: value})


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        ([[1.0], [np.inf]], "infinit"),
        (np.empty((0, 1)), "no rows|0 sample"),
        (lt.Batch([[1], [2]], [1, -1]), "negative"),
        (lt.Batch([[1], [2]], [0, 0]), "every weight is zero"),
        (lt.Batch([[1], [2]], [1, np.nan]), "missing"),
        (lt.Batch([[1], [2]], [1, 1, 1]), "has 2 rows"),
        (lt.Batch([[1], [2]], labels=[0]), "labels"),
    ],
)
def test_bad_data_is_named(data, cause):
    with pytest.raises(ValueError, match=cause):
        lt.em(Means(1), data)


def test_a_missing_method_is_named():
    with pytest.raises(TypeError, match="no m_step"):
        lt.em(offering(Linkage(), m_step=None), ANIMALS)
