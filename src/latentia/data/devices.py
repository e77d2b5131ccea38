"""Handles arrays of PyTorch, CuPy and other array API libraries, which stay on their device."""

from typing import Any

import array_api_compat
import numpy as np

from latentia.data.types import Array

namespace = array_api_compat.array_namespace


def is_on_device(X: Any) -> bool:
    """Whether X is an array of an array API library other than NumPy and Dask, even on the CPU."""
    if isinstance(X, np.ndarray) or not array_api_compat.is_array_api_obj(X):
        return False
    return not array_api_compat.is_dask_array(X)


def to_host(values: Any) -> Array:
    if not is_on_device(values):
        return np.asarray(values)
    if array_api_compat.is_torch_array(values):
        values = values.detach()
        # NumPy has no bfloat16.
        is_narrow_float = values.is_floating_point() and values.element_size() < 4
        return np.asarray((values.float() if is_narrow_float else values).cpu())
    if array_api_compat.is_cupy_array(values):
        return np.asarray(array_api_compat.to_device(values, "cpu"))
    return np.array(np.from_dlpack(values, device="cpu"))


def on_device_of(values: Any, X: Any) -> Any:
    """Copy a NumPy array to the library and the device of X."""
    return namespace(X).asarray(np.array(values, order="C"), device=array_api_compat.device(X))


def take(X: Any, positions: slice | Array, axis: int = 0) -> Any:
    """Select rows or columns of X by a slice, a mask or their positions."""
    if isinstance(positions, slice):
        positions = slice(*positions.indices(X.shape[axis]))  # the standard does not clip
        return X[positions, ...] if axis == 0 else X[:, positions]
    numbers = np.flatnonzero(positions) if positions.dtype == bool else positions
    if isinstance(X, np.ndarray):
        return X.take(numbers, axis=axis)
    return namespace(X).take(X, on_device_of(numbers, X), axis=axis)


def as_floats(X: Any) -> Any:
    """X as a matrix of float32 or float64, on its device and detached from any autograd graph."""
    xp = namespace(X)
    X = X.detach() if array_api_compat.is_torch_array(X) else X
    if X.ndim != 2 or xp.isdtype(X.dtype, "complex floating"):
        raise ValueError(f"X must be rows by columns of real numbers, not {X.dtype} of {X.shape}")
    if X.dtype in (xp.float32, xp.float64):
        return X
    return xp.astype(X, xp.float32 if xp.isdtype(X.dtype, "real floating") else xp.float64)


def refuse_on_device(X: Any, what: str) -> None:
    if is_on_device(X):
        raise TypeError(f"{what} does not run on a device; pass a NumPy array")
