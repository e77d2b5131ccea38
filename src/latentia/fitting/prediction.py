"""Applies a `Fit` to rows: predictions, scores, imputation and samples."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
import scipy

from latentia.data.arranging import arranged
from latentia.data.batch import Batch, with_arrays, with_cells
from latentia.data.devices import (
    is_on_device,
    refuse_on_device,
    result_for,
    to_host,
    why_no_gpu,
)
from latentia.data.empty_rows import case_weights, warn_of_empty_rows
from latentia.data.partitioned.aligned import AlignedPartitions, as_source
from latentia.data.partitioned.row_sets import Rows, head
from latentia.data.row_arguments import SURVEY_WEIGHTS, TARGET, Arguments, Call
from latentia.data.to_device import on_gpu
from latentia.data.to_user_table import as_table, like_input, with_missing_filled
from latentia.data.types import Array, Params, UserTable, is_partitioned
from latentia.engine.abilities import has, hints_of
from latentia.engine.executor import Executor
from latentia.engine.result import check_count
from latentia.engine.seeds import generator
from latentia.engine.thread_pool import Pool, raise_interrupt
from latentia.fitting.criteria import criteria, sample_size
from latentia.fitting.fit import Fit
from latentia.fitting.merged_groups import membership_matrix
from latentia.fitting.reading import arguments_for, counted_rows, encode_new, new_rows, table_of
from latentia.models.abilities import (
    Filters,
    HasGroups,
    HasPosterior,
    HasSignal,
    Imputes,
    PredictsTarget,
    Simulates,
    Transforms,
    require,
)

Question = Callable[[Fit, Batch], Array]  # computes a result for each row of a batch, or a total
_ASSUMED_TRAINING_ROWS = 10_000  # for a model that was built from its parameters
_FEW_ROWS, _FEW_CELLS = 16, 4096  # too few for the pool or BLAS to start a thread
_MIN_GPU_ROWS = 20_000  # fewer are not worth sending to the GPU
_SAME_ROWS_TOLERANCE = 0.5  # nats: rows whose log-likelihood is further off are not the fit's


def groups(fit: Fit, batch: Batch) -> Array:
    """Each row's group, or -1 for the background of outliers."""
    if fit.component_groups is None:
        return require(fit.model, HasGroups).assign(fit.params, batch)
    best = probabilities(fit, batch).argmax(axis=1)
    return np.where(best == fit.k, -1, best)


def posterior(fit: Fit, batch: Batch, params: Params = None) -> tuple[Array, Array]:
    """The (k, n) probabilities of the groups, and each row's log-likelihood."""
    model = require(fit.model, HasPosterior)
    params = fit.params if params is None else params
    if fit.component_groups is None:
        return model.posterior(params, batch)
    q, scores = model.posterior(params, with_arrays(batch, labels=None))
    q = membership_matrix(fit.component_groups, len(q)) @ q
    if batch.labels is not None:
        q[:, batch.labels >= 0] = np.eye(len(q))[:, batch.labels[batch.labels >= 0]]
    return q, scores


def probabilities(fit: Fit, batch: Batch) -> Array:
    return posterior(fit, batch)[0].T


def scores(fit: Fit, batch: Batch) -> Array:
    """Each row's term in the objective. An unseen level scores as if half a training row had it."""
    row_scores = fit.model.row_scores(fit.params, batch)
    if fit.layout.schema.has_jacobian:
        row_scores = row_scores + fit.layout.schema.log_jacobian(to_host(batch.X))
    if batch.n_unseen is None:
        return row_scores
    n_rows = (
        fit.training.weight / fit.training.row_weight if fit.training else _ASSUMED_TRAINING_ROWS
    )
    return np.asarray(row_scores - batch.n_unseen * math.log(2 * n_rows + 2))


def as_user_labels(fit: Fit, groups: Array) -> Array:
    """Convert groups' numbers to the whole numbers that the user's labels gave them, if any."""
    if fit.codes is None:
        return groups
    return np.array([*fit.codes, -1], np.int64)[groups]


