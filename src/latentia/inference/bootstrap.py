"""`likelihood_ratio_test`: is another component more than chance?

The usual chi-squared theory fails here, because the smaller model lies on the larger one's
boundary. So the statistic's distribution is simulated (McLachlan, 1987).
"""

import dataclasses
import math
import warnings
from typing import Any

import joblib
import numpy as np
from sklearn.base import clone

from latentia.data import batch as batches
from latentia.data.batch import Batch
from latentia.data.inputs import informative, without_weightless
from latentia.data.types import Array
from latentia.engine.api import Seed, generator
from latentia.engine.executor import Executor
from latentia.engine.model import Abilities
from latentia.engine.pool import Pool, count_threads
from latentia.engine.result import Status, check_count
from latentia.engine.search import Search
from latentia.estimators import progress
from latentia.estimators.dataset import Dataset
from latentia.estimators.likelihood import LikelihoodEstimator
from latentia.models.components import ComponentModel

_STARTS = 3, 10  # the fewest and the most for a replicate, besides those from the smaller fit
_MAX_CELLS = 10**8  # of a simulated table
_TOGETHER = 4  # replicates in one task


@dataclasses.dataclass(frozen=True)
class RatioTest:
    """The outcome of `likelihood_ratio_test`.

    Attributes:
        statistic: Twice the gain in log-likelihood.
        p_value: (b + 1) / (B + 1), where b of the B replicates gained at least as much.
        replicates: Their statistics. One that could not be fitted is NaN, and counts in b.
    """

    statistic: float
    p_value: float
    replicates: Array = dataclasses.field(repr=False)


def likelihood_ratio_test(
    smaller: Any,
    larger: Any,
    X: Any,
    y: Any = None,
    *,
    n_bootstrap: int = 199,
    random_state: Seed = None,
    **fit_params: Any,
) -> RatioTest:
    """Test a model against a larger one, by the parametric bootstrap.

    Tables are simulated from `smaller` with the holes, covariates and sequence lengths of X, and
    both models are fitted to each. They run in `larger.n_jobs` processes, with a progress bar if
    either model is verbose.

    Args:
        smaller: An estimator with a likelihood; it is fitted here unless it is already.
        larger: The same with more parameters, usually one more component.
        X: The table.
        y: The target, for a model that has one.
        n_bootstrap: How many tables to simulate.
        random_state: The seed of the simulation.
        **fit_params: Whatever else the fits take for each row, such as `lengths`.
    """
    check_count("n_bootstrap", n_bootstrap)
    if not isinstance(smaller, LikelihoodEstimator) or type(smaller) is not type(larger):
        raise ValueError("the two models must be estimators of one kind, with a likelihood")
    if fit_params.keys() & {"labels", "start"} or smaller.fixed or larger.fixed:
        raise ValueError("the bootstrap cannot keep known labels, starts or fixed parameters")
    pair = [
        m if hasattr(m, "status_") else clone(m).fit(X, y, **fit_params) for m in (smaller, larger)
    ]
    if pair[0]._schema != pair[1]._schema or pair[0].n_parameters_ >= pair[1].n_parameters_:
        raise ValueError("the larger model must have the same columns, and more parameters")
    rows = pair[0]._rows(X, y, **fit_params)
    statistic = 2 * (pair[1]._totals(rows)[0] - pair[0]._totals(rows)[0])
    like, seeds = _copied_out(rows), generator(random_state).spawn(n_bootstrap)
    tasks = [
        joblib.delayed(_replicates)(pair, like, seeds[i : i + _TOGETHER])
        for i in range(0, n_bootstrap, _TOGETHER)
    ]
    found: list[float] = []
    with progress.bar(smaller.verbose or larger.verbose, "Bootstrap", n_bootstrap) as show:
        for part in joblib.Parallel(
            min(count_threads(larger.n_jobs), len(tasks)), return_as="generator"
        )(tasks):
            found += part
            show(f"{len(found)} of {n_bootstrap}", len(found))
    replicates = np.array(found)
    if failed := int(np.isnan(replicates).sum()):
        warnings.warn(
            f"{failed} of {n_bootstrap} replicates had no sound fit, and count against the larger model",
            stacklevel=2,
        )
    return RatioTest(
        statistic, (int((~(replicates < statistic)).sum()) + 1) / (n_bootstrap + 1), replicates
    )


def _copied_out(rows: Batch) -> Batch:
    """A row of weight 3 stands for three rows, and each must be drawn on its own."""
    rows = without_weightless(rows)
    if (rows.weights != np.rint(rows.weights)).any():
        raise ValueError("the bootstrap needs weights that are whole numbers: counts of rows")
    if (cells := rows.weights.sum() * rows.X.shape[1]) > _MAX_CELLS:
        raise ValueError(
            f"a simulated table would have {cells:,.0f} cells, and the limit is {_MAX_CELLS:,}"
        )
    owner = np.arange(len(rows)) if rows.heads is None else np.cumsum(rows.heads) - 1
    order = np.arange(len(rows)).repeat(rows.weights.astype(np.intp))
    copy = np.arange(len(order)) - np.searchsorted(order, order)
    order = order[np.lexsort((order, copy, owner[order]))]
    return batches.reweighted(rows[order], np.ones(len(order)))


def _replicates(pair: list[Any], like: Batch, seeds: list[np.random.Generator]) -> list[float]:
    (model, params), found = pair[0]._fitted(), []
    for rng in seeds:
        rows = model.emit(params, like, model.draw_components(params, like, rng), rng)
        data = Dataset(None, pair[0]._schema, rows, informative(rows), float(len(rows)))
        try:
            found.append(
                _statistic([clone(m).set_params(warm_start=False) for m in pair], data, rng)
            )
        except ValueError:
            found.append(math.nan)
    return found


def _statistic(pair: list[Any], data: Dataset, rng: np.random.Generator) -> float:
    """Each model gets a short search. The larger also starts from the smaller's fit, split."""
    results, lender = [], None
    with Pool(1) as pool:
        for estimator in pair:
            model = estimator._checked_problem(data, None, pool).model
            abilities = Abilities(model)
            starts = [min(count, abilities.effort.max_starts) for count in _STARTS]
            abilities.effort = abilities.effort._replace(
                min_starts=starts[0], max_starts=starts[1], agreeing=3, min_moves=2
            )
            executor = Executor(estimator._training_rows(data, pool), pool, abilities.cost)
            search = Search(abilities, executor, estimator._settings(), rng)
            if isinstance(model, ComponentModel) and lender:
                q = lender[0].posterior(lender[1], search.sample)[0][: lender[0].k]
                search.offer(model.borrowed_starts(search.sample, q, _STARTS[0]))
            search.explore(most_moves=2)
            results.append(search.finish())
            lender = model, results[-1].params
    if any(result.status is Status.DEGENERATE for result in results):
        return math.nan
    return max(0.0, 2 * (results[1].objective - results[0].objective))
