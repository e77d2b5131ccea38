"""Regressions, covariates and standard errors on the command line."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import latentia as lt

LINES = "fit trial.csv --model regression --target response --columns dose,arm"
ODDS = "fit trial.csv -k 2 --covariance full --columns marker --covariates dose,arm"


@pytest.fixture
def trial(run):
    """Two kinds of patient, who respond to a dose in opposite ways. It is in trial.csv too."""
    rng, n = np.random.default_rng(0), 300
    frame = pd.DataFrame({"dose": rng.normal(size=n), "arm": rng.choice(["new", "old"], n)})
    z = rng.random(n) < expit(frame["dose"] / 2 - 0.7)
    link = np.where(z, 1.5 - frame["dose"], frame["dose"]) + 0.5 * (frame["arm"] == "old")
    frame["response"] = link + 0.3 * rng.normal(size=n)
    frame["visits"] = rng.poisson(np.exp(link))
    frame["tries"] = rng.integers(10, 30, n)
    frame["hits"] = rng.binomial(frame["tries"], expit(link))
    frame["marker"] = 4 * z + rng.normal(size=n)
    frame.to_csv("trial.csv", index=False)
    return frame


def test_a_regression_and_its_errors_are_those_of_the_library(run, trial):
    found = json.loads(run(f"{LINES} -k 1..2 --standard-errors --json").stdout)
    X, y = trial[["dose", "arm"]], trial["response"]
    fitted = lt.RegressionMixture(n_init=2, random_state=0).fit(X, y)
    assert (found["model"], found["n_components"]) == ("regression", 2)
    assert found["columns"] == {"dose": "predictor", "arm": "predictor", "response": "gaussian"}
    assert found["term_names"] == ["dose", "arm = old"]
    for name, errors in lt.standard_errors(fitted, X, y).items():
        np.testing.assert_allclose(found[name[:-1]], getattr(fitted, name), atol=1e-3)
        np.testing.assert_allclose(found["standard_errors"][name[:-1]], errors, 1e-3)
    checkpoint = {
        "log_likelihood",
        "n_parameters",
        "aic",
        "bic",
        "icl",
        "entropy",
        "smallest_class",
    }
    assert found["selection"][0].keys() >= checkpoint | {"n_starts", "n_agreeing"}


@pytest.mark.parametrize(
    ("target", "flags", "family"),
    [("visits", "--family visits=poisson", "poisson"), ("hits", "--trials tries", "binomial")],
)
def test_counts_as_targets(run, trial, target, flags, family):
    line = LINES.replace("response", target)
    found = json.loads(run(f"{line} {flags} -k 2 --standard-errors --json").stdout)
    assert found["columns"][target] == family
    gaps = np.abs(np.subtract(found["coef"], [[1, 0.5], [-1, 0.5]]))
    assert (gaps < 4 * np.array(found["standard_errors"]["coef"])).all()


def test_a_saved_regression_predicts_with_or_without_its_target(run, trial):
    run(f"{LINES} -k 2 --save model --output fitted.csv")
    trial.drop(columns="response").to_csv("new.csv", index=False)
    run("predict model new.csv --output predicted.csv")
    fitted, predicted = pd.read_csv("fitted.csv"), pd.read_csv("predicted.csv")
    assert list(fitted)[-3:] == ["cluster", "probability", "prediction"]
    assert "cluster" not in predicted
    np.testing.assert_allclose(predicted["prediction"], fitted["prediction"])


def test_the_text_and_the_report_show_intervals(run, trial):
    text = run(f"{LINES} -k 2 --standard-errors --report page.html").stdout
    page = Path("page.html").read_text(encoding="utf-8")
    for words in ("Regressions", "Standard errors", "coefficient of arm = old", "95% interval"):
        assert words in text
        assert words in page


def test_covariates_as_json_and_in_the_report(run, trial):
    found = json.loads(run(f"{ODDS} --standard-errors --json --report page.html").stdout)
    assert found["covariate_names"] == ["dose", "arm = old"]
    errors = np.array(found["standard_errors"]["covariate_coef"])
    assert (np.abs(np.subtract(found["covariate_coef"], [[0, 0], [0.5, 0]])) <= 3 * errors).all()
    page = Path("page.html").read_text(encoding="utf-8")
    assert "Odds ratios" in page
    assert "log odds ratio of dose" in page


def test_a_missing_error_is_null_with_its_reason(run, trial):
    trial.assign(twice=2 * trial["dose"]).to_csv("trial.csv", index=False)
    line = f"{LINES},twice -k 1 --standard-errors"
    found = json.loads(run(f"{line} --json").stdout)
    assert found["standard_errors"]["coef"][0][2] is None
    assert any(
        "no standard error" in warning and "twice" in warning for warning in found["warnings"]
    )
    assert "collinear with earlier predictors" in run(line).stdout


@pytest.mark.parametrize(
    "model", ["hmm -k 2 --covariance diag --ignore dose,response", "factor -k 1"]
)
def test_other_models_have_errors_too(run, trial, model):
    line = f"fit trial.csv --columns dose,response,marker --standard-errors --model {model}"
    assert "95% interval" in run(line).stdout


@pytest.mark.parametrize(
    ("flags", "status", "message"),
    [
        ("--model regression", 2, "--target"),
        ("--target response", 2, "does not take it"),
        ("--model regression --target reponse", 2, '"response"'),
        ("--model regression --target arm", 1, "as 0 and 1"),
        ("--model regression --target response --family response=poisson", 1, "not a count"),
        ("--model regression --target response --covariates dose", 2, "does not take it"),
        ("--covariates does", 2, '"dose"'),
        ("--model kmeans --standard-errors", 2, "does not take it"),
    ],
)
def test_mistakes_are_explained(run, trial, flags, status, message):
    assert message in run(f"fit trial.csv -k 2 {flags}", status=status).stderr


@pytest.mark.parametrize("line", [f"{LINES} -k 2", ODDS])
@pytest.mark.parametrize("is_streamed", [False, True])
def test_rows_that_lack_a_predictor_are_left_out_and_counted(run, trial, stream, line, is_streamed):
    incomplete = trial.copy()
    incomplete.loc[[3, *range(100, 290)], "dose"], incomplete.loc[[3, 7], "arm"] = None, None
    incomplete.dropna().to_csv("trial.csv", index=False)
    clean = json.loads(run(f"{line} --json --output clean.csv").stdout)
    incomplete.to_csv("trial.csv", index=False)
    if is_streamed:
        stream(4000)
    found = json.loads(run(f"{line} --json --output fit.csv --save model --report r.html").stdout)
    assert found["log_likelihood"] == pytest.approx(clean["log_likelihood"], abs=0.01)
    assert found["n_rows"] == 108
    assert "192 of 300 rows are left out" in found["warnings"][0]
    assert '"dose" in 191, "arm" in 2' in found["warnings"][0]
    written = pd.read_csv("fit.csv")
    assert written["cluster"].isna().tolist() == incomplete.isna().any(axis=1).tolist()
    assert written["cluster"].dropna().tolist() == pd.read_csv("clean.csv")["cluster"].tolist()
    assert "empty predictor" in run("predict model trial.csv --output again.csv").stderr
    assert Path("again.csv").read_text() == Path("fit.csv").read_text()


def test_a_row_with_no_target_gets_a_prediction_and_no_group(run, trial):
    trial.loc[[0, 5], "response"] = None
    trial.to_csv("trial.csv", index=False)
    found = json.loads(run(f"{LINES} -k 2 --json --output fit.csv --compare tries").stdout)
    written = pd.read_csv("fit.csv")
    assert found["n_rows"] == 298
    assert written.index[written["cluster"].isna()].tolist() == [0, 5]
    assert written["prediction"].notna().all()


@pytest.mark.parametrize("is_streamed", [False, True])
def test_a_table_with_no_complete_row_names_the_columns(run, trial, stream, is_streamed):
    trial.loc[:150, "dose"], trial.loc[150:, "arm"] = None, None
    trial.to_csv("trial.csv", index=False)
    if is_streamed:
        stream(4000)
    assert '"dose" in 151, "arm" in 150' in run(LINES, status=1).stderr


def test_with_no_sizes_the_command_counts_groups_and_names_the_alternatives(run):
    rng = np.random.default_rng(0)
    kind = rng.integers(3, size=900)
    boxes = rng.random((900, 2)) + 1.4 * np.eye(3)[kind, :2]
    pd.DataFrame(boxes, columns=["a", "b"]).assign(spend=np.exp(rng.normal(3, 1, 900))).to_csv(
        "t.csv", index=False
    )
    chosen, by_bic = (
        json.loads(run(f"fit t.csv --json {flags}").stdout) for flags in ("", "--criterion BIC")
    )
    assert (chosen["criterion"], chosen["n_components"], chosen["columns"]["spend"]) == (
        "groups",
        3,
        "amount",
    )
    assert chosen["advice"].startswith(
        "The 3 groups are well apart. For a coarser answer, pass -k 2; for a finer"
    )
    assert by_bic["criterion"] == "bic"
    assert len(by_bic["selection"]) == 9 * 14 > 2 * len(chosen["selection"])
    assert (
        json.loads(run("fit t.csv -k 2 --family spend=gaussian --json").stdout)["columns"]["spend"]
        == "gaussian"
    )
