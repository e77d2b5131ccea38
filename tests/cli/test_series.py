"""`--model hmm` and `--model factor`, from a file to a saved model at work."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import latentia as lt

HMM = "fit pumps.csv --model hmm --sequence pump --covariance diag"


@pytest.fixture
def pumps(run):
    rng = np.random.default_rng(0)
    worn = rng.integers(2, size=20).repeat(15)
    table = pd.DataFrame({"pump": np.repeat(["p3", "p1", "p2"], 100)})
    table["heat"] = rng.normal(60 + 10 * worn, 3).round(2)
    table["alarm"] = np.where(rng.random(300) < 0.1 + 0.6 * worn, "on", "off")
    table.loc[[7, 150], ["heat", "alarm"]] = None
    table["truth"] = np.where(worn, "worn", "sound")
    table.to_csv("pumps.csv", index=False)
    return table


@pytest.fixture
def marks(run):
    rng = np.random.default_rng(0)
    cells = rng.normal(size=(200, 2)).repeat(3, axis=1) + rng.normal(0, 0.6, (200, 6))
    table = pd.DataFrame((50 + 10 * cells).round(1), columns=list("abcdef"))
    table.loc[[4, 9], "b"] = None
    table.assign(school=["north", "south"] * 100).to_csv("marks.csv", index=False)
    return table


def test_a_chain_from_its_fit_to_its_uses(pumps, run):
    line = f"{HMM} -k 1..2 --compare truth --save m.lt -o fit.csv --report r.html --json"
    found = json.loads(run(line).stdout)
    assert (found["model"], found["n_components"], found["status"]) == ("hmm", 2, "converged")
    assert found["columns"] == {"heat": "gaussian", "alarm": "categorical"}
    assert found["adjusted_rand_index"] > 0.9
    assert "The rows in order" in Path("r.html").read_text(encoding="utf-8")

    fitted = lt.load("m.lt")
    assert run("predict m.lt pumps.csv").stdout == Path("fit.csv").read_text()
    assert (pd.read_csv("fit.csv").cluster == fitted.predict(pumps, sequences="pump")).all()
    run("impute m.lt pumps.csv -o filled.csv")
    expected = fitted.impute(pumps, sequences="pump")
    pd.testing.assert_frame_equal(pd.read_csv("filled.csv"), expected, atol=0.01)
    assert "Transitions" in run("show m.lt").stdout
    assert json.loads(run("show m.lt --json").stdout)["transmat"] == found["transmat"]


def test_labels_name_the_states(pumps, run):
    pumps.assign(truth=pumps.truth[::10]).to_csv("pumps.csv", index=False)
    assert "to worn" in run(f"{HMM} --labels truth -o fit.csv").stdout
    assert (pd.read_csv("fit.csv").cluster == pumps.truth).mean() > 0.95


def test_a_step_with_nothing_in_it_is_still_a_step(pumps, run):
    pumps[["heat", "alarm"]].to_csv("one.csv", index=False)
    found = json.loads(run("fit one.csv --model hmm -k 2 --covariance diag --json").stdout)
    expected = lt.HMM(random_state=0).fit(pumps[["heat", "alarm"]]).log_likelihood_
    assert found["n_rows"] == 300
    assert found["log_likelihood"] == pytest.approx(expected, abs=0.01)


def test_an_id_that_comes_back_is_named_with_its_row(pumps, run):
    pumps.loc[250, "pump"] = "p3"
    pumps.to_csv("pumps.csv", index=False)
    assert 'column "pump", row 251: "p3" comes back' in run(f"{HMM} -k 2", status=1).stderr


def test_factors_from_their_fit_to_their_uses(marks, run):
    line = "fit marks.csv --model factor --save m.lt -o fit.csv --report r.html --json"
    found = json.loads(run(line).stdout)
    assert (found["model"], found["n_components"], found["status"]) == ("factor", 2, "converged")
    assert list(found["ignored"]) == ["school"]
    assert "follows each factor" in Path("r.html").read_text(encoding="utf-8")

    fitted = lt.load("m.lt")
    assert run("predict m.lt marks.csv").stdout == Path("fit.csv").read_text()
    scores = pd.read_csv("fit.csv")[["factor_0", "factor_1"]]
    np.testing.assert_allclose(scores, fitted.transform(marks), atol=1e-6)
    run("impute m.lt marks.csv -o filled.csv")
    np.testing.assert_allclose(pd.read_csv("filled.csv").b, fitted.impute(marks).b, atol=0.01)
    assert "Loadings" in run("show m.lt").stdout


def test_the_noise_and_the_rotation_are_flags(marks, run):
    line = "fit marks.csv --model factor -k 2 --noise isotropic --rotation oblimin --save m.lt"
    assert "Correlations of the factors" in run(line).stdout
    assert lt.load("m.lt").noise_type == "isotropic"


def test_a_heywood_case_is_a_warning(marks, run):
    marks.assign(total=marks.a + marks.c).to_csv("marks.csv", index=False)
    assert '"total"' in run("fit marks.csv --model factor -k 2").stderr
