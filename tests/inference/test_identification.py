"""A model with more parameters than its data can identify says so."""

import numpy as np
import pandas as pd
import pytest

import latentia as lt


def items(d, n=400):
    rng = np.random.default_rng(0)
    return rng.random((n, d)) < np.where(rng.random((n, 1)) < 0.4, 0.8, 0.2)


def classes(k, **options):
    return lt.Mixture(k, families="categorical", n_init=1, random_state=0, **options)


@pytest.mark.parametrize(("k", "d", "counts"), [(2, 2, "5 .* at most 3"), (4, 4, "19 .* most 15")])
def test_more_parameters_than_patterns_of_answers(k, d, counts):
    with pytest.warns(UserWarning, match=f"not identified: it has {counts}"):
        classes(k).fit(items(d))


@pytest.mark.filterwarnings("error")
def test_as_many_parameters_as_patterns_is_enough():
    assert classes(2).fit(items(3)).n_parameters_ == 7


@pytest.mark.filterwarnings("ignore")
def test_each_level_of_a_covariate_has_patterns_of_its_own():
    table = pd.DataFrame(items(1), columns=["answer"]).assign(town=np.resize(list("abc"), 400))
    with pytest.warns(UserWarning, match="not identified: it has 5 .* at most 3"):
        classes(2, covariates="town").fit(table)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("model", [lt.GaussianMixture(3), lt.HMM(3), lt.RegressionMixture(3)])
def test_more_parameters_than_cells(model):
    X = np.random.default_rng(0).normal(size=(8, 3))
    with pytest.warns(UserWarning, match="not identified"):
        model.set_params(n_init=1, random_state=0).fit(X, X[:, 0] ** 2)


@pytest.mark.filterwarnings("ignore")
def test_more_factors_than_the_columns_allow():
    with pytest.warns(UserWarning, match="not identified"):
        lt.FactorAnalysis(2, n_init=1, random_state=0).fit(items(4).astype(float))


@pytest.mark.filterwarnings("ignore:the best n_components")
def test_a_selection_says_so_of_its_choice():
    with pytest.warns(UserWarning, match="not identified"):
        lt.select(classes(1), items(2), grid={"n_components": [2, 3]})
