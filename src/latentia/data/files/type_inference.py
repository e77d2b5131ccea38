"""Infers a column's type from the statistics of its cells: numbers, dates, booleans or text."""

import itertools
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from enum import Enum, auto
from typing import NamedTuple

from latentia.data.files.column_statistics import ColumnStatistics
from latentia.data.messages import normalized_name, quoted
from latentia.data.spellings import MISSING_NUMBER, is_number

MIN_DATE_SHARE = 0.8  # a column is dates if more than this share of its cells are
_RARE = 0.1  # a rare share of a column's cells, or of the usual spelling's count
_MAX_BOXES = 20  # the most boxes that one survey question is taken to offer
_BOX_LIST = re.compile(r"[1-9][0-9]?(?:, ?[1-9][0-9]?)*")
_RANGE = re.compile(
    r"(?:[<>]=?|[\u2264\u2265]) ?\d+|\d+ ?(?:\+|[-\u2013] ?\d+|or (?:more|less|fewer))", re.I
)
_WHOLE_NUMBER = re.compile(r"-?(?:0|[1-9][0-9]{0,14})(?:[.,]00?)?")


class ColumnType(Enum):
    """The types that a column of text can be read as."""

    EMPTY = auto()
    NUMBERS = auto()
    DATES = auto()
    BOOLEANS = auto()
    TEXT = auto()
    AS_WRITTEN = auto()  # text in which only an empty cell is missing


class ConversionRule(NamedTuple):
    """How to convert a column's cells to values."""

    kind: ColumnType
    mark: str | None = "."  # the decimal mark; None if it is in doubt
    replacements: Mapping[str, str] = {}  # the usual spelling for each rare one
    kept: tuple[str, ...] = ()  # levels that would otherwise be missing


class InferredType(NamedTuple):
    """A column's inferred type: the rule that converts it, and what to tell the user."""

    rule: ConversionRule
    notes: tuple[str, ...] = ()  # each follows the column's name
    why_text: str | None = None  # why it is read as text although it has many numbers


def infer_decimal_mark(columns: Iterable[ColumnStatistics], separator: str | None) -> str | None:
    """Infer the file's decimal mark, for the columns that show none. None means it is in doubt."""
    shown = set()
    has_commas = False
    for statistics in columns:
        counts = statistics.counts
        mark = _column_mark(statistics)
        if _are_numbers(statistics) and not _are_codes(statistics) and not _box_lists(statistics):
            has_commas = has_commas or "," in statistics.examples.get("marked", "")
            if mark and _are_many(abs(counts["."] - counts[","]), counts["numbers"], least=1):
                shown.add(mark)
    if shown:
        return shown.pop() if len(shown) == 1 else None
    return None if separator == ";" or (has_commas and separator != ",") else "."


def infer_type(
    statistics: ColumnStatistics, decimal: str | None, file_mark: str | None
) -> InferredType:
    """Infer a column's type. `decimal` is the user's decimal mark, and `file_mark` the file's."""
    counts, examples = statistics.counts, statistics.examples
    if not counts["cells"]:
        return InferredType(ConversionRule(ColumnType.EMPTY))
    is_dated = counts["dates"] > MIN_DATE_SHARE * (counts["cells"] - counts["words"])
    if counts["declared"]:
        return _infer_text(statistics, ColumnType.AS_WRITTEN)
    if _are_ticked_boxes(statistics, decimal, file_mark):
        example = _box_lists(statistics)[0]
        note = (
            f'is read as lists of ticked boxes, such as "{example}"; --decimal , makes it numbers.'
        )
        return InferredType(ConversionRule(ColumnType.TEXT), (note,))
    if not _are_numbers(statistics):
        if {level.casefold() for level in statistics.levels or [""]} <= {
            "true",
            "false",
        } and not counts["numbers"]:
            return InferredType(ConversionRule(ColumnType.BOOLEANS))
        return (
            InferredType(ConversionRule(ColumnType.DATES))
            if is_dated
            else _infer_text(statistics, ColumnType.TEXT)
        )
    if _are_codes(statistics):
        note = f'is read as text: it has codes such as "{examples["codes"]}".'
        return InferredType(
            ConversionRule(ColumnType.TEXT),
            () if counts["codes"] > _RARE * counts["cells"] else (note,),
        )
    others = [level for level in statistics.levels or () if not is_number(level)]
    if (
        counts["others"]
        and len(statistics.levels or ()) <= _MAX_BOXES
        and others
        and all(_RANGE.fullmatch(level) or level.lower() in MISSING_NUMBER for level in others)
    ):
        return _infer_text(statistics, ColumnType.TEXT)
    why = None
    n = counts["others"] + counts["numbers"]
    if counts["others"] > max(2, _RARE * n):
        why = f'{counts["others"] / n:.0%} of its cells, such as "{examples["others"]}", are not numbers'
    elif len(statistics.symbols) > 1:
        why = f"it has amounts in {quoted(sorted(statistics.symbols))}, which are not one number"
    if why:
        as_text = _infer_text(statistics, ColumnType.TEXT)
        return InferredType(as_text.rule, (f"is read as text: {why}.", *as_text.notes), why)
    return _infer_numbers(statistics, decimal, file_mark)


