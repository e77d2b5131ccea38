"""What the flags ask of a finished fit: its errors, its diagnosis, and what its groups go with."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple, TypeVar

import pyarrow as pa
import pyarrow.compute as pc

from latentia.cli.columns import Decisions
from latentia.cli.errors import Messages
from latentia.cli.inputs import Held, Streamed
from latentia.cli.request import Request
from latentia.data.tables import Table
from latentia.data.types import UserTable
from latentia.fitting.fit import Fit
from latentia.inference import three_step, tidy
from latentia.inference.anomalies import check_rate
from latentia.inference.diagnosis import Diagnosis, diagnose
from latentia.inference.standard_errors import StandardErrors, doubts_about, standard_errors
from latentia.inference.three_step import ThreeStep

T = TypeVar("T")


class Analysis(NamedTuple):
    errors: StandardErrors | None
    diagnosis: Diagnosis | None
    relations: list[ThreeStep]


def check_possible(request: Request, given: Held, decisions: Decisions) -> None:
    """Before the fit."""
    if request.flag_rate is not None:
        check_rate(request.flag_rate, given.n_rows)
    related = [*decisions.outcomes, *decisions.class_covariates]
    if related and isinstance(given, Streamed):
        raise ValueError(
            "three steps need a table that is held in memory; pass a sample of the rows"
        )
    _related_table(given, decisions)  # raises for a typo
    name = decisions.roles.get("cluster-by")
    if (
        name
        and not isinstance(given, Streamed)
        and len(pc.unique(given.reading.meanings[name].values)) < 2
    ):
        raise ValueError(
            f'every row is in one cluster of "{name}", and clustered errors need several'
        )


def _related_table(given: Held, decisions: Decisions) -> pa.Table:
    """Numbers are measurements, unless `--family` calls them a category."""
    names = list(dict.fromkeys([*decisions.outcomes, *decisions.class_covariates]))
    levels = [name for name in names if decisions.chosen.get(name) == "categorical"]
    table = given.reading.table(names, levels)
    return pa.table(
        {
            name: pc.dictionary_encode(table[name]) if name in levels else table[name]
            for name in names
        }
    )


def analyse(
    request: Request,
    given: Held,
    decisions: Decisions,
    fit: Fit,
    data: UserTable,
    messages: Messages,
) -> Analysis:
    def attempt(what: str, work: Callable[[], T]) -> T | None:
        """A finished fit is worth having without it."""
        try:
            return work()
        except ValueError as error:
            messages.warn(str(error) if f"no {what}" in str(error) else f"no {what}: {error}")
            return None

    per_row = decisions.arguments
    is_whole = bool(request.tables and fit.definition.has_likelihood)
    errors = diagnosis = None
    if request.needs_errors or is_whole:
        errors = attempt(
            "standard errors", lambda: standard_errors(fit, data, per_row, robust=request.robust)
        )
        lacking = (
            [own for own in tidy.estimates(fit, errors) if own.note]
            if errors and errors.reasons
            else []
        )
        messages.warn_of(doubts_about({own.label: str(own.note) for own in lacking}))
    if request.diagnose or is_whole:
        diagnosis = attempt("measures of fit", lambda: diagnose(fit, data, per_row))
    asked: list[tuple[str | None, list[str] | None]] = [(name, None) for name in decisions.outcomes]
    asked += [(None, decisions.class_covariates)] * bool(decisions.class_covariates)
    relations = []
    if asked and (
        second := attempt("three steps", lambda: three_step.assign(fit, data, per_row, "modal"))
    ):
        table = Table(_related_table(given, decisions))
        for pair in asked:
            relations.append(
                attempt("third step", partial(three_step.three_step, second, table, *pair, None))
            )
    return Analysis(errors, diagnosis, list(filter(None, relations)))
