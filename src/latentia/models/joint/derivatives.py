"""The statistics of a `JointModel`: derivatives of its log density, averaged over the posterior."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from latentia.data.types import Array
from latentia.families.numerical_steps import Gain, curvature, differences
from latentia.models.joint.density import Density
from latentia.models.joint.parameters import Named
from latentia.models.joint.quadrature import Posterior, Rule

_NEGLIGIBLE = 1e-14  # a node with a smaller share of its unit's posterior is left out


class Statistics(NamedTuple):
    """Weighted sums over the units. Derivatives are by the moves of the finite differences."""

    gradient: Array
    complete: Array  # the information if the hidden variables were seen: the bound's curvature
    missing: Array  # the posterior covariance of the score, which is the information that is lost
    score_products: Array  # the outer products of the units' scores
    slope_products: Array  # those of the nodes' scores, each over the size of its log density
    changes: Array  # for each move, its relative changes of the log density
    n_changed: Array  # and the weight of the nodes that it changes
    error: float  # a bound on the quadrature's error in the log-likelihood
    n_undefined: float  # units whose density is NaN where their posterior has weight


class Probes:
    """The parameters at a centre and at small moves from it. `moves` has a column for each."""

    def __init__(self, named: Callable[[Array], Named], centre: Array, moves: Array) -> None:
        self._named, self._centre, self._moves = named, centre, moves
        self.size = len(centre)
        self.p = named(centre)

    def gain(self, function: Callable[[Named], Array]) -> tuple[Gain, Array]:
        """The change of a function after a move, and its value at the centre."""
        at_centre = function(self.p)
        return (
            lambda move: function(self._named(self._centre + self._moves @ move)) - at_centre,
            at_centre,
        )


def relative_changes(first: Array, second: Array, logs: Array) -> Array:
    """How much each move changes each point's log density, as a share of its size and at most 1."""
    size = 1 + np.abs(logs[:, None])
    return np.asarray(np.fmin((first / size) ** 2 + np.abs(second) / size, 1.0))


def _finite(values: Array) -> Array:
    return np.where(np.isfinite(values), values, 0.0)


def _points(
    density: Density, probes: Probes, rule: Rule
) -> Iterator[tuple[Array, Array, Gain, Array]]:
    """The nodes in pieces: their units, their posterior shares, their gains and their log densities."""
    for nodes in rule.nodes(partial(density, probes.p), np.arange(density.n_units)):
        counts = nodes.shares > _NEGLIGIBLE
        units, shares = nodes.units[counts.nonzero()[0]], nodes.shares[counts]
        for piece, function in density.pieces(units, nodes.z[counts]):
            yield units[piece], shares[piece], *probes.gain(function)


def _add_by_unit(scores: Array, units: Array, values: Array) -> None:
    firsts = np.flatnonzero(np.diff(units, prepend=-1))
    scores[units[firsts]] += np.add.reduceat(values, firsts)


def unit_scores(density: Density, probes: Probes, posterior: Posterior) -> Array:
    """The gradient of each unit's log-likelihood, by Fisher's identity."""
    scores = np.zeros((density.n_units, probes.size))
    for units, shares, gain, _ in _points(density, probes, posterior.for_gradient):
        _add_by_unit(scores, units, shares[:, None] * _finite(differences(gain, probes.size)[0]))
    return scores


def statistics(
    density: Density, probes: Probes, posterior: Posterior, weights: Array, may_interact: Array
) -> Statistics:
    """Sum over a batch's units. Only the pairs of moves in `may_interact` get a mixed derivative."""
    scores = np.zeros((density.n_units, probes.size))
    complete, squares, slope_products = np.zeros((3, probes.size, probes.size))
    changes, n_changed = np.zeros((2, probes.size))

    def bound_curvature(gain: Gain, second: Array, is_changed: Array, node_weights: Array) -> Array:
        changed = is_changed.astype(np.float32)
        pairs = np.argwhere(np.triu(may_interact & (changed.T @ changed > 0), 1)).tolist()
        node_weights = node_weights * np.isfinite(second).all(axis=1)
        return curvature(
            lambda move: node_weights @ _finite(gain(move)), node_weights @ _finite(second), pairs
        )

    for units, shares, gain, logs in _points(density, probes, posterior.for_gradient):
        first, second = differences(gain, probes.size)
        node_weights = shares * weights[units]
        is_changed = (first != 0) | (second != 0)
        changes += node_weights @ relative_changes(first, second, logs)
        n_changed += node_weights @ is_changed
        first = _finite(first)
        _add_by_unit(scores, units, shares[:, None] * first)
        squares += (first.T * node_weights) @ first
        slope_products += (first.T * (node_weights / (1 + np.abs(logs)))) @ first
        if posterior.for_curvature is posterior.for_gradient:
            complete += bound_curvature(gain, second, is_changed, node_weights)
    if posterior.for_curvature is not posterior.for_gradient:
        for units, shares, gain, _ in _points(density, probes, posterior.for_curvature):
            first, second = differences(gain, probes.size)
            complete += bound_curvature(
                gain, second, (first != 0) | (second != 0), shares * weights[units]
            )
    score_products = (scores.T * weights) @ scores
    return Statistics(
        weights @ scores,
        complete,
        squares - score_products,
        score_products,
        slope_products,
        changes,
        n_changed,
        float(weights @ posterior.errors),
        float(weights @ posterior.is_undefined),
    )
