"""Fits a `JointModel`, and computes its posterior."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from latentia.data.batch import Batch, with_arrays
from latentia.data.messages import CellError, check_choice
from latentia.data.partitioned import row_sets
from latentia.data.partitioned.row_sets import Rows
from latentia.data.types import Array
from latentia.engine.abilities import Abilities
from latentia.engine.climb import AUTO_TOL
from latentia.engine.executor import Executor
from latentia.engine.model import Cost
from latentia.engine.result import Result, Settings, Status
from latentia.engine.search import solve
from latentia.engine.thread_pool import Pool
from latentia.fitting.fit import Notice
from latentia.models.joint.declaration import JointModel, Normal
from latentia.models.joint.density import Density, check_density, check_start
from latentia.models.joint.model import JointSteps, State
from latentia.models.joint.parameters import (
    Fixed,
    Parameters,
    Values,
    declared_ranges,
    held_values,
    starting_values,
)
from latentia.models.joint.quadrature import has_other_modes

SAMPLE_ROWS = 4096
_MODE_CHECK_ROWS = 300  # rows whose posteriors are searched for further modes


def _unit_weight(batch: Batch) -> float:
    """The total weight of the units. A unit's rows must agree on its weight."""
    weights = batch.units.first(batch.weights)
    differs = batch.weights != batch.units.repeat(weights)
    if differs.any():
        problem = "the weight changes within a group; a weight counts copies of the whole group"
        raise CellError("weights", int(batch.rows[differs.argmax()]), problem)
    return float(weights.sum())


def _steps(
    model: JointModel, parameters: Parameters, draw: Any, reference: Array, rows: Rows, pool: Pool
) -> JointSteps:
    return JointSteps(
        model,
        parameters,
        draw,
        reference=reference,
        n_cells=math.prod(row_sets.head(rows).X.shape[1:]),
        unit_weight=Executor(rows, pool, Cost(row=0.0)).total(_unit_weight),
        nat=row_sets.row_weight(rows),
    )


def parameters_of(result: Result[Any]) -> Parameters:
    return Parameters(declared_ranges(result.model), dict(result.held))


def restore(result: Result[Any], rows: Rows, pool: Pool) -> tuple[JointSteps, Array]:
    """The engine's model for a finished fit on these rows, and the fit's coordinates."""
    parameters = parameters_of(result)
    coordinates = parameters.coordinates(result.params, margin=0.0)
    return _steps(result.model, parameters, None, coordinates, rows, pool), coordinates


def fit(
    model: JointModel,
    rows: Rows,
    pool: Pool,
    settings: Settings,
    rng: np.random.Generator,
    *,
    start: Mapping[str, Any] | None = None,
    fixed: Fixed | None = None,
) -> tuple[Result[Any], JointSteps, State]:
    """Fit the model. Return the result in the user's terms, and the engine's model and state."""
    check_choice("solver of a JointModel", settings.solver, ("auto", "plain"))
    if not isinstance(start, Mapping | None):
        raise ValueError("start must be a dict of values for some or all of the parameters")
    sample = row_sets.sample(rows, SAMPLE_ROWS, rng)
    table = rows if isinstance(rows, Batch) else sample
    first, second = (starting_values(model, table.X, rng, start or {}) for _ in range(2))
    parameters = Parameters(declared_ranges(model), held_values(fixed, first))
    reference = parameters.coordinates(first)
    is_random = not np.array_equal(reference, parameters.coordinates(second))

    def draw(rng: np.random.Generator) -> Values:
        values = parameters.values(
            parameters.coordinates(starting_values(model, table.X, rng, start or {}))
        )
        check_start(model, table, values)
        return values

    if not is_random:
        draw(rng)
    check_density(
        model, table, parameters.values(reference), list(dict.fromkeys(parameters.names.tolist()))
    )
    steps = _steps(model, parameters, draw, reference, rows, pool)
    abilities = Abilities(steps)
    abilities.nat = steps.nat
    effort = abilities.effort
    least = (
        max(effort.min_starts, 1 if settings.n_init == "auto" else settings.n_init)
        if is_random
        else 1
    )
    abilities.effort = effort._replace(
        min_starts=least, max_starts=max(least, effort.max_starts * is_random)
    )
    if settings.tol != "auto":
        abilities.has_converged = None
    callback = settings.callback
    settings = replace(
        settings,
        n_init="auto",
        solver="plain",
        callback=callback
        and (
            lambda step: callback(step._replace(params=parameters.values(step.params.coordinates)))
        ),
    )
    state = steps.state_at(reference, sample) if start and not is_random else None
    result = solve(abilities, Executor(rows, pool, abilities.cost), settings, rng, state)
    values = parameters.values(result.params.coordinates)
    return replace(result, params=values, model=model, held=parameters.held), steps, result.params


