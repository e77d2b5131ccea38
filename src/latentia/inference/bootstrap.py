"""The bootstrap likelihood-ratio test: is another component more than chance?

The usual chi-squared theory fails here, because the smaller model lies on the larger one's
boundary. So the statistic's distribution is simulated (McLachlan, 1987).

A longer search finds larger gains, even in noise. The replicates get a short one, so they are
compared with what that same search gains on the real table, and not with the user's own fits.
"""

import dataclasses
import math
from collections.abc import Iterator, Sequence

import numpy as np

from latentia.data import batch as batches
from latentia.data.batch import Batch
from latentia.data.empty_rows import without_empty_rows
from latentia.data.partitioned.row_sets import Rows, head, weight_of
from latentia.data.row_arguments import CENSORED, SURVEY_WEIGHTS, Arguments
from latentia.data.types import Array, Params, UserTable
from latentia.engine.abilities import has
from latentia.engine.result import Status, check_count
from latentia.engine.search import Search
from latentia.engine.seeds import Seed, generator
from latentia.engine.thread_pool import Pool, count_threads
from latentia.fitting import prediction, progress, solving
from latentia.fitting.column_families import PREDICTOR
from latentia.fitting.dataset import Dataset
from latentia.fitting.definition import Definition, Problem
from latentia.fitting.fit import Fit, Notice
from latentia.fitting.reading import counted_rows
from latentia.models.abilities import AcceptsWarmStarts, HasPosterior, Simulates, require

_STARTS = 2, 4  # the fewest and the most starts in a short search, besides its warm starts
_WARM_STARTS = 3  # warm starts that the larger model makes from the smaller one's fit
_AGREEING = 3  # a short search stops starting once the best optimum leads by this many starts
_FAILED_MOVES = 2  # a short search stops trying moves after this many failures in a row
_LEVEL = 0.05  # the usual level; users are told if the search's depth decides a test at it
_MAX_CELLS = 10**8  # in one simulated table
_REPLICATES_PER_TASK = 4  # replicates in one task


@dataclasses.dataclass(frozen=True)
class RatioTest:
    """The outcome of `likelihood_ratio_test`.

    Attributes:
        statistic: Twice the gain in log-likelihood from the smaller fit to the larger.
        p_value: (b + 1) / (B + 1), where b of the B replicates are at least `matched`.
        matched: The table's statistic by the short search that the replicates had.
        replicates: The statistic of each replicate. One that could not be fitted is NaN, and counts in b.
    """

    statistic: float
    p_value: float
    matched: float = dataclasses.field(repr=False)
    replicates: Array = dataclasses.field(repr=False)


def ratio_test(
    models: Sequence[Definition | Fit],
    X: UserTable,
    arguments: Arguments,
    n_bootstrap: int,
    seed: Seed,
) -> RatioTest:
    """Test the smaller of two `models` against the larger.

    A model given as a definition is fitted first.
    """
    check_count("n_bootstrap", n_bootstrap)
    first, second = (model.definition if isinstance(model, Fit) else model for model in models)
    if not first.has_likelihood or first.name != second.name:
        raise ValueError("the two models must be estimators of one kind, with a likelihood")
    check_testable([first, second], arguments)
    rng = generator(seed)
    seeds = rng.spawn(n_bootstrap)
    pair = [m if isinstance(m, Fit) else _fitted(m, X, arguments, rng) for m in models]
    _check_pair(*pair)
    rows = counted_rows(pair[0], X, arguments)
    totals = [prediction.objective(fit, rows) for fit in pair]
    for fit, total in zip(pair, totals, strict=True):
        prediction.check_same_rows(fit, total)
    statistic = 2 * (totals[1] - totals[0])
    template = _repeat_by_weight(rows)
    matched = _statistic(pair, template, rng)
    matched = statistic if math.isnan(matched) else matched
    replicates = _simulate(pair, template, seeds)
    return RatioTest(statistic, _p_value(matched, replicates), matched, replicates)


