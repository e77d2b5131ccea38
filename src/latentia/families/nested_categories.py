"""Finds the categories that follow from another, as a region does from a town.

Within a class, categories are taken to be independent, so such a pair would make a class of each region.
"""

from collections.abc import Sequence
from functools import partial

import numpy as np

from latentia.data.batch import Batch
from latentia.data.types import Array
from latentia.engine.executor import Executor
from latentia.families.profile import SAMPLE_ROWS, Profile
from latentia.families.redundancy import Redundancy

_MIN_EVIDENCE = 20.0  # nats against chance, besides those that the number of pairs explains
_MORE_MISSING = 0.05  # a source may be missing in this share of the rows more than what it replaces
_MOST_COLUMNS = 1000  # the test costs columns squared; wider tables are not checked
_MOST_PAIRS = 2**22  # of levels, in the cross table that confirms a relation
_FIRST_ROWS = 64  # of the sample, which rule out most pairs cheaply


def find_nested_categories(
    executor: Executor, columns: Array, sizes: Sequence[int], profile: Profile
) -> Redundancy:
    """Find the redundant categories among `columns`, which have these numbers of levels.

    Pairs are found on a sample and confirmed on every row.
    """
    d = len(columns)
    if not 1 < d <= _MOST_COLUMNS:
        return Redundancy.none(d)
    rng = np.random.default_rng(0)
    codes = rng.permutation(executor.sample(SAMPLE_ROWS, rng).X[:, columns])
    sources: dict[int, int] = {}
    maps = {}
    # The finest and fullest columns come first, so that no source is dropped later.
    order = np.lexsort([profile.missing.round(12), np.negative(sizes)])
    for place, source in enumerate(order):
        later = order[place + 1 :]
        later = later[profile.missing[source] <= profile.missing[later] + _MORE_MISSING]
        if source in sources or not later.size:
            continue
        later = later[_evidence(codes[:_FIRST_ROWS, source], codes[:_FIRST_ROWS, later]) >= 0]
        evidence = _evidence(codes[:, source], codes[:, later]) if later.size else later
        for a in later[evidence > _MIN_EVIDENCE + 2 * np.log(d)].tolist():
            if a not in sources and sizes[source] * sizes[a] <= _MOST_PAIRS:
                counts = executor.total(
                    partial(_cross_table, columns[[source, a]], sizes[source], sizes[a])
                )
                if (np.count_nonzero(counts, axis=1) == 1).all():
                    sources[a], maps[a] = int(source), counts.argmax(axis=1)
    dropped = np.array(sorted(sources), np.intp)
    kept = np.setdiff1d(np.arange(d), dropped)
    slopes = np.array([sources[a] for a in dropped]).reshape(-1, 1) == kept
    level_maps = np.zeros((len(dropped), max(map(len, maps.values()), default=0)), np.int64)
    for line, a in zip(level_maps, dropped, strict=True):
        line[: len(maps[a])] = maps[a]
    return Redundancy(kept, dropped, np.zeros(len(dropped)), slopes * 1.0, level_maps)


def _evidence(source: Array, others: Array) -> Array:
    """For each other column, the nats by which chance fails to explain that it follows from `source`.

    It is -1 for a column that does not follow.
    """
    order = np.argsort(source, kind="stable")
    is_repeat = np.diff(source[order]) == 0
    before, after = others[order[:-1][is_repeat]], others[order[1:][is_repeat]]
    evidence = np.full(others.shape[1], -1.0)
    for a in np.flatnonzero(~(np.abs(after - before) > 0).any(axis=0)):
        counts = np.bincount(others[~np.isnan(others[:, a]), a].astype(np.intp))
        repeats = after[after[:, a] == before[:, a], a].astype(np.intp)
        evidence[a] = np.log(counts.sum() / counts[repeats]).sum()
    return evidence


def _cross_table(pair: Array, n_rows: int, n_columns: int, batch: Batch) -> Array:
    cells = batch.X[:, pair] @ [n_columns, 1]
    counts = np.bincount(cells[~np.isnan(cells)].astype(np.intp), minlength=n_rows * n_columns)
    return counts.reshape(n_rows, n_columns)
