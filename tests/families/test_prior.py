"""The prior has a true M-step, is unit-free, and is kept only where the rows need it."""

import dask.array
import numpy as np
import pandas as pd
import pytest
import scipy.optimize
from numpy.testing import assert_allclose
from scipy.stats import multivariate_normal, norm
from support import MEASURES, PENGUINS_BEST, assert_rises, groups, penguins

import latentia as lt

X, Z = groups([[0, 0, 0], [4, 0, 1], [0, 5, 2]], 12, seed=1)
X = X.round(1)
HOLES = np.where(np.random.default_rng(0).random(X.shape) < 0.15, np.nan, X)
PLAIN = {"solver": "plain", "tol": 0, "max_iter": 25, "random_state": 0, "n_init": 1}

pytestmark = pytest.mark.filterwarnings("ignore:the fit had not converged")


@pytest.mark.parametrize("table", [X, HOLES], ids=["complete", "holes"])
@pytest.mark.parametrize("code", lt.COVARIANCE_TYPES)
def test_the_objective_rises_under_each_structure(code, table):
    fitted = lt.GaussianMixture(3, covariance_type=code, prior=1, **PLAIN).fit(table)
    assert_rises(fitted.trace_)
    assert fitted.log_likelihood_ == pytest.approx(fitted.score(table) * len(table))
    assert fitted.trace_[-1] < fitted.log_likelihood_


@pytest.mark.parametrize(
    "model",
    [
        lt.Mixture(2, families="student"),
        lt.Mixture(2, outliers=True),
        lt.Mixture(2, families={0: "categorical"}),
        lt.HMM(2),
        lt.RegressionMixture(2),
        lt.FactorAnalysis(1),
    ],
    ids=repr,
)
def test_the_objective_rises_in_each_model(model):
    table = np.column_stack([X[:, 0] > 2, X[:, 1:]]) if "categorical" in repr(model) else X
    fitted = model.set_params(prior=2.0, **PLAIN).fit(table, X[:, 0] ** 2)
    assert_rises(fitted.trace_)
    assert fitted.prior_ == 2


def test_the_fit_is_the_mode_of_the_documented_posterior():
    """One column, so that each variance has a pull of 2 (1 + 2) rows."""
    x = groups([[0], [5]], 15, spread=np.repeat([0.3, 1.5], 15)[:, None])[0].round(1)

    def posterior(values):
        share, means, variances = values[0], values[1:3], values[3:]
        densities = norm.pdf(x, means, np.sqrt(variances)) * np.exp(-(0.1**2) / 24 / variances)
        prior = -3 * np.log(variances * np.mean(1 / variances)).sum()
        return np.log(densities @ [share, 1 - share]).sum() + prior

    fitted = lt.GaussianMixture(2, prior=1, tol=1e-12, random_state=0).fit(x)
    found = np.concatenate([fitted.weights_[:1], fitted.means_, fitted.covariances_], axis=None)
    assert fitted.trace_[-1] == pytest.approx(posterior(found))
    assert np.abs(scipy.optimize.approx_fprime(found, posterior, 1e-8)).max() < 1e-3


@pytest.mark.parametrize("code", ["VVV", "EEE", "VVI", "VEI", "VEE", "EVV"])
def test_units_change_nothing(code):
    model, scale = (
        lt.GaussianMixture(3, covariance_type=code, prior=1, random_state=0),
        [1e-5, 1, 1e6],
    )
    first, scaled = model.fit(X).means_, model.fit(X * scale + 100 * np.array(scale)).means_
    assert_allclose(scaled / scale - 100, first, atol=0.02)


def test_a_weight_is_a_number_of_copies():
    copies, model = np.resize([1, 3, 2], len(X)), lt.GaussianMixture(3, prior=1, tol=1e-12)
    weighted = model.fit(X, sample_weight=copies, start=Z).covariances_
    assert_allclose(model.fit(X.repeat(copies, 0), start=Z.repeat(copies)).covariances_, weighted)


@pytest.mark.parametrize("total", [1, 1e6])
def test_weights_that_are_not_whole_count_as_many_rows_as_there_are(total):
    weights = np.random.default_rng(0).uniform(0.5, 1.5, len(X))
    fits = [
        lt.GaussianMixture(3, random_state=0).fit(X, sample_weight=weights / weights.sum() * own)
        for own in (len(X), total)
    ]
    assert_allclose(fits[1].covariances_, fits[0].covariances_, rtol=1e-6)
    assert fits[1].bic(X, sample_weight=weights * total) == pytest.approx(
        fits[0].bic(X, sample_weight=weights)
    )
    assert f"{len(X)} rows" in str(lt.summary(fits[1]))


