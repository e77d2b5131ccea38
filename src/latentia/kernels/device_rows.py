"""Rows that live on a device, and the choice between the fused kernels and their plain twins."""

import functools
import importlib.util
import os
import warnings
from collections.abc import Callable, Hashable, Iterator
from typing import Any

import array_api_compat
import numpy as np

from latentia.data.devices import namespace, on_device_of, take, to_host
from latentia.data.types import Array
from latentia.kernels import array_api
from latentia.kernels.constants import Moments

_TRIED = 3001  # rows, which no tile divides
# Whether each fused pass has agreed with its twin, in this process.
_VERDICTS: dict[Hashable, bool] = {}


def _as_tensor(X: Any) -> Any:
    """X for the fused kernels, or None where they cannot run. Triton's interpreter takes CPU tensors."""
    if not all(map(importlib.util.find_spec, ("torch", "triton"))):
        return None
    if not (array_api_compat.is_torch_array(X) or array_api_compat.is_cupy_array(X)):
        return None
    import torch

    tensor = X if array_api_compat.is_torch_array(X) else torch.from_dlpack(X)
    runs = (tensor.is_cuda and not torch.version.hip) or os.environ.get("TRITON_INTERPRET") == "1"
    return tensor.contiguous() if runs and X.shape[1] else None


