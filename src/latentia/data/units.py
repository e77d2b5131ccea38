"""`Units`: which rows belong together, with their ids, their order and their times.

A unit is independent of all other rows. It is one row, the rows of one person (`groups=`), or one
sequence. No batch, partition or fold divides a person, and only a sample may shorten a sequence.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow.compute as pc

from latentia.data.messages import CellError, quoted
from latentia.data.types import Array, Arrow


class Units:
    """The units of some rows.

    Attributes:
        heads: True at the first row of each unit, or None if each row is a unit.
        codes: Each row's unit, numbered over the whole table, or None if the units have no ids.
        times: Each row's place in time, or None; see `RowTimes.positions`.
        on_grid: Whether the times count steps, so that a step with no row is one with nothing seen.
        ids: The user's id for each code, or None if the table is not in memory.
        are_sequences: Whether a unit's rows are steps in time. A person's rows have no order.
        order: The permutation that puts each unit's rows together and in the order of their times,
            or None if they are so already. Models see only rows that are in order.
    """

    __slots__ = (
        "_ends",
        "are_sequences",
        "codes",
        "heads",
        "ids",
        "n_rows",
        "on_grid",
        "order",
        "times",
    )

    def __init__(
        self,
        n_rows: int,
        heads: Array | None = None,
        codes: Array | None = None,
        times: Array | None = None,
        *,
        ids: Arrow = None,
        are_sequences: bool = False,
        on_grid: bool = False,
        order: Array | None = None,
    ) -> None:
        self.on_grid = on_grid
        self.n_rows = n_rows
        self.heads = heads
        self.codes = codes
        self.times = times
        self.ids = ids
        self.are_sequences = are_sequences
        self.order = order
        self._ends: Array | None = None

    @classmethod
    def from_heads(cls, heads: Array) -> "Units":
        """Sequences that begin where `heads` is true."""
        return cls(len(heads), heads, are_sequences=True)

    @classmethod
    def from_lengths(cls, lengths: Any, n_rows: int | None = None) -> "Units":
        """Sequences of these lengths, which must add up to `n_rows` if that is given."""
        lengths = checked_lengths(lengths, n_rows)
        heads = np.zeros(lengths.sum(), bool)
        heads[lengths.cumsum() - lengths] = True
        return cls.from_heads(heads)

    @classmethod
    def from_codes(
        cls,
        codes: Array,
        times: Array | None = None,
        *,
        ids: Arrow = None,
        are_sequences: bool,
        on_grid: bool = False,
    ) -> "Units":
        """Units from a number for each row. The rows may come in any order."""
        heads = np.zeros(len(codes), bool)
        heads[np.unique(codes, return_index=True)[1]] = True
        is_inside = ~heads[1:]
        is_out_of_order = (np.diff(codes) != 0) & is_inside
        if times is not None:
            is_out_of_order |= (np.diff(times) < 0) & is_inside
        order = None
        if is_out_of_order.any():
            order = codes.argsort(kind="stable") if times is None else np.lexsort((times, codes))
        return cls(
            len(codes),
            heads,
            codes,
            times,
            ids=ids,
            are_sequences=are_sequences,
            on_grid=on_grid,
            order=order,
        )

    @classmethod
    def concatenate(cls, many: Sequence["Units"]) -> "Units":
        """The units of several batches that are in order, one batch after another."""
        first = many[0]
        heads, codes, times = (
            None if arrays[0] is None else np.concatenate(arrays)
            for arrays in zip(*(units.arrays for units in many), strict=True)
        )
        n_rows = sum(units.n_rows for units in many)
        return first.like(n_rows, heads, codes, times)

    def like(self, n_rows: int, *arrays: Any) -> "Units":
        """Units of the same kind, from the heads, codes and times of other rows that are in order."""
        return Units(
            n_rows, *arrays, ids=self.ids, are_sequences=self.are_sequences, on_grid=self.on_grid
        )

    @property
    def gaps(self) -> Array | None:
        """The time from each row to the next, or NaN at the end of a sequence; or None with no times."""
        if self.times is None or self.heads is None:
            return None
        return np.append(np.where(self.heads[1:], np.nan, np.diff(self.times)), np.nan)

    @property
    def arrays(self) -> tuple[Any, Any, Any]:
        return self.heads, self.codes, self.times

    @property
    def are_rows(self) -> bool:
        """Whether each row is a unit of its own."""
        return self.heads is None

    @property
    def are_persons(self) -> bool:
        """Whether all the rows of a unit share its hidden variables, such as its group."""
        return self.heads is not None and not self.are_sequences

    @property
    def noun(self) -> str:
        return "row" if self.are_rows else "sequence" if self.are_sequences else "group"

    @property
    def count(self) -> int:
        return self.n_rows if self.heads is None else len(self.ends) - 1

    @property
    def ends(self) -> Array:
        """The first row of each unit, and then the number of rows."""
        if self._ends is None:
            firsts = np.arange(self.n_rows) if self.heads is None else np.flatnonzero(self.heads)
            self._ends = np.append(firsts, self.n_rows)
        return self._ends

    @property
    def firsts(self) -> Array:
        return self.ends[:-1]

    @property
    def sizes(self) -> Array:
        return np.diff(self.ends)

    @property
    def index(self) -> Array:
        """Each row's unit, numbered from 0 in the order in which the units first appear."""
        if self.heads is None:
            return np.arange(self.n_rows)
        if self.order is None:
            return np.asarray(self.heads.cumsum() - 1)
        assert self.codes is not None
        first_codes = self.codes[self.heads]
        by_code = first_codes.argsort()
        return np.asarray(by_code[np.searchsorted(first_codes, self.codes, sorter=by_code)])

    def sum(self, values: Array, axis: int = 0) -> Array:
        """Add the rows' values within each unit."""
        return values if self.heads is None else np.add.reduceat(values, self.firsts, axis=axis)

    def first(self, values: Array) -> Array:
        """The value at each unit's first row."""
        return values if self.heads is None else values[self.firsts]

    def repeat(self, values: Array, axis: int = 0) -> Array:
        """Give each row the value of its unit."""
        return values if self.heads is None else values.repeat(self.sizes, axis=axis)

    def take(self, rows: slice | Array, n_rows: int) -> "Units":
        """The units of `n_rows` of the rows. A sequence begins anew after a row that is left out."""
        if self.heads is None:
            return Units(n_rows)
        taken: list[Any] = [None if array is None else array[rows] for array in self.arrays]
        heads, codes, times = taken
        if self.order is not None:
            return self.from_codes(
                codes, times, ids=self.ids, are_sequences=self.are_sequences, on_grid=self.on_grid
            )
        if self.are_sequences:
            n = self.n_rows
            kept = np.arange(*rows.indices(n)) if isinstance(rows, slice) else np.arange(n)[rows]
            heads = heads | (np.diff(kept, prepend=-2) != 1)
        else:
            heads = heads | (np.diff(codes, prepend=-1) != 0)
        return self.like(n_rows, heads, codes, times)

    def cut_at(self, is_cut: Array) -> "Units":
        """The same sequences, with a new one beginning wherever `is_cut` is true."""
        return self.like(self.n_rows, self.heads | is_cut, self.codes, self.times)


