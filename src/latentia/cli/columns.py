"""Which columns are fitted, and as what."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import typer

from latentia.cli import screening
from latentia.cli.request import ModelName, Request
from latentia.data.files.meaning import folded
from latentia.data.files.reader import Reading
from latentia.data.names import quoted, unknown
from latentia.families.catalogue import FAMILIES
from latentia.report.text import Section, count

_LISTED = 40  # columns that are shown one a line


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
    families: dict[str, str]  # the columns that are fitted
    ignored: dict[str, str]  # the rest, each with its reason
    roles: dict[str, str]  # by flag

    def table(self, reading: Reading) -> Any:
        """The fitted columns, and those that the fit needs besides."""
        categories = [name for name, family in self.families.items() if family == "categorical"]
        needed = [name for role, name in self.roles.items() if role != "compare"]
        text = [*categories, *(name for role, name in self.roles.items() if role != "weights")]
        return reading.table(list(dict.fromkeys([*self.families, *needed])), text)


def decide(reading: Reading, request: Request) -> Decisions:
    names, headings = reading.meanings, reading.cells.headings
    roles = {
        role: resolve(name, names, "column", f"--{role}") for role, name in request.roles.items()
    }
    only = resolve_lists(request.columns, names, "--columns")
    dropped = resolve_lists(request.ignore, names, "--ignore")
    chosen: dict[str, str] = {}
    for pair in request.families:
        columns, _, family = pair.rpartition("=")
        family = resolve(family.replace("-", "_"), FAMILIES, "family", "--family")
        chosen |= dict.fromkeys(resolve_lists([columns], names, "--family"), family)
    taken = {name: f"used by --{role}" for role, name in roles.items()} | dict.fromkeys(
        dropped, "named in --ignore"
    )
    families, ignored = {}, {}
    for a, (name, meaning) in enumerate(names.items()):
        is_asked = name in only or name in chosen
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
        if not reason and request.model is ModelName.KMEANS and not is_numeric:
            if is_asked:
                raise ValueError(
                    f'column "{name}" is not numbers, and --model {request.model} takes nothing else'
                )
            reason = f"not numbers, which --model {request.model} needs"
        if reason:
            ignored[name] = reason
        elif request.model is ModelName.KMEANS or (meaning.fault and name not in chosen):
            families[name] = "gaussian"
        else:
            families[name] = chosen.get(name) or screening.family_for(meaning.values)
    if not families:
        why = "; ".join(f'"{name}" is {reason}' for name, reason in list(ignored.items())[:8])
        raise ValueError(
            f"no column is left to fit in {count(len(reading.rows), 'row')}: {why}. Name some with --columns"
        )
    return Decisions(families, ignored, roles)


def describe(
    families: dict[str, str], ignored: dict[str, str], notes: Iterable[str] = ()
) -> Section:
    uses = families | {name: f"ignored: {reason}" for name, reason in ignored.items()}
    rows = [[name, use] for name, use in uses.items()]
    if len(rows) > _LISTED:
        alike = {
            use: [name for name in uses if uses[name] == use]
            for use in dict.fromkeys(uses.values())
        }
        rows = [[quoted(names, 4), use] for use, names in alike.items()]
    return Section("Columns", ["column", "used as"], rows, list(notes), left=(0, 1))
