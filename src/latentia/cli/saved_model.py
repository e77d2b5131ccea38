"""Runs the commands that use a saved model: `latentia predict`, `impute` and `show`."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import typer

from latentia.cli import json_output, models
from latentia.cli.columns import columns_of, is_condition
from latentia.cli.errors import Messages
from latentia.cli.inputs import Input
from latentia.cli.ordering import Ordering
from latentia.cli.output import Output, to_file_rows
from latentia.cli.overwrite_checks import (
    check_outputs,
    check_replaceable,
    has_results,
    is_filled_copy,
)
from latentia.cli.refitting import with_saved_reading
from latentia.cli.request import check_missing, reading_options, resolve_argument
from latentia.data.files.cells import Options, is_number, is_text
from latentia.data.files.conversion import ConvertedColumn
from latentia.data.files.interpreter import ParsedTable
from latentia.data.files.paths import list_files
from latentia.data.files.type_inference import respellings
from latentia.data.list_columns import is_vector, list_column_of
from latentia.data.messages import CellError, find_name, normalized_name, quoted
from latentia.data.row_arguments import (
    LENGTHS,
    SEQUENCES,
    TARGET,
    TIME,
    Arguments,
    Call,
    RowArgument,
    unit_ids_of,
)
from latentia.data.scales import scale_of
from latentia.data.schema import Column, Schema, level_key
from latentia.data.spellings import MISSING
from latentia.data.types import Arrow
from latentia.definitions.catalogue import CATALOGUE
from latentia.engine.abilities import has
from latentia.families.catalogue import family_of, is_family
from latentia.fitting import prediction
from latentia.fitting.column_families import AMOUNT, PREDICTOR
from latentia.fitting.fit import Fit
from latentia.fitting.saving import load
from latentia.inference.drift import Watch
from latentia.models.abilities import HasGroups, HasPosterior
from latentia.report import columns
from latentia.report.summary import Summary, sections

_EXTRA_DIGITS = 3  # digits that a filled value keeps after the first of its column's spread


class Job(NamedTuple):
    """The arguments that `predict`, `impute` and `forecast` share."""

    saved: Path
    files: list[str]
    output: Path | None
    force: bool
    time: str | None
    flags: Mapping[str, Any]  # the flags that say how to read the files
    columns: Mapping[str, str | None]  # the flags that name the columns of row arguments


class _Chunk(NamedTuple):
    """A chunk of the input, matched to the model's columns."""

    columns: list[Column]  # the model's; one stands for all the parts of a column of lists
    all_rows: ParsedTable
    usable: ParsedTable  # without the rows that lack a predictor
    names: list[str]  # the file's names for the model's columns
    table: Arrow  # those columns, under the model's names
    per_row: Arguments  # the column for each row argument


def open_job(job: Job) -> tuple[Fit, Input, Options]:
    """Load the model and open the input files.

    The model's categorical columns are read as written, and its missing-value codes apply again.
    """
    paths = list_files(job.files)
    options = reading_options(job.flags)
    check_outputs({"--output": job.output}, [*list_files([job.saved]), *paths], force=job.force)
    fit = load(job.saved, CATALOGUE)
    ordering = None
    text = [
        name
        for name, levels in fit.layout.schema.columns
        if any(isinstance(v, str) for v in levels or ())
    ]
    declared = fit.definition.row_arguments
    for flag in job.columns.keys() - {argument.flag.replace("-", "_") for argument in declared}:
        if job.columns[flag] is not None:
            raise typer.BadParameter(
                f"a {fit.definition.command} does not take it", param_hint=f"--{flag}"
            )
    unit_ids = unit_ids_of(declared)
    unit = (_flag_for(job, unit_ids) or fit.column_of(unit_ids)) if unit_ids else None
    is_series = fit.definition.takes(SEQUENCES)
    if job.time and not is_series:
        raise typer.BadParameter(
            f"a {fit.definition.command} does not take it", param_hint="--time"
        )
    if is_series or unit:
        schema = fit.layout.schema
        ordering = Ordering(
            unit,
            job.time or fit.notes.time,
            is_series,
            schema.names,
            fit.column_of(TIME),
            schema.timeline,
            only_sorts=schema.timeline is None,
        )
        text += filter(None, [unit])
    options = replace(with_saved_reading(options, fit, job.flags["compensate"]), text=tuple(text))
    return fit, Input(paths, options, ordering), options


