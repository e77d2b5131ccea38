"""The public functions that merge components and find typical and unusual rows."""

from typing import TypeVar

import numpy as np
from sklearn.base import clone
from sklearn.pipeline import Pipeline

from latentia.data.devices import to_host
from latentia.data.types import Array
from latentia.engine.result import check_count
from latentia.estimators.attributes import fit_of, set_fit
from latentia.estimators.base import Estimator, arguments_of
from latentia.estimators.pipelines import last_step, rows_of
from latentia.estimators.types import CellValues, Floats, RowValues, TableLike
from latentia.fitting import prediction
from latentia.inference import anomalies, merging
from latentia.inference.exemplars import check_has_groups, most_typical, typicality

Fitted = TypeVar("Fitted", bound=Estimator)


def merge(
    fitted: Fitted,
    X: TableLike,
    y: RowValues | None = None,
    *,
    n_groups: int | None = None,
    **per_row: CellValues | None,
) -> Fitted:
    """Join components that overlap into groups, which may then have any shape.

    Args:
        fitted: A fitted estimator with probabilities of groups. It is not changed.
        X: Rows on which to measure the overlap, usually those of the fit.
        y: The target, for a model that has one.
        n_groups: How many groups to end with. By default, they are joined until all are well separated.
        **per_row: The per-row arguments of `fit`. With `labels`, components join the known class whose
            rows they hold.

    Returns:
        A fitted estimator with the same parameters and density. `predict`, `predict_proba`, summaries and
        plots use the merged groups, and `groups_` has the group of each component.

    Examples:
        >>> X = np.r_[np.linspace(0, 1, 200), np.linspace(5, 6, 100)][:, None]
        >>> lt.merge(lt.GaussianMixture(5, random_state=0).fit(X), X).predict([[0], [1], [6]])
        array([0, 0, 1])
    """
    fit = merging.merge(fit_of(fitted), X, arguments_of(fitted, X, y, per_row), n_groups)
    merged: Fitted = clone(fitted)
    set_fit(merged, fit)
    return merged


def exemplars(
    fitted: Estimator | Pipeline,
    X: TableLike,
    y: RowValues | None = None,
    *,
    n: int = 5,
    **per_row: CellValues | None,
) -> Array:
    """Find each group's most typical rows: those of highest density, or nearest to a k-means centre.

    Args:
        fitted: A fitted estimator with groups.
        X: The rows to choose from. Those with fewer empty cells come first.
        y: The target, for a model that has one.
        n: How many rows to return for each group.
        **per_row: The per-row arguments of `fit`, such as `sequences`.

    Returns:
        (k, n) row numbers, the most typical first. They end in -1 where a group has fewer rows.

    Examples:
        >>> X = [[0.0], [1.0], [3.0], [9.0]]
        >>> lt.exemplars(lt.KMeans(2).fit(X), X, n=2).tolist()
        [[1, 0], [3, -1]]
    """
    check_count("n", n)
    fitted, X = last_step(fitted), rows_of(fitted, X)
    fit = fit_of(fitted)
    check_has_groups(fit)
    typicalities = prediction.for_each_row(
        fit, X, arguments_of(fitted, X, y, per_row), typicality, float, 3
    )
    return most_typical(np.asarray(to_host(typicalities)), fit.k, n)


def threshold(
    fitted: Estimator | Pipeline,
    X: TableLike,
    y: RowValues | None = None,
    *,
    rate: float = 0.01,
    **per_row: CellValues | None,
) -> float:
    """The value of `anomaly_scores` below which a given share of new rows falls.

    Args:
        fitted: Any fitted estimator.
        X: The training rows, which are then scored by fits that left them out; or other rows with
            no anomalies.
        y: The target, for a model that has one.
        rate: The share of new rows that should fall below the threshold.
        **per_row: The per-row arguments of `fit`, such as `sample_weight`.

    Returns:
        The threshold.

    Examples:
        >>> seen, new = np.random.default_rng(0).normal(size=(2, 1000, 3))
        >>> model = lt.GaussianMixture().fit(seen)
        >>> print((lt.anomaly_scores(model, new) < lt.threshold(model, seen, rate=0.1)).mean().round(1))
        0.1
    """
    fitted, X = last_step(fitted), rows_of(fitted, X)
    return anomalies.threshold(fit_of(fitted), X, arguments_of(fitted, X, y, per_row), rate)


def anomaly_scores(
    fitted: Estimator | Pipeline,
    X: TableLike,
    y: RowValues | None = None,
    **per_row: CellValues | None,
) -> Floats:
    """Score how usual each row is, so that rows compare with each other and with `threshold`.

    Unlike `score_samples`, it scores a row with empty cells as a full row that is as unusual, and it
    judges amounts by their logarithms.

    Args:
        fitted: Any fitted estimator or `Pipeline`.
        X: The rows to score.
        y: The target, for a model that has one.
        **per_row: The per-row arguments of `fit`, such as `sequences`.

    Returns:
        A score for each row. The lowest are the most unusual. A row with no cell has NaN.

    Examples:
        >>> model = lt.GaussianMixture().fit(np.random.default_rng(0).normal(0, 100, (500, 3)))
        >>> lt.anomaly_scores(model, [[0, 0, 0], [np.nan, 400, 0], [np.nan, 100, 0]]).argsort()
        array([1, 2, 0])
    """
    fitted, X = last_step(fitted), rows_of(fitted, X)
    arguments = arguments_of(fitted, X, y, per_row)
    return prediction.for_each_row(
        fit_of(fitted), X, arguments, anomalies.comparable_scores, float, is_batched=False
    )
