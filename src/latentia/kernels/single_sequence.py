"""The scaled forward-backward pass over one sequence, with a state in each lane."""

from typing import NamedTuple

import numpy as np

from latentia.data.types import Array
from latentia.kernels.blocks import ROWS, STRIDE, aligned, padded, read_run
from latentia.kernels.compiler import part, signed, unsigned
from latentia.kernels.hmm_log_space import DROPPED, FLOOR, NEGLIGIBLE, TRUSTED, Job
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
from latentia.kernels.transpose import turn_square


class Room(NamedTuple):
    """Flat arrays. A line of states has `width` places, and those beyond the first `k` count as 0."""

    k: int
    width: int
    lines: Array  # the transitions from each state
    columns: Array  # the transitions to each state
    pairs: Array  # the expected transitions to each state, but for the factor `columns`
    block: Array  # `ROWS` rows on their way from the table or to it, with a row in each lane
    emissions: Array  # a line for each row, which the backward pass turns into its message
    forward: Array  # a line for each row, which the backward pass turns into its posterior
    tops: Array  # each row's largest log emission
    scales: Array  # the sum of each row's forward values


@part
def new_room(transitions: Array, longest: int) -> Room:
    k = transitions.shape[0]
    width, rows = padded(k, signed(LANES)), padded(longest, signed(ROWS))
    room = Room(
        k,
        width,
        lines=aligned(width * width, np.float64),
        columns=aligned(width * width, np.float64),
        pairs=aligned(width * width, np.float64),
        block=aligned(width * STRIDE, np.float64),
        emissions=aligned((rows + 1) * width, np.float64),
        forward=aligned(rows * width, np.float64),
        tops=aligned(rows, np.float64),
        scales=aligned(rows, np.float64),
    )
    for i in range(k):
        for j in range(k):
            room.lines[i * width + j] = room.columns[j * width + i] = transitions[i, j]
    return room


@part
def _exponentiate(table: Array, first: int, length: int, room: Room) -> None:
    """Emissions over their row's largest, with a row in each lane; then turned row by row."""
    k, width, emissions, block = room.k, room.width, room.emissions, room.block
    for at in range(k * STRIDE, width * STRIDE, LANES):
        store(block, at, splat(0.0))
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
                store(block, j * STRIDE + i, exp(larger(below, FLOOR)))
            store(room.tops, at + i, top)
        for i in range(0, count, LANES):
            for j in range(0, width, LANES):
                turn_square(block, j * STRIDE + i, STRIDE, emissions, (at + i) * width + j, width)
    for lane in range(0, width, LANES):
        store(emissions, length * width + lane, splat(0.0))


@part
def _forward(start: Array, length: int, room: Room) -> bool:
    """A line of `forward` is left undivided by its scale, so that no product waits for the division."""
    k, width, lines, scales = room.k, room.width, room.lines, room.scales
    emissions = room.emissions
    forward = room.forward
    scale = 0.0
    least = 1.0
    for j in range(width):
        forward[j] = start[j] * emissions[j] if j < k else 0.0
        scale += forward[j]
    for t in range(1, length):
        scales[unsigned(t - 1)] = scale
        least = min(least, scale)
        before = (t - 1) * width
        inverse = 1 / scale
        mass = splat(0.0)
        for lane in range(0, width, LANES):
            even = odd = splat(0.0)  # two sums halve the wait for each multiply-add
            for i in range(0, k, 2):
                at = i * width + lane
                even = fma(forward[unsigned(before + i)], load(lines, at), even)
                odd = fma(forward[unsigned(before + i + 1)], load(lines, at + width), odd)
            value = (even + odd) * load(emissions, t * width + lane) * inverse
            value = if_less(value, DROPPED, 0.0, value)
            store(forward, t * width + lane, value)
            mass = mass + value
        scale = total(mass)
    scales[length - 1] = scale
    return bool(min(least, scale) > 1 / TRUSTED)


@part
def _backward(length: int, filtered: bool, room: Room) -> bool:
    """A row's message is its emission * backward value / scale. The one after the last is 0."""
    k, width, columns, pairs = room.k, room.width, room.columns, room.pairs
    messages, forward, scales = room.emissions, room.forward, room.scales
    for at in range(0, pairs.size, LANES):
        store(pairs, at, splat(0.0))
    largest = splat(0.0)  # a sum, so that an overflow or a NaN stays in it
    for t in range(length - 1, -1, -1):
        after = (t + 1) * width
        inverse = 1 / scales[unsigned(t)]
        for lane in range(0, width, LANES):
            here = t * width + lane
            chances = load(forward, here) * inverse
            even = splat(0.0 if t < length - 1 else 1.0)
            odd = splat(0.0)
            for j in range(0, k, 2):
                at = j * width + lane
                message = messages[unsigned(after + j)]
                even = fma(message, load(columns, at), even)
                store(pairs, at, fma(message, chances, load(pairs, at)))
                at = at + width
                message = messages[unsigned(after + j + 1)]
                odd = fma(message, load(columns, at), odd)
                store(pairs, at, fma(message, chances, load(pairs, at)))
            backward = even + odd
            largest = largest + backward
            store(forward, here, chances if filtered else chances * backward)
            value = backward * (load(messages, here) * inverse)
            store(messages, here, if_less(value, DROPPED, 0.0, value))
    return bool(total(largest) < TRUSTED)


@part
def _publish(job: Job, first: int, length: int, room: Room) -> None:
    k, width, forward, tops = room.k, room.width, room.forward, room.tops
    table = job.table
    scores = job.scores
    weight = job.weights[first]
    block = room.block
    for at in range(0, length, ROWS):
        count = min(ROWS, length - at)
        for i in range(0, count, LANES):
            for j in range(0, width, LANES):
                turn_square(forward, (at + i) * width + j, width, block, j * STRIDE + i, STRIDE)
        for j in range(k):
            for i in range(count):
                chance = block[unsigned(j * STRIDE + i)]
                table[j, unsigned(first + at + i)] = weight * (
                    chance if chance > NEGLIGIBLE else 0.0
                )
    for t in range(0, length, LANES):
        store(tops, t, load(tops, t) + log(larger(load(room.scales, t), DROPPED)))
    for t in range(length):
        scores[unsigned(first + t)] = tops[t]
    for i in range(k):
        for j in range(k):
            job.counts[i, j] += weight * job.transitions[i, j] * room.pairs[j * width + i]


@part
def smooth(job: Job, s: int, room: Room) -> bool:
    """Do sequence s. If the result cannot be trusted, leave the job as it was and return false."""
    first = job.ends[s]
    length = job.ends[s + 1] - job.ends[s]
    _exponentiate(job.table, first, length, room)
    if not (_forward(job.start, length, room) and _backward(length, job.filtered, room)):
        return False
    _publish(job, first, length, room)
    return True
