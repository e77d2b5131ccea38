"""`latentia fit`."""

from pathlib import Path
from typing import Any

from latentia.cli import columns, models, results
from latentia.cli.columns import Decisions
from latentia.cli.comparing import compare
from latentia.cli.guard import Messages
from latentia.cli.request import ModelName, Request
from latentia.data.files.cells import Options
from latentia.data.files.reader import Reading, understand
from latentia.data.files.writing import replacing
from latentia.estimators.kmeans import KMeans
from latentia.families.structures import NEED_ONE_UNIT, code_of
from latentia.inference.errors import standard_errors
from latentia.inference.selection import Selection, select
from latentia.report import choice, summary
from latentia.report.groups import noun_of


def run(request: Request, reading_flags: dict[str, Any], messages: Messages) -> None:
    outputs = {"--output": request.output, "--save": request.save, "--report": request.report}
    results.check_outputs(outputs, request.files)
    is_series = request.model is ModelName.HMM and "sequence" not in request.roles
    reading = understand(request.files, Options(**reading_flags), keep_blank=is_series)
    messages.row_numbers = results.row_numbers(reading)
    decisions = columns.decide(reading, request)
    table, per_row = decisions.table(reading), models.per_row(decisions.roles)
    if len(table) < 2:
        raise ValueError("the table has only one row, and a fit needs more")
    fitted, selection = _fit(request, decisions, table)
    fitted._notes = {"n_rows": len(table), "ignored": decisions.ignored, "roles": decisions.roles}
    if request.save:
        fitted.save(request.save)
    notes, data, comparison, errors = (
        _notes(reading, decisions, fitted),
        results.as_data(fitted),
        None,
        None,
    )
    described = columns.describe(decisions.families, decisions.ignored, notes)
    if request.output or "compare" in decisions.roles:
        predicted = models.predictions(fitted, table, per_row)
    if request.output:
        results.write(reading, reading.cells.columns, predicted, request.output, messages)
    if name := decisions.roles.get("compare"):
        data["adjusted_rand_index"], comparison = compare(
            name, reading.meanings[name].values, predicted["cluster"], noun_of(fitted)
        )
    if request.standard_errors:
        errors = standard_errors(fitted, table, **per_row)
        data["standard_errors"] = {name[:-1]: value for name, value in errors.items()}
    if request.report:
        from latentia.report.page import Findings, render

        source = ", ".join(
            "standard input" if file == "-" else Path(file).name for file in request.files[:3]
        )
        details = described, selection, comparison, messages.warnings, per_row, errors
        page = render(Findings(source, fitted, table, messages.row_numbers, *details))
        with replacing(request.report) as file:
            file.write(page.encode(errors="backslashreplace"))
    if request.as_json:
        advice = (
            {"selection": selection.table, "advice": choice.simpler(selection)} if selection else {}
        )
        results.print_json(data | advice | {"notes": notes, "warnings": messages.warnings})
    else:
        sections = [
            described,
            selection and choice.ranking(selection),
            *summary.sections(fitted, errors),
            comparison,
        ]
        print("\n\n".join(str(section) for section in sections if section))


def _fit(request: Request, decisions: Decisions, table: Any) -> tuple[Any, Selection | None]:
    (estimator, grid), per_row = (
        models.build(request, decisions, table),
        models.per_row(decisions.roles),
    )
    estimator.set_params(**{name: values[0] for name, values in grid.items()})
    if not (grid := {name: values for name, values in grid.items() if len(values) > 1}):
        return estimator.fit(table, **per_row), None
    selection = select(estimator, table, grid=grid, **per_row)
    return selection.best, selection


def _notes(reading: Reading, decisions: Decisions, fitted: Any) -> list[str]:
    notes = [
        *reading.cells.notes,
        *filter(None, (reading.meanings[name].note for name in decisions.families)),
    ]
    if reading.cells.headings is None:
        notes.append(
            "There is no header, so the columns are x0, x1 and so on; --header names its line."
        )
    holes = sum(reading.meanings[name].values.null_count for name in decisions.families)
    if holes:
        notes.append(
            f"Empty cells: {holes:,}. Their rows are kept, and count by the cells that they have."
        )
    needs_unit = isinstance(fitted, KMeans) or getattr(fitted, "noise_type", "") == "isotropic"
    needs_unit |= code_of(getattr(fitted, "covariance_type", "full")) in NEED_ONE_UNIT
    if (
        needs_unit
        and fitted.standardize
        and list(decisions.families.values()).count("gaussian") > 1
    ):
        notes.append(
            "This model depends on units, so the columns were standardized; --no-standardize keeps them."
        )
    return notes
