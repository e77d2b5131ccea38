"""`lt.standard_errors`, against closed forms and against the Hessian of the log-likelihood."""

import copy
import functools

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import scipy.linalg
from scipy.special import polygamma
from support import MEASURES, groups, penguins

import latentia as lt
from latentia.estimators.attributes import fit_of
from latentia.families.catalogue import FAMILIES
from latentia.fitting.attribute_trees import leaves_of, to_vector
from latentia.fitting.declarations import expanded
from latentia.fitting.reading import new_rows
from latentia.inference import standard_errors as module
from latentia.inference.standard_errors import BOUNDARY, COLLINEAR, DEGENERATE, UNIDENTIFIED

pytestmark = pytest.mark.filterwarnings("ignore:no standard error")

N = 300
Z = (np.arange(N) % 5 < 2).astype(int)
EXACT = {"tol": 1e-14, "max_iter": 5000, "n_jobs": 1}


def table(family, z=Z, missing=False):
    """Two overlapping groups."""
    rng, side = np.random.default_rng(1), z[:, None]
    shape = len(z), 2
    normal = rng.normal(size=shape) @ [[1, 0.6], [0, 0.7]] * (1 + side * [0.5, -0.3])
    chances = np.array([[0.6, 0.3, 0.1], [0.15, 0.25, 0.6]])[z]
    X = {
        "gaussian": normal + side * [3, -1],
        "student": normal / np.sqrt(rng.chisquare(3, (len(z), 1)) / 3) + side * [4, -2],
        "categorical": (rng.random((len(z), 4)) < 0.25 + 0.55 * side),
        "poisson": rng.poisson([2, 6] + side * [4, -3]),
        "negative_binomial": rng.negative_binomial(3, 3 / ([5, 23] + side * [15, -17])),
        "gamma": rng.gamma(4 + 3 * side, 1 + side * [1.5, -0.8]),
        "multinomial": rng.multinomial(8, chances),
        "zero_inflated_poisson": rng.poisson([3, 9] + side * [6, -5]) * (rng.random(shape) > 0.25),
        "weibull": rng.weibull(2 + side, shape) * (1 + side * [2, -0.6]),
        "lognormal": np.exp(normal + side * [3, -1]),
        "amount": np.exp(normal + side * [3, -1]) * (rng.random(shape) > [0, 0.2] * (1 + side)),
        "von_mises_fisher": rng.normal(size=(len(z), 3)) + [2, 0, 1] + side * [-3, 3, 0],
    }[family].astype(float)
    if missing:
        X[rng.random(X.shape) < 0.12] = np.nan
    return X


def hessian(function, size, step=2e-4):
    moves, found = np.eye(size) * step, np.zeros((size, size))
    middle = function(np.zeros(size))
    own = [function(move) + function(-move) - 2 * middle for move in moves]
    for a, b in zip(*np.tril_indices(size), strict=True):
        both = function(moves[a] + moves[b]) + function(-moves[a] - moves[b]) - 2 * middle
        found[a, b] = found[b, a] = (both - own[a] - own[b]) / (2 * step**2)
    return found


def jacobian(function, size, step=1e-5):
    return np.array([function(move) - function(-move) for move in np.eye(size) * step]).T / step / 2


def assert_agrees_with_hessian(fitted, X, y=None, *, n_held=0, rtol=2e-3, **per_row):
    """The reference uses no bound, and keeps as many directions as the model has parameters."""
    errors = lt.standard_errors(fitted, X, y, **per_row)
    rows = new_rows(fit_of(fitted), X, {"y": y, **per_row})
    model, params = fit_of(fitted).restored
    centre = model.to_coordinates(params)

    def export(params):
        definition, layout = fit_of(fitted).definition, fit_of(fitted).layout
        shown = expanded(definition, layout, definition.export(layout, model, params))
        return {
            name: shown[name]
            for name in shown
            if name != "weights_" or not getattr(fitted, "covariates", None)
        }

    def at(move):
        return model.from_coordinates(centre + move, params)

    slopes = jacobian(lambda move: model.to_coordinates(at(move)), len(centre), 1e-4)
    tangents = scipy.linalg.orth(slopes * (np.abs(np.diag(slopes)) > 1e-6), 1e-2)
    curvature = -hessian(lambda move: model.e_step(at(tangents @ move), rows)[1], tangents.shape[1])
    values, vectors = (
        part[..., n_held - fitted.n_parameters_ :] for part in np.linalg.eigh(curvature)
    )
    shown = jacobian(lambda move: to_vector(export(at(tangents @ move))), len(curvature))
    values /= fit_of(fitted).layout.prior.row_weight
    expected = np.linalg.norm(shown @ vectors / np.sqrt(values), axis=1)
    found = to_vector({name: errors[name] for name in export(params)})
    assert n_held or not errors.reasons
    known = ~np.isnan(found)
    np.testing.assert_allclose(found[known], expected[known], rtol=rtol, atol=1e-7)
    return errors


