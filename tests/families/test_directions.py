import mpmath
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from sklearn.metrics import adjusted_rand_score

import latentia as lt
from latentia.families.von_mises_fisher import log_bessel

NAME = "von_mises_fisher"


@pytest.mark.parametrize("order", [0, 0.5, 49, 50, 499, 5000])
@pytest.mark.parametrize("x", [1e-3, 1.0, 300.0, 5e3])
def test_the_bessel_function_keeps_its_digits(order, x):
    assert log_bessel(order, x) == pytest.approx(
        float(mpmath.log(mpmath.besseli(order, x, maxterms=10**6)) - x), rel=1e-11, abs=1e-9
    )


@pytest.mark.parametrize("d", [2, 3, 40])
def test_one_component_is_scipys_fit_whatever_the_rows_lengths(d):
    rng = np.random.default_rng(0)
    X = stats.vonmises_fisher(np.eye(d)[0], 12).rvs(300, rng)
    model = lt.Mixture(1, families=NAME).fit(X * rng.lognormal(size=(300, 1)))
    direction, concentration = stats.vonmises_fisher.fit(X)
    assert_allclose(model.distributions_[NAME].directions[0], direction, atol=1e-9)
    assert_allclose(model.distributions_[NAME].concentrations[0], concentration, rtol=1e-6)
    assert_allclose(
        model.score_samples(X), stats.vonmises_fisher.logpdf(X, direction, concentration), atol=1e-5
    )


def test_embeddings_of_a_thousand_columns():
    rng, concentrations = np.random.default_rng(0), [900, 600, 400]
    X = np.vstack(
        [
            stats.vonmises_fisher(np.eye(1000)[j], own).rvs(400 - 50 * j, rng)
            for j, own in enumerate(concentrations)
        ]
    )
    model = lt.Mixture(3, families=NAME, random_state=0).fit(X)
    assert adjusted_rand_score(np.repeat(range(3), [400, 350, 300]), model.predict(X)) == 1
    assert_allclose(model.distributions_[NAME].concentrations, concentrations, rtol=0.03)


def test_a_zero_vector_is_refused_by_its_row():
    with pytest.raises(ValueError, match=r"row 2.*whole row is zero"):
        lt.Mixture(1, families=NAME).fit([[1, 0], [0, 1], [0, 0], [1, 1]])
