"""Inference for a user's own model, of which only the E-step and the M-step are known.

Nothing says which parameters are free, or which add up to 1. But the M-step of reweighted rows always
gives valid ones. So small reweightings serve as coordinates: as many of them move the parameters in
new directions as there are free parameters, and the objective's curvature along them is the information.
"""

import itertools
from functools import partial
from typing import Any

import numpy as np

from latentia.data.batch import Batch, with_arrays
from latentia.data.partitioned.row_sets import row_weight
from latentia.data.types import Array
from latentia.engine import trees
from latentia.engine.abilities import Abilities
from latentia.engine.climb import Climb
from latentia.engine.executor import Executor
from latentia.engine.model import Cost
from latentia.engine.result import Result, Settings
from latentia.engine.thread_pool import Pool
from latentia.inference import joint_model
from latentia.inference.standard_errors import UNIDENTIFIED, StandardErrors, Z
from latentia.inference.tidy import Estimate
from latentia.models.joint.declaration import JointModel

MAX_PARAMETERS = 200  # finite differences take about the square of this many passes
_SHIFT = 1e-3  # the largest relative change of a unit's weight in one reweighting
# A singular value under this share of the largest only reflects the M-step's nonlinearity.
_RANK_TOLERANCE = 1e-5
_SPARE_REWEIGHTINGS = 5  # reweightings that find no new direction, before the count is trusted
_STEP = 0.05  # the rough length of a step along each direction, in square roots of nats
_FLAT = 1e-4  # a direction with less than this share of the largest curvature is flat
_MAX_DRIFT = 0.05  # a value is unidentified if over this share of its slope is in flat directions
_ROUNDING = 1e-11  # a value that changes by less than this share of itself has not moved


def _floats(params: Any) -> Array:
    """Every floating-point value in the parameters, as one vector."""
    return trees.flatten([leaf for leaf in trees.leaves(params) if trees.is_float(leaf)])


def _unflatten(params: Any, values: Array) -> Any:
    """A tree shaped like `params`, with `values` in its float leaves and zeros in its other numbers."""
    ends = np.cumsum([np.size(leaf) for leaf in trees.leaves(params) if trees.is_float(leaf)])
    pieces = iter(np.split(values, ends[:-1]))

    def put(leaf: Any) -> Any:
        if trees.is_float(leaf):
            return next(pieces).reshape(np.shape(leaf))[()]
        return np.zeros(np.shape(leaf))[()] if trees.is_numeric(leaf) else leaf

    return trees.map_leaves(put, params)


