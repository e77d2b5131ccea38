"""Estimates beside their standard errors, each by a name that a reader knows."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from scipy.special import expit, logit

from latentia.data.types import Array
from latentia.inference.places import Place, label_of, leaves_of
from latentia.report.text import Section, number

_SHOWN = 300
_Z = 1.96  # errors on each side of a 95% interval
_NOUNS = {
    "weights_": "share",
    "startprob_": "chance at the start",
    "transmat_": "chance of going",
    "probabilities": "chance",
    "coef_": "coefficient",
    "scale_": "deviation of the errors",
    "covariate_coef_": "log odds ratio",
    "covariate_intercept_": "log odds at zero",
    "components_": "loading",
    "factor_correlation_": "correlation",
    "covariances": "variance",
    "covariances_": "variance",
    "df": "degrees of freedom",
}
_SHARES = ("weights_", "startprob_", "transmat_", "probabilities")
_SPREADS = ("covariances", "covariances_", "noise_variance_", "scale_", "scales")
_POSITIVE = (*_SPREADS, "shapes", "rates", "sizes", "df")


def estimates(fitted: Any, errors: Any, titles: Sequence[str]) -> Section:
    """Covariances off the diagonal, and constants of the model, are left out."""
    values = dict(leaves_of({name: getattr(fitted, name) for name in errors}))
    found = [
        (name, place, index, float(leaf[index]))
        for place, leaf in leaves_of(errors)
        for index, name in _named(fitted, place, leaf, titles)
        if leaf[index] != 0
    ]
    rows, reasons = [], getattr(errors, "reasons", {})
    for name, place, index, error in found[:_SHOWN]:
        value = float(values[place][index])
        if np.isnan(error):
            estimate = number(value, 1.0 if _field(place) in _SHARES else None)
            rows.append([name, estimate, "-", reasons.get(label_of(place, index), "-")])
            continue
        ends = [number(end, 10 * error) for end in interval(place, value, error)]
        rows.append([name, number(value, 10 * error), number(error, 10 * error), " to ".join(ends)])
    notes = [
        f"From the observed information. An interval is the estimate give or take {_Z} errors: "
        "in log odds for a share or a chance, and in logarithms for what must be positive."
    ]
    if len(found) > _SHOWN:
        notes.append(f"These are the first {_SHOWN} of {len(found):,}.")
    return Section("Standard errors", ["", "estimate", "error", "95% interval"], rows, notes)


def interval(place: Place, value: float, error: float) -> Array:
    """A 95% interval that stays within the parameter's range."""
    field, reach = _field(place), np.array([-_Z, _Z]) * error
    if field in _SHARES and 0 < value < 1:
        return np.asarray(expit(logit(value) + reach / (value * (1 - value))))
    if (field in _POSITIVE or place[1:] == ("negative_binomial", "means")) and value > 0:
        with np.errstate(over="ignore"):
            return np.asarray(value * np.exp(reach / value))
    return np.asarray(value + reach)


def _field(place: Place) -> str:
    """The fitted attribute, or the part of a family's distribution."""
    return place[2] if len(place) > 2 else place[0]


def _named(
    fitted: Any, place: Place, value: Array, titles: Sequence[str]
) -> Iterator[tuple[tuple[int, ...], str]]:
    field, across = _field(place), _across(fitted, place, titles)
    noun = _NOUNS.get(field, field.rstrip("_").removesuffix("s").replace("_", " "))
    is_tied = field == "covariances_" and fitted.covariance_type == "tied"
    is_shared = is_tied or field in ("mean_", "noise_variance_")
    if is_tied or value.ndim == 3:
        indices = [(*rest, a, a) for *rest, a in np.ndindex(value.shape[:-1])]
    elif field == "factor_correlation_":
        indices = list(itertools.combinations(range(len(value)), 2))
    else:
        indices = list(np.ndindex(value.shape))
    for index in indices:
        owner = "" if is_shared else f"{[*titles, 'outliers'][index[0]]}: "
        column = across[index[-1]] if is_shared or value.ndim > 1 else ""
        yield index, owner + noun + column


def _across(fitted: Any, place: Place, titles: Sequence[str]) -> list[str]:
    """The names along an array's last axis."""
    match place:
        case ("transmat_",):
            return [f" to {title}" for title in titles]
        case ("factor_correlation_",):
            return [f" with {title}" for title in titles]
        case ("coef_",):
            names = fitted.term_names_
        case ("covariate_coef_",):
            names = fitted.covariate_names_
        case (_, family, _, column):
            names = [
                f"{column} = {level}" for level in fitted.distributions_[family].levels[column]
            ]
        case (_, family, _):
            names = [name for name, own in fitted.families_.items() if own == family]
        case _:
            names = fitted._schema.names
    return [f" of {name}" for name in names]
