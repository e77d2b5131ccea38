"""The posterior of each unit's hidden variable, as weighted nodes.

For classes it is exact. For normal variables it is adaptive Gauss-Hermite quadrature (Pinheiro and
Bates, 1995): a unit's nodes follow its own posterior, and are added until its likelihood stops moving.
"""

import functools
import itertools
import math
from collections.abc import Callable, Iterator
from typing import NamedTuple, Protocol, TypeAlias

import numpy as np
import scipy

from latentia.data.types import Array
from latentia.families.numerical_steps import absolute, curvature, differences

LogDensity: TypeAlias = Callable[[Array, Array], Array]  # of points, from their units and their z

_ORDERS = 3, 5, 7, 10, 14, 20, 28, 40, 60, 90, 140, 220  # nodes along each axis, tried in turn
_MAX_NODES = 2**15  # of one unit
_MIN_RADIUS = 7.0  # a grid is cut down to a ball, but not to one of fewer standard deviations
_BLOCK_NODES = 2**17  # of all the units that are in memory at once
_MODE_STEPS, _MODE_RETRIES = 60, 10
# The next two are in standard deviations of the unit's posterior.
_MODE_PROBE, _MODE_TOLERANCE = 0.01, 0.3
_MIN_SHRINKAGE = 0.1  # few nodes can understate a variance, so it falls to at least this share
# In standard deviations of the prior: where searches for other peaks begin, and how far off those lie.
_OTHER_ORIGIN, _APART = 2.5, 0.2
_NOTABLE = 1e-3  # the share of a posterior that another peak must hold
_ROUNDING = 1e-13  # share of a log-likelihood
_NEAR_ORDER = 1  # nodes up to this level lie where the posterior has weight


class Nodes(NamedTuple):
    """The posteriors of some units, which have the same number of nodes."""

    units: Array
    z: Array  # (units, nodes) or (units, nodes, q)
    shares: Array  # (units, nodes)
    log_likelihoods: Array
    is_undefined: Array  # for each unit, whether its density is NaN at some node


class Rule(Protocol):
    def nodes(self, density: LogDensity, units: Array) -> Iterator[Nodes]: ...


def _weigh(density: LogDensity, units: Array, z: Array, log_weights: Array | float) -> Nodes:
    logs = density(units.repeat(z.shape[1]), z.reshape(-1, *z.shape[2:])).reshape(z.shape[:2])
    is_undefined = ~(logs < np.inf)
    logs = np.where(is_undefined, -np.inf, logs + log_weights)
    top = logs.max(axis=1, keepdims=True)
    shares = np.exp(logs - np.where(top > -np.inf, top, 0.0))
    mass = shares.sum(axis=1, keepdims=True)
    return Nodes(
        units,
        z,
        shares / np.maximum(mass, 1.0),
        (top + np.log(mass))[:, 0],
        np.asarray(is_undefined.any(axis=1)),
    )


class EveryClass(NamedTuple):
    k: int

    def nodes(self, density: LogDensity, units: Array) -> Iterator[Nodes]:
        yield _weigh(density, units, np.tile(np.arange(self.k), (len(units), 1)), 0.0)


@functools.cache
def _standard_grid(order: int, q: int) -> tuple[Array, Array]:
    """Gauss-Hermite nodes, and the logarithms of their weights over the standard normal's kernel."""
    x, weights = scipy.special.roots_hermitenorm(order)
    index = np.array(list(itertools.product(range(order), repeat=q)))
    index = index[np.linalg.norm(x[index], axis=1) <= max(x.max(), _MIN_RADIUS)]
    return x[index], (np.log(weights / weights.sum()) + x**2 / 2)[index].sum(axis=1)


class Grids(NamedTuple):
    """A Gauss-Hermite grid for each unit."""

    levels: Array  # positions in `_ORDERS`
    centres: Array
    roots: Array  # square roots of the covariances

    def nodes(self, density: LogDensity, units: Array) -> Iterator[Nodes]:
        for level in np.unique(self.levels[units]):
            x, log_weights = _standard_grid(_ORDERS[level], self.centres.shape[1])
            chosen = units[self.levels[units] == level]
            for block in np.array_split(chosen, math.ceil(len(chosen) * len(x) / _BLOCK_NODES)):
                z = self.centres[block, None] + x @ self.roots[block].mT
                volumes = np.linalg.slogdet(self.roots[block])[1][:, None]
                yield _weigh(
                    density, block, z, log_weights + volumes - np.einsum("unq,unq->un", z, z) / 2
                )

    def recentre(self, nodes: Nodes) -> None:
        """Give these units' grids the mean and the covariance that their nodes have found."""
        x = _standard_grid(_ORDERS[self.levels[nodes.units[0]]], self.centres.shape[1])[0]
        means = nodes.shares @ x
        squares = np.tensordot(nodes.shares, x[:, :, None] * x[:, None], 1)
        variances, axes = np.linalg.eigh(squares - means[:, :, None] * means[:, None])
        roots = self.roots[nodes.units]
        self.centres[nodes.units] += (roots @ means[..., None])[..., 0]
        self.roots[nodes.units] = roots @ (
            axes * np.sqrt(np.maximum(variances, _MIN_SHRINKAGE))[:, None]
        )


