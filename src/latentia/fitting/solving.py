"""Runs one fit: reads the table, builds the problem, solves it, checks the result and makes a `Fit`."""

import functools
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from latentia.data.batch import Batch
from latentia.data.empty_rows import case_weights
from latentia.data.messages import check_choice, quoted
from latentia.data.partitioned import row_sets
from latentia.data.row_arguments import LABELS, Arguments
from latentia.data.to_device import on_gpu
from latentia.data.types import Array, Params, UserTable
from latentia.engine.abilities import Abilities, has
from latentia.engine.checkpoint import total_e_step
from latentia.engine.executor import Executor
from latentia.engine.model import Effort
from latentia.engine.result import Result, Status
from latentia.engine.search import solve
from latentia.engine.seeds import generator
from latentia.engine.thread_pool import Pool
from latentia.fitting import held_entries, progress, row_figures
from latentia.fitting.arguments import is_assignment
from latentia.fitting.dataset import Dataset
from latentia.fitting.declarations import checked_attributes
from latentia.fitting.definition import Definition, Problem, UserStart
from latentia.fitting.fit import Fit, Notice, Training
from latentia.fitting.held_entries import HeldEntries, abilities_for
from latentia.fitting.layout import Layout
from latentia.fitting.precompile import precompiling
from latentia.fitting.prediction import answer_rows, assignment_totals, probabilities
from latentia.fitting.reading import read, starting_assignment
from latentia.models.abilities import (
    Fittable,
    HasGroups,
    HasKnownClasses,
    HasPosterior,
    HasPriorParts,
    require,
)
from latentia.models.known_classes import known_rows


def fit_table(
    definition: Definition, X: UserTable, arguments: Arguments, previous: Fit | None = None
) -> Fit:
    """Fit a model to a table. `arguments` may hold a `start`, and a `previous` fit gives a warm start."""
    data = read(definition, X, arguments, previous.layout if previous else None)
    return fit_dataset(definition, data, arguments.get("start"), previous)


def fit_dataset(
    definition: Definition, data: Dataset, start: object = None, previous: Fit | None = None
) -> Fit:
    with Pool(definition.n_jobs) as pool:
        problem = build_problem(definition, data, pool, start, previous)
        fit = solve_problem(definition, data, problem, pool)
    if fit.training and previous and previous.training and not problem.may_drop_prior:
        fit = replace(fit, training=fit.training._replace(objection=previous.training.objection))
    return fit


def solve_problem(definition: Definition, data: Dataset, problem: Problem, pool: Pool) -> Fit:
    abilities, executor = make_executor(definition, data, problem, pool)
    rng = generator(definition.random_state)
    with (
        progress.steps(definition.verbose, "Fitting") as callback,
        precompiling(definition, data, problem, pool),
    ):
        result = solve(abilities, executor, definition.settings(callback), rng, problem.start)
        return make_fit(
            definition, data, check_result(definition, data, problem, result, executor), pool
        )


