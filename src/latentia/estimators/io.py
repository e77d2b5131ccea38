"""The public functions that load a saved estimator, summarize a fit, and write an HTML report."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.pipeline import Pipeline

import latentia
from latentia.data.arranging import in_unit_order
from latentia.data.batch import on_host
from latentia.data.empty_rows import without_weightless
from latentia.data.files.paths import FilePath
from latentia.data.row_arguments import TARGET, Call
from latentia.data.types import is_partitioned
from latentia.definitions.catalogue import CATALOGUE
from latentia.engine.result import Result
from latentia.estimators.attributes import DEFINITIONS, fit_of, set_fit
from latentia.estimators.base import Estimator, arguments_of
from latentia.estimators.inference import Selection, choice_of
from latentia.estimators.pipelines import last_step, named_fit, rows_of
from latentia.estimators.types import CellValues, RowValues, TableLike
from latentia.fitting import saving
from latentia.fitting.description import Section
from latentia.fitting.reading import arguments_for, encode_new, input_of
from latentia.inference.diagnosis import Diagnosis
from latentia.inference.drift import Drift
from latentia.inference.stability import stability_for_report
from latentia.inference.three_step import ThreeStep
from latentia.report import columns, custom_model, diagnostics, selection, upkeep
from latentia.report.summary import Summary, sections


def load(path: FilePath, families: Sequence[type] = ()) -> Any:
    """Load the estimator that `save` wrote. No code in the file is ever run.

    Args:
        path: A file from an estimator's `save`, or from `latentia fit --save`.
        families: The classes of any families of your own that the model has.

    Returns:
        The fitted estimator.

    Raises:
        ValueError: If the file is truncated, not a Latentia model, too large, or from a newer release.

    Examples:
        >>> lt.KMeans(2).fit([[0.0], [1.0], [9.0]]).save("model.lt")
        >>> lt.load("model.lt").cluster_centers_.tolist()
        [[0.5], [9.0]]
    """
    fit = saving.load(path, CATALOGUE, families)
    getattr(latentia, fit.definition.name, None)  # importing the class adds it to DEFINITIONS
    estimator_class = next(
        cls for cls, definition in DEFINITIONS.items() if definition is type(fit.definition)
    )
    estimator = estimator_class(**fit.definition.options)
    set_fit(estimator, fit)
    return estimator


def summary(
    fitted: Estimator | Pipeline | Result[Any] | Selection | Diagnosis | ThreeStep | Drift,
    errors: Mapping[str, object] | None = None,
) -> Summary:
    """Summarize a fit in the table's units: its groups or factors, how they differ, and the search.

    Args:
        fitted: Any fitted estimator or `Pipeline`; or the result of `em`, `select`, `diagnose`,
            `three_step` or `drift`.
        errors: The result of `standard_errors`, to show as well.

    Returns:
        An object that prints as text, and shows as HTML in a notebook.

    Examples:
        >>> print(lt.summary(lt.KMeans(2).fit([[0.0], [1.0], [9.0]])))
        K-means with 2 groups, on 3 rows and 1 column
        ...
    """
    if isinstance(fitted, Result):
        return Summary(custom_model.sections(fitted, errors))
    if isinstance(fitted, Diagnosis):
        return Summary(diagnostics.diagnosis(fitted))
    if isinstance(fitted, Drift):
        return Summary([upkeep.drift_section(fitted)])
    if isinstance(fitted, ThreeStep):
        return Summary([diagnostics.three_step(fitted)])
    if isinstance(fitted, Selection):
        chosen = choice_of(fitted)
        return Summary([*selection.sections(chosen), *sections(chosen.best, errors)])
    if isinstance(fitted, Pipeline):
        steps = ", ".join(type(step).__name__ for _, step in fitted.steps[:-1])
        pipeline_note = Section(
            "Pipeline", notes=[f"Columns and their units are those that come out of {steps}."]
        )
        notes = [pipeline_note] if steps else []
        return Summary([*notes, *sections(named_fit(fitted), errors)])
    if not isinstance(fitted, Estimator):
        raise TypeError(f"summary takes a fitted Latentia estimator, not {type(fitted).__name__}")
    return Summary(sections(fit_of(fitted), errors))


def write_report(
    fitted: Estimator | Pipeline | Selection,
    X: TableLike,
    y: RowValues | None = None,
    *,
    path: str | os.PathLike[str],
    errors: Mapping[str, object] | None = None,
    report_cells: bool = False,
    **per_row: CellValues | None,
) -> None:
    """Write the page of `latentia fit --report`: one HTML file that works offline.

    Args:
        fitted: Any fitted estimator or `Pipeline`, or the result of `select`.
        X: The rows to draw and to look through. Only the first partition of a scan or a Dask
            collection is used.
        y: The target, for a model that has one.
        path: The file to write.
        errors: The result of `standard_errors`, to show as well.
        report_cells: Whether the page may quote cells of single rows.
        **per_row: The per-row arguments of `fit`, such as `labels` or `sequences`.

    Examples:
        >>> birds = lt.read("examples/penguins.csv").drop_columns(["species", "year"])
        >>> lt.write_report(lt.Mixture(3).fit(birds), birds, path="penguins.html")
    """
    from latentia.report import page

    chosen = choice_of(fitted) if isinstance(fitted, Selection) else None
    best = fitted.best if isinstance(fitted, Selection) else fitted
    estimator, fit, X = last_step(best), named_fit(best), rows_of(best, X)
    arguments = arguments_for(fit, X, arguments_of(estimator, X, y, per_row), Call.POSTERIOR)
    source = "the table, drawn on its first part" if is_partitioned(X) else "the table"
    rows = on_host(encode_new(fit, *input_of(fit.definition, X, arguments).first_partition()))
    target = y if isinstance(y, str) else getattr(y, "name", None)
    if target and fit.definition.takes(TARGET):
        fit = replace(fit, arguments={**fit.arguments, TARGET.name: str(target)})
    warnings = [notice.message for notice in fit.warnings]
    column_uses = columns.describe(columns.fitted_families(fit), fit.notes.ignored)
    page.write(
        page.Findings(
            source,
            fit,
            rows,
            np.arange(len(rows)) + 1,
            column_uses,
            chosen,
            None,
            warnings,
            errors,
            report_cells,
            stability=stability_for_report(fit, without_weightless(in_unit_order(rows))),
        ),
        path,
    )
