"""Diagnoses, tests and imputations, against SciPy and against tables with their rows written out."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from support import groups

import latentia as lt


def items(n=600):
    """Answers to items with 2, 3 and 5 levels, which share one normal trait."""
    rng = np.random.default_rng(0)
    traits = rng.normal(size=n)
    answers = {
        f"of {size}": pd.qcut(traits + 2 * rng.normal(size=n), size, labels=False)
        for size in (2, 3, 5)
    }
    return pd.DataFrame(answers)


def test_the_residuals_of_one_class_are_tests_of_independence():
    X = items()
    model = lt.Mixture(1, families="categorical", prior=None).fit(X)
    pairs = lt.diagnose(model, X).residuals.to_pylist()
    assert len(pairs) == 3
    for pair in pairs:
        counts = pd.crosstab(X[pair["first"]], X[pair["second"]])
        test = stats.chi2_contingency(counts, correction=False)
        assert pair["value"] == pytest.approx(test.statistic / test.dof)


def test_the_classification_table_and_the_entropy_count_weights_as_copies():
    X, z = groups([[0, 0], [2, 1]], 100)
    weights = np.random.default_rng(1).integers(1, 6, len(X))
    model = lt.GaussianMixture(2).fit(X, sample_weight=weights, start=z)
    diagnosis = lt.diagnose(model, X, sample_weight=weights)
    posterior = model.predict_proba(X.repeat(weights, axis=0))
    table = [posterior[posterior.argmax(axis=1) == j].mean(axis=0) for j in range(2)]
    np.testing.assert_allclose(diagnosis.classification, table)
    assert diagnosis.entropy == pytest.approx(1 - stats.entropy(posterior, base=2, axis=1).mean())


@pytest.mark.parametrize("n_sites", [None, 4, 12])
def test_p_values_and_intervals_have_a_degree_of_freedom_for_each_site_but_one(n_sites):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(120, 2))
    y = X @ [0.2, -0.1] + rng.normal(size=120)
    model = lt.RegressionMixture(1).fit(X, y)
    sites = None if n_sites is None else np.arange(120) % n_sites
    table = lt.tidy(model, lt.standard_errors(model, X, y, cluster=sites)).to_pandas()
    slopes = table[table["parameter"] == "coef_"]
    assert len(slopes) == 2
    null = stats.norm() if n_sites is None else stats.t(n_sites - 1)
    estimates, errors = slopes["estimate"], slopes["std_error"]
    np.testing.assert_allclose(slopes["p_value"], 2 * null.sf(abs(estimates / errors)))
    np.testing.assert_allclose(slopes["upper"], estimates + null.ppf(0.975) * errors, atol=1e-5)


def test_imputed_tables_count_weights_as_copies():
    """The tables' means lie about the weighted mean, with the standard error of that many rows."""
    values = np.random.default_rng(0).normal(size=30)
    counts = np.where(values > 0, 9, 1)
    X = np.append(values, np.full(10_000, np.nan))[:, None]
    weights = np.append(counts, np.ones(10_000))
    model = lt.GaussianMixture(random_state=0).fit(X, sample_weight=weights)
    means = np.mean(model.impute(X, draws=60, sample_weight=weights), axis=(1, 2))
    copies = values.repeat(counts)
    assert means.mean() == pytest.approx(copies.mean(), abs=stats.sem(copies) / 2)
    assert means.std() == pytest.approx(stats.sem(copies), rel=0.3)