class Resident:
    """Whatever a pass needs of the rows goes up once."""

    def __init__(self, X: Any) -> None:
        self.has_missing = array_api.has_missing(X)
        tensor = None if self.has_missing else _as_tensor(X)
        self.X, self._can_fuse = (X, False) if tensor is None else (tensor, True)
        self._weights: tuple[Array | None, Any] = None, None

    def _own(self, weights: Array) -> Any:
        """On the device; None if all are 1."""
        if self._weights[0] is not weights:
            self._weights = weights, None if (weights == 1).all() else on_device_of(weights, self.X)
        return self._weights[1]

    @functools.cached_property
    def _fused(self) -> Any:
        from latentia.kernels.gpu.passes import Passes

        return Passes(self.X)

    def _is_sound(
        self, name: str, shape: tuple[int, ...], agrees: Callable[[Any, Any], bool]
    ) -> bool:
        """On its first use for a kind of job, a fused pass is tried beside its twin."""
        key = name, self.X.dtype, (shape[0] - 1).bit_length(), shape[1:]
        if self._can_fuse and key not in _VERDICTS:
            first = take(self.X, slice(_TRIED))
            try:
                trial = (
                    type(self._fused)(first, self._fused.origin),
                    on_device_of(1.0 + np.arange(len(first)) % 3, first),
                )
                fault = "" if agrees(*trial) else "disagrees with the plain one"
            except Exception as error:  # a compiler or a driver raises many kinds
                fault = f"does not run here ({type(error).__name__}: {str(error)[-200:]})"
            _VERDICTS[key] = not fault
            if fault:
                warnings.warn(
                    f"the fused {name} pass {fault}, so the plain, slower one is used", stacklevel=2
                )
        return self._can_fuse and _VERDICTS[key]

    def _fuses_lloyd(self, centres: Array) -> bool:
        def agrees(passes: Any, weights: Any) -> bool:
            labels, table = passes.lloyd(weights, centres)
            ours, same, best = array_api.fetched(
                table,
                array_api.cluster_sums(passes.X, weights, labels.long(), centres),
                array_api.cluster_sums(
                    passes.X, weights, array_api.labels_of(passes.X, False, centres), centres
                ),
            )
            return _close(_widened(ours), same) and _close(ours[:, -1].sum(), best[:, -1].sum())

        return self._is_sound("k-means", centres.shape, agrees)

    def lloyd_pass(
        self, weights: Array, centres: Array, before: Any, known: Array | None
    ) -> tuple[Array, int, Any]:
        """The clusters' sums, the rows whose label is not as `before`, and the labels on the device."""
        xp = namespace(self.X)
        own = self._own(weights)
        if is_fused := known is None and self._fuses_lloyd(centres):
            labels, table = self._fused.lloyd(own, centres)
        else:
            table = array_api.cluster_sums(
                self.X, own, labels := self._labels(centres, known), centres
            )
        if before is None:
            found = array_api.fetched(table)[0]
            changed = np.array(len(weights))
        else:
            found, changed = array_api.fetched(table, xp.count_nonzero(labels != before))
        return _widened(found) if is_fused else found, int(changed), labels

    def _labels(self, centres: Array, known: Array | None) -> Any:
        labels = (
            self._fused.labels(centres).long()
            if self._fuses_lloyd(centres)
            else array_api.labels_of(self.X, self.has_missing, centres)
        )
        return (
            labels
            if known is None
            else namespace(labels).where((own := on_device_of(known, labels)) < 0, labels, own)
        )

    def nearest(self, centres: Array, known: Array | None) -> tuple[Array, Array]:
        labels = self._labels(centres, known)
        return to_host(labels).astype(np.int32), to_host(
            array_api.squares_of(self.X, centres, labels)
        )

    def sums_of(self, weights: Array, labels: Array, centres: Array) -> Array:
        return to_host(
            array_api.cluster_sums(
                self.X, self._own(weights), on_device_of(labels.astype(np.int64), self.X), centres
            )
        )

    def _fuses_mixture(self, means: Array, whiten: Array, constants: Array) -> bool:
        def agrees(passes: Any, weights: Any) -> bool:
            ours = passes.mixture(weights, means, whiten, constants)
            theirs = array_api.mixture_pass(passes.X, False, weights, means, whiten, constants)
            joints = (
                next(passes.log_joints(means, whiten, constants)),
                next(array_api.log_joints(passes.X, False, means, whiten, constants)),
            )
            return all(map(_close, (*ours[0], ours[1]), (*theirs[0], theirs[1]))) and _close(
                *array_api.fetched(joints[0][:, : joints[1].shape[1]], joints[1])
            )

        return (
            self._can_fuse
            and self._fused.keeps_digits(means, whiten)
            and self._is_sound("Gaussian", whiten.shape, agrees)
        )

    def mixture_pass(
        self, weights: Array, means: Array, whiten: Array, constants: Array
    ) -> tuple[Moments, float]:
        if self._fuses_mixture(means, whiten, constants):
            found: tuple[Moments, float] = self._fused.mixture(
                self._own(weights), means, whiten, constants
            )
            return found
        return array_api.mixture_pass(
            self.X, self.has_missing, self._own(weights), means, whiten, constants
        )

    def of_joints(self, question: Callable[[Any], Any], *gaussians: Array) -> Array:
        """What is asked of the (k, rows) log joints, chunk by chunk. Only the answer comes down."""
        joints: Iterator[Any] = (
            self._fused.log_joints(*gaussians)
            if self._fuses_mixture(*gaussians)
            else array_api.log_joints(self.X, self.has_missing, *gaussians)
        )
        return to_host(namespace(self.X).concat([question(joint) for joint in joints], axis=-1))

    def likeliest(self, *gaussians: Array) -> Array:
        return self.of_joints(lambda joint: namespace(joint).argmax(joint, axis=0), *gaussians)

    def scores(self, *gaussians: Array) -> Array:
        return self.of_joints(lambda joint: array_api.normalized(joint)[1], *gaussians)

    def posterior(self, *gaussians: Array) -> tuple[Array, Array]:
        def both(joint: Any) -> Any:
            shares, scores = array_api.normalized(joint)
            return namespace(joint).concat([shares, scores[None, :]])

        found = self.of_joints(both, *gaussians)
        return found[:-1], found[-1]


def _widened(table: Array) -> Array:
    """With the weight that is missing in each column, which is none."""
    return np.hstack([table[:, :-2], np.zeros((len(table), table.shape[1] - 2)), table[:, -2:]])


def _close(ours: Any, theirs: Any) -> bool:
    return bool(np.abs(ours - theirs).max() <= 1e-7 * np.abs(theirs).max())
