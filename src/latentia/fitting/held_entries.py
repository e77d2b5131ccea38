"""Keeps single entries of any model's attributes at the user's values while the rest are fitted.

The engine's parameters are exported, the held entries are put back, and the result is restored. So a
model needs no code for this. Its own M-step does most of the climb, and Newton steps on the score finish it.
"""

import contextlib
import functools
import itertools
from collections.abc import Callable

import numpy as np

from latentia.data.types import Array, Params, Stats
from latentia.engine.abilities import Abilities, Constraint, HasCoordinates, HasPrior, HasScore, has
from latentia.engine.climb import BrokenConstraint
from latentia.engine.coordinates import slopes_along
from latentia.engine.newton_finish import MAX_COORDINATES
from latentia.families.attributes import Range
from latentia.fitting.attribute_trees import label_of
from latentia.fitting.declarations import checked_attributes, expanded, value_at
from latentia.fitting.definition import Attributes, Definition
from latentia.fitting.held_values import HeldValues
from latentia.fitting.layout import Layout
from latentia.models.abilities import (
    Fittable,
    HasBound,
    HasGroups,
    HasOptionalGradient,
    Reflects,
    require,
)

_NUDGE = 1e-3  # moves the coordinates to where no slope is zero by accident
_STEP = 1e-6  # in a coordinate, for those slopes
_INDEPENDENT = 1e-3  # an entry counts if the others cannot make this much of its direction
_SAME = 1e-5  # values that differ by this share of their array's largest are the same
_SWEEPS = 2  # over all pairs of components, to find the order that suits the held entries


