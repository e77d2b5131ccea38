"""What a family reports, and what it draws for missing cells, agree with the rows that it samples."""

import re

import numpy as np
import pytest
from scipy import stats
from sklearn.exceptions import ConvergenceWarning

import latentia as lt

CENTRES = np.array([[0.0, 0.0, 10.0], [6.0, -5.0, 14.0]])
SPREADS = np.array([[[1, 0.6, 0], [0.6, 2, -0.5], [0, -0.5, 1]], np.diag([2.0, 1.0, 0.5])])
AMOUNTS = np.array([[4.0, 12.0, 8.0], [15.0, 5.0, 20.0]])
SHAPES = np.array([[2.0, 4.0, 1.5], [5.0, 2.0, 3.0]])
CHANCES = np.array([[0.6, 0.25, 0.15], [0.2, 0.3, 0.5]])
PARAMETERS = {
    "gaussian": {"means": CENTRES, "covariances": SPREADS},
    "student": {"means": CENTRES, "scales": SPREADS, "df": np.array([2.0, 3.0])},
    "poisson": {"rates": AMOUNTS},
    "negative_binomial": {"means": AMOUNTS, "sizes": SHAPES},
    "zero_inflated_poisson": {"rates": AMOUNTS, "zeros": CHANCES},
    "gamma": {"shapes": SHAPES, "scales": AMOUNTS},
    "weibull": {"shapes": SHAPES, "scales": AMOUNTS},
    "lognormal": {"medians": AMOUNTS, "sigmas": CHANCES},
}


def built(name):
    model = lt.Mixture.from_parameters(
        weights_=np.array([0.6, 0.4]), distributions_={name: PARAMETERS[name]}
    )
    return model.set_params(random_state=0)


def summarized_moments(model):
    """The (k, d) means and standard deviations that the summary prints as "mean (deviation)"."""
    lines = re.findall(r"^ +x(\d) +(\S+) \((\S+)\) +(\S+) \((\S+)\)", str(lt.summary(model)), re.M)
    numbers = np.array(sorted(lines), float)[:, 1:].T
    return numbers[::2], numbers[1::2]


# Student's t shows its scales, since its standard deviations can be infinite.
@pytest.mark.parametrize("name", [name for name in PARAMETERS if name != "student"])
def test_the_summary_has_the_means_and_deviations_of_samples(name):
    model = built(name)
    X, z = model.sample(100_000)
    rows = [np.asarray(X)[z == j] for j in range(2)]
    means, deviations = summarized_moments(model)
    np.testing.assert_allclose(means, [part.mean(axis=0) for part in rows], rtol=0.03, atol=0.05)
    np.testing.assert_allclose(deviations, [part.std(axis=0) for part in rows], rtol=0.05)


@pytest.mark.parametrize("name", PARAMETERS)
def test_drawn_cells_are_spread_about_their_expectations_as_the_lost_ones_were(name):
    model = built(name)
    whole = np.asarray(model.sample(20_000)[0], float)
    holed = whole.copy()
    holed[:, 1] = np.nan
    expected = model.impute(holed)[:, 1]
    drawn = model.impute(holed, draws=1)[0][:, 1]
    assert stats.ks_2samp(abs(drawn - expected), abs(whole[:, 1] - expected)).pvalue > 1e-3


@pytest.mark.parametrize("name", ["weibull", "lognormal", "von_mises_fisher"])
def test_components_on_repeated_rows_are_degenerate(name):
    """The density there has no bound, however many rows each component has."""
    z = np.arange(2).repeat(30)
    X = np.array([[1.0, 5.0], [4.0, 2.0]])[z]
    with pytest.warns(ConvergenceWarning, match="collapsed"):
        model = lt.Mixture(2, families=name, prior=None).fit(X, start=z)
    assert model.status_ == "degenerate"
