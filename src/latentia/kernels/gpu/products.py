"""Gaussian passes as two matrix products over each row's features.

A feature is the product of two of a row's cells, where column D stands for a 1. `pairs` is (2, F).
A log density is linear in the features, and the moments are their sums. So diagonal and full
covariances differ only in the pairs. Tiles are (components, rows).
"""

import triton
import triton.language as tl

from latentia.kernels.gpu.tiles import INFINITY, Tile, add_product, cells_at, weights_at


@triton.jit
def _pairs_at(pairs: Tile, f: Tile, D: tl.constexpr, F: tl.constexpr) -> Tile:
    return tl.load(pairs + f, f < F, D), tl.load(pairs + F + f, f < F, D)


@triton.jit
def _features(
    X: Tile, origin: Tile, rows: Tile, a: Tile, b: Tile, n: Tile, D: tl.constexpr
) -> Tile:
    first = tl.where(a < D, cells_at(X, origin, rows, a, n, D), 1.0)
    return first * tl.where(b < D, cells_at(X, origin, rows, b, n, D), 1.0)


@triton.jit
def whole_pass(
    X: Tile, weights: Tile, origin: Tile, pairs: Tile, coefs: Tile, sums: Tile, n: Tile, k: Tile,
    D: tl.constexpr, F: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr, BF: tl.constexpr,
) -> None:  # fmt: skip
    """Run a whole E-step whose components and features fit one tile.

    Each program writes one row of `sums`, which ends with its part of the objective.
    """
    j, f = tl.arange(0, BK)[:, None], tl.arange(0, BF)
    a, b = _pairs_at(pairs, f, D, F)
    inside = (j < k) & (f < F)[None, :]
    tile_coefs = tl.load(coefs + j * F + f[None, :], inside, 0.0)
    floor = tl.where(j < k, tl.zeros((BK, BN), tl.float64), -INFINITY)
    total = tl.zeros((BK, BF), tl.float64)
    objective = tl.zeros((BN,), tl.float64)
    for first in range(tl.program_id(0) * BN, n, tl.num_programs(0) * BN):
        rows = first + tl.arange(0, BN)
        features = _features(X, origin, rows[:, None], a[None, :], b[None, :], n, D)
        joint = add_product(floor, tile_coefs, tl.trans(features))
        top = tl.max(joint, 0)
        shares = tl.exp(joint - top[None, :])
        mass = tl.sum(shares, 0)
        row_weights = weights_at(weights, rows, n)
        objective += row_weights * (top + tl.log(mass))
        total = add_product(total, shares * (row_weights / mass)[None, :], features)
    line = sums + tl.program_id(0).to(tl.int64) * (k * F + 1)
    tl.store(line + j * F + f[None, :], total, inside)
    tl.store(line + k * F, tl.sum(objective))


@triton.jit
def densities(
    X: Tile, origin: Tile, pairs: Tile, coefs: Tile, table: Tile, scores: Tile, n: Tile, k: Tile,
    D: tl.constexpr, F: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr, BF: tl.constexpr,
) -> None:  # fmt: skip
    """Write the (k, n) log joints, and each row's log-likelihood by a running sum over the components."""
    rows = tl.program_id(0) * BN + tl.arange(0, BN)
    top = tl.full((BN,), -INFINITY, tl.float64)
    mass = tl.zeros((BN,), tl.float64)
    for component in range(0, k, BK):
        j = component + tl.arange(0, BK)[:, None]
        joint = tl.where(j < k, tl.zeros((BK, BN), tl.float64), -INFINITY)
        for feature in range(0, F, BF):
            f = feature + tl.arange(0, BF)
            a, b = _pairs_at(pairs, f, D, F)
            features = _features(X, origin, rows[:, None], a[None, :], b[None, :], n, D)
            tile_coefs = tl.load(coefs + j * F + f[None, :], (j < k) & (f < F)[None, :], 0.0)
            joint = add_product(joint, tile_coefs, tl.trans(features))
        tl.store(table + j.to(tl.int64) * n + rows[None, :], joint, (j < k) & (rows < n)[None, :])
        higher = tl.maximum(top, tl.max(joint, 0))
        mass = mass * tl.exp(top - higher) + tl.sum(tl.exp(joint - higher[None, :]), 0)
        top = higher
    tl.store(scores + rows, top + tl.log(mass), rows < n)


@triton.jit
def posteriors(
    weights: Tile, table: Tile, scores: Tile, objectives: Tile, n: Tile, k: Tile, BN: tl.constexpr
) -> None:
    """Turn the log joints into weighted posteriors, so that `moments` takes no exponential."""
    rows = tl.program_id(0) * BN + tl.arange(0, BN)
    row_weights = weights_at(weights, rows, n)
    score = tl.load(scores + rows, rows < n, 0.0)
    places = table + rows
    for _ in range(k):
        tl.store(places, row_weights * tl.exp(tl.load(places, rows < n, 0.0) - score), rows < n)
        places += n
    tl.store(objectives + tl.program_id(0), tl.sum(row_weights * score))


@triton.jit
def moments(
    X: Tile, origin: Tile, pairs: Tile, table: Tile, sums: Tile, n: Tile, k: Tile,
    D: tl.constexpr, F: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr, BF: tl.constexpr,
) -> None:  # fmt: skip
    """Sum the features under the posteriors.

    The grid is tiles of features, tiles of components, and shares of the rows.
    """
    f = tl.program_id(0) * BF + tl.arange(0, BF)
    j = tl.program_id(1) * BK + tl.arange(0, BK)[:, None]
    a, b = _pairs_at(pairs, f, D, F)
    total = tl.zeros((BK, BF), tl.float64)
    for first in range(tl.program_id(2) * BN, n, tl.num_programs(2) * BN):
        rows = first + tl.arange(0, BN)
        shares = tl.load(
            table + j.to(tl.int64) * n + rows[None, :], (j < k) & (rows < n)[None, :], 0.0
        )
        total = add_product(
            total, shares, _features(X, origin, rows[:, None], a[None, :], b[None, :], n, D)
        )
    tl.store(
        sums + (tl.program_id(2).to(tl.int64) * k + j) * F + f[None, :],
        total,
        (j < k) & (f < F)[None, :],
    )
