"""Find the most typical rows of each group."""

import numpy as np

from latentia.data.batch import Batch
from latentia.data.types import Array
from latentia.engine.abilities import has
from latentia.fitting import prediction
from latentia.fitting.fit import Fit
from latentia.models.abilities import HasDistances, HasGroups


def check_has_groups(fit: Fit) -> None:
    if not has(fit.model, HasGroups):
        raise ValueError(f"{fit.definition.name} has no groups, and so no typical rows")


def typicality(fit: Fit, batch: Batch) -> Array:
    """An (n, 3) array of each row's group, its number of empty cells, and its closeness to the group.

    Closeness is the log of the joint density of the row and its group, or for k-means the row's score.
    """
    is_dense = isinstance(batch.X, np.ndarray)
    n_empty = np.isnan(batch.X).sum(axis=1) if is_dense else np.zeros(len(batch))
    if has(fit.model, HasDistances):
        return np.column_stack(
            [prediction.groups(fit, batch), n_empty, prediction.scores(fit, batch)]
        )
    posterior, scores = prediction.posterior(fit, batch)
    return np.column_stack(
        [posterior.argmax(axis=0), n_empty, scores + np.log(posterior.max(axis=0))]
    )


def most_typical(figures: Array, k: int, n: int) -> Array:
    """The (k, n) indices of each group's most typical rows, with -1 where a group has too few.

    `figures` is the result of `typicality`. Densities of different cells do not compare, so rows
    with fewer empty cells come first.
    """
    groups, n_empty, closeness = figures.T
    order = np.lexsort((-closeness, n_empty, groups))
    ends = np.searchsorted(groups[order], np.arange(k + 1))
    positions = ends[:-1, None] + np.arange(n)
    return np.where(
        positions < ends[1:, None], np.append(order, -1)[np.minimum(positions, len(order))], -1
    )
