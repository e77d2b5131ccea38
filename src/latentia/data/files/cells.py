"""A file's cells as they were written, and the options for reading them.

A column of Arrow's type `string` is raw text, whose type is still to be inferred. A column that
its format declares as text has the type `large_string`, and stays text.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from latentia.data.messages import check_choice, find_name
from latentia.data.types import Array, Arrow

MAX_COLUMNS = 20_000  # about one for each human gene; a table with more is likely transposed
BLANKS = " \t\u00a0\x1a"  # the last is how DOS ends a file
MAX_EXACT_INTEGER = 2**53  # a float holds every whole number up to this exactly

Code = str | float
Missing = Code | Iterable[Code] | Mapping[str, Code | Iterable[Code]] | None


class NoRows(ValueError):
    """Raised for a file with no rows, which is harmless if other files of the table have some."""


@dataclass(frozen=True)
class Options:
    """The user's options for reading a file. Each overrides what would otherwise be detected."""

    sheet: str | int | None = None
    encoding: str = "utf-8"
    separator: str | None = None
    decimal: str | None = None
    header: int | None = None  # the header's line, from 1; 0 for none
    missing: tuple[tuple[str, str], ...] = ()  # pairs: a column ("" for all), a missing-value code
    not_missing: tuple[tuple[str, str], ...] = ()  # such pairs, of values that only look like codes
    compensate: bool = True  # whether to apply an FCS file's spillover matrix
    text: tuple[str, ...] = ()  # columns that are taken as written
    categories: tuple[str, ...] = ()  # like `text`, but plain whole numbers stay numbers

    def __post_init__(self) -> None:
        if self.decimal is not None:
            check_choice("decimal mark", self.decimal, (".", ","))
        if self.header is not None and (not isinstance(self.header, int) or self.header < 0):
            raise ValueError(f"header must be a line's number, or 0 for none, not {self.header!r}")


def missing_codes(missing: Missing) -> tuple[tuple[str, str], ...]:
    """Convert the user's `missing=` to the (column, code) pairs that `Options` holds."""
    by_column = (
        missing if isinstance(missing, Mapping) else {"": () if missing is None else missing}
    )
    return tuple(
        (str(name), str(code))
        for name, codes in by_column.items()
        for code in (
            codes if isinstance(codes, Iterable) and not isinstance(codes, str) else [codes]
        )
    )


def codes_by_column(
    pairs: Sequence[tuple[str, str]], names: list[str]
) -> Callable[[str], list[str]]:
    """A function from a column's name to its codes among these (column, code) pairs."""
    resolved = [(name and find_name(name, names), code) for name, code in pairs]
    return lambda name: [code for column, code in resolved if column in ("", name)]


class Labelling(NamedTuple):
    """What the value labels of an SPSS or a Stata file say of a column."""

    codes: Mapping[str, float] = {}  # of each level, if the column is a category of numeric codes
    notes: tuple[str, ...] = ()
    doubt: str | None = None  # about a code that may mean no answer
    is_plain: bool = False  # whether that code is plainly a level, such as "Other", but in no order


