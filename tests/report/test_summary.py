import html
import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from support import MEASURES, groups

import latentia as lt
from latentia.engine.result import SearchReport
from latentia.estimators.attributes import fit_of, set_fit
from latentia.inference.selection import Choice
from latentia.report import selection
from latentia.report.summary import sections


def words(fitted):
    return " ".join(str(lt.summary(fitted)).split())


def table(fitted, title):
    section = next(section for section in sections(fit_of(fitted)) if section.title == title)
    return pd.DataFrame(section.rows, columns=section.header).set_index(section.header[0])


def assert_shows(cells, values, part=0):
    """Each cell's number is the value, as far as its digits go. Part 1 is in brackets."""
    for cell, value in zip(np.ravel(cells), np.ravel(values), strict=True):
        digits = re.findall(r"-?[\d.]+", cell.replace(",", ""))[part]
        error = abs(float(digits) - value * (100 if "%" in cell else 1))
        assert error <= 0.501 * 10.0 ** -len(digits.partition(".")[2]), (cell, value)


def test_the_text_fits_a_terminal_and_the_html_says_the_same(fitted):
    summary = lt.summary(fitted)
    assert max(map(len, str(summary).splitlines())) <= 100
    shown = html.unescape(re.sub("<[^>]*>", " ", summary._repr_html_()))
    assert sorted(shown.split()) == sorted(str(summary).split())
    assert "nan" not in shown.split()


def test_a_mixture_agrees_with_its_fit(gaussian, birds):
    X, sizes, profiles = birds[MEASURES], table(gaussian, "Groups"), table(gaussian, "Profiles")
    assert f"{gaussian.log_likelihood_:.3f}, 44 parameters, BIC {gaussian.bic(X):.2f}" in words(
        gaussian
    )
    assert_shows(sizes["share"], gaussian.weights_)
    chances = pd.Series(gaussian.predict_proba(X).max(axis=1))
    assert_shows(sizes["certainty"], chances.groupby(gaussian.predict(X)).mean())
    rows = X.groupby(gaussian.predict(X))
    assert_shows(profiles.iloc[:, :3], rows.mean().T)
    assert_shows(profiles.iloc[:, :3], rows.std(ddof=0).T, part=1)
    assert_shows(profiles["all rows"], X.mean())


def test_labelled_groups_have_their_names_and_their_own_figures(mixture, birds):
    profiles, species = table(mixture, "Profiles"), birds.groupby("species")
    assert list(profiles) == ["Adelie", "Chinstrap", "Gentoo", "all rows", "explained"]
    assert_shows(profiles.iloc[:3, :3], pd.crosstab(birds.island, birds.species, normalize=1))
    between = species[MEASURES].transform("mean").var() / birds[MEASURES].var()
    assert_shows(profiles.loc[MEASURES, "explained"], between)
    assert "island = Dream" in table(mixture, "Groups").loc["Chinstrap", "set apart by"]


def test_k_means_agrees_with_its_fit(kmeans):
    assert_shows(table(kmeans, "Groups")["rows"], np.bincount(kmeans.labels_))
    assert_shows(table(kmeans, "Profiles").iloc[:, :3], kmeans.cluster_centers_.T)
    assert_shows([words(kmeans).split("Inertia")[1].split(":")[0]], [kmeans.inertia_])


def test_a_markov_chain_agrees_with_its_fit(hmm):
    moves = table(hmm, "Transitions")
    assert_shows(moves.iloc[:, :2], hmm.transmat_)
    assert_shows(moves["stay"], 1 / (1 - np.diag(hmm.transmat_)))
    assert_shows(moves["long run"], np.linalg.matrix_power(hmm.transmat_, 10_000)[0])


def test_loadings_are_standardized(factors):
    shown, variances = table(factors, "Loadings").loc[MEASURES], np.diag(factors.get_covariance())
    assert_shows(shown["factor 0"], factors.components_ / np.sqrt(variances))
    assert_shows(shown["explained"], 1 - factors.noise_variance_ / variances)
    assert_shows(shown["mean"], factors.mean_)


def test_regressions_agree_with_their_fit(regression):
    values = [regression.intercept_, *regression.coef_.T, regression.scale_]
    assert_shows(table(regression, "Regressions"), values)


