"""`partial_fit`: online EM on batches that the user passes one at a time."""

import math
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
from latentia.engine.result import History, SearchReport, Status
from latentia.engine.seeds import generator
from latentia.engine.thread_pool import Pool
from latentia.fitting.criteria import sample_size
from latentia.fitting.dataset import Dataset
from latentia.fitting.fit import Fit, Training
from latentia.fitting.reading import dataset_of
from latentia.models.abilities import (
    HasGroups,
    HasPseudoStatistics,
    RestoresColumns,
    Simulates,
    require,
)
from latentia.models.centres import dense

# The most rows and cells of the simulated table that stands in for a fit's training rows.
_MAX_ROWS, _MAX_CELLS = 2**16, 2**23
_TEMPLATE_ROWS = 1024  # new rows whose predictors the simulated table repeats
_WORST_ROWS = 64  # rows that most break a dropped column's relation, which a sample could miss


def _check_no_held_entries(fit: Fit) -> None:
    if fit.definition.held_entries:
        raise ValueError("partial_fit cannot hold single entries; name whole attributes in fixed")


def with_online_state(fit: Fit, rows: Rows) -> Fit:
    """Attach the statistics of the fit's training rows, so that online EM can go on from them."""
    _check_no_held_entries(fit)
    with Pool(fit.definition.n_jobs) as pool:
        return replace(fit, online_state=_e_step(fit, rows, pool))


def online_update(fit: Fit, rows: Rows) -> Fit:
    """The fit after one step of online EM on new rows.

    A model that was built from its parameters weighs as much as those rows do.
    """
    _check_no_held_entries(fit)
    definition = fit.definition
    with Pool(definition.n_jobs) as pool:
        batch = _e_step(fit, rows, pool)
        no_history = np.zeros(0), np.zeros(0), Status.MAX_ITER, 0, SearchReport(1, 1)
        before = fit.training or Training(batch.seen, batch.objective * batch.seen, *no_history)
        total = before.weight + batch.seen
        model, params = fit.restored_with_prior
        if widened := _with_new_columns(fit, before.weight, rows, pool):
            fit, params, state = widened
            model = definition.model(fit.layout)
        else:
            mean_objective = before.objective / before.weight
            state = fit.online_state or OnlineState(
                _pseudo_statistics(fit, rows), mean_objective, before.weight
            )
            params, state = online_step(Abilities(model), params, state, batch, len(rows), total)
        masses = require(model, HasGroups).masses(state.stats)
        prior = fit.layout.prior
        fit = replace(
            fit,
            layout=replace(fit.layout, prior=prior._replace(n_rows=total / prior.row_weight)),
            attributes=definition.export(fit.layout, model, params),
            shares=masses / masses.sum(),
            training=before,
            online_state=state,
        )
        fit = definition.finish_fit(fit, rows, pool)
        n_persons = before.n_persons and before.n_persons + dataset_of(fit, rows).n_units(pool)
    after = (fit.training or before)._replace(
        n_persons=n_persons,
        size=before.size
        and before.size._replace(
            n=before.size.n
            + math.prod(sample_size(rows, fit.layout.families, fit.layout.profile))
            / before.size.unit
        ),
        row_figures=None,
        history=History(),
        weight=total,
        objective=state.objective * total,
        trace=np.append(before.trace, state.objective * total),
        mean_trace=np.append(before.mean_trace, state.objective),
        status=Status.DEGENERATE if Abilities(model).has_collapsed(params) else Status.MAX_ITER,
    )
    return replace(fit, training=after, warnings=())


