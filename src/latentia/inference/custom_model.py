"""Inference for a user's own model, of which only the two steps are known.

Nothing says which parameters are free, or which add up to 1. But the M-step of reweighted rows always
gives valid ones. So small reweightings serve as coordinates: as many of them move the parameters in
new directions as there are free parameters, and the objective's curvature along them is the information.
"""

import itertools
from functools import partial
from typing import Any

import numpy as np

from latentia.data.batch import Batch, sequence_ends, with_arrays
from latentia.data.partitioned.row_sets import row_weight
from latentia.data.types import Array
from latentia.engine import trees
from latentia.engine.abilities import Abilities
from latentia.engine.climb import Climb
from latentia.engine.executor import Executor
from latentia.engine.model import Cost
from latentia.engine.result import Result, Settings
from latentia.engine.thread_pool import Pool
from latentia.inference.standard_errors import UNIDENTIFIED, StandardErrors, Z
from latentia.inference.tidy import Estimate

MAX_PARAMETERS = 200  # the differences take the square of this in passes
_SHIFT = 1e-3  # of a unit's weight
_NEW = 1e-5  # of the largest singular value: a direction with less is the M-step's own bend
_SPARE = 5  # reweightings that find no new direction, before the count is trusted
_STEP = 0.05  # nats^(1/2) along each direction, roughly
_FLAT = 1e-4  # of the largest curvature


def _floats(params: Any) -> Array:
    return trees.flatten([leaf for leaf in trees.leaves(params) if trees.is_float(leaf)])


def _like(params: Any, values: Array) -> Any:
    """The tree with these values in its floats, and zeros in its other numbers."""
    ends = np.cumsum([np.size(leaf) for leaf in trees.leaves(params) if trees.is_float(leaf)])
    pieces = iter(np.split(values, ends[:-1]))

    def put(leaf: Any) -> Any:
        if trees.is_float(leaf):
            return next(pieces).reshape(np.shape(leaf))[()]
        return np.zeros(np.shape(leaf))[()] if trees.is_numeric(leaf) else leaf

    return trees.map_leaves(put, params)