def labels(fit: Fit, batch: Batch) -> Array:
    return as_user_labels(fit, groups(fit, batch))


def transformed(fit: Fit, batch: Batch) -> Array:
    return require(fit.model, Transforms).transform(fit.params, batch)


def filtered(fit: Fit, batch: Batch) -> Array:
    return require(fit.model, Filters).filter(fit.params, batch)


def signals(fit: Fit, batch: Batch) -> Array:
    """(n, 3, d): the cells without their noise, and the lower and upper ends of their 95% bands."""
    means, deviations = require(fit.model, HasSignal).signal(fit.params, batch)
    return np.asarray(
        means[:, None] + scipy.special.ndtri([[0.5], [0.025], [0.975]]) * deviations[:, None]
    )


def predictions(fit: Fit, batch: Batch) -> Array:
    return require(fit.model, PredictsTarget).predict_target(fit.params, batch)


def imputed_cells(fit: Fit, batch: Batch) -> Array:
    return require(fit.model, Imputes).impute(fit.params, batch)


def unit_scores(fit: Fit, batch: Batch) -> tuple[Array, Array]:
    """The log-likelihood of each independent unit, a row or a sequence, and the unit's weight."""
    return batch.units.sum(scores(fit, batch)), batch.units.first(batch.weights)


def answer_rows(fit: Fit, rows: Rows, question: Question) -> Array:
    """Apply `question` to the rows batch by batch, and join the results in the rows' order."""
    if isinstance(rows, Batch):
        steps, places = arranged(rows)
        if steps is not rows:
            return answer_rows(fit, steps, question)[places]
    if isinstance(rows, Batch) and math.prod(rows.X.shape) <= _FEW_CELLS and len(rows) <= _FEW_ROWS:
        try:
            return question(fit, rows)
        except SystemError as failure:
            raise_interrupt(failure)
            raise
    with Pool(fit.definition.n_jobs) as pool:
        return np.concatenate(
            Executor(rows, pool, hints_of(fit.model).cost).map(partial(question, fit))
        )


def add_up(fit: Fit, rows: Rows, question: Question) -> Array:
    """Apply `question` to the rows batch by batch, and add the results."""
    with Pool(fit.definition.n_jobs) as pool:
        return Executor(rows, pool, hints_of(fit.model).cost).total(partial(question, fit))


def for_each_row(
    fit: Fit,
    X: UserTable,
    arguments: Arguments,
    question: Question,
    dtype: type,
    *width: int,
    is_batched: bool = True,
) -> Array:
    """Apply `question` to each row of any kind of table.

    The result for a Dask collection is lazy, so its `dtype` and `width` are given in advance.
    Unless `is_batched`, the question gets all the rows of a table or partition, in the table's order.
    """

    def answer(fit: Fit, table: UserTable, table_arguments: Arguments) -> Array:
        rows = encode_new(fit, table_of(fit.definition, table), table_arguments)
        if question is scores:
            warn_of_empty_rows(rows)
        if not is_batched:
            return question(fit, rows)
        return answer_rows(fit, on_fit_device(fit, rows), question)

    call = Call.PREDICT if question is predictions else Call.POSTERIOR
    arguments = arguments_for(fit, X, arguments, call)
    answers: Array = _apply_to_table(fit, X, arguments, answer, np.empty((0, *width), dtype))
    return answers


def on_fit_device(fit: Fit, rows: Rows) -> Rows:
    """Move the rows to the fit's GPU if they are many and it is present: a saved model runs anywhere."""
    gpu = fit.definition.gpu
    return on_gpu(rows, gpu) if gpu and len(rows) > _MIN_GPU_ROWS and not why_no_gpu(gpu) else rows


def can_impute(fit: Fit) -> bool:
    """Whether the model can fill any cell. It cannot if all its columns are predictors."""
    return has(fit.model, Imputes) and bool(fit.layout.blocks)


