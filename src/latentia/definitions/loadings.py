"""Factors in a description: their loadings on standardized columns."""

import numpy as np

from latentia.data.formatting import count, number, percent
from latentia.data.types import Array
from latentia.fitting.definition import Attributes
from latentia.fitting.description import Card, Description, Figure, Loadings, Section
from latentia.fitting.fit import Fit

_COLUMNS = 40  # the most that are shown
_MARKS = 3  # on one card
_SALIENT = 0.3  # the customary size from which a loading is worth reading


def uncorrelated(attributes: Attributes) -> Array:
    """The loadings on factors that are not correlated."""
    return np.asarray(
        np.linalg.cholesky(attributes["factor_correlation_"]).T @ attributes["components_"]
    )


def describe_factors(fit: Fit, form: str, *, is_oblique: bool) -> Description:
    k = fit.definition.k
    names = fit.layout.schema.names
    noise = fit.array("noise_variance_")
    common = (uncorrelated(fit.attributes) ** 2).sum(axis=0)
    correlations = fit.array("factor_correlation_")
    variances = np.where(noise > 0, common + noise, 1.0)
    loadings = (fit.array("components_") / np.sqrt(variances)).T
    explained = common / variances
    shares = (loadings * (loadings @ correlations)).mean(axis=0)  # of all the standardized variance
    best = np.argsort(-explained, kind="stable")[:_COLUMNS]
    sizes = np.abs(loadings[best])
    order = best[
        np.lexsort((-sizes.max(axis=1), sizes.argmax(axis=1)))
    ]  # by the factor followed most
    tables = [_table(fit, loadings, explained, shares, order)]
    if k > 1 and (is_oblique or (correlations != np.eye(k)).any()):
        lines = zip(fit.titles, correlations, strict=True)
        rows = [[title, *(f"{value:z.2f}" for value in line)] for title, line in lines]
        tables.append(Section("Correlations of the factors", ["", *fit.titles], rows))
    return Description(
        f"Factor analysis with {count(k, 'factor')} ({form})",
        "A factor is a hidden quantity that moves several columns together. Here the "
        f"{'factor carries' if k == 1 else 'factors carry'} {percent(explained.mean())} of the "
        f"variation in {count(len(names), 'column')}; the rest is each column's own.",
        tables=tables,
        cards=[_card(names, *parts) for parts in zip(fit.titles, loadings.T, shares, strict=True)],
        figures=[Figure.LOADINGS],
        loadings=Loadings([names[a] for a in order], loadings[order], shares),
        fields={"weights": shares},
    )


def _table(fit: Fit, loadings: Array, explained: Array, shares: Array, order: Array) -> Section:
    names = fit.layout.schema.names
    rows = []
    for a in order:
        own = fit.array("mean_")[a], np.sqrt(fit.array("noise_variance_")[a])
        in_units = (number(value, fit.layout.profile.deviation[a]) for value in own)
        line = (f"{value:z.2f}" for value in loadings[a])
        rows.append([names[a], *line, percent(explained[a]), *in_units])
    rows.append(["share of variance", *map(percent, [*shares, explained.mean()]), "", ""])
    notes = [
        "A loading is how many standard deviations a column moves when its factor moves by one. "
        '"Explained" is the share of its variance that the factors carry. The mean, and the '
        "standard deviation of the noise, are in the column's own units."
    ]
    if len(order) < len(names):
        notes.append(f"These are the {len(order)} of {len(names):,} columns explained best.")
    return Section("Loadings", ["", *fit.titles, "explained", "mean", "noise"], rows, notes)


def _card(names: list[str], title: str, line: Array, share: float) -> Card:
    marks = [
        (f"{'raises' if line[a] > 0 else 'lowers'} {names[a]}", f"{line[a]:.2f}")
        for a in np.argsort(-abs(line))[:_MARKS]
        if abs(line[a]) > _SALIENT
    ]
    return Card(title, f"{percent(share)} of variation", marks)
