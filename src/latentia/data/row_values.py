"""Readers of the values that come with each row: numbers, weights, flags, ids and classes.

Each takes the table, the user's values or the name of a column, and the argument's name.
"""

import hashlib
from collections.abc import Sequence
from numbers import Real
from typing import Any

import numpy as np
import pyarrow as pa

from latentia.data.devices import is_on_device, to_host
from latentia.data.messages import CellError, quoted
from latentia.data.schema import Level, distinct_levels, level_codes, level_key
from latentia.data.tables import Table, to_arrow
from latentia.data.types import Array, Arrow
from latentia.data.units import encode_ids

_UNKNOWN = (-1, "-1")


def shown_name(values: object, name: str) -> str:
    """What a message calls the values: their column if they are one, or else their argument."""
    return values if isinstance(values, str) else name


def row_values(table: Table, values: Any, name: str) -> Arrow:
    """A column of the table by its name, or the user's values, as an Arrow array."""
    if isinstance(values, str):
        return table.column(table.position(values))
    values = to_host(values) if is_on_device(values) else values
    if not isinstance(values, list | pa.Array | pa.ChunkedArray) and not hasattr(values, "dtype"):
        values = np.asarray(values)
    shape = (len(values),) if isinstance(values, pa.Array | pa.ChunkedArray) else np.shape(values)
    if shape != (table.n_rows,):
        raise ValueError(f"{name} has shape {shape}, but the table has {table.n_rows} rows")
    return to_arrow(values)


def row_numbers(table: Table, values: Any, name: str) -> Array:
    """One finite number for each row. A single number stands for all the rows."""
    if isinstance(values, Real | np.bool_):
        numbers = np.full(table.n_rows, float(values))
    elif isinstance(values, str):
        numbers = table.numbers(table.position(values))
    else:
        numbers = Table(pa.table({name: row_values(table, values, name)})).numbers(0)
    if not np.isfinite(numbers).all():
        row = int(np.isfinite(numbers).argmin())
        problem = f"{numbers[row]} is missing or infinite, and a number is needed"
        raise CellError(shown_name(values, name), row, problem)
    return np.array(numbers, np.float64)


def row_measurements(table: Table, values: Any, name: str) -> Array:
    """A number for each row, or NaN where it is missing."""
    column = row_values(table, values, name)
    source = table if isinstance(values, str) else Table(pa.table({name: column}))
    numbers = np.array(source.numbers(source.position(shown_name(values, name))), np.float64)
    if (is_infinite := np.isinf(numbers)).any():
        raise CellError(
            shown_name(values, name), int(is_infinite.argmax()), "the number is infinite"
        )
    return numbers


def row_weights(table: Table, values: Any, name: str) -> Array:
    weights = row_numbers(table, values, name)
    if weights.min() < 0:
        row = int(weights.argmin())
        raise CellError(shown_name(values, name), row, f"the weight {weights[row]:g} is negative")
    return weights


def row_flags(table: Table, values: Any, name: str) -> Array:
    """True or false for each row."""
    numbers = row_numbers(table, values, name)
    is_other = (numbers != 0) & (numbers != 1)
    if is_other.any():
        row = int(is_other.argmax())
        problem = f"{numbers[row]:g} is neither true nor false"
        raise CellError(shown_name(values, name), row, problem)
    return np.asarray(numbers == 1)


def row_ids(table: Table, values: Any, name: str) -> tuple[Array, Arrow]:
    """The rows' ids, numbered in the order in which they first appear, and the distinct ids."""
    return encode_ids(row_values(table, values, name), shown_name(values, name))


def row_keys(table: Table, values: Any, name: str) -> Array:
    """A hash of each row's id, which is the same in every partition of a table."""
    codes, ids = row_ids(table, values, name)
    keys = (level_key(key).encode(errors="replace") for key in ids.to_pylist())
    digests = b"".join(hashlib.blake2b(key, digest_size=8).digest() for key in keys)
    return np.asarray(np.frombuffer(digests, np.int64)[codes])


def row_vectors(table: Table, values: Any, name: str) -> Array:
    """A vector of numbers for each row."""
    return np.asarray(values, np.float64)


def known_classes(levels: Sequence[Level]) -> list[Level]:
    """The levels other than the mark of an unknown class."""
    return [level for level in levels if level_key(level) not in _UNKNOWN]


def class_names(
    levels: Sequence[Level], declared: Sequence[Level], name: str, k: int
) -> list[Level] | None:
    """The classes among `levels`, in the declared order; or None if they are numbered from 0."""
    known = known_classes(levels)
    if len(known) > k:
        raise ValueError(f"{name} has {len(known)} classes, but the model has {k} components")
    if all(not isinstance(level, str) and level in range(k) for level in known):
        return None
    return sorted(known, key=lambda c: declared.index(c) if c in declared else len(declared))


def row_classes(
    table: Table, values: Any, name: str, *, k: int, classes: Sequence[Level] | None
) -> Array:
    """Each row's position among the `classes`, or -1 if its class is unknown.

    With no `classes`, they are the table's own, in the order of `class_names`.
    """
    column = row_values(table, values, name)
    classes = classes or class_names(
        distinct_levels(column), table.declared_levels(values), name, k
    )
    codes, others = level_codes(column, classes or range(k))
    if unseen := known_classes(others):
        raise ValueError(f"{name} has {quoted(unseen)}, which the fit did not")
    return np.nan_to_num(codes, nan=-1).astype(np.int64)