def regression_rows(family):
    rng = np.random.default_rng(2)
    X = rng.normal(size=(N, 2))
    link = np.where(Z, 1.5 + X @ [0.5, -0.4], X @ [-0.6, 0.2])
    if family == "binomial":
        return X, rng.binomial(12, 1 / (1 + np.exp(-link))), {"trials": 12}
    return (
        X,
        link + 0.4 * rng.normal(size=N) if family == "gaussian" else rng.poisson(np.exp(link)),
        {},
    )


def factor_rows(noise=0.6, n=N, seed=3):
    rng = np.random.default_rng(seed)
    loadings = np.array([[1.0, 0.9, 0.7, 0.1, 0.2, 0.0], [0.1, 0.0, 0.3, 0.7, 0.6, 0.8]])
    return rng.normal(size=(n, 2)) @ loadings + np.multiply(noise, rng.normal(size=(n, 6)))


def chain():
    rng = np.random.default_rng(4)
    return np.cumsum(rng.random(N) < 0.2) % 2


@functools.cache
def case(name):
    """A fit, and what it was fitted on."""
    kind, _, option = name.partition(" ")
    y, per_row, start = None, {}, Z
    if kind in FAMILIES:
        model, X = lt.Mixture(2, families=kind), table(kind, missing=option == "with missing cells")
    elif kind == "structure":
        model, X = lt.GaussianMixture(2, covariance_type=option), table("gaussian")
    elif kind == "regression":
        model, (X, y, per_row) = lt.RegressionMixture(family=option), regression_rows(option)
    elif kind == "chain":
        start, per_row = chain(), {"lengths": [10] * 30}
        model, X = lt.HMM(families=option), table(option, start, missing=True)
    elif kind == "factors":
        noise_type, rotation = option.split()
        model = lt.FactorAnalysis(2, noise_type=noise_type, rotation=rotation.strip("-") or None)
        X, start = factor_rows(), None
        if noise_type == "isotropic":
            X[::7, 1] = np.nan
    else:
        model, X = lt.Mixture(2), table("gaussian")
        if kind == "weights":
            per_row = {"sample_weight": np.arange(N) % 4 * 0.7}
        elif kind == "labels":
            per_row = {"labels": np.where(np.arange(N) % 3, -1, Z)}
        elif kind == "outliers":
            model.outliers = True
            X[::12] = np.random.default_rng(5).uniform(-12, 12, (25, 2))
        elif kind == "covariates":
            X = pd.DataFrame(X, columns=["a", "b"])
            X["age"] = 40 + 5 * Z + 8 * np.random.default_rng(6).normal(size=N)
            X["town"] = np.array(list("xyz"))[np.arange(N) % 3]
            model.covariates = ["age", "town"]
        elif kind == "mixed":
            X = np.column_stack([X[:, 0], table("poisson")[:, 0], table("categorical")[:, 0]])
            model.families = {1: "poisson", 2: "categorical"}
    fitted = model.set_params(random_state=0, **EXACT).fit(X, y, start=start, **per_row)
    return fitted, X, y, per_row


CASES = [
    *(f"{family} {rows}" for family in FAMILIES for rows in ("complete", "with missing cells")),
    *(f"structure {code}" for code in (*lt.COVARIANCE_TYPES, "tied", "diag", "spherical")),
    *("regression gaussian", "regression poisson", "regression binomial"),
    *("chain gaussian", "chain poisson", "chain categorical"),
    *("factors diagonal -", "factors diagonal varimax", "factors diagonal oblimin"),
    *("factors isotropic -", "weights", "labels", "outliers", "covariates", "mixed"),
]


