"""Checks of the arrays that a user gives for parameters."""

from typing import Any

import numpy as np
import scipy

from latentia.data.devices import is_on_device, to_host
from latentia.data.types import Array

_SUM_TOLERANCE = 1e-5


def checked_array(name: str, value: Any, shape: tuple[int, ...]) -> Array:
    """A float64 copy of `value`. Raise unless it is finite and has this shape."""
    cells = value.toarray() if scipy.sparse.issparse(value) else value
    cells = to_host(cells) if is_on_device(cells) else cells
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
    """A float64 copy of probabilities. Raise unless they add up to 1 along the last axis."""
    shares = checked_array(name, value, shape)
    totals = shares.sum(axis=-1, keepdims=True)
    error = np.abs(totals - 1).max()
    if shares.min() < 0 or error > _SUM_TOLERANCE:
        raise ValueError(f"{name} must be probabilities that add up to 1")
    return shares if error < 1e-14 else shares / totals


def checked_rates(name: str, value: object, k: int) -> Array:
    """The (k, k) rates of a Markov chain. Their diagonal follows from the rest, and is not read."""
    rates = checked_array(name, value, (k, k)) * ~np.eye(k, dtype=bool)
    if (rates < 0).any():
        raise ValueError(f"{name} cannot be negative, except on the diagonal")
    return np.asarray(rates - np.diag(rates.sum(axis=1)))