def infer_category_type(statistics: ColumnStatistics) -> InferredType:
    """Infer the type of a column that the user declared a category: whole numbers, or else text."""
    if (
        statistics.levels is not None
        and all(map(_WHOLE_NUMBER.fullmatch, statistics.levels))
        and not statistics.counts["declared"]
    ):
        return InferredType(ConversionRule(ColumnType.NUMBERS, _column_mark(statistics) or "."))
    word = statistics.examples.get("absent")
    notes = (f'has "{word}" as a level; --missing "{word}" makes it missing.',) if word else ()
    return InferredType(ConversionRule(ColumnType.AS_WRITTEN), notes)


def _are_many(count: int, total: int, least: int) -> bool:
    """Whether `count` of `total` cells are too many to be typos."""
    return count > 2 or (count >= least and count > _RARE * total)


def _are_numbers(statistics: ColumnStatistics) -> bool:
    return (
        statistics.counts["numbers"] > statistics.counts["others"]
        and not statistics.counts["declared"]
    )


def _are_codes(statistics: ColumnStatistics) -> bool:
    """Whether the cells are identifiers that only look like numbers, such as "007"."""
    counts = statistics.counts
    return bool(counts["codes"]) and (
        not counts["marked"] or _are_many(counts["codes"], counts["numbers"], 1)
    )


def _column_mark(statistics: ColumnStatistics) -> str | None:
    """The decimal mark under which more of this column's cells are numbers, or None for a tie."""
    lead = statistics.counts["."] - statistics.counts[","]
    return "." if lead > 0 else "," if lead < 0 else None


def _box_lists(statistics: ColumnStatistics) -> list[str]:
    """The cells with commas, if every cell may be a list of ticked boxes, such as "1,3"."""
    levels = statistics.levels or Counter()
    if not all(map(_BOX_LIST.fullmatch, levels)):
        return []
    lists = {cell: [int(box) for box in cell.split(",")] for cell in levels if "," in cell}
    are_increasing = all(
        a < b <= _MAX_BOXES for boxes in lists.values() for a, b in itertools.pairwise(boxes)
    )
    return (
        list(lists) if are_increasing and len({boxes[-1] for boxes in lists.values()}) > 1 else []
    )


def _are_ticked_boxes(
    statistics: ColumnStatistics, decimal: str | None, file_mark: str | None
) -> bool:
    """Whether cells such as "1,3" are lists of ticked boxes, and not numbers with a decimal comma.

    If the file may have decimal commas, the lists must repeat, and most of their last boxes must
    also be ticked first in some cell.
    """
    if not (lists := _box_lists(statistics)) or decimal == "," or statistics.levels is None:
        return False
    if file_mark == "." or statistics.counts["others"]:
        return True
    firsts, lasts = (
        {cell.split(",")[i] for cell in cells} for i, cells in ((0, statistics.levels), (-1, lists))
    )
    repeat = sum(statistics.levels[cell] for cell in lists) >= 2 * len(lists)
    return repeat and len(lasts & firsts) > len(lasts) / 2


