"""Write the report: one self-contained HTML page."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from importlib.metadata import version
from typing import NamedTuple

import jinja2

from latentia.data.batch import Batch
from latentia.data.files.atomic_write import atomic_file
from latentia.data.files.paths import FilePath
from latentia.data.formatting import count, escape_controls
from latentia.data.types import Array
from latentia.fitting.definition import Attributes
from latentia.fitting.description import Description, Section
from latentia.fitting.fit import Fit
from latentia.fitting.merged_groups import describe
from latentia.inference.group_count import GROUPS
from latentia.inference.selection import Choice
from latentia.report import headline, notable_rows, pictures, selection, summary, upkeep
from latentia.report.pictures import Picture


class Chapter(NamedTuple):
    """One headed part of the page. The template, page.html, reads these fields by name."""

    title: str
    text: Sequence[str] = ()
    pictures: Sequence[Picture] = ()
    tables: Sequence[Section] = ()


@dataclass(frozen=True)
class Findings:
    """Everything that the page reports."""

    source: str
    fit: Fit
    rows: Batch
    row_numbers: Array  # the number of each row in the user's table
    decisions: Section  # how each column was used
    choice: Choice | None = None
    comparison: Section | None = None  # the groups against a column of known labels
    warnings: Sequence[str] = ()
    errors: Attributes | None = None
    quotes_cells: bool = False  # whether the cells of single rows may be shown
    checks: Sequence[Section] = ()  # measures of fit
    relations: Sequence[Section] = ()  # three-step analyses
    examples: Sequence[Section] = ()  # each group's most typical rows
    stability: Array | None = None  # of each group
    changes: Section | None = None  # since the model that a refit started from


def write(findings: Findings, path: FilePath) -> None:
    page = _render(replace(findings, fit=findings.fit.shown))
    with atomic_file(path) as file:
        file.write(page.encode(errors="backslashreplace"))


def _render(findings: Findings) -> str:
    fit = findings.fit
    described = describe(findings.fit)
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("latentia.report", ""),
        autoescape=True,
        finalize=escape_controls,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
    )
    return environment.get_template("page.html").render(
        title=f"{described.subject or count(fit.k, fit.definition.noun)} in {findings.source}",
        lead=headline.lead(fit, described)
        + (
            ""
            if findings.stability is None
            else f" {upkeep.stability_in_words(fit, findings.stability)}"
        ),
        cards=headline.cards(fit, described),
        cautions=[f"Warning: {warning}." for warning in findings.warnings],
        advice=findings.choice and selection.advice(findings.choice),
        chapters=list(_chapters(findings, described)),
        version=version("latentia"),
    )


def _chapters(findings: Findings, described: Description) -> Iterator[Chapter]:
    fit = findings.fit
    noun = findings.fit.definition.noun
    overview, *tables = summary.sections(fit, findings.errors)
    if findings.examples:
        yield Chapter(f"What is in each {noun}", tables=findings.examples)
    title = f"What the {noun} looks like" if fit.k == 1 else f"What the {noun}s look like"
    yield Chapter(
        described.heading or title,
        (),
        list(pictures.fit_pictures(fit, described, findings.rows, findings.errors)),
        tables,
    )
    if findings.changes:
        yield Chapter("What has changed", tables=[findings.changes])
    if findings.stability is not None:
        yield Chapter(
            f"Whether the {noun}s are real",
            tables=[upkeep.stability_section(fit, findings.stability)],
        )
    if findings.checks:
        yield Chapter("Whether the model fits", tables=findings.checks)
    if findings.relations:
        text = (
            f"These columns took no part in the fit. The estimates allow for "
            f"rows that are in the wrong {noun}."
        )
        yield Chapter(f"What goes with the {noun}s", [text], tables=findings.relations)
    if findings.comparison:
        text = "This column took no part in the fit, so any agreement with it was discovered."
        yield Chapter("Against what you already knew", [text], (), [findings.comparison])
    text = (
        "Rows are numbered from 1, below the header. Some rows are always the most unusual; "
        "check them for mistakes before reading more into them."
    )
    tables = notable_rows.notable_sections(
        fit, described.groups, findings.rows, findings.row_numbers, findings.quotes_cells
    )
    yield Chapter("Rows that deserve a look", [text], (), tables)
    yield Chapter(
        "How the answer was found",
        list(_method_paragraphs(fit, described, findings.choice)),
        list(pictures.method_pictures(fit, findings.choice)),
        [overview, *selection.sections(findings.choice)] if findings.choice else [overview],
    )
    yield Chapter("How the columns were used", (), (), [findings.decisions])


def _method_paragraphs(fit: Fit, described: Description, choice: Choice | None) -> Iterator[str]:
    """Paragraphs that explain to a lay reader how the model was fitted and chosen."""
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
    if choice and choice.criterion == GROUPS:
        text += (
            " More groups always do a little better, so the choice is the number that gives most of "
            "that gain while it leaves few rows in doubt."
        )
    elif choice:
        text += (
            f" A larger model always does a little better, so {choice.criterion.upper()} adds a "
            "charge for each number that the model fits, and the lowest total wins."
        )
    yield text
