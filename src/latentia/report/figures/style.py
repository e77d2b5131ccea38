"""What the pictures have in common: axes, colours, legends and safe text."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.lines import Line2D
from matplotlib.ticker import FixedLocator, NullLocator, ScalarFormatter

from latentia.data.formatting import escape_controls
from latentia.data.types import Array
from latentia.fitting.row_figures import linear_width

# Okabe and Ito's colours, which most colour-blind readers can tell apart, and then four more.
COLOURS = (
    *("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00"),
    *("#7A5195", "#8C6D31", "#B5B000", "#555555"),
)
GREY, INK = "#9aa0a6", "#202124"
_MARKERS = "os^Dv"
_LEGEND_WIDTH = 44  # characters on one line
_MAX_ANNOTATED_COLUMNS = 10  # a heat map with more columns has cells too narrow for numbers


def axes(ax: Axes | None, height: float = 4.8) -> Axes:
    """Style `ax` and return it. If it is None, make a new figure that is `height` inches high."""
    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.subplots(figsize=(6.4, height), layout="constrained")[1]
    ax.spines[["top", "right"]].set_visible(False)
    for axis in (ax.xaxis, ax.yaxis):  # numbers in full, with no offset or power in a corner
        formatter = axis.get_major_formatter()
        if isinstance(formatter, ScalarFormatter):
            formatter.set_useOffset(False)
            formatter.set_powerlimits((-5, 9))
    return ax


def label(text: object, most: int = 36) -> str:
    """The user's text as a label: at most `most` characters, and never read as mathematics.

    Long names often differ only at the end, so the middle is cut.
    """
    text = escape_controls(text)
    if len(text) > most:
        tail = most // 4
        text = f"{text[: most - tail - 1]}\u2026{text[-tail:]}"
    return text.replace("$", r"\$")


def colour(j: int) -> str:
    """The colour of group j. Group -1, the outliers, is grey."""
    return COLOURS[j % len(COLOURS)] if j >= 0 else GREY


def marker(j: int) -> str:
    """The marker of group j. Groups of one colour get different markers."""
    return _MARKERS[(j + j // len(COLOURS)) % len(_MARKERS)] if j >= 0 else "X"


def legend(ax: Axes, titles: Mapping[int, str], **appearance: str | float) -> None:
    """Add a legend of the groups above the axes. It is left out once colours repeat."""
    if len(titles) < 2 or max(titles) >= len(COLOURS):
        return
    shown = [label(title, 20) for title in titles.values()]
    key_style: dict[str, Any] = {"linestyle": "", **appearance}
    keys = [
        Line2D([], [], **{"color": colour(j), "marker": marker(j), **key_style}) for j in titles
    ]
    n_columns = max(1, _LEGEND_WIDTH // (max(map(len, shown)) + 3))
    order = np.argsort(np.arange(len(keys)) % n_columns, kind="stable")  # a legend fills by column
    ax.legend(
        [keys[i] for i in order],
        [shown[i] for i in order],
        loc="lower right",
        bbox_to_anchor=(1, 1),
        ncols=n_columns,
        frameon=False,
        borderaxespad=0.2,
        columnspacing=1,
        handlelength=1,
        handletextpad=0.3,
    )


def heat_map(
    ax: Axes,
    heat: Array,
    cells: Sequence[Sequence[str]],
    row_labels: Sequence[str],
    column_labels: Sequence[str],
    limit: float,
    bar_label: str,
) -> None:
    """Draw a table of `cells`, coloured by `heat` from blue at minus `limit` to red at plus `limit`.

    The row and column labels must already have been through `label`.
    """
    mesh = ax.pcolormesh(
        heat, cmap="RdBu_r", vmin=-limit, vmax=limit, edgecolors="white", linewidth=0.5
    )
    bar = ax.figure.colorbar(
        mesh, ax=ax, ticks=[-limit, 0, limit], fraction=0.04, pad=0.02, aspect=25
    )
    bar.set_label(bar_label, size="small", labelpad=0)
    assert bar.solids
    bar.solids.set_rasterized(False)  # a page embeds no bitmap
    bar.solids.set_edgecolor("face")
    bar.ax.spines[:].set_visible(False)
    if len(column_labels) <= _MAX_ANNOTATED_COLUMNS:
        size = "small" if len(column_labels) <= 6 else "xx-small"
        for (a, j), value in np.ndenumerate(heat):
            ink = "white" if abs(value) > 0.6 * limit else INK
            ax.text(j + 0.5, a + 0.5, cells[a][j], ha="center", va="center", color=ink, size=size)
    stride = -(-len(column_labels) // 24)
    ax.set_xticks(np.arange(0.5, len(column_labels), stride), column_labels[::stride])
    ax.set_yticks(np.arange(0.5, len(row_labels)), row_labels)
    if sum(map(len, column_labels[::stride])) > 24:
        ax.tick_params(
            axis="x",
            labelrotation=90 if max(map(len, column_labels)) > 2 else 0,
            labelsize="small" if len(column_labels) < 16 else "x-small",
        )
    ax.set_ylim(len(row_labels), 0)
    ax.spines[:].set_visible(False)
    ax.tick_params(length=0)


def use_amount_scale(axis: Axis, values: Array) -> None:
    """Give an axis a log scale with plain numbers. If some values are zero, it is linear near them."""
    set_scale = getattr(axis.axes, f"set_{axis.axis_name}scale")  # type: ignore[attr-defined]
    has_zeros = bool((values <= 0).any())
    width = 10 ** np.floor(np.log10(linear_width(values)))
    if has_zeros:
        set_scale("symlog", linthresh=width, linscale=0.4)
    else:
        set_scale("log")
    is_narrow = np.nanmax(values, initial=0.0) <= 50 * width
    steps = (1, 2, 5) if is_narrow else (1,)
    candidates = np.outer(width * 10.0 ** np.arange(0 if has_zeros else -3, 12), steps).ravel()
    axis.set_major_locator(FixedLocator([0.0] * has_zeros + candidates.tolist()))
    axis.set_major_formatter(lambda value, _: f"{value:,.0f}" if 1 <= value < 1e7 else f"{value:g}")
    axis.set_minor_locator(NullLocator())