class Posterior(NamedTuple):
    """The result of an E-step. Each array has a value for each unit."""

    log_likelihoods: Array
    errors: Array  # how far each log-likelihood moved when nodes were last added
    is_undefined: Array  # whether the density is NaN where the posterior has weight
    summaries: Array  # the probabilities of the classes, or the means of the normal variables
    for_gradient: Rule
    for_curvature: Rule  # it only shapes a step, so it may have fewer nodes


def over_classes(density: LogDensity, n_units: int, k: int) -> Posterior:
    rule = EveryClass(k)
    (nodes,) = rule.nodes(density, np.arange(n_units))
    return Posterior(
        nodes.log_likelihoods, np.zeros(n_units), nodes.is_undefined, nodes.shares, rule, rule
    )


def over_normals(
    density: LogDensity, origins: Array, tolerance: float, *, is_precise: bool = False
) -> Posterior:
    """Integrate each unit's likelihood to within `tolerance`, about the mode that is nearest its origin.

    Unless `is_precise`, derivatives get only as many nodes as a step needs.
    """
    n, q = origins.shape
    grids = Grids(np.zeros(n, int), *_modes(density, origins))
    # The errors that derivatives can bear. They count for more where the posterior is narrow, and an
    # error in the gradient costs only its square.
    variances = np.linalg.eigvalsh(grids.roots.mT @ grids.roots)[:, 0].clip(0) / 100
    bearable = (
        [np.zeros(n)]
        if is_precise
        else [np.minimum(np.sqrt(variances * tolerance), variances), variances]
    )
    rules = [Grids(*map(np.copy, grids)) for _ in bearable]
    are_rough = np.ones((len(rules), n), bool)
    values, errors = np.full((2, n), np.inf)
    is_undefined = np.zeros(n, bool)
    active = np.arange(n)
    for level in (level for level, order in enumerate(_ORDERS) if order**q <= _MAX_NODES):
        grids.levels[active] = level
        for nodes in grids.nodes(density, active):
            units = nodes.units
            errors[units] = np.abs(nodes.log_likelihoods - values[units])
            values[units] = nodes.log_likelihoods
            is_undefined[units] |= nodes.is_undefined & (level <= _NEAR_ORDER)
            for rule, is_rough, limits in zip(rules, are_rough, bearable, strict=True):
                is_rough[units] &= errors[units] >= limits[units]  # else the last grid was enough
                for kept, current in zip(rule, grids, strict=True):
                    kept[units[is_rough[units]]] = current[units[is_rough[units]]]
            grids.recentre(nodes)
        active = active[errors[active] > tolerance + _ROUNDING * np.abs(values[active])]
        if not len(active):
            break
    return Posterior(values, errors, is_undefined, grids.centres, rules[0], rules[-1])


def has_other_modes(density: LogDensity, n_units: int, q: int) -> bool:
    """Whether a search from far out in the prior finds another peak that holds part of a unit's posterior."""
    axes = _OTHER_ORIGIN * np.eye(q)
    with np.errstate(all="ignore"):
        near, *others = (
            over_normals(density, np.tile(origin, (n_units, 1)), _NOTABLE)
            for origin in (np.zeros(q), *axes, *-axes)
        )
    return any(
        (
            (np.abs(other.summaries - near.summaries).max(axis=1) > _APART)
            & (other.log_likelihoods > near.log_likelihoods + math.log(_NOTABLE))
        ).any()
        for other in others
    )


def _modes(density: LogDensity, origins: Array) -> tuple[Array, Array]:
    """The mode of each unit's posterior, by Newton's method, and a root of the covariance there."""
    n, q = origins.shape
    centres, roots = origins.copy(), np.tile(np.eye(q), (n, 1, 1))

    def joint(units: Array, z: Array) -> Array:
        return np.asarray(density(units, z) - (z * z).sum(axis=1) / 2)

    def gain(move: Array) -> Array:
        moved = joint(active, centres[active] + roots[active] @ (_MODE_PROBE * move))
        return np.asarray(np.nan_to_num(moved - values[active], posinf=0, neginf=0))

    values = joint(np.arange(n), centres)
    active = np.flatnonzero(np.isfinite(values))
    for _ in range(_MODE_STEPS):
        if not len(active):
            break
        first, second = differences(gain, q)
        prior = roots[active].mT @ roots[active]
        precisions, axes = np.linalg.eigh(
            absolute(curvature(gain, second) / _MODE_PROBE**2 - prior) + prior
        )
        axes /= np.sqrt(np.maximum(precisions, 1e-12 * precisions[:, -1:] + 1e-300))[:, None]
        roots[active] = roots[active] @ axes
        slopes = axes.mT @ first[..., None] / _MODE_PROBE
        steps = (roots[active] @ slopes)[..., 0]
        reach = 2 + np.linalg.norm(centres[active], axis=1, keepdims=True)
        steps /= np.maximum(1.0, np.linalg.norm(steps, axis=1, keepdims=True) / reach)
        is_far = np.linalg.norm(slopes[..., 0], axis=1) > _MODE_TOLERANCE
        centres[active[~is_far]] += steps[~is_far]
        active = trying = active[is_far]
        steps = steps[is_far]
        for _ in range(_MODE_RETRIES):
            if not len(trying):
                break
            tried = joint(trying, centres[trying] + steps)
            rose = (tried > values[trying]) & (tried < np.inf)
            centres[trying[rose]] += steps[rose]
            values[trying[rose]] = tried[rose]
            trying, steps = trying[~rose], steps[~rose] / 4
        active = np.setdiff1d(active, trying, assume_unique=True)
    return centres, roots
