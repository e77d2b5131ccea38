"""The scaled forward-backward pass over `LANES` sequences at once, one in each lane.

No sum crosses lanes and no lane is padding for a state, which for few states is faster than
one sequence alone. A lane whose sequence has ended runs on with emissions of 1, and sends no
message back.
"""

from typing import NamedTuple

import numpy as np

from latentia.data.types import Array
from latentia.kernels.blocks import ROWS, STRIDE, aligned, padded
from latentia.kernels.compiler import part, signed, unsigned
from latentia.kernels.hmm_log_space import DROPPED, FLOOR, NEGLIGIBLE, TRUSTED, Job, smooth_in_logs
from latentia.kernels.posterior import LOWEST
from latentia.kernels.simd import LANES, exp, fma, if_less, larger, load, log, splat, store
from latentia.kernels.transpose import turn_square

_TILE = 4  # states whose sums run side by side, so that each load feeds four multiply-adds


class Room(NamedTuple):
    """Flat arrays. A step has a vector for each of `width` states, of which the first `k` count."""

    k: int
    width: int
    lines: Array  # the transitions from each state
    columns: Array  # the transitions to each state
    pairs: Array  # the expected transitions to each state, but for the factor `columns`
    emissions: Array  # for each step; the backward pass turns them into its message
    forward: Array  # for each step; the backward pass turns them into its posterior
    scores: Array  # each step's largest log emission, and then its log-likelihood
    inverses: Array  # of the sum of each step's forward values
    block: Array  # `ROWS` cells of each sequence, on their way between the table and the lanes
    lengths: Array
    doubt: Array  # the sum of the inverses and the backward values, so that a NaN stays in it


@part
def _uncleared(size: int) -> Array:
    """As `aligned`, without a sweep through memory that is written before it is used."""
    room = np.empty(size + 8)
    skip = (-signed(room.ctypes.data) & 63) // 8
    return room[skip : skip + size]


@part
def new_room(job: Job, longest: int) -> Room:
    k = job.start.size
    width, steps = padded(k, signed(_TILE)), padded(longest, signed(LANES))
    room = Room(
        k,
        width,
        lines=aligned(width * width, np.float64),
        columns=aligned(width * width, np.float64),
        pairs=aligned(width * width * LANES, np.float64),
        emissions=_uncleared((steps + 1) * width * LANES),
        forward=_uncleared(steps * width * LANES),
        scores=aligned(steps * LANES, np.float64),
        inverses=aligned(steps * LANES, np.float64),
        block=aligned(signed(LANES * STRIDE), np.float64),
        lengths=aligned(signed(LANES), np.float64),
        doubt=aligned(signed(LANES), np.float64),
    )
    for i in range(k):
        for j in range(k):
            room.lines[i * width + j] = room.columns[j * width + i] = job.transitions[i, j]
    return room


@part
def _read(job: Job, s: int, at: int, stop: int, room: Room) -> None:
    """Move some steps' log emissions into their lanes. Past a sequence's end they mean nothing."""
    k = room.k
    size = room.width * LANES
    emissions = room.emissions
    block = room.block
    table, ends, lengths = job.table, job.ends, room.lengths
    for here in range(at * size, stop * size, LANES):  # in order, which the cache can foresee
        store(emissions, here, splat(0.0))
    for j in range(k):
        for lane in range(min(LANES, ends.size - 1 - s)):
            first = ends[s + lane] + at
            for t in range(min(stop, int(lengths[lane])) - at):
                block[unsigned(lane * STRIDE + t)] = table[j, unsigned(first + t)]
        for t in range(at, stop, LANES):
            turn_square(block, t - at, STRIDE, emissions, t * size + j * LANES, size)


@part
def _exponentiate(at: int, stop: int, room: Room) -> None:
    """Emissions over their row's largest."""
    k = room.k
    size = room.width * LANES
    emissions = room.emissions
    scores = room.scores
    lengths = load(room.lengths, 0)
    for t in range(at, stop):
        top = splat(LOWEST)
        for here in range(t * size, t * size + k * LANES, LANES):
            top = larger(load(emissions, here), top)
        for here in range(t * size, t * size + k * LANES, LANES):
            below = larger(larger(load(emissions, here), LOWEST) - top, FLOOR)
            store(emissions, here, if_less(t, lengths, exp(below), 1.0))
        store(scores, t * LANES, top)
    for here in range(stop * size, (stop + 1) * size, LANES):  # the message after the last step
        store(emissions, here, splat(0.0))


