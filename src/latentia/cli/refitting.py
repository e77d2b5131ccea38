"""`latentia fit --start MODEL`: takes the model, its options and its columns from a saved fit."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import typer

from latentia.data.files.cells import Options
from latentia.data.list_columns import list_column_of
from latentia.data.row_arguments import TIME
from latentia.data.schema import Level
from latentia.data.spellings import MISSING
from latentia.fitting.column_families import PREDICTOR, column_list
from latentia.fitting.fit import Fit

_SETTLED = {
    "sizes": "-k",
    "columns": "--columns",
    "ignore": "--ignore",
    "families": "--family",
    "covariates": "--covariates",
    "bootstrap": "--bootstrap",
}


def request_fields(earlier: Fit, given: dict[str, Any]) -> dict[str, Any]:
    """The fields of a `Request`, with those that the earlier fit settles. Raise if a flag sets one."""
    flags = [flag for name, flag in _SETTLED.items() if given[name]] + [
        f"--{name}" for name in given["flags"]
    ]
    flags += ["--prior"] * (given["prior"] != "auto") + ["--no-standardize"] * (
        not given["standardize"]
    )
    if flags:
        raise typer.BadParameter("the model in --start settles it", param_hint=flags[0])
    definition, layout = earlier.definition, earlier.layout
    roles = {}
    for argument in definition.row_arguments:
        named = earlier.arguments.get(argument.name)
        if named and argument.flag and argument is not TIME:
            roles[argument.flag] = (
                named
                if isinstance(named, str)
                else ",".join(f"{key}={name}" for key, name in named.items())
            )
    columns = layout.schema.of_table.columns
    takes_family = "families" in definition.options or "family" in definition.options
    families = [
        f"{name}={'categorical' if levels else 'gaussian'}"
        for (name, levels), family in zip(columns, layout.families, strict=False)
        if takes_family and (levels or family != PREDICTOR)
    ]
    return given | {
        "model": type(definition),
        "earlier": earlier,
        "columns": list(dict.fromkeys(list_column_of(name) for name, _ in columns)),
        "families": families,
        "covariates": [str(name) for name in column_list(definition.options.get("covariates"))],
        "roles": roles | given["roles"],
        "time": given["time"] or earlier.notes.time,
        "flag_rate": given["flag_rate"] or next(iter(earlier.notes.flag), None),
    }


def with_saved_reading(options: Options, fit: Fit, compensate: bool | None) -> Options:
    """The options for reading files, with the codes for missing cells that a saved model was read with."""
    return replace(
        options,
        missing=(*fit.notes.missing, *options.missing),
        not_missing=(*fit.notes.not_missing, *options.not_missing),
        compensate=fit.notes.compensate if compensate is None else compensate,
    )


def columns_as_written(fit: Fit) -> tuple[str, ...]:
    """The categories whose levels the reader's usual tidying could merge, blank or turn into numbers.

    In the others a refit tidies the spellings, as the first fit did.
    """

    def are_plain_words(levels: Sequence[Level]) -> bool:
        words = {str(level).strip().casefold() for level in levels}
        has_letters = all(any(map(str.isalpha, word)) for word in words)
        return has_letters and len(words) == len(levels) and not words & MISSING

    columns = fit.layout.schema.of_table.columns
    return tuple(name for name, levels in columns if levels and not are_plain_words(levels))
