"""Standard errors of a `JointModel`, and the check that its parameters are identified."""

import math
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import scipy

from latentia.data.messages import quoted
from latentia.data.partitioned import row_sets
from latentia.data.partitioned.row_sets import Rows
from latentia.data.row_arguments import SITES
from latentia.data.types import Array
from latentia.engine.executor import Executor
from latentia.engine.result import Result, Status
from latentia.engine.thread_pool import Pool
from latentia.families.attributes import Range
from latentia.families.numerical_steps import differences
from latentia.fitting import joint_model
from latentia.fitting.fit import Notice
from latentia.inference.sandwich import sum_score_products
from latentia.inference.standard_errors import (
    BOUNDARY,
    DEGENERATE,
    EDGE,
    MAX_GAIN_LEFT,
    UNIDENTIFIED,
    StandardErrors,
    Z,
    interval,
)
from latentia.inference.tidy import Estimate, p_value
from latentia.models.joint.derivatives import Statistics
from latentia.models.joint.model import JointSteps, State
from latentia.models.joint.newton import MIN_SHARE, Axes

_RANGES = {
    "positive": Range.POSITIVE,
    "scale": Range.POSITIVE,
    "probability": Range.CHANCE,
    "simplex": Range.PROBABILITY,
}
_MAX_STRETCH = 30.0  # the factor by which a finite difference is lengthened along a weak axis
# Shares of the complete-data information: squared scores that are zero, by rough and by precise
# statistics; and the curvature that such an axis may have and still be flat.
_ROUGH_ZERO, _ZERO, _FLAT = 1e-5, 1e-9, 1e-4
_MIN_PART = 0.02  # a coordinate with a smaller part in a flat axis is still identified
_AT_EDGE = 1e-10  # a probability this near to 0 or 1 is on its boundary


class Information:
    """The observed information at a fit, by Louis's identity with every node.

    Attributes:
        moves: The moves of the finite differences, as columns.
        root: A square root of the coordinates' covariance, without the flat axes.
        is_unidentified: Whether each coordinate changes along a flat axis.
    """

    def __init__(
        self, steps: JointSteps, state: State, rough: Statistics, executor: Executor
    ) -> None:
        # Differences along the principal axes keep their precision where parameters are nearly collinear.
        scales = Axes(rough).scales
        sizes, turn = np.linalg.eigh(rough.complete / np.outer(scales, scales))
        turn = turn / np.sqrt(np.maximum(np.abs(sizes), _MAX_STRETCH**-2))
        self.moves = state.steps[:, None] * turn
        stats = executor.total(partial(steps.statistics, state.coordinates, self.moves))[0]
        stats = steps.with_prior(stats, state.coordinates, self.moves)
        back = np.linalg.inv(turn)
        matrices = {
            name: back.T @ part @ back
            for name, part in stats._asdict().items()
            if np.ndim(part) == 2
        }
        stats = stats._replace(gradient=stats.gradient @ back, **matrices)
        axes = Axes(stats)
        self.gain_left = axes.gain_left

        # Along a flat axis no unit's likelihood changes. With few units some axis is so by chance.
        squares, candidates = np.linalg.eigh(
            axes.directions.T @ stats.score_products @ axes.directions
        )
        candidates = candidates[:, squares < _ZERO]
        bends, inner = np.linalg.eigh((candidates.T * axes.shares) @ candidates)
        has_units_to_spare = steps.unit_weight > steps.nat * len(scales)
        limit = (
            _FLAT + 3 * np.linalg.norm(axes.slopes) / math.sqrt(steps.nat)
            if has_units_to_spare
            else MIN_SHARE
        )
        flat = (candidates @ inner)[:, np.abs(bends) < limit]
        rest = scipy.linalg.null_space(flat.T) if flat.size else np.eye(len(scales))
        shares, inner = np.linalg.eigh((rest.T * axes.shares) @ rest)
        is_curved = shares > MIN_SHARE / 10
        flat = (
            axes.scales[:, None]
            * axes.directions
            @ np.hstack([flat, (rest @ inner)[:, ~is_curved]])
        )
        self.is_unidentified = (np.abs(flat) > _MIN_PART * np.linalg.norm(flat, axis=0)).any(axis=1)
        root = (
            axes.directions @ (rest @ inner)[:, is_curved] * np.sqrt(steps.nat / shares[is_curved])
        )
        self.root = state.steps[:, None] * root


def identification_notices(
    result: Result[Any], steps: JointSteps, state: State, executor: Executor
) -> Iterator[Notice]:
    """Warn of parameters that can change with no change in the likelihood."""
    if result.status is not Status.CONVERGED:
        return
    axes = steps.axes(state, result.stats)
    if (
        np.linalg.eigvalsh(axes.directions.T @ result.stats.score_products @ axes.directions)[0]
        > _ROUGH_ZERO
    ):
        return
    is_unidentified = Information(steps, state, result.stats, executor).is_unidentified
    if labels := [steps.parameters.labels[i] for i in steps.parameters.entries[is_unidentified]]:
        yield Notice(
            f"the data do not identify {quoted(labels)}: other values fit as well. Hold an entry "
            "with fixed=, or write the model with fewer parameters"
        )


