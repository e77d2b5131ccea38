"""Multiple imputation. Each table has its own parameters, from a Bayesian bootstrap of the rows.

That is the scheme of Honaker and King (2010). Unlike a normal approximation, it keeps every
parameter within its range, and costs no information matrix.
"""

import numpy as np

from latentia.data.arranging import arranged
from latentia.data.batch import Batch, with_arrays, with_units
from latentia.data.partitioned.row_sets import row_weight
from latentia.data.row_arguments import Arguments
from latentia.data.to_user_table import like_input, with_missing_filled
from latentia.data.types import UserTable
from latentia.engine.abilities import has
from latentia.engine.result import check_count
from latentia.engine.seeds import generator
from latentia.engine.thread_pool import Pool
from latentia.fitting.fit import Fit
from latentia.fitting.prediction import fitted_rows
from latentia.fitting.reading import has_survey_weights, new_rows, table_of
from latentia.fitting.refitting import refitted
from latentia.models.abilities import DrawsMissing, require

_TRIES = 10  # resamplings that are tried for each table, until one gives a sound fit
_MIN_UNITS = 20  # with fewer sequences than this, stretches of them are resampled


def imputations(fit: Fit, X: UserTable, arguments: Arguments, draws: int) -> list[UserTable]:
    """`draws` copies of the table, each with its empty cells drawn from a resampled fit."""
    check_count("draws", draws)
    if not has(fit.model, DrawsMissing) or not fit.layout.blocks:
        raise ValueError(f"{fit.definition.name} has no distribution to draw cells from")
    table = table_of(fit.definition, X)
    all_rows, places = arranged(new_rows(fit, X, arguments))
    if not isinstance(all_rows.X, np.ndarray):
        raise ValueError("draws need a dense table in memory")
    rows = fitted_rows(fit, X, arguments)
    tables = []
    assert isinstance(rows, Batch)
    are_copies = row_weight(rows) == 1 and not has_survey_weights(fit, X, arguments)
    with Pool(fit.definition.n_jobs) as pool:
        for rng in generator(fit.definition.random_state).spawn(draws):
            tries = (refitted(fit, _resampled(rows, are_copies, rng), pool) for _ in range(_TRIES))
            resampled_fit = next(filter(None, tries), None) if fit.training else fit
            if resampled_fit is None:
                raise ValueError(
                    "the fit collapses when its rows are resampled; use fewer components"
                )
            cells = require(resampled_fit.model, DrawsMissing).draw_missing(
                resampled_fit.params, all_rows, rng
            )
            tables.append(
                like_input(with_missing_filled(table, fit.layout.schema, cells[places]), X)
            )
    return tables


def _resampled(rows: Batch, are_copies: bool, rng: np.random.Generator) -> Batch:
    """The rows with Bayesian bootstrap weights, drawn once for each unit."""
    if rows.units.are_sequences and rows.units.count < _MIN_UNITS:
        is_cut = np.arange(len(rows)) % max(1, len(rows) // _MIN_UNITS) == 0
        rows = with_units(rows, rows.units.cut_at(is_cut))
    weights = rows.units.first(rows.weights)
    weights = rng.gamma(weights) if are_copies else weights * rng.exponential(size=len(weights))
    return with_arrays(rows, weights=rows.units.repeat(weights))
