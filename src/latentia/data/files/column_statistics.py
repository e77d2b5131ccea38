"""What a column's cells show of its meaning, as counts that add over the chunks of a table."""

import contextlib
import re
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from latentia.data.files import spellings
from latentia.data.files.cells import is_text
from latentia.data.files.spellings import MISSING, MISSING_NUMBER
from latentia.data.messages import excerpt
from latentia.data.types import Array, Arrow

_HEAD = 64  # cells that are tried before the whole column is
_LEVELS = 10_000  # with more distinct values, a column is no category
_FULL_WIDTH = "^[-.,0-9\uff0b-\uff19]+$"  # a number from an East Asian keyboard
# Leading zeros, a tag such as 0E8, or more digits than a float holds.
_CODE = r"^(?:0[0-9]+(?:\.[0-9]+)?|0E[1-9][0-9]*|[0-9]{16,})$"
_AMOUNT = re.compile(r"(.*?[0-9])\s?([^\s0-9.,]\S*)")


@dataclass
class Evidence:
    """
    Attributes:
        counts: Of the `cells` that are not missing: `numbers`; those that are so with the decimal
            mark `.` and with `,`; those that are `marked` with either; `codes`; `dates`; `words` for
            no answer; and text that is `declared`. Besides, `absent` cells that are spelt out.
        examples: A cell of some of those kinds.
        symbols: The units and currencies beside the numbers.
        levels: How often each cell occurs, unless it is a plain number; None if they are too many.
    """

    counts: Counter[str] = field(default_factory=Counter)
    examples: dict[str, str] = field(default_factory=dict)
    symbols: frozenset[str] = frozenset()
    levels: Counter[str] | None = field(default_factory=Counter)

    def __add__(self, other: "Evidence") -> "Evidence":
        levels = None if self.levels is None or other.levels is None else self.levels + other.levels
        return Evidence(
            self.counts + other.counts,
            other.examples | self.examples,
            self.symbols | other.symbols,
            levels if levels is not None and len(levels) <= _LEVELS else None,
        )


class Written(NamedTuple):
    """A column of text by its distinct cells, so that each is looked at once."""

    cells: Arrow  # trimmed; null if empty, or a code for no answer
    indices: Arrow  # of each row's cell
    bare: Arrow  # without their common unit
    fits: dict[str, Array]  # whether each is a number, by decimal mark

    def spread(self, values: Arrow) -> Arrow:
        return values.take(self.indices)

    def first_row(self, flags: Array) -> int:
        return int(pc.index(self.spread(pa.array(flags)), True).as_py())


class Survey(NamedTuple):
    """One chunk of a column."""

    evidence: Evidence
    numbers: Arrow | None  # the cells that need no verdict to be numbers, or nothing
    written: Written | None  # the other cells, or nothing


