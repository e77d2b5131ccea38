"""Compares a table with what a fitted model expects: the groups' shares, the scores and the columns.

A change raises the alarm only if it is both too large for chance and large enough to matter. The second
condition keeps a model that is only roughly right from raising it on every large table. Only sums are
kept, so a table may come in any number of batches.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import scipy

from latentia.data.formatting import percent
from latentia.data.messages import quoted
from latentia.data.partitioned.row_sets import Rows
from latentia.data.types import Array, Arrow
from latentia.engine import trees
from latentia.engine.abilities import hints_of
from latentia.engine.executor import Executor
from latentia.engine.thread_pool import Pool
from latentia.fitting.fit import Fit
from latentia.inference.drift_measures import Measures, Sums
from latentia.inference.exemplars import check_has_groups

_FALSE_ALARMS = 0.01  # the chance of one from each of the three comparisons, if the model is exact
# The least changes that matter. The first two are in standard deviations within a group.
_MIN_SHIFT, _MIN_SCORE_SHIFT = 0.4, 0.5
_MIN_MOVED_SHARE, _MIN_EMPTY_SHARE = 0.05, 0.1
_MIN_SPREAD = 2.0  # if the rows fit worse, a column that varies this many times as much is to blame
_MAX_NAMED = 3  # columns among the findings
_TEMPLATE_ROWS = 1024  # rows whose predictors and units the simulation repeats
_CELL_CYCLES = 30.0
_MIN_ROWS = 10  # a group with fewer rows in the table is not judged
_OPTIMISM = 3.0  # new rows may score this many nats worse for each parameter and training row


@dataclass(frozen=True, eq=False)
class Drift:
    """The outcome of `drift`.

    Attributes:
        has_changed: Whether the table differs from what the model expects, by enough to matter.
        findings: Each such difference, in words.
        shares: Each group's share of the table.
        expected_shares: Its share of the table that was fitted.
        score_shift: The change in the mean score, in standard deviations. Below 0, the rows fit worse.
        columns: An Arrow table with the most changed column first. It has the `column`, its largest `shift`
            in standard deviations within a group, that `group`, the `spread` within groups as a multiple of
            the model's, the share of cells that are `empty` or have a new level, and `has_changed`.
    """

    has_changed: bool
    findings: tuple[str, ...]
    shares: Array
    expected_shares: Array = field(repr=False)
    score_shift: float
    columns: Arrow = field(repr=False)
    titles: tuple[str, ...] = field(repr=False)


class Shifts(NamedTuple):
    """Some changes of means, in standard deviations."""

    sizes: Array
    margins: Array  # the size that chance alone could give each

    @property
    def certain(self) -> Array:
        """The part of each size that chance cannot explain."""
        return np.asarray(np.abs(self.sizes) - self.margins)

    def exceed(self, least: float) -> Array:
        return np.asarray((self.certain > 0) & (np.abs(self.sizes) > least))


def _shifts(change: Array, deviation: Array, variance: Array, n_rows: Array) -> Shifts:
    """`variance` is that of each change, which rests on `n_rows`. The margins allow for their number."""
    is_judged = (n_rows >= _MIN_ROWS) & (deviation > 0) & np.isfinite(change + variance)
    deviation = np.where(is_judged, deviation, np.inf)
    critical = scipy.special.stdtrit(
        np.fmax(n_rows - 1, 1), 1 - _FALSE_ALARMS / (2 * max(1, is_judged.sum()))
    )
    return Shifts(
        np.nan_to_num(change / deviation), np.nan_to_num(critical * np.sqrt(variance) / deviation)
    )


class Watch:
    """Adds up the measures of a table that may come in parts."""

    def __init__(self, fit: Fit) -> None:
        check_has_groups(fit)
        self.fit = fit
        self._measures: Measures | None = None
        self._sums: Sums | None = None

    def add(self, rows: Rows) -> None:
        with Pool(self.fit.definition.n_jobs) as pool:
            cost = hints_of(self.fit.model).cost
            executor = Executor(
                rows,
                pool,
                cost._replace(row=cost.row + _CELL_CYCLES * len(self.fit.layout.families)),
            )
            self._measures = self._measures or Measures(self.fit, executor.sample(_TEMPLATE_ROWS))
            sums = executor.total(self._measures.sums)
        self._sums = sums if self._sums is None else trees.add(self._sums, sums)

    @property
    def has_rows(self) -> bool:
        return self._sums is not None

    def result(self) -> Drift:
        if not (self._measures and self._sums and self._sums.weight):
            raise ValueError("no row has a cell to compare")
        return _compare(self._measures, self._sums)


def _compare(measures: Measures, sums: Sums) -> Drift:
    """Judge the sums of a table."""
    with np.errstate(divide="ignore", invalid="ignore"):
        fit = measures.fit
        score = _score_shift(measures, sums)
        # With heavy tails, most batches fit better than the mean, so only a worse fit counts.
        fits_worse = bool(score.exceed(_MIN_SCORE_SHIFT)[0] and score.sizes[0] < 0)
        columns, findings = _columns(measures, sums, fits_worse=fits_worse)
        shares = sums.mass / sums.mass.sum()
        expected = measures.shares
        middle = (shares + expected) / 2
        n_cases = sums.n_cases / measures.persistence
        variance = (
            middle * (1 - middle) * (1 / n_cases + measures.persistence / measures.n_fitted_cases)
        )
        moved = _shifts(
            shares - expected, np.ones(len(shares)), variance, np.full(len(shares), n_cases)
        )
        if (moved.certain > 0).any() and np.abs(moved.sizes).sum() / 2 > _MIN_MOVED_SHARE:
            j = int(moved.certain.argmax())
            title = [*fit.titles, "the outliers"][j]
            findings.append(
                f"{title} has {percent(shares[j])} of the {fit.case_noun}s, "
                f"where it had {percent(expected[j])}"
            )
    if fits_worse:
        findings.append("the rows fit the model far worse than its own did")
    return Drift(
        bool(findings),
        tuple(findings),
        shares[: fit.k],
        expected[: fit.k],
        float(score.sizes[0]),
        columns,
        tuple(fit.titles),
    )


def _score_shift(measures: Measures, sums: Sums) -> Shifts:
    count, total, squares = sums.scores
    mean, n_rows = total / count, count * sums.rows_per_weight
    variance = max(squares / count - mean**2, measures.score_deviation**2)
    error = variance * (sums.inflation[-1] / n_rows + 1 / measures.n_fitted)
    # A fit scores its own rows too well.
    optimism = _OPTIMISM * measures.nat * measures.fit.n_parameters / measures.n_fitted
    change = mean - measures.score
    change = change if change > 0 else min(0.0, change + optimism)
    return _shifts(
        *(np.array([part]) for part in (change, measures.score_deviation, error, n_rows))
    )


def _columns(measures: Measures, sums: Sums, *, fits_worse: bool) -> tuple[Arrow, list[str]]:
    """The table of the columns, and findings for those that have changed most."""
    fit, profile = measures.fit, measures.fit.layout.profile
    mass = sums.row_mass[:, None]
    change = sums.first / mass
    variance = np.maximum(sums.second / mass - change**2, 0.0)
    n_rows = np.broadcast_to(mass * sums.rows_per_weight / sums.inflation[:-1], change.shape)
    error = (
        np.maximum(variance, measures.variances) / n_rows
        + measures.variances * measures.uncertainty
    )
    within = _shifts(change, np.sqrt(measures.variances), error, n_rows)
    spreads = np.sqrt(
        np.nansum(mass * variance, axis=0) / np.nansum(mass * measures.variances, axis=0)
    )

    n_all = np.full(len(profile.missing), sums.weight * sums.rows_per_weight)
    empty = sums.empty / sums.weight
    middle = (empty + profile.missing) / 2
    emptier = _shifts(
        (empty - profile.missing).clip(0),
        np.ones(len(empty)),
        middle * (1 - middle) * (1 / n_all + 1 / measures.n_fitted),
        n_all,
    )
    is_emptier, is_moved = emptier.exceed(_MIN_EMPTY_SHARE), within.exceed(_MIN_SHIFT)
    ranks = np.where(
        is_moved,
        np.abs(within.sizes) + 1,
        within.certain.clip(None, 0) + np.abs(within.sizes) / 1e3,
    )

    lines = []
    for a, (name, features) in enumerate(measures.features_by_column.items()):
        line: dict[str, Any] = {
            "column": name,
            "shift": 0.0,
            "group": None,
            "spread": math.nan,
            "empty": 0.0,
            "has_changed": False,
        }
        rank = -math.inf
        if len(features):
            j, place = np.unravel_index(ranks[:, features].argmax(), (fit.k, len(features)))
            feature, spread = features[place], float(spreads[features[0]])
            line |= {
                "shift": float(within.sizes[j, feature]),
                "group": fit.names[j],
                "spread": spread,
                "has_changed": bool(is_moved[j, feature]),
            }
            is_wider = fits_worse and _MIN_SPREAD < spread < math.inf
            line["has_changed"] |= is_wider
            rank = max(ranks[j, feature], spread if is_wider else -math.inf)
        if a < len(empty):
            line |= {
                "empty": float(empty[a]),
                "has_changed": line["has_changed"] or bool(is_emptier[a]),
            }
            rank = max(rank, 1 + 4 * emptier.sizes[a] if is_emptier[a] else -math.inf)
        lines.append((rank, bool(a < len(empty) and is_emptier[a]), line))
    lines.sort(key=lambda entry: -entry[0])
    return pa.Table.from_pylist([line for *_, line in lines]), list(_column_findings(fit, lines))


def _column_findings(fit: Fit, lines: list[tuple[float, bool, dict[str, Any]]]) -> Iterator[str]:
    for _, is_emptier, line in lines[:_MAX_NAMED]:
        name = quoted([line["column"]])
        if is_emptier:
            yield f"{name} is empty, or has a new level, in {percent(line['empty'])} of the rows"
        elif line["has_changed"] and abs(line["shift"]) > max(_MIN_SHIFT, line["spread"] / 4):
            group = fit.titles[fit.names.index(line["group"])]
            yield f"{name} has moved by {abs(line['shift']):,.1f} standard deviations in {group}"
        elif line["has_changed"]:
            yield f"{name} varies {line['spread']:,.1f} times as much as it did"
