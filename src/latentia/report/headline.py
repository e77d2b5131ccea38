"""The top of a page: the finding in a few sentences, and a card for each group or factor."""

from latentia.data.formatting import listed, percent
from latentia.fitting.description import Card, Description
from latentia.fitting.fit import Fit
from latentia.report.figures.style import COLOURS, GREY
from latentia.report.profiles import certainty

_DISTINCTIONS = 3  # distinguishing columns that are named in the lead


def lead(fit: Fit, described: Description) -> str:
    """The page's opening paragraph."""
    groups = described.groups
    k = fit.k
    noun = fit.definition.noun
    if groups is None:
        return described.lead
    sentences = [
        described.lead if k > 1 else f"The {fit.rows_in_words} are described as one {noun}."
    ]
    if k > 1 and len(groups.profiles) > _DISTINCTIONS:
        names = [profile.name for profile in groups.ranked[:_DISTINCTIONS]]
        sentences.append(f"The {noun}s differ most in {listed(names)}.")
    if fit.n_groups > k:
        sentences.append(
            f"Outliers, which fit no group, are {percent(1 - groups.shares.sum())} of all."
        )
    if k > 1 and fit.training and fit.training.assignment_totals is not None:
        chance = percent(certainty(fit.training.assignment_totals))
        sentences.append(f"On average, the model is {chance} sure of a {fit.case_noun}'s {noun}.")
    return " ".join(sentences)


def cards(fit: Fit, described: Description) -> list[tuple[str, Card]]:
    """The cards at the top of the page, each with its colour.

    Groups' cards are the key to the colours, so there are none once colours repeat.
    """
    groups = described.groups
    k = fit.k
    if k == 1 or (groups and k > len(COLOURS)):
        return []
    if groups is None:
        return [(GREY, card) for card in described.cards]
    group_cards = described.cards or [
        Card(
            title,
            f"{percent(groups.shares[j])} of rows",
            [distinction[1:] for distinction in distinctions] or [("near the average row", "")],
        )
        for j, (title, distinctions) in enumerate(
            zip(fit.titles, groups.distinctions(fit.titles), strict=True)
        )
    ]
    return list(zip(COLOURS, group_cards, strict=False))
