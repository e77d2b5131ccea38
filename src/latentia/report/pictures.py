"""The pictures that a page shows for each model, as images with captions."""

import base64
import io
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import matplotlib.backends.backend_svg
import matplotlib.figure
import matplotlib.style
from matplotlib.axes import Axes

from latentia.data.batch import Batch
from latentia.data.empty_rows import without_weightless
from latentia.data.row_arguments import TARGET
from latentia.fitting.definition import Attributes
from latentia.fitting.description import Description, Figure
from latentia.fitting.fit import Fit
from latentia.fitting.group_profiles import Groups
from latentia.inference.selection import Choice
from latentia.inference.selection_advice import best_by_size
from latentia.inference.standard_errors import standard_errors_from_rows
from latentia.report.figures import (
    curves,
    items,
    lines,
    loadings,
    profiles,
    progress,
    scatter,
    signal,
    states,
)
from latentia.report.figures.style import COLOURS

# Widths in inches. Text is still legible when half a page is shrunk to the width of a phone.
_HALF_PAGE, _WHOLE_PAGE = 5.0, 10.0
_TALL, _SHORT, _LINE_HEIGHT = 3.9, 3.2, 0.25  # inches: two heights of figure, and that of one line
_FEW_STEPS = 3  # a climb with no more points than this shows nothing
_QUICK_ERRORS_BUDGET = 2e7  # evaluations of a row's score, which take a few seconds in all
_ROWS_PER_PARAMETER = 200  # in that budget, each pair of parameters costs as much as this many rows
_STYLE = {"svg.fonttype": "none", "svg.hashsalt": "latentia", "font.size": 10.5}


class Picture(NamedTuple):
    """An image as a data URL, with its caption. The template, page.html, reads these fields by name."""

    source: str
    caption: str
    wide_source: str = ""  # a version as wide as the page, for a screen that has the room


def _image(draw: Callable[..., object], height: float, width: float = _HALF_PAGE) -> str:
    """Draw a figure, and return it as an SVG data URL.

    Its text is set by the browser, which has the user's fonts.
    """
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # it warns of glyphs that only Matplotlib's own font lacks
        figure = matplotlib.figure.Figure(figsize=(width, height), layout="constrained")
        file = io.BytesIO()
        matplotlib.backends.backend_svg.FigureCanvasSVG(figure)  # whatever backend the user has set
        draw(ax=figure.subplots())
        figure.savefig(file, format="svg", metadata={"Date": None, "Creator": None, "Type": None})
    return f"data:image/svg+xml;base64,{base64.b64encode(file.getvalue()).decode()}"


def fit_pictures(
    fit: Fit, described: Description, rows: Batch, errors: Attributes | None
) -> Iterator[Picture]:
    """The pictures that show what the fitted model looks like."""
    groups = described.groups
    wanted = described.figures
    if described.loadings and Figure.LOADINGS in wanted:
        caption = "How strongly each column follows each factor: red with it, blue against it."
        height = 1 + _LINE_HEIGHT * len(described.loadings.columns)
        yield Picture(_image(partial(loadings.draw_loadings, described.loadings), height), caption)
    if Figure.SIGNAL in wanted:
        draw = partial(signal.draw_signal, fit, rows)
        caption = (
            "Each dot is a cell. The line is the column without its noise, given all the "
            "rows, with a 95% band."
        )
        yield Picture(_image(draw, _SHORT), caption, _image(draw, _SHORT, _WHOLE_PAGE))
    if Figure.PARTS in wanted:
        draw = partial(signal.draw_parts, fit, rows)
        caption = "The series with its trend in blue, and below it the parts that add up to the difference."
        yield Picture(_image(draw, 1.3 * _TALL), caption, _image(draw, 1.3 * _TALL, _WHOLE_PAGE))
    if Figure.CURVES in wanted:
        caption = (
            "Each line is an item. A steeper one tells more of the trait, and one further "
            "right is harder."
        )
        if len(fit.layout.families) > curves.NAMED:
            caption += " The steepest are named."
        yield Picture(_image(partial(curves.draw_curves, fit), _TALL), caption)
    if groups is None:
        return
    if Figure.STATES in wanted:
        yield _states(fit, groups, rows)
    if Figure.LINES in wanted:
        yield _lines(fit, rows)
    if Figure.SCATTER in wanted and groups.numeric:
        yield _scatter(fit, groups, rows)
    is_all_shown = len(groups.profiles) == len(groups.numeric) <= 2
    if Figure.ITEMS in wanted and fit.k <= len(COLOURS) and (errors or not groups.numeric):
        yield _items(fit, groups, errors or _quick_errors(fit, rows))
        is_all_shown = is_all_shown or not groups.numeric
    if Figure.PROFILES in wanted and fit.k > 1 and not is_all_shown:
        yield _profiles(fit, groups)


