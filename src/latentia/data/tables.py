"""`Table` gives arrays, sparse matrices and data frames one interface, as named columns."""

import functools
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import scipy

from latentia.data import list_columns
from latentia.data.devices import as_floats, is_on_device, to_host
from latentia.data.messages import CellError, quoted, unknown_name_error
from latentia.data.scales import codes_in, scale_of
from latentia.data.types import Array, is_partitioned

_MAX_CELLS_AT_ONCE = 2**20  # reading more in one call would hold them in memory twice


class Table:
    """The user's input. Columns without names of their own are called x0, x1 and so on.

    Attributes:
        native: The input itself.
        cells: Its numbers as one array or CSR matrix, if it came as such; otherwise None.
    """

    def __init__(
        self, X: Any, *, text: bool = False, device: bool = False, needs_columns: bool = True
    ) -> None:
        """Wrap a table that is in memory.

        `text` allows an array to hold strings, as a frame always may. `device` leaves an array on its
        device. Without `needs_columns`, it may have rows alone.
        """
        X = pa.Table.from_batches([X]) if isinstance(X, pa.RecordBatch) else X
        X = X.to_frame() if type(X) is not np.ndarray and is_series(X) else X
        self.native = self._expanded = X
        self.lists: dict[str, slice] = {}  # where the elements of each column of lists are
        self.cells: Any = None
        self.named = False
        self.backend: str | None = None  # the library of a frame
        self._array_columns: list[Any] = []
        self._dtypes: list[Any] = []  # of a pandas frame's columns
        if type(X) is np.ndarray and X.dtype.kind in "fiu":
            self.cells = _float_matrix(X)
            self.n_rows = len(X)
        elif nw.dependencies.is_pandas_dataframe(X) or nw.dependencies.is_into_dataframe(X):
            self._read_frame(X)
            self._expand_list_columns()
        elif is_partitioned(X):
            raise ValueError("this needs a table in memory; pass a sample of the rows")
        elif nw.dependencies.is_polars_lazyframe(X):
            raise ValueError("the frame is lazy; pass X.collect()")
        elif text and (columns := _text_columns(X)):
            self._array_columns = columns
            self.n_rows = len(columns[0])
        else:
            X = as_floats(X) if device and is_on_device(X) else X
            self.cells = X if device and is_on_device(X) else _float_matrix(X)
            self.n_rows = self.cells.shape[0]
        if self.backend is None and not self.named:
            self.names, self._index = _default_names(
                len(self._array_columns) or self.cells.shape[1]
            )
        width = len(self.names)
        if self.n_rows == 0 or (width == 0 and needs_columns):
            raise ValueError(
                f"the table has no {'columns' if self.n_rows or not width else 'rows'}"
            )

    def _read_frame(self, X: Any) -> None:
        is_pandas = nw.dependencies.is_pandas_dataframe(X)
        names = (
            X.columns.tolist()
            if is_pandas
            else list(X.column_names if isinstance(X, pa.Table) else X.columns)
        )
        self._keys = names
        self.names = [str(name) for name in names]
        self._index = {name: i for i, name in enumerate(self.names)}
        if len(self._index) < len(names):
            repeated = [name for name, count in Counter(self.names).items() if count > 1]
            raise ValueError(f"more than one column is named {quoted(repeated)}; rename them")
        self.named = any(isinstance(name, str) for name in names) or not names
        self.n_rows = len(X if is_pandas else self._frame)
        self.backend = "pandas" if is_pandas else self._frame.implementation.name.lower()
        self._dtypes = list(X.dtypes.array if is_pandas else getattr(X, "dtypes", ()))
        for name, dtype in zip(names, self._dtypes, strict=False):
            if getattr(dtype, "kind", None) == "c":
                raise ValueError(f'column "{name}" holds complex numbers, which are not supported')

    def _expand_list_columns(self) -> None:
        """Replace each column of lists with one column for each element.

        If there are other columns too, the table is read through an Arrow table.
        """
        if self.backend == "pandas":
            candidates = [
                a
                for a, kind in enumerate(self._dtypes)
                if kind.kind == "O" and _has_lists(self.native.iloc[:, a])
            ]
        else:
            candidates = [
                a
                for a, kind in enumerate(self._frame.schema.dtypes())
                if kind in (nw.List, nw.Array)
            ]
        candidate_columns = ((a, self.column(a)) for a in candidates)
        lists = {a: cells for a, cells in candidate_columns if list_columns.is_vector(cells.type)}
        blocks = {a: list_columns.as_matrix(column, self.names[a]) for a, column in lists.items()}
        widths = [
            blocks[a].shape[1] if a in blocks else 1
            for a in range(len(self.names) if blocks else 0)
        ]
        ends = np.cumsum(widths, dtype=int).tolist()
        self.lists = {self.names[a]: slice(ends[a] - widths[a], ends[a]) for a in blocks}
        if blocks and len(self.names) == 1:
            self.cells = blocks[0]
            self.backend = None
            self.named = True
            self.names = list_columns.part_names(self.names[0], self.cells.shape[1])
            self._index = {name: i for i, name in enumerate(self.names)}
        elif blocks:
            names, columns = [], []
            for a, name in enumerate(self.names):
                names += (
                    list_columns.part_names(name, blocks[a].shape[1]) if a in blocks else [name]
                )
                is_categorical = a not in blocks and self._columns[a].dtype in (
                    nw.Categorical,
                    nw.Enum,
                )
                columns += (
                    [*np.ascontiguousarray(blocks[a].T)]
                    if a in blocks
                    else [self._columns[a].to_arrow() if is_categorical else self.column(a)]
                )
            del self._frame, self._columns
            self._expanded = pa.table(columns, names=names)
            self._read_frame(self._expanded)

    @functools.cached_property
    def _frame(self) -> Any:
        return nw.from_native(self._expanded, eager_only=True)

    @functools.cached_property
    def _columns(self) -> list[Any]:
        return (
            [self._frame.get_column(key) for key in self._keys]
            if self.backend
            else self._array_columns
        )

    def matrix(self, positions: Sequence[int]) -> Any:
        """The chosen columns as a float matrix. A small frame of plain numbers is read in one call."""
        if self.cells is not None:
            return (
                self.cells if len(positions) == len(self.names) else self.cells[:, positions].copy()
            )
        is_small = self.backend == "pandas" and self.n_rows * len(self.names) < _MAX_CELLS_AT_ONCE
        if is_small and all(
            isinstance(kind, np.dtype) and kind.kind in "fiu" for kind in self._dtypes
        ):
            is_float32 = all(self._dtypes[i] == np.float32 for i in positions)
            return self.native.to_numpy(np.float32 if is_float32 else np.float64).take(
                positions, axis=1
            )
        X = np.empty(
            (self.n_rows, len(positions)), np.float32 if self.is_float32(positions) else np.float64
        )
        for a, position in enumerate(positions):
            X[:, a] = self.numbers(position)
        return X

    def position(self, name: str) -> int:
        if name not in self._index:
            raise unknown_name_error("column", name, self.names)
        return self._index[name]

    def column(self, position: int) -> Any:
        """One column as an Arrow array of plain values, with NaN as null."""
        if self.cells is not None:
            return pa.array(self.numbers(position), from_pandas=True)
        return to_arrow(self._columns[position])

    def is_numeric(self, position: int) -> bool:
        if self.cells is not None:
            return True
        declared = getattr(self._columns[position], "dtype", None) in (nw.Categorical, nw.Enum)
        return not declared and _is_number(self.column(position).type)

    @property
    def has_untyped_column(self) -> bool:
        """Whether some column has no cell to tell its type by."""
        return any(pa.types.is_null(to_arrow(column).type) for column in self._columns)

    def is_temporal(self, position: int) -> bool:
        return self.cells is None and bool(pa.types.is_temporal(self.column(position).type))

    def numbers(self, position: int, scale: Mapping[Any, float] | None = None) -> Array:
        """One column as floats. Booleans are 0 and 1, and ordered levels follow `scale`, or their own."""
        if self.cells is not None:
            return to_host(self.cells[:, position])
        column = self.column(position)
        name = self.names[position]
        if _is_number(column.type) or pa.types.is_boolean(column.type):
            real = pa.float32() if column.type == pa.float32() else pa.float64()
            return np.asarray(column.cast(real, safe=False).to_numpy(zero_copy_only=False))
        scale = self.scale_of(name) if scale is None else scale
        numbers = np.full(self.n_rows, np.nan)
        for row, value in enumerate(column.to_pylist()):
            try:
                numbers[row] = (
                    np.nan if value is None else float(scale.get(value, value) if scale else value)
                )
            except (TypeError, ValueError):
                hint = "leave the column out, or fit it as a category with Mixture"
                raise CellError(name, row, f"{quoted([value])} is not a number; {hint}") from None
        return numbers

    def declared_levels(self, values: Any) -> list[Any]:
        """The levels of a categorical series, or of a column by name, in their declared order."""
        if isinstance(values, str) and self.cells is None:
            values = self._columns[self.position(values)]
        series = nw.from_native(values, series_only=True, pass_through=True)
        if isinstance(series, nw.Series) and series.dtype in (nw.Categorical, nw.Enum):
            levels = series.cat.get_categories().to_list()
            return [v if isinstance(v, str | int | float) else str(v) for v in levels]
        return []

    def ordered_levels(self, name: str) -> list[Any]:
        """The levels of an ordered categorical column, in order, or [] for any other column."""
        series = self._columns[self.position(name)] if self.backend else None
        if series is None or series.dtype not in (nw.Categorical, nw.Enum):
            return []
        is_ordered = (
            series.to_arrow().type.ordered
            if series.implementation.is_pandas()
            else nw.is_ordered_categorical(series)
        )
        return self.declared_levels(name) if is_ordered else []

    def scale_of(self, name: str) -> dict[Any, float]:
        """The number of each level of an ordered category of text. It is empty for any other column."""
        if self.backend == "pandas" and self._dtypes[self.position(name)].name != "category":
            return {}
        levels = [level for level in self.ordered_levels(name) if isinstance(level, str)]
        return scale_of(levels, codes_in(self.native, name))

    def is_float32(self, positions: Sequence[int]) -> bool:
        """Whether these columns all hold float32."""
        if self.cells is not None:
            return bool(self.cells.dtype == np.float32)
        return all(getattr(self._columns[i], "dtype", None) == nw.Float32 for i in positions)


