"""Builds error messages that quote names and values, and matches the names that users type."""

import contextlib
import difflib
import unicodedata
from collections.abc import Collection, Iterable, Iterator
from typing import Any

from latentia.data.formatting import escape_controls

_MAX_LISTED = 12  # names that one message lists
_MAX_QUOTED = 100  # characters of one name or cell


def excerpt(value: object, most: int = _MAX_QUOTED) -> str:
    """The value as text, shortened to at most `most` characters."""
    text = str(value)
    return text if len(text) <= most else f"{' '.join(text[: 2 * most].split())[: most - 3]}..."


def quoted(names: Iterable[Any], most: int = _MAX_LISTED) -> str:
    """The names in double quotes and joined by commas, with a count of any beyond the first `most`."""
    names = list(names)
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(f'"{escape_controls(excerpt(name))}"' for name in names[:most]) + more


def unknown_name_error(kind: str, name: Any, choices: Collection[str]) -> ValueError:
    """The error for a name that is not among `choices`, with the nearest one if any is near."""
    folded = {choice.casefold(): choice for choice in choices}
    near = difflib.get_close_matches(str(name).casefold(), folded, n=1)
    hint = f'did you mean "{folded[near[0]]}"?' if near else f"choose from {quoted(choices)}"
    return ValueError(escape_controls(f'unknown {kind} "{name}"; {hint}'))


def check_choice(kind: str, name: Any, choices: Collection[str]) -> None:
    if not isinstance(name, str) or name not in choices:
        raise unknown_name_error(kind, name, choices)


def normalized_name(text: str) -> str:
    """Normalize a name or a level by removing case, extra spacing, Unicode form and a final full stop."""
    return unicodedata.normalize("NFKC", " ".join(text.split())).casefold().removesuffix(".")


def find_name(name: str, names: Collection[str]) -> str | None:
    """The one of `names` that the user means, whatever its case and spacing, or None if not just one."""
    matches = (
        [name]
        if name in names
        else [known for known in names if normalized_name(known) == normalized_name(name)]
    )
    return matches[0] if len(matches) == 1 else None


class CellError(ValueError):
    """The error for a cell that cannot be used. `row` counts from 0."""

    def __init__(self, column: str, row: int, problem: str) -> None:
        super().__init__(column, row, problem)
        self.column, self.row, self.problem = column, row, problem

    def __str__(self) -> str:
        return escape_controls(f'column "{self.column}", row {self.row}: {self.problem}')


@contextlib.contextmanager
def counting_from(offset: int) -> Iterator[None]:
    """Add `offset` to the row of any `CellError`, so that it names the row in the whole table."""
    try:
        yield
    except CellError as error:
        raise CellError(error.column, offset + error.row, error.problem) from None
