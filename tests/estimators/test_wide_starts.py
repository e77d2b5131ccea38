import tracemalloc

import numpy as np
import pytest

import latentia as lt


@pytest.mark.parametrize("kind", ["diag", "spherical"])
@pytest.mark.parametrize("has_precisions", [True, False])
def test_a_start_for_diagonal_covariances_builds_no_matrix(kind, has_precisions):
    d = 4000
    X = np.random.default_rng(0).normal(size=(40, d)) + np.repeat([0, 3], 20)[:, None]
    precisions = np.ones((2, d) if kind == "diag" else 2) if has_precisions else None
    model = lt.GaussianMixture(
        2, covariance_type=kind, means_init=X[[0, -1]], precisions_init=precisions, n_init=1
    )
    model.fit(X)  # compiles
    tracemalloc.start()
    labels = model.fit_predict(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert labels.tolist() == [0] * 20 + [1] * 20
    assert peak < 8 * d * d / 2


@pytest.mark.parametrize("estimator", [lt.Mixture, lt.HMM])
def test_one_matrix_is_not_taken_for_the_diagonals_of_as_many_components(estimator):
    X = np.random.default_rng(0).normal(size=(200, 2))
    with pytest.raises(ValueError, match="starting covariances"):
        estimator(2, covariance_type="diag").fit(X, start={"covariances_": [[1, 0.5], [0.5, 1]]})
