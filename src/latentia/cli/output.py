"""`--output`: the input's rows, with new columns or filled cells."""

import contextlib
import itertools
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from latentia.cli.errors import Messages
from latentia.cli.inputs import Input
from latentia.data import list_columns
from latentia.data.files.atomic_write import table_writer
from latentia.data.files.cells import Cells, is_number, is_text
from latentia.data.files.column_statistics import matching
from latentia.data.files.interpreter import Reading
from latentia.data.files.paths import PARQUET
from latentia.data.files.spellings import number
from latentia.data.formatting import UNPRINTABLE, escape_controls
from latentia.data.types import Arrow

_FORMULA = r"^[\s\x00]*[=+@-]"
_SIGNS_ALONE = r"^\s*[=+@-]*\s*$"


def spread_out(reading: Reading, values: Arrow) -> Arrow:
    """One value for each row of the file, with none for a row that is no data."""
    positions = np.full(len(reading.cells), -1)
    positions[reading.rows] = np.arange(len(reading.rows))
    values = pa.array(values) if isinstance(values, np.ndarray) else values
    return values.take(pa.array(positions, mask=positions < 0))


class Output:
    """It is written chunk by chunk, to a file or to standard output."""

    def __init__(self, path: Path | None, given: Input, messages: Messages) -> None:
        self._path = path
        self._messages = messages
        self._stack = contextlib.ExitStack()
        is_typed = path is not None and path.suffix.lower() in (*PARQUET, ".xlsx")
        self._types = given.types() if is_typed else None
        self._add: Callable[[Arrow], None] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *failure: Any) -> None:
        self._stack.__exit__(*failure)

    def write(
        self, reading: Reading, added: Mapping[str, Arrow], fills: Mapping[str, Arrow] = {}
    ) -> None:
        """The values are spread out. `fills` are null where a cell stays."""
        cells = reading.cells
        if self._add is None:
            self._add = self._stack.enter_context(table_writer(self._path, self._separator(cells)))
        new = [self._free(name, cells) for name in added]
        pairs = zip(cells.names, cells.columns, strict=True)
        if self._types is not None:
            columns = [
                self._typed(reading, name, column, fills.get(name)) for name, column in pairs
            ]
            table = pa.table([*columns, *added.values()], names=cells.names + new)
            self._add(
                table if len(reading.rows) == len(cells) else table.take(np.sort(reading.rows))
            )
            return
        columns = [self._written(reading, name, column, fills.get(name)) for name, column in pairs]
        columns += [self._as_text(_marked(reading, values)) for values in added.values()]
        headings = self._as_text(pa.array(cells.headings or cells.names)).to_pylist()
        self._add(pa.table(columns, names=headings + new))

    def _typed(self, reading: Reading, name: str, cells: Arrow, fills: Arrow | None) -> Arrow:
        """As it was read; but text keeps its spelling, and what a file declares, its type."""
        assert self._types is not None
        meaning, kind = reading.meanings[name], self._types[name]
        values = spread_out(reading, meaning.values)
        if is_text(cells) and pa.types.is_string(kind):
            values = pc.if_else(values.is_valid(), cells, None)
        if fills is not None:
            is_widened = pa.types.is_null(kind) or (
                pa.types.is_integer(kind) and pa.types.is_floating(fills.type)
            )
            kind = fills.type if is_widened else kind
            values = pc.coalesce(fills.cast(kind, safe=False), values.cast(kind, safe=False))
        return meaning._replace(values=values.cast(kind)).typed

    def _written(self, reading: Reading, name: str, cells: Arrow, fills: Arrow | None) -> Arrow:
        cells = list_columns.as_text(cells) if list_columns.is_vector(cells.type) else cells
        if fills is not None and fills.null_count < len(fills):
            cells = pc.coalesce(_marked(reading, fills), cells.cast(pa.string()))
        return self._as_text(
            cells, is_number(reading.meanings[name].values) and not len(reading.cells.asides)
        )

    def _as_text(self, column: Arrow, are_numbers: bool = False) -> Arrow:
        """What a spreadsheet would run, or a terminal obey, stays text."""
        column = (
            column.cast(pa.string())
            if pa.types.is_dictionary(column.type) or pa.types.is_binary(column.type)
            else column
        )
        if not is_text(column) or (are_numbers and not self._is_terminal):
            return column
        if self._is_terminal:
            is_safe = not pc.any(pc.match_substring_regex(column, UNPRINTABLE)).as_py()
            return (
                column
                if is_safe
                else pa.array([cell and escape_controls(cell) for cell in column.to_pylist()])
            )
        signed = pc.unique(column.filter(pc.match_substring_regex(column, _FORMULA)))
        bare = pc.utf8_trim_whitespace(signed)
        is_harmless = (
            matching(bare, _SIGNS_ALONE) | matching(bare, number(".")) | matching(bare, number(","))
        )
        if is_harmless.all():
            return column
        self._messages.note(
            "Text that starts with =, +, - or @ gets a leading apostrophe, so that a spreadsheet does not "
            "run it. An .xlsx or .parquet output needs none."
        )
        marked = pc.utf8_replace_slice(column, 0, 0, "'")
        return pc.if_else(pc.is_in(column, signed.filter(~is_harmless)), marked, column)

    @property
    def _is_terminal(self) -> bool:
        return self._path is None and sys.stdout.isatty()

    def _free(self, name: str, cells: Cells) -> str:
        taken = {name.casefold() for name in cells.names}
        if name not in taken:
            return name
        free = next(new for i in itertools.count(2) if (new := f"{name}_{i}") not in taken)
        self._messages.note(f'The table has a column "{name}" already, so the new one is "{free}".')
        return free

    def _separator(self, cells: Cells) -> str:
        path = self._path
        keeps_tabs = cells.separator == "\t" and (path is None or path.suffix == ".txt")
        if keeps_tabs or (path and ".tsv" in path.suffixes):
            return "\t"
        return cells.separator if cells.separator in (";", "|") else ","


def _marked(reading: Reading, values: Arrow) -> Arrow:
    """Numbers as text, with the file's own decimal mark."""
    text = values.cast(pa.string())
    return (
        pc.replace_substring(text, ".", reading.decimal)
        if pa.types.is_floating(values.type)
        else text
    )
