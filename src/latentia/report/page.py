"""The report: one HTML page that needs nothing else."""

import base64
import io
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from importlib.metadata import version
from typing import Any, NamedTuple

import jinja2
import matplotlib.style
from matplotlib.figure import Figure

from latentia.data.types import Array
from latentia.estimators.kmeans import KMeans
from latentia.inference.selection import Selection
from latentia.report import choice, figures, rows, summary
from latentia.report.groups import Groups, groups_of
from latentia.report.text import Section, count, percent, plain

_CARDS = 12  # groups that get a card at the top


class Picture(NamedTuple):
    source: str
    caption: str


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
    warnings: Sequence[str] = field(default_factory=list)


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
        f"data:image/svg+xml;base64,{base64.b64encode(file.getvalue()).decode()}", caption
    )


def render(found: Findings) -> str:
    fitted, groups = found.fitted, groups_of(found.fitted)
    cards = [
        {
            "name": name,
            "colour": figures.colour(j),
            "share": percent(share),
            "marks": groups.marks(j),
        }
        for j, (name, share) in enumerate(zip(groups.names[:_CARDS], groups.shares, strict=False))
    ]
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("latentia.report", ""),
        autoescape=True,
        finalize=plain,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
    )
    advice = found.selection and choice.simpler(found.selection)
    return environment.get_template("page.html").render(
        title=f"{count(len(groups.names), 'group')} in {found.source}",
        lead=_lead(fitted, groups),
        cards=cards if len(cards) > 1 else [],
        cautions=[*found.warnings, *filter(None, [advice])],
        chapters=list(_chapters(found, groups)),
        noun="Group",
        version=version("latentia"),
    )


def _lead(fitted: Any, groups: Groups) -> str:
    size, k = count(fitted._weight, "row"), len(groups.names)
    if k == 1:
        return f"The {size} are described as one group."
    telling = sorted(groups.traits, key=lambda trait: -trait.explained)[:3]
    lead = f"The {size} fall into {k} groups of similar rows. They differ most in {', '.join(t.name for t in telling)}."
    if isinstance(fitted, KMeans):
        return lead
    weight, certainty = fitted._assignments[:2].sum(axis=1)
    return f"{lead} On average, a row belongs to its group with a probability of {percent(certainty / weight)}."


def _chapters(found: Findings, groups: Groups) -> Iterator[Chapter]:
    fitted, pictures = found.fitted, []
    if numeric := figures.numeric_columns(groups):
        caption = "Each mark is a row, in the two columns that part the groups best. A cross is a group's centre"
        caption += (
            "."
            if isinstance(fitted, KMeans)
            else ", and a ring, where drawn, should hold 95% of its rows."
        )
        caption = (
            caption if len(numeric) > 1 else "How many rows have each value, coloured by group."
        )
        pictures.append(picture(figures.scatter, fitted, found.table, caption=caption))
    if len(groups.names) > 1:
        caption = "Where each group lies against the average row. Long lines are columns that set groups apart."
        pictures.append(picture(figures.profiles, fitted, caption=caption))
    yield Chapter("What the groups look like", (), pictures, summary.sections(fitted)[1:])
    if found.comparison:
        text = (
            "This column took no part in the fit, so any agreement with the groups was discovered."
        )
        yield Chapter("Against what you already knew", [text], (), [found.comparison])
    text = (
        "Rows are numbered from 1, below the header. Some rows are always the most unusual; "
        "check them for mistakes before reading more into them."
    )
    yield Chapter(
        "Rows that deserve a look",
        [text],
        (),
        rows.noteworthy(fitted, found.table, found.row_numbers, groups),
    )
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
            "A larger model always fits a little better. BIC charges for each added parameter, and the lowest BIC wins."
        )
        tables.append(choice.ranking(selection))
        if len(choice.best_by_size(selection)) > 1:
            caption = "Each dot is a model that was tried. The line joins the best of each size, and the ring marks the choice."
            pictures.insert(
                0, picture(figures.criterion, selection, caption=caption, size=(5.0, 3.2))
            )
    return Chapter("How the answer was found", text, pictures, tables)
