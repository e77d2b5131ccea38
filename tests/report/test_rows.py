"""A planted mistake is the most unusual row, and its column is the one blamed."""

from dataclasses import replace

import numpy as np
import pytest

import latentia as lt
from latentia.estimators.attributes import fit_of
from latentia.fitting.reading import new_rows
from latentia.report.notable_rows import notable_sections

ROW = 230


def tables(fitted, frame, **per_row):
    fit = replace(fit_of(fitted), arguments={"y": per_row["y"]} if "y" in per_row else {})
    rows, groups = new_rows(fit, frame, per_row), fit.definition.describe(fit).groups
    return notable_sections(fit, groups, rows, np.arange(len(frame)) + 1, quotes=True)


@pytest.mark.parametrize(
    ("model", "table", "column", "wrong", "per_row"),
    [
        ("gaussian", "birds", "bill_depth_mm", 29, {}),
        ("mixture", "birds", "bill_depth_mm", 29, {"labels": "species"}),
        ("kmeans", "birds", "body_mass_g", 9900, {}),
        ("factors", "birds", "bill_length_mm", 90, {}),
        ("hmm", "series", "heat", 56, {"sequences": "machine"}),
        ("regression", "homes", "price", -90, {"y": "price"}),
    ],
)
def test_a_wrong_cell_is_found(model, table, column, wrong, per_row, request):
    frame = request.getfixturevalue(table).copy()
    true, frame.loc[ROW, column] = frame.loc[ROW, column], wrong
    row, cell, expected, *_ = tables(request.getfixturevalue(model), frame, **per_row)[-1].rows[0]
    assert (row, cell) == (str(ROW + 1), f"{column} = {wrong}")
    assert abs(float(expected) - true) < abs(float(expected) - wrong)


def test_the_most_uncertain_row_is_the_closest_call(gaussian, birds):
    chances = np.sort(gaussian.predict_proba(birds), axis=1)
    closest = (chances[:, -2] / chances[:, -1]).argmax()
    row, group, *_ = tables(gaussian, birds)[0].rows[0]
    assert row == str(closest + 1)
    assert group == f"{gaussian.predict(birds)[closest]} ({chances[closest, -1]:.0%})"


def test_a_row_in_doubt_for_its_missing_cells_blames_no_cell(series):
    frame = series[["heat"]].assign(site="north")
    frame.loc[0, "heat"] = np.nan
    lines = tables(lt.Mixture(2, n_init=1, random_state=0).fit(frame), frame)[0].rows
    assert [line[-1] for line in lines if line[0] == "1"] == ["none; 1 empty cell"]


def test_rows_of_known_class_are_not_in_doubt(mixture, birds):
    assert [table.title for table in tables(mixture, birds, labels="species")] == [
        "The most unusual rows"
    ]
