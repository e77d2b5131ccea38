"""The groups in a summary: their sizes, and their profiles in the table's units."""

from collections.abc import Iterator

import numpy as np

from latentia.data.formatting import count, number, percent
from latentia.data.types import Array
from latentia.fitting.description import Section
from latentia.fitting.fit import Fit
from latentia.fitting.group_profiles import ColumnProfile, Groups

_GROUPS, _COLUMNS, _LEVELS = 100, 30, 6  # the most that are shown
_GROUPS_ACROSS = 10  # more than this go down the page


def certainty(assignments: Array) -> float:
    """The average probability of a row's likeliest component."""
    return float(assignments[1].sum() / assignments[0].sum())


def sizes(fit: Fit, groups: Groups) -> Section:
    k = fit.k
    noun = fit.definition.noun
    training = fit.training
    shown = list(range(min(k, _GROUPS)))
    names = fit.names[:_GROUPS]
    shares = groups.shares[shown].tolist()
    marks = [", ".join(mark.words for mark in groups.marks(j)) or "-" for j in shown]
    if fit.n_groups > k:
        shown.append(k)
        names.append("-1")
        shares.append(1 - groups.shares.sum())
        marks.append(f"outliers, which fit no {noun}")
    columns = {noun: names, "share": [percent(share) for share in shares]}
    notes = []
    if training:
        columns["rows"] = [
            f"{share * training.weight / training.row_weight:z,.0f}" for share in shares
        ]
    if len(shown) > 1 and training and training.assignments is not None:
        weight, sure, _, entropy = training.assignments
        columns["certainty"] = [percent(sure[j] / weight[j]) if weight[j] else "-" for j in shown]
        crispness = 1 - entropy.sum() / (weight.sum() * np.log(len(weight)))
        notes.append(
            f"A row in doubt counts partly in each {noun}. Certainty is the average probability of "
            f"a row's likeliest {noun}: {percent(certainty(training.assignments))} over all rows. "
            f"Entropy is {crispness:.2f}, where 1 means that no row is in doubt."
        )
    words = (0, len(columns))
    if groups.profiles and len(shown) > 1:
        columns["set apart by"] = marks
    if k > _GROUPS:
        notes.append(f"These are the first {_GROUPS} of {k:,} {noun}s.")
    rows = list(zip(*columns.values(), strict=True))
    return Section(f"{noun.capitalize()}s", list(columns), rows, notes, left=words)


def profiles(fit: Fit, groups: Groups) -> Section:
    shown = groups.telling(_COLUMNS)
    titles = fit.titles[:_GROUPS]
    grid = [["", *titles, "explained"], *(row for trait in shown for row in _lines(trait))]
    notes = list(_legend(shown, fit.definition.noun))
    if len(titles) > 1 and not shown[0].is_relative:
        notes.append(
            f'"Explained" is how much of a column\'s variation the {fit.definition.noun}s account for.'
        )
    else:
        grid = [row[:-1] for row in grid]
    if len(shown) < len(groups.profiles):
        notes.append(
            f"These are the {len(shown)} of {len(groups.profiles):,} columns that differ most."
        )
    if len(titles) > max(_GROUPS_ACROSS, len(grid)):
        grid = [list(column) for column in zip(*grid, strict=True)]
    return Section("Profiles", grid[0], grid[1:], [" ".join(notes)])


def _legend(shown: list[ColumnProfile], noun: str) -> Iterator[str]:
    if any(trait.deviations is not None for trait in shown):
        yield f"Numbers are means, with the standard deviation within the {noun} in brackets."
    elif shown[0].is_relative:
        yield "Numbers are those of each centre, which is a direction of length 1."
    elif any(trait.levels is None for trait in shown):
        yield "Numbers are means."
    if any(trait.kind == "student" for trait in shown):
        yield "For a Student column they are the centre and the scale."
    if any(trait.kind == "multinomial" for trait in shown):
        yield "Multinomial counts are for a row of the average total."
    if any(trait.levels is not None for trait in shown):
        yield f"A level's percentage is of the {noun}'s rows."


def _lines(trait: ColumnProfile) -> Iterator[list[str]]:
    values = trait.values[:_GROUPS]
    explained = percent(trait.explained)
    if trait.levels is None:
        cells = [number(value, trait.spread) for value in values]
        if trait.deviations is not None:
            pairs = zip(cells, trait.deviations, strict=False)
            cells = [f"{mean} ({number(deviation, trait.spread)})" for mean, deviation in pairs]
        yield [trait.name, *cells, explained]
        return
    common = sorted(np.argsort(-values.max(axis=0), kind="stable")[:_LEVELS])
    for level in common:
        name = f"{trait.name} = {trait.levels[level]}"
        yield [name, *(f"{share:.0%}" for share in values[:, level]), explained]
        explained = ""
    if others := len(trait.levels) - len(common):
        name = f"{trait.name}: {count(others, 'other level')}"
        yield [name, *(f"{share:z.0%}" for share in 1 - values[:, common].sum(axis=1)), ""]
