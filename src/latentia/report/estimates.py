"""The summary's table of estimates with their standard errors."""

import math
from collections.abc import Iterable

from latentia.data.formatting import number
from latentia.families.attributes import Range
from latentia.fitting.definition import Attributes
from latentia.fitting.description import Section
from latentia.inference.standard_errors import StandardErrors, Z
from latentia.inference.tidy import Estimate

_SHOWN = 300  # the most estimates that are listed


def estimates(
    all_estimates: Iterable[Estimate], errors: Attributes, *, has_prior: bool = False
) -> Section:
    """The section of standard errors. It omits off-diagonal covariances and the model's constants."""
    listed = [
        estimate
        for estimate in all_estimates
        if estimate.std_error != 0 and not estimate.is_covariance
    ]
    rows = [_line(estimate) for estimate in listed[:_SHOWN]]
    notes = [
        f"From {getattr(errors, 'method', StandardErrors.method)}. An interval is the estimate give or "
        f"take {getattr(errors, 'reach', Z):.2f} errors"
    ]
    has_ranges = any(estimate.within is not Range.FREE for estimate in listed)
    notes[0] += (
        ": in log odds for a share or a chance, and in logarithms for what must be positive."
        if has_ranges
        else "."
    )
    if has_prior:
        notes.append("The information includes that of the prior.")
    if len(listed) > _SHOWN:
        notes.append(f"These are the first {_SHOWN} of {len(listed):,}.")
    return Section("Standard errors", ["", "estimate", "error", "95% interval"], rows, notes)


def _line(estimate: Estimate) -> list[str]:
    if math.isnan(estimate.std_error):
        scale = 1.0 if estimate.within is Range.PROBABILITY else None
        return [estimate.label, number(estimate.estimate, scale), "-", estimate.note or "-"]
    figures = (estimate.estimate, estimate.std_error, estimate.lower, estimate.upper)
    value, error, *bounds = (number(figure, 10 * estimate.std_error) for figure in figures)
    return [estimate.label, value, error, " to ".join(bounds)]
