"""One fit, from a table to a `Fit`: read, pose, solve, conclude."""

import functools
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from latentia.data.messages import check_choice, quoted
from latentia.data.to_device import placed
from latentia.data.types import Params, UserTable
from latentia.engine.abilities import Abilities, has
from latentia.engine.checkpoint import expect
from latentia.engine.executor import Executor
from latentia.engine.result import Result, Status
from latentia.engine.search import solve
from latentia.engine.seeds import generator
from latentia.engine.thread_pool import Pool
from latentia.fitting import progress
from latentia.fitting.abilities import (
    Fittable,
    HasGroups,
    HasPosterior,
    HeedsPrior,
    KeepsClasses,
    able,
)
from latentia.fitting.dataset import Dataset
from latentia.fitting.declarations import checked
from latentia.fitting.definition import Beginning, Definition, Problem
from latentia.fitting.fit import Fit, Notes, Notice, Training
from latentia.fitting.layout import Layout
from latentia.fitting.options import Arguments, Role
from latentia.fitting.precompile import rehearsing
from latentia.fitting.prediction import assignments
from latentia.fitting.reading import is_partition, partition, read
from latentia.models.known_classes import known_rows

_CERTAINTY_ROWS = 2048  # of a large table, for the summary's figures on assignments


def fit_table(
    definition: Definition, X: UserTable, arguments: Arguments, previous: Fit | None = None
) -> Fit:
    """`arguments` may hold a `start`. With a `previous` fit, this is a warm one."""
    data = read(definition, X, arguments, previous.layout.schema if previous else None)
    return fit_dataset(definition, data, arguments.get("start"), previous)


def fit_dataset(
    definition: Definition, data: Dataset, start: object = None, previous: Fit | None = None
) -> Fit:
    with Pool(definition.n_jobs) as pool, progress.steps(definition.verbose, "Fitting") as callback:
        problem = pose(definition, data, pool, start, previous)
        abilities, executor = engage(definition, data, problem, pool)
        settings, rng = definition.settings(callback), generator(definition.random_state)
        with rehearsing(definition, data, problem, pool):
            result = solve(abilities, executor, settings, rng, problem.start)
            fit = conclude(
                definition, data, settle(definition, data, problem, result, executor), pool
            )
    if fit.training and previous and previous.training and not problem.is_provisional:
        fit = replace(fit, training=fit.training._replace(objection=previous.training.objection))
    return fit


def pose(
    definition: Definition,
    data: Dataset,
    pool: Pool,
    start: object = None,
    previous: Fit | None = None,
) -> Problem:
    """The model for this table, and any start that the user gave."""
    if len(data.counted) < definition.k:
        raise ValueError(
            f"the table has fewer usable rows (n_samples={len(data.counted)}) than "
            f"{definition.size_option}={definition.k}"
        )
    layout, own = definition.learn_layout(data, pool), start if isinstance(start, Mapping) else {}
    for name in own:
        check_choice("attribute in start", name, definition.start_names)
    values = definition.starting_values(layout, own, previous)
    for name in definition.held:
        check_choice("attribute in fixed", name, definition.fixable)
        if name not in values and not is_partition(start):
            raise ValueError(f'"{name}" is fixed but has no value; pass start={{"{name}": ...}}')
    if is_partition(start) and not definition.argument(Role.LABEL):
        raise ValueError(f"{definition.noun}s are not classes, so start must be a dict")
    given = Beginning(values, partition(definition, data, start) if is_partition(start) else None)
    # With no values, or a partition that leaves rows out, the start is the search's own.
    is_whole = (
        bool(values) if given.partition is None else len(given.partition) >= len(data.counted)
    )
    prior = definition.first_prior(data, pool, is_started=is_whole)
    is_warm = previous is not None and definition.has_own_choice_of_prior
    if previous and is_warm:
        prior = previous.layout.prior._replace(row_weight=prior.row_weight, n_rows=prior.n_rows)
    problem = _problem(definition, data, replace(layout, prior=prior), given, pool)
    if is_whole and problem.start is None and not is_warm:
        layout = replace(layout, prior=definition.first_prior(data, pool, is_started=False))
        problem = _problem(definition, data, layout, given, pool)
    if data.has_labels and has(problem.model, KeepsClasses):
        problem.model.known = known_rows(data.scan(pool))
    prior = problem.model.prior if has(problem.model, HeedsPrior) else prior.only()
    return problem._replace(
        layout=replace(problem.layout, prior=prior),
        keeps_order=problem.keeps_order or data.has_labels,
        is_provisional=bool(prior.spreads) and definition.has_own_choice_of_prior and not is_warm,
    )


