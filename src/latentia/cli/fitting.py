"""`latentia fit`."""

import sys
from pathlib import Path
from typing import Any

import pyarrow.compute as pc

from latentia.cli import columns, results
from latentia.cli.columns import Decisions
from latentia.cli.comparing import compare
from latentia.cli.guard import Messages
from latentia.cli.request import ModelName, Request
from latentia.data.files.cells import Options
from latentia.data.files.reader import Reading, understand
from latentia.data.files.writing import replacing
from latentia.estimators.kmeans import KMeans
from latentia.estimators.mixture import Mixture
from latentia.families.catalogue import FAMILIES
from latentia.families.structures import ALIASES, COVARIANCE_TYPES, NEED_ONE_UNIT, code_of
from latentia.inference.selection import Selection, select
from latentia.report import choice, summary

_SIZES = range(1, 10)


def run(request: Request, reading_flags: dict[str, Any], messages: Messages) -> None:
    outputs = {"--output": request.output, "--save": request.save, "--report": request.report}
    results.check_outputs(outputs, request.files)
    reading = understand(request.files, Options(**reading_flags))
    messages.row_numbers = results.row_numbers(reading)
    decisions = columns.decide(reading, request)
    table = decisions.table(reading)
    if len(table) < 2:
        raise ValueError("the table has only one row, and a fit needs more")
    fitted, selection = _fit(request, decisions, table)
    fitted._notes = {"n_rows": len(table), "ignored": decisions.ignored}
    notes = _notes(reading, decisions, fitted)
    described = columns.describe(decisions.families, decisions.ignored, notes)
    data, comparison = results.as_data(fitted), None
    if request.output or "compare" in decisions.roles:
        known = {role: name for role, name in decisions.roles.items() if role == "labels"}
        predicted = results.predictions(fitted, table, **known)
    if name := decisions.roles.get("compare"):
        data["adjusted_rand_index"], comparison = compare(
            name, reading.meanings[name].values, predicted["cluster"]
        )
    if request.save:
        fitted.save(request.save)
    if request.output:
        results.write(reading, reading.cells.columns, predicted, request.output, messages)
    if request.report:
        from latentia.report.page import Findings, render

        source = ", ".join(
            "standard input" if file == "-" else Path(file).name for file in request.files[:3]
        )
        found = Findings(
            source,
            fitted,
            table,
            messages.row_numbers,
            described,
            selection,
            comparison,
            messages.warnings,
        )
        with replacing(request.report) as file:
            file.write(render(found).encode(errors="backslashreplace"))
    if request.as_json:
        advice = (
            {"selection": selection.table, "advice": choice.simpler(selection)} if selection else {}
        )
        results.print_json(data | advice | {"notes": notes, "warnings": messages.warnings})
    else:
        sections = [
            described,
            selection and choice.ranking(selection),
            *summary.sections(fitted),
            comparison,
        ]
        print("\n\n".join(str(section) for section in sections if section))


def _fit(request: Request, decisions: Decisions, table: Any) -> tuple[Any, Selection | None]:
    shared: dict[str, Any] = {"random_state": request.seed, "verbose": int(sys.stderr.isatty())}
    shared["standardize"] = request.standardize
    arguments = {"weights": "sample_weight", "labels": "labels"}
    fit_params = {
        arguments[role]: name for role, name in decisions.roles.items() if role in arguments
    }
    sizes = request.sizes or _default_sizes(table, decisions)
    if request.model is ModelName.KMEANS:
        return KMeans(sizes[0], **shared).fit(table, **fit_params), None
    grid = {"n_components": sizes, "covariance_type": _structures(request, decisions)}
    estimator = Mixture(families=decisions.families, outliers=request.outliers, **shared)
    estimator.set_params(**{name: values[0] for name, values in grid.items()})
    if not (grid := {name: values for name, values in grid.items() if len(values) > 1}):
        return estimator.fit(table, **fit_params), None
    selection = select(estimator, table, grid=grid, **fit_params)
    return selection.best, selection


def _default_sizes(table: Any, decisions: Decisions) -> range:
    """With known labels, the groups are their classes."""
    if "labels" not in decisions.roles:
        return _SIZES
    classes = [
        value
        for value in pc.unique(table[decisions.roles["labels"]]).to_pylist()
        if value not in (None, -1, "-1")
    ]
    return range(len(classes), len(classes) + 1) if len(classes) > 1 else _SIZES


def _structures(request: Request, decisions: Decisions) -> tuple[str, ...]:
    if request.covariance:
        return (
            columns.resolve(
                request.covariance, [*ALIASES, *COVARIANCE_TYPES], "covariance", "--covariance"
            ),
        )
    families = list(decisions.families.values())
    widest = max(families.count(name) for name, family in FAMILIES.items() if family.is_correlated)
    return COVARIANCE_TYPES if widest > 1 else COVARIANCE_TYPES[:2] if widest else ("full",)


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
    needs_unit = isinstance(fitted, KMeans) or code_of(fitted.covariance_type) in NEED_ONE_UNIT
    if (
        fitted.standardize
        and needs_unit
        and list(decisions.families.values()).count("gaussian") > 1
    ):
        notes.append(
            "This model depends on units, so the columns were standardized; --no-standardize keeps them."
        )
    return notes
