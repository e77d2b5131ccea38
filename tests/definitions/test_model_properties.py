"""A model has as many parameters as its formula says, whichever options shape its Markov chain."""

import numpy as np
import pandas as pd
import pytest

import latentia as lt

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

# The covariates of the transitions, and how many terms they make besides the intercept.
COVARIATES = {
    "none": (None, 0),
    "a number": (["dose"], 1),
    "three levels too": (["dose", "ward"], 3),
}


def series(k, n=240):
    rng = np.random.default_rng(0)
    states = rng.integers(k, size=n)
    columns = {"dose": rng.normal(size=n), "ward": rng.choice(["a", "b", "c"], n)}
    return pd.DataFrame(columns).assign(level=6 * states + rng.normal(size=n))


def chain_parameters(k, n_terms, initial):
    """Each state has a logit for each of the other states. A stationary start adds nothing."""
    first_state = k - 1 if initial == "free" else 0
    return first_state + k * (k - 1) * (1 + n_terms)


@pytest.mark.parametrize("k", [2, 3])
@pytest.mark.parametrize("initial", ["free", "stationary"])
@pytest.mark.parametrize(("covariates", "n_terms"), COVARIATES.values(), ids=COVARIATES)
class TestParametersAreCounted:
    options = {"n_init": 1, "max_iter": 3, "random_state": 0}

    @pytest.mark.parametrize("n_mix", [1, 2])
    def test_in_a_hidden_markov_model(self, k, initial, covariates, n_terms, n_mix):
        X = series(k)[["level", *(covariates or [])]]
        model = lt.HMM(k, covariates=covariates, initial=initial, n_mix=n_mix, **self.options)
        in_a_state = 2 * n_mix + n_mix - 1  # means and variances, and mixing weights
        count = chain_parameters(k, n_terms, initial) + k * in_a_state
        assert model.fit(X).n_parameters_ == count
        assert model.aic(X) == pytest.approx(2 * count - 2 * model.log_likelihood_)

    def test_in_a_switching_regression(self, k, initial, covariates, n_terms):
        table = series(k)
        model = lt.SwitchingRegression(k, covariates=covariates, initial=initial, **self.options)
        model.fit(table[["dose", "ward"]], table["level"])
        in_a_state = model.coef_.shape[1] + 2  # slopes, an intercept and a variance
        assert model.n_parameters_ == chain_parameters(k, n_terms, initial) + k * in_a_state
