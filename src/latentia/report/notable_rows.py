"""Find the most uncertain and the most unusual rows, and the column that is responsible for each."""

import functools
import re

import numpy as np

from latentia.data.batch import Batch, concatenate, with_arrays, with_cells
from latentia.data.empty_rows import case_weights, is_complete
from latentia.data.formatting import count, percent
from latentia.data.messages import excerpt
from latentia.data.row_arguments import TARGET
from latentia.data.schema import level_key
from latentia.data.types import Array
from latentia.engine.abilities import has
from latentia.fitting import prediction
from latentia.fitting.description import Section
from latentia.fitting.fit import Fit
from latentia.fitting.group_profiles import Groups
from latentia.models.abilities import HasDistances, HasPosterior, PredictsTarget
from latentia.models.centres import dense
from latentia.models.components import restrict_to_labels

_SHOWN = 8  # rows in each table
_TYPICAL_ROWS = 300  # rows that are sampled to tell how surprising each column usually is
_MAX_COLUMNS = 200  # the most columns that are tried as the one responsible
_CONTEXT = 20  # rows on each side that stand in for the rest of a sequence
_MAX_DENSE_CELLS = 2**24  # only a sparse table's first rows are looked at, up to this many cells
_CODE = re.compile(r"[A-Za-z]{0,3}[-_]?\d[\d._-]*")  # an id such as 308 or P-017
_SURE = np.log(19)  # log odds beyond which a row is not in doubt
_SLIGHT = 0.01  # a cell that moves the log odds by less speaks for neither group


