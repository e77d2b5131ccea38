"""The pictures of a fit. Each draws on `ax`, or on a new one, and returns it."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from latentia.data.names import check_choice
from latentia.data.types import Array
from latentia.estimators.kmeans import KMeans
from latentia.inference.selection import Selection
from latentia.report.choice import best_by_size, sound_rows
from latentia.report.groups import Groups, groups_of, noun_of
from latentia.report.text import plain

# Okabe and Ito's colours, which most colour-blind readers can tell apart, and then three more.
COLOURS = (
    "#0072B2",
    "#E69F00",
    "#009E73",
    "#CC79A7",
    "#56B4E9",
    "#D55E00",
    "#7A5195",
    "#8C6D31",
    "#B5B000",
    "#333333",
)
_MARKERS = "os^Dv"
_GREY = "#9aa0a6"
_POINTS = 3000  # more would only cover each other
_ELLIPSE = 5.991  # the squared radius that holds 95% of a normal in two dimensions


def label(text: object, most: int = 36) -> str:
    """The user's text, short, and never read as mathematics."""
    text = plain(text)
    return (text if len(text) <= most else text[: most - 1] + "\u2026").replace("$", r"\$")


def axes(ax: Axes | None) -> Axes:
    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.subplots(layout="constrained")[1]
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def colour(j: int) -> str:
    return COLOURS[j % len(COLOURS)] if j >= 0 else _GREY


