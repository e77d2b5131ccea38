"""Converts a column's cells to values, by the rule that type inference chose."""

import contextlib
from collections import ChainMap
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from latentia.data import spellings
from latentia.data.files.cells import MAX_EXACT_INTEGER, concat_pieces, is_text
from latentia.data.files.column_statistics import (
    ChunkSummary,
    DistinctCells,
    among,
    distinct,
    matching,
    summarize_column,
    to_mask,
    without_nan,
)
from latentia.data.files.type_inference import ColumnType, ConversionRule
from latentia.data.messages import CellError, quoted
from latentia.data.scales import scale_of
from latentia.data.spellings import MISSING, MISSING_NUMBER
from latentia.data.types import Arrow


class ConvertedColumn(NamedTuple):
    """A column after conversion. `values` is typed, or is the trimmed text if there is an `error`."""

    values: Arrow
    is_date: bool = False
    error: CellError | None = None  # why a column of numbers cannot be used as one
    notes: tuple[str, ...] = ()
    why_text: str | None = None  # why it is read as text although it has many numbers
    warning: str | None = None  # about numbers that may be missing-value codes
    order: tuple[str, ...] = ()  # the order of the levels, if the file declares one
    codes: Mapping[str, float] = {}  # the number that the file has for each level, if any
    doubt: str | None = None  # why those codes have no order

    @property
    def typed(self) -> Arrow:
        """The values, as ordered categories if the file declares an order of the levels."""
        if not self.order:
            return self.values
        levels = pa.array(self.order)
        codes = pa.chunked_array(pc.index_in(self.values, levels)).chunks
        chunks = [pa.DictionaryArray.from_arrays(chunk, levels, ordered=True) for chunk in codes]
        return pa.chunked_array(chunks, pa.dictionary(pa.int32(), pa.string(), ordered=True))

    @property
    def numbers(self) -> Arrow:
        """The values, with ordered levels as their codes, or else as their ranks from 1."""
        if not self.order:
            return self.values
        numbers = pa.array(scale_of(self.order, self.codes).values(), pa.float64())
        return numbers.take(pc.index_in(self.values, pa.array(self.order)))


def concat_converted(chunks: Sequence[ConvertedColumn]) -> ConvertedColumn:
    """Concatenate the chunks of a converted column. The last chunk's notes cover all of them."""
    offsets = np.cumsum([0, *(len(chunk.values) for chunk in chunks)])
    errors = (
        CellError(error.column, int(offset) + error.row, error.problem)
        for offset, chunk in zip(offsets, chunks, strict=False)
        if (error := chunk.error)
    )
    is_ordered = all(
        chunk.order or chunk.values.null_count == len(chunk.values) for chunk in chunks
    )
    # If two files code one label differently, the first file's code stands for it.
    codes = dict(ChainMap(*(dict(chunk.codes) for chunk in chunks)))
    order = list(dict.fromkeys(level for chunk in chunks for level in chunk.order if is_ordered))
    return chunks[-1]._replace(
        codes=codes,
        doubt=next(filter(None, (chunk.doubt for chunk in chunks)), None),
        values=concat_pieces([chunk.values for chunk in chunks]),
        is_date=any(chunk.is_date for chunk in chunks),
        error=next(errors, None),
        order=tuple(sorted(order, key=codes.__getitem__) if codes.keys() >= {*order} else order),
    )


