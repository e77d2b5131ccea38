"""From the flags to a fit, and from a fit to the columns that it adds to a table."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pyarrow as pa

from latentia.cli.columns import Decisions
from latentia.cli.request import Request
from latentia.data.batch import Batch
from latentia.data.types import Array, Arrow, UserTable
from latentia.engine.abilities import has
from latentia.engine.thread_pool import Pool
from latentia.families.catalogue import FAMILIES
from latentia.fitting import prediction
from latentia.fitting.abilities import HasDistances, HasGroups, HasPosterior, Transforms
from latentia.fitting.fit import Fit
from latentia.fitting.options import WEIGHTED, Role
from latentia.fitting.reading import Readings, new_rows
from latentia.fitting.solving import build_problem, fit_dataset
from latentia.inference import anomalies
from latentia.inference.merging import merge
from latentia.inference.selection import Choice, choose, default_grid
from latentia.inference.standard_errors import check_size


def fit(request: Request, decisions: Decisions, data: UserTable) -> tuple[Fit, Choice | None]:
    """Whatever the flags leave open, BIC chooses."""
    of_flags = {  # a definition that has one of these options gets it
        "prior": request.prior,
        "standardize": request.standardize and not _has_one_unit(request, decisions),
        "families": {
            name: family for name, family in decisions.families.items() if family in FAMILIES
        },
        "family": next((decisions.families[name] for name in decisions.named(Role.TARGET)), None),
    }
    options = {name: value for name, value in of_flags.items() if request.takes(name)}
    definition = request.model(effort=request.effort, random_state=request.seed)
    definition = definition.with_options(options | request.options | decisions.options)
    readings = Readings(data, decisions.arguments)
    axes = default_grid(definition, readings, request.sizes or ()).items()
    grid = {name: values for name, values in axes if name not in request.options}
    definition = definition.with_options({name: values[0] for name, values in grid.items()})
    if request.needs_errors:  # of the smallest model that may win
        with Pool(definition.n_jobs) as pool:
            check_size(build_problem(definition, readings.of(definition), pool).model.n_parameters)
    if not (grid := {name: values for name, values in grid.items() if len(values) > 1}):
        if request.count == "rows":
            return fit_dataset(definition, readings.of(definition)), None
        return choose(definition, readings, {}, count=request.count).best, None
    chosen = choose(definition, readings, grid, count=request.count, n_bootstrap=request.bootstrap)
    return chosen.best, chosen


def _has_one_unit(request: Request, decisions: Decisions) -> bool:
    """The parts of an embedding, and cells' markers after an arcsinh, are already on one scale."""
    return decisions.is_one_vector or bool(request.flags.get("arcsinh"))


def finished(fit: Fit, request: Request, decisions: Decisions, data: UserTable) -> Fit:
    """Merged, and with a threshold, if the flags say so."""
    if request.merge:
        fit = merge(fit, data, decisions.arguments, request.n_groups)
    if request.flag_rate is None:
        return fit
    limit = anomalies.threshold(fit, data, decisions.arguments, request.flag_rate)
    return replace(fit, notes=fit.notes._replace(flag=(request.flag_rate, limit)))


def flags(fit: Fit, table: Arrow, arguments: Mapping[str, str]) -> dict[str, Arrow]:
    """Each row's score and whether it is unusual, if the model has a threshold. A row with no
    target has neither."""
    if not fit.notes.flag:
        return {}
    roles = {own.name: own.role for own in fit.definition.per_row}
    arguments = {
        name: own
        for name, own in arguments.items()
        if roles.get(name) not in (Role.WEIGHT, Role.LABEL)
    }
    is_known = np.ones(len(table), bool)
    scores = np.full(len(table), np.nan)
    if target := fit.definition.argument(Role.TARGET):
        is_known = (
            table[arguments[target.name]].is_valid().to_numpy()
            if target.name in arguments
            else ~is_known
        )
    if is_known.any():
        scores[is_known] = anomalies.comparable_scores(
            fit, new_rows(fit, table.filter(is_known), arguments)
        )
    lacks = np.isnan(scores)
    return {
        "score": pa.array(scores.round(6), mask=lacks),
        "unusual": pa.array(scores < fit.notes.flag[1], mask=lacks),
    }