def legend(ax: Axes, handles: Sequence[Any], titles: Sequence[str]) -> None:
    if 1 < len(handles) <= 12:
        shown = [label(title, 20) for title in titles]
        across = max(1, min(4, 40 // (max(map(len, shown)) + 3)))
        spacing: dict[str, Any] = {"handletextpad": 0.3, "handlelength": 1, "columnspacing": 1}
        ax.legend(
            handles,
            shown,
            loc="lower right",
            bbox_to_anchor=(1, 1),
            ncols=across,
            frameon=False,
            **spacing,
        )


def numeric_columns(groups: Groups) -> list[int]:
    """Best separated first."""
    numeric = [a for a, trait in enumerate(groups.traits) if trait.levels is None and trait.spread]
    return sorted(numeric, key=lambda a: -groups.traits[a].explained)


def _clearest_pair(groups: Groups, cells: Array, labels: Array) -> list[int]:
    """The two columns in which the groups overlap least, pair of groups by pair of groups."""

    def overlap(pair: tuple[int, int]) -> float:
        means = np.column_stack([groups.traits[a].values for a in pair])
        errors = (cells[:, pair] - means[labels])[labels >= 0]
        errors = errors[~np.isnan(errors).any(axis=1)]
        if len(errors) < 3:
            return np.inf
        gaps = (means[:30, None] - means[:30]).reshape(-1, 2)
        return float(
            np.exp(-((gaps @ np.linalg.pinv(np.cov(errors.T))) * gaps).sum(axis=1) / 8).sum()
        )

    numeric = numeric_columns(groups)[:8]
    return list(min(itertools.combinations(numeric, 2), key=overlap, default=numeric))


def scatter(
    fitted: Any,
    X: Any,
    columns: Sequence[str] | None = None,
    ax: Axes | None = None,
    **per_row: Any,
) -> Axes:
    """Rows in two columns, coloured by group, with the ellipses that hold 95% of each Gaussian.

    By default the columns are those that part the groups best. One column gives a histogram.
    """
    ax, groups = axes(ax), groups_of(fitted)
    names, places = [t.name for t in groups.traits], [t.position for t in groups.traits]
    cells, labels = fitted._rows(X).X, fitted.predict(X, **per_row)
    rows = np.random.default_rng(0).permutation(len(labels))[:_POINTS]
    cells, labels = (
        np.asarray(cells[rows].toarray() if hasattr(cells, "toarray") else cells[rows])[:, places],
        labels[rows],
    )
    for name in columns or ():
        check_choice("column of numbers", name, [t.name for t in groups.traits if t.levels is None])
    pair = (
        [names.index(name) for name in columns]
        if columns
        else _clearest_pair(groups, cells, labels)
    )
    if len(pair) not in (1, 2):
        raise ValueError("a scatter plot needs one or two columns of numbers; try profiles")
    shown = [j for j in (*range(len(groups.names)), -1) if j >= 0 or (labels == j).any()]
    if len(pair) == 1:
        parts = [cells[(labels == j) & ~np.isnan(cells[:, pair[0]]), pair[0]] for j in shown]
        bars: Any = ax.hist(parts, bins=40, stacked=True, color=[colour(j) for j in shown])[2]
        handles = [bar[0] for bar in bars] if len(shown) > 1 else []
    else:
        style: dict[str, Any] = {"s": 16 if len(rows) < 1000 else 6, "alpha": 0.7, "linewidths": 0}
        handles = [
            ax.scatter(
                *cells[labels == j][:, pair].T,
                color=colour(j),
                marker=_MARKERS[j % len(_MARKERS)],
                **style,
            )
            for j in shown
        ]
        _outline(ax, fitted, groups, pair)
    ax.set(xlabel=label(names[pair[0]]), ylabel=label(names[pair[1]]) if pair[1:] else "rows")
    legend(ax, handles, [groups.titles[j] if j >= 0 else "outliers" for j in shown])
    return ax


def _outline(ax: Axes, fitted: Any, groups: Groups, pair: list[int]) -> None:
    centres = np.column_stack([groups.traits[a].values for a in pair])
    ax.scatter(
        centres[:, 0], centres[:, 1], marker="+", color="black", s=60, linewidths=1.2, zorder=3
    )
    if isinstance(fitted, KMeans):
        return
    pair = [groups.traits[a].position for a in pair]
    (model, params), turn = fitted._fitted(), np.linspace(0, 2 * np.pi, 100)
    for family, own, columns in zip(
        model.emissions.families, params.components, model.emissions.columns, strict=True
    ):
        if family.is_correlated and set(pair) <= set(columns.tolist()):
            shown, at = family.export(own), np.searchsorted(columns, pair)
            df = getattr(
                shown, "df", None
            )  # for a Student, the radius comes from the F distribution
            radii = np.full(len(centres), _ELLIPSE) if df is None else df * (0.05 ** (-2 / df) - 1)
            for j, (centre, matrix) in enumerate(zip(centres, shown[1], strict=True)):
                values, vectors = np.linalg.eigh(matrix[np.ix_(at, at)])
                ring = (
                    vectors
                    * np.sqrt(np.maximum(values, 0) * radii[j])
                    @ [np.cos(turn), np.sin(turn)]
                )
                ax.plot(*(centre[:, None] + ring), color=colour(j), linewidth=1.3)


def profiles(fitted: Any, ax: Axes | None = None) -> Axes:
    """How far each group lies from the table's average, in the columns that differ most."""
    ax, groups = axes(ax), groups_of(fitted)
    names, lines, weights = [], [], groups.shares / groups.shares.sum()
    for trait in groups.telling(14):
        name, values, spread = label(trait.name, 24), trait.values, trait.spread
        if trait.levels is not None:
            level = int((weights @ (values - weights @ values) ** 2).round(12).argmax())
            name, values = (
                f"{label(trait.name, 16)} = {label(trait.levels[level], 12)}",
                values[:, level],
            )
            spread = np.sqrt(max(weights @ values * (1 - weights @ values), 0.0))
        names.append(name)
        lines.append((values - weights @ values) / (spread or 1.0))
    places, gaps, k = np.arange(len(names)), np.array(lines), len(weights)
    ax.axvline(0, color=_GREY, linewidth=1)
    ax.hlines(places, gaps.min(axis=1), gaps.max(axis=1), color="#dadce0", linewidth=2)
    handles = [
        ax.scatter(
            gaps[:, j],
            places + 0.3 * (j - (k - 1) / 2) / k,
            color=colour(j),
            marker=_MARKERS[j % len(_MARKERS)],
            zorder=3,
        )
        for j in range(k)
    ]
    ax.set_yticks(places, names)
    ax.set(ylim=(len(names) - 0.5, -0.5), xlabel="standard deviations from the average")
    legend(ax, handles, groups.titles)
    return ax


def criterion(selection: Selection, ax: Axes | None = None) -> Axes:
    """The criterion of every sound candidate against its size, with the best of each size joined."""
    ax, name, best = axes(ax), selection.criterion, best_by_size(selection)
    rows, k = sound_rows(selection), selection.best.n_components
    ax.scatter(
        [row.get("n_components", k) for row in rows], [row[name] for row in rows], s=10, color=_GREY
    )
    ax.plot(list(best), [row[name] for row in best.values()], "o-", color=colour(0))
    if k in best:
        ax.scatter(
            [k],
            [best[k][name]],
            s=170,
            facecolors="none",
            edgecolors=colour(5),
            linewidths=2,
            zorder=3,
        )
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    ax.ticklabel_format(axis="y", useOffset=False)
    ax.set(
        xlabel=f"number of {noun_of(selection.best)}s", ylabel=f"{name.upper()} (lower is better)"
    )
    return ax


def trace(fitted: Any, ax: Axes | None = None) -> Axes:
    """The objective after each step of the winning start."""
    ax, falls = axes(ax), isinstance(fitted, KMeans)
    values = -fitted.trace_ if falls else fitted.trace_
    ax.plot(
        np.arange(1, len(values) + 1),
        values,
        "o-" if len(values) < 40 else "-",
        color=colour(0),
        markersize=4,
    )
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    ax.ticklabel_format(axis="y", useOffset=False)
    ax.set(xlabel="step", ylabel="inertia" if falls else "log-likelihood")
    return ax
