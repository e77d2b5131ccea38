"""List every estimate of a fit, one to a line, under names that a reader knows."""

import itertools
import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import scipy

from latentia.data.types import Arrow
from latentia.families.attributes import Axis, Range
from latentia.fitting.attribute_trees import label_of, leaves_of
from latentia.fitting.declarations import DeclaredArray, declarations, value_at
from latentia.fitting.definition import Attributes
from latentia.fitting.fit import Fit
from latentia.inference.standard_errors import Z, interval

_COMPONENT_AXES = Axis.COMPONENT, Axis.GROUP


class Estimate(NamedTuple):
    """One line of a tidy table: a single value, with its standard error and its 95% interval."""

    parameter: str
    component: int | None
    term: str | None
    estimate: float
    std_error: float = math.nan
    lower: float = math.nan
    upper: float = math.nan
    p_value: float = math.nan
    label: str = ""
    note: str | None = None  # why it has no standard error
    within: Range = Range.FREE  # the values that the parameter can take
    is_covariance: bool = False  # whether it is off the diagonal of a covariance matrix


def p_value(estimate: float, error: float, df: float = math.inf) -> float:
    """The two-sided p-value of an estimate against zero."""
    size = -abs(estimate / error)
    return 2 * float(scipy.special.ndtr(size) if math.isinf(df) else scipy.special.stdtr(df, size))


def estimates(fit: Fit, errors: Attributes | None = None) -> Iterator[Estimate]:
    """An `Estimate` for each value in the fit's attributes, with its error if `errors` are given."""
    noun = "component" if fit.component_groups is not None else ""
    fit = fit.unmerged
    declared_by_path = declarations(fit.definition, fit.layout)
    numbers = [*(fit.codes or range(fit.definition.k)), -1]
    critical_value = getattr(errors, "reach", Z)
    df = getattr(errors, "df", math.inf)
    reasons = getattr(errors, "reasons", {})
    titles = [*([f"{noun} {name}" for name in fit.names] if noun else fit.titles), "outliers"]
    for path, leaf in leaves_of(fit.attributes):
        attribute, shape, _ = declared = declared_by_path[path]
        leaf_errors = value_at(errors, path) if errors else np.broadcast_to(np.nan, shape)
        if np.shape(leaf_errors) != shape:
            raise ValueError("the errors are those of another model")
        is_diagonal = leaf.ndim < len(shape)
        for index, component, term, words in _named_values(declared, titles, is_diagonal):
            value = float(leaf[index[: leaf.ndim]])
            error = float(leaf_errors[index])
            is_off_diagonal = _is_matrix(declared) and index[-1] != index[-2]
            within = (
                Range.FREE
                if is_off_diagonal and attribute.range is Range.COVARIANCE
                else attribute.range
            )
            bounds = (
                interval(within, value, error, critical_value).tolist()
                if error > 0
                else [math.nan] * 2
            )
            is_tested = error > 0 and (is_off_diagonal or attribute.is_effect)
            yield Estimate(
                ".".join(path[1:3]) or path[0],
                None if component is None else numbers[component],
                term,
                value,
                error,
                bounds[0],
                bounds[1],
                p_value(value, error, df) if is_tested else math.nan,
                words if component is None else f"{titles[component]}: {words}",
                reasons.get(label_of(path, index)),
                within,
                within is not attribute.range,
            )


def _is_matrix(declared: DeclaredArray) -> bool:
    return declared.attribute.range in (Range.COVARIANCE, Range.CORRELATION)


def _named_values(
    declared: DeclaredArray, titles: list[str], is_diagonal: bool
) -> Iterator[tuple[tuple[int, ...], int | None, str | None, str]]:
    """For each value of an attribute: its index, its component, its term, and its name in words."""
    attribute, shape, axis_names = declared
    indices: Iterable[tuple[int, ...]] = np.ndindex(shape)
    if _is_matrix(declared):
        lines = range(shape[-1])
        pairs = [(a, a) for a in lines if attribute.range is Range.COVARIANCE]
        pairs += [] if is_diagonal else itertools.combinations(lines, 2)
        indices = ((*leading, *pair) for leading in np.ndindex(shape[:-2]) for pair in pairs)
    n_component_axes = sum(axis in _COMPONENT_AXES for axis in attribute.axes[:1])
    for index in indices:
        positions = zip(attribute.axes[n_component_axes:], index[n_component_axes:], strict=True)
        terms = list(dict.fromkeys(axis_names.get(axis, titles)[i] for axis, i in positions))
        noun = attribute.noun
        if _is_matrix(declared) and index[-1] != index[-2]:
            noun = noun.replace("variance", "covariance")
        words = (
            f"{noun} {attribute.joiner} {(' and ' if _is_matrix(declared) else ', ').join(terms)}"
            if terms
            else noun
        )
        yield index, index[0] if n_component_axes else None, ", ".join(terms) or None, words


def as_table(lines: Iterable[Estimate]) -> Arrow:
    kinds = [pa.string(), pa.int64(), pa.string(), *[pa.float64()] * 5, pa.string(), pa.string()]
    columns = [
        pa.array(column, kind, from_pandas=True)
        for column, kind in zip(zip(*lines, strict=True), kinds, strict=False)
    ]
    return pa.table(columns, names=Estimate._fields[: len(kinds)])
