"""Forward-backward, filtering and Viterbi, against a sum over every path."""

import itertools
from typing import NamedTuple

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from kernels.cases import assert_close, rows, seeds
from scipy.special import logsumexp, softmax

from latentia.kernels.forward_backward import forward_backward
from latentia.kernels.hmm_log_space import viterbi, walk

PATHS = 2000  # the most that are enumerated for one sequence


class Chain(NamedTuple):
    table: np.ndarray
    ends: np.ndarray
    weights: np.ndarray
    start: np.ndarray
    transitions: np.ndarray

    def run(self, filtered=False):
        table = self.table.copy()
        return table, *forward_backward(table, *self[1:], filtered)

    def path(self):
        return viterbi(self.table, self.ends, self.start, self.transitions)

    def logs(self):
        with np.errstate(divide="ignore"):
            return np.log(self.start), np.log(self.transitions)

    def sequences(self):
        return [slice(*pair) for pair in itertools.pairwise(self.ends)]


def chain(k, lengths, seed=0, spread=1.0, shape="dense"):
    rng = np.random.default_rng(seed)
    prior = rng.uniform(0.01, 1, (k + 1, k))
    if shape == "sparse":
        prior *= (rng.random(prior.shape) < 0.4) | np.eye(k)[rng.integers(k, size=k + 1)].astype(
            bool
        )
    elif shape == "left to right":
        prior *= np.vstack([np.eye(k) + np.eye(k, k=1), np.eye(1, k)])
    elif shape == "tiny":
        prior = np.exp(-700 * rng.random(prior.shape) ** 3)
    prior /= prior.sum(axis=1, keepdims=True)
    table = spread * rng.normal(size=(k, sum(lengths)))
    weights = rng.uniform(0.1, 3, len(lengths)).repeat(lengths)
    return Chain(table, np.cumsum([0, *lengths]), weights, prior[-1], prior[:-1])


def every_path(table, start, moves):
    """All the paths through a (k, n) table, and their log joints."""
    k, n = table.shape
    paths = np.array(list(itertools.product(range(k), repeat=n)))
    steps = moves[paths[:, :-1], paths[:, 1:]].sum(axis=1)
    return paths, start[paths[:, 0]] + steps + table[paths, np.arange(n)].sum(axis=1)


def by_enumeration(table, start, moves):
    """Filtered and smoothed probabilities, scores, and expected transitions."""
    k, n = table.shape
    filtered, totals, counts = np.empty((k, n)), np.zeros(n + 1), np.zeros((k, k))
    for t in range(n):
        paths, joint = every_path(table[:, : t + 1], start, moves)
        chances, totals[t + 1] = softmax(joint), logsumexp(joint)
        filtered[:, t] = np.bincount(paths[:, t], chances, k)
    smoothed = np.transpose([np.bincount(states, chances, k) for states in paths.T])
    np.add.at(counts, (paths[:, :-1], paths[:, 1:]), chances[:, None])
    return filtered, smoothed, np.diff(totals), counts


def by_recursion(table, start, moves):
    """The same by the textbook's recursions, for sequences that are too long to enumerate."""
    add, n = np.logaddexp.reduce, table.shape[1]
    forward, backward = start[:, None] + table, np.zeros_like(table)
    for t in range(1, n):
        forward[:, t] = add(forward[:, t - 1, None] + moves) + table[:, t]
        backward[:, n - t - 1] = add(moves + table[:, n - t] + backward[:, n - t], axis=1)
    totals = add(forward)
    pairs = forward[:, None, :-1] + moves[:, :, None] + (table + backward)[:, 1:] - totals[-1]
    filtered, smoothed = softmax(forward, axis=0), softmax(forward + backward, axis=0)
    return filtered, smoothed, np.diff(totals, prepend=0), np.exp(pairs).sum(axis=2)


def assert_agrees(case, twin, tolerance=1e-10):
    parts = [twin(case.table[:, rows], *case.logs()) for rows in case.sequences()]
    filtered, smoothed, scores = (np.hstack([part[i] for part in parts]) for i in range(3))
    counts = np.tensordot(case.weights[case.ends[:-1]], [part[3] for part in parts], 1)
    assert_close(case.run(), (smoothed * case.weights, scores, counts), tolerance)
    assert_close(case.run(True), (filtered * case.weights, scores, counts), tolerance)


spreads = st.sampled_from([1.0, 30.0, 1000.0])
shapes = st.sampled_from(["dense", "sparse", "left to right", "tiny"])
states = st.sampled_from([1, 2, 3, 4, 5, 7, 8, 9, 12, 13, 16, 17, 24, 25, 33])


@st.composite
def short_chains(draw):
    k = draw(states)
    longest = int(np.log(PATHS) / np.log(max(k, 2)))
    lengths = draw(st.lists(st.integers(1, longest), min_size=1, max_size=10))
    return chain(k, lengths, draw(seeds), draw(spreads), draw(shapes))


@given(short_chains())
def test_forward_backward_sums_every_path(case):
    assert_agrees(case, by_enumeration)


