"""Read the outcome or the covariates of a three-step analysis."""

from typing import Any, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np
import pyarrow as pa

from latentia.data.batch import Batch
from latentia.data.formatting import count
from latentia.data.messages import quoted
from latentia.data.row_values import row_values
from latentia.data.schema import Schema
from latentia.data.tables import Table
from latentia.data.types import Array
from latentia.engine.executor import Executor
from latentia.engine.model import Cost
from latentia.engine.thread_pool import Pool
from latentia.families.design import Design
from latentia.fitting.column_families import PREDICTOR, column_list, learn_schema
from latentia.fitting.fit import Fit

_MAX_LEVELS = 50  # the most levels of an outcome, or terms of the covariates


class Variables(NamedTuple):
    """An outcome or a set of covariates, coded for the third step."""

    title: str
    kind: str  # what is estimated: "mean", "share" or "log odds ratio"
    terms: list[str]
    X: Array  # the standardized or coded cells of the rows that have no empty cell
    is_known: Array  # whether each row has no empty cell, and so is in X
    transform: Array  # the matrix that maps a class's parameters to its estimates, less `origin`
    origin: float = 0.0
    notes: tuple[str, ...] = ()


def _read(
    fit: Fit, table: Table, variables: Any, rows: Batch, is_counted: Array
) -> tuple[Schema, Array, Array]:
    """The schema of the variables, their cells in the complete rows, and which rows are complete."""
    if isinstance(variables, str) or (
        isinstance(variables, list | tuple) and len(variables) != table.n_rows
    ):
        names = [str(name) for name in column_list(variables)]
        left_out = set(table.names) - {table.names[table.position(name)] for name in names}
    elif np.ndim(variables) == 2 or nw.dependencies.is_into_dataframe(variables):
        table = Table(variables, text=True)
        left_out = set()
    else:
        series = nw.from_native(variables, series_only=True, pass_through=True)
        if isinstance(series, nw.Series):
            table = Table(series.alias(str(series.name or "outcome")).to_frame().to_native())
        else:
            table = Table(pa.table({"outcome": row_values(table, variables, "the variable")}))
        left_out = set()
    if table.n_rows != len(is_counted):
        raise ValueError(
            f"the variable has {table.n_rows:,} rows, but the table has {len(is_counted):,}"
        )
    schema = learn_schema(table, {}, left_out, is_counted)
    cells = schema.encode(
        table, warn=False, positions=[table.position(name) for name in schema.names]
    )
    cells = cells[is_counted if rows.positions is None else rows.positions].astype(np.float64)
    if rows.is_absent is not None:
        cells[rows.is_absent] = np.nan
    _refuse_indicators(fit, schema, cells, rows)
    is_known = ~np.isnan(cells).any(axis=1)
    if not is_known.any() or not np.ptp(cells[is_known], axis=0).any():
        raise ValueError(f"{quoted(schema.names)} does not vary")
    if (size := sum(len(levels or [0]) for _, levels in schema.columns)) > _MAX_LEVELS:
        raise ValueError(
            f"{quoted(schema.names)} makes {size:,} terms, and the limit is {_MAX_LEVELS}"
        )
    return schema, cells[is_known], is_known


def _refuse_indicators(fit: Fit, schema: Schema, cells: Array, rows: Batch) -> None:
    """Raise a ValueError if a variable is a column of the fit, by its name or by its values."""
    fitted = fit.layout.schema
    is_dense = isinstance(rows.X, np.ndarray)
    for name, values in zip(schema.names, cells.T, strict=True):
        for a, fitted_name in enumerate(fitted.names):
            is_same = fitted_name == name and fitted.named and schema.named
            if is_same or (is_dense and np.array_equal(rows.X[:, a], values, equal_nan=True)):
                use = "a covariate" if fit.layout.families[a] == PREDICTOR else "an indicator"
                raise ValueError(
                    f'"{name}" was also {use} of the fit, so it shaped the classes; fit without it'
                )


def _left_out_note(is_known: Array) -> tuple[str, ...]:
    """A note on how many rows are left out for an empty cell, if any are."""
    n = int((~is_known).sum())
    return (f"the third step leaves out {count(n, 'row')} with an empty cell",) if n else ()


def outcome_of(fit: Fit, table: Table, outcome: Any, rows: Batch, is_counted: Array) -> Variables:
    """Read an outcome: a number is standardized, and a category gets an indicator for each level."""
    schema, cells, is_known = _read(fit, table, outcome, rows, is_counted)
    if len(schema.columns) > 1:
        raise ValueError("pass one outcome at a time")
    name, levels = schema.columns[0]
    notes = _left_out_note(is_known)
    if levels is None:
        mean = float(cells.mean())
        deviation = cells.std()
        X = (cells - mean) / deviation
        transform = np.array([[deviation]])
        return Variables(f"Means of {name}", "mean", [name], X, is_known, transform, mean, notes)
    terms = [f"{name} = {level}" for level in levels]
    X = (cells == np.arange(len(levels))) * 1.0
    return Variables(
        f"Shares of {name}", "share", terms, X, is_known, np.eye(len(levels)), notes=notes
    )


def covariates_of(
    fit: Fit, table: Table, covariates: Any, rows: Batch, is_counted: Array
) -> Variables:
    """Read covariates as a design matrix, with the intercept last."""
    schema, cells, is_known = _read(fit, table, covariates, rows, is_counted)
    with Pool(1) as pool:
        executor = Executor(Batch(cells), pool, Cost())
        columns = np.arange(len(schema.columns))
        design = Design.learn(executor, schema.columns, columns, cells.mean(axis=0))
    if design.collinear:
        raise ValueError(
            f"{quoted(design.collinear)}: constant, or collinear with earlier covariates"
        )
    transform = np.column_stack(design.export(np.eye(design.width))).T
    terms = [*design.names, "intercept"]
    title = "Log odds ratios of the classes"
    X = design.matrix(cells)
    return Variables(
        title, "log odds ratio", terms, X, is_known, transform, notes=_left_out_note(is_known)
    )