def method_pictures(fit: Fit, choice: Choice | None) -> Iterator[Picture]:
    """The pictures that show how the model was found: the choice of its size, and its convergence."""
    if choice and len(best_by_size(choice.table, choice.best.definition)) > 1:
        caption = (
            "Each dot is a model. The line joins the best of each size; the ring is the choice."
        )
        yield Picture(_image(partial(progress.draw_criterion, choice), _SHORT), caption)
    stages = progress.history_of(fit.training).stages if fit.training else ()
    if sum(len(stage.objectives) for stage in stages) > _FEW_STEPS:
        caption = "How well the model fits after each step. No step makes it worse." + (
            " Each colour is one stage of the search, and the line may jump between stages."
            if len(stages) > 1
            else ""
        )
        yield Picture(_image(partial(progress.draw_trace, fit), _SHORT), caption)


def _quick_errors(fit: Fit, rows: Batch) -> Attributes | None:
    """Standard errors for intervals that the user did not ask for.

    Returns None unless they cost little and these are the rows of the fit.
    """
    cost = fit.n_parameters * (len(rows) + _ROWS_PER_PARAMETER * fit.n_parameters)
    if cost > _QUICK_ERRORS_BUDGET or not fit.training:
        return None
    try:
        return standard_errors_from_rows(
            fit, without_weightless(rows), is_sampled=fit.training.row_weight != 1
        )
    except ValueError:
        return None


def _items(fit: Fit, groups: Groups, errors: Attributes | None) -> Picture:
    shown = items.lines_of(groups)
    caption = f"The chance of each answer in each {fit.definition.noun}" + (
        ", with 95% intervals." if errors else "."
    )
    if len({line.term for line in shown}) < sum(
        max(1, len(levels) - 1) for p in groups.profiles if (levels := (p.answers or p).levels)
    ):
        caption += " These are the items that differ most."
    draw = partial(items.draw_items, fit, groups, errors)
    height = items.height_of(shown, fit.k)
    return Picture(_image(draw, height), caption, _image(draw, height, _WHOLE_PAGE))


def _lines(fit: Fit, rows: Batch) -> Picture:
    noun = fit.definition.noun
    caption = f"Each mark is a row, in the colour of the {noun} that explains it best. "
    if not lines.numeric_predictors(fit):
        caption += f"A row on the grey line is exactly as its {noun} predicts."
    else:
        line = "line" if not rows.units.are_persons else "bold line"
        caption += f"Each {line} is what a {noun} predicts"
        caption += " when the other columns are typical." if len(fit.layout.families) > 1 else "."
    return Picture(
        _image(partial(lines.draw_lines, fit, rows, fit.column_of(TARGET) or "target"), _TALL),
        caption,
    )


def _states(fit: Fit, groups: Groups, rows: Batch) -> Picture:
    caption = "The rows in order, with the likeliest state of each as a colour."
    if rows.units.count > 1:
        caption += " A dashed line begins a new sequence."
    draw = partial(states.draw_states, fit, groups, rows)
    return Picture(_image(draw, _SHORT), caption, _image(draw, _SHORT, _WHOLE_PAGE))


def _scatter(fit: Fit, groups: Groups, rows: Batch) -> Picture:
    drawn = []  # keeps the axes, so that the caption mentions only what was drawn

    def draw(ax: Axes) -> None:
        drawn.append(scatter.draw_scatter(fit, groups, rows, ax=ax))

    source = _image(draw, _TALL)
    k = fit.k
    noun = fit.definition.noun
    caption = f"How many rows have each value, by {noun}."
    if len(groups.numeric) > 1:
        caption = "Each mark is a row."
    if len(groups.numeric) > 2 and k > 1:
        caption += f" These two columns part the {noun}s best."
    if len(groups.numeric) > 1 and k <= scatter.MAX_CENTRES and not groups.numeric[0].is_relative:
        caption += f" A {'cross' if k <= len(COLOURS) else 'name'} marks a {noun}'s centre."
    if {drawn[0].get_xscale(), drawn[0].get_yscale()} != {"linear"}:
        caption += " Amounts are on a log scale."
    if drawn[0].lines:
        caption += " A ring should hold 95% of the rows of its colour."
    if len(rows) > scatter.POINTS:
        caption += f" These are {scatter.POINTS:,} random rows."
    return Picture(source, caption)


def _profiles(fit: Fit, groups: Groups) -> Picture:
    noun = fit.definition.noun
    caption = f"Each {noun} against the average row"
    if profiles.is_heat_map(groups):
        caption += ": red is above it, and blue is below."
    else:
        caption += f". The longer a line, the more that column sets the {noun}s apart."
    n_lines = len(profiles.lines_of(groups))
    height = max(1 + _LINE_HEIGHT * n_lines, min(_TALL, 0.8 + 0.8 * n_lines))
    return Picture(_image(partial(profiles.draw_profiles, fit, groups), height), caption)
