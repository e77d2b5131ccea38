"""`partial_fit`: online EM on batches that the user brings."""

from dataclasses import replace
from functools import partial

import numpy as np

from latentia.data.batch import Batch, concatenate, with_arrays, with_cells
from latentia.data.partitioned import row_sets
from latentia.data.partitioned.row_sets import Rows
from latentia.data.types import Params, Stats
from latentia.engine.abilities import Abilities, has, hints_of
from latentia.engine.executor import Executor
from latentia.engine.online import OnlineState, online_step
from latentia.engine.result import SearchReport, Status
from latentia.engine.seeds import generator
from latentia.engine.thread_pool import Pool
from latentia.fitting.abilities import (
    HasGroups,
    HasPseudoStatistics,
    RestoresColumns,
    Simulates,
    require,
)
from latentia.fitting.dataset import Dataset
from latentia.fitting.fit import Fit, Training
from latentia.models.centres import dense

_RECALLED, _RECALLED_CELLS = 2**16, 2**23  # of the table that stands in for a fit's own rows
_BREACHES = 64  # rows that break a rule most, which a sample of a large batch could miss


def with_online_state(fit: Fit, rows: Rows) -> Fit:
    """A fit of these rows, ready for more."""
    with Pool(fit.definition.n_jobs) as pool:
        return replace(fit, memory=_expect(fit, rows, pool))


def updated(fit: Fit, rows: Rows) -> Fit:
    """After one step on new rows. A model with no table behind it weighs as much as they do."""
    definition = fit.definition
    with Pool(definition.n_jobs) as pool:
        batch = _expect(fit, rows, pool)
        none = np.zeros(0), np.zeros(0), Status.MAX_ITER, 0, SearchReport(1, 1)
        before = fit.training or Training(batch.seen, batch.objective * batch.seen, *none)
        total = before.weight + batch.seen
        model, params = fit.estimated
        if wider := _with_new_columns(fit, before.weight, rows, pool):
            fit, params, memory = wider
            model = definition.model(fit.layout)
        else:
            mean = before.objective / before.weight
            memory = fit.memory or OnlineState(_recall(fit, rows), mean, before.weight)
            params, memory = online_step(Abilities(model), params, memory, batch, len(rows), total)
        masses = require(model, HasGroups).masses(memory.stats)
        prior = fit.layout.prior
        fit = replace(
            fit,
            layout=replace(fit.layout, prior=prior._replace(n_rows=total / prior.row_weight)),
            attributes=definition.export(fit.layout, model, params),
            shares=masses / masses.sum(),
            training=before,
            memory=memory,
        )
        fit = definition.finish_fit(fit, rows, pool)
    after = (fit.training or before)._replace(
        weight=total,
        objective=memory.objective * total,
        trace=np.append(before.trace, memory.objective * total),
        mean_trace=np.append(before.mean_trace, memory.objective),
        status=Status.DEGENERATE if Abilities(model).has_collapsed(params) else Status.MAX_ITER,
    )
    return replace(fit, training=after, warnings=())


def _expect(fit: Fit, rows: Rows, pool: Pool) -> OnlineState:
    layout = fit.layout
    weight = row_sets.weight_of(rows)
    rows = fit.definition.training_rows(
        Dataset(layout.schema, layout.families, rows, rows, weight), layout, pool
    )
    executor = Executor(rows, pool, hints_of(fit.model).cost).private()
    model, params = fit.estimated
    stats, objective = executor.total(partial(model.e_step, params))
    if model is not fit.model:  # the prior has a part in its objective
        objective = executor.total(partial(fit.model.e_step, fit.params))[1]
    return OnlineState.of((stats, objective), weight, weight)


def _made_up(fit: Fit, rows: Rows) -> Batch:
    """Rows from the fit, with the predictors of the new ones."""
    model = require(fit.model, Simulates)
    rng = generator(fit.definition.random_state)
    like = row_sets.sample(rows, 1024, rng)
    copies = max(1, min(_RECALLED, _RECALLED_CELLS // like.X.shape[1]) // len(like))
    like = with_arrays(with_cells(like, np.nan_to_num(dense(like.X))), weights=None, labels=None)
    like = concatenate([like] * copies)
    return model.emit(fit.params, like, model.draw_components(fit.params, like, rng), rng)


def _recall(fit: Fit, rows: Rows) -> Stats:
    """Statistics for which the fitted parameters are the best, in place of the fit's own rows."""
    if has(fit.model, HasPseudoStatistics) and fit.shares is not None:
        return fit.model.pseudo_statistics(fit.params, fit.shares)
    made = _made_up(fit, rows)
    model, params = fit.estimated
    return OnlineState.of(model.e_step(params, made), len(made), 1.0).stats


def _with_new_columns(
    fit: Fit, weight: float, rows: Rows, pool: Pool
) -> tuple[Fit, Params, OnlineState] | None:
    """If the new rows break a rule by which a column was left out, the fit that takes it up."""
    if not has(old := fit.model, RestoresColumns):
        return None
    executor = Executor(rows, pool, hints_of(old).cost)
    if not executor.total(lambda batch: np.sum(old.dropped_column_penalty(batch))):
        return None
    made = _made_up(fit, rows)
    new = executor.sample(_RECALLED, np.random.default_rng(0))
    worst = executor.largest(
        lambda batch: np.asarray(old.dropped_column_penalty(batch)),
        _BREACHES * (len(new) < len(rows)),
        0.0,
    )
    both = concatenate(
        [
            with_arrays(made, weights=np.full(len(made), weight / len(made))),
            with_arrays(
                new, weights=new.weights * executor.weight / new.weights.sum(), labels=None
            ),
            with_arrays(worst, labels=None),
        ]
    )
    layout = fit.layout
    definition = fit.definition
    total = weight + executor.weight
    learnt = definition.learn_layout(
        Dataset(layout.schema, layout.families, both, both, total), pool
    )
    # Some groups may still have one value there, which only the prior can make sense of.
    prior = layout.prior._replace(spreads=1.0) if definition.has_auto_prior else layout.prior
    steps = Dataset(layout.schema, layout.families, new, new, total).profile(pool).resolution
    profile = learnt.profile._replace(resolution=steps)  # made-up rows are not rounded
    layout = replace(layout, profile=profile, redundancies=learnt.redundancies, prior=prior)
    model = definition.model(layout)
    params = require(model, RestoresColumns).with_restored_columns(old, fit.params, both)
    memory = OnlineState.of(model.e_step(params, both), float(both.weights.sum()), total)
    return replace(fit, layout=layout, n_parameters=model.n_parameters), params, memory
