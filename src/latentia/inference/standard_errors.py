"""Standard errors: the observed information or a sandwich, in the user's units by the delta method."""

import math
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np
import scipy

from latentia.data.partitioned.row_sets import Rows, head
from latentia.data.types import Array, Params, UserTable
from latentia.engine.abilities import Abilities, has
from latentia.engine.climb import Climb
from latentia.engine.executor import Executor
from latentia.engine.result import Settings, Status
from latentia.engine.thread_pool import Pool
from latentia.families.attributes import Range
from latentia.fitting.abilities import HasBound, HasOptionalGradient, require
from latentia.fitting.attribute_trees import Tree, from_vector, label_of, leaves_of, to_vector
from latentia.fitting.declarations import Declared, declarations, expanded
from latentia.fitting.definition import Attributes
from latentia.fitting.fit import Fit, Notice
from latentia.fitting.options import CLUSTER, Arguments
from latentia.fitting.prediction import check_same_rows
from latentia.fitting.reading import counted_rows, dataset_of, has_survey_weights
from latentia.inference.information import NUDGE, Chart, principal_axes
from latentia.inference.sandwich import spread_of_scores

Z = 1.96  # errors on each side of a 95% interval
MAX_PARAMETERS = 1000  # the differences cost the square of this
_POLISH = Settings(tol=1e-15, max_iter=2000)  # flat directions show only very near the maximum
_ASTRAY = 2.0  # nats: a fit with this much left to gain is not at a maximum
_EDGE = 0.05  # standard errors from a boundary, within which an estimate is on it
_NIL = 1e-10  # a share or a mean count under this is on its way to zero
_ADRIFT = 3e-3  # of a value's error: one that a flat direction moves by more is not identified

BOUNDARY = "on the boundary of its range"
UNIDENTIFIED = "not identified by the data"
COLLINEAR = "constant, or collinear with earlier predictors"
DEGENERATE = "the fit is degenerate"


class StandardErrors(dict[str, Tree]):
    """By fitted attribute, in its shape. A constant of the model has 0.

    Attributes:
        reasons: Why each NaN is one, by its place, such as "weights_[2]".
        labels: The places of the estimates that have an error.
        method: How the errors were found, in words.
        df: The degrees of freedom of intervals and tests: one less than the clusters, or infinity.
    """

    reasons: dict[str, str]
    labels: list[str]
    method = "the observed information"
    df = math.inf
    root: Array  # (labels, directions)

    @property
    def covariance(self) -> Array:
        """Of the estimates in `labels`."""
        return np.asarray(self.root @ self.root.T)

    @property
    def reach(self) -> float:
        """Errors on each side of a 95% interval."""
        return Z if math.isinf(self.df) else float(scipy.special.stdtrit(self.df, 0.975))


def check_size(n_parameters: int) -> None:
    if n_parameters > MAX_PARAMETERS:
        raise ValueError(
            f"the model has {n_parameters:,} parameters; "
            f"the limit for standard errors is {MAX_PARAMETERS:,}"
        )


def standard_errors(
    fit: Fit, X: UserTable, arguments: Arguments, *, robust: bool = False
) -> StandardErrors:
    rows = counted_rows(fit, X, {**arguments, "start": None})
    return errors_on(fit, rows, robust=robust, is_sampled=has_survey_weights(fit, X, arguments))


