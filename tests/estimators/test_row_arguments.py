"""What a fit was given for each row is never dropped in silence, and a person counts once."""

import json
import re
from pathlib import Path

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy.special import xlogy
from sklearn.pipeline import make_pipeline
from typer.testing import CliRunner

import latentia as lt
from latentia.cli.app import make_app
from latentia.data import sampling
from latentia.data.batch import Batch, with_units
from latentia.data.units import Units
from latentia.definitions.catalogue import CATALOGUE

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@pytest.fixture
def rng(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return np.random.default_rng(0)


def command(line):
    return CliRunner().invoke(make_app(), line.split(), catch_exceptions=False)


def visits(rng, n=200):
    """Persons with 2 or 9 visits. A third of them rise, and most of those have many visits."""
    sizes = rng.choice([2, 9], n)
    rises = rng.random(n) < np.where(sizes == 9, 0.6, 0.1)
    person, t = np.arange(n).repeat(sizes), np.concatenate([np.arange(size) for size in sizes])
    y = 0.8 * rises[person] * t + rng.normal(size=len(t))
    return pd.DataFrame({"id": [f"P{p}" for p in person], "t": t, "y": y})


def test_a_prediction_needs_the_offset_and_the_command_can_name_it(rng):
    table = pd.DataFrame({"x": rng.normal(size=100), "size": rng.uniform(3, 5, 100)})
    y = rng.poisson(np.exp(table["size"] + table["x"] / 2))
    model = lt.RegressionMixture(1, family="poisson").fit(table[["x"]], y, offset=table["size"])
    with pytest.raises(ValueError, match="offset="):
        model.predict(table)
    assert model.predict(table, offset="size").mean() == pytest.approx(y.mean())
    model.save("m.lt")
    table.to_csv("t.csv", index=False)
    assert "--offset" in command("predict m.lt t.csv").stderr
    assert command("predict m.lt t.csv --offset size -o o.csv").exit_code == 0
    assert pd.read_csv("o.csv")["prediction"].mean() == pytest.approx(y.mean())
    assert command("predict m.lt t.csv --sequence x").exit_code == 2


def test_only_the_calls_that_depend_on_persons_need_them(rng):
    table = visits(rng)
    model = lt.RegressionMixture(2, random_state=0).fit(table, "y", groups="id")
    anonymous = table.drop(columns="id")
    assert model.score(anonymous) == model.score(table)
    for call in (model.bic, model.sample, lambda X: lt.standard_errors(model, X)):
        with pytest.raises(ValueError, match='groups= from the column "id"'):
            call(anonymous)
    for name in ("groups", "y", "labels"):
        with pytest.raises(TypeError, match=f"{name} means nothing"):
            model.predict(table, **{name: "id"})
    with pytest.raises(TypeError, match="lengths"):
        model.bic(table, lengths=[len(table)])


def test_each_censored_column_is_needed_again(rng):
    lives = pd.DataFrame(50 * rng.weibull(2, (200, 2)), columns=["a", "b"])
    masks = {name: lives[name] > 40 for name in lives}
    model = lt.Mixture(1, families="weibull").fit(lives.clip(upper=40), censored=masks)
    with pytest.raises(ValueError, match='censored= for "b"'):
        model.score(lives, censored={"a": masks["a"]})
    assert model.score(lives.clip(upper=40), censored=lives > 40) == model.log_likelihood_ / 200
    assert model.score(lives, censored=False) == model.score(lives, censored=lives < 0)


def test_a_series_needs_its_sequences_or_lengths_and_forecasts_them_all(rng):
    table = pd.DataFrame({"a": rng.normal(size=100).cumsum(), "id": np.arange(5).repeat(20)})
    table["w"] = 1 * (table["id"] != 2)
    model = lt.HMM(2, random_state=0).fit(table, sequences="id", sample_weight="w")
    with pytest.raises(ValueError, match=r"sequences=.*lengths="):
        model.predict(table[["a"]])
    third = model.forecast(table[["a"]][40:60], lengths=[20]).probabilities
    np.testing.assert_allclose(model.forecast(table).probabilities[2:3], third)
    model.save("m.lt")
    table[["a"]].to_csv("t.csv", index=False)
    assert "--sequence none" in command("predict m.lt t.csv").stderr
    assert command("predict m.lt t.csv --sequence none").exit_code == 0


def test_classes_are_judged_by_persons(rng):
    table = visits(rng)
    chosen = lt.select(
        lt.RegressionMixture(random_state=0), table, "y", groups="id", grid={"n_components": [2]}
    )
    model, row = chosen.best, chosen.table[0]
    q = model.posterior(table, "y")[~table["id"].duplicated()]
    entropy = 1 + xlogy(q, q).sum() / len(q) / np.log(2)
    assert (row["entropy"], lt.diagnose(model, table).entropy) == pytest.approx((entropy, entropy))
    assert row["smallest_class"] == pytest.approx(np.bincount(q.argmax(axis=1)).min() / len(q))
    penalty = -2 * np.log(q.max(axis=1)).sum()
    assert row["icl"] - row["bic"] == pytest.approx(penalty)
    assert model.icl(table) - model.bic(table) == pytest.approx(penalty)
    model.save("m.lt")
    summary = str(lt.summary(lt.load("m.lt")))
    assert re.search(
        rf"persons.*\n +0 +{model.weights_[0]:.0%} +{model.weights_[0] * 200:.0f} ", summary
    )
    assert f"Entropy is {entropy:.2f}" in summary


@pytest.mark.parametrize(("prefix", "is_shown"), [("P", True), ("Ann Lee ", False)])
def test_the_report_lists_uncertain_persons_once_each_and_keeps_names_out(rng, prefix, is_shown):
    table = visits(rng).sample(frac=1, random_state=0)
    table["id"] = table["id"].str.replace("P", prefix)
    model = lt.RegressionMixture(2, random_state=0).fit(table, "y", groups="id")
    lt.write_report(model, table, path="r.html")
    doubts = (
        pd.Series(model.posterior(table, "y").max(axis=1), table["id"]).groupby(level=0).first()
    )
    listed = re.findall(rf">({prefix}\d+)<", Path("r.html").read_text())
    assert listed == (list(doubts.nsmallest(8).index) if is_shown else [])


def test_a_sample_has_whole_persons_and_enough_of_them(rng):
    sizes = rng.integers(200, 400, 500)
    codes = np.arange(500).repeat(sizes)
    rows = with_units(
        Batch(np.zeros((len(codes), 1))), Units.from_codes(codes, are_sequences=False)
    )
    drawn = sampling.sample(rows, 1600, rng)
    assert drawn.units.count == 100
    np.testing.assert_array_equal(drawn.units.sizes, sizes[drawn.units.first(drawn.groups)])
    assert len(sampling.sample(rows, 1600, rng, max_rows=3000)) < 3400


@pytest.mark.parametrize("is_started", [False, True])
def test_persons_with_many_rows_keep_their_classes(rng, is_started):
    person, x = np.arange(30).repeat(700), rng.normal(size=(21_000, 1))
    slopes = np.where(np.arange(30) % 2, 1.5, -1.5) + rng.normal(0, 0.3, 30)
    y = slopes[person] * x[:, 0] + rng.normal(size=30)[person] + rng.normal(0, 0.5, len(x))
    model = lt.RegressionMixture(2, random_effects=["intercept", 0], random_state=0)
    model.fit(x, y, groups=person, start=person % 2 if is_started else None)
    assert model.weights_ == pytest.approx([0.5, 0.5], abs=0.01)


def test_a_regression_with_no_predictor_is_the_one_way_model(rng):
    """With equal sizes, maximum likelihood has a closed form."""
    y = rng.normal(5, 2, (40, 1)) + rng.normal(size=(40, 6))
    table = pd.DataFrame({"y": y.ravel(), "id": np.arange(240) // 6})
    within = y.var(axis=1, ddof=1).mean()
    model = lt.RegressionMixture(1, random_effects=["intercept"])
    for X, target, groups in ((table, "y", "id"), (table[[]], table["y"], table["id"])):
        model.fit(X, target, groups=groups).save("m.lt")
        found = model.intercept_[0], model.scale_[0] ** 2, model.random_covariance_.item()
        assert found == pytest.approx(
            (y.mean(), within, y.mean(axis=1).var() - within / 6), rel=1e-3
        )
    assert lt.load("m.lt").predict(table) == pytest.approx(y.mean())
    table.to_csv("t.csv", index=False)
    flags = "--target y --person id --random-effects intercept -k 1 --standard-errors"
    done = command(
        f"fit t.csv --model regression {flags} --save c.lt --report r.html -o o.csv --json"
    )
    assert json.loads(done.stdout)["log_likelihood"] == pytest.approx(
        model.log_likelihood_, abs=1e-3
    )
    assert command("predict c.lt t.csv").exit_code == 0


def test_a_switching_variance_needs_no_predictor(rng):
    table = pd.DataFrame({"y": rng.normal(0, np.tile(np.repeat([1.0, 5.0], [70, 30]), 8))})
    model = lt.SwitchingRegression(2, random_state=0).fit(table, "y")
    assert model.scale_ == pytest.approx([1, 5], rel=0.15)
    table.to_csv("t.csv", index=False)
    assert "2 states" in command("fit t.csv --model switching --target y --report r.html").stdout


@pytest.mark.parametrize(
    "name", [name for name in CATALOGUE if hasattr(getattr(lt, name), "transform")]
)
def test_whatever_transforms_is_a_step_of_a_pipeline(rng, name):
    X = pd.DataFrame(1.0 * (rng.normal(size=(200, 1)) + rng.normal(size=(200, 5)) > 0)).add_prefix(
        "q"
    )
    pipeline = make_pipeline(getattr(lt, name)(random_state=0)).set_output(transform="pandas")
    result = pipeline.fit_transform(X.set_index(X.index + 7))
    assert list(result) == list(pipeline.get_feature_names_out())
    np.testing.assert_array_equal(result, pipeline.transform(X))
    assert result.index[0] == 7


def test_fit_transform_keeps_the_sequences_and_hides_the_labels(rng):
    X = rng.normal(size=(60, 2))
    space = lt.StateSpace(random_state=0)
    np.testing.assert_array_equal(
        space.fit_transform(X, lengths=[20, 40]), space.transform(X, lengths=[20, 40])
    )
    mixture = lt.Mixture(2, random_state=0)
    np.testing.assert_array_equal(
        mixture.fit_transform(X, labels=np.arange(60) % 2), mixture.predict_proba(X)
    )


@pytest.mark.parametrize("backend", [pd.DataFrame, pl.DataFrame, pa.table])
@pytest.mark.parametrize("names", [["place"], ["place", "age"], ["age", "place"]])
def test_impute_keeps_a_column_of_lists(rng, backend, names):
    cells = rng.normal(size=(50, 3))
    columns = {"place": [None, *cells[1:, :2].tolist()], "age": [*cells[:-1, 2].tolist(), None]}
    table = backend({name: columns[name] for name in names})
    filled = lt.Mixture(1, covariance_type="diag").fit(table).impute(table)
    assert type(filled) is type(table)
    result = nw.from_native(filled).to_dict(as_series=False)
    assert list(result) == names
    np.testing.assert_allclose(
        result["place"], [cells[1:, :2].mean(axis=0), *cells[1:, :2]], atol=1e-3
    )
    if "age" in names:
        np.testing.assert_allclose(result["age"], [*cells[:-1, 2], cells[:-1, 2].mean()], atol=1e-3)