def survey(
    column: Arrow, codes: Collection[str], numbers: Arrow | None, *, quick: bool = True
) -> Survey:
    """`numbers` are a workbook's numeric cells. `quick` allows plain numbers to go uncounted as levels."""
    if not is_text(column):
        return Survey(_of_numbers(column), column, None)
    if numbers is not None and numbers.null_count < len(numbers):
        found = survey(pc.if_else(numbers.is_valid(), None, column), codes, None, quick=False)
        return Survey(found.evidence + _of_numbers(numbers), numbers, found.written)
    is_declared = pa.types.is_large_string(column.type)
    if quick and not is_declared and (plain := _plain_numbers(column)):
        return plain
    cells, indices = distinct(column, codes)
    times = np.bincount(indices.to_numpy(), minlength=len(cells)) * flags_of(cells.is_valid())
    evidence = Evidence()

    def tally(kind: str, flags: Array) -> None:
        if (flags := flags & (times > 0)).any():
            evidence.counts[kind] = int(times[flags].sum())
            evidence.examples[kind] = excerpt(cells[int(flags.argmax())].as_py())

    if not is_declared:
        tally("absent", is_absent := among(cells, MISSING))
        times *= ~is_absent
    tally("cells", times > 0)
    present = np.flatnonzero(times)
    chosen = present[:: len(present) // _HEAD + 1]
    sample = dict(zip(cells.take(chosen).to_pylist(), times[chosen].tolist(), strict=True))
    dates = sum(n for cell, n in sample.items() if spellings.DATE.fullmatch(cell))
    evidence.counts["dates"] = dates and evidence.counts["cells"] * dates // sum(sample.values())
    evidence.levels = None
    if len(present) <= _LEVELS:
        pairs = zip(cells.take(present).to_pylist(), times[present].tolist(), strict=True)
        evidence.levels = Counter()
        for cell, n in pairs:  # trimming may have made two cells one
            evidence.levels[cell] += n
    if is_declared:
        tally("declared", times > 0)
        return Survey(evidence, None, Written(cells, indices, cells, {}))
    unit = _unit_of(sample)
    if len(present) > max(_LEVELS, 0.9 * len(indices)) and not (
        unit or any(map(spellings.is_number, sample))
    ):
        tally("others", times > 0)  # names or prose, in which no pattern need be sought
        nowhere = dict.fromkeys(".,", np.zeros(len(cells), bool))
        return Survey(evidence, None, Written(cells, indices, cells, nowhere))
    bare = pc.replace_substring_regex(cells, rf"([0-9])\s?\Q{unit}\E$", r"\1") if unit else cells
    fits = {mark: matching(bare, spellings.number(mark)) for mark in ".,"}
    tally("words", among(cells, MISSING_NUMBER))
    tally("others", ~(is_number := fits["."] | fits[","]) & ~among(cells, MISSING_NUMBER))
    if is_number.any():
        for kind, flags in {"numbers": is_number, **fits}.items():
            tally(kind, flags)
        tally("marked", is_number & matching(bare, "[.,]"))
        tally("codes", matching(cells, _CODE))
        signed = bare.filter(is_number & matching(bare, f"[{spellings.SIGNS}]"))
        signs = [
            s
            for s in spellings.SIGNS
            if len(signed) and pc.any(pc.match_substring(signed, s)).as_py()
        ]
        evidence.symbols = frozenset(filter(None, [unit, *signs]))
    return Survey(evidence, None, Written(cells, indices, bare, fits))


def _of_numbers(numbers: Arrow, marked: int = 0, pointed: int = 0) -> Evidence:
    """`pointed` cells are numbers only if the decimal mark is a point."""
    n = len(numbers) - numbers.null_count
    return Evidence(Counter({"cells": n, "numbers": n, ".": n, ",": n - pointed, "marked": marked}))


def _plain_numbers(column: Arrow) -> Survey | None:
    """The usual case, with no pattern to match: every cell is a number as programs write them."""

    def as_floats(cells: Arrow) -> Arrow | None:
        with contextlib.suppress(pa.ArrowInvalid):
            return cells.cast(pa.float64())
        return None

    def emptied(cells: Arrow) -> Arrow:
        return pc.if_else(pc.is_in(cells, pa.array(["", "NA"])), None, cells)

    head = column[: 4 * _HEAD]
    numbers = as_floats(head)
    numbers = as_floats(column) if numbers is not None and len(column) > len(head) else numbers
    if numbers is None and as_floats(emptied(head)) is not None:
        numbers = as_floats(column := emptied(column))
    if numbers is None:
        return None
    leads_with_zero = pc.and_(pc.greater_equal(column, "00"), pc.less(column, "0F"))
    if pc.any(leads_with_zero).as_py() or (pc.max(numbers).as_py() or 0) >= 1e15:
        return None
    counts = _points(column[:_HEAD], numbers[:_HEAD])
    if counts[1] > 2:  # the rest are taken to be alike
        counts = counts * (len(numbers) - numbers.null_count) // min(_HEAD, len(numbers))
    else:
        with contextlib.suppress(pa.ArrowInvalid):
            if not counts[0]:
                return Survey(_of_numbers(numbers), column.cast(pa.int64()), None)
        counts = _points(column, numbers)
    numbers = without_nan(numbers)
    return Survey(_of_numbers(numbers, *counts.tolist()), numbers, None)


def _points(cells: Arrow, numbers: Arrow) -> Array:
    """How many cells have a point, and how many have one that cannot stand between thousands."""
    if len(cells) <= _HEAD:
        pairs = [
            pair
            for pair in zip(cells.to_pylist(), numbers.to_pylist(), strict=True)
            if "." in (pair[0] or "")
        ]
        return np.array(
            [len(pairs), sum(cell[-4:-3] != "." or not 1 <= abs(x) < 1000 for cell, x in pairs)]
        )
    at, length, size = (
        part.fill_null(-1).to_numpy(zero_copy_only=False)
        for part in (pc.find_substring(cells, "."), pc.binary_length(cells), pc.abs(numbers))
    )
    may_group = (length - at == 4) & (size >= 1) & (size < 1000)
    return np.array([(at >= 0).sum(), ((at >= 0) & ~may_group).sum()])


def _unit_of(sample: dict[str, int]) -> str | None:
    """The unit, such as "mm", that follows the number in most cells."""
    units = Counter[str]()
    total = 0
    for cell, n in sample.items():
        total += n * (cell.casefold() not in MISSING_NUMBER)
        if (parts := _AMOUNT.fullmatch(cell)) and spellings.is_number(parts[1]):
            units[parts[2]] += n
    unit, count = units.most_common(1)[0] if units else ("", 0)
    return (
        unit if spellings.UNIT.fullmatch(unit) and "\\" not in unit and count > total / 2 else None
    )


def distinct(column: Arrow, codes: Collection[str]) -> tuple[Arrow, Arrow]:
    """The distinct cells, trimmed, with null for an empty one or a code; and each row's among them."""
    column = pa.chunked_array(column.fill_null(""))
    if are_all_different(column):
        cells = column.combine_chunks()
        indices = [np.arange(len(column), dtype=np.int32)]
    else:
        coded = column.dictionary_encode().chunks
        cells = coded[-1].dictionary if coded else pa.array([""])
        indices = [chunk.indices for chunk in coded]
    cells = pc.utf8_trim_whitespace(cells.cast(pa.string()))
    if pa.types.is_string(column.type):
        if pc.any(pc.starts_with(cells, '"')).as_py():  # they stay if a blank stood before them
            cells = pc.utf8_trim_whitespace(pc.replace_substring_regex(cells, '^"(.*)"$', r"\1"))
        if not pc.all(pc.string_is_ascii(cells)).as_py():
            is_wide = pc.match_substring_regex(cells, _FULL_WIDTH)
            cells = pc.if_else(is_wide, pc.utf8_normalize(cells, "NFKC"), cells)
    cells = pc.if_else(pc.is_in(cells, pa.array(["", *codes])), None, cells)
    return cells, pa.chunked_array(indices, pa.int32())


def are_all_different(column: Arrow) -> bool:
    """By its first cells. Then it is too varied for a category, and finding its repeats saves nothing."""
    return len(column) > 2 * _LEVELS and len(pc.unique(column[: _LEVELS + 1])) > _LEVELS


def flags_of(flags: Arrow) -> Array:
    return np.asarray(flags.fill_null(False).to_numpy(zero_copy_only=False))


def among(cells: Arrow, words: Collection[str]) -> Array:
    """In any letter case."""
    if len(cells) < _HEAD:
        return np.array(
            [cell is not None and cell.lower() in words for cell in cells.to_pylist()], bool
        )
    return flags_of(pc.is_in(pc.utf8_lower(cells), pa.array(sorted(words), cells.type)))


def matching(cells: Arrow, pattern: str) -> Array:
    """Arrow compiles a pattern at each call, which a table of very many columns cannot afford."""
    if len(cells) < _HEAD:
        return np.array(
            [bool(cell and re.search(pattern, cell)) for cell in cells.to_pylist()], bool
        )
    return flags_of(pc.match_substring_regex(cells, pattern))


def without_nan(numbers: Arrow) -> Arrow:
    if pa.types.is_floating(numbers.type) and pc.any(missing := pc.is_nan(numbers)).as_py():
        return pc.if_else(missing, None, numbers)
    return numbers