def notable_sections(
    fit: Fit, groups: Groups | None, batch: Batch, numbers: Array, quotes: bool
) -> list[Section]:
    """The sections of the most uncertain and the most unusual rows.

    `numbers` are the rows' numbers in the user's table. A page gets passed on to others, so it
    shows the rows' cells only if `quotes` is true.
    """
    if not isinstance(batch.X, np.ndarray):
        batch = batch[: max(1, _MAX_DENSE_CELLS // batch.X.shape[1])]
        batch = with_cells(batch, dense(batch.X))
    if batch.units.are_sequences and (order := batch.units.order) is not None:
        batch, numbers = batch[order], numbers[order]
    rows = _NotableRows(fit, groups, batch, numbers, quotes)
    return [section for section in (rows.uncertain(), rows.unusual()) if section.rows]


class _NotableRows:
    """Ranks rows, and blames a column by how hiding its cell changes a row's odds or score."""

    def __init__(
        self, fit: Fit, groups: Groups | None, rows: Batch, numbers: Array, quotes: bool
    ) -> None:
        self.quotes_cells = quotes
        self.fit = fit
        self.rows = rows
        self.numbers = numbers
        self.noun = fit.definition.noun
        self.has_posterior = has(fit.model, HasPosterior)
        self.has_target = not fit.layout.blocks  # a regression models nothing but its target
        self.context = 0 if rows.units.are_rows else _CONTEXT
        self.names = [*fit.names, "outliers"] if groups else []
        self.columns = np.arange(0 if self.has_target else min(rows.X.shape[1], _MAX_COLUMNS))
        if groups and groups.profiles:
            self.columns = np.array(
                [profile.position for profile in groups.most_distinctive(_MAX_COLUMNS)], np.intp
            )
        self.log_odds, self.scores = self._odds_and_scores(self.rows)
        self.is_observed = ~np.isnan(self.rows.X[:, self.columns])
        has_cells = is_complete(rows) if self.has_target else self.is_observed.any(axis=1)
        self.is_counted = has_cells & (self.rows.weights > 0)

    def uncertain(self) -> Section:
        """The section of the rows whose two likeliest groups are closest, or of such persons."""
        units = self.rows.units
        is_case = self.is_counted & (case_weights(self.rows) > 0)
        top = np.sort(self.log_odds, axis=1)[:, -2:]
        margins = np.where(is_case & (top.shape[1] > 1), top[:, -1] - top[:, 0], np.inf)
        chosen = np.argsort(margins, kind="stable")[:_SHOWN]
        chosen = chosen[margins[chosen] < (_SURE if self.has_posterior else np.inf)]
        if units.are_persons:
            return self._uncertain_persons(chosen)
        lines = []
        changes = self._changes_if_hidden(chosen)[0] if chosen.size else ()
        for row, change in zip(chosen, changes, strict=True):
            first, second = np.argsort(-self.log_odds[row], kind="stable")[:2]
            groups = self._group(row, first), self._group(row, second)
            cell = self._doubtful_cell(row, change[:, first] - change[:, second])
            lines.append([str(self.numbers[row]), *groups, cell])
        header = ["row", self.noun, "runner-up", "doubtful cell"]
        note = "The doubtful cell is the one that speaks most for the runner-up."
        return Section("The most uncertain rows", header, lines, [note], left=range(4))

    def _uncertain_persons(self, first_rows: Array) -> Section:
        units = self.rows.units
        sizes = np.bincount(units.index)[units.index]
        lines = [
            [
                self._person(row),
                *(self._group(row, j) for j in np.argsort(-self.log_odds[row], kind="stable")[:2]),
                f"{sizes[row]:,}",
            ]
            for row in first_rows
        ]
        header = ["person", self.noun, "runner-up", "rows"]
        return Section("The most uncertain persons", header, lines, left=range(3))

    def _person(self, row: int) -> str:
        """A row's person, by an id that is a code. Any other id may be a name, and counts as a cell."""
        units = self.rows.units
        if units.ids is not None and units.codes is not None:
            person = level_key(units.ids[units.codes[row]].as_py())
            if self.quotes_cells or _CODE.fullmatch(person):
                return excerpt(person)
        return f"that of row {self.numbers[row]}"

    def unusual(self) -> Section:
        """The section of the rows that score lowest, allowing for which cells they have."""
        usual = self._usual_surprises()
        lines = []
        excess = np.where(self.is_counted, -self.scores - self.is_observed @ usual, -np.inf)
        chosen = np.argsort(-excess, kind="stable")[: min(_SHOWN, self.is_counted.sum())]
        for row, surprises in zip(chosen, self._changes_if_hidden(chosen)[1], strict=True):
            a = self._culprit(row, surprises - usual)
            group = [self.names[self.log_odds[row].argmax()]] if self.names else []
            cells = [self._cell(row, a), *([self._expected(row, a)] if self.quotes_cells else [])]
            lines.append([str(self.numbers[row]), *cells, *group])
        header = [
            "row",
            "oddest cell",
            *(["expected"] if self.quotes_cells else []),
            *([self.noun] if self.names else []),
        ]
        note = '"Expected" is what the model would put in that cell, given the rest of the row.'
        if self.has_target:
            note = '"Expected" is what the row\'s group predicts.'
        if not self.quotes_cells:
            note = "Only the column is named; --report-cells also quotes the cell."
            if len(self.columns) < 2:  # there is no choice of a cell to blame
                header, *lines = ([line[0], *line[2:]] for line in (header, *lines))
                note = "--report-cells also quotes each row's value."
        return Section("The most unusual rows", header, lines, [note], left=range(4))

    def _doubtful_cell(self, row: int, blame: Array) -> str:
        """The cell that speaks most for the runner-up, as text.

        There may be none: a row can be in doubt for what it lacks, with no cell against its group.
        """
        least = _SLIGHT if self.has_posterior else 0.0
        if self.has_target or (blame[self.is_observed[row]] > least).any():
            return self._cell(row, self._culprit(row, blame))
        n_empty = int(np.isnan(self.rows.X[row]).sum())
        return f"none; {count(n_empty, 'empty cell')}" if n_empty else "none"

    def _usual_surprises(self) -> Array:
        """For each column, the median rise in a row's score when that cell is hidden.

        Densities have units, so each cell is measured against this median.
        """
        spaced = np.linspace(0, len(self.rows) - 1, min(len(self.rows), _TYPICAL_ROWS)).astype(int)
        pairs = zip(self._changes_if_hidden(spaced)[1].T, self.is_observed[spaced].T, strict=True)
        return np.array(
            [
                np.median(surprises[is_observed]) if is_observed.any() else 0.0
                for surprises, is_observed in pairs
            ]
        )

    def _odds_and_scores(self, rows: Batch) -> tuple[Array, Array]:
        """The (n, k) log odds of the components, and each row's log-likelihood."""

        def evaluate(fit: Fit, batch: Batch) -> Array:
            if self.has_posterior:
                posterior, scores = prediction.posterior(fit, batch)
                return np.column_stack([np.log(posterior.T + 1e-30), scores])
            model = fit.model
            if not has(model, HasDistances):
                return np.column_stack([np.zeros(len(batch)), prediction.scores(fit, batch)])
            log_odds = -model.squared_distances(fit.params, batch)
            restrict_to_labels(log_odds.T, batch.labels)
            return np.column_stack([log_odds, log_odds.max(axis=1)])

        table = prediction.answer_rows(self.fit, rows, evaluate)
        return table[:, :-1], table[:, -1]

    def _changes_if_hidden(self, chosen: Array) -> tuple[Array, Array]:
        """What hiding each column adds to these rows' odds (n, columns, k) and scores (n, columns)."""
        windows = [self.rows[self._around(row)] for row in chosen]
        positions = np.cumsum([0, *map(len, windows[:-1])]) + np.minimum(chosen, self.context)
        rows = concatenate(windows)

        def odds_and_scores(rows: Batch) -> Array:
            table = np.column_stack(self._odds_and_scores(rows))[positions]
            return np.asarray(np.nan_to_num(table, neginf=0.0))

        before = odds_and_scores(rows)
        changes = np.zeros((len(chosen), len(self.columns), before.shape[1]))
        for c, a in enumerate(self.columns):
            cells = np.array(rows.X)
            cells[positions, a] = np.nan
            changes[:, c] = odds_and_scores(with_cells(rows, cells)) - before
        return changes[:, :, :-1], changes[:, :, -1]

    def _around(self, row: int) -> slice:
        """The slice of a row and its neighbours in a sequence."""
        return slice(max(0, row - self.context), row + self.context + 1)

    def _culprit(self, row: int, blame: Array) -> int | None:
        """The column with the most blame, or None for the target."""
        return (
            None
            if self.has_target
            else int(self.columns[np.where(self.is_observed[row], blame, -np.inf).argmax()])
        )

    @functools.cached_property
    def _components(self) -> Array:
        return prediction.answer_rows(
            self.fit.unmerged, with_arrays(self.rows, labels=None), prediction.groups
        )

    def _expected(self, row: int, a: int | None) -> str:
        """What the model predicts for a row's cell in column a, or for its target, as text."""
        model = self.fit.model
        if has(model, PredictsTarget):
            means = model.target_means(self.fit.params, self.rows[row : row + 1])
            return self._format_value(means[0, self._components[row]], None, digits=3)
        if a is None or not prediction.can_impute(self.fit):
            return "-"
        window = with_arrays(self.rows[self._around(row)], labels=None)
        position = min(row, self.context)
        cells = np.array(window.X)
        cells[position, a] = np.nan
        filled = prediction.answer_rows(
            self.fit, with_cells(window, cells), prediction.imputed_cells
        )
        return self._format_value(filled.item(position, a), a, digits=3)

    def _cell(self, row: int, a: int | None) -> str:
        if a is None:
            name = self.fit.column_of(TARGET) or "target"
            value = self.rows.per_row["y"][row]
        else:
            name = self.fit.layout.schema.columns[a].name
            value = self.rows.X[row, a]
        return f"{name} = {self._format_value(value, a, digits=6)}" if self.quotes_cells else name

    def _group(self, row: int, j: int) -> str:
        return self.names[j] + (
            f" ({percent(np.exp(self.log_odds[row, j]))})" if self.has_posterior else ""
        )

    def _format_value(self, value: float, a: int | None, digits: int) -> str:
        """A value as text: the name of its level, or a number with all its digits before the point."""
        if a is not None and (levels := self.fit.layout.schema.columns[a].levels):
            return str(levels[int(value)])
        return f"{value:.0f}" if 10**digits <= abs(value) + 0.5 < 1e15 else f"{value:.{digits}g}"