def _flag_for(job: Job, argument: RowArgument) -> str | None:
    return job.columns.get(argument.flag.replace("-", "_"))


def matched_chunks(fit: Fit, source: Input, job: Job, messages: Messages) -> Iterator[_Chunk]:
    """Yield the input's chunks, matched to the model, and print the notes and warnings on them."""
    row_offset = 0
    notes = list[str]()
    for all_rows in source.parsed_chunks():
        check_missing(job.flags, all_rows.columns)
        messages.row_number = (all_rows.rows + row_offset + 1).item
        chunk = _match_columns(fit, job, all_rows, all_rows, messages)
        if (complete := all_rows.drop_missing(_conditions(fit, chunk))) is not all_rows:
            messages.warn("rows with an empty predictor get no result")
            messages.row_number = (complete.rows + row_offset + 1).item
            chunk = _match_columns(fit, job, all_rows, complete, messages)
        numeric = [
            name
            for name, column in zip(chunk.names, chunk.columns, strict=True)
            if not column.levels
        ]
        if source.files and (
            changed := [name for name in source.files.changed() if name in numeric]
        ):
            raise ValueError(
                f"{quoted(changed)} changes its decimal mark after row {row_offset:,}; pass --decimal"
            )
        _refuse_likely_codes(fit, chunk)
        for note in all_rows.cells.notes:
            messages.note(note)
        notes = [
            *all_rows.notes,
            *(note for name in chunk.names for note in all_rows.columns[name].notes),
        ]
        yield chunk
        row_offset += len(all_rows.cells)
    for note in notes:
        messages.note(note)


def _refuse_likely_codes(fit: Fit, chunk: _Chunk) -> None:
    """Raise for a likely code for no answer in a column of numbers, unless the fit saw such values."""
    profile = fit.layout.profile
    places = {name: a for a, name in enumerate(fit.layout.schema.names)}
    for name, (fitted, levels) in zip(chunk.names, chunk.columns, strict=True):
        column = chunk.all_rows.columns[name]
        if levels or not (column.warning or column.doubt):
            continue
        a = places[fitted]
        low, high = (
            pc.min_max(column.numbers).as_py().values()
            if is_number(column.numbers)
            else (-math.inf, math.inf)
        )
        if low is not None and not profile.low[a] <= low <= high <= profile.high[a]:
            raise ValueError(column.warning or column.doubt)


def _conditions(fit: Fit, chunk: _Chunk) -> list[str]:
    """The file's columns that the model takes as given."""

    schema = fit.layout.schema
    families = dict(zip(schema.names, fit.layout.families, strict=True))
    families |= {schema.names[a]: "" for a in fit.definition.may_lack(schema)}
    names = [
        name
        for name, column in zip(chunk.names, chunk.columns, strict=True)
        if families.get(column.name) == PREDICTOR
    ]
    return names + columns_of(chunk.per_row, filter(is_condition, fit.definition.row_arguments))


def _match_columns(
    fit: Fit, job: Job, all_rows: ParsedTable, usable: ParsedTable, messages: Messages
) -> _Chunk:
    """Find the model's columns and per-row arguments among the file's columns."""
    lists = [name for name, column in usable.columns.items() if is_vector(column.values.type)]
    stored = dict.fromkeys(
        Column(list_column_of(name, lists), levels)
        for name, levels in fit.layout.schema.of_table.columns
    )
    schema = Schema(tuple(stored), fit.layout.schema.named)

    matches = [find_name(name, usable.columns) for name in schema.names]
    has_names = schema.named and usable.cells.headings
    others = [name for name in usable.columns if name not in usable.time]
    if None in matches and len(matches) == len(others) and not has_names:
        matches = list(others)
    if absent := [name for name, match in zip(schema.names, matches, strict=True) if match is None]:
        raise ValueError(f"the table lacks {quoted(absent)}, which the model needs")
    names = list(filter(None, matches))
    text = [name for name, column in zip(names, schema.columns, strict=True) if column.levels]
    try:
        coded = [
            name
            for name, (_, levels) in zip(names, schema.columns, strict=True)
            if not any(isinstance(level, str) for level in levels or ())
        ]
        cells = usable.table(names, text, coded).columns
    except CellError as error:  # only a fit can leave the column out
        raise CellError(
            error.column, error.row, error.problem.split(", or pass --ignore")[0]
        ) from None
    columns = {
        column.name: _match_levels(values, column, messages)
        for values, column in zip(cells, schema.columns, strict=True)
    }
    per_row = _row_arguments(fit, job, usable)
    for argument in fit.definition.row_arguments:
        for name in columns_of(per_row, [argument]):
            columns[name] = usable.table(
                [name], *(([name], ()) if argument.is_text else ((), [name]))
            )[0]
    table = pa.table(columns or {"": pa.nulls(len(usable.rows))})
    return _Chunk([*schema.columns], all_rows, usable, names, table, per_row)


