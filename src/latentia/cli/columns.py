"""Decides which columns are fitted, and with which family or role."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from latentia.cli.request import Request, resolve, resolve_argument, resolve_lists
from latentia.data.files.cells import is_number
from latentia.data.files.conversion import ConvertedColumn
from latentia.data.files.interpreter import ParsedTable
from latentia.data.formatting import count, percent
from latentia.data.list_columns import is_vector
from latentia.data.messages import find_name, quoted
from latentia.data.row_arguments import (
    SEQUENCES,
    TARGET,
    TIME,
    Arguments,
    RowArgument,
    named_columns,
)
from latentia.families.catalogue import FAMILIES
from latentia.families.regression import KINDS
from latentia.fitting import screening
from latentia.fitting.column_families import PREDICTOR
from latentia.fitting.definition import Definition
from latentia.report.columns import THE_TIME, USED


@dataclass(frozen=True)
class ColumnDecisions:
    """What a fit does with each column of the table."""

    families: dict[str, str]  # each fitted column's family, or `PREDICTOR`
    ignored: dict[str, str]  # the other columns, each with the reason
    roles: dict[str, str]  # the columns of "compare" and "describe-by", by flag
    arguments: Arguments  # the column of each row argument that a flag gave
    as_levels: list[str]  # predictors that the user declared categorical
    model: type[Definition]
    outcomes: list[str]  # from --three-step
    class_covariates: list[str]  # from --three-step-covariates
    user_families: dict[str, str]  # the families that the user gave, by column
    is_one_vector: bool  # whether the only fitted column is a column of lists
    options: dict[str, Any]  # the model's options that name columns

    def named(self, *declared: RowArgument) -> list[str]:
        """The columns that flags gave for these row arguments."""
        return columns_of(self.arguments, declared)

    @property
    def predictors(self) -> list[str]:
        return [name for name, family in self.families.items() if family == PREDICTOR]

    @property
    def conditions(self) -> list[str]:
        """The columns that the model takes as given, and so cannot do without in any row."""
        is_series = self.model.takes(SEQUENCES)
        predictors = self.options.get("covariates", []) if is_series else self.predictors
        return predictors + self.named(*filter(is_condition, self.model.row_arguments))

    def table(self, parsed: ParsedTable) -> Any:
        """Build an Arrow table of the fitted columns and the others that the fit needs."""
        needed = self.named(*self.model.row_arguments)
        text = [
            name for name, family in self.families.items() if family == "categorical"
        ] + self.as_levels
        text += self.named(*(argument for argument in self.model.row_arguments if argument.is_text))
        names = list(dict.fromkeys([*self.families, *needed]))
        table = parsed.table(
            names,
            text,
            [name for name in names if name not in text and self.families.get(name) != PREDICTOR],
        )
        for name in self.as_levels:
            table = table.set_column(
                table.column_names.index(name), name, pc.dictionary_encode(table[name])
            )
        return table


def columns_of(arguments: Arguments, declared: Iterable[RowArgument]) -> list[str]:
    """The columns that hold these row arguments."""
    given = [argument.name for argument in declared if argument.name in arguments]
    return [name for key in given for name in sorted(named_columns({key: arguments[key]}))]


def is_condition(argument: RowArgument) -> bool:
    """Whether a row that lacks this argument is left out. A step of a series never is."""
    return bool(argument.needed_by) and argument not in (TARGET, SEQUENCES, TIME)


def _chosen_families(
    request: Request, names: Collection[str], target: str | None
) -> dict[str, str]:
    """The family of each column that `--family` names."""
    chosen = {}
    for pair in request.families:
        columns, _, family = pair.rpartition("=")
        for name in resolve_lists([columns], names, "--family"):
            choices = FAMILIES if target is None else KINDS if name == target else ["categorical"]
            chosen[name] = resolve(
                family.replace("-", "_"), choices, f'family for "{name}":', "--family"
            )
    return chosen


def _target_family(column: ConvertedColumn, arguments: Arguments) -> str:
    """Guess the target's family. It is never a count, since a whole number may be a measurement."""
    values = set(pc.unique(column.numbers).drop_null()[:3].to_pylist())
    return "binomial" if "trials" in arguments or values == {0, 1} else "gaussian"


def _too_empty(parsed: ParsedTable, needed: list[str], unasked: list[str]) -> list[str]:
    """The predictors to drop because their empty cells would cost too many rows.

    Those that the user did not ask for go, the emptiest first, until they cost at most half of the rows.
    """
    is_present = {
        name: parsed.columns[name].values.is_valid().to_numpy(zero_copy_only=False)
        for name in needed
    }
    kept = np.logical_and.reduce([is_present[name] for name in needed if name not in unasked])
    min_rows = kept.sum() / 2
    dropped = []
    for name in sorted(unasked, key=lambda name: -is_present[name].sum()):
        if (kept & is_present[name]).sum() < min_rows:
            dropped.append(name)
        else:
            kept = kept & is_present[name]
    return dropped[1:] if len(dropped) == len(needed) - 1 else dropped  # one predictor stays