def _infer_numbers(
    statistics: ColumnStatistics, decimal: str | None, file_mark: str | None
) -> InferredType:
    """The rule and the notes for a column of numbers."""
    counts = statistics.counts
    column_mark = decimal or _column_mark(statistics)
    notes = []
    mark = (column_mark or file_mark) if counts["marked"] else "."
    if mark == "," and not column_mark and "," not in statistics.examples.get("marked", ""):
        notes.append(
            "has points between thousands, since other columns have decimal commas; --decimal says otherwise."
        )
    if statistics.symbols:
        notes.append(f"is read without its {quoted(statistics.symbols)}.")
    if counts["words"]:
        notes.append(
            f'has words among its numbers, such as "{statistics.examples["words"]}", '
            "which are read as missing."
        )
    return InferredType(ConversionRule(ColumnType.NUMBERS, mark), tuple(notes))


def _infer_text(statistics: ColumnStatistics, kind: ColumnType) -> InferredType:
    """The rule and the notes for a column of text."""
    levels = statistics.levels or Counter()
    notes = []
    replacements, separate = respellings(levels)
    if visible := [(a, b) for a, b in replacements.items() if _as_seen(a) != _as_seen(b)]:
        pairs = ", ".join(f"{quoted([rare])} as {quoted([usual])}" for rare, usual in visible[:3])
        more = f", and {len(visible) - 3} more" if len(visible) > 3 else ""
        notes.append(f"has other spellings, which are read as the usual ones: {pairs}{more}.")
    if separate:
        notes.append(
            f"has {quoted(separate[0])} as separate levels, since they are common, and may be codes."
        )
    if statistics.examples.get("absent") == "NA" and all(
        re.fullmatch("[A-Z]{2}", level) for level in levels or [""]
    ):
        notes.append(
            'has "NA", which is read as missing. If it is a level, declare the column with text= or --family.'
        )
    return InferredType(
        ConversionRule(kind, replacements=replacements, kept=("-",) if "+" in levels else ()),
        tuple(notes),
    )


def _as_seen(text: str) -> str:
    """Normalize the spacing and Unicode form of text, which a reader cannot see."""
    return unicodedata.normalize("NFC", " ".join(text.split()))


def _is_word(text: str) -> bool:
    """Whether text is a word in an ordinary letter case, and not a code such as "Aa" or "AaBb"."""
    is_long = len(set(text.casefold())) > 2 or text.casefold() == "no"
    return is_long and text in (text.lower(), text.upper(), text.title(), text.capitalize())


def respellings(levels: Mapping[str, int]) -> tuple[dict[str, str], list[list[str]]]:
    """Find the levels that differ only in case, spacing, Unicode form or a full stop.

    Returns a map from each other spelling to the usual one, and the sets of spellings that stay
    separate levels because they are common and are codes, not words.
    """
    by_folded = defaultdict[str, list[str]](list)
    for level in sorted(levels, key=lambda level: (-levels[level], level)):
        by_folded[normalized_name(level)].append(level)
    replacements = {}
    separate = []
    for spellings in (spellings for spellings in by_folded.values() if len(spellings) > 1):
        by_appearance = dict[str, str]()
        counts = Counter[str]()
        for level in spellings:  # spellings that look identical are always merged
            replacements[level] = by_appearance.setdefault(_as_seen(level), level)
            counts[replacements[level]] += levels[level]
        (usual, most), *others = counts.most_common()
        are_rare = all(n < most and n <= 1 + _RARE * most for _, n in others)
        if are_rare or all(map(_is_word, counts)):
            replacements |= dict.fromkeys(spellings, usual)
        else:
            separate.append(list(counts))
    return {rare: usual for rare, usual in replacements.items() if rare != usual}, separate
