"""What a column is, by the evidence of all its cells: numbers, dates, truth values or text."""

import itertools
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from enum import Enum, auto
from typing import NamedTuple

from latentia.data.files.column_statistics import Evidence
from latentia.data.messages import folded, quoted

_RARE = 0.1  # of a column's cells, or of a usual spelling's
_BOXES = 20  # that one question offers, at most
_LIST = re.compile(r"[1-9][0-9]?(?:, ?[1-9][0-9]?)*")
_WHOLE = re.compile(r"-?(?:0|[1-9][0-9]{0,14})(?:[.,]00?)?")


class Kind(Enum):
    EMPTY = auto()
    NUMBERS = auto()
    DATES = auto()
    TRUTHS = auto()
    TEXT = auto()
    AS_WRITTEN = auto()  # text in which only an empty cell is missing


class Rule(NamedTuple):
    """How cells become values."""

    kind: Kind
    mark: str | None = "."  # None if it is in doubt
    respelt: Mapping[str, str] = {}
    kept: tuple[str, ...] = ()  # levels that would otherwise be missing


class Verdict(NamedTuple):
    rule: Rule
    notes: tuple[str, ...] = ()  # each follows the column's name
    why_text: str | None = None  # although it has many numbers


def usual_mark(columns: Iterable[Evidence], separator: str | None) -> str | None:
    """The decimal mark for a column that shows none, or None if it is in doubt."""
    shown = set()
    has_commas = False
    for evidence in columns:
        counts = evidence.counts
        mark = _own_mark(evidence)
        if _are_numbers(evidence) and not _are_codes(evidence) and not _lists(evidence):
            has_commas = has_commas or "," in evidence.examples.get("marked", "")
            if mark and _are_many(abs(counts["."] - counts[","]), counts["numbers"], least=1):
                shown.add(mark)
    if shown:
        return shown.pop() if len(shown) == 1 else None
    return None if separator == ";" or (has_commas and separator != ",") else "."


def judge(evidence: Evidence, decimal: str | None, usual: str | None) -> Verdict:
    """`decimal` is the user's mark, and `usual` the file's."""
    counts, examples = evidence.counts, evidence.examples
    if not counts["cells"]:
        return Verdict(Rule(Kind.EMPTY))
    is_dated = counts["dates"] > 0.8 * (counts["cells"] - counts["words"])
    if counts["declared"]:
        return _text(evidence, Kind.AS_WRITTEN)
    if _are_ticked_boxes(evidence, decimal, usual):
        example = _lists(evidence)[0]
        note = (
            f'is read as lists of ticked boxes, such as "{example}"; --decimal , makes it numbers.'
        )
        return Verdict(Rule(Kind.TEXT), (note,))
    if not _are_numbers(evidence):
        if {level.casefold() for level in evidence.levels or [""]} <= {
            "true",
            "false",
        } and not counts["numbers"]:
            return Verdict(Rule(Kind.TRUTHS))
        return Verdict(Rule(Kind.DATES)) if is_dated else _text(evidence, Kind.TEXT)
    if _are_codes(evidence):
        note = f'is read as text: it has codes such as "{examples["codes"]}".'
        return Verdict(
            Rule(Kind.TEXT), () if counts["codes"] > _RARE * counts["cells"] else (note,)
        )
    why = None
    if counts["others"] > max(2, _RARE * (n := counts["others"] + counts["numbers"])):
        why = f'{counts["others"] / n:.0%} of its cells, such as "{examples["others"]}", are not numbers'
    elif len(evidence.symbols) > 1:
        why = f"it has amounts in {quoted(sorted(evidence.symbols))}, which are not one number"
    if why:
        found = _text(evidence, Kind.TEXT)
        return Verdict(found.rule, (f"is read as text: {why}.", *found.notes), why)
    return _numbers(evidence, decimal, usual)


def judge_declared(evidence: Evidence) -> Verdict:
    """Of a column that the user has called a category."""
    if (
        evidence.levels is not None
        and all(map(_WHOLE.fullmatch, evidence.levels))
        and not evidence.counts["declared"]
    ):
        return Verdict(Rule(Kind.NUMBERS, _own_mark(evidence) or "."))
    word = evidence.examples.get("absent")
    notes = (f'has "{word}" as a level; --missing "{word}" makes it missing.',) if word else ()
    return Verdict(Rule(Kind.AS_WRITTEN), notes)


def _are_many(count: int, total: int, least: int) -> bool:
    """More than slips of the hand."""
    return count > 2 or (count >= least and count > _RARE * total)


