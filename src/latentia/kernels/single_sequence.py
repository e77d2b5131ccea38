"""The scaled forward-backward pass over one sequence, with a state in each lane."""

from typing import NamedTuple

from latentia.data.types import Array
from latentia.kernels.arrays import zeros
from latentia.kernels.blocks import ROWS, STRIDE, padded, read_run
from latentia.kernels.compiler import part, unsigned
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
from latentia.kernels.transpose import transpose_square


class Workspace(NamedTuple):
    """The flat working arrays. A line has `width` states, and those beyond the first `k` count as 0."""

    k: int
    width: int
    outgoing: Array  # the transitions from each state
    incoming: Array  # the transitions to each state
    pairs: Array  # the expected transitions to each state, before multiplying by `incoming`
    block: Array  # `ROWS` rows on their way from the table or to it, with a row in each lane
    emissions: Array  # a line for each row, which the backward pass turns into its message
    forward: Array  # a line for each row, which the backward pass turns into its posterior
    tops: Array  # each row's largest log emission
    scales: Array  # the sum of each row's forward values


@part
def new_workspace(transitions: Array, longest: int) -> Workspace:
    k = transitions.shape[0]
    width, rows = padded(k, LANES), padded(longest, ROWS)
    work = Workspace(
        k,
        width,
        outgoing=zeros(width * width),
        incoming=zeros(width * width),
        pairs=zeros(width * width),
        block=zeros(width * STRIDE),
        emissions=zeros((rows + 1) * width),
        forward=zeros(rows * width),
        tops=zeros(rows),
        scales=zeros(rows),
    )
    for i in range(k):
        for j in range(k):
            work.outgoing[i * width + j] = work.incoming[j * width + i] = transitions[i, j]
    return work


@part
def _exponentiate(table: Array, first: int, length: int, work: Workspace) -> None:
    """Compute emissions divided by their row's largest, a row in each lane, and store them row by row."""
    k, width, emissions, block = work.k, work.width, work.emissions, work.block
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
            store(work.tops, at + i, top)
        for i in range(0, count, LANES):
            for j in range(0, width, LANES):
                transpose_square(
                    block, j * STRIDE + i, STRIDE, emissions, (at + i) * width + j, width
                )
    for lane in range(0, width, LANES):
        store(emissions, length * width + lane, splat(0.0))


@part
def _forward(start: Array, length: int, work: Workspace) -> bool:
    """Run the forward recursion, and return whether its scales stayed within the trusted range.

    A row's values are left undivided by their scale, so that no product waits for the division.
    """
    k, width, outgoing, scales = work.k, work.width, work.outgoing, work.scales
    emissions = work.emissions
    forward = work.forward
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
                even = fma(forward[unsigned(before + i)], load(outgoing, at), even)
                odd = fma(forward[unsigned(before + i + 1)], load(outgoing, at + width), odd)
            value = (even + odd) * load(emissions, t * width + lane) * inverse
            value = if_less(value, DROPPED, 0.0, value)
            store(forward, t * width + lane, value)
            mass = mass + value
        scale = total(mass)
    scales[length - 1] = scale
    return bool(min(least, scale) > 1 / TRUSTED)


@part
def _backward(length: int, filtered: bool, work: Workspace) -> bool:
    """Run the backward recursion, and return whether its values stayed within the trusted range.

    A row's message is its emission * backward value / scale. The one after the last row is 0.
    """
    k, width, incoming, pairs = work.k, work.width, work.incoming, work.pairs
    messages, forward, scales = work.emissions, work.forward, work.scales
    for at in range(0, pairs.size, LANES):
        store(pairs, at, splat(0.0))
    magnitude = splat(0.0)  # a sum, so that an overflow or a NaN stays in it
    for t in range(length - 1, -1, -1):
        after = (t + 1) * width
        inverse = 1 / scales[unsigned(t)]
        for lane in range(0, width, LANES):
            here = t * width + lane
            probabilities = load(forward, here) * inverse
            even = splat(0.0 if t < length - 1 else 1.0)
            odd = splat(0.0)
            for j in range(0, k, 2):
                at = j * width + lane
                message = messages[unsigned(after + j)]
                even = fma(message, load(incoming, at), even)
                store(pairs, at, fma(message, probabilities, load(pairs, at)))
                at = at + width
                message = messages[unsigned(after + j + 1)]
                odd = fma(message, load(incoming, at), odd)
                store(pairs, at, fma(message, probabilities, load(pairs, at)))
            backward = even + odd
            magnitude = magnitude + backward
            store(forward, here, probabilities if filtered else probabilities * backward)
            value = backward * (load(messages, here) * inverse)
            store(messages, here, if_less(value, DROPPED, 0.0, value))
    return bool(total(magnitude) < TRUSTED)


@part
def _write_results(job: Job, first: int, length: int, work: Workspace) -> None:
    """Write the sequence's posteriors and log-likelihoods to the job, and add its expected transitions."""
    k, width, forward, tops = work.k, work.width, work.forward, work.tops
    table = job.table
    scores = job.scores
    weight = job.weights[first]
    block = work.block
    for at in range(0, length, ROWS):
        count = min(ROWS, length - at)
        for i in range(0, count, LANES):
            for j in range(0, width, LANES):
                transpose_square(
                    forward, (at + i) * width + j, width, block, j * STRIDE + i, STRIDE
                )
        for j in range(k):
            for i in range(count):
                probability = block[unsigned(j * STRIDE + i)]
                table[j, unsigned(first + at + i)] = weight * (
                    probability if probability > NEGLIGIBLE else 0.0
                )
    for t in range(0, length, LANES):
        store(tops, t, load(tops, t) + log(larger(load(work.scales, t), DROPPED)))
    for t in range(length):
        scores[unsigned(first + t)] = tops[t]
    for i in range(k):
        for j in range(k):
            job.counts[i, j] += weight * job.transitions[i, j] * work.pairs[j * width + i]


@part
def smooth(job: Job, s: int, work: Workspace) -> bool:
    """Run forward-backward on sequence s. If the result is unreliable, write nothing and return False."""
    first = job.ends[s]
    length = job.ends[s + 1] - job.ends[s]
    _exponentiate(job.table, first, length, work)
    if not (_forward(job.start, length, work) and _backward(length, job.filtered, work)):
        return False
    _write_results(job, first, length, work)
    return True
