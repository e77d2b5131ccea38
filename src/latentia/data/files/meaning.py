"""What a column of text means: numbers, dates, true or false, or categories."""

import contextlib
import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from latentia.data.files import spellings
from latentia.data.files.spellings import MISSING, MISSING_NUMBER, NUMBERS
from latentia.data.names import CellError

_SAMPLE = 300  # cells, from all over a column, that decide what it is
_TYPOS = 0.1  # share of cells; with more that are not numbers, the column is text
_CODE = re.compile(r"0[0-9]+$|[0-9]{16,}$")  # leading zeros, or more digits than a float holds


class Meaning(NamedTuple):
    """`values` is the typed column, or the tidied text if there is a `fault`."""

    values: Any
    is_date: bool = False
    fault: ValueError | None = None  # why a column of numbers cannot be used as one
    note: str | None = None


def is_text(column: Any) -> bool:
    return bool(pa.types.is_string(column.type) or pa.types.is_large_string(column.type))


def sample_of(column: Any) -> list[str]:
    """Trimmed cells that are not missing, evenly spaced among those."""
    for attempt in range(2):
        rows = np.linspace(0, len(column) - 1, min(len(column), _SAMPLE)).astype(int)
        cells = [_trim(cell) for cell in column.take(rows).drop_null().to_pylist()]
        cells = [cell for cell in cells if cell.casefold() not in MISSING]
        if attempt or len(cells) > len(rows) // 4 or len(rows) == len(column):
            break
        column = column.filter(pc.invert(_is_among(_trimmed(column), MISSING)))
    return cells


def marks_shown(cells: Sequence[str]) -> Counter[str]:
    """How many cells can be read with one decimal mark only."""
    fits = ([mark for mark, pattern in NUMBERS.items() if pattern.match(cell)] for cell in cells)
    return Counter(marks[0] for marks in fits if len(marks) == 1)


def interpret(
    name: str, column: Any, sample: list[str], mark: str | None, usual: str | None
) -> Meaning:
    """`mark` is the user's decimal mark; `usual` is the file's, for a column that shows none."""
    cells = [cell for cell in sample if cell.casefold() not in MISSING_NUMBER]
    numbers = sum(map(spellings.is_number, cells))
    codes = any(map(_CODE.match, cells)) and sum(cell.isdecimal() for cell in cells) == numbers
    if not sample:
        return Meaning(pa.nulls(len(column), pa.float64()))
    if numbers > len(cells) / 2 and not codes:
        shown = marks_shown(cells).most_common(1)
        return _numbers(name, column, cells, mark or (shown[0][0] if shown else None), usual)
    text = tidy(column)
    if sum(bool(spellings.DATE.fullmatch(cell)) for cell in cells) > 0.8 * len(cells):
        for kind in (pa.date32(), pa.timestamp("us"), pa.timestamp("us", "UTC")):
            with contextlib.suppress(pa.ArrowInvalid):  # only ISO dates are safe to convert
                return Meaning(text.cast(kind), is_date=True)
        return Meaning(text, is_date=True)
    if {cell.casefold() for cell in sample} <= {"true", "false"}:
        with contextlib.suppress(pa.ArrowInvalid):
            return Meaning(text.cast(pa.bool_()))
    return Meaning(text)


