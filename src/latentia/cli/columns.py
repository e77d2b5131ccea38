"""Which columns are fitted, and as what."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from latentia.cli.request import Request, resolve, resolve_lists
from latentia.data.files.cells import is_number
from latentia.data.files.conversion import Meaning
from latentia.data.files.interpreter import Reading
from latentia.data.formatting import count, percent
from latentia.data.list_columns import is_vector
from latentia.data.messages import find, quoted
from latentia.families.catalogue import FAMILIES
from latentia.families.regression import KINDS
from latentia.fitting import screening
from latentia.fitting.column_families import PREDICTOR
from latentia.fitting.definition import Definition
from latentia.fitting.options import CLUSTER, Role
from latentia.report.columns import USED


@dataclass(frozen=True)
class Decisions:
    families: dict[str, str]  # of the columns that are fitted; `PREDICTOR` for a predictor
    ignored: dict[str, str]  # the rest, each with its reason
    roles: dict[str, str]  # by flag
    as_levels: list[str]  # predictors that are categories by the user's word
    model: type[Definition]
    outcomes: list[str]  # of a three-step analysis
    class_covariates: list[str]  # the same
    chosen: dict[str, str]  # families, by the user's word
    is_one_vector: bool
    options: dict[str, list[str]]  # the model's that name columns

    @property
    def arguments(self) -> dict[str, str]:
        """The per-row arguments, which are columns that flags named."""
        flags = {own.name: own.flag for own in self.model.per_row} | {CLUSTER: "cluster-by"}
        return {name: self.roles[flag] for name, flag in flags.items() if flag in self.roles}

    def named(self, *roles: Role) -> list[str]:
        """The columns that flags gave these roles."""
        flags = [own.flag for own in self.model.per_row if own.role in roles]
        return [name for flag, name in self.roles.items() if flag in flags]

    @property
    def predictors(self) -> list[str]:
        return [name for name, family in self.families.items() if family == PREDICTOR]

    @property
    def conditions(self) -> list[str]:
        """The columns that the model takes as given, and so cannot do without in any row."""
        return self.predictors + self.named(Role.GIVEN, Role.GROUP, Role.CENSORED)

    def table(self, reading: Reading) -> Any:
        """The fitted columns, and those that the fit needs besides."""
        needed = [
            name for role, name in self.roles.items() if role not in ("compare", "describe-by")
        ]
        text = [
            name for name, family in self.families.items() if family == "categorical"
        ] + self.as_levels
        text += [
            *self.named(Role.LABEL, Role.SEQUENCE, Role.GROUP),
            self.roles.get("cluster-by", ""),
        ]
        table = reading.table(list(dict.fromkeys([*self.families, *needed])), text)
        for name in self.as_levels:
            table = table.set_column(
                table.column_names.index(name), name, pc.dictionary_encode(table[name])
            )
        return table


def _chosen_families(
    request: Request, names: Collection[str], target: str | None
) -> dict[str, str]:
    chosen = {}
    for pair in request.families:
        columns, _, family = pair.rpartition("=")
        for name in resolve_lists([columns], names, "--family"):
            choices = FAMILIES if target is None else KINDS if name == target else ["categorical"]
            chosen[name] = resolve(
                family.replace("-", "_"), choices, f'family for "{name}":', "--family"
            )
    return chosen


def _target_family(meaning: Meaning, roles: dict[str, str]) -> str:
    """Counts are not guessed: a whole number may as well be a measurement."""
    values = set(pc.unique(meaning.values).drop_null()[:3].to_pylist())
    return "binomial" if "trials" in roles or values == {0, 1} else "gaussian"


def _too_empty(reading: Reading, needed: list[str], unasked: list[str]) -> list[str]:
    """Predictors that nobody chose go, the emptiest first, until they cost at most half of the rows."""
    has = {
        name: reading.meanings[name].values.is_valid().to_numpy(zero_copy_only=False)
        for name in needed
    }
    kept = np.logical_and.reduce([has[name] for name in needed if name not in unasked])
    least = kept.sum() / 2
    dropped = []
    for name in sorted(unasked, key=lambda name: -has[name].sum()):
        if (kept & has[name]).sum() < least:
            dropped.append(name)
        else:
            kept = kept & has[name]
    return dropped[len(dropped) == len(needed) - 1 :]  # one predictor stays


def decide(reading: Reading, request: Request) -> Decisions:
    names = reading.meanings
    headings = reading.cells.headings
    roles = {
        role: resolve(name, names, "column", f"--{role}") for role, name in request.roles.items()
    }
    only = resolve_lists(request.columns, names, "--columns")
    covariates = resolve_lists(request.covariates, names, "--covariates")
    options = request.listed_columns(names) | ({"covariates": covariates} if covariates else {})
    chosen = _chosen_families(request, names, target := roles.get("target"))
    taken = {name: f"{USED}{role}" for role, name in roles.items()}
    outcomes = resolve_lists(request.outcomes, names, "--three-step")
    later = resolve_lists(request.class_covariates, names, "--three-step-covariates")
    if both := [name for name in [*outcomes, *later] if name in only or name in covariates]:
        raise ValueError(
            f"{quoted(both)} cannot both shape the groups and be related to them afterwards"
        )
    taken |= dict.fromkeys(outcomes, f"{USED}three-step") | dict.fromkeys(
        later, f"{USED}three-step-covariates"
    )
    taken |= dict.fromkeys(resolve_lists(request.ignore, names, "--ignore"), "named in --ignore")
    taken |= {
        name: f"{USED}time"
        for name in [request.time and find(request.time, names)]
        if name and name not in only
    }
    use = screening.Use.STEP if request.model.argument(Role.SEQUENCE) else screening.Use.COLUMN
    families = {}
    ignored = {}
    unasked = []
    for a, (name, meaning) in enumerate(names.items()):
        is_asked = name in only or name in chosen or any(name in own for own in options.values())
        reason = taken.get(name) or ("not in --columns" if only and not is_asked else None)
        if not reason and not is_asked:
            heading = headings[a] if headings else None
            own = screening.Use.PREDICTOR if target else use
            reason = screening.reason_to_ignore(heading, meaning, is_first=a == 0, use=own)
            reason = reason or ("the stored index" if name in reading.cells.index else None)
            unasked += [] if reason else [name]
        is_numeric = (
            is_number(meaning.values)
            or pa.types.is_boolean(meaning.values.type)
            or meaning.fault
            or is_vector(meaning.values.type)
        )
        if not reason and not request.model.takes_text and not is_numeric:
            if is_asked:
                raise ValueError(
                    f'column "{name}" is not numbers, which --model {request.model.command} needs'
                )
            reason = f"not numbers, which --model {request.model.command} needs"
        if (only_family := request.model.only_family) and not (reason or is_asked):
            reason = (
                None
                if screening.usual_family(meaning) == only_family
                else f"not {only_family}, which --model {request.model.command} needs"
            )
        if name == target:
            if not is_numeric:
                raise ValueError(
                    f'column "{name}" is not numbers, which --target needs; write two outcomes as 0 and 1'
                )
            families[name] = chosen.get(name) or _target_family(meaning, roles)
        elif reason:
            ignored[name] = reason
        elif target or name in covariates:
            families[name] = PREDICTOR
        elif not request.model.takes_text:
            families[name] = "gaussian"
        else:
            families[name] = chosen.get(name) or only_family or screening.usual_family(meaning)
    for name in _too_empty(reading, list(families), unasked) if target else ():
        share = percent(names[name].values.null_count / len(reading.rows))
        ignored[name] = f"empty in {share} of the rows, which a predictor would cost"
        del families[name]
    if not families.keys() - {target}:
        why = "; ".join(
            f'"{name}" is {ignored[name]}' for name in list(only or ignored)[:8] if name in ignored
        )
        raise ValueError(
            f"no column is left to fit in {count(len(reading.rows), 'row')}: {why}. Name some with --columns"
        )
    is_one_vector = [is_vector(names[name].values.type) for name in families] == [True]
    as_levels = [
        name for name in chosen if families.get(name) == PREDICTOR and chosen[name] == "categorical"
    ]
    return Decisions(
        families,
        ignored,
        roles,
        as_levels,
        request.model,
        outcomes,
        later,
        chosen,
        is_one_vector,
        options,
    )