def errors_on(
    fit: Fit, rows: Rows, *, robust: bool = False, is_sampled: bool = False
) -> StandardErrors:
    definition, layout = fit.definition, fit.layout
    if definition.why_no_errors:
        raise ValueError(f"{definition.name} has no standard errors: {definition.why_no_errors}")
    model, params = definition.restore(layout, fit.attributes)
    if has(model, HasOptionalGradient):
        model.enable_gradient()
    check_size(model.n_parameters)
    data = dataset_of(fit, rows)
    abilities = Abilities(model)
    result = StandardErrors()
    abilities.nat = nat = data.row_weight
    with Pool(definition.n_jobs) as pool:
        executor = Executor(definition.training_rows(data, layout, pool), pool, abilities.cost)

        def show(params: Params) -> Attributes:
            return {
                **expanded(definition, layout, definition.export(layout, model, params)),
                **definition.averages(model, params, executor),
            }

        def spread(pairs: list[tuple[Params, Params]]) -> Array | None:
            if not (robust or is_sampled or CLUSTER in head(rows).per_row):
                return None
            cost = abilities.cost._replace(
                row=abilities.cost.row + 300 * len(pairs)
            )  # bounds memory
            units = Executor(data.counted, pool, cost)
            are_copies = nat == 1 and not is_sampled
            products, n = spread_of_scores(model, pairs, units, nat, are_copies=are_copies)
            result.method = "a sandwich" + " for sampling weights" * is_sampled
            if n:
                result.method = f"{result.method}, over {n:,} clusters"
                result.df = n - 1
            return products

        shown = show(params)
        known = declarations(definition, layout)
        declared = [known[path] for path, _ in leaves_of(shown)]
        root: Any = scipy.sparse.csr_array((len(to_vector(shown)), 1))
        reasons = np.full(root.shape[0], DEGENERATE, object)
        if not fit.training or fit.training.status is not Status.DEGENERATE:
            climb = _at_maximum(fit, abilities, params, executor)
            if not climb.is_degenerate():
                root, reasons = _delta(climb, show, declared, spread)
                reasons[_collinear(fit, shown)] = COLLINEAR
    errors = np.where(reasons == "", _lengths(root), np.nan)
    result.update(from_vector(shown, errors))
    result.root = root[errors > 0].toarray()
    result.labels = [*_places(shown, errors > 0)]
    result.reasons = dict(zip(_places(shown, reasons != ""), reasons[reasons != ""], strict=True))
    return result


def _places(shown: Attributes, flags: Array) -> Iterator[str]:
    for path, leaf in leaves_of(from_vector(shown, flags)):
        yield from (label_of(path, tuple(index)) for index in np.argwhere(leaf).tolist())


def _lengths(root: Any) -> Array:
    """Of its lines. Their squares could overflow."""
    sizes = abs(root).max(axis=1).toarray().ravel()
    units = root / np.where(sizes > 0, sizes, 1.0)[:, None]
    return np.asarray(sizes * np.sqrt(units.power(2).sum(axis=1)))


def doubts_about(reasons: Mapping[str, str]) -> Iterator[Notice]:
    for reason in dict.fromkeys(reasons.values()):
        first, *others = (label for label, own in reasons.items() if own == reason)
        more = f" and {len(others)} more" if others else ""
        yield Notice(f"no standard error for {first}{more}: {reason}")


def interval(within: Range, value: float, error: float, errors: float = Z) -> Array:
    """A 95% interval that stays within the parameter's range. Of a covariance, it is a variance's."""
    reach = np.array([-errors, errors]) * error
    if within is Range.CORRELATION and abs(value) < 1:
        return np.asarray(np.tanh(np.arctanh(value) + reach / (1 - value**2)))
    if within in (Range.PROBABILITY, Range.CHANCE) and 0 < value < 1:
        return np.asarray(
            scipy.special.expit(scipy.special.logit(value) + reach / (value * (1 - value)))
        )
    if within in (Range.POSITIVE, Range.VARIANCE, Range.RATE, Range.COVARIANCE) and value > 0:
        with np.errstate(over="ignore"):
            return np.asarray(value * np.exp(reach / value))
    return np.asarray(value + reach)


def _at_maximum(fit: Fit, abilities: Abilities, params: Params, executor: Executor) -> Climb:
    check_same_rows(fit, executor.private().total(partial(fit.model.e_step, fit.params))[1])
    climb = Climb(abilities, executor, _POLISH, params)
    before = climb.objective
    climb.run()
    _check_gain(climb, climb.objective - before)
    return climb


