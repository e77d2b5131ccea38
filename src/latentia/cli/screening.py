"""What a column is good for, judged by its values and its name."""

import re
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from latentia.data.files.meaning import Meaning, is_text

_FEW = 12  # distinct whole numbers: up to a 0-10 scale, or the months
_MANY = 100  # levels of a category that a fit can still use
_HEAD = 5000  # values that are enough to rule out a constant, a counter or a category
_ID_NAME = re.compile(
    r"(?:^|[^a-z])(?:id|uuid|guid|key|zip|zipcode|postcode|phone)(?:$|[^a-z])", re.I
)
_CAMEL_ID = re.compile(r"[a-z](?:Id|ID)$")
_INDEX_NAME = re.compile(r"|unnamed: ?\d+|__index_level_\d+__", re.I)


def is_number(column: Any) -> bool:
    return any(
        check(column.type)
        for check in (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal)
    )


def _numbers(column: Any) -> np.ndarray:
    values = column.drop_null().cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
    return np.asarray(values[~np.isnan(values)] if pa.types.is_floating(column.type) else values)


def _few_distinct(values: np.ndarray, most: int) -> int:
    """How many distinct values there are, or 0 if more than `most`."""
    if len(np.unique(values[:_HEAD])) > most:
        return 0
    distinct = len(pc.unique(pa.array(values)))
    return distinct if distinct <= most else 0


def reason_to_ignore(heading: str | None, meaning: Meaning, *, is_first: bool) -> str | None:
    """`heading` is None if the file has no header."""
    column = meaning.values
    if column.null_count == len(column):
        return "empty"
    if meaning.is_date:
        return "a date or a time"
    if pa.types.is_nested(column.type) or pa.types.is_binary(column.type):
        return "not single values"
    unnamed = (
        heading is not None
        and _INDEX_NAME.fullmatch(heading.strip())
        and (is_first or heading.strip())
    )
    if unnamed and pc.count_distinct(column).as_py() == len(column):
        return "an unnamed index"
    named_id = bool(heading and (_ID_NAME.search(heading) or _CAMEL_ID.search(heading)))
    if is_number(column):
        return _judge_numbers(_numbers(column), named_id)
    if meaning.fault and not named_id:
        return None  # the typo is worth an error
    return _judge_text(column, named_id)


def _judge_numbers(values: np.ndarray, named_id: bool) -> str | None:
    if not values.size:
        return "empty"
    if values.min() == values.max():
        return "a constant"
    if not _is_whole(values):
        return None
    steps = np.diff(values)
    for step in (1, -1):
        counting = steps == step
        restarts = (steps * step < 0) & (
            values[1:] == (values.min() if step == 1 else values.max())
        )
        periodic = (counting | restarts).all() and counting.mean() > 0.6
        if len(values) > 5 and (counting.mean() >= 0.9 or periodic):
            return "a counter"
    if named_id and not _few_distinct(values, _FEW):
        return "an identifier"
    dense = len(values) > 2 * _FEW and np.ptp(values) < 2 * len(values)
    return "an identifier" if dense and len(np.unique(values)) == len(values) else None


def _is_whole(values: np.ndarray) -> bool:
    return all((part == np.rint(part)).all() for part in (values[:_HEAD], values)) and bool(
        np.isfinite(values).all()
    )


def _judge_text(column: Any, named_id: bool) -> str | None:
    counts = pc.value_counts(column.drop_null())
    distinct, times = len(counts), counts.field("counts").to_numpy()
    if distinct == 1:
        return "a constant"
    if not is_text(column):
        return None
    words = np.mean([len(value.split()) for value in counts.field("values")[:_MANY].to_pylist()])
    crowded = distinct > _MANY or (distinct > times.sum() / 2 and distinct > 4)
    if words >= 4 and (crowded or (times == 1).mean() >= 0.25):
        return "free text"
    if crowded or (named_id and distinct > _FEW):
        return f"an identifier ({distinct:,} distinct values)"
    return None


def family_for(column: Any) -> str:
    """A Gaussian would collapse onto numbers that take only a few values, so they are categories."""
    if not is_number(column):
        return "categorical"
    values = _numbers(column)
    distinct = _few_distinct(values, _FEW if _is_whole(values) else 3)
    return "categorical" if 1 < distinct <= len(values) / 3 else "gaussian"
