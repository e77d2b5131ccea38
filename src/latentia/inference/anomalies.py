"""Anomaly thresholds: the score under which a given share of new rows falls."""

import math

import numpy as np

from latentia.data.batch import Batch, with_arrays, with_cells
from latentia.data.devices import to_host
from latentia.data.empty_rows import is_complete
from latentia.data.row_arguments import TARGET, Arguments
from latentia.data.types import Array, UserTable
from latentia.engine.abilities import has
from latentia.engine.thread_pool import Pool
from latentia.fitting import prediction
from latentia.fitting.column_families import PREDICTOR
from latentia.fitting.criteria import sample_size
from latentia.fitting.fit import Fit
from latentia.fitting.reading import counted_rows, dataset_of
from latentia.fitting.refitting import held_values, refitted
from latentia.fitting.solving import fit_dataset
from latentia.models.abilities import HasOwnScale, Simulates

_FOLDS = 10
# A large table's sample has at least this many rows, and this many under the threshold.
_SAMPLE_ROWS, _RARE_ROWS = 100_000, 100
# With this many rows for each parameter of a component, one row's influence on the fit is negligible.
_AMPLE_ROWS = 300
# The fewest and the most rows simulated to find the score's distribution for a pattern of empty cells.
_SIMULATED_ROWS = 400, 8000
_SIMULATED_CELLS = 10**7  # the budget of cells scored over all patterns, within those limits


def check_rate(rate: float, n_rows: float) -> None:
    if not 0 < rate < 1:
        raise ValueError(f"the rate must be between 0 and 1, such as 0.01, not {rate!r}")
    if rate * (n_rows + 1) < 1:
        raise ValueError(
            f"a rate of {rate:g} needs {math.ceil(1 / rate) - 1:,} rows, and the table has {n_rows:,.0f}"
        )


def threshold(fit: Fit, X: UserTable, arguments: Arguments, rate: float) -> float:
    """The score under which a share `rate` of new rows is expected to fall.

    A fit's training rows score too well, so unless they are plentiful, each is scored by a fit to
    the other nine tenths.
    """
    data = dataset_of(fit, counted_rows(fit, X, arguments))
    n_rows = (
        math.prod(sample_size(data.counted, data.families, fit.layout.profile)) / data.row_weight
    )
    check_rate(rate, n_rows)
    is_training_table = prediction.are_same_rows(fit, prediction.objective(fit, data.all_rows))
    smallest_size = n_rows * (1 if fit.shares is None else fit.shares[: fit.definition.k].min())
    with Pool(fit.definition.n_jobs) as pool:
        rows = data.scan(pool).sample(max(_SAMPLE_ROWS, int(_RARE_ROWS / rate)))
        is_sampled = len(rows) < len(data.counted)
        if (
            is_training_table
            and smallest_size < _AMPLE_ROWS * fit.n_parameters / fit.definition.k
            and not is_sampled
        ):
            scores = _held_out_scores(fit, rows, pool)
        else:
            scores = comparable_scores(fit, with_arrays(rows, labels=None))
    order = np.argsort(scores)[: np.count_nonzero(~np.isnan(scores))]
    ranks = (rows.weights[order] / data.row_weight).cumsum()
    return float(scores[order[max(0, np.searchsorted(ranks, rate * (ranks[-1] + 1), "right") - 1)]])


def _held_out_scores(fit: Fit, rows: Batch, pool: Pool) -> Array:
    """Each row's cross-validated score.

    Sequences stay whole if they are many, and are otherwise cut into stretches.
    """
    units = rows.units.index
    if rows.units.count < _FOLDS and rows.units.are_sequences:
        units = np.arange(len(rows)) * _FOLDS // len(rows)
    folds = (np.random.default_rng(0).permutation(units[-1] + 1) % _FOLDS)[units]
    scores = np.empty(len(rows))
    for fold in np.unique(folds):
        fold_fit = _fit_to_fold(fit, rows[folds != fold], pool)
        scores[folds == fold] = comparable_scores(
            fold_fit, with_arrays(rows[folds == fold], labels=None)
        )
    return scores


