"""Which columns are fitted, and as what."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import typer

from latentia.cli import screening
from latentia.cli.request import Request
from latentia.data.files.meaning import Meaning, folded
from latentia.data.files.reader import Reading
from latentia.data.names import quoted, unknown
from latentia.estimators.choosing import PREDICTOR
from latentia.families.catalogue import FAMILIES
from latentia.families.regression import KINDS
from latentia.report.text import Section, count

_LISTED = 40  # columns that are shown one a line
_USED = "used by --"  # begins the reason of a column that a flag names


def find(name: str, names: Collection[str]) -> str | None:
    """The one of `names` that the user means, whatever its case and spacing."""
    matches = (
        [name] if name in names else [known for known in names if folded(known) == folded(name)]
    )
    return matches[0] if len(matches) == 1 else None


def resolve(name: str, names: Collection[str], kind: str, flag: str) -> str:
    if (found := find(name, names)) is None:
        from latentia.report.text import plain

        raise typer.BadParameter(plain(unknown(kind, name, names)), param_hint=flag)
    return found


def resolve_lists(lists: Iterable[str], names: Collection[str], flag: str) -> list[str]:
    """Each is names with commas between them, or one name that has a comma in it."""
    parts = (part for text in lists for part in ([text] if find(text, names) else text.split(",")))
    return list(
        dict.fromkeys(resolve(part, names, "column", flag) for part in parts if part.strip())
    )


@dataclass(frozen=True)
class Decisions:
    families: dict[str, str]  # of the columns that are fitted; `PREDICTOR` for a predictor
    ignored: dict[str, str]  # the rest, each with its reason
    roles: dict[str, str]  # by flag
    as_levels: list[str]  # predictors that are categories by the user's word

    @property
    def predictors(self) -> list[str]:
        return [name for name, family in self.families.items() if family == PREDICTOR]

    @property
    def conditions(self) -> list[str]:
        """The columns that the model takes as given, and so cannot do without in any row."""
        return self.predictors + [name for role, name in self.roles.items() if role == "trials"]

    def table(self, reading: Reading) -> Any:
        """The fitted columns, and those that the fit needs besides."""
        needed = [name for role, name in self.roles.items() if role != "compare"]
        text = [
            name for name, family in self.families.items() if family == "categorical"
        ] + self.as_levels
        text += [name for role, name in self.roles.items() if role in ("labels", "sequence")]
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


def decide(reading: Reading, request: Request) -> Decisions:
    names, headings = reading.meanings, reading.cells.headings
    roles = {
        role: resolve(name, names, "column", f"--{role}") for role, name in request.roles.items()
    }
    only = resolve_lists(request.columns, names, "--columns")
    covariates = resolve_lists(request.covariates, names, "--covariates")
    chosen = _chosen_families(request, names, target := roles.get("target"))
    taken = {name: f"{_USED}{role}" for role, name in roles.items()}
    taken |= dict.fromkeys(resolve_lists(request.ignore, names, "--ignore"), "named in --ignore")
    families, ignored = {}, {}
    for a, (name, meaning) in enumerate(names.items()):
        is_asked = name in only or name in chosen or name in covariates
        reason = taken.get(name) or ("not in --columns" if only and not is_asked else None)
        if not reason and not is_asked:
            reason = screening.reason_to_ignore(
                headings[a] if headings else None, meaning, is_first=a == 0
            )
        is_numeric = (
            screening.is_number(meaning.values)
            or pa.types.is_boolean(meaning.values.type)
            or meaning.fault
        )
        if not reason and request.model.needs_numbers and not is_numeric:
            if is_asked:
                raise ValueError(
                    f'column "{name}" is not numbers, which --model {request.model} needs'
                )
            reason = f"not numbers, which --model {request.model} needs"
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
        elif request.model.needs_numbers or (meaning.fault and name not in chosen):
            families[name] = "gaussian"
        else:
            families[name] = chosen.get(name) or screening.family_for(meaning.values)
    if not families.keys() - {target}:
        why = "; ".join(
            f'"{name}" is {ignored[name]}' for name in list(only or ignored)[:8] if name in ignored
        )
        raise ValueError(
            f"no column is left to fit in {count(len(reading.rows), 'row')}: {why}. Name some with --columns"
        )
    as_levels = [
        name for name in chosen if families.get(name) == PREDICTOR and chosen[name] == "categorical"
    ]
    return Decisions(families, ignored, roles, as_levels)


def describe(
    families: dict[str, str], ignored: dict[str, str], notes: Iterable[str] = ()
) -> Section:
    uses = families | {
        name: reason if reason.startswith(_USED) else f"ignored: {reason}"
        for name, reason in ignored.items()
    }
    rows = [[name, use] for name, use in uses.items()]
    if len(rows) > _LISTED:
        alike = {
            use: [name for name in uses if uses[name] == use]
            for use in dict.fromkeys(uses.values())
        }
        rows = [[quoted(names, 4), use] for use, names in alike.items()]
    return Section("Columns", ["column", "used as"], rows, list(notes), left=(0, 1))
