"""Changing the import is all that a scikit-learn user has to do."""

import pickle

import numpy as np
import pytest
import scipy.sparse
from sklearn import cluster, mixture
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks
from support import MEASURES, groups, penguins

import latentia as lt

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

X, Z = groups([[0, 0, 0], [3, 1, 0], [0, 3, 2]], 70)
KINDS = ["full", "tied", "diag", "spherical"]
PAIRS = [(lt.KMeans, cluster.KMeans), (lt.GaussianMixture, mixture.GaussianMixture)]
ESTIMATORS = [lt.KMeans, lt.GaussianMixture, lt.Mixture]

RANDOM_START = "the check shuffles and repeats rows, so its two fits draw different random starts"


def expected_failures(estimator):
    if not isinstance(estimator, lt.KMeans):
        return {}
    return {
        f"check_sample_weight_equivalence_on_{kind}_data": RANDOM_START
        for kind in ("dense", "sparse")
    }


@pytest.mark.filterwarnings("ignore::UserWarning")
@parametrize_with_checks(
    [lt.KMeans(2, n_init=2), lt.GaussianMixture(n_init=1), lt.Mixture(n_init=1)],
    expected_failed_checks=expected_failures,
)
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize(("ours", "theirs"), PAIRS)
def test_every_public_name_is_there(ours, theirs):
    frame = penguins()[MEASURES]
    reference = theirs(2, random_state=0).fit(frame)
    model = ours(**reference.get_params()).fit(frame)
    assert {name for name in dir(reference) if name[0] != "_"} <= set(dir(model))


def start(kind):
    precisions = {"full": [np.eye(3)] * 3, "tied": np.eye(3), "diag": np.ones((3, 3))}
    return {
        "covariance_type": kind,
        "weights_init": np.array([0.2, 0.3, 0.5]),
        "means_init": X[[0, 70, 140]],
        "precisions_init": np.array(precisions.get(kind, np.ones(3))),
    }


@pytest.mark.parametrize("reg_covar", [0, 0.3])
@pytest.mark.parametrize("kind", KINDS)
def test_gaussian_steps_are_the_same(kind, reg_covar):
    options = start(kind) | {"tol": 0, "max_iter": 7, "reg_covar": reg_covar}
    ours = lt.GaussianMixture(3, solver="plain", **options).fit(X)
    theirs = mixture.GaussianMixture(3, **options).fit(X)
    for name in ("weights_", "means_", "covariances_", "precisions_", "precisions_cholesky_"):
        np.testing.assert_allclose(
            getattr(ours, name), getattr(theirs, name), atol=1e-9, strict=True
        )
    for name in ("predict", "predict_proba", "score_samples", "score", "bic", "aic"):
        np.testing.assert_allclose(getattr(ours, name)(X), getattr(theirs, name)(X), atol=1e-8)
    assert (ours.n_iter_, ours.converged_) == (7, False)
    # scikit-learn reports the bound before each step, and we report it after.
    np.testing.assert_allclose(ours.lower_bounds_[:-1], theirs.lower_bounds_[1:])
    assert ours.lower_bound_ == pytest.approx(theirs.score(X))


@pytest.mark.parametrize("kind", KINDS)
def test_a_numeric_tol_is_the_gain_a_row(kind):
    options = start(kind) | {"tol": 1e-4, "reg_covar": 0}
    ours = lt.GaussianMixture(3, solver="plain", **options).fit(X)
    assert ours.converged_
    assert ours.n_iter_ == mixture.GaussianMixture(3, **options).fit(X).n_iter_ - 1


@pytest.mark.parametrize("kind", KINDS)
def test_reg_covar_models_a_constant_column_as_scikit_learn_does(kind):
    wide, options = np.column_stack([X, np.ones(len(X))]), {"covariance_type": kind}
    ours = lt.GaussianMixture(reg_covar=1e-6, **options).fit(wide)
    theirs = mixture.GaussianMixture(**options).fit(wide)
    assert ours.bic(wide) == pytest.approx(theirs.bic(wide))
    assert ours.converged_


