"""Amounts: their density, when a column is taken for one, and the columns that follow from others."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import logsumexp
from sklearn.metrics import adjusted_rand_score
from support import assert_rises

import latentia as lt
from latentia.estimators.attributes import fit_of

N = 1200
RNG = np.random.default_rng(0)
KIND = RNG.integers(2, size=N)
COVARIANCE = np.array([[0.6, 0.3, 0.8], [0.3, 0.5, 0.2], [0.8, 0.2, 4.0]])
MEANS = np.array([[3.0, 4.0, -5.0], [6.0, 3.0, 2.0]])
ZERO_CHANCES = np.array([0.1, 0.6])
LOGS = RNG.multivariate_normal(np.zeros(3), COVARIANCE, N) + MEANS[KIND]
TABLE = pd.DataFrame(
    {
        "spend": np.exp(LOGS[:, 0]),
        "loan": np.exp(LOGS[:, 1]) * (RNG.random(N) > ZERO_CHANCES[KIND]),
        "balance": LOGS[:, 2],
    }
)
HOLES = TABLE.mask(RNG.random(TABLE.shape) < 0.15).dropna(how="all")


def fitted(table=TABLE, k=2, **options):
    return lt.Mixture(k, random_state=0, **options).fit(table)


def families(column):
    return fitted(pd.DataFrame({"x": column}), 1).families_["x"]


def log_density(distribution, j, row):
    is_zero, is_log = row == 0, np.array([True, True, False])
    seen = np.flatnonzero(~np.isnan(row) & ~is_zero)
    y = np.array([np.log(row[a]) if is_log[a] else row[a] for a in seen])
    normal = distribution.means[j, seen], distribution.covariances[j][np.ix_(seen, seen)]
    chance = distribution.zero_chances[j, 1]
    of_zero = 0.0 if np.isnan(row[1]) else np.log(chance if is_zero[1] else 1 - chance)
    of_values = (
        stats.multivariate_normal.logpdf(y, *normal) - y[is_log[seen]].sum() if y.size else 0
    )
    return of_zero + of_values


@pytest.mark.parametrize("covariance_type", ["full", "diag", "VEE"])
def test_the_density_is_lognormal_with_a_chance_of_zero(covariance_type):
    model = fitted(HOLES, covariance_type=covariance_type)
    assert model.families_ == {"spend": "amount", "loan": "amount", "balance": "gaussian"}
    distribution = model.distributions_["amount"]
    joint = [[log_density(distribution, j, row) for j in (0, 1)] for row in HOLES.to_numpy()[:60]]
    expected = logsumexp(np.log(model.weights_) + joint, axis=1)
    np.testing.assert_allclose(model.score_samples(HOLES[:60]), expected, atol=1e-8)
    assert model.log_likelihood_ == pytest.approx(model.score_samples(HOLES).sum())
    assert_rises(model.trace_)


def test_parameters_are_recovered_from_the_table_and_from_samples():
    model = fitted(HOLES)
    for model in (model, fitted(model.sample(3000)[0])):  # noqa: B020
        distribution = model.distributions_["amount"]
        order = distribution.means[:, 0].argsort()
        assert distribution.columns == ("log(spend)", "log(loan)", "balance")
        np.testing.assert_allclose(distribution.means[order], MEANS, atol=0.25)
        np.testing.assert_allclose(distribution.covariances, [COVARIANCE] * 2, rtol=0.2, atol=0.2)
        np.testing.assert_allclose(distribution.zero_chances[order, 1], ZERO_CHANCES, atol=0.05)
        assert model.n_parameters_ == 1 + 2 * (3 + 6 + 1)


def test_the_model_passes_check_model():
    assert lt.check_model(fit_of(fitted(HOLES)).model, HOLES.to_numpy()[:200]) is None


@pytest.mark.parametrize("options", [{}, {"outliers": True}])
def test_a_density_with_no_heap_integrates_to_one(options):
    X = np.exp(LOGS[:, :1])
    grid = np.geomspace(*((X.min(), X.max()) if options else (1e-3, 1e6)), 20_000)
    model = fitted(X, **options)
    density = np.exp(model.score_samples(grid[:, None]))
    assert np.trapezoid(density, grid) == pytest.approx(1, abs=0.005)
    assert model.log_likelihood_ == pytest.approx(model.score(X) * N)


def test_a_change_of_units_changes_only_the_jacobian():
    model, in_cents = fitted(), fitted(TABLE * [100, 100, 1])
    n_positive = (TABLE[["spend", "loan"]] > 0).to_numpy().sum()
    expected = model.log_likelihood_ - n_positive * np.log(100)
    assert in_cents.log_likelihood_ == pytest.approx(expected, abs=0.01)


def test_weights_equal_copies():
    weights = np.arange(N) % 3
    weighted = lt.Mixture(2, random_state=0).fit(TABLE, sample_weight=weights)
    copied = fitted(TABLE.loc[TABLE.index.repeat(weights)])
    assert weighted.log_likelihood_ == pytest.approx(copied.log_likelihood_, abs=0.01)


SHAPES = {
    "lognormal": ("amount", lambda rng: np.exp(rng.normal(3, 0.8, N))),
    "exponential": ("amount", lambda rng: rng.exponential(30, N).round()),
    "a heap at zero": ("amount", lambda rng: rng.normal(100, 10, N) * KIND),
    "normal": ("gaussian", lambda rng: rng.normal(50, 12, N)),
    "two far groups": ("gaussian", lambda rng: rng.normal(10, 1, N) + 90 * (rng.random(N) < 0.1)),
    "a typing slip": ("gaussian", lambda rng: np.append(rng.normal(50, 5, N), 5000)),
    "a far negative": ("gaussian", lambda rng: np.append(np.exp(rng.normal(3, 1, N)), -1e4)),
    "a short scale": ("gaussian", lambda rng: rng.geometric(0.6, N).clip(1, 7) - 1.0),
    "few rows": ("gaussian", lambda rng: np.exp(rng.normal(3, 0.7, 15))),
}


@pytest.mark.parametrize("shape", SHAPES)
def test_an_amount_is_chosen_only_on_strong_evidence(shape):
    family, draw = SHAPES[shape]
    assert families(draw(np.random.default_rng(1))) == family


def test_nothing_is_chosen_against_the_users_word():
    assert fitted(families={"spend": "gaussian"}).families_["spend"] == "gaussian"
    assert "amount" not in fitted(arcsinh=5).distributions_
    assert "amount" not in lt.HMM(2, random_state=0).fit(TABLE).distributions_
    started = lt.Mixture(2).fit(TABLE, start={"means_": [[30, 50, -5], [500, 10, 2]]})
    assert list(started.distributions_) == ["gaussian"]


def test_zeros_that_do_not_heap_are_shifted():
    visits = np.random.default_rng(0).negative_binomial(1, 0.1, (N, 1))
    model = fitted(visits, 1)
    distribution = model.distributions_["amount"]
    (shift,) = distribution.shifts
    assert shift >= 1
    assert distribution.means[0, 0] == pytest.approx(np.log(visits + shift).mean())
    assert model.sample(500)[0].min() == 0


@pytest.mark.parametrize("value", [-20.0, 0.0])
def test_a_refund_or_a_first_zero_scores_low_with_a_warning(value):
    model = fitted()
    with pytest.warns(UserWarning, match='amount "spend" has a negative value or a zero'):
        (score,) = model.score_samples(TABLE[:1].assign(spend=value))
    assert -np.inf < score < np.quantile(model.score_samples(TABLE), 0.01)


@pytest.mark.parametrize("column", ["spend", "loan"])
def test_a_few_refunds_change_neither_the_scale_nor_the_groups(column):
    refunds = TABLE.assign(**{column: np.append([-45, -3, -120], TABLE[column][3:])})
    with pytest.warns(UserWarning, match=f'a few cells are negative in "{column}"'):
        model = fitted(refunds)
    assert model.families_ == fitted().families_
    assert adjusted_rand_score(model.predict(refunds), fitted().predict(TABLE)) > 0.97


def test_a_skewed_column_that_is_often_negative_is_no_amount():
    assert families(TABLE.spend - TABLE.spend.quantile(0.05)) == "gaussian"


def test_a_column_of_zeros_with_rare_values_of_both_signs_is_no_amount():
    assert (
        families(np.concatenate([np.zeros(2940), np.arange(-30, 0), np.arange(2, 32)]))
        == "gaussian"
    )


def test_a_refund_breaks_no_relation_between_columns():
    table = TABLE[["spend", "balance"]].assign(fee=np.exp(np.random.default_rng(1).normal(size=N)))
    table.loc[0, "spend"] = -45
    with pytest.warns(UserWarning, match=r"a few cells are negative|add no information") as caught:
        fitted(table.assign(value=table.spend * table.fee))
    assert any('"value" follows from' in str(warning.message) for warning in caught)
    with pytest.warns(UserWarning, match=r"a few cells are negative|add no information"):
        model = fitted(table.assign(total=table.spend + table.fee))
    assert model.impute(table[:1].assign(total=np.nan)).total[0] == pytest.approx(table.fee[0] - 45)
    with pytest.warns(UserWarning, match="has a negative value"):
        model.predict(table.assign(spend=-1.0, total=table.fee - 1))


def test_a_declared_amount_refuses_a_negative_value():
    refund = TABLE.assign(spend=np.append(-1, TABLE.spend[1:]))
    with pytest.raises(ValueError, match=r"spend.*-1 is not 0 or more"):
        fitted(refund, families={"spend": "amount"})
    with pytest.raises(ValueError, match=r"spend.*-1 is not 0 or more"):
        fitted(families={"spend": "amount"}).predict(refund)


def test_filled_amounts_are_typical_and_never_negative():
    model = fitted(HOLES)
    filled, truth = model.impute(HOLES), TABLE.loc[HOLES.index]
    assert filled[["spend", "loan"]].min().min() == 0
    hidden = HOLES.spend.isna()
    assert np.median(np.abs(np.log(filled.spend / truth.spend)[hidden])) < 0.6
    hidden = HOLES.loan.isna()
    assert ((filled.loan == 0) == (truth.loan == 0))[hidden].mean() > 0.65


def test_many_heaps_keep_a_covariance_for_the_fullest_columns_only(tmp_path):
    rng = np.random.default_rng(0)
    chances = np.where(np.arange(12) < 2, 0.95, rng.uniform(0.1, 0.6, (2, 12)))[KIND]
    X = np.exp(rng.normal(3, 1, (N, 12)) + KIND[:, None] * 3) * (rng.random((N, 12)) < chances)
    model = fitted(X)
    covariances = model.distributions_["amount"].covariances
    assert covariances[:, 0, 1].all()
    assert 4 <= ((covariances[0] != 0).sum(axis=1) == 1).sum() <= 8
    assert adjusted_rand_score(KIND, model.predict(X)) > 0.9
    model.save(tmp_path / "model")
    assert lt.load(tmp_path / "model").score(X) == model.score(X)
    assert model.score(X) * N == pytest.approx(model.log_likelihood_)


def test_totals_and_products_are_left_out_and_filled_in():
    table = TABLE.assign(rate=np.exp(np.random.default_rng(1).normal(0, 1, N)))
    whole = table.assign(total=table.spend + table.loan, cost=table.loan * table.rate)
    whole = whole[["total", *table, "cost"]]
    with pytest.warns(
        UserWarning, match='"total" follows from "spend", "loan"; "cost" follows from'
    ):
        model = fitted(whole)
    assert model.log_likelihood_ == pytest.approx(fitted(table).log_likelihood_, abs=0.01)
    pd.testing.assert_frame_equal(model.impute(whole.assign(total=np.nan, cost=np.nan)), whole)
    assert (model.score_samples(whole.assign(total=1.0)) < model.score_samples(whole) - 10).all()


def test_a_model_is_rebuilt_from_its_parameters_and_restarted_from_them():
    table = TABLE.assign(visits=np.random.default_rng(0).negative_binomial(1, 0.1, N))
    model = fitted(table)
    parameters = {"weights_": model.weights_, "distributions_": model.distributions_}
    rebuilt = lt.Mixture.from_parameters(**parameters, families_=model.families_)
    assert rebuilt.score(table) == pytest.approx(model.score(table))
    restarted = lt.Mixture(2).fit(table, start=parameters)
    assert restarted.log_likelihood_ == pytest.approx(model.log_likelihood_, abs=0.01)
    assert model.set_params(warm_start=True).fit(table[:40]).families_["spend"] == "amount"


def test_a_hidden_markov_model_takes_amounts():
    table = TABLE.iloc[np.argsort(KIND, kind="stable")]
    model = lt.HMM(2, families={"spend": "amount", "loan": "amount"}, random_state=0).fit(table)
    assert adjusted_rand_score(np.sort(KIND), model.predict(table)) > 0.99
    forecast = model.forecast(table, 1).values
    assert forecast.spend[0] == pytest.approx(np.exp(6), rel=0.15)
    assert forecast.loan[0] == 0


def test_a_selection_over_cofactors_compares_densities_in_the_tables_units():
    X = 5 * np.sinh(np.random.default_rng(0).normal(1, 1, (2000, 1)))
    choice = lt.select(lt.GaussianMixture(1), X, grid={"arcsinh": [0.01, 5, 1e4]})
    assert choice.best.arcsinh == 5
    grid = np.linspace(-500, 3000, 100_000)
    density = np.exp(choice.best.score_samples(grid[:, None]))
    assert np.trapezoid(density, grid) == pytest.approx(1, abs=0.002)
    assert choice.best.log_likelihood_ == pytest.approx(choice.best.score(X) * len(X))


def test_a_column_named_as_an_identifier_is_refused_unless_declared():
    table = TABLE.assign(customerId=np.arange(N) // 2)
    with pytest.raises(ValueError, match='"customerId" looks like an identifier'):
        fitted(table)
    assert fitted(table, families={"customerId": "gaussian"}).n_features_in_ == 4
