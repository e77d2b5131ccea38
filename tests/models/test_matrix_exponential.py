import numpy as np
import pytest
from scipy.linalg import expm, expm_frechet

from latentia.models.matrix_exponential import Exponentials

GAPS = np.array([0, 1e-6, 0.3, 1, 2.7, 40, 1000.5])


@pytest.mark.parametrize(
    "rates",
    [
        np.random.default_rng(0).exponential(size=(4, 4)) * (1 - np.eye(4)),
        np.eye(4, k=1),  # equal rates in a row have no basis of eigenvectors
        np.zeros((2, 2)),
    ],
)
def test_matrices_and_gradient_are_scipys(rates):
    Q = rates - np.diag(rates.sum(axis=1))
    found = Exponentials(rates, GAPS)
    np.testing.assert_allclose(found.matrices, expm(Q * GAPS[:, None, None]), atol=1e-11)
    slopes = np.random.default_rng(1).random(found.matrices.shape)
    right = sum(expm_frechet(Q.T * t, w * t)[1] for t, w in zip(GAPS, slopes, strict=True))
    np.testing.assert_allclose(found.gradient(slopes), right, rtol=1e-8, atol=1e-9)


def test_a_tiny_probability_keeps_its_digits():
    three_jumps = Exponentials(np.eye(4, k=1), np.array([1e-6])).matrices[0, 0, 3]
    assert three_jumps == pytest.approx(1e-18 / 6, rel=1e-5, abs=0)
