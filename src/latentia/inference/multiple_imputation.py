"""Multiple imputation. Each table has its own parameters, from a Bayesian bootstrap of the rows.

That is the scheme of Honaker and King (2010). Unlike a normal approximation, it keeps every
parameter within its range, and costs no information matrix. Chained equations then add the relations
between columns that the model leaves out.
"""

import warnings

import numpy as np

from latentia.data.arranging import arranged
from latentia.data.batch import with_arrays
from latentia.data.empty_rows import without_weightless
from latentia.data.messages import quoted
from latentia.data.partitioned.row_sets import mean_weight, row_weight
from latentia.data.row_arguments import Arguments, Call
from latentia.data.to_user_table import like_input, with_missing_filled
from latentia.data.types import Array, UserTable
from latentia.engine.abilities import has
from latentia.engine.result import check_count
from latentia.engine.seeds import generator
from latentia.engine.thread_pool import Pool
from latentia.fitting.fit import Fit
from latentia.fitting.prediction import fitted_rows
from latentia.fitting.reading import has_survey_weights, new_rows, table_of
from latentia.fitting.refitting import refitted, resampled
from latentia.inference.chained_equations import ChainedEquations
from latentia.models.abilities import DrawsMissing, require

_TRIES = 10  # resamplings that are tried for each table, until one gives a sound fit


def imputations(fit: Fit, X: UserTable, arguments: Arguments, draws: int) -> list[UserTable]:
    """`draws` copies of the table, each with its empty cells drawn from a resampled fit."""
    check_count("draws", draws)
    if not has(fit.model, DrawsMissing) or not fit.layout.blocks:
        raise ValueError(f"{fit.definition.name} has no distribution to draw cells from")
    table = table_of(fit.definition, X)
    rows, places = arranged(new_rows(fit, X, arguments, Call.ERRORS))
    if not isinstance(rows.X, np.ndarray):
        raise ValueError("draws need a dense table in memory")
    fitted_rows(fit, X, arguments)
    is_sampled = has_survey_weights(fit, X, arguments)
    are_copies = row_weight(rows) == 1 and not is_sampled
    if is_sampled:
        rows = with_arrays(rows, weights=rows.weights / mean_weight(rows))
    equations = ChainedEquations(fit, rows) if fit.training else None
    if equations and equations.too_sparse:
        warnings.warn(
            f"the draws of {quoted(equations.too_sparse)} keep only the relations that the model has, "
            "since the table has too few rows, or too many columns or levels, to regress them on the rest",
            stacklevel=3,
        )

    def resampled_fit(rng: np.random.Generator) -> tuple[Fit, Array]:
        def draw(weights: Array) -> Array:
            return (
                rng.gamma(weights) if are_copies else weights * rng.exponential(size=len(weights))
            )

        for _ in range(_TRIES):
            reweighted = resampled(rows, draw)
            if found := refitted(fit, without_weightless(reweighted), pool):
                return found, reweighted.weights / row_weight(rows)
        raise ValueError("the fit collapses when its rows are resampled; use fewer components")

    tables = []
    with Pool(fit.definition.n_jobs) as pool:
        for rng in generator(fit.definition.random_state).spawn(draws):
            source, weights = resampled_fit(rng) if equations else (fit, rows.weights)
            cells = require(source.model, DrawsMissing).draw_missing(source.params, rows, rng)
            cells = equations.redraw(source, cells, weights, rng) if equations else cells
            tables.append(
                like_input(with_missing_filled(table, fit.layout.schema, cells[places]), X)
            )
    return tables
