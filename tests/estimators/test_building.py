"""Models from parameters, attributes that users edit, and what the command does, as functions."""

import copy

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from scipy.stats import poisson
from sklearn import decomposition, mixture
from support import MEASURES, groups, penguins

import latentia as lt

X, Z = groups([[0, 0, 0], [5, 5, 0]], 60)


@pytest.mark.parametrize("given", ["covariances_", "precisions_", "precisions_cholesky_"])
@pytest.mark.parametrize("kind", ["full", "tied", "diag", "spherical"])
def test_scikit_learns_gaussians(kind, given):
    theirs = mixture.GaussianMixture(2, covariance_type=kind, random_state=0).fit(X)
    ours = lt.GaussianMixture.from_parameters(
        **{name: getattr(theirs, name) for name in ("weights_", "means_", given)}
    )
    assert (ours.n_components, ours.covariance_type) == (2, kind)
    np.testing.assert_allclose(ours.score_samples(X), theirs.score_samples(X))
    np.testing.assert_allclose(ours.precisions_cholesky_, theirs.precisions_cholesky_, atol=1e-12)
    assert ours.bic(X) == pytest.approx(theirs.bic(X))


def test_scikit_learns_factors():
    theirs = decomposition.FactorAnalysis(1).fit(X)
    ours = lt.FactorAnalysis.from_parameters(
        **{n: getattr(theirs, n) for n in ("components_", "noise_variance_", "mean_")}
    )
    np.testing.assert_allclose(ours.transform(X), theirs.transform(X))
    np.testing.assert_allclose(ours.score_samples(X), theirs.score_samples(X))


def test_a_shape_that_fits_two_covariance_types_needs_the_option():
    parts = {"weights_": [0.5, 0.5], "means_": np.eye(2), "covariances_": [[2, 1], [1, 2]]}
    with pytest.raises(ValueError, match="covariance_type="):
        lt.GaussianMixture.from_parameters(**parts)
    tied, diag = (
        lt.GaussianMixture.from_parameters(**parts, covariance_type=c) for c in ("tied", "diag")
    )
    assert tied.score(np.eye(2)) != pytest.approx(diag.score(np.eye(2)))


def test_families_as_dicts_with_named_levels():
    answers = {
        "probabilities": {"smokes": [[0.9, 0.1], [0.3, 0.7]]},
        "levels": {"smokes": ["no", "yes"]},
    }
    model = lt.Mixture.from_parameters(
        weights_=[0.25, 0.75],
        distributions_={"poisson": {"rates": [[1.0], [4.0]]}, "categorical": answers},
        feature_names_in_=["smokes", "visits"],
    )
    expected = 0.25 * 0.1 * poisson.pmf(3, 1) + 0.75 * 0.7 * poisson.pmf(3, 4)
    assert model.score(pd.DataFrame({"visits": [3], "smokes": ["yes"]})) == pytest.approx(
        np.log(expected)
    )
    assert model.distributions_["categorical"].levels == {"smokes": ("no", "yes")}


def test_a_poisson_regression_needs_no_scale():
    model = lt.RegressionMixture.from_parameters(
        family="poisson", weights_=[1], coef_=[[0.5]], intercept_=[1]
    )
    assert model.predict([[2.0]]) == pytest.approx(np.exp(2))


GAUSSIANS = {"weights_": [0.5, 0.5], "means_": [[0], [1]], "covariances_": [[[1]], [[1]]]}


@pytest.mark.parametrize(
    ("kind", "parts", "message"),
    [
        (
            lt.GaussianMixture,
            GAUSSIANS | {"weights_": [0.5, 0.6]},
            "weights_ must be probabilities",
        ),
        (
            lt.GaussianMixture,
            GAUSSIANS | {"covariances_": [1, -1]},
            "covariances_ cannot be negative",
        ),
        (lt.GaussianMixture, GAUSSIANS | {"covariances_": [1, 0]}, "positive definite"),
        (lt.GaussianMixture, GAUSSIANS | {"feature_names_in_": ["a", "b"]}, "1 different names"),
        (lt.GaussianMixture, {"means_": [[0]]}, "weights_ is needed"),
        (lt.KMeans, {"cluster_centers_": [[0], [1, 2]]}, "2 dimension"),
        (lt.KMeans, {"cluster_centers_": [[0]], "standardize": True}, "deviations"),
        (lt.Mixture, {"weights_": [1], "distributions_": {"poison": {}}}, 'did you mean "poisson"'),
        (
            lt.Mixture,
            {"weights_": [1], "distributions_": {"gamma": {"shapes": [[1]]}}},
            "scales is needed",
        ),
        (
            lt.Mixture,
            {"weights_": [1], "distributions_": {"poisson": {"rates": [[1]], "df": 1}}},
            '"df"',
        ),
        (
            lt.Mixture,
            {
                "weights_": [1],
                "distributions_": {"poisson": {"rates": [[1]]}},
                "families_": {"a": "gamma"},
            },
            "gamma",
        ),
        (
            lt.RegressionMixture,
            {"weights_": [1], "coef_": [[1]], "intercept_": [0], "scale_": [0]},
            "scale_ must be positive",
        ),
    ],
)
def test_what_is_wrong_is_named(kind, parts, message):
    with pytest.raises(ValueError, match=message):
        kind.from_parameters(**parts)


