"""The public plotting functions. Each draws one of the report's pictures on a Matplotlib `ax`."""

from collections.abc import Mapping, Sequence

from matplotlib.axes import Axes

from latentia.engine.result import Result
from latentia.estimators.attributes import fit_of
from latentia.estimators.base import Estimator, arguments_of
from latentia.estimators.inference import Selection, choice_of
from latentia.estimators.types import CellValues, RowValues, TableLike
from latentia.fitting.description import Description, Figure
from latentia.fitting.fit import Fit
from latentia.fitting.group_profiles import Groups
from latentia.fitting.merged_groups import describe
from latentia.fitting.reading import new_rows
from latentia.report.figures import progress
from latentia.report.figures.curves import draw_curves
from latentia.report.figures.items import draw_items
from latentia.report.figures.lines import draw_lines
from latentia.report.figures.loadings import draw_loadings
from latentia.report.figures.profiles import draw_profiles
from latentia.report.figures.scatter import draw_scatter
from latentia.report.figures.signal import draw_signal
from latentia.report.figures.states import draw_states

__all__ = [
    "criterion",
    "curves",
    "items",
    "lines",
    "loadings",
    "profiles",
    "scatter",
    "signal",
    "states",
    "trace",
]


def _described(fitted: Estimator, figure: Figure) -> tuple[Fit, Description]:
    """The estimator's fit and its description. Raises a TypeError if the figure does not suit it."""
    if isinstance(fitted, Estimator):
        fit = fit_of(fitted).shown
        if figure in (described := describe(fit)).figures:
            return fit, described
    raise TypeError(f"plot.{figure.name.lower()} cannot draw a {type(fitted).__name__}")


def _grouped(fitted: Estimator, figure: Figure) -> tuple[Fit, Groups]:
    fit, described = _described(fitted, figure)
    assert described.groups
    return fit, described.groups


def scatter(
    fitted: Estimator,
    X: TableLike,
    columns: Sequence[str] | None = None,
    ax: Axes | None = None,
    **per_row: CellValues | None,
) -> Axes:
    """Plot the rows in two columns, coloured by group, with a 95% ellipse for each of up to six groups.

    Args:
        fitted: A `KMeans`, `GaussianMixture`, `Mixture` or `HMM`.
        X: The table. Up to 3,000 random rows are drawn.
        columns: Two names, or one for a histogram. By default, the two that separate the groups best.
        ax: Where to draw; by default, a new figure.
        **per_row: As for `fit`, such as `labels` or `sequences`.

    Returns:
        The axes.

    Examples:
        >>> birds = lt.read("examples/penguins.csv").select(["bill_length_mm", "body_mass_g"])
        >>> ax = lt.plot.scatter(lt.Mixture(3).fit(birds), birds)
    """
    fit, groups = _grouped(fitted, Figure.SCATTER)
    return draw_scatter(fit, groups, new_rows(fit, X, per_row), columns, ax)


def profiles(fitted: Estimator, ax: Axes | None = None) -> Axes:
    """Plot how far each group lies from the average row, in the columns that differ most.

    Up to six groups are dots on a line for each column. More groups, or a table of categories
    alone, give a heat map: red is above the average and blue is below.

    Args:
        fitted: A `KMeans`, `GaussianMixture`, `Mixture` or `HMM`.
        ax: Where to draw; by default, a new figure.

    Returns:
        The axes.

    Examples:
        >>> ax = lt.plot.profiles(lt.Mixture(3).fit(lt.read("examples/penguins.csv")))
    """
    return draw_profiles(*_grouped(fitted, Figure.PROFILES), ax)


def items(
    fitted: Estimator, errors: Mapping[str, object] | None = None, ax: Axes | None = None
) -> Axes:
    """Plot the probability of each answer in each class. An item with two levels gets one line.

    Args:
        fitted: A `Mixture` or an `HMM` with categorical columns. Up to 60 lines are drawn.
        errors: The result of `standard_errors`, for 95% intervals.
        ax: Where to draw; by default, a new figure.

    Returns:
        The axes.

    Examples:
        >>> ax = lt.plot.items(lt.Mixture(3).fit(lt.read("examples/penguins.csv")))
    """
    return draw_items(*_grouped(fitted, Figure.ITEMS), errors, ax)


def states(
    fitted: Estimator, X: TableLike, ax: Axes | None = None, **per_row: CellValues | None
) -> Axes:
    """Plot the likeliest states along time, behind the column that tells them apart best.

    Args:
        fitted: An `HMM`, or a `SwitchingRegression`, whose target is drawn.
        X: The table. Its first 1,000 rows are drawn.
        ax: Where to draw; by default, a new figure.
        **per_row: As for `fit`, such as `y`, `lengths` or `sequences`.

    Returns:
        The axes.

    Examples:
        >>> series = [[0.1], [-0.2], [0.0], [5.2], [4.9], [5.0], [0.3], [-0.1]]
        >>> ax = lt.plot.states(lt.HMM(2).fit(series), series)
    """
    fit, groups = _grouped(fitted, Figure.STATES)
    return draw_states(fit, groups, new_rows(fit, X, per_row), ax)


