"""Choosing among fits that have no likelihood, by the mean silhouette (Rousseeuw, 1987)."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import cast

import numpy as np
import scipy

from latentia.data.batch import Batch
from latentia.data.partitioned import row_sets
from latentia.data.types import Array
from latentia.engine.thread_pool import Pool
from latentia.fitting import prediction, progress
from latentia.fitting.definition import Definition
from latentia.fitting.fit import Fit, Notice, Training
from latentia.fitting.reading import Readings
from latentia.fitting.solving import fit_dataset, fit_table
from latentia.inference.selection_advice import Row
from latentia.models.centres import filled

SILHOUETTE = "silhouette"
ROWS = 2500  # of a sample, which may be twice this; their distances take 100 MB at most
_SHAPE_ROWS, _NULL_ROWS = 200, 1000
_MARGIN = 1.1, 0.01  # the factor and the amount by which a silhouette must beat that of no groups


class Distances:
    """Between the rows of a sample, in the space where the model measures."""

    def __init__(self, measured: Batch) -> None:
        X = filled(measured.X)
        self.weights = measured.weights
        X = X if scipy.sparse.issparse(X) else X - X.mean(axis=0)
        X = (X / max(abs(X).max(), 1e-300)).astype(np.float32)
        squares = np.asarray((X * X).sum(axis=1)).reshape(-1, 1)
        if scipy.sparse.issparse(X):
            table = (-2 * X @ X.T).toarray() + squares + squares.T
        else:
            ones = np.ones_like(squares)
            table = np.hstack([-2 * X, squares, ones]) @ np.hstack([X, ones, squares]).T
        np.fill_diagonal(table, 0)
        self.table: Array = np.sqrt(np.abs(table, out=table), out=table)

    def silhouette(self, labels: Array) -> float:
        _, labels = np.unique(labels, return_inverse=True)
        rows = np.arange(len(labels))
        sizes = np.bincount(labels, self.weights)
        if len(sizes) < 2:
            return math.nan
        sums = (
            scipy.sparse.csr_array((self.weights.astype(np.float32), (labels, rows))) @ self.table
        )
        others = sizes[labels] - self.weights
        within = sums[labels, rows] / np.maximum(others, 1e-30)
        sums /= sizes[:, None].astype(np.float32)
        sums[labels, rows] = np.inf
        nearest = sums.min(axis=0)
        widths = (nearest - within) / np.maximum(np.maximum(nearest, within), 1e-30)
        return float(np.where(others > 0, widths, 0) @ self.weights / self.weights.sum())

    def even_rows(self, rng: np.random.Generator) -> Array:
        """Rows with no groups: uniform in a box that has the table's own principal variances."""
        few = rng.permutation(len(self.table))[:_SHAPE_ROWS]
        squares = self.table[np.ix_(few, few)].astype(np.float64) ** 2
        squares -= squares.mean(axis=0)
        variances = np.linalg.eigvalsh((squares.mean(axis=1, keepdims=True) - squares) / 2)
        sides = np.sqrt(variances[variances > 1e-4 * variances.max()])
        return np.asarray(rng.random((_NULL_ROWS, len(sides))) * sides)


def _stands_out(best: Fit, silhouette: float, distances: Distances) -> bool:
    plain = type(best.definition)(random_state=0, n_jobs=1, verbose=0, effort="quick")
    rows = Batch(distances.even_rows(np.random.default_rng(0)))
    fit = fit_table(
        plain.with_options({plain.size_option: min(best.k, _NULL_ROWS // 10)}), rows.X, {}
    )
    usual = Distances(rows).silhouette(prediction.groups(fit, rows))
    return bool(silhouette > _MARGIN[0] * usual + _MARGIN[1])


def compare(
    definition: Definition, readings: Readings, choices: Sequence[dict[str, object]]
) -> tuple[Fit, list[Row], list[Notice]]:
    """The best fit, the table from the best down, and any doubt. Each is fitted as it would be alone."""
    table = list[Row]()
    space = None
    best: tuple[Fit, Row, Distances] | None = None
    with (
        Pool(definition.n_jobs) as pool,
        progress.bar(definition.verbose, "Selecting", len(choices)) as show,
    ):
        for done, choice in enumerate(choices):
            show(f"{done} of {len(choices)}", done)
            own = definition.with_options(choice | {"verbose": 0})
            row: Row = choice | dict.fromkeys(["inertia", SILHOUETTE, "smallest_class"], math.nan)
            table.append(row)
            try:
                fit = fit_dataset(own, data := readings.of(own), readings.arguments.get("start"))
            except ValueError as error:
                row |= {"n_starts": 0, "n_agreeing": 0, "status": "failed", "error": str(error)}
                continue
            if (measured := own.training_rows(data, fit.layout, pool)) is not space:
                space = measured
                sample = row_sets.sample(data.counted, ROWS, np.random.default_rng(0))
                distances = Distances(row_sets.sample(measured, ROWS, np.random.default_rng(0)))
            training = cast(Training, fit.training)
            width = distances.silhouette(prediction.groups(fit, sample))
            row |= {"inertia": -training.objective, SILHOUETTE: width, **training.search._asdict()}
            row |= {
                "smallest_class": float(np.asarray(fit.shares).min()),
                "status": str(training.status),
                "error": None,
            }
            best = best if best and _rank(best[1]) <= _rank(row) else (fit, row, distances)
    if best is None:
        raise ValueError(table[0]["error"])
    fit, row, distances = best
    doubt = Notice(
        f"no number of groups stands out: the best silhouette, {row[SILHOUETTE]:.2f}, is about that of "
        "rows with no groups at all, so the clusters only divide the table up"
    )
    fit = replace(fit, definition=replace(fit.definition, verbose=definition.verbose))
    return (
        fit,
        sorted(table, key=_rank),
        [] if _stands_out(fit, row[SILHOUETTE], distances) else [doubt],
    )


def _rank(row: Row) -> tuple[bool, bool, float]:
    return (
        bool(row["error"]),
        row["status"] == "degenerate",
        -np.nan_to_num(row[SILHOUETTE], nan=-2),
    )
