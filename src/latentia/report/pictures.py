"""The pictures that a page shows for each model, as images with captions."""

import base64
import io
import warnings
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any, NamedTuple

import matplotlib.style
from matplotlib.figure import Figure

from latentia.estimators.factor_analysis import FactorAnalysis
from latentia.estimators.hmm import HMM
from latentia.estimators.regression_mixture import RegressionMixture
from latentia.inference.selection import Selection
from latentia.report import choice, factors
from latentia.report.figures import lines, loadings, profiles, progress, scatter, states
from latentia.report.figures.style import COLOURS
from latentia.report.groups import Groups, groups_of

# In inches. Text is still legible when half a page is shrunk to the width of a phone.
_HALF_PAGE, _WHOLE_PAGE = 5.0, 10.0
_TALL, _SHORT, _LINE = 3.9, 3.2, 0.25
_STYLE = {"svg.fonttype": "none", "svg.hashsalt": "latentia", "font.size": 10.5}


class Picture(NamedTuple):
    source: str
    caption: str
    wide_source: str = ""  # the same across the whole page, for a screen that has the room


def _image(draw: Callable[..., Any], height: float, width: float = _HALF_PAGE) -> str:
    """SVG, as an address. Its text is set by the browser, which has the user's fonts."""
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # of glyphs that only Matplotlib's own font lacks
        figure, file = Figure(figsize=(width, height), layout="constrained"), io.BytesIO()
        draw(ax=figure.subplots())
        figure.savefig(file, format="svg", metadata={"Date": None, "Creator": None, "Type": None})
    return f"data:image/svg+xml;base64,{base64.b64encode(file.getvalue()).decode()}"


def of_fit(fitted: Any, table: Any, per_row: Mapping[str, Any]) -> Iterator[Picture]:
    if isinstance(fitted, FactorAnalysis):
        yield _loadings(fitted)
        return
    if isinstance(fitted, RegressionMixture):
        yield _lines(fitted, table, per_row)
        return
    groups = groups_of(fitted)
    if isinstance(fitted, HMM):
        yield _states(fitted, table, per_row)
    if groups.numeric:
        yield _scatter(fitted, groups, table, per_row)
    is_all_shown = len(groups.traits) == len(groups.numeric) <= 2
    if len(groups.names) > 1 and not is_all_shown:
        yield _profiles(fitted, groups)


def of_method(fitted: Any, selection: Selection | None) -> Iterator[Picture]:
    if selection and len(choice.best_by_size(selection)) > 1:
        caption = (
            "Each dot is a model. The line joins the best of each size; the ring is the choice."
        )
        yield Picture(_image(partial(progress.criterion, selection), _SHORT), caption)
    if fitted.n_iter_ > 1:
        caption = "The fit after each step of the best start. It should level off."
        yield Picture(_image(partial(progress.trace, fitted), _SHORT), caption)


def _loadings(fitted: Any) -> Picture:
    height = 1 + _LINE * len(factors.telling(fitted))
    caption = "How strongly each column follows each factor: blue with it, red against it."
    return Picture(_image(partial(loadings.loadings, fitted), height), caption)


def _lines(fitted: Any, table: Any, per_row: Mapping[str, Any]) -> Picture:
    caption = "Each mark is a row, in the colour of the group that explains it best. "
    if not lines.numeric_predictors(fitted):
        caption += "A row on the grey line is exactly as its group predicts."
    elif fitted.n_features_in_ > 1:
        caption += "Each line is what a group predicts when the other columns are typical."
    else:
        caption += "Each line is what a group predicts."
    return Picture(_image(partial(lines.lines, fitted, table, **per_row), _TALL), caption)


def _states(fitted: Any, table: Any, per_row: Mapping[str, Any]) -> Picture:
    caption = "The rows in order, with the likeliest state of each as a colour."
    if "sequences" in per_row:
        caption += " A dashed line begins a new sequence."
    draw = partial(states.states, fitted, table, **per_row)
    return Picture(_image(draw, _SHORT), caption, _image(draw, _SHORT, _WHOLE_PAGE))


def _scatter(fitted: Any, groups: Groups, table: Any, per_row: Mapping[str, Any]) -> Picture:
    drawn = []  # the caption tells only of what the picture has

    def draw(ax: Any) -> None:
        drawn.append(scatter.scatter(fitted, table, ax=ax, **per_row))

    source, k = _image(draw, _TALL), len(groups.names)
    caption = f"How many rows have each value, by {groups.noun}."
    if len(groups.numeric) > 1:
        caption = "Each mark is a row."
    if len(groups.numeric) > 2 and k > 1:
        caption += f" These two columns part the {groups.noun}s best."
    if len(groups.numeric) > 1 and k <= scatter.OUTLINED and not groups.numeric[0].is_relative:
        caption += f" A {'cross' if k <= len(COLOURS) else 'name'} marks a {groups.noun}'s centre."
    if drawn[0].lines:
        caption += " A ring should hold 95% of the rows of its colour."
    if len(table) > scatter.POINTS:
        caption += f" These are {scatter.POINTS:,} random rows."
    return Picture(source, caption)


def _profiles(fitted: Any, groups: Groups) -> Picture:
    caption = f"Each {groups.noun} against the average row"
    if profiles.is_map(groups):
        caption += ": blue is above it, and red is below."
    else:
        caption += f". The longer a line, the more that column sets the {groups.noun}s apart."
    n_lines = len(profiles.lines_of(groups))
    height = max(1 + _LINE * n_lines, min(_TALL, 0.8 + 0.8 * n_lines))
    return Picture(_image(partial(profiles.profiles, fitted), height), caption)
