"""K-means passes. A row of sums has a cluster's first moments about its centre, weight and inertia.

Many centres are ranked in float16. A bound on that rounding tells which rows are in doubt, and those
are ranked again in float64. The one atomic counts them; their order changes nothing.
"""

import triton
import triton.language as tl

from latentia.kernels.gpu.tiles import INFINITY, Tile, add_product, cells_at, least_of, weights_at


@triton.jit
def whole_pass(
    X: Tile, weights: Tile, origin: Tile, centres: Tile, labels: Tile, sums: Tile, n: Tile, k: Tile,
    D: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr, BD: tl.constexpr,
) -> None:  # fmt: skip
    """Label the rows and sum the clusters, where centres and columns fit one (centres, rows) tile."""
    j, a = tl.arange(0, BK)[:, None], tl.arange(0, BD)[None, :]
    shifted = tl.where(j < k, cells_at(centres, origin, j, a, k, D), 0.0)
    norms = tl.where(j < k, tl.sum(shifted * shifted, 1)[:, None], INFINITY) + tl.zeros(
        (BK, BN), tl.float64
    )
    first, inertia = tl.zeros((BK, BD), tl.float64), tl.zeros((BK, BN), tl.float64)
    mass = tl.zeros((BK, BN), tl.float64)
    slopes = -2 * shifted
    for start in range(tl.program_id(0) * BN, n, tl.num_programs(0) * BN):
        rows = start + tl.arange(0, BN)
        cells = cells_at(X, origin, rows[:, None], a, n, D)
        label = least_of(add_product(norms, slopes, tl.trans(cells)), j, 0)[1]
        tl.store(labels + rows, label, rows < n)
        offsets = cells - cells_at(centres, origin, label[:, None], a, k, D)
        members = tl.where(j == label[None, :], weights_at(weights, rows, n)[None, :], 0.0)
        first = add_product(first, members, offsets)
        mass = mass + members
        inertia += members * tl.sum(offsets * offsets, 1)[None, :]
    line = sums + (tl.program_id(0) * k + j) * (D + 2)
    tl.store(line + a, first, (j < k) & (a < D))
    tl.store(line + D, tl.sum(mass, 1)[:, None], j < k)
    tl.store(line + D + 1, tl.sum(inertia, 1)[:, None], j < k)


@triton.jit
def rank_roughly(
    cells: Tile, sizes: Tile, centres: Tile, norms: Tile, limits: Tile,
    labels: Tile, queue: Tile, count: Tile, n: Tile, k: Tile,
    D: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr, BD: tl.constexpr,
) -> None:  # fmt: skip
    """Label the rows in float16, and queue those whose label is in doubt.

    `sizes` has each rounded row's length and the length of its rounding error. `limits` has the
    largest of each over the rounded centres.
    """
    rows = tl.program_id(0) * BN + tl.arange(0, BN)
    lanes = tl.arange(0, BD)
    lines = cells + tl.minimum(rows, n - 1).to(tl.int64)[:, None] * D
    best = tl.full((BN,), INFINITY, tl.float32)
    label = tl.zeros((BN,), tl.int32)
    second = best
    for centre in range(0, k, BK):
        j = centre + tl.arange(0, BK)[None, :]
        products = tl.zeros((BN, BK), tl.float32)
        for column in range(0, D, BD):
            a = column + lanes
            centre_tile = tl.load(centres + j * D + a[:, None], (j < k) & (a < D)[:, None], 0.0)
            products = tl.dot(
                tl.load(lines + a[None, :], (a < D)[None, :], 0.0), centre_tile, products
            )
        scores = tl.load(norms + j, j < k, INFINITY) - products
        least, index = least_of(scores, j, 1)
        runner_up = tl.min(tl.where(j == index[:, None], INFINITY, scores), 1)
        second = tl.minimum(tl.minimum(second, runner_up), tl.maximum(best, least))
        label = tl.where(least < best, index, label)
        best = tl.minimum(best, least)
    tl.store(labels + rows, label, rows < n)
    length = tl.load(sizes + 2 * rows.to(tl.int64), rows < n, 0.0)
    error = tl.load(sizes + 2 * rows.to(tl.int64) + 1, rows < n, 0.0)
    centre_length = tl.load(limits)
    centre_error = tl.load(limits + 1)
    # Errors from rounding the row, rounding the centre, and float32 sums, which tensor cores truncate.
    bound = (
        error * centre_length
        + (length + error) * centre_error
        + ((D + 2) * length + 2 * (centre_length + centre_error))
        * (centre_length + centre_error)
        * 2.0**-23
    )
    in_doubt = ~(second - best > 2.02 * bound) & (rows < n)
    places = tl.cumsum(in_doubt.to(tl.int32), 0)
    tl.store(
        queue + tl.atomic_add(count, tl.max(places), sem="relaxed") + places - 1, rows, in_doubt
    )


