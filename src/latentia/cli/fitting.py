"""Runs `latentia fit`: reads the table, fits the model, and writes and prints the results."""

import contextlib
import os
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

from latentia.cli import analysis, columns, dask_client, models
from latentia.cli.columns import ColumnDecisions
from latentia.cli.comparing import compare, count_pairs
from latentia.cli.errors import Messages
from latentia.cli.exemplars import ExemplarCollector
from latentia.cli.inputs import Input, LoadedTable, load_for_fit
from latentia.cli.ordering import Ordering
from latentia.cli.output import Output, to_file_rows
from latentia.cli.overwrite_checks import check_outputs, check_replaceable, has_results
from latentia.cli.presenting import Results, present
from latentia.cli.refitting import columns_as_written, with_saved_reading
from latentia.cli.request import Request, check_missing, reading_options
from latentia.data.files import xlsx_write
from latentia.data.files.cells import Options
from latentia.data.files.interpreter import ParsedTable
from latentia.data.files.paths import FilePath, list_files
from latentia.data.messages import quoted
from latentia.data.row_arguments import (
    LABELS,
    SEQUENCES,
    TARGET,
    TIME,
)
from latentia.engine import checkpoint
from latentia.fitting import saving
from latentia.fitting.description import Section
from latentia.fitting.fit import Fit, Notes
from latentia.fitting.screening import family_for
from latentia.report import upkeep


def run(request: Request, reading_flags: dict[str, Any], messages: Messages) -> None:
    paths = list_files(request.files)
    sequence = request.sequence
    options = replace(
        reading_options(reading_flags),
        text=(sequence,) if sequence else (),
        categories=request.categories,
    )
    if request.earlier:
        options = with_saved_reading(options, request.earlier, reading_flags["compensate"])
        options = replace(options, categories=columns_as_written(request.earlier))
    outputs = {
        "--output": request.output,
        "--save": request.save,
        "--report": request.report,
        "--tables": request.tables,
    }
    check_outputs(outputs | {"--checkpoint": request.checkpoint}, paths, force=request.force)
    if request.checkpoint and "-" in paths:
        raise ValueError("--checkpoint needs files: standard input may differ the next time")
    with dask_client.connected(request.scheduler):
        is_series = request.model.takes(SEQUENCES)

        source = Input(
            paths,
            options,
            Ordering(sequence, request.time, is_series, request.asked_columns)
            if is_series or sequence
            else None,
        )
        loaded = load_for_fit(source)
        messages.row_number = loaded.row_number
        check_missing(reading_flags, loaded.parsed.columns)
        decisions = columns.decide(loaded.parsed, request)
        _check_output(request, loaded)
        _refuse_likely_codes(loaded, decisions)
        _leave_out_incomplete_rows(loaded, decisions, messages)
        analysis.check_possible(request, loaded, decisions)
        data = loaded.data(decisions)

        if loaded.n_rows < 2:
            raise ValueError("the table has only one row, and a fit needs more")
        data = dask_client.on_workers(loaded, data) if request.scheduler else data
        with _checkpoint(request, paths, options, messages):
            fit, choice = models.fit(request, decisions, data)
            messages.warn_of([*fit.warnings, *(choice.warnings if choice else ())])

            reading = options.missing, options.not_missing, options.compensate
            time = None if loaded.parsed.time else request.time
            fit = replace(fit, notes=Notes(loaded.n_rows, decisions.ignored, time, *reading))
            fit = models.merge_and_set_threshold(fit, request, decisions, data)
            if request.save:
                messages.warn_of(saving.save(fit, request.save))
            errors, diagnosis, relations = analysis.analyse(
                request, loaded, decisions, fit, data, messages
            )
    quoted_column = decisions.roles.get("describe-by")
    exemplars = ExemplarCollector(fit, quoted_column) if quoted_column else None
    rand_index, comparison = _apply(request, source, decisions, fit, messages, exemplars)
    results = Results(
        fit,
        choice,
        decisions,
        _notes(loaded, decisions, fit),
        errors=errors,
        diagnosis=diagnosis,
        relations=relations,
        exemplars=exemplars,
        rand_index=rand_index,
        comparison=comparison,
        changes=upkeep.changes_section(request.earlier, fit) if request.earlier else None,
        stability=analysis.measure_stability(request, fit, data, decisions, messages),
    )
    present(results, request, loaded, messages)


def _refuse_likely_codes(loaded: LoadedTable, decisions: ColumnDecisions) -> None:
    """Raise if a column that the fit or an analysis uses has a likely code for no answer."""
    numeric = decisions.named(
        *(a for a in decisions.model.row_arguments if not a.is_text and a is not TIME)
    )
    for name in [*decisions.families, *numeric, *decisions.outcomes, *decisions.class_covariates]:
        if warning := loaded.parsed.columns[name].warning:
            raise ValueError(warning)


def _check_output(request: Request, loaded: LoadedTable) -> None:
    """Raise before the fit if `--output` would replace another file, or would not fit in a sheet."""
    names = list(loaded.parsed.columns)
    if not request.force:
        check_replaceable("--output", request.output, partial(has_results, names))
    if request.output and request.output.suffix.lower() == ".xlsx":
        xlsx_write.check_fits(loaded.n_rows, len(names) + 2)


