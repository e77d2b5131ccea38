"""A column's values, from its cells and the verdict on them."""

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
    """`values` is the typed column, or the trimmed text if there is a `fault`."""

    values: Arrow
    is_date: bool = False
    fault: CellError | None = None  # why a column of numbers cannot be used as one
    notes: tuple[str, ...] = ()
    why_text: str | None = None  # although it has many numbers
    warning: str | None = None
    order: tuple[str, ...] = ()  # of the levels, if the file declares one

    @property
    def typed(self) -> Arrow:
        """The values, with their order if they have one."""
        if not self.order:
            return self.values
        levels = pa.array(self.order)
        codes = pa.chunked_array(pc.index_in(self.values, levels)).chunks
        chunks = [pa.DictionaryArray.from_arrays(chunk, levels, ordered=True) for chunk in codes]
        return pa.chunked_array(chunks, pa.dictionary(pa.int32(), pa.string(), ordered=True))


def meaning_of_all(parts: Sequence[Meaning]) -> Meaning:
    """Of a column's chunks. The last has the notes on all of them."""
    above = np.cumsum([0, *(len(part.values) for part in parts)])
    faults = (
        CellError(fault.column, int(first) + fault.row, fault.problem)
        for first, part in zip(above, parts, strict=False)
        if (fault := part.fault)
    )
    is_ordered = all(part.order or part.values.null_count == len(part.values) for part in parts)
    return parts[-1]._replace(
        values=joined([part.values for part in parts]),
        is_date=any(part.is_date for part in parts),
        fault=next(faults, None),
        order=tuple(dict.fromkeys(level for part in parts for level in part.order if is_ordered)),
    )


def convert(name: str, column: Arrow, found: Survey, rule: Rule, codes: Collection[str]) -> Meaning:
    if rule.kind is Kind.EMPTY:
        return Meaning(pa.nulls(len(column)))
    if rule.kind is not Kind.NUMBERS:
        text = _text(column, found.written if found.numbers is None else None, rule, codes)
        if rule.kind is Kind.DATES:  # only ISO dates are safe to convert
            kinds = (pa.date32(), pa.timestamp("us"), pa.timestamp("us", "UTC"))
            return Meaning(_first_cast(text, kinds), is_date=True)
        return Meaning(_first_cast(text, [pa.bool_()]) if rule.kind is Kind.TRUTHS else text)
    if found.written is None:
        if rule.mark == "." or not found.evidence.counts["marked"]:
            return Meaning(without_nan(found.numbers))
        found = survey(column, codes, None, quick=False)
    assert found.written is not None
    if fault := _fault(name, found.written, rule.mark):
        return Meaning(_text(column, None, Rule(Kind.TEXT), codes), fault=fault)
    values = found.written.spread(_numbers(found.written, rule.mark or "."))
    if found.numbers is None:
        return Meaning(values)
    values = pc.coalesce(found.numbers, values.cast(pa.float64()))
    is_exact = (pc.max(pc.abs(values)).as_py() or 0) <= EXACT
    return Meaning(_first_cast(values, [pa.int64()] * is_exact))


def _text(column: Arrow, written: Written | None, rule: Rule, codes: Collection[str]) -> Arrow:
    cells, indices = (
        written[:2]
        if written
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
    for kind in kinds:
        with contextlib.suppress(pa.ArrowInvalid):
            column[:9].cast(kind)  # a cast is slow to fail
            return column.cast(kind)
    return column


def _fault(name: str, written: Written, mark: str | None) -> CellError | None:
    def at(flags: Arrow, problem: str) -> CellError:
        row = written.first_row(flags)
        return CellError(
            name, row, f"{quoted([written.cells[written.indices[row].as_py()]])} {problem}"
        )

    is_number = written.fits["."] | written.fits[","]
    is_present = flags_of(written.cells.is_valid()) & ~among(written.cells, MISSING_NUMBER)
    if (wrong := is_present & ~is_number).any():
        flags = f'--ignore "{name}" or --family "{name}=categorical"'
        return at(wrong, f"is not a number; mend or empty the cell, or pass {flags}")
    if mark is None and (marked := is_number & matching(written.bare, "[.,]")).any():
        return at(marked, "may have decimals or thousands; pass --decimal . or --decimal ,")
    if (wrong := is_number & ~written.fits[mark or "."]).any():
        return at(wrong, f'is not a number with the decimal mark "{mark}"; check it and --decimal')
    return None


def _numbers(written: Written, mark: str) -> Arrow:
    """Integers if all are written so, and otherwise floats."""
    cells = pc.if_else(written.fits[mark], written.bare, None)
    noise = f"[{',' if mark == '.' else '.'}{spellings.GAPS}{spellings.SIGNS}+]"
    if matching(cells, noise).any():
        cells = pc.replace_substring_regex(cells, noise, "")
    cells = pc.replace_substring(pc.replace_substring(cells, mark, "."), "\u2212", "-")
    if pc.any(pc.or_(pc.ends_with(cells, ")"), pc.ends_with(cells, "-"))).as_py():
        cells = pc.replace_substring_regex(cells, r"^\((.*)\)$|^(.*)-$", r"-\1\2")
    return _first_cast(cells, [pa.int64(), pa.float64()])