# The reference costs the square of the parameters, so it skips cases that are much like others.
ALIKE = [
    f"structure {code}" for code in ("VII", "EEI", "EVI", "VVI", "EEE", "VEE", "VVE", "EEV", "VVV")
]
ALIKE += [f"{family} complete" for family in FAMILIES] + ["factors diagonal -", "chain categorical"]


@pytest.mark.parametrize("name", [name for name in CASES if name not in ALIKE])
def test_errors_are_those_of_the_hessian(name):
    fitted, X, y, per_row = case(name)
    errors = assert_agrees_with_hessian(fitted, X, y, **per_row)
    shapes = [leaf.shape for _, leaf in leaves_of({key: getattr(fitted, key) for key in errors})]
    assert shapes == [leaf.shape for _, leaf in leaves_of(errors)]


@pytest.mark.parametrize("name", CASES)
def test_the_slope_of_the_bound_is_the_score(name):
    fitted, X, y, per_row = case(name)
    rows, rng = new_rows(fit_of(fitted), X, {"y": y, **per_row}), np.random.default_rng(0)
    model, top = fit_of(fitted).restored
    if hasattr(model, "enable_gradient"):
        model.enable_gradient()
    centre = model.to_coordinates(top)
    about = model.from_coordinates(centre + 0.1 * rng.normal(size=len(centre)), top)
    centre, stats = model.to_coordinates(about), model.e_step(about, rows)[0]

    def both(move):
        params = model.from_coordinates(centre + move, about)
        return np.array([model.bound(params, about, stats), model.e_step(params, rows)[1]])

    slope, score = jacobian(both, len(centre))
    assert np.abs(score).max() > 1
    np.testing.assert_allclose(slope, score, rtol=1e-5, atol=1e-4)


@pytest.mark.parametrize("fixed", ["weights_", "means_", "covariances_"])
def test_a_fixed_parameter_has_no_error_and_is_known_to_the_others(fixed):
    start = {"weights_": [0.5, 0.5], "means_": [[0, 0], [3, -1]], "covariances_": [np.eye(2)] * 2}
    fitted = lt.GaussianMixture(2, fixed=[fixed], **EXACT).fit(table("gaussian"), start=start)
    errors = assert_agrees_with_hessian(fitted, table("gaussian"))
    assert all(errors[name].any() == (name != fixed) for name in start)


def test_with_everything_fixed_every_error_is_zero():
    start = {"weights_": [1], "means_": [[0, 0]], "covariances_": [np.eye(2)]}
    fitted = lt.GaussianMixture(fixed=list(start)).fit(table("gaussian"), start=start)
    assert not to_vector(lt.standard_errors(fitted, table("gaussian"))).any()


def test_a_chain_keeps_its_zeros_and_its_fixed_parts():
    z, lengths = np.tile([0, 0, 0, 0, 1, 1, 1, 1, 1, 1], 30), [10] * 30
    start = {"startprob_": [1, 0], "transmat_": [[0.7, 0.3], [0, 1]]}
    X = table("gaussian", z)
    fitted = lt.HMM(fixed=["startprob_"], random_state=0, **EXACT)
    fitted.fit(X, lengths=lengths, start=start)
    errors = assert_agrees_with_hessian(fitted, X, lengths=lengths)
    assert errors["transmat_"][0].all()
    assert not errors["transmat_"][1].any()
    assert not errors["startprob_"].any()


def assert_gaussian_closed_form(X, rtol):
    errors, S = lt.standard_errors(lt.GaussianMixture().fit(X), X), np.cov(X.T, bias=True)
    spreads = np.sqrt(np.diag(S))
    np.testing.assert_allclose(errors["means_"][0], spreads / np.sqrt(len(X)), rtol)
    expected = np.hypot(S, np.outer(spreads, spreads)) / np.sqrt(len(X))
    np.testing.assert_allclose(errors["covariances_"][0], expected, rtol)


def test_one_gaussian_has_the_textbook_errors():
    assert_gaussian_closed_form(penguins()[MEASURES].to_numpy(), 1e-4)


