"""Fits the model that the flags ask for, and computes the columns that a fit adds to a table."""

from dataclasses import replace

import numpy as np
import pyarrow as pa

from latentia.cli.columns import ColumnDecisions
from latentia.cli.request import Request
from latentia.data.arranging import in_unit_order
from latentia.data.batch import Batch
from latentia.data.empty_rows import informative_weights
from latentia.data.row_arguments import (
    LABELS,
    SEQUENCES,
    SURVEY_WEIGHTS,
    TARGET,
    WEIGHTS,
    Arguments,
    Call,
)
from latentia.data.types import Array, Arrow, UserTable
from latentia.engine.abilities import has
from latentia.engine.thread_pool import Pool
from latentia.families.catalogue import FAMILIES
from latentia.fitting import prediction
from latentia.fitting.fit import Fit
from latentia.fitting.reading import Readings, accepted, new_rows
from latentia.fitting.refitting import refit
from latentia.fitting.screening import has_identifier_name
from latentia.fitting.solving import build_problem, fit_dataset, remeasured
from latentia.inference import anomalies
from latentia.inference.merging import merge
from latentia.inference.selection import Choice, choose, default_grid
from latentia.inference.standard_errors import check_size
from latentia.models.abilities import HasDistances, HasGroups, HasPosterior, HasSignal, Transforms

_SMALL = 0.01  # a column with no larger value is not rounded


def fit(request: Request, decisions: ColumnDecisions, data: UserTable) -> tuple[Fit, Choice | None]:
    """Fit the model, choosing by the criterion whatever the flags leave open.

    Returns the fit, and the comparison of the candidates if there were several.
    """
    if earlier := request.earlier:
        definition = earlier.definition.with_options(
            {"random_state": request.seed, "n_jobs": None, "verbose": "auto"}
        )
        return refit(definition, data, decisions.arguments, earlier), None
    from_flags = {  # a definition that has one of these options gets it
        "prior": request.prior,
        "standardize": request.standardize and not _has_one_scale(request, decisions),
        "families": _declared_families(decisions),
        "family": next((decisions.families[name] for name in decisions.named(TARGET)), None),
    }
    options = {name: value for name, value in from_flags.items() if request.takes(name)}
    definition = request.model(effort=request.effort, random_state=request.seed)
    definition = definition.with_options(options | request.options | decisions.options)
    readings = Readings(data, decisions.arguments)
    # Merging needs all the components that a density takes.
    criterion = "bic" if request.merge and request.criterion == "auto" else request.criterion
    axes, criterion = default_grid(definition, readings, request.sizes or (), criterion)
    grid = {name: values for name, values in axes.items() if name not in request.options}
    definition = definition.with_options({name: values[0] for name, values in grid.items()})
    if request.needs_errors:  # check early, on the smallest model that may win
        with Pool(definition.n_jobs) as pool:
            check_size(build_problem(definition, readings.of(definition), pool).model.n_parameters)
    if not (grid := {name: values for name, values in grid.items() if len(values) > 1}):
        if request.count == "rows":
            return _measured(fit_dataset(definition, readings.of(definition)), readings), None
        return _measured(choose(definition, readings, {}, count=request.count).best, readings), None
    choice = choose(
        definition, readings, grid, criterion, count=request.count, n_bootstrap=request.bootstrap
    )
    return _measured(choice.best, readings), choice


def _measured(fit: Fit, readings: Readings) -> Fit:
    """The fit with figures on all its rows, or on many more of them than a fit measures."""
    figures = fit.training and fit.training.row_figures
    return remeasured(fit, readings.of(fit.definition)) if figures and figures.n_sampled else fit


def _declared_families(decisions: ColumnDecisions) -> dict[str, str]:
    """The families to hand to the model, which judges the other numbers for itself.

    A column that is named like an identifier is here only because the user asked for it.
    """
    return {
        name: family
        for name, family in decisions.families.items()
        if family in FAMILIES
        and (family != "gaussian" or name in decisions.user_families or has_identifier_name(name))
    }


