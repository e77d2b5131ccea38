import os
import signal

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client
from scale.cases import NUMBERS, by_row, every_case, objective, table
from support import groups

import latentia as lt


@pytest.fixture
def client(cluster):
    with Client(cluster) as connected:
        yield connected


def uneven(frame):
    """The first partition is empty, and so is one in the middle."""
    cuts = [(0, 0), (0, 333), (333, 333), (333, 334), (334, len(frame))]
    return dd.from_delayed([dask.delayed(frame[a:b]) for a, b in cuts], frame[:0])


@every_case
def test_a_fit_is_that_of_the_table_in_memory(case):
    frame = table()[case.used]
    spread, held = case.fit(uneven(frame)), case.fit(frame)
    assert objective(spread) == pytest.approx(objective(held), abs=1e-2)
    lazy = by_row(held, uneven(frame), case)
    assert dask.is_dask_collection(lazy)
    np.testing.assert_allclose(lazy.compute(), by_row(held, frame, case))


def test_a_users_family_travels_to_the_workers(client):
    class Exponential(lt.Family):
        parameters = {"mean": "scale"}

        def log_density(self, x, p):
            return -x / p.mean - np.log(p.mean)

    X = np.random.default_rng(0).exponential(np.repeat([[1.0], [30.0]], [400, 200], axis=0))
    model = lt.Mixture(2, families=Exponential, random_state=0)
    expected = model.fit(X).log_likelihood_
    assert model.fit(da.from_array(X, (250, 1))).log_likelihood_ == pytest.approx(
        expected, abs=0.01
    )


def test_weights_may_be_cut_otherwise_than_the_rows():
    X, weights = groups([[0, 0], [4, 1]], 300)[0], np.arange(600) % 3
    model = lt.GaussianMixture(2, random_state=0)
    expected = model.fit(X, sample_weight=weights).log_likelihood_
    for given in (weights, da.from_array(weights, 70)):
        model.fit(da.from_array(X, (250, 1)), sample_weight=given)
        assert model.log_likelihood_ == pytest.approx(expected, abs=1e-3)
    with pytest.raises(ValueError, match="600 rows"):
        model.fit(da.from_array(X, 250), sample_weight=weights[1:])


@pytest.mark.parametrize("kind", [list, tuple, pd.Series])
def test_a_weight_for_each_sequence_may_be_any_array_like(kind):
    X = groups([[0.0], [6.0]], 60)[0]
    arguments = {"lengths": [30] * 4, "sample_weight": kind([1.0, 2.0, 0.0, 3.0])}
    model = lt.HMM(2, random_state=0)
    expected = model.fit(X, **arguments).log_likelihood_
    model.fit(da.from_array(X, (50, 1)), **arguments)
    assert model.log_likelihood_ == pytest.approx(expected, abs=1e-2)


def test_predict_computes_nothing_until_it_is_asked():
    X, made = groups([[0, 0], [9, 1]], 50)[0], []
    fitted = lt.KMeans(2, random_state=0).fit(X)
    watched = da.from_array(X, 25).map_blocks(lambda b: made.append(1) or b, meta=X[:0])
    lazy, expected = fitted.predict(watched), fitted.predict(X)
    assert not made
    fitted.set_params(n_clusters=5).fit(X)
    np.testing.assert_array_equal(lazy.compute(), expected)


def test_a_cluster_gives_the_same_bits_as_threads(client):
    frame = dd.from_pandas(table()[[*NUMBERS, "colour"]], npartitions=10)
    model = lt.Mixture(3, random_state=0)
    on_workers = model.fit(frame).trace_
    with dask.config.set(scheduler="threads"):
        np.testing.assert_array_equal(model.fit(frame).trace_, on_workers)


def test_the_rows_stay_on_the_workers(client):
    X = da.random.default_rng(0).normal(size=(400_000, 4), chunks=(50_000, 4)).persist()

    def sent(dask_worker):
        return dask_worker.transfer_outgoing_bytes_total

    before = sum(client.run(sent).values())
    lt.KMeans(2, n_init=1, max_iter=10, tol=0, random_state=0).fit(X)
    # Dask may still give a few partitions to a worker that is idle.
    assert 0 < sum(client.run(sent).values()) - before < X.nbytes


def test_the_answer_is_the_same_when_a_worker_is_killed_in_mid_fit(client):
    class Shares(lt.DiscreteModel):
        def initialize(self, sample, rng):
            return np.array([0.5, 0.5])

        def log_joint(self, shares, X):
            return np.log(shares) - (X - [0, 1]) ** 2 / 2

        def statistics(self, X, q):
            return q.sum(axis=0)

        def m_step(self, shares, mass):
            return mass / mass.sum()

    def kill(step):
        if step.n_iter == 2:
            holder = max(holdings := client.has_what(), key=lambda name: len(holdings[name]))
            killed.append(client.run(os.getpid, workers=[holder])[holder])
            os.kill(killed[0], signal.SIGKILL)

    X, killed = da.from_array(groups([[0], [1], [1]], 400)[0], 100), []
    options = {"solver": "plain", "tol": 0, "max_iter": 5}
    calm, shaken = (lt.em(Shares(), X, callback=call, **options) for call in (None, kill))
    assert killed
    np.testing.assert_array_equal(shaken.trace, calm.trace)


def reshuffling(frame):
    """Its partitions come in another order each time that they are computed."""
    spread = dd.from_pandas(frame, npartitions=3)
    return spread.map_partitions(lambda part: part.sample(frac=1), meta=frame[:0])


def test_weights_and_results_stay_with_their_rows_in_any_order():
    X, z = groups([[0, 0], [6, 6]], 150)
    frame = pd.DataFrame(X, columns=["a", "b"]).assign(w=1.0 + 9 * z)
    frame.loc[::9, "a"] = np.nan
    spread, cells = reshuffling(frame), frame[["a", "b"]]
    model = lt.GaussianMixture(2, random_state=0).fit(spread[["a", "b"]], sample_weight=spread["w"])
    np.testing.assert_allclose(model.weights_, [10 / 11, 1 / 11], atol=1e-3)
    found = spread.assign(group=model.predict(spread[["a", "b"]])).compute().sort_index()
    np.testing.assert_array_equal(found["group"], model.predict(cells))
    filled = model.impute(spread[["a", "b"]])
    computed = filled.compute()
    assert list(filled.dtypes) == list(computed.dtypes)
    pd.testing.assert_frame_equal(computed.sort_index(), model.impute(cells))
