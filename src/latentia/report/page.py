"""The report: one HTML page that needs nothing else."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from importlib.metadata import version
from typing import Any, NamedTuple

import jinja2

from latentia.data.types import Array
from latentia.estimators.factor_analysis import FactorAnalysis
from latentia.estimators.kmeans import KMeans
from latentia.inference.selection import Selection
from latentia.report import choice, pictures, rows, summary
from latentia.report.groups import noun_of
from latentia.report.headline import headline
from latentia.report.pictures import Picture
from latentia.report.text import Section, count, plain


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


def render(found: Findings) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("latentia.report", ""),
        autoescape=True,
        finalize=plain,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
    )
    lead, cards = headline(found.fitted)
    cautions = [f"Warning: {warning}." for warning in found.warnings]
    if advice := found.selection and choice.simpler(found.selection):
        cautions.append(advice)
    return environment.get_template("page.html").render(
        title=f"{count(found.fitted._k, noun_of(found.fitted))} in {found.source}",
        lead=lead,
        cards=cards,
        cautions=cautions,
        chapters=list(_chapters(found)),
        version=version("latentia"),
    )


def _chapters(found: Findings) -> Iterator[Chapter]:
    fitted, noun = found.fitted, noun_of(found.fitted)
    overview, *tables = summary.sections(fitted, found.errors)
    title = f"What the {noun} looks like" if fitted._k == 1 else f"What the {noun}s look like"
    yield Chapter(title, (), list(pictures.of_fit(fitted, found.table, found.per_row)), tables)
    if found.comparison:
        text = "This column took no part in the fit, so any agreement with it was discovered."
        yield Chapter("Against what you already knew", [text], (), [found.comparison])
    text = (
        "Rows are numbered from 1, below the header. Some rows are always the most unusual; "
        "check them for mistakes before reading more into them."
    )
    tables = rows.noteworthy(fitted, found.table, found.row_numbers, found.per_row)
    yield Chapter("Rows that deserve a look", [text], (), tables)
    yield Chapter(
        "How the answer was found",
        list(_method(fitted, found.selection)),
        list(pictures.of_method(fitted, found.selection)),
        [overview, choice.ranking(found.selection)] if found.selection else [overview],
    )
    yield Chapter("How the columns were used", (), (), [found.decisions])


def _method(fitted: Any, selection: Selection | None) -> Iterator[str]:
    hidden = "factors" if isinstance(fitted, FactorAnalysis) else noun_of(fitted)
    starts = ", but a poor start can get stuck, so several were tried"
    yield (
        "The method, expectation-maximization, starts from a guess and repeats two steps: work out "
        f"each row's {hidden} from the model, and then redraw the model to suit. No step can make "
        f"the fit worse{starts if fitted.search_.n_starts > 1 else ''}."
    )
    if isinstance(fitted, KMeans):
        return
    text = "The log-likelihood measures how well the model accounts for the table."
    if selection:
        text += (
            f" A larger model always does a little better, so {selection.criterion.upper()} adds a "
            "charge for each number that the model fits, and the lowest total wins."
        )
    yield text
