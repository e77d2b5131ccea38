"""The model that the engine runs for a `JointModel`."""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from latentia.data.batch import Batch
from latentia.data.types import Array
from latentia.engine.abilities import HasHints, HasOwnStop, HasPrior, MayDegenerate, Shortens
from latentia.engine.climb import AUTO_TOL
from latentia.engine.model import Cost, Effort, Hints, Point
from latentia.families.numerical_steps import curvature, differences
from latentia.models.joint import derivatives, quadrature
from latentia.models.joint.declaration import Classes, JointModel
from latentia.models.joint.density import Density, random_hidden
from latentia.models.joint.derivatives import Probes, Statistics
from latentia.models.joint.newton import MIN_SHARE, Axes
from latentia.models.joint.parameters import CLASS_WEIGHTS, Named, Parameters, Values
from latentia.models.joint.quadrature import Posterior

# A finite difference changes the log density by about this share, which balances truncation and rounding.
_CHANGE = 1e-7
_FIRST_STEP, _MAX_BOUNDED_STEP = 3e-4, 1e-3  # of a finite difference
_MAX_RESCALING, _CALIBRATIONS = (
    100.0,
    8,
)  # the factor by which a step changes at once, and how often
_UNIT_TOLERANCES = 1e-10, 1e-6  # the least and the most error that a unit's log-likelihood may keep
_STOP, _STALL = AUTO_TOL / 10, AUTO_TOL / 1e4  # nats: the gain left, and the gain of a step
# Classes take EM's own steps at first, which choose an optimum better than long ones do.
_CLASS_DAMPING, _NORMAL_DAMPING = (1.0, 0.25), (0.5, 0.1)  # at first, and the factor for each step
_RIDGE_SHARE = 0.02  # an axis with less of the complete-data information is a flat ridge
_COLLAPSE = math.log(1e6)  # a positive parameter that has moved this far may be collapsing
_COLLAPSE_SLOPE = 0.4  # a density that closes in on one row gains a nat, or half, for each log unit
_CALL_CYCLES, _ROW_CYCLES, _CELL_CYCLES = 1e5, 80.0, 10.0  # of one evaluation of the density
_CALLS = 30  # evaluations in a pass, apart from those for derivatives


class State(NamedTuple):
    """The parameters as the engine holds them."""

    coordinates: Array
    steps: Array  # of the finite differences, for each coordinate
    damping: float
    is_precise: bool = (
        False  # whether derivatives take every node, as the end of a flat ridge needs
    )