def impute(fit: Fit, X: UserTable, arguments: Arguments) -> UserTable:
    def filled(fit: Fit, native: UserTable, table_arguments: Arguments) -> UserTable:
        table = table_of(fit.definition, native)
        rows = encode_new(fit, table, table_arguments)
        if scipy.sparse.issparse(rows.X):
            return native.copy()
        refuse_on_device(rows.X, "impute")
        result = with_missing_filled(
            table, fit.layout.schema, answer_rows(fit, rows, imputed_cells)
        )
        return like_input(result, native)

    return _apply_to_table(fit, X, arguments_for(fit, X, arguments, Call.POSTERIOR), filled, None)


def _apply_to_table(
    fit: Fit,
    X: UserTable,
    arguments: Arguments,
    answer: Callable[[Fit, UserTable, Arguments], UserTable],
    template: Array | None,
) -> UserTable:
    """Call `answer` on a table in memory, or on each partition of a larger one.

    `template` is an empty array of the result's type and width, or None if the result is a table.
    """
    if not is_partitioned(X):
        result = answer(fit, X, arguments)
        return result_for(result, X) if fit.definition.takes_device and is_on_device(X) else result
    source = as_source(X)
    if not source.partitions.is_local:
        fit = replace(fit, definition=replace(fit.definition, n_jobs=1))

    def on_partition(native: UserTable, partition_arguments: Arguments) -> UserTable:
        if not len(native):
            return native if template is None else template
        result = answer(fit, native, partition_arguments)
        return result if template is None else result.astype(template.dtype, copy=False)

    declared = fit.definition.row_arguments
    if type(X).__module__.startswith("dask.dataframe"):
        from latentia.data.partitioned.dask_results import map_rows_of_frame

        return map_rows_of_frame(X, declared, arguments, on_partition, template, fit.layout.schema)
    partitions = AlignedPartitions(source, declared, arguments)
    results = partitions.map(lambda partition: on_partition(partition.native, partition.arguments))
    return source.collect(results, partitions.sizes, template)


def objective(fit: Fit, rows: Rows) -> float:
    """The rows' weighted total objective: the log-likelihood, or minus the loss."""
    return float(
        add_up(fit, on_fit_device(fit, rows), lambda fit, batch: np.dot(*unit_scores(fit, batch)))
    )


def assignment_totals(q: Array, weights: Array) -> Array:
    """Four totals, shape (4, k), over the rows for which each component is the most probable.

    They are the weight, and the weighted sums of the largest posterior, of minus its logarithm and
    of the posterior's entropy.
    """
    best, top = q.argmax(axis=0), q.max(axis=0)
    terms = 1.0, top, -np.log(top), -scipy.special.xlogy(q, q).sum(axis=0)
    return np.array([np.bincount(best, weights * term, len(q)) for term in terms])


def criterion(name: str, fit: Fit, X: UserTable, arguments: Arguments) -> float:
    """The information criterion of this name, on the rows of X."""

    def classification_loss(fit: Fit, batch: Batch) -> Array:
        return np.asarray(-np.log(probabilities(fit, batch).max(axis=1)) @ case_weights(batch))

    rows = counted_rows(fit, X, arguments)
    unscored = add_up(
        fit,
        rows,
        lambda fit, batch: np.array(fit.definition.unscored_log_density(fit.layout, batch)),
    )
    is_sampled = SURVEY_WEIGHTS.name in arguments_for(fit, X, arguments, Call.TOTAL)
    size = sample_size(rows, fit.layout.families, fit.layout.profile, is_sampled=is_sampled)
    loss = float(add_up(fit, rows, classification_loss)) if name == "icl" else 0.0
    return criteria(objective(fit, rows) + float(unscored), fit.n_parameters, size, loss)[name]