@pytest.mark.parametrize("gap", [1e-2, 1e-3])
def test_columns_that_nearly_repeat_are_still_identified(gap):
    X = np.random.default_rng(0).normal(size=(N, 3)) @ [[1, 1, 0.5], [0, gap, 0], [0, 0, 1]]
    assert_gaussian_closed_form(X, 1e-2)


@pytest.mark.parametrize("rate", [0.02, 3, 1e8])
def test_one_poisson_has_the_textbook_error(rate):
    X = np.random.default_rng(0).poisson(rate, (N, 1))
    errors = lt.standard_errors(lt.Mixture(families="poisson").fit(X), X)
    assert errors["distributions_"]["poisson"].rates == pytest.approx(np.sqrt(X.mean() / N), 1e-4)


@pytest.mark.parametrize("shape", [0.3, 5, 1e5])
def test_one_gamma_has_the_textbook_error(shape):
    X = np.random.default_rng(0).gamma(shape, 2, (N, 1))
    fitted = lt.Mixture(families="gamma").fit(X)
    a = fitted.distributions_["gamma"].shapes
    found = lt.standard_errors(fitted, X)["distributions_"]["gamma"].shapes
    assert found == pytest.approx(1 / np.sqrt(N * (polygamma(1, a) - 1 / a)), 1e-3)


@pytest.mark.parametrize("counts", [[50, 30, 20], [1e6, 1e6, 3], [0.5, 0.3, 0.2]])
def test_one_category_has_the_textbook_errors(counts):
    X, p = pd.DataFrame({"c": list("abc"), "n": counts}), np.divide(counts, sum(counts))
    errors = lt.standard_errors(lt.Mixture().fit(X, sample_weight="n"), X, sample_weight="n")
    found = errors["distributions_"]["categorical"].probabilities["c"][0]
    np.testing.assert_allclose(found, np.sqrt(p * (1 - p) / max(sum(counts), 3)), 2e-3)


def test_with_every_label_known_the_groups_are_separate_samples():
    X = table("gaussian")
    errors = lt.standard_errors(lt.GaussianMixture(2).fit(X, labels=Z), X, labels=Z)
    np.testing.assert_allclose(errors["weights_"], np.sqrt(0.4 * 0.6 / N), 1e-4)
    expected = [X[j == Z].std(axis=0) / np.sqrt(np.sum(j == Z)) for j in (0, 1)]
    np.testing.assert_allclose(errors["means_"], expected, 1e-4)


def test_with_every_state_known_transitions_are_proportions():
    z = chain()
    X, counts = table("gaussian", z), np.bincount(2 * z[:-1] + z[1:]).reshape(2, 2)
    errors = lt.standard_errors(lt.HMM(n_init=1, prior=None).fit(X, labels=z), X, labels=z)
    leaving = counts.sum(axis=1, keepdims=True)
    expected = np.sqrt(counts * (leaving - counts) / leaving**3)
    np.testing.assert_allclose(errors["transmat_"], expected, 1e-4)
    assert errors.reasons == {"startprob_[0]": BOUNDARY, "startprob_[1]": BOUNDARY}


def test_errors_are_those_of_a_likelihood_written_out():
    X = table("gaussian")[:, :1]
    fitted = lt.GaussianMixture(2, **EXACT).fit(X, start=Z)
    top = np.concatenate([fitted.weights_[:1], fitted.means_, fitted.covariances_], axis=None)

    def log_likelihood(move):
        (share,), means, variances = np.split(top + move, [1, 3])
        densities = np.exp(-((X - means) ** 2) / (2 * variances)) / np.sqrt(variances)
        return np.log(densities @ [share, 1 - share]).sum()

    expected = np.sqrt(np.diag(np.linalg.inv(-hessian(log_likelihood, 5))))
    np.testing.assert_allclose(to_vector(lt.standard_errors(fitted, X))[1:], expected, 1e-3)


def test_weights_count_as_copies():
    X, copies = table("gaussian", missing=True), np.arange(N) % 3
    weighted = lt.GaussianMixture(2).fit(X, sample_weight=copies, start=Z)
    repeated = lt.GaussianMixture(2).fit(X.repeat(copies, axis=0), start=Z.repeat(copies))
    found = lt.standard_errors(weighted, X, sample_weight=copies)
    expected = lt.standard_errors(repeated, X.repeat(copies, axis=0))
    np.testing.assert_allclose(to_vector(found), to_vector(expected), 1e-4)