def predictions(
    fit: Fit, table: Arrow, arguments: Mapping[str, str], with_all: bool = False
) -> dict[str, Arrow]:
    """The columns that `--output` adds. Rows whose class is known keep it.

    `with_all` adds the probability of every group.
    """
    arguments = {
        name: column
        for name, column in arguments.items()
        if name not in (own.name for own in WEIGHTED)
    }
    if not (target := fit.definition.argument(Role.TARGET)):
        return _hidden(fit, table, arguments, with_all)
    found = (
        _by_target(fit, table, arguments, target.name, with_all) if target.name in arguments else {}
    )
    if not len(table):
        return found | {"prediction": np.zeros(0)}
    rows = new_rows(fit, table, arguments, needs_target=False)
    return found | {"prediction": prediction.answer_rows(fit, rows, prediction.predictions)}


def _hidden(
    fit: Fit, table: Arrow, arguments: Mapping[str, str], with_all: bool
) -> dict[str, Arrow]:
    """Each row's group, and any hidden numbers. Distances to centres are not such."""
    found = _groups(fit, table, arguments, with_all) if has(fit.model, HasGroups) else {}
    if has(fit.model, Transforms) and not has(fit.model, HasDistances):
        names = fit.definition.transform_names(fit.layout)
        scores = (
            prediction.answer_rows(fit, new_rows(fit, table, arguments), prediction.transformed)
            if len(table)
            else np.zeros((0, len(names)))
        )
        found |= {name: pa.array(_rounded(own)) for name, own in zip(names, scores.T, strict=True)}
    return found or {
        "log_likelihood": prediction.answer_rows(
            fit, new_rows(fit, table, arguments), prediction.scores
        ).round(6)
    }


def _rounded(values: Array) -> Array:
    """To six decimals, unless the column's unit makes those too few."""
    return values.round(6) if np.abs(values).max(initial=0.0) > 0.01 else values


def _groups(
    fit: Fit, table: Arrow, arguments: Mapping[str, str], with_all: bool
) -> dict[str, Arrow]:
    def chances(fit: Fit, batch: Batch) -> Array:
        groups, q = prediction.groups(fit, batch), prediction.probabilities(fit, batch)
        return np.column_stack([groups, q[np.arange(len(batch)), groups], *q.T[: len(names)]])

    names = [*(fit.codes or range(fit.k)), "outlier"][: fit.n_groups * with_all]
    if not has(fit.model, HasPosterior):
        return {
            "cluster": _named(
                fit, prediction.answer_rows(fit, new_rows(fit, table, arguments), prediction.groups)
            )
        }
    # Every row of a chunk may lack a predictor.
    found = (
        prediction.answer_rows(fit, new_rows(fit, table, arguments), chances)
        if len(table)
        else np.zeros((0, 2 + len(names)))
    )
    return {
        "cluster": _named(fit, found[:, 0].astype(np.intp)),
        "probability": pa.array(found[:, 1].round(6)),
        **{
            f"probability_{name}": pa.array(found[:, 2 + j].round(6))
            for j, name in enumerate(names)
        },
    }


def _by_target(
    fit: Fit, table: Arrow, arguments: Mapping[str, str], target: str, with_all: bool
) -> dict[str, Arrow]:
    """A row with no target has no group."""
    has_target = table[arguments[target]].is_valid().to_numpy()
    positions = pa.array(has_target.cumsum() - 1, mask=~has_target)
    found = _hidden(fit, table.filter(has_target), arguments, with_all)
    return {name: column.take(positions) for name, column in found.items()}


def _named(fit: Fit, groups: Array) -> Arrow:
    if fit.codes or not fit.classes:
        return pa.array(prediction.as_user_labels(fit, groups))
    return pa.array([*fit.names, "-1"]).take(groups % (fit.k + 1))
