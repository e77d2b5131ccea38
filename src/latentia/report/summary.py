"""Assemble the summary of a fit, in the user's units, as text and as HTML."""

from collections.abc import Sequence

from latentia.fitting.definition import Attributes
from latentia.fitting.description import Section
from latentia.fitting.fit import Fit
from latentia.fitting.merged_groups import describe
from latentia.inference import tidy
from latentia.report.estimates import estimates
from latentia.report.overview import overview
from latentia.report.profiles import profiles, sizes
from latentia.report.text import as_html, as_text

_NO_MATHEMATICS = "tex2jax_ignore mathjax_ignore"  # or a notebook typesets what lies between two $


class Summary:
    """A list of sections that prints as text, and shows as HTML in a notebook."""

    def __init__(self, sections: Sequence[Section]) -> None:
        self._sections = list(sections)

    def __repr__(self) -> str:
        return "\n\n".join(map(as_text, self._sections))

    def _repr_html_(self) -> str:
        tables = "".join(as_html(section) for section in self._sections)
        return f'<div class="{_NO_MATHEMATICS}">{tables}</div>'


def sections(fit: Fit, errors: Attributes | None = None) -> list[Section]:
    """The sections of a fit's summary, in order."""
    fit = fit.shown
    described = describe(fit, errors)
    result = [overview(fit, described)]
    if groups := described.groups:
        result += [sizes(fit, groups), *([profiles(fit, groups)] if groups.profiles else [])]
    return [*result, *described.tables, *errors_sections(fit, errors)]


def errors_sections(fit: Fit, errors: Attributes | None) -> list[Section]:
    """The table of standard errors, if there are any."""
    if not errors:
        return []
    return [
        estimates(tidy.estimates(fit, errors), errors, has_prior=bool(fit.layout.prior.strength))
    ]
