"""The report: one HTML page that needs nothing else."""

import base64
import io
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from importlib.metadata import version
from typing import Any, NamedTuple

import jinja2
import matplotlib.style
import numpy as np
from matplotlib.figure import Figure

from latentia.data.types import Array
from latentia.estimators.factor_analysis import FactorAnalysis
from latentia.estimators.hmm import HMM
from latentia.estimators.kmeans import KMeans
from latentia.estimators.regression_mixture import RegressionMixture
from latentia.inference.selection import Selection
from latentia.report import choice, factors, figures, other_figures, rows, summary
from latentia.report.groups import groups_of, noun_of
from latentia.report.text import Section, count, percent, plain

_CARDS = 12  # groups that get a card at the top


Card = tuple[str, str, list[str]]  # a title, a share, and what sets it apart


class Picture(NamedTuple):
    source: str
    caption: str
    is_wide: bool


class Chapter(NamedTuple):
    title: str
    text: Sequence[str] = ()
    pictures: Sequence[Picture] = ()
    tables: Sequence[Section] = ()


@dataclass(frozen=True)
class Findings:
    """All that the page tells of."""

    source: str
    fitted: Any
    table: Any
    row_numbers: Array
    decisions: Section
    selection: Selection | None = None
    comparison: Section | None = None
    warnings: Sequence[str] = ()
    per_row: dict[str, Any] = field(default_factory=dict)  # columns, by argument of `fit`
    errors: Any = None


def picture(
    draw: Callable[..., Any], *arguments: Any, caption: str, size: tuple[float, float] = (5.0, 3.9)
) -> Picture:
    """As an SVG image inside the page. Its text is set by the browser, which has the user's fonts."""
    style = {"svg.fonttype": "none", "svg.hashsalt": "latentia", "font.size": 10.5}
    with matplotlib.style.context(["default", style]), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # of glyphs that only Matplotlib's own font lacks
        figure, file = Figure(figsize=size, layout="constrained"), io.BytesIO()
        draw(*arguments, ax=figure.subplots())
        figure.savefig(file, format="svg", metadata={"Date": None, "Creator": None, "Type": None})
    return Picture(
        f"data:image/svg+xml;base64,{base64.b64encode(file.getvalue()).decode()}",
        caption,
        size[0] > 8,
    )


def render(found: Findings) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("latentia.report", ""),
        autoescape=True,
        finalize=plain,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
    )
    fitted, advice = found.fitted, found.selection and choice.simpler(found.selection)
    lead, cards = _factors(fitted) if isinstance(fitted, FactorAnalysis) else _groups(fitted)
    return environment.get_template("page.html").render(
        title=f"{count(fitted._k, noun_of(fitted))} in {found.source}",
        lead=lead,
        cards=[
            (figures.colour(j), *card) for j, card in enumerate(cards[:_CARDS]) if len(cards) > 1
        ],
        cautions=[*found.warnings, *filter(None, [advice])],
        chapters=list(_chapters(found)),
        version=version("latentia"),
    )


def _groups(fitted: Any) -> tuple[str, list[Card]]:
    groups, size = groups_of(fitted), count(fitted._weight, "row")
    if (k := len(groups.names)) == 1:
        return f"The {size} are described as one {groups.noun}.", []
    if isinstance(fitted, HMM):
        lead = [f"Over time, the {size} pass between {k} hidden states."]
    else:
        kind = "of similar rows" if groups.traits else "that each follow their own regression"
        lead = [f"The {size} fall into {k} groups {kind}."]
    if telling := sorted(groups.traits, key=lambda trait: -trait.explained)[:3]:
        lead.append(f"They differ most in {', '.join(trait.name for trait in telling)}.")
    if not isinstance(fitted, KMeans):
        weight, certainty = fitted._assignments[:2].sum(axis=1)
        chance = percent(certainty / weight)
        lead.append(
            f"On average, a row belongs to its {groups.noun} with a probability of {chance}."
        )
    pairs = enumerate(zip(groups.titles, groups.shares, strict=True))
    return " ".join(lead), [
        (title, f"{percent(share)} of rows", groups.marks(j)) for j, (title, share) in pairs
    ]


