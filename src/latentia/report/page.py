"""The report: one HTML page that needs nothing else."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from importlib.metadata import version
from typing import NamedTuple

import jinja2

from latentia.data.batch import Batch
from latentia.data.files.atomic_write import replacing
from latentia.data.files.paths import Source
from latentia.data.formatting import count, escape_controls
from latentia.data.types import Array
from latentia.fitting.definition import Attributes
from latentia.fitting.description import Description, Section
from latentia.fitting.fit import Fit
from latentia.fitting.merged_groups import describe
from latentia.inference.selection import Choice
from latentia.report import headline, notable_rows, pictures, selection, summary
from latentia.report.pictures import Picture


class Chapter(NamedTuple):
    title: str
    text: Sequence[str] = ()
    pictures: Sequence[Picture] = ()
    tables: Sequence[Section] = ()


@dataclass(frozen=True)
class Findings:
    """All that the page tells of."""

    source: str
    fit: Fit
    rows: Batch
    row_numbers: Array  # as the user knows them
    decisions: Section
    choice: Choice | None = None
    comparison: Section | None = None
    warnings: Sequence[str] = ()
    errors: Attributes | None = None
    quotes_cells: bool = False  # of single rows
    checks: Sequence[Section] = ()
    relations: Sequence[Section] = ()
    examples: Sequence[Section] = ()


def write(found: Findings, path: Source) -> None:
    page = _render(replace(found, fit=found.fit.shown))
    with replacing(path) as file:
        file.write(page.encode(errors="backslashreplace"))


def _render(found: Findings) -> str:
    fit = found.fit
    described = describe(found.fit)
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("latentia.report", ""),
        autoescape=True,
        finalize=escape_controls,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
    )
    cautions = [f"Warning: {warning}." for warning in found.warnings]
    if advice := found.choice and selection.simpler(found.choice):
        cautions.append(advice)
    return environment.get_template("page.html").render(
        title=f"{count(fit.k, fit.definition.noun)} in {found.source}",
        lead=headline.lead(fit, described),
        cards=headline.cards(fit, described),
        cautions=cautions,
        chapters=list(_chapters(found, described)),
        version=version("latentia"),
    )


def _chapters(found: Findings, described: Description) -> Iterator[Chapter]:
    fit = found.fit
    noun = found.fit.definition.noun
    overview, *tables = summary.sections(fit, found.errors)
    if found.examples:
        yield Chapter(f"What is in each {noun}", tables=found.examples)
    title = f"What the {noun} looks like" if fit.k == 1 else f"What the {noun}s look like"
    yield Chapter(
        title, (), list(pictures.of_fit(fit, described, found.rows, found.errors)), tables
    )
    if found.checks:
        yield Chapter("Whether the model fits", tables=found.checks)
    if found.relations:
        text = (
            f"These columns took no part in the fit. The estimates allow for "
            f"rows that are in the wrong {noun}."
        )
        yield Chapter(f"What goes with the {noun}s", [text], tables=found.relations)
    if found.comparison:
        text = "This column took no part in the fit, so any agreement with it was discovered."
        yield Chapter("Against what you already knew", [text], (), [found.comparison])
    text = (
        "Rows are numbered from 1, below the header. Some rows are always the most unusual; "
        "check them for mistakes before reading more into them."
    )
    tables = notable_rows.noteworthy(
        fit, described.groups, found.rows, found.row_numbers, found.quotes_cells
    )
    yield Chapter("Rows that deserve a look", [text], (), tables)
    yield Chapter(
        "How the answer was found",
        list(_method(fit, described, found.choice)),
        list(pictures.of_method(fit, found.choice)),
        [overview, *selection.sections(found.choice)] if found.choice else [overview],
    )
    yield Chapter("How the columns were used", (), (), [found.decisions])


def _method(fit: Fit, described: Description, chosen: Choice | None) -> Iterator[str]:
    if fit.training is None:
        return
    hidden = fit.definition.noun + ("" if described.groups else "s")
    starts = ", but a poor start can get stuck, so several were tried"
    yield (
        "The method, expectation-maximization, starts from a guess and repeats two steps: work out "
        f"each row's {hidden} from the model, and then redraw the model to suit. No step can make "
        f"the fit worse{starts if fit.training.search.n_starts > 1 else ''}."
    )
    if described.loss:
        return
    text = "The log-likelihood measures how well the model accounts for the table."
    if chosen:
        text += (
            f" A larger model always does a little better, so {chosen.criterion.upper()} adds a "
            "charge for each number that the model fits, and the lowest total wins."
        )
    yield text
