"""`lt.select`."""

import numpy as np
import pytest
from sklearn.exceptions import ConvergenceWarning
from support import MEASURES, groups, penguins

import latentia as lt

X, Z = groups([[0, 0], [9, 0], [0, 9]], 60)
SIZES = {"n_components": range(1, 6)}


def mixture(**options):
    return lt.GaussianMixture(random_state=0, **options)


@pytest.mark.filterwarnings("ignore:the best n_components")
@pytest.mark.parametrize("criterion", ["bic", "icl", "aic"])
def test_the_table_is_ranked_and_agrees_with_the_best_fit(criterion):
    weights, estimator = 1 + np.arange(len(X)) % 2, mixture()
    grid = {"n_components": range(1, 5), "covariance_type": ["EII", "EEI"]}
    chosen = lt.select(estimator, X, grid=grid, criterion=criterion, sample_weight=weights)
    values, top = [row[criterion] for row in chosen.table], chosen.table[0]
    assert len(values) == 8
    assert (np.diff(values) > -0.01).all()
    assert {name: top[name] for name in grid}.items() <= chosen.best.get_params().items()
    for name in ("bic", "icl", "aic"):
        assert top[name] == pytest.approx(getattr(chosen.best, name)(X, sample_weight=weights))
    doubt = -weights @ np.log(chosen.best.predict_proba(X).max(axis=1))
    assert top["icl"] == pytest.approx(top["bic"] + 2 * doubt)
    assert not hasattr(estimator, "weights_")


@pytest.mark.filterwarnings("ignore:the best n_components")
def test_the_table_has_what_journals_ask_for():
    blurred, _ = groups([[0], [3.5]], 100)
    chosen = lt.select(mixture(covariance_type="tied"), blurred, grid={"n_components": [1, 2]})
    best, q = chosen.best, chosen.best.predict_proba(blurred)
    assert chosen.table[0] == {
        "n_components": 2,
        "log_likelihood": best.log_likelihood_,
        "n_parameters": 4,
        "aic": pytest.approx(8 - 2 * best.log_likelihood_),
        "bic": pytest.approx(4 * np.log(200) - 2 * best.log_likelihood_),
        "sabic": pytest.approx(4 * np.log(202 / 24) - 2 * best.log_likelihood_),
        "caic": pytest.approx(4 * np.log(200) + 4 - 2 * best.log_likelihood_),
        "icl": pytest.approx(best.icl(blurred)),
        "entropy": pytest.approx(1 + (q * np.log2(q)).sum() / 200),
        "smallest_class": pytest.approx(np.bincount(q.argmax(axis=1)).min() / 200),
        "prior": 0,
        "n_starts": best.search_.n_starts,
        "n_agreeing": best.search_.n_agreeing,
        "status": "converged",
        "error": None,
    }
    assert np.isnan(chosen.table[1]["entropy"])


@pytest.mark.filterwarnings("error")
def test_the_true_model_is_chosen_without_a_warning():
    best = lt.select(mixture(), X, grid=SIZES | {"covariance_type": lt.COVARIANCE_TYPES}).best
    assert (best.n_components, best.covariance_type) == (3, "EII")


@pytest.mark.filterwarnings("ignore:the best n_components")
def test_rows_near_the_top_are_as_good_as_fits_of_their_own():
    table = penguins()[MEASURES]
    grid = {"n_components": [2, 3], "covariance_type": ["EEE", "VEE", "VVV"]}
    for row in lt.select(mixture(), table, grid=grid).table[:3]:
        alone = mixture(**{name: row[name] for name in grid}).fit(table)
        assert row["log_likelihood"] > alone.log_likelihood_ - 0.01


@pytest.mark.parametrize(("sizes", "side"), [([1, 2], "larger"), ([4, 5], "smaller")])
def test_a_best_size_at_the_edge_warns(sizes, side):
    with pytest.warns(UserWarning, match=f"edge of the grid of sizes; a {side}"):
        lt.select(mixture(covariance_type="EII"), X, grid={"n_components": sizes})


