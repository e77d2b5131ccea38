"""Codes and labels of SPSS and Stata files, and codes for no answer in any table."""

import datetime
import json
import struct
from pathlib import Path

import numpy as np
import pandas as pd
import pyreadstat
import pytest

import latentia as lt
from latentia.data.answer_words import known_order, says_no_answer

pytestmark = pytest.mark.usefixtures("run")
SCALE = {0: "Never", 1: "A little", 2: "Much", 3: "Always"}
RNG = np.random.default_rng(0)
TRAIT = RNG.normal(size=300)
ANSWERS = pd.DataFrame(
    np.digitize(2 * TRAIT[:, None] + RNG.logistic(size=(300, 4)), [-2, 0, 2]) * 1.0
).add_prefix("q")
GAPS = RNG.random(ANSWERS.shape) < 0.1


def saved(table, labels, name="a.sav", **options):
    write = pyreadstat.write_dta if name.endswith("dta") else pyreadstat.write_sav
    write(table, name, variable_value_labels=dict.fromkeys(table, labels), **options)
    return name


def column(values, labels, **options):
    return lt.read(saved(pd.DataFrame({"x": np.array(values, float)}), labels), **options)["x"]


@pytest.mark.parametrize(
    ("labels", "values", "expected"),
    [
        ({1: "Poor", 5: "Good"}, [1, 5], [1, 5]),
        ({1: "Low", 3: "Some", 5: "More", 7: "High"}, [1, 7], [1, 7]),
        ({-3: "Against", 3: "For"}, [-3, 3], [-3, 3]),
        ({1: "Left", 9: "Right"}, [1, 2, 9], [1, 2, 9]),
        ({99: "99 or older"}, [20, 99], [20, 99]),
        ({1: "Yes", 5: "No"}, [1, 5], ["Yes", "No"]),
        ({10: "North", 20: "South"}, [10, 20], ["North", "South"]),
        ({-1: "Less", 0: "Same", 1: "More"}, [-1, 1], ["Less", "More"]),
        (SCALE, [0, 4], ["Never", "4"]),
        ({1: "Tea", 2: "Coffee", 9: "Other"}, [1, 9], ["Tea", "Other"]),
    ],
)
def test_the_labels_alone_say_whether_a_column_is_numbers(labels, values, expected, recwarn):
    assert column(values, labels).to_pylist() == expected
    assert not recwarn


@pytest.mark.parametrize("name", ["a.sav", "a.dta"])
@pytest.mark.parametrize(
    ("label", "flags"),
    [("Don't know", ""), ("Unsure", "--missing 8"), ("Unsure", "--missing unsure")],
)
def test_no_answer_is_missing_and_a_scale_serves_by_its_codes(run, name, label, flags):
    saved(ANSWERS.mask(GAPS, 8.0), SCALE | {8: label}, name)
    fit = json.loads(run(f"fit {name} --model factor -k 1 --json {flags}").stdout)
    expected = lt.FactorAnalysis(1).fit(ANSWERS.mask(GAPS))
    assert fit["log_likelihood"] == pytest.approx(expected.log_likelihood_, abs=0.01)
    assert fit["mean"] == pytest.approx(expected.mean_, abs=1e-3)


def test_a_doubtful_code_is_refused_until_the_user_says_what_it_is(run):
    saved(ANSWERS.mask(GAPS, 8.0), SCALE | {8: "Unsure"})
    for flags in ("", "--model items", "--model kmeans"):
        assert '--missing "q0=8"' in run(f"fit a.sav -k 1 {flags}", status=1).stderr
    assert '"Unsure"' in run("fit a.sav -k 2 --not-missing 8 --details").stdout
    with pytest.warns(UserWarning, match="coded apart"):
        table = lt.read("a.sav")
    with pytest.raises(ValueError, match="no known order"):
        lt.ItemResponse().fit(table)
    with pytest.warns(UserWarning, match='"Not fielded", coded apart'):
        column([-3, 35, 40], {-3: "Not fielded"})
    assert column([0, 8], SCALE | {8: "Refused"}, not_missing=[8]).to_pylist() == [
        "Never",
        "Refused",
    ]


def test_a_model_remembers_the_numbers_of_ordered_levels(run):
    holes = ANSWERS.mask(GAPS)
    table = lt.read(saved(holes, SCALE))
    lt.KMeans(2, random_state=0).fit(table).save("model")
    model, expected = lt.load("model"), lt.KMeans(2, random_state=0).fit(holes)
    np.testing.assert_allclose(model.cluster_centers_, expected.cluster_centers_)
    for other in (table.to_pandas().astype(object), holes):
        np.testing.assert_array_equal(model.predict(other), expected.predict(holes))
    filled = expected.impute(holes).q0.round().map(SCALE).tolist()
    assert model.impute(table)["q0"].to_pylist() == filled
    run("impute model a.sav --output filled.csv")
    assert pd.read_csv("filled.csv").q0.tolist() == filled


def test_a_labelled_target_is_its_codes(run):
    table = ANSWERS[["q0"]].assign(trait=TRAIT)
    pyreadstat.write_sav(table, "a.sav", variable_value_labels={"q0": SCALE})
    fit = json.loads(run("fit a.sav --model regression --target q0 -k 1 --json").stdout)
    assert fit["intercept"] == pytest.approx([np.polyfit(TRAIT, table.q0, 1)[1]], abs=1e-3)


