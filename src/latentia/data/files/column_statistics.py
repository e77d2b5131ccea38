"""Statistics of a column's cells, from which its type is inferred. They add over a table's chunks."""

import contextlib
import re
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from latentia.data import spellings
from latentia.data.files.cells import is_text
from latentia.data.messages import excerpt
from latentia.data.spellings import MISSING, MISSING_NUMBER
from latentia.data.types import Array, Arrow

_HEAD = 64  # cells that are tried before the whole column is
_MAX_LEVELS = 10_000  # with more distinct values, a column is no category
_MOSTLY_DISTINCT = 0.9  # with a larger share of distinct cells, a column may be names or prose
_LONG_NUMBER = 1e15  # from here a number has 16 digits, and may be a `_CODE`
_FULL_WIDTH = "^[-.,0-9\uff0b-\uff19]+$"  # a number from an East Asian keyboard
# Leading zeros, a tag such as 0E8, or more digits than a float holds.
_CODE = r"^(?:0[0-9]+(?:\.[0-9]+)?|0E[1-9][0-9]*|[0-9]{16,})$"
_NUMBER_AND_SUFFIX = re.compile(r"(.*?[0-9])\s?([^\s0-9.,]\S*)")


@dataclass
class ColumnStatistics:
    """Counts of the kinds of cell in a column. The statistics of two chunks add.

    Attributes:
        counts: The number of cells of each kind, by these keys.
            "cells": not missing. Every other kind but "absent" is among these.
            "absent": missing and spelt out, as "NA" is.
            "numbers": numbers with either decimal mark; "." and ",": numbers with that mark.
            "marked": numbers that contain a point or a comma.
            "codes": identifiers that look like numbers, such as "007".
            "dates": dates and times, estimated from a sample.
            "words": words that mean missing only among numbers, such as "none".
            "others": neither numbers nor such words.
            "declared": text that the file's format declares as text.
        examples: One example cell for some of those kinds.
        symbols: The units of measurement and currency signs beside the numbers.
        levels: How often each cell occurs, unless it is a plain number; None if they are too many.
    """

    counts: Counter[str] = field(default_factory=Counter)
    examples: dict[str, str] = field(default_factory=dict)
    symbols: frozenset[str] = frozenset()
    levels: Counter[str] | None = field(default_factory=Counter)

    def __add__(self, other: "ColumnStatistics") -> "ColumnStatistics":
        levels = None if self.levels is None or other.levels is None else self.levels + other.levels
        return ColumnStatistics(
            self.counts + other.counts,
            other.examples | self.examples,
            self.symbols | other.symbols,
            levels if levels is not None and len(levels) <= _MAX_LEVELS else None,
        )


class DistinctCells(NamedTuple):
    """A text column as its distinct cells and each row's index, so that each cell is examined once."""

    cells: Arrow  # trimmed; null if empty or a missing-value code
    indices: Arrow  # each row's position in `cells`
    stripped: Arrow  # `cells` without their common unit of measurement
    parses_with: dict[str, Array]  # by decimal mark: whether each cell is a number with that mark

    def to_rows(self, values: Arrow) -> Arrow:
        """Expand one value for each distinct cell to one for each row."""
        return values.take(self.indices)

    def first_row(self, flags: Array) -> int:
        """The first row whose distinct cell is flagged."""
        return int(pc.index(self.to_rows(pa.array(flags)), True).as_py())


class ChunkSummary(NamedTuple):
    """The statistics of one chunk of a column, with the work that its conversion can reuse."""

    statistics: ColumnStatistics
    numbers: Arrow | None  # the cells that are already parsed as numbers, if any
    distinct_cells: DistinctCells | None  # the other cells, if any


