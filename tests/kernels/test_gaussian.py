import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from kernels import twins
from kernels.cases import WIDE_JOB, Job, assert_close, jobs

from latentia.data.batch import read_only
from latentia.kernels import gaussian, products

# The type matters only where rows are read, and the form only after that, so two of the four
# pairs cover a kernel. Each pair is compiled on its own.
both_ways = pytest.mark.parametrize(("dtype", "form"), [("f8", "full"), ("f4", "diagonal")])


@pytest.mark.parametrize("dtype", ["f8", "f4"])
@pytest.mark.parametrize("form", ["full", "diagonal"])
@given(job=jobs)
@example(job=WIDE_JOB)
@example(job=Job(1, 1, 1))
@example(job=Job(1500, 9, 6, apart=30.0))  # each queue fills before the last block
def test_mixture_pass(dtype, form, job):
    X, weights, about, rng = job.gaussians(dtype, form)
    constants = rng.normal(size=job.k)
    found = gaussian.mixture_pass(X, weights, *about, constants)
    assert_close(found, twins.mixture_pass(X, weights, *about[1:], constants))


@both_ways
@given(job=jobs)
@example(job=WIDE_JOB)
@example(job=Job(700, 12, 41, apart=0.3))
def test_moments_by_one_matrix_product(dtype, form, job):
    """Blocks whose posteriors are mostly zero go the other way, so the two ways are mixed."""
    X, weights, about, rng = job.gaussians(dtype, form)
    constants, pairs = rng.normal(size=job.k), products._pairs(job.d, form == "diagonal")
    found = gaussian._mixture_pass(X, weights, *about, constants, pairs)
    assert_close(found, twins.mixture_pass(X, weights, *about[1:], constants))


def test_a_tight_component_far_from_the_origin_keeps_its_moments_about_its_mean():
    _, _, (origin, means, whiten), _ = Job(1, 12, 16).gaussians("f8", "diagonal")
    assert products.column_pairs(10**6, origin, means, whiten) is not None
    whiten[3] *= 1e4
    assert products.column_pairs(10**6, origin, means, whiten) is None


@both_ways
@given(job=jobs)
@example(job=WIDE_JOB)
def test_mixture_posterior(dtype, form, job):
    X, _, about, rng = job.gaussians(dtype, form)
    constants = rng.normal(size=job.k)
    found = gaussian.mixture_posterior(X, *about, constants)
    assert_close(found, twins.mixture_posterior(X, *about[1:], constants))


@both_ways
@given(job=jobs)
@example(job=WIDE_JOB)
def test_add_distances(dtype, form, job):
    X, _, about, rng = job.gaussians(dtype, form)
    constants, table = rng.normal(size=job.k), rng.normal(size=(job.k, job.n))
    expected = table + constants[:, None] + 0.7 * twins.mahalanobis(X, *about[1:])
    gaussian.add_distances(X, *about, 0.7, constants, table)
    assert_close(table, expected)


@both_ways
@given(job=jobs, held=st.sampled_from([0.02, 0.3, 0.6, 1.0]))
@example(job=WIDE_JOB, held=0.3)
@example(job=Job(2000, 16, 20), held=1.0)
def test_weighted_moments(dtype, form, job, held):
    """Components hold different shares of the rows, so some queue and some take whole blocks."""
    X, _, about, rng = job.gaussians(dtype, form)
    table = rng.random((job.k, job.n))
    table *= rng.random(table.shape) < held * rng.random((job.k, 1))
    found = gaussian.weighted_moments(X, table, *about)
    assert_close(found, twins.weighted_moments(X, table, *about[1:]))


def test_a_row_whose_distance_overflows_still_has_a_posterior():
    X, _, about, _ = Job(5, 3, 2).gaussians("f8", "full")
    X = read_only(np.vstack([X, [1e200, 0, 0]]))
    posterior, scores = gaussian.mixture_posterior(X, *about, np.zeros(2))
    assert_close(posterior.sum(axis=0), np.ones(6))
    assert scores[-1] < -1e299