def _factors(fitted: Any) -> tuple[str, list[Card]]:
    (loadings, explained), names, cards = factors.standardized(fitted), fitted._schema.names, []
    for j, (line, share) in enumerate(zip(loadings.T, factors.shares(fitted), strict=True)):
        marks = [
            f"{'high' if line[a] > 0 else 'low'} {names[a]}"
            for a in np.argsort(-abs(line))[:3]
            if abs(line[a]) > 0.3
        ]
        cards.append((f"factor {j}", f"{percent(share)} of variance", marks))
    lead = (
        "A factor is a hidden quantity that moves several columns together. Here the factors "
        f"carry {percent(explained.mean())} of the variation in {count(len(names), 'column')}; "
        "the rest is each column's own."
    )
    return lead, cards


def _pictures(found: Findings) -> Iterator[Picture]:
    fitted, table = found.fitted, found.table
    per_row = {
        name: found.per_row[name] for name in found.per_row.keys() - {"sample_weight", "labels"}
    }
    if isinstance(fitted, FactorAnalysis):
        size = 5.0, 1 + 0.25 * len(factors.telling(fitted))
        caption = "How strongly each column follows each factor: blue with it, red against it."
        yield picture(other_figures.loadings, fitted, caption=caption, size=size)
        return
    if isinstance(fitted, RegressionMixture):
        caption = "Each mark is a row, in the colour of the regression that explains it best."
        yield picture(partial(other_figures.lines, **per_row), fitted, table, caption=caption)
        return
    if isinstance(fitted, HMM):
        caption = (
            "The likeliest state of each row, as a colour. A dotted line begins a new sequence."
        )
        yield picture(
            partial(other_figures.states, **per_row),
            fitted,
            table,
            caption=caption,
            size=(10.0, 3.0),
        )
    groups = groups_of(fitted)
    if numeric := figures.numeric_columns(groups):
        caption = (
            f"Each mark is a row, in the two columns that part the {groups.noun}s best. "
            "A cross is a centre"
        )
        caption += (
            "."
            if isinstance(fitted, KMeans)
            else ", and a ring should hold 95% of the rows of its colour."
        )
        caption = (
            caption if len(numeric) > 1 else f"How many rows have each value, by {groups.noun}."
        )
        yield picture(partial(figures.scatter, **per_row), fitted, table, caption=caption)
    if len(groups.names) > 1:
        caption = f"Each {groups.noun} against the average row. Long lines are columns that set them apart."
        yield picture(figures.profiles, fitted, caption=caption)


def _chapters(found: Findings) -> Iterator[Chapter]:
    fitted, tables = found.fitted, summary.sections(found.fitted, found.errors)[1:]
    yield Chapter(f"What the {noun_of(fitted)}s look like", (), list(_pictures(found)), tables)
    if found.comparison:
        text = "This column took no part in the fit, so any agreement with it was discovered."
        yield Chapter("Against what you already knew", [text], (), [found.comparison])
    text = (
        "Rows are numbered from 1, below the header. Some rows are always the most unusual; "
        "check them for mistakes before reading more into them."
    )
    tables = rows.noteworthy(fitted, found.table, found.row_numbers, found.per_row)
    yield Chapter("Rows that deserve a look", [text], (), tables)
    yield method(found)
    yield Chapter("How the columns were used", (), (), [found.decisions])


def method(found: Findings) -> Chapter:
    fitted, selection = found.fitted, found.selection
    text = [
        "The method, expectation-maximization, starts from a guess and repeats two steps: work out what "
        "the table does not show, such as the group of each row, and then redraw the model to suit. "
        "No step can make the fit worse, but a poor guess can get stuck, so several were tried."
    ]
    tables = [summary.overview(fitted)]
    pictures = [
        picture(
            figures.trace,
            fitted,
            caption="The fit at each step of the best attempt. It should level off.",
            size=(5.0, 3.2),
        )
    ]
    if selection:
        text.append(
            "A larger model always fits a little better, so BIC charges for each parameter."
        )
        tables.append(choice.ranking(selection))
        if len(choice.best_by_size(selection)) > 1:
            caption = (
                "Each dot is a model. The line joins the best of each size; the ring is the choice."
            )
            pictures.insert(
                0, picture(figures.criterion, selection, caption=caption, size=(5.0, 3.2))
            )
    return Chapter("How the answer was found", text, pictures, tables)
