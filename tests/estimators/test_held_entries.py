import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import minimize
from scipy.signal import lfilter
from scipy.stats import multivariate_normal, norm
from support import assert_score_is_the_gradient

import latentia as lt
from latentia.estimators.attributes import fit_of

RNG = np.random.default_rng(0)
FREE = np.nan
X = RNG.multivariate_normal([1, 2], [[1, 0.8], [0.8, 1]], 300)
BLOBS = RNG.normal(size=(600, 2)) + np.repeat([[0, 0], [6, 0], [0, 6]], [100, 200, 300], axis=0)


def test_a_held_mean_moves_the_mean_that_correlates_with_it():
    model = lt.GaussianMixture(1, fixed={"means_": [[0, FREE]]}).fit(X)
    slope, intercept = np.polyfit(X[:, 0], X[:, 1], 1)
    assert model.means_[0, 1] == pytest.approx(intercept, abs=2e-3)
    assert model.covariances_[0, 0, 1] == pytest.approx(slope * np.mean(X[:, 0] ** 2), abs=5e-3)


def test_a_held_covariance_gives_the_constrained_maximum():
    model = lt.GaussianMixture(1, fixed={"covariances_": [[[FREE, 1.5], [FREE, FREE]]]}).fit(X)

    def loss(variances):
        covariance = [[variances[0], 1.5], [1.5, variances[1]]]
        return -multivariate_normal(X.mean(axis=0), covariance).logpdf(X).sum()

    best = minimize(loss, [2.0, 2.0], method="Nelder-Mead")
    assert model.log_likelihood_ == pytest.approx(-best.fun, abs=2e-3)
    assert model.n_parameters_ == 4


def test_a_held_slope_is_an_offset_with_its_errors():
    table = pd.DataFrame(X + 50, columns=["a", "b"]).assign(y=X.sum(axis=1) + RNG.normal(size=300))
    held = lt.RegressionMixture(1, fixed={"coef_": [[2, FREE]]}).fit(table, "y")
    moved = table.assign(y=table["y"] - 2 * table["a"]).drop(columns="a")
    plain = lt.RegressionMixture(1).fit(moved, "y")
    assert held.bic(table, "y") == pytest.approx(plain.bic(moved, "y"), abs=0.005)
    errors = lt.standard_errors(held, table, "y")["coef_"][0]
    assert_allclose(errors, [0, lt.standard_errors(plain, moved, "y")["coef_"][0, 0]], rtol=1e-3)


@pytest.mark.parametrize("seed", range(3))
def test_the_search_finds_the_component_that_an_entry_is_for(seed):
    model = lt.Mixture(
        3, fixed={"means_": [[FREE, FREE], [0, 0]]}, n_init=1, random_state=seed
    ).fit(BLOBS)
    assert model.weights_[1] == pytest.approx(1 / 6, abs=0.01)
    centres = (
        lt.KMeans(3, fixed={"cluster_centers_": [[6, FREE]]}, random_state=seed)
        .fit(BLOBS)
        .cluster_centers_
    )
    assert_allclose(centres[0], [6, BLOBS[100:300, 1].mean()], atol=0.03)


