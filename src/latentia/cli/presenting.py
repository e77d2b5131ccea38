"""Presents the results of `latentia fit`: as a workbook, a report, JSON or a summary."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from pathlib import Path

from latentia.cli import json_output
from latentia.cli.columns import ColumnDecisions
from latentia.cli.errors import Messages
from latentia.cli.exemplars import ExemplarCollector
from latentia.cli.inputs import LoadedTable
from latentia.cli.request import Request
from latentia.data.row_arguments import Call
from latentia.data.types import Array
from latentia.fitting.definition import Attributes
from latentia.fitting.description import Section
from latentia.fitting.fit import Fit
from latentia.fitting.reading import accepted, new_rows
from latentia.inference.diagnosis import Diagnosis
from latentia.inference.selection import Choice
from latentia.inference.three_step import ThreeStep
from latentia.report import brief, diagnostics, selection, upkeep, workbook
from latentia.report.columns import describe, fitted_families
from latentia.report.summary import Summary, errors_sections, sections


@dataclass(frozen=True)
class Results:
    """A fit, and all that the command has learnt about it."""

    fit: Fit
    choice: Choice | None
    decisions: ColumnDecisions
    notes: list[str]  # on how the table was read and used
    _: KW_ONLY
    errors: Attributes | None
    diagnosis: Diagnosis | None
    relations: list[ThreeStep]
    exemplars: ExemplarCollector | None
    rand_index: float | None
    comparison: Section | None  # with the column of `--compare`
    changes: Section | None  # since the model in `--start`
    stability: Array | None

    @property
    def families(self) -> dict[str, str]:
        return self.decisions.families | fitted_families(self.fit)

    @property
    def columns(self) -> Section:
        return describe(self.families, self.decisions.ignored, self.notes)

    @property
    def examples(self) -> list[Section]:
        return [self.exemplars.section()] if self.exemplars else []

    @property
    def measures(self) -> list[Section]:
        return diagnostics.diagnosis(self.diagnosis) if self.diagnosis else []

    @property
    def related(self) -> list[Section]:
        return list(map(diagnostics.three_step, self.relations))


def present(results: Results, request: Request, loaded: LoadedTable, messages: Messages) -> None:
    """Write the files that were asked for, and print the results."""
    if request.tables:
        diagnosis = results.diagnosis
        notes = [*messages.warnings, *(diagnosis.notes if diagnosis else ())]
        workbook.write(
            request.tables,
            results.fit,
            results.errors,
            results.choice,
            diagnosis,
            results.relations,
            notes,
        )
    if request.report:
        _write_report(results, request, loaded, messages.warnings, request.report)
    if request.as_json:
        json_output.print_json(_as_data(results) | {"warnings": messages.warnings})
    else:
        print(Summary(_printed(results, request)))


def _write_report(
    results: Results, request: Request, loaded: LoadedTable, warnings: Sequence[str], path: Path
) -> None:
    from latentia.report import page

    fit, decisions = results.fit, results.decisions
    names = ("standard input" if file == "-" else Path(file).name for file in request.files[:3])
    arguments = accepted(fit, decisions.arguments, Call.POSTERIOR)
    findings = page.Findings(
        source=", ".join(names),
        fit=fit,
        rows=new_rows(fit, decisions.table(loaded.parsed), arguments),
        row_numbers=loaded.parsed.rows + 1,
        decisions=results.columns,
        choice=results.choice,
        comparison=results.comparison,
        warnings=warnings,
        errors=results.errors,
        quotes_cells=request.report_cells,
        checks=results.measures,
        relations=results.related,
        examples=results.examples,
        stability=results.stability,
        changes=results.changes,
    )
    page.write(findings, path)


def _as_data(results: Results) -> dict[str, object]:
    fields = json_output.as_data(results.fit)
    if results.comparison:
        fields["adjusted_rand_index"] = results.rand_index
    if results.errors:
        fields["standard_errors"] = {name[:-1]: value for name, value in results.errors.items()}
    if results.exemplars:
        fields["exemplars"] = results.exemplars.by_group()
    if results.diagnosis:
        fields["diagnosis"] = vars(results.diagnosis)
    if results.stability is not None:
        fields["stability"] = results.stability
    if results.relations:
        fields["three_step"] = [vars(relation) for relation in results.relations]
    if choice := results.choice:
        fields |= {
            "criterion": choice.criterion,
            "selection": choice.table,
            "advice": selection.advice(choice),
        }
    return fields | {"notes": results.notes}


def _printed(results: Results, request: Request) -> list[Section]:
    fit, choice = results.fit, results.choice
    asked = [
        *filter(None, [results.changes, results.comparison]),
        *results.examples,
        *results.related,
    ]
    if request.diagnose:
        asked += results.measures
        if results.stability is not None:
            asked.append(upkeep.stability_section(fit, results.stability))
    choices = selection.sections(choice) if choice else []
    errors = results.errors if request.needs_errors else None
    if request.details:
        return [*sections(fit, errors), *asked, *choices, results.columns]
    return [
        *brief.answer(fit, errors),
        *errors_sections(fit.shown, errors),
        *asked,
        *(choices if request.compares_sizes else []),
        brief.trust(fit, choice, results.stability),
        brief.table_use(results.families, results.decisions.ignored, results.notes),
    ]