def _row_arguments(fit: Fit, job: Job, parsed: ParsedTable) -> Arguments:
    """The column of each row argument: the one that its flag names, or else the one that the fit had.

    Raise if the answer needs one that the table lacks. With no target, the answer is a prediction.
    """
    arguments: dict[str, object] = {}
    lacking: dict[RowArgument, str] = {}
    for argument in fit.definition.row_arguments:
        text = _flag_for(job, argument)
        if argument is TIME and (parsed.time or job.time):
            has_timeline = parsed.time and fit.layout.schema.timeline
            arguments[TIME.name] = parsed.time[0] if has_timeline else False
        elif argument is SEQUENCES and text == "none" and not find_name(text, parsed.columns):
            arguments[LENGTHS.name] = [len(parsed.rows)]
        elif text:
            arguments[argument.name] = resolve_argument(argument, text, parsed.columns)
        elif argument.needed_by and argument.name in fit.arguments:
            fitted = fit.arguments[argument.name]
            wanted: dict[str | int, str | None] = (
                dict(fitted) if isinstance(fitted, Mapping) else {"": fitted}
            )
            names = {key: name and find_name(name, parsed.columns) for key, name in wanted.items()}
            if absent := [wanted[key] for key in names if not names[key]]:
                lacking[argument] = (
                    f"the table has no column {quoted(absent)}, which the fit used for"
                    if all(absent)
                    else "the fit was given values in Python for"
                )
            else:
                arguments[argument.name] = names if isinstance(fitted, Mapping) else names[""]
    is_prediction = (
        fit.definition.takes(TARGET) and TARGET.name not in arguments and not fit.definition.lagged
    )
    for argument, cause in lacking.items():
        if (Call.PREDICT if is_prediction else Call.POSTERIOR) in argument.needed_by:
            otherwise = {
                SEQUENCES: ", or pass --sequence none if the rows are one series",
                TIME: ", or pass --time none if the rows are even steps",
            }
            raise ValueError(
                f"{cause} --{argument.flag}; name this table's column with --{argument.flag}"
                + otherwise.get(argument, "")
            )
    return arguments


def _match_levels(values: Arrow, column: Column, messages: Messages) -> Arrow:
    """Spell a column's levels as the model does. Spellings that the table keeps apart stay apart."""
    values = values.cast(pa.string()) if pa.types.is_dictionary(values.type) else values
    if column.levels is None or not (is_text(values) or pa.types.is_boolean(values.type)):
        return values
    keys = {level_key(level) for level in column.levels}
    keys_by_folded = dict[str, list[str]]()
    for key in keys:
        keys_by_folded.setdefault(normalized_name(key), []).append(key)
    distinct, frequencies = pc.value_counts(values.drop_null()).flatten()
    counts = dict(zip(map(str, distinct.to_pylist()), frequencies.to_pylist(), strict=True))
    replacements, separate = respellings(counts)
    apart = {text for spellings in separate for text in spellings}

    def to_level(text: str) -> str | None:
        # --output escapes formulas with an apostrophe.
        for spelling in (text, text.removeprefix("'")):
            if spelling in keys:
                return spelling
        if text.casefold() in MISSING:
            return None
        candidates = [] if text in apart else keys_by_folded.get(normalized_name(text), [])
        level = candidates[0] if len(candidates) == 1 else replacements.get(text, text)
        if level != text and is_text(values):
            messages.note(
                f'Column "{column.name}" has {quoted([text])}, which is read as {quoted([level])}.'
            )
        return level

    return pa.array(map(to_level, counts), pa.string()).take(pc.index_in(values, distinct))


