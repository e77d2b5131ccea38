"""Finds subtotals: rows with a label such as "Total", whose numbers add up the rows above them."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from latentia.data.files.cells import is_number, is_text
from latentia.data.files.column_statistics import are_all_different, matching, to_mask
from latentia.data.types import Array, Arrow

_LABEL = (
    r"(?i)\b(?P<word>(?:sub|sous|grand)?[- ]?tota+l[aes]?|sum(?:m[ae])?|gesamt\w*|ergebnis"
    r"|all|overall|mean|average)\b"
)
_MEANS = ("mean", "average")
_ROUNDING = 2e-3  # the error allowed in a subtotal, as a share of the sum of absolute values
_MAX_STARTS = 1000  # earlier subtotals to remember; a larger block may begin after each
# Once the labelled rows that do not add up lead by this many, the word is taken for a level.
_MAX_NET_MISSES = 100


class SubtotalFinder:
    """Finds the subtotal rows of a table, whose chunks it must see in order."""

    def __init__(self, width: int) -> None:
        self._sums = np.zeros((3, width))  # `_column_sums` of the data rows so far
        self._starts = self._sums[None].copy()  # the running sums wherever a block may begin
        self._net_misses = 0
        self._net_matches = Counter[str]()  # by word: the rows that add up, less those that do not

    @np.errstate(over="ignore", invalid="ignore")
    def find(self, columns: Sequence[Arrow]) -> Array:
        """The positions of the subtotals in the next chunk."""
        numeric = [a for a, column in enumerate(columns) if is_number(column)]
        should_search = numeric and self._net_misses < _MAX_NET_MISSES
        words = _rows_with_labels([c for c in columns if is_text(c)]) if should_search else {}
        if not words:
            for a in numeric:
                self._sums[:, a] += _column_sums(_floats(columns[a]))
            return np.arange(0)
        X = np.full((len(columns[0]), len(columns)), np.nan)
        for a in numeric:
            X[:, a] = _floats(columns[a])
        subtotals = list[int]()
        first = 0
        for row, word in sorted(words.items()):
            if self._net_misses >= _MAX_NET_MISSES:
                break
            self._sums += _column_sums(X[first:row])
            start = self._start_of(X[row], may_be_sum=word not in _MEANS)
            self._net_matches[word] += -1 if start is None else 1
            if start is None:
                self._sums += _column_sums(X[row : row + 1])
                self._net_misses += 1
            else:
                subtotals.append(row)
                self._starts = self._starts[: start + 1]
                self._net_misses = self._net_misses - 1
            recent = self._starts[1:][-_MAX_STARTS:]
            self._starts = np.concatenate([self._starts[:1], recent, self._sums[None]])
            first = row + 1
        self._sums += _column_sums(X[first:])
        # An answer such as "All" adds up the rows above it only now and then, by chance.
        return np.array([row for row in subtotals if self._net_matches[words[row]] >= 0], int)

    def _start_of(self, row: Array, *, may_be_sum: bool) -> int | None:
        """The index in `_starts` of the latest block of rows that this row summarizes, or None.

        At least half of the row's numbers must be the block's sums, or all must be its means.
        """
        for starts in (self._starts[-1:], self._starts):
            sums, absolute_sums, counts = np.moveaxis(self._sums - starts, 1, 0)
            is_comparable = ~np.isnan(row) & (absolute_sums > 0)
            n_sums = (is_comparable & (np.abs(row - sums) <= _ROUNDING * absolute_sums)).sum(axis=1)
            n_means = (
                is_comparable
                & (counts > 1)
                & (np.abs(row * counts - sums) <= _ROUNDING * absolute_sums)
            ).sum(axis=1)
            n_comparable = is_comparable.sum(axis=1)
            matches = ((2 * n_sums >= n_comparable) & (n_comparable > 0) & may_be_sum) | (
                (n_means == n_comparable) & (n_comparable > 1)
            )
            if matches.any():
                return len(self._starts) - 1 - int(matches[::-1].argmax())
        return None


def _rows_with_labels(columns: Sequence[Arrow]) -> dict[int, str]:
    """Map each row that has a word such as "total" or "mean" to that word."""
    words: dict[int, str] = {}
    for column in columns:
        levels = column if are_all_different(column) else pc.unique(column)
        if (flags := matching(levels, _LABEL)).any():
            rows = np.flatnonzero(to_mask(pc.is_in(column, pc.unique(levels.filter(flags)))))
            labels = pc.struct_field(pc.extract_regex(column.take(rows), _LABEL), "word")
            words.update(zip(rows.tolist(), pc.utf8_lower(labels).to_pylist(), strict=True))
    return words


def _floats(column: Arrow) -> Array:
    return np.asarray(column.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False))


def _column_sums(X: Array) -> Array:
    """For each column's finite cells: their sum, the sum of their absolute values, and their count."""
    is_known = np.isfinite(X)
    known = np.where(is_known, X, 0)
    return np.array([known.sum(axis=0), np.abs(known).sum(axis=0), is_known.sum(axis=0)])
