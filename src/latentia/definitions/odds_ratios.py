"""Formats odds ratios for the tables of a description."""

import math

from latentia.data.formatting import number
from latentia.fitting.column_families import PREDICTOR
from latentia.fitting.definition import Attributes
from latentia.fitting.fit import Fit

_MAX_LOG_ODDS_RATIO = 20.0  # a larger one is unbounded, and only shows where the fit stopped
_Z_95 = 1.96  # standard errors on each side of an estimate, for 95%


def levels_note(fit: Fit) -> str:
    """A sentence on how to read the effects of categorical predictors, or "" if there are none."""
    pairs = zip(fit.layout.schema.columns, fit.layout.families, strict=True)
    has_levels = any(column.levels and family == PREDICTOR for column, family in pairs)
    return " A level is compared with its column's first." if has_levels else ""


def odds_ratio(fit: Fit, errors: Attributes | None, name: str, index: tuple[int, ...]) -> str:
    """Format one entry of an attribute of log odds ratios as an odds ratio, with any interval."""
    log_ratio = fit.array(name)[index]
    margin = getattr(errors, "reach", _Z_95) * errors[name][index] if errors else math.nan
    return _format_ratio(log_ratio) + (
        f" ({_format_ratio(log_ratio - margin)} to {_format_ratio(log_ratio + margin)})"
        if margin > 0
        else ""
    )


def _format_ratio(log_ratio: float) -> str:
    """Format exp(log_ratio) to three digits, and up to two more where it is close to 1."""
    if abs(log_ratio) > _MAX_LOG_ODDS_RATIO:
        return "0" if log_ratio < 0 else "no bound"
    return number(
        math.exp(log_ratio), math.exp(log_ratio) * min(1.0, max(0.02, 10 * abs(log_ratio)))
    )