def predict(job: Job, messages: Messages, probabilities: bool) -> None:
    fit, source, _ = open_job(job)
    if probabilities and not has(fit.model, HasPosterior):
        raise typer.BadParameter(
            f"a {fit.definition.command} has none", param_hint="--probabilities"
        )
    watch = Watch(fit) if has(fit.model, HasGroups) and fit.training else None
    with Output(job.output, source, messages) as output:
        for i, chunk in enumerate(matched_chunks(fit, source, job, messages)):
            if not (i or job.force):
                check_replaceable(
                    "--output", job.output, partial(has_results, list(chunk.all_rows.columns))
                )
            added = models.predictions(fit, chunk.table, chunk.per_row, probabilities)
            added |= models.anomaly_columns(fit, chunk.table, chunk.per_row)
            if watch and (rows := models.rows_to_watch(fit, chunk.table, chunk.per_row)):
                watch.add(rows)
            output.write(
                chunk.all_rows,
                {name: to_file_rows(chunk.usable, values) for name, values in added.items()},
            )
    if watch and watch.has_rows and (drift := watch.result()).has_changed:
        messages.warn(
            f"this table differs from the one that the model was fitted on: {'; '.join(drift.findings)}. "
            "Check its units and codes, or refit with latentia fit --start"
        )


def impute(job: Job, messages: Messages) -> None:
    fit, source, options = open_job(job)
    if not prediction.can_impute(fit):
        what = (
            "has no way to fill cells"
            if fit.layout.blocks
            else "does not model its predictors, so it cannot fill them"
        )
        raise ValueError(f"a {fit.definition.command} {what}; use predict")
    with Output(job.output, source, messages) as output:
        for i, (_, all_rows, usable, names, table, per_row) in enumerate(
            matched_chunks(fit, source, job, messages)
        ):
            if not (i or job.force):
                check_replaceable(
                    "--output", job.output, partial(is_filled_copy, all_rows, options)
                )
            if len(names) < len(fit.layout.families):
                raise ValueError("impute cannot fill a column of lists")
            filled = prediction.impute(fit, table, per_row)
            fills = {}
            for a, name in enumerate(names):
                if table[a].null_count or source.files:  # a later chunk must get the same type
                    values = _as_in_file(_rounded(fit, a, filled[a]), usable.columns[name])
                    values = pc.if_else(table[a].is_null(), values, None)
                    fills[name] = to_file_rows(usable, values)
            output.write(all_rows, {}, fills)


def _as_in_file(values: Arrow, column: ConvertedColumn) -> Arrow:
    """Filled numbers as the nearest levels, if the file has the column as ordered levels."""
    if not column.order or not is_number(values):
        return values
    numbers = list(scale_of(column.order, column.codes).values())
    nearest = np.abs(values.to_numpy()[:, None] - numbers).argmin(axis=1)
    return pa.array(column.order).take(nearest)


def _rounded(fit: Fit, a: int, values: Arrow) -> Arrow:
    """Round the filled values of column `a`. A measurement keeps four digits of its column's spread."""
    family = fit.layout.families[a]
    profile = fit.layout.profile
    spread = (
        min(profile.spread[a], 100 * profile.resolution[a])
        if family == AMOUNT
        else profile.spread[a]
    )
    if fit.layout.schema.columns[a].levels or not is_family(family):
        return values
    if family_of(family).is_discrete:
        return values.cast(pa.int64())
    values = values.cast(pa.float64())
    rounded = (
        pc.round(values, _EXTRA_DIGITS - math.floor(math.log10(spread))) if spread > 0 else values
    )
    return pc.if_else(pc.equal(rounded, 0), values, rounded)  # 0 may be outside the family


def show(saved: Path, as_json: bool) -> None:
    fit = load(saved, CATALOGUE)
    if as_json:
        json_output.print_json(json_output.as_data(fit))
        return
    described = columns.describe(columns.fitted_families(fit), fit.notes.ignored)
    print(Summary([described, *sections(fit)]))
