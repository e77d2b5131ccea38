"""Subtotals: rows that are called so, and whose numbers add up the rows above them."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from latentia.data.files.cells import is_number, is_text
from latentia.data.files.column_statistics import are_all_different, flags_of, matching
from latentia.data.types import Array, Arrow

_LABEL = (
    r"(?i)\b(?P<word>(?:sub|sous|grand)?[- ]?tota+l[aes]?|sum(?:m[ae])?|gesamt\w*|ergebnis"
    r"|all|overall|mean|average)\b"
)
_MEANS = ("mean", "average")
_ROUNDING = 2e-3  # of the sum of the cells' sizes
_STARTS = 1000  # earlier subtotals, after each of which a larger group may have begun
_PATIENCE = 100  # more such rows that add up nothing than do, before the word is taken for a level


class Totals:
    """Sees the chunks of a table in their order."""

    def __init__(self, width: int) -> None:
        self._sums = np.zeros((3, width))  # of the data so far: values, sizes and cells
        self._starts = self._sums[None].copy()
        self._misses = 0
        self._lead = Counter[str]()  # by word: the rows that add up, less those that do not

    @np.errstate(over="ignore", invalid="ignore")
    def find(self, columns: Sequence[Arrow]) -> Array:
        """The subtotals among the next rows."""
        numeric = [a for a, column in enumerate(columns) if is_number(column)]
        is_due = numeric and self._misses < _PATIENCE
        if not (words := _labelled([c for c in columns if is_text(c)]) if is_due else {}):
            for a in numeric:
                self._sums[:, a] += _sums(_floats(columns[a]))
            return np.arange(0)
        X = np.full((len(columns[0]), len(columns)), np.nan)
        for a in numeric:
            X[:, a] = _floats(columns[a])
        found = list[int]()
        first = 0
        for row, word in sorted(words.items()):
            if self._misses >= _PATIENCE:
                break
            self._sums += _sums(X[first:row])
            start = self._start_of(X[row], may_be_sum=word not in _MEANS)
            self._lead[word] += -1 if start is None else 1
            if start is None:
                self._sums += _sums(X[row : row + 1])
                self._misses += 1
            else:
                found.append(row)
                self._starts = self._starts[: start + 1]
                self._misses = self._misses - 1
            recent = self._starts[1:][-_STARTS:]
            self._starts = np.concatenate([self._starts[:1], recent, self._sums[None]])
            first = row + 1
        self._sums += _sums(X[first:])
        # An answer such as "All" adds up the rows above it only now and then, by chance.
        return np.array([row for row in found if self._lead[words[row]] >= 0], int)

    def _start_of(self, row: Array, *, may_be_sum: bool) -> int | None:
        """The latest place from which half of the row's numbers are sums, or all are means."""
        for starts in (self._starts[-1:], self._starts):
            sums, sizes, cells = np.moveaxis(self._sums - starts, 1, 0)
            is_told = ~np.isnan(row) & (sizes > 0)
            are_sums = (is_told & (np.abs(row - sums) <= _ROUNDING * sizes)).sum(axis=1)
            are_means = (
                is_told & (cells > 1) & (np.abs(row * cells - sums) <= _ROUNDING * sizes)
            ).sum(axis=1)
            told = is_told.sum(axis=1)
            fits = ((2 * are_sums >= told) & (told > 0) & may_be_sum) | (
                (are_means == told) & (told > 1)
            )
            if fits.any():
                return len(self._starts) - 1 - int(fits[::-1].argmax())
        return None


def _labelled(columns: Sequence[Arrow]) -> dict[int, str]:
    """The rows that have such a word, each with its word."""
    words: dict[int, str] = {}
    for column in columns:
        levels = column if are_all_different(column) else pc.unique(column)
        if (flags := matching(levels, _LABEL)).any():
            rows = np.flatnonzero(flags_of(pc.is_in(column, pc.unique(levels.filter(flags)))))
            found = pc.struct_field(pc.extract_regex(column.take(rows), _LABEL), "word")
            words.update(zip(rows.tolist(), pc.utf8_lower(found).to_pylist(), strict=True))
    return words


def _floats(column: Arrow) -> Array:
    return np.asarray(column.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False))


def _sums(X: Array) -> Array:
    is_known = np.isfinite(X)
    known = np.where(is_known, X, 0)
    return np.array([known.sum(axis=0), np.abs(known).sum(axis=0), is_known.sum(axis=0)])
