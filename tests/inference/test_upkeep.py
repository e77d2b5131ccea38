"""A model in use: refits, drift, stability, anomaly scores and pipelines."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from typer.testing import CliRunner

import latentia as lt
from latentia.cli.app import make_app

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
NUMBERS = ["a", "b", "c"]


def month(seed, shares=(0.5, 0.3, 0.2), n=900):
    """Three groups in runs of five rows, with heavier tails than the models assume."""
    rng = np.random.default_rng(seed)
    kind = rng.choice(3, n // 5, p=shares).repeat(5)
    table = pd.DataFrame(20 + 9 * np.eye(3)[kind] + rng.standard_t(8, (n, 3)), columns=NUMBERS)
    return table.assign(
        spend=rng.lognormal(2 + kind, 1) * (rng.random(n) < 0.7),
        plan=np.where(kind > 0, "x", "y"),
        y=30 * kind + table["a"] + rng.normal(size=n),
        person=np.arange(n) // 5,
    )


MIXED = [*NUMBERS, "spend", "plan"]
CASES = {
    "k-means": (lt.KMeans(3), NUMBERS, {}),
    "Gaussian": (lt.GaussianMixture(3, covariance_type="diag"), NUMBERS, {}),
    "mixed": (lt.Mixture(3), MIXED, {}),
    "outliers": (lt.Mixture(3, outliers=True), MIXED, {}),
    "Bayesian": (lt.BayesianGaussianMixture(5), NUMBERS, {}),
    "factors": (lt.FactorMixture(3, n_factors=1), NUMBERS, {}),
    "chain": (lt.HMM(3), MIXED, {}),
    "chain of mixtures": (lt.HMM(3, n_mix=2), NUMBERS, {}),
    "regression": (lt.RegressionMixture(3), ["a", "y", "person"], {"y": "y", "groups": "person"}),
    "switching": (lt.SwitchingRegression(3), ["a", "y"], {"y": "y"}),
}


@pytest.fixture(scope="module", params=CASES)
def case(request):
    model, columns, per_row = CASES[request.param]
    return (
        clone(model).set_params(random_state=0).fit(month(0)[columns], **per_row),
        columns,
        per_row,
    )


def groups_of(model, X, per_row):
    return model.assign(X, **per_row) if per_row else model.predict(X)


def test_a_refit_keeps_each_groups_number_and_takes_new_levels(case):
    old, columns, per_row = case
    june = month(1, (0.15, 0.3, 0.55))
    june.loc[:3, "plan"] = "new"
    new = clone(old).fit(june, start=old)  # it picks its own columns, and recalls its row arguments
    assert new.status_ == "converged"
    assert list(new.feature_names_in_) == list(old.feature_names_in_)
    assert np.mean(groups_of(new, june, per_row) == groups_of(old, june, per_row)) > 0.95
    assert ("plan = new" in str(lt.summary(new))) == ("plan" in columns)


def test_a_refit_can_leave_a_probability_of_zero():
    old = lt.Mixture(3, prior=None, random_state=0).fit(month(0)[MIXED])
    june = month(1)[MIXED]
    before = old.predict(june)
    june.loc[::5, "plan"] = "x"
    assert np.mean(clone(old).fit(june, start=old).predict(june) == before) > 0.99


def test_a_refit_keeps_names_and_merged_groups_and_needs_the_same_model():
    may, june = month(0)[NUMBERS], month(1)[NUMBERS]
    merged = lt.merge(lt.GaussianMixture(5, random_state=0).fit(may), may, n_groups=3)
    assert (
        np.mean(clone(merged).fit(june, start=merged).predict(june) == merged.predict(june)) > 0.98
    )
    named = lt.GaussianMixture(3).fit(may, labels=np.array(NUMBERS)[may.to_numpy().argmax(axis=1)])
    assert list(lt.GaussianMixture(3).fit(june, start=named).classes_) == NUMBERS
    with pytest.raises(ValueError, match="GaussianMixture with n_components=3"):
        lt.GaussianMixture(4).fit(june, start=named)


@pytest.mark.parametrize("n", [100, 20_000])
def test_drift_is_quiet_on_tables_like_the_fitted_one(case, n):
    model, columns, per_row = case
    is_blind = not isinstance(model, lt.HMM | lt.SwitchingRegression) and "groups" not in per_row
    alarms = 0
    for seed in range(1, 13 if n == 100 else 3):
        # A model of independent rows gets one row of each run.
        table = month(seed, n=5 * n)[::5] if is_blind else month(seed, n=n)
        found = lt.drift(model, table[columns], **per_row)
        alarms += (
            any("of the rows, where" not in finding for finding in found.findings)
            if is_blind
            else found.has_changed
        )
    assert alarms <= (n == 100)


def test_drift_names_the_column_that_moved_and_sees_new_shares(case):
    model, columns, per_row = case
    table, name = month(1), "y" if per_row else "b"
    for moved in (table[name] + 1.5, table[name] * 100):
        found = lt.drift(model, table.assign(**{name: moved})[columns], **per_row)
        assert found.columns["column"][0].as_py() == name
        assert f'"{name}"' in found.findings[0]
    found = lt.drift(model, month(2, (0.15, 0.3, 0.55))[columns], **per_row)
    assert_allclose(np.sort(found.shares)[-3:], [0.15, 0.3, 0.55], atol=0.08)
    assert "where it had" in str(lt.summary(found))


def test_drift_notices_new_levels_and_empty_cells_and_streams():
    model, table = lt.Mixture(3, random_state=0).fit(month(0)[MIXED]), month(0)[MIXED]
    assert not lt.drift(
        model, table.mask(np.random.default_rng(0).random(table.shape) < 0.05)
    ).has_changed
    assert (
        lt.drift(model, table.assign(plan="z"))
        .findings[0]
        .startswith('"plan" is empty, or has a new level')
    )
    cents = table.assign(spend=100 * table["spend"])
    whole, parts = lt.drift(model, cents), lt.drift(model, dd.from_pandas(cents, npartitions=3))
    assert whole.columns["column"][0].as_py() == parts.columns["column"][0].as_py() == "spend"
    assert_allclose(whole.shares, parts.shares)


def test_real_groups_are_stable(case):
    model, columns, per_row = case
    overlaps = lt.stability(model, month(0)[columns], n_resamples=3, random_state=0, **per_row)
    assert overlaps[:3].min() > 0.85


def test_cuts_of_one_cloud_are_not_stable_and_threads_change_nothing():
    cloud = np.random.default_rng(0).normal(size=(500, 5))
    one, two = (
        lt.stability(lt.KMeans(4, random_state=0, n_jobs=n).fit(cloud), cloud, random_state=0)
        for n in (1, 2)
    )
    assert one.mean() < 0.6
    assert one.tolist() == two.tolist()


def test_merged_groups_are_judged_as_wholes():
    X = np.random.default_rng(0).normal(np.repeat([[0, 0], [12, 0]], 300, axis=0))
    merged = lt.merge(lt.GaussianMixture(5, random_state=0).fit(X), X, n_groups=2)
    assert lt.stability(merged, X, n_resamples=4, random_state=0).min() > 0.9


def test_flags_on_amounts_depend_on_no_unit_and_fall_on_both_ends():
    seen, new = np.random.default_rng(0).lognormal(3, 1.5, (2, 3000, 2))
    new[::3, 1] = np.nan
    flags = []
    for unit in (1e-3, 1e3):
        model = lt.Mixture(1).fit(seen * unit)
        flags.append(
            lt.anomaly_scores(model, new * unit) < lt.threshold(model, seen * unit, rate=0.04)
        )
    assert np.mean(flags[0] != flags[1]) < 0.002
    assert [flags[0][::3].mean(), flags[0][1::3].mean()] == pytest.approx([0.04, 0.04], abs=0.02)
    assert np.mean(new[flags[0], 0] < np.exp(3)) == pytest.approx(0.5, abs=0.15)


def test_a_pipeline_speaks_in_the_names_of_its_steps(tmp_path):
    rng, topics = (
        np.random.default_rng(0),
        [["parcel", "late", "courier"], ["crash", "freeze", "update"]],
    )
    texts = [" ".join(rng.choice(topics[i % 2], 10)) for i in range(200)]
    words = make_pipeline(
        CountVectorizer(), lt.Mixture(2, families="multinomial", random_state=0)
    ).fit(texts)
    lt.write_report(words, texts, path=tmp_path / "r.html")
    assert "high courier" in str(lt.summary(words))
    assert "Every group comes back" in (page := (tmp_path / "r.html").read_text())
    assert "courier" in page
    assert not lt.drift(words, texts).has_changed
    assert (
        lt.drift(words, [f"{text} late late late" for text in texts]).columns["column"][0].as_py()
        == "late"
    )
    table = month(0)
    line = make_pipeline(StandardScaler(), lt.RegressionMixture(2, random_state=0)).fit(
        table[NUMBERS], table["y"]
    )
    assert {*NUMBERS} <= {*lt.tidy(line)["term"].to_pylist()}


@pytest.mark.parametrize(
    "flags",
    [
        ["--ignore", "y,person", "--flag", "0.02"],
        ["--model", "kmeans", "--columns", "a,b,c"],
        ["--model", "regression", "--target", "y", "--person", "person", "--columns", "a,y"],
    ],
)
def test_the_monthly_routine_on_the_command_line(tmp_path, monkeypatch, flags):
    def run(*words):
        return CliRunner().invoke(make_app(), words)

    monkeypatch.chdir(tmp_path)
    june, name = month(1, (0.15, 0.3, 0.55)), "y" if "--target" in flags else "b"
    for file, table in {
        "may": month(0),
        "june": june,
        "cents": month(0).eval(f"{name} = 100 * {name}"),
    }.items():
        table.to_csv(f"{file}.csv", index=False)
    assert (
        "stable"
        in run("fit", "may.csv", "-k", "3", *flags, "--save", "may.lt", "--diagnose").stdout
    )
    assert "differs" not in run("predict", "may.lt", "may.csv").stderr
    assert f'"{name}" has moved' in run("predict", "may.lt", "cents.csv").stderr
    assert "Changes since" in run("fit", "june.csv", "--start", "may.lt", "-o", "new.csv").stdout
    run("predict", "may.lt", "june.csv", "-o", "old.csv")
    old, new = pd.read_csv("old.csv"), pd.read_csv("new.csv")
    assert np.mean(old["cluster"] == new["cluster"]) > 0.97
    assert list(old) == list(new)
    assert "settles it" in run("fit", "june.csv", "--start", "may.lt", "-k", "4").stderr


def customers(seed, n=1500):
    """Two segments, with a small count, a mostly empty note, a postal code and a stray spelling."""
    rng = np.random.default_rng(seed)
    kind = rng.integers(2, size=n)
    return pd.DataFrame(
        {
            "spend": rng.lognormal(2 + 3 * kind, 0.5).round(2),
            "orders": rng.poisson(0.5 + 11 * kind),
            "plan": np.where(rng.random(n) < 0.02, "basic", rng.choice(["Basic", "Pro"], n)),
            "note": np.where(rng.random(n) < 0.03, rng.choice(["late", "moved"], n), ""),
            "zip": rng.choice([10001, 60614, 94110], n),
        }
    )


def test_a_month_like_the_first_but_for_a_refund_shows_no_change(tmp_path, monkeypatch):
    def run(line):
        result = CliRunner().invoke(make_app(), line.split(), catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return result

    monkeypatch.chdir(tmp_path)
    customers(0).to_csv("may.csv", index=False)
    june = customers(1)
    june.loc[3, "spend"] = -45
    june.to_csv("june.csv", index=False)
    first = " ".join(run("fit may.csv -k 2 --save may.lt --details --diagnose").stdout.split())
    assert "zip = 10001" in first
    assert "empty cells, which are many in note (" in first
    assert "differs" not in run("predict may.lt june.csv -o out.csv").stderr
    refit = run("fit june.csv --start may.lt --save june.lt --diagnose").stdout
    assert refit.count(" little\n") == 2
    assert "How far to trust it\n  Every group comes back" in refit
    may, june = lt.load("may.lt"), lt.load("june.lt")
    assert june.families_ == may.families_
    assert june.distributions_["categorical"].levels["plan"] == ("Basic", "Pro")