def test_a_file_and_dask_give_the_same_fit(tmp_path):
    pd.DataFrame(X, columns=list("abc")).to_csv(path := tmp_path / "rows.csv", index=False)
    model = lt.GaussianMixture(3, tol=1e-10, random_state=0)
    expected = model.fit(X).log_likelihood_
    for table in lt.scan(path), dask.array.from_array(X, (10, 3)):
        assert model.fit(table).log_likelihood_ == pytest.approx(expected, abs=1e-3)
        assert model.prior_ == 1


def test_rows_enough_get_maximum_likelihood():
    fitted = lt.GaussianMixture(3, random_state=0).fit(penguins()[MEASURES])
    assert (fitted.prior_, fitted.trace_[-1]) == (0, fitted.log_likelihood_)
    assert fitted.log_likelihood_ == pytest.approx(PENGUINS_BEST, abs=0.01)
    assert "prior" not in str(lt.summary(fitted))


def test_few_rows_keep_the_prior_and_the_summary_says_why():
    fitted = lt.GaussianMixture(3, random_state=0).fit(X)
    parts = zip(fitted.weights_, fitted.means_, fitted.covariances_, strict=True)
    density = sum(share * multivariate_normal.pdf(X, *shape) for share, *shape in parts)
    assert (fitted.prior_, fitted.log_likelihood_) == (1, pytest.approx(np.log(density).sum()))
    assert "too few rows" in " ".join(str(lt.summary(fitted)).split())


def test_a_group_on_one_rounded_value_keeps_the_prior():
    rows, z = groups([[0, 0], [9, 0]], 200)
    rows[:, 1] = np.where(z, 0, rows[:, 1].round())
    fitted = lt.GaussianMixture(2, random_state=0).fit(rows)
    assert fitted.converged_
    assert fitted.covariances_[:, 1, 1].min() > 1 / 12
    assert "almost only one value" in " ".join(str(lt.summary(fitted)).split())


@pytest.mark.filterwarnings("ignore:the model is not identified")
@pytest.mark.parametrize("code", ["full", "tied", "VEV", "VVE"])
def test_more_columns_than_rows_give_a_usable_density(code):
    rows, z = groups([[0] * 30, [3] * 30], 30)
    fitted = lt.GaussianMixture(2, covariance_type=code, random_state=0).fit(rows[::3])
    assert fitted.converged_
    assert len(set(zip(fitted.predict(rows), z, strict=True))) == 2
    assert fitted.score(rows[1::3]) > 30 * -2.5


@pytest.mark.parametrize(
    ("options", "arguments"), [({"reg_covar": 1e-6}, {}), ({}, {"start": Z}), ({"prior": None}, {})]
)
def test_no_prior_when_the_user_has_taken_charge(options, arguments):
    assert lt.GaussianMixture(3, random_state=0, **options).fit(X, **arguments).prior_ == 0


def test_known_labels_are_not_a_start():
    assert lt.GaussianMixture(3).fit(X, labels=Z).prior_ == 1


def test_a_warm_start_a_further_batch_and_a_file_keep_the_prior(tmp_path):
    model = lt.GaussianMixture(3, warm_start=True, random_state=0).fit(X)
    assert model.fit(X).n_iter_ < 5
    assert model.partial_fit(X).prior_ == 1
    model.save(tmp_path / "model.lt")
    assert lt.load(tmp_path / "model.lt").prior_ == 1


def test_items_are_smoothed_only_on_request():
    answers = pd.DataFrame({"a": list("yyynnn"), "b": list("yyynnn"), "c": list("yyynnn")})
    least = [
        lt.Mixture(2, prior=prior)
        .fit(answers, labels=[0, 0, 0, 1, 1, 1])
        .distributions_["categorical"]
        .probabilities["a"]
        .min()
        for prior in ("auto", 1)
    ]
    assert least == pytest.approx([0, 0.5 / 4], abs=1e-12)


@pytest.mark.parametrize(
    "options", [{"prior": -1}, {"prior": "weak"}, {"prior": True}, {"effort": "deep"}]
)
def test_a_bad_option_is_named(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        lt.GaussianMixture(**options).fit(X)


def test_a_transition_that_a_short_series_never_made_stays_possible():
    X, _ = groups([[0], [10], [20]], 30)
    smooth, plain = (lt.HMM(3, prior=prior, random_state=0).fit(X) for prior in ("auto", None))
    assert plain.transmat_.min() < 1e-6
    assert smooth.transmat_.min() == pytest.approx(0.25 / 30.75, rel=0.05)
    assert "the transitions" in " ".join(str(lt.summary(smooth)).split())
