"""Calls a `JointModel`'s density on many values of the hidden variable at once, and checks it."""

import itertools
import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from latentia.data.batch import Batch, read_only
from latentia.data.messages import quoted
from latentia.data.types import Array
from latentia.engine.climb import NotFinite
from latentia.models.joint.declaration import Classes, JointModel
from latentia.models.joint.parameters import CLASS_WEIGHTS, Named, Values

_CALL_ROWS, _CALL_CELLS = 2**14, 2**18  # the size of one call, whose arrays then stay in the cache


def row_densities(model: JointModel, X: Any, z: Array, p: Named) -> Array:
    with np.errstate(all="ignore"):  # far nodes may overflow, and they carry no weight
        logs = np.asarray(model.log_density(X, z, p), np.float64)
    if logs.shape != (len(z),):
        raise ValueError(
            f"log_density must return one value for each row, so shape ({len(z)},), and not "
            f"{logs.shape}. X has shape {X.shape} and z has {z.shape}; take a column as X[:, 0], "
            "and add over columns with sum(axis=1)"
        )
    return logs


class Density:
    """The density of one batch at points. A point is a unit, with one value of its hidden variable."""

    def __init__(self, model: JointModel, batch: Batch) -> None:
        self.model = model
        self.n_units = batch.units.count
        self._firsts, self._sizes = batch.units.firsts, batch.units.sizes
        self._X = batch.X
        is_matrix = isinstance(batch.X, np.ndarray) and batch.X.ndim == 2
        # Users' code reads columns, which are quickest if each is contiguous.
        self._columns = np.ascontiguousarray(batch.X.T, np.float64) if is_matrix else None
        self._call_rows = max(1, min(_CALL_ROWS, _CALL_CELLS // math.prod(batch.X.shape[1:])))

    def pieces(self, units: Array, z: Array) -> Iterator[tuple[slice, Callable[[Named], Array]]]:
        """Slices of the points, each with the function from parameters to its log p(unit | z)."""
        calls = (self._sizes[units].cumsum() - 1) // self._call_rows
        cuts = [*np.flatnonzero(np.diff(calls, prepend=-1)).tolist(), len(units)]
        for piece in itertools.starmap(slice, itertools.pairwise(cuts)):
            sizes = self._sizes[units[piece]]
            firsts = sizes.cumsum() - sizes
            rows = np.arange(sizes.sum()) + (self._firsts[units[piece]] - firsts).repeat(sizes)
            X = self._X[rows] if self._columns is None else self._columns.take(rows, axis=1).T
            yield (
                piece,
                partial(
                    self._sums, read_only(X), read_only(z[piece].repeat(sizes, axis=0)), firsts
                ),
            )

    def _sums(self, X: Any, z: Array, firsts: Array, p: Named) -> Array:
        logs = row_densities(self.model, X, z, p)
        sums = logs if len(firsts) == len(logs) else np.add.reduceat(logs, firsts)
        return np.asarray(sums + np.log(p[CLASS_WEIGHTS])[z[firsts]]) if z.ndim == 1 else sums

    def __call__(self, p: Named, units: Array, z: Array) -> Array:
        """The log density of each point. For classes, it includes the logarithm of the class's share."""
        return np.concatenate([function(p) for _, function in self.pieces(units, z)])


def random_hidden(model: JointModel, n: int) -> Array:
    """Values of the hidden variable, for a trial of the density."""
    hidden, rng = model.hidden, np.random.default_rng(0)
    return (
        rng.integers(hidden.k, size=n)
        if isinstance(hidden, Classes)
        else rng.normal(size=(n, hidden.q))
    )


def check_start(model: JointModel, rows: Batch, values: Values) -> None:
    """Raise `NotFinite`, naming the first row that has no density at these parameters."""
    n, hidden = len(rows), model.hidden
    is_classes = isinstance(hidden, Classes)
    tried = (
        [np.full(n, j) for j in range(hidden.k)]
        if isinstance(hidden, Classes)
        else [np.zeros((n, hidden.q))]
    )
    logs = np.array([row_densities(model, rows.X, z, Named(**values)) for z in tried]).max(axis=0)
    if np.isfinite(logs).all():
        return
    row = int(np.isfinite(logs).argmin())
    cells = rows.X[[row]]
    has_gap = np.isnan(cells if isinstance(cells, np.ndarray) else cells.data).any()
    advice = (
        "That row has an empty cell, which is NaN in X; give it a log density of 0, as np.nansum does"
        if has_gap
        else "Check that row's cells, the start, and the range that each parameter is declared with"
    )
    with np.printoptions(precision=4, threshold=8):
        start = ", ".join(f"{name}={value}" for name, value in values.items())
    where = "" if is_classes else " and z=0"
    raise NotFinite(
        f"log_density is {logs[row]} for row {rows.rows[row]}, at {start}{where}. {advice}"
    )


def check_density(model: JointModel, rows: Batch, values: Values, free_names: list[str]) -> None:
    """Raise unless a row's density depends on that row alone, and every free parameter is used."""
    z = random_hidden(model, len(rows))
    logs = row_densities(model, rows.X, z, Named(**values))
    some = np.arange(len(rows))[::-2].repeat(3)
    advice = "it gets any rows in any order, so whatever belongs to a row must be a column of X"
    try:
        again = row_densities(model, rows.X[some], z[some], Named(**values))
    except (ValueError, IndexError) as error:
        raise ValueError(
            f"log_density fails on other rows than the table's ({error}); {advice}"
        ) from error
    if not np.allclose(again, logs[some], equal_nan=True):
        raise ValueError(f"the log_density of a row changes with the other rows; {advice}")

    def is_used(name: str) -> bool:
        spoiled = Named(**values | {name: values[name] * np.nan})
        try:
            if np.isnan(getattr(model, "log_prior", lambda _: 0.0)(spoiled)):
                return True
            return not np.array_equal(
                row_densities(model, rows.X, z, spoiled), logs, equal_nan=True
            )
        except (ValueError, ArithmeticError, IndexError):
            return True

    is_classes = isinstance(model.hidden, Classes)
    if unused := [
        name
        for name in free_names
        if not (is_classes and name == CLASS_WEIGHTS) and not is_used(name)
    ]:
        raise ValueError(
            f"log_density does not use {quoted(unused)}; use it, or take it out of parameters"
        )
