"""How kernels are compiled and cached."""

import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numpy as np
from numba import njit

Function = TypeVar("Function", bound=Callable[..., Any])

# Numba checks a cached kernel against its own file only, but kernels call across files. A digest
# of the whole package in the cache entry's name makes any change here a miss.
_SOURCES = sorted(Path(__file__).parent.glob("*.py"))
_DIGEST = hashlib.sha256(b"".join(path.read_bytes() for path in _SOURCES)).hexdigest()[:8]

# An unsigned index skips the test for a negative one, which would keep a loop from vectorizing.
unsigned = cast(Callable[[Any], int], np.uintp)
# A constant argument passed through this does not get a compiled copy of the callee to itself.
signed = cast(Callable[[Any], int], np.intp)

# Sums may be reordered and fused, which lets plain loops vectorize. NaN keeps its meaning.
_REORDER = {"reassoc", "contract"}


def kernel(function: Function) -> Function:
    """Compile a function that Python calls: on first use, cached on disk, without the GIL."""
    function.__qualname__ += f"_{_DIGEST}"
    options = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
    try:
        return cast(Function, njit(cache=True, **options)(function))
    except RuntimeError:  # neither the install nor the user's cache folder can be written
        return cast(Function, njit(**options)(function))


def part(function: Function) -> Function:
    """Compile a function that only kernels call. It is cached inside its callers."""
    return _part(function, fastmath=False)


def summing_part(function: Function) -> Function:
    """A part whose sums may be added in any fixed order, so that they run in vector lanes."""
    return _part(function, fastmath=_REORDER)


def _part(function: Function, fastmath: bool | set[str]) -> Function:
    options = {"error_model": "numpy", "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    return cast(Function, njit(fastmath=fastmath, **options)(function))