def build_problem(
    definition: Definition,
    data: Dataset,
    pool: Pool,
    start: object = None,
    previous: Fit | None = None,
) -> Problem:
    """Build the model for this table, with its prior and any start that the user gave."""
    if len(data.counted) < definition.k:
        raise ValueError(
            f"the table has fewer usable rows (n_samples={len(data.counted)}) than "
            f"{definition.size_option}={definition.k}"
        )
    layout = definition.learn_layout(data, pool)
    user_values = start if isinstance(start, Mapping) else {}
    for name in user_values:
        check_choice("attribute in start", name, definition.start_names)
    values = definition.starting_values(layout, user_values, previous)
    for name in definition.held:
        check_choice("attribute in fixed", name, definition.fixable)
        if name not in values and not is_assignment(start):
            raise ValueError(f'"{name}" is fixed but has no value; pass start={{"{name}": ...}}')
    if is_assignment(start) and not definition.takes(LABELS):
        raise ValueError(f"{definition.noun}s are not classes, so start must be a dict")
    user_start = UserStart(
        values, starting_assignment(definition, data) if is_assignment(start) else None
    )
    # With no values, or an assignment that leaves rows out, the search makes the start.
    is_complete = (
        bool(values)
        if user_start.assignment is None
        else len(user_start.assignment) >= len(data.counted)
    )
    prior = definition.first_prior(data, pool, is_started=is_complete)
    is_warm = previous is not None and definition.has_auto_prior
    if previous and is_warm:
        prior = previous.layout.prior._replace(row_weight=prior.row_weight, n_rows=prior.n_rows)
    problem = _problem_from_start(definition, data, replace(layout, prior=prior), user_start, pool)
    if is_complete and problem.start is None and not is_warm:
        layout = replace(layout, prior=definition.first_prior(data, pool, is_started=False))
        problem = _problem_from_start(definition, data, layout, user_start, pool)
    if data.has_labels and has(problem.model, HasKnownClasses):
        problem.model.known = known_rows(data.scan(pool))
    prior = problem.model.prior if has(problem.model, HasPriorParts) else prior.only()
    problem = problem._replace(
        layout=replace(problem.layout, prior=prior),
        keeps_order=problem.keeps_order or data.has_labels,
        may_drop_prior=bool(prior.spreads) and definition.has_auto_prior and not is_warm,
    )
    if definition.held_entries:
        rng = np.random.default_rng(0)
        rows = row_sets.sample(
            definition.training_rows(data, problem.layout, pool), Effort().sample_rows, rng
        )
        held = HeldEntries(definition, problem.layout, problem.model, may_reorder=False)
        start = problem.model.initialize(rows, rng) if problem.start is None else problem.start
        problem.model.n_parameters -= held.count(start)
    return problem


def _problem_from_start(
    definition: Definition, data: Dataset, layout: Layout, user_start: UserStart, pool: Pool
) -> Problem:
    if problem := definition.build_problem(data, layout, user_start, pool):
        return problem
    if user_start.assignment is not None:
        raise ValueError(f"{definition.name} cannot start from a partition; start must be a dict")
    if not user_start.values:
        return Problem(definition.model(layout), layout)
    model, params = definition.restore(
        layout, checked_attributes(definition, layout, user_start.values)
    )
    return Problem(model, layout, params, keeps_order=True)


def make_executor(
    definition: Definition, data: Dataset, problem: Problem, pool: Pool
) -> tuple[Abilities, Executor]:
    """Wrap the model and the rows in the two objects that the engine takes."""

    def abilities_of(model: Fittable, layout: Layout) -> Abilities:
        abilities = abilities_for(definition, layout, model, may_reorder=not problem.keeps_order)
        abilities.nat = data.row_weight
        return abilities

    abilities = abilities_of(problem.model, problem.layout)
    if problem.may_drop_prior:
        abilities.without_prior = functools.cache(
            lambda: abilities_of(
                _model_without_spread_prior(definition, problem),
                problem.layout.without_spread_prior(),
            )
        )
    rows = definition.training_rows(data, problem.layout, pool)
    if gpu := definition.gpu:
        rows = on_gpu(rows, gpu)
    return abilities, Executor(rows, pool, abilities.cost)


def _model_without_spread_prior(definition: Definition, problem: Problem) -> Fittable:
    model = definition.model(problem.layout.without_spread_prior())
    if has(model, HasKnownClasses) and has(problem.model, HasKnownClasses):
        model.known = problem.model.known
    return model


class Outcome(NamedTuple):
    """The engine's result after `check_result`."""

    problem: Problem  # with the prior that the result ended under
    result: Result[Params]
    degeneracy_reason: str


def check_result(
    definition: Definition,
    data: Dataset,
    problem: Problem,
    result: Result[Params],
    executor: Executor,
) -> Outcome:
    """Separate the log-likelihood from the prior, and look for degeneracy that the engine cannot see."""
    if result.is_relaxed:
        problem = problem._replace(layout=problem.layout.without_spread_prior())
    elif problem.layout.prior.spreads:
        without_prior = Abilities(_model_without_spread_prior(definition, problem))
        total = total_e_step(
            without_prior.model, without_prior.adopt(result.params), executor.for_one_start()
        )[1]
        result = replace(result, log_likelihood=float(total))
    if shift := data.log_jacobian:
        result = replace(
            result, log_likelihood=result.log_likelihood + shift, trace=result.trace + shift
        )
    reason = definition.degeneracy_reason(data, problem, result)
    model = problem.model
    if has(model, HasKnownClasses) and (lost := model.lost_classes(result.params)):
        names = quoted(data.classes[j] if data.classes else j for j in lost)
        reason = (
            f"the known class {names} has lent its name to other rows, and its own fit another "
            "group better; use more components"
        )
    return Outcome(problem, replace(result, status=Status.DEGENERATE) if reason else result, reason)


