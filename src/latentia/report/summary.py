"""`summary`: a fit in the user's units."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from latentia.engine.result import Status
from latentia.estimators.base import Estimator
from latentia.estimators.kmeans import KMeans
from latentia.estimators.likelihood import criteria
from latentia.report.groups import Groups, Trait, groups_of
from latentia.report.text import Section, count, number, percent

_COLUMNS, _LEVELS = 30, 6  # the most that a profile shows
_GROUPS_ACROSS = 10  # more than this go down the page


class Summary:
    """Prints as text, and shows as HTML in a notebook."""

    def __init__(self, sections: Sequence[Section]) -> None:
        self._sections = list(sections)

    def __repr__(self) -> str:
        return "\n\n".join(map(str, self._sections))

    def _repr_html_(self) -> str:
        return f"<div>{''.join(section.html() for section in self._sections)}</div>"


def summary(fitted: Any) -> Summary:
    """The groups' sizes and profiles, what sets each apart, and how the fit went."""
    return Summary(sections(fitted))


def sections(fitted: Any) -> list[Section]:
    if not isinstance(fitted, Estimator):
        raise TypeError(f"summary takes a fitted Latentia estimator, not {type(fitted).__name__}")
    check_is_fitted(fitted)
    groups = groups_of(fitted)
    return [overview(fitted), sizes(fitted, groups), *profiles(groups)]


def overview(fitted: Any) -> Section:
    shape = f"{count(fitted._weight, 'row')} and {count(fitted.n_features_in_, 'column')}"
    if isinstance(fitted, KMeans):
        title = f"K-means with {count(fitted.n_clusters, 'cluster')}, on {shape}"
        units = ", on standardized columns" if fitted.standardize else ""
        score = f"Inertia {number(fitted.inertia_, fitted.inertia_ / 1000)}{units}."
    else:
        correlated = {"gaussian", "student"} & set(fitted._layout.families)
        structure = f" ({fitted.covariance_type} covariance)" if correlated else ""
        title = f"Mixture of {count(fitted.n_components, 'group')}{structure}, on {shape}"
        bic = criteria(fitted.log_likelihood_, fitted.n_parameters_, fitted._weight, 0.0)["bic"]
        score = f"Log-likelihood {fitted.log_likelihood_:.3f}, {count(fitted.n_parameters_, 'parameter')}, BIC {bic:.2f}."
    return Section(title, notes=[score, ending(fitted)])


def ending(fitted: Any) -> str:
    steps, (starts, agreeing) = count(fitted.n_iter_, "step"), fitted.search_
    how = {
        Status.CONVERGED: f"Converged after {steps}.",
        Status.MAX_ITER: f"NOT CONVERGED: stopped at the limit of {steps}.",
        Status.DEGENERATE: f"DEGENERATE: {fitted._degenerate}.",
    }[fitted.status_]
    if starts == 1:
        return how
    if agreeing <= 1:
        return f"{how} Only one of {starts} starts reached this fit, so a better one may exist."
    return f"{how} {agreeing} of {starts} starts reached this fit."


def sizes(fitted: Any, groups: Groups) -> Section:
    header = ["group", "share", "rows"]
    rows = [
        [name, percent(share), f"{share * fitted._weight:,.0f}"]
        for name, share in zip(groups.names, groups.shares, strict=True)
    ]
    notes = []
    if not isinstance(fitted, KMeans):
        weight, certainty, _, entropy = fitted._assignments
        for row, won, sure in zip(rows, weight, certainty, strict=False):
            row.append(percent(sure / won if won else np.nan))
        header.append("certainty")
        if len(weight) > 1:
            crispness = 1 - entropy.sum() / (weight.sum() * np.log(len(weight)))
            notes.append(
                f"Certainty is the average probability of a row's own group: {percent(certainty.sum() / weight.sum())} "
                f"over all rows. Entropy is {crispness:.2f}, where 1 means that no row is in doubt."
            )
    for j, row in enumerate(rows):
        row.append(", ".join(groups.marks(j)) or "-")
    if getattr(fitted, "outliers", False):
        share = fitted.weights_[-1]
        rows.append(
            [
                "-1",
                percent(share),
                f"{share * fitted._weight:,.0f}",
                "",
                "outliers, which fit no group",
            ]
        )
    return Section("Groups", [*header, "set apart by"], rows, notes, left=(0, len(header)))


def profiles(groups: Groups) -> list[Section]:
    shown, k = groups.telling(_COLUMNS), len(groups.names)
    rows = [row for trait in shown for row in _profile_rows(trait, groups)]
    spreads = (
        ", with the deviation within the group"
        if any(t.deviations is not None for t in shown)
        else ""
    )
    notes = [f"Numbers are means{spreads}."] if any(trait.levels is None for trait in shown) else []
    if k > 1:
        notes.append(
            '"Explained" is the share of a column\'s variation that lies between the groups.'
        )
    if len(shown) < len(groups.traits):
        notes.append(
            f"These are the {len(shown)} of {len(groups.traits):,} columns that differ most."
        )
    grid = [
        [
            "",
            *(f"group {name}" if name.isdecimal() else name for name in groups.names),
            "explained",
        ],
        *rows,
    ]
    grid = [row[:-1] for row in grid] if k == 1 else grid
    if k > _GROUPS_ACROSS and len(rows) < k:
        grid = [list(column) for column in zip(*grid, strict=True)]
    return [Section("Profiles", grid[0], grid[1:], [" ".join(notes)] if notes else [])]


def _profile_rows(trait: Trait, groups: Groups) -> Iterator[list[str]]:
    if trait.levels is None:
        cells = [number(value, trait.spread) for value in trait.values]
        if trait.deviations is not None:
            cells = [
                f"{cell} ({number(s, trait.spread)})"
                for cell, s in zip(cells, trait.deviations, strict=True)
            ]
        yield [trait.name, *cells, percent(trait.explained)]
        return
    common = sorted(np.argsort(-trait.values.max(axis=0), kind="stable")[:_LEVELS])
    for level in common:
        explained = percent(trait.explained) if level == common[0] else ""
        yield [
            f"{trait.name} = {trait.levels[level]}",
            *(f"{share:.0%}" for share in trait.values[:, level]),
            explained,
        ]
    if others := len(trait.levels) - len(common):
        rest = 1 - trait.values[:, common].sum(axis=1)
        yield [
            f"{trait.name}: {count(others, 'other level')}",
            *(f"{share:z.0%}" for share in rest),
            "",
        ]