@pytest.mark.parametrize("bad", [1000, 0, "two", None])
def test_a_failed_candidate_is_a_row(bad):
    chosen = lt.select(mixture(), X, grid={"n_components": [bad, 2, 3, 4]})
    assert chosen.best.n_components == 3
    assert (chosen.table[-1]["n_components"], chosen.table[-1]["status"]) == (bad, "failed")
    assert "n_components" in chosen.table[-1]["error"]


def test_if_every_candidate_fails_the_cause_is_raised():
    with pytest.raises(ValueError, match="infinity"):
        lt.select(mixture(), X + np.inf, grid=SIZES)


def test_a_degenerate_candidate_wins_only_if_there_is_no_other():
    tied = np.repeat([[0.0], [1.0], [5.0]], 20, axis=0)
    first, last = lt.select(mixture(), tied, grid={"n_components": [1, 3]}).table
    assert (first["status"], last["status"]) == ("converged", "degenerate")
    assert last["bic"] < first["bic"]
    with pytest.warns(ConvergenceWarning, match="collapsed"):
        assert lt.select(mixture(), tied, grid={"n_components": [3]}).best.status_ == "degenerate"


@pytest.mark.parametrize("n_init", ["auto", 2])
def test_threads_change_no_bit(n_init):
    large, _ = groups(6 * np.eye(8)[:3], 1200)
    grid = {"n_components": [2, 3, 4], "covariance_type": ["EII", "tied"]}
    one, many = (lt.select(mixture(n_jobs=j, n_init=n_init), large, grid=grid) for j in (1, 3))
    np.testing.assert_equal(one.table, many.table)
    np.testing.assert_array_equal(one.best.means_, many.best.means_)


def test_any_parameter_can_be_an_axis():
    counts = np.random.default_rng(0).negative_binomial(2, 0.1, (300, 2))
    grid = {"families": ["poisson", "negative_binomial", "gamma"], "solver": ["plain", "auto"]}
    chosen = lt.select(lt.Mixture(random_state=0), counts, grid=grid)
    assert chosen.best.families == "negative_binomial"
    assert [row["families"] for row in chosen.table if row["error"]] == ["gamma"] * 2


def test_labels_fail_only_the_sizes_that_are_too_small():
    labels = np.where(np.arange(len(X)) % 10, -1, 2 - Z)
    chosen = lt.select(mixture(), X, grid=SIZES, labels=labels)
    assert {row["n_components"] for row in chosen.table if row["error"]} == {1, 2}
    np.testing.assert_array_equal(chosen.best.predict(X), 2 - Z)


@pytest.mark.parametrize(
    ("estimator", "options", "message"),
    [
        (lt.KMeans(), {"grid": {"n_clusters": [2]}, "criterion": "aic"}, "no AIC"),
        (mixture(), {"grid": {"n_component": [2]}}, 'did you mean "n_components"'),
        (mixture(), {"grid": {"n_components": []}}, "no values"),
        (mixture(), {"grid": SIZES, "criterion": "dic"}, "criterion"),
    ],
)
def test_bad_requests(estimator, options, message):
    with pytest.raises(ValueError, match=message):
        lt.select(estimator, X, **options)


def test_the_leading_rows_of_a_large_grid_are_the_fits_alone():
    rows = np.exp(groups([[0, 0, 0], [1, 1, 0], [0, 1, 1]], 50, spread=0.5)[0])
    grid = {"n_components": range(1, 7), "covariance_type": ["full", "diag", "tied", "VVE"]}
    for row in lt.select(lt.GaussianMixture(random_state=3), rows, grid=grid).table[:4]:
        alone = lt.GaussianMixture(random_state=3, **{name: row[name] for name in grid}).fit(rows)
        assert (row["log_likelihood"], row["prior"]) == (alone.log_likelihood_, alone.prior_)