class HeldEntries(Constraint):
    """The constraint of `fixed={name: array}` on one model.

    `may_reorder` says whether the components of a start may be renumbered.
    """

    def __init__(
        self, definition: Definition, layout: Layout, model: Fittable, *, may_reorder: bool
    ) -> None:
        self.definition = definition
        self.layout = layout
        self.model = model
        self.values = HeldValues(definition, layout)
        self._may_reorder = may_reorder
        self._last: Params = None  # the last result of `project`, which needs no second projection
        self._jacobian: Array | None = None  # see `_slopes`

    def _export(self, params: Params) -> Attributes:
        return self.definition.export(self.layout, self.model, params)

    def project(self, params: Params) -> Params:
        if params is self._last:
            return params
        try:
            attributes = self.values.put(self._export(self._nearly_projected(params)))
            self._last = projected = self.definition.restore(self.layout, attributes)[1]
        except ValueError as error:
            raise BrokenConstraint(f"the entries in fixed cannot be held: {error}") from None
        return projected

    def _nearly_projected(self, params: Params) -> Params:
        """The parameters after the least move in the coordinates that gives coefficients their values.

        A regression's coordinates are whitened, so its other coefficients then make up for a held one.
        """
        model = self.model
        if not has(model, HasCoordinates):
            return params
        wanted, is_linear = self._wanted
        slopes = self._slopes(params)[is_linear]
        if not (np.count_nonzero(slopes, axis=1) > 1).any():
            return params
        misses = (wanted - self._entries(params))[is_linear]
        lengths = np.linalg.norm(slopes, axis=1) + 1e-300
        move = np.linalg.lstsq(slopes / lengths[:, None], misses / lengths, _INDEPENDENT)[0]
        return model.from_coordinates(model.to_coordinates(params) + move, params)

    @functools.cached_property
    def _wanted(self) -> tuple[Array, Array]:
        """The user's value of each held entry, and whether it may be any number, as a coefficient may."""
        arrays = self.values.arrays
        values = [held[~np.isnan(held)] for held in arrays.values()]
        is_linear = [self.values.range_of(path) is Range.FREE for path in arrays]
        return np.concatenate(values), np.repeat(is_linear, [*map(len, values)])

    def aligned(self, params: Params, objective: Callable[[Params], float]) -> Params:
        changes = self._relabellings() if self._may_reorder else []
        best = objective(params) if changes else 0.0
        for _ in range(min(_SWEEPS, len(changes))):
            before = best
            for change in changes:
                changed = change(params)
                if (value := objective(changed)) > best + 1e-9 * abs(value):
                    params, best = changed, value
            if best == before:
                break
        return params

    def _relabellings(self) -> list[Callable[[Params], Params]]:
        """The changes that leave a free model as it is: a swap of two components, or a factor's sign."""
        model = self.model
        k = self.definition.k
        if has(model, Reflects):
            return [functools.partial(model.reflected, j=j) for j in range(k)]
        if not has(model, HasGroups):
            return []
        orders = [
            np.array([{i: j, j: i}.get(a, a) for a in range(k)])
            for i, j in itertools.combinations(range(k), 2)
        ]
        return [functools.partial(model.reordered, order=order) for order in orders]

    def to_coordinates(self, params: Params) -> Array:
        return require(self.model, HasCoordinates).to_coordinates(params)

    def from_coordinates(self, vector: Array, like: Params) -> Params:
        return self.project(require(self.model, HasCoordinates).from_coordinates(vector, like))

    def _entries(self, params: Params) -> Array:
        """The values that the held entries have under these parameters."""
        attributes = expanded(self.definition, self.layout, self._export(params))
        return np.concatenate(
            [
                value_at(attributes, path)[~np.isnan(held)]
                for path, held in self.values.arrays.items()
            ]
        )

    def _slopes(self, params: Params) -> Array:
        """The slope of each held entry in each coordinate, measured once, near the first parameters."""
        if self._jacobian is None:
            model = require(self.model, HasCoordinates)
            centre = model.to_coordinates(params)
            centre = centre + _NUDGE * np.random.default_rng(0).random(len(centre))
            here, *moved = (
                self._entries(model.from_coordinates(centre + move, params))
                for move in _STEP * np.eye(len(centre) + 1, len(centre), k=-1)
            )
            changes = np.transpose(moved - here)
            self._jacobian = np.where(
                np.abs(changes) > 1e-13 * np.abs(here)[:, None], changes / _STEP, 0.0
            )
        return self._jacobian

    def count(self, params: Params) -> int:
        """How many parameters the held entries take away. Raise if the model cannot keep them.

        `params` are any start. Entries that the model ties together, as in a symmetric matrix, count once.
        """
        model = self.model
        checked_attributes(self.definition, self.layout, self.values.put(self._export(params)))
        if not has(model, HasCoordinates):
            return len(self._entries(params))
        if len(model.to_coordinates(params)) > MAX_COORDINATES:
            raise ValueError(
                f"single entries can be held only in a model of up to {MAX_COORDINATES:,} parameters"
            )
        with contextlib.suppress(BrokenConstraint):  # another start may do
            self._check_structure(self.project(params))
        slopes = self._slopes(params)
        directions = slopes / (np.linalg.norm(slopes, axis=1, keepdims=True) + 1e-300)
        return int(np.linalg.matrix_rank(directions, _INDEPENDENT)) if slopes.size else 0

    def _check_structure(self, projected: Params) -> None:
        """Raise if the model's own constraints undo the held entries."""
        model = require(self.model, HasCoordinates)
        conformed = self._export(model.from_coordinates(model.to_coordinates(projected), projected))
        wanted = self.values.put(self._export(projected))
        for path in self.values.arrays:
            actual, expected = value_at(conformed, path), value_at(wanted, path)
            if np.abs(actual - expected).max() > _SAME * np.abs(expected).max() + 1e-10:
                raise ValueError(
                    f"these entries of {label_of(path)} cannot be held alone, since the model ties "
                    "them to others; hold those alike, or choose a model that leaves them free"
                )

    def score(self, params: Params, stats: Stats) -> Array:
        """The objective's gradient in the coordinates, with the held entries put back after each move."""
        model = require(self.model, HasBound)

        def bound(moved: Params) -> float:
            return model.bound(moved, params, stats) + (
                model.log_prior(moved) if has(model, HasPrior) else 0.0
            )

        gradient = np.array(require(model, HasScore).score(params, stats))
        moving = np.flatnonzero(self._slopes(params).any(axis=0))
        gradient[moving] = slopes_along(self, params, bound, moving)
        return gradient


def abilities_for(
    definition: Definition, layout: Layout, model: Fittable, *, may_reorder: bool = False
) -> Abilities:
    """The model's abilities for the engine, under any held entries."""
    abilities = Abilities(model, definition.effort)
    if not definition.held_entries:
        return abilities
    abilities.constraint = held = HeldEntries(definition, layout, model, may_reorder=may_reorder)
    abilities.prefers_quasi_newton = False
    if has(model, HasBound):
        if has(model, HasOptionalGradient):
            model.enable_gradient()
        abilities.has_quick_score = abilities.score is not None
        abilities.coordinates = held
        abilities.score = held.score
    return abilities


def export(definition: Definition, layout: Layout, model: Fittable, params: Params) -> Attributes:
    """The fitted attributes, in which any held entries have exactly the user's values."""
    attributes = definition.export(layout, model, params)
    return HeldValues(definition, layout).put(attributes) if definition.held_entries else attributes
