"""`summary`: a fit in the user's units."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from latentia.engine.result import Status
from latentia.estimators.base import Estimator
from latentia.estimators.factor_analysis import FactorAnalysis
from latentia.estimators.hmm import HMM
from latentia.estimators.kmeans import KMeans
from latentia.estimators.likelihood import criteria
from latentia.estimators.regression_mixture import RegressionMixture
from latentia.report import structure
from latentia.report.estimates import estimates
from latentia.report.factors import factor_sections
from latentia.report.groups import Groups, Trait, groups_of, noun_of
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


def summary(fitted: Any, errors: Mapping[str, Any] | None = None) -> Summary:
    """The fit in the table's units: what was found, what sets each part apart, and how it went.

    Args:
        fitted: Any fitted estimator.
        errors: The result of `standard_errors`, to show as well.
    """
    return Summary(sections(fitted, errors))


def sections(fitted: Any, errors: Mapping[str, Any] | None = None) -> list[Section]:
    if not isinstance(fitted, Estimator):
        raise TypeError(f"summary takes a fitted Latentia estimator, not {type(fitted).__name__}")
    check_is_fitted(fitted)
    if isinstance(fitted, FactorAnalysis):
        found, titles = factor_sections(fitted), [f"factor {j}" for j in range(fitted.n_components)]
    else:
        groups = groups_of(fitted)
        found, titles = [sizes(fitted, groups)], groups.titles
        found += profiles(groups) if groups.traits else [structure.regressions(fitted, titles)]
    if isinstance(fitted, HMM):
        found.append(structure.transitions(fitted, titles))
    if len(getattr(fitted, "covariate_coef_", ())) > 1:
        found.append(structure.odds_ratios(fitted, titles, errors))
    return [overview(fitted), *found, *([estimates(fitted, errors, titles)] if errors else [])]


def _title(fitted: Any) -> str:
    if isinstance(fitted, KMeans):
        return f"K-means with {count(fitted.n_clusters, 'cluster')}"
    size = count(fitted.n_components, noun_of(fitted))
    if isinstance(fitted, FactorAnalysis):
        return f"Factor analysis with {size} ({fitted.noise_type} noise, {fitted.rotation or 'no'} rotation)"
    if isinstance(fitted, RegressionMixture):
        return f"Mixture of {count(fitted.n_components, f'{fitted.family} regression')}"
    correlated = {"gaussian", "student"} & set(fitted._layout.families)
    kind = "Hidden Markov model with" if isinstance(fitted, HMM) else "Mixture of"
    return f"{kind} {size}" + (f" ({fitted.covariance_type} covariance)" if correlated else "")


def overview(fitted: Any) -> Section:
    shape = f"{count(fitted._weight, 'row')} and {count(fitted.n_features_in_, 'column')}"
    if isinstance(fitted, KMeans):
        units = ", on standardized columns" if fitted.standardize else ""
        score = f"Inertia {number(fitted.inertia_, fitted.inertia_ / 1000)}{units}."
    else:
        bic = criteria(fitted.log_likelihood_, fitted.n_parameters_, fitted._weight)["bic"]
        parameters = count(fitted.n_parameters_, "parameter")
        score = f"Log-likelihood {fitted.log_likelihood_:.3f}, {parameters}, BIC {bic:.2f}."
    return Section(f"{_title(fitted)}, on {shape}", notes=[score, ending(fitted)])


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
    shares = [
        *groups.shares,
        *([1 - groups.shares.sum()] if getattr(fitted, "outliers", False) else []),
    ]
    columns = {groups.noun: [*groups.names, "-1"], "share": [percent(share) for share in shares]}
    columns["rows"], notes = [f"{share * fitted._weight:z,.0f}" for share in shares], []
    if not isinstance(fitted, KMeans) and len(shares) > 1:
        weight, certainty, _, entropy = fitted._assignments
        columns["certainty"] = [
            percent(sure / won if won else np.nan)
            for won, sure in zip(weight, certainty, strict=True)
        ]
        crispness = 1 - entropy.sum() / (weight.sum() * np.log(len(weight)))
        notes.append(
            f"Certainty is the average probability of a row's own {groups.noun}: "
            f"{percent(certainty.sum() / weight.sum())} over all rows. "
            f"Entropy is {crispness:.2f}, where 1 means that no row is in doubt."
        )
    words = (0, len(columns))
    if groups.traits and len(shares) > 1:
        marks = [", ".join(groups.marks(j)) or "-" for j in range(len(groups.names))]
        columns["set apart by"] = [*marks, "outliers, which fit no group"]
    rows = list(zip(*columns.values(), strict=False))
    return Section(f"{groups.noun.capitalize()}s", list(columns), rows, notes, left=words)


def profiles(groups: Groups) -> list[Section]:
    shown, k = groups.telling(_COLUMNS), len(groups.names)
    rows = [row for trait in shown for row in _profile_rows(trait, groups)]
    spreads = (
        f", with the deviation within the {groups.noun}"
        if any(t.deviations is not None for t in shown)
        else ""
    )
    notes = [f"Numbers are means{spreads}."] if any(trait.levels is None for trait in shown) else []
    if k > 1:
        notes.append(
            f'"Explained" is the share of a column\'s variation between the {groups.noun}s.'
        )
    if len(shown) < len(groups.traits):
        notes.append(
            f"These are the {len(shown)} of {len(groups.traits):,} columns that differ most."
        )
    grid = [
        [
            "",
            *groups.titles,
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