def summarize_column(
    column: Arrow, codes: Collection[str], numbers: Arrow | None, *, quick: bool = True
) -> ChunkSummary:
    """Count the kinds of cell in one chunk of a column.

    `codes` are the user's missing-value codes, and `numbers` are a workbook's numeric cells.
    `quick` allows a fast path for plain numbers, which does not count them as levels.
    """
    if not is_text(column):
        return ChunkSummary(_numeric_statistics(column), column, None)
    if numbers is not None and numbers.null_count < len(numbers):
        text_part = summarize_column(
            pc.if_else(numbers.is_valid(), None, column), codes, None, quick=False
        )
        return ChunkSummary(
            text_part.statistics + _numeric_statistics(numbers), numbers, text_part.distinct_cells
        )
    is_declared = pa.types.is_large_string(column.type)
    if quick and not is_declared and (plain := _plain_numbers(column)):
        return plain
    cells, indices = distinct(column, codes)
    frequencies = np.bincount(indices.to_numpy(), minlength=len(cells)) * to_mask(cells.is_valid())
    statistics = ColumnStatistics()

    def tally(kind: str, flags: Array) -> None:
        if (flags := flags & (frequencies > 0)).any():
            statistics.counts[kind] = int(frequencies[flags].sum())
            statistics.examples[kind] = excerpt(cells[int(flags.argmax())].as_py())

    if not is_declared:
        is_absent = among(cells, MISSING)
        tally("absent", is_absent)
        frequencies *= ~is_absent
    tally("cells", frequencies > 0)
    present = np.flatnonzero(frequencies)
    sampled = present[:: len(present) // _HEAD + 1]
    sample = dict(zip(cells.take(sampled).to_pylist(), frequencies[sampled].tolist(), strict=True))
    dates = sum(n for cell, n in sample.items() if spellings.DATE.fullmatch(cell))
    statistics.counts["dates"] = dates and statistics.counts["cells"] * dates // sum(
        sample.values()
    )
    statistics.levels = None
    if len(present) <= _MAX_LEVELS:
        pairs = zip(cells.take(present).to_pylist(), frequencies[present].tolist(), strict=True)
        statistics.levels = Counter()
        for cell, n in pairs:  # trimming may have made two cells one
            statistics.levels[cell] += n
    if is_declared:
        tally("declared", frequencies > 0)
        return ChunkSummary(statistics, None, DistinctCells(cells, indices, cells, {}))
    suffix = _common_suffix(sample)
    if len(present) > max(_MAX_LEVELS, _MOSTLY_DISTINCT * len(indices)) and not (
        suffix or any(map(spellings.is_number, sample))
    ):
        tally("others", frequencies > 0)  # names or prose, in which no pattern need be sought
        no_numbers = dict.fromkeys(".,", np.zeros(len(cells), bool))
        return ChunkSummary(statistics, None, DistinctCells(cells, indices, cells, no_numbers))
    stripped = (
        pc.replace_substring_regex(cells, rf"([0-9])\s?\Q{suffix}\E$", r"\1") if suffix else cells
    )
    parses_with = {mark: matching(stripped, spellings.number_pattern(mark)) for mark in ".,"}
    tally("words", among(cells, MISSING_NUMBER))
    is_number = parses_with["."] | parses_with[","]
    tally("others", ~is_number & ~among(cells, MISSING_NUMBER))
    if is_number.any():
        for kind, flags in {"numbers": is_number, **parses_with}.items():
            tally(kind, flags)
        tally("marked", is_number & matching(stripped, "[.,]"))
        tally("codes", matching(cells, _CODE))
        signed = stripped.filter(is_number & matching(stripped, f"[{spellings.SIGNS}]"))
        signs = [
            s
            for s in spellings.SIGNS
            if len(signed) and pc.any(pc.match_substring(signed, s)).as_py()
        ]
        statistics.symbols = frozenset(filter(None, [suffix, *signs]))
    return ChunkSummary(statistics, None, DistinctCells(cells, indices, stripped, parses_with))


def _numeric_statistics(
    numbers: Arrow, n_marked: int = 0, n_point_only: int = 0
) -> ColumnStatistics:
    """The statistics of a numeric column.

    `n_marked` cells were written with a point, of which `n_point_only` are numbers only if the
    decimal mark is a point.
    """
    n = len(numbers) - numbers.null_count
    return ColumnStatistics(
        Counter({"cells": n, "numbers": n, ".": n, ",": n - n_point_only, "marked": n_marked})
    )


def _plain_numbers(column: Arrow) -> ChunkSummary | None:
    """Summarize a column by a cast alone, or return None unless every cell is a plain number.

    This is the usual case, numbers as programs write them, and it needs no pattern matching.
    """

    def as_floats(cells: Arrow) -> Arrow | None:
        with contextlib.suppress(pa.ArrowInvalid):
            return cells.cast(pa.float64())
        return None

    def blanks_to_null(cells: Arrow) -> Arrow:
        return pc.if_else(pc.is_in(cells, pa.array(["", "NA"])), None, cells)

    head = column[: 4 * _HEAD]
    numbers = as_floats(head)
    numbers = as_floats(column) if numbers is not None and len(column) > len(head) else numbers
    if numbers is None and as_floats(blanks_to_null(head)) is not None:
        column = blanks_to_null(column)
        numbers = as_floats(column)
    if numbers is None:
        return None
    leads_with_zero = pc.and_(pc.greater_equal(column, "00"), pc.less(column, "0F"))
    if pc.any(leads_with_zero).as_py() or (pc.max(numbers).as_py() or 0) >= _LONG_NUMBER:
        return None
    counts = _count_points(column[:_HEAD], numbers[:_HEAD])
    if counts[1] > 2:  # the rest are taken to be alike
        counts = counts * (len(numbers) - numbers.null_count) // min(_HEAD, len(numbers))
    else:
        with contextlib.suppress(pa.ArrowInvalid):
            if not counts[0]:
                return ChunkSummary(_numeric_statistics(numbers), column.cast(pa.int64()), None)
        counts = _count_points(column, numbers)
    numbers = without_nan(numbers)
    return ChunkSummary(_numeric_statistics(numbers, *counts.tolist()), numbers, None)


