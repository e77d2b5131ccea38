"""Type names that every layer uses."""

from typing import Any, TypeAlias

import numpy as np

Array: TypeAlias = np.ndarray[Any, np.dtype[Any]]

# Values whose types cannot be told in advance, or whose libraries give none.
UserTable: TypeAlias = Any  # an array, a frame, a Dask collection or a scan, as the user has it
Arrow: TypeAlias = Any  # a PyArrow array or table
Params: TypeAlias = Any  # a model's parameters; the layers above only hand them back to it
Stats: TypeAlias = Any  # a model's sufficient statistics, which are just as opaque


class PartitionedTable:
    """The base of the tables that are read one partition at a time."""


def is_partitioned(X: UserTable) -> bool:
    return isinstance(X, PartitionedTable) or type(X).__module__.startswith("dask.")