def test_it_works_with_holes_weights_selection_and_saving(tmp_path):
    holed = np.where(RNG.random(BLOBS.shape) < 0.1, np.nan, BLOBS)
    weights = np.arange(600) % 2 + 1
    model = lt.GaussianMixture(fixed={"means_": [[0, 0]]}, random_state=0)
    best = lt.select(model, holed, grid={"n_components": [2, 3]}, sample_weight=weights).best
    copies = lt.GaussianMixture(3, fixed=model.fixed, random_state=0).fit(
        holed.repeat(weights, axis=0)
    )
    assert best.log_likelihood_ == pytest.approx(copies.log_likelihood_, abs=0.01)
    best.save(tmp_path / "m.lt")
    loaded = lt.load(tmp_path / "m.lt")
    assert loaded.n_parameters_ == 15
    assert not lt.standard_errors(loaded, holed, sample_weight=weights)["means_"][0].any()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"fixed": {"meens_": [[0, 0]]}}, "unknown attribute"),
        ({"fixed": {"means_": [0, 0, 0]}}, r"must have shape \(3, 2\)"),
        ({"fixed": {"weights_": [0.7, 0.7, FREE]}}, "can add up to 1"),
        ({"fixed": {"covariances_": [[[-1, FREE], [FREE, FREE]]]}}, "negative variance"),
        (
            {"fixed": {"covariances_": [[[3, FREE], [FREE, FREE]]]}, "covariance_type": "EEE"},
            "ties them",
        ),
    ],
)
def test_what_cannot_be_held_is_refused(options, message):
    with pytest.raises(ValueError, match=message):
        lt.GaussianMixture(3, **options).fit(BLOBS)


LOADINGS = np.kron(np.eye(2), [0.8, 0.6, -0.7])
BETWEEN = np.array([[1, 0.5], [0.5, 1]])
TESTS = pd.DataFrame(
    RNG.multivariate_normal(np.zeros(6), LOADINGS.T @ BETWEEN @ LOADINGS + 0.4 * np.eye(6), 400),
    columns=list("abcdef"),
)
PATTERN = {"first": ["a", "b", "c"], "second": ["d", "e", "f"]}


def test_confirmatory_factors_reach_the_maximum():
    holed = TESTS.mask((np.arange(400) < 80)[:, None] & (np.arange(6) == 1))
    model = lt.FactorAnalysis(pattern=PATTERN).fit(holed.assign(name="unused"))

    def loss(theta):
        loadings = (LOADINGS != 0) * theta[:6]
        covariance = loadings.T @ [[1, theta[18]], [theta[18], 1]] @ loadings + np.diag(
            theta[6:12] ** 2
        )
        seen = [0, 2, 3, 4, 5]
        partial = multivariate_normal(theta[12:18][seen], covariance[np.ix_(seen, seen)])
        whole = multivariate_normal(theta[12:18], covariance)
        return -whole.logpdf(TESTS[80:]).sum() - partial.logpdf(TESTS.iloc[:80, seen]).sum()

    best = minimize(
        loss,
        [*LOADINGS.sum(axis=0), *[0.6] * 6, *[0] * 6, 0.4],
        method="L-BFGS-B",
        bounds=[(-0.95, 0.95)] * 19,
    )
    assert (model.log_likelihood_, model.n_parameters_) == (pytest.approx(-best.fun, abs=2e-3), 19)
    assert_allclose(model.components_, (LOADINGS != 0) * best.x[:6], atol=3e-3)
    assert_allclose(
        model.standardized_components_, model.components_ / np.sqrt(np.diag(model.get_covariance()))
    )
    assert "second" in str(lt.summary(model))


def test_srmr_and_held_correlations():
    model = lt.FactorAnalysis(pattern=PATTERN, fixed={"factor_correlation_": np.eye(2)}).fit(TESTS)
    apart = sum(
        lt.FactorAnalysis(1).fit(TESTS[columns]).log_likelihood_ for columns in PATTERN.values()
    )
    assert (model.log_likelihood_, model.n_parameters_) == (pytest.approx(apart, abs=3e-3), 18)
    srmr = np.sqrt((TESTS.corr().to_numpy()[:3, 3:] ** 2).sum() / 21)
    assert lt.diagnose(model, TESTS).srmr == pytest.approx(srmr, abs=1e-3)


def test_a_zero_that_only_settles_the_rotation_costs_nothing():
    held = np.full((2, 6), FREE)
    held[1, 0] = 0
    model, free = (
        lt.FactorAnalysis(2, fixed=fixed, random_state=0).fit(TESTS)
        for fixed in ({"components_": held}, ())
    )
    assert model.bic(TESTS) == pytest.approx(free.bic(TESTS), abs=0.01)


