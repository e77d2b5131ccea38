"""What `--model items` takes as items, and what the workbook holds."""

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

from latentia.cli.app import make_app


def fit(*words):
    return CliRunner().invoke(make_app(), ["fit", *map(str, words)])


@pytest.fixture
def survey(tmp_path):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        (1.5 * rng.normal(size=(400, 1)) + rng.logistic(size=(400, 6)) > 0) * 1
    ).add_prefix("q")
    mark = np.where(np.arange(400) < 7, np.nan, rng.normal(size=400))
    table.assign(Gender=rng.integers(1, 3, 400), mark=mark).to_csv(tmp_path / "s.csv", index=False)
    return tmp_path / "s.csv"


def test_items_leave_out_a_background_column_and_can_keep_free_slopes(survey, tmp_path):
    chosen = fit(survey, "--model", "items").stdout
    assert "One-parameter" in chosen
    assert "about the person, and not an answer" in chosen
    free = fit(survey, "--model", "items", "--free-slopes", "--tables", tmp_path / "t.xlsx").stdout
    assert "Two-parameter" in free
    sheet = pd.read_excel(tmp_path / "t.xlsx", "Items")
    assert sheet["difficulty"].abs().between(0, 0.4).sum() == sheet["slope"].nunique() == 6
    assert (
        "contradicts" in fit(survey, "--model", "items", "--free-slopes", "--equal-slopes").stderr
    )


def test_the_workbook_says_how_many_rows_the_third_step_left_out(survey, tmp_path):
    fit(
        survey,
        "-k",
        2,
        "--ignore",
        "Gender",
        "--three-step",
        "mark",
        "--tables",
        tmp_path / "t.xlsx",
    )
    assert (
        pd.read_excel(tmp_path / "t.xlsx", "Notes")["note"].str.contains("leaves out 7 rows").any()
    )