def _fit_to_fold(fit: Fit, rows: Batch, pool: Pool) -> Fit:
    """The model, fitted to other rows than those that it will score.

    Hard assignments would keep the clusters that the held-out rows helped to shape, so they start afresh.
    """
    data = None if fit.definition.has_likelihood else dataset_of(fit, rows)
    if data is None or len(data.counted) < fit.definition.k:
        return refitted(fit, rows, pool) or fit
    definition = fit.definition.with_options({"random_state": 0, "verbose": 0})
    return fit_dataset(definition, data, held_values(fit))


def own_scale_scores(fit: Fit, rows: Batch) -> Array:
    """Each row's log density on the scale that the model works on, such as the logarithms of amounts.

    In the table's units, every large amount would have a low density. A constant keeps the average row's
    score near its log-likelihood.
    """
    scores = prediction.scores(fit, rows)
    if fit.layout.schema.has_jacobian:
        scores = scores - fit.layout.schema.log_jacobian(to_host(rows.X))
    if (
        (scale := fit.layout.log_scale)
        and has(fit.model, HasOwnScale)
        and (jacobian := fit.model.log_jacobian(rows)) is not None
    ):
        typical = scale.is_amount[scale.sums.kept] * (1 - scale.zero_shares) * scale.profile.mean
        scores = scores - jacobian - typical[scale.products.kept].sum()
    return scores


def comparable_scores(fit: Fit, rows: Batch) -> Array:
    """Each row's score, on a scale that does not depend on which of its cells are empty.

    A row with empty cells gets the score of a full row that is as unusual, and an empty row gets
    NaN. A score is taken to be spread as chi-squared, with a degree of freedom for each cell.
    """
    scores = prediction.answer_rows(fit, rows, own_scale_scores)
    if not isinstance(rows.X, np.ndarray):
        return scores
    is_modelled = np.array(fit.layout.families) != PREDICTOR
    if TARGET.name in rows.per_row:
        return np.where(is_complete(rows), scores, np.nan)
    is_missing = np.isnan(rows.X) & is_modelled
    if not is_missing.any():
        return scores
    incomplete = np.flatnonzero(is_missing.any(axis=1))
    d = int(is_modelled.sum())
    patterns, pattern_of_row = np.unique(
        np.vstack([is_missing[incomplete], np.zeros_like(is_missing[0])]),
        axis=0,
        return_inverse=True,
    )
    n_observed = np.where(patterns.sum(axis=1) < d, d - patterns.sum(axis=1), np.nan)
    means, deviations = _score_moments(fit, rows[incomplete[:1]], patterns, n_observed)
    pattern = pattern_of_row.ravel()[:-1]
    reduced_chi2 = 1 + (means[pattern] - scores[incomplete]) / deviations[pattern] * np.sqrt(
        2 / n_observed[pattern]
    )
    # Wilson and Hilferty's approximation maps chi-squared to a standard normal, and back.
    z = (np.cbrt(reduced_chi2) - 1) * np.sqrt(4.5 * n_observed[pattern]) + np.sqrt(
        2 / (9 * n_observed[pattern])
    )
    full_row_chi2 = (1 - 2 / (9 * d) + z * np.sqrt(2 / (9 * d))) ** 3
    scores[incomplete] = means[0] - (full_row_chi2 - 1) * np.sqrt(d / 2) * deviations[0]
    return scores


def _score_moments(fit: Fit, row: Batch, patterns: Array, n_observed: Array) -> tuple[Array, Array]:
    """The mean and the standard deviation of the score, for each pattern of empty cells.

    The first pattern has no empty cells.
    """
    model = fit.model
    if not has(model, Simulates):  # the score is minus a sum of squares
        loss_per_cell = (
            -fit.training.objective / fit.training.weight / n_observed[0] if fit.training else 1.0
        )
        return -loss_per_cell * n_observed, loss_per_cell * np.sqrt(2 * n_observed) + 1e-300
    n = int(np.clip(_SIMULATED_CELLS // patterns.size, *_SIMULATED_ROWS))
    template = row[np.zeros(n, np.intp)]
    rng = np.random.default_rng(0)
    template = Batch(
        np.nan_to_num(template.X), heads=None if row.units.are_rows else np.arange(n) == 0
    )
    simulated = model.emit(
        fit.params, template, model.draw_components(fit.params, template, rng), rng
    )
    pattern_scores = (
        own_scale_scores(fit, with_cells(simulated, np.where(mask, np.nan, simulated.X)))
        for mask in patterns
    )
    means, deviations = np.array([(scores.mean(), scores.std()) for scores in pattern_scores]).T
    return means, deviations + 1e-300