@pytest.mark.parametrize(
    "pattern",
    [{"f": ["a", "b"]}, {"f": list("abc"), "g": ["d"]}, {"f": list("abcde"), "g": list("abcde")}],
)
def test_a_pattern_that_is_not_identified_is_refused(pattern):
    with pytest.raises(ValueError, match="not identified"):
        lt.FactorAnalysis(pattern=pattern).fit(TESTS)


STEPS = np.arange(80)
SERIES = (RNG.normal(0.2, 0.5, 80).cumsum() + 3 * np.sin(STEPS * np.pi / 2) + RNG.normal(size=80))[
    :, None
]
SERIES[[2, 30, 31]] = np.nan


def test_a_structural_model_is_its_matrices():
    model = lt.StateSpace(trend="linear", seasonal=4, random_state=0).fit(SERIES)
    names = [name for name in dir(model) if name.startswith(("transition_", "observation_"))]
    by_hand = lt.StateSpace.from_parameters(
        initial="diffuse", **{name: getattr(model, name) for name in names}
    )
    assert_allclose(by_hand.score_samples(SERIES)[8:], model.score_samples(SERIES)[8:], atol=1e-4)
    assert (model.n_parameters_, model.status_) == (4, "converged")
    assert np.corrcoef(model.transform(SERIES)[:, 2], np.sin(STEPS * np.pi / 2))[0, 1] > 0.97
    assert_allclose(
        model.forecast(SERIES + 1e6, 4).values,
        model.forecast(SERIES, 4).values + 1e6,
        atol=0.05,
        rtol=0,
    )


def test_a_variance_at_zero_is_reached_and_named():
    line = (0.3 * STEPS + RNG.normal(size=80))[:, None]
    model = lt.StateSpace(
        trend="linear", fixed={"transition_covariance_": np.diag([0, FREE])}, random_state=0
    ).fit(line)
    assert model.transition_covariance_[0, 0] == 0
    assert model.n_parameters_ == 2
    walk = lfilter([1], [1, -0.7], RNG.normal(size=200)).cumsum()[:, None]
    level = lt.StateSpace(trend="level", random_state=0).fit(walk)
    steps = np.diff(walk[:, 0])
    assert level.log_likelihood_ == pytest.approx(
        norm.logpdf(steps, 0, np.sqrt(np.mean(steps**2))).sum(), abs=1e-3
    )
    assert level.status_ == "converged"
    assert "about 0" in str(lt.summary(level))
    with pytest.warns(UserWarning, match="observation_covariance_.*on the boundary"):
        lt.standard_errors(level, walk)


def test_a_state_space_contains_its_autoregression():
    y = lfilter([1], [1, -0.7], RNG.normal(size=300)).cumsum()

    def loss(theta):
        slope, mean, deviation = np.tanh(theta[0]), theta[1], np.exp(theta[2])
        first = norm.logpdf(y[0], mean, deviation * np.cosh(theta[0]))
        return -first - norm.logpdf(y[1:], mean + slope * (y[:-1] - mean), deviation).sum()

    best = minimize(loss, [3, y.mean(), 0], method="Nelder-Mead")
    model = lt.StateSpace(1, prior=None, random_state=0).fit(y[:, None])
    assert model.log_likelihood_ > -best.fun - 2e-3


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    ("model", "table", "arguments"),
    [
        (lt.FactorAnalysis(pattern=PATTERN), TESTS, {}),
        (lt.StateSpace(trend="linear", seasonal=4), SERIES, {}),
        (lt.StateSpace(2, fixed={"observation_matrix_": [[1, 0], [0, 1]]}), X, {}),
        (
            lt.HMM(2, families="poisson"),
            RNG.poisson(np.exp(X)),
            {"time": RNG.exponential(size=300).cumsum()},
        ),
    ],
)
def test_scores_are_gradients(model, table, arguments):
    model.set_params(prior=1.0, max_iter=1, n_init=1, random_state=0).fit(table, **arguments)
    assert_score_is_the_gradient(fit_of(model), table, arguments)
