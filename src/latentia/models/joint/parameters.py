"""The named parameters of a `JointModel`, and the vector of coordinates of their free entries."""

from collections.abc import Collection, Mapping
from types import SimpleNamespace
from typing import Any, TypeAlias

import numpy as np

from latentia.data.messages import check_choice, quoted
from latentia.data.types import Array
from latentia.families.numerical_steps import POSITIVE_RANGES, from_coordinate, to_coordinate
from latentia.models.joint.declaration import Classes, JointModel, Normal

Values: TypeAlias = dict[str, Any]
Fixed: TypeAlias = Mapping[str, Any] | Collection[str]

CLASS_WEIGHTS = "weights"
MAX_FREE = 200  # a step evaluates the density about the square of this many times
_RANGES = "real", "positive", "probability", "simplex", "location", "scale"
_MIN_SHARE = (
    1e-4  # a free probability starts at least this far from 0 and 1, which it could not leave
)


class Named(SimpleNamespace):
    """The parameters as the user's methods get them: `p.beta`, or `p["beta"]`."""

    def __getitem__(self, name: str) -> Any:
        return vars(self)[name]


def declared_ranges(model: JointModel) -> dict[str, str]:
    """The range of each parameter by name. The shares of any classes come last."""
    name = type(model).__name__
    if not isinstance(getattr(model, "hidden", None), Classes | Normal):
        raise ValueError(
            f"{name} needs an attribute hidden, which is lt.Classes(k) or lt.Normal(q)"
        )
    if not isinstance(getattr(model, "parameters", None), Mapping):
        raise ValueError(f'{name} needs an attribute parameters, such as {{"sigma": "positive"}}')
    for parameter, range_name in model.parameters.items():
        check_choice(f'range of "{parameter}",', range_name, _RANGES)
    if isinstance(model.hidden, Normal):
        return dict(model.parameters)
    if CLASS_WEIGHTS in model.parameters:
        raise ValueError(
            f'"{CLASS_WEIGHTS}" are the shares of the classes, which are added for you; leave them '
            "out of parameters and of the density"
        )
    return {**model.parameters, CLASS_WEIGHTS: "simplex"}


def starting_values(
    model: JointModel, X: Array, rng: np.random.Generator, given: Mapping[str, Any]
) -> Values:
    """The model's own start as arrays of floats, with the `given` values in place of its own."""
    ranges = declared_ranges(model)
    values = model.start(X, rng)
    if not isinstance(values, Mapping):
        raise ValueError(
            f"start must return a dict with a value for each of {quoted(model.parameters)}"
        )
    for name in (*values, *given):
        check_choice("parameter", name, ranges)
    if isinstance(model.hidden, Classes):
        values = {CLASS_WEIGHTS: np.full(model.hidden.k, 1 / model.hidden.k), **values}
        _shaped(CLASS_WEIGHTS, values[CLASS_WEIGHTS], (model.hidden.k,))
    if absent := [name for name in ranges if name not in values]:
        raise ValueError(f"start gives no value for {quoted(absent)}")
    return {
        name: _shaped(name, given.get(name, values[name]), np.shape(values[name]))
        for name in ranges
    }


def held_values(fixed: Fixed | None, start: Values) -> Values:
    """For each parameter, an array of its held entries, with NaN for the free ones."""
    fixed = [fixed] if isinstance(fixed, str) else fixed or ()
    held = {name: np.full(np.shape(value), np.nan) for name, value in start.items()}
    for name in fixed:
        check_choice("parameter", name, start)
        held[name] = _shaped(
            name, (fixed if isinstance(fixed, Mapping) else start)[name], held[name].shape
        )
    return held


def _shaped(name: str, value: Any, shape: tuple[int, ...]) -> Array:
    try:
        return np.array(np.broadcast_to(np.asarray(value, np.float64), shape))
    except (ValueError, TypeError):
        raise ValueError(f'"{name}" must be numbers of shape {shape}, not {value!r}') from None


