"""Summary sections for the groups: their sizes, and their profiles in the table's units."""

from collections.abc import Iterator

import numpy as np

from latentia.data.formatting import count, number, percent
from latentia.data.types import Array
from latentia.fitting.description import Section
from latentia.fitting.fit import Fit
from latentia.fitting.group_profiles import ColumnProfile, Groups

_MAX_GROUPS, _MAX_COLUMNS, _MAX_LEVELS = 100, 30, 6  # the most that are shown
_GROUPS_ACROSS = 10  # with more groups than this, the table may be transposed


def certainty(assignments: Array) -> float:
    """The average probability of a row's likeliest component."""
    return float(assignments[1].sum() / assignments[0].sum())


def sizes(fit: Fit, groups: Groups) -> Section:
    """The section with each group's size, its certainty, and what sets it apart."""
    k = fit.k
    noun = fit.definition.noun
    case = fit.case_noun
    training = fit.training
    shown = list(range(min(k, _MAX_GROUPS)))
    names = fit.names[:_MAX_GROUPS]
    shares = groups.shares[shown].tolist()
    distinctions = [
        ", ".join(distinction.words for distinction in groups.distinctions(j)) or "-" for j in shown
    ]
    if fit.n_groups > k:
        shown.append(k)
        names.append("-1")
        shares.append(1 - groups.shares.sum())
        distinctions.append(f"outliers, which fit no {noun}")
    columns = {noun: names, "share": [percent(share) for share in shares]}
    notes = []
    if training:
        n_cases = training.n_persons or training.weight / training.row_weight
        columns[f"{case}s"] = [f"{share * n_cases:z,.0f}" for share in shares]
    if len(shown) > 1 and training and training.assignment_totals is not None:
        weight, weighted_certainty, _, entropy = training.assignment_totals
        columns["certainty"] = [
            percent(weighted_certainty[j] / weight[j]) if weight[j] else "-" for j in shown
        ]
        separation = 1 - entropy.sum() / (weight.sum() * np.log(len(weight)))
        notes.append(
            f"A {case} in doubt counts partly in each {noun}. Certainty is the average probability of "
            f"a {case}'s likeliest {noun}: {percent(certainty(training.assignment_totals))} "
            f"over all {case}s. "
            f"Entropy is {separation:.2f}, where 1 means that no {case} is in doubt."
        )
    text_columns = (0, len(columns))
    if groups.profiles and len(shown) > 1:
        columns["set apart by"] = distinctions
    if k > _MAX_GROUPS:
        notes.append(f"These are the first {_MAX_GROUPS} of {k:,} {noun}s.")
    rows = list(zip(*columns.values(), strict=True))
    return Section(f"{noun.capitalize()}s", list(columns), rows, notes, left=text_columns)


def profiles(fit: Fit, groups: Groups) -> Section:
    """The section with each group's means or shares, in the columns that differ most."""
    shown = groups.most_distinctive(_MAX_COLUMNS)
    titles = fit.titles[:_MAX_GROUPS]
    grid = [["", *titles, "explained"], *(row for profile in shown for row in _lines(profile))]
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
    if any(profile.deviations is not None for profile in shown):
        yield f"Numbers are means, with the standard deviation within the {noun} in brackets."
    elif shown[0].is_relative:
        yield "Numbers are those of each centre, which is a direction of length 1."
    elif any(profile.levels is None for profile in shown):
        yield "Numbers are means."
    if any(profile.kind == "student" for profile in shown):
        yield "For a Student column they are the centre and the scale."
    if any(profile.kind == "multinomial" for profile in shown):
        yield "Multinomial counts are for a row of the average total."
    if any(profile.levels is not None for profile in shown):
        yield f"A level's percentage is of the {noun}'s rows."


def _lines(profile: ColumnProfile) -> Iterator[list[str]]:
    """The lines for one column: one for a number, or one for each common level of a category."""
    values = profile.values[:_MAX_GROUPS]
    explained = percent(profile.explained)
    if profile.levels is None:
        cells = [number(value, profile.spread) for value in values]
        if profile.deviations is not None:
            pairs = zip(cells, profile.deviations, strict=False)
            cells = [f"{mean} ({number(deviation, profile.spread)})" for mean, deviation in pairs]
        yield [profile.name, *cells, explained]
        return
    common = sorted(np.argsort(-values.max(axis=0), kind="stable")[:_MAX_LEVELS])
    for level in common:
        name = f"{profile.name} = {profile.levels[level]}"
        yield [name, *(f"{share:.0%}" for share in values[:, level]), explained]
        explained = ""
    if others := len(profile.levels) - len(common):
        name = f"{profile.name}: {count(others, 'other level')}"
        yield [name, *(f"{share:z.0%}" for share in 1 - values[:, common].sum(axis=1)), ""]
