"""`likelihood_ratio_test`: is another component more than chance?

The usual chi-squared theory fails here, because the smaller model lies on the larger one's
boundary. So the statistic's distribution is simulated (McLachlan, 1987).
"""

import copy
import dataclasses
import math
import warnings
from typing import Any

import joblib
import numpy as np
from sklearn.base import clone

from latentia.data import batch as batches
from latentia.data.batch import Batch
from latentia.data.inputs import informative
from latentia.data.spread import Rows, head, weight_of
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
_AGREEING = 3  # more starts for the best optimum than against it end a replicate's search
_MOVES = 2  # that fail in a row end it too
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
        random_state: The seed of the simulation, and of a fit here that has none of its own.
        **fit_params: Whatever else the fits take for each row, such as `lengths`.
    """
    check_count("n_bootstrap", n_bootstrap)
    if not isinstance(smaller, LikelihoodEstimator) or type(smaller) is not type(larger):
        raise ValueError("the two models must be estimators of one kind, with a likelihood")
    if fit_params.get("labels") is not None or fit_params.pop("start", None) is not None:
        raise ValueError("the bootstrap cannot keep known labels or a start")
    if smaller._held or larger._held:
        raise ValueError("the bootstrap cannot keep fixed parameters")
    rng = generator(random_state)
    seeds = rng.spawn(n_bootstrap)
    pair = [_as_fitted(estimator, X, y, fit_params, rng) for estimator in (smaller, larger)]
    _check_pair(*pair)
    rows = pair[0]._all_rows(X, y, **fit_params)
    totals = [fitted._totals(rows)[0] for fitted in pair]
    for fitted, total in zip(pair, totals, strict=True):
        fitted._check_same_rows(total)
    statistic = 2 * (totals[1] - totals[0])
    replicates = _simulate(pair, _copied_out(rows), seeds)
    if failed := int(np.isnan(replicates).sum()):
        warnings.warn(
            f"{failed} of {n_bootstrap} replicates had no sound fit, and count against the larger model",
            stacklevel=2,
        )
    as_large = n_bootstrap - int((replicates < statistic).sum())
    return RatioTest(statistic, (as_large + 1) / (n_bootstrap + 1), replicates)


def _as_fitted(
    estimator: Any, X: Any, y: Any, fit_params: dict[str, Any], rng: np.random.Generator
) -> Any:
    """A fitted copy, from which later fits take no start."""
    if hasattr(estimator, "status_"):
        return copy.copy(estimator).set_params(warm_start=False)
    twin = clone(estimator).set_params(warm_start=False)
    if twin.random_state is None:
        twin.random_state = int(rng.integers(2**32))
    return twin.fit(X, y, **fit_params)


def _check_pair(smaller: Any, larger: Any) -> None:
    if smaller._schema != larger._schema or smaller.n_parameters_ >= larger.n_parameters_:
        raise ValueError("the larger model must have the same columns, and more parameters")
    for name, fitted in (("smaller", smaller), ("larger", larger)):
        if fitted.status_ is Status.DEGENERATE:
            raise ValueError(f"the {name} fit is degenerate, so its likelihood cannot be tested")
        if fitted._fitted()[0].n_parameters != fitted.n_parameters_:
            raise ValueError(f"the bootstrap cannot keep the zeros that the {name} fit held")


def _copied_out(rows: Rows) -> Batch:
    """In memory. A row of weight 3 stands for three rows, and each must be drawn on its own."""
    if (cells := weight_of(rows) * head(rows).X.shape[1]) > _MAX_CELLS:
        raise ValueError(
            f"a simulated table would have {cells:,.0f} cells, and the limit is {_MAX_CELLS:,}"
        )
    rows = (
        batches.on_host(rows) if isinstance(rows, Batch) else batches.concatenate(rows.parts.run())
    )
    if (rows.weights != np.rint(rows.weights)).any():
        raise ValueError("the bootstrap needs weights that are whole numbers: counts of rows")
    sequence = np.arange(len(rows)) if rows.heads is None else np.cumsum(rows.heads) - 1
    order = np.arange(len(rows)).repeat(rows.weights.astype(np.intp))
    turn = np.arange(len(order)) - np.searchsorted(order, order)  # which copy of its row each is
    order = order[np.lexsort((order, turn, sequence[order]))]
    return batches.reweighted(rows[order], np.ones(len(order)))


def _simulate(pair: list[Any], like: Batch, seeds: list[np.random.Generator]) -> Array:
    """Each replicate has a seed of its own, so the number of processes changes nothing."""
    tasks = [
        joblib.delayed(_replicates)(pair, like, seeds[first : first + _TOGETHER])
        for first in range(0, len(seeds), _TOGETHER)
    ]
    parallel = joblib.Parallel(
        min(count_threads(pair[1].n_jobs), len(tasks)), return_as="generator"
    )
    found: list[float] = []
    with progress.bar(pair[0].verbose or pair[1].verbose, "Bootstrap", len(seeds)) as show:
        for part in parallel(tasks):
            found += part
            show(f"{len(found)} of {len(seeds)}", len(found))
    return np.array(found)


def _replicates(pair: list[Any], like: Batch, seeds: list[np.random.Generator]) -> list[float]:
    model, params = pair[0]._fitted()
    found = []
    for rng in seeds:
        rows = model.emit(params, like, model.draw_components(params, like, rng), rng)
        data = Dataset(None, pair[0]._schema, rows, informative(rows), float(len(rows)))
        try:
            found.append(_statistic(pair, data, rng))
        except ValueError:
            found.append(math.nan)
    return found


def _statistic(pair: list[Any], data: Dataset, rng: np.random.Generator) -> float:
    """Each model gets a short search. The larger also starts from the smaller's fit, split."""
    with Pool(1) as pool:
        searches = [_short_search(estimator, data, pool, rng) for estimator in pair]
        small, large = (search.abilities.model for search in searches)
        searches[0].explore(_MOVES)
        null = searches[0].finish()
        if isinstance(small, ComponentModel) and isinstance(large, ComponentModel):
            sample = searches[1].sample
            q = small.posterior(null.params, sample)[0][: small.k]
            searches[1].offer(large.borrowed_starts(sample, q, _STARTS[0]))
        searches[1].explore(_MOVES)
        other = searches[1].finish()
    if Status.DEGENERATE in (null.status, other.status):
        return math.nan
    return max(0.0, 2 * (other.objective - null.objective))


def _short_search(estimator: Any, data: Dataset, pool: Pool, rng: np.random.Generator) -> Search:
    abilities = Abilities(estimator._checked_problem(data, None, pool).model)
    fewest, most = (min(count, abilities.effort.max_starts) for count in _STARTS)
    abilities.effort = abilities.effort._replace(
        min_starts=fewest, max_starts=most, agreeing=_AGREEING, min_moves=_MOVES
    )
    executor = Executor(estimator._training_rows(data, pool), pool, abilities.cost)
    return Search(abilities, executor, estimator._settings(), rng)
