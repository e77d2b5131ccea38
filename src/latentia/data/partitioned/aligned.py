"""A table in parts together with its per-row arguments, all cut in the same places."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from numbers import Real
from typing import Any, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np
import pyarrow as pa

from latentia.data.messages import counting_from
from latentia.data.partitioned.partitions import Partitions
from latentia.data.partitioned.source import CarriedColumn, Source
from latentia.data.row_arguments import class_names, per_row
from latentia.data.schema import Level, distinct_levels, level_key, sorted_levels
from latentia.data.sequences import checked_lengths, comes_back, sequence_heads
from latentia.data.tables import Table
from latentia.data.types import Array

_FIRST = 16  # rows that show the columns and their types


class AlignedPartition(NamedTuple):
    native: Any
    arguments: dict[str, Any]
    offset: int  # of its first row in the whole table, if that is known


class AlignedPartitions:
    """Making them takes no pass, unless there are sequences or arrays to cut.

    Attributes:
        sizes: The rows in each piece; None if they have not been counted.
        ids: Those of the sequences, in order, if they were given by ids.
    """

    def __init__(
        self,
        source: Source,
        arguments: Mapping[str, Any],
        *,
        is_sequential: bool,
        is_kept: bool = False,
    ) -> None:
        """They are kept if they are for many passes."""
        source, arguments = source.with_carried_arguments(arguments)
        source = source.for_many_passes() if is_kept else source
        carried = [value for value in arguments.values() if isinstance(value, CarriedColumn)]
        self.source = source
        self.partitions = source.partitions
        arguments = dict(arguments)
        self.sizes = source.known_sizes
        cut = dict[str, Sequence[Any]]()
        self.ids: list[Any] = []
        if is_sequential:
            cut["lengths"] = self._keep_sequences_whole(arguments)
        for name, values in arguments.items():
            if not isinstance(values, str | Real | Mapping | None):
                self.sizes = source.sizes if self.sizes is None else self.sizes
                cut[name] = source.cut(name, values, self.sizes)
        shared = {name: value for name, value in arguments.items() if name not in cut}

        def piece(native: Any, offset: int = 0, *own: Any) -> AlignedPartition:
            found = {
                name: native[value] if isinstance(value, CarriedColumn) else value
                for name, value in shared.items()
            }
            native = native.drop(columns=carried) if carried else native
            return AlignedPartition(native, found | dict(zip(cut, own, strict=True)), offset)

        if self.sizes is None:
            self.partitions = self.partitions.map(piece)
        else:
            self.partitions = self.partitions.map(
                piece, (self.sizes.cumsum() - self.sizes).tolist(), *cut.values()
            )

    def drop_empty(self) -> None:
        self.sizes = self.source.sizes if self.sizes is None else self.sizes
        if not self.sizes.any():
            raise ValueError("the table has no rows")
        offsets = (self.sizes.cumsum() - self.sizes).tolist()
        self.partitions = self.partitions.map(
            lambda piece, offset: piece._replace(offset=offset), offsets
        )
        self.partitions = self.partitions.only(np.flatnonzero(self.sizes).tolist())
        self.sizes = self.sizes[self.sizes > 0]

    def map(self, function: Callable[..., Any]) -> Partitions:
        """Of each piece's table, and its arguments by name."""

        def apply(piece: AlignedPartition) -> Any:
            with counting_from(piece.offset):
                return function(piece.native, **piece.arguments)

        return self.partitions.map(apply)

    def first_rows(self) -> Any:
        return (
            self.partitions.only([0])
            .map(lambda piece: _stretch([piece.native], 0, _FIRST))
            .run()[0]
        )

    def classes(self, name: str, k: int) -> tuple[bool, list[Level] | None]:
        """Whether an argument gives any row a class, and the classes' names."""

        def levels(native: Any, **arguments: Any) -> tuple[list[Level], list[Level]]:
            table = Table(native, text=True)
            values = arguments[name]
            return distinct_levels(per_row(table, values, name)), table.declared_levels(values)

        found, declared = (
            list(itertools.chain(*each)) for each in zip(*self.map(levels).run(), strict=True)
        )
        is_any = any(level_key(level) != "-1" for level in found)
        return is_any, class_names(sorted_levels(found), declared, name, k)

    def _keep_sequences_whole(self, arguments: dict[str, Any]) -> list[Array]:
        """Move the cuts to where sequences end, and return the lengths in each part."""
        sizes = self.source.sizes
        ids = arguments.pop("groups" if "groups" in arguments else "sequences", None)
        lengths, self.ids = _lengths(self.source, arguments.pop("lengths", None), ids)
        for name in ("sample_weight", "survey_weight"):
            weights = arguments.get(name)
            if isinstance(weights, list | np.ndarray) and len(weights) == len(lengths):
                arguments[name] = np.repeat(weights, lengths)
        ends = lengths.cumsum()
        old = np.append(0, sizes.cumsum())
        lasts = np.unique(np.searchsorted(ends, old[1:]))
        new = np.append(0, ends[lasts])
        spans = list(itertools.pairwise(new.tolist()))
        groups = [
            np.flatnonzero((old[:-1] < last) & (old[1:] > first) & (sizes > 0))
            for first, last in spans
        ]
        skips = [
            first - int(old[group[0]]) for group, (first, _) in zip(groups, spans, strict=True)
        ]
        self.sizes = np.diff(new)
        self.partitions = self.partitions.bundled([group.tolist() for group in groups])
        self.partitions = self.partitions.map(_stretch, skips, self.sizes.tolist())
        return np.split(lengths, lasts[:-1] + 1)


def as_source(X: Any) -> Source:
    if isinstance(X, Source):
        return X
    from latentia.data.partitioned.dask_source import from_collection

    return from_collection(X)


def _stretch(tables: list[Any], skip: int, size: int) -> Any:
    whole = join(tables) if len(tables) > 1 else tables[0]
    return getattr(whole, "iloc", whole)[skip : skip + size]


def join(tables: list[Any]) -> Any:
    """Parts of one kind, one under another."""
    if isinstance(tables[0], np.ndarray):
        return np.concatenate(tables)
    if isinstance(tables[0], pa.Table):
        return pa.concat_tables(tables, promote_options="permissive")
    return nw.concat([nw.from_native(table) for table in tables]).to_native()


def _lengths(source: Source, lengths: Any, sequences: Any) -> tuple[Array, list[Any]]:
    n_rows = int(source.sizes.sum())
    if lengths is not None and sequences is not None:
        raise ValueError("pass lengths or sequences, not both")
    if sequences is None:
        return checked_lengths([n_rows] if lengths is None else lengths, n_rows), []

    def runs(native: Any, sequences: Any) -> list[tuple[Any, int]]:
        table = Table(native, text=True)
        heads = np.flatnonzero(sequence_heads(table, None, sequences))
        ids = per_row(table, sequences, "sequences").take(heads).to_pylist()
        return list(zip(ids, np.diff(heads, append=table.n_rows).tolist(), strict=True))

    pieces = AlignedPartitions(source, {"sequences": sequences}, is_sequential=False)
    pieces.drop_empty()
    found: dict[Any, int] = {}
    for key, run in itertools.groupby(itertools.chain(*pieces.map(runs).run()), lambda run: run[0]):
        if key in found:
            name = sequences if type(sequences) is str else "sequences"
            raise comes_back(name, sum(found.values()), key)
        found[key] = sum(length for _, length in run)
    return np.array(list(found.values())), list(found)
