"""Series follow their times: their order, their gaps and their spacing."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy.linalg import expm
from scipy.optimize import brentq
from scipy.signal import lfilter
from scipy.stats import norm

import latentia as lt

RNG = np.random.default_rng(0)
STATE = np.cumsum(RNG.random(600) < 0.06) % 2
WHOLE = pd.DataFrame(
    {"x": RNG.normal(size=600)}, pd.date_range("2020-01-01", periods=600, name="on")
)
WHOLE["y"] = lfilter([1], [1, -0.5], 3 * STATE + WHOLE["x"] + RNG.normal(0, 0.5, 600))
WHOLE.iloc[1:-1] = WHOLE.iloc[1:-1].mask(np.repeat(RNG.random((598, 1)) < 0.3, 2, axis=1))
SHUFFLED = WHOLE.dropna().sample(frac=1, random_state=0)
PLACES = WHOLE.index.get_indexer(SHUFFLED.index)
MODELS = {
    "hmm": (lt.HMM(2), ()),
    "parts": (lt.HMM(2, n_mix=2), ()),
    "state space": (lt.StateSpace(1), ()),
    "switching": (lt.SwitchingRegression(2), ("y",)),
    "lags": (lt.SwitchingRegression(2, lags=1), ("y",)),
}
pytestmark = pytest.mark.filterwarnings("ignore:.*no cell at all")


def fitted(name, table, **arguments):
    model, y = MODELS[name]
    return type(model)(**model.get_params() | {"random_state": 0}).fit(table, *y, **arguments), y


@pytest.mark.parametrize("name", MODELS)
def test_absent_rows_are_empty_steps_in_any_order(name, tmp_path):
    plain, y = fitted(name, WHOLE, time=False)
    dated, _ = fitted(name, SHUFFLED)
    assert dated.log_likelihood_ == pytest.approx(plain.log_likelihood_, abs=0.01)
    assert "One time step is 1 day" in str(lt.summary(dated))
    dated.save(tmp_path / "m.lt")
    model = lt.load(tmp_path / "m.lt")
    scores = model.score_samples(WHOLE, *y, time=False)
    assert_allclose(np.delete(scores, PLACES), 0, atol=1e-9)
    assert_allclose(model.score_samples(SHUFFLED, *y), scores[PLACES], atol=1e-9)
    every_other = SHUFFLED[PLACES % 2 == 0]  # is read on the grid of the fit
    holed = WHOLE.mask(np.arange(600)[:, None].repeat(2, axis=1) % 2 == 1)
    assert_allclose(
        np.asarray(model.filter(every_other, *y)),
        np.asarray(model.filter(holed, *y, time=False))[PLACES[PLACES % 2 == 0]],
        atol=1e-9,
    )
    n = len(SHUFFLED)
    assert model.bic(SHUFFLED, *y) - model.aic(SHUFFLED, *y) == pytest.approx(
        model.n_parameters_ * (np.log(n) - 2)
    )
    assert f"BIC {model.bic(SHUFFLED, *y):.2f}" in str(lt.summary(model))


@pytest.mark.parametrize("name", MODELS)
def test_every_kind_of_table_gives_one_fit(name, tmp_path):
    table = (
        pd.concat([WHOLE[:300], WHOLE[300:]], keys=["a", "b"], names=["id"])
        .dropna()[::-1]
        .reset_index()
    )
    arguments = {"time": "on", "sequences": "id"}
    model, y = fitted(name, table, **arguments)
    table.to_csv(tmp_path / "t.csv", index=False)
    parts = dd.from_pandas(table, npartitions=3, sort=False)
    for other in (
        pl.from_pandas(table),
        lt.scan(tmp_path / "t.csv"),
        parts,
        table.sample(frac=1, random_state=0),
    ):
        assert fitted(name, other, **arguments)[0].log_likelihood_ == pytest.approx(
            model.log_likelihood_, abs=0.01
        )
    assert_allclose(model.score_samples(parts, *y).compute(), model.score_samples(table, *y))
    with pytest.raises(ValueError, match=r"the fit had time=.*or time=False"):
        model.score_samples(table.drop(columns="on"), *y)


def test_imputation_keeps_the_users_rows():
    holed = SHUFFLED.mask(np.random.default_rng(0).random(SHUFFLED.shape) < 0.1)
    model = lt.StateSpace(1, random_state=0).fit(holed)
    assert_allclose(model.impute(holed), model.impute(holed.reindex(WHOLE.index)).loc[holed.index])
    drawn = model.impute(holed, draws=1)[0]
    assert drawn.mask(holed.isna()).equals(holed)
    assert np.corrcoef(drawn["y"][holed["y"].isna()], SHUFFLED["y"][holed["y"].isna()])[0, 1] > 0.6


def test_a_series_is_a_table_of_one_column():
    model = lt.StateSpace(1, random_state=0).fit(WHOLE["y"][::-1])
    filled = model.impute(WHOLE["y"])
    assert filled.name == "y"
    assert filled.notna().all()
    assert str(model.forecast(WHOLE["y"][::-1], 2).times[0]) == "2021-08-23"


def test_several_series_are_not_taken_for_one():
    shops = pd.DataFrame(
        {"shop": ["a", "b"] * 50, "x": RNG.normal(size=100)}, WHOLE.index[:50].repeat(2)
    )
    with pytest.raises(ValueError, match=r'each value of "shop".*sequences='):
        lt.HMM(2).fit(shops)
    with pytest.raises(ValueError, match='each value of "id"'):
        lt.HMM(2).fit(VISITS, time="t")
    assert "only sorts" in str(lt.summary(lt.HMM(2, random_state=0).fit(shops[["x"]])))


RATES = np.array([[-0.3, 0.3], [0.6, -0.6]])


def visits(n=300):
    rng = np.random.default_rng(2)
    gaps, state = rng.exponential(1.0, (n, 8)), np.zeros((n, 8), int)
    for t in range(1, 8):
        state[:, t] = (
            rng.random(n) < expm(RATES * gaps[:, t, None, None])[np.arange(n), state[:, t - 1], 1]
        )
    return pd.DataFrame(
        {
            "id": np.arange(n).repeat(8),
            "t": gaps.cumsum(1).ravel(),
            "x": rng.normal(4 * state.ravel()),
        }
    )


VISITS = visits()
BY = {"sequences": "id", "time": "t"}


def log_likelihood(model, rates):
    gaussian = model.distributions_["gaussian"]
    densities = norm.pdf(
        VISITS[["x"]], gaussian.means[:, 0], np.sqrt(gaussian.covariances[:, 0, 0])
    ).reshape(-1, 8, 2)
    gaps = np.diff(VISITS["t"].to_numpy().reshape(-1, 8))
    forward = model.startprob_ * densities[:, 0]
    for t in range(7):
        forward = (forward[:, None] @ expm(rates * gaps[:, t, None, None]))[:, 0] * densities[
            :, t + 1
        ]
    return np.log(forward.sum(axis=1)).sum()


@pytest.mark.parametrize("initial", ["free", "stationary"])
def test_uneven_visits_reach_the_maximum_in_continuous_time(initial):
    model = lt.HMM(2, initial=initial, prior=None, random_state=0).fit(VISITS, **BY)
    rates = model.transition_rates_
    assert model.log_likelihood_ == pytest.approx(log_likelihood(model, rates))
    assert_allclose(
        model.transmat_, expm(rates * VISITS.groupby("id")["t"].diff().median()), atol=1e-3
    )
    for change in ([[1.02], [1]], [[0.98], [1]], [[1], [1.02]], [[1], [0.98]]):
        other = rates * change
        if initial == "stationary":
            model.startprob_ = other[[1, 0], [0, 1]] / -np.trace(other)
        assert log_likelihood(model, other) < model.log_likelihood_


@pytest.mark.filterwarnings("ignore:no standard error")
def test_rates_have_errors_units_and_stays(tmp_path):
    model = lt.HMM(2, random_state=0).fit(VISITS, **BY)
    errors = lt.standard_errors(model, VISITS)["transition_rates_"]
    assert (np.abs(model.transition_rates_ - RATES) < 3 * errors).all()
    assert (errors < np.abs(RATES) / 8).all()
    assert f"{-1 / model.transition_rates_[0, 0]:.3f}" in str(lt.summary(model))
    dated = VISITS.assign(t=pd.Timestamp("2020") + pd.to_timedelta(7 * VISITS["t"], "D"))
    lt.HMM(2, random_state=0).fit(dated, **BY).save(tmp_path / "m.lt")
    assert_allclose(
        7 * lt.load(tmp_path / "m.lt").transition_rates_, model.transition_rates_, rtol=1e-3
    )
    names = "startprob_", "transition_rates_", "distributions_", "feature_names_in_"
    built = lt.HMM.from_parameters(**{name: getattr(model, name) for name in names})
    assert built.score(VISITS, **BY) == pytest.approx(model.score(VISITS))
    ahead = model.forecast(VISITS[:8], 2)
    step = np.diff(ahead.times)[0]
    assert_allclose(
        ahead.probabilities[1],
        model.filter(VISITS[:8])[-1] @ expm(model.transition_rates_ * 2 * step),
    )


def test_rates_in_a_start_keep_their_zeros_and_make_time_continuous():
    start = {"transition_rates_": [[0, 0.1], [0, 0]], "startprob_": [1, 0]}
    X = np.where(np.arange(10) < RNG.geometric(0.2, (100, 1)), 0, 5).reshape(-1, 1) + RNG.normal(
        size=(1000, 1)
    )
    model = lt.HMM(2, random_state=0).fit(X, lengths=[10] * 100, start=start)
    assert model.transition_rates_[1].tolist() == [0, 0]
    assert model.transition_rates_[0, 1] == pytest.approx(-np.log(0.8), rel=0.25)
    held = lt.HMM(2, fixed=["transition_rates_"], random_state=0).fit(
        X, lengths=[10] * 100, start=start
    )
    assert held.transition_rates_[0, 1] == pytest.approx(0.1)
    assert held.n_parameters_ == model.n_parameters_ - 1


def test_uneven_times_where_time_cannot_be_continuous():
    with pytest.raises(ValueError, match=r"uneven.*time=False"):
        lt.StateSpace(1).fit(VISITS, **BY)
    with pytest.raises(ValueError, match="lags need a grid"):
        lt.SwitchingRegression(2, lags=1).fit(VISITS, "x", **BY)
    table = VISITS.assign(u=RNG.normal(size=len(VISITS)))
    with pytest.warns(UserWarning, match="each row is one step"):
        model = lt.HMM(2, covariates=["u"], random_state=0).fit(table, **BY)
    plain = lt.HMM(2, covariates=["u"], random_state=0).fit(table.drop(columns="t"), sequences="id")
    assert model.log_likelihood_ == plain.log_likelihood_


def test_lags_are_the_shifted_target():
    by_hand = WHOLE.assign(a=WHOLE["y"].shift(), b=WHOLE["y"].shift(3))
    with pytest.warns(UserWarning, match="a predictor is empty"):
        plain = lt.SwitchingRegression(2, random_state=0).fit(by_hand, "y")
    model = lt.SwitchingRegression(2, lags=[1, 3], random_state=0).fit(SHUFFLED, "y")
    assert_allclose(model.coef_, plain.coef_)
    assert (model.term_names_, list(model.feature_names_in_)) == (["x", "lag 1", "lag 3"], ["x"])
    assert model.score(SHUFFLED, "y") > 0.85
    names = "startprob_", "transmat_", "coef_", "intercept_", "scale_", "term_names_"
    built = lt.SwitchingRegression.from_parameters(
        lags=[1, 3], **{name: getattr(model, name) for name in names}
    )
    assert_allclose(built.predict(WHOLE, y="y"), model.predict(WHOLE))


def test_units_do_not_choose_the_lags_or_the_diffuse_states():
    y = WHOLE[["y"]].interpolate()[:150]
    for model, grid, target in (
        (lt.StateSpace(initial="diffuse", random_state=0), {"n_components": [1, 2]}, ()),
        (lt.SwitchingRegression(1, random_state=0), {"lags": [1, 4]}, ("y",)),
    ):
        tables = [lt.select(model, y * unit, *target, grid=grid).table for unit in (1e-4, 1e6)]
        gaps = [np.diff([row["bic"] for row in table]) for table in tables]
        assert gaps[0] == pytest.approx(gaps[1], abs=0.05)


def test_a_switching_forecast_is_the_mean_and_range_of_its_paths():
    model = lt.SwitchingRegression(2, lags=1, random_state=0).fit(WHOLE, "y")
    past = WHOLE.dropna()[:50]
    future = pd.DataFrame({"x": [1.0, -1, 2]}, pd.date_range(past.index[-1], periods=4)[1:])
    with pytest.raises(ValueError, match='future values of "x"; end each sequence with 3 rows'):
        model.forecast(past, steps=3)
    ahead = model.forecast(pd.concat([past, future]), steps=3, level=0.8)
    rng = np.random.default_rng(0)
    state, y = rng.random(400_000) < model.filter(past, "y")[-1, 1], past["y"].iloc[-1]
    for t, x in enumerate(future["x"]):
        state = (rng.random(len(state)) < model.transmat_[state * 1, 1]) * 1
        y = rng.normal(
            model.intercept_[state] + model.coef_[state, 0] * x + model.coef_[state, 1] * y,
            model.scale_[state],
        )
        assert ahead.values[t] == pytest.approx(y.mean(), abs=0.01)
        assert [ahead.lower[t], ahead.upper[t]] == pytest.approx(
            np.quantile(y, [0.1, 0.9]), abs=0.1
        )
    assert list(pd.to_datetime(ahead.times)) == list(future.index)


def test_a_chains_interval_is_that_of_its_mixture():
    table = WHOLE[["y"]].dropna().assign(sign=lambda t: np.where(t["y"] > 3, "up", "down"))
    model = lt.HMM(2, random_state=0).fit(table)
    ahead = model.forecast(table[-5:], 4, level=0.9, previous=model.filter(table[:-5])[-1])
    gaussian = model.distributions_["gaussian"]
    states = norm(gaussian.means[:, 0], np.sqrt(gaussian.covariances[:, 0, 0]))
    upper = brentq(lambda v: ahead.probabilities[3] @ states.cdf(v) - 0.95, -50, 50)
    assert ahead.upper["y"][3] == pytest.approx(upper, abs=0.05)
    assert ahead.upper["sign"].isna().all()


def test_a_diffuse_likelihood_is_of_the_cells_after_the_first():
    y = lfilter([1], [1, -1.2, 0.5], np.random.default_rng(3).normal(size=150))[:, None]
    y += np.random.default_rng(4).normal(0, 0.5, y.shape)
    y[1] = np.nan
    model = lt.StateSpace(2, initial="diffuse", random_state=0).fit(y)
    late = np.vstack([np.full((40, 1), np.nan), y])
    scores = model.score_samples(late)
    assert_allclose(scores[40:], model.score_samples(y), atol=1e-6)
    assert scores[:43].sum() == pytest.approx(0, abs=1e-4)
    padded = lt.StateSpace(2, initial="diffuse", random_state=0).fit(late)
    assert padded.log_likelihood_ == pytest.approx(model.log_likelihood_, abs=0.05)
