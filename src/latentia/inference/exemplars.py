"""Each group's most typical rows."""

import numpy as np

from latentia.data.batch import Batch
from latentia.data.types import Array
from latentia.engine.abilities import has
from latentia.fitting import prediction
from latentia.fitting.abilities import HasDistances, HasGroups
from latentia.fitting.fit import Fit


def check_has_groups(fit: Fit) -> None:
    if not has(fit.model, HasGroups):
        raise ValueError(f"{fit.definition.name} has no groups, and so no typical rows")


def typicality(fit: Fit, batch: Batch) -> Array:
    """(n, 3): each row's group, its empty cells, and its density within that group or nearness to it."""
    is_dense = isinstance(batch.X, np.ndarray)
    n_empty = np.isnan(batch.X).sum(axis=1) if is_dense else np.zeros(len(batch))
    if has(fit.model, HasDistances):
        return np.column_stack(
            [prediction.groups(fit, batch), n_empty, prediction.scores(fit, batch)]
        )
    q, scores = prediction.posterior(fit, batch)
    return np.column_stack([q.argmax(axis=0), n_empty, scores + np.log(q.max(axis=0))])


def most_typical(figures: Array, k: int, n: int) -> Array:
    """(k, n) rows, and -1 where a group has too few. Densities of unlike cells do not compare, so
    fuller rows lead."""
    groups, n_empty, closeness = figures.T
    order = np.lexsort((-closeness, n_empty, groups))
    ends = np.searchsorted(groups[order], np.arange(k + 1))
    places = ends[:-1, None] + np.arange(n)
    return np.where(
        places < ends[1:, None], np.append(order, -1)[np.minimum(places, len(order))], -1
    )
