"""Chunks of cells as typed columns, all read as the whole table demands."""

import copy
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from latentia.data.files import missing_codes
from latentia.data.files.cells import Cells, Options, is_number, is_text, stacked
from latentia.data.files.column_statistics import Evidence, Survey, survey
from latentia.data.files.conversion import Meaning, convert, meaning_of_all
from latentia.data.files.subtotals import Totals
from latentia.data.files.type_inference import (
    Kind,
    Rule,
    Verdict,
    judge,
    judge_declared,
    usual_mark,
)
from latentia.data.formatting import count
from latentia.data.messages import find
from latentia.data.types import Array, Arrow

T = TypeVar("T")
_THREADED = 2000  # rows; with fewer, threads only wait for each other


class Blanks(Enum):
    """What becomes of an empty row between two others."""

    DROPPED = auto()
    STEPS = auto()  # of a series
    AUTO = auto()  # steps if the table is all numbers, and they do not merely space its rows


@dataclass(frozen=True)
class Reading:
    """Files as they were written, and as they were understood."""

    cells: Cells
    rows: Array  # where the rows of data are among `cells`
    meanings: dict[str, Meaning]  # of those rows, by column
    decimal: str
    notes: tuple[str, ...] = ()  # on the rows so far, besides those of `cells`

    def table(self, names: Sequence[str], text: Collection[str] = ()) -> Arrow:
        """These columns, typed. Those in `text` may be categories even if they look like numbers."""
        for name in names:
            if (fault := self.meanings[name].fault) and name not in text:
                raise fault
        return pa.table({name: self.meanings[name].typed for name in names})

    def only(self, rows: Array) -> "Reading":
        """Some of the rows of data, by position, in any order."""

        def taken(found: Meaning) -> Meaning:
            if fault := found.fault:
                fault = type(fault)(
                    fault.column,
                    int(np.argmin(np.abs(rows - fault.row))) if len(rows) else 0,
                    fault.problem,
                )
            return found._replace(values=found.values.take(rows), fault=fault)

        return replace(
            self,
            rows=self.rows[rows],
            meanings={name: taken(m) for name, m in self.meanings.items()},
        )

    def complete(self, names: Collection[str]) -> "Reading":
        """With the rows that lack one of these cells set aside."""
        incomplete = [c for name in names if (c := self.meanings[name].values).null_count]
        kept = [c.is_valid().to_numpy(zero_copy_only=False) for c in incomplete]
        return self.only(np.flatnonzero(np.logical_and.reduce(kept))) if kept else self


def reading_of_all(parts: Sequence[Reading]) -> Reading:
    above = np.cumsum([0, *(len(part.cells) for part in parts)])
    rows = np.concatenate([first + part.rows for first, part in zip(above, parts, strict=False)])
    meanings = {
        name: meaning_of_all([part.meanings[name] for part in parts]) for name in parts[0].meanings
    }
    return replace(
        parts[-1], cells=stacked([part.cells for part in parts]), rows=rows, meanings=meanings
    )


