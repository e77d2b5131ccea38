"""Classes against variables that took no part in them (Vermunt, 2010; Bakk and Vermunt, 2016).

The errors are a sandwich of all three steps: each row's influence on the estimates includes its
influence on the errors of assignment, directly and through the first step's parameters.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import scipy

from latentia.data.batch import Batch, by_unit
from latentia.data.messages import check_choice
from latentia.data.partitioned.row_sets import row_weight
from latentia.data.tables import Table
from latentia.data.types import Array, Arrow, UserTable
from latentia.engine.abilities import Abilities, has
from latentia.engine.climb import Climb
from latentia.engine.executor import Executor
from latentia.engine.result import Settings
from latentia.engine.thread_pool import Pool
from latentia.fitting import prediction
from latentia.fitting.abilities import HasBound, HasPosterior, require
from latentia.fitting.fit import Fit
from latentia.fitting.options import CLUSTER, Arguments, Role
from latentia.fitting.reading import has_survey_weights, new_rows, remembered
from latentia.inference import third_step
from latentia.inference.auxiliary_variables import Variables, covariates_of, outcome_of
from latentia.inference.information import Chart
from latentia.inference.sandwich import between_clusters, totals_by
from latentia.inference.standard_errors import Z
from latentia.inference.third_step import ASSIGNED, Relation
from latentia.inference.tidy import Estimate, as_table, p_value

_ALIKE = (
    0.05  # the least singular value of the errors of assignment, under which their inverse is noise
)
_NUDGE = 1e-6
_SLOPE_ROWS = 20_000  # that are enough for a slope
_MOST_SCORES = 10**8  # rows times parameters of the first step
_FINE = Settings(tol=1e-11, max_iter=5000)


@dataclass(frozen=True, eq=False)
class ThreeStep:
    """The outcome of `three_step`.

    Attributes:
        estimates: By class: (k,) means of a number, (k, levels) shares of a category, or (k, terms) log
            odds ratios against the first class, with the intercept last.
        std_errors: In the same shape.
        terms: The names of the outcome, of its levels, or of the covariates' terms.
        statistic: Wald's, for no difference between the classes.
        df: Its degrees of freedom.
        p_value: Its p-value.
        covariance: Of the flattened estimates.
        table: The estimates as `tidy` gives them.
        notes: What a reader should know.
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
    """The second step. It serves any number of third ones."""

    fit: Fit
    is_counted: Array  # of the table's rows
    rows: Batch  # those, with weights that count as rows
    assigned: Array  # (n, k)
    table: Array  # the joint distribution of the true class and the assigned one
    influence: Array  # (k * k, n), of each row on that table
    are_copies: bool
    assignment: str
    notes: tuple[str, ...]


def assign(fit: Fit, X: UserTable, arguments: Arguments, assignment: str) -> Assigned:
    check_choice("assignment", assignment, ("modal", "soft"))
    if not has(fit.model, HasPosterior) or fit.n_groups < 2:
        raise ValueError("three steps need a fit with probabilities of two classes or more")
    is_counted = new_rows(fit, X, remembered(fit, X, arguments, [Role.WEIGHT])).weights > 0
    rows = prediction.fitted_rows(fit, X, arguments)
    assert isinstance(rows, Batch)
    q = prediction.answer_rows(fit, rows, prediction.probabilities)
    weights = rows.weights / rows.weights.sum()
    assigned = q if assignment == "soft" else np.eye(q.shape[1])[q.argmax(axis=1)]
    table = (q.T * weights) @ assigned
    if np.linalg.svd(table / (table.sum(axis=1, keepdims=True) + 1e-300))[1].min() < _ALIKE:
        raise ValueError(
            "some classes are too alike for the errors of assignment to be inverted; use fewer"
        )
    influence = (q.T[:, None] * assigned.T).reshape(table.size, -1) - table.reshape(-1, 1)
    notes = ["the errors take the fit as known, since it is too large to vary"]
    if len(rows) * fit.n_parameters <= _MOST_SCORES and has(fit.model, HasBound):
        influence = influence + _through_the_fit(fit, rows, assigned * weights[:, None])
        notes = []
    are_copies = row_weight(rows) == 1 and not has_survey_weights(fit, X, arguments)
    return Assigned(
        fit, is_counted, rows, assigned, table, influence, are_copies, assignment, tuple(notes)
    )


