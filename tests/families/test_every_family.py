"""One kit that every family passes. Each case knows its family through SciPy alone."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import logsumexp, softmax
from support import assert_rises

import latentia as lt
from latentia.estimators.attributes import fit_of
from latentia.families.catalogue import FAMILIES

WEIGHTS = np.array([0.65, 0.35])
MEANS = np.array([[0.0, 0.0, 10.0], [6.0, -5.0, 14.0]])
SPREADS = np.array([[[1, 0.6, 0], [0.6, 2, -0.5], [0, -0.5, 1]], np.diag([2.0, 1.0, 0.5])])
CHANCES = np.array([[0.8, 0.15, 0.05], [0.1, 0.2, 0.7]])
ITEMS = {f"x{a}": np.roll(CHANCES, a, axis=1) for a in range(5)}
TOTAL = 40


class Case(NamedTuple):
    truth: dict
    draw: Callable  # (truth, component, rng) -> a row
    density: Callable  # (parameters, component, the cells that are there, their columns)
    expected: Callable  # the same arguments -> the whole row's conditional means
    n_parameters: int  # of one component


def regress(means, matrix, x, seen):
    return means + matrix[:, seen] @ np.linalg.solve(matrix[np.ix_(seen, seen)], x - means[seen])


def item(p, a):
    return p["probabilities"][f"x{a}"]


def negative_binomial(p, j, seen=...):
    sizes, means = np.asarray(p["sizes"])[j, seen], np.asarray(p["means"])[j, seen]
    return sizes, sizes / (sizes + means)


def share(p, j, seen):
    return p["probabilities"][j, seen].sum()


CASES = {
    "gaussian": Case(
        {"means": MEANS, "covariances": SPREADS},
        lambda p, j, rng: rng.multivariate_normal(MEANS[j], SPREADS[j], method="cholesky"),
        lambda p, j, x, s: stats.multivariate_normal.logpdf(
            x, p["means"][j, s], p["covariances"][j][np.ix_(s, s)]
        ),
        lambda p, j, x, s: regress(p["means"][j], p["covariances"][j], x, s),
        9,
    ),
    "student": Case(
        {"means": MEANS, "scales": SPREADS, "df": np.array([3.0, 5.0])},
        lambda p, j, rng: (
            MEANS[j]
            + np.linalg.cholesky(SPREADS[j])
            @ rng.normal(size=3)
            * np.sqrt(p["df"][j] / rng.chisquare(p["df"][j]))
        ),
        lambda p, j, x, s: stats.multivariate_t.logpdf(
            x, p["means"][j, s], p["scales"][j][np.ix_(s, s)], p["df"][j]
        ),
        lambda p, j, x, s: regress(p["means"][j], p["scales"][j], x, s),
        10,
    ),
    "categorical": Case(
        {"probabilities": ITEMS},
        lambda p, j, rng: [rng.multinomial(1, ITEMS[name][j]).argmax() for name in ITEMS],
        lambda p, j, x, s: sum(np.log(item(p, a)[j, int(v)]) for a, v in zip(s, x, strict=True)),
        lambda p, j, x, s: np.array([item(p, a)[j] for a in range(5)]),
        10,
    ),
    "poisson": Case(
        {"rates": np.array([[2.0, 10.0, 300.0], [9.0, 3.0, 320.0]])},
        lambda p, j, rng: rng.poisson(p["rates"][j]),
        lambda p, j, x, s: stats.poisson.logpmf(x, p["rates"][j, s]).sum(),
        lambda p, j, x, s: p["rates"][j],
        3,
    ),
    "negative_binomial": Case(
        {
            "means": np.array([[3.0, 60.0, 8.0], [50.0, 6.0, 90.0]]),
            "sizes": np.array([[2.0, 4.0, 1.0], [5.0, 2.0, 3.0]]),
        },
        lambda p, j, rng: rng.negative_binomial(*negative_binomial(p, j)),
        lambda p, j, x, s: stats.nbinom.logpmf(x, *negative_binomial(p, j, s)).sum(),
        lambda p, j, x, s: p["means"][j],
        6,
    ),
    "gamma": Case(
        {
            "shapes": np.array([[2.0, 9.0, 0.5], [12.0, 3.0, 4.0]]),
            "scales": np.array([[1.0, 500.0, 0.01], [1.0, 200.0, 0.02]]),
        },
        lambda p, j, rng: rng.gamma(p["shapes"][j], p["scales"][j]),
        lambda p, j, x, s: stats.gamma.logpdf(x, p["shapes"][j, s], 0, p["scales"][j, s]).sum(),
        lambda p, j, x, s: p["shapes"][j] * p["scales"][j],
        6,
    ),
    "multinomial": Case(
        {"probabilities": np.array([[0.5, 0.25, 0.15, 0.1], [0.15, 0.2, 0.25, 0.4]])},
        lambda p, j, rng: rng.multinomial(TOTAL, p["probabilities"][j]),
        lambda p, j, x, s: stats.multinomial.logpmf(
            x, x.sum(), p["probabilities"][j, s] / share(p, j, s)
        ),
        lambda p, j, x, s: p["probabilities"][j] * x.sum() / share(p, j, s),
        3,
    ),
    "zero_inflated_poisson": Case(
        {
            "rates": np.array([[2.0, 10.0, 30.0], [9.0, 3.0, 12.0]]),
            "zeros": np.array([[0.4, 0.3, 0.3], [0.3, 0.5, 0.4]]),
        },
        lambda p, j, rng: rng.poisson(p["rates"][j]) * (rng.random(3) > p["zeros"][j]),
        lambda p, j, x, s: np.log(
            (x == 0) * p["zeros"][j, s]
            + (1 - p["zeros"][j, s]) * stats.poisson.pmf(x, p["rates"][j, s])
        ).sum(),
        lambda p, j, x, s: p["rates"][j] * (1 - p["zeros"][j]),
        6,
    ),
    "weibull": Case(
        {
            "shapes": np.array([[2.0, 6.0, 0.8], [5.0, 3.0, 2.0]]),
            "scales": np.array([[1.0, 500.0, 0.01], [4.0, 200.0, 0.05]]),
        },
        lambda p, j, rng: rng.weibull(p["shapes"][j]) * p["scales"][j],
        lambda p, j, x, s: stats.weibull_min.logpdf(
            x, p["shapes"][j, s], 0, p["scales"][j, s]
        ).sum(),
        lambda p, j, x, s: stats.weibull_min.mean(p["shapes"][j], 0, p["scales"][j]),
        6,
    ),
    "lognormal": Case(
        {
            "medians": np.array([[1.0, 500.0, 0.01], [6.0, 150.0, 0.05]]),
            "sigmas": np.array([[0.5, 0.2, 0.6], [0.3, 0.4, 0.5]]),
        },
        lambda p, j, rng: rng.lognormal(np.log(p["medians"][j]), p["sigmas"][j]),
        lambda p, j, x, s: stats.lognorm.logpdf(x, p["sigmas"][j, s], 0, p["medians"][j, s]).sum(),
        lambda p, j, x, s: stats.lognorm.mean(p["sigmas"][j], 0, p["medians"][j]),
        6,
    ),
}


@pytest.fixture(params=[name for name in FAMILIES if name not in ("von_mises_fisher", "amount")])
def name(request):
    """Directions, which cannot have missing cells, and amounts have test files of their own."""
    return request.param


def draw(name, n, missing=0.0):
    case, rng = CASES[name], np.random.default_rng(0)
    z = (rng.random(n) > WEIGHTS[0]).astype(int)
    X = np.array([case.draw(case.truth, j, rng) for j in z], float)
    gone = rng.random(X.shape) < missing
    X[gone & ~gone.all(axis=1, keepdims=True)] = np.nan
    return X, z


def mixture(name, k=2, **options):
    return lt.Mixture(k, **{"families": name, "n_init": 1, "random_state": 0} | options)


def parameters(model, name):
    return model.distributions_[name]._asdict()


def flat(values):
    if not isinstance(values, dict):
        return np.ravel(values)
    return np.concatenate([flat(v) for key, v in values.items() if key != "levels"])


def by_component(function, p, row):
    seen = np.flatnonzero(~np.isnan(row))
    return np.array([function(p, j, row[seen], seen) for j in range(2)])


def log_joint(model, name, X):
    p = parameters(model, name)
    return np.log(model.weights_) + [by_component(CASES[name].density, p, row) for row in X]


def at_truth(name, X, **options):
    start = {"weights_": WEIGHTS, "distributions_": {name: CASES[name].truth}}
    return mixture(name, fixed=tuple(start), **options).fit(X, start=start)


def assert_near_truth(model, name):
    np.testing.assert_allclose(model.weights_, WEIGHTS, atol=0.03)
    for field, truth in CASES[name].truth.items():
        slack = 0.12 if field in ("covariances", "scales", "means") and name != "gamma" else 0.0
        slack = 0.04 if field == "probabilities" else slack
        found = flat(parameters(model, name)[field])
        np.testing.assert_allclose(found, flat(truth), rtol=0.2, atol=slack, err_msg=field)


@pytest.mark.parametrize("missing", [0, 0.25])
def test_density_is_scipys_with_missing_cells_as_marginals(name, missing):
    X, z = draw(name, 80, missing)
    model = mixture(name).fit(X, start=z)
    with np.errstate(divide="ignore"):
        joint = log_joint(model, name, X)
    np.testing.assert_allclose(model.score_samples(X), logsumexp(joint, axis=1), atol=1e-7)
    np.testing.assert_allclose(model.predict_proba(X), softmax(joint, axis=1), atol=1e-7)
    assert model.log_likelihood_ == pytest.approx(logsumexp(joint, axis=1).sum(), rel=1e-9)
    assert (model.trace_[-1] == model.log_likelihood_) == (not model.prior_)


@pytest.mark.parametrize("missing", [0, 0.25])
def test_model_passes_check_model(name, missing):
    X, _ = draw(name, 150, missing)
    assert lt.check_model(fit_of(mixture(name).fit(X)).model, X) is None


def test_known_parameters_are_recovered_through_missing_cells(name):
    X, _ = draw(name, 5000, 0.1)
    model = mixture(name, n_init=2).fit(X)
    assert model.converged_
    assert_rises(model.trace_)
    assert_near_truth(model, name)
    assert model.log_likelihood_ > at_truth(name, X).log_likelihood_


def test_samples_come_from_the_fitted_parameters(name):
    model = at_truth(name, draw(name, 100)[0])
    X, z = model.sample(8000)
    np.testing.assert_array_equal(X, model.sample(8000)[0])
    assert_near_truth(mixture(name).fit(X, labels=z), name)


def test_parameters_are_counted(name):
    X, z = draw(name, 100)
    model, count = mixture(name).fit(X, start=z), 2 * CASES[name].n_parameters + 1
    assert model.n_parameters_ == count
    assert model.bic(X) == pytest.approx(count * np.log(100) - 2 * model.log_likelihood_)
    assert model.aic(X) == pytest.approx(2 * count - 2 * model.log_likelihood_)
    assert mixture(name, outliers=True).fit(X, start=z).n_parameters_ == count + 1


def test_fixed_parameters_stay_and_count_nothing(name):
    model = at_truth(name, draw(name, 100)[0])
    assert model.n_parameters_ == 0
    np.testing.assert_allclose(flat(parameters(model, name)), flat(CASES[name].truth), atol=1e-12)


def test_missing_cells_are_filled_with_conditional_expectations(name):
    X, _ = draw(name, 60, 0.2)
    model = at_truth(name, X)
    q, p = softmax(log_joint(model, name, X), axis=1), parameters(model, name)
    each = np.array([by_component(CASES[name].expected, p, row) for row in X])
    expected = np.einsum("ij,ij...->i...", q, each)
    expected = expected.argmax(axis=2) if name == "categorical" else expected
    expected = (
        expected.round()
        if name in ("poisson", "zero_inflated_poisson", "negative_binomial", "multinomial")
        else expected
    )
    np.testing.assert_allclose(model.impute(X), np.where(np.isnan(X), expected, X), atol=1e-8)


def test_a_row_with_nothing_gets_the_prior_and_adds_nothing(name):
    X, z = draw(name, 100, 0.1)
    more = np.vstack([X, np.full(X.shape[1], np.nan)])
    model, other = mixture(name).fit(X, start=z), mixture(name).fit(more, start=[*z, 0])
    assert other.log_likelihood_ == pytest.approx(model.log_likelihood_, abs=2e-3)
    np.testing.assert_allclose(model.predict_proba(more)[-1], model.weights_)
    assert model.score_samples(more)[-1] == pytest.approx(0, abs=1e-9)
    assert np.isfinite(model.impute(more)).all()


@pytest.mark.filterwarnings("ignore:the fit had not converged")
def test_weights_equal_copies(name):
    X, z = draw(name, 150, 0.1)
    copies = np.random.default_rng(1).integers(0, 4, len(X))
    options = {"solver": "plain", "tol": 0, "max_iter": 8}
    copied = mixture(name, **options).fit(X.repeat(copies, axis=0), start=z.repeat(copies))
    X[copies == 0] = -1234.5  # outside most supports, but of no weight
    weighted = mixture(name, **options).fit(X, sample_weight=copies, start=z)
    np.testing.assert_allclose(weighted.trace_, copied.trace_, rtol=1e-9)
    found, expected = (flat(parameters(model, name)) for model in (weighted, copied))
    np.testing.assert_allclose(found, expected, rtol=1e-6, atol=1e-9)


def test_search_and_both_solvers_reach_one_optimum(name):
    X, z = draw(name, 300, 0.1)
    plain, fast = (mixture(name, solver=s).fit(X, start=z) for s in ("plain", "squarem"))
    searched = mixture(name, n_init="auto").fit(X)
    for model in (fast, searched):
        assert_rises(model.trace_)
        assert model.log_likelihood_ == pytest.approx(plain.log_likelihood_, abs=0.01)
    assert searched.search_.n_agreeing > 1
    assert searched.weights_[0] > searched.weights_[1]


def test_selection_finds_two_groups(name):
    X, _ = draw(name, 300)
    chosen = lt.select(mixture(name, n_init=2), X, grid={"n_components": [1, 2, 3]})
    assert chosen.best.n_components == 2


def test_single_precision_input_gives_the_same_fit(name):
    X, z = draw(name, 200, 0.1)
    X = X.astype(np.float32)
    single, double = (mixture(name).fit(cells, start=z) for cells in (X, X.astype(float)))
    assert single.log_likelihood_ == pytest.approx(double.log_likelihood_, abs=0.01)


@pytest.mark.parametrize(
    ("family", "value"),
    [
        *((f, v) for f in ("poisson", "negative_binomial", "multinomial") for v in (-1, 2.5)),
        *(("gamma", v) for v in (0, -3.5)),
        *((f, np.inf) for f in CASES if f != "categorical"),
    ],
)
def test_a_value_outside_the_support_is_named(family, value):
    good = pd.DataFrame(draw(family, 40)[0]).add_prefix("c")
    bad = good.copy()
    bad.loc[17, "c1"] = value
    for use in (mixture(family).fit, mixture(family, 1).fit(good).predict):
        with pytest.raises(ValueError, match=f'column "c1", row 17: {value} '):
            use(bad)


def test_an_empty_column_is_named(name):
    table = pd.DataFrame(draw(name, 40)[0]).add_prefix("c").assign(c1=np.nan)
    with pytest.raises(ValueError, match='"c1" is empty'):
        mixture(name).fit(table)


def test_families_side_by_side_are_independent_within_a_component():
    blocks = {name: draw(name, 200, 0.1)[0] for name in CASES}
    frames = [pd.DataFrame(X).add_prefix(f"{name} ") for name, X in blocks.items()]
    table = pd.concat(frames, axis=1).sample(frac=1, axis=1, random_state=0)
    families, z = {column: column.split()[0] for column in table}, draw("gamma", 200)[1]
    whole = mixture(families).fit(table, labels=z)
    parts = [mixture(name).fit(X, labels=z).log_likelihood_ for name, X in blocks.items()]
    prior = np.log(whole.weights_)[z].sum()
    assert whole.families_ == families
    assert whole.log_likelihood_ == pytest.approx(sum(parts) - (len(parts) - 1) * prior, abs=0.02)


@pytest.mark.parametrize("family", ["poisson", "negative_binomial", "gamma"])
def test_a_constant_column_changes_no_choice(family):
    X, z = draw(family, 200)
    wider = np.column_stack([X, np.full(200, 1.0 if family == "gamma" else 0.0)])
    model, other = mixture(family).fit(X, start=z), mixture(family).fit(wider, start=z)
    assert other.converged_
    assert other.n_parameters_ == model.n_parameters_
    assert other.log_likelihood_ == pytest.approx(model.log_likelihood_, abs=0.01)


@pytest.mark.parametrize("family", ["poisson", "negative_binomial"])
def test_counts_in_the_billions_are_fitted(family):
    X = np.random.default_rng(0).poisson(np.repeat([2e9, 2.1e9], 100))[:, None]
    model = mixture(family).fit(X)
    assert model.converged_
    np.testing.assert_allclose(np.sort(model.distributions_[family][0].ravel()), [2e9, 2.1e9], 1e-4)


@pytest.mark.parametrize(("family", "field"), [("gamma", "scales"), ("negative_binomial", "sizes")])
def test_a_start_of_zero_is_refused_where_it_has_no_density(family, field):
    start = {"distributions_": {family: CASES[family].truth | {field: np.zeros((2, 3))}}}
    with pytest.raises(ValueError, match="positive"):
        mixture(family, fixed=["distributions_"]).fit(draw(family, 50)[0], start=start)


@pytest.mark.parametrize("family", ["categorical", "multinomial", "poisson"])
def test_zeros_in_a_start_stay_zero(family):
    X, _ = draw(family, 200)
    gap = np.array([[0.9, 0.1, 0.0], [0.1, 0.2, 0.7]])
    given = {
        "categorical": {"probabilities": ITEMS | {"x0": gap}},
        "multinomial": {"probabilities": np.array([[0.6, 0.2, 0.2, 0.0], [0.25] * 4])},
        "poisson": {"rates": np.array([[0.0, 10.0, 300.0], [9.0, 3.0, 320.0]])},
    }[family]
    model = mixture(family).fit(X, start={"weights_": WEIGHTS, "distributions_": {family: given}})
    assert flat(parameters(model, family))[flat(given) == 0] == pytest.approx(0, abs=1e-100)
