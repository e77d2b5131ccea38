"""Nothing that the engine chooses to do may break a correct model, or hide a wrong one."""

from collections import Counter
from dataclasses import dataclass

import dask.array
import dask.dataframe
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from engine.models import Means, offering, two_groups
from engine.test_gallery import load
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal

import latentia as lt

N = 60_000  # rows, which the engine cuts into several batches


class Levels:
    """An item's rows share a N(mean, 1) level, and each adds N(0, 1). The columns are item and value."""

    def initialize(self, sample, rng):
        return 0.0

    def e_step(self, mean, batch):
        _, item, n = np.unique(batch.X[:, 0], return_inverse=True, return_counts=True)
        offsets = batch.X[:, 1] - mean
        sums = np.bincount(item, offsets)
        squares = offsets @ offsets - sums**2 @ (1 / (n + 1))
        return (np.sum(mean + sums / (n + 1)), len(n)), -(squares + np.log(n + 1).sum()) / 2

    def m_step(self, mean, stats):
        return stats[0] / stats[1]


def ratings(size, is_sorted=False):
    rng = np.random.default_rng(0)
    items = np.arange(N) // size
    return np.column_stack([items if is_sorted else rng.permutation(items), rng.normal(3, 1, N)])


@pytest.mark.parametrize("size", [2, 50, N // 2])
@pytest.mark.parametrize("options", [{}, {"n_init": "auto"}, {"solver": "online"}])
def test_a_group_is_never_parted(size, options):
    X = ratings(size)
    result = lt.em(Levels(), X, groups=X[:, 0], **options)
    assert result.objective == pytest.approx(
        Levels().e_step(result.params, lt.Batch(X))[1], rel=1e-12
    )
    assert result.params == pytest.approx(X[:, 1].mean(), abs=0.02)


@pytest.mark.parametrize("size", [2, 50])
@pytest.mark.parametrize("is_sorted", [False, True])
@pytest.mark.parametrize("form", [np.asarray, lambda X: dask.array.from_array(X, (7001, 2))])
def test_without_groups_such_a_model_is_refused(size, is_sorted, form):
    with pytest.raises(ValueError, match=r"do not add up.*pass groups="):
        lt.em(Levels(), form(ratings(size, is_sorted)))


def test_a_row_of_no_weight_does_not_part_its_group():
    X, weights = ratings(5, is_sorted=True), np.arange(N) % 5 != 2
    result = lt.em(Levels(), lt.Batch(X, weights * 1.0), groups=X[:, 0])
    assert result.stats[1] == N // 5


class Echo:
    """Its statistics are what each row of the table was told about itself."""

    def __init__(self, n):
        self.n = n

    def initialize(self, sample, rng):
        return 0.0

    def e_step(self, _, batch):
        groups = batch.rows * 0 if batch.groups is None else batch.groups
        return [np.bincount(batch.rows, own, self.n) for own in (batch.X[:, -1], groups)], 0.0

    def m_step(self, params, _):
        return params


@pytest.mark.parametrize("where", ["memory", "shuffled", "file", "dask"])
def test_rows_groups_and_levels_are_the_same_wherever_the_table_is(where, tmp_path):
    names = np.array([f"p{i:05d}" for i in range(N // 3)])[::-1].repeat(3)
    frame = pd.DataFrame({"person": names, "word": np.repeat(["b", "c", "a"], N // 3)})
    frame = frame.sample(frac=1, random_state=0) if where == "shuffled" else frame
    frame.to_parquet(tmp_path / "t.parquet", row_group_size=7001, index=False)
    X = {"file": lt.scan(tmp_path / "t.parquet"), "dask": dask.dataframe.from_pandas(frame, 7)}
    result = lt.em(Echo(N), X.get(where, frame), groups="person")
    assert result.levels == {"word": ("a", "b", "c")}
    assert_array_equal(result.stats[0], frame["word"].map("abc".index))
    assert_array_equal(result.stats[1], frame["person"].str[1:].astype(int))


def test_groups_that_are_apart_in_parts_or_missing_are_named():
    frame = pd.DataFrame({"person": [1, 2, 1, 3], "x": 0.5})
    with pytest.raises(ValueError, match=r'"person".*sort'):
        lt.em(Echo(4), dask.dataframe.from_pandas(frame, 2), groups="person")
    with pytest.raises(ValueError, match="the id is missing"):
        lt.em(Echo(4), frame, groups=[1, None, 2, 2])


def test_parameters_for_each_row_point_to_the_row_numbers():
    model = offering(
        Echo(N), e_step=lambda means, batch: (0.0, -np.sum((batch.X[:, 0] - means) ** 2))
    )
    with pytest.raises(ValueError, match=r"fails on a part.*batch\.rows"):
        lt.em(model, np.ones(10**6), start=np.zeros(10**6))


def reads():
    rng = np.random.default_rng(0)
    true = rng.zipf(1.3, N) % 500
    columns = np.r_[true, true // 4 * 4 + rng.integers(4, size=N)]
    return scipy.sparse.csr_array((np.ones(2 * N), (np.tile(np.arange(N), 2), columns))).sign()


@pytest.mark.parametrize("options", [{}, {"n_init": "auto"}, {"solver": "squarem"}, {"n_init": 3}])
@pytest.mark.parametrize("seed", range(3))
def test_rare_outcomes_and_shares_near_zero_survive(options, seed):
    model, X = load("abundances", "Abundances")(), reads()
    best = lt.em(model, X, solver="plain", random_state=0)
    result = lt.em(model, X, random_state=seed, **options)
    assert result.objective == pytest.approx(best.objective, abs=0.05)
    assert result.params.min() >= 0
    assert result.n_passes < best.n_passes


def test_an_m_step_that_leans_on_the_last_parameters_is_not_extrapolated():
    model, X = load("abundances", "Abundances")(), reads()[:2000]
    offering(model, m_step=lambda shares, counts: (shares + counts / counts.sum()) / 2)
    usual, plain = (lt.em(model, X, solver=name, random_state=0) for name in ("auto", "plain"))
    assert_array_equal(usual.trace, plain.trace)


@dataclass(frozen=True)
class Sums:
    mass: np.ndarray
    total: np.ndarray


@pytest.mark.parametrize(
    ("pack", "unpack"),
    [
        (lambda *sums: list(sums), tuple),
        (Sums, lambda sums: (sums.mass, sums.total)),
        (lambda mass, total: {"total": total, "mass": mass}, lambda s: (s["mass"], s["total"])),
    ],
)
@pytest.mark.parametrize("solver", ["auto", "online"])
def test_statistics_may_be_lists_dicts_or_dataclasses(pack, unpack, solver):
    X, model = two_groups(N // 2), Means()
    offering(model, statistics=lambda X, q: pack(*Means().statistics(X, q)))
    offering(model, m_step=lambda means, stats: Means().m_step(means, unpack(stats)))
    fits = [lt.em(own, X, start=X[[0, -1]], solver=solver) for own in (model, Means())]
    assert_array_equal(fits[0].trace, fits[1].trace)


def test_a_key_that_a_batch_never_met_counts_as_zero():
    words = np.arange(N) // 7000
    model = offering(Echo(N), e_step=lambda _, batch: (Counter(batch.X[:, 0].tolist()), 0.0))
    assert lt.em(model, words).stats == Counter(words.tolist())


@pytest.mark.parametrize("form", [list, np.array, pd.Series, dask.array.from_array])
def test_a_flat_array_is_one_column(form):
    assert_array_equal(lt.em(Echo(3), form([4.0, 5.0, 7.0])).stats[0], [4, 5, 7])


def test_an_array_keeps_its_further_dimensions():
    images = np.random.default_rng(0).random((N // 4, 3, 2))
    model = offering(Echo(0), e_step=lambda _, batch: (batch.X.sum(axis=0), 0.0))
    assert_allclose(lt.em(model, images).stats, images.sum(axis=0))


def test_text_is_coded_in_its_declared_order_and_a_word_among_numbers_is_an_error():
    grades = pd.Categorical(["low", None, "high"], ["low", "middle", "high"])
    result = lt.em(Echo(3), pd.DataFrame({"number": ["1.5", "2", "3"], "grade": grades}))
    assert result.levels == {"grade": ("low", "middle", "high")}
    assert_array_equal(result.stats[0], [0, np.nan, 2])
    with pytest.raises(ValueError, match='"n/a" is not a number'):
        lt.em(Echo(3), ["1.5", "2", "n/a"])


def test_a_vocabulary_has_no_limit_and_a_start_sees_all_of_it():
    seen = []
    model = offering(Echo(N), initialize=lambda sample, _: seen.append(sample) or 0.0)
    lt.em(model, [f"w{i}" for i in range(N)], n_init="auto")
    assert {(len(sample), len(sample.levels["x0"])) for sample in seen} == {(N, N)}


def test_pseudo_counts_point_to_the_log_prior():
    model = load("abundances", "Abundances")()
    start = lt.em(model, reads()[:500], random_state=0).params
    offering(model, m_step=lambda _, counts: (counts + 1) / (counts + 1).sum())
    with pytest.raises(lt.ObjectiveDecreased, match="log_prior"):
        lt.em(model, reads()[:500], start=start)


def test_a_result_has_a_summary_and_a_picture():
    result = lt.em(load("coins", "Coins")(), [5, 9, 8, 4, 7], start=np.array([0.6, 0.5]))
    text = str(lt.summary(result))
    assert "converged" in text
    assert f"{result.params[0]:.4g}, {result.params[1]:.4g}" in text
    assert_array_equal(
        lt.plot.trace(result, Figure().subplots()).lines[0].get_ydata(), result.trace
    )
