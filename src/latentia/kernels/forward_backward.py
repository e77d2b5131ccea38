"""The forward-backward pass of a hidden Markov model (Rabiner, 1989).

Tables are (states, rows). A sequence takes the fastest of three ways that suits it: in
`sequence_lanes` bundled with its neighbours, as a `single_sequence`, or in `hmm_log_space` when scaled
probabilities turn out not to be enough.
"""

from latentia.data.types import Array
from latentia.kernels import sequence_lanes, single_sequence
from latentia.kernels.arrays import empty, zeros
from latentia.kernels.blocks import ROWS
from latentia.kernels.compiler import kernel, part
from latentia.kernels.hmm_log_space import Job, smooth_in_logs
from latentia.kernels.simd import LANES

# The most states for a bundle of long sequences, and of short ones. More fill the lanes themselves.
_MAX_STATES = 12, 24
_MIN_OCCUPANCY = 0.35  # share of a bundle's lanes in use; emptier bundles are faster one by one


@part
def _next_bundle(ends: Array, s: int, k: int) -> tuple[int, int]:
    """How many sequences run together from number s on, and the longest one's length."""
    count = min(LANES, ends.size - 1 - s)
    longest = 0
    for other in range(s, s + count):
        longest = max(longest, ends[other + 1] - ends[other])
    is_full = ends[s + count] - ends[s] > _MIN_OCCUPANCY * LANES * longest
    if is_full and k <= _MAX_STATES[1 if longest <= ROWS else 0]:
        return count, longest
    return 1, ends[s + 1] - ends[s]


@part
def _longest(ends: Array, k: int) -> tuple[int, int]:
    """The length of the longest sequence that runs alone, and of the longest in a bundle."""
    s = single = bundled = 0
    while s < ends.size - 1:
        count, length = _next_bundle(ends, s, k)
        if count == 1:
            single = max(single, length)
        else:
            bundled = max(bundled, length)
        s += count
    return single, bundled


@kernel
def forward_backward(
    table: Array, ends: Array, weights: Array, start: Array, transitions: Array, filtered: bool
) -> tuple[Array, Array]:
    """Turn log emissions into posteriors times `weights`, in place; `filtered` ones, or smoothed.

    Sequence s is the rows from ends[s] to ends[s + 1]. Returns each row's log-likelihood given
    the rows before it, and the weighted expected transitions.
    """
    k, n = table.shape
    job = Job(table, ends, weights, start, transitions, filtered, empty(n), zeros((k, k)))
    single, bundled = _longest(ends, k)
    single_workspace = single_sequence.new_workspace(transitions, single)
    bundle_workspace = sequence_lanes.new_workspace(job, bundled)
    s = 0
    while s < ends.size - 1:
        count, length = _next_bundle(ends, s, k)
        if count > 1:
            sequence_lanes.smooth(job, s, count, length, bundle_workspace)
        elif not single_sequence.smooth(job, s, single_workspace):
            smooth_in_logs(job, s)
        s += count
    return job.scores, job.counts
