"""`JointModel` against closed forms, in any units, and with everything that the engine gives a model."""

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats
from scipy.special import expit, logsumexp
from sklearn.exceptions import ConvergenceWarning
from support import assert_rises

import latentia as lt

pytestmark = pytest.mark.filterwarnings("error")


def joint(hidden, parameters, start, log_density, **more):
    """A model from its parts. `start` is a dict, or a function of the generator."""
    members = {
        "hidden": hidden,
        "parameters": parameters,
        "start": lambda self, X, rng: start(rng) if callable(start) else start,
        "log_density": lambda self, X, z, p: log_density(X, z, p),
    }
    return type("Trial", (lt.JointModel,), members | more)()


def gaussian(x, mean, deviation):
    return -0.5 * ((x - mean) / deviation) ** 2 - np.log(deviation * np.sqrt(2 * np.pi))


def levels(mean=0.0, between=1.0, within=1.0, **more):
    return joint(
        lt.Normal(1),
        {"mean": "real", "between": "positive", "within": "positive"},
        {"mean": mean, "between": between, "within": within},
        lambda X, z, p: gaussian(X[:, 0], p.mean + p.between * z[:, 0], p.within),
        **more,
    )


def repeated(n=40, size=5, mean=3.0, between=2.0, within=1.0):
    rng = np.random.default_rng(0)
    return rng.normal(rng.normal(mean, between, (n, 1)), within, (n, size)).ravel(), np.arange(
        n
    ).repeat(size)


def analysis_of_variance(y, size=5):
    """The maximum of a balanced one-way design: its estimates, their errors and its log-likelihood."""
    y = y.reshape(-1, size)
    n, within, total = len(y), y.var(axis=1, ddof=1).mean(), y.mean(axis=1).var()
    between = total - within / size
    errors = np.sqrt(
        [
            total / n,
            (total**2 / n + (within / size) ** 2 / (n * (size - 1))) / (2 * between),
            within / (2 * n * (size - 1)),
        ]
    )
    best = (
        -n
        / 2
        * (size * np.log(2 * np.pi * np.e) + (size - 1) * np.log(within) + np.log(size * total))
    )
    return np.array([y.mean(), np.sqrt(between), np.sqrt(within)]), errors, best


def rates(k=2, **more):
    return joint(
        lt.Classes(k),
        {"rates": "positive"},
        lambda rng: {"rates": np.sort(rng.uniform(1, 9, k))},
        lambda X, z, p: stats.poisson.logpmf(X[:, 0], p.rates[z]),
        **more,
    )


COUNTS = np.random.default_rng(0).poisson(np.repeat([2.0, 8.0], [120, 280]))


@pytest.mark.parametrize(
    ("mean", "between", "within", "start"),
    [
        (3, 2, 1, (0, 1, 1)),
        (3, 2, 0.01, (0, 1, 1)),  # the posterior is 450 times narrower than the prior
        (700, 40, 5, (0, 1, 1)),
        (700, 40, 5, (2000, 5, 50)),
        (1e-3, 2e-4, 1e-4, (0, 1, 1)),
        (1e7, 3e5, 1e5, (5e6, 1e6, 1e6)),
        (3, 2, 1, (0, 1e-3, 30)),
    ],
)
def test_a_normal_level_matches_the_analysis_of_variance(mean, between, within, start):
    y, groups = repeated(mean=mean, between=between, within=within)
    estimates, errors, best = analysis_of_variance(y)
    result = lt.em(levels(*start), y, groups=groups)
    assert result.status == "converged"
    assert_rises(result.trace)
    assert result.log_likelihood == pytest.approx(best, abs=1e-3)
    assert (np.abs([*result.params.values()] - estimates) < 0.02 * errors).all()
    assert_allclose(
        [*lt.standard_errors(result, y, groups=groups)["params"].values()], errors, rtol=0.01
    )


