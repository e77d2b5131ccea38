"""`select`: choose among models by an information criterion."""

import itertools
import warnings
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from numbers import Integral
from typing import Any

from sklearn.base import clone

from latentia.data.names import check_choice
from latentia.engine.pool import Pool
from latentia.estimators import progress
from latentia.estimators.base import Estimator
from latentia.inference.candidates import Candidate, Field

CRITERIA = ("bic", "icl", "aic")


@dataclass(frozen=True)
class Selection:
    """The outcome of `select`.

    Attributes:
        best: The fitted estimator with the lowest criterion.
        table: A dict for each candidate, best first: its parameters, then "log_likelihood",
            "n_parameters", "aic", "bic", "icl", "entropy", "smallest_class", "n_starts",
            "n_agreeing", "status" and "error". A candidate that could not be fitted has the status
            "failed".
        criterion: The key of the table that decided.
    """

    best: Any
    table: list[dict[str, Any]]
    criterion: str = "bic"

    def __repr__(self) -> str:
        return f"Selection(best={self.best!r}, table=<{len(self.table)} candidates>)"


def select(
    estimator: Any,
    X: Any,
    y: Any = None,
    *,
    grid: Mapping[str, Iterable[Any]],
    criterion: str = "bic",
    **fit_params: Any,
) -> Selection:
    """Fit every combination in `grid`, and keep the one with the lowest criterion.

    Candidates lend each other their optima as starts, and those near the top get the full search.
    A degenerate fit is chosen only if there is no other.

    Args:
        estimator: A Latentia estimator with a likelihood. It is not changed.
        X: The table.
        y: The target, for a model that has one.
        grid: The values to try for each parameter, such as `{"n_components": range(1, 10)}`.
        criterion: "bic", "icl" or "aic".
        **fit_params: Passed to each fit, such as `sample_weight`.
    """
    check_choice("criterion", criterion, CRITERIA)
    if not isinstance(estimator, Estimator) or not hasattr(estimator, criterion):
        raise ValueError(f"{type(estimator).__name__} has no {criterion.upper()} to select by")
    axes = {name: _values(name, values, estimator) for name, values in grid.items()}
    choices = [dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values())]
    candidates = [Candidate(clone(estimator).set_params(**choice), choice) for choice in choices]
    with Pool(estimator.n_jobs) as pool, progress.bar(estimator.verbose, "Selecting", 100) as show:
        field = Field(candidates, criterion, pool, show)
        ranked = field.run(X, y, fit_params, estimator.random_state)
        best = ranked[0].adopt(pool)
    best._warn(ranked[0].problem, ranked[0].result)
    size = estimator._size_parameter
    _warn_at_edge(size, getattr(best, size), axes.get(size, []), best._largest_size)
    return Selection(best, [candidate.row for candidate in ranked], criterion)


def _values(name: str, values: Any, estimator: Estimator) -> list[Any]:
    check_choice("parameter in grid", name, estimator.get_params())
    if isinstance(values, str | Mapping) or not isinstance(values, Iterable):
        return [values]
    if not (values := list(values)):
        raise ValueError(f'the grid has no values for "{name}"')
    return values


def _warn_at_edge(name: str, best: int, sizes: list[Any], largest: float) -> None:
    sizes = [size for size in sizes if isinstance(size, Integral)]
    if len(set(sizes)) > 1 and (best == max(sizes) < largest or best == min(sizes) > 1):
        side = "larger" if best == max(sizes) else "smaller"
        message = f"the best {name}, {best}, is at the edge of the grid; a {side} one may be better"
        warnings.warn(message, stacklevel=3)
