"""Each flag reaches its model: the command gives the library's fit, and every output works."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scale.cases import table

import latentia as lt

LINE = "--target y --columns a"
CASES = {
    "persons": (
        f"regression {LINE} -k 2 --person run --random-effects intercept --shared-variance",
        lt.RegressionMixture(2, random_effects=["intercept"], shared_variance=True),
        ["a"],
        {"y": "y", "groups": "run"},
    ),
    "zeros": (
        "regression --target w --columns a,c -k 1 --family w=zero_inflated_poisson "
        "--zero-covariates c --offset t",
        lt.RegressionMixture(1, family="zero_inflated_poisson", zero_covariates=["c"]),
        ["a", "c"],
        {"y": "w", "offset": "t"},
    ),
    "switching": (
        "switching --target y --columns a,c -k 2 --shared c --initial stationary",
        lt.SwitchingRegression(2, shared=["c"], initial="stationary"),
        ["a", "c"],
        {"y": "y"},
    ),
    "transitions": (
        "hmm --columns p,q,r -k 2 --covariates t --sequence run",
        lt.HMM(2, families="categorical", covariates=["t"]),
        ["p", "q", "r", "t"],
        {"sequences": "run"},
    ),
    "parts": (
        "hmm --columns a,b -k 2 --n-mix 2 --covariance tied",
        lt.HMM(2, n_mix=2, covariance_type="tied"),
        ["a", "b"],
        {},
    ),
    "space": (
        "statespace --columns b,y -k 1 --noise full --initial diffuse",
        lt.StateSpace(1, noise_type="full", initial="diffuse"),
        ["b", "y"],
        {},
    ),
    "bayesian": ("bayesian --columns a,b,c -k 6", lt.BayesianGaussianMixture(6), list("abc"), {}),
    "analysers": (
        "factormixture --columns a,b,c,y -k 3 --factors 1",
        lt.FactorMixture(3),
        list("abcy"),
        {},
    ),
    "items": (
        "items --columns p,q,r --equal-slopes",
        lt.ItemResponse(equal_slopes=True),
        list("pqr"),
        {},
    ),
    "times": (
        "mixture --columns t -k 1 --family t=lognormal --censored p",
        lt.Mixture(1, families="lognormal"),
        ["t"],
        {"censored": "p"},
    ),
}


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(("flags", "model", "columns", "arguments"), CASES.values(), ids=CASES)
def test_the_command_gives_the_librarys_fit(run, flags, model, columns, arguments):
    (frame := table()).to_csv("rows.csv", index=False)
    outputs = "--save m.lt --output out.csv --report page.html --json"
    found = json.loads(run(f"fit rows.csv --model {flags} {outputs}").stdout)
    model.set_params(random_state=0).fit(frame[[*columns, *arguments.values()]], **arguments)
    assert found["log_likelihood"] == pytest.approx(model.log_likelihood_, abs=0.05)
    assert found["n_parameters"] == model.n_parameters_
    assert "<img" in Path("page.html").read_text()
    assert run("show m.lt").stdout
    run("predict m.lt rows.csv --output again.csv")
    pd.testing.assert_frame_equal(pd.read_csv("again.csv"), pd.read_csv("out.csv"))


def test_a_streamed_file_needs_each_persons_rows_together(run, stream):
    line = f"--model regression {LINE} -k 2 --person run --json"
    table().to_csv("rows.csv", index=False)
    table().sample(frac=1, random_state=0).to_csv("shuffled.csv", index=False)
    whole = json.loads(run(f"fit shuffled.csv {line}").stdout)
    stream()
    np.testing.assert_allclose(
        json.loads(run(f"fit rows.csv {line}").stdout)["coef"], whole["coef"], atol=0.01
    )
    assert "sort" in run(f"fit shuffled.csv {line}", status=1).stderr


def test_a_pattern_by_its_flags(run):
    flags = "--model factor --pattern size=Body_Mass_g,flipper_length_mm "
    flags += "--pattern size=bill_length_mm,bill_depth_mm"
    for _ in range(2):
        text = run(f"fit penguins.csv {flags} --diagnose -o out.csv").stdout
    assert "SRMR" in text
    assert "not in --pattern" in text
    assert pd.read_csv("out.csv")[["size_factor_score", "body_mass_g"]].corr().iloc[0, 1] > 0.8
    assert "NAME=A,B" in run("fit penguins.csv --model factor --pattern size", status=2).stderr
