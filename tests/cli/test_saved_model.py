"""`predict`, `impute` and `show`, on a model from `fit --save`."""

import io
import json
from pathlib import Path

import pandas as pd
import pytest
from support import MEASURES, penguins


@pytest.fixture
def fitted(run):
    line = "fit penguins.csv -k 3 --covariance full --save m.lt -o fit.csv --json"
    return json.loads(run(line).stdout)


def test_predict_agrees_with_the_fit(fitted, run):
    run("predict m.lt penguins.csv -o new.csv")
    printed = run("predict m.lt penguins.csv").stdout
    assert printed == Path("new.csv").read_text() == Path("fit.csv").read_text()


def test_predict_matches_names_and_levels_whatever_their_case_and_order(fitted, run):
    table = pd.read_csv("penguins.csv").iloc[:, ::-1]
    table.assign(sex=table.sex.str.upper()).rename(columns=str.title).to_csv("t.csv", index=False)
    result = run("predict m.lt t.csv")
    assert pd.read_csv(io.StringIO(result.stdout)).cluster.equals(pd.read_csv("fit.csv").cluster)
    assert "warning" not in result.stderr


def test_predict_takes_one_row_and_warns_of_a_new_level(fitted, run):
    penguins()[:1].assign(island="Atlantis").to_csv("t.csv", index=False)
    result = run("predict m.lt t.csv")
    assert len(result.stdout.splitlines()) == 2
    assert "Atlantis" in result.stderr


def test_predict_names_a_column_that_it_lacks(fitted, run):
    penguins().drop(columns="sex").to_csv("t.csv", index=False)
    assert 'lacks "sex"' in run("predict m.lt t.csv", status=1).stderr


def test_impute_fills_the_missing_cells_and_nothing_else(fitted, run):
    run("impute m.lt penguins.csv -o filled.csv")
    before, after = (pd.read_csv(name, dtype=str) for name in ("penguins.csv", "filled.csv"))
    assert after.notna().all(axis=None)
    pd.testing.assert_frame_equal(after.where(before.notna()), before)
    assert 3000 < float(after.body_mass_g[3]) < 4500


def test_show_repeats_the_fit(fitted, run):
    shown = json.loads(run("show m.lt --json").stdout)
    assert shown == {key: fitted[key] for key in shown}
    assert {"columns", "ignored", "log_likelihood", "bic", "weights"} <= set(shown)
    assert "Mixture of 3 groups" in run("show m.lt").stdout


def test_saved_kmeans_predicts_its_own_groups(run):
    penguins()[MEASURES].to_csv("t.csv", index=False)
    run("fit t.csv --model kmeans -k 3 --save m.lt -o fit.csv")
    assert run("predict m.lt t.csv").stdout == Path("fit.csv").read_text()


def test_the_model_is_never_replaced(fitted, run):
    Path("m.lt").rename("model")
    assert "would replace" in run("predict model penguins.csv -o model", status=1).stderr


def test_a_table_is_no_model(run):
    assert "penguins.csv" in run("show penguins.csv", status=1).stderr
