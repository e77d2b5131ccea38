"""Plot the rows in one or two columns, coloured by group."""

import itertools
from collections.abc import Sequence

import numpy as np
import scipy
from matplotlib.axes import Axes

from latentia.data.batch import Batch, on_host
from latentia.data.messages import check_choice
from latentia.data.types import Array
from latentia.fitting import prediction
from latentia.fitting.column_families import AMOUNT
from latentia.fitting.fit import Fit
from latentia.fitting.group_profiles import ColumnProfile, Groups
from latentia.fitting.row_figures import compressed
from latentia.report.figures.style import (
    COLOURS,
    INK,
    axes,
    colour,
    label,
    legend,
    marker,
    use_amount_scale,
)

POINTS = 3000  # the most rows that are drawn; more would only cover each other
MAX_CENTRES = 50  # the most groups whose centres are marked; more would only cover each other
_MAX_ELLIPSES = 6  # the most groups that get ellipses; more are a tangle
_TRIED_COLUMNS = 8  # columns among which the clearest pair is sought
_BINS = 40


def draw_scatter(
    fit: Fit,
    groups: Groups,
    rows: Batch,
    columns: Sequence[str] | None = None,
    ax: Axes | None = None,
) -> Axes:
    profiles = _named_profiles(groups, columns) if columns else groups.numeric[:_TRIED_COLUMNS]
    if not profiles:
        raise ValueError("a scatter plot needs a column of numbers that vary; try plot.profiles")
    cells, labels = _sample(fit, rows, [profile.position for profile in profiles])
    if len(profiles) > 2:
        pair = _clearest_pair(profiles, cells, labels)
        profiles = [profiles[a] for a in pair]
        cells = cells[:, pair]
    ax = axes(ax)
    titles = dict(enumerate(fit.titles)) | ({-1: "outliers"} if labels.min() < 0 else {})
    for axis, profile, values in zip((ax.xaxis, ax.yaxis), profiles, cells.T, strict=False):
        if profile.kind == AMOUNT:
            use_amount_scale(axis, values)
    if len(profiles) == 1:
        _histogram(ax, cells[:, 0], labels)
        legend(ax, titles, marker="s")
    else:
        _points(ax, cells, labels)
        if fit.k <= MAX_CENTRES and not any(profile.is_relative for profile in profiles):
            _centres(ax, fit.names, profiles)
        if fit.k <= _MAX_ELLIPSES:
            _ellipses(ax, groups, profiles)
        legend(ax, titles)
    ax.set(
        xlabel=label(profiles[0].name), ylabel=label(profiles[1].name) if profiles[1:] else "rows"
    )
    if ax.get_xscale() == "linear":
        ax.locator_params(axis="x", nbins=7)
    return ax


def _named_profiles(groups: Groups, columns: Sequence[str]) -> list[ColumnProfile]:
    """The profiles of the one or two numeric columns that the user named."""
    names = [columns] if isinstance(columns, str) else list(columns)
    if len(names) > 2:
        raise ValueError(f"a scatter plot shows one column or two, not {len(names)}")
    numeric = {
        profile.name: profile for profile in groups.profiles if profile.kind != "categorical"
    }
    for name in names:
        check_choice("column of numbers", name, numeric)
    return [numeric[name] for name in names]


def _sample(fit: Fit, rows: Batch, positions: list[int]) -> tuple[Array, Array]:
    """The cells of a random sample of rows in these columns, and the rows' groups.

    A row with a known class keeps it.
    """
    labels = prediction.answer_rows(fit, rows, prediction.groups)
    chosen = np.random.default_rng(0).permutation(np.flatnonzero(rows.weights))[:POINTS]
    cells = on_host(rows[chosen]).X[:, positions]
    return cells.toarray() if scipy.sparse.issparse(cells) else cells, labels[chosen]