@part
def _forward(start: Array, first: int, stop: int, room: Room) -> None:
    """A step of `forward` is left undivided by its scale, so that no product waits for the division."""
    k = room.k
    width = room.width
    size = room.width * LANES
    lines = room.lines
    emissions, forward, scores, inverses = room.emissions, room.forward, room.scores, room.inverses
    for j in range(0 if first else width):
        store(forward, j * LANES, splat(start[j] if j < k else 0.0))
    inverse = load(inverses, (first - 1) * LANES) if first else splat(1.0)
    doubt = load(room.doubt, 0) if first else splat(0.0)
    for t in range(first, stop):
        for j in range(0, width if t else 0, _TILE):
            p = q = r = s = splat(0.0)
            for i in range(k):
                before = load(forward, (t - 1) * size + i * LANES)
                at = i * width + j
                p = fma(lines[unsigned(at)], before, p)
                q = fma(lines[unsigned(at + 1)], before, q)
                r = fma(lines[unsigned(at + 2)], before, r)
                s = fma(lines[unsigned(at + 3)], before, s)
            for place in range(_TILE):
                store(forward, t * size + (j + place) * LANES, p)
                p, q, r = q, r, s
        scale = splat(0.0)
        for here in range(t * size, t * size + k * LANES, LANES):
            value = load(forward, here) * load(emissions, here) * inverse
            value = if_less(value, DROPPED, 0.0, value)
            store(forward, here, value)
            scale = scale + value
        inverse = 1.0 / scale
        doubt = doubt + inverse
        store(inverses, t * LANES, inverse)
        store(scores, t * LANES, load(scores, t * LANES) + log(larger(scale, DROPPED)))
    store(room.doubt, 0, doubt)


@part
def _backward(longest: int, filtered: bool, room: Room) -> None:
    """A step's message is its emission * backward value / scale."""
    k = room.k
    width = room.width
    size = room.width * LANES
    columns = room.columns
    messages, forward, inverses, pairs = room.emissions, room.forward, room.inverses, room.pairs
    lengths, doubt = load(room.lengths, 0), load(room.doubt, 0)
    for at in range(0, pairs.size, LANES):
        store(pairs, at, splat(0.0))
    for t in range(longest - 1, -1, -1):
        inverse = if_less(t, lengths, load(inverses, t * LANES), 0.0)
        for i in range(0, width, _TILE):
            here = t * size + i * LANES
            a, b = load(forward, here) * inverse, load(forward, here + LANES) * inverse
            c = load(forward, here + 2 * LANES) * inverse
            d = load(forward, here + 3 * LANES) * inverse
            p = q = r = s = if_less(t + 1, lengths, 0.0, 1.0)
            for j in range(k):
                message = load(messages, (t + 1) * size + j * LANES)
                at = j * width + i
                p = fma(columns[unsigned(at)], message, p)
                q = fma(columns[unsigned(at + 1)], message, q)
                r = fma(columns[unsigned(at + 2)], message, r)
                s = fma(columns[unsigned(at + 3)], message, s)
                store(pairs, at * LANES, fma(a, message, load(pairs, at * LANES)))
                store(pairs, (at + 1) * LANES, fma(b, message, load(pairs, (at + 1) * LANES)))
                store(pairs, (at + 2) * LANES, fma(c, message, load(pairs, (at + 2) * LANES)))
                store(pairs, (at + 3) * LANES, fma(d, message, load(pairs, (at + 3) * LANES)))
            doubt = doubt + ((p + q) + (r + s))
            for place in range(_TILE):
                at = here + place * LANES
                chance = a if filtered else a * p
                value = p * (load(messages, at) * inverse)
                store(forward, at, if_less(chance, NEGLIGIBLE, 0.0, chance))
                store(messages, at, if_less(value, DROPPED, 0.0, value))
                a, b, c = b, c, d
                p, q, r = q, r, s
    store(room.doubt, 0, doubt)


@part
def _publish(job: Job, s: int, longest: int, room: Room) -> None:
    """Write the posteriors and the scores of the lanes that have a length."""
    k = room.k
    size = room.width * LANES
    forward = room.forward
    block = room.block
    table, ends, weights, lengths = job.table, job.ends, job.weights, room.lengths
    for at in range(0, longest, ROWS):
        for j in range(k):
            for t in range(0, min(ROWS, longest - at), LANES):
                turn_square(forward, (at + t) * size + j * LANES, size, block, t, STRIDE)
            for lane in range(min(LANES, ends.size - 1 - s)):
                first = ends[s + lane] + at
                weight = weights[ends[s + lane]]
                for t in range(min(ROWS, int(lengths[lane]) - at)):
                    table[j, unsigned(first + t)] = weight * block[unsigned(lane * STRIDE + t)]
    scores, row_scores = room.scores, job.scores
    for lane in range(LANES):
        for t in range(int(lengths[lane])):
            row_scores[unsigned(ends[s + lane] + t)] = scores[unsigned(t * LANES + lane)]


@part
def _count(job: Job, lane: int, weight: float, room: Room) -> None:
    """Add one lane's expected transitions."""
    counts, transitions, pairs, width = job.counts, job.transitions, room.pairs, room.width
    for i in range(room.k):
        for j in range(room.k):
            counts[i, j] += weight * transitions[i, j] * pairs[(j * width + i) * LANES + lane]


@part
def smooth(job: Job, s: int, count: int, longest: int, room: Room) -> None:
    """Do `count` sequences from number s on; in logarithms, those that cannot be trusted."""
    for lane in range(LANES):
        room.lengths[lane] = job.ends[s + lane + 1] - job.ends[s + lane] if lane < count else 0
    for at in range(0, longest, ROWS):
        stop = min(at + ROWS, longest)
        _read(job, s, at, stop, room)
        _exponentiate(at, stop, room)
        _forward(job.start, at, stop, room)
    _backward(longest, job.filtered, room)
    for lane in range(count):
        if room.doubt[lane] < TRUSTED:
            _count(job, lane, job.weights[job.ends[s + lane]], room)
        else:
            room.lengths[lane] = 0
            smooth_in_logs(job, s + lane)
    _publish(job, s, longest, room)