def is_series(X: Any) -> bool:
    """Whether X is a series of pandas or Polars, which stands for a table of one column."""
    return bool(nw.dependencies.is_pandas_series(X) or nw.dependencies.is_polars_series(X))


def has_time_index(X: Any) -> bool:
    """Whether X is a frame or a series of pandas or Dask whose index holds dates or periods."""
    index = getattr(X, "index", None)
    kind = str(getattr(index, "dtype", ""))
    if kind == "object":
        return getattr(index, "inferred_type", "") in ("date", "datetime")
    return kind.startswith(("datetime64", "period", "timestamp", "date32"))


def _has_lists(series: Any) -> bool:
    """Whether a pandas series holds lists, judged by its first cell that is an integer or has a length."""
    if series.dtype.name in ("str", "string", "category"):
        return False
    cells = (cell for cell in series if hasattr(cell, "__len__") or isinstance(cell, int))
    return isinstance(next(cells, None), list | tuple | np.ndarray)


@functools.lru_cache(4)
def _default_names(width: int) -> tuple[list[str], dict[str, int]]:
    index = {f"x{i}": i for i in range(width)}
    return list(index), index


def to_arrow(values: Any) -> Any:
    """A series, an array or a list as an Arrow array of plain values, with NaN as null."""
    values = to_host(values) if is_on_device(values) else values
    series = nw.from_native(values, series_only=True, pass_through=True)
    try:
        if isinstance(series, nw.Series):
            column = series.to_arrow()
        else:
            column = values if isinstance(values, pa.Array) else pa.array(values, from_pandas=True)
    except (pa.ArrowInvalid, pa.ArrowTypeError):
        column = _from_objects(series.to_list() if isinstance(series, nw.Series) else list(values))
    if isinstance(column, pa.ChunkedArray):  # such as text after `pandas.concat`
        column = column.combine_chunks()
    if getattr(column.type, "extension_name", "") == "pandas.period":
        column = pa.array(column.to_pandas().dt.to_timestamp())
    if pa.types.is_dictionary(column.type):
        levels = column.dictionary
        if isinstance(levels.type, pa.ExtensionType):  # such as the intervals of `pandas.cut`
            levels = pa.array([str(level) for level in levels.to_pandas()], pa.string())
        column = _without_string_view(levels).take(column.indices)
    if pa.types.is_floating(column.type):
        column = column.cast(pa.float32()) if column.type == pa.float16() else column
        missing = pc.is_nan(column)
        column = pc.if_else(missing, None, column) if pc.any(missing).as_py() else column
    return _without_string_view(column)