def check_testable(definitions: Sequence[Definition], arguments: Arguments) -> None:
    """Raise a ValueError if the bootstrap cannot reproduce how these models are fitted."""
    if arguments.get("labels") is not None or arguments.get("start") is not None:
        raise ValueError("the bootstrap cannot keep known labels or a start")
    if arguments.get(SURVEY_WEIGHTS.name) is not None:
        raise ValueError("the bootstrap cannot simulate a survey's sampling; go by BIC")
    if arguments.get(CENSORED.name) is not None:
        raise ValueError("the bootstrap cannot simulate how cells were censored; go by BIC")
    if any(definition.fixed for definition in definitions):
        raise ValueError("the bootstrap cannot keep fixed parameters")


def _p_value(observed: float, replicates: Array) -> float:
    as_large = len(replicates) - int((replicates < observed).sum())
    return (as_large + 1) / (len(replicates) + 1)


def warnings_about(test: RatioTest) -> Iterator[Notice]:
    """Warnings about failed replicates, and about a test that the depth of the search decided."""
    if failed := int(np.isnan(test.replicates).sum()):
        yield Notice(
            f"{failed} of {len(test.replicates)} replicates had no sound fit, and count against "
            "the larger model"
        )
    if _p_value(test.statistic, test.replicates) <= _LEVEL < test.p_value:
        yield Notice(
            f"the statistic is {test.statistic:.1f}, but the replicates' short search finds only "
            f"{test.matched:.1f} on this table, and the p-value is for that; see whether the "
            "larger fit rests on a few rows"
        )


def _fitted(
    definition: Definition, X: UserTable, arguments: Arguments, rng: np.random.Generator
) -> Fit:
    if definition.random_state is None:
        definition = dataclasses.replace(definition, random_state=int(rng.integers(2**32)))
    return solving.fit_table(definition, X, arguments)


def _check_pair(smaller: Fit, larger: Fit) -> None:
    if smaller.layout.schema != larger.layout.schema or smaller.n_parameters >= larger.n_parameters:
        raise ValueError("the larger model must have the same columns, and more parameters")
    if (
        len({tuple(use == PREDICTOR for use in fit.layout.families) for fit in (smaller, larger)})
        > 1
    ):
        raise ValueError("the two models must have the same covariates")
    for name, fit in (("smaller", smaller), ("larger", larger)):
        if fit.training and fit.training.status is Status.DEGENERATE:
            raise ValueError(f"the {name} fit is degenerate, so its likelihood cannot be tested")
        if fit.layout.zeros:
            raise ValueError(f"the bootstrap cannot keep the zeros that the {name} fit held")


def _repeat_by_weight(rows: Rows) -> Batch:
    """The rows in memory and unweighted, each repeated as often as its weight says.

    A row of weight 3 stands for three rows, and each must be drawn on its own.
    """
    if (cells := weight_of(rows) * head(rows).X.shape[1]) > _MAX_CELLS:
        raise ValueError(
            f"a simulated table would have {cells:,.0f} cells, and the limit is {_MAX_CELLS:,}"
        )
    rows = (
        batches.on_host(rows)
        if isinstance(rows, Batch)
        else batches.concatenate(rows.partitions.run())
    )
    if (rows.weights != np.rint(rows.weights)).any():
        raise ValueError("the bootstrap needs weights that are whole numbers: counts of rows")
    unit = rows.units.index
    order = np.arange(len(rows)).repeat(rows.weights.astype(np.intp))
    copy_number = np.arange(len(order)) - np.searchsorted(order, order)
    order = order[np.lexsort((order, copy_number, unit[order]))]
    return batches.with_arrays(rows[order], weights=None)


