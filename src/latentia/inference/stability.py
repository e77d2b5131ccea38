"""How well each group comes back when the rows are resampled and fitted afresh (Hennig, 2007)."""

import contextlib
from dataclasses import replace

import numpy as np

from latentia.data.batch import on_host, with_arrays
from latentia.data.empty_rows import case_weights, without_empty_rows, without_weightless
from latentia.data.partitioned import row_sets
from latentia.data.partitioned.row_sets import Rows, row_weight
from latentia.data.types import Array
from latentia.engine.abilities import has
from latentia.engine.thread_pool import Pool
from latentia.fitting import prediction
from latentia.fitting.fit import Fit
from latentia.fitting.reading import dataset_of
from latentia.fitting.refitting import held_values, resampled
from latentia.fitting.solving import fit_dataset
from latentia.inference.exemplars import check_has_groups
from latentia.inference.merging import merge_greedily
from latentia.models.abilities import HasGroups

N_RESAMPLES, MAX_ROWS = 20, 50_000
_REPORT_RESAMPLES, _REPORT_ROWS = 10, 5000


def stability(
    fit: Fit,
    rows: Rows,
    rng: np.random.Generator,
    n_resamples: int = N_RESAMPLES,
    max_rows: int = MAX_ROWS,
) -> Array:
    """Each group's mean Jaccard overlap with its best match in the refits; NaN if it has no row."""
    check_has_groups(fit)
    sample = without_empty_rows(on_host(row_sets.sample(rows, max_rows, rng)))
    unlabelled = with_arrays(sample, labels=None)
    are_copies = row_weight(sample) == 1
    weights = case_weights(sample)
    groups = prediction.answer_rows(fit, unlabelled, prediction.groups)

    def overlaps(rng: np.random.Generator) -> Array | None:
        def draw(weights: Array) -> Array:
            return np.asarray(
                rng.poisson(weights) if are_copies else weights * rng.poisson(size=len(weights)),
                np.float64,
            )

        options = {"random_state": int(rng.integers(2**32)), "n_jobs": 1, "verbose": 0}
        # A resample may lack what the model needs, such as a cell in some column.
        with contextlib.suppress(ValueError):
            data = dataset_of(fit, without_weightless(resampled(sample, draw)))
            again = fit_dataset(fit.definition.with_options(options), data, held_values(fit))
            if fit.component_groups is not None:
                q = prediction.answer_rows(again, unlabelled, prediction.probabilities).T[: again.k]
                again = replace(again, component_groups=merge_greedily(q, weights, [], fit.k))
            return _best_overlaps(
                groups, prediction.answer_rows(again, unlabelled, prediction.groups), weights, fit.k
            )
        return None

    with Pool(fit.definition.n_jobs) as pool:
        found = [one for one in pool.map(overlaps, rng.spawn(n_resamples)) if one is not None]
    if 2 * len(found) < n_resamples:
        raise ValueError(
            "most resamples of the rows cannot be fitted; the rows are too few for the model"
        )
    return np.asarray(np.mean(found, axis=0))


def _best_overlaps(first: Array, second: Array, weights: Array, k: int) -> Array:
    """For each of the first groups, its largest Jaccard overlap with any of the second. -1 is no group."""
    shared = np.bincount(
        first % (k + 1) * (k + 1) + second % (k + 1), weights, (k + 1) ** 2
    ).reshape(k + 1, -1)
    sizes = shared.sum(axis=1, keepdims=True)
    either = np.where(sizes > 0, sizes, np.nan) + shared.sum(axis=0) - shared
    return np.asarray((shared / either)[:k, :k].max(axis=1))


def stability_for_report(fit: Fit, rows: Rows) -> Array | None:
    """A quick measure of stability, or None if the fit has no groups of its own to measure."""
    if not has(fit.model, HasGroups) or fit.shown.k < 2 or fit.training is None:
        return None
    with contextlib.suppress(ValueError):
        return stability(fit, rows, np.random.default_rng(0), _REPORT_RESAMPLES, _REPORT_ROWS)[
            : fit.shown.k
        ]
    return None