@triton.jit
def rank_exactly(
    X: Tile, origin: Tile, shifted: Tile, norms: Tile,
    labels: Tile, queue: Tile, count: Tile, n: Tile, k: Tile,
    D: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr, BD: tl.constexpr,
) -> None:  # fmt: skip
    """Label the queued rows again in float64.

    `shifted` are the centres less the origin, and `norms` half their squared lengths.
    """
    size = tl.load(count)
    for start in range(tl.program_id(0) * BN, size, tl.num_programs(0) * BN):
        places = start + tl.arange(0, BN)
        rows = tl.load(queue + places, places < size, n)
        best = tl.full((BN,), INFINITY, tl.float64)
        label = tl.zeros((BN,), tl.int32)
        for centre in range(0, k, BK):
            j = centre + tl.arange(0, BK)[None, :]
            products = tl.zeros((BN, BK), tl.float64)
            for column in range(0, D, BD):
                a = column + tl.arange(0, BD)
                centre_tile = tl.load(shifted + j * D + a[:, None], (j < k) & (a < D)[:, None], 0.0)
                products = add_product(
                    products, cells_at(X, origin, rows[:, None], a[None, :], n, D), centre_tile
                )
            least, index = least_of(tl.load(norms + j, j < k, INFINITY) - products, j, 1)
            label = tl.where(least < best, index, label)
            best = tl.minimum(best, least)
        tl.store(labels + rows, label, rows < n)


@triton.jit
def add_sorted(
    X: Tile, weights: Tile, centres: Tile, order: Tile, starts: Tile, sums: Tile, n: Tile, k: Tile,
    D: tl.constexpr, BN: tl.constexpr, BD: tl.constexpr,
) -> None:  # fmt: skip
    """Sum each cluster's rows, which `order` lists by cluster. The grid is clusters and shares of rows."""
    j, share = tl.program_id(0), tl.program_id(1)
    begin = tl.load(starts + j) + share * BN
    end = tl.load(starts + j + 1)
    line = sums + (share.to(tl.int64) * k + j) * (D + 2)
    mass, inertia = tl.zeros((BN, 1), tl.float64), tl.zeros((BN, BD), tl.float64)
    for column in range(0, D, BD):
        a = column + tl.arange(0, BD)
        first, mass = tl.zeros((BN, BD), tl.float64), tl.zeros((BN, 1), tl.float64)
        for start in range(begin, end, tl.num_programs(1) * BN):
            places = start + tl.arange(0, BN)[:, None]
            rows = tl.load(order + places, places < end, n)
            row_weights = weights_at(weights, rows, n)
            offsets = cells_at(X, centres + j * D, rows, a[None, :], n, D)
            first = first + row_weights * offsets
            mass = mass + row_weights
            inertia = inertia + row_weights * offsets * offsets
        tl.store(line + a, tl.sum(first, 0), a < D)
    tl.store(line + D, tl.sum(mass))
    tl.store(line + D + 1, tl.sum(inertia))
