"""The forward-backward pass of a hidden Markov model (Rabiner, 1989).

Tables are (states, rows). The fast path works on
scaled probabilities with a state in each lane. It floors tiny emissions and drops tiny forward
values, and the backward values tell how much either could have mattered; if at all, the sequence
is done again in logarithms.
"""

import numpy as np

from latentia.data.types import Array
from latentia.kernels.blocks import ROWS, STRIDE, aligned, padded, read_run
from latentia.kernels.compiler import kernel, part, signed, unsigned
from latentia.kernels.logarithms import smooth_in_logs
from latentia.kernels.posterior import LOWEST
from latentia.kernels.simd import (
    LANES,
    WIDE,
    exp,
    fma,
    if_less,
    larger,
    load,
    load_wide,
    log,
    splat,
    splat_wide,
    store,
    total,
)

_FLOOR = -300.0  # of a log emission, below the row's largest
_DROPPED = 1e-200  # forward values below this are zero, which keeps subnormals out
_TRUSTED = 1e50  # while scales and backward values stay within this, the two above cost under 1e-30
_NEGLIGIBLE = 4e-18  # a smaller posterior is exactly zero, as in a mixture

# The transitions by line and by column, padded to whole vectors; then for one sequence its
# emissions, forward values, largest log emissions and scales; a block to work in; its backward
# values; and the padded number of states.
Room = tuple[Array, Array, Array, Array, Array, Array, Array, Array, int]


@part
def _new_room(transitions: Array, longest: int) -> Room:
    k = transitions.shape[0]
    width, rows = padded(k, signed(LANES)), padded(longest, signed(ROWS))
    lines, columns = aligned(k * width, np.float64), aligned(k * width, np.float64)
    for i in range(k):
        for j in range(k):
            lines[i * width + j] = columns[j * width + i] = transitions[i, j]
    emissions, forward = aligned(rows * width, np.float64), aligned(rows * width, np.float64)
    tops, scales = aligned(rows, np.float64), aligned(rows, np.float64)
    block, backward = aligned(k * STRIDE, np.float64), aligned(rows * width, np.float64)
    return lines, columns, emissions, forward, tops, scales, block, backward, width


@part
def _exponentiate(table: Array, first: int, length: int, room: Room) -> None:
    """Emissions over their row's largest, with a row in each lane; then turned row by row."""
    emissions, tops, block, width = room[2], room[4], room[6], room[8]
    k = table.shape[0]
    for at in range(0, length, ROWS):
        count = min(ROWS, length - at)
        for j in range(k):
            read_run(table[j], first + at, count, block, j * STRIDE)
        for i in range(0, count, WIDE):
            top = splat_wide(LOWEST)
            for j in range(k):
                top = larger(load_wide(block, j * STRIDE + i), top)
            for j in range(k):
                below = larger(load_wide(block, j * STRIDE + i), LOWEST) - top
                store(block, j * STRIDE + i, exp(larger(below, _FLOOR)))
            store(tops, at + i, top)
        for i in range(count):
            for lane in range(0, width, LANES):  # a failed pass may have left NaN in the padding
                store(emissions, (at + i) * width + lane, splat(0.0))
            for j in range(k):
                emissions[unsigned((at + i) * width + j)] = block[unsigned(j * STRIDE + i)]


@part
def _times(vector: Array, at: int, matrix: Array, k: int, lane: int, width: int) -> object:
    """Some lanes of vector @ matrix. Two sums halve the wait for each multiply-add."""
    even = odd = splat(0.0)
    for i in range(0, k - 1, 2):
        even = fma(vector[unsigned(at + i)], load(matrix, i * width + lane), even)
        odd = fma(vector[unsigned(at + i + 1)], load(matrix, (i + 1) * width + lane), odd)
    if k & 1:
        even = fma(vector[unsigned(at + k - 1)], load(matrix, (k - 1) * width + lane), even)
    return even + odd


@part
def _forward(start: Array, length: int, room: Room) -> bool:
    """A row of `forward` is left undivided by its scale, so the division is off the critical path."""
    lines, _, emissions, forward, _, scales, _, _, width = room
    k, scale, least = start.size, 0.0, 1.0
    for j in range(width):
        forward[j] = start[j] * emissions[j] if j < k else 0.0
        scale += forward[j]
    for t in range(1, length):
        scales[t - 1], least, inverse, mass = scale, min(least, scale), 1 / scale, splat(0.0)
        for lane in range(0, width, LANES):
            value = _times(forward, (t - 1) * width, lines, k, lane, width)
            value = value * load(emissions, t * width + lane) * inverse
            value = if_less(value, _DROPPED, 0.0, value)
            store(forward, t * width + lane, value)
            mass = mass + value
        scale = total(mass)
    scales[length - 1] = scale
    return bool(min(least, scale) > 1 / _TRUSTED)


