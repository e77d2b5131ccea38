"""Merging, the silhouette, exemplars and thresholds."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import make_moons
from sklearn.metrics import adjusted_rand_score, silhouette_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from support import groups

import latentia as lt
from latentia.estimators.attributes import fit_of
from latentia.fitting.reading import new_rows
from latentia.inference.anomalies import comparable_scores

MOONS, SIDE = make_moons(1500, noise=0.06, random_state=0)
X, Z = groups(np.eye(4) * 9, 100)


@pytest.fixture(scope="module")
def arcs():
    return lt.GaussianMixture(10, random_state=0).fit(MOONS)


def test_a_merged_fit_has_the_same_density_and_is_a_fit_like_any(arcs, tmp_path):
    lt.merge(arcs, MOONS).save(tmp_path / "m")
    merged = lt.load(tmp_path / "m")
    assert adjusted_rand_score(SIDE, merged.predict(MOONS)) == 1
    assert_array_equal(merged.score_samples(MOONS), arcs.score_samples(MOONS))
    assert_allclose(
        merged.predict_proba(MOONS),
        arcs.predict_proba(MOONS) @ np.eye(2)[merged.groups_],
        atol=1e-12,
    )
    rows, drawn = merged.sample(300)
    assert (merged.predict(rows) == drawn).mean() > 0.99
    assert "2 groups merged from 10 components" in str(lt.summary(merged))
    assert lt.exemplars(merged, MOONS).shape == (2, 5)
    lt.write_report(merged, MOONS, path=tmp_path / "r.html")
    assert lt.diagnose(merged, MOONS).classification.shape == (2, 2)
    assert not hasattr(merged.fit(MOONS), "groups_")


def test_well_parted_groups_stay_and_so_does_a_background():
    rows = np.vstack([X, np.random.default_rng(0).uniform(-30, 30, (20, 4))])
    model = lt.Mixture(4, outliers=True, random_state=0).fit(rows)
    assert_array_equal(lt.merge(model, rows).predict(rows) == -1, model.predict(rows) == -1)
    assert lt.merge(model, rows).predict_proba(rows).shape == (420, 5)
    with pytest.raises(ValueError, match="4 components, too few for 5"):
        lt.merge(model, rows, n_groups=5)


@pytest.mark.parametrize("is_guided", [False, True])
def test_spare_components_join_a_known_class(arcs, is_guided):
    near = np.where(SIDE, abs(MOONS[:, 0] - 1) < 0.15, abs(MOONS[:, 0]) < 0.15)
    labels = np.where(near, np.array(["upper", "lower"], object)[SIDE], None)
    model = lt.GaussianMixture(10, random_state=0).fit(MOONS, labels=labels) if is_guided else arcs
    merged = lt.merge(model, MOONS, labels=labels)
    assert_array_equal(merged.classes_[merged.predict(MOONS)], np.array(["upper", "lower"])[SIDE])


@pytest.mark.filterwarnings("error")
def test_the_silhouette_is_scikit_learns():
    chosen = lt.select(lt.KMeans(random_state=0), X)
    assert chosen.best.n_clusters == 4
    for row in chosen.table[:3]:
        labels = lt.KMeans(row["n_clusters"], random_state=0).fit_predict(X)
        assert row["silhouette"] == pytest.approx(silhouette_score(X, labels), abs=1e-4)
    assert "inertia" in str(lt.summary(chosen))


@pytest.mark.parametrize("d", [1, 2, 30])
@pytest.mark.parametrize("shape", ["normal", "uniform"])
def test_no_k_stands_out_in_one_cloud(shape, d):
    with pytest.warns(UserWarning, match="no number of groups stands out"):
        lt.select(
            lt.KMeans(random_state=0), getattr(np.random.default_rng(0), shape)(size=(1000, d))
        )


def test_a_pipeline_is_selected_and_not_changed():
    steps = make_pipeline(StandardScaler(), lt.KMeans(random_state=0))
    best = lt.select(steps, X * [1, 1e3, 1, 1], grid={"kmeans__n_clusters": [3, 4, 5]}).best
    assert adjusted_rand_score(Z, best.predict(X * [1, 1e3, 1, 1])) == 1
    assert "StandardScaler" in str(lt.summary(best))
    assert not hasattr(steps[0], "mean_")


def test_exemplars_are_full_rows_near_the_means():
    rows = X.copy()
    rows[::3, :3] = np.nan
    model = lt.GaussianMixture(4, covariance_type="spherical", random_state=0).fit(X)
    distances = np.nan_to_num(((rows - model.means_[:, None]) ** 2).sum(axis=2), nan=np.inf)
    assert_array_equal(lt.exemplars(model, rows, n=2), distances.argsort(axis=1)[:, :2])


@pytest.mark.parametrize(
    "model", [lt.GaussianMixture(3), lt.KMeans(60), lt.FactorAnalysis(5), lt.HMM(3)], ids=str
)
def test_a_threshold_holds_its_rate_on_new_rows(model):
    rng = np.random.default_rng(0)
    seen, new = np.split(
        rng.normal(size=(20_500, 15)) + 5 * rng.integers(3, size=(20_500, 1)), [500]
    )
    model.set_params(random_state=0).fit(seen)
    assert (
        model.score_samples(new) < lt.threshold(model, seen, rate=0.05)
    ).mean() == pytest.approx(0.05, abs=0.025)
    with pytest.raises(ValueError, match="needs 999 rows"):
        lt.threshold(model, seen, rate=0.001)


@pytest.mark.parametrize("model", [lt.GaussianMixture(2), lt.KMeans(2)], ids=str)
@pytest.mark.parametrize("n_seen", [1, 4])
def test_a_row_with_empty_cells_is_judged_by_the_others(model, n_seen):
    rng = np.random.default_rng(0)
    seen, new = 1000 * (rng.normal(size=(2, 6000, 8)) + 9 * rng.integers(2, size=(2, 6000, 1)))
    limit = lt.threshold(model.set_params(random_state=0).fit(seen), seen, rate=0.05)
    new[:, n_seen:], new[0, 0], new[1] = np.nan, -5000, np.nan
    scores = comparable_scores(fit := fit_of(model), new_rows(fit, new, {}))
    assert scores[0] < limit
    assert np.isnan(scores[1])
    assert (scores < limit).mean() == pytest.approx(0.05, abs=0.025)


def streamed(table, folder):
    pq.write_table(table, folder / "t.parquet")
    return lt.scan(folder / "t.parquet")


STORES = {
    "pandas": lambda table, _: table.to_pandas(),
    "pandas lists": lambda table, _: pd.DataFrame(table.to_pydict()),
    "polars": lambda table, _: pl.from_arrow(table),
    "arrow": lambda table, _: table,
    "scan": streamed,
}


@pytest.mark.parametrize("store", STORES)
@pytest.mark.parametrize("is_alone", [True, False])
def test_a_column_of_lists_is_its_parts(store, is_alone, tmp_path):
    columns = {"v": X.tolist()} if is_alone else {"a": X[:, 0], "v": X[:, 1:].tolist()}
    model = lt.KMeans(4, init=X[::100], n_init=1).fit(STORES[store](pa.table(columns), tmp_path))
    assert model.feature_names_in_[-1] == f"v[{2 + is_alone}]"
    assert_allclose(model.cluster_centers_, X.reshape(4, 100, 4).mean(axis=1))


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ([[1.0, 2], [3.0, 4], [5.0]], "row 2: its list has 1 numbers, and most have 2"),
        ([[1.0, 2], [0.0, 0], [5.0, 1]], '"v", row 1: every number in the row is zero'),
        ([["word"] * 2000] * 3, "is not a number"),
    ],
)
def test_a_bad_list_is_named_in_a_line(cells, message):
    with pytest.raises(ValueError, match=message) as caught:
        lt.KMeans(2, metric="cosine").fit(pd.DataFrame({"v": cells}))
    assert len(str(caught.value)) < 250


def test_arcsinh_is_part_of_the_model(tmp_path):
    raw = 5 * np.sinh(X / 3)
    lt.GaussianMixture(4, arcsinh=5, random_state=0).fit(raw).save(tmp_path / "m")
    model, plain = lt.load(tmp_path / "m"), lt.GaussianMixture(4, random_state=0).fit(X / 3)
    log_slopes = np.log(np.hypot(raw, model.arcsinh)).sum(axis=1)
    assert model.score(raw) == pytest.approx(plain.score(X / 3) - log_slopes.mean())
    raw[0, 0] = np.nan
    assert_allclose(model.impute(raw), 5 * np.sinh(plain.impute(np.arcsinh(raw / 5))), rtol=1e-4)
