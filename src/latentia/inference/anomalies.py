"""The score under which a given share of new rows falls."""

import math

import numpy as np

from latentia.data.batch import Batch, with_arrays, with_cells
from latentia.data.types import Array, UserTable
from latentia.engine.abilities import has
from latentia.engine.thread_pool import Pool
from latentia.fitting import prediction
from latentia.fitting.abilities import Simulates
from latentia.fitting.column_families import PREDICTOR
from latentia.fitting.fit import Fit
from latentia.fitting.options import Arguments
from latentia.fitting.reading import counted_rows, dataset_of
from latentia.fitting.refitting import refitted

_FOLDS = 10
_ROWS, _RARE_ROWS = (
    100_000,
    100,
)  # of a large table's sample, which also has this many under the threshold
_AMPLE = 300  # rows for each parameter of a component, with which a row's own pull on the fit is negligible
_SIMULATED = (
    400,
    8000,
)  # the fewest and the most rows that show how the score is spread for one pattern of empty cells


def check_rate(rate: float, n_rows: float) -> None:
    if not 0 < rate < 1:
        raise ValueError(f"the rate must be between 0 and 1, such as 0.01, not {rate!r}")
    if rate * (n_rows + 1) < 1:
        raise ValueError(
            f"a rate of {rate:g} needs {math.ceil(1 / rate) - 1:,} rows, and the table has {n_rows:,.0f}"
        )


def threshold(fit: Fit, X: UserTable, arguments: Arguments, rate: float) -> float:
    """A fit's own rows score too well, so each is scored by a fit to the other nine tenths."""
    data = dataset_of(fit, counted_rows(fit, X, arguments))
    check_rate(rate, data.n_rows)
    is_own = prediction.are_same_rows(fit, prediction.objective(fit, data.everything))
    fewest = data.n_rows * (1 if fit.shares is None else fit.shares[: fit.definition.k].min())
    with Pool(fit.definition.n_jobs) as pool:
        rows = data.scan(pool).sample(max(_ROWS, int(_RARE_ROWS / rate)), np.random.default_rng(0))
        is_sampled = len(rows) < len(data.counted)
        if is_own and fewest < _AMPLE * fit.n_parameters / fit.definition.k and not is_sampled:
            scores = _held_out(fit, rows, pool)
        else:
            scores = comparable_scores(fit, with_arrays(rows, labels=None))
    order = np.argsort(scores)[: np.count_nonzero(~np.isnan(scores))]
    ranks = (rows.weights[order] / data.row_weight).cumsum()
    return float(scores[order[max(0, np.searchsorted(ranks, rate * (ranks[-1] + 1), "right") - 1)]])


def _held_out(fit: Fit, rows: Batch, pool: Pool) -> Array:
    """Sequences stay whole if they are many, and are otherwise cut into stretches."""
    units = np.arange(len(rows)) if rows.heads is None else rows.heads.cumsum() - 1
    if units[-1] < _FOLDS and rows.heads is not None and rows.groups is None:
        units = np.arange(len(rows)) * _FOLDS // len(rows)
    folds = (np.random.default_rng(0).permutation(units[-1] + 1) % _FOLDS)[units]
    scores = np.empty(len(rows))
    for fold in np.unique(folds):
        other = refitted(fit, rows[folds != fold], pool) or fit
        scores[folds == fold] = comparable_scores(
            other, with_arrays(rows[folds == fold], labels=None)
        )
    return scores


def comparable_scores(fit: Fit, rows: Batch) -> Array:
    """Each row's score; for one with empty cells, that of a full row that is as unusual. NaN for an
    empty row.

    A score is taken to be spread as chi-squared, with a degree of freedom for each cell.
    """
    scores = prediction.answer_rows(fit, rows, prediction.scores)
    is_modelled = np.array(fit.layout.families) != PREDICTOR
    if not isinstance(rows.X, np.ndarray) or not (lacks := np.isnan(rows.X) & is_modelled).any():
        return scores
    partial = np.flatnonzero(lacks.any(axis=1))
    d = int(is_modelled.sum())
    patterns, owners = np.unique(
        np.vstack([lacks[partial], np.zeros_like(lacks[0])]), axis=0, return_inverse=True
    )
    seen = np.where(patterns.sum(axis=1) < d, d - patterns.sum(axis=1), np.nan)
    means, deviations = _moments(fit, rows[partial[:1]], patterns, seen)
    own = owners.ravel()[:-1]
    squares = 1 + (means[own] - scores[partial]) / deviations[own] * np.sqrt(2 / seen[own])
    z = (np.cbrt(squares) - 1) * np.sqrt(4.5 * seen[own]) + np.sqrt(
        2 / (9 * seen[own])
    )  # Wilson and Hilferty's
    as_full = (1 - 2 / (9 * d) + z * np.sqrt(2 / (9 * d))) ** 3
    scores[partial] = means[0] - (as_full - 1) * np.sqrt(d / 2) * deviations[0]
    return scores


def _moments(fit: Fit, row: Batch, patterns: Array, seen: Array) -> tuple[Array, Array]:
    """The mean and the deviation of the score with each pattern of empty cells. The first pattern
    has none."""
    if not has(model := fit.model, Simulates):  # the score is minus a sum of squares
        usual = -fit.training.objective / fit.training.weight / seen[0] if fit.training else 1.0
        return -usual * seen, usual * np.sqrt(2 * seen) + 1e-300
    n = int(np.clip(10**7 // patterns.size, *_SIMULATED))
    like = row[np.zeros(n, np.intp)]
    rng = np.random.default_rng(0)
    like = Batch(np.nan_to_num(like.X), heads=None if row.heads is None else np.arange(n) == 0)
    new = model.emit(fit.params, like, model.draw_components(fit.params, like, rng), rng)
    each = (
        prediction.scores(fit, with_cells(new, np.where(own, np.nan, new.X))) for own in patterns
    )
    means, deviations = np.array([(own.mean(), own.std()) for own in each]).T
    return means, deviations + 1e-300