def test_three_normal_variables_give_the_exact_likelihood():
    rng = np.random.default_rng(0)
    design = np.vander(np.linspace(-1, 1, 6), 3)
    y = rng.normal(rng.normal([1, 2, 3], [2, 1, 0.5], (30, 3)) @ design.T, 0.3)
    model = joint(
        lt.Normal(3),
        {"beta": "real", "spreads": "positive", "noise": "positive"},
        {"beta": np.zeros(3), "spreads": np.ones(3), "noise": 1},
        lambda X, z, p: gaussian(X, (p.beta + p.spreads * z) @ design.T, p.noise).sum(axis=1),
    )

    def exact(v):
        covariance = design * v[3:6] ** 2 @ design.T + v[6] ** 2 * np.eye(6)
        return stats.multivariate_normal.logpdf(y, design @ v[:3], covariance).sum()

    result = lt.em(model, y)
    best = optimize.minimize(lambda v: -exact(v), [1, 2, 3, 2, 1, 0.5, 0.3])
    assert result.log_likelihood == pytest.approx(
        exact(np.hstack([*result.params.values()])), abs=1e-6
    )
    assert result.log_likelihood == pytest.approx(-best.fun, abs=1e-3)


def logistic(n_slopes=1):
    return joint(
        lt.Normal(1),
        {"beta": "real", "sigma": "positive"},
        {"beta": np.zeros(n_slopes + 1), "sigma": 1},
        lambda X, z, p: np.log(
            expit((2 * X[:, 0] - 1) * (p.beta[0] + X[:, 1:] @ p.beta[1:] + p.sigma * z[:, 0]))
        ),
    )


def answers(sigma=1.0, n=100):
    rng, groups = np.random.default_rng(1), np.arange(n).repeat(6)
    x = rng.normal(size=6 * n)
    return np.column_stack(
        [rng.random(6 * n) < expit(x + rng.normal(0, sigma, n)[groups]), x]
    ), groups


def test_skewed_posteriors_are_integrated_to_the_promised_precision():
    X, groups = answers(sigma=5)  # most persons always give one answer
    result = lt.em(logistic(), X, groups=groups)
    (intercept, slope), sigma, z = *result.params.values(), np.linspace(-9, 9, 3601)
    rows = np.log(expit((2 * X[:, :1] - 1) * (intercept + slope * X[:, 1:] + sigma * z)))
    joint = rows.reshape(100, 6, -1).sum(axis=1) + stats.norm.logpdf(z) + np.log(0.005)
    assert result.log_likelihood == pytest.approx(logsumexp(joint, axis=1).sum(), abs=1e-4)
    means = np.exp(joint - logsumexp(joint, axis=1, keepdims=True)) @ z
    order = np.random.default_rng(0).permutation(len(X))
    assert_allclose(
        lt.posterior(result, X[order], groups=groups[order])[:, 0], means[groups[order]], atol=1e-4
    )


@pytest.mark.parametrize(("unit", "origin"), [(1e6, 0), (1e-6, 0), (5, 2000)])
def test_the_units_of_a_predictor_change_only_those_of_its_slope(unit, origin):
    X, groups = answers()
    moved = X * [1, unit] + [0, origin]
    fits = [lt.em(logistic(), table, groups=groups) for table in (X, moved)]
    errors = [
        lt.standard_errors(fit, table, groups=groups)["params"]
        for fit, table in zip(fits, (X, moved), strict=True)
    ]
    assert fits[1].log_likelihood == pytest.approx(fits[0].log_likelihood, abs=1e-3)
    assert errors[1]["beta"][1] * unit == pytest.approx(errors[0]["beta"][1], rel=2e-3)