def test_files_agree_by_their_labels_whatever_their_codes():
    reverse = {3 - code: label for code, label in SCALE.items()}
    both = lt.read([saved(ANSWERS, SCALE), saved(3 - ANSWERS, reverse, "b.sav")])
    assert both["q0"].to_pylist() == ANSWERS.q0.map(SCALE).tolist() * 2
    assert lt.KMeans(1).fit(both).cluster_centers_[0] == pytest.approx(ANSWERS.mean())


@pytest.mark.parametrize(
    ("name", "display", "value", "expected"),
    [
        ("a.dta", "%tdCCYY.NN.DD", 21915, datetime.date(2020, 1, 1)),
        ("a.dta", "%-td", -1, datetime.date(1959, 12, 31)),
        ("a.dta", "%tq", 241, datetime.date(2020, 4, 1)),
        ("a.dta", "%tw", 53, datetime.date(1961, 1, 8)),
        ("a.dta", "%tcHH:MM", 9e7, datetime.datetime(1960, 1, 2, 1)),
        ("a.sav", "EDATE10", 86400 * 2, datetime.date(1582, 10, 16)),
        ("a.sav", "TIME8", 3600 * 29, datetime.timedelta(hours=29)),
    ],
)
def test_dates_and_durations_follow_the_display_format(name, display, value, expected):
    saved(pd.DataFrame({"x": [value, np.nan]}), {}, name, variable_format={"x": display})
    assert lt.read(name)["x"].to_pylist() == [expected, None]


def test_a_declared_weight_is_not_fitted(run):
    table = pd.DataFrame(
        {"note": "x" * 300, "w": np.exp(TRAIT / 4), "y": ANSWERS.sum(axis=1) + TRAIT}
    )
    pyreadstat.write_sav(table, "a.sav")
    content = bytearray(Path("a.sav").read_bytes())
    struct.pack_into("<i", content, 76, 39)  # after the 38 slots of the text
    Path("a.sav").write_bytes(content)
    assert "--survey-weights" in json.loads(run("fit a.sav -k 1 --json").stdout)["ignored"]["w"]
    with pytest.warns(UserWarning, match='survey_weight="w"'):
        lt.read("a.sav")


def test_a_likely_code_is_refused_in_every_role_and_by_a_saved_model(run):
    table = pd.DataFrame({"x": TRAIT + 6 * GAPS[:, 0], "mark": RNG.normal(60, 9, 300).round()})
    table.to_csv("clean.csv", index=False)
    table.assign(mark=table.mark.mask(GAPS[:, 1], 999)).to_csv("t.csv", index=False)
    for flags in (
        "",
        "--three-step mark",
        "--weights mark",
        "--covariates mark",
        "--model regression --target mark",
    ):
        assert '--missing "mark=999"' in run(f"fit t.csv -k 2 {flags}", status=1).stderr
    run("fit t.csv -k 2 --not-missing mark=999 --save real.lt")
    run("predict real.lt t.csv")
    run("fit clean.csv -k 2 --save clean.lt")
    assert "--not-missing" in run("predict clean.lt t.csv", status=1).stderr


def test_answers_in_words():
    assert known_order(["correct", "Incorrect"]) == ["Incorrect", "correct"]
    assert known_order(["Employed", "Unemployed"]) == ["Unemployed", "Employed"]
    assert known_order(["agree", "disagree", "strongly agree"]) == [
        "disagree",
        "agree",
        "strongly agree",
    ]
    assert known_order(["cat", "dog"]) is None
    assert all(
        map(says_no_answer, ["-9. Refused", "DK/NA", "Don\u2019t know", "Refused to answer"])
    )
    assert not any(
        map(says_no_answer, ["Nation", "Missing two or more teeth", "No", "Skips meals"])
    )
    words = pd.DataFrame(np.where(ANSWERS > 1, "correct", "incorrect")).add_prefix("q")
    model = lt.ItemResponse().fit(words)
    assert np.corrcoef(model.transform(words)[:, 0], TRAIT)[0, 1] > 0.7
    assert "incorrect < correct" in " ".join(str(lt.summary(model)).split())


def test_cases_top_codes_and_a_row_of_no_units():
    rows = ["no,Male,AA,0,1.5", "NO,MALE,Aa,1,2.5", "yes,male,aa,2,3.5"] * 20 + ["yes,male,aa,3+,1"]
    Path("t.csv").write_text("\n".join(["a,b,gene,cars,x", ",,,-,-", *rows]))
    with pytest.warns(UserWarning, match="not data|spellings|separate levels"):
        table = lt.read("t.csv").to_pandas()
    assert len(table) == len(rows)
    assert table.nunique().tolist() == [2, 1, 3, 4, 4]


def test_one_long_duration_leaves_a_workbooks_column_durations():
    import openpyxl

    book = openpyxl.Workbook()
    for row in [["id", "stay"], *enumerate(datetime.timedelta(hours=h) for h in (5, 29, 40_000))]:
        book.active.append(row)
    book.save("a.xlsx")
    assert lt.read("a.xlsx")["stay"].to_pylist() == ["5:00:00", "29:00:00", "40000:00:00"]