def standard_errors(result: Result[Any], rows: Rows, *, robust: bool) -> StandardErrors:
    output = StandardErrors()
    with Pool() as pool:
        steps, coordinates = joint_model.restore(result, rows, pool)
        parameters = steps.parameters
        root = np.zeros((len(parameters.labels), 1))
        reasons = np.full(len(root), DEGENERATE, object)
        if result.status is not Status.DEGENERATE:
            executor = Executor(rows, pool, steps.engine_hints.cost)
            state = steps.state_at(coordinates, executor.sample(joint_model.SAMPLE_ROWS))
            information = _information(result, steps, state, executor)
            root, reasons = _delta_method(steps, state, information)
            if robust or SITES.name in row_sets.head(rows).per_row:
                root = root @ _sandwich(steps, state, information, executor, output)
    errors = np.where(reasons == "", np.hypot.reduce(root, axis=1, initial=0.0), np.nan)
    labels = np.array(parameters.labels)
    output["params"] = parameters.unflatten(errors)
    output.root, output.labels = root[errors > 0], labels[errors > 0].tolist()
    output.reasons = dict(zip(labels[reasons != ""].tolist(), reasons[reasons != ""], strict=True))
    return output


def _information(
    result: Result[Any], steps: JointSteps, state: State, executor: Executor
) -> Information:
    rough, log_likelihood = executor.total(partial(steps.e_step, state))
    if not np.isclose(log_likelihood, result.log_likelihood, rtol=1e-9, atol=0.01 * steps.nat):
        raise ValueError(
            "these are not the rows of the fit; pass the table and the groups that em had"
        )
    # The M-step fits the finite differences to the posterior, which a start does not know.
    information = Information(
        steps, state._replace(steps=steps.m_step(state, rough).steps), rough, executor
    )
    if information.gain_left > MAX_GAIN_LEFT * steps.nat:
        raise ValueError(
            "the fit is not at a maximum of the log-likelihood, and standard errors hold only there"
        )
    return information


def _sandwich(
    steps: JointSteps,
    state: State,
    information: Information,
    executor: Executor,
    output: StandardErrors,
) -> Array:
    """The matrix that turns a root of the covariance into one of the sandwich. It is named in `output`."""
    scores = partial(steps.unit_scores, state.coordinates, information.moves)
    products, n_sites = sum_score_products(scores, executor, steps.nat, are_copies=steps.nat == 1)
    output.name_sandwich(n_sites)
    in_moves = np.linalg.solve(information.moves, information.root)
    eigenvalues, eigenvectors = np.linalg.eigh(in_moves.T @ products @ in_moves)
    output.design_effect = float(eigenvalues.mean())
    return np.asarray(eigenvectors * np.sqrt(np.maximum(eigenvalues, 0)))


def _delta_method(steps: JointSteps, state: State, information: Information) -> tuple[Array, Array]:
    """A root of the covariance of every entry, and the reason that each has no error, or ""."""
    parameters = steps.parameters

    def entries(move: Array | float) -> Array:
        return parameters.flatten(parameters.values(state.coordinates + state.steps * move))

    slopes = differences(entries, parameters.size)[0] / state.steps
    root = slopes @ information.root
    values = entries(0.0)
    ranges = np.array(
        [_RANGES.get(parameters.ranges[label.partition("[")[0]]) for label in parameters.labels]
    )
    is_share = (ranges == Range.CHANCE) | (ranges == Range.PROBABILITY)
    distance = np.where(
        is_share, np.minimum(values, 1 - values), np.where(ranges == Range.POSITIVE, values, np.inf)
    )
    limit = np.maximum(EDGE * np.hypot.reduce(root, axis=1, initial=0.0), _AT_EDGE * is_share)
    reasons = np.full(len(values), "", object)
    reasons[(slopes[:, information.is_unidentified] != 0).any(axis=1)] = UNIDENTIFIED
    reasons[(distance < limit) & np.isnan(parameters.flatten(parameters.held))] = BOUNDARY
    return root, reasons


def estimates(result: Result[Any], errors: Any = None) -> list[Estimate]:
    """An `Estimate` for each entry. Intervals stay in range, and a real one is tested against 0."""
    parameters = joint_model.parameters_of(result)
    values = parameters.flatten(result.params)
    std_errors = parameters.flatten(errors["params"]) if errors else np.full(len(values), np.nan)
    lines = []
    for label, value, error in zip(
        parameters.labels, values.tolist(), std_errors.tolist(), strict=True
    ):
        name, _, index = label.partition("[")
        within = _RANGES.get(parameters.ranges[name], Range.FREE)
        line = Estimate(
            name,
            None,
            index[:-1] or None,
            value,
            error,
            label=label,
            note=getattr(errors, "reasons", {}).get(label),
            within=within,
        )
        if error > 0:
            lower, upper = interval(within, value, error, getattr(errors, "reach", Z)).tolist()
            p = (
                p_value(value, error, getattr(errors, "df", math.inf))
                if within is Range.FREE
                else math.nan
            )
            line = line._replace(lower=lower, upper=upper, p_value=p)
        lines.append(line)
    return lines
