"""The public functions for a model that the user writes: `em`, and those that use its result."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, Literal

import numpy as np

from latentia.data.batch import Batch
from latentia.data.custom_model import as_batch, as_rows
from latentia.data.empty_rows import without_weightless
from latentia.data.partitioned.row_sets import Rows, row_weight
from latentia.engine import discrete, model_checks
from latentia.engine.abilities import Abilities
from latentia.engine.batching import executor_for
from latentia.engine.executor import Executor
from latentia.engine.model import Model, Params
from latentia.engine.result import Result, Settings, Step
from latentia.engine.search import solve
from latentia.engine.seeds import Seed, generator
from latentia.engine.thread_pool import Pool
from latentia.estimators.base import warn
from latentia.estimators.types import Floats, RowValues, TableLike
from latentia.fitting import joint_model
from latentia.fitting.criteria import SampleSize
from latentia.fitting.criteria import criteria as fitted_criteria
from latentia.fitting.fit import Notice
from latentia.fitting.solving import convergence_notices
from latentia.inference import custom_model
from latentia.inference.joint_model import identification_notices
from latentia.models.joint.declaration import JointModel
from latentia.models.joint.parameters import Fixed

_COLLAPSED = (
    "the fit is degenerate: a class has closed in on a few equal values, where the likelihood has no "
    "maximum. Use fewer classes, share the spread between them, or give the model a log_prior"
)


def em(
    model: Model[Params, Any] | JointModel,
    data: TableLike | Batch,
    *,
    groups: RowValues | None = None,
    start: Params | None = None,
    fixed: Fixed | None = None,
    n_init: int | Literal["auto"] = 1,
    solver: str = "auto",
    tol: float | Literal["auto"] = "auto",
    max_iter: int = 1000,
    random_state: Seed = None,
    n_jobs: int | None = None,
    callback: Callable[[Step], object] | None = None,
) -> Result[Params]:
    """Fit a model by expectation-maximization.

    Args:
        model: A `JointModel`, or anything with `initialize`, `e_step` and `m_step`.
        data: An array, a sparse matrix, a data frame, a Dask collection or a `scan`; or a
            `Batch` of one with weights. A flat array is one column, and text becomes codes.
        groups: A label for each row, or a column's name. Rows with the same label form a unit,
            and always stay in one batch.
        start: Parameters to start from. No other start is then run. For a `JointModel`, it is a
            dict of some or all of them, and the model's own start gives the rest.
        fixed: For a `JointModel`, a dict of values to hold, in which NaN marks a free entry; or the
            names of parameters that keep their starting values.
        n_init: How many starts to run; "auto" searches until they agree. A `JointModel` with
            a random start is always searched, and this is then the least number of starts.
        solver: "plain", "squarem", "online", or "auto" for SQUAREM wherever it is safe.
        tol: "auto" stops when about 0.001 of log-likelihood is left to gain. A number is the
            smallest gain per row in one step, and 0 runs exactly `max_iter` steps.
        max_iter: The maximum number of steps for one start.
        random_state: The seed of the starts.
        n_jobs: The number of threads. The result does not depend on it.
        callback: Called after each step with its `params`, `objective` and `n_iter`. With
            several starts, calls may come from several threads.

    Returns:
        The parameters, their objective, and how the fit went.

    Raises:
        ValueError: If the table has to be split into batches, and their statistics do not add.
        ObjectiveDecreased: If a step lowers the objective by more than rounding.

    Examples:
        >>> class Mean:  # of a normal, where missing cells are the hidden variable
        ...     def initialize(self, sample, rng):
        ...         return 0.0
        ...     def e_step(self, mean, batch):
        ...         x, w = np.nan_to_num(batch.X[:, 0], nan=mean), batch.weights
        ...         return (w @ x, w.sum()), -w @ (x - mean) ** 2 / 2
        ...     def m_step(self, mean, stats):
        ...         return stats[0] / stats[1]
        >>> print(round(lt.em(Mean(), [[1.0], [3.0], [np.nan]]).params, 1))
        2.0
    """
    if fixed is not None and not isinstance(model, JointModel):
        raise ValueError(
            "fixed needs a JointModel; any other model holds its parameters in its m_step"
        )

    settings = Settings(n_init, solver, tol, max_iter, callback)
    rng = generator(random_state)
    with Pool(n_jobs) as pool:
        rows = as_rows(data, groups)
        if isinstance(model, JointModel):
            result, notices = _fit_joint(model, rows, pool, settings, rng, start=start, fixed=fixed)
        else:
            abilities = Abilities(model)
            executor = executor_for(abilities, rows, pool, start, is_online=solver == "online")
            result = solve(abilities, executor, settings, rng, start)
            notices = list(convergence_notices(result))
    warn(notices)
    first = rows if isinstance(rows, Batch) else rows.head
    return replace(result, levels=first.levels, model=model, has_groups=not first.units.are_rows)


def _fit_joint(
    model: JointModel,
    rows: Rows,
    pool: Pool,
    settings: Settings,
    rng: np.random.Generator,
    **given: Any,
) -> tuple[Result[Any], list[Notice]]:
    result, steps, state = joint_model.fit(model, rows, pool, settings, rng, **given)
    executor = Executor(rows, pool, steps.engine_hints.cost)
    return result, [
        *convergence_notices(result, _COLLAPSED),
        *joint_model.accuracy_notices(result, steps, state, rows),
        *identification_notices(result, steps, state, executor),
    ]


def rows_for(
    result: Result[Any], X: TableLike, groups: RowValues | None, sites: RowValues | None = None
) -> Any:
    """Read a table with the level codes of the fit, and without its rows of weight 0.

    Only for a `JointModel` may it be partitioned, or have sites.
    """
    if isinstance(result.model, JointModel):
        return as_rows(X, _checked_groups(result, X, groups), result.levels, sites=sites)
    return without_weightless(as_batch(X, groups, result.levels))


def _checked_groups(
    result: Result[Any], X: TableLike, groups: RowValues | None
) -> RowValues | None:
    """Refuse to take rows one by one, if a `JointModel` was fitted to groups of them."""
    if (
        result.has_groups
        and groups is None
        and getattr(X, "heads", None) is None
        and isinstance(result.model, JointModel)
    ):
        raise ValueError(
            "the model was fitted with groups=, so pass the group of each row here too"
        )
    return groups


def posterior(result: Result[Any], X: TableLike, *, groups: RowValues | None = None) -> Floats:
    """The posterior of the hidden variable, for the result of `em` on a `JointModel` or a `DiscreteModel`.

    Args:
        result: The result of `em`.
        X: A table in memory. Text gets the codes that it had in the fit.
        groups: The unit of each row, as for `em`. The rows of a unit get the same answer.

    Returns:
        (n, k) probabilities; or for `Normal(q)`, the (n, q) posterior means.

    Examples:
        >>> class Coins(lt.DiscreteModel):
        ...     initialize = lambda self, sample, rng: np.array([0.3, 0.6])
        ...     log_joint = lambda self, p, X: X * np.log(p) + (10 - X) * np.log(1 - p)
        ...     statistics = lambda self, X, q: (X[:, 0] @ q, 10 * q.sum(axis=0))
        ...     m_step = lambda self, p, stats: stats[0] / stats[1]
        >>> lt.posterior(lt.em(Coins(), [1, 2, 8, 9]), [1, 5]).round(2)
        array([[1. , 0. ],
               [0.5, 0.5]])
    """
    model = getattr(result, "model", None)
    if not isinstance(model, discrete.DiscreteModel | JointModel):
        raise TypeError(
            "posterior takes the result of em on a DiscreteModel or a JointModel; "
            "an estimator has predict_proba"
        )
    rows = as_batch(X, _checked_groups(result, X, groups), result.levels)
    if isinstance(model, JointModel):
        return joint_model.posterior(result, rows)
    return discrete.posterior(model, result.params, rows)


def criteria(
    result: Result[Any], X: TableLike, *, groups: RowValues | None = None
) -> dict[str, float]:
    """The information criteria of the result of `em`.

    For a model with its own steps, the free parameters are counted by how the M-step responds to
    reweighted rows, unless it has an attribute `n_parameters`. With `groups`, the sample size is the
    number of units.

    Args:
        result: The result of `em`.
        X: The table that it was fitted on, in memory.
        groups: The unit of each row, as for `em`.

    Returns:
        "log_likelihood", "n_parameters", "aic", "bic", "sabic" and "caic".

    Examples:
        >>> class Mean:
        ...     initialize = lambda self, sample, rng: 0.0
        ...     def e_step(self, mean, batch):
        ...         x, w = batch.X[:, 0], batch.weights
        ...         return (w @ x, w.sum()), -w @ (x - mean) ** 2 / 2
        ...     m_step = lambda self, mean, stats: stats[0] / stats[1]
        >>> found = lt.criteria(lt.em(Mean(), [1.0, 3.0]), [1.0, 3.0])
        >>> found["n_parameters"], found["aic"]
        (1, 4.0)
    """
    if not isinstance(result, Result):
        raise TypeError("criteria takes the result of em; an estimator has bic and aic")
    rows = rows_for(result, X, groups)
    if isinstance(result.model, JointModel):
        n_parameters = joint_model.parameters_of(result).size
        log_likelihood, weight = joint_model.totals(result, rows)
    else:
        n_parameters = custom_model.count_parameters(result.model, result.params, rows)
        log_likelihood = float(result.model.e_step(result.params, rows)[1])
        weight = float(rows.units.first(rows.weights).sum())
    values = fitted_criteria(
        log_likelihood, n_parameters, SampleSize(weight / row_weight(rows), row_weight(rows))
    )
    return {"log_likelihood": log_likelihood, "n_parameters": n_parameters} | {
        key: values[key] for key in values if key != "icl"
    }


def check_model(
    model: Model[Any, Any] | JointModel, data: TableLike | Batch, *, groups: RowValues | None = None
) -> None:
    """Raise `AssertionError` unless statistics add, weights equal copies and the objective rises.

    It warns of parameters that never change, and of a method whose name is nearly an optional one's.
    A `JointModel` is fitted, and any error or warning of that fit is raised.

    Args:
        model: A `JointModel`, or anything with `initialize`, `e_step` and `m_step`.
        data: A table or a `Batch`, as for `em`.
        groups: As for `em`.

    Examples:
        >>> class Mean:
        ...     def initialize(self, sample, rng):
        ...         return 0.0
        ...     def e_step(self, mean, batch):  # which forgets the weights
        ...         return (batch.X.sum(), len(batch)), -((batch.X - mean) ** 2).sum()
        ...     def m_step(self, mean, stats):
        ...         return stats[0] / stats[1]
        >>> lt.check_model(Mean(), [[1.0], [2.0], [4.0]])
        Traceback (most recent call last):
        AssertionError: a weight does not count as that many copies...
    """
    model_checks.warn_of_misspelt_methods(model)
    if not isinstance(model, JointModel):
        model_checks.check_steps(model, data, groups=groups)
        return
    rng = np.random.default_rng(0)
    rows = as_rows(data, groups)
    try:
        with Pool() as pool:
            notices = _fit_joint(model, rows, pool, Settings("auto"), rng)[1]
    except ValueError as error:
        raise AssertionError(str(error)) from error
    if notices:
        raise AssertionError("; ".join(message for message, _ in notices))
