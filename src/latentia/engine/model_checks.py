"""Tests a user's model for the properties that the engine relies on."""

import difflib
import warnings
from typing import Any

import numpy as np

from latentia.data import batch as batches
from latentia.data.batch import Batch
from latentia.data.custom_model import as_rows
from latentia.data.types import Array
from latentia.engine import batching, trees
from latentia.engine.abilities import USER_PROTOCOLS, Abilities
from latentia.engine.climb import Climb, NotFinite
from latentia.engine.executor import Executor
from latentia.engine.model import Model
from latentia.engine.result import ObjectiveDecreased, Settings
from latentia.engine.search import starting_rows
from latentia.engine.thread_pool import Pool

_STARTS, _STEPS = 3, 25  # starts, and steps of each: enough to meet a fault
_LARGE_TABLE = 100_000  # rows from which only one start is checked
_FEW_STEPS = 8  # steps of that one start


_NEAR_NAME = 0.85  # the similarity of two names that are about one typo apart


def check_steps(model: Model[Any, Any], data: Any, *, groups: Any = None) -> None:
    """Raise `AssertionError` unless statistics add, weights equal copies and the objective rises."""
    abilities = Abilities(model)
    rng = np.random.default_rng(0)
    rows = as_rows(data, groups)
    starts, steps = (_STARTS, _STEPS) if len(rows) < _LARGE_TABLE else (1, _FEW_STEPS)
    settings = Settings(solver="plain", tol=0, max_iter=steps)
    sample = batching.rows_to_check(rows, rng)
    changes = []
    is_flat = True
    with Pool() as pool:
        for _ in range(starts):
            whole = Executor(rows, pool, abilities.cost)
            params = model.initialize(starting_rows(abilities, whole, rng), rng)
            _check_sums(model, params, sample, rng)
            try:
                executor = Executor(rows, pool, batching.estimated_cost(rows, params))
                climb = Climb(abilities, executor, settings, params)
                first_objective = climb.objective
                climb.run()
            except (ObjectiveDecreased, NotFinite) as error:
                raise AssertionError(str(error)) from error
            changes.append(_unchanged(params, climb.point.params))
            is_flat &= all(objective == first_objective for objective in climb.trace)
    _check_motion(changes, is_flat, first_objective)


def warn_of_misspelt_methods(model: object) -> None:
    """The engine would never call such a method, and the model would lack its effect in silence."""
    optional = [name for names in USER_PROTOCOLS.values() for name in names]
    absent = [name for name in optional if not hasattr(model, name)]
    for name in dir(model):
        is_candidate = not name.startswith("_") and name not in optional
        if is_candidate and (near := difflib.get_close_matches(name, absent, 1, _NEAR_NAME)):
            warnings.warn(
                f'the model has "{name}", which nothing calls; did you mean "{near[0]}"?',
                stacklevel=3,
            )


def _unchanged(before: Any, after: Any) -> dict[str, tuple[Array, Array]]:
    """Two masks for each array of floats: the entries that could have moved but did not, and the moved."""
    masks = {}
    final = dict(trees.named_leaves(after, "params"))
    for name, old in trees.named_leaves(before, "params"):
        if trees.is_float(old) and np.shape(final.get(name, ())) == np.shape(old):
            same = np.isclose(final[name], old, rtol=1e-13, atol=0)
            masks[name] = same & ~np.isin(old, (0, 1)), ~same
    return masks


def _check_motion(
    starts: list[dict[str, tuple[Array, Array]]], is_flat: bool, objective: float
) -> None:
    """Raise if the parameters moved while the objective did not, and warn of any that never moved."""
    if is_flat and any(moved.any() for start in starts for _, moved in start.values()):
        raise AssertionError(
            f"the objective stays at {objective:g} while the parameters move. e_step must return "
            "the batch's log-likelihood: the stop, the search and the checks all go by it"
        )
    stuck = []
    for name, (first, _) in starts[0].items():
        masks = [start.get(name, (first, first))[0] for start in starts]
        still = np.all([mask for mask in masks if mask.shape == first.shape], axis=0)
        if still.any():
            stuck.append(
                name if still.all() else f"{still.sum():,} of the {still.size:,} in {name}"
            )
    if stuck:
        warnings.warn(
            f"no step changed {', '.join(stuck[:5])}. Unless they are held on purpose, update them "
            "in m_step",
            stacklevel=4,
        )


def _check_sums(model: Model[Any, Any], params: Any, rows: Batch, rng: np.random.Generator) -> None:
    """Raise unless the statistics of batches add, and a weight counts as that many copies."""
    rtol = batching.summation_rtol(rows)
    if fault := batching.additivity_fault(model, params, rows, rtol):
        raise AssertionError(
            f"the results of two batches do not add up to that of both ({fault}), "
            f"{batching.CANNOT_BATCH_ADVICE}"
        )
    if rows.units.are_persons and (rows.weights == 1).all():
        return  # what a weight means within a unit is up to the model, so none is made up
    copies = rows.units.repeat(rng.integers(2, 5, rows.units.count))
    weighted = batching.run_e_step(
        model, params, batches.with_arrays(rows, weights=rows.weights * copies)
    )
    copied = [batching.run_e_step(model, params, rows[copies > i]) for i in range(copies.max())]
    fault = batching.describe_mismatch(weighted, copied, rtol)
    if fault and rows.units.are_persons:  # the copies may also be further rows of the same unit
        repeated = batching.run_e_step(model, params, rows[np.arange(len(rows)).repeat(copies)])
        fault = batching.describe_mismatch(weighted, [repeated], rtol)
    if fault:
        raise AssertionError(
            f"a weight does not count as that many copies: {fault}. Multiply each row's part by "
            "batch.weights, and use their sum in place of the number of rows"
        )