@given(short_chains())
def test_viterbi_finds_the_best_of_every_path(case):
    found = case.path()
    for own in case.sequences():
        paths, joint = every_path(case.table[:, own], *case.logs())
        np.testing.assert_array_equal(found[own], paths[joint.argmax()])


@given(states, rows, seeds, spreads, shapes)
def test_one_sequence_across_blocks(k, n, seed, spread, shape):
    assert_agrees(chain(k, [n], seed, spread, shape), by_recursion, 1e-8)


@settings(max_examples=60)
@given(
    states, st.integers(2, 19), st.sampled_from([1, 7, 8, 9, 33, 128, 129]), seeds, spreads, shapes
)
def test_sequences_in_lanes(k, count, typical, seed, spread, shape):
    lengths = np.random.default_rng(seed).choice([typical] * 4 + [1, 2, typical + 3, 70], count)
    assert_agrees(chain(k, lengths.tolist(), seed, spread, shape), by_recursion, 1e-8)


@pytest.mark.parametrize("count", [1, 8])
@pytest.mark.parametrize("gap", [50.0, 120.0, 290.0, 310.0, 470.0, 800.0, 1e5])
def test_a_path_that_underflows_and_then_wins(gap, count):
    """The states never meet. The first rows all but rule one out, and the last bring it back."""
    table = np.tile([[0.0, 0, -gap, -gap, -gap], [-gap, -gap, 0, 0, 0]], count)
    case = chain(2, [5] * count)._replace(table=table, transitions=np.eye(2))
    assert_agrees(case, by_enumeration)
    assert (case.path() == 1).all()


@pytest.mark.parametrize("lengths", [[6] * 17, [6, 300, 6, 6, 300, 6]])
def test_a_sequence_that_underflows_leaves_the_others_alone(lengths):
    case = chain(3, lengths, shape="left to right")
    case.table[:2, case.ends[1] : case.ends[1] + 4] = -5000.0
    assert_agrees(case, by_recursion)


@pytest.mark.parametrize("count", [1, 8])
@pytest.mark.parametrize("far", [-1e18, -1e299, -np.inf])
def test_a_row_equally_far_from_every_state_says_nothing(far, count):
    case = chain(3, [7] * count, shape="left to right")
    case.table[0, 0::7] = -2000.0  # which only logarithms can follow
    case.table[:, 3::7] = 0.0
    (posterior, _, counts), path = case.run(), case.path()
    case.table[:, 3::7] = far
    found = case.run()
    assert_close(found[::2], (posterior, counts))
    assert np.isfinite(found[1]).all()
    np.testing.assert_array_equal(case.path(), path)


@pytest.mark.parametrize("shape", ["dense", "left to right"])
@given(seed=seeds)
def test_posteriors_add_up_however_wild_the_emissions(shape, seed):
    case = chain(4, [9] * 11, seed, shape=shape)
    rng = np.random.default_rng(seed)
    case.table[:] -= rng.choice([0, 0, 0, 1e3, 1e17, 1e200, np.inf], case.table.shape)
    posterior, scores, counts = case.run()
    assert_close(posterior.sum(axis=0), case.weights)
    assert_close(counts.sum(), case.weights.sum() * 8 / 9)
    assert np.isfinite(scores).all()
    assert not counts[case.transitions == 0].any()
    path = case.path().reshape(11, 9)
    assert case.transitions[path[:, :-1], path[:, 1:]].all()
    assert case.start[path[:, 0]].all()


@given(states, rows, seeds, shapes)
def test_known_states_are_certain(k, n, seed, shape):
    case, rng = chain(k, [n] * 4, seed, shape=shape), np.random.default_rng(seed)
    z, known = case.path(), rng.random(4 * n) < 0.3
    case.table[known & (z != np.arange(k)[:, None])] = -np.inf
    assert_close(case.run()[0][z[known], known], case.weights[known])
    np.testing.assert_array_equal(case.path(), z)


def test_a_walk_follows_the_chain():
    case, n = chain(3, [1], shape="left to right"), 60_000
    heads = np.arange(n) % 4 == 0
    cumulative = np.vstack([case.transitions, case.start]).cumsum(axis=1)
    z = walk(heads, np.random.default_rng(0).random(n), cumulative)
    counts = np.zeros((3, 3))
    np.add.at(counts, (z[:-1][~heads[1:]], z[1:][~heads[1:]]), 1)
    assert not z[heads].any()
    assert not counts[case.transitions == 0].any()
    assert_close(counts / counts.sum(axis=1, keepdims=True), case.transitions, 0.02)


@pytest.mark.parametrize("draw", [0.0, 1 - 2**-53])
def test_a_walk_never_takes_a_zero(draw):
    cumulative = np.tile([0.0, 0.1, 0.2, 0.7, 0.0], (6, 1)).cumsum(axis=1)
    assert {*walk(np.arange(3) == 0, np.full(3, draw), cumulative)} <= {1, 3}
