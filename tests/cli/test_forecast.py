import io
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter

import latentia as lt

RNG = np.random.default_rng(0)
MONTHS = pd.date_range("2001-01", periods=120, freq="MS")
SALES = (100 + lfilter([1], [1, -0.8], RNG.normal(size=120)) + RNG.normal(0, 0.5, 120)).round(2)
SALES[[5, 6, 40]] = np.nan
TIMES = {
    "dates": {"on": MONTHS.strftime("%d.%m.%Y")},
    "names": {"Year": MONTHS.year, "Month": MONTHS.month_name()},
    "numbers": {"year": MONTHS.year, "month": MONTHS.month, "day": 1},
    "quarters": {"year": 1990 + np.arange(120) // 4, "quarter": np.arange(120) % 4 + 1},
    "years": {"year": 1900 + np.arange(120)},
    "clock": {
        "on": [f"2024-01-0{h // 24 + 1}" for h in range(120)],
        "at": [f"{h % 24}:00" for h in range(120)],
    },
}
NEXT = {"quarters": "2020-01-01", "years": "2020", "clock": "2024-01-06 00:00:00"}


def read(result):
    return pd.read_csv(io.StringIO(result.stdout))


@pytest.mark.parametrize("name", TIMES)
def test_the_time_is_found_and_the_forecast_goes_on_from_it(run, name):
    pd.DataFrame(TIMES[name] | {"sales": SALES}).dropna().sample(frac=1, random_state=0).to_csv(
        "t.csv", index=False
    )
    text = run("fit t.csv --model statespace -k 1 --save m.lt --details").stdout
    assert text.count("the time") == len(TIMES[name])
    assert "lacks 3 steps" in " ".join(text.split())
    ahead = read(run("forecast m.lt t.csv --steps 2 --level 0.5"))
    right = (
        lt.StateSpace(1, random_state=0).fit(SALES[:, None]).forecast(SALES[:, None], 2, level=0.5)
    )
    np.testing.assert_allclose(
        ahead[["sales", "sales_lower", "sales_upper"]], np.hstack(right[:3]), atol=0.01
    )
    assert str(ahead.iloc[0, 0]) == NEXT.get(name, "2011-01-01")


@pytest.mark.parametrize("flags", ["hmm", "statespace", "switching --target =v --lags 2"])
def test_each_sequence_is_forecast_from_its_own_end(run, stream, flags):
    table = pd.DataFrame({"shop": np.repeat(["=b", "a"], 60), "month": MONTHS, "=v": SALES})
    table.sort_values("month").to_csv("t.csv", index=False)
    run(f"fit t.csv -k 2 --sequence shop --save m.lt --report r.html --model {flags}")
    ahead = read(run("forecast m.lt t.csv --steps 2"))
    assert ahead.columns[:5].tolist() == ["shop", "month", "'=v", "'=v_lower", "'=v_upper"]
    assert ahead["shop"].tolist() == ["'=b", "'=b", "a", "a"]
    assert ahead["month"].tolist() == ["2006-01-01", "2006-02-01", "2011-01-01", "2011-02-01"]
    stream(1000)
    assert read(run("forecast m.lt t.csv --steps 2")).equals(ahead)
    for _ in range(2):  # it replaces its own output, and no other file
        run("forecast m.lt t.csv -o ahead.csv")
    assert "would replace" in run("forecast m.lt t.csv -o penguins.csv", status=1).stderr


def test_a_state_space_writes_its_signal(run):
    pd.DataFrame({"month": MONTHS, "sales": SALES})[::-1].to_csv("t.csv", index=False)
    for _ in range(2):
        run("fit t.csv --model statespace -k 1 -o out.csv")
    out = pd.read_csv("out.csv").dropna()
    assert out["sales"].corr(out["sales_signal"]) > 0.9
    assert (out["sales_signal_lower"] < out["sales_signal"]).all()


def test_messages_name_flags(run):
    uneven = pd.DataFrame({"t": RNG.exponential(size=120).cumsum(), "sales": SALES})
    uneven.to_csv("t.csv", index=False)
    assert "--time none" in run("fit t.csv --model statespace --time t", status=1).stderr
    assert "transition_rates" in json.loads(
        run("fit t.csv --model hmm -k 2 --time t --json --save m.lt").stdout
    )
    Path("n.csv").write_text("sales\n100\n101\n")
    assert "--time none" in run("predict m.lt n.csv", status=1).stderr
    assert read(run("forecast m.lt n.csv --time none --steps 2"))["step"].tolist() == [1, 2]
    run("fit penguins.csv -k 2 --save mixture.lt")
    assert "no model of a series" in run("forecast mixture.lt penguins.csv", status=1).stderr


def test_a_year_can_be_the_time_and_a_predictor(run):
    pd.DataFrame(TIMES["years"] | {"sales": SALES})[::-1].to_csv("t.csv", index=False)
    flags = "--model switching -k 1 --target sales --time year --columns year --save m.lt"
    assert json.loads(run(f"fit t.csv {flags} --json").stdout)["term_names"] == ["year"]
    assert read(run("predict m.lt t.csv"))["prediction"].nunique() == 120


def test_a_trend_and_a_season_by_their_flags(run):
    pd.DataFrame({"month": MONTHS, "sales": SALES + 5 * (MONTHS.month == 12)}).to_csv(
        "t.csv", index=False
    )
    run(
        "fit t.csv --model statespace --trend linear --seasonal 12 --save m.lt --report r.html -o out.csv"
    )
    assert pd.read_csv("out.csv")["season"].idxmax() % 12 == 11
    assert read(run("forecast m.lt t.csv --steps 12"))["sales"].idxmax() == 11
    assert "with its trend" in Path("r.html").read_text()
    assert "--columns" in run("fit penguins.csv --model statespace --trend level", status=1).stderr
