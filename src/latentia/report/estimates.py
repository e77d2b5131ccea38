"""Estimates beside their standard errors."""

import math
from collections.abc import Iterable

from latentia.data.formatting import number
from latentia.families.attributes import Range
from latentia.fitting.definition import Attributes
from latentia.fitting.description import Section
from latentia.inference.standard_errors import StandardErrors, Z
from latentia.inference.tidy import Estimate

_SHOWN = 300


def estimates(every: Iterable[Estimate], errors: Attributes, *, has_prior: bool = False) -> Section:
    """Covariances off the diagonal, and constants of the model, are left out."""
    found = [own for own in every if own.std_error != 0 and not own.is_covariance]
    rows = [_line(own) for own in found[:_SHOWN]]
    notes = [
        f"From {getattr(errors, 'method', StandardErrors.method)}. An interval is the estimate give or "
        f"take {getattr(errors, 'reach', Z):.2f} errors"
    ]
    has_ranges = any(own.within is not Range.FREE for own in found)
    notes[0] += (
        ": in log odds for a share or a chance, and in logarithms for what must be positive."
        if has_ranges
        else "."
    )
    if has_prior:
        notes.append("The information includes that of the prior.")
    if len(found) > _SHOWN:
        notes.append(f"These are the first {_SHOWN} of {len(found):,}.")
    return Section("Standard errors", ["", "estimate", "error", "95% interval"], rows, notes)


def _line(own: Estimate) -> list[str]:
    if math.isnan(own.std_error):
        scale = 1.0 if own.within is Range.PROBABILITY else None
        return [own.label, number(own.estimate, scale), "-", own.note or "-"]
    figures = (own.estimate, own.std_error, own.lower, own.upper)
    value, error, *ends = (number(figure, 10 * own.std_error) for figure in figures)
    return [own.label, value, error, " to ".join(ends)]
