"""Helpers that describe fitted components: the groups' profiles, and their covariance type."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import cast

import numpy as np

from latentia.data.formatting import count, listed
from latentia.data.schema import Level
from latentia.data.types import Array
from latentia.definitions.components import ComponentDefinition, Components, correlated_width
from latentia.families.catalogue import family_of
from latentia.families.structures import code_of
from latentia.fitting.attribute_trees import branches
from latentia.fitting.column_families import AMOUNT, PREDICTOR
from latentia.fitting.description import Description, Figure
from latentia.fitting.fit import Fit
from latentia.fitting.group_profiles import ColumnProfile, Ellipsoids, Groups
from latentia.fitting.screening import has_identifier_name

_ASPECTS = ("spread", "shape", "direction")  # what the letters of a covariance's code stand for
_OUTSIDE_ELLIPSE = 0.05  # the share of a group that its ellipse leaves out


def describe_components(
    fit: Fit, title_prefix: str, covariance_type: str, group_weights: Array | None = None
) -> Description:
    """Describe a fitted mixture or hidden Markov model.

    `title_prefix` is a phrase such as "Mixture of". If each group is itself a mixture,
    `group_weights` is the (groups, components) matrix of the weights within each group.
    """
    title = f"{title_prefix} {count(fit.definition.k, fit.definition.noun)}"
    width = correlated_width(fit.layout)
    explains_covariance = width and fit.definition.k > 1 and group_weights is None
    figures = [Figure.SCATTER, Figure.PROFILES]
    if "categorical" in fit.layout.blocks:
        figures.append(Figure.ITEMS)
    return Description(
        f"{title} ({covariance_type} covariance)" if width else title,
        clustering_lead(fit),
        [_covariance_in_words(code_of(covariance_type), width, fit.definition.noun)]
        if explains_covariance
        else [],
        groups_of(fit, [*column_profiles(fit)], [*_ellipsoids(fit)])
        if group_weights is None
        else groups_of(
            fit, [profile.pooled(group_weights) for profile in column_profiles(fit)], []
        ),
        figures=figures,
        fields={"covariance": covariance_type},
    )


def clustering_lead(fit: Fit) -> str:
    """The opening sentence of a clustering's summary."""
    return f"The {fit.rows_in_words} fall into {fit.definition.k} groups of similar rows."


def groups_of(fit: Fit, profiles: list[ColumnProfile], ellipsoids: list[Ellipsoids]) -> Groups:
    return Groups(np.asarray(fit.shares)[: fit.definition.k], profiles, ellipsoids)


def column_profiles(fit: Fit) -> Iterator[ColumnProfile]:
    """Yield each modelled column's means and deviations, or level probabilities, by component."""
    emissions = cast(Components, fit.model).emissions
    components = fit.params.components
    means, deviations = emissions.means(components), emissions.deviations(components)
    layout = fit.layout
    for a, ((name, levels), family) in enumerate(
        zip(layout.schema.columns, layout.families, strict=True)
    ):
        if family == "categorical":
            probabilities = fit.attributes["distributions_"][family].probabilities[name]
            scores = _scores(levels or (), is_ordered=name in layout.schema.ordered)
            if has_identifier_name(name):  # such as a postal code, whose mean is nonsense
                scores = None
            yield ColumnProfile(name, a, probabilities, None, levels, 1.0, family, scores=scores)
        elif family != PREDICTOR:
            kind = "cosine" if family_of(family).is_relative else family
            if np.isfinite(means[:, a]).all():
                yield ColumnProfile(
                    name, a, means[:, a], deviations[:, a], None, layout.profile.deviation[a], kind
                )


def _scores(levels: Sequence[Level], *, is_ordered: bool) -> Array | None:
    """The score of each answer on a scale: its number, or its rank if the table declared an order."""
    if len(levels) < 3:
        return None
    with contextlib.suppress(ValueError):
        if np.isfinite(numbers := np.array(levels, np.float64)).all():
            return numbers
    return np.arange(1.0, len(levels) + 1) if is_ordered else None


def _ellipsoids(fit: Fit) -> Iterator[Ellipsoids]:
    """Yield the ellipses to draw for each block that has a covariance matrix.

    The radii are quantiles of chi-squared and of F, which have closed forms in two dimensions.
    """
    distributions = cast(ComponentDefinition, fit.definition).distributions(
        fit.layout, fit.attributes
    )
    radii = np.full(fit.definition.k, -2 * np.log(_OUTSIDE_ELLIPSE))
    if fields := branches(distributions.get(AMOUNT)):
        positions = fit.layout.modelled(AMOUNT)
        shifts = np.where(
            np.array(fit.layout.families)[positions] == AMOUNT, fields["shifts"], np.nan
        )
        yield Ellipsoids(positions, fields["means"], fields["covariances"], radii, shifts)
    if fields := branches(distributions.get("gaussian")):
        yield Ellipsoids(
            fit.layout.blocks["gaussian"], fields["means"], fields["covariances"], radii
        )
    if fields := branches(distributions.get("student")):
        radii = fields["df"] * (_OUTSIDE_ELLIPSE ** (-2 / fields["df"]) - 1)
        yield Ellipsoids(fit.layout.blocks["student"], fields["means"], fields["scales"], radii)


def _covariance_in_words(code: str, width: int, noun: str) -> str:
    """Explain a covariance type's three-letter code, such as "VVI", in words."""
    letters = dict(zip(_ASPECTS, code if width > 1 else code[0], strict=False))
    clauses = [
        f"{verb} {listed(aspects)}"
        for letter, verb in (("V", "differ in"), ("E", "have the same"))
        if (aspects := [aspect for aspect in letters if letters[aspect] == letter])
    ]
    sentence = f"Around their centres, the {noun}s {', and '.join(clauses)}."
    if letters.get("shape") == "I":
        return f"{sentence} They are round."
    if letters.get("direction") == "I":
        return f"{sentence} Within a {noun}, columns are not correlated."
    return sentence
