"""Rows that deserve a look, and the column that is responsible for each."""

import warnings
from typing import Any

import numpy as np
import pyarrow as pa

from latentia.data.types import Array
from latentia.estimators.kmeans import KMeans
from latentia.report.groups import Groups
from latentia.report.text import Section, percent

_SHOWN = 8
_TYPICAL_ROWS = 300  # tell how surprising each column usually is
_COLUMNS = 100  # that are tried as the one responsible


def noteworthy(fitted: Any, table: Any, numbers: Array, groups: Groups) -> list[Section]:
    """`numbers` are the rows' numbers as the user knows them."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        rows = _Rows(fitted, table, numbers, groups)
        return [section for section in (rows.uncertain(), rows.unusual()) if section.rows]


class _Rows:
    """A column's part in a figure is how the figure changes when its cell is hidden."""

    def __init__(self, fitted: Any, table: Any, numbers: Array, groups: Groups) -> None:
        self.fitted, self.table, self.numbers = fitted, table, numbers
        self.names = [*groups.names, "outliers"]
        self.columns = [trait.name for trait in groups.telling(_COLUMNS)]

    def _log_odds(self, rows: Any) -> Array:
        if isinstance(self.fitted, KMeans):
            return np.asarray(-(np.asarray(self.fitted.transform(rows), float) ** 2))
        return np.asarray(np.log(self.fitted.predict_proba(rows) + 1e-30))

    def _scores(self, rows: Any) -> Array:
        if isinstance(self.fitted, KMeans):
            return np.asarray(self._log_odds(rows).max(axis=1))
        return np.asarray(self.fitted.score_samples(rows))

    def _hidden(self, rows: Any, name: str) -> Any:
        return rows.set_column(
            rows.column_names.index(name), name, pa.nulls(len(rows), rows[name].type)
        )

    def _seen(self, rows: Any) -> Array:
        return np.column_stack([rows[name].is_valid().to_numpy() for name in self.columns])

    def _cell(self, rows: Any, i: int, a: int) -> str:
        value = rows[self.columns[a]][i].as_py()
        return f"{self.columns[a]} = {f'{value:.6g}' if isinstance(value, float) else value}"

    def uncertain(self) -> Section:
        odds, lines = self._log_odds(self.table), []
        if odds.shape[1] > 1:
            top = np.partition(odds, -2, axis=1)
            margins = np.where(self._seen(self.table).any(axis=1), top[:, -1] - top[:, -2], np.inf)
            limit = np.inf if isinstance(self.fitted, KMeans) else np.log(19)
            chosen = [i for i in np.argsort(margins, kind="stable")[:_SHOWN] if margins[i] < limit]
            lines = self._explain_doubt(np.array(chosen), odds[chosen]) if chosen else []
        header = ["row", "group", "runner-up", "points to the runner-up"]
        return Section("The most uncertain rows", header, lines, left=range(4))

    def _explain_doubt(self, chosen: Array, odds: Array) -> list[list[str]]:
        rows, each = self.table.take(chosen), np.arange(len(chosen))
        first, second = np.argsort(-odds, axis=1, kind="stable")[:, :2].T
        without = np.array([self._log_odds(self._hidden(rows, name)) for name in self.columns])
        leads = np.where(
            self._seen(rows), (without[:, each, first] - without[:, each, second]).T, -np.inf
        )

        def shown(i: int, j: int) -> str:
            return self.names[j] + (
                "" if isinstance(self.fitted, KMeans) else f" ({percent(np.exp(odds[i, j]))})"
            )

        return [
            [
                str(self.numbers[row]),
                shown(i, first[i]),
                shown(i, second[i]),
                self._cell(rows, i, int(leads[i].argmax())),
            ]
            for i, row in enumerate(chosen)
        ]

    def _surprises(self, rows: Any) -> Array:
        """(n, columns): minus the log density of each cell, given the rest of its row."""
        whole = self._scores(rows)
        found = np.column_stack(
            [self._scores(self._hidden(rows, name)) - whole for name in self.columns]
        )
        return np.where(self._seen(rows), found, np.nan)

    def unusual(self) -> Section:
        """Densities have units, so each cell is measured against what is usual in its column."""
        spaced = np.linspace(0, len(self.table) - 1, min(len(self.table), _TYPICAL_ROWS)).astype(
            int
        )
        usual = np.nan_to_num(np.nanmedian(self._surprises(self.table.take(spaced)), axis=0))
        seen = self._seen(self.table)
        excess = np.where(seen.any(axis=1), -self._scores(self.table) - seen @ usual, -np.inf)
        chosen = [i for i in np.argsort(-excess, kind="stable")[:_SHOWN] if np.isfinite(excess[i])]
        rows = self.table.take(pa.array(chosen, pa.int64()))
        culprits = np.nan_to_num(self._surprises(rows) - usual, nan=-np.inf).argmax(axis=1)
        lines = [
            [str(self.numbers[row]), self.names[label], self._cell(rows, i, int(a))]
            for i, (row, label, a) in enumerate(
                zip(chosen, self.fitted.predict(rows), culprits, strict=True)
            )
        ]
        return Section(
            "The most unusual rows",
            ["row", "group", "fits the rest of its row least"],
            lines,
            left=range(3),
        )