def loadings(fitted: Estimator, ax: Axes | None = None) -> Axes:
    """Plot a heat map of the standardized loadings, with the columns of each factor together.

    Args:
        fitted: A `FactorAnalysis`. The 40 columns that it explains best are drawn.
        ax: Where to draw; by default, a new figure.

    Returns:
        The axes.

    Examples:
        >>> birds = lt.read("examples/penguins.csv").select([2, 3, 4, 5])
        >>> ax = lt.plot.loadings(lt.FactorAnalysis(1, noise_type="isotropic").fit(birds))
    """
    standardized = _described(fitted, Figure.LOADINGS)[1].loadings
    assert standardized
    return draw_loadings(standardized, ax)


def lines(
    fitted: Estimator,
    X: TableLike,
    y: RowValues,
    ax: Axes | None = None,
    **per_row: CellValues | None,
) -> Axes:
    """Plot the target against its strongest predictor, by group, with each group's regression.

    The curves hold other predictors at their medians or commonest levels. If every predictor is a
    category, the target is drawn against what the row's own group predicts.

    Args:
        fitted: A `RegressionMixture` or a `SwitchingRegression`.
        X: The predictors. Up to 1,500 random rows are drawn.
        y: The target, or the name of its column.
        ax: Where to draw; by default, a new figure.
        **per_row: As for `fit`, such as `trials`. With `groups`, each person's rows are joined.

    Returns:
        The axes.

    Examples:
        >>> bills = lt.read("examples/penguins.csv").select([2, 3]).drop_null()
        >>> model = lt.RegressionMixture(2).fit(bills, "bill_depth_mm")
        >>> ax = lt.plot.lines(model, bills, "bill_depth_mm")
    """
    fit = _described(fitted, Figure.LINES)[0]
    name = y if isinstance(y, str) else getattr(y, "name", None)
    return draw_lines(
        fit, new_rows(fit, X, arguments_of(fitted, X, y, per_row)), name or "target", ax
    )


def signal(
    fitted: Estimator,
    X: TableLike,
    column: str | None = None,
    ax: Axes | None = None,
    **per_row: CellValues | None,
) -> Axes:
    """Plot a column's cells along time, with its smoothed signal and that signal's 95% band.

    Args:
        fitted: A `StateSpace`.
        X: The table. Its first 500 rows are drawn.
        column: The name of the column to draw. By default, the one that the signal explains best.
        ax: Where to draw; by default, a new figure.
        **per_row: As for `fit`, such as `lengths` or `sequences`.

    Returns:
        The axes.

    Examples:
        >>> wave = np.sin(np.arange(99) / 9)[:, None] + np.random.default_rng(0).normal(0, 0.3, (99, 2))
        >>> ax = lt.plot.signal(lt.StateSpace().fit(wave), wave)
    """
    fit = _described(fitted, Figure.SIGNAL)[0]
    return draw_signal(fit, new_rows(fit, X, per_row), column, ax)


def curves(fitted: Estimator, ax: Axes | None = None) -> Axes:
    """Plot the expected answer to each item against the trait. The ten steepest are named.

    Args:
        fitted: An `ItemResponse`.
        ax: Where to draw; by default, a new figure.

    Returns:
        The axes.

    Examples:
        >>> model = lt.ItemResponse.from_parameters(slopes_=[1.0, 2.0], intercepts_=[0.0, -1.0])
        >>> ax = lt.plot.curves(model)
    """
    return draw_curves(_described(fitted, Figure.CURVES)[0], ax)


def criterion(selection: Selection, ax: Axes | None = None) -> Axes:
    """Plot the criterion of each sound candidate against its size. A line joins the best of each size.

    Args:
        selection: The result of `select`.
        ax: Where to draw; by default, a new figure.

    Returns:
        The axes.

    Examples:
        >>> masses = lt.read("examples/penguins.csv").select(["body_mass_g"])
        >>> ax = lt.plot.criterion(lt.select(lt.Mixture(), masses))
    """
    if not isinstance(selection, Selection):
        raise TypeError(f"plot.criterion cannot draw a {type(selection).__name__}")
    return progress.draw_criterion(choice_of(selection), ax)


def trace(fitted: Estimator, ax: Axes | None = None) -> Axes:
    """Plot the winning start's whole climb, beside the other starts.

    It shows the log-likelihood per row, or for k-means the inertia. For `em`, it shows the `trace`.

    Args:
        fitted: Any fitted estimator, or the result of `em`.
        ax: Where to draw; by default, a new figure.

    Returns:
        The axes.

    Examples:
        >>> ax = lt.plot.trace(lt.Mixture(3).fit(lt.read("examples/penguins.csv")))
    """
    if isinstance(fitted, Result):
        return progress.draw_objective(fitted.trace, "objective (higher is better)", ax)
    if not isinstance(fitted, Estimator):
        raise TypeError(f"plot.trace cannot draw a {type(fitted).__name__}")
    return progress.draw_trace(fit_of(fitted), ax)