def _has_one_scale(request: Request, decisions: ColumnDecisions) -> bool:
    """Whether the columns are on one scale already, as an embedding or markers after an arcsinh are."""
    return decisions.is_one_vector or bool(request.flags.get("arcsinh"))


def merge_and_set_threshold(
    fit: Fit, request: Request, decisions: ColumnDecisions, data: UserTable
) -> Fit:
    """Merge the fit's components and set its threshold for unusual rows, if the flags ask for these."""
    arguments = accepted(fit, decisions.arguments, Call.TOTAL)
    if request.merge:
        fit = merge(fit, data, arguments, request.n_groups)
    if request.flag_rate is None:
        return fit
    limit = anomalies.threshold(fit, data, arguments, request.flag_rate)
    return replace(fit, notes=fit.notes._replace(flag=(request.flag_rate, limit)))


def anomaly_columns(fit: Fit, table: Arrow, arguments: Arguments) -> dict[str, Arrow]:
    """The columns "score" and "unusual", if the model has a threshold for unusual rows.

    A row with no target has neither.
    """
    if not fit.notes.flag:
        return {}
    arguments = {**for_each_row(fit, arguments), LABELS.name: None}
    is_known = np.ones(len(table), bool)
    scores = np.full(len(table), np.nan)
    if fit.definition.takes(TARGET):
        is_known = _takes_part(fit, table, arguments) if TARGET.name in arguments else ~is_known
    if is_known.any():
        scores[is_known] = anomalies.comparable_scores(
            fit, new_rows(fit, table.filter(is_known), arguments)
        )
    is_missing = np.isnan(scores)
    return {
        "score": pa.array(scores.round(6), mask=is_missing),
        "unusual": pa.array(scores < fit.notes.flag[1], mask=is_missing),
    }


def rows_to_watch(fit: Fit, table: Arrow, arguments: Arguments) -> Batch | None:
    """The rows that a check for drift can use, in the order of their units; or None if there are none."""
    arguments = for_each_row(fit, arguments)
    if fit.definition.takes(TARGET):
        if TARGET.name not in arguments:
            return None
        table = table.filter(_takes_part(fit, table, arguments))
    if not len(table):
        return None
    rows = in_unit_order(new_rows(fit, table, arguments))
    return rows if informative_weights(rows).any() else None


def _takes_part(fit: Fit, table: Arrow, arguments: Arguments) -> Array:
    """Which rows a model with a target can answer for: those that have one, and every step of a series."""
    has_target = table[arguments[TARGET.name]].is_valid().to_numpy()
    return np.asarray(has_target | fit.definition.takes(SEQUENCES))


def predictions(
    fit: Fit, table: Arrow, arguments: Arguments, all_probabilities: bool = False
) -> dict[str, Arrow]:
    """Compute the columns that `--output` adds. Rows whose class is known keep it.

    `all_probabilities` adds the probability of every group.
    """
    arguments = for_each_row(fit, arguments)
    if not fit.definition.takes(TARGET):
        return _latent_columns(fit, table, arguments, all_probabilities)
    added = (
        _latent_columns_given_target(fit, table, arguments, all_probabilities)
        if TARGET.name in arguments
        else {}
    )
    if not len(table):
        return added | {"prediction": np.zeros(0)}
    call = Call.R_SQUARED if fit.definition.lagged else Call.PREDICT  # lags come from the targets
    rows = new_rows(fit, table, accepted(fit, arguments, call), call)
    predicted = prediction.answer_rows(fit, rows, prediction.predictions)
    return added | {"prediction": pa.array(predicted, from_pandas=True)}