def test_classes_match_the_built_in_mixture_with_its_errors_and_criteria():
    result = lt.em(rates(), COUNTS, random_state=0)
    table = COUNTS[:, None]
    mixture = lt.Mixture(2, families="poisson", random_state=0).fit(table)
    order = np.argsort(-result.params["weights"])
    assert result.search.n_starts > 1
    assert lt.criteria(result, COUNTS)["bic"] == pytest.approx(mixture.bic(table), abs=0.01)
    assert_allclose(lt.posterior(result, COUNTS)[:, order], mixture.predict_proba(table), atol=5e-3)
    for options in ({}, {"robust": True}, {"cluster": np.arange(400) // 20}):
        ours, theirs = (
            lt.standard_errors(result, COUNTS, **options),
            lt.standard_errors(mixture, table, **options),
        )
        assert_allclose(ours["params"]["weights"][order], theirs["weights_"], rtol=0.01)
        assert (ours.method, ours.df) == (theirs.method, theirs.df)


def test_classes_that_start_alike_come_apart():
    result = lt.em(rates(), COUNTS, start={"rates": [5, 5]})
    assert result.log_likelihood == pytest.approx(
        lt.em(rates(), COUNTS, random_state=0).log_likelihood, abs=1e-3
    )


def test_a_simplex_gives_latent_classes_of_categories():
    rng = np.random.default_rng(0)
    X = np.where(
        rng.random((300, 4)) < 0.7, rng.integers(2, size=(300, 1)), rng.integers(3, size=(300, 4))
    )
    model = joint(
        lt.Classes(2),
        {"chances": "simplex"},
        lambda rng: {"chances": rng.dirichlet([5] * 3, (2, 4))},
        lambda X, z, p: np.log(p["chances"][z[:, None], range(4), X.astype(int)]).sum(axis=1),
    )
    mixture = lt.Mixture(2, families="categorical", prior=None, random_state=0).fit(X)
    assert lt.criteria(lt.em(model, X, random_state=0), X)["bic"] == pytest.approx(
        mixture.bic(X), abs=0.01
    )


def test_a_weight_is_a_number_of_copies():
    values, copies = np.unique(COUNTS, return_counts=True)
    tables = COUNTS, lt.Batch(values, copies)
    fits = [lt.em(rates(), table, start={"rates": [1, 9]}) for table in tables]
    errors = [
        lt.standard_errors(fit, table, robust=True)["params"]["rates"]
        for fit, table in zip(fits, tables, strict=True)
    ]
    assert fits[0].log_likelihood == pytest.approx(fits[1].log_likelihood)
    assert_allclose(*errors, rtol=1e-4)


def test_threads_files_and_dask_give_the_same_fit(tmp_path):
    y, groups = repeated(n=3000)
    best = analysis_of_variance(y)[2]
    one, two = (lt.em(levels(), y, groups=groups, n_jobs=n, random_state=0) for n in (1, 2))
    assert one.params == two.params
    assert one.log_likelihood == pytest.approx(best, abs=1e-3)
    pd.DataFrame({"y": y, "id": groups}).to_csv(tmp_path / "y.csv", index=False)
    scan = lt.scan(tmp_path / "y.csv")
    scanned = lt.em(levels(), scan, groups="id")
    assert scanned.log_likelihood == pytest.approx(best, abs=1e-3)
    errors = lt.standard_errors(scanned, scan, groups="id")["params"]
    assert_allclose([*errors.values()], analysis_of_variance(y)[1], rtol=0.01)
    spread = lt.em(levels(), da.from_array(np.column_stack([y, groups]), (4001, 2)), groups="x1")
    assert spread.log_likelihood == pytest.approx(best, abs=1e-3)


def test_held_entries_stay_and_are_not_counted():
    fixed = {"rates": [np.nan, 5, np.nan], "weights": [np.nan, np.nan, 0.5]}
    result = lt.em(rates(3), COUNTS, fixed=fixed, random_state=0)

    def exact(v):
        return np.log(
            stats.poisson.pmf(COUNTS[:, None], [v[0], 5, v[1]]) @ [v[2], 0.5 - v[2], 0.5]
        ).sum()

    best = optimize.minimize(lambda v: -exact(v), [2, 8, 0.3], bounds=[(1, 9), (1, 12), (0, 0.5)])
    assert (result.params["rates"][1], result.params["weights"][2]) == (5, 0.5)
    assert result.log_likelihood == pytest.approx(-best.fun, abs=1e-3)
    assert lt.criteria(result, COUNTS)["n_parameters"] == 3
    assert lt.standard_errors(result, COUNTS)["params"]["rates"][1] == 0
    y, groups = repeated()
    assert lt.em(levels(within=0.7), y, groups=groups, fixed=["within"]).params["within"] == 0.7


def test_a_prior_is_added_to_the_objective_and_to_the_information():
    y, groups = repeated()
    model = levels(log_prior=lambda self, p: -2 * p.mean**2)
    result = lt.em(model, y, groups=groups, fixed={"between": 2, "within": 1})
    precision = 40 / (4 + 1 / 5)
    assert result.params["mean"] == pytest.approx(y.mean() * precision / (precision + 4), abs=3e-3)
    assert result.objective == pytest.approx(result.log_likelihood - 2 * result.params["mean"] ** 2)
    assert lt.standard_errors(result, y, groups=groups)["params"]["mean"] == pytest.approx(
        (precision + 4) ** -0.5, rel=1e-4
    )


def test_tables_and_callbacks_speak_in_the_models_own_names():
    (X, groups), seen = answers(), []
    result = lt.em(logistic(), X, groups=groups, callback=lambda step: seen.append(step.params))
    errors = lt.standard_errors(result, X, groups=groups)
    table = lt.tidy(result, errors).to_pydict()
    assert table["label"] == errors.labels == ["beta[0]", "beta[1]", "sigma"]
    assert table["p_value"][1] < 1e-6
    assert table["p_value"][2] is None
    assert table["lower"][2] * table["upper"][2] == pytest.approx(result.params["sigma"] ** 2)
    assert "beta[1]" in str(lt.summary(result, errors=errors))
    assert seen[-1]["sigma"] == result.params["sigma"]


def test_a_spread_of_zero_is_on_the_boundary():
    y, groups = repeated()
    y = y - y.reshape(-1, 5).mean(axis=1).repeat(5) * 0.9
    result = lt.em(levels(), y, groups=groups)
    assert result.log_likelihood == pytest.approx(gaussian(y, y.mean(), y.std()).sum(), abs=1e-3)
    with pytest.warns(UserWarning, match="between: on the boundary"):
        errors = lt.standard_errors(result, y, groups=groups)["params"]
    assert errors["mean"] == pytest.approx(y.std() / np.sqrt(200), rel=0.01)


def test_parameters_that_the_data_cannot_tell_apart_are_named():
    y = repeated()[0]
    with pytest.warns(UserWarning, match='do not identify "between", "within"'):
        result = lt.em(levels(), y)
    with pytest.warns(UserWarning, match="between and 1 more: not identified"):
        assert lt.standard_errors(result, y)["params"]["mean"] == pytest.approx(
            y.std() / np.sqrt(200), rel=0.01
        )
    X, groups = answers()
    with pytest.warns(UserWarning, match=r'identify "beta\[1\]", "beta\[2\]":'):
        lt.em(logistic(2), X[:, [0, 1, 1]] * [1, 1, 3], groups=groups)
    with pytest.raises(AssertionError, match=r'identify "beta\[2\]":'):
        lt.check_model(logistic(2), X[:, [0, 1, 1]] * [1, 1, 0], groups=groups)


def test_a_class_that_collapses_is_degenerate_and_loses_to_a_sound_fit():
    x = np.append(np.random.default_rng(0).normal(np.repeat([0, 5], 50)), [9.0, 9.0])
    model = joint(
        lt.Classes(2),
        {"means": "real", "spreads": "positive"},
        lambda rng: {"means": rng.choice([0, 4, 9], 2, replace=False), "spreads": [2, 2]},
        lambda X, z, p: gaussian(X[:, 0], p.means[z], p.spreads[z]),
    )
    with pytest.warns(ConvergenceWarning, match="closed in"):
        assert lt.em(model, x, start={"means": [2, 9], "spreads": [3, 0.1]}).status == "degenerate"
    assert lt.em(model, x, random_state=0).params["spreads"].min() > 0.5


@pytest.mark.parametrize(
    ("log_density", "message"),
    [
        (
            lambda X, z, p: gaussian(X[:, 0], p.a + z, 1),
            r"one value for each row.*z has \(200, 1\)",
        ),
        (lambda X, z, p: gaussian(X[:, 0], z[:, 0], 1), 'does not use "a"'),
        (lambda X, z, p: np.log(X[:, 0] - p.a + z[:, 0]), r"is nan for row \d+, at a=1"),
        (
            lambda X, z, p: gaussian(X[:, 0] - X.mean(), p.a * z[:, 0], 1),
            "changes with the other rows",
        ),
        (lambda X, z, p: gaussian(X[:, 0], p.a * np.arange(200), 1), "must be a column of X"),
    ],
)
def test_a_faulty_density_is_refused_in_the_users_own_names(log_density, message):
    model = joint(lt.Normal(), {"a": "real"}, {"a": 1}, log_density)
    with pytest.raises(ValueError, match=message):
        lt.em(model, repeated()[0])
    with pytest.raises(AssertionError, match=message):
        lt.check_model(model, repeated()[0])


@pytest.mark.parametrize(
    ("log_density", "message"),
    [
        (lambda X, z, p: gaussian(X[:, 0], p.a, np.sqrt(4 + 3 * z[:, 0])), "NaN at likely values"),
        (lambda X, z, p: gaussian(X[:, 0], p.a + 3 * (z[:, 0] > 0.3), 1), "may be off by"),
        (
            lambda X, z, p: gaussian(X[:, 0] + 4, p.a * (z[:, 0] - 0.1) ** 2, 0.1),
            "several separate peaks",
        ),
    ],
)
def test_an_integral_that_cannot_be_trusted_gets_a_warning(log_density, message):
    with pytest.warns(UserWarning) as caught:  # noqa: PT030
        lt.em(joint(lt.Normal(), {"a": "real"}, {"a": 1}, log_density), repeated(n=6)[0])
    assert message in str(caught[0].message)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: lt.Normal(4), "at most 3 variables"),
        (
            lambda: lt.em(levels(between=0), [1, 2]),
            '"between" is declared "positive", and cannot be 0',
        ),
        (lambda: lt.em(levels(), [1, 2], fixed={"meen": 0}), 'did you mean "mean"'),
        (lambda: lt.em(levels(), [1, np.nan]), "row 1.*empty cell"),
        (
            lambda: lt.em(rates(), [1, 2], start={"rates": [1, 2, 3]}),
            r'"rates" must be numbers of shape \(2,\)',
        ),
        (lambda: lt.em(rates(), [1, 2], fixed={"weights": [0.7, 0.7]}), "add up to 1"),
        (
            lambda: lt.em(levels(), lt.Batch([1, 2], [1, 2]), groups=[0, 0]),
            "changes within a group",
        ),
        (lambda: lt.em(levels(), [1, 2], solver="online"), "solver of a JointModel"),
        (
            lambda: lt.em(joint(lt.Normal(), {"a": "postive"}, {"a": 1}, None), [1]),
            'mean "positive"',
        ),
        (lambda: lt.em(joint(lt.Normal(), {"a": "real"}, {}, None), [1]), 'no value for "a"'),
    ],
)
def test_bad_input_gets_a_plain_error(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_later_calls_need_the_rows_and_the_groups_of_the_fit():
    y, groups = repeated()
    result = lt.em(levels(), y, groups=groups)
    with pytest.raises(ValueError, match="fitted with groups="):
        lt.posterior(result, y)
    with pytest.raises(ValueError, match="not the rows of the fit"):
        lt.standard_errors(result, y + 1, groups=groups)
