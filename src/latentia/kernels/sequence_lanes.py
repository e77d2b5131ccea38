"""The scaled forward-backward pass over `LANES` sequences at once, one in each lane.

No sum crosses lanes and no lane is padding for a state, which for few states is faster than
one sequence alone. A lane whose sequence has ended runs on with emissions of 1, and sends no
message back.
"""

from typing import NamedTuple

from latentia.data.types import Array
from latentia.kernels.arrays import empty, zeros
from latentia.kernels.blocks import ROWS, STRIDE, padded
from latentia.kernels.compiler import part, unsigned
from latentia.kernels.hmm_log_space import DROPPED, FLOOR, NEGLIGIBLE, TRUSTED, Job, smooth_in_logs
from latentia.kernels.posterior import LOWEST
from latentia.kernels.simd import LANES, exp, fma, if_less, larger, load, log, splat, store
from latentia.kernels.transpose import transpose_square

_TILE = 4  # states whose sums run side by side, so that each load feeds four multiply-adds


class Workspace(NamedTuple):
    """The flat working arrays. A step has a vector for each of `width` states; the first `k` count."""

    k: int
    width: int
    outgoing: Array  # the transitions from each state
    incoming: Array  # the transitions to each state
    pairs: Array  # the expected transitions to each state, before multiplying by `incoming`
    emissions: Array  # for each step; the backward pass turns them into its message
    forward: Array  # for each step; the backward pass turns them into its posterior
    scores: Array  # each step's largest log emission, and then its log-likelihood
    inverses: Array  # the reciprocal of the sum of each step's forward values
    block: Array  # `ROWS` cells of each sequence, on their way between the table and the lanes
    lengths: Array
    magnitude: Array  # the sum of the inverses and the backward values, so that a NaN stays in it


@part
def new_workspace(job: Job, longest: int) -> Workspace:
    k = job.start.size
    width, steps = padded(k, _TILE), padded(longest, LANES)
    work = Workspace(
        k,
        width,
        outgoing=zeros(width * width),
        incoming=zeros(width * width),
        pairs=zeros(width * width * LANES),
        emissions=empty((steps + 1) * width * LANES),
        forward=empty(steps * width * LANES),
        scores=zeros(steps * LANES),
        inverses=zeros(steps * LANES),
        block=zeros(LANES * STRIDE),
        lengths=zeros(LANES),
        magnitude=zeros(LANES),
    )
    for i in range(k):
        for j in range(k):
            work.outgoing[i * width + j] = work.incoming[j * width + i] = job.transitions[i, j]
    return work


@part
def _read(job: Job, s: int, at: int, stop: int, work: Workspace) -> None:
    """Move some steps' log emissions into their lanes. Past a sequence's end they mean nothing."""
    k = work.k
    size = work.width * LANES
    emissions = work.emissions
    block = work.block
    table, ends, lengths = job.table, job.ends, work.lengths
    for here in range(at * size, stop * size, LANES):  # in order, which suits the prefetcher
        store(emissions, here, splat(0.0))
    for j in range(k):
        for lane in range(min(LANES, ends.size - 1 - s)):
            first = ends[s + lane] + at
            for t in range(min(stop, int(lengths[lane])) - at):
                block[unsigned(lane * STRIDE + t)] = table[j, unsigned(first + t)]
        for t in range(at, stop, LANES):
            transpose_square(block, t - at, STRIDE, emissions, t * size + j * LANES, size)


@part
def _exponentiate(at: int, stop: int, work: Workspace) -> None:
    """Turn the log emissions of some steps into emissions divided by their row's largest."""
    k = work.k
    size = work.width * LANES
    emissions = work.emissions
    scores = work.scores
    lengths = load(work.lengths, 0)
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
def _forward(start: Array, first: int, stop: int, work: Workspace) -> None:
    """Run the forward recursion over some steps.

    A step's values are left undivided by their scale, so that no product waits for the division.
    """
    k = work.k
    width = work.width
    size = work.width * LANES
    outgoing = work.outgoing
    emissions, forward, scores, inverses = work.emissions, work.forward, work.scores, work.inverses
    for j in range(0 if first else width):
        store(forward, j * LANES, splat(start[j] if j < k else 0.0))
    inverse = load(inverses, (first - 1) * LANES) if first else splat(1.0)
    magnitude = load(work.magnitude, 0) if first else splat(0.0)
    for t in range(first, stop):
        for j in range(0, width if t else 0, _TILE):
            p = q = r = s = splat(0.0)
            for i in range(k):
                before = load(forward, (t - 1) * size + i * LANES)
                at = i * width + j
                p = fma(outgoing[unsigned(at)], before, p)
                q = fma(outgoing[unsigned(at + 1)], before, q)
                r = fma(outgoing[unsigned(at + 2)], before, r)
                s = fma(outgoing[unsigned(at + 3)], before, s)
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
        magnitude = magnitude + inverse
        store(inverses, t * LANES, inverse)
        store(scores, t * LANES, load(scores, t * LANES) + log(larger(scale, DROPPED)))
    store(work.magnitude, 0, magnitude)


