"""Choose among fits that have no likelihood, by the mean silhouette (Rousseeuw, 1987)."""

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
from latentia.models.centres import fill_with_means

SILHOUETTE = "silhouette"
SAMPLE_ROWS = (
    2500  # rows in a sample, which may have twice this many; their distances take 100 MB at most
)
_SHAPE_ROWS = 200  # rows from which the table's principal variances are estimated
_NULL_ROWS = 1000  # rows in the uniform table that stands for having no groups
_MARGIN = 1.1, 0.01  # the factor and the amount by which a silhouette must beat that of no groups


class Distances:
    """The pairwise distances between the rows of a sample, in the space where the model measures."""

    def __init__(self, measured: Batch) -> None:
        X = fill_with_means(measured.X)
        self.weights = measured.weights
        X = X if scipy.sparse.issparse(X) else X - X.mean(axis=0)
        X = (X / max(abs(X).max(), 1e-300)).astype(np.float32)
        squared_norms = np.asarray((X * X).sum(axis=1)).reshape(-1, 1)
        if scipy.sparse.issparse(X):
            squared = (-2 * X @ X.T).toarray() + squared_norms + squared_norms.T
        else:
            ones = np.ones_like(squared_norms)
            squared = (
                np.hstack([-2 * X, squared_norms, ones]) @ np.hstack([X, ones, squared_norms]).T
            )
        np.fill_diagonal(squared, 0)
        self.matrix: Array = np.sqrt(np.abs(squared, out=squared), out=squared)

    def silhouette(self, labels: Array) -> float:
        """The weighted mean silhouette of the rows with these labels, or NaN for a single cluster."""
        _, labels = np.unique(labels, return_inverse=True)
        rows = np.arange(len(labels))
        sizes = np.bincount(labels, self.weights)
        if len(sizes) < 2:
            return math.nan
        sums = (
            scipy.sparse.csr_array((self.weights.astype(np.float32), (labels, rows))) @ self.matrix
        )
        other_weight = sizes[labels] - self.weights
        within = sums[labels, rows] / np.maximum(other_weight, 1e-30)
        sums /= sizes[:, None].astype(np.float32)
        sums[labels, rows] = np.inf
        nearest = sums.min(axis=0)
        widths = (nearest - within) / np.maximum(np.maximum(nearest, within), 1e-30)
        return float(np.where(other_weight > 0, widths, 0) @ self.weights / self.weights.sum())

    def uniform_rows(self, rng: np.random.Generator) -> Array:
        """Draw rows with no groups: uniform in a box that has the table's principal variances."""
        chosen = rng.permutation(len(self.matrix))[:_SHAPE_ROWS]
        squares = self.matrix[np.ix_(chosen, chosen)].astype(np.float64) ** 2
        squares -= squares.mean(axis=0)
        variances = np.linalg.eigvalsh((squares.mean(axis=1, keepdims=True) - squares) / 2)
        sides = np.sqrt(variances[variances > 1e-4 * variances.max()])
        return np.asarray(rng.random((_NULL_ROWS, len(sides))) * sides)


def _stands_out(best: Fit, silhouette: float, distances: Distances) -> bool:
    """Whether the silhouette clearly beats that of as many clusters fitted to uniform rows."""
    default = type(best.definition)(random_state=0, n_jobs=1, verbose=0, effort="quick")
    rows = Batch(distances.uniform_rows(np.random.default_rng(0)))
    fit = fit_table(
        default.with_options({default.size_option: min(best.k, _NULL_ROWS // 10)}), rows.X, {}
    )
    null_silhouette = Distances(rows).silhouette(prediction.groups(fit, rows))
    return bool(silhouette > _MARGIN[0] * null_silhouette + _MARGIN[1])


def compare(
    definition: Definition, readings: Readings, choices: Sequence[dict[str, object]]
) -> tuple[Fit, list[Row], list[Notice]]:
    """Fit each choice as it would be fitted alone, and rank the fits by their silhouettes.

    Returns the best fit, the table from the best down, and any warning.
    """
    table = list[Row]()
    space = None
    best: tuple[Fit, Row, Distances] | None = None
    with (
        Pool(definition.n_jobs) as pool,
        progress.bar(definition.verbose, "Selecting", len(choices)) as show,
    ):
        for done, choice in enumerate(choices):
            show(f"{done} of {len(choices)}", done)
            candidate = definition.with_options(choice | {"verbose": 0})
            row: Row = choice | dict.fromkeys(["inertia", SILHOUETTE, "smallest_class"], math.nan)
            table.append(row)
            try:
                data = readings.of(candidate)
                fit = fit_dataset(candidate, data, readings.arguments.get("start"))
            except ValueError as error:
                row |= {"n_starts": 0, "n_agreeing": 0, "status": "failed", "error": str(error)}
                continue
            if (measured := candidate.training_rows(data, fit.layout, pool)) is not space:
                space = measured
                sample = row_sets.sample(data.counted, SAMPLE_ROWS)
                distances = Distances(row_sets.sample(measured, SAMPLE_ROWS))
            training = cast(Training, fit.training)
            width = distances.silhouette(prediction.groups(fit, sample))
            row |= {"inertia": -training.objective, SILHOUETTE: width, **training.search._asdict()}
            row |= {
                "smallest_class": float(np.asarray(fit.shares).min()),
                "status": str(training.status),
                "error": None,
            }
            if best is None or _rank(row) < _rank(best[1]):
                best = fit, row, distances
    if best is None:
        raise ValueError(table[0]["error"])
    fit, row, distances = best
    warning = Notice(
        f"no number of groups stands out: the best silhouette, {row[SILHOUETTE]:.2f}, is about that of "
        "rows with no groups at all, so the clusters only divide the table up"
    )
    fit = replace(fit, definition=replace(fit.definition, verbose=definition.verbose))
    return (
        fit,
        sorted(table, key=_rank),
        [] if _stands_out(fit, row[SILHOUETTE], distances) else [warning],
    )


def _rank(row: Row) -> tuple[bool, bool, float]:
    """The key that sorts rows best first, with degenerate and then failed fits last."""
    return (
        bool(row["error"]),
        row["status"] == "degenerate",
        -np.nan_to_num(row[SILHOUETTE], nan=-2),
    )
