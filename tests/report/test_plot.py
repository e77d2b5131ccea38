import io

import matplotlib
import numpy as np
import pytest
import scipy.sparse
from matplotlib import pyplot
from matplotlib.figure import Figure
from matplotlib.path import Path
from support import MEASURES, groups

import latentia as lt
from latentia import plot

BILL = MEASURES[:2]


@pytest.fixture
def ax():
    yield Figure().subplots()
    assert not pyplot.get_fignums(), "given an ax, a plot must not open a figure"


def texts(artists):
    return [artist.get_text() for artist in artists]


def test_without_an_ax_there_is_a_new_figure(gaussian):
    matplotlib.use("agg")
    figure = plot.trace(gaussian).figure
    assert pyplot.get_fignums() == [figure.number]
    pyplot.close(figure)


def test_scatter_draws_each_row_in_its_group(gaussian, birds, ax):
    assert plot.scatter(gaussian, birds, BILL, ax=ax) is ax
    *points, centres = (marks.get_offsets() for marks in ax.collections)
    assert len(points) == 3
    for j, drawn in enumerate(points):
        own = birds.loc[gaussian.predict(birds) == j, BILL]
        assert sorted(drawn.tolist()) == sorted(own.to_numpy().tolist())
    np.testing.assert_allclose(centres, birds[BILL].groupby(gaussian.predict(birds)).mean())
    assert [ax.get_xlabel(), ax.get_ylabel()] == BILL


@pytest.mark.parametrize(
    "model",
    [
        lt.GaussianMixture(2),
        lt.GaussianMixture(2, covariance_type="diag"),
        lt.Mixture(2, families="student"),
    ],
    ids=["full", "diag", "student"],
)
def test_an_ellipse_holds_95_percent_of_its_group(model, birds, ax):
    model.set_params(n_init=1, random_state=0)
    tails = np.random.default_rng(0).standard_t(3, (len(birds), 1))
    X = birds[MEASURES] + tails * birds[MEASURES].std().to_numpy() / 2
    plot.scatter(model.fit(X), X, [MEASURES[3], MEASURES[0]], ax=ax)
    rows, z = model.sample(20_000)
    assert len(ax.lines) == 2
    for j, ring in enumerate(ax.lines):
        inside = Path(ring.get_xydata()).contains_points(np.asarray(rows)[z == j][:, [3, 0]])
        assert inside.mean() == pytest.approx(0.95, abs=0.015)


def test_scatter_finds_the_columns_that_part_the_groups(ax):
    X, z = groups([[0, 0, 0, 0], [0, 9, 9, 0], [0, 9, 9, 5]], 50)
    plot.scatter(lt.KMeans(3).fit(X, start=z), X, ax=ax)
    assert {ax.get_xlabel(), ax.get_ylabel()} in ({"x1", "x3"}, {"x2", "x3"})


def test_known_classes_stand_and_name_the_legend(mixture, birds, ax):
    plot.scatter(mixture, birds, ax=ax, labels="species")
    assert [len(marks.get_offsets()) for marks in ax.collections[:3]] == [151, 68, 123]
    assert texts(ax.get_legend().texts) == ["Adelie", "Chinstrap", "Gentoo"]


def test_one_column_is_a_histogram(kmeans, birds, ax):
    plot.scatter(kmeans, birds, "body_mass_g", ax=ax)
    assert (len(ax.patches), ax.get_ylabel()) == (3, "rows")


def test_many_groups_are_named_at_their_centres(ax):
    X, z = groups(10 * np.eye(12), 10)
    model = lt.KMeans(12).fit(X, start=z)
    plot.scatter(model, X, ax=ax)
    assert texts(ax.texts) == [str(j) for j in range(12)]
    assert ax.get_legend() is None
    assert plot.profiles(model, ax=Figure().subplots()).get_xlabel() == "group"


def test_directions_have_no_centres_among_the_rows(ax):
    X = scipy.sparse.random_array((50, 20), density=0.5, format="csr", random_state=0)
    plot.scatter(lt.KMeans(2, metric="cosine", n_init=1, random_state=0).fit(X), X, ax=ax)
    assert sum(len(marks.get_offsets()) for marks in ax.collections) == 50


def test_profiles_are_in_deviations_from_the_average(kmeans, birds, ax):
    assert plot.profiles(kmeans, ax=ax) is ax
    X, drawn = birds[MEASURES].to_numpy(), [dots.get_offsets()[:, 0] for dots in ax.collections[1:]]
    np.testing.assert_allclose(drawn, (kmeans.cluster_centers_ - X.mean(axis=0)) / X.std(axis=0))
    assert texts(ax.get_yticklabels()) == MEASURES


def test_categories_alone_are_a_map_of_shares(birds, ax):
    model = lt.Mixture(3).fit(birds[["island", "sex"]], labels=birds.species)
    plot.profiles(model, ax=ax)
    assert texts(ax.get_yticklabels())[0] == "island = Biscoe"
    assert texts(ax.texts)[:3] == ["29%", "0%", "100%"]
    with pytest.raises(ValueError, match=r"try plot\.profiles"):
        plot.scatter(model, birds)


def test_trace_ends_at_the_fit_and_never_goes_back_within_a_line(fitted, ax):
    assert plot.trace(fitted, ax=ax) is ax
    is_loss = isinstance(fitted, lt.KMeans)
    last = fitted.inertia_ if is_loss else fitted.trace_[-1]
    n_rows = last / ax.lines[-1].get_ydata()[-1]
    assert n_rows == pytest.approx(round(n_rows))
    for line in ax.lines:
        assert (np.diff(line.get_ydata()) * (-1 if is_loss else 1) > -1e-9).all()


