"""Checks of the values that a user gives for parameters."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
import scipy.sparse

from latentia.data.names import check_choice
from latentia.data.types import Array
from latentia.families.profile import Profile


def checked_array(name: str, value: Any, shape: tuple[int, ...]) -> Array:
    cells = value.toarray() if scipy.sparse.issparse(value) else value
    try:
        array = np.array(cells, np.float64, order="C")
    except (TypeError, ValueError):
        raise ValueError(f"{name} must be an array of numbers, of shape {shape}") from None
    if array.shape != shape:
        raise ValueError(f"{name} must have shape {shape}, not {array.shape}")
    if not np.isfinite(array).all():
        raise ValueError(f"{name} must be finite")
    return array


def checked_shares(name: str, value: Any, shape: tuple[int, ...]) -> Array:
    shares = checked_array(name, value, shape)
    totals = shares.sum(axis=-1, keepdims=True)
    if shares.min() < 0 or not np.allclose(totals, 1):
        raise ValueError(f"{name} must be probabilities that add up to 1")
    return shares if np.abs(totals - 1).max() < 1e-14 else shares / totals


def given_parts(start: Any, choices: Collection[str]) -> dict[str, Any]:
    """The starting values in `start`, if it is a dict."""
    parts = dict(start) if isinstance(start, Mapping) else {}
    for name in parts:
        check_choice("attribute in start", name, choices)
    return parts


def is_partition(start: Any) -> bool:
    return start is not None and not isinstance(start, Mapping)


def check_profile(profile: Profile, d: int) -> None:
    """That of a loaded model."""
    checked_array("the profile", profile, (len(Profile._fields), d))
    if any(part.dtype != np.float64 for part in profile) or profile.spread.min() < 0:
        raise ValueError("the profile must hold float64, and no negative spread")
