"""A file's cells as they were written, and the options for reading them."""

from dataclasses import dataclass, field
from typing import Any

from latentia.data.names import check_choice

MAX_COLUMNS = 20_000


@dataclass(frozen=True)
class Options:
    """Each settles something that is otherwise worked out from the file."""

    sheet: str | int | None = None
    encoding: str = "utf-8"
    separator: str | None = None
    decimal: str | None = None
    header: int | None = None  # the line of the names, from 1; 0 for none

    def __post_init__(self) -> None:
        if self.decimal is not None:
            check_choice("decimal mark", self.decimal, (".", ","))
        if self.header is not None and (not isinstance(self.header, int) or self.header < 0):
            raise ValueError(f"header must be a line's number, or 0 for none, not {self.header!r}")


@dataclass(frozen=True)
class Cells:
    """Columns as Arrow arrays: text, unless the format has types of its own."""

    headings: list[str] | None  # as written; None if the file has no header
    columns: list[Any]
    separator: str | None = None
    notes: list[str] = field(default_factory=list)  # what was decided that a user should hear of

    @property
    def names(self) -> list[str]:
        """The headings, trimmed and made distinct. A column without one is x0, x1 and so on."""
        names: dict[str, None] = {}
        for i, heading in enumerate(self.headings or [""] * len(self.columns)):
            name = first = " ".join(heading.split()).strip('"') or f"x{i}"
            copy = 1
            while name in names:
                name = f"{first} ({(copy := copy + 1)})"
            names[name] = None
        return list(names)


def check_width(width: int) -> None:
    if width > MAX_COLUMNS:
        raise ValueError(f"it has {width:,} columns, and the limit is {MAX_COLUMNS:,}")