@pytest.mark.parametrize("init", ["kmeans", "k-means++", "random", "random_from_data"])
def test_every_init_params_reaches_the_optimum(init):
    model = lt.GaussianMixture(3, init_params=init, n_init=6, random_state=0).fit(X)
    assert model.search_.n_starts == 6
    assert model.score(X) > lt.GaussianMixture(3).fit(X, start=Z).score(X) - 1e-4


@pytest.mark.parametrize("part", ["weights_init", "means_init", "precisions_init"])
def test_one_part_of_a_start_is_used_as_given(part):
    given = start("full")[part]
    model = lt.GaussianMixture(3, max_iter=0, n_init=1, random_state=0, **{part: given}).fit(X)
    np.testing.assert_allclose(getattr(model, part.removesuffix("init")), given, atol=1e-12)


@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize(("steps", "tol"), [(1, 0), (3, 0), (300, 0), (300, 0.02)])
def test_k_means_steps_are_the_same(steps, tol, sparse):
    cells = scipy.sparse.csr_matrix(X) if sparse else X
    weights = np.random.default_rng(0).uniform(0.5, 2, len(X))
    options = {"init": X[:5], "n_init": 1, "max_iter": steps, "tol": tol}
    ours, theirs = (kind(5, **options).fit(cells, sample_weight=weights) for kind in PAIRS[0])
    np.testing.assert_allclose(ours.cluster_centers_, theirs.cluster_centers_, atol=1e-10)
    np.testing.assert_array_equal(ours.labels_, theirs.labels_, strict=True)
    assert (ours.n_iter_, ours.inertia_) == (theirs.n_iter_, pytest.approx(theirs.inertia_))
    for name in ("predict", "transform", "score"):
        np.testing.assert_allclose(getattr(ours, name)(cells), getattr(theirs, name)(cells))
    assert list(ours.get_feature_names_out()) == list(theirs.get_feature_names_out())


def test_an_empty_cluster_is_refilled_as_in_scikit_learn():
    init = np.vstack([X[:2], [100, 100, 100]])
    ours, theirs = (kind(3, init=init, n_init=1, tol=0).fit(X) for kind in PAIRS[0])
    np.testing.assert_allclose(ours.cluster_centers_, theirs.cluster_centers_, atol=1e-10)


def test_too_few_distinct_rows_warn():
    with pytest.warns(ConvergenceWarning, match="distinct"):
        model = lt.KMeans(4, random_state=0).fit(X[:2].repeat(5, axis=0))
    assert model.inertia_ == pytest.approx(0)


def test_init_may_be_a_function():
    model = lt.KMeans(3, init=lambda X, k, random_state: X[:k], n_init=1).fit(X)
    np.testing.assert_array_equal(model.labels_, lt.KMeans(3, init=X[:3]).fit_predict(X))


@pytest.mark.parametrize("kind", ESTIMATORS)
def test_warm_steps_add_up(kind):
    options = {"n_init": 1, "tol": 0, "solver": "plain", "random_state": 0}
    warm = kind(5, max_iter=1, warm_start=True, **options)
    for _ in range(3):
        warm.fit(X)
    assert warm.score(X) == pytest.approx(kind(5, max_iter=3, **options).fit(X).score(X))


@pytest.mark.parametrize("kind", ESTIMATORS)
def test_verbose_draws_on_standard_error_only(kind, capsys):
    kind(2, n_init=1).fit(X)
    assert capsys.readouterr() == ("", "")
    kind(2, n_init=1, verbose=1).fit(X)
    out, err = capsys.readouterr()
    assert (out, "Fitting" in err) == ("", True)


