"""Passes over rows on a device: by the fused Triton kernels if possible, or else by `array_api`."""

import functools
import importlib.util
import os
import warnings
from collections.abc import Callable, Hashable, Iterator
from typing import Any

import array_api_compat
import numpy as np

from latentia.data.devices import as_tensor, namespace, on_device_of, take, to_host, why_no_gpu
from latentia.data.types import Array
from latentia.kernels import array_api
from latentia.kernels.constants import Moments

# The compute capabilities of the A100, H100 and B200. Other cards lack float64 matrix units, so the
# fused kernels spill their registers there.
FUSED_CARDS = (8, 0), (9, 0), (10, 0)
_TRIAL_ROWS = 3001  # rows on which a fused pass is checked; no tile divides this number
_RTOL = 1e-7  # how closely it must agree with the plain pass, as a share of the largest result
# Whether each fused pass has agreed with the plain one, in this process.
_VERDICTS: dict[Hashable, bool] = {}


def _as_tensor(X: Any) -> Any:
    """X as a tensor for the fused kernels, or None where they cannot run.

    Triton's interpreter also takes CPU tensors.
    """
    if not all(map(importlib.util.find_spec, ("torch", "triton"))):
        return None
    if not (array_api_compat.is_torch_array(X) or array_api_compat.is_cupy_array(X)):
        return None
    import torch

    is_tensor = array_api_compat.is_torch_array(X)
    if not is_tensor and why_no_gpu("cuda"):
        return None
    tensor = X if is_tensor else as_tensor(X)
    is_nvidia = tensor.is_cuda and not torch.version.hip
    runs = (
        is_nvidia and torch.cuda.get_device_capability(tensor.device) in FUSED_CARDS
    ) or os.environ.get("TRITON_INTERPRET") == "1"
    return tensor.contiguous() if runs and X.shape[1] else None


