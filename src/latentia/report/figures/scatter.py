"""The rows in one or two columns, coloured by group."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy.sparse
from matplotlib.axes import Axes

from latentia.data.names import check_choice
from latentia.data.types import Array
from latentia.estimators.components import Clustering
from latentia.estimators.kmeans import KMeans
from latentia.report.figures.style import COLOURS, INK, axes, colour, label, legend, marker, require
from latentia.report.groups import Groups, Trait, groups_of

POINTS = 3000  # more would only cover each other
OUTLINED = 50  # groups; the same goes for their centres and ellipses
_TRIED = 8  # columns among which the clearest pair is sought
_OUTSIDE = 0.05  # the share of a group that its ellipse leaves out


def scatter(
    fitted: Any,
    X: Any,
    columns: Sequence[str] | None = None,
    ax: Axes | None = None,
    **per_row: Any,
) -> Axes:
    """Rows in two columns, coloured by group, with the ellipse that holds 95% of each group.

    Args:
        fitted: A `KMeans`, `GaussianMixture`, `Mixture` or `HMM`.
        X: The table. Up to 3,000 random rows are drawn.
        columns: Two names, or one for a histogram. By default, those that part the groups best.
        ax: Where to draw; by default, a new figure.
        **per_row: As for `fit`, such as `labels` or `sequences`.
    """
    require(fitted, (KMeans, Clustering), "scatter")
    groups = groups_of(fitted)
    traits = _named(groups, columns) if columns else groups.numeric[:_TRIED]
    if not traits:
        raise ValueError("a scatter plot needs a column of numbers that vary; try plot.profiles")
    cells, labels = _sample(fitted, X, per_row, [trait.position for trait in traits])
    if len(traits) > 2:
        pair = _clearest_pair(traits, cells, labels)
        traits, cells = [traits[a] for a in pair], cells[:, pair]
    ax = axes(ax)
    titles = dict(enumerate(groups.titles)) | ({-1: "outliers"} if labels.min() < 0 else {})
    if len(traits) == 1:
        _histogram(ax, cells[:, 0], labels)
        legend(ax, titles, marker="s")
    else:
        _points(ax, cells, labels)
        if len(groups.names) <= OUTLINED and not any(trait.is_relative for trait in traits):
            _centres(ax, groups, traits)
            _ellipses(ax, fitted, traits)
        legend(ax, titles)
    ax.set(xlabel=label(traits[0].name), ylabel=label(traits[1].name) if traits[1:] else "rows")
    ax.locator_params(axis="x", nbins=7)
    return ax


def _named(groups: Groups, columns: Sequence[str]) -> list[Trait]:
    names = [columns] if isinstance(columns, str) else list(columns)
    if len(names) > 2:
        raise ValueError(f"a scatter plot shows one column or two, not {len(names)}")
    numeric = {trait.name: trait for trait in groups.traits if trait.levels is None}
    for name in names:
        check_choice("column of numbers", name, numeric)
    return [numeric[name] for name in names]


def _sample(fitted: Any, X: Any, per_row: Any, positions: list[int]) -> tuple[Array, Array]:
    """These columns of some rows, and the rows' groups. A known class stands."""
    rows = fitted._rows(X, **per_row)
    labels = fitted.predict(X) if isinstance(fitted, KMeans) else fitted._assign(rows)[0]
    if rows.labels is not None:
        labels = np.where(rows.labels >= 0, rows.labels, labels)
    chosen = np.random.default_rng(0).permutation(np.flatnonzero(rows.weights))[:POINTS]
    cells = rows.X[chosen][:, positions]
    return cells.toarray() if scipy.sparse.issparse(cells) else cells, labels[chosen]


def _clearest_pair(traits: list[Trait], cells: Array, labels: Array) -> list[int]:
    """The two columns with the least overlap (Bhattacharyya's), summed over pairs of groups."""
    means = np.column_stack([trait.values / trait.spread for trait in traits])
    errors = (cells / [trait.spread for trait in traits] - means[labels])[labels >= 0]
    gaps = (means[:OUTLINED, None] - means[:OUTLINED]).reshape(-1, len(traits))

    def overlap(pair: list[int]) -> float:
        whole = errors[:, pair][~np.isnan(errors[:, pair]).any(axis=1)]
        if len(whole) < 3:
            return np.inf
        squares = ((gaps[:, pair] @ np.linalg.pinv(np.cov(whole.T))) * gaps[:, pair]).sum(axis=1)
        return float(np.exp(-squares / 8).sum())

    return min(map(list, itertools.combinations(range(len(traits)), 2)), key=overlap)


def _histogram(ax: Axes, values: Array, labels: Array) -> None:
    values, labels = values[~np.isnan(values)], labels[~np.isnan(values)]
    if not values.size:
        return
    bins: Any = 40
    if (values == values.round()).all():  # each bar must span as many whole numbers as the next
        width = np.ceil((np.ptp(values) + 1) / bins)
        bins = np.arange(values.min() - 0.5, values.max() + width, width)
    present = np.unique(labels)
    parts = [values[labels == j] for j in present]
    ax.hist(parts, bins, histtype="stepfilled", stacked=True, color=[colour(j) for j in present])


def _points(ax: Axes, cells: Array, labels: Array) -> None:
    looks = np.where(labels < 0, -1, labels % OUTLINED)
    size = 18 if len(cells) < 1000 else 7
    for j in np.unique(looks):
        x, y = cells[looks == j].T
        ax.scatter(x, y, size, color=colour(j), marker=marker(j), alpha=0.7, linewidths=0)


def _centres(ax: Axes, groups: Groups, traits: list[Trait]) -> None:
    """Crosses, or the groups' names once there are too many for a legend."""
    x, y = (trait.values for trait in traits)
    if len(groups.names) <= len(COLOURS):
        ax.scatter(x, y, 60, marker="+", color=INK, linewidths=1.2, zorder=3)
        return
    tag = {"boxstyle": "round,pad=0.1", "facecolor": "white", "alpha": 0.8, "linewidth": 0}
    for j, name in enumerate(groups.names):
        ax.text(x[j], y[j], label(name, 10), ha="center", va="center", size=7, bbox=tag)


def _ellipses(ax: Axes, fitted: Any, traits: list[Trait]) -> None:
    """Only a block of Gaussian or Student columns has them."""
    if isinstance(fitted, KMeans):
        return
    families, positions = fitted._layout.families, [trait.position for trait in traits]
    family = families[positions[0]]
    if family not in ("gaussian", "student") or family != families[positions[1]]:
        return
    shown = fitted._distributions()[family]
    at = np.searchsorted(fitted._layout.blocks[family], positions)
    turn = np.linspace(0, 2 * np.pi, 100)
    for j, matrix in enumerate(shown[1]):
        if family == "student":  # in two dimensions, a quantile of F has a closed form
            squared_radius = shown.df[j] * (_OUTSIDE ** (-2 / shown.df[j]) - 1)
        else:
            squared_radius = -2 * np.log(_OUTSIDE)
        part = np.diag(matrix[at]) if matrix.ndim == 1 else matrix[np.ix_(at, at)]
        variances, directions = np.linalg.eigh(part)
        radii = np.sqrt(np.maximum(variances, 0) * squared_radius)
        x, y = shown.means[j, at, None] + directions * radii @ [np.cos(turn), np.sin(turn)]
        ax.plot(x, y, color=colour(j), linewidth=1.3)