def _check_gain(climb: Climb, gain: float) -> None:
    if gain > _ASTRAY * climb.nat:
        advice = 'tol="auto" and a larger max_iter' if climb.abilities.rises else "reg_covar=0"
        raise ValueError(
            f"the fit is {gain:.3g} below a maximum of the log-likelihood, and standard errors "
            f"hold only there; fit it with {advice}"
        )


def _delta(
    climb: Climb,
    show: Callable[[Params], Attributes],
    declared: list[Declared],
    spread: Callable[[list[tuple[Params, Params]]], Array | None],
) -> tuple[Any, Array]:
    """A sparse root of the covariance of what `show` gives; and for each value, why it has none, or ""."""
    chart = Chart(require(climb.abilities.model, HasBound), climb.point.params)
    values = to_vector(show(chart.at(np.zeros(len(chart.centre)))))
    axes = principal_axes(chart, climb)
    _check_gain(climb, axes.gain * climb.nat)

    def change(move: Array) -> Array:
        moved = to_vector(show(chart.at(move))) - values
        return np.where(np.abs(moved) > 4 * np.spacing(np.abs(values)), moved, 0.0)

    drift, by_free, by_held = np.zeros((3, len(values)))
    lines = [scipy.sparse.csr_array((0, len(values)))]
    for move, deviation, is_flat in zip(axes.moves, axes.deviations, axes.is_flat, strict=True):
        slope = (change(move) - change(-move)) / 2
        by_free = np.maximum(by_free, np.abs(slope))
        if is_flat:
            np.hypot(drift, slope * deviation, out=drift)
        else:
            lines.append(scipy.sparse.csr_array(slope[None] * deviation))
    root = scipy.sparse.vstack([*lines, scipy.sparse.csr_array((1, len(values)))]).T.tocsr()
    errors = _lengths(root)
    deviations = axes.deviations[~axes.is_flat]
    pairs = [(chart.at(move), chart.at(-move)) for move in axes.moves[~axes.is_flat]]
    if pairs and (products := spread(pairs)) is not None:
        sizes, turns = np.linalg.eigh(products * np.outer(deviations, deviations))
        root = root[:, :-1] @ scipy.sparse.csr_array(turns * np.sqrt(np.maximum(sizes, 0)))
    for move in [*NUDGE * chart.held, *-NUDGE * chart.held]:
        by_held = np.maximum(by_held, np.abs(change(move)))

    room, nil = _room(values, declared)
    is_near_edge = (room < np.maximum(_EDGE * errors, nil)) & (by_free > 0)
    reasons = np.full(len(values), "", object)
    reasons[drift > _ADRIFT * errors] = UNIDENTIFIED
    reasons[is_near_edge | (by_held > by_free)] = BOUNDARY
    return root, reasons


def _room(values: Array, declared: list[Declared]) -> tuple[Array, Array]:
    """Each value's distance from the nearest end of its range, and the distance that is none."""
    ranges = np.repeat(
        np.array([d.attribute.range for d in declared]), [math.prod(d.shape) for d in declared]
    )
    is_share = (ranges == Range.PROBABILITY) | (ranges == Range.CHANCE)
    is_rate = ranges == Range.RATE
    room = np.where(is_rate | (ranges == Range.VARIANCE), values, np.inf)
    room[is_share] = np.minimum(values, 1 - values)[is_share]
    return room, _NIL * (is_share | is_rate)


def _collinear(fit: Fit, shown: Attributes) -> Array:
    """Which values are coefficients that the fit left at 0, because other terms stand for them."""
    marks = from_vector(shown, np.zeros(len(to_vector(shown)), bool))
    for name, declared in fit.definition.attributes.items():
        for axis, design in fit.layout.designs.items():
            if axis in declared.axes and name not in fit.definition.held:
                marks[name][int(declared.has_reference) :, ..., design.dropped] = True
    return to_vector(marks)