def test_a_built_model_goes_on_learning():
    model = lt.GaussianMixture.from_parameters(
        weights_=[0.5, 0.5], means_=X[[0, -1]], covariances_=[1, 1]
    )
    before = model.score(X)
    assert model.partial_fit(X).partial_fit(X).score(X) > before
    assert model.n_iter_ == 2


def test_attributes_that_follow_from_an_edited_one_follow_the_edit():
    model = lt.GaussianMixture(2, n_init=1).fit(X)
    before = model.precisions_
    model.covariances_ = 4 * model.covariances_
    model.predict(X)
    np.testing.assert_allclose(model.precisions_, before / 4)


def test_a_component_can_be_cut_out():
    model = lt.KMeans(3, n_init=1).fit(X)
    model.cluster_centers_ = model.cluster_centers_[:2]
    assert model.transform(X).shape == (len(X), 2)
    assert "2 groups" in str(lt.summary(model))


def test_a_large_model_shows_its_parameters_when_asked_and_then_watches_them():
    wide = np.random.default_rng(0).normal(size=(400, 70))
    model = lt.GaussianMixture(1).fit(wide)
    twin, before = copy.copy(model), model.score(wide)
    assert "covariances_" in set(dir(model)) - set(vars(model))
    model.covariances_[0] *= 2
    assert model.score(wide) < before == twin.score(wide)


def test_a_fitted_model_follows_how_it_is_run_but_keeps_its_form():
    model = lt.GaussianMixture(2, n_init=1, random_state=0).fit(X)
    first, score = model.sample(3)[0], model.score(X)
    model.set_params(random_state=1, n_components=5, covariance_type="diag")
    assert (model.sample(3)[0] != first).all()
    assert model.score(X) == score


def test_screening_leaves_out_what_the_command_does():
    birds = penguins().assign(
        id=lambda t: [f"bird {i}" for i in t.index], one=1, seen=pd.Timestamp(2020, 1, 1)
    )
    birds["site"] = pd.Categorical(birds.index * 7 % 20)
    chosen = lt.screen(birds)
    assert list(chosen.ignored) == ["id", "one", "seen"]
    assert chosen.families == dict.fromkeys(
        ["species", "island", "sex", "year", "site"], "categorical"
    ) | dict.fromkeys(MEASURES, "gaussian")
    assert lt.screen(X).families == dict.fromkeys(["x0", "x1", "x2"], "gaussian")


@pytest.mark.parametrize(
    ("estimator", "table", "per_row", "size"),
    [
        (lt.GaussianMixture(covariance_type="diag"), X, {}, 9),
        (lt.Mixture(3), X[:, :1], {}, 18),
        (lt.Mixture(), X, {"labels": np.where(np.arange(len(Z)) % 9, -1, Z)}, 14),
        (lt.Mixture(families="poisson"), X.round() ** 2, {}, 9),
        (lt.HMM(), X[:, :1], {}, 12),
        (lt.FactorAnalysis(), X, {}, 1),
        (lt.RegressionMixture(), X[:, :1], {"y": X[:, 1]}, 5),
    ],
)
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_the_default_grid(estimator, table, per_row, size):
    chosen = lt.select(estimator.set_params(n_init=1, random_state=0), table, **per_row)
    assert len(chosen.table) == size


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_report_of_any_table(tmp_path):
    def page(fitted, table):
        lt.write_report(fitted, table, path=tmp_path / "r.html")
        return (tmp_path / "r.html").read_text()

    chosen = lt.select(lt.GaussianMixture(n_init=1), X, grid={"n_components": [1, 2, 3]})
    assert "Choice by BIC" in page(chosen, X)
    assert "first part" in page(chosen.best, dd.from_array(X, 50))
    counts = scipy.sparse.csr_array(X.round() ** 2)
    assert "unusual rows" in page(
        lt.Mixture(2, families="multinomial", n_init=1).fit(counts), counts
    )
    assert "Warning: columns that add no information" in page(
        lt.Mixture(2, n_init=1).fit(twins := X[:, [0, 1, 1]]), twins
    )