def _numbers(
    name: str, column: Any, sample: list[str], mark: str | None, usual: str | None
) -> Meaning:
    if (mark or usual) == "." or not any("." in cell or "," in cell for cell in sample):
        with contextlib.suppress(pa.ArrowInvalid):  # the usual case, with no pattern to match
            holes = pc.is_in(column, pa.array(["", "NA"], column.type))
            plain = pc.if_else(holes, None, column) if pc.any(holes).as_py() else column
            if (mark or usual) == "." or not pc.any(pc.match_substring(plain, ".")).as_py():
                return Meaning(_typed(plain, sample))
    cells = _trimmed(column)
    cells = pc.if_else(_is_among(cells, MISSING_NUMBER), None, cells)
    fits = {
        m: pc.match_substring_regex(cells, spellings.number(m)) for m in ([mark] if mark else ".,")
    }
    if mark is None:
        counts = {m: pc.sum(fit).as_py() for m, fit in fits.items()}
        mark = usual if counts["."] == counts[","] else max(counts, key=counts.__getitem__)
    if (
        mark is None
        and (row := pc.index(pc.match_substring_regex(cells, "[.,]"), True).as_py()) >= 0
    ):
        problem = f'"{cells[row]}" may have decimals or thousands; pass --decimal . or --decimal ,'
        return Meaning(tidy(column), fault=CellError(name, row, problem))
    mark = mark or "."
    if (row := pc.index(fits[mark], False).as_py()) >= 0:
        share, cell = 1 - pc.mean(fits[mark]).as_py(), cells[row].as_py()
        if (
            share > _TYPOS
            and pc.sum(pc.invert(fits[mark])).as_py() > 2
            and not spellings.is_number(cell)
        ):
            note = f'Column "{name}" is read as text: {share:.0%} of its cells, such as "{cell}", are not numbers.'
            return Meaning(tidy(column), note=note)
        how = f' with the decimal mark "{mark}"' if spellings.is_number(cell) else ""
        hint = f'mend or empty the cell, or pass --ignore "{name}" or --family "{name}=categorical"'
        return Meaning(
            tidy(column), fault=CellError(name, row, f'"{cell}" is not a number{how}; {hint}')
        )
    grouping = "," if mark == "." else "."
    cells = pc.replace_substring_regex(cells, f"[{grouping}{spellings.GAPS}{spellings.UNITS}+]", "")
    cells = pc.replace_substring(pc.replace_substring(cells, mark, "."), "\u2212", "-")
    cells = pc.replace_substring_regex(cells, r"^\((.*)\)$|^(.*)-$", r"-\1\2")
    return Meaning(_typed(cells, sample_of(cells)))


def _typed(cells: Any, sample: list[str]) -> Any:
    """Integers if all are written so, and otherwise floats with NaN as null."""
    numbers = cells.cast(pa.float64())  # first, because the cast to integers also takes "0x1F"
    if all(cell.lstrip("-").isdecimal() for cell in sample):
        with contextlib.suppress(pa.ArrowInvalid):
            return cells.cast(pa.int64())
    holes = pc.is_nan(numbers)
    return pc.if_else(holes, None, numbers) if pc.any(holes).as_py() else numbers


def _trim(cell: str) -> str:
    cell = cell.strip()
    return cell[1:-1].strip() if len(cell) > 1 and cell[0] == cell[-1] == '"' else cell


def _trimmed(column: Any) -> Any:
    """Quotes are still on a cell if a blank stood before them."""
    cells = pc.utf8_trim_whitespace(column)
    if pc.any(pc.starts_with(cells, '"')).as_py():
        cells = pc.utf8_trim_whitespace(pc.replace_substring_regex(cells, '^"(.*)"$', r"\1"))
    return cells


def _is_among(cells: Any, spellings: frozenset[str]) -> Any:
    return pc.is_in(pc.utf8_lower(cells), pa.array(sorted(spellings), cells.type))


def folded(text: str) -> str:
    """What is left of a name or a level once case, spacing and Unicode form are set aside."""
    return unicodedata.normalize("NFC", " ".join(text.split())).casefold()


def tidy(column: Any) -> Any:
    """Trimmed text with missing values as null, and each level in its commonest spelling."""
    cells = _trimmed(column)
    cells = pc.if_else(_is_among(cells, MISSING), None, cells)
    counts = pc.value_counts(cells.drop_null())
    if len(counts) > 100_000:  # not categories
        return cells
    values, best = counts.field("values"), dict[str, str]()
    written = values.to_pylist()
    for _, value in sorted(
        zip((-counts.field("counts").to_numpy()).tolist(), written, strict=True)
    ):
        best.setdefault(folded(value), value)
    if len(best) == len(written):
        return cells
    return pa.array([best[folded(value)] for value in written], cells.type).take(
        pc.index_in(cells, values)
    )
