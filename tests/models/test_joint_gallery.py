"""Each `JointModel` of the gallery against another program's answer, on its own simulated table.

The figures are from lme4 2.0.6 and mirt 1.46.1.
"""

import runpy

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats
from support import ROOT

import latentia as lt

pytestmark = pytest.mark.filterwarnings("error")


def fit(file, name, **options):
    script = runpy.run_path(ROOT / "examples" / "gallery" / f"{file}.py")
    X, groups = script["simulate"](np.random.default_rng(0))
    return lt.em(script[name](), X, groups=groups, random_state=0, **options), X, groups


def entries(values):
    return np.hstack([*values.values()])


def test_the_logistic_model_matches_glmer_with_25_nodes():
    result, X, groups = fit("mixed_logistic", "MixedLogistic")
    assert result.log_likelihood == pytest.approx(-1095.61411, abs=1e-3)
    assert_allclose(
        entries(result.params), [-0.47009, 1.07004, -0.48155, 0.18559, 1.23202], atol=2e-3
    )
    errors = entries(lt.standard_errors(result, X, groups=groups)["params"])
    assert_allclose(errors[:4], [0.104786, 0.069818, 0.061494, 0.059574], rtol=2e-3)


def test_the_drug_model_is_near_the_laplace_approximation_of_nlmer():
    result = fit("drug", "Drug")[0]
    assert result.log_likelihood == pytest.approx(-164.97747, abs=0.05)
    assert_allclose(
        entries(result.params), [1.4200, 3.0631, 32.144, 0.47295, 0.21442, 0.39411], rtol=5e-3
    )


def test_guessing_matches_mirt():
    result = fit("guessing", "Guessing")[0]
    assert result.log_likelihood == pytest.approx(-3654.90724, abs=1e-3)
    assert result.params["guess"] == pytest.approx(0.16553, abs=2e-3)
    assert_allclose(
        result.params["slopes"], [1.3015, 1.8129, 0.8848, 2.1046, 1.2208, 1.9927], atol=0.02
    )


def test_exponential_frailty_matches_the_poisson_model_of_glmer():
    result, X, groups = fit("frailty", "Frailty", fixed={"shape": 1})
    assert_allclose(entries(result.params), [np.exp(6.80730), 1, -0.50504, 0.93709], rtol=3e-3)
    assert lt.standard_errors(result, X, groups=groups)["params"]["effect"] == pytest.approx(
        0.130887, rel=2e-3
    )


def maximum(densities, start):
    """The best log-likelihood of a mixture of two, by a general optimizer. The share comes last."""
    bounds = [(None, None)] * (len(start) - 1) + [(0.01, 0.99)]
    return -optimize.minimize(
        lambda v: -np.log(densities(v) @ [v[-1], 1 - v[-1]]).sum(), start, bounds=bounds
    ).fun


def test_count_regressions_reach_the_maximum_next_to_the_truth():
    result, X, _ = fit("count_regressions", "CountRegressions")

    def densities(v):
        sizes = np.exp(v[4:6])
        return stats.nbinom.pmf(
            X[:, :1], sizes, sizes / (sizes + np.exp(v[:2] + v[2:4] * X[:, 1:]))
        )

    assert result.log_likelihood == pytest.approx(
        maximum(densities, [3, 0.8, -0.4, 0.6, 1.6, 1.6, 0.4]), abs=1e-3
    )


def test_known_errors_reach_the_maximum_next_to_the_truth():
    result, X, _ = fit("known_errors", "KnownErrors")
    best = maximum(
        lambda v: stats.norm.pdf(X[:, :1], v[:2], np.hypot(v[2:4], X[:, 1:])), [4, 0, 0.5, 1, 0.3]
    )
    assert result.log_likelihood == pytest.approx(best, abs=1e-3)
