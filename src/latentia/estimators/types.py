"""The types in the estimators' signatures.

Answers for rows are annotated as NumPy arrays. For a Dask collection they are lazy Dask collections of
the same shape, and for an array on a device they are arrays of its library.
"""

from collections.abc import Mapping
from typing import Protocol, TypeAlias, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from latentia.data.types import PartitionedTable


class DataFrame(Protocol):
    """A frame of pandas, Polars, PyArrow or Dask."""

    @property
    def columns(self) -> object: ...


class SparseMatrix(Protocol):
    """A SciPy sparse array or matrix."""

    def toarray(self) -> object: ...


TableLike: TypeAlias = ArrayLike | DataFrame | SparseMatrix | PartitionedTable
SameTable = TypeVar("SameTable", bound=TableLike)  # a result that is the kind of table that came in
RowValues: TypeAlias = ArrayLike | str  # a value for each row, or the name of a column
CellValues: TypeAlias = RowValues | Mapping[str, RowValues] | Mapping[int, RowValues]


class FittedModel(Protocol):
    """A fitted estimator."""

    def save(self, path: str) -> None: ...


# A group for each row, starting values by fitted attribute, or an earlier fit.
Start: TypeAlias = RowValues | Mapping[str, object] | FittedModel
Floats: TypeAlias = NDArray[np.floating]
Integers: TypeAlias = NDArray[np.integer]
