"""Lets the public functions take a scikit-learn pipeline that ends in an estimator."""

import contextlib

from sklearn.pipeline import Pipeline

from latentia.estimators.attributes import fit_of
from latentia.estimators.base import Estimator
from latentia.estimators.types import TableLike
from latentia.fitting.fit import Fit
from latentia.fitting.renaming import renamed


def last_step(fitted: Estimator | Pipeline) -> Estimator:
    estimator: Estimator = last_step(fitted[-1]) if isinstance(fitted, Pipeline) else fitted
    return estimator


def rows_of(fitted: Estimator | Pipeline, X: TableLike) -> TableLike:
    """The table as it reaches the last step."""
    if not isinstance(fitted, Pipeline):
        return X
    return rows_of(fitted[-1], fitted[:-1].transform(X) if len(fitted) > 1 else X)


def named_fit(fitted: Estimator | Pipeline) -> Fit:
    """The last step's fit. If its columns had no names, they get those that the earlier steps give."""
    fit = fit_of(last_step(fitted))
    if isinstance(fitted, Pipeline) and len(fitted) > 1 and not fit.layout.schema.named:
        with contextlib.suppress(AttributeError):  # a step need not name its columns
            return renamed(fit, [str(name) for name in fitted[:-1].get_feature_names_out()])
    return fit
