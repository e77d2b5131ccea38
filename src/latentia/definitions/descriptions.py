"""What the descriptions of components share: the groups' profiles, and their form in words."""

import math
from collections.abc import Iterator
from typing import cast

import numpy as np

from latentia.data.formatting import count, listed, number
from latentia.data.types import Array
from latentia.definitions.components import ComponentDefinition, Components, correlated_width
from latentia.families.catalogue import family_of
from latentia.families.structures import code_of
from latentia.fitting.attribute_trees import branches
from latentia.fitting.column_families import PREDICTOR
from latentia.fitting.definition import Attributes
from latentia.fitting.description import Description, Figure
from latentia.fitting.fit import Fit
from latentia.fitting.group_profiles import ColumnProfile, Ellipsoids, Groups

_ASPECTS = ("spread", "shape", "direction")  # what the letters of a covariance's code stand for
_UNBOUNDED = 20.0  # a log odds ratio this large is only where the fit stopped
_INTERVAL = 1.96  # standard errors on each side of an estimate, for 95%
_OUTSIDE = 0.05  # the share of a group that its ellipse leaves out


def describe_components(
    fit: Fit, kind: str, covariance_type: str, parts: Array | None = None
) -> Description:
    """`kind` begins the title, as in "Mixture of". `parts` are the components' shares of each group."""
    title = f"{kind} {count(fit.definition.k, fit.definition.noun)}"
    width = correlated_width(fit.layout)
    has_form = width and fit.definition.k > 1 and parts is None
    return Description(
        f"{title} ({covariance_type} covariance)" if width else title,
        similar_rows(fit),
        [_form(code_of(covariance_type), width, fit.definition.noun)] if has_form else [],
        groups_of(fit, [*column_profiles(fit)], [*_ellipsoids(fit)])
        if parts is None
        else groups_of(fit, [own.pooled(parts) for own in column_profiles(fit)], []),
        figures=[
            Figure.SCATTER,
            Figure.PROFILES,
            *[Figure.ITEMS] * ("categorical" in fit.layout.blocks),
        ],
        fields={"covariance": covariance_type},
    )


def similar_rows(fit: Fit) -> str:
    return f"The {fit.rows_in_words} fall into {fit.definition.k} groups of similar rows."


def groups_of(fit: Fit, traits: list[ColumnProfile], ellipsoids: list[Ellipsoids]) -> Groups:
    return Groups(np.asarray(fit.shares)[: fit.definition.k], traits, ellipsoids)


def column_profiles(fit: Fit) -> Iterator[ColumnProfile]:
    emissions = cast(Components, fit.model).emissions
    components = fit.params.components
    means, deviations = emissions.means(components), emissions.deviations(components)
    layout = fit.layout
    for a, ((name, levels), family) in enumerate(
        zip(layout.schema.columns, layout.families, strict=True)
    ):
        if family == "categorical":
            chances = fit.attributes["distributions_"][family].probabilities[name]
            yield ColumnProfile(name, a, chances, None, levels, 1.0, family)
        elif family != PREDICTOR:
            kind = "cosine" if family_of(family).is_relative else family
            if np.isfinite(means[:, a]).all():
                yield ColumnProfile(
                    name, a, means[:, a], deviations[:, a], None, layout.profile.deviation[a], kind
                )


def _ellipsoids(fit: Fit) -> Iterator[Ellipsoids]:
    """In two dimensions, the quantiles of chi-squared and of F have closed forms."""
    each = cast(ComponentDefinition, fit.definition).distributions(fit.layout, fit.attributes)
    if own := branches(each.get("gaussian")):
        radii = np.full(fit.definition.k, -2 * np.log(_OUTSIDE))
        yield Ellipsoids(fit.layout.blocks["gaussian"], own["means"], own["covariances"], radii)
    if own := branches(each.get("student")):
        radii = own["df"] * (_OUTSIDE ** (-2 / own["df"]) - 1)
        yield Ellipsoids(fit.layout.blocks["student"], own["means"], own["scales"], radii)


def _form(code: str, width: int, noun: str) -> str:
    """The covariance type in words."""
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


def levels_note(fit: Fit) -> str:
    pairs = zip(fit.layout.schema.columns, fit.layout.families, strict=True)
    has_levels = any(column.levels and family == PREDICTOR for column, family in pairs)
    return " A level is compared with its column's first." if has_levels else ""


def odds_ratio(fit: Fit, errors: Attributes | None, name: str, place: tuple[int, ...]) -> str:
    """From an attribute of logarithms, with any interval."""
    log = fit.array(name)[place]
    reach = getattr(errors, "reach", _INTERVAL) * errors[name][place] if errors else math.nan
    return _ratio(log) + (f" ({_ratio(log - reach)} to {_ratio(log + reach)})" if reach > 0 else "")


def _ratio(log: float) -> str:
    """To three digits, and up to two more where it is close to 1."""
    if abs(log) > _UNBOUNDED:
        return "0" if log < 0 else "no bound"
    return number(math.exp(log), math.exp(log) * min(1.0, max(0.02, 10 * abs(log))))
