"""Judges from a sample which columns are amounts: skewed within groups, or heaped at zero."""

import numpy as np

from latentia.data.types import Array
from latentia.engine.executor import Executor
from latentia.families.profile import Profile

SAMPLE_ROWS = 2048  # enough to judge a column's shape
OUTSIDE_NATS = 15.0  # what a cell loses if the model has no place for it, such as a refund
_MAX_NEGATIVE_SHARE = 0.01  # of the count of an amount's positive cells; but at least one
FEW_NEGATIVES = 0.02  # of later rows: so many are refunds, and no change in a fitted amount
_FEW_VALUES = 12  # a column with no more positive values than this is a scale, and not an amount
_MIN_HEAP_SHARE, _HEAP_FACTOR = 0.01, 3  # zeros heap if they also outnumber the next value so
_MIN_VARIATION = 0.25  # of the deviation to the mean; below it, a logarithm is nearly linear
# The log scale must gain this many nats a row over the whole column, and within its segments.
_MIN_GAIN, _MIN_GAIN_WITHIN = 0.15, 0.05
_MIN_EVIDENCE = 10.0  # nats in all, which chance does not give a small table
_MOST_SEGMENTS = 8  # that may each be a group
_QUANTILES = 12  # a segment ends at one of these many quantiles, or at one of the widest gaps
_PRIOR_VARIATION = 0.05  # of one more row in each segment, so that a lone value has a spread


def find_amounts(
    executor: Executor, profile: Profile, is_open: Array, row_weight: float
) -> tuple[int, ...]:
    """The positions of the amounts, among the columns that `is_open` marks."""
    is_varied = profile.deviation > _MIN_VARIATION * profile.mean
    positions = np.flatnonzero(
        is_open & ((profile.low == 0) | is_varied) & (profile.high > -profile.low)
    )
    if not positions.size:
        return ()
    sample = executor.sample(SAMPLE_ROWS)
    weights = sample.weights / row_weight
    cells = sample.X[:, positions]
    n_negative, n_positive = weights @ (cells < 0), weights @ (cells > 0)
    positions = positions[n_negative <= np.maximum(1.0, _MAX_NEGATIVE_SHARE * n_positive)]
    return tuple(int(a) for a in positions if is_amount(sample.X[:, a], weights))


def is_amount(cells: Array, weights: Array) -> bool:
    """Whether a column with few negative values is better modelled as an amount than as a Gaussian.

    `weights` count rows. Two far groups look skewed as a whole, so the log scale must also win when
    the sorted values are cut into the segments that suit each scale best.
    """
    values, counts = positive_values(cells, weights)
    if len(values) <= _FEW_VALUES:
        return False
    if has_heap(weights[cells == 0].sum(), counts):
        return True
    n = counts.sum()
    values = values / values[-1]
    logs = np.log(values)
    quantiles = np.searchsorted(counts.cumsum(), n * np.arange(1, _QUANTILES) / _QUANTILES)
    gaps = [np.argsort(np.diff(scale), kind="stable")[-_MOST_SEGMENTS:] for scale in (values, logs)]
    cuts = np.unique(np.concatenate([[-1, len(values) - 1], quantiles, *gaps])) + 1
    whole, within = _segment_scores(values, logs, 1 / values, counts, cuts) - _segment_scores(
        values, values, np.ones(len(values)), counts, cuts
    )
    whole -= OUTSIDE_NATS * weights[cells < 0].sum()
    return bool(whole >= max(_MIN_GAIN * n, _MIN_EVIDENCE) and within >= _MIN_GAIN_WITHIN * n)


def positive_values(cells: Array, weights: Array) -> tuple[Array, Array]:
    """The distinct positive values in order, and the weight of each."""
    is_positive = cells > 0
    values, inverse = np.unique(cells[is_positive].astype(np.float64), return_inverse=True)
    return values, np.bincount(inverse, weights[is_positive])


def has_heap(n_zeros: float, counts: Array) -> bool:
    """Whether the zeros are more than the rounded end of the positive values, which have `counts`."""
    is_common = n_zeros >= _MIN_HEAP_SHARE * (n_zeros + counts.sum())
    return bool(is_common and n_zeros >= _HEAP_FACTOR * counts[:1].sum() and n_zeros)


def _segment_scores(values: Array, y: Array, slopes: Array, counts: Array, cuts: Array) -> Array:
    """The log-likelihood of `values` if `y` is normal: as a whole, and within the best segments.

    `slopes` are the derivatives of `y`. Each segment pays BIC's price for its three parameters.
    """

    def between_cuts(terms: Array) -> Array:
        sums = np.append(0, np.cumsum(counts * terms))[cuts]
        return np.asarray(sums - sums[:, None])

    n = counts.sum()
    y = y - np.median(y)
    sizes = between_cuts(np.ones(len(y)))
    is_segment = sizes > 0
    sizes = np.where(is_segment, sizes, 1.0)
    variances = np.maximum(between_cuts(y**2) / sizes - (between_cuts(y) / sizes) ** 2, 0)
    rounding = between_cuts((slopes * np.diff(values).min()) ** 2 / 12)
    prior = between_cuts((_PRIOR_VARIATION * values * slopes) ** 2) / sizes
    variances += np.abs(rounding + prior) / sizes + 1e-300
    scores = sizes * np.log(sizes / n / np.sqrt(variances)) + between_cuts(np.log(slopes))
    scores = np.where(is_segment, scores - 1.5 * np.log(n), -np.inf)
    best = scores[0]  # for each cut, of the values before it
    for _ in range(_MOST_SEGMENTS - 1):
        best = np.maximum(best, (best[:, None] + scores).max(axis=0))
    return np.array([scores[0, -1], best[-1]])
