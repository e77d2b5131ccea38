"""A factor analysis in a summary."""

from typing import Any

import numpy as np

from latentia.data.types import Array
from latentia.report.text import Section, number, percent

_COLUMNS = 40  # the most that are shown


def standardized(fitted: Any) -> tuple[Array, Array]:
    """(d, k) loadings of columns of variance 1, and the share of each that the factors explain."""
    common = (fitted._parts()["components_"] ** 2).sum(axis=0)
    variances = np.where(fitted.noise_variance_ > 0, common + fitted.noise_variance_, 1.0)
    return (fitted.components_ / np.sqrt(variances)).T, common / variances


def telling(fitted: Any) -> Array:
    """The best explained columns, by the factor that each follows most."""
    loadings, explained = standardized(fitted)
    best = np.argsort(-explained, kind="stable")[:_COLUMNS]
    sizes = np.abs(loadings[best])
    return best[np.lexsort((-sizes.max(axis=1), sizes.argmax(axis=1)))]


def shares(fitted: Any) -> Array:
    """Of all the standardized variance, by factor."""
    loadings = standardized(fitted)[0]
    return np.asarray((loadings * (loadings @ fitted.factor_correlation_)).mean(axis=0))


def factor_titles(fitted: Any) -> list[str]:
    return [f"factor {j}" for j in range(len(fitted.components_))]


def factor_sections(fitted: Any) -> list[Section]:
    titles, sections = factor_titles(fitted), [_loadings(fitted)]
    if fitted.rotation == "oblimin" and len(titles) > 1:
        rows = [
            [title, *(f"{value:z.2f}" for value in line)]
            for title, line in zip(titles, fitted.factor_correlation_, strict=True)
        ]
        sections.append(Section("Correlations of the factors", ["", *titles], rows))
    return sections


def _loadings(fitted: Any) -> Section:
    loadings, explained = standardized(fitted)
    names, order, rows = fitted._schema.names, telling(fitted), []
    for a in order:
        own = fitted.mean_[a], np.sqrt(fitted.noise_variance_[a])
        in_units = (number(value, fitted._profile.deviation[a]) for value in own)
        line = (f"{value:z.2f}" for value in loadings[a])
        rows.append([names[a], *line, percent(explained[a]), *in_units])
    totals = map(percent, [*shares(fitted), explained.mean()])
    rows.append(["share of variance", *totals, "", ""])
    notes = [
        "A loading is how many standard deviations a column moves when its factor moves by one. "
        '"Explained" is the share of its variance that the factors carry. The mean, and the '
        "standard deviation of the noise, are in the column's own units."
    ]
    if len(order) < len(names):
        notes.append(f"These are the {len(order)} of {len(names):,} columns explained best.")
    header = ["", *factor_titles(fitted), "explained", "mean", "noise"]
    return Section("Loadings", header, rows, notes)