@pytest.mark.parametrize(("unit", "origin"), [([1e-60, 1e60], 0), ([1, 1], [1e9, -1e8])])
def test_errors_follow_the_units(unit, origin):
    fitted, X, *_ = case("structure VVV")
    plain, moved = lt.standard_errors(fitted, X), X * unit + origin
    errors = lt.standard_errors(lt.GaussianMixture(2).fit(moved, start=Z), moved)
    np.testing.assert_allclose(errors["weights_"], plain["weights_"], 2e-3)
    np.testing.assert_allclose(errors["means_"] / unit, plain["means_"], 2e-3)
    found = errors["covariances_"] / np.outer(unit, unit)
    np.testing.assert_allclose(found, plain["covariances_"], 2e-3)


@pytest.mark.parametrize(
    ("code", "unit"), [("VII", [1, 3e4, 1]), ("VVE", [3e4, 1, 1]), ("VEV", [1, 3e4, 1])]
)
def test_structures_in_one_unit_take_columns_of_any_size(code, unit):
    X = np.column_stack([table("gaussian"), np.random.default_rng(9).normal(size=N) * 3]) * unit
    fitted = lt.GaussianMixture(2, covariance_type=code).fit(X, labels=Z)
    errors = lt.standard_errors(fitted, X, labels=Z)
    variances = np.einsum("jaa->ja", fitted.covariances_)
    assert not errors.reasons
    np.testing.assert_allclose(errors["means_"], np.sqrt(variances / [[180], [120]]), 5e-3)


def test_a_tight_group_has_its_own_small_errors():
    X, z = groups([[0, 0], [1, 1]], 100, spread=1e-4)
    errors = lt.standard_errors(lt.GaussianMixture(2).fit(X, start=z), X)
    np.testing.assert_allclose(errors["means_"][0], X[:100].std(axis=0) / 10, 1e-3)


def test_single_precision_threads_and_a_saved_model_change_nothing(tmp_path):
    fitted, X, *_ = case("covariates")
    expected = to_vector(lt.standard_errors(fitted, X))
    fitted.save(tmp_path / "model")
    loaded = lt.load(tmp_path / "model").set_params(n_jobs=3)
    np.testing.assert_array_equal(to_vector(lt.standard_errors(loaded, X)), expected)
    fitted, X, *_ = case("structure VVV")
    single = X.astype(np.float32)
    found = lt.standard_errors(lt.GaussianMixture(2).fit(single, start=Z), single)
    np.testing.assert_allclose(to_vector(found), to_vector(lt.standard_errors(fitted, X)), 1e-3)


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("covariates", "scan"),
        ("chain poisson", "scan"),
        ("weights", "dask"),
        ("regression binomial", "dask"),
    ],
)
def test_a_table_in_parts_has_the_same_errors(name, kind, tmp_path):
    fitted, X, y, per_row = case(name)
    expected = to_vector(lt.standard_errors(fitted, X, y, **per_row))
    frame = pd.DataFrame(X, columns=fit_of(fitted).layout.schema.names)
    frame[:105].to_parquet(tmp_path / "0.parquet")
    frame[105:].to_parquet(tmp_path / "1.parquet")
    parts = lt.scan(tmp_path) if kind == "scan" else dd.from_pandas(frame, npartitions=2)
    np.testing.assert_allclose(
        to_vector(lt.standard_errors(fitted, parts, y, **per_row)), expected, 1e-3
    )


def test_empty_rows_in_a_file_change_nothing(tmp_path):
    X = factor_rows()[:, :3]
    np.save(tmp_path / "rows.npy", np.vstack([X, X * np.nan]))
    model, parts = lt.FactorAnalysis(n_init=1, random_state=0), lt.scan(tmp_path / "rows.npy")
    found = lt.standard_errors(model.fit(parts), parts)
    np.testing.assert_allclose(
        to_vector(found), to_vector(lt.standard_errors(model.fit(X), X)), 1e-3
    )