def _from_objects(cells: list[Any]) -> Any:
    """Convert Python objects to an Arrow array. Objects of mixed types all become text."""
    try:
        return pa.array(cells, from_pandas=True)
    except (pa.ArrowInvalid, pa.ArrowTypeError):
        present = pa.array([pa.scalar(cell, from_pandas=True).is_valid for cell in cells])
        return pc.if_else(present, pa.array([str(cell) for cell in cells]), None)


def _without_string_view(column: Any) -> Any:
    return column.cast(pa.large_string()) if pa.types.is_string_view(column.type) else column


def _is_number(kind: Any) -> bool:
    checks = (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal, pa.types.is_null)
    return any(check(kind) for check in checks)


def _text_columns(X: Any) -> list[Any]:
    """The columns of an array or nested list that holds text or booleans; otherwise none."""
    cells = np.array(X, dtype=object) if isinstance(X, list) else X
    if not isinstance(cells, np.ndarray) or cells.ndim != 2 or cells.dtype.kind not in "OUTb":
        return []
    if cells.dtype.kind == "O" and not any(isinstance(cell, str | bool) for cell in cells.flat):
        return []
    return [pa.array(column) if cells.dtype.kind == "b" else column.tolist() for column in cells.T]


def _float_matrix(X: Any) -> Any:
    """Convert X to float64 or float32. The errors have the words that scikit-learn's checks seek."""
    if isinstance(X, np.ma.MaskedArray):
        X = np.ma.filled(X.astype(np.float64), np.nan)
    is_sparse = scipy.sparse.issparse(X)
    cells = X if is_sparse else to_host(X)
    if cells.dtype.kind == "c":
        raise ValueError("Complex data not supported")
    if cells.ndim != 2:
        raise ValueError(
            f"X must have rows and columns, but it has {cells.ndim} dimension(s). Reshape your "
            "data: X.reshape(-1, 1) is one column, and X.reshape(1, -1) is one row"
        )
    if not cells.shape[1]:
        raise ValueError(
            f"X has 0 feature(s) (shape={cells.shape}) while a minimum of 1 is required."
        )
    dtype = np.float32 if cells.dtype == np.float32 else np.float64
    if not is_sparse:
        return np.ascontiguousarray(cells, dtype)
    cells = scipy.sparse.csr_array(cells, dtype=dtype)
    cells.check_format()  # the kernels trust the indices
    if not cells.has_canonical_format:
        cells = cells.copy()
        cells.sum_duplicates()
    return cells
