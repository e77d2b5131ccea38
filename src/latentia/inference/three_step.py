"""Three-step analysis: relate the classes of a fit to variables that took no part in it.

The steps are to fit the model, to assign rows to classes, and to estimate the relation while allowing
for classification errors (Vermunt, 2010; Bakk and Vermunt, 2016).

The standard errors are a sandwich of all three steps: each row's influence on the estimates includes
its influence on the classification errors, directly and through the first step's parameters.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import scipy

from latentia.data.batch import Batch
from latentia.data.messages import check_choice
from latentia.data.partitioned.row_sets import row_weight
from latentia.data.row_arguments import SITES, Arguments, Call
from latentia.data.tables import Table
from latentia.data.types import Array, Arrow, UserTable
from latentia.data.units import Units
from latentia.engine.abilities import Abilities, HasCoordinates, has
from latentia.engine.climb import Climb
from latentia.engine.coordinates import LocalCoordinates
from latentia.engine.executor import Executor
from latentia.engine.result import Settings
from latentia.engine.thread_pool import Pool
from latentia.fitting import prediction
from latentia.fitting.fit import Fit
from latentia.fitting.held_entries import abilities_for
from latentia.fitting.reading import has_survey_weights, new_rows
from latentia.inference import third_step
from latentia.inference.auxiliary_variables import Variables, covariates_of, outcome_of
from latentia.inference.sandwich import between_sites, totals_by
from latentia.inference.standard_errors import Z
from latentia.inference.third_step import ASSIGNED, Relation
from latentia.inference.tidy import Estimate, as_table, p_value
from latentia.models.abilities import HasBound, HasPosterior, require

# If the matrix of classification errors has a singular value under this, its inverse is noise.
_MIN_SINGULAR_VALUE = 0.05
_STEP = 1e-6  # the step of the finite differences
_JACOBIAN_ROWS = 20_000  # a sample of this many rows is enough for a Jacobian
_MAX_SCORES = 10**8  # rows times parameters, beyond which the first step is taken as known
_MAX_LOG_ODDS = 50  # a larger coefficient is taken to be on its way to infinity
_SETTINGS = Settings(tol=1e-11, max_iter=5000)


@dataclass(frozen=True, eq=False)
class ThreeStep:
    """The outcome of `three_step`.

    Attributes:
        estimates: For each class: (k,) means of a number, (k, levels) shares of a category, or (k, terms) log
            odds ratios against the first class, with the intercept last.
        std_errors: The standard errors, in the shape of `estimates`.
        terms: The names of the outcome, of its levels, or of the covariates' terms.
        statistic: Wald's statistic for no difference between the classes.
        df: The degrees of freedom of `statistic`.
        p_value: The p-value of `statistic`.
        covariance: The covariance matrix of the flattened estimates.
        table: The estimates as `tidy` gives them.
        notes: Caveats on the results.
    """

    estimates: Array
    std_errors: Array
    terms: list[str]
    statistic: float
    df: int
    p_value: float
    covariance: Array = field(repr=False)
    table: Arrow = field(repr=False)
    notes: tuple[str, ...] = field(repr=False)
    title: str = field(repr=False)
    method: str = field(repr=False)


class Assigned(NamedTuple):
    """The result of the second step: rows assigned to classes. It serves any number of third steps."""

    fit: Fit
    is_counted: Array  # whether each row of the table has a positive weight
    rows: Batch  # the rows of the fit, with weights in numbers of rows
    assigned: Array  # (n, k): each row's modal or soft assignment to the classes
    joint: Array  # the joint distribution of the true class and the assigned one
    influence: Array  # (k * k, n): each row's influence on `joint`
    are_copies: bool  # whether the weights count copies of rows, and are not sampling weights
    assignment: str
    notes: tuple[str, ...]


def assign(fit: Fit, X: UserTable, arguments: Arguments, assignment: str) -> Assigned:
    """Run the second step: assign the rows to classes, and estimate the classification errors."""
    check_choice("assignment", assignment, ("modal", "soft"))
    fit = fit.shown
    if not has(fit.model, HasPosterior) or fit.n_groups < 2:
        raise ValueError("three steps need a fit with probabilities of two classes or more")
    is_counted = new_rows(fit, X, arguments, Call.ERRORS).weights > 0
    rows = prediction.fitted_rows(fit, X, arguments)
    assert isinstance(rows, Batch)
    posterior = prediction.answer_rows(fit, rows, prediction.probabilities)
    weights = rows.weights / rows.weights.sum()
    assigned = (
        posterior if assignment == "soft" else np.eye(posterior.shape[1])[posterior.argmax(axis=1)]
    )
    joint = (posterior.T * weights) @ assigned
    if (
        np.linalg.svd(joint / (joint.sum(axis=1, keepdims=True) + 1e-300))[1].min()
        < _MIN_SINGULAR_VALUE
    ):
        raise ValueError(
            "some classes are too alike for the errors of assignment to be inverted; use fewer"
        )
    influence = (posterior.T[:, None] * assigned.T).reshape(joint.size, -1) - joint.reshape(-1, 1)
    notes = ["the errors take the fit as known, since it is too large to vary"]
    if len(rows) * fit.n_parameters <= _MAX_SCORES and has(fit.model, HasBound):
        influence = influence + _first_step_influence(fit, rows, assigned * weights[:, None])
        notes = []
    are_copies = row_weight(rows) == 1 and not has_survey_weights(fit, X, arguments)
    return Assigned(
        fit, is_counted, rows, assigned, joint, influence, are_copies, assignment, tuple(notes)
    )


def _first_step_influence(fit: Fit, rows: Batch, weighted_assignments: Array) -> Array:
    """Each row's influence on the joint distribution of the classes, through the fit's parameters.

    The information is estimated by the outer products of the scores, which needs no further pass.
    """
    abilities = abilities_for(fit.definition, fit.layout.without_spread_prior(), fit.model)
    coordinates = LocalCoordinates(require(abilities.coordinates, HasCoordinates), fit.params)

    def at(move: Array) -> tuple[Array, Array]:
        posterior, row_log_likelihoods = prediction.posterior(fit, rows, coordinates.at(move))
        return (posterior @ weighted_assignments).ravel(), row_log_likelihoods

    joint, log_likelihoods = at(0 * coordinates.centre)
    jacobian = np.zeros((len(joint), len(coordinates.free)))
    scores = np.zeros((len(coordinates.free), len(rows)))
    for a, move in enumerate(coordinates.free):
        moved_joint, moved_log_likelihoods = at(_STEP * move)
        jacobian[:, a] = (moved_joint - joint) / _STEP
        scores[a] = (moved_log_likelihoods - log_likelihoods) / _STEP
    unit_scores = rows.units.sum(scores.T)
    weights = rows.units.first(rows.weights)
    information = (unit_scores.T * weights) @ unit_scores / rows.weights.sum()
    return np.asarray(jacobian @ np.linalg.pinv(information, 1e-7, hermitian=True) @ scores)


def three_step(
    second: Assigned, table: Table, outcome: object, covariates: object, method: str | None
) -> ThreeStep:
    """Run the third step: relate the true classes to an outcome, or to covariates."""
    if (outcome is None) == (covariates is None):
        raise ValueError("pass either outcome or covariates")
    method = method or ("ml" if outcome is None else "bch")
    check_choice("method", method, ("bch", "ml"))
    read, variable = (outcome_of, outcome) if covariates is None else (covariates_of, covariates)
    variables = read(second.fit, table, variable, second.rows, second.is_counted)
    is_known = variables.is_known
    is_bch = method == "bch"
    relation_type, X = _relation(variables, is_bch)
    rows = Batch(X, second.rows.weights[is_known], per_row={ASSIGNED: second.assigned[is_known]})
    relation = relation_type(second.joint, is_bch=is_bch)
    abilities = Abilities(relation)
    with Pool(second.fit.definition.n_jobs) as pool:
        climb = Climb(
            abilities, Executor(rows, pool, abilities.cost), _SETTINGS, relation.initialize(rows)
        )
        climb.run()
    params = climb.point.params
    if (
        relation_type is third_step.Normal
        and third_step.Normal.variances(params).min() <= third_step.Normal.MIN_VARIANCE
    ):
        raise ValueError(
            'a class collapses onto one value of the outcome; use method="bch", or make it a category'
        )
    if not climb.converged or (
        relation_type is third_step.MultinomialLogit and np.abs(params).max() > _MAX_LOG_ODDS
    ):
        raise ValueError(
            "the third step has no finite best fit; try the other method, or fewer terms"
        )
    influence = _influence(relation_type, params, rows, second, is_known, is_bch)
    return _result(second, variables, method, params, influence)


def _relation(variables: Variables, is_bch: bool) -> tuple[type[Relation], Array]:
    """The model that the third step fits, and the columns that it is fitted to."""
    X = variables.X
    if variables.kind == "log odds ratio":
        return third_step.MultinomialLogit, X
    if is_bch:
        return third_step.Means, X
    return (
        (third_step.Categories, X)
        if variables.kind == "share"
        else (third_step.Normal, np.hstack([X, X**2]))
    )


def _jacobian(function: Callable[[Array], Array], at: Array) -> Array:
    """The Jacobian of `function` at a point, by forward differences."""
    value = function(at)
    return np.asarray(
        np.column_stack(
            [function(at + _STEP * move.reshape(at.shape)) - value for move in np.eye(at.size)]
        )
        / _STEP
    )


def _influence(
    relation_type: type[Relation],
    params: Array,
    rows: Batch,
    second: Assigned,
    is_known: Array,
    is_bch: bool,
) -> Array:
    """Each row's influence on the third step's parameters, as (parameters, n).

    The error of the estimates is the weighted sum of this over the rows.
    """
    sample = rows[np.random.default_rng(0).permutation(len(rows))[:_JACOBIAN_ROWS]]
    sample.weights = sample.weights * rows.weights.sum() / sample.weights.sum()

    def total(params: Array, joint: Array) -> Array:
        return np.asarray(
            relation_type(joint, is_bch=is_bch).equations(params, sample) @ sample.weights
        )

    by_joint = _jacobian(lambda joint: total(params, joint), second.joint)
    terms = by_joint @ second.influence / second.rows.weights.sum()
    terms[:, is_known] += relation_type(second.joint, is_bch=is_bch).equations(params, rows)
    return np.asarray(
        -np.linalg.pinv(_jacobian(lambda moved: total(moved, second.joint), params), 1e-9) @ terms
    )


def _covariance(second: Assigned, influence: Array) -> tuple[Array, float]:
    """The sandwich covariance of the estimates, and its degrees of freedom."""
    rows = second.rows
    if SITES.name in rows.per_row:
        products, n_sites = between_sites(
            totals_by(rows.per_row[SITES.name], (influence * rows.weights).T)[1]
        )
        return products, (n_sites or math.inf) - 1
    units = (
        rows.units if rows.units.count > 1 else Units(len(rows))
    )  # one sequence goes by its rows
    unit_influence = units.sum(influence.T)
    weights = units.first(rows.weights)
    return (
        unit_influence.T * (weights if second.are_copies else weights**2)
    ) @ unit_influence, math.inf


def _result(
    second: Assigned, variables: Variables, method: str, params: Array, influence: Array
) -> ThreeStep:
    """The estimates in the user's units, with their standard errors and Wald's test."""
    k = len(second.joint)
    m = len(variables.terms)
    is_odds = variables.kind == "log odds ratio"
    transform = np.pad(
        variables.transform, [(0, 0), (0, params.shape[1] - variables.transform.shape[1])]
    )
    to_estimates = np.kron(np.eye(k)[:, int(is_odds) :], transform)
    estimates = (to_estimates @ params.ravel()).reshape(k, m) + variables.origin
    covariance, df = _covariance(second, to_estimates @ influence)
    errors = np.sqrt(np.diag(covariance)).reshape(k, m)
    # The test leaves out the intercept, or the last share, which the others determine.
    tested = np.eye(m)[: m - (variables.kind != "mean")]
    contrasts = np.kron(np.eye(k)[1:] - np.eye(k)[0], tested)
    contrast_errors = np.sqrt(np.diag(contrasts @ covariance @ contrasts.T))
    contrasts = contrasts[contrast_errors > 0] / contrast_errors[contrast_errors > 0, None]
    inverse, rank = scipy.linalg.pinvh(
        contrasts @ covariance @ contrasts.T, rtol=1e-9, return_rank=True
    )
    differences = contrasts @ estimates.ravel()
    statistic = float(differences @ inverse @ differences)
    p = (
        scipy.special.chdtrc(rank, statistic)
        if math.isinf(df)
        else scipy.special.fdtrc(rank, df, statistic / rank)
    )
    notes = [*second.notes, *variables.notes]
    if variables.kind == "share" and estimates.min() < 0:
        notes.append(
            "BCH gives a share below zero, which is chance in a rare level; it is shown as 0"
        )
        estimates = estimates.clip(0) / estimates.clip(0).sum(axis=1, keepdims=True)
    shape = (k,) if variables.kind == "mean" else (k, m)
    return ThreeStep(
        estimates.reshape(shape),
        errors.reshape(shape),
        variables.terms,
        statistic,
        int(rank),
        float(p),
        covariance,
        _table(second, variables, estimates, errors, df),
        tuple(notes),
        variables.title,
        f"{'BCH' if method == 'bch' else 'maximum likelihood'}, with {second.assignment} assignment",
    )


def _table(
    second: Assigned, variables: Variables, estimates: Array, errors: Array, df: float
) -> Arrow:
    """The estimates as a tidy table. Log odds ratios leave out the reference class."""
    fit = second.fit
    sizes = (
        second.joint.sum(axis=1)
        * second.rows.weights[variables.is_known].sum()
        / row_weight(second.rows)
    )
    numbers = [*(fit.codes or range(fit.k)), -1]
    titles = [*fit.titles, "outliers"]
    critical_value = Z if math.isinf(df) else scipy.special.stdtrit(df, 0.975)
    is_odds = variables.kind == "log odds ratio"

    def line(j: int, a: int) -> Estimate:
        value = float(estimates[j, a])
        error = float(errors[j, a])
        term = variables.terms[a]
        p = p_value(value, error, df) if is_odds and error else math.nan
        bounds = value - critical_value * error, value + critical_value * error
        if variables.kind == "share":
            bounds = _share_interval(value, error, sizes[j], critical_value)
        return Estimate(
            variables.kind, numbers[j], term, value, error, *bounds, p, f"{titles[j]}: {term}"
        )

    return as_table(line(j, a) for j, a in np.ndindex(estimates.shape) if j or not is_odds)


def _share_interval(
    share: float, error: float, n_rows: float, critical_value: float
) -> tuple[float, float]:
    """Wilson's interval, for the number of rows that the error amounts to (Korn and Graubard, 1998)."""
    inner = (share * n_rows + 2) / (n_rows + 4)  # a share of 0 still has a variance
    n = n_rows / max(1.0, n_rows * error**2 / (inner * (1 - inner)))
    pull = critical_value**2 / n
    reach = math.sqrt(pull * share * (1 - share) + pull**2 / 4)
    return max(0.0, (share + pull / 2 - reach) / (1 + pull)), min(
        1.0, (share + pull / 2 + reach) / (1 + pull)
    )
