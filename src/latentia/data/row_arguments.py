"""Arguments with one value a row: weights, known labels and partitions."""

import hashlib
from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any

import numpy as np
import pyarrow as pa

from latentia.data.devices import is_on_device, to_host
from latentia.data.messages import CellError, quoted
from latentia.data.schema import Level, distinct_levels, level_codes, level_key
from latentia.data.tables import Table, to_arrow
from latentia.data.types import Array

_UNKNOWN = (-1, "-1")


CENSORED = "censored"  # an argument; with a space and a column's name, that column's part of it


def spread(arguments: Mapping[str, Any]) -> Mapping[str, Any]:
    """With a dict of censored cells as an argument for each column."""
    if not isinstance(masks := arguments.get(CENSORED), Mapping):
        return arguments
    return {**arguments, CENSORED: None} | {f"{CENSORED} {key}": own for key, own in masks.items()}


def censoring(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Those of the arguments that mark censored cells."""
    return {
        key: own for key, own in arguments.items() if key.startswith(CENSORED) and own is not None
    }


def row_flags(table: Table, values: Any, name: str) -> Array:
    numbers = row_numbers(table, values, name)
    if (is_other := (numbers != 0) & (numbers != 1)).any():
        name = values if isinstance(values, str) else name
        row = int(is_other.argmax())
        raise CellError(name, row, f"{numbers[row]:g} is neither true nor false")
    return np.asarray(numbers == 1)


def named_columns(*arguments: Any) -> set[str]:
    """The per-row arguments that are columns of the table, and so are not modelled."""
    return {argument for argument in arguments if isinstance(argument, str)}


def per_row(table: Table, values: Any, name: str) -> Any:
    """A column of the table by its name, or the user's own values, as an Arrow array."""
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
    """One finite number for each row."""
    if isinstance(values, str):
        name = values
        numbers = table.numbers(table.position(values))
    else:
        numbers = Table(pa.table({name: per_row(table, values, name)})).numbers(0)
    if not np.isfinite(numbers).all():
        row = int(np.isfinite(numbers).argmin())
        raise CellError(name, row, f"{numbers[row]} is missing or infinite, and a number is needed")
    return np.array(numbers, np.float64)


def row_weights(table: Table, weights: Any, name: str = "sample_weight") -> Array:
    if weights is None:
        return np.ones(table.n_rows)
    if isinstance(weights, Real):
        weights = np.full(table.n_rows, weights)
    numbers = row_numbers(table, weights, name)
    if numbers.min() < 0:
        name = weights if isinstance(weights, str) else name
        row = int(numbers.argmin())
        raise CellError(name, row, f"the weight {numbers[row]:g} is negative")
    if not numbers.any() and not table.is_part:
        raise ValueError("every weight is zero; at least one row needs a weight above zero")
    return numbers


def row_keys(table: Table, values: Any, name: str) -> Array:
    """A number for each row's id, which is the same in every part of a table."""
    ids = per_row(table, values, name)
    if ids.null_count:
        name = values if isinstance(values, str) else name
        raise CellError(name, int(np.argmax(ids.is_null())), "the id is missing")
    coded = ids.dictionary_encode()
    keys = (level_key(key).encode(errors="replace") for key in coded.dictionary.to_pylist())
    digests = b"".join(hashlib.blake2b(key, digest_size=8).digest() for key in keys)
    return np.asarray(np.frombuffer(digests, np.int64)[coded.indices.to_numpy()])


def class_names(
    levels: Sequence[Level], declared: Sequence[Level], name: str, k: int
) -> list[Level] | None:
    """The classes among `levels`, in the declared order; None if they are numbered from 0."""
    known = [level for level in levels if level not in _UNKNOWN]
    if len(known) > k:
        raise ValueError(f"{name} has {len(known)} classes, but the model has {k} components")
    if all(not isinstance(level, str) and level in range(k) for level in known):
        return None
    return sorted(known, key=lambda c: declared.index(c) if c in declared else len(declared))


def row_classes(
    table: Table, values: Any, name: str, k: int, classes: list[Level] | None = None
) -> tuple[Array, list[Level] | None]:
    """Each row's class, -1 if unknown; and the classes' names, unless they are numbered from 0.

    Names are in the order of a categorical's own levels, and otherwise sorted.
    `classes` are those of an earlier fit, or of the whole table.
    """
    column = per_row(table, values, name)
    classes = classes or class_names(
        distinct_levels(column), table.declared_levels(values), name, k
    )
    codes, others = level_codes(column, classes or range(k))
    if strange := [level for level in others if level not in _UNKNOWN]:
        raise ValueError(f"{name} has {quoted(strange)}, which the fit did not")
    return np.nan_to_num(codes, nan=-1).astype(np.int64), classes