def test_trace_shows_the_climb_from_the_start_also_after_saving(ax, tmp_path):
    X, _ = groups([[0, 0], [2, 2], [0, 3]], 10_000)
    model = lt.GaussianMixture(3, random_state=0).fit(X)
    model.save(tmp_path / "m.lt")
    lines = plot.trace(lt.load(tmp_path / "m.lt"), ax=ax).lines
    labels = " ".join(text.get_text() for text in ax.get_legend().get_texts())
    assert "on a sample" in labels
    assert "on all rows" in labels
    assert lines[-1].get_xdata()[-1] > model.n_iter_
    assert lines[-1].get_ydata()[-1] == pytest.approx(model.trace_[-1] / len(X))


def test_criterion_joins_the_best_of_each_size_and_rings_the_choice(ax):
    grid = {"n_components": [1, 2, 3], "covariance_type": ["full", "EII"]}
    X, _ = groups([[0, 0], [6, 6]], 50)
    selection = lt.select(lt.GaussianMixture(n_init=1, random_state=0), X, grid=grid)
    assert plot.criterion(selection, ax=ax) is ax
    best = [min(r["bic"] for r in selection.table if r["n_components"] == k) for k in (1, 2, 3)]
    assert list(ax.lines[0].get_ydata()) == best
    assert ax.collections[-1].get_offsets().tolist() == [[2, best[1]]]


def test_states_cover_the_rows_of_the_likeliest_path(hmm, series, ax):
    assert plot.states(hmm, series, ax=ax, sequences="machine") is ax
    breaks, *bands = ax.collections
    drawn = np.full(len(series), -1)
    for j, band in enumerate(bands):
        for visit in band.get_paths():
            drawn[int(visit.vertices[:, 0].min()) : int(visit.vertices[:, 0].max())] = j
    np.testing.assert_array_equal(drawn, hmm.predict(series, sequences="machine"))
    assert [line[0, 0] for line in breaks.get_segments()] == [200.5]
    assert ax.get_ylabel() == "heat"


def test_loadings_stand_beside_their_columns(factors, ax):
    assert plot.loadings(factors, ax=ax) is ax
    drawn = dict(zip(texts(ax.get_yticklabels()), map(float, texts(ax.texts)), strict=True))
    loadings = factors.components_[0] / np.sqrt(np.diag(factors.get_covariance()))
    assert [drawn[name] for name in MEASURES] == pytest.approx(loadings, abs=0.005)


def test_the_signal_goes_through_the_filled_cells(ax):
    X = np.sin(np.arange(90) / 5)[:, None] + np.random.default_rng(0).normal(0, 0.2, (90, 2))
    X[40:45, 1] = np.nan
    model = lt.StateSpace(1, random_state=0).fit(X)
    line = plot.signal(model, X, "x1", ax=ax).lines[0].get_ydata()
    np.testing.assert_allclose(line[40:45], model.impute(X)[40:45, 1])


def test_curves_are_the_items_logistics(ax):
    model = lt.ItemResponse.from_parameters(slopes_=[1.0, 2.0], intercepts_=[0.0, -1.0])
    traits, chances = plot.curves(model, ax=ax).lines[1].get_data()
    np.testing.assert_allclose(chances, 1 / (1 + np.exp(1 - 2 * traits)))


def test_lines_follow_the_strongest_predictor(regression, homes, ax):
    assert plot.lines(regression, homes, "price", ax=ax) is ax
    assert (ax.get_xlabel(), ax.get_ylabel(), len(ax.lines)) == ("area", "price", 2)
    for j, line in enumerate(ax.lines):
        floor, area = regression.coef_[j]
        at_zero = regression.intercept_[j] + floor * homes.floor.median()
        np.testing.assert_allclose(line.get_ydata(), at_zero + area * line.get_xdata())


def test_lines_with_categories_alone(birds, ax):
    X, y = birds[["species"]], birds.body_mass_g
    plot.lines(lt.RegressionMixture(1).fit(X, y), X, y, ax=ax)
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("predicted by the row's group", "body_mass_g")


def test_dollars_are_not_mathematics(birds):
    X = birds[BILL].set_axis([r"$\oops$", "$_$ a\x00"], axis=1)
    model = lt.Mixture(3).fit(X, labels="$" + birds.species + "^$")
    factors, regression = lt.FactorAnalysis(noise_type="isotropic"), lt.RegressionMixture(1)
    for draw, *arguments in [
        (plot.scatter, model, X),
        (plot.profiles, model),
        (plot.loadings, factors.fit(X)),
        (plot.lines, regression.fit(X, X.columns[0]), X, X.columns[0]),
    ]:
        with matplotlib.rc_context({"svg.fonttype": "none"}):
            file = io.StringIO()
            draw(*arguments, ax=Figure().subplots()).figure.savefig(file, format="svg")
        assert r">$\oops$<" in file.getvalue()
        assert r">$_$ a\x00<" in file.getvalue()


def test_mistakes_are_named(mixture, factors, birds, ax):
    with pytest.raises(TypeError, match=r"plot\.scatter cannot draw a FactorAnalysis"):
        plot.scatter(factors, birds)
    with pytest.raises(ValueError, match=r'column of numbers "island"'):
        plot.scatter(mixture, birds, ["island"])
    with pytest.raises(ValueError, match="one column or two, not 4"):
        plot.scatter(mixture, birds, MEASURES)
