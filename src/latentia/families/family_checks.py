"""`check_family`: the test kit for a family."""

from typing import Any

import numpy as np

from latentia.data.batch import Batch
from latentia.data.schema import Column
from latentia.data.types import Array
from latentia.engine.executor import Executor
from latentia.engine.model import Cost
from latentia.engine.thread_pool import Pool
from latentia.families.base import Block
from latentia.families.custom_adapter import Adapted, Adapter, Rows, Stats
from latentia.families.custom_family import Family, writes
from latentia.families.profile import survey
from latentia.families.quadrature import Grid
from latentia.families.redundancy import Redundancy

_STEPS = 300
_SLOPE = 1e-3  # of a row's log density, in a coordinate
_DRAWS, _ERRORS = 20_000, 6.0


def check_family(family: type[Family], X: Any) -> None:
    """Fit one component to some cells, and hold the family to what the fit relies on.

    The density must be finite and add up to 1. The M-step must never lower the likelihood, and
    must stop at its maximum. `log_survival`, `censored_statistics`, `bound`, `moments` and `sample`
    must agree with the density, if the family has them.

    Args:
        family: A subclass of `Family`.
        X: Some hundreds of rows that one component could have made, with no missing cell.

    Raises:
        AssertionError: At the first fault, which it names.

    Examples:
        >>> class Exponential(lt.Family):
        ...     parameters = {"mean": "scale"}
        ...
        ...     def log_density(self, x, p):
        ...         return -x / p.mean - np.log(p.mean)
        >>> lt.check_family(Exponential, np.random.default_rng(0).exponential(3, (500, 2)))
    """
    cells = np.array(X, np.float64).reshape(len(X), -1)
    names = [f"x{a}" for a in range(cells.shape[1])]
    kind = Adapter(family)
    _require(np.isfinite(cells).all(), "X must have no missing cell")
    _require(not np.any(kind.outside(cells)), "outside marks some of the cells of X")
    with Pool(1) as pool:
        profile = survey(Executor(Batch(cells), pool, Cost()), names)
    own = kind(Block(tuple(map(Column, names)), profile, Redundancy.none(len(names))))
    read = own.read(cells, {"weights": np.ones(len(cells))})
    params = _climbed(own, own.prepare(read), "statistics")
    if kind.takes_censored:
        limits = np.quantile(cells, 0.8, axis=0, method="lower")
        short = own.prepare_censored(
            read._replace(values=np.minimum(cells, limits)), cells > limits
        )
        _climbed(own, short, "censored_statistics")
    p = family.Parameters(*(value[0] for value in params))
    if not family.takes_rows:
        _check_total(own, p, cells)
    if writes(family, "sample"):
        _check_draws(own, params)


def _require(holds: Any, fault: str) -> None:
    if not holds:
        raise AssertionError(fault)


def _climbed(own: Adapted, data: Rows, statistics: str) -> Any:
    ones = np.ones((1, len(data.x)))

    def merit(params: Any) -> float:
        own.add_log_density(params, data, table := np.zeros(ones.shape))
        return float(table.mean())

    _require(
        merit(params := own.pooled(1)) > -1e90,
        "log_density is not finite at the start; write start",
    )
    params = own.first_step(params, own.start_statistics(params, data, ones))
    for _ in range(_STEPS):
        stats: Stats = own.statistics(params, data, ones)
        before = merit(params)
        params = own.m_step(params, stats)
        fault = f"m_step lowered the likelihood; check it and {statistics}"
        _require(stats.sums is None or merit(params) > before - 1e-9 * (1 + abs(before)), fault)
        if abs(merit(params) - before) < 1e-12:
            break
    centre = own.to_coordinates(params)
    stats = own.statistics(params, data, ones)
    for move in 1e-4 * np.eye(len(centre))[:50]:
        ahead, behind = (own.from_coordinates(centre + side * move, params) for side in (1, -1))
        slope = (merit(ahead) - merit(behind)) / 2e-4
        _require(
            abs(slope) < _SLOPE, f"the steps stop short of a maximum; check m_step and {statistics}"
        )
        if writes(type(own.own), "bound") and data.censored is None:
            rise = (own.bound(ahead, params, stats) - own.bound(behind, params, stats)) / 2e-4
            _require(
                abs(rise / len(data.x) - slope) < _SLOPE, "bound has not the slope of log_density"
            )
    return params


def _check_total(own: Adapted, p: Any, cells: Array) -> None:
    """The table's range holds nearly all of a component that was fitted to it."""
    grid = Grid(own.own, own.profile)
    family = own.own
    x = family.prepare(grid.points)
    with np.errstate(all="ignore"):
        chances = np.nan_to_num(np.exp(family.log_density(x, p)) * grid.widths)
    total = chances.sum(axis=0)
    fault = (
        f"the density adds up to {total.round(3)} over the range of X; a constant is wrong, "
        "or X is unlike the family"
    )
    _require((total < 1.005).all() and (total > 1 - max(0.03, 10 / len(cells))).all(), fault)
    if own.takes_censored:
        left = np.exp(family.log_survival(x, p))
        _require(
            np.abs(left - left[-1] - total + chances.cumsum(axis=0)).max() < 0.01,
            "log_survival disagrees with log_density",
        )
    if writes(type(family), "moments"):
        (mean, deviation), (summed, spread) = family.moments(p), grid.moments(p)
        _require(
            (np.abs(mean - summed) < 0.3 * spread).all() and np.allclose(deviation, spread, 0.5, 0),
            "moments disagrees with log_density",
        )


def _check_draws(own: Adapted, params: Any) -> None:
    """On rows of its own, the slope of a log density averages zero."""
    rows = own.sample(params, np.zeros(_DRAWS, int), np.random.default_rng(0))
    data = own.prepare(own.read(rows, {"weights": np.ones(_DRAWS)}))
    centre = own.to_coordinates(params)
    for move in 1e-4 * np.eye(len(centre))[:50]:
        ahead, behind = np.zeros((2, 1, _DRAWS))
        own.add_log_density(own.from_coordinates(centre + move, params), data, ahead)
        own.add_log_density(own.from_coordinates(centre - move, params), data, behind)
        slopes = ahead - behind
        _require(
            abs(slopes.mean()) < _ERRORS * slopes.std() / np.sqrt(_DRAWS) + 1e-9,
            "sample disagrees with log_density",
        )