class JointSteps(HasHints, HasPrior, Shortens, HasOwnStop, MayDegenerate):
    """The E-step and the M-step of a `JointModel`.

    Args:
        model: The user's model.
        parameters: Its parameters, with any held entries.
        draw_start: Returns starting values.
        reference: The coordinates of a typical start.
        n_cells: The number of cells in a row.
        unit_weight: The total weight of the table's units.
        nat: The weight that counts as one row.
    """

    def __init__(
        self,
        model: JointModel,
        parameters: Parameters,
        draw_start: Callable[[np.random.Generator], Values],
        *,
        reference: Array,
        n_cells: int,
        unit_weight: float,
        nat: float,
    ) -> None:
        self.model, self.parameters, self._draw_start = model, parameters, draw_start
        self.unit_weight, self.nat = unit_weight, nat
        self._reference = reference
        self._tolerance = float(np.clip(AUTO_TOL * nat / unit_weight, *_UNIT_TOLERANCES))
        hidden = model.hidden
        self._has_classes = isinstance(hidden, Classes)
        self._first_damping, self._relaxation = (
            _CLASS_DAMPING if self._has_classes else _NORMAL_DAMPING
        )
        is_share = self._has_classes & (parameters.names == CLASS_WEIGHTS)
        self.may_interact = is_share[:, None] == is_share
        calls = _CALLS + parameters.size**2
        nodes = hidden.k if isinstance(hidden, Classes) else 5**hidden.q
        cost = Cost(calls * nodes * (_ROW_CYCLES + _CELL_CYCLES * n_cells), calls * _CALL_CYCLES)
        starts = 6 if self._has_classes else 2
        effort = Effort(
            min_starts=starts, max_starts=4 * starts, agreeing=min(starts, 4), cycles=1e10
        )
        self.engine_hints = Hints(cost, effort, effort)

    def __getstate__(self) -> dict[str, object]:
        """Workers make no starts, and the function that does holds the table."""
        return vars(self) | {"_draw_start": None}

    def initialize(self, sample: Batch, rng: np.random.Generator) -> State:
        return self.state_at(self.parameters.coordinates(self._draw_start(rng)), sample)

    def state_at(self, coordinates: Array, sample: Batch) -> State:
        """The state at these coordinates, with steps that suit the units of each one."""
        density = Density(self.model, sample)
        units = np.arange(density.n_units)
        pieces = [
            function for _, function in density.pieces(units, random_hidden(self.model, len(units)))
        ]
        steps = _FIRST_STEP * np.where(
            self.parameters.has_units & (coordinates != 0), np.abs(coordinates), 1.0
        )
        for _ in range(_CALIBRATIONS):
            with np.errstate(all="ignore"):
                gain, logs = self._probes(coordinates, steps).gain(
                    lambda p: np.concatenate([piece(p) for piece in pieces])
                )
                changes = derivatives.relative_changes(*differences(gain, len(steps)), logs)[
                    np.isfinite(logs)
                ]
            before = steps
            # A step that changes nothing may be lost in rounding, unless it is for a rare kind of row.
            steps = np.where(changes.any(axis=0), steps, np.maximum(steps, _FIRST_STEP))
            steps = self._rescaled(
                steps, changes.sum(axis=0), (changes > 0).sum(axis=0), coordinates
            )
            if np.abs(np.log(steps / before)).max() < 1:
                break
        return State(coordinates, steps, self._first_damping)

    def _rescaled(
        self, steps: Array, changes: Array, n_changed: Array, coordinates: Array
    ) -> Array:
        ratio = np.divide(
            _CHANGE * n_changed, changes, out=np.ones(len(steps)), where=changes > 1e-200
        )
        steps = steps * np.clip(np.sqrt(ratio), 1 / _MAX_RESCALING, _MAX_RESCALING)
        steps = np.where(self.parameters.has_units, steps, np.minimum(steps, _MAX_BOUNDED_STEP))
        # Powers of two are added to the coordinates with no rounding.
        return np.asarray(np.exp2(np.rint(np.log2(np.maximum(steps, 1e-13 * np.abs(coordinates))))))

    def _probes(self, coordinates: Array, moves: Array) -> Probes:
        return Probes(
            self.parameters.named, coordinates, np.diag(moves) if moves.ndim == 1 else moves
        )

    def posterior(self, density: Density, p: Named, *, is_precise: bool = False) -> Posterior:
        hidden = self.model.hidden
        with np.errstate(all="ignore"):
            if isinstance(hidden, Classes):
                return quadrature.over_classes(partial(density, p), density.n_units, hidden.k)
            origins = np.zeros((density.n_units, hidden.q))
            return quadrature.over_normals(
                partial(density, p), origins, self._tolerance, is_precise=is_precise
            )

    def e_step(self, params: State, batch: Batch) -> tuple[Statistics, float]:
        return self.statistics(
            params.coordinates, params.steps, batch, is_precise=params.is_precise
        )

    def statistics(
        self, coordinates: Array, moves: Array, batch: Batch, *, is_precise: bool = True
    ) -> tuple[Statistics, float]:
        """The E-step. `moves` are a step for each coordinate, or a matrix with a move in each column."""
        density, probes = Density(self.model, batch), self._probes(coordinates, moves)
        posterior = self.posterior(density, probes.p, is_precise=is_precise)
        weights = batch.units.first(batch.weights)
        with np.errstate(all="ignore"):
            stats = derivatives.statistics(
                density, probes, posterior, weights, self.may_interact | (moves.ndim == 2)
            )
            is_usable = all(np.isfinite(part).all() for part in stats)
            return stats, float(weights @ posterior.log_likelihoods) if is_usable else -math.inf

    def unit_scores(self, coordinates: Array, moves: Array, batch: Batch) -> Array:
        density, probes = Density(self.model, batch), self._probes(coordinates, moves)
        with np.errstate(all="ignore"):
            return derivatives.unit_scores(
                density, probes, self.posterior(density, probes.p, is_precise=True)
            )

    def _log_prior(self, p: Named) -> Array:
        with np.errstate(all="ignore"):
            return np.asarray(np.sum(getattr(self.model, "log_prior", lambda _: 0.0)(p)))

    def log_prior(self, params: State) -> float:
        return float(self._log_prior(self.parameters.named(params.coordinates)))

    def with_prior(self, stats: Statistics, coordinates: Array, moves: Array) -> Statistics:
        if not hasattr(self.model, "log_prior"):
            return stats
        gain, _ = self._probes(coordinates, moves).gain(self._log_prior)
        first, second = differences(gain, len(coordinates))
        first, second = (
            np.nan_to_num(part, posinf=0, neginf=0) for part in (first, curvature(gain, second))
        )
        return stats._replace(gradient=stats.gradient + first, complete=stats.complete + second)

    def axes(self, params: State, stats: Statistics) -> Axes:
        return Axes(self.with_prior(stats, params.coordinates, params.steps))

    def m_step(self, params: State, stats: Statistics) -> State:
        axes = self.axes(params, stats)
        step = axes.step(params.damping, params.steps * ~self.parameters.has_units, self.nat)
        coordinates = params.coordinates + params.steps * step
        damping = self._relaxation * max(params.damping, min(np.abs(axes.shares).min(), 1.0))
        steps = self._rescaled(params.steps, stats.changes, stats.n_changed, coordinates)
        is_precise = axes.gain_left < self.nat and axes.shares[0] < _RIDGE_SHARE
        return State(coordinates, steps, max(damping, MIN_SHARE), bool(is_precise))

    def shorten(self, params: State, proposal: State, fraction: float) -> State:
        if not fraction:
            return params
        coordinates = params.coordinates + fraction * (proposal.coordinates - params.coordinates)
        return proposal._replace(
            coordinates=coordinates,
            damping=min(1.0, proposal.damping / self._relaxation / fraction),
        )

    def has_converged(self, before: Point, after: Point) -> bool:
        axes = self.axes(after.params, after.stats)
        if axes.gain_left < _STOP * self.nat and not axes.is_saddle:
            return True
        has_stalled = after.objective - before.objective < _STALL * self.nat
        is_held_back = (
            after.params.damping < before.params.damping and axes.gain_left > AUTO_TOL * self.nat
        )
        return (has_stalled and not is_held_back) or self.is_degenerate(after.params, after.stats)

    def is_degenerate(self, params: State, stats: Statistics) -> bool:
        """Whether a class is closing in on single values, where the likelihood has no maximum."""
        drift = (params.coordinates - self._reference) * (
            self._has_classes & self.parameters.is_positive
        )
        slopes = np.sign(drift) * stats.gradient / params.steps
        return bool(((np.abs(drift) > _COLLAPSE) & (slopes > _COLLAPSE_SLOPE * self.nat)).any())