def _clearest_pair(profiles: list[ColumnProfile], cells: Array, labels: Array) -> list[int]:
    """The two columns with the least overlap (Bhattacharyya's), summed over pairs of groups."""
    columns = [
        compressed(x) if p.kind == AMOUNT else x / p.spread
        for p, x in zip(profiles, cells.T, strict=True)
    ]
    cells, labels = np.column_stack(columns)[labels >= 0], labels[labels >= 0]
    present, labels = np.unique(labels, return_inverse=True)
    members = labels == np.arange(len(present))[:, None]
    means = members @ np.nan_to_num(cells) / np.maximum(members * 1.0 @ ~np.isnan(cells), 1)
    residuals = cells - means[labels]
    gaps = (means[:MAX_CENTRES, None] - means[:MAX_CENTRES]).reshape(-1, len(profiles))

    def overlap(pair: list[int]) -> float:
        complete = residuals[:, pair][~np.isnan(residuals[:, pair]).any(axis=1)]
        if len(complete) < 3:
            return np.inf
        squared_distances = (
            (gaps[:, pair] @ np.linalg.pinv(np.cov(complete.T))) * gaps[:, pair]
        ).sum(axis=1)
        return float(np.exp(-squared_distances / 8).sum())

    return min(map(list, itertools.combinations(range(len(profiles)), 2)), key=overlap)


def _histogram(ax: Axes, values: Array, labels: Array) -> None:
    values, labels = values[~np.isnan(values)], labels[~np.isnan(values)]
    if not values.size:
        return
    bins: int | list[float] = _BINS
    if ax.get_xscale() != "linear":
        scale = ax.xaxis.get_transform()
        low, high = scale.transform(np.array([values.min(), values.max()]))
        bins = scale.inverted().transform(np.linspace(low - 1e-6, high + 1e-6, _BINS + 1)).tolist()
    elif (values == values.round()).all():  # each bar must span as many whole numbers as the next
        width = np.ceil((np.ptp(values) + 1) / _BINS)
        bins = np.arange(values.min() - 0.5, values.max() + width, width).tolist()
    present = np.unique(labels)
    parts = [values[labels == j] for j in present]
    ax.hist(parts, bins, histtype="stepfilled", stacked=True, color=[colour(j) for j in present])


def _points(ax: Axes, cells: Array, labels: Array) -> None:
    styles = np.where(labels < 0, -1, labels % MAX_CENTRES)
    size = 18 if len(cells) < 1000 else 7
    for j in np.unique(styles):
        x, y = cells[styles == j].T
        ax.scatter(x, y, size, color=colour(j), marker=marker(j), alpha=0.7, linewidths=0)


def _centres(ax: Axes, names: list[str], profiles: list[ColumnProfile]) -> None:
    """Mark the groups' centres with crosses, or with their names if there are too many for a legend."""
    x, y = (profile.values for profile in profiles)
    if len(names) <= len(COLOURS):
        ax.scatter(x, y, 60, marker="+", color=INK, linewidths=1.2, zorder=3)
        return
    tag = {"boxstyle": "round,pad=0.1", "facecolor": "white", "alpha": 0.8, "linewidth": 0}
    for j, name in enumerate(names):
        ax.text(x[j], y[j], label(name, 10), ha="center", va="center", size=7, bbox=tag)


def _ellipses(ax: Axes, groups: Groups, profiles: list[ColumnProfile]) -> None:
    """Draw each group's 95% ellipse, if the two columns are in one correlated block."""
    wanted = [profile.position for profile in profiles]
    angles = np.linspace(0, 2 * np.pi, 100)
    for positions, *shapes, shifts in groups.ellipsoids:
        if not np.isin(wanted, positions).all():
            continue
        indices = np.searchsorted(positions, wanted)
        for j, (centre, matrix, squared_radius) in enumerate(zip(*shapes, strict=True)):
            covariance = (
                np.diag(matrix[indices]) if matrix.ndim == 1 else matrix[np.ix_(indices, indices)]
            )
            variances, directions = np.linalg.eigh(covariance)
            radii = np.sqrt(np.maximum(variances, 0) * squared_radius)
            ring = centre[indices, None] + directions * radii @ [np.cos(angles), np.sin(angles)]
            for line, shift in zip(ring, () if shifts is None else shifts[indices], strict=False):
                if not np.isnan(shift):
                    line[:] = np.maximum(np.exp(line) - shift, 0)
            ax.plot(*ring, color=colour(j), linewidth=1.3)
