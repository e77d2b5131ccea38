"""Goodness of fit for categorical items: over the table of response patterns, and for each pair."""

import math
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import scipy

from latentia.data.batch import Batch
from latentia.data.types import Array, Arrow
from latentia.engine.abilities import Abilities, HasCoordinates, HasHints
from latentia.engine.climb import Climb
from latentia.engine.executor import Executor
from latentia.engine.model import Cost, Hints
from latentia.engine.result import Settings
from latentia.engine.thread_pool import Pool
from latentia.fitting import prediction
from latentia.fitting.fit import Fit
from latentia.models.abilities import HasItems, require

MAX_LEVELS = 2000  # over all the items; the table of their pairs has the square of this many cells
_MAX_PATTERNS = 2**17  # the most patterns that are enumerated
_MAX_LINKS = 10**7  # the most pairs of a row and a full pattern that agrees with its answers
_MIN_ROWS_PER_PATTERN = 5  # a table with fewer rows for each pattern is sparse
_MAX_RARE_SHARE = 0.2  # a table is sparse if a larger share of patterns is expected under once
_MAX_EXPONENT = 600  # keeps the inverse of a pattern's probability from overflowing


class PatternFit(NamedTuple):
    """The G² and Pearson statistics of a model against the table of response patterns."""

    g2: float
    chi2: float
    df: float
    is_sparse: bool
    n_left_out: float  # rows with missing answers, if the patterns are too many to include them


def _tally(X: Array, weights: Array) -> tuple[Array, Array]:
    """The distinct rows of codes, and their weights."""
    X = np.ascontiguousarray(X)
    _, first, pattern_of_row = np.unique(X.view((np.void, X[0].nbytes))[:, 0], True, True)
    return X[first], np.bincount(pattern_of_row, weights)


def _scores(fit: Fit, patterns: Array) -> Array:
    """The log-probability of each pattern of codes, in which -1 is a missing answer."""
    return prediction.answer_rows(
        fit, Batch(np.where(patterns < 0, np.nan, patterns)), prediction.scores
    )


def pattern_fit(fit: Fit, executor: Executor, row_weight: float) -> PatternFit:
    """Compare the observed counts of the response patterns with those that the model expects."""
    n_levels = [len(levels or ()) for _, levels in fit.layout.schema.columns]
    tallies = executor.map(lambda b: _tally(np.nan_to_num(b.X, nan=-1).astype(np.int16), b.weights))
    observed, counts = _tally(*(np.concatenate(arrays) for arrays in zip(*tallies, strict=True)))
    n_patterns = math.prod(map(float, n_levels))
    counts = counts / row_weight
    is_complete = (observed >= 0).all(axis=1)
    n_left_out = 0.0
    if (
        n_patterns > _MAX_PATTERNS
        or np.where(observed < 0, n_levels, 1.0).prod(axis=1).sum() > _MAX_LINKS
    ):
        n_left_out = counts[~is_complete].sum()
        observed = observed[is_complete]
        counts = counts[is_complete]
    n = counts.sum()
    df = n_patterns - 1 - fit.n_parameters
    if not n:
        return PatternFit(math.nan, math.nan, df, True, n_left_out)
    scores = _scores(fit, observed)
    chi2 = math.nan
    if (observed >= 0).all():
        saturated = counts @ np.log(counts / n)
        chi2 = counts**2 @ np.exp(np.minimum(-scores, _MAX_EXPONENT)) / n - n
    else:
        saturated = _saturated_log_likelihood(observed, counts, n_levels)
    is_sparse = n < _MIN_ROWS_PER_PATTERN * n_patterns
    if not is_sparse and n_patterns <= _MAX_PATTERNS:
        all_patterns = np.indices(n_levels).reshape(len(n_levels), -1).T
        is_sparse = (n * np.exp(_scores(fit, all_patterns)) < 1).mean() > _MAX_RARE_SHARE
    return PatternFit(
        max(0.0, 2 * float(saturated - counts @ scores)),
        float(chi2),
        df,
        bool(is_sparse),
        n_left_out,
    )