def _through_the_fit(fit: Fit, rows: Batch, weighted: Array) -> Array:
    """The information is that of the scores' own products, which needs no further pass."""
    chart = Chart(require(fit.model, HasBound), fit.params)

    def at(move: Array) -> tuple[Array, Array]:
        q, scores = prediction.posterior(fit, rows, chart.at(move))
        return (q @ weighted).ravel(), scores

    table, here = at(0 * chart.centre)
    slopes = np.zeros((len(table), len(chart.free)))
    scores = np.zeros((len(chart.free), len(rows)))
    for a, move in enumerate(chart.free):
        moved, there = at(_NUDGE * move)
        slopes[:, a], scores[a] = (moved - table) / _NUDGE, (there - here) / _NUDGE
    units, weights = by_unit(rows, scores.T)
    information = (units.T * weights) @ units / rows.weights.sum()
    return np.asarray(slopes @ np.linalg.pinv(information, 1e-7, hermitian=True) @ scores)


def three_step(
    second: Assigned, table: Table, outcome: object, covariates: object, method: str | None
) -> ThreeStep:
    if (outcome is None) == (covariates is None):
        raise ValueError("pass either outcome or covariates")
    check_choice("method", method := method or ("ml" if outcome is None else "bch"), ("bch", "ml"))
    read, given = (outcome_of, outcome) if covariates is None else (covariates_of, covariates)
    variables = read(second.fit, table, given, second.rows, second.is_counted)
    known = variables.is_known
    is_bch = method == "bch"
    kind, X = _relation(variables, is_bch)
    rows = Batch(X, second.rows.weights[known], per_row={ASSIGNED: second.assigned[known]})
    abilities = Abilities(relation := kind(second.table, is_bch=is_bch))
    with Pool(second.fit.definition.n_jobs) as pool:
        climb = Climb(
            abilities, Executor(rows, pool, abilities.cost), _FINE, relation.initialize(rows)
        )
        climb.run()
    params = climb.point.params
    if (
        kind is third_step.Normal
        and third_step.Normal.variances(params).min() <= third_step.Normal.LEAST
    ):
        raise ValueError(
            'a class collapses onto one value of the outcome; use method="bch", or make it a category'
        )
    if not climb.converged or (kind is third_step.Odds and np.abs(params).max() > 50):
        raise ValueError(
            "the third step has no finite best fit; try the other method, or fewer terms"
        )
    influence = _influence(kind, params, rows, second, known, is_bch)
    return _result(second, variables, method, params, influence)


def _relation(variables: Variables, is_bch: bool) -> tuple[type[Relation], Array]:
    X = variables.X
    if variables.kind == "log odds ratio":
        return third_step.Odds, X
    if is_bch:
        return third_step.Means, X
    return (
        (third_step.Categories, X)
        if variables.kind == "share"
        else (third_step.Normal, np.hstack([X, X**2]))
    )


def _slopes(function: Callable[[Array], Array], at: Array) -> Array:
    here = function(at)
    return np.asarray(
        np.column_stack(
            [function(at + _NUDGE * move.reshape(at.shape)) - here for move in np.eye(at.size)]
        )
        / _NUDGE
    )


def _influence(
    kind: type[Relation], params: Array, rows: Batch, second: Assigned, known: Array, is_bch: bool
) -> Array:
    """(parameters, n): the estimates' error is the sum of this over the weighted rows."""
    few = rows[np.random.default_rng(0).permutation(len(rows))[:_SLOPE_ROWS]]
    few.weights = few.weights * rows.weights.sum() / few.weights.sum()

    def total(params: Array, table: Array) -> Array:
        return np.asarray(kind(table, is_bch=is_bch).equations(params, few) @ few.weights)

    by_table = _slopes(lambda table: total(params, table), second.table)
    terms = by_table @ second.influence / second.rows.weights.sum()
    terms[:, known] += kind(second.table, is_bch=is_bch).equations(params, rows)
    return np.asarray(
        -np.linalg.pinv(_slopes(lambda own: total(own, second.table), params), 1e-9) @ terms
    )


