"""Every estimate of a fit, one a line, by names that a reader knows."""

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
from latentia.fitting.declarations import Declared, declarations, value_at
from latentia.fitting.definition import Attributes
from latentia.fitting.fit import Fit
from latentia.inference.standard_errors import Z, interval

_OWNERS = Axis.COMPONENT, Axis.GROUP


class Estimate(NamedTuple):
    parameter: str
    component: int | None
    term: str | None
    estimate: float
    std_error: float = math.nan
    lower: float = math.nan
    upper: float = math.nan
    p_value: float = math.nan
    label: str = ""
    note: str | None = None  # why it has no error
    within: Range = Range.FREE
    is_covariance: bool = False  # off the diagonal


def p_value(estimate: float, error: float, df: float = math.inf) -> float:
    """Two-sided, against zero."""
    size = -abs(estimate / error)
    return 2 * float(scipy.special.ndtr(size) if math.isinf(df) else scipy.special.stdtr(df, size))


def estimates(fit: Fit, errors: Attributes | None = None) -> Iterator[Estimate]:
    noun = "component" if fit.component_groups is not None else ""
    fit = fit.unmerged
    known = declarations(fit.definition, fit.layout)
    numbers = [*(fit.codes or range(fit.definition.k)), -1]
    reach = getattr(errors, "reach", Z)
    df = getattr(errors, "df", math.inf)
    reasons = getattr(errors, "reasons", {})
    titles = [*([f"{noun} {name}" for name in fit.names] if noun else fit.titles), "outliers"]
    for path, leaf in leaves_of(fit.attributes):
        attribute, shape, _ = declared = known[path]
        own = value_at(errors, path) if errors else np.broadcast_to(np.nan, shape)
        if np.shape(own) != shape:
            raise ValueError("the errors are those of another model")
        is_diagonal = leaf.ndim < len(shape)
        for index, owner, term, words in _named(declared, titles, is_diagonal):
            value = float(leaf[index[: leaf.ndim]])
            error = float(own[index])
            is_pair = _is_matrix(declared) and index[-1] != index[-2]
            within = (
                Range.FREE if is_pair and attribute.range is Range.COVARIANCE else attribute.range
            )
            ends = interval(within, value, error, reach).tolist() if error > 0 else [math.nan] * 2
            is_tested = error > 0 and (is_pair or attribute.is_effect)
            yield Estimate(
                ".".join(path[1:3]) or path[0],
                None if owner is None else numbers[owner],
                term,
                value,
                error,
                ends[0],
                ends[1],
                p_value(value, error, df) if is_tested else math.nan,
                words if owner is None else f"{titles[owner]}: {words}",
                reasons.get(label_of(path, index)),
                within,
                within is not attribute.range,
            )


def _is_matrix(declared: Declared) -> bool:
    return declared.attribute.range in (Range.COVARIANCE, Range.CORRELATION)


def _named(
    declared: Declared, titles: list[str], is_diagonal: bool
) -> Iterator[tuple[tuple[int, ...], int | None, str | None, str]]:
    """Each value's place, its component, its term, and its name within the component."""
    attribute, shape, across = declared
    indices: Iterable[tuple[int, ...]] = np.ndindex(shape)
    if _is_matrix(declared):
        lines = range(shape[-1])
        pairs = [(a, a) for a in lines if attribute.range is Range.COVARIANCE]
        pairs += [] if is_diagonal else itertools.combinations(lines, 2)
        indices = ((*owner, *pair) for owner in np.ndindex(shape[:-2]) for pair in pairs)
    owned = sum(axis in _OWNERS for axis in attribute.axes[:1])
    for index in indices:
        places = zip(attribute.axes[owned:], index[owned:], strict=True)
        terms = list(dict.fromkeys(across.get(axis, titles)[i] for axis, i in places))
        noun = attribute.noun
        if _is_matrix(declared) and index[-1] != index[-2]:
            noun = noun.replace("variance", "covariance")
        words = (
            f"{noun} {attribute.joiner} {(' and ' if _is_matrix(declared) else ', ').join(terms)}"
            if terms
            else noun
        )
        yield index, index[0] if owned else None, ", ".join(terms) or None, words


def as_table(found: Iterable[Estimate]) -> Arrow:
    kinds = [pa.string(), pa.int64(), pa.string(), *[pa.float64()] * 5, pa.string(), pa.string()]
    columns = [
        pa.array(own, kind, from_pandas=True)
        for own, kind in zip(zip(*found, strict=True), kinds, strict=False)
    ]
    return pa.table(columns, names=Estimate._fields[: len(kinds)])