class Reweightings:
    """Coordinates for the parameters near a fit, made of small random reweightings of the rows.

    `directions` has one combination of the reweightings for each free parameter.
    """

    def __init__(self, model: Any, params: Any, rows: Batch) -> None:
        self.model = model
        self.params = params
        rng = np.random.default_rng(0)
        self.stats = model.e_step(params, with_arrays(rows))[0]
        unit_sizes = np.ones(len(rows), int) if rows.units.are_rows else rows.units.sizes
        self._changes = list[Any]()
        slopes = list[Array]()
        self.directions = np.zeros((0, 0))
        while len(slopes) < len(self.directions) + _SPARE_REWEIGHTINGS:
            for _ in range(max(_SPARE_REWEIGHTINGS, len(slopes) // 2)):
                shifts = _SHIFT * rng.uniform(-1, 1, len(unit_sizes)).repeat(unit_sizes)
                reweighted_stats = model.e_step(
                    params, with_arrays(rows, weights=rows.weights * (1 + shifts))
                )[0]
                self._changes.append(trees.map_leaves(np.subtract, reweighted_stats, self.stats))
                last = np.eye(len(self._changes))[-1]
                slopes.append((_floats(self.at(last)) - _floats(self.at(-last))) / 2)
            self._find_directions(np.array(slopes))

    def _find_directions(self, slopes: Array) -> None:
        """Find the combinations of reweightings that move the parameters independently."""
        norms = np.linalg.norm(slopes, axis=0)
        is_moved = norms > _ROUNDING * np.abs(_floats(self.params))
        left_vectors, singular_values, _ = np.linalg.svd(
            slopes[:, is_moved] / norms[is_moved], full_matrices=False
        )
        self.directions = left_vectors.T[
            singular_values > _RANK_TOLERANCE * singular_values.max(initial=0)
        ]
        if len(self.directions) > MAX_PARAMETERS:
            raise ValueError(
                f"the model has over {MAX_PARAMETERS} free parameters, which is "
                f"the limit for standard errors; "
                "for its criteria, give it an attribute n_parameters"
            )

    def at(self, amounts: Array) -> Any:
        """The parameters that the M-step gives once each reweighting is applied by its amount."""

        def moved(leaf: Any, *changes: Any) -> Any:
            return leaf + sum(a * change for a, change in zip(amounts, changes, strict=True) if a)

        return self.model.m_step(self.params, trees.map_leaves(moved, self.stats, *self._changes))


def count_parameters(model: Any, params: Any, rows: Batch) -> int:
    """The model's `n_parameters` if it has one, or else the number of directions it can move in."""
    return int(
        getattr(model, "n_parameters", None) or len(Reweightings(model, params, rows).directions)
    )


def standard_errors(model: Any, result: Result[Any], rows: Batch) -> StandardErrors:
    """Standard errors from the observed information, which is found by finite differences."""
    abilities = Abilities(model)
    if abilities.hard:
        raise ValueError("hard EM has no likelihood, and so no standard errors")
    with Pool(1) as pool:
        # A cost of zero gives one batch, so the statistics need not add.
        executor = Executor(rows, pool, Cost(row=0.0))
        climb = Climb(abilities, executor, Settings(tol=1e-14, max_iter=2000), result.params)
        if not np.isclose(climb.objective, result.objective, rtol=1e-6, atol=0.5 * climb.nat):
            raise ValueError(
                "these are not the rows of the fit; pass the table and the groups that em had"
            )
        climb.run()
        nearby = Reweightings(model, climb.point.params, rows)
        nat = row_weight(rows)

        def objective(move: Array) -> float:
            return climb.evaluate(nearby.at(move)).objective / nat

        moves = np.array(
            [_step_along(partial(_fall, objective), direction) for direction in nearby.directions]
        )
        eigenvalues, axes = np.linalg.eigh(_information(objective, moves))
    is_flat = eigenvalues < _FLAT * eigenvalues.max()
    slopes = (
        np.column_stack(
            [_floats(nearby.at(move)) - _floats(nearby.at(-move)) for move in axes.T @ moves]
        )
        / 2
    )
    root = slopes[:, ~is_flat] / np.sqrt(eigenvalues[~is_flat])
    errors = np.linalg.norm(root, axis=1)
    drift = np.linalg.norm(slopes[:, is_flat], axis=1)
    errors[drift > _MAX_DRIFT * np.linalg.norm(slopes, axis=1)] = np.nan
    output = StandardErrors(params=_unflatten(result.params, errors))
    labels = np.array(_labels(result.params))
    output.root = root[errors > 0]
    output.labels = labels[errors > 0].tolist()
    output.reasons = dict.fromkeys(labels[np.isnan(errors)].tolist(), UNIDENTIFIED)
    return output


def _fall(objective: Any, move: Array) -> float:
    """Minus the second difference of the objective along a move."""
    return float(2 * objective(0 * move) - objective(move) - objective(-move))


def _step_along(fall: Any, direction: Array) -> Array:
    """A step along `direction` that is long enough for the objective's fall to be clear of rounding.

    The length is capped, so that no weight changes by more than its own size.
    """
    length = _STEP / np.sqrt(max(fall(10 * direction) / 100, 1e-300))
    return np.asarray(direction * min(length, 0.3 / _SHIFT))


def _information(objective: Any, moves: Array) -> Array:
    """Minus the Hessian of the objective in the basis `moves`, by central differences."""
    peak = objective(0 * moves[0])
    ends = [objective(move) + objective(-move) for move in moves]
    information = np.diag(2 * peak - np.array(ends))
    for a, b in itertools.combinations(range(len(moves)), 2):
        both = objective(moves[a] + moves[b]) + objective(-moves[a] - moves[b])
        information[a, b] = information[b, a] = (ends[a] + ends[b] - both) / 2 - peak
    return information


def _labels(params: Any) -> list[str]:
    """A label for each value of `_floats(params)`, such as "params.means[0, 1]"."""
    named = trees.named_leaves(params, "params")
    return [
        f"{name}{list(i) or ''}"
        for name, leaf in named
        if trees.is_float(leaf)
        for i in np.ndindex(np.shape(leaf))
    ]


def estimates(result: Result[Any], errors: Any = None) -> list[Estimate]:
    """An `Estimate` for each floating-point value in the parameters.

    Unless the model is a `JointModel`, intervals are symmetric and there are no p-values, since
    nothing is known of a parameter's range, nor of whether zero is a value to test.
    """
    if isinstance(result.model, JointModel):
        return joint_model.estimates(result, errors)
    values = _floats(result.params).tolist()
    reasons = getattr(errors, "reasons", {})
    std_errors = [np.nan] * len(values)
    if errors:
        pairs = zip(trees.leaves(result.params), trees.leaves(errors["params"]), strict=True)
        std_errors = trees.flatten(
            [leaf_errors for leaf, leaf_errors in pairs if trees.is_float(leaf)]
        ).tolist()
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
        for name, value, error in zip(_labels(result.params), values, std_errors, strict=True)
    ]
