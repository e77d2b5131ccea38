"""`latentia predict`, `impute` and `show`: a saved model at work."""

from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from latentia.cli import columns, models, results
from latentia.cli.guard import Messages
from latentia.cli.request import ModelName
from latentia.data.files.cells import Options
from latentia.data.files.meaning import folded, is_text
from latentia.data.files.reader import Reading, understand
from latentia.data.names import quoted
from latentia.data.schema import Column, level_key
from latentia.estimators.saving import load
from latentia.report import summary


def _open(
    saved: Path, files: list[str], output: Path | None, flags: dict[str, Any], messages: Messages
) -> tuple[Any, Reading, list[str], Any, dict[str, str]]:
    """The model, the files, their names for its columns, those columns, and the per-row arguments."""
    results.check_outputs({"--output": output}, [saved, *files])
    fitted = load(saved)
    roles = fitted._notes.get("roles", {})
    is_series = models.name_of(fitted) is ModelName.HMM and "sequence" not in roles
    reading = understand(files, Options(**flags), keep_blank=is_series)
    messages.row_numbers, schema = results.row_numbers(reading), fitted._schema
    found = [columns.find(name, reading.meanings) for name in schema.names]
    if (
        None in found
        and len(found) == len(reading.meanings)
        and not (schema.named and reading.cells.headings)
    ):
        found = list(reading.meanings)
    if absent := [name for name, match in zip(schema.names, found, strict=True) if match is None]:
        raise ValueError(f"the table lacks {quoted(absent)}, which the model needs")
    names = list(filter(None, found))
    table = reading.table(
        names, [name for name, c in zip(names, schema.columns, strict=True) if c.levels]
    )
    cells = [
        _respelt(values, column)
        for values, column in zip(table.columns, schema.columns, strict=True)
    ]
    table, per_row = pa.table(cells, names=schema.names), dict[str, str]()
    for role in roles.keys() & {"sequence", "target", "trials"}:
        if name := columns.find(roles[role], reading.meanings):
            table = table.append_column(
                name, reading.table([name], [name] * (role == "sequence"))[0]
            )
            per_row |= models.per_row({role: name})
        elif role != "target":
            messages.warn(
                f'the table has no column "{roles[role]}", which the fit used for --{role}'
            )
    return fitted, reading, names, table, per_row


def _respelt(values: Any, column: Column) -> Any:
    """Levels as the model spells them, where only case or spacing differs."""
    if column.levels is None or not (is_text(values) or pa.types.is_boolean(values.type)):
        return values
    keys = [level_key(level) for level in column.levels]
    known, found = {folded(key): key for key in keys}, pc.unique(values).drop_null()
    spelt = [
        text if text in keys else known.get(folded(text), text)
        for text in map(str, found.to_pylist())
    ]
    return pa.array(spelt, pa.string()).take(pc.index_in(values, found))


def predict(
    saved: Path, files: list[str], output: Path | None, flags: dict[str, Any], messages: Messages
) -> None:
    fitted, reading, _, table, per_row = _open(saved, files, output, flags, messages)
    results.write(
        reading, reading.cells.columns, models.predictions(fitted, table, per_row), output, messages
    )


def impute(
    saved: Path, files: list[str], output: Path | None, flags: dict[str, Any], messages: Messages
) -> None:
    fitted, reading, names, table, per_row = _open(saved, files, output, flags, messages)
    if not hasattr(fitted, "impute"):
        raise ValueError(
            "a regression does not model its predictors, so it cannot fill them; use predict"
        )
    cells, filled = list(reading.cells.columns), fitted.impute(table, **per_row)
    for name, before, after in zip(names, table.columns, filled.columns, strict=False):
        a = reading.cells.names.index(name)
        holes, values = (
            results.spread_out(reading, part) for part in (before.is_null(nan_is_null=True), after)
        )
        if is_text(cells[a]):
            values = pc.if_else(
                holes.fill_null(False),
                results.as_written(reading, values).cast(cells[a].type),
                cells[a],
            )
        cells[a] = values if pc.any(holes).as_py() else cells[a]
    results.write(reading, cells, {}, output, messages)


def show(saved: Path, as_json: bool) -> None:
    fitted = load(saved)
    if as_json:
        results.print_json(results.as_data(fitted))
        return
    described = columns.describe(results.fitted_families(fitted), fitted._notes.get("ignored", {}))
    print("\n\n".join(map(str, [described, *summary.sections(fitted)])))
