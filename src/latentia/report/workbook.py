"""Every table of a fit as a sheet of one workbook, with numbers as numbers."""

from collections.abc import Iterator, Sequence

import pyarrow as pa

from latentia.data.files.atomic_write import replacing
from latentia.data.files.paths import Source
from latentia.data.files.xlsx_write import workbook_writer
from latentia.data.types import Arrow
from latentia.fitting.definition import Attributes
from latentia.fitting.fit import Fit
from latentia.fitting.group_profiles import Groups
from latentia.fitting.merged_groups import describe
from latentia.inference import tidy
from latentia.inference.diagnosis import Diagnosis
from latentia.inference.selection import Choice
from latentia.inference.selection_advice import Row, like_the_best
from latentia.inference.three_step import ThreeStep
from latentia.report import diagnostics, summary

SHEETS = (
    *("Model choice", "All candidates", "Estimates", "Profiles", "Fit", "Classification"),
    *("Residuals", "Three steps", "Wald tests", "Notes"),
)


def write(
    path: Source,
    fit: Fit,
    errors: Attributes | None,
    choice: Choice | None,
    diagnosis: Diagnosis | None,
    relations: Sequence[ThreeStep],
    warnings: Sequence[str],
) -> None:
    described = summary.sections(fit)[0]
    notes = [described.title, *described.notes, *(f"Warning: {warning}." for warning in warnings)]
    notes += (
        [f"Standard errors are from {errors.method}."]
        if errors and hasattr(errors, "method")
        else []
    )
    if choice and fit.training:
        notes.append(f"The criteria count {'persons' if fit.training.persons else 'rows'}.")
    sheets = dict(_choice(choice)) if choice else {}
    sheets["Estimates"] = tidy.as_table(tidy.estimates(fit, errors))
    if (groups := describe(shown := fit.shown).groups) and groups.profiles:
        sheets["Profiles"] = _profiles(shown, groups)
    sheets |= _diagnosis(diagnosis) if diagnosis else ()
    if relations:
        sheets["Three steps"] = pa.concat_tables([own.table for own in relations])
        keys = "title", "method", "statistic", "df", "p_value"
        sheets["Wald tests"] = pa.table(
            {key: [getattr(own, key) for own in relations] for key in keys}
        )
    with replacing(path) as file, workbook_writer(file) as add:
        for name, table in (sheets | {"Notes": pa.table({"note": notes})}).items():
            add(name, table)


def _of_rows(rows: Sequence[Row]) -> Arrow:
    """NaN is an empty cell."""
    return pa.table(
        {key: pa.array([row[key] for row in rows], from_pandas=True) for key in rows[0]}
    )


def _choice(choice: Choice) -> Iterator[tuple[str, Arrow]]:
    line = like_the_best(choice.table, choice.best.definition)
    yield (
        "Model choice",
        _of_rows([row | {"chosen": row is choice.table[0]} for row in line]).drop_columns("error"),
    )
    if len(line) < len(choice.table):
        yield "All candidates", _of_rows(choice.table)


def _profiles(fit: Fit, groups: Groups) -> Arrow:
    lines = [("", "share of the rows", groups.shares)]
    for trait in groups.profiles:
        if trait.levels is not None:
            lines += [
                (trait.name, str(level), own)
                for level, own in zip(trait.levels, trait.values.T, strict=True)
            ]
            continue
        lines.append((trait.name, "mean", trait.values))
        lines += [] if trait.deviations is None else [(trait.name, "deviation", trait.deviations)]
    columns, figures, values = zip(*lines, strict=True)
    by_group = (pa.array(own, from_pandas=True) for own in zip(*values, strict=True))
    return pa.table(
        [pa.array(columns), pa.array(figures), *by_group],
        names=["column", "level or figure", *fit.titles],
    )


def _diagnosis(found: Diagnosis) -> Iterator[tuple[str, Arrow]]:
    figures = diagnostics.figures_of(found)
    yield "Fit", pa.table({"measure": list(figures), "value": list(map(float, figures.values()))})
    if found.classification is not None:
        columns = (pa.array(column, from_pandas=True) for column in found.classification.T)
        yield (
            "Classification",
            pa.table([pa.array(found.titles), *columns], names=["likeliest", *found.titles]),
        )
    if found.residuals is not None:
        yield "Residuals", found.residuals
