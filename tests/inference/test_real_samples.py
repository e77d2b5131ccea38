"""Figures for a paper, where the sample has clusters, weights, empty rows, rounding or wild cells."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from sklearn.exceptions import ConvergenceWarning

import latentia as lt


@pytest.fixture
def rng():
    return np.random.default_rng(7)


def answers(rng, is_high, d=6):
    chances = np.where(is_high[:, None], 0.8, 0.2)
    return pd.DataFrame(np.where(rng.random((len(is_high), d)) < chances, "y", "n")).add_prefix("q")


def pupils():
    rng, school = np.random.default_rng(3), np.arange(60).repeat(12)
    shared = rng.normal(size=(720, 1)) + 0.5 * rng.normal(size=(60, 6))[school]
    table = pd.DataFrame(shared + rng.normal(size=(720, 6))).add_prefix("x")
    return table, school, rng.lognormal(0, 0.8, 720)


def coefficient(table):
    design = np.column_stack([table["home"] == "town", table["x"], np.ones(len(table))])
    return np.linalg.lstsq(design, table["y"].to_numpy(float))[0][0]


@pytest.mark.parametrize(
    "model", [lt.Mixture(1), lt.Mixture(2, covariance_type="diag"), lt.HMM(1)], ids=repr
)
@pytest.mark.parametrize("empty", ["y", "home", "x"])
def test_imputed_tables_keep_a_relation_that_the_model_lacks(rng, model, empty):
    is_town, x = rng.random(2000) < 0.5, rng.normal(size=2000)
    whole = pd.DataFrame(
        {
            "home": np.where(is_town, "town", "farm"),
            "x": x + is_town,
            "y": is_town + x / 2 + rng.normal(size=2000),
        }
    )
    X = whole.assign(**{empty: whole[empty].mask(rng.random(2000) < 0.5)})
    tables = model.set_params(random_state=0).fit(X).impute(X, draws=4)
    assert np.mean([coefficient(table) for table in tables]) == pytest.approx(
        coefficient(whole), abs=0.12
    )


def test_imputed_cells_keep_the_groups_and_the_kind_of_their_column(rng):
    is_high = rng.random(1000) < 0.5
    whole = pd.DataFrame({"size": rng.normal(20.0 * is_high), "visits": rng.poisson(3, 1000)})
    X = whole.mask(rng.random(whole.shape) < 0.3)
    filled = (
        lt.Mixture(2, families={"visits": "poisson"}, random_state=0).fit(X).impute(X, draws=1)[0]
    )
    assert not filled["size"].between(5, 15).any()
    assert set(filled["visits"]) <= set(whole["visits"])


def test_draws_warn_if_the_rows_are_too_few_to_regress(rng):
    X = np.where(rng.random((20, 10)) < 0.1, np.nan, rng.normal(size=(20, 10)))
    with pytest.warns(UserWarning, match="only the relations that the model has"):
        lt.GaussianMixture(covariance_type="diag").fit(X).impute(X, draws=1)


def test_the_test_of_fit_is_scaled_as_in_lavaan():
    """The figures are those of lavaan 0.7.2 with the estimator MLR, with its robust RMSEA and CFI."""
    X, school, weights = pupils()
    clustered = lt.diagnose(lt.FactorAnalysis(1).fit(X), X, cluster=school)
    weighted = lt.diagnose(
        lt.FactorAnalysis(1).fit(X, survey_weight=weights), X, survey_weight=weights
    )
    for found, expected, tolerance in (
        (clustered, [12.983626, 1.370111, 0.163349, 0.029022, 0.995849], 1e-4),
        (weighted, [20.622687, 1.722365, 0.014435, 0.055581, 0.984617], 0.04),
    ):
        assert_allclose(
            [found.chi2, found.scaling_factor, found.p_value, found.rmsea, found.cfi],
            expected,
            tolerance,
        )


def test_patterns_of_answers_get_no_p_value_in_clusters(rng):
    X = answers(rng, rng.random(1500) < 0.5, 4)
    with pytest.warns(UserWarning, match="does not hold under clusters"):
        assert (
            lt.diagnose(
                lt.Mixture(2, random_state=0).fit(X), X, cluster=np.arange(1500) // 30
            ).p_value
            is None
        )


def test_criteria_count_the_effective_rows_of_a_survey(rng, tmp_path):
    X, weights = answers(rng, rng.random(2000) < 0.4), rng.lognormal(0, 1.3, 2000)
    choice = lt.select(
        lt.Mixture(random_state=0), X, grid={"n_components": [1, 2, 3]}, survey_weight=weights
    )
    model, effect = choice.best, np.mean(weights**2) / weights.mean() ** 2
    expected = -2 * model.log_likelihood_ / effect + model.n_parameters_ * np.log(2000 / effect)
    assert model.n_components == 2
    assert choice.table[0]["bic"] == pytest.approx(expected) == model.bic(X, survey_weight=weights)
    model.save(tmp_path / "m.lt")
    assert f"{expected:.2f}" in str(lt.summary(lt.load(tmp_path / "m.lt")))


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    "model", [lt.FactorAnalysis(1, random_state=0), lt.GaussianMixture(2, random_state=0)], ids=repr
)
def test_empty_rows_change_no_criterion_and_no_measure_of_fit(model):
    X = pupils()[0].to_numpy()

    def figures(X):
        found = lt.diagnose(model.fit(X), X)
        row = lt.select(model, X, grid={"n_components": [model.n_components]}).table[0]
        return [model.bic(X), row["bic"], row["icl"], found.rmsea or found.entropy]

    padded = np.vstack([X, np.full(X.shape, np.nan)])
    assert_allclose(figures(X), figures(padded), rtol=1e-6)
    assert model.score(padded) == pytest.approx(model.score(X) / 2)


def test_an_empty_step_of_a_series_is_not_counted_in_bic(rng):
    X = np.where(rng.random((300, 1)) < 0.5, np.nan, rng.normal(size=(300, 1)))
    model = lt.HMM(1).fit(X)
    assert model.bic(X) == pytest.approx(
        2 * np.log(np.isfinite(X).sum()) - 2 * model.log_likelihood_
    )


@pytest.mark.parametrize("effects", [["intercept"], ["intercept", "x"]])
def test_a_variance_of_zero_has_no_standard_error(rng, effects):
    lot, x, noise = (
        np.arange(30).repeat(6),
        np.tile(np.linspace(-1, 1, 6), 30),
        rng.normal(size=(30, 6)),
    )
    noise -= 0.7 * noise @ np.linalg.pinv(design := np.vander(x[:6], 2).T) @ design
    X = pd.DataFrame({"lot": lot, "x": x, "y": x + noise.ravel()})
    model = lt.RegressionMixture(1, random_effects=effects).fit(X, "y", groups="lot")
    with pytest.warns(UserWarning, match="on the boundary"):
        errors = lt.standard_errors(model, X, "y", groups="lot")
    assert np.isnan(errors["random_covariance_"]).all()
    assert errors["coef_"] == pytest.approx(noise.std() / np.linalg.norm(x), rel=0.02)


def test_reversed_items_under_one_slope_are_named(rng):
    X = (
        2 * rng.normal(size=(600, 1)) * [1, 1, 1, 1, -1, -1, -1, -1] + rng.logistic(size=(600, 8))
        > 0
    ) * 1
    with pytest.warns(UserWarning) as caught:  # noqa: PT030
        model = lt.ItemResponse(equal_slopes=True).fit(X)
    assert model.status_ == "degenerate"
    assert np.isnan(model.difficulties_).all()
    assert [w.category for w in caught if "common slope is 0" in str(w.message)] == [
        ConvergenceWarning
    ]
    with pytest.warns(UserWarning, match='"x4": higher answers go with a lower trait'):
        lt.ItemResponse(equal_slopes=True).fit(X[:, :5])


def test_a_column_on_another_scale_that_says_nothing_is_named(rng):
    X = pd.DataFrame(
        np.digitize(rng.normal(size=(500, 1)) + rng.normal(size=(500, 5)), [-1, 0, 1])
    ).add_prefix("q")
    with pytest.warns(UserWarning, match='"shift": the answers have another scale'):
        lt.ItemResponse().fit(X.assign(shift=rng.integers(1, 3, 500)))


@pytest.mark.filterwarnings("ignore:BCH gives")
@pytest.mark.parametrize("seed", range(4))
def test_shares_in_three_steps_are_shares_and_so_are_their_intervals(seed):
    rng = np.random.default_rng(seed)
    is_high = rng.random(400) < 0.5
    X, vote = answers(rng, is_high, 5), np.where(is_high | (rng.random(400) < 0.3), "a", "b")
    table = lt.three_step(lt.Mixture(2, random_state=0).fit(X), X, outcome=vote).table.to_pandas()
    assert (np.diff(table[["lower", "estimate", "upper"]], prepend=0, append=1) >= -1e-12).all()
    assert (table["upper"] - table["lower"]).between(0.01, 0.25).all()


def test_three_steps_leave_out_the_empty_components_of_a_bayesian_mixture(rng):
    kind = rng.integers(2, size=300)
    X = rng.normal(8.0 * kind[:, None], size=(300, 2))
    found = lt.three_step(
        lt.BayesianGaussianMixture(6, random_state=0).fit(X), X, outcome=rng.normal(3.0 * kind)
    )
    assert_allclose(np.sort(found.estimates), [0, 3], atol=0.3)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("family", ["weibull", "lognormal", "gamma"])
def test_a_component_on_one_rounded_value_is_degenerate(rng, family):
    weeks = np.append(np.ceil(rng.gamma(3, 4, 300)), [15.0] * 100 + [14, 16])[:, None]
    is_spike = np.append(np.zeros(300, int), np.ones(102, int))
    assert lt.Mixture(2, families=family).fit(weeks, start=is_spike).status_ == "degenerate"
    wider = weeks + is_spike[:, None] * rng.integers(-1, 2, weeks.shape)
    assert lt.Mixture(2, families=family).fit(wider, start=is_spike).status_ == "converged"


@pytest.mark.parametrize("family", ["poisson", "negative_binomial", "zero_inflated_poisson"])
@pytest.mark.parametrize(("rates", "wild"), [((3, 40), 999_999_999), ((2, 80), 5_000_000)])
def test_one_wild_count_leaves_the_other_groups_apart(rng, family, rates, wild):
    groups = rng.poisson(rates[0], 100), rng.poisson(rates[1], 100), np.array([wild])
    best = sum((np.log(len(g) / 201) + stats.poisson(g.mean()).logpmf(g)).sum() for g in groups)
    model = lt.Mixture(3, families=family, random_state=0).fit(np.concatenate(groups)[:, None])
    assert model.log_likelihood_ > best - 5