class Interpreter:
    """Reads each chunk by the evidence so far. `settle` then tells whether a second pass is due."""

    def __init__(self, options: Options, blanks: Blanks = Blanks.DROPPED) -> None:
        self._options, self._blanks = options, blanks
        self._evidence = defaultdict[str, Evidence](Evidence)
        self._warnings: dict[str, str] = {}
        self._used: dict[str, list[Rule]] = {}  # on the chunks so far, by column
        self._kept_blanks: set[bool] = set()
        self._n_rows = self._n_blanks = 0
        self._verdicts: dict[str, Verdict] = {}
        self._usual: str | None = None
        self.is_settled = False
        self._totals: Totals | None = None
        self._above = self._n_totals = self._first_total = 0

    def rewound(self) -> "Interpreter":
        """For a pass from the first chunk. Settled passes may run side by side."""
        fresh = copy.copy(self) if self.is_settled else self
        vars(fresh).update(_totals=None, _above=0, _n_totals=0, _first_total=0)
        return fresh

    def settle(self) -> bool:
        """After the last chunk: whether every chunk was read as the whole table demands."""
        self.is_settled = True
        return not self.changed() and self._kept_blanks <= {self._keeps_blanks()}

    def changed(self) -> list[str]:
        """The columns of which an earlier chunk would now be read in another way."""
        return [
            name
            for name, used in self._used.items()
            if any(_differ(rule, self._verdicts[name].rule) for rule in used)
        ]

    def __call__(self, cells: Cells) -> Reading:
        rows = np.delete(np.arange(len(cells)), cells.asides)
        meanings, evidence = self._read(cells, rows)
        values = [found.values for found in meanings.values()]
        if any(map(is_text, values)):
            self._totals = self._totals or Totals(len(cells.columns))
            if len(totals := self._totals.find(values)):
                self._first_total = self._first_total or self._above + int(rows[totals[0]]) + 1
                self._n_totals += len(totals)
                meanings, evidence = self._read(cells, rows := np.delete(rows, totals))
        self._above += len(cells)
        if not self.is_settled:
            self._remember(cells, meanings, evidence)
        meanings = {
            name: m._replace(warning=self._warnings.get(name)) for name, m in meanings.items()
        }
        is_numeric = bool(cells.numbers)  # a workbook's own numbers have no mark to keep to
        reading = Reading(
            cells, rows, meanings, "." if is_numeric else self._usual or ".", self._notes()
        )
        if len(cells.blanks) and not self._keeps_blanks():
            return reading.only(np.flatnonzero(~np.isin(rows, cells.blanks)))
        return reading

    def _read(self, cells: Cells, rows: Array) -> tuple[dict[str, Meaning], dict[str, Evidence]]:
        """The meanings of these rows, and what they add to the evidence."""
        options, names = self._options, cells.names
        text, categories = (
            {find(name, names) for name in given} for given in (options.text, options.categories)
        )
        coded = [(name and find(name, names), code) for name, code in options.missing]
        columns = dict(
            zip(names, (_rows_of(column, rows) for column in cells.columns), strict=True)
        )

        def codes(name: str) -> list[str]:
            return [code for column, code in coded if column in ("", name)]

        def look(a: int, name: str) -> Survey | None:
            if not (is_text(column := columns[name]) or is_number(column)):
                return None
            numbers = _rows_of(cells.numbers[a], rows) if a in cells.numbers else None
            return survey(column, codes(name), numbers, quick=name not in text | categories)

        def mean(a: int, name: str) -> Meaning:
            column, found = columns[name], surveys[name]
            if found is None:
                return _as_declared(column, codes(name), is_text=name in text)
            rule, notes, why_text = self._verdicts[name]
            meaning = convert(name, column, found, rule, codes(name))
            values = meaning.values
            counts = found.evidence.counts
            return meaning._replace(
                values=missing_codes.without_codes(values, codes(name))
                if is_number(values)
                else values,
                is_date=meaning.is_date
                or (
                    name not in text | categories and counts["dates"] > 0.8 * counts["declared"] > 0
                ),
                notes=tuple(f'Column "{name}" {note}' for note in notes),
                why_text=why_text,
            )

        surveys = _for_each(look, names, len(rows))
        own = {name: found.evidence for name, found in surveys.items() if found}
        if not self.is_settled:
            whole = {name: self._evidence[name] + more for name, more in own.items()}
            undeclared = (whole[name] for name in whole if name not in text | categories)
            self._usual = options.decimal or usual_mark(undeclared, cells.separator)
            for name, evidence in whole.items():
                if name in text:
                    self._verdicts[name] = Verdict(Rule(Kind.AS_WRITTEN))
                elif name in categories:
                    self._verdicts[name] = judge_declared(evidence)
                else:
                    self._verdicts[name] = judge(evidence, options.decimal, self._usual)
        return _for_each(mean, names, len(rows)), own

    def _remember(
        self, cells: Cells, meanings: dict[str, Meaning], evidence: dict[str, Evidence]
    ) -> None:
        self._n_rows = self._n_rows + len(cells)
        self._n_blanks = self._n_blanks + len(cells.blanks)
        if len(cells.blanks):
            self._kept_blanks.add(self._keeps_blanks())
        for name, more in evidence.items():
            self._evidence[name] += more
            rule = self._verdicts[name].rule
            used = self._used.setdefault(name, [])
            values = meanings[name].values
            if rule.kind is Kind.NUMBERS and not more.counts["marked"]:
                rule = rule._replace(mark="")  # any would do
            if (more.counts["cells"] or more.counts["absent"]) and rule not in used:
                used.append(rule)
            if (
                is_number(values)
                and name not in self._warnings
                and (warning := missing_codes.suspicion(name, values))
            ):
                self._warnings[name] = warning

    def _keeps_blanks(self) -> bool:
        if self._blanks is not Blanks.AUTO:
            return self._blanks is Blanks.STEPS
        are_numbers = all(
            v.rule.kind in (Kind.NUMBERS, Kind.EMPTY) for v in self._verdicts.values()
        )
        return are_numbers and (self._n_blanks < 0.4 * self._n_rows or self._n_blanks == 1)

    def _notes(self) -> tuple[str, ...]:
        notes = []
        if self._n_totals:
            notes.append(
                f"Left out: {count(self._n_totals, 'subtotal')} of the rows above, "
                f"the first in row {self._first_total:,}."
            )
        if self._n_blanks:
            fate = "Kept, as steps with no reading" if self._keeps_blanks() else "Left out"
            notes.append(f"{fate}: {count(self._n_blanks, 'empty row')} within the table.")
        return tuple(notes)


def _differ(used: Rule, due: Rule) -> bool:
    if used.kind is Kind.EMPTY:
        return bool(due.kept) or due.kind is Kind.AS_WRITTEN
    return used != (due._replace(mark="") if used.mark == "" else due)


def _for_each(function: Callable[[int, str], T], names: list[str], n_rows: int) -> dict[str, T]:
    if n_rows < _THREADED:
        return {name: function(a, name) for a, name in enumerate(names)}
    with ThreadPoolExecutor(pa.cpu_count()) as threads:
        return dict(zip(names, threads.map(function, range(len(names)), names), strict=True))


def _rows_of(column: Arrow, rows: Array) -> Arrow:
    is_run = len(rows) and rows[-1] - rows[0] + 1 == len(rows)
    return column.slice(rows[0], len(rows)) if is_run else column.take(rows)


def _as_declared(column: Arrow, codes: Collection[str], *, is_text: bool) -> Meaning:
    """Of a column that is neither numbers nor text."""
    if not (is_text or pa.types.is_dictionary(column.type)):
        return Meaning(column, is_date=pa.types.is_temporal(column.type))
    text = column.cast(pa.string())
    order = dict[str, None]()
    for chunk in pa.chunked_array(column).chunks if pa.types.is_dictionary(column.type) else ():
        order |= dict.fromkeys(chunk.dictionary.to_pylist())
    text = pc.if_else(pc.is_in(text, pa.array(codes, pa.string())), None, text) if codes else text
    return Meaning(text, order=tuple(level for level in order if level not in codes))
