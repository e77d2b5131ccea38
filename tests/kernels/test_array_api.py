import array_api_strict
import numpy as np
import pytest
from hypothesis import given, settings
from kernels import twins
from kernels.cases import Job, assert_close, jobs

from latentia.kernels import array_api
from latentia.kernels.device_rows import DeviceRows

with_and_without_missing = pytest.mark.parametrize("missing", [0.0, 0.3])


def on_device(X):
    return array_api_strict.asarray(X.copy(), device=array_api_strict.Device("device1"))


@with_and_without_missing
@pytest.mark.parametrize("form", ["full", "diagonal"])
@settings(max_examples=8)
@given(job=jobs)
def test_mixture_pass(form, missing, job):
    X, weights, (_, means, whiten), rng = job.gaussians("f8", form, missing)
    constants = rng.normal(size=job.k)
    distances, corrections = twins.marginals(X, means, whiten)
    joint = constants[:, None] + corrections - distances / 2
    rows, gaussians = DeviceRows(on_device(X)), (means, whiten, constants)
    assert_close(rows.map_log_joints(lambda own: own, *gaussians), joint, 1e-8)
    posterior, scores = twins.normalize(joint, weights)
    expected = twins.expected_moments(X, posterior, posterior, means, whiten), weights @ scores
    assert_close(rows.mixture_pass(weights, *gaussians), expected, 1e-7)


@with_and_without_missing
@settings(max_examples=15)
@given(job=jobs)
def test_lloyd_pass(missing, job):
    X, weights, centres, _ = job.draw("f4", missing)
    labels, sums = twins.lloyd_pass(X, weights, centres)
    assert (array_api.assign(on_device(X), centres)[0] == labels).all()
    assert_close(array_api.distances(on_device(X), centres), twins.distances(X, centres))
    assert_close(DeviceRows(on_device(X)).lloyd_pass(weights, centres, None, None)[0], sums)


@with_and_without_missing
def test_chunks_add_up(missing, monkeypatch):
    X, weights, (_, means, whiten), _ = Job(300, 4, 3).gaussians("f8", "full", missing)

    def passes():
        rows = DeviceRows(on_device(X))
        return (
            rows.mixture_pass(weights, means, whiten, np.zeros(3)),
            rows.posterior(means, whiten, np.zeros(3)),
            rows.lloyd_pass(weights, means, None, None)[0],
        )

    whole = passes()
    monkeypatch.setattr(array_api, "_NUMBERS", 500)
    assert_close(passes(), whole)
