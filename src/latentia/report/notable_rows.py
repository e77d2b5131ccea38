"""Rows that deserve a look, and the column that is responsible for each."""

import functools

import numpy as np

from latentia.data.batch import Batch, concatenate, with_arrays, with_cells
from latentia.data.formatting import count, percent
from latentia.data.types import Array
from latentia.engine.abilities import has
from latentia.fitting import prediction
from latentia.fitting.abilities import HasDistances, HasPosterior, PredictsTarget
from latentia.fitting.description import Section
from latentia.fitting.fit import Fit
from latentia.fitting.group_profiles import Groups
from latentia.models.centres import dense
from latentia.models.components import confine

_SHOWN = 8
_TYPICAL_ROWS = 300  # tell how surprising each column usually is
_COLUMNS = 200  # that are tried as the one responsible
_CONTEXT = 20  # rows on each side that stand in for the rest of a sequence
_DENSE = 2**24  # cells: the first rows of a sparse table that are looked at
_SURE = np.log(19)  # odds beyond which a row is not in doubt
_SLIGHT = 0.01  # log odds; a cell that moves them less speaks for neither group


def noteworthy(
    fit: Fit, groups: Groups | None, batch: Batch, numbers: Array, quotes: bool
) -> list[Section]:
    """`numbers` are those of the rows, as the user knows them. A page is passed on, so it `quotes`
    their cells only if asked."""
    if not isinstance(batch.X, np.ndarray):
        batch = batch[: max(1, _DENSE // batch.X.shape[1])]
        batch = with_cells(batch, dense(batch.X))
    rows = _Rows(fit, groups, batch, numbers, quotes)
    return [section for section in (rows.uncertain(), rows.unusual()) if section.rows]


class _Rows:
    """A column's part in a figure is how the figure changes when its cell is hidden."""

    def __init__(
        self, fit: Fit, groups: Groups | None, rows: Batch, numbers: Array, quotes: bool
    ) -> None:
        self.quotes = quotes
        self.fit = fit
        self.rows = rows
        self.numbers = numbers
        self.noun = fit.definition.noun
        self.has_chances = has(fit.model, HasPosterior)
        self.has_target = not fit.layout.blocks  # and then nothing else is modelled
        self.reach = 0 if rows.heads is None else _CONTEXT
        self.names = [*fit.names, "outliers"] if groups else []
        self.columns = np.arange(0 if self.has_target else min(rows.X.shape[1], _COLUMNS))
        if groups and groups.profiles:
            self.columns = np.array([trait.position for trait in groups.telling(_COLUMNS)], np.intp)
        self.odds, self.scores = self._judge(self.rows)
        self.seen = ~np.isnan(self.rows.X[:, self.columns])
        has_cells = self.seen.any(axis=1) | self.has_target
        self.counted = has_cells & (self.rows.weights > 0)

    def uncertain(self) -> Section:
        top = np.sort(self.odds, axis=1)[:, -2:]
        margins = np.where(self.counted & (top.shape[1] > 1), top[:, -1] - top[:, 0], np.inf)
        chosen = np.argsort(margins, kind="stable")[:_SHOWN]
        chosen = chosen[margins[chosen] < (_SURE if self.has_chances else np.inf)]
        lines = []
        changes = self._changes(chosen)[0] if chosen.size else ()
        for row, change in zip(chosen, changes, strict=True):
            first, second = np.argsort(-self.odds[row], kind="stable")[:2]
            groups = self._group(row, first), self._group(row, second)
            cell = self._doubtful(row, change[:, first] - change[:, second])
            lines.append([str(self.numbers[row]), *groups, cell])
        header = ["row", self.noun, "runner-up", "doubtful cell"]
        note = "The doubtful cell is the one that speaks most for the runner-up."
        return Section("The most uncertain rows", header, lines, [note], left=range(4))

    def unusual(self) -> Section:
        usual = self._usual_surprises()
        lines = []
        excess = np.where(self.counted, -self.scores - self.seen @ usual, -np.inf)
        chosen = np.argsort(-excess, kind="stable")[: min(_SHOWN, self.counted.sum())]
        for row, surprises in zip(chosen, self._changes(chosen)[1], strict=True):
            a = self._culprit(row, surprises - usual)
            group = [self.names[self.odds[row].argmax()]] if self.names else []
            cells = [self._cell(row, a), *([self._expected(row, a)] if self.quotes else [])]
            lines.append([str(self.numbers[row]), *cells, *group])
        header = [
            "row",
            "oddest cell",
            *["expected"] * self.quotes,
            *([self.noun] if self.names else []),
        ]
        note = '"Expected" is what the model would put in that cell, given the rest of the row.'
        if self.has_target:
            note = '"Expected" is what the row\'s group predicts.'
        if not self.quotes:
            note = "Only the column is named; --report-cells also quotes the cell."
        return Section("The most unusual rows", header, lines, [note], left=range(4))

    def _doubtful(self, row: int, blame: Array) -> str:
        """A row can be in doubt for what it lacks, with no cell against its group."""
        least = _SLIGHT if self.has_chances else 0.0
        if self.has_target or (blame[self.seen[row]] > least).any():
            return self._cell(row, self._culprit(row, blame))
        n_empty = int(np.isnan(self.rows.X[row]).sum())
        return f"none; {count(n_empty, 'empty cell')}" if n_empty else "none"

    def _usual_surprises(self) -> Array:
        """Densities have units, so each cell is measured against the median of its column."""
        spaced = np.linspace(0, len(self.rows) - 1, min(len(self.rows), _TYPICAL_ROWS)).astype(int)
        pairs = zip(self._changes(spaced)[1].T, self.seen[spaced].T, strict=True)
        return np.array([np.median(own[seen]) if seen.any() else 0.0 for own, seen in pairs])

    def _judge(self, rows: Batch) -> tuple[Array, Array]:
        """The (n, k) log odds of the components, and each row's log-likelihood."""

        def judge(fit: Fit, batch: Batch) -> Array:
            if self.has_chances:
                q, scores = prediction.posterior(fit, batch)
                return np.column_stack([np.log(q.T + 1e-30), scores])
            if not has(model := fit.model, HasDistances):
                return np.column_stack([np.zeros(len(batch)), prediction.scores(fit, batch)])
            odds = -model.squared_distances(fit.params, batch)
            confine(odds.T, batch.labels)
            return np.column_stack([odds, odds.max(axis=1)])

        found = prediction.answer_rows(self.fit, rows, judge)
        return found[:, :-1], found[:, -1]

    def _changes(self, chosen: Array) -> tuple[Array, Array]:
        """What hiding each column adds to these rows' odds (n, columns, k) and scores (n, columns)."""
        pieces = [self.rows[self._around(row)] for row in chosen]
        positions = np.cumsum([0, *map(len, pieces[:-1])]) + np.minimum(chosen, self.reach)
        rows = concatenate(pieces)

        def figures(rows: Batch) -> Array:
            found = np.column_stack(self._judge(rows))[positions]
            return np.asarray(np.nan_to_num(found, neginf=0.0))

        before = figures(rows)
        changes = np.zeros((len(chosen), len(self.columns), before.shape[1]))
        for c, a in enumerate(self.columns):
            cells = np.array(rows.X)
            cells[positions, a] = np.nan
            changes[:, c] = figures(with_cells(rows, cells)) - before
        return changes[:, :, :-1], changes[:, :, -1]

    def _around(self, row: int) -> slice:
        return slice(max(0, row - self.reach), row + self.reach + 1)

    def _culprit(self, row: int, blame: Array) -> int | None:
        """The column with the most blame, or None for the target."""
        return (
            None
            if self.has_target
            else int(self.columns[np.where(self.seen[row], blame, -np.inf).argmax()])
        )

    @functools.cached_property
    def _components(self) -> Array:
        return prediction.answer_rows(
            self.fit.unmerged, with_arrays(self.rows, labels=None), prediction.groups
        )

    def _expected(self, row: int, a: int | None) -> str:
        if has(model := self.fit.model, PredictsTarget):
            means = model.target_means(self.fit.params, self.rows[row : row + 1])
            return self._written(means[0, self._components[row]], None, digits=3)
        if a is None or not prediction.can_impute(self.fit):
            return "-"
        near = with_arrays(self.rows[self._around(row)], labels=None)
        place = min(row, self.reach)
        cells = np.array(near.X)
        cells[place, a] = np.nan
        filled = prediction.imputed_cells(self.fit, with_cells(near, cells))
        return self._written(filled.item(place, a), a, digits=3)

    def _cell(self, row: int, a: int | None) -> str:
        if a is None:
            name = self.fit.notes.roles.get("target", "target")
            value = self.rows.per_row["y"][row]
        else:
            name = self.fit.layout.schema.columns[a].name
            value = self.rows.X[row, a]
        return f"{name} = {self._written(value, a, digits=6)}" if self.quotes else name

    def _group(self, row: int, j: int) -> str:
        return self.names[j] + (
            f" ({percent(np.exp(self.odds[row, j]))})" if self.has_chances else ""
        )

    def _written(self, value: float, a: int | None, digits: int) -> str:
        """Digits before the point are all kept."""
        if a is not None and (levels := self.fit.layout.schema.columns[a].levels):
            return str(levels[int(value)])
        return f"{value:.0f}" if 10**digits <= abs(value) + 0.5 < 1e15 else f"{value:.{digits}g}"