def _simulate(pair: list[Fit], template: Batch, seeds: list[np.random.Generator]) -> Array:
    """The statistic of each replicate, computed in parallel.

    Each replicate has a seed of its own, so the number of processes changes nothing.
    """
    import joblib  # slow to import, and seldom needed

    tasks = [
        joblib.delayed(_replicates)(pair, template, seeds[first : first + _REPLICATES_PER_TASK])
        for first in range(0, len(seeds), _REPLICATES_PER_TASK)
    ]
    # The caller may have set a backend that gives all its results at the end.
    can_stream = joblib.parallel.get_active_backend()[0].supports_return_generator
    n_jobs = min(count_threads(pair[1].definition.n_jobs), len(tasks))
    parallel = joblib.Parallel(n_jobs, return_as="generator" if can_stream else "list")
    statistics: list[float] = []
    verbosities = [fit.definition.verbose for fit in pair if fit.definition.verbose != "auto"]
    with progress.bar(max(verbosities, default="auto"), "Bootstrap", len(seeds)) as show:
        for task_statistics in parallel(tasks):
            statistics += task_statistics
            show(f"{len(statistics)} of {len(seeds)}", len(statistics))
    return np.array(statistics)


def _replicates(pair: list[Fit], template: Batch, seeds: list[np.random.Generator]) -> list[float]:
    """For each seed, the statistic of a table that is simulated from the smaller model."""
    model = require(pair[0].model, Simulates)
    params = pair[0].params
    statistics = []
    for rng in seeds:
        rows = model.emit(params, template, model.draw_components(params, template, rng), rng)
        statistics.append(_statistic(pair, rows, rng))
    return statistics


def _statistic(pair: list[Fit], rows: Batch, rng: np.random.Generator) -> float:
    """Twice the larger model's gain in log-likelihood on `rows`, or NaN if either model collapses.

    Each model gets a short search. The smaller also starts from its fit to the real table, and the
    larger from the smaller.
    """
    model: object = pair[0].model
    params = pair[0].params
    k = pair[0].definition.k
    counted = without_empty_rows(rows)
    results = []
    with Pool(1) as pool:
        for fit in pair:
            data = Dataset(fit.layout.schema, fit.layout.families, rows, counted, float(len(rows)))
            try:
                problem = solving.build_problem(fit.definition, data, pool)
                search = _short_search(fit.definition, data, problem, pool, rng)
                _offer_warm_starts(model, params, k, search)
                search.explore(_FAILED_MOVES)
                result = search.finish()
                outcome = solving.check_result(
                    fit.definition, data, problem, result, search.executor
                )
            except ValueError:
                return math.nan
            # A prior bounds the likelihood, and a class that is empty or a copy only gains nothing.
            if result.status is Status.DEGENERATE and not outcome.problem.layout.prior.spreads:
                return math.nan
            results.append(outcome.result)
            model = search.abilities.model
            params = results[-1].params
            k = fit.definition.k
    return max(0.0, 2 * (results[1].log_likelihood - results[0].log_likelihood))


def _offer_warm_starts(source: object, params: Params, k: int, search: Search) -> None:
    """Offer the search warm starts made from the posterior of another fitted model."""
    model = search.abilities.model
    sample = search.sample
    if has(model, AcceptsWarmStarts):
        # A batch caches its cells in one table's units, and the source model may use another's.
        posterior = require(source, HasPosterior).posterior(
            params, batches.with_cells(sample, sample.X)
        )[0]
        search.offer(model.warm_starts(sample, posterior[:k], _WARM_STARTS))


def _short_search(
    definition: Definition, data: Dataset, problem: Problem, pool: Pool, rng: np.random.Generator
) -> Search:
    abilities, executor = solving.make_executor(definition, data, problem, pool)
    fewest, most = (min(count, abilities.effort.max_starts) for count in _STARTS)
    abilities.effort = abilities.effort._replace(
        min_starts=fewest, max_starts=most, agreeing=_AGREEING, min_moves=_FAILED_MOVES
    )
    return Search(abilities, executor, definition.settings(), rng)