def fitted_rows(fit: Fit, X: UserTable, arguments: Arguments) -> Rows:
    """The rows of X that carry weight. Raise unless X is the table that the model was fitted on."""
    rows = counted_rows(fit, X, arguments, Call.ERRORS)
    check_same_rows(fit, objective(fit, rows))
    return rows


def r_squared(fit: Fit, rows: Rows, target: str) -> float:
    """The coefficient of determination, over the rows that have both a target and a prediction."""
    origin = np.nan_to_num(np.fmin.reduce(head(rows).per_row[target]))

    def sums(fit: Fit, batch: Batch) -> Array:
        y = batch.per_row[target]
        terms = np.array(
            [(y - predictions(fit, batch)) ** 2, y - origin, (y - origin) ** 2, np.ones(len(y))]
        )
        return np.asarray(np.where(np.isnan(terms[0]), 0.0, terms) @ batch.weights)

    squared_errors, y_sum, y_squares, weight = add_up(fit, rows, sums).tolist()
    if not weight:
        raise ValueError("every row lacks its target or a predictor")
    variation = y_squares - y_sum**2 / weight
    return float(1 - squared_errors / variation if variation > 0 else squared_errors == 0)


def are_same_rows(fit: Fit, log_likelihood: float) -> bool:
    """Whether rows with this log-likelihood can be those of the fit."""
    if fit.training is None:
        return False
    slack = _SAME_ROWS_TOLERANCE * fit.training.row_weight
    return math.isclose(log_likelihood, fit.training.objective, rel_tol=1e-6, abs_tol=slack)


def check_same_rows(fit: Fit, log_likelihood: float) -> None:
    if fit.training and not are_same_rows(fit, log_likelihood):
        raise ValueError(
            f"these are not the rows of the fit: their log-likelihood is {log_likelihood:.3f}, but it had "
            f"{fit.training.objective:.3f}; pass the table, and the weights, labels, lengths or "
            "other arguments, that it was fitted on"
        )


def sample(fit: Fit, n_rows: int, heads: Array | None = None) -> tuple[UserTable, Array]:
    """Draw new rows and their hidden variables. Independent rows come in the order of their groups."""
    check_count("n_samples", n_rows)
    if fit.layout.design:
        raise ValueError(
            "a model with covariates cannot make up rows: it has no distribution for them"
        )
    model = require(fit.model, Simulates)
    rng = generator(fit.definition.random_state)
    template = Batch(np.zeros((n_rows, len(fit.layout.families))), heads=heads)
    z = model.draw_components(fit.params, template, rng)
    component_groups = np.append(
        np.arange(fit.k) if fit.component_groups is None else fit.component_groups, -1
    )
    z = (
        z[component_groups[z].argsort(kind="stable")]
        if heads is None and has(model, HasGroups)
        else z
    )
    cells = np.array(model.emit(fit.params, template, z, rng).X)
    return as_table(fit.layout.schema, cells, fit.backend), as_user_labels(
        fit, z if fit.component_groups is None else component_groups[z]
    )


def sample_given_predictors(
    fit: Fit, X: UserTable, arguments: Arguments
) -> tuple[UserTable, Array]:
    """Draw a new target or new cells for each row's predictors, with the hidden variables."""
    if is_partitioned(X):
        raise ValueError("sample needs a table in memory")
    rows, table_order = arranged(new_rows(fit, X, arguments, Call.SAMPLE))
    template = rows if fit.definition.takes(TARGET) else with_cells(rows, np.nan_to_num(rows.X))
    model = require(fit.model, Simulates)
    rng = generator(fit.definition.random_state)
    z = model.draw_components(fit.params, template, rng)
    drawn = model.emit(fit.params, template, z, rng)
    z = as_user_labels(
        fit, z if fit.component_groups is None else np.append(fit.component_groups, -1)[z]
    )[table_order]
    if fit.definition.takes(TARGET):
        return drawn.per_row[TARGET.name][table_order], z
    return as_table(fit.layout.schema, np.array(drawn.X)[table_order], fit.backend), z