def test_outliers_and_covariates(birds):
    X = birds[[*MEASURES, "year"]].copy()
    X.loc[::30, "body_mass_g"] += 9000
    model = lt.Mixture(2, outliers=True, covariates=["year"], n_init=1, random_state=0).fit(X)
    assert_shows(table(model, "Groups").loc[["0", "1", "-1"], "share"], model.weights_)
    assert_shows(table(model, "Odds ratios"), np.exp(model.covariate_coef_[1:]))
    assert "year" not in table(model, "Profiles").index


def test_a_large_group_is_set_apart_too():
    X, _ = groups([[0.0]] * 19 + [[12.0]], 20)
    model = lt.GaussianMixture(2, n_init=1, random_state=0).fit(X)
    assert list(table(model, "Groups")["set apart by"]) == ["low x0", "very high x0"]


@pytest.mark.parametrize(
    ("code", "sentence"),
    [
        ("full", "differ in spread, shape and direction."),
        ("VEE", "differ in spread, and have the same shape and direction."),
        ("EII", "have the same spread. They are round."),
        ("diag", "differ in spread and shape. Within a group, columns are not correlated."),
    ],
)
def test_a_covariance_is_put_in_words(code, sentence):
    X, z = groups([[0, 0], [9, 9]], 30)
    assert sentence in words(lt.GaussianMixture(2, covariance_type=code).fit(X, start=z))


def test_sparse_text_shows_the_words_of_each_topic():
    rates = np.full((60, 500), 0.01)
    rates[:40, 7] = rates[40:, 300] = 9
    X = scipy.sparse.csr_array(np.random.default_rng(0).poisson(rates).astype(float))
    for model in (lt.KMeans(2, metric="cosine"), lt.Mixture(2, families="multinomial")):
        model.set_params(n_init=1, random_state=0).fit(X)
        first, second = table(model, "Groups")["set apart by"]
        assert "high x7" in first
        assert "high x300" in second
        assert "30 of 500 columns" in words(model)


def test_many_groups_go_down_the_page_up_to_a_limit():
    model = lt.KMeans(120, n_init=1, random_state=0).fit(groups([[0, 0]], 400)[0])
    assert list(table(model, "Profiles")) == ["x0", "x1"]
    assert "the first 100 of 120 groups" in words(model)


def test_a_fit_that_cannot_be_trusted_says_so(birds):
    with pytest.warns(ConvergenceWarning):
        model = lt.GaussianMixture(3, n_init=1, max_iter=1, random_state=0).fit(birds[MEASURES])
    assert "NOT CONVERGED" in words(model)
    fit = fit_of(model)
    set_fit(model, replace(fit, training=fit.training._replace(search=SearchReport(50, 1))))
    assert "Only one of 50 starts" in words(model)


def test_the_advice_names_the_smallest_size_with_most_of_the_gain(gaussian):
    def advice(smallest):
        rows = [
            {"n_components": k, "bic": bic, "smallest_class": smallest, "status": "converged"}
            for k, bic in [(3, 0.0), (4, 5.0), (2, 10.0), (1, 100.0)]
        ]
        return selection.advice(Choice(fit_of(gaussian), rows, "bic"))

    assert advice(0.02).endswith("2 already give 90% of the gain. For that simpler fit, pass -k 2.")
    assert advice(0.3) is None


def test_text_stays_text(birds):
    X = birds[["sex", "body_mass_g"]].rename(columns={"body_mass_g": "<b>\x1b[2J $x$"})
    X["sex"] = X["sex"].replace({"male": "<script>\r"})
    summary = lt.summary(lt.Mixture(2, n_init=1, random_state=0).fit(X))
    assert r"<b>\x1b[2J $x$" in str(summary)
    assert not {"\x1b", "\r"} & set(str(summary))
    tags = set(re.findall(r"<(\w+)", summary._repr_html_()))
    assert tags == {"div", "h4", "p", "table", "thead", "tbody", "tr", "th", "td"}
    assert "mathjax_ignore" in summary._repr_html_()


def test_only_a_fitted_estimator_has_a_summary():
    with pytest.raises(NotFittedError):
        lt.summary(lt.KMeans())
    with pytest.raises(TypeError, match="not list"):
        lt.summary([])
