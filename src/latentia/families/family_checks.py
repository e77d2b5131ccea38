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
from latentia.families.custom_family import Family, overrides
from latentia.families.profile import profile_columns
from latentia.families.quadrature import Grid
from latentia.families.redundancy import Redundancy

_MAX_STEPS = 300  # the most M-steps that the fit takes
_SLOPE_TOLERANCE = 1e-3  # in the slope of the mean log density along a coordinate
_MAX_COORDINATES = 50  # the most coordinates along which slopes are checked
_DRAWS, _MAX_STANDARD_ERRORS = (
    20_000,
    6.0,
)  # rows sampled, and how far from 0 their mean slope may be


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
        profile = profile_columns(Executor(Batch(cells), pool, Cost()), names)
    adapted = kind(Block(tuple(map(Column, names)), profile, Redundancy.none(len(names))))
    rows = adapted.read(cells, Batch(cells))
    params = _fit_and_check(adapted, adapted.prepare(rows), "statistics")
    if kind.takes_censored:
        limits = np.quantile(cells, 0.8, axis=0, method="lower")
        censored = adapted.prepare_censored(
            rows._replace(values=np.minimum(cells, limits)), cells > limits
        )
        _fit_and_check(adapted, censored, "censored_statistics")
    p = family.Parameters(*(value[0] for value in params))
    if not family.takes_rows:
        _check_density(adapted, p, cells)
    if overrides(family, "sample"):
        _check_sample(adapted, params)


def _require(holds: Any, fault: str) -> None:
    if not holds:
        raise AssertionError(fault)


def _fit_and_check(adapted: Adapted, data: Rows, statistics: str) -> Any:
    """Fit one component, checking the steps and the maximum. `statistics` is the method to blame."""
    ones = np.ones((1, len(data.x)))

    def objective(params: Any) -> float:
        table = np.zeros(ones.shape)
        adapted.add_log_density(params, data, table)
        return float(table.mean())

    params = adapted.pooled(1)
    _require(objective(params) > -1e90, "log_density is not finite at the start; write start")
    params = adapted.first_step(params, adapted.start_statistics(params, data, ones))
    for _ in range(_MAX_STEPS):
        stats: Stats = adapted.statistics(params, data, ones)
        before = objective(params)
        params = adapted.m_step(params, stats)
        fault = f"m_step lowered the likelihood; check it and {statistics}"
        _require(stats.sums is None or objective(params) > before - 1e-9 * (1 + abs(before)), fault)
        if abs(objective(params) - before) < 1e-12:
            break
    centre = adapted.to_coordinates(params)
    stats = adapted.statistics(params, data, ones)
    for move in 1e-4 * np.eye(len(centre))[:_MAX_COORDINATES]:
        ahead, behind = (adapted.from_coordinates(centre + side * move, params) for side in (1, -1))
        slope = (objective(ahead) - objective(behind)) / 2e-4
        _require(
            abs(slope) < _SLOPE_TOLERANCE,
            f"the steps stop short of a maximum; check m_step and {statistics}",
        )
        if overrides(type(adapted.family), "bound") and data.censored is None:
            rise = (
                adapted.bound(ahead, params, stats) - adapted.bound(behind, params, stats)
            ) / 2e-4
            _require(
                abs(rise / len(data.x) - slope) < _SLOPE_TOLERANCE,
                "bound has not the slope of log_density",
            )
    return params


def _check_density(adapted: Adapted, p: Any, cells: Array) -> None:
    """Check that the density adds up to 1, and that `log_survival` and `moments` agree with it.

    The table's range holds nearly all of a component that was fitted to it.
    """
    grid = Grid(adapted.family, adapted.profile)
    family = adapted.family
    x = family.prepare(grid.points)
    with np.errstate(all="ignore"):
        probabilities = np.nan_to_num(np.exp(family.log_density(x, p)) * grid.widths)
    total = probabilities.sum(axis=0)
    fault = (
        f"the density adds up to {total.round(3)} over the range of X; a constant is wrong, "
        "or X is unlike the family"
    )
    _require((total < 1.005).all() and (total > 1 - max(0.03, 10 / len(cells))).all(), fault)
    if adapted.takes_censored:
        survival = np.exp(family.log_survival(x, p))
        _require(
            np.abs(survival - survival[-1] - total + probabilities.cumsum(axis=0)).max() < 0.01,
            "log_survival disagrees with log_density",
        )
    if overrides(type(family), "moments"):
        (mean, deviation), (grid_mean, grid_deviation) = family.moments(p), grid.moments(p)
        _require(
            (np.abs(mean - grid_mean) < 0.3 * grid_deviation).all()
            and np.allclose(deviation, grid_deviation, 0.5, 0),
            "moments disagrees with log_density",
        )


def _check_sample(adapted: Adapted, params: Any) -> None:
    """Check `sample`: on a distribution's own draws, the slope of its log density averages zero."""
    rows = adapted.sample(params, np.zeros(_DRAWS, int), np.random.default_rng(0))
    data = adapted.prepare(adapted.read(rows, Batch(rows)))
    centre = adapted.to_coordinates(params)
    for move in 1e-4 * np.eye(len(centre))[:_MAX_COORDINATES]:
        ahead, behind = np.zeros((2, 1, _DRAWS))
        adapted.add_log_density(adapted.from_coordinates(centre + move, params), data, ahead)
        adapted.add_log_density(adapted.from_coordinates(centre - move, params), data, behind)
        slopes = ahead - behind
        _require(
            abs(slopes.mean()) < _MAX_STANDARD_ERRORS * slopes.std() / np.sqrt(_DRAWS) + 1e-9,
            "sample disagrees with log_density",
        )