def _count_points(cells: Arrow, numbers: Arrow) -> Array:
    """Count the cells that have a point, and those whose point cannot be a thousands separator."""
    if len(cells) <= _HEAD:
        pairs = [
            pair
            for pair in zip(cells.to_pylist(), numbers.to_pylist(), strict=True)
            if "." in (pair[0] or "")
        ]
        return np.array(
            [len(pairs), sum(cell[-4:-3] != "." or not 1 <= abs(x) < 1000 for cell, x in pairs)]
        )
    position, length, magnitude = (
        part.fill_null(-1).to_numpy(zero_copy_only=False)
        for part in (pc.find_substring(cells, "."), pc.binary_length(cells), pc.abs(numbers))
    )
    may_be_thousands = (length - position == 4) & (magnitude >= 1) & (magnitude < 1000)
    return np.array([(position >= 0).sum(), ((position >= 0) & ~may_be_thousands).sum()])


def _common_suffix(sample: dict[str, int]) -> str | None:
    """The unit of measurement, such as "mm", that follows the number in most cells, or None."""
    suffixes = Counter[str]()
    total = 0
    for cell, n in sample.items():
        total += n * (cell.casefold() not in MISSING_NUMBER)
        if (match := _NUMBER_AND_SUFFIX.fullmatch(cell)) and spellings.is_number(match[1]):
            suffixes[match[2]] += n
    suffix, count = suffixes.most_common(1)[0] if suffixes else ("", 0)
    return (
        suffix
        if spellings.MEASUREMENT_UNIT.fullmatch(suffix) and "\\" not in suffix and count > total / 2
        else None
    )


def distinct(column: Arrow, codes: Collection[str]) -> tuple[Arrow, Arrow]:
    """Return a column's distinct cells, and each row's index among them.

    The cells are trimmed, and null if they are empty or one of the missing-value `codes`.
    """
    column = pa.chunked_array(column.fill_null(""))
    if are_all_different(column):
        cells = column.combine_chunks()
        indices = [np.arange(len(column), dtype=np.int32)]
    else:
        encoded = column.dictionary_encode().chunks
        cells = encoded[-1].dictionary if encoded else pa.array([""])
        indices = [chunk.indices for chunk in encoded]
    cells = pc.utf8_trim_whitespace(cells.cast(pa.string()))
    if pa.types.is_string(column.type):
        if pc.any(pc.starts_with(cells, '"')).as_py():  # quotes after a space survive parsing
            cells = pc.utf8_trim_whitespace(pc.replace_substring_regex(cells, '^"(.*)"$', r"\1"))
        if not pc.all(pc.string_is_ascii(cells)).as_py():
            is_wide = pc.match_substring_regex(cells, _FULL_WIDTH)
            cells = pc.if_else(is_wide, pc.utf8_normalize(cells, "NFKC"), cells)
    cells = pc.if_else(pc.is_in(cells, pa.array(["", *codes])), None, cells)
    return cells, pa.chunked_array(indices, pa.int32())


def are_all_different(column: Arrow) -> bool:
    """Whether a long column's first cells are all distinct.

    Such a column is too varied for a category, and finding its repeats saves nothing.
    """
    return len(column) > 2 * _MAX_LEVELS and len(pc.unique(column[: _MAX_LEVELS + 1])) > _MAX_LEVELS


def to_mask(flags: Arrow) -> Array:
    """Convert Arrow booleans to a NumPy mask, with False for null."""
    return np.asarray(flags.fill_null(False).to_numpy(zero_copy_only=False))


def among(cells: Arrow, words: Collection[str]) -> Array:
    """A mask of the cells that are one of these lower-case words, in any letter case."""
    if len(cells) < _HEAD:
        return np.array(
            [cell is not None and cell.lower() in words for cell in cells.to_pylist()], bool
        )
    return to_mask(pc.is_in(pc.utf8_lower(cells), pa.array(sorted(words), cells.type)))


def matching(cells: Arrow, pattern: str) -> Array:
    """A mask of the cells in which a regular expression is found.

    Short columns use `re`, since Arrow compiles the pattern at each call, which a table of very
    many columns cannot afford.
    """
    if len(cells) < _HEAD:
        return np.array(
            [bool(cell and re.search(pattern, cell)) for cell in cells.to_pylist()], bool
        )
    return to_mask(pc.match_substring_regex(cells, pattern))


def without_nan(numbers: Arrow) -> Arrow:
    """Replace NaN by null."""
    if not pa.types.is_floating(numbers.type):
        return numbers
    is_nan = pc.is_nan(numbers)
    return pc.if_else(is_nan, None, numbers) if pc.any(is_nan).as_py() else numbers