def convert(
    name: str, column: Arrow, summary: ChunkSummary, rule: ConversionRule, codes: Collection[str]
) -> ConvertedColumn:
    """Convert one chunk of a column by `rule`. `codes` are the user's missing-value codes."""
    if rule.kind is ColumnType.EMPTY:
        return ConvertedColumn(pa.nulls(len(column)))
    if rule.kind is not ColumnType.NUMBERS:
        text = _to_text(
            column, summary.distinct_cells if summary.numbers is None else None, rule, codes
        )
        if rule.kind is ColumnType.DATES:  # only ISO dates are safe to convert
            kinds = (pa.date32(), pa.timestamp("us"), pa.timestamp("us", "UTC"))
            return ConvertedColumn(_first_cast(text, kinds), is_date=True)
        return ConvertedColumn(
            _first_cast(text, [pa.bool_()]) if rule.kind is ColumnType.BOOLEANS else text
        )
    if summary.distinct_cells is None:
        if rule.mark == "." or not summary.statistics.counts["marked"]:
            return ConvertedColumn(without_nan(summary.numbers))
        summary = summarize_column(column, codes, None, quick=False)
    assert summary.distinct_cells is not None
    if error := _bad_cell_error(name, summary.distinct_cells, rule.mark):
        return ConvertedColumn(
            _to_text(column, None, ConversionRule(ColumnType.TEXT), codes), error=error
        )
    values = summary.distinct_cells.to_rows(_to_numbers(summary.distinct_cells, rule.mark or "."))
    if summary.numbers is None:
        return ConvertedColumn(values)
    values = pc.coalesce(summary.numbers, values.cast(pa.float64()))
    is_exact = (pc.max(pc.abs(values)).as_py() or 0) <= MAX_EXACT_INTEGER
    return ConvertedColumn(_first_cast(values, [pa.int64()]) if is_exact else values)


def _to_text(
    column: Arrow,
    distinct_cells: DistinctCells | None,
    rule: ConversionRule,
    codes: Collection[str],
) -> Arrow:
    """The column as trimmed text, with null for missing cells and with rare spellings replaced."""
    cells, indices = (
        distinct_cells[:2]
        if distinct_cells
        else distinct(column if is_text(column) else column.cast(pa.string()), codes)
    )
    if rule.kind is not ColumnType.AS_WRITTEN:
        cells = pc.if_else(among(cells, MISSING.difference(rule.kept)), None, cells)
    if rule.replacements:
        usual = pa.array(rule.replacements.values()).take(
            pc.index_in(cells, pa.array(rule.replacements.keys()))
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


def _bad_cell_error(name: str, distinct_cells: DistinctCells, mark: str | None) -> CellError | None:
    """The error for a cell that is not a number with this decimal mark, or None if there is none."""

    def error_at(flags: Arrow, problem: str) -> CellError:
        row = distinct_cells.first_row(flags)
        return CellError(
            name,
            row,
            f"{quoted([distinct_cells.cells[distinct_cells.indices[row].as_py()]])} {problem}",
        )

    is_number = distinct_cells.parses_with["."] | distinct_cells.parses_with[","]
    is_present = to_mask(distinct_cells.cells.is_valid()) & ~among(
        distinct_cells.cells, MISSING_NUMBER
    )
    if (wrong := is_present & ~is_number).any():
        flags = f'--ignore "{name}" or --family "{name}=categorical"'
        return error_at(wrong, f"is not a number; mend or empty the cell, or pass {flags}")
    if mark is None and (marked := is_number & matching(distinct_cells.stripped, "[.,]")).any():
        return error_at(marked, "may have decimals or thousands; pass --decimal . or --decimal ,")
    if (wrong := is_number & ~distinct_cells.parses_with[mark or "."]).any():
        return error_at(
            wrong, f'is not a number with the decimal mark "{mark}"; check it and --decimal'
        )
    return None


def _to_numbers(distinct_cells: DistinctCells, mark: str) -> Arrow:
    """Parse the distinct cells as integers if all are written so, and otherwise as floats."""
    cells = pc.if_else(distinct_cells.parses_with[mark], distinct_cells.stripped, None)
    decoration = f"[{',' if mark == '.' else '.'}{spellings.GAPS}{spellings.SIGNS}+]"
    if matching(cells, decoration).any():
        cells = pc.replace_substring_regex(cells, decoration, "")
    cells = pc.replace_substring(pc.replace_substring(cells, mark, "."), "\u2212", "-")
    if pc.any(pc.or_(pc.ends_with(cells, ")"), pc.ends_with(cells, "-"))).as_py():
        cells = pc.replace_substring_regex(cells, r"^\((.*)\)$|^(.*)-$", r"-\1\2")
    return _first_cast(cells, [pa.int64(), pa.float64()])