def make_fit(definition: Definition, data: Dataset, outcome: Outcome, pool: Pool) -> Fit:
    """Build the `Fit`, with the groups numbered by size and the parameters on the table's scale."""
    problem, result, reason = outcome
    model, params = problem.model, result.params
    k = definition.k
    shares = None
    if has(model, HasGroups):
        masses = model.masses(result.stats)
        shares = masses / masses.sum()
        if not (problem.keeps_order or definition.held_entries):
            order = np.argsort(-model.ranking(params, shares)[:k], kind="stable")
            params = model.reordered(params, order)
            shares[:k] = shares[order]
    training = Training(
        data.weight,
        result.log_likelihood,
        result.trace,
        result.trace / data.weight,
        result.status,
        result.n_passes,
        result.search,
        row_weight=data.row_weight,
        size=data.size,
        n_persons=data.n_units(pool) if data.units.are_persons else None,
        objection=result.objection,
        degeneracy_reason=reason,
        unscored=unscored_total(definition, data, problem.layout),
        history=result.history,
    )
    notices = map(Notice, definition.warnings(data, problem, result))
    fit = Fit(
        definition,
        problem.layout,
        held_entries.export(definition, problem.layout, model, params),
        model.n_parameters,
        shares,
        training,
        data.classes,
        data.source.first.backend if data.source and definition.takes_text else None,
        arguments=data.arguments,
        warnings=(*notices, *convergence_notices(result, reason or definition.degenerate_message)),
    )
    if has(model, HasPosterior):
        without_prior, params = fit.restored if problem.layout.prior.spreads else (model, params)
        sample = data.scan(pool).sample(row_figures.sample_size(len(data.families)))
        posterior = require(without_prior, HasPosterior).posterior(params, sample)[0]
        fit = with_assignments(fit, sample, posterior, len(data.counted))
    return definition.finish_fit(fit, data.all_rows, pool)


def unscored_total(definition: Definition, data: Dataset, layout: Layout) -> float:
    """The sum of `Definition.unscored_log_density` over the table. Only a series takes cells as given."""
    if not data.units.are_sequences:
        return 0.0
    with Pool(1) as pool:
        return float(data.scan(pool).total(partial(definition.unscored_log_density, layout)))


def with_assignments(fit: Fit, sample: Batch, posterior: Array, n_rows: int) -> Fit:
    """The fit with the summary's figures on its groups, from a sample of a table of `n_rows` rows."""
    if fit.training is None:
        return fit
    totals = assignment_totals(posterior, case_weights(sample))
    figures = row_figures.measure(fit.layout, sample, posterior.argmax(axis=0), fit.k, n_rows)
    return fit.with_training(assignment_totals=totals, row_figures=figures)


def remeasured(fit: Fit, data: Dataset) -> Fit:
    """The fit with its figures on the groups taken again, from as many rows as a report can afford."""
    size = max(
        row_figures.FIT_ROWS, row_figures.REPORT_CELLS // (len(data.families) + fit.definition.k)
    )
    with Pool(fit.definition.n_jobs) as pool:
        sample = data.scan(pool).sample(size)
    posterior = answer_rows(fit, sample, probabilities).T
    return with_assignments(fit, sample, posterior, len(data.counted))


def convergence_notices(
    result: Result[Params], degenerate: str = Definition.degenerate_message
) -> Iterator[Notice]:
    if result.status is Status.DEGENERATE:
        yield Notice(degenerate, is_about_convergence=True)
    elif result.status is Status.MAX_ITER and result.n_iter:
        message = f"the fit had not converged after {result.n_iter} steps; raise max_iter"
        yield Notice(message, is_about_convergence=True)
