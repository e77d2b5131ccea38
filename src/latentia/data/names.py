"""Names and values in messages."""

import difflib
from collections.abc import Collection, Iterable
from typing import Any

_LISTED = 12  # names that one message lists


def quoted(names: Iterable[Any], most: int = _LISTED) -> str:
    names = list(names)
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(f'"{name}"' for name in names[:most]) + more


def unknown(kind: str, name: Any, choices: Collection[str]) -> ValueError:
    """The error for a name that is not among `choices`, with the nearest one if any is near."""
    folded = {choice.casefold(): choice for choice in choices}
    near = difflib.get_close_matches(str(name).casefold(), folded, n=1)
    hint = f'did you mean "{folded[near[0]]}"?' if near else f"choose from {quoted(choices)}"
    return ValueError(f'unknown {kind} "{name}"; {hint}')


def check_choice(kind: str, name: Any, choices: Collection[str]) -> None:
    if not isinstance(name, str) or name not in choices:
        raise unknown(kind, name, choices)


class CellError(ValueError):
    """A cell that cannot be used. `row` counts from 0."""

    def __init__(self, column: str, row: int, problem: str) -> None:
        super().__init__(column, row, problem)
        self.column, self.row, self.problem = column, row, problem

    def __str__(self) -> str:
        return f'column "{self.column}", row {self.row}: {self.problem}'