def _problem(
    definition: Definition, data: Dataset, layout: Layout, given: Beginning, pool: Pool
) -> Problem:
    if problem := definition.pose(data, layout, given, pool):
        return problem
    if given.partition is not None:
        raise ValueError(f"{definition.name} cannot start from a partition; start must be a dict")
    if not given.values:
        return Problem(definition.model(layout), layout)
    model, params = definition.restore(layout, checked(definition, layout, given.values))
    return Problem(model, layout, params, keeps_order=True)


def engage(
    definition: Definition, data: Dataset, problem: Problem, pool: Pool
) -> tuple[Abilities, Executor]:
    """The model and the rows, as the engine takes them."""

    def abilities_of(model: Fittable) -> Abilities:
        abilities = Abilities(model, definition.effort)
        abilities.nat = data.row_weight
        return abilities

    abilities = abilities_of(problem.model)
    if problem.is_provisional:
        abilities.without_prior = functools.cache(
            lambda: abilities_of(_relaxed(definition, problem))
        )
    rows = definition.training_rows(data, problem.layout, pool)
    return abilities, Executor(
        placed(rows, gpu) if (gpu := definition.gpu) else rows, pool, abilities.cost
    )


def _relaxed(definition: Definition, problem: Problem) -> Fittable:
    model = definition.model(problem.layout.relaxed())
    if has(model, KeepsClasses) and has(problem.model, KeepsClasses):
        model.known = problem.model.known
    return model


class Outcome(NamedTuple):
    problem: Problem  # with the prior that the result ended under
    result: Result[Params]
    flaw: str


def settle(
    definition: Definition,
    data: Dataset,
    problem: Problem,
    result: Result[Params],
    executor: Executor,
) -> Outcome:
    """Take the log-likelihood apart from the prior, and judge what the engine cannot."""
    if result.is_relaxed:
        problem = problem._replace(layout=problem.layout.relaxed())
    elif problem.layout.prior.spreads:
        plain = Abilities(_relaxed(definition, problem))
        total = expect(plain.model, plain.adopt(result.params), executor.private())[1]
        result = replace(result, log_likelihood=float(total))
    flaw = definition.flaw(data, problem, result)
    if has(model := problem.model, KeepsClasses) and (strayed := model.strayed(result.params)):
        names = quoted(data.classes[j] if data.classes else j for j in strayed)
        flaw = (
            f"the known class {names} has lent its name to other rows, and its own fit another "
            "group better; use more components"
        )
    return Outcome(problem, replace(result, status=Status.DEGENERATE) if flaw else result, flaw)


def conclude(definition: Definition, data: Dataset, outcome: Outcome, pool: Pool) -> Fit:
    """Number the groups by their size, and put the parameters in the table's units."""
    problem, result, flaw = outcome
    model, params, k = problem.model, result.params, definition.k
    shares = None
    if has(model, HasGroups):
        shares = (masses := model.masses(result.stats)) / masses.sum()
        if not problem.keeps_order:
            order = np.argsort(-model.ranking(params, shares)[:k], kind="stable")
            params, shares[:k] = model.reordered(params, order), shares[order]
    training = Training(
        data.weight,
        result.log_likelihood,
        result.trace,
        result.trace / data.weight,
        result.status,
        result.n_passes,
        result.search,
        row_weight=data.row_weight,
        objection=result.objection,
        flaw=flaw,
    )
    doubts = map(Notice, definition.doubts(data, problem, result))
    fit = Fit(
        definition,
        problem.layout,
        definition.export(problem.layout, model, params),
        model.n_parameters,
        shares,
        training,
        data.classes,
        data.backend if definition.takes_text else None,
        Notes(roles=data.roles),
        warnings=(*doubts, *ending(result, flaw or definition.degenerate)),
    )
    if has(model, HasPosterior):
        plain, params = fit.restored if problem.layout.prior.spreads else (model, params)
        sample = data.scan(pool).sample(_CERTAINTY_ROWS, np.random.default_rng(0))
        certainty = assignments(
            able(plain, HasPosterior).posterior(params, sample)[0], sample.weights
        )
        fit = replace(fit, training=training._replace(assignments=certainty))
    return definition.conclude(fit, data.everything, pool)


def ending(result: Result[Params], degenerate: str = Definition.degenerate) -> Iterator[Notice]:
    if result.status is Status.DEGENERATE:
        yield Notice(degenerate, is_about_convergence=True)
    elif result.status is Status.MAX_ITER and result.n_iter:
        message = f"the fit had not converged after {result.n_iter} steps; raise max_iter"
        yield Notice(message, is_about_convergence=True)