def encode_ids(ids: Arrow, name: str) -> tuple[Array, Arrow]:
    """Number the rows' ids in the order in which they first appear, and list the distinct ones."""
    if ids.null_count:
        raise CellError(name, int(np.argmax(ids.is_null())), "the id is missing")
    encoded = ids.dictionary_encode()
    return np.asarray(encoded.indices.to_numpy(), np.intp), encoded.dictionary


def sorted_ranks(ids: Arrow) -> Array:
    """The position that each of these distinct ids has once they are sorted."""
    return np.argsort(pc.sort_indices(ids).to_numpy())


def check_adjacent(codes: Array, ids: Arrow, name: str) -> None:
    """Raise if a unit's rows are not adjacent. The arguments are the results of `encode_ids`."""
    comes_back = np.diff(codes, prepend=0) < 0
    if comes_back.any():
        row = int(comes_back.argmax())
        raise comes_back_error(name, row, ids[codes[row]])


def comes_back_error(name: str, row: int, unit_id: object) -> CellError:
    problem = f"{quoted([unit_id])} comes back after another; sort the rows by it"
    return CellError(name, row, problem)


def checked_lengths(lengths: Any, n_rows: int | None) -> Array:
    """The lengths as whole numbers from 1, which add up to `n_rows` if that is given."""
    lengths = _whole_numbers(lengths)
    ends = np.cumsum(lengths, dtype=np.float64)
    if n_rows is not None and ends[-1] != n_rows:
        place = (
            f"lengths[{(ends > n_rows).argmax()}] runs past the end"
            if ends[-1] > n_rows
            else f"no sequence has row {ends[-1]:.0f}"
        )
        raise ValueError(
            f"lengths add up to {ends[-1]:.0f}, but the table has {n_rows} rows: {place}"
        )
    return np.asarray(lengths, np.intp)


def _whole_numbers(given: Any) -> Array:
    try:
        lengths = np.asarray(given)
    except ValueError:  # lists of unequal sizes
        lengths = np.empty(0)
    if lengths.ndim != 1 or lengths.dtype.kind not in "iuf" or not lengths.size:
        raise ValueError("lengths must be a list of whole numbers, one for each sequence")
    is_valid = np.isfinite(lengths) & (lengths >= 1) & (lengths == np.floor(lengths))
    if not is_valid.all():
        s = is_valid.argmin()
        raise ValueError(f"lengths[{s}] is {lengths[s]}; a length is a whole number from 1")
    return lengths
