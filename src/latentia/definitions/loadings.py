"""Describes a factor analysis by its loadings on the standardized columns."""

import numpy as np

from latentia.data.formatting import count, number, percent
from latentia.data.types import Array
from latentia.fitting.definition import Attributes
from latentia.fitting.description import Card, Description, Figure, Loadings, Section
from latentia.fitting.fit import Fit

_MAX_COLUMNS_SHOWN = 40
_COLUMNS_PER_CARD = 3
_SALIENT_LOADING = 0.3  # the customary size from which a loading is worth reading


def uncorrelated_loadings(attributes: Attributes) -> Array:
    """The (k, d) loadings, re-expressed for factors that are uncorrelated."""
    return np.asarray(
        np.linalg.cholesky(attributes["factor_correlation_"]).T @ attributes["components_"]
    )


def describe_factors(fit: Fit, variant: str, *, is_oblique: bool) -> Description:
    """Describe a fitted factor analysis. `variant` names its noise and rotation in the title."""
    k = fit.definition.k
    names = fit.layout.schema.names
    noise = fit.array("noise_variance_")
    common_variance = (uncorrelated_loadings(fit.attributes) ** 2).sum(axis=0)
    correlations = fit.array("factor_correlation_")
    variances = np.where(noise > 0, common_variance + noise, 1.0)
    loadings = (fit.array("components_") / np.sqrt(variances)).T
    explained = common_variance / variances
    shares = (loadings * (loadings @ correlations)).mean(axis=0)  # of all the standardized variance
    best = np.argsort(-explained, kind="stable")[:_MAX_COLUMNS_SHOWN]
    magnitudes = np.abs(loadings[best])
    # Sort the columns by the factor that they load on most, and then by that loading.
    order = best[np.lexsort((-magnitudes.max(axis=1), magnitudes.argmax(axis=1)))]
    tables = [_loadings_table(fit, loadings, explained, shares, order)]
    if k > 1 and (is_oblique or (correlations != np.eye(k)).any()):
        lines = zip(fit.titles, correlations, strict=True)
        rows = [[title, *(f"{value:z.2f}" for value in line)] for title, line in lines]
        tables.append(Section("Correlations of the factors", ["", *fit.titles], rows))
    return Description(
        f"Factor analysis with {count(k, 'factor')} ({variant})",
        "A factor is a hidden quantity that moves several columns together. Here the "
        f"{'factor carries' if k == 1 else 'factors carry'} {percent(explained.mean())} of the "
        f"variation in {count(len(names), 'column')}; the rest is each column's own.",
        tables=tables,
        cards=[
            _factor_card(names, *parts)
            for parts in zip(fit.titles, loadings.T, shares, strict=True)
        ],
        figures=[Figure.LOADINGS],
        loadings=Loadings([names[a] for a in order], loadings[order], shares, fit.names),
        fields={"weights": shares},
    )


def _loadings_table(
    fit: Fit, loadings: Array, explained: Array, shares: Array, order: Array
) -> Section:
    names = fit.layout.schema.names
    rows = []
    for a in order:
        mean_and_noise = fit.array("mean_")[a], np.sqrt(fit.array("noise_variance_")[a])
        formatted = (number(value, fit.layout.profile.deviation[a]) for value in mean_and_noise)
        line = (f"{value:z.2f}" if value else "" for value in loadings[a])
        rows.append([names[a], *line, percent(explained[a]), *formatted])
    rows.append(["share of variance", *map(percent, [*shares, explained.mean()]), "", ""])
    notes = [
        "These are standardized loadings: each is how many standard deviations a column moves when "
        "its factor moves by one. "
        '"Explained" is the share of its variance that the factors carry. The mean, and the '
        "standard deviation of the noise, are in the column's own units."
    ]
    for title, line in zip(fit.titles, loadings.T, strict=True):
        if (line < 0).sum() > (line > 0).sum() and (line == 0).any():
            notes.append(
                f'Most columns of "{title}" load negatively, so a high score means low values in them. '
                "To reverse the factor, name one of those columns first."
            )
    if len(order) < len(names):
        notes.append(f"These are the {len(order)} of {len(names):,} columns explained best.")
    return Section("Loadings", ["", *fit.titles, "explained", "mean", "noise"], rows, notes)


def _factor_card(names: list[str], title: str, loadings: Array, share: float) -> Card:
    marks = [
        (f"{'raises' if loadings[a] > 0 else 'lowers'} {names[a]}", f"{loadings[a]:.2f}")
        for a in np.argsort(-abs(loadings))[:_COLUMNS_PER_CARD]
        if abs(loadings[a]) > _SALIENT_LOADING
    ]
    return Card(title, f"{percent(share)} of variation", marks)