@part
def _backward(k: int, length: int, room: Room) -> bool:
    """Turn each row of `emissions` into emission * backward value / scale."""
    _, columns, emissions, _, _, scales, _, backward, width = room
    largest = splat(0.0)  # a sum, so that an overflow or a NaN stays in it
    for t in range(length - 1, -1, -1):
        inverse = 1 / scales[t]
        for lane in range(0, width, LANES):
            value = splat(1.0)
            if t < length - 1:
                value = _times(emissions, (t + 1) * width, columns, k, lane, width)
            largest = largest + value
            store(backward, t * width + lane, value)
            value = value * (load(emissions, t * width + lane) * inverse)
            store(emissions, t * width + lane, if_less(value, _DROPPED, 0.0, value))
    return bool(total(largest) < _TRUSTED)


@part
def _collect(k: int, length: int, weight: float, room: Room, counts: Array) -> None:
    """Add the expected transitions, four lines at a time."""
    lines, _, ahead, forward, _, scales, _, _, width = room
    for t in range(length):
        inverse = 1 / scales[t]
        for lane in range(t * width, (t + 1) * width, LANES):
            store(forward, lane, load(forward, lane) * inverse)
    for i in range(0, k, 4):
        i1, i2, i3 = min(i + 1, k - 1), min(i + 2, k - 1), min(i + 3, k - 1)
        for lane in range(0, width, LANES):
            p = q = r = s = splat(0.0)
            for at in range(0, (length - 1) * width, width):
                value = load(ahead, at + width + lane)
                p, q = (
                    fma(forward[unsigned(at + i)], value, p),
                    fma(forward[unsigned(at + i1)], value, q),
                )
                r, s = (
                    fma(forward[unsigned(at + i2)], value, r),
                    fma(forward[unsigned(at + i3)], value, s),
                )
            for row in range(i, min(i + 4, k)):
                at = row * width + lane
                store(counts, at, fma(p * weight, load(lines, at), load(counts, at)))
                p, q, r = q, r, s


@part
def _publish(
    table: Array, first: int, length: int, weight: float, filtered: bool, room: Room, scores: Array
) -> None:
    """Write the posteriors and the scores of a sequence whose passes can be trusted."""
    _, _, _, forward, tops, scales, _, backward, width = room
    k = table.shape[0]
    for at in range(0, 0 if filtered else length * width, LANES):
        store(forward, at, load(forward, at) * load(backward, at))
    for at in range(0, length, ROWS):
        for j in range(k):
            for t in range(at, min(at + ROWS, length)):
                chance = forward[unsigned(t * width + j)]
                table[j, unsigned(first + t)] = weight * chance if chance > _NEGLIGIBLE else 0.0
    for t in range(0, length, WIDE):
        store(tops, t, load_wide(tops, t) + log(larger(load_wide(scales, t), _DROPPED)))
    for t in range(length):
        scores[unsigned(first + t)] = tops[t]


@kernel
def forward_backward(
    table: Array, ends: Array, weights: Array, start: Array, transitions: Array, filtered: bool
) -> tuple[Array, Array]:
    """Turn log emissions into posteriors times `weights`, in place; `filtered` ones, or smoothed.

    Sequence s is the rows from ends[s] to ends[s + 1]. Returns each row's log-likelihood given
    the rows before it, and the weighted expected transitions.
    """
    k, n = table.shape
    longest = 0
    for s in range(ends.size - 1):
        longest = max(longest, ends[s + 1] - ends[s])
    room, scores = _new_room(transitions, longest), np.empty(n)
    width = room[8]
    counts = aligned(k * width, np.float64).reshape(k, width)
    for s in range(ends.size - 1):
        first, length = ends[s], ends[s + 1] - ends[s]
        _exponentiate(table, first, length, room)
        if _forward(start, length, room) and _backward(k, length, room):
            _collect(k, length, weights[first], room, counts)
            _publish(table, first, length, weights[first], filtered, room, scores)
        else:
            smooth_in_logs(
                table, first, length, weights[first], start, transitions, filtered, scores, counts
            )
    return scores, counts[:, :k]
