from unittest import mock

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from kernels import twins
from kernels.cases import WIDE_JOB, Job, assert_close, jobs
from numpy.testing import assert_allclose, assert_array_equal

from latentia.data.batch import Batch, read_only
from latentia.kernels import kmeans_int16, lloyd
from latentia.models import kmeans
from latentia.models.kmeans import KMeansModel

pytestmark = pytest.mark.parametrize("dtype", ["f8", "f4"])
shares_missing = st.sampled_from([0.0, 0.0, 0.3])


@pytest.fixture(autouse=True, scope="module", params=["floats", "integers"])
def first_ranking(request):
    """Integers are tried on jobs far too small for them to pay."""
    least = 0 if request.param == "integers" else np.inf
    with mock.patch.multiple(kmeans_int16, _LEAST_COLUMNS=1, _LEAST_CENTRES=3, _LEAST_WORK=least):
        yield request.param


def assert_assigns(X, centres):
    table = twins.distances(X, centres)
    labels, nearest, second = lloyd.assign(X, centres)
    assert_array_equal(labels, table.argmin(axis=1))
    assert_allclose(nearest, table.min(axis=1), rtol=1e-13)
    others = np.where(np.arange(len(centres)) == labels[:, None], np.inf, table).min(axis=1)
    assert (second <= others).all()
    return second, others


def assert_passes(X, weights, centres, move, passes):
    """Passes that share a scratch space equal passes from nothing, wherever the centres move."""
    batch, before = Batch(X, weights), -1
    model = KMeansModel(len(centres), batch)
    for _ in range(passes):
        stats, objective = model.e_step(centres, batch)
        labels, table = twins.lloyd_pass(X, weights, centres)
        assert stats.changed == (labels != before).sum()
        assert_close(stats.table, table)
        assert_close(objective, -table[:, -1].sum())
        assert_array_equal(stats.mass == 0, table[:, -2] == 0)
        centres, before = move(centres, model.m_step(centres, stats)), labels


@given(job=jobs, missing=shares_missing)
@example(job=WIDE_JOB, missing=0.0)
def test_distances(dtype, job, missing):
    X, _, centres, _ = job.draw(dtype, missing)
    assert_allclose(lloyd.distances(X, centres), twins.distances(X, centres), rtol=1e-13)


@given(job=jobs, missing=shares_missing)
@example(job=WIDE_JOB, missing=0.0)
@example(job=Job(200, 3, 300), missing=0.0)
def test_assign(dtype, first_ranking, job, missing):
    X, _, centres, _ = job.draw(dtype, missing)
    extent = twins.distances(np.vstack([X, centres]), centres).max()
    slack = 8 * np.finfo(dtype).eps * (job.d + 6) + 4e-12  # as the two rankings bound their errors
    slack += (first_ranking == "integers") * 4.2 * np.sqrt(job.d) / kmeans_int16._REACH
    assert_allclose(*assert_assigns(X, centres), rtol=0, atol=slack * extent)


@pytest.mark.parametrize("d", [1, 16, 33, 700])
@pytest.mark.parametrize("oddity", ["none", "far row", "one wide column", "rows on one axis"])
def test_many_overlapping_centres(dtype, d, oddity):
    rng = np.random.default_rng(d)
    X, centres = rng.normal(size=(700, d)), 0.3 * rng.normal(size=(260, d))
    if oddity == "far row":
        X[5] *= 1e6
    elif oddity == "one wide column":
        X[:, 0], centres[:, 0] = 1e4 * X[:, 0], 1e4 * centres[:, 0]
    elif oddity == "rows on one axis":  # these use the whole range of an int16
        X[:, 1:] = 0
    assert_assigns(read_only(X.astype(dtype)), centres)


def test_settled_centres_stay_exactly_still(dtype):
    """Sums over several batches leave rounding in each move, which would void the bounds."""
    X, weights, centres, _ = Job(900, 12, 5, apart=9.0).draw(dtype)
    batch = Batch(X, weights)
    model, path = KMeansModel(5, batch), [centres]
    for step in range(30):
        stats = model.e_step(path[-1], batch)[0]
        stats.table[:, :12] += (-1) ** step * 1e-15 * stats.mass[:, None]
        path.append(model.m_step(path[-1], stats))
    assert_array_equal(path[-1], path[-2])


@given(job=jobs, far=st.sampled_from([0.0, 1e3, 1e7]))
def test_near_ties_are_decided_in_float64(dtype, job, far):
    X, _, centres, rng = job.draw(dtype)
    close = centres + 1e-7 * rng.normal(size=centres.shape)
    assert_assigns(X, np.vstack([centres, close, centres[:1] + far + 1]))


@given(job=jobs)
def test_exact_ties_go_to_the_first_centre(dtype, job):
    rng = np.random.default_rng(job.seed)
    X = read_only((job.offset + rng.integers(3, size=(job.n, job.d))).astype(dtype))
    centres = job.offset + rng.integers(3, size=(job.k, job.d))
    assert_assigns(X, centres)
    assert_passes(
        X, np.ones(job.n), centres, lambda old, _: old + rng.integers(-1, 2, old.shape) / 2, 5
    )


@pytest.mark.parametrize("unit", [1e-30, 1e-21, 1e18, 1e30])
def test_squares_may_leave_the_range_of_float32(dtype, unit):
    X, _, centres, _ = Job(200, 5, 7).draw(dtype)
    assert_assigns(read_only(X * unit), centres * unit)


@given(job=jobs, missing=shares_missing)
@example(job=WIDE_JOB, missing=0.0)
@example(job=Job(3000, 2, 9), missing=0.0)
def test_passes_of_a_fit(dtype, job, missing):
    X, weights, centres, rng = job.draw(dtype, missing)
    start = centres + job.apart * rng.normal(size=centres.shape)
    assert_passes(X, weights, start, lambda _, new: new, 8)


@given(job=jobs, missing=shares_missing, stride=st.sampled_from([0.0, 0.01, 0.3, 5.0]))
def test_passes_with_wandering_centres(dtype, job, missing, stride):
    X, weights, centres, rng = job.draw(dtype, missing)

    def wander(old, _):
        return old + stride * rng.normal(size=old.shape) * (rng.random((job.k, 1)) < 0.5)

    assert_passes(X, weights, centres, wander, 6)


@given(job=jobs, missing=shares_missing, stride=st.sampled_from([0.01, 0.3, 5.0]))
@example(job=Job(600, 30, 100, apart=0.3), missing=0.0, stride=0.1)
def test_passes_that_rank_only_the_centres_that_moved(dtype, job, missing, stride):
    X, weights, centres, rng = job.draw(dtype, missing)

    def wander(old, _):
        return old + stride * rng.normal(size=old.shape) * (rng.random((job.k, 1)) < 0.2)

    with mock.patch.object(kmeans, "_WORTH_SKIPPING", 0):
        assert_passes(X, weights, centres, wander, 8)


def test_sums_keep_their_digits_when_centres_arrive_from_afar(dtype):
    X, weights, centres, _ = Job(300, 3, 1).draw(dtype)
    assert_passes(X, weights, centres + 1e8, lambda _, new: new, 3)


def test_sums_keep_their_digits_when_distant_centres_trade_places(dtype):
    X, weights, centres, _ = Job(300, 3, 2, apart=1e5).draw(dtype)
    assert_passes(X, weights, centres, lambda old, _: old[::-1].copy(), 3)
