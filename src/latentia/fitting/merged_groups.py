"""A fit whose groups are unions of its components."""

from dataclasses import replace

import numpy as np

from latentia.data.formatting import count, percent
from latentia.data.types import Array
from latentia.fitting.definition import Attributes
from latentia.fitting.description import Description, Figure, Section
from latentia.fitting.fit import Fit
from latentia.fitting.group_profiles import Groups


def members(unions: Array, size: int) -> Array:
    """(groups, size): 1 for each group's components. A background stays last, and alone."""
    owners = np.append(unions, unions.max() + 1)[:size]
    return np.asarray(owners == np.arange(owners.max() + 1)[:, None], np.float64)


def describe(fit: Fit, errors: Attributes | None = None) -> Description:
    found = fit.definition.describe(plain := fit.unmerged, errors)
    if cofactor := fit.definition.arcsinh_cofactor:
        remark = f"Measurements are on the scale of arcsinh(x / {cofactor:g})."
        found = replace(found, remarks=[*found.remarks, remark])
    if fit.component_groups is None or found.groups is None:
        return found
    noun = fit.definition.noun
    parts = members(fit.component_groups, plain.k) * (found.groups.shares + 1e-300)
    shares = parts.sum(axis=1)
    traits = [trait.pooled(parts / shares[:, None]) for trait in found.groups.profiles]
    rows = [
        [title, ", ".join(f"{j} ({percent(own[j] / own.sum())})" for j in np.flatnonzero(own))]
        for title, own in zip(fit.titles, parts, strict=True)
    ]
    note = (
        f"Each {noun} is a union of components that overlap. In brackets, each one's share of it."
    )
    tables = [Section("Components", [noun, "components"], rows, [note], left=(0, 1))]
    tables += [own._replace(title=f"{own.title}, of the components") for own in found.tables]
    return replace(
        found,
        title=f"{count(fit.k, noun)} merged from {count(plain.k, 'component')}",
        lead=f"The {fit.rows_in_words} fall into {fit.k} {noun}s, which may have any shape.",
        remarks=[remark.replace(f"{noun}s", "components") for remark in found.remarks],
        groups=Groups(shares, traits),
        tables=tables,
        cards=(),
        figures=[figure for figure in found.figures if figure not in (Figure.ITEMS, Figure.LINES)],
    )