class Reweightings:
    """The parameters near a fit. `directions` are changes of the statistics, one for each free parameter."""

    def __init__(self, model: Any, params: Any, rows: Batch) -> None:
        self.model = model
        self.params = params
        rng = np.random.default_rng(0)
        self.stats = model.e_step(params, with_arrays(rows))[0]
        sizes = np.ones(len(rows), int) if rows.heads is None else np.diff(sequence_ends(rows))
        self._changes, slopes = list[Any](), list[Array]()
        self.directions = np.zeros((0, 0))
        while len(slopes) < len(self.directions) + _SPARE:
            for _ in range(max(_SPARE, len(slopes) // 2)):
                shifts = _SHIFT * rng.uniform(-1, 1, len(sizes)).repeat(sizes)
                moved = model.e_step(
                    params, with_arrays(rows, weights=rows.weights * (1 + shifts))
                )[0]
                self._changes.append(trees.map_leaves(np.subtract, moved, self.stats))
                last = np.eye(len(self._changes))[-1]
                slopes.append((_floats(self.at(last)) - _floats(self.at(-last))) / 2)
            self._find_directions(np.array(slopes))

    def _find_directions(self, slopes: Array) -> None:
        sizes = np.linalg.norm(slopes, axis=0)
        moves = sizes > 1e-11 * np.abs(_floats(self.params))
        turns, values, _ = np.linalg.svd(slopes[:, moves] / sizes[moves], full_matrices=False)
        self.directions = turns.T[values > _NEW * values.max(initial=0)]
        if len(self.directions) > MAX_PARAMETERS:
            raise ValueError(
                f"the model has over {MAX_PARAMETERS} free parameters, which is "
                f"the limit for standard errors; "
                "for its criteria, give it an attribute n_parameters"
            )

    def at(self, amounts: Array) -> Any:
        def moved(leaf: Any, *changes: Any) -> Any:
            return leaf + sum(a * change for a, change in zip(amounts, changes, strict=True) if a)

        return self.model.m_step(self.params, trees.map_leaves(moved, self.stats, *self._changes))


def count_parameters(model: Any, params: Any, rows: Batch) -> int:
    return int(
        getattr(model, "n_parameters", None) or len(Reweightings(model, params, rows).directions)
    )


def standard_errors(model: Any, result: Result[Any], rows: Batch) -> StandardErrors:
    abilities = Abilities(model)
    if abilities.hard:
        raise ValueError("hard EM has no likelihood, and so no standard errors")
    with Pool(1) as pool:
        executor = Executor(
            rows, pool, Cost(row=0.0)
        )  # one batch, whether or not the statistics add
        climb = Climb(abilities, executor, Settings(tol=1e-14, max_iter=2000), result.params)
        if not np.isclose(climb.objective, result.objective, rtol=1e-6, atol=0.5 * climb.nat):
            raise ValueError(
                "these are not the rows of the fit; pass the table and the groups that em had"
            )
        climb.run()
        chart = Reweightings(model, climb.point.params, rows)
        nat = row_weight(rows)

        def objective(move: Array) -> float:
            return climb.evaluate(chart.at(move)).objective / nat

        moves = np.array([_sized(partial(_fall, objective), own) for own in chart.directions])
        sizes, axes = np.linalg.eigh(_curvature(objective, moves))
    is_flat = sizes < _FLAT * sizes.max()
    slopes = (
        np.column_stack(
            [_floats(chart.at(own)) - _floats(chart.at(-own)) for own in axes.T @ moves]
        )
        / 2
    )
    root = slopes[:, ~is_flat] / np.sqrt(sizes[~is_flat])
    errors = np.linalg.norm(root, axis=1)
    errors[np.linalg.norm(slopes[:, is_flat], axis=1) > 0.05 * np.linalg.norm(slopes, axis=1)] = (
        np.nan
    )
    found = StandardErrors(params=_like(result.params, errors))
    places = np.array(_places(result.params))
    found.root = root[errors > 0]
    found.labels = places[errors > 0].tolist()
    found.reasons = dict.fromkeys(places[np.isnan(errors)].tolist(), UNIDENTIFIED)
    return found


def _fall(objective: Any, move: Array) -> float:
    return float(2 * objective(0 * move) - objective(move) - objective(-move))


def _sized(fall: Any, direction: Array) -> Array:
    """Long enough that the objective's fall is clear of rounding. No weight changes by more than it has."""
    length = _STEP / np.sqrt(max(fall(10 * direction) / 100, 1e-300))
    return np.asarray(direction * min(length, 0.3 / _SHIFT))


def _curvature(objective: Any, moves: Array) -> Array:
    top = objective(0 * moves[0])
    ends = [objective(move) + objective(-move) for move in moves]
    found = np.diag(2 * top - np.array(ends))
    for a, b in itertools.combinations(range(len(moves)), 2):
        both = objective(moves[a] + moves[b]) + objective(-moves[a] - moves[b])
        found[a, b] = found[b, a] = (ends[a] + ends[b] - both) / 2 - top
    return found


def _places(params: Any) -> list[str]:
    named = trees.named_leaves(params, "params")
    return [
        f"{name}{list(i) or ''}"
        for name, leaf in named
        if trees.is_float(leaf)
        for i in np.ndindex(np.shape(leaf))
    ]


def estimates(result: Result[Any], errors: Any = None) -> list[Estimate]:
    """Nothing is known of a parameter's range, nor of whether zero is a value to test."""
    values = _floats(result.params).tolist()
    reasons = getattr(errors, "reasons", {})
    sizes = [np.nan] * len(values)
    if errors:
        pairs = zip(trees.leaves(result.params), trees.leaves(errors["params"]), strict=True)
        sizes = trees.flatten([own for leaf, own in pairs if trees.is_float(leaf)]).tolist()
    return [
        Estimate(
            name,
            None,
            None,
            value,
            error,
            value - Z * error,
            value + Z * error,
            label=name,
            note=reasons.get(name),
        )
        for name, value, error in zip(_places(result.params), values, sizes, strict=True)
    ]