def _are_numbers(evidence: Evidence) -> bool:
    return (
        evidence.counts["numbers"] > evidence.counts["others"] and not evidence.counts["declared"]
    )


def _are_codes(evidence: Evidence) -> bool:
    counts = evidence.counts
    return bool(counts["codes"]) and (
        not counts["marked"] or _are_many(counts["codes"], counts["numbers"], 1)
    )


def _own_mark(evidence: Evidence) -> str | None:
    lead = evidence.counts["."] - evidence.counts[","]
    return "." if lead > 0 else "," if lead < 0 else None


def _lists(evidence: Evidence) -> list[str]:
    """The cells with commas, if every cell may be a list of ticked boxes, such as "1,3"."""
    levels = evidence.levels or Counter()
    if not all(map(_LIST.fullmatch, levels)):
        return []
    lists = {cell: [int(box) for box in cell.split(",")] for cell in levels if "," in cell}
    rise = all(a < b <= _BOXES for boxes in lists.values() for a, b in itertools.pairwise(boxes))
    return list(lists) if rise and len({boxes[-1] for boxes in lists.values()}) > 1 else []


def _are_ticked_boxes(evidence: Evidence, decimal: str | None, usual: str | None) -> bool:
    """Beside decimal commas, only if the lists repeat and their last boxes are also ticked first."""
    if not (lists := _lists(evidence)) or decimal == "," or evidence.levels is None:
        return False
    if usual == "." or evidence.counts["others"]:
        return True
    firsts, lasts = (
        {cell.split(",")[i] for cell in cells} for i, cells in ((0, evidence.levels), (-1, lists))
    )
    repeat = sum(evidence.levels[cell] for cell in lists) >= 2 * len(lists)
    return repeat and len(lasts & firsts) > len(lasts) / 2


def _numbers(evidence: Evidence, decimal: str | None, usual: str | None) -> Verdict:
    counts = evidence.counts
    own = decimal or _own_mark(evidence)
    notes = []
    mark = (own or usual) if counts["marked"] else "."
    if mark == "," and not own and "," not in evidence.examples.get("marked", ""):
        notes.append(
            "has points between thousands, since other columns have decimal commas; --decimal says otherwise."
        )
    if evidence.symbols:
        notes.append(f"is read without its {quoted(evidence.symbols)}.")
    if counts["words"]:
        notes.append(
            f'has words among its numbers, such as "{evidence.examples["words"]}", which are read as missing.'
        )
    return Verdict(Rule(Kind.NUMBERS, mark), tuple(notes))


def _text(evidence: Evidence, kind: Kind) -> Verdict:
    levels = evidence.levels or Counter()
    notes = []
    respelt, rivals = respellings(levels)
    if visible := [(a, b) for a, b in respelt.items() if _as_seen(a) != _as_seen(b)]:
        pairs = ", ".join(f"{quoted([rare])} as {quoted([usual])}" for rare, usual in visible[:3])
        more = f", and {len(visible) - 3} more" if len(visible) > 3 else ""
        notes.append(f"has rare spellings, which are read as the usual ones: {pairs}{more}.")
    if rivals:
        notes.append(
            f"has {quoted(rivals[0])} as separate levels, since none of these spellings is rare."
        )
    if evidence.examples.get("absent") == "NA" and all(
        re.fullmatch("[A-Z]{2}", level) for level in levels or [""]
    ):
        notes.append(
            'has "NA", which is read as missing. If it is a level, declare the column with text= or --family.'
        )
    return Verdict(Rule(kind, respelt=respelt, kept=("-",) if "+" in levels else ()), tuple(notes))


def _as_seen(text: str) -> str:
    return unicodedata.normalize("NFC", " ".join(text.split()))


def respellings(levels: Mapping[str, int]) -> tuple[dict[str, str], list[list[str]]]:
    """Each rare spelling with the usual one; and the sets of spellings that stay apart."""
    alike = defaultdict[str, list[str]](list)
    for level in sorted(levels, key=lambda level: (-levels[level], level)):
        alike[folded(level)].append(level)
    respelt = {}
    rivals = []
    for spellings in (spellings for spellings in alike.values() if len(spellings) > 1):
        firsts = dict[str, str]()
        times = Counter[str]()
        for level in spellings:  # those that look the same are the same
            respelt[level] = firsts.setdefault(_as_seen(level), level)
            times[respelt[level]] += levels[level]
        (usual, most), *others = times.most_common()
        if all(n < most and n <= 1 + _RARE * most for _, n in others):
            respelt |= dict.fromkeys(spellings, usual)
        else:
            rivals.append(list(times))
    return {rare: usual for rare, usual in respelt.items() if rare != usual}, rivals
