"""Describes any fit, including one whose groups are unions of merged components."""

from dataclasses import replace

import numpy as np

from latentia.data.formatting import count, percent
from latentia.data.types import Array
from latentia.fitting.definition import Attributes
from latentia.fitting.description import Description, Figure, Section
from latentia.fitting.fit import Fit
from latentia.fitting.group_profiles import Groups, with_row_figures


def membership_matrix(component_groups: Array, size: int) -> Array:
    """The (groups, size) matrix with a 1 for each group's components. A background stays last, alone."""
    groups = np.append(component_groups, component_groups.max() + 1)[:size]
    return np.asarray(groups == np.arange(groups.max() + 1)[:, None], np.float64)


def describe(fit: Fit, errors: Attributes | None = None) -> Description:
    """The description of a fit, with the figures of each group's own rows where they are known."""
    description = _describe_model(fit, errors)
    groups, figures = description.groups, fit.training and fit.training.row_figures
    if groups is None or figures is None:
        return description
    return replace(description, groups=with_row_figures(groups, fit.layout, figures))


def _describe_model(fit: Fit, errors: Attributes | None) -> Description:
    """The definition's description of a fit, restated for the merged groups if there are any."""
    unmerged = fit.unmerged
    description = fit.definition.describe(unmerged, errors)
    if cofactor := fit.definition.arcsinh_cofactor:
        remark = f"Measurements are on the scale of arcsinh(x / {cofactor:g})."
        description = replace(description, remarks=[*description.remarks, remark])
    if fit.component_groups is None or description.groups is None:
        return description
    noun = fit.definition.noun
    member_shares = membership_matrix(fit.component_groups, unmerged.k) * (
        description.groups.shares + 1e-300
    )
    shares = member_shares.sum(axis=1)
    profiles = [
        (profile.answers or profile).pooled(member_shares / shares[:, None])
        for profile in description.groups.profiles
    ]
    rows = [
        [title, ", ".join(f"{j} ({percent(row[j] / row.sum())})" for j in np.flatnonzero(row))]
        for title, row in zip(fit.titles, member_shares, strict=True)
    ]
    note = (
        f"Each {noun} is a union of components that overlap. In brackets, each one's share of it."
    )
    tables = [Section("Components", [noun, "components"], rows, [note], left=(0, 1))]
    tables += [
        table._replace(title=f"{table.title}, of the components") for table in description.tables
    ]
    return replace(
        description,
        title=f"{count(fit.k, noun)} merged from {count(unmerged.k, 'component')}",
        lead=f"The {fit.rows_in_words} fall into {fit.k} {noun}s, which may have any shape.",
        remarks=[remark.replace(f"{noun}s", "components") for remark in description.remarks],
        groups=Groups(shares, profiles),
        tables=tables,
        cards=(),
        figures=[
            figure for figure in description.figures if figure not in (Figure.ITEMS, Figure.LINES)
        ],
    )