def decide(parsed: ParsedTable, request: Request) -> ColumnDecisions:
    """Give each column a family or a role, or a reason to ignore it, from the flags and its values."""
    columns = parsed.columns
    headings = parsed.cells.headings
    texts = request.roles
    declared = [argument for argument in request.model.row_arguments if argument.flag in texts]
    arguments = {
        argument.name: resolve_argument(argument, texts[argument.flag], columns)
        for argument in declared
    }
    roles: dict[str, str] = {
        flag: resolve(request.roles[flag], columns, "column", f"--{flag}")
        for flag in ("compare", "describe-by")
        if flag in request.roles
    }
    only = resolve_lists(request.columns, columns, "--columns")
    named_lists = request.named_lists(columns)
    only_flag = "--columns" if only else f"--{next(iter(named_lists), '')}"
    only_flag = "the model that --start names" if request.earlier else only_flag
    only += [name for lists in named_lists.values() for listed in lists.values() for name in listed]
    covariates = resolve_lists(request.covariates, columns, "--covariates")
    options = request.listed_columns(columns) | ({"covariates": covariates} if covariates else {})
    target = next(iter(columns_of(arguments, [TARGET])), None)
    user_families = _chosen_families(request, columns, target)
    reserved = {name: f"{USED}{role}" for role, name in roles.items()}
    for argument in declared:
        reserved |= dict.fromkeys(columns_of(arguments, [argument]), f"{USED}{argument.flag}")
    outcomes = resolve_lists(request.outcomes, columns, "--three-step")
    class_covariates = resolve_lists(request.class_covariates, columns, "--three-step-covariates")
    if both := [
        name for name in [*outcomes, *class_covariates] if name in only or name in covariates
    ]:
        raise ValueError(
            f"{quoted(both)} cannot both shape the groups and be related to them afterwards"
        )
    reserved |= dict.fromkeys(outcomes, f"{USED}three-step") | dict.fromkeys(
        class_covariates, f"{USED}three-step-covariates"
    )
    reserved |= dict.fromkeys(
        resolve_lists(request.ignore, columns, "--ignore"), "named in --ignore"
    )
    if parsed.time:
        arguments[TIME.name] = parsed.time[0]
        asked = {find_name(name, columns) for name in request.asked_columns}
        reserved |= dict.fromkeys({*parsed.time} - asked, THE_TIME)
    use = (
        screening.ColumnRole.STEP if request.model.takes(SEQUENCES) else screening.ColumnRole.COLUMN
    )
    families = {}
    ignored = {}
    unasked = []
    for a, name in enumerate(parsed.cells.names):
        column = columns[name]
        is_asked = (
            name in only
            or name in user_families
            or any(name in listed for listed in options.values())
        )
        reason = reserved.get(name) or (f"not in {only_flag}" if only and not is_asked else None)
        if not reason and not is_asked:
            heading = headings[a] if headings else None
            column_use = screening.ColumnRole.PREDICTOR if target else use
            reason = screening.reason_to_ignore(heading, column, is_first=a == 0, use=column_use)
            reason = reason or parsed.cells.left_out.get(name)
            if name == parsed.cells.weight:
                reason = "the file's weight; --survey-weights fits with it"
            if not reason:
                unasked.append(name)
        is_numeric = (
            is_number(column.values)
            or pa.types.is_boolean(column.values.type)
            or column.error
            or column.order
            or is_vector(column.values.type)
        )
        needs_order = name == target or request.model.needs_order or not request.model.takes_text
        if column.doubt and needs_order and (name == target or (not reason and not target)):
            raise ValueError(column.doubt)
        if not reason and not request.model.takes_text and not is_numeric:
            if is_asked:
                raise ValueError(
                    f'column "{name}" is not numbers, which --model {request.model.command} needs'
                )
            reason = f"not numbers, which --model {request.model.command} needs"
        if (only_family := request.model.only_family) and not (reason or is_asked):
            reason = (
                None
                if screening.usual_family(column) == only_family
                else f"not {only_family}, which --model {request.model.command} needs"
            )
            if not reason and screening.has_background_name(name):
                reason = "about the person, and not an answer; --columns takes it"
        if name == target:
            if not is_numeric:
                raise ValueError(
                    f'column "{name}" is not numbers, which --target needs; write two outcomes as 0 and 1'
                )
            families[name] = user_families.get(name) or _target_family(column, arguments)
        elif reason:
            ignored[name] = reason
        elif target or name in covariates:
            families[name] = PREDICTOR
        elif not request.model.takes_text:
            families[name] = "gaussian"
        else:
            families[name] = (
                user_families.get(name) or only_family or screening.usual_family(column)
            )
    for name in _too_empty(parsed, list(families), unasked) if target else ():
        share = percent(columns[name].values.null_count / len(parsed.rows))
        ignored[name] = f"empty in {share} of the rows, which a predictor would cost"
        del families[name]
    if not families:
        why = "; ".join(
            f'"{name}" is {ignored[name]}' for name in list(only or ignored)[:8] if name in ignored
        )
        raise ValueError(
            f"no column is left to fit in {count(len(parsed.rows), 'row')}: {why}. Name some with --columns"
        )
    is_one_vector = [is_vector(columns[name].values.type) for name in families] == [True]
    as_levels = [
        name
        for name in user_families
        if families.get(name) == PREDICTOR and user_families[name] == "categorical"
    ]
    return ColumnDecisions(
        families,
        ignored,
        roles,
        arguments,
        as_levels,
        request.model,
        outcomes,
        class_covariates,
        user_families,
        is_one_vector,
        {**options, **named_lists},
    )