@part
def _backward(longest: int, filtered: bool, work: Workspace) -> None:
    """Run the backward recursion. A step's message is its emission * backward value / scale."""
    k = work.k
    width = work.width
    size = work.width * LANES
    incoming = work.incoming
    messages, forward, inverses, pairs = work.emissions, work.forward, work.inverses, work.pairs
    lengths, magnitude = load(work.lengths, 0), load(work.magnitude, 0)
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
                p = fma(incoming[unsigned(at)], message, p)
                q = fma(incoming[unsigned(at + 1)], message, q)
                r = fma(incoming[unsigned(at + 2)], message, r)
                s = fma(incoming[unsigned(at + 3)], message, s)
                store(pairs, at * LANES, fma(a, message, load(pairs, at * LANES)))
                store(pairs, (at + 1) * LANES, fma(b, message, load(pairs, (at + 1) * LANES)))
                store(pairs, (at + 2) * LANES, fma(c, message, load(pairs, (at + 2) * LANES)))
                store(pairs, (at + 3) * LANES, fma(d, message, load(pairs, (at + 3) * LANES)))
            magnitude = magnitude + ((p + q) + (r + s))
            for place in range(_TILE):
                at = here + place * LANES
                probability = a if filtered else a * p
                value = p * (load(messages, at) * inverse)
                store(forward, at, if_less(probability, NEGLIGIBLE, 0.0, probability))
                store(messages, at, if_less(value, DROPPED, 0.0, value))
                a, b, c = b, c, d
                p, q, r = q, r, s
    store(work.magnitude, 0, magnitude)


@part
def _write_results(job: Job, s: int, longest: int, work: Workspace) -> None:
    """Write the posteriors and the scores of the lanes that have a length."""
    k = work.k
    size = work.width * LANES
    forward = work.forward
    block = work.block
    table, ends, weights, lengths = job.table, job.ends, job.weights, work.lengths
    for at in range(0, longest, ROWS):
        for j in range(k):
            for t in range(0, min(ROWS, longest - at), LANES):
                transpose_square(forward, (at + t) * size + j * LANES, size, block, t, STRIDE)
            for lane in range(min(LANES, ends.size - 1 - s)):
                first = ends[s + lane] + at
                weight = weights[ends[s + lane]]
                for t in range(min(ROWS, int(lengths[lane]) - at)):
                    table[j, unsigned(first + t)] = weight * block[unsigned(lane * STRIDE + t)]
    scores, row_scores = work.scores, job.scores
    for lane in range(LANES):
        for t in range(int(lengths[lane])):
            row_scores[unsigned(ends[s + lane] + t)] = scores[unsigned(t * LANES + lane)]


@part
def _add_counts(job: Job, lane: int, weight: float, work: Workspace) -> None:
    """Add one lane's expected transitions."""
    counts, transitions, pairs, width = job.counts, job.transitions, work.pairs, work.width
    for i in range(work.k):
        for j in range(work.k):
            counts[i, j] += weight * transitions[i, j] * pairs[(j * width + i) * LANES + lane]


@part
def smooth(job: Job, s: int, count: int, longest: int, work: Workspace) -> None:
    """Run forward-backward on `count` sequences from number s on, redoing unreliable ones in logarithms."""
    for lane in range(LANES):
        work.lengths[lane] = job.ends[s + lane + 1] - job.ends[s + lane] if lane < count else 0
    for at in range(0, longest, ROWS):
        stop = min(at + ROWS, longest)
        _read(job, s, at, stop, work)
        _exponentiate(at, stop, work)
        _forward(job.start, at, stop, work)
    _backward(longest, job.filtered, work)
    for lane in range(count):
        if work.magnitude[lane] < TRUSTED:
            _add_counts(job, lane, job.weights[job.ends[s + lane]], work)
        else:
            work.lengths[lane] = 0
            smooth_in_logs(job, s + lane)
    _write_results(job, s, longest, work)