class Parameters:
    """Converts the parameters to the coordinates of their free entries, and back.

    The free entries of a simplex share what the held ones leave. Their coordinates are log ratios
    to the first of them.

    Attributes:
        labels: The label of every entry, such as "beta[0]".
        entries: For each coordinate, the position of its entry among all the entries.
        names: For each coordinate, the name of its parameter.
        has_units: For each coordinate, whether it is in the user's units, and so of unknown scale.
    """

    def __init__(self, ranges: dict[str, str], held: Values) -> None:
        self.ranges = ranges
        self.held = held
        self._is_free = {name: np.array(np.isnan(held[name])) for name in ranges}
        for name, is_free in self._is_free.items():
            if ranges[name] == "simplex":
                if not is_free.ndim:
                    raise ValueError(f'"{name}" is a simplex, so it must be an array')
                is_free &= is_free.cumsum(axis=-1) > 1
        self._ends = np.cumsum([0, *(is_free.sum() for is_free in self._is_free.values())]).tolist()
        self.size: int = self._ends[-1]
        if not 0 < self.size <= MAX_FREE:
            raise ValueError(
                f"a JointModel needs 1 to {MAX_FREE} free parameters, and this has {self.size:,}"
            )
        self.labels = [
            f"{name}{list(i) or ''}" for name in ranges for i in np.ndindex(held[name].shape)
        ]
        self.entries = np.flatnonzero(self.flatten(self._is_free))
        self.names = np.repeat(list(ranges), np.diff(self._ends))
        self.has_units = np.array([ranges[name] in ("real", "location") for name in self.names])
        self.is_positive = np.array([ranges[name] in POSITIVE_RANGES for name in self.names])

    def flatten(self, values: Values) -> Array:
        return np.concatenate([np.ravel(values[name]) for name in self.ranges])

    def unflatten(self, entries: Array) -> Values:
        parts = np.split(entries, np.cumsum([held.size for held in self.held.values()])[:-1])
        return {
            name: part.reshape(self.held[name].shape)[()]
            for name, part in zip(self.ranges, parts, strict=True)
        }

    def coordinates(self, values: Values, margin: float = _MIN_SHARE) -> Array:
        """The coordinates of values. Probabilities are first moved to at least `margin` from 0 and 1."""
        parts = []
        for name, range_name in self.ranges.items():
            value = np.asarray(values[name])
            self._check(name, value)
            if range_name == "simplex":
                logs = np.log(np.maximum(value, max(margin, 1e-300)))
                first = np.isnan(self.held[name]).argmax(axis=-1, keepdims=True)
                value = logs - np.take_along_axis(logs, first, axis=-1)
            elif range_name == "probability":
                value = np.asarray(np.clip(value, margin, 1 - margin))
            parts.append(to_coordinate(range_name, value[self._is_free[name]]))
        return np.concatenate(parts)

    def _check(self, name: str, value: Array) -> None:
        held = self.held[name]
        is_free = np.isnan(held)
        if value.shape != held.shape:
            raise ValueError(
                f'"{name}" has shape {value.shape} in one start, and {held.shape} in another'
            )
        range_name = self.ranges[name]
        value = np.where(is_free, value, held)
        is_valid = np.isfinite(value)
        if range_name in POSITIVE_RANGES:
            is_valid &= np.where(is_free, value > 0, value >= 0)
        elif range_name in ("probability", "simplex"):
            is_valid &= (value >= 0) & (value <= 1)
        if not is_valid.all():
            raise ValueError(
                f'"{name}" is declared "{range_name}", and cannot be {value[~is_valid][0]:g}'
            )
        if range_name == "simplex":
            rest = 1 - np.nansum(held, axis=-1)
            if not np.where(is_free.any(axis=-1), rest > 0, np.abs(rest) < 1e-8).all():
                raise ValueError(f'the held entries of "{name}" do not let it add up to 1')

    def values(self, coordinates: Array) -> Values:
        values = {}
        for i, (name, range_name) in enumerate(self.ranges.items()):
            held = self.held[name]
            part = coordinates[self._ends[i] : self._ends[i + 1]]
            value = held.copy()
            value[self._is_free[name]] = from_coordinate(range_name, part)
            if range_name == "simplex":
                is_free = np.isnan(held)
                logs = np.where(is_free, np.where(self._is_free[name], value, 0.0), -1e300)
                shares = np.exp(np.maximum(logs - logs.max(axis=-1, keepdims=True), -600))
                rest = 1 - np.where(is_free, 0.0, held).sum(axis=-1, keepdims=True)
                value = np.where(is_free, rest * shares / shares.sum(axis=-1, keepdims=True), held)
            values[name] = value[()]
        return values

    def named(self, coordinates: Array) -> Named:
        return Named(**self.values(coordinates))
