"""How finely a user's table is cut, and whether the model can bear it."""

import math
from typing import Any

import numpy as np
import scipy

from latentia.data import batch as batches
from latentia.data.batch import Batch
from latentia.data.partitioned import row_sets
from latentia.data.partitioned.row_sets import Rows
from latentia.engine import trees
from latentia.engine.abilities import Abilities
from latentia.engine.executor import Executor
from latentia.engine.model import Cost, Model
from latentia.engine.search import starting_rows
from latentia.engine.thread_pool import Pool

_ROW, _CELL = 150.0, 30.0  # cycles, about what a dozen NumPy operations take
_CALL, _NUMBER = 4e5, 20.0  # the same for a batch, and for each number of the parameters
_NEIGHBOURS = 64  # successive rows among those that are checked
_WITNESSES = 8  # times the root of the rows: among that many, some 30 pairs of twins meet
_ALL_STARTS, _FEWEST_STARTS = (
    2**20,
    4,
)  # rows that the starts of a search add up to, and their number
CUT = (
    "so the table cannot be cut into batches. If rows share a hidden variable, pass groups=; one "
    "group for all keeps the table whole. If parameters belong to rows, index them by batch.rows. "
    "Otherwise return sums over the rows, in shapes that do not depend on them"
)


def estimated_cost(rows: Rows, params: Any = None) -> Cost:
    """Each batch's statistics are about as large as the parameters."""
    X = rows.X if isinstance(rows, Batch) else rows.head.X
    cells = (X.nnz if scipy.sparse.issparse(X) else X.size) / X.shape[0]
    size = sum(getattr(leaf, "size", 1) for leaf in trees.leaves(params))
    return Cost(_ROW + _CELL * cells, _CALL + _NUMBER * size)


def rows_to_check(rows: Rows, rng: np.random.Generator) -> Batch:
    """Few rows, with neighbours among them, and most likely some of one group wherever those lie."""
    size = int(_WITNESSES * math.sqrt(len(rows))) + _NEIGHBOURS
    if not isinstance(rows, Batch) or rows.heads is not None:
        drawn = row_sets.sample(rows, size, rng)
        if drawn.heads is not None or isinstance(rows, Batch):
            return drawn
        return batches.concatenate([rows.head, drawn[drawn.rows > rows.head.rows[-1]]])
    first = np.arange(min(_NEIGHBOURS, len(rows)))
    return rows[np.union1d(first, batches.choose(len(rows), size, rng))]


def run_e_step(model: Model[Any, Any], params: Any, rows: Batch) -> Any:
    return model.e_step(params, batches.with_new_scratch(rows))


def fault_in_sums(model: Model[Any, Any], params: Any, rows: Batch, within: float) -> str:
    """How two unequal shares of the rows, taken by turns, fail to add up to them all; or ""."""
    units = np.arange(len(rows)) if rows.heads is None else rows.heads.cumsum() - 1
    if not units[-1]:
        return ""
    parts = [run_e_step(model, params, rows[mask]) for mask in (units % 3 == 1, units % 3 != 1)]
    return difference(run_e_step(model, params, rows), parts, within)


def difference(whole: Any, parts: list[Any], within: float) -> str:
    """Each is the (statistics, objective) of an E-step, and the parts should add to the whole."""
    if not all(isinstance(found, tuple | list) and len(found) == 2 for found in (whole, *parts)):
        raise TypeError("e_step must return a pair: the statistics, and the log-likelihood")
    try:
        aligned = [
            trees.map_leaves(lambda *same, i=i: same[i], whole, *parts)
            for i in range(len(parts) + 1)
        ]
    except (ValueError, TypeError, AttributeError):
        return "the statistics differ in structure"
    names = [*(name for name, _ in trees.named_leaves(aligned[0][0], "stats")), "the objective"]
    for name, *same in zip(names, *map(trees.leaves, aligned), strict=True):
        expected, *terms = (x.toarray() if scipy.sparse.issparse(x) else x for x in same)
        if not trees.is_numeric(expected):
            if not hasattr(expected, "__add__"):
                return f"{name} is a {type(expected).__name__}, which cannot be added"
            continue
        if any(np.shape(term) != np.shape(expected) for term in terms):
            return f"{name} changes shape with the rows"
        finite = np.isfinite(expected)
        size = max(np.max(np.abs(term), initial=0, where=finite) for term in terms)
        if (
            np.abs(np.where(finite, sum(terms), 0) - np.where(finite, expected, 0)) > within * size
        ).any():
            with np.printoptions(threshold=8):
                return f"{name} is {sum(terms)}, not {expected}"
    return ""


def rounding(rows: Batch) -> float:
    """The share by which two sums of the same terms may differ."""
    return 1e-4 if rows.X.dtype == np.float32 else 1e-6


def refuse_unless_sums_add(model: Model[Any, Any], params: Any, rows: Rows) -> None:
    few = rows_to_check(rows, np.random.default_rng(0))
    try:
        fault = fault_in_sums(model, params, few, rounding(few))
    except (ValueError, IndexError) as error:
        if not isinstance(rows, Batch):
            error.add_note(f"If only a part of the rows makes the E-step fail, {CUT[3:]}")
            raise
        run_e_step(model, params, rows)  # a fault that has nothing to do with cutting shows here
        raise ValueError(f"the E-step fails on a part of the rows ({error}), {CUT}") from error
    if fault:
        raise ValueError(
            f"the results of two batches do not add up to that of both ({fault}), {CUT}"
        )


def executor_for(
    abilities: Abilities, rows: Rows, pool: Pool, start: Any, *, is_online: bool
) -> Executor:
    """Also gives the abilities the cost, and a search that the whole table can afford."""
    if not abilities.is_custom:
        return Executor(rows, pool, abilities.cost)
    abilities.cost = estimated_cost(rows)
    starts = np.clip(_ALL_STARTS // len(rows), _FEWEST_STARTS, abilities.effort.min_starts)
    abilities.effort = abilities.effort._replace(min_starts=int(starts))
    executor = Executor(rows, pool, abilities.cost)
    if len(executor.batches) == 1 and not is_online:
        return executor
    if start is None:
        rng = np.random.default_rng(0)
        start = abilities.model.initialize(starting_rows(abilities, executor, rng), rng)
    executor = Executor(rows, pool, estimated_cost(rows, start))
    if len(executor.batches) != 1 or is_online:
        refuse_unless_sums_add(abilities.model, start, rows)
    return executor
