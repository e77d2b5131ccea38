"""What ties the components together, in a summary: transitions, covariates or regressions."""

import math
from typing import Any

import numpy as np

from latentia.estimators.choosing import PREDICTOR
from latentia.models.markov import long_run_shares
from latentia.report.text import Section, number, percent

_LINKS = {
    "gaussian": "{}",
    "poisson": "the log of the mean of {}",
    "binomial": "the log odds of {}",
}
_UNBOUNDED = 20.0  # a log odds ratio this large is only where the fit stopped
_INTERVAL = 1.96  # standard errors on each side of an estimate, for 95%


def transitions(fitted: Any, titles: list[str]) -> Section:
    moves, rows = fitted.transmat_, []
    for j, share in enumerate(long_run_shares(fitted.startprob_, moves)):
        leaving = np.delete(moves[j], j).sum()
        stay = number(1 / leaving, 10.0) if leaving > 1e-12 else "for good"
        shares = percent(share), percent(fitted.startprob_[j])
        rows.append([titles[j], *map(percent, moves[j]), stay, *shares])
    header = ["from", *(f"to {title}" for title in titles), "stay", "long run", "at the start"]
    note = (
        'Each line gives the chances of the next row\'s state. "Stay" is how many rows a visit '
        'lasts on average, and "long run" is the state\'s share of a very long sequence.'
    )
    return Section("Transitions", header, rows, [note])


def odds_ratios(fitted: Any, titles: list[str], errors: Any) -> Section:
    def cell(j: int, term: int) -> str:
        log = fitted.covariate_coef_[j, term]
        reach = _INTERVAL * errors["covariate_coef_"][j, term] if errors else math.nan
        interval = f" ({_ratio(log - reach)} to {_ratio(log + reach)})" if reach > 0 else ""
        return _ratio(log) + interval

    others = [*titles[1:], "outliers"][: len(fitted.covariate_coef_) - 1]
    rows = [
        [name, *(cell(j + 1, term) for j in range(len(others)))]
        for term, name in enumerate(fitted.covariate_names_)
    ]
    note = (
        f"One more unit of a covariate multiplies the odds of each group against {titles[0]} by "
        f"this, so 1 is no effect.{_levels_note(fitted)}"
    )
    intervals = " In brackets, 95% intervals." if errors else ""
    return Section("Odds ratios", ["", *others], rows, [note + intervals])


def _ratio(log: float) -> str:
    """To three digits, and up to two more where it is close to 1."""
    if abs(log) > _UNBOUNDED:
        return "0" if log < 0 else "no bound"
    return number(math.exp(log), math.exp(log) * min(1.0, max(0.02, 10 * abs(log))))


def target_of(fitted: Any) -> str:
    """Only the command line records the name of a regression's target."""
    return str(fitted._notes.get("roles", {}).get("target", "the target"))


def regressions(fitted: Any, titles: list[str]) -> Section:
    terms = zip(fitted.term_names_, fitted.coef_.T, strict=True)
    lines = [("intercept", fitted.intercept_), *terms]
    if fitted.family == "gaussian":
        lines.append(("deviation of the errors", fitted.scale_))
    rows = [
        [name, *(number(value, np.abs(values).max() / 10) for value in values)]
        for name, values in lines
    ]
    outcome = _LINKS[fitted.family].format(target_of(fitted))
    note = f"A predictor's line is the change in {outcome} for one more unit of it."
    return Section("Regressions", ["", *titles], rows, [note + _levels_note(fitted)])


def _levels_note(fitted: Any) -> str:
    pairs = zip(fitted._schema.columns, fitted._layout.families, strict=True)
    has_levels = any(column.levels and family == PREDICTOR for column, family in pairs)
    return " A level is compared with its column's first." if has_levels else ""