class _SaturatedModel(HasCoordinates, HasHints):
    """The saturated model, in which each pattern has a probability of its own.

    A row of X marks the patterns that agree with its answers.
    """

    engine_hints = Hints(Cost(row=10.0))

    def initialize(self, sample: Batch, rng: np.random.Generator | None = None) -> Array:
        return np.full(sample.X.shape[1], 1 / sample.X.shape[1])

    def e_step(self, probabilities: Array, batch: Batch) -> tuple[Array, float]:
        totals = batch.X @ probabilities
        return probabilities * ((batch.weights / totals) @ batch.X), float(
            batch.weights @ np.log(totals)
        )

    def m_step(self, probabilities: Array, counts: Array) -> Array:
        return np.asarray(counts / counts.sum())

    def to_coordinates(self, probabilities: Array) -> Array:
        return np.sqrt(probabilities)

    def from_coordinates(self, vector: Array, like: Array) -> Array:
        return self.m_step(like, vector**2)


def _saturated_log_likelihood(observed: Array, counts: Array, n_levels: list[int]) -> float:
    """The saturated model's log-likelihood, for answers that are missing at random (Fuchs, 1982)."""
    rows = np.arange(len(observed))
    patterns = np.zeros(len(observed), np.int64)
    for answers, size in zip(observed.T, n_levels, strict=True):
        copies = np.where(answers[rows] < 0, size, 1)
        level = np.arange(copies.sum()) - (copies.cumsum() - copies).repeat(copies)
        rows = rows.repeat(copies)
        patterns = patterns.repeat(copies) * size + np.maximum(answers[rows], 0) + level
    links = Batch(scipy.sparse.csr_array((np.ones(len(rows)), (rows, patterns))), counts)
    model = _SaturatedModel()
    abilities = Abilities(model)
    with Pool(1) as pool:
        climb = Climb(
            abilities, Executor(links, pool, abilities.cost), Settings(), model.initialize(links)
        )
        climb.run()
    return climb.objective


def residuals(fit: Fit, executor: Executor, row_weight: float) -> Arrow:
    """The bivariate residual of each pair of items, largest first (Vermunt and Magidson, 2005).

    A residual is Pearson's statistic over its degrees of freedom.
    The expected counts come from the posteriors of the rows that have both answers.
    """
    model = require(fit.model, HasItems)
    params = fit.params
    probabilities = model.item_chances(params)
    positions = list(probabilities)
    n_levels = np.array([table.shape[1] for table in probabilities.values()])
    offsets = n_levels.cumsum() - n_levels
    items = np.arange(len(n_levels)).repeat(n_levels)

    def sums(batch: Batch) -> tuple[Array, Array]:
        cells = batch.X[:, positions]
        posterior = model.item_posterior(params, batch) * batch.weights
        indicators = (cells[:, items] == np.arange(len(items)) - offsets[items]) * 1.0
        is_answered = ~np.isnan(cells) * 1.0
        if is_answered.all():
            pair_weights = np.broadcast_to(
                posterior.sum(axis=1)[:, None, None], (len(posterior), len(n_levels), len(n_levels))
            )
        else:
            pair_weights = np.array(
                [(is_answered.T * weights) @ is_answered for weights in posterior]
            )
        return (indicators.T * batch.weights) @ indicators, pair_weights

    cost = Cost(row=100.0 * len(items))  # this cost bounds a batch's memory
    observed, pair_weights = Executor(executor.rows, executor.pool, cost).total(sums)
    pairs = zip(pair_weights, np.hstack(list(probabilities.values())), strict=True)
    expected = sum(
        weights[np.ix_(items, items)] * np.outer(level_probabilities, level_probabilities)
        for weights, level_probabilities in pairs
    )
    terms = (observed - expected) ** 2 / np.maximum(expected, 1e-12) / row_weight
    totals = np.add.reduceat(np.add.reduceat(terms, offsets), offsets, axis=1)
    a, b = np.triu_indices(len(n_levels), 1)
    values = totals[a, b] / np.maximum(1, (n_levels[a] - 1) * (n_levels[b] - 1))
    names = np.array(fit.layout.schema.names, object)[positions]
    order = np.argsort(-values, kind="stable")
    return pa.table({"first": names[a[order]], "second": names[b[order]], "value": values[order]})
