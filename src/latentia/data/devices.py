"""Handles arrays of PyTorch, CuPy and other array API libraries, which stay on their device."""

import importlib.util
from typing import Any

import array_api_compat
import numpy as np

from latentia.data.types import Array

namespace = array_api_compat.array_namespace
_DLPACK_CPU = 1


def is_on_device(X: Any) -> bool:
    """Whether X is an array of an array API library other than NumPy and Dask, even on the CPU."""
    if isinstance(X, np.ndarray) or not array_api_compat.is_array_api_obj(X):
        return False
    return not array_api_compat.is_dask_array(X)


def why_no_gpu(device: str) -> str:
    """The reason why this GPU cannot be used, or "" if it can."""
    if not importlib.util.find_spec("torch"):
        return "PyTorch is not installed"
    import torch

    count = torch.cuda.device_count() if torch.cuda.is_available() else 0
    return "" if (torch.device(device).index or 0) < count else f"PyTorch finds {count} GPUs"


def has_float64(X: Any) -> bool:
    """Whether X's device has float64, which sums need. Apple's GPUs lack it, and JAX by default."""
    try:
        return bool(on_device_of(np.zeros(1), X).dtype == namespace(X).float64)
    except (TypeError, RuntimeError):
        return False


def is_on_cpu(X: Any) -> bool:
    """Whether the memory of an array of another library is the processor's own."""
    return int(X.__dlpack_device__()[0]) == _DLPACK_CPU


def as_tensor(X: Any) -> Any:
    """A CuPy array as a tensor on its card. PyTorch aborts on negative strides, so those are copied."""
    import torch

    with X.device:
        return torch.from_dlpack(X if X.flags.c_contiguous else X.copy(order="C"))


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
    """X as a matrix of float32 or float64, detached from any autograd graph.

    It stays on its device if passes can run there, and otherwise becomes a NumPy array.
    """
    # CuPy works on each thread's current card, which is the first; a tensor carries its own.
    if array_api_compat.is_cupy_array(X) and X.device.id:
        X = to_host(X) if why_no_gpu(f"cuda:{X.device.id}") else as_tensor(X)
    X = X if is_on_device(X) and has_float64(X) else to_host(X)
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


def result_for(values: Array, X: Any) -> Any:
    """A result for each row, in the library and on the device of X, in a precision that it has."""
    is_narrowed = values.dtype == np.float64 and not has_float64(X)
    return on_device_of(values.astype(np.float32) if is_narrowed else values, X)
