"""The entries of fitted attributes that the user holds, from `fixed={name: array}`."""

from collections.abc import Iterator
from typing import cast

import numpy as np

from latentia.data.messages import check_choice, quoted
from latentia.data.types import Array
from latentia.families.attributes import Axis, Range
from latentia.fitting.attribute_trees import Path, Tree, branches, label_of, map_arrays
from latentia.fitting.declarations import DeclaredArray, declarations
from latentia.fitting.definition import Attributes, Definition
from latentia.fitting.layout import Layout

_FROM_THE_TABLE = "levels", "columns", "shifts"  # fields of a distribution that are no parameters
_SYMMETRIC = Range.COVARIANCE, Range.CORRELATION
_REPAIRS = 40  # each gives a matrix's free entries more room, until it is positive definite


class HeldValues:
    """An array for each attribute with held entries, in which NaN is a free entry.

    Attributes:
        arrays: Those arrays by their paths, in the declared shapes.
    """

    def __init__(self, definition: Definition, layout: Layout) -> None:
        self._declared = declarations(definition, layout)
        for name in definition.held_entries:
            check_choice("attribute in fixed", name, definition.fixable)
        self.arrays = {
            path: _checked(label_of(path), values, self._declared[path])
            for path, values in self._leaves(definition.held_entries, ())
        }

    def _leaves(self, tree: Tree, path: Path) -> Iterator[tuple[Path, Tree]]:
        if path in self._declared:
            yield path, tree
            return
        known = [other[len(path)] for other in self._declared if other[: len(path)] == path]
        if not branches(tree):
            raise ValueError(
                f"{label_of(path)} in fixed must be a dict, with keys among {quoted(dict.fromkeys(known))}"
            )
        for key, branch in branches(tree).items():
            if key in known or key not in _FROM_THE_TABLE:
                check_choice(
                    f"part of {label_of(path)} in fixed" if path else "attribute in fixed",
                    key,
                    known,
                )
                yield from self._leaves(branch, (*path, key))

    def range_of(self, path: Path) -> Range:
        return self._declared[path].attribute.range

    def _like(self, path: Path, leaf: Array) -> Array:
        """The held array in the shape of a fitted one, which may keep only a covariance's diagonal."""
        held = self.arrays[path]
        if held.ndim == leaf.ndim:
            return held
        if np.nan_to_num(held * (1 - np.eye(held.shape[-1]))).any():
            raise ValueError(f"{label_of(path)} is diagonal, so its other entries can only be 0")
        return np.asarray(np.einsum("jaa->ja", held))

    def put(self, attributes: Attributes) -> Attributes:
        """The attributes with the held entries put in. Free ones move only to stay in their range."""

        def put(path: Path, leaf: Array) -> Array:
            if path not in self.arrays:
                return leaf
            held = self._like(path, leaf)
            within = self.range_of(path)
            if within is Range.PROBABILITY:
                leaf = _with_remaining_share(leaf, held)
            elif within in _SYMMETRIC and leaf.ndim == self.arrays[path].ndim:
                leaf = _positive_definite(leaf, held, is_correlation=within is Range.CORRELATION)
            return np.where(np.isnan(held), leaf, held).astype(leaf.dtype)

        return cast(Attributes, map_arrays(put, dict(attributes)))


def _checked(name: str, values: Tree, declared: DeclaredArray) -> Array:
    """The user's array in the declared shape. Components that it leaves out at the end are free."""
    try:
        given = np.array(values, np.float64)
    except (TypeError, ValueError):
        raise ValueError(
            f"{name} in fixed must be an array of numbers, with NaN where it is free"
        ) from None
    shape = declared.shape
    given = np.full(shape, given) if not given.ndim else given
    fits = given.ndim == len(shape) and all(
        size == full or (size < full and axis in (Axis.COMPONENT, Axis.GROUP))
        for size, full, axis in zip(given.shape, shape, declared.attribute.axes, strict=True)
    )
    if not fits or np.isinf(given).any():
        raise ValueError(
            f"{name} in fixed must have shape {shape}, not {given.shape}, and be finite or NaN"
        )
    held = np.pad(
        given,
        [(0, full - size) for size, full in zip(given.shape, shape, strict=True)],
        constant_values=np.nan,
    )
    if declared.attribute.range in _SYMMETRIC:
        if (np.abs(held - held.mT) > 1e-9 * np.abs(held)).any():
            raise ValueError(f"{name} in fixed must be symmetric")
        held = np.where(np.isnan(held), held.mT, held)
    if declared.attribute.range is Range.PROBABILITY:
        totals = np.nansum(held, axis=-1)
        is_short = (totals < 1 - 1e-6) & ~np.isnan(held).any(axis=-1)
        if (held < 0).any() or (totals > 1 + 1e-6).any() or is_short.any():
            raise ValueError(f"{name} in fixed must be probabilities that can add up to 1")
    return held


def _with_remaining_share(shares: Array, held: Array) -> Array:
    """The free probabilities, scaled to what the held ones leave. That is their exact M-step."""
    free = (shares + 1e-300) * np.isnan(held)
    left = np.maximum(1 - np.nansum(held, axis=-1, keepdims=True), 0)
    return np.asarray(left * (free / np.maximum(free.sum(axis=-1, keepdims=True), 1e-300)))


def _positive_definite(matrices: Array, held: Array, *, is_correlation: bool) -> Array:
    """The matrices with the held entries put in. They keep their other correlations, if that is possible."""
    variances, wanted = (np.einsum("...aa->...a", array) for array in (matrices, held))
    with np.errstate(all="ignore"):
        stretch = np.nan_to_num(np.sqrt(wanted / variances), nan=1.0, posinf=1.0)
    is_free = np.isnan(held)
    matrices = np.where(is_free, matrices * stretch[..., None] * stretch[..., None, :], held)
    room = np.where(np.eye(held.shape[-1]), 1.0 if is_correlation else 1.5, 0.7)
    for _ in range(_REPAIRS):
        scales = np.sqrt(np.abs(np.einsum("...aa->...a", matrices))) + 1e-150
        is_bad = (
            np.linalg.eigvalsh(matrices / scales[..., None] / scales[..., None, :])[..., 0] < -1e-12
        )
        if not is_bad.any():
            break
        matrices = np.where(is_free & is_bad[..., None, None], matrices * room, matrices)
    return matrices
