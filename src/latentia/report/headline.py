"""The top of a page: the finding in a few sentences, and a card for each group or factor."""

from typing import Any, NamedTuple

import numpy as np

from latentia.estimators.factor_analysis import FactorAnalysis
from latentia.estimators.hmm import HMM
from latentia.estimators.kmeans import KMeans
from latentia.estimators.regression_mixture import RegressionMixture
from latentia.report import factors, structure
from latentia.report.figures.style import COLOURS, GREY, colour
from latentia.report.groups import Groups, certainty, groups_of
from latentia.report.overview import rows_of
from latentia.report.text import count, listed, number, percent

_MARKS = 3  # on one card
_SALIENT = 0.3  # the customary size from which a loading is worth reading


class Card(NamedTuple):
    colour: str
    title: str
    share: str
    marks: list[tuple[str, str]]  # what sets it apart, each with its figure


def headline(fitted: Any) -> tuple[str, list[Card]]:
    """Cards stand for colours, so there are none once colours repeat."""
    if isinstance(fitted, FactorAnalysis):
        lead, cards = _factor_lead(fitted), _factor_cards(fitted)
    else:
        groups = groups_of(fitted)
        lead = _group_lead(fitted, groups)
        cards = _group_cards(fitted, groups) if fitted._k <= len(COLOURS) else []
    return lead, cards if len(cards) > 1 else []


def _group_lead(fitted: Any, groups: Groups) -> str:
    rows, k = rows_of(fitted), len(groups.names)
    if k == 1:
        lead = [f"The {rows} are described as one {groups.noun}."]
    elif isinstance(fitted, HMM):
        lead = [f"Over time, the {rows} pass between {k} states that the table does not record."]
    elif isinstance(fitted, RegressionMixture):
        target = structure.target_of(fitted)
        lead = [f"The {rows} fall into {k} groups, each with its own rule for {target}."]
    else:
        lead = [f"The {rows} fall into {k} groups of similar rows."]
    if k > 1 and len(groups.traits) > _MARKS:
        names = [trait.name for trait in groups.ranked[:_MARKS]]
        lead.append(f"The {groups.noun}s differ most in {listed(names)}.")
    if getattr(fitted, "outliers", False):
        lead.append(f"Outliers, which fit no group, are {percent(1 - groups.shares.sum())} of all.")
    if k > 1 and not isinstance(fitted, KMeans):
        chance = percent(certainty(fitted))
        lead.append(f"On average, the model is {chance} sure of a row's {groups.noun}.")
    return " ".join(lead)


def _group_cards(fitted: Any, groups: Groups) -> list[Card]:
    cards = []
    for j, (title, share) in enumerate(zip(groups.titles, groups.shares, strict=True)):
        marks = [(mark.words, mark.value) for mark in groups.marks(j, _MARKS)]
        if isinstance(fitted, RegressionMixture):
            marks = _slopes(fitted, j)
        cards.append(Card(colour(j), title, f"{percent(share)} of rows", marks))
    return cards


def _slopes(fitted: Any, j: int) -> list[tuple[str, str]]:
    """The first terms, each with the change for one more unit. A log link's is in percent."""
    terms = [pair for pair in zip(fitted.term_names_, fitted.coef_[j], strict=True) if pair[1]]
    target, marks = structure.target_of(fitted), []
    for name, slope in terms[:_MARKS]:
        verb, sign = ("rises", "+") if slope > 0 else ("falls", "")
        change = sign + number(slope)
        if fitted.family != "gaussian":
            relative = 100 * np.expm1(min(slope, 700.0))
            odds = "odds " if fitted.family == "binomial" else ""
            change = f"{odds}{sign}{number(relative, abs(relative))}%"
        marks.append((f"{target} {verb} with {name}", change))
    return marks


def _factor_lead(fitted: Any) -> str:
    explained = factors.standardized(fitted)[1]
    carry = "factor carries" if fitted._k == 1 else "factors carry"
    return (
        f"A factor is a hidden quantity that moves several columns together. Here the {carry} "
        f"{percent(explained.mean())} of the variation in {count(len(explained), 'column')}; "
        "the rest is each column's own."
    )


def _factor_cards(fitted: Any) -> list[Card]:
    loadings, names, cards = factors.standardized(fitted)[0], fitted._schema.names, []
    parts = zip(factors.factor_titles(fitted), loadings.T, factors.shares(fitted), strict=True)
    for title, line, share in parts:
        marks = [
            (f"{'raises' if line[a] > 0 else 'lowers'} {names[a]}", f"{line[a]:.2f}")
            for a in np.argsort(-abs(line))[:_MARKS]
            if abs(line[a]) > _SALIENT
        ]
        cards.append(Card(GREY, title, f"{percent(share)} of variation", marks))
    return cards
