"""Categorical items against a model: the whole table of patterns, and each pair of items."""

import math
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import scipy

from latentia.data.batch import Batch
from latentia.data.types import Array, Arrow
from latentia.engine.abilities import Abilities
from latentia.engine.climb import Climb
from latentia.engine.executor import Executor
from latentia.engine.model import Cost, Hints
from latentia.engine.result import Settings
from latentia.engine.thread_pool import Pool
from latentia.fitting import prediction
from latentia.fitting.abilities import HasItems, require
from latentia.fitting.fit import Fit

MAX_LEVELS = 2000  # of all the items together; the table of their pairs is its square
_LISTED, _LINKS = 2**17, 10**7  # patterns; and the pairs of one with a row that it could complete
_ROWS_A_PATTERN, _RARE = (
    5,
    0.2,
)  # fewer rows, or this share of patterns expected under once, are sparse


class PatternFit(NamedTuple):
    g2: float
    chi2: float
    df: float
    is_sparse: bool
    n_left_out: (
        float  # rows with missing answers, where the patterns are too many to share them out
    )


def _tally(X: Array, weights: Array) -> tuple[Array, Array]:
    """The distinct rows of codes, and their weights."""
    X = np.ascontiguousarray(X)
    _, first, owners = np.unique(X.view((np.void, X[0].nbytes))[:, 0], True, True)
    return X[first], np.bincount(owners, weights)


def _scores(fit: Fit, patterns: Array) -> Array:
    return prediction.answer_rows(
        fit, Batch(np.where(patterns < 0, np.nan, patterns)), prediction.scores
    )


def pattern_fit(fit: Fit, executor: Executor, row_weight: float) -> PatternFit:
    sizes = [len(levels or ()) for _, levels in fit.layout.schema.columns]
    parts = executor.map(lambda b: _tally(np.nan_to_num(b.X, nan=-1).astype(np.int16), b.weights))
    seen, counts = _tally(*(np.concatenate(own) for own in zip(*parts, strict=True)))
    n_patterns = math.prod(map(float, sizes))
    counts = counts / row_weight
    is_whole = (seen >= 0).all(axis=1)
    n_left_out = 0.0
    if n_patterns > _LISTED or np.where(seen < 0, sizes, 1.0).prod(axis=1).sum() > _LINKS:
        n_left_out = counts[~is_whole].sum()
        seen = seen[is_whole]
        counts = counts[is_whole]
    n, df = counts.sum(), n_patterns - 1 - fit.n_parameters
    if not n:
        return PatternFit(math.nan, math.nan, df, True, n_left_out)
    scores = _scores(fit, seen)
    chi2 = math.nan
    if (seen >= 0).all():
        best = counts @ np.log(counts / n)
        chi2 = counts**2 @ np.exp(np.minimum(-scores, 600)) / n - n
    else:
        best = _saturated(seen, counts, sizes)
    is_sparse = n < _ROWS_A_PATTERN * n_patterns
    if not is_sparse and n_patterns <= _LISTED:
        every = np.indices(sizes).reshape(len(sizes), -1).T
        is_sparse = (n * np.exp(_scores(fit, every)) < 1).mean() > _RARE
    return PatternFit(
        max(0.0, 2 * float(best - counts @ scores)), float(chi2), df, bool(is_sparse), n_left_out
    )


class _AnyTable:
    """Each pattern has a chance of its own. A row marks the patterns that agree with its answers."""

    engine_hints = Hints(Cost(row=10.0))

    def initialize(self, sample: Batch, rng: np.random.Generator | None = None) -> Array:
        return np.full(sample.X.shape[1], 1 / sample.X.shape[1])

    def e_step(self, chances: Array, batch: Batch) -> tuple[Array, float]:
        totals = batch.X @ chances
        return chances * ((batch.weights / totals) @ batch.X), float(batch.weights @ np.log(totals))

    def m_step(self, chances: Array, counts: Array) -> Array:
        return np.asarray(counts / counts.sum())

    def to_coordinates(self, chances: Array) -> Array:
        return np.sqrt(chances)

    def from_coordinates(self, vector: Array, like: Array) -> Array:
        return self.m_step(like, vector**2)


def _saturated(seen: Array, counts: Array, sizes: list[int]) -> float:
    """The highest log-likelihood of any table, for answers that are missing at random (Fuchs, 1982)."""
    rows = np.arange(len(seen))
    patterns = np.zeros(len(seen), np.int64)
    for answers, size in zip(seen.T, sizes, strict=True):
        copies = np.where(answers[rows] < 0, size, 1)
        turn = np.arange(copies.sum()) - (copies.cumsum() - copies).repeat(copies)
        rows = rows.repeat(copies)
        patterns = patterns.repeat(copies) * size + np.maximum(answers[rows], 0) + turn
    links = Batch(scipy.sparse.csr_array((np.ones(len(rows)), (rows, patterns))), counts)
    abilities = Abilities(model := _AnyTable())
    with Pool(1) as pool:
        climb = Climb(
            abilities, Executor(links, pool, abilities.cost), Settings(), model.initialize(links)
        )
        climb.run()
    return climb.objective


def residuals(fit: Fit, executor: Executor, row_weight: float) -> Arrow:
    """For each pair, Pearson's statistic over its degrees of freedom (Vermunt and Magidson, 2005).

    The table that the model expects is that of the rows with both answers, by their posteriors.
    """
    model = require(fit.model, HasItems)
    params = fit.params
    chances = model.item_chances(params)
    positions = list(chances)
    sizes = np.array([own.shape[1] for own in chances.values()])
    firsts = sizes.cumsum() - sizes
    items = np.arange(len(sizes)).repeat(sizes)

    def sums(batch: Batch) -> tuple[Array, Array]:
        cells = batch.X[:, positions]
        q = model.item_posterior(params, batch) * batch.weights
        marks = (cells[:, items] == np.arange(len(items)) - firsts[items]) * 1.0
        seen = ~np.isnan(cells) * 1.0
        if seen.all():
            both = np.broadcast_to(q.sum(axis=1)[:, None, None], (len(q), len(sizes), len(sizes)))
        else:
            both = np.array([(seen.T * line) @ seen for line in q])
        return (marks.T * batch.weights) @ marks, both

    cost = Cost(row=100.0 * len(items))  # it bounds a batch's memory
    observed, both = Executor(executor.rows, executor.pool, cost).total(sums)
    pairs = zip(both, np.hstack(list(chances.values())), strict=True)
    expected = sum(rows[np.ix_(items, items)] * np.outer(line, line) for rows, line in pairs)
    terms = (observed - expected) ** 2 / np.maximum(expected, 1e-12) / row_weight
    totals = np.add.reduceat(np.add.reduceat(terms, firsts), firsts, axis=1)
    a, b = np.triu_indices(len(sizes), 1)
    values = totals[a, b] / np.maximum(1, (sizes[a] - 1) * (sizes[b] - 1))
    names = np.array(fit.layout.schema.names, object)[positions]
    order = np.argsort(-values, kind="stable")
    return pa.table({"first": names[a[order]], "second": names[b[order]], "value": values[order]})
