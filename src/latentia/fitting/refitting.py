"""Refits a model to its training rows under other weights, for resampling."""

from dataclasses import replace

from latentia.data.batch import Batch
from latentia.data.partitioned.row_sets import row_weight
from latentia.engine.abilities import hints_of
from latentia.engine.climb import Climb
from latentia.engine.executor import Executor
from latentia.engine.result import Settings
from latentia.engine.thread_pool import Pool
from latentia.fitting.fit import Fit
from latentia.fitting.held_entries import abilities_for
from latentia.fitting.reading import dataset_of


def refitted(fit: Fit, rows: Batch, pool: Pool) -> Fit | None:
    """Run EM on `rows` from the fit's parameters, under its prior. Return None if it ends degenerate."""
    definition, layout = fit.definition, fit.layout
    model, params = fit.restored_with_prior
    abilities = abilities_for(replace(definition, effort="auto"), layout, model)
    abilities.nat = fit.training.row_weight if fit.training else row_weight(rows)
    counted = definition.training_rows(dataset_of(fit, rows), layout, pool)
    climb = Climb(abilities, Executor(counted, pool, hints_of(model).cost), Settings(), params)
    climb.run()
    if climb.is_degenerate():
        return None
    return replace(fit, attributes=definition.export(layout, model, climb.point.params))