@dataclass(frozen=True)
class Cells:
    """A table's raw cells, as one Arrow array a column: text, unless the format has types."""

    headings: list[str] | None  # as written; None if the file has no header
    columns: list[Arrow]
    separator: str | None = None
    notes: list[str] = field(default_factory=list)  # decisions that the user should be told of
    non_data_rows: Array = field(default_factory=lambda: np.arange(0))  # rows that are not data
    blanks: Array = field(default_factory=lambda: np.arange(0))  # empty rows between rows of data
    numbers: dict[int, Arrow] = field(default_factory=dict)  # a workbook's numeric cells, by column
    labels: dict[int, Labelling] = field(default_factory=dict)  # by column
    left_out: Mapping[str, str] = field(default_factory=dict)  # why some columns are not data
    weight: str | None = None  # the column that the file declares as its weight

    @property
    def names(self) -> list[str]:
        """The headings, trimmed and made distinct. A column without one is x0, x1 and so on."""
        names: dict[str, None] = {}
        for i, heading in enumerate(self.headings or [""] * len(self.columns)):
            name = base = " ".join(heading.split()).strip('"') or f"x{i}"
            copy = 1
            while name in names:
                copy += 1
                name = f"{base} ({copy})"
            names[name] = None
        return list(names)

    def __len__(self) -> int:
        return len(self.columns[0]) if self.columns else 0

    def select(self, columns: Sequence[int]) -> "Cells":
        """Select these columns, by position."""
        return replace(
            self,
            headings=self.headings and [self.headings[a] for a in columns],
            columns=[self.columns[a] for a in columns],
            numbers={b: self.numbers[a] for b, a in enumerate(columns) if a in self.numbers},
            labels={b: self.labels[a] for b, a in enumerate(columns) if a in self.labels},
        )

    def rows(self, start: int, stop: int) -> "Cells":
        """Slice the rows from `start` to `stop`. Only a slice from row 0 keeps the notes."""

        def within(rows: Array) -> Array:
            return np.asarray(rows[(start <= rows) & (rows < stop)] - start)

        return replace(
            self,
            columns=[column[start:stop] for column in self.columns],
            numbers={a: column[start:stop] for a, column in self.numbers.items()},
            non_data_rows=within(self.non_data_rows),
            blanks=within(self.blanks),
            notes=[] if start else self.notes,
        )


def concat_cells(chunks: Sequence[Cells]) -> Cells:
    """Concatenate the rows of several chunks. A workbook's numbers are kept only as text."""
    if len(chunks) == 1:
        return chunks[0]
    with_offsets = list(zip(np.cumsum([0, *map(len, chunks)]), chunks, strict=False))
    return replace(
        chunks[0],
        columns=[
            concat_pieces(pieces)
            for pieces in zip(*(chunk.columns for chunk in chunks), strict=True)
        ],
        notes=list(dict.fromkeys(note for chunk in chunks for note in chunk.notes)),
        non_data_rows=np.concatenate(
            [offset + chunk.non_data_rows for offset, chunk in with_offsets]
        ),
        blanks=np.concatenate([offset + chunk.blanks for offset, chunk in with_offsets]),
        numbers={},
    )


def concat_pieces(pieces: Sequence[Arrow]) -> Arrow:
    """Concatenate pieces of a column. If their types differ, it is numbers if it can be, else text."""
    filled = [piece for piece in pieces if piece.null_count < len(piece)] or pieces[:1]
    kinds = {piece.type for piece in filled}
    if len(kinds) == 1:
        kind = kinds.pop()
    elif all(map(is_number, filled)) and all(map(_fits_a_float, filled)):
        kind = pa.int64() if all(map(pa.types.is_integer, kinds)) else pa.float64()
    else:
        kind = pa.string()
    typed = (p.cast(kind) if p.null_count < len(p) else pa.nulls(len(p), kind) for p in pieces)
    return pa.chunked_array([chunk for p in typed for chunk in pa.chunked_array(p).chunks], kind)


def _fits_a_float(column: Arrow) -> bool:
    extremes = pc.min_max(column).as_py().values()
    return bool(pa.types.is_floating(column.type) or max(map(abs, extremes)) <= MAX_EXACT_INTEGER)


def is_text(column: Arrow) -> bool:
    return bool(pa.types.is_string(column.type) or pa.types.is_large_string(column.type))


def is_number(column: Arrow) -> bool:
    checks = (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal)
    return any(check(column.type) for check in checks)


def is_blank(column: Arrow) -> Arrow:
    return pc.equal(pc.binary_length(pc.utf8_trim(column, BLANKS)), 0).fill_null(True)


def check_width(width: int) -> None:
    if width > MAX_COLUMNS:
        raise ValueError(f"it has {width:,} columns, and the limit is {MAX_COLUMNS:,}")
