"""`summary`: a fit in the user's units."""

from collections.abc import Mapping, Sequence
from typing import Any

from sklearn.utils.validation import check_is_fitted

from latentia.estimators.base import Estimator
from latentia.estimators.factor_analysis import FactorAnalysis
from latentia.estimators.hmm import HMM
from latentia.report import structure
from latentia.report.estimates import estimates
from latentia.report.factors import factor_sections, factor_titles
from latentia.report.groups import groups_of
from latentia.report.overview import overview
from latentia.report.profiles import profiles, sizes
from latentia.report.text import Section

_NO_MATHEMATICS = "tex2jax_ignore mathjax_ignore"  # or a notebook typesets what lies between two $


class Summary:
    """Prints as text, and shows as HTML in a notebook."""

    def __init__(self, sections: Sequence[Section]) -> None:
        self._sections = list(sections)

    def __repr__(self) -> str:
        return "\n\n".join(map(str, self._sections))

    def _repr_html_(self) -> str:
        tables = "".join(section.html() for section in self._sections)
        return f'<div class="{_NO_MATHEMATICS}">{tables}</div>'


def summary(fitted: Any, errors: Mapping[str, Any] | None = None) -> Summary:
    """The fit in the table's units: what was found, what sets each part apart, and how it went.

    Args:
        fitted: Any fitted estimator.
        errors: The result of `standard_errors`, to show as well.
    """
    return Summary(sections(fitted, errors))


def sections(fitted: Any, errors: Mapping[str, Any] | None = None) -> list[Section]:
    if not isinstance(fitted, Estimator):
        raise TypeError(f"summary takes a fitted Latentia estimator, not {type(fitted).__name__}")
    check_is_fitted(fitted)
    if isinstance(fitted, FactorAnalysis):
        found, titles = factor_sections(fitted), factor_titles(fitted)
    else:
        groups = groups_of(fitted)
        found, titles = [sizes(fitted, groups)], groups.titles
        found.append(profiles(groups) if groups.traits else structure.regressions(fitted, titles))
    if isinstance(fitted, HMM):
        found.append(structure.transitions(fitted, titles))
    if len(getattr(fitted, "covariate_coef_", ())) > 1:
        found.append(structure.odds_ratios(fitted, titles, errors))
    return [overview(fitted), *found, *([estimates(fitted, errors, titles)] if errors else [])]