def for_each_row(fit: Fit, arguments: Arguments) -> Arguments:
    """The arguments that bear on a row's own answer. A row of weight zero gets one like any other."""
    weights = WEIGHTS.name, SURVEY_WEIGHTS.name
    arguments = accepted(fit, arguments, Call.POSTERIOR)
    return {name: values for name, values in arguments.items() if name not in weights}


def _latent_columns(
    fit: Fit, table: Arrow, arguments: Arguments, all_probabilities: bool
) -> dict[str, Arrow]:
    """The columns of each row's group and latent scores, or else of its log-likelihood.

    Distances to centres do not count as latent scores.
    """
    added = (
        _group_columns(fit, table, arguments, all_probabilities)
        if has(fit.model, HasGroups)
        else {}
    )
    if has(fit.model, Transforms) and not has(fit.model, HasDistances):
        names = fit.definition.transform_names(fit.layout)
        scores = (
            prediction.answer_rows(fit, new_rows(fit, table, arguments), prediction.transformed)
            if len(table)
            else np.zeros((0, len(names)))
        )
        added |= {
            name: pa.array(rounded(values)) for name, values in zip(names, scores.T, strict=False)
        }
    if has(fit.model, HasSignal):
        signals = prediction.answer_rows(fit, new_rows(fit, table, arguments), prediction.signals)
        added |= {
            f"{name}_signal{suffix}": pa.array(rounded(signals[:, end, a]))
            for a, name in enumerate(fit.layout.schema.names)
            for end, suffix in enumerate(("", "_lower", "_upper"))
        }
    return added or {
        "log_likelihood": prediction.answer_rows(
            fit, new_rows(fit, table, arguments), prediction.scores
        ).round(6)
    }


def rounded(values: Array) -> Array:
    """Round to six decimals, unless the values are so small that six are too few."""
    return values.round(6) if np.abs(values).max(initial=0.0) > _SMALL else values


def _group_columns(
    fit: Fit, table: Arrow, arguments: Arguments, all_probabilities: bool
) -> dict[str, Arrow]:
    """The columns of each row's group and, if the model has a posterior, its probabilities."""

    def group_and_probabilities(fit: Fit, batch: Batch) -> Array:
        groups = prediction.groups(fit, batch)
        posterior = prediction.probabilities(fit, batch)
        return np.column_stack(
            [groups, posterior[np.arange(len(batch)), groups], *posterior.T[: len(names)]]
        )

    names = [*(fit.codes or range(fit.k)), "outlier"][: fit.n_groups] if all_probabilities else []
    if not has(fit.model, HasPosterior):
        return {
            "cluster": _group_labels(
                fit, prediction.answer_rows(fit, new_rows(fit, table, arguments), prediction.groups)
            )
        }
    # Every row of a chunk may lack a predictor.
    results = (
        prediction.answer_rows(fit, new_rows(fit, table, arguments), group_and_probabilities)
        if len(table)
        else np.zeros((0, 2 + len(names)))
    )
    return {
        "cluster": _group_labels(fit, results[:, 0].astype(np.intp)),
        "probability": pa.array(results[:, 1].round(6)),
        **{
            f"probability_{name}": pa.array(results[:, 2 + j].round(6))
            for j, name in enumerate(names)
        },
    }


def _latent_columns_given_target(
    fit: Fit, table: Arrow, arguments: Arguments, all_probabilities: bool
) -> dict[str, Arrow]:
    """The latent columns of a model with a target. A row that takes no part has no group."""
    has_target = _takes_part(fit, table, arguments)
    positions = pa.array(has_target.cumsum() - 1, mask=~has_target)
    added = _latent_columns(fit, table.filter(has_target), arguments, all_probabilities)
    return {name: column.take(positions) for name, column in added.items()}


def _group_labels(fit: Fit, groups: Array) -> Arrow:
    """The labels that the user sees for these group numbers."""
    if fit.codes or not fit.classes:
        return pa.array(prediction.as_user_labels(fit, groups))
    return pa.array([*fit.names, "-1"]).take(groups % (fit.k + 1))
