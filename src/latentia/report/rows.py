"""Rows that deserve a look, and the column that is responsible for each."""

from typing import Any, cast

import numpy as np

from latentia.data.batch import Batch, concatenate, with_cells
from latentia.data.types import Array
from latentia.estimators.factor_analysis import FactorAnalysis
from latentia.estimators.kmeans import KMeans
from latentia.estimators.regression_mixture import RegressionMixture
from latentia.models.centres import squared_distances
from latentia.report.groups import groups_of, noun_of
from latentia.report.text import Section, percent

_SHOWN = 8
_TYPICAL_ROWS = 300  # tell how surprising each column usually is
_COLUMNS = 100  # that are tried as the one responsible
_CONTEXT = 20  # rows on each side that stand in for the rest of a sequence
_SURE = np.log(19)  # odds beyond which a row is not in doubt


def noteworthy(fitted: Any, table: Any, numbers: Array, per_row: dict[str, str]) -> list[Section]:
    """`numbers` are the rows' numbers as the user knows them."""
    rows = _Rows(fitted, table, numbers, per_row)
    return [section for section in (rows.uncertain(), rows.unusual()) if section.rows]


class _Rows:
    """A column's part in a figure is how the figure changes when its cell is hidden."""

    def __init__(self, fitted: Any, table: Any, numbers: Array, per_row: dict[str, str]) -> None:
        self.fitted, self.table, self.numbers = fitted, table, numbers
        self.rows: Batch = fitted._rows(table, **per_row)
        self.names, self.target = [""], per_row.get("y")
        self.columns = np.arange(min(fitted.n_features_in_, _COLUMNS))
        if not isinstance(fitted, FactorAnalysis):
            groups = groups_of(fitted)
            self.names = [*groups.names, "outliers"]
            self.columns = np.array([trait.position for trait in groups.telling(_COLUMNS)], np.intp)
        self.odds, self.scores = self._judge(self.rows)
        self.seen = ~np.isnan(self.rows.X[:, self.columns])
        self.counted = (self.seen.any(axis=1) | isinstance(fitted, RegressionMixture)) & (
            self.rows.weights > 0
        )

    def _judge(self, rows: Batch) -> tuple[Array, Array]:
        """The (n, k) log odds of the components, and each row's log-likelihood."""
        if isinstance(self.fitted, KMeans):
            odds = -self.fitted._against_centres(rows, squared_distances)
            return odds, odds.max(axis=1)
        if isinstance(self.fitted, FactorAnalysis):
            return np.zeros((len(rows), 1)), self.fitted._inferred(rows, lambda found: found.scores)
        found = self.fitted._from_posterior(
            rows, lambda q, scores, _: np.column_stack([q.T, scores])
        )
        return np.log(found[:, :-1] + 1e-30), found[:, -1]

    def _changes(self, chosen: Array) -> tuple[Array, Array]:
        """What hiding each column adds to these rows' odds (n, columns, k) and scores (n, columns)."""
        reach = 0 if self.rows.heads is None else _CONTEXT
        pieces = [self.rows[max(0, row - reach) : row + reach + 1] for row in chosen]
        places = np.cumsum([0, *map(len, pieces[:-1])]) + np.minimum(chosen, reach)
        rows = concatenate(pieces)
        odds, scores = (part[places] for part in self._judge(rows))
        changes = np.zeros((len(chosen), len(self.columns), odds.shape[1] + 1))
        for c, a in enumerate(self.columns):
            cells = np.array(rows.X)
            cells[places, a] = np.nan
            hidden = self._judge(with_cells(rows, cells))
            changes[:, c] = np.column_stack([hidden[0][places] - odds, hidden[1][places] - scores])
        return changes[:, :, :-1], changes[:, :, -1]

    def _culprit(self, row: int, blame: Array) -> str:
        """The cell with the most blame. In a regression only the target is modelled."""
        name = (
            self.target
            or self.fitted._schema.names[
                self.columns[np.where(self.seen[row], blame, -np.inf).argmax()]
            ]
        )
        value = self.table[name][row].as_py()
        return f"{name} = {f'{value:.6g}' if isinstance(value, float) else value}"

    def _group(self, row: int, j: int) -> str:
        return self.names[j] + (
            "" if isinstance(self.fitted, KMeans) else f" ({percent(np.exp(self.odds[row, j]))})"
        )

    def uncertain(self) -> Section:
        lines, header = [], ["row", noun_of(self.fitted), "runner-up", "points to the runner-up"]
        top = np.sort(self.odds, axis=1)[:, -2:]
        margins = np.where(self.counted & (top.shape[1] > 1), top[:, -1] - top[:, 0], np.inf)
        chosen = np.argsort(margins, kind="stable")[:_SHOWN]
        chosen = chosen[margins[chosen] < (np.inf if isinstance(self.fitted, KMeans) else _SURE)]
        for row, changes in zip(
            chosen, self._changes(chosen)[0] if chosen.size else (), strict=True
        ):
            first, second = np.argsort(-self.odds[row], kind="stable")[:2]
            culprit = self._culprit(row, changes[:, first] - changes[:, second])
            lines.append(
                [str(self.numbers[row]), self._group(row, first), self._group(row, second), culprit]
            )
        return Section("The most uncertain rows", header, lines, left=range(4))

    def unusual(self) -> Section:
        """Densities have units, so each cell is measured against what is usual in its column."""
        spaced = np.linspace(0, len(self.rows) - 1, min(len(self.rows), _TYPICAL_ROWS)).astype(int)
        usual = (
            cast(Any, np.ma)
            .median(np.ma.array(self._changes(spaced)[1], mask=~self.seen[spaced]), axis=0)
            .filled(0.0)
        )
        excess = np.where(self.counted, -self.scores - self.seen @ usual, -np.inf)
        chosen = np.argsort(-excess, kind="stable")[: min(_SHOWN, self.counted.sum())]
        lines = [
            [
                str(self.numbers[row]),
                self._culprit(row, surprises - usual),
                self.names[self.odds[row].argmax()],
            ]
            for row, surprises in zip(chosen, self._changes(chosen)[1], strict=True)
        ]
        header = [
            "row",
            "fits the rest of its row least",
            noun_of(self.fitted) if self.names[0] else "",
        ]
        return Section("The most unusual rows", header, lines, left=range(3))
