"""The winning start's last climb, which drops the prior where the data supports maximum likelihood."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from latentia.engine.climb import RACE_TOL, Climb, NotFinite
from latentia.engine.executor import Executor
from latentia.engine.result import Result, SearchReport, Settings

STEPS_RAN_OUT = "the steps ran out before it could be dropped"
DEGENERATE_WITHOUT_PRIOR = "the fit is degenerate without it"
_CHECK_EVERY = 8  # steps between checks of whether a climb with no prior has come to need one


def finish_winner(
    leader: Climb,
    executor: Executor,
    settings: Settings,
    report: SearchReport,
    target: float = -math.inf,
) -> Result[Any]:
    """Take the leader of a race, which may have run on a sample, to convergence on all the rows.

    A fit that is far below `target` is taken only as far as a race would take it.
    """
    abilities = leader.abilities
    objection = ""
    params = leader.point.params
    rows = leader.executor.rows
    earlier = leader.stages(executor.n_rows)
    if len(rows) < executor.n_rows:
        params = abilities.soften(params, rows)
    if abilities.without_prior:
        objection = objection_to_dropping(leader, executor)
        if not objection:
            no_prior = abilities.without_prior()
            try:
                climb = Climb(no_prior, executor, settings, no_prior.adopt(params), earlier)
                objection = _run_without_prior(climb, target)
            except (NotFinite, np.linalg.LinAlgError):
                objection = DEGENERATE_WITHOUT_PRIOR
            if not objection:
                return replace(climb.result(report), is_relaxed=True)
    if rows is not executor.rows or leader.settings is not settings:
        leader = Climb(abilities, executor, settings, params, earlier)
    _run(leader, target)
    return replace(leader.result(report), objection=objection)


def objection_to_dropping(leader: Climb, executor: Executor) -> str:
    """Why the leader of a race will need its prior on all the rows, or "" if it may not."""
    if leader.has_run_out:
        return STEPS_RAN_OUT
    return leader.abilities.objection(*leader.point[:2], executor.weight / leader.executor.weight)


def _run(climb: Climb, target: float, steps: int | None = None) -> None:
    """Run a climb to convergence if it reaches `target`, and otherwise only as far as a race would."""
    if climb.objective < target:
        climb.run(RACE_TOL, target, steps)
    if climb.objective >= target:
        climb.run(steps=steps)
    elif len(climb.trace) < min(climb.settings.max_iter, steps or math.inf):
        climb.converged = climb.finished = True


def _run_without_prior(climb: Climb, target: float) -> str:
    """Run a climb that has no prior. Stop and return the reason if it comes to need one, or else ""."""
    while True:
        _run(climb, target, len(climb.trace) + _CHECK_EVERY)
        if objection := climb.abilities.objection(*climb.point[:2], 1.0):
            return objection
        if climb.finished or climb.has_run_out:
            return DEGENERATE_WITHOUT_PRIOR if climb.is_degenerate() else ""
