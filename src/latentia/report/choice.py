"""A selection in words: the top of its table, and when a simpler fit would do."""

import math
from typing import Any

from latentia.inference.selection import Selection
from latentia.report.groups import noun_of
from latentia.report.text import Section, count, number, percent

_SHOWN = 6
_MOST = 0.8  # of the gain in the criterion over the smallest size
_SMALL = 0.1  # of the rows


def sound_rows(selection: Selection) -> list[dict[str, Any]]:
    return [row for row in selection.table if row["status"] not in ("failed", "degenerate")]


def best_by_size(selection: Selection) -> dict[int, dict[str, Any]]:
    best: dict[int, dict[str, Any]] = {}
    for row in sound_rows(selection):
        best.setdefault(row.get("n_components", selection.best.n_components), row)
    return dict(sorted(best.items()))


def simpler(selection: Selection) -> str | None:
    """On real tables BIC often keeps adding groups that only mend the shape of larger ones."""
    sizes, k, name = best_by_size(selection), selection.best.n_components, selection.criterion
    if k not in sizes or len(sizes) < 3 or math.isnan(smallest := sizes[k]["smallest_class"]):
        return None
    first, nouns = sizes[min(sizes)][name], f"{noun_of(selection.best)}s"
    gain = first - sizes[k][name]
    enough = next((size for size, row in sizes.items() if first - row[name] >= _MOST * gain), k)
    if enough >= k or not (smallest < _SMALL or k == max(sizes)):
        return None
    row = sizes[enough]
    structure = f" --covariance {row['covariance_type']}" if "covariance_type" in row else ""
    return (
        f"{name.upper()} keeps adding {nouns}, down to one with {percent(smallest)} of the rows. "
        f"Such small {nouns} often only refine larger ones: {enough} already give "
        f"{percent((first - row[name]) / gain)} of the gain. "
        f"For that simpler fit, pass -k {enough}{structure}."
    )


def ranking(selection: Selection) -> Section:
    name, table = selection.criterion, selection.table
    columns: dict[str, tuple[str, Any]] = {
        "n_components": ("k", str),
        "covariance_type": ("covariance", str),
        "log_likelihood": ("log-likelihood", lambda value: f"{value:.2f}"),
        "n_parameters": ("parameters", str),
        **{key: (key.upper(), lambda value: f"{value:.1f}") for key in ("aic", "bic", "icl")},
        "entropy": ("entropy", lambda value: number(value, 1.0)),
        "smallest_class": ("smallest", percent),
        "n_agreeing": ("agreeing", str),
        "status": ("status", str),
    }
    unused = () if hasattr(selection.best, "icl") else ("icl", "entropy", "smallest_class")
    keys = [key for key in columns if key in table[0] and key not in unused]
    shown = [
        row | {"n_agreeing": f"{row['n_agreeing']}/{row['n_starts']}"} for row in table[:_SHOWN]
    ]
    rows = [[columns[key][1](row[key]) for key in keys] for row in shown if not row["error"]]
    lost = len(table) - len(sound_rows(selection))
    tried = count(len(table), "candidate") + (
        f", of which {lost} failed or were degenerate" if lost else ""
    )
    notes = [f"The best of {tried}. A lower {name.upper()} is better.", simpler(selection)]
    return Section(
        f"Choice by {name.upper()}",
        [columns[key][0] for key in keys],
        rows,
        list(filter(None, notes)),
        left=(),
    )
