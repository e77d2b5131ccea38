"""Checks a call's row arguments, and recalls those that the fit had."""

from collections.abc import Collection, Mapping

import numpy as np

from latentia.data.messages import quoted
from latentia.data.partitioned.aligned import as_source
from latentia.data.row_arguments import (
    PREVIOUS,
    START,
    TARGET,
    TIME,
    Arguments,
    Call,
    Remembered,
    RowArgument,
)
from latentia.data.tables import is_series
from latentia.data.types import UserTable, is_partitioned
from latentia.fitting.definition import Definition


def is_assignment(start: object) -> bool:
    """Whether a start gives each row a group, and is not a dict of starting values."""
    return start is not None and not isinstance(start, Mapping)


def checked_arguments(
    definition: Definition, arguments: Arguments, call: Call
) -> dict[str, object]:
    """The row arguments that were given. Raise for any that means nothing to the model or the call."""
    given = {name: values for name, values in arguments.items() if values is not None}
    if not given:
        return given
    declared = {argument.name: argument for argument in definition.row_arguments}
    if unknown := given.keys() - declared.keys():
        if "labels" in unknown:
            raise ValueError(f"{definition.noun}s are not classes, so there are no labels")
        raise TypeError(f"{definition.name} got an unexpected keyword argument {quoted(unknown)}")
    for name in given:
        if call not in declared[name].accepted_by:
            raise TypeError(f"{name} means nothing to this call, so leave it out")
        if clashes := [other for other in declared[name].alternatives[:1] if other in given]:
            raise ValueError(f"pass {' or '.join(sorted([name, *clashes]))}, not both")
    if not is_assignment(given.get(START.name)):
        given.pop(START.name, None)
    if PREVIOUS.name in given:
        given[PREVIOUS.name] = np.atleast_2d(np.asarray(given[PREVIOUS.name], np.float64))
    return given


def to_remember(definition: Definition, arguments: Arguments) -> Remembered:
    """What a fit keeps of its arguments, for the later calls that need them."""

    def column(values: object) -> str | None:
        return values if isinstance(values, str) else None

    remembered: dict[str, str | Mapping[str | int, str | None] | None] = {}
    for argument in definition.row_arguments:
        values = arguments.get(argument.name)
        if values is None or not (argument.needed_by | argument.recalled_by):
            continue
        if argument is TIME and isinstance(
            values, bool
        ):  # a later table may lack an index of dates
            continue
        if isinstance(values, Mapping):
            remembered[argument.name] = {key: column(values[key]) for key in values}
        else:
            remembered[argument.name] = column(values)
    return remembered


def completed_arguments(
    definition: Definition, remembered: Remembered, X: UserTable, arguments: Arguments, call: Call
) -> Arguments:
    """The checked arguments of a call, with the columns that the fit named for those it leaves out.

    Raise if the answer needs an argument that the fit had, and the call has no way to get it.
    """
    given = checked_arguments(definition, arguments, call)
    names: Collection[str] | None = None
    for argument in definition.row_arguments if remembered else ():
        is_wanted = call in argument.needed_by | argument.recalled_by
        if not is_wanted or argument.name not in remembered:
            continue
        columns = remembered[argument.name]
        values = given.get(argument.name)
        is_partial = isinstance(values, Mapping) and isinstance(columns, Mapping)
        if (values is not None and not is_partial) or given.keys() & {*argument.alternatives}:
            continue
        names = column_names(X) if names is None else names
        if isinstance(columns, Mapping):
            values = dict(values) if isinstance(values, Mapping) else {}
            for key in [key for key in columns if key not in values]:
                if columns[key] not in names:
                    raise _missing(argument, columns[key], key)
                values[key] = columns[key]
            given[argument.name] = values
        elif columns in names:
            given[argument.name] = columns
        elif call in argument.needed_by:
            raise _missing(argument, columns)
    check_has_target(definition, given, call)
    return given


def check_has_target(definition: Definition, arguments: Arguments, call: Call) -> None:
    if TARGET.name not in arguments and call in TARGET.accepted_by and definition.takes(TARGET):
        # scikit-learn's checks look for these words.
        raise ValueError(f"{definition.name} requires y to be passed, but the target y is None")


def _missing(argument: RowArgument, column: str | None, key: object = None) -> ValueError:
    """The error for an argument that the fit had and this call lacks."""
    name = argument.name
    had = f"{name}=" if key is None else f"{name}= for {quoted([key])}"
    if column is not None:
        had = f"{had} from the column {quoted([column])}, which this table lacks,"
    advice = f"pass {name}= for these rows"
    if "lengths" in argument.alternatives:
        advice += ", or lengths=[len(X)] if they are one sequence"
    if argument is TIME:
        advice += ", or time=False if they are even steps in their order"
    return ValueError(f"the fit had {had} and this answer depends on it; {advice}")


def column_names(X: UserTable) -> Collection[str]:
    if is_partitioned(X) and not hasattr(X, "columns"):
        X = as_source(X).partitions.only([0]).run()[0]
    X = X.to_frame() if is_series(X) else X
    return {*(X.column_names if hasattr(X, "column_names") else getattr(X, "columns", ()))}
