"""Estimates beside their standard errors, each by a name that a reader knows."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from latentia.data.types import Array
from latentia.inference.errors import label_of, leaves_of
from latentia.report.text import Section, number

_SHOWN = 300
_NOUNS = {
    **{
        "weights_": "share",
        "startprob_": "chance at the start",
        "transmat_": "chance of going",
        "coef_": "coefficient",
    },
    **{
        "covariate_coef_": "log odds ratio",
        "covariate_intercept_": "log odds at zero",
        "components_": "loading",
    },
    **{
        "covariances": "variance",
        "covariances_": "variance",
        "df": "degrees of freedom",
        "probabilities": "chance",
    },
}


def estimates(fitted: Any, errors: Any, titles: Sequence[str]) -> Section:
    """Covariances off the diagonal, and constants of the model, are left out."""
    rows, reasons = [], getattr(errors, "reasons", {})
    values = {name: getattr(fitted, name) for name in errors}
    for (place, value), (_, error) in zip(leaves_of(values), leaves_of(errors), strict=True):
        for index, name in _named(fitted, place, value, titles):
            if error[index] != 0:
                shown = [
                    number(v, 10 * error[index])
                    for v in value[index] + np.array([0, -1.96, 1.96]) * np.nan_to_num(error[index])
                ]
                interval = (
                    reasons.get(label_of(place, index), "-")
                    if np.isnan(error[index])
                    else f"{shown[1]} to {shown[2]}"
                )
                rows.append([name, shown[0], number(error[index], 10 * error[index]), interval])
    notes = ["From the observed information. An interval is the estimate give or take 1.96 errors."]
    notes += [f"These are the first {_SHOWN} of {len(rows):,}."] * (len(rows) > _SHOWN)
    return Section(
        "Standard errors", ["", "estimate", "error", "95% interval"], rows[:_SHOWN], notes
    )


def _named(
    fitted: Any, place: tuple[str, ...], value: Array, titles: Sequence[str]
) -> Iterator[tuple[tuple[int, ...], str]]:
    field = place[min(2, len(place) - 1)]
    noun, across = (
        _NOUNS.get(field, field.rstrip("_").removesuffix("s").replace("_", " ")),
        _across(fitted, place, titles),
    )
    is_shared = field in ("mean_", "noise_variance_") or (
        field == "covariances_" and fitted.covariance_type == "tied"
    )
    is_square = value.ndim - (not is_shared) == 2
    for index in np.ndindex(value.shape):
        if (is_square and index[-1] != index[-2]) or (
            field == "factor_correlation_" and index[0] >= index[1]
        ):
            continue
        owner = "" if is_shared else f"{[*titles, 'outliers'][index[0]]}: "
        yield index, f"{owner}{noun}{across[index[-1]] if is_shared or value.ndim > 1 else ''}"


def _across(fitted: Any, place: tuple[str, ...], titles: Sequence[str]) -> list[str]:
    """The names along an array's last axis."""
    if len(place) == 4:
        return [
            f" of {place[3]} = {level}"
            for level in fitted.distributions_[place[1]].levels[place[3]]
        ]
    if len(place) == 3:
        return [f" of {name}" for name, family in fitted.families_.items() if family == place[1]]
    if place[0] in ("transmat_", "factor_correlation_"):
        return [f" {'to' if place[0] == 'transmat_' else 'with'} {title}" for title in titles]
    names = {"coef_": "term_names_", "covariate_coef_": "covariate_names_"}
    return [
        f" of {name}" for name in getattr(fitted, names.get(place[0], "-"), fitted._schema.names)
    ]