def _covariance(second: Assigned, influence: Array) -> tuple[Array, float]:
    """With its degrees of freedom."""
    rows = second.rows
    if CLUSTER in rows.per_row:
        products, n = between_clusters(
            totals_by(rows.per_row[CLUSTER], (influence * rows.weights).T)[1]
        )
        return products, (n or math.inf) - 1
    is_one = rows.heads is not None and rows.heads.sum() == 1
    units, weights = (influence.T, rows.weights) if is_one else by_unit(rows, influence.T)
    return (units.T * (weights if second.are_copies else weights**2)) @ units, math.inf


def _result(
    second: Assigned, variables: Variables, method: str, params: Array, influence: Array
) -> ThreeStep:
    k = len(second.table)
    m = len(variables.terms)
    is_odds = variables.kind == "log odds ratio"
    turn = np.pad(variables.turn, [(0, 0), (0, params.shape[1] - variables.turn.shape[1])])
    to_users = np.kron(np.eye(k)[:, int(is_odds) :], turn)
    estimates = (to_users @ params.ravel()).reshape(k, m) + variables.origin
    covariance, df = _covariance(second, to_users @ influence)
    errors = np.sqrt(np.diag(covariance)).reshape(k, m)
    tested = np.eye(m)[
        : m - (variables.kind != "mean")
    ]  # not the intercept, nor the share that the others give
    contrasts = np.kron(np.eye(k)[1:] - np.eye(k)[0], tested)
    sizes = np.sqrt(np.diag(contrasts @ covariance @ contrasts.T))
    contrasts = contrasts[sizes > 0] / sizes[sizes > 0, None]
    inverse, rank = scipy.linalg.pinvh(
        contrasts @ covariance @ contrasts.T, rtol=1e-9, return_rank=True
    )
    statistic = float((gaps := contrasts @ estimates.ravel()) @ inverse @ gaps)
    p = (
        scipy.special.chdtrc(rank, statistic)
        if math.isinf(df)
        else scipy.special.fdtrc(rank, df, statistic / rank)
    )
    notes = [*second.notes, *variables.notes]
    if variables.kind == "share" and estimates.min() < 0:
        notes.append(
            'BCH gives a share below zero, which is chance in a rare level; method="ml" cannot'
        )
    shape = (k,) if variables.kind == "mean" else (k, m)
    return ThreeStep(
        estimates.reshape(shape),
        errors.reshape(shape),
        variables.terms,
        statistic,
        int(rank),
        float(p),
        covariance,
        _table(second.fit, variables, estimates, errors, df),
        tuple(notes),
        variables.title,
        f"{'BCH' if method == 'bch' else 'maximum likelihood'}, with {second.assignment} assignment",
    )


def _table(fit: Fit, variables: Variables, estimates: Array, errors: Array, df: float) -> Arrow:
    numbers = [*(fit.codes or range(fit.k)), -1]
    titles = [*fit.titles, "outliers"]
    reach = Z if math.isinf(df) else scipy.special.stdtrit(df, 0.975)
    is_odds = variables.kind == "log odds ratio"

    def line(j: int, a: int) -> Estimate:
        value = float(estimates[j, a])
        error = float(errors[j, a])
        term = variables.terms[a]
        p = p_value(value, error, df) if is_odds and error else math.nan
        ends = value - reach * error, value + reach * error
        return Estimate(
            variables.kind, numbers[j], term, value, error, *ends, p, f"{titles[j]}: {term}"
        )

    return as_table(line(j, a) for j, a in np.ndindex(estimates.shape) if j or not is_odds)