def test_the_fit_is_left_as_it_was():
    fitted, X, *_ = case("mixed")
    before = copy.deepcopy(fitted)
    lt.standard_errors(fitted, X)
    np.testing.assert_array_equal(to_vector(vars(fitted)), to_vector(vars(before)))


def test_a_probability_of_zero_is_on_the_boundary():
    X = pd.DataFrame({"x": table("gaussian")[:, 0] + 20 * Z})
    X["c"] = np.where(Z, np.array(list("ab"))[np.arange(N) % 2], np.resize(list("abcc"), N))
    X["d"] = np.where(Z, "no", np.resize(["no", "yes"], N))
    with pytest.warns(UserWarning, match=r'probabilities\["c"\]\[1, 2\] and 2 more: on the bound'):
        errors = lt.standard_errors(lt.Mixture(2).fit(X, start=Z), X)
    chances = errors["distributions_"]["categorical"].probabilities
    np.testing.assert_allclose(chances["c"][1], [0.5 / np.sqrt(120)] * 2 + [np.nan], 1e-4)
    assert np.isnan(chances["d"]).tolist() == [[False, False], [True, True]]


@pytest.mark.parametrize("seed", range(3))
def test_a_rate_of_zero_is_on_the_boundary(seed):
    X = np.random.default_rng(seed).poisson(np.where(Z[:, None], [0, 9], [3, 1]))
    X[X[:, 1] > 3, 0] = 0
    errors = lt.standard_errors(lt.Mixture(2, families="poisson", random_state=0).fit(X), X)
    assert errors.reasons == {'distributions_["poisson"].rates[1, 0]': BOUNDARY}


@pytest.mark.parametrize(
    ("family", "field"), [("student", "df[0]"), ("negative_binomial", "sizes[0, 0]")]
)
def test_a_tail_that_is_not_there_is_on_the_boundary(family, field):
    X = np.random.default_rng(0).binomial(6, 0.5, (N, 1))
    errors = lt.standard_errors(lt.Mixture(families=family).fit(X), X)
    assert errors.reasons == {f'distributions_["{family}"].{field}': BOUNDARY}
    variance = X.var() if family == "student" else X.mean()
    assert errors["distributions_"][family].means == pytest.approx(np.sqrt(variance / N), 1e-3)


def test_a_background_with_no_rows_is_on_the_boundary():
    X, z = groups([[0], [30]], 50)
    X = np.clip(X, 30 * z[:, None] - 1.5, 30 * z[:, None] + 1.5)
    errors = lt.standard_errors(lt.Mixture(2, outliers=True).fit(X, start=z), X)
    assert errors.reasons == {"weights_[2]": BOUNDARY}
    np.testing.assert_allclose(errors["weights_"][:2], 0.05, 1e-4)


def test_a_heywood_case_leaves_the_errors_of_regressions_on_its_column():
    S = np.array([[1, 0.8, 0.8], [0.8, 1, 0.5], [0.8, 0.5, 1]])
    X = np.random.default_rng(0).multivariate_normal(np.zeros(3), S, N)
    with pytest.warns(UserWarning, match="Heywood"):
        fitted = lt.FactorAnalysis(prior=None, random_state=0).fit(X)
    errors = lt.standard_errors(fitted, X)
    assert errors.reasons == {"noise_variance_[0]": BOUNDARY}
    np.testing.assert_allclose(errors["mean_"], X.std(axis=0) / np.sqrt(N), 1e-3)
    assert errors["components_"][0, 0] == pytest.approx(X[:, 0].std() / np.sqrt(2 * N), 1e-3)
    expected = fitted.noise_variance_[1:] * np.sqrt(2 / N)
    np.testing.assert_allclose(errors["noise_variance_"][1:], expected, 1e-3)


@pytest.mark.parametrize("noise_type", ["diagonal", "isotropic"])
def test_factors_with_little_noise_are_identified(noise_type):
    X = factor_rows(noise=3e-3)
    errors = lt.standard_errors(
        lt.FactorAnalysis(2, noise_type=noise_type, n_init=1, random_state=0).fit(X), X
    )
    assert not errors.reasons
    np.testing.assert_allclose(errors["mean_"], X.std(axis=0) / np.sqrt(N), 1e-3)


