"""The public functions for a model that the user writes: `em`, and those that use its result."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, Literal

from latentia.data.batch import Batch
from latentia.data.custom_model import as_batch, as_rows
from latentia.data.empty_rows import without_weightless
from latentia.data.partitioned.row_sets import row_weight
from latentia.engine import discrete
from latentia.engine.abilities import Abilities
from latentia.engine.batching import executor_for
from latentia.engine.model import Model, Params
from latentia.engine.result import Result, Settings, Step
from latentia.engine.search import solve
from latentia.engine.seeds import Seed, generator
from latentia.engine.thread_pool import Pool
from latentia.estimators.base import warn
from latentia.estimators.types import Floats, RowValues, TableLike
from latentia.fitting.criteria import criteria as fitted_criteria
from latentia.fitting.solving import convergence_notices
from latentia.inference import custom_model


def em(
    model: Model[Params, Any],
    data: TableLike | Batch,
    *,
    groups: RowValues | None = None,
    start: Params | None = None,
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
        model: Anything with `initialize`, `e_step` and `m_step`.
        data: An array, a sparse matrix, a data frame, a Dask collection or a `scan`; or a
            `Batch` of one with weights. A flat array is one column, and text becomes codes.
        groups: A label for each row, or a column's name. Rows with the same label form a unit,
            and always stay in one batch.
        start: Parameters to start from. No other start is then run.
        n_init: How many starts to run; "auto" searches until they agree.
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
    abilities = Abilities(model)
    settings = Settings(n_init, solver, tol, max_iter, callback)
    with Pool(n_jobs) as pool:
        rows = as_rows(data, groups)
        executor = executor_for(abilities, rows, pool, start, is_online=solver == "online")
        result = solve(abilities, executor, settings, generator(random_state), start)
    warn(convergence_notices(result))
    return replace(
        result, levels=(rows if isinstance(rows, Batch) else rows.head).levels, model=model
    )


def rows_for(result: Result[Any], X: TableLike, groups: RowValues | None) -> Batch:
    """Convert a table to a batch with the level codes of the fit, without its rows of weight 0."""
    return without_weightless(as_batch(X, groups, result.levels))


def posterior(result: Result[Any], X: TableLike) -> Floats:
    """The probabilities of the hidden values, for the result of `em` on a `DiscreteModel`.

    Args:
        result: The result of `em`.
        X: A table in memory. Text gets the codes that it had in the fit.

    Returns:
        (n, k) probabilities.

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
    if not isinstance(getattr(result, "model", None), discrete.DiscreteModel):
        raise TypeError(
            "posterior takes the result of em on a DiscreteModel; an estimator has predict_proba"
        )
    return discrete.posterior(result.model, result.params, as_batch(X, levels=result.levels))


def criteria(
    result: Result[Any], X: TableLike, *, groups: RowValues | None = None
) -> dict[str, float]:
    """The information criteria of the result of `em`.

    The free parameters are counted by how the M-step responds to reweighted rows, unless the model has an
    attribute `n_parameters`. With `groups`, the sample size is the number of units.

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
    n_parameters = custom_model.count_parameters(result.model, result.params, rows)
    one_row_weight = row_weight(rows)
    log_likelihood = float(result.model.e_step(result.params, rows)[1])
    weight = float(rows.units.first(rows.weights).sum())
    values = fitted_criteria(log_likelihood, n_parameters, weight, one_row_weight)
    return {"log_likelihood": log_likelihood, "n_parameters": n_parameters} | {
        key: values[key] for key in values if key != "icl"
    }