class DeviceRows:
    """Rows on a device, with their passes. What a pass needs of the rows is copied there only once."""

    def __init__(self, X: Any) -> None:
        self.has_missing = array_api.has_missing(X)
        tensor = None if self.has_missing else _as_tensor(X)
        self.X = X if tensor is None else tensor
        self._can_fuse = tensor is not None
        self._weights: tuple[Array | None, Any] = None, None

    def _device_weights(self, weights: Array) -> Any:
        """The weights on the device, or None if all are 1."""
        if self._weights[0] is not weights:
            self._weights = weights, None if (weights == 1).all() else on_device_of(weights, self.X)
        return self._weights[1]

    @functools.cached_property
    def _fused(self) -> Any:
        from latentia.kernels.gpu.passes import Passes

        return Passes(self.X)

    def _is_verified(
        self, name: str, shape: tuple[int, ...], agrees: Callable[[Any, Any], bool]
    ) -> bool:
        """Whether a fused pass can be used. On its first use for a kind of job, `agrees` checks it."""
        key = name, self.X.dtype, (shape[0] - 1).bit_length(), shape[1:]
        if self._can_fuse and key not in _VERDICTS:
            first = take(self.X, slice(_TRIAL_ROWS))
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
            fused, plain, optimal = array_api.fetch_all(
                table,
                array_api.cluster_sums(passes.X, weights, labels.long(), centres),
                array_api.cluster_sums(
                    passes.X, weights, array_api.labels_of(passes.X, False, centres), centres
                ),
            )
            return _close(_with_missing_weights(fused), plain) and _close(
                fused[:, -1].sum(), optimal[:, -1].sum()
            )

        return self._is_verified("k-means", centres.shape, agrees)

    def lloyd_pass(
        self, weights: Array, centres: Array, before: Any, known: Array | None
    ) -> tuple[Array, int, Any]:
        """The clusters' sums, how many labels differ from `before`, and the labels on the device."""
        xp = namespace(self.X)
        device_weights = self._device_weights(weights)
        is_fused = known is None and self._fuses_lloyd(centres)
        if is_fused:
            labels, table = self._fused.lloyd(device_weights, centres)
        else:
            labels = self._labels(centres, known)
            table = array_api.cluster_sums(self.X, device_weights, labels, centres)
        if before is None:
            sums = array_api.fetch_all(table)[0]
            changed = np.array(len(weights))
        else:
            sums, changed = array_api.fetch_all(table, xp.count_nonzero(labels != before))
        return _with_missing_weights(sums) if is_fused else sums, int(changed), labels

    def _labels(self, centres: Array, known: Array | None) -> Any:
        """Each row's nearest centre, or its `known` label where that is not negative."""
        labels = (
            self._fused.labels(centres).long()
            if self._fuses_lloyd(centres)
            else array_api.labels_of(self.X, self.has_missing, centres)
        )
        if known is None:
            return labels
        known_labels = on_device_of(known, labels)
        return namespace(labels).where(known_labels < 0, labels, known_labels)

    def nearest(self, centres: Array, known: Array | None) -> tuple[Array, Array]:
        """Each row's label and its squared distance to that centre, on the host."""
        labels = self._labels(centres, known)
        return to_host(labels).astype(np.int32), to_host(
            array_api.squares_of(self.X, centres, labels)
        )

    def sums_of(self, weights: Array, labels: Array, centres: Array) -> Array:
        return to_host(
            array_api.cluster_sums(
                self.X,
                self._device_weights(weights),
                on_device_of(labels.astype(np.int64), self.X),
                centres,
            )
        )

    def _fuses_mixture(self, means: Array, whiten: Array, constants: Array) -> bool:
        def agrees(passes: Any, weights: Any) -> bool:
            fused = passes.mixture(weights, means, whiten, constants)
            plain = array_api.mixture_pass(passes.X, False, weights, means, whiten, constants)
            joints = (
                next(passes.log_joints(means, whiten, constants)),
                next(array_api.log_joints(passes.X, False, means, whiten, constants)),
            )
            return all(map(_close, (*fused[0], fused[1]), (*plain[0], plain[1]))) and _close(
                *array_api.fetch_all(joints[0][:, : joints[1].shape[1]], joints[1])
            )

        return (
            self._can_fuse
            and self._fused.keeps_digits(means, whiten)
            and self._is_verified("Gaussian", whiten.shape, agrees)
        )

    def mixture_pass(
        self, weights: Array, means: Array, whiten: Array, constants: Array
    ) -> tuple[Moments, float]:
        if self._fuses_mixture(means, whiten, constants):
            result: tuple[Moments, float] = self._fused.mixture(
                self._device_weights(weights), means, whiten, constants
            )
            return result
        return array_api.mixture_pass(
            self.X, self.has_missing, self._device_weights(weights), means, whiten, constants
        )

    def map_log_joints(self, function: Callable[[Any], Any], *gaussians: Array) -> Array:
        """Apply a function to the (k, rows) log joints, chunk by chunk, and fetch only its results."""
        joints: Iterator[Any] = (
            self._fused.log_joints(*gaussians)
            if self._fuses_mixture(*gaussians)
            else array_api.log_joints(self.X, self.has_missing, *gaussians)
        )
        return to_host(namespace(self.X).concat([function(joint) for joint in joints], axis=-1))

    def likeliest(self, *gaussians: Array) -> Array:
        return self.map_log_joints(lambda joint: namespace(joint).argmax(joint, axis=0), *gaussians)

    def scores(self, *gaussians: Array) -> Array:
        return self.map_log_joints(lambda joint: array_api.normalized(joint)[1], *gaussians)

    def posterior(self, *gaussians: Array) -> tuple[Array, Array]:
        def both(joint: Any) -> Any:
            shares, scores = array_api.normalized(joint)
            return namespace(joint).concat([shares, scores[None, :]])

        stacked = self.map_log_joints(both, *gaussians)
        return stacked[:-1], stacked[-1]


def _with_missing_weights(table: Array) -> Array:
    """The fused pass's sums in the layout of `cluster_sums`, with zeros for the missing weights."""
    return np.hstack([table[:, :-2], np.zeros((len(table), table.shape[1] - 2)), table[:, -2:]])


def _close(actual: Any, expected: Any) -> bool:
    return bool(np.abs(actual - expected).max() <= _RTOL * np.abs(expected).max())
