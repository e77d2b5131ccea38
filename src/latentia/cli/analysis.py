"""Analyses a finished fit as the flags ask: standard errors, measures of fit and three-step analyses."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from latentia.cli.columns import ColumnDecisions
from latentia.cli.errors import Messages
from latentia.cli.inputs import LoadedTable, StreamedTable
from latentia.cli.request import Request
from latentia.data.row_arguments import SITES, Call
from latentia.data.tables import Table
from latentia.data.types import Array, UserTable
from latentia.engine.abilities import has
from latentia.fitting.fit import Fit
from latentia.fitting.reading import counted_rows
from latentia.inference import three_step, tidy
from latentia.inference.anomalies import check_rate
from latentia.inference.diagnosis import Diagnosis, diagnose
from latentia.inference.stability import stability, stability_for_report
from latentia.inference.standard_errors import StandardErrors, standard_errors, warnings_about
from latentia.inference.three_step import ThreeStep
from latentia.models.abilities import HasGroups

T = TypeVar("T")


class Analysis(NamedTuple):
    errors: StandardErrors | None
    diagnosis: Diagnosis | None
    relations: list[ThreeStep]


def check_possible(request: Request, loaded: LoadedTable, decisions: ColumnDecisions) -> None:
    """Raise before the fit if an analysis that the flags ask for cannot be done on this table."""
    if request.flag_rate is not None:
        check_rate(request.flag_rate, loaded.n_rows)
    related = [*decisions.outcomes, *decisions.class_covariates]
    if related and isinstance(loaded, StreamedTable):
        raise ValueError(
            "three steps need a table that is held in memory; pass a sample of the rows"
        )
    _three_step_table(loaded, decisions)  # raises for a typo
    name = next(iter(decisions.named(SITES)), None)
    if (
        name
        and not isinstance(loaded, StreamedTable)
        and len(pc.unique(loaded.parsed.columns[name].values)) < 2
    ):
        raise ValueError(
            f'every row is in one cluster of "{name}", and clustered errors need several'
        )


def _three_step_table(loaded: LoadedTable, decisions: ColumnDecisions) -> pa.Table:
    """The columns of the three-step analyses. Numbers are measurements unless declared categorical."""
    names = list(dict.fromkeys([*decisions.outcomes, *decisions.class_covariates]))
    levels = [name for name in names if decisions.user_families.get(name) == "categorical"]
    table = loaded.parsed.table(names, levels)
    return pa.table(
        {
            name: pc.dictionary_encode(table[name]) if name in levels else table[name]
            for name in names
        }
    )


def analyse(
    request: Request,
    loaded: LoadedTable,
    decisions: ColumnDecisions,
    fit: Fit,
    data: UserTable,
    messages: Messages,
) -> Analysis:
    """Run the analyses that the flags ask for. `--tables` implies the errors and measures of fit."""

    def attempt(what: str, work: Callable[[], T]) -> T | None:
        """Run one analysis, and only warn if it fails, since the fit is worth having without it."""
        try:
            return work()
        except ValueError as error:
            messages.warn(str(error) if f"no {what}" in str(error) else f"no {what}: {error}")
            return None

    per_row = decisions.arguments
    needs_all = bool(request.tables and fit.definition.has_likelihood)
    errors = diagnosis = None
    if request.needs_errors or needs_all:
        errors = attempt(
            "standard errors", lambda: standard_errors(fit, data, per_row, robust=request.robust)
        )
        without_errors = (
            [estimate for estimate in tidy.estimates(fit, errors) if estimate.note]
            if errors and errors.reasons
            else []
        )
        messages.warn_of(
            warnings_about({estimate.label: str(estimate.note) for estimate in without_errors})
        )
    if (request.diagnose and fit.definition.has_likelihood) or needs_all:
        diagnosis = attempt("measures of fit", lambda: diagnose(fit, data, per_row))
    asked: list[tuple[str | None, list[str] | None]] = [(name, None) for name in decisions.outcomes]
    if decisions.class_covariates:
        asked.append((None, decisions.class_covariates))
    relations = []
    if asked and (
        assigned := attempt("three steps", lambda: three_step.assign(fit, data, per_row, "modal"))
    ):
        table = Table(_three_step_table(loaded, decisions))
        for pair in asked:
            relations.append(
                attempt("third step", partial(three_step.three_step, assigned, table, *pair, None))
            )
    return Analysis(errors, diagnosis, list(filter(None, relations)))


def measure_stability(
    request: Request, fit: Fit, data: UserTable, decisions: ColumnDecisions, messages: Messages
) -> Array | None:
    """Each group's stability, if the flags ask for it and the fit has several groups."""
    if not (request.diagnose or request.report) or not has(fit.model, HasGroups) or fit.shown.k < 2:
        return None
    rows = counted_rows(fit, data, decisions.arguments, Call.ERRORS)
    if not request.diagnose:
        return stability_for_report(fit, rows)
    try:
        return stability(fit, rows, np.random.default_rng(request.seed))[: fit.shown.k]
    except ValueError as error:
        messages.warn(f"no measure of stability: {error}")
        return None
