"""A file's cells as they were written, and the options for reading them."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from latentia.data.names import check_choice

MAX_COLUMNS = 20_000  # about one for each human gene; more is a table on its side
BLANKS = " \t\u00a0\x1a"  # the last is how DOS ends a file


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
    asides: list[int] = field(default_factory=list)  # rows that are not data, such as totals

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

    def __len__(self) -> int:
        return len(self.columns[0])

    def of(self, columns: Sequence[int]) -> "Cells":
        headings = self.headings and [self.headings[a] for a in columns]
        return replace(self, headings=headings, columns=[self.columns[a] for a in columns])

    def cut(self, row: int) -> tuple["Cells", "Cells"]:
        """The rows before one, with the notes; and the rest."""
        above = [a for a in self.asides if a < row]
        below = [a - row for a in self.asides if a >= row]
        return (
            replace(self, columns=[column[:row] for column in self.columns], asides=above),
            replace(
                self, columns=[column[row:] for column in self.columns], asides=below, notes=[]
            ),
        )


def is_text(column: Any) -> bool:
    return bool(pa.types.is_string(column.type) or pa.types.is_large_string(column.type))


def is_blank(column: Any) -> Any:
    return pc.equal(pc.binary_length(pc.utf8_trim(column, BLANKS)), 0).fill_null(True)


def check_width(width: int) -> None:
    if width > MAX_COLUMNS:
        raise ValueError(f"it has {width:,} columns, and the limit is {MAX_COLUMNS:,}")
