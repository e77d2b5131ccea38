import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from kernels import twins
from kernels.cases import Job, assert_close, jobs

from latentia.kernels import covariances

pytestmark = pytest.mark.parametrize("form", ["full", "diagonal"])


@given(job=jobs, move=st.booleans())
def test_estimate(form, job, move):
    X, _, (_, means, whiten), rng = job.gaussians("f8", form)
    table, scale = rng.random((job.k, job.n)), rng.uniform(0.5, 2, job.d)
    moments = twins.weighted_moments(X, table, means, whiten)
    moved, scatter = twins.estimate(X, table, means, scale, move)
    found = covariances.estimate(*moments, means, whiten, scale, move)
    assert_close(found, (moved, twins.shaped_like(scatter, whiten)))


def test_a_component_without_mass_stays_as_it_was(form):
    X, _, (_, means, whiten), _ = Job(9, 3, 2).gaussians("f8", form)
    previous = twins.shaped_like(twins.covariances_of(whiten), whiten)
    moments = twins.weighted_moments(X, np.zeros((2, 9)), means, whiten)
    found = covariances.estimate(*moments, means, previous, np.full(3, 2.0), True)
    assert_close(found, (means, previous / 4))


@given(job=jobs)
def test_factorize(form, job):
    _, _, (_, _, whiten), rng = job.gaussians("f8", form)
    scaled = twins.shaped_like(twins.covariances_of(whiten), whiten)
    scale, spread = rng.uniform(0.1, 10, (2, job.d))
    *found, thinness, thinnest = covariances.factorize(scaled, scale, spread)
    *expected, smallest = twins.factorize(scaled, scale, spread)
    assert_close(found, tuple(expected))
    assert (thinness <= smallest * (1 + 1e-9)).all()
    assert (thinness >= smallest / job.d * (1 - 1e-9)).all()
    assert thinnest == thinness.min()


@pytest.mark.parametrize("variance", [0.0, -1.0, np.nan])
def test_a_matrix_that_is_not_positive_definite_has_no_thickness(form, variance):
    scaled = np.array([[1.0, variance], [1.0, 1.0]])
    scaled = np.array([np.diag(line) for line in scaled]) if form == "full" else scaled
    *_, thinness, thinnest = covariances.factorize(scaled, np.ones(2), np.ones(2))
    assert thinness[0] == thinnest == 0 < thinness[1]


@given(job=jobs)
def test_coordinates_there_and_back(form, job):
    _, _, (origin, means, whiten), rng = job.gaussians("f8", form)
    scale = rng.uniform(0.1, 10, job.d)
    vector = twins.to_coordinates(means, whiten, origin, scale)
    scaled = twins.shaped_like(twins.covariances_of(whiten) / np.outer(scale, scale), whiten)
    assert_close(covariances.to_coordinates(means, whiten, origin, scale), vector)
    assert_close(covariances.from_coordinates(vector, whiten, origin, scale), (means, scaled))


@given(job=jobs)
def test_pool(form, job):
    _, _, (_, _, whiten), rng = job.gaussians("f8", form)
    scale, blur = rng.uniform(0.5, 2, (2, job.d))
    constants, log_dets = rng.normal(size=(2, job.k))
    mean, traces, log_det = twins.pool(whiten, scale, blur)
    expected = np.array([mean] * job.k), constants - traces / 2, 3 * (log_dets + log_det / 2)
    assert_close(covariances.pool(whiten, scale, blur, constants, log_dets, 3.0), expected)
