"""Expands columns whose cells are lists of numbers, such as embeddings.

Element i of the column "v" becomes the column "v[i]", which is called a part of "v".
"""

import re
from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from latentia.data.messages import CellError
from latentia.data.types import Array, Arrow

_PART = re.compile(r"(.*)\[\d+\]", re.DOTALL)


def is_vector(kind: Arrow) -> bool:
    """Whether an Arrow type is a list of numbers."""
    is_list = (
        pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind)
    )
    return bool(
        is_list and (pa.types.is_floating(kind.value_type) or pa.types.is_integer(kind.value_type))
    )


def part_names(name: str, width: int) -> list[str]:
    return [f"{name}[{i}]" for i in range(width)]


def list_column_of(name: str, vectors: Iterable[str] | None = None) -> str:
    """The list column that `name` is a part of, if that is among any `vectors`, or else `name` itself."""
    part = _PART.fullmatch(name)
    return part[1] if part and (vectors is None or part[1] in vectors) else name


def as_matrix(column: Arrow, name: str) -> Array:
    """Convert a column of equally long lists to a matrix. A null list becomes a row of missing cells."""
    lengths = pc.list_value_length(column).fill_null(-1).to_numpy(zero_copy_only=False)
    sizes, counts = np.unique(lengths[lengths >= 0], return_counts=True)
    width = int(sizes[counts.argmax()]) if sizes.size else 0
    if not width:
        raise ValueError(f'column "{name}" has only empty lists')
    if (is_wrong_length := (lengths != width) & (lengths >= 0)).any():
        row = int(is_wrong_length.argmax())
        raise CellError(
            name, row, f"its list has {lengths[row]:,} numbers, and most have {width:,}"
        )
    kind = pa.float32() if column.type.value_type in (pa.float16(), pa.float32()) else pa.float64()
    cells = (
        pc.list_flatten(column)
        .cast(kind, safe=False)
        .to_numpy(zero_copy_only=False)
        .reshape(-1, width)
    )
    if len(cells) == len(column):
        return np.asarray(cells)
    matrix = np.full((len(column), width), np.nan, cells.dtype)
    matrix[lengths >= 0] = cells
    return matrix


def as_text(column: Arrow) -> Arrow:
    """Format each list in the column as JSON text."""
    inside = pc.binary_join(column.cast(pa.list_(pa.string())), ", ")
    return pc.binary_join_element_wise("[", inside, "]", "")
