"""What ties the components together, in a summary: transitions, covariates or regressions."""

from typing import Any

import numpy as np

from latentia.models.markov import long_run_shares
from latentia.report.text import Section, number, percent

_LINKS = {
    "gaussian": "the target",
    "poisson": "the log of the target's mean",
    "binomial": "the log odds of a success",
}


def transitions(fitted: Any, titles: list[str]) -> Section:
    moves, rows = fitted.transmat_, []
    for j, share in enumerate(long_run_shares(fitted.startprob_, moves)):
        leaving = np.delete(moves[j], j).sum()
        stay = number(1 / leaving, 10.0) if leaving > 1e-12 else "for good"
        rows.append(
            [
                titles[j],
                *map(percent, moves[j]),
                stay,
                percent(share),
                percent(fitted.startprob_[j]),
            ]
        )
    note = (
        "Each line gives the chances of the next row's state. "
        '"Stay" is the expected number of rows in a visit.'
    )
    return Section(
        "Transitions",
        ["from", *(f"to {title}" for title in titles), "stay", "long run", "at the start"],
        rows,
        [note],
    )


def odds_ratios(fitted: Any, titles: list[str], errors: Any) -> Section:
    def ratio(log: float) -> str:
        return (
            number(float(np.exp(log)), float(np.exp(log)))
            if abs(log) < 20
            else "0"
            if log < 0
            else "no bound"
        )

    def cell(j: int, t: int) -> str:
        log, error = (
            fitted.covariate_coef_[j, t],
            errors["covariate_coef_"][j, t] if errors else np.nan,
        )
        return ratio(log) + (
            f" ({ratio(log - 1.96 * error)} to {ratio(log + 1.96 * error)})" if error > 0 else ""
        )

    others = [*titles[1:], "outliers"][: len(fitted.covariate_coef_) - 1]
    rows = [
        [name, *(cell(j + 1, t) for j in range(len(others)))]
        for t, name in enumerate(fitted.covariate_names_)
    ]
    note = (
        "What one more unit of a covariate, or a level against the first, "
        f"multiplies the odds of each group over {titles[0]} by."
    )
    return Section(
        "Odds ratios",
        ["", *others],
        rows,
        [note + (" In brackets, 95% intervals." if errors else "")],
    )


def regressions(fitted: Any, titles: list[str]) -> Section:
    lines = [
        ("intercept", fitted.intercept_),
        *zip(fitted.term_names_, fitted.coef_.T, strict=True),
    ]
    lines += [("deviation of the errors", fitted.scale_)] * (fitted.family == "gaussian")
    rows = [
        [name, *(number(value, np.abs(values).max() / 10) for value in values)]
        for name, values in lines
    ]
    return Section(
        "Regressions",
        ["", *titles],
        rows,
        [f"Each coefficient is the change in {_LINKS[fitted.family]} for one more unit."],
    )