@pytest.mark.filterwarnings("ignore:the model is not identified")
@pytest.mark.parametrize("seed", range(3))
def test_too_few_items_identify_nothing(seed):
    X = table("categorical")[:, :2]
    errors = lt.standard_errors(lt.Mixture(2, families="categorical", random_state=seed).fit(X), X)
    assert np.isnan(to_vector(errors)).all()
    assert set(errors.reasons.values()) == {DEGENERATE}


@pytest.mark.filterwarnings("ignore:the model is not identified")
def test_too_many_factors_still_identify_the_means():
    X = factor_rows()[:, :4]
    errors = lt.standard_errors(lt.FactorAnalysis(2, n_init=1, random_state=0).fit(X), X)
    assert np.isnan(errors["components_"]).all()
    np.testing.assert_allclose(errors["mean_"], X.std(axis=0) / np.sqrt(N), 1e-3)


def test_columns_that_never_meet_have_no_covariance():
    X = table("gaussian")
    X[:150, 0] = X[150:, 1] = np.nan
    errors = lt.standard_errors(lt.GaussianMixture().fit(X), X)
    assert errors.reasons == dict.fromkeys(
        ["covariances_[0, 0, 1]", "covariances_[0, 1, 0]"], UNIDENTIFIED
    )
    np.testing.assert_allclose(errors["means_"][0], np.nanstd(X, axis=0) / np.sqrt(150), 1e-3)


@pytest.mark.filterwarnings("ignore:columns with no news")
def test_redundant_columns_take_their_errors_from_the_rest():
    x = table("gaussian")[:, 0]
    X = np.column_stack([x, 3 * x + 1, np.ones(N)])
    errors = lt.standard_errors(lt.GaussianMixture().fit(X), X)
    np.testing.assert_allclose(
        errors["means_"][0], np.array([1, 3, 0]) * x.std() / np.sqrt(N), 1e-4
    )


@pytest.mark.filterwarnings("ignore:.*collinear")
def test_a_collinear_term_has_no_error():
    X, y, _ = regression_rows("gaussian")
    wide = np.column_stack([X, X.sum(axis=1)])
    errors = lt.standard_errors(lt.RegressionMixture().fit(wide, y, start=Z), wide, y)
    expected = lt.standard_errors(case("regression gaussian")[0], X, y)
    assert errors.reasons == {"coef_[0, 2]": COLLINEAR, "coef_[1, 2]": COLLINEAR}
    np.testing.assert_allclose(errors["coef_"][:, :2], expected["coef_"], 1e-4)


@pytest.mark.filterwarnings("ignore")
def test_a_degenerate_fit_has_no_errors():
    X = np.array([[0.0], [0], [0], [5], [5], [5]])
    errors = lt.standard_errors(lt.GaussianMixture(2, n_init=1).fit(X), X)
    assert np.isnan(to_vector(errors)).all()
    assert set(errors.reasons.values()) == {DEGENERATE}


def test_other_rows_are_refused():
    X = table("gaussian")
    fitted = lt.GaussianMixture(2).fit(X, sample_weight=2, start=Z)
    with pytest.raises(ValueError, match="that it was fitted on"):
        lt.standard_errors(fitted, X)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("option", [{"max_iter": 1}, {"reg_covar": 0.1}])
def test_a_fit_that_is_no_maximum_is_refused(option):
    X = table("gaussian")
    fitted = lt.GaussianMixture(2, **option).fit(X, start=(X[:, 0] > 0).astype(int))
    with pytest.raises(ValueError, match=f"below a maximum.*{next(iter(option))}"):
        lt.standard_errors(fitted, X)


def test_models_without_errors_are_refused(monkeypatch):
    fitted, X, *_ = case("structure VVV")
    with pytest.raises(ValueError, match="KMeans has no likelihood"):
        lt.standard_errors(lt.KMeans(2), X)
    with pytest.raises(ValueError, match="not fitted"):
        lt.standard_errors(lt.GaussianMixture(), X)
    monkeypatch.setattr(module, "MAX_PARAMETERS", 10)
    with pytest.raises(ValueError, match="11 parameters"):
        lt.standard_errors(fitted, X)
