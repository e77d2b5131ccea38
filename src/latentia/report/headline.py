"""The top of a page: the finding in a few sentences, and a card for each component."""

from latentia.data.formatting import listed, percent
from latentia.fitting.description import Card, Description
from latentia.fitting.fit import Fit
from latentia.report.figures.style import COLOURS, GREY
from latentia.report.profiles import certainty

_MARKS = 3  # on one card


def lead(fit: Fit, described: Description) -> str:
    groups = described.groups
    k = fit.k
    noun = fit.definition.noun
    if groups is None:
        return described.lead
    said = [described.lead if k > 1 else f"The {fit.rows_in_words} are described as one {noun}."]
    if k > 1 and len(groups.profiles) > _MARKS:
        names = [trait.name for trait in groups.ranked[:_MARKS]]
        said.append(f"The {noun}s differ most in {listed(names)}.")
    if fit.n_groups > k:
        said.append(f"Outliers, which fit no group, are {percent(1 - groups.shares.sum())} of all.")
    if k > 1 and fit.training and fit.training.assignments is not None:
        chance = percent(certainty(fit.training.assignments))
        said.append(f"On average, the model is {chance} sure of a row's {noun}.")
    return " ".join(said)


def cards(fit: Fit, described: Description) -> list[tuple[str, Card]]:
    """Each with its colour. Groups' cards stand for colours, so there are none once colours repeat."""
    groups, k = described.groups, fit.k
    if k == 1 or (groups and k > len(COLOURS)):
        return []
    if groups is None:
        return [(GREY, card) for card in described.cards]
    own = described.cards or [
        Card(
            title,
            f"{percent(groups.shares[j])} of rows",
            [mark[1:] for mark in groups.marks(j, _MARKS)],
        )
        for j, title in enumerate(fit.titles)
    ]
    return list(zip(COLOURS, own, strict=False))
