"""Ordered levels as numbers: the codes that a file gave them, or else their ranks."""

import contextlib
import json
from collections.abc import Mapping, Sequence
from typing import Any

import pyarrow as pa

_METADATA_KEY = b"latentia.codes"


def scale_of(levels: Sequence[Any], codes: Mapping[str, float]) -> dict[Any, float]:
    """The number of each level, in order: its code, its own value, or else its rank from 1."""
    if all(level in codes for level in levels):
        return {level: float(codes[level]) for level in levels}
    with contextlib.suppress(ValueError):
        return {level: float(level) for level in levels}
    return {level: float(rank) for rank, level in enumerate(levels, 1)}


def codes_as_metadata(codes: Mapping[str, float]) -> dict[bytes, str] | None:
    """The metadata by which an Arrow field carries its levels' codes."""
    return {_METADATA_KEY: json.dumps(dict(codes))} if codes else None


def codes_in(table: object, name: str) -> dict[str, float]:
    """The codes that a column of an Arrow table carries, if any."""
    if not isinstance(table, pa.Table) or name not in table.column_names:
        return {}
    return dict(json.loads((table.field(name).metadata or {}).get(_METADATA_KEY, "{}")))