def _leave_out_incomplete_rows(
    loaded: LoadedTable, decisions: ColumnDecisions, messages: Messages
) -> None:
    """Drop the rows that lack a predictor or the target, with a warning.

    A predictor has no distribution to sum over, and a row with no target tells nothing. A series keeps
    such a row as a step, unless it lacks what the step itself depends on.
    """
    needed = decisions.conditions + (
        [] if decisions.model.takes(SEQUENCES) else decisions.named(TARGET)
    )
    if not (missing := {name: loaded.missing[name] for name in needed if loaded.missing[name]}):
        return
    decisions.table(loaded.parsed)  # raises for a typo, while its row has its number
    n_rows = loaded.n_rows
    worst = sorted(missing, key=missing.__getitem__, reverse=True)
    causes = ", ".join(f'"{name}" in {missing[name]:,}' for name in worst[:5])
    loaded.drop_missing(missing)
    if not loaded.n_rows:
        raise ValueError(f"every row lacks a predictor or the target: {causes}")
    messages.warn(
        f"{n_rows - loaded.n_rows:,} of {n_rows:,} rows are left out of the fit, since a predictor "
        f"or a target cannot be empty: {causes}"
    )


@contextlib.contextmanager
def _checkpoint(
    request: Request, paths: list[FilePath], options: Options, messages: Messages
) -> Iterator[None]:
    """Record the fit's progress in `--checkpoint`, resuming from it if it holds the same job."""
    if request.checkpoint is None:
        yield
        return
    files = [
        (str(Path(path).resolve()), status.st_size, status.st_mtime_ns)
        for path, status in zip(paths, map(os.stat, paths), strict=True)
    ]
    job = version("latentia"), files, options, request.checkpoint_key()
    with checkpoint.recording(request.checkpoint, repr(job), messages.warn) as record:
        if record.positions:
            messages.say(
                f"Resuming from {request.checkpoint}, which has {len(record.positions):,} passes and climbs."
            )
        yield


def _apply(
    request: Request,
    source: Input,
    decisions: ColumnDecisions,
    fit: Fit,
    messages: Messages,
    exemplars: ExemplarCollector | None,
) -> tuple[float | None, Section | None]:
    """Apply the fit to every row, for `--output`, `--describe-by` and `--compare`.

    Returns the adjusted Rand index and the cross-table of `--compare`, or two Nones without it.
    """
    compared_column = decisions.roles.get("compare")
    counts = []
    if not (request.output or compared_column or exemplars):
        return None, None
    with Output(request.output, source, messages) as output:
        for all_rows in source.parsed_chunks():
            usable = all_rows.drop_missing(decisions.conditions)
            table = decisions.table(usable)
            predicted = models.predictions(fit, table, decisions.arguments, request.probabilities)
            if exemplars:
                exemplars.add(
                    table,
                    decisions.arguments,
                    usable.columns[decisions.roles["describe-by"]].values,
                )
            if request.output:
                predicted |= models.anomaly_columns(fit, table, decisions.arguments)
                output.write(
                    all_rows,
                    {key: to_file_rows(usable, values) for key, values in predicted.items()},
                )
            if compared_column:
                counts.append(
                    count_pairs(usable.columns[compared_column].values, predicted["cluster"])
                )
    return (
        compare(compared_column, counts, fit.definition.noun) if compared_column else (None, None)
    )


def _notes(loaded: LoadedTable, decisions: ColumnDecisions, fit: Fit) -> list[str]:
    """The notes on how the table was read and used, for the summary."""
    parsed = loaded.parsed
    notes = [
        *loaded.notes,
        *parsed.cells.notes,
        *parsed.notes,
        *(
            note
            for name in [
                *decisions.families,
                *decisions.roles.values(),
                *decisions.named(*decisions.model.row_arguments),
            ]
            for note in parsed.columns[name].notes
        ),
    ]
    if parsed.cells.headings is None:
        notes.append(
            "There is no header, so the columns are x0, x1 and so on; --header names its line."
        )
    missing = sum(loaded.missing[name] for name in decisions.families)
    if missing:
        notes.append(
            f"Empty cells: {missing:,}. Their rows are kept, and count by the cells that they have."
        )
    takes_codes = not fit.definition.takes_text and fit.definition.takes(LABELS)
    if takes_codes and (codes := _few_valued(parsed, decisions)):
        notes.append(
            f"Taken as numbers, though they have few values: {quoted(codes)}. --ignore leaves them out."
        )
    if fit.definition.is_standardized(fit.layout):
        notes.append(
            "This model depends on units, so the columns were standardized; --no-standardize keeps them."
        )
    return notes


def _few_valued(parsed: ParsedTable, decisions: ColumnDecisions) -> list[str]:
    """The fitted columns that have so few values that they look like categories."""
    return [
        name
        for name in decisions.families
        if family_for(parsed.columns[name].numbers) == "categorical"
    ]
