"""Refits a model: to a new table with the same numbers for its groups, or to reweighted rows."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from latentia.data.batch import Batch, with_arrays, with_cells, with_units
from latentia.data.partitioned.row_sets import row_weight
from latentia.data.row_arguments import SITES, START, Arguments, Call
from latentia.data.schema import Schema, level_key
from latentia.data.types import Array, UserTable
from latentia.engine.abilities import has, hints_of
from latentia.engine.climb import Climb
from latentia.engine.executor import Executor
from latentia.engine.result import Settings
from latentia.engine.thread_pool import Pool
from latentia.fitting.arguments import completed_arguments
from latentia.fitting.column_families import PREDICTOR
from latentia.fitting.dataset import Dataset
from latentia.fitting.definition import Attributes, Definition
from latentia.fitting.fit import Fit
from latentia.fitting.held_entries import abilities_for
from latentia.fitting.reading import accepted, dataset_of, read
from latentia.fitting.solving import build_problem, fit_dataset, remeasured, solve_problem
from latentia.models.abilities import Continues, require

_START_ROWS = 50_000  # enough to hold some rows of even a small group
_MIN_UNITS = 20  # with fewer sequences than this, stretches of them are resampled


def refit(definition: Definition, X: UserTable, arguments: Arguments, earlier: Fit) -> Fit:
    """Fit the columns of an earlier fit in a new table, starting from its groups, which keep their names."""
    if definition.name != earlier.definition.name or definition.k != earlier.definition.k:
        raise ValueError(
            f"start is a {earlier.definition.name} with {definition.size_option}={earlier.definition.k}, "
            "and only that same model can start from it"
        )
    arguments = _with_recalled_columns(earlier, X, arguments)
    data = read(definition, X, arguments, earlier.layout, is_refit=True)
    if not has(earlier.model, Continues):
        return _named_as(earlier, fit_dataset(definition, data, None, earlier), data)
    return _named_as(earlier, continued(definition, data, earlier, keeps_order=True), data)


def held_values(fit: Fit) -> Attributes:
    """The attributes that a new fit of the model must be given: those that are held, or have fixed zeros."""
    return {
        name: value
        for name, value in fit.attributes.items()
        if name in {*fit.definition.held, *fit.layout.zeros}
    }


def continued(definition: Definition, data: Dataset, earlier: Fit, *, keeps_order: bool) -> Fit:
    """Fit the rows from one start, which is made from the groups that an earlier fit gives them."""
    with Pool(definition.n_jobs) as pool:
        problem = build_problem(definition, data, pool, held_values(earlier))
        rows = data.scan(pool).sample(_START_ROWS)
        recoded = with_cells(rows, _recoded(rows.X, data.schema, earlier))
        start = require(problem.model, Continues).continued(
            require(earlier.model, Continues), earlier.params, recoded, rows
        )
        return solve_problem(
            definition, data, problem._replace(start=start, keeps_order=keeps_order), pool
        )


def _with_recalled_columns(earlier: Fit, X: UserTable, arguments: Arguments) -> Arguments:
    """The arguments, with the columns that the earlier fit named for those that they leave out."""
    given = {
        name: values
        for name, values in arguments.items()
        if values is not None and name != START.name
    }
    later = accepted(earlier, given, Call.TOTAL)
    return given | dict(
        completed_arguments(earlier.definition, earlier.arguments, X, later, Call.TOTAL)
    )


def _recoded(cells: Array, schema: Schema, earlier: Fit) -> Array:
    """The cells with the level codes of the earlier fit. A new level is missing, or a predictor's first."""
    if schema.columns == earlier.layout.schema.columns:
        return cells
    cells = cells.copy()
    for a, (new, old) in enumerate(zip(schema.columns, earlier.layout.schema.columns, strict=True)):
        if new.levels and old.levels:
            codes = {level_key(level): code for code, level in enumerate(old.levels)}
            unknown = 0 if earlier.layout.families[a] == PREDICTOR else np.nan
            by_code = np.array(
                [*(codes.get(level_key(level), unknown) for level in new.levels), np.nan]
            )
            cells[:, a] = by_code[np.nan_to_num(cells[:, a], nan=-1).astype(int)]
    return cells


def _named_as(earlier: Fit, fit: Fit, data: Dataset) -> Fit:
    """The fit with the earlier one's names for its groups, and its merging of components."""
    fit = replace(
        fit, classes=fit.classes or earlier.classes, component_groups=earlier.component_groups
    )
    return fit if fit.component_groups is None else remeasured(fit, data)


def resampled(rows: Batch, draw: Callable[[Array], Array]) -> Batch:
    """The rows with new weights, which `draw` makes from the weights of the units or of the clusters."""
    if SITES.name in rows.per_row:
        sites = np.unique(rows.per_row[SITES.name], return_inverse=True)[1]
        return with_arrays(rows, weights=rows.weights * draw(np.ones(sites.max() + 1))[sites])
    if rows.units.are_sequences and rows.units.count < _MIN_UNITS:
        is_cut = np.arange(len(rows)) % max(1, len(rows) // _MIN_UNITS) == 0
        rows = with_units(rows, rows.units.cut_at(is_cut))
    return with_arrays(rows, weights=rows.units.repeat(draw(rows.units.first(rows.weights))))


def refitted(fit: Fit, rows: Batch, pool: Pool) -> Fit | None:
    """Run EM on `rows` from the fit's parameters, under its prior. Return None if it ends degenerate."""
    definition, layout = fit.definition, fit.layout
    model, params = fit.restored_with_prior
    abilities = abilities_for(replace(definition, effort="auto"), layout, model)
    abilities.nat = fit.training.row_weight if fit.training else row_weight(rows)
    counted = definition.training_rows(dataset_of(fit, rows), layout, pool)
    climb = Climb(abilities, Executor(counted, pool, hints_of(model).cost), Settings(), params)
    climb.run()
    if climb.is_degenerate():
        return None
    return replace(fit, attributes=definition.export(layout, model, climb.point.params))