def _e_step(fit: Fit, rows: Rows, pool: Pool) -> OnlineState:
    """The statistics and the objective of these rows under the fit, divided by their weight."""
    layout = fit.layout
    weight = row_sets.weight_of(rows)
    data = Dataset(layout.schema, layout.families, rows, rows, weight)
    rows = fit.definition.training_rows(data, layout, pool)
    executor = Executor(rows, pool, hints_of(fit.model).cost).for_one_start()
    model, params = fit.restored_with_prior
    stats, objective = executor.total(partial(model.e_step, params))
    if model is not fit.model:  # the prior has a part in its objective
        objective = executor.total(partial(fit.model.e_step, fit.params))[1]
    return OnlineState.of((stats, objective + data.log_jacobian), weight, weight)


def simulated_rows(
    fit: Fit, rows: Rows, max_rows: int = _MAX_ROWS, max_cells: int = _MAX_CELLS
) -> Batch:
    """Rows drawn from the fit, with the predictors of the new rows."""
    model = require(fit.model, Simulates)
    rng = generator(fit.definition.random_state)
    n_rows = max(1, min(max_rows, max_cells // max(1, row_sets.head(rows).X.shape[1])))
    template = row_sets.sample(rows, min(_TEMPLATE_ROWS, n_rows), rng)
    copies = max(1, n_rows // len(template))
    template = with_arrays(
        with_cells(template, np.nan_to_num(dense(template.X))),
        weights=None,
        labels=None,
        n_unseen=None,
    )
    template = concatenate([template] * copies)
    return model.emit(fit.params, template, model.draw_components(fit.params, template, rng), rng)


def _pseudo_statistics(fit: Fit, rows: Rows) -> Stats:
    """Statistics for which the fitted parameters are optimal, in place of those of the training rows."""
    if has(fit.model, HasPseudoStatistics) and fit.shares is not None:
        return fit.model.pseudo_statistics(fit.params, fit.shares)
    simulated = simulated_rows(fit, rows)
    model, params = fit.restored_with_prior
    return OnlineState.of(model.e_step(params, simulated), len(simulated), 1.0).stats


def _with_new_columns(
    fit: Fit, weight: float, rows: Rows, pool: Pool
) -> tuple[Fit, Params, OnlineState] | None:
    """Restore the dropped columns that the new rows show are not constant or collinear after all.

    Return the fit with its new layout, its parameters and its online state, or None if there is no
    such column.
    """
    old_model = fit.model
    if not has(old_model, RestoresColumns):
        return None
    executor = Executor(rows, pool, hints_of(old_model).cost)
    if not executor.total(lambda batch: np.sum(old_model.dropped_column_penalty(batch))):
        return None
    simulated = simulated_rows(fit, rows)
    sample = executor.sample(_MAX_ROWS)
    worst = executor.largest(
        lambda batch: np.asarray(old_model.dropped_column_penalty(batch)),
        _WORST_ROWS if len(sample) < len(rows) else 0,
        0.0,
    )
    combined = concatenate(
        [
            with_arrays(simulated, weights=np.full(len(simulated), weight / len(simulated))),
            with_arrays(
                sample, weights=sample.weights * executor.weight / sample.weights.sum(), labels=None
            ),
            with_arrays(worst, labels=None),
        ]
    )
    layout = fit.layout
    definition = fit.definition
    total = weight + executor.weight
    learnt = definition.learn_layout(
        replace(dataset_of(fit, combined), counted=combined, weight=total), pool
    )
    # A restored column may still be constant in some components, which only the prior can handle.
    prior = layout.prior._replace(spreads=1.0) if definition.has_auto_prior else layout.prior
    resolution = (
        Dataset(layout.schema, layout.families, sample, sample, total).profile(pool).resolution
    )
    profile = learnt.profile._replace(resolution=resolution)  # simulated rows are not rounded
    layout = replace(
        layout,
        profile=profile,
        redundancies=learnt.redundancies,
        log_scale=learnt.log_scale,
        prior=prior,
    )
    model = definition.model(layout)
    params = require(model, RestoresColumns).with_restored_columns(old_model, fit.params, combined)
    state = OnlineState.of(model.e_step(params, combined), float(combined.weights.sum()), total)
    return replace(fit, layout=layout, n_parameters=model.n_parameters), params, state
