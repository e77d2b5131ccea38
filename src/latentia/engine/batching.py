"""The size of the batches for a user's model, and the check that its statistics add across them."""

import math
from typing import Any

import numpy as np
import scipy

from latentia.data import batch as batches
from latentia.data import sampling
from latentia.data.batch import Batch
from latentia.data.partitioned import row_sets
from latentia.data.partitioned.row_sets import Rows
from latentia.engine import trees
from latentia.engine.abilities import Abilities
from latentia.engine.executor import Executor
from latentia.engine.model import Cost, Model
from latentia.engine.search import starting_rows
from latentia.engine.thread_pool import Pool

_ROW_CYCLES, _CELL_CYCLES = 150.0, 30.0  # cycles, about what a dozen NumPy operations take
_BATCH_CYCLES, _PARAMETER_CYCLES = 4e5, 20.0  # cycles for a batch, and for each parameter
_NEIGHBOURS = 64  # successive rows that are always among those checked
# This times the square root of the rows is checked. If units are pairs, some 30 whole ones are drawn.
_CHECKED_ROWS_FACTOR = 8
_ROWS_OF_ALL_STARTS = 2**20  # a search's required starts, times the rows, stay within this
_MIN_STARTS = 4  # required even where they pass that limit
CANNOT_BATCH_ADVICE = (
    "so the table cannot be cut into batches. If rows share a hidden variable, pass groups=; one "
    "group for all keeps the table whole. If parameters belong to rows, index them by batch.rows. "
    "Otherwise return sums over the rows, in shapes that do not depend on them"
)


def estimated_cost(rows: Rows, params: Any = None) -> Cost:
    """The estimated cost of a user's E-step, taking its statistics to be as large as the parameters."""
    X = rows.X if isinstance(rows, Batch) else rows.head.X
    cells = (X.nnz if scipy.sparse.issparse(X) else X.size) / X.shape[0]
    size = sum(getattr(leaf, "size", 1) for leaf in trees.leaves(params))
    return Cost(_ROW_CYCLES + _CELL_CYCLES * cells, _BATCH_CYCLES + _PARAMETER_CYCLES * size)


def rows_to_check(rows: Rows, rng: np.random.Generator) -> Batch:
    """A small sample that includes neighbouring rows, and most likely several rows of one unit."""
    size = int(_CHECKED_ROWS_FACTOR * math.sqrt(len(rows))) + _NEIGHBOURS
    if not isinstance(rows, Batch) or not rows.units.are_rows:
        drawn = row_sets.sample(rows, size, rng)
        if not drawn.units.are_rows or isinstance(rows, Batch):
            return drawn
        return batches.concatenate([rows.head, drawn[drawn.rows > rows.head.rows[-1]]])
    first = np.arange(min(_NEIGHBOURS, len(rows)))
    return rows[np.union1d(first, sampling.choose(len(rows), size, rng))]


def run_e_step(model: Model[Any, Any], params: Any, rows: Batch) -> Any:
    return model.e_step(params, batches.with_new_scratch(rows))


def additivity_fault(model: Model[Any, Any], params: Any, rows: Batch, rtol: float) -> str:
    """A description of how the E-steps of two subsets fail to add up to that of all the rows, or "".

    The subsets are unequal and interleaved.
    """
    units = rows.units.index
    if not units[-1]:
        return ""
    parts = [run_e_step(model, params, rows[mask]) for mask in (units % 3 == 1, units % 3 != 1)]
    return describe_mismatch(run_e_step(model, params, rows), parts, rtol)


def describe_mismatch(whole: Any, parts: list[Any], rtol: float) -> str:
    """A description of how the `parts` fail to add up to the `whole`, or "" if they do add up.

    Each is the (statistics, objective) of an E-step.
    """
    if not all(isinstance(result, tuple | list) and len(result) == 2 for result in (whole, *parts)):
        raise TypeError("e_step must return a pair: the statistics, and the log-likelihood")
    try:
        aligned = [
            trees.map_leaves(lambda *leaves, i=i: leaves[i], whole, *parts)
            for i in range(len(parts) + 1)
        ]
    except (ValueError, TypeError, AttributeError):
        return "the statistics differ in structure"
    names = [*(name for name, _ in trees.named_leaves(aligned[0][0], "stats")), "the objective"]
    for name, *leaves in zip(names, *map(trees.leaves, aligned), strict=True):
        expected, *terms = (x.toarray() if scipy.sparse.issparse(x) else x for x in leaves)
        if not trees.is_numeric(expected):
            if not hasattr(expected, "__add__"):
                return f"{name} is a {type(expected).__name__}, which cannot be added"
            continue
        if any(np.shape(term) != np.shape(expected) for term in terms):
            return f"{name} changes shape with the rows"
        finite = np.isfinite(expected)
        size = max(np.max(np.abs(term), initial=0, where=finite) for term in terms)
        if (
            np.abs(np.where(finite, sum(terms), 0) - np.where(finite, expected, 0)) > rtol * size
        ).any():
            with np.printoptions(threshold=8):
                return f"{name} is {sum(terms)}, not {expected}"
    return ""


def summation_rtol(rows: Batch) -> float:
    """The relative tolerance within which two sums of the same terms may differ."""
    return 1e-4 if rows.X.dtype == np.float32 else 1e-6


def check_statistics_add(model: Model[Any, Any], params: Any, rows: Rows) -> None:
    sample = rows_to_check(rows, np.random.default_rng(0))
    try:
        fault = additivity_fault(model, params, sample, summation_rtol(sample))
    except (ValueError, IndexError) as error:
        if not isinstance(rows, Batch):
            error.add_note(
                f"If only a part of the rows makes the E-step fail, {CANNOT_BATCH_ADVICE[3:]}"
            )
            raise
        run_e_step(model, params, rows)  # a fault that has nothing to do with cutting shows here
        raise ValueError(
            f"the E-step fails on a part of the rows ({error}), {CANNOT_BATCH_ADVICE}"
        ) from error
    if fault:
        raise ValueError(
            f"the results of two batches do not add up to that of both ({fault}), {CANNOT_BATCH_ADVICE}"
        )


def executor_for(
    abilities: Abilities, rows: Rows, pool: Pool, start: Any, *, is_online: bool
) -> Executor:
    """The executor for a fit.

    For a user's model, this also checks that its statistics add, and sets the cost in `abilities`
    and a number of starts that the whole table can afford.
    """
    if not abilities.is_custom:
        return Executor(rows, pool, abilities.cost)
    abilities.cost = estimated_cost(rows)
    starts = np.clip(_ROWS_OF_ALL_STARTS // len(rows), _MIN_STARTS, abilities.effort.min_starts)
    abilities.effort = abilities.effort._replace(min_starts=int(starts))
    executor = Executor(rows, pool, abilities.cost)
    if len(executor.batches) == 1 and not is_online:
        return executor
    if start is None:
        rng = np.random.default_rng(0)
        start = abilities.model.initialize(starting_rows(abilities, executor, rng), rng)
    executor = Executor(rows, pool, estimated_cost(rows, start))
    if len(executor.batches) != 1 or is_online:
        check_statistics_add(abilities.model, start, rows)
    return executor
