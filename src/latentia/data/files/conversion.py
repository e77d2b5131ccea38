"""Converts a column's cells to values, by the rule that type inference chose."""

import contextlib
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from latentia.data.files import spellings
from latentia.data.files.cells import EXACT, is_text, joined
from latentia.data.files.column_statistics import (
    Survey,
    Written,
    among,
    distinct,
    flags_of,
    matching,
    survey,
    without_nan,
)
from latentia.data.files.spellings import MISSING, MISSING_NUMBER
from latentia.data.files.type_inference import Kind, Rule
from latentia.data.messages import CellError, quoted
from latentia.data.types import Arrow


class Meaning(NamedTuple):
    """A column after conversion. `values` is typed, or is the trimmed text if there is a `fault`."""

    values: Arrow
    is_date: bool = False
    fault: CellError | None = None  # why a column of numbers cannot be used as one
    notes: tuple[str, ...] = ()
    why_text: str | None = None  # why it is read as text although it has many numbers
    warning: str | None = None  # about numbers that may be missing-value codes
    order: tuple[str, ...] = ()  # the order of the levels, if the file declares one

    @property
    def typed(self) -> Arrow:
        """The values, as ordered categories if the file declares an order of the levels."""
        if not self.order:
            return self.values
        levels = pa.array(self.order)
        codes = pa.chunked_array(pc.index_in(self.values, levels)).chunks
        chunks = [pa.DictionaryArray.from_arrays(chunk, levels, ordered=True) for chunk in codes]
        return pa.chunked_array(chunks, pa.dictionary(pa.int32(), pa.string(), ordered=True))


def meaning_of_all(chunks: Sequence[Meaning]) -> Meaning:
    """Concatenate the chunks of a converted column. The last chunk's notes cover all of them."""
    offsets = np.cumsum([0, *(len(chunk.values) for chunk in chunks)])
    errors = (
        CellError(error.column, int(offset) + error.row, error.problem)
        for offset, chunk in zip(offsets, chunks, strict=False)
        if (error := chunk.fault)
    )
    is_ordered = all(
        chunk.order or chunk.values.null_count == len(chunk.values) for chunk in chunks
    )
    return chunks[-1]._replace(
        values=joined([chunk.values for chunk in chunks]),
        is_date=any(chunk.is_date for chunk in chunks),
        fault=next(errors, None),
        order=tuple(
            dict.fromkeys(level for chunk in chunks for level in chunk.order if is_ordered)
        ),
    )


def convert(
    name: str, column: Arrow, summary: Survey, rule: Rule, codes: Collection[str]
) -> Meaning:
    """Convert one chunk of a column by `rule`. `codes` are the user's missing-value codes."""
    if rule.kind is Kind.EMPTY:
        return Meaning(pa.nulls(len(column)))
    if rule.kind is not Kind.NUMBERS:
        text = _to_text(column, summary.written if summary.numbers is None else None, rule, codes)
        if rule.kind is Kind.DATES:  # only ISO dates are safe to convert
            kinds = (pa.date32(), pa.timestamp("us"), pa.timestamp("us", "UTC"))
            return Meaning(_first_cast(text, kinds), is_date=True)
        return Meaning(_first_cast(text, [pa.bool_()]) if rule.kind is Kind.TRUTHS else text)
    if summary.written is None:
        if rule.mark == "." or not summary.evidence.counts["marked"]:
            return Meaning(without_nan(summary.numbers))
        summary = survey(column, codes, None, quick=False)
    assert summary.written is not None
    if error := _bad_cell_error(name, summary.written, rule.mark):
        return Meaning(_to_text(column, None, Rule(Kind.TEXT), codes), fault=error)
    values = summary.written.spread(_to_numbers(summary.written, rule.mark or "."))
    if summary.numbers is None:
        return Meaning(values)
    values = pc.coalesce(summary.numbers, values.cast(pa.float64()))
    is_exact = (pc.max(pc.abs(values)).as_py() or 0) <= EXACT
    return Meaning(_first_cast(values, [pa.int64()]) if is_exact else values)


def _to_text(
    column: Arrow, distinct_cells: Written | None, rule: Rule, codes: Collection[str]
) -> Arrow:
    """The column as trimmed text, with null for missing cells and with rare spellings replaced."""
    cells, indices = (
        distinct_cells[:2]
        if distinct_cells
        else distinct(column if is_text(column) else column.cast(pa.string()), codes)
    )
    if rule.kind is not Kind.AS_WRITTEN:
        cells = pc.if_else(among(cells, MISSING.difference(rule.kept)), None, cells)
    if rule.respelt:
        usual = pa.array(rule.respelt.values()).take(
            pc.index_in(cells, pa.array(rule.respelt.keys()))
        )
        cells = pc.coalesce(usual, cells)
    return cells.take(indices)


def _first_cast(column: Arrow, kinds: Sequence[Arrow]) -> Arrow:
    """Cast the column to the first of these types that takes it, or else return it as it is."""
    for kind in kinds:
        with contextlib.suppress(pa.ArrowInvalid):
            column[:9].cast(kind)  # a cast is slow to fail
            return column.cast(kind)
    return column


def _bad_cell_error(name: str, distinct_cells: Written, mark: str | None) -> CellError | None:
    """The error for a cell that is not a number with this decimal mark, or None if there is none."""

    def error_at(flags: Arrow, problem: str) -> CellError:
        row = distinct_cells.first_row(flags)
        return CellError(
            name,
            row,
            f"{quoted([distinct_cells.cells[distinct_cells.indices[row].as_py()]])} {problem}",
        )

    is_number = distinct_cells.fits["."] | distinct_cells.fits[","]
    is_present = flags_of(distinct_cells.cells.is_valid()) & ~among(
        distinct_cells.cells, MISSING_NUMBER
    )
    if (wrong := is_present & ~is_number).any():
        flags = f'--ignore "{name}" or --family "{name}=categorical"'
        return error_at(wrong, f"is not a number; mend or empty the cell, or pass {flags}")
    if mark is None and (marked := is_number & matching(distinct_cells.bare, "[.,]")).any():
        return error_at(marked, "may have decimals or thousands; pass --decimal . or --decimal ,")
    if (wrong := is_number & ~distinct_cells.fits[mark or "."]).any():
        return error_at(
            wrong, f'is not a number with the decimal mark "{mark}"; check it and --decimal'
        )
    return None


def _to_numbers(distinct_cells: Written, mark: str) -> Arrow:
    """Parse the distinct cells as integers if all are written so, and otherwise as floats."""
    cells = pc.if_else(distinct_cells.fits[mark], distinct_cells.bare, None)
    decoration = f"[{',' if mark == '.' else '.'}{spellings.GAPS}{spellings.SIGNS}+]"
    if matching(cells, decoration).any():
        cells = pc.replace_substring_regex(cells, decoration, "")
    cells = pc.replace_substring(pc.replace_substring(cells, mark, "."), "\u2212", "-")
    if pc.any(pc.or_(pc.ends_with(cells, ")"), pc.ends_with(cells, "-"))).as_py():
        cells = pc.replace_substring_regex(cells, r"^\((.*)\)$|^(.*)-$", r"-\1\2")
    return _first_cast(cells, [pa.int64(), pa.float64()])
