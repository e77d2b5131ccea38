import numpy as np
import pytest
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
        np.testing.assert_allclose(
            distances[np.arange(job.n), labels], distances.min(axis=1), atol=1e-20
        )
        np.testing.assert_allclose(inertia, weights @ distances.min(axis=1), atol=1e-20)
        inertias.append(inertia)
    assert inertias[1] <= inertias[0] * (1 + 1e-12)


def test_the_centres_of_a_grid_of_groups_are_their_means():
    rng, z = np.random.default_rng(0), np.arange(25).repeat(20)
    X, weights = rng.normal(np.column_stack(divmod(z, 5)), 0.1), rng.uniform(1, 2, 500)
    centres, labels, _ = run(X, weights, 25, 3, rng)
    assert len(set(zip(labels, z, strict=True))) == len(set(labels)) == 25
    means = [np.average(X[labels == j], 0, weights[labels == j]) for j in range(25)]
    np.testing.assert_allclose(centres, means, atol=1e-12)


@pytest.mark.parametrize("seed", range(4))
def test_swaps_part_small_groups_beside_large_noisy_ones_in_many_columns(seed):
    rng = np.random.default_rng(seed)
    z = np.arange(8).repeat([400, 400, 300, 40, 40, 30, 30, 20])
    X = 0.7 * rng.normal(size=(8, 100))[z] + rng.normal(size=(len(z), 100))
    labels = run(X, np.ones(len(z)), 8, 3, rng)[1]
    assert len(set(zip(labels, z, strict=True))) == len(set(labels)) == 8


def test_transfers_go_on_where_lloyds_steps_stop():
    rng = np.random.default_rng(0)
    X, weights, draws = rng.normal(size=(40, 60)), rng.uniform(1, 2, 40), rng.random((1, 4, 3))

    def inertia(labels):
        means = np.array([np.average(X[labels == j], 0, weights[labels == j]) for j in range(4)])
        return weights @ ((X - means[labels]) ** 2).sum(axis=1)

    _, labels, found = cluster(X, weights, 4, draws, 0, transfers=True)
    assert found == pytest.approx(inertia(labels))
    assert found < 0.99 * cluster(X, weights, 4, draws, 0)[2]
    for i in np.flatnonzero(np.bincount(labels)[labels] > 1):
        assert (
            min(inertia(np.where(np.arange(40) == i, j, labels)) for j in range(4)) > found - 1e-9
        )