def accuracy_notices(
    result: Result[Any], steps: JointSteps, state: State, rows: Rows
) -> Iterator[Notice]:
    """Warn of whatever may keep the log-likelihood from being the exact maximum."""
    stats = result.stats
    if stats.n_undefined:
        yield Notice(
            f"log_density is NaN at likely values of z for {stats.n_undefined / steps.nat:,.0f} of the "
            "rows or groups. Those values were taken as impossible; write it so that it holds for every z"
        )
    elif stats.error > 2 * AUTO_TOL * steps.nat:
        yield Notice(
            f"the log-likelihood may be off by {stats.error:.2g}, since it still moved with the most "
            "nodes; log_density may have a jump or a kink in z"
        )
    elif _has_other_modes(steps, state, rows):
        yield Notice(
            "the posterior of z has several separate peaks, and the log-likelihood counts only the one "
            "nearest to 0; write the density so that different values of z predict different rows"
        )
    if (
        result.status is Status.CONVERGED
        and result.trace[-1] - result.trace[-2:][0] < AUTO_TOL * steps.nat
    ):
        gain = steps.axes(state, stats).gain_left / steps.nat
        if gain > 1:
            yield Notice(
                "the fit stopped where no step rises, but that is not a smooth maximum; log_density may "
                "have a jump or a kink in the parameters, or the start may be far off",
                is_about_convergence=True,
            )


def _has_other_modes(steps: JointSteps, state: State, rows: Rows) -> bool:
    if not isinstance(hidden := steps.model.hidden, Normal):
        return False
    density = Density(steps.model, row_sets.sample(rows, _MODE_CHECK_ROWS))
    return has_other_modes(
        partial(density, steps.parameters.named(state.coordinates)), density.n_units, hidden.q
    )


def posterior(result: Result[Any], rows: Batch) -> Array:
    """For each row, in the table's order, the probabilities of the classes or the posterior means."""
    check_start(result.model, rows, result.params)
    with Pool() as pool:
        steps, coordinates = restore(result, with_arrays(rows, weights=np.ones(len(rows))), pool)
        p = steps.parameters.named(coordinates)
        parts = Executor(rows, pool, steps.engine_hints.cost).map(
            lambda batch: batch.units.repeat(
                steps.posterior(Density(steps.model, batch), p).summaries
            )
        )
    return np.asarray(np.concatenate(parts)[rows.rows.argsort()])


def totals(result: Result[Any], rows: Rows) -> tuple[float, float]:
    """The log-likelihood of the rows under a fit, and the total weight of their units."""

    def of_batch(batch: Batch) -> float:
        posterior = steps.posterior(
            Density(steps.model, batch), steps.parameters.named(coordinates)
        )
        return float(batch.units.first(batch.weights) @ posterior.log_likelihoods)

    with Pool() as pool:
        steps, coordinates = restore(result, rows, pool)
        return Executor(rows, pool, steps.engine_hints.cost).total(of_batch), steps.unit_weight
