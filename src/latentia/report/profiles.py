"""Summary sections for the groups: their sizes, and their profiles in the table's units."""

import math
from collections.abc import Iterator

import numpy as np

from latentia.data.formatting import count, listed, number, percent
from latentia.data.types import Array
from latentia.fitting.description import Section
from latentia.fitting.fit import Fit
from latentia.fitting.group_profiles import ColumnProfile, Groups

_MAX_GROUPS, _MAX_COLUMNS, _MAX_LEVELS = 100, 30, 6  # the most that are shown
_OFTEN_EMPTY = 0.25  # a column with a larger share of empty cells gets a note
_GROUPS_ACROSS = 10  # with more groups than this, the table may be transposed


def certainty(assignments: Array) -> float:
    """The average probability of a row's likeliest component."""
    return float(assignments[1].sum() / assignments[0].sum())


def _rounded_to_total(counts: Array) -> list[int]:
    """Whole numbers near the counts, with the same total."""
    whole = np.floor(counts)
    whole[np.argsort(whole - counts, kind="stable")[: round(counts.sum() - whole.sum())]] += 1
    return [int(n) for n in whole]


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
        ", ".join(one.words for one in several) or "-"
        for several in groups.distinctions(fit.titles[:_MAX_GROUPS])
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
        columns[f"{case}s"] = [f"{n:,}" for n in _rounded_to_total(np.array(shares) * n_cases)]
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


def profiles(
    fit: Fit, groups: Groups, max_columns: int = _MAX_COLUMNS, *, is_brief: bool = False
) -> Section:
    """The section with each group's means or shares, in the columns that differ most."""
    shown = groups.most_distinctive(max_columns)
    titles = fit.titles[:_MAX_GROUPS]
    places = [*range(len(titles)), *([-1] if fit.n_groups > 1 and not shown[0].is_relative else [])]
    pooled = [profile.with_all_rows(groups.weights) for profile in shown]
    if is_brief:
        pooled = [profile._replace(deviations=None) for profile in pooled]
    lines = (line for profile in pooled for line in _lines(profile, places))
    grid = [["", *[*titles, "all rows"][: len(places)], "explained"], *lines]
    notes = (
        ["Numbers are means, unless marked."]
        if is_brief
        else list(_legend(shown, fit.definition.noun))
    )
    empty = fit.layout.profile.missing
    if sparse := [
        f"{p.name} ({percent(empty[p.position])})"
        for p in shown
        if empty[p.position] > _OFTEN_EMPTY
    ]:
        notes.append(f"Figures leave out empty cells, which are many in {listed(sparse)}.")
    if (
        not is_brief
        and len(titles) > 1
        and not all(math.isnan(profile.explained) for profile in shown)
    ):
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
    measured = [profile.rows for profile in shown if profile.rows and not profile.is_relative]
    plain = [p for p in shown if p.levels is None and not (p.has_medians or p.is_relative)]
    if measured:
        n = measured[0].n_sampled
        among = f", among {n:,} drawn at random" if n else ""
        yield f"Each {noun} is measured on the rows that it is likeliest for{among}."
    if any(profile.deviations is not None for profile in plain):
        yield "Numbers are means, with the standard deviation in brackets."
    elif plain:
        yield "Numbers are means."
    if any(profile.has_medians for profile in shown):
        yield "Amounts are medians, and are compared on the log scale."
    if any(profile.is_relative for profile in shown):
        yield f"A direction's numbers are those of each {noun}'s centre, which has a length of 1."
    if not measured and any(profile.kind == "student" for profile in shown):
        yield "For a Student column they are the centre and the scale."
    if not measured and any(profile.kind == "multinomial" for profile in shown):
        yield "Multinomial counts are for a row of the average total."
    scales = (profile.answers.levels for profile in shown if profile.answers)
    for first, *middle, last in dict.fromkeys(filter(None, scales)):
        if isinstance(first, str) and not first.lstrip("-")[:1].isdecimal():
            yield f'Scores run from 1 for "{first}" to {len(middle) + 2} for "{last}".'
    if any(profile.levels is not None for profile in shown):
        yield f"A level's percentage is its chance in the {noun}."


def _lines(profile: ColumnProfile, places: list[int]) -> Iterator[list[str]]:
    """The lines for one column in the groups at `places`: a number, or a category's common levels."""
    values = profile.values[places]
    explained = percent(profile.explained)
    if profile.rows and profile.has_medians:
        yield [f"{profile.name}, median", *map(profile.text, places), explained]
        if profile.rows.zero_shares[-1]:
            yield [f"{profile.name} = 0", *map(percent, profile.rows.zero_shares[places]), ""]
        return
    if profile.levels is None:
        cells = list(map(profile.text, places))
        if profile.deviations is not None and not profile.is_relative:
            pairs = zip(cells, profile.deviations[places], strict=True)
            cells = [f"{mean} ({number(deviation, profile.spread)})" for mean, deviation in pairs]
        yield [f"{profile.name}, score" if profile.answers else profile.name, *cells, explained]
        return
    common = sorted(np.argsort(-values.max(axis=0), kind="stable")[:_MAX_LEVELS])
    for level in common:
        name = f"{profile.name} = {profile.levels[level]}"
        yield [name, *(f"{share:.0%}" for share in values[:, level]), explained]
        explained = ""
    if others := len(profile.levels) - len(common):
        name = f"{profile.name}: {count(others, 'other level')}"
        yield [name, *(f"{share:z.0%}" for share in 1 - values[:, common].sum(axis=1)), ""]
