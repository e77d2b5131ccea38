"""`lt.Mixture(covariates=...)`."""

import functools

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import log_softmax, logsumexp, softmax
from sklearn.linear_model import LogisticRegression
from support import assert_rises

import latentia as lt

pytestmark = pytest.mark.filterwarnings("error")

COVARIATES = ["age", "town"]
COEF = np.array([[0, 0], [0.08, -1.0], [-0.05, 0.7]])
INTERCEPT = np.array([0, -3.4, 0.6])


@functools.cache
def people(n=900):
    """Three groups in `x`, whose odds depend on age and town; and each row's group."""
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"age": rng.normal(40, 10, n), "town": rng.choice(["ash", "elm"], n)})
    z = (terms(frame) @ COEF.T + INTERCEPT + rng.gumbel(size=(n, 3))).argmax(axis=1)
    return frame.assign(x=4.0 * z + rng.normal(size=n)), z


def terms(frame):
    return np.column_stack([frame["age"], frame["town"] == "elm"])


def model(k=3, covariates=COVARIATES, **options):
    return lt.Mixture(k, covariates=covariates, random_state=0, **options)


@functools.cache
def fit():
    return model().fit(people()[0])


def test_the_search_finds_the_odds_and_does_not_model_the_covariates():
    fitted = fit()
    assert fitted.covariate_names_ == ["age", "town = elm"]
    assert fitted.families_ == {"x": "gaussian"}
    assert fitted.n_parameters_ == 6 + 6
    errors = lt.standard_errors(fitted, people()[0])["covariate_coef_"]
    assert (np.abs(fitted.covariate_coef_ - COEF) <= 3 * errors).all()
    assert not fitted.covariate_coef_[0].any()
    assert_rises(fitted.trace_)


def test_the_logit_is_fitted_in_one_step_with_the_rest():
    frame, z = people()
    fitted = model(tol=1e-13).fit(frame, start=z)
    odds = terms(frame) @ fitted.covariate_coef_.T + fitted.covariate_intercept_
    means, covariances = fitted.distributions_["gaussian"]
    joint = stats.norm.logpdf(frame[["x"]], means.ravel(), np.sqrt(covariances.ravel()))
    joint += log_softmax(odds, axis=1)
    posterior, chances = softmax(joint, axis=1), softmax(odds, axis=1)
    assert fitted.log_likelihood_ == pytest.approx(logsumexp(joint, axis=1).sum())
    np.testing.assert_allclose(fitted.predict_proba(frame), posterior, atol=1e-9)
    np.testing.assert_allclose(terms(frame).T @ (posterior - chances), 0, atol=1e-2)
    np.testing.assert_allclose(fitted.weights_, chances.mean(axis=0), atol=1e-6)
    np.testing.assert_allclose(fitted.predict_proba(frame.assign(x=np.nan)), chances)


def test_with_every_label_known_it_is_a_multinomial_logit():
    frame, z = people()
    peer = LogisticRegression(C=1e12, tol=1e-10, solver="newton-cg").fit(terms(frame), z).coef_
    np.testing.assert_allclose(model().fit(frame, labels=z).covariate_coef_, peer - peer[0], 1e-3)


def test_the_summary_gives_odds_ratios():
    ratio = np.exp(fit().covariate_coef_[1, 1])
    text = str(lt.summary(fit())).partition("Odds ratios")[2]
    line = next(line for line in text.splitlines() if "town = elm" in line)
    assert float(line.split()[3]) == pytest.approx(ratio, 0.01)
    text = str(lt.summary(fit(), lt.standard_errors(fit(), people()[0])))
    assert "In brackets, 95% intervals" in text
    assert "log odds ratio of age" in text


@pytest.mark.parametrize("age", ["age", 0, [0], ("age",), pd.Index(["age"]), np.array([0])])
def test_covariates_may_be_named_in_any_way(age):
    frame, z = people()
    assert model(covariates=age).fit(frame[["age", "x"]], start=z).covariate_names_ == ["age"]


def test_a_covariate_of_codes_is_a_category_if_the_user_says_so():
    frame, z = people()
    coded = frame.assign(town=np.where(frame["town"] == "elm", 7, 2))
    fitted = model(families={"town": "categorical"}).fit(coded, start=z)
    assert fitted.covariate_names_ == ["age", "town = 7"]
    assert fitted.log_likelihood_ == pytest.approx(fit().log_likelihood_, abs=0.01)


def test_weights_count_as_copies():
    frame, z = people()
    copies = np.arange(len(z)) % 3
    weighted = model().fit(frame, sample_weight=copies, start=z)
    repeated = model().fit(frame.loc[frame.index.repeat(copies)], start=z.repeat(copies))
    np.testing.assert_allclose(weighted.covariate_coef_, repeated.covariate_coef_, atol=1e-6)


def test_select_finds_the_number_of_groups():
    chosen = lt.select(model(n_init=1), people()[0], grid={"n_components": range(1, 5)})
    assert chosen.best.n_components == 3


def test_a_collinear_covariate_is_named():
    frame, z = people()
    with pytest.warns(UserWarning, match='"months".*collinear'):
        fitted = model(3, [*COVARIATES, "months"]).fit(frame.assign(months=12 * frame.age), start=z)
    assert fitted.log_likelihood_ == pytest.approx(fit().log_likelihood_, abs=0.01)


def test_separation_is_named_and_ends_with_finite_numbers():
    frame = people()[0]
    frame = frame.assign(x=frame["x"] + 50 * (frame["age"] > 45))
    with pytest.warns(UserWarning, match='perfect separation.*"age"'):
        fitted = model(2, n_init=1).fit(frame)
    assert np.isfinite(fitted.covariate_coef_).all()
    with pytest.warns(UserWarning, match="no standard error"):
        errors = lt.standard_errors(fitted, frame)
    assert np.isnan(errors["covariate_coef_"][1, 0])
    assert np.isfinite(errors["distributions_"]["gaussian"].means).all()


def test_online_em_reaches_the_same_fit():
    frame, z = people(6000)
    whole = model().fit(frame, start=z)
    stepped = model().partial_fit(frame[:500], start=z[:500])
    for first in range(500, len(z), 500):
        stepped.partial_fit(frame[first : first + 500])
    for fitted in (model(solver="online").fit(frame, start=z), stepped):
        assert fitted.score(frame) == pytest.approx(whole.score(frame), abs=1e-3)
        np.testing.assert_allclose(fitted.covariate_coef_, whole.covariate_coef_, 0.2)


def test_a_saved_fit_predicts_the_same_and_goes_on_learning(tmp_path):
    frame = people()[0]
    fit().save(tmp_path / "model")
    loaded = lt.load(tmp_path / "model")
    np.testing.assert_array_equal(loaded.predict_proba(frame), fit().predict_proba(frame))
    assert loaded.partial_fit(frame).score(frame) == pytest.approx(fit().score(frame), abs=1e-3)


def test_what_covariates_cannot_do():
    frame = people()[0]
    with pytest.raises(ValueError, match='did you mean "age"'):
        model(2, ["aeg"]).fit(frame)
    with pytest.raises(ValueError, match='"town" is a covariate'):
        model().fit(frame, labels="town")
    with pytest.raises(ValueError, match="none is left"):
        model(2, list(frame)).fit(frame)
    with pytest.raises(ValueError, match=r'"age", row 0.*missing'):
        model().fit(frame.assign(age=frame["age"].shift()))
    with pytest.raises(ValueError, match="cannot make up rows"):
        fit().sample()
