"""Write every table of a fit as a sheet of one Excel workbook, with numbers stored as numbers."""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from latentia.data.files.atomic_write import atomic_file
from latentia.data.files.paths import FilePath
from latentia.data.files.xlsx_write import workbook_writer
from latentia.data.types import Arrow
from latentia.fitting.definition import Attributes
from latentia.fitting.fit import Fit
from latentia.fitting.group_profiles import Groups
from latentia.fitting.merged_groups import describe
from latentia.inference import tidy
from latentia.inference.diagnosis import Diagnosis
from latentia.inference.selection import Choice
from latentia.inference.selection_advice import Row, size_variants_of_best
from latentia.inference.three_step import ThreeStep
from latentia.report import diagnostics, summary

SHEETS = (
    *("Model choice", "All candidates", "Estimates", "Items", "Profiles", "Fit", "Classification"),
    *("Residuals", "Three steps", "Wald tests", "Notes"),
)


def write(
    path: FilePath,
    fit: Fit,
    errors: Attributes | None,
    choice: Choice | None,
    diagnosis: Diagnosis | None,
    relations: Sequence[ThreeStep],
    warnings: Sequence[str],
) -> None:
    overview = summary.sections(fit)[0]
    notes = [overview.title, *overview.notes, *(f"Warning: {warning}." for warning in warnings)]
    if errors and hasattr(errors, "method"):
        notes.append(f"Standard errors are from {errors.method}.")
    if choice and fit.training:
        notes.append(f"The criteria count {'persons' if fit.training.n_units else 'rows'}.")
    sheets = dict(_choice_sheets(choice)) if choice else {}
    sheets["Estimates"] = tidy.as_table(tidy.estimates(fit, errors))
    shown = fit.shown
    description = describe(shown)
    for title, columns in description.sheets.items():
        sheets[title] = pa.table(
            {name: pa.array(values, from_pandas=True) for name, values in columns.items()}
        )
    groups = description.groups
    if groups and groups.profiles:
        sheets["Profiles"] = _profiles_sheet(shown, groups)
    if diagnosis:
        sheets |= _diagnosis_sheets(diagnosis)
    if relations:
        notes += [f"{relation.title}: {note}." for relation in relations for note in relation.notes]
        sheets["Three steps"] = pa.concat_tables([relation.table for relation in relations])
        keys = "title", "method", "statistic", "df", "p_value"
        sheets["Wald tests"] = pa.table(
            {key: [getattr(relation, key) for relation in relations] for key in keys}
        )
    with atomic_file(path) as file, workbook_writer(file) as add:
        for name, table in (sheets | {"Notes": pa.table({"note": notes})}).items():
            add(name, table)


def _selection_table(rows: Sequence[Row]) -> Arrow:
    """Rows of a selection as an Arrow table, in which NaN becomes an empty cell."""
    return pa.table(
        {key: pa.array([row[key] for row in rows], from_pandas=True) for key in rows[0]}
    )


def _choice_sheets(choice: Choice) -> Iterator[tuple[str, Arrow]]:
    by_size = size_variants_of_best(choice.table, choice.best.definition)
    yield (
        "Model choice",
        _selection_table(
            [row | {"chosen": row is choice.table[0]} for row in by_size]
        ).drop_columns("error"),
    )
    if len(by_size) < len(choice.table):
        yield "All candidates", _selection_table(choice.table)


def _profiles_sheet(fit: Fit, groups: Groups) -> Arrow:
    lines = [("", "share of the rows", np.append(groups.shares, 1.0))]
    for profile in groups.profiles:
        profile = profile.with_all_rows(groups.weights)
        figures = {}
        if profile.rows and profile.has_medians:
            figures = {"median": profile.values, "share of zeros": profile.rows.zero_shares}
            profile = profile._replace(values=profile.rows.means)
        if profile.levels is None:
            figures |= {"mean": profile.values}
        if profile.deviations is not None:
            figures |= {"deviation": profile.deviations}
        lines += [(profile.name, figure, values) for figure, values in figures.items()]
        answers = profile.answers.with_all_rows(groups.weights) if profile.answers else profile
        for level, shares in zip(answers.levels or (), answers.values.T, strict=False):
            lines.append((profile.name, str(level), shares))
    columns, names, values = zip(*lines, strict=True)
    by_group = (
        pa.array(group_values, from_pandas=True) for group_values in zip(*values, strict=True)
    )
    return pa.table(
        [pa.array(columns), pa.array(names), *by_group],
        names=["column", "level or figure", *fit.titles, "all rows"],
    )


def _diagnosis_sheets(diagnosis: Diagnosis) -> Iterator[tuple[str, Arrow]]:
    measures = diagnostics.fit_measures(diagnosis)
    yield "Fit", pa.table({"measure": list(measures), "value": list(map(float, measures.values()))})
    if diagnosis.classification is not None:
        columns = (pa.array(column, from_pandas=True) for column in diagnosis.classification.T)
        yield (
            "Classification",
            pa.table(
                [pa.array(diagnosis.titles), *columns], names=["likeliest", *diagnosis.titles]
            ),
        )
    if diagnosis.residuals is not None:
        yield "Residuals", diagnosis.residuals
