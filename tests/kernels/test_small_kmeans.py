import numpy as np
from hypothesis import given
from kernels import twins
from kernels.cases import jobs

from latentia.kernels.small_kmeans import cluster


def run(X, weights, k, patience, rng):
    return cluster(X, weights, k, rng.random((1, k, 3)), patience)


@given(job=jobs)
def test_each_row_is_with_its_nearest_centre_and_swaps_do_no_harm(job):
    X, weights = np.random.default_rng(0).normal(size=(job.n, job.d)), np.arange(1.0, job.n + 1)
    inertias = []
    for patience in (0, 3):
        centres, labels, inertia = run(X, weights, job.k, patience, np.random.default_rng(1))
        distances = twins.distances(X, centres)
        np.testing.assert_allclose(distances[np.arange(job.n), labels], distances.min(axis=1))
        np.testing.assert_allclose(inertia, weights @ distances.min(axis=1))
        inertias.append(inertia)
    assert inertias[1] <= inertias[0] * (1 + 1e-12)


def test_the_centres_of_a_grid_of_groups_are_their_means():
    rng, z = np.random.default_rng(0), np.arange(25).repeat(20)
    X, weights = rng.normal(np.column_stack(divmod(z, 5)), 0.1), rng.uniform(1, 2, 500)
    centres, labels, _ = run(X, weights, 25, 3, rng)
    assert len(set(zip(labels, z, strict=True))) == len(set(labels)) == 25
    means = [np.average(X[labels == j], 0, weights[labels == j]) for j in range(25)]
    np.testing.assert_allclose(centres, means, atol=1e-12)