@pytest.mark.parametrize("kind", ESTIMATORS)
def test_pickle_and_clone(kind):
    state = np.random.get_state()[1].copy(), np.random.get_state()[2]
    model = kind(3, n_init=2, random_state=1).fit(X)
    np.testing.assert_equal(np.random.get_state()[1:3], state)
    assert pickle.loads(pickle.dumps(model)).score(X) == model.score(X)
    with pytest.raises(NotFittedError):
        clone(model).predict(X)
    np.testing.assert_array_equal(clone(model).fit(X).trace_, model.trace_)


@pytest.mark.parametrize("kind", [lt.GaussianMixture, lt.Mixture])
def test_grid_search_over_a_pipeline(kind):
    pipeline = make_pipeline(StandardScaler(), kind(n_init=1, random_state=0))
    grid = {f"{kind.__name__.lower()}__n_components": [1, 3]}
    search = GridSearchCV(pipeline, grid, cv=KFold(3, shuffle=True, random_state=0))
    assert [*search.fit(penguins()[MEASURES]).best_params_.values()] == [3]


def test_k_means_transforms_to_frames_in_a_pipeline():
    frame = penguins()[MEASURES].iloc[::-1]
    pipeline = make_pipeline(StandardScaler(), lt.KMeans(2, random_state=0))
    distances = pipeline.set_output(transform="pandas").fit_transform(frame)
    assert list(distances) == ["kmeans0", "kmeans1"]
    assert distances.index.equals(frame.index)


@pytest.mark.parametrize("kind", ESTIMATORS)
def test_memory_layout_changes_no_bit(kind):
    locked = X.copy()
    locked.flags.writeable = False
    expected = kind(3).fit(X, start=Z).trace_
    strided = X.repeat(2, axis=0).repeat(2, axis=1)[::2, ::2]
    for cells in (np.asfortranarray(X), strided, locked, X.tolist(), X.astype(">f8")):
        np.testing.assert_array_equal(kind(3).fit(cells, start=Z).trace_, expected)


@pytest.mark.parametrize("kind", ESTIMATORS)
def test_float32_far_from_zero_matches_float64(kind):
    single = (X + 1e4).astype(np.float32)
    ours, exact = (kind(3).fit(cells, start=Z) for cells in (single, single.astype(float)))
    assert ours.score(single) == pytest.approx(exact.score(single.astype(float)), rel=1e-5)
    np.testing.assert_array_equal(ours.predict(single), exact.predict(single))


@pytest.mark.parametrize(
    ("estimator", "message"),
    [
        (lt.KMeans(0), "n_clusters"),
        (lt.KMeans(500), "fewer usable rows"),
        (lt.KMeans(init="kmeans++"), r'did you mean "k-means\+\+"'),
        (lt.KMeans(2, init=np.zeros((3, 3))), "shape"),
        (lt.KMeans(2, init=[["a"] * 3] * 2), "starting centres"),
        (lt.KMeans(metric="manhattan"), "metric"),
        (lt.KMeans(tol=-1), "tol"),
        (lt.KMeans(n_jobs=0), "n_jobs"),
        (lt.GaussianMixture(2.5), "n_components"),
        (lt.GaussianMixture(covariance_type="ful"), 'did you mean "full"'),
        (lt.GaussianMixture(reg_covar=-1), "reg_covar"),
        (lt.GaussianMixture(2, weights_init=[0.5, 0.6]), "add up to 1"),
        (lt.GaussianMixture(precisions_init=-np.eye(3)[None]), "positive definite"),
        (lt.GaussianMixture(precisions_init=np.triu(np.ones((1, 3, 3)))), "symmetric"),
        (lt.GaussianMixture(fixed=["means_"]), "has no value"),
        (lt.GaussianMixture(solver="newton"), "solver"),
        (lt.GaussianMixture(random_state=-1), "random_state"),
        (lt.Mixture(families="poison"), 'did you mean "poisson"'),
        (lt.Mixture(families={"x9": "gamma"}), "x9"),
        (lt.Mixture(families=["gamma"]), "families"),
    ],
)
def test_a_bad_option_is_named(estimator, message):
    with pytest.raises(ValueError, match=message):
        estimator.fit(X)
