"""Writes `--output`: the input's rows, with new columns or filled cells."""

import contextlib
import itertools
import sys
from collections.abc import Callable, Mapping
from dataclasses import replace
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
from latentia.data.files.interpreter import ParsedTable
from latentia.data.files.paths import PARQUET
from latentia.data.formatting import UNPRINTABLE, escape_controls
from latentia.data.spellings import number_pattern
from latentia.data.types import Arrow

_FORMULA = r"^[\s\x00]*[=+@-]"
_SIGNS_ALONE = r"^\s*[=+@-]*\s*$"


def to_file_rows(parsed: ParsedTable, values: Arrow) -> Arrow:
    """Expand one value for each data row to one for each row of the file, with null for the others."""
    positions = np.full(len(parsed.cells), -1)
    positions[parsed.rows] = np.arange(len(parsed.rows))
    values = pa.array(values) if isinstance(values, np.ndarray) else values
    return values.take(pa.array(positions, mask=positions < 0))


class Output:
    """Writes the output table chunk by chunk, to a file or to standard output."""

    def __init__(self, path: Path | None, source: Input, messages: Messages) -> None:
        self._path = path
        self._messages = messages
        self._stack = contextlib.ExitStack()
        is_typed = path is not None and path.suffix.lower() in (*PARQUET, ".xlsx")
        self._types = source.types() if is_typed else None
        self._add: Callable[[Arrow], None] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *failure: Any) -> None:
        self._stack.__exit__(*failure)

    def write(
        self, parsed: ParsedTable, added: Mapping[str, Arrow], fills: Mapping[str, Arrow] = {}
    ) -> None:
        """Write one chunk, with the columns `added` and with its empty cells filled from `fills`.

        Both have a value for each row of the file, as from `to_file_rows`. A null fill keeps the cell.
        """
        cells = parsed.cells
        new_names = [self._unused_name(name, cells) for name in added]
        pairs = zip(cells.names, cells.columns, strict=True)
        if self._types is not None:
            columns = [
                self._typed_column(parsed, name, column, fills.get(name)) for name, column in pairs
            ]
            table = pa.table([*columns, *added.values()], names=cells.names + new_names)
            self._append(
                cells, table if len(parsed.rows) == len(cells) else table.take(np.sort(parsed.rows))
            )
            return
        columns = [
            self._text_column(parsed, name, column, fills.get(name)) for name, column in pairs
        ]
        columns += [self._escaped(_with_decimal_mark(parsed, values)) for values in added.values()]
        headings = self._escaped(
            pa.array([*(cells.headings or cells.names), *new_names])
        ).to_pylist()
        self._append(cells, pa.table(columns, names=headings))

    def write_new(self, parsed: ParsedTable, columns: Mapping[str, Arrow]) -> None:
        """Write rows that are not the input's, with the input's separator and decimal mark."""
        table = pa.table(dict(columns))
        if self._types is None:
            texts = [self._escaped(_with_decimal_mark(parsed, values)) for values in table.columns]
            table = pa.table(texts, names=self._escaped(pa.array(table.column_names)).to_pylist())
        # A file of one column shows no separator.
        self._append(
            parsed.cells if len(parsed.cells.names) > 1 else replace(parsed.cells, separator=","),
            table,
        )

    def _append(self, cells: Cells, table: Arrow) -> None:
        if self._add is None:
            self._add = self._stack.enter_context(table_writer(self._path, self._separator(cells)))
        self._add(table)

    def _typed_column(
        self, parsed: ParsedTable, name: str, cells: Arrow, fills: Arrow | None
    ) -> Arrow:
        """An input column for Parquet or xlsx, with the values that were read.

        Text keeps its spelling, and a column whose type the file declares keeps that type.
        """
        assert self._types is not None
        column = parsed.columns[name]
        dtype = self._types[name]
        values = to_file_rows(parsed, column.values)
        if is_text(cells) and pa.types.is_string(dtype):
            values = pc.if_else(values.is_valid(), cells, None)
        if fills is not None:
            is_widened = pa.types.is_null(dtype) or (
                pa.types.is_integer(dtype) and pa.types.is_floating(fills.type)
            )
            dtype = fills.type if is_widened else dtype
            values = pc.coalesce(fills.cast(dtype, safe=False), values.cast(dtype, safe=False))
        return column._replace(values=values.cast(dtype)).typed

    def _text_column(
        self, parsed: ParsedTable, name: str, cells: Arrow, fills: Arrow | None
    ) -> Arrow:
        """An input column for a text file, with its cells as they were written."""
        cells = list_columns.as_text(cells) if list_columns.is_vector(cells.type) else cells
        if fills is not None and fills.null_count < len(fills):
            cells = pc.coalesce(_with_decimal_mark(parsed, fills), cells.cast(pa.string()))
        return self._escaped(
            cells, is_number(parsed.columns[name].values) and not len(parsed.cells.non_data_rows)
        )

    def _escaped(self, column: Arrow, are_numbers: bool = False) -> Arrow:
        """Escape text that a spreadsheet would run as a formula, or a terminal obey as a control code."""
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
        formula_like = pc.unique(column.filter(pc.match_substring_regex(column, _FORMULA)))
        trimmed = pc.utf8_trim_whitespace(formula_like)
        is_harmless = (
            matching(trimmed, _SIGNS_ALONE)
            | matching(trimmed, number_pattern("."))
            | matching(trimmed, number_pattern(","))
        )
        if is_harmless.all():
            return column
        self._messages.note(
            "Text that starts with =, +, - or @ gets a leading apostrophe, so that a spreadsheet does not "
            "run it. An .xlsx or .parquet output needs none."
        )
        escaped = pc.utf8_replace_slice(column, 0, 0, "'")
        return pc.if_else(pc.is_in(column, formula_like.filter(~is_harmless)), escaped, column)

    @property
    def _is_terminal(self) -> bool:
        return self._path is None and sys.stdout.isatty()

    def _unused_name(self, name: str, cells: Cells) -> str:
        """A name for a new column that the table does not have yet."""
        taken = {name.casefold() for name in cells.names}
        if name not in taken:
            return name
        numbered = (f"{name}_{i}" for i in itertools.count(2))
        free = next(new for new in numbered if new not in taken)
        self._messages.note(f'The table has a column "{name}" already, so the new one is "{free}".')
        return free

    def _separator(self, cells: Cells) -> str:
        path = self._path
        keeps_tabs = cells.separator == "\t" and (path is None or path.suffix == ".txt")
        if keeps_tabs or (path and ".tsv" in path.suffixes):
            return "\t"
        return cells.separator if cells.separator in (";", "|") else ","


def _with_decimal_mark(parsed: ParsedTable, values: Arrow) -> Arrow:
    """Format values as text, with the file's decimal mark in the numbers."""
    text = values.cast(pa.string())
    return (
        pc.replace_substring(text, ".", parsed.decimal)
        if pa.types.is_floating(values.type)
        else text
    )
