"""The launches of the GPU's kernels for each pass. Tiles are sized by registers, not by timing."""

import contextlib
import functools
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from triton import cdiv

from latentia.data.types import Array
from latentia.kernels.constants import Moments
from latentia.kernels.gpu import kmeans, products
from latentia.kernels.gpu.tiles import PROGRAMS, side

_TABLE = 2**28  # log joints held at once: 2 GiB
_CHUNK = 2**24  # cells that are rounded at a time
_MAX_TERM = 1e6  # limit on the terms of an expanded squared distance, which keeps it right to 1e-10
# Cells are scaled to at most this, so that float16 has room for centres 200 times as far.
_MAX_ROUNDED_CELL = 2.0**8
_ONE_TILE = 1024  # components times features; a larger tile spills its registers
_SAMPLE_ROWS = 4096  # rows from which the origin and the spread are estimated


class Passes:
    """The fused passes over one tensor. Each pass copies its parameters to the device once."""

    def __init__(self, X: Any, origin: Array | None = None) -> None:
        self.X = X
        self.n, self.d = X.shape
        sample = X[:: cdiv(self.n, _SAMPLE_ROWS)].double().cpu().numpy()
        self.origin = sample.mean(axis=0) if origin is None else origin
        self._spread = sample.std(axis=0)
        self._origin = self._to_device(self.origin)
        self._pairs = functools.cache(self._pairs_of)

    def _to_device(self, values: Array) -> Any:
        return torch.tensor(np.ascontiguousarray(values), device=self.X.device)

    def _empty(self, *shape: int, dtype: Any = torch.float64) -> Any:
        return self.X.new_empty(shape, dtype=dtype)

    def _launch(self, kernel: Any, grid: tuple[int, ...], *args: Any, warps: int = 4) -> None:
        """Launch a kernel on the tensor's device. Triton by itself would use the current one."""
        with torch.cuda.device(self.X.device) if self.X.is_cuda else contextlib.nullcontext():
            kernel[grid](*args, num_warps=warps, enable_fp_fusion=True)

    def lloyd(self, weights: Any, centres: Array) -> tuple[Any, Any]:
        """The labels, and each cluster's first moments, weight and inertia."""
        n = self.n
        d = self.d
        k = len(centres)
        device_centres = self._to_device(centres)
        if warps := _warps(k, d):
            labels = self._empty(n, dtype=torch.int32)
            sums = self._empty(min(2 * PROGRAMS, cdiv(n, 256)), k, d + 2)
            args = (
                self.X,
                weights,
                self._origin,
                device_centres,
                labels,
                sums,
                n,
                k,
                d,
                16,
                side(k),
                side(d),
            )
            self._launch(kmeans.whole_pass, (len(sums),), *args, warps=warps)
            return labels, sums.sum(0)
        labels = self._rank(device_centres)
        ordered, order = labels.to(torch.int16 if k < 2**15 else torch.int32).sort(stable=True)
        starts = torch.searchsorted(
            ordered, torch.arange(k + 1, dtype=ordered.dtype, device=device_centres.device)
        )
        sums = self._empty(max(1, min(cdiv(8 * PROGRAMS, k), n // (256 * k))), k, d + 2)
        width = side(d, 128)
        self._launch(
            kmeans.add_sorted,
            (k, len(sums)),
            self.X,
            weights,
            device_centres,
            order,
            starts,
            sums,
            n,
            k,
            d,
            2048 // width,
            width,
        )
        return labels, sums.sum(0)

    def labels(self, centres: Array) -> Any:
        if _warps(len(centres), self.d):
            return self.lloyd(None, centres)[0]
        return self._rank(self._to_device(centres))

    @functools.cached_property
    def _rounded(self) -> tuple[Any, Any, float]:
        """The rows in float16, their `sizes`, and the factor that they were scaled by."""
        low, high = self.X.aminmax(dim=0)
        reach = float(torch.maximum(high - self._origin, self._origin - low).max())
        scale = _MAX_ROUNDED_CELL / reach if reach > 0 else 1.0
        step = cdiv(_CHUNK, self.d)
        cells = self._empty(self.n, cdiv(self.d, 16) * 16, dtype=torch.float16)
        sizes = self._empty(self.n, 2, dtype=torch.float32)
        for rows in (slice(first, first + step) for first in range(0, self.n, step)):
            cells[rows], sizes[rows] = _to_float16((self.X[rows] - self._origin) * scale)
        return cells, sizes, scale

    def _rank(self, centres: Any) -> Any:
        """Each row's nearest centre: ranked in float16, and again in float64 where that leaves doubt."""
        cells, sizes, scale = self._rounded
        n = self.n
        k = len(centres)
        shifted = centres - self._origin
        rounded, centre_sizes = _to_float16(shifted * scale)
        norms = shifted.square().sum(1) / 2
        labels, queue = self._empty(2, n, dtype=torch.int32)
        count = self.X.new_zeros(1, dtype=torch.int32)
        args = (
            cells,
            sizes,
            rounded,
            (norms * scale**2).float(),
            centre_sizes.amax(0),
            labels,
            queue,
            count,
            n,
            k,
        )
        self._launch(
            kmeans.rank_roughly,
            (cdiv(n, 128),),
            *args,
            cells.shape[1],
            128,
            side(k, 128),
            side(self.d, 64),
            warps=8,
        )
        grid = (min(4 * PROGRAMS, cdiv(n, 64)),)
        self._launch(
            kmeans.rank_exactly,
            grid,
            self.X,
            self._origin,
            shifted,
            norms,
            labels,
            queue,
            count,
            n,
            k,
            self.d,
            64,
            side(k),
            16,
        )
        return labels

    def keeps_digits(self, means: Array, whiten: Array) -> bool:
        """Whether no component is so far, or so thin, that its features would cancel."""
        reach = np.abs(means - self.origin) + self._spread
        terms = whiten * reach if whiten.ndim == 2 else np.abs(whiten) @ reach[..., None]
        return bool((terms**2).reshape(len(means), -1).sum(axis=1).max() <= _MAX_TERM)

    def _pairs_of(self, is_full: bool) -> tuple[Array, Any]:
        """The column pairs of the second moments on the host, and those of all features on the device.

        The features are the squares or the products, then the cells, and last a 1.
        """
        d = self.d
        columns = np.arange(self.d + 1)
        pairs = np.hstack(
            [np.tril_indices(d) if is_full else [columns[:-1]] * 2, [columns, np.full(d + 1, d)]]
        )
        return pairs[:, : -d - 1], self._to_device(pairs.astype(np.int32))

    def _coefficients(self, means: Array, whiten: Array, constants: Array) -> tuple[Any, Any]:
        """The pairs, and the (k, F) coefficients of their features."""
        (a, b), pairs = self._pairs(whiten.ndim == 3)
        shifted = means - self.origin
        if whiten.ndim == 2:
            squares, linear = whiten**2 / -2, whiten**2 * shifted
        else:
            precisions = whiten.mT @ whiten
            squares = -precisions[:, a, b] / (1 + (a == b))
            linear = (precisions @ shifted[..., None])[..., 0]
        return pairs, self._to_device(
            np.column_stack([squares, linear, constants - (linear * shifted).sum(axis=1) / 2])
        )

    def _densities(self, pairs: Any, coefs: Any) -> Iterator[tuple[slice, Any, Any]]:
        """Yield the slice, the log joints and the log-likelihoods of each chunk of rows."""
        k, size = coefs.shape
        step = max(1, _TABLE // k)
        for first in range(0, self.n, step):
            rows = slice(first, first + step)
            X = self.X[rows]
            n = len(X)
            table = self._empty(k, n)
            scores = self._empty(n)
            self._launch(
                products.densities,
                (cdiv(n, 64),),
                X,
                self._origin,
                pairs,
                coefs,
                table,
                scores,
                n,
                k,
                self.d,
                size,
                64,
                side(k),
                16,
            )
            yield rows, table, scores

    def log_joints(self, means: Array, whiten: Array, constants: Array) -> Iterator[Any]:
        return (
            table for _, table, _ in self._densities(*self._coefficients(means, whiten, constants))
        )

    def _sums(self, weights: Any, pairs: Any, coefs: Any) -> Any:
        """The flattened (k, F) sums of the features, followed by the objective."""
        k, size = coefs.shape
        total = None
        if warps := _warps(k, size):
            sums = self._empty(min(2 * PROGRAMS, cdiv(self.n, 256)), k * size + 1)
            args = self.X, weights, self._origin, pairs, coefs, sums, self.n, k, self.d, size, 16
            self._launch(products.whole_pass, (len(sums),), *args, side(k), side(size), warps=warps)
            return sums.sum(0)
        for rows, table, scores in self._densities(pairs, coefs):
            n = len(scores)
            tiles = (cdiv(size, 64), cdiv(k, 64))
            objectives = self._empty(cdiv(n, 512))
            sums = self._empty(min(cdiv(2 * PROGRAMS, tiles[0] * tiles[1]), cdiv(n, 256)), k * size)
            self._launch(
                products.posteriors,
                (len(objectives),),
                None if weights is None else weights[rows],
                table,
                scores,
                objectives,
                n,
                k,
                512,
            )
            self._launch(
                products.moments,
                (*tiles, len(sums)),
                self.X[rows],
                self._origin,
                pairs,
                table,
                sums,
                n,
                k,
                self.d,
                size,
                16,
                side(k),
                64,
            )
            chunk_total = torch.cat([sums.sum(0), objectives.sum(0, keepdim=True)])
            total = chunk_total if total is None else total + chunk_total
        return total

    def mixture(
        self, weights: Any, means: Array, whiten: Array, constants: Array
    ) -> tuple[Moments, float]:
        """The moments about `means`, and the log-likelihood, of a whole E-step."""
        totals = self._sums(weights, *self._coefficients(means, whiten, constants)).cpu().numpy()
        sums = totals[:-1].reshape(len(means), -1)
        shifted = means - self.origin
        squares, raw = np.hsplit(sums[:, :-1], [-self.d])
        mass = sums[:, -1].copy()
        first = raw - mass[:, None] * shifted
        if whiten.ndim == 2:
            return (mass, first, squares - shifted * (raw + first)), float(totals[-1])
        a, b = self._pairs(True)[0]
        second = np.empty(whiten.shape)
        second[:, a, b] = second[:, b, a] = (
            squares - shifted[:, a] * raw[:, b] - first[:, a] * shifted[:, b]
        )
        return (mass, first, second), float(totals[-1])


def _warps(k: int, width: int) -> int:
    """The warps for a tile that holds the whole job, one for each 16 by 16; or 0 if no tile does."""
    area = side(k, _ONE_TILE) * side(width, _ONE_TILE)
    return area // 256 if area <= _ONE_TILE else 0


def _to_float16(values: Any) -> tuple[Any, Any]:
    """The values in float16, padded with zeros to a whole tile; and each row's length and rounding error."""
    cells = values.clamp(-6e4, 6e4).half()
    sizes = torch.linalg.vector_norm(torch.stack([cells.double(), values - cells], 1), dim=2)
    return torch.nn.functional.pad(cells, (0, -values.shape[1] % 16)), sizes.float()
