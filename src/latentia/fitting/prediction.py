"""A `Fit` applied to rows."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
import scipy

from latentia.data.batch import (
    Batch,
    by_unit,
    gathering,
    sequence_ends,
    together,
    with_arrays,
    with_cells,
)
from latentia.data.devices import is_on_device, on_device_of, refuse_on_device
from latentia.data.empty_rows import UNSEEN, warn_of_empty_rows
from latentia.data.formatting import count
from latentia.data.partitioned.aligned import AlignedPartitions, as_source
from latentia.data.partitioned.row_sets import Rows, head, row_weight, weight_of
from latentia.data.sequences import PREVIOUS
from latentia.data.to_device import on_gpu, why_no_gpu
from latentia.data.to_user_table import as_table, with_missing_filled
from latentia.data.types import Array, Params, UserTable, is_partitioned
from latentia.engine.abilities import has, hints_of
from latentia.engine.executor import Executor
from latentia.engine.result import check_count
from latentia.engine.seeds import generator
from latentia.engine.thread_pool import Pool, raise_interrupt
from latentia.fitting.abilities import (
    Filters,
    Forecasts,
    HasGroups,
    HasPosterior,
    Imputes,
    PredictsTarget,
    Simulates,
    Transforms,
    require,
)
from latentia.fitting.criteria import criteria
from latentia.fitting.fit import Fit
from latentia.fitting.merged_groups import members
from latentia.fitting.options import Arguments, Role
from latentia.fitting.reading import counted_rows, new_rows, remembered, table_of

Question = Callable[[Fit, Batch], Array]  # about each row of a batch, or about their total
_SUPPOSED_ROWS = 10_000  # behind a model that was built from its parameters
_FEW_ROWS, _FEW_CELLS = 16, 4096  # for which neither we nor BLAS would start a thread
_WORTH_SENDING = 20_000  # rows
_ASTRAY = 0.5  # nats: rows whose log-likelihood is this far off are not those of the fit


def groups(fit: Fit, batch: Batch) -> Array:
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
    q = members(fit.component_groups, len(q)) @ q
    if batch.labels is not None:
        q[:, batch.labels >= 0] = np.eye(len(q))[:, batch.labels[batch.labels >= 0]]
    return q, scores


def probabilities(fit: Fit, batch: Batch) -> Array:
    return posterior(fit, batch)[0].T


def scores(fit: Fit, batch: Batch) -> Array:
    """A level that was never seen counts as one that half a row would have had."""
    found = fit.model.row_scores(fit.params, batch)
    if UNSEEN not in batch.per_row:
        return found
    n_rows = fit.training.weight / fit.training.row_weight if fit.training else _SUPPOSED_ROWS
    return np.asarray(found - batch.per_row[UNSEEN] * math.log(2 * n_rows + 2))


def as_user_labels(fit: Fit, groups: Array) -> Array:
    """Components' numbers as the whole numbers that labels gave them."""
    if fit.codes is None:
        return groups
    return np.array([*fit.codes, -1], np.int64)[groups]


def labels(fit: Fit, batch: Batch) -> Array:
    return as_user_labels(fit, groups(fit, batch))


def transformed(fit: Fit, batch: Batch) -> Array:
    return require(fit.model, Transforms).transform(fit.params, batch)


def filtered(fit: Fit, batch: Batch) -> Array:
    return require(fit.model, Filters).filter(fit.params, batch)


def predictions(fit: Fit, batch: Batch) -> Array:
    return require(fit.model, PredictsTarget).predict_target(fit.params, batch)


def imputed_cells(fit: Fit, batch: Batch) -> Array:
    return require(fit.model, Imputes).impute(fit.params, batch)


def unit_scores(fit: Fit, batch: Batch) -> tuple[Array, Array]:
    """The log-likelihood of each independent unit, a row or a sequence, and the unit's weight."""
    return by_unit(batch, scores(fit, batch))


def answer_rows(fit: Fit, rows: Rows, question: Question) -> Array:
    if isinstance(rows, Batch) and (order := gathering(rows)) is not None:
        return answer_rows(fit, rows[order], question)[order.argsort()]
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
    with Pool(fit.definition.n_jobs) as pool:
        return Executor(rows, pool, hints_of(fit.model).cost).total(partial(question, fit))


def for_each_row(
    fit: Fit, X: UserTable, arguments: Arguments, question: Question, dtype: type, *width: int
) -> UserTable:
    """The answers for any table. Those for a Dask collection are lazy, so their type is given."""
    previous = arguments.get(PREVIOUS)
    arguments = {name: value for name, value in arguments.items() if name != PREVIOUS}
    if previous is not None and is_partitioned(X):
        raise ValueError("previous needs a table in memory")

    def answer(fit: Fit, table: UserTable, own: Arguments) -> Array:
        rows = new_rows(fit, table, own, needs_target=question is not predictions)
        if question is scores:
            warn_of_empty_rows(rows)
        return answer_rows(
            fit,
            on_fit_device(fit, rows if previous is None else _continuing(fit, rows, previous)),
            question,
        )

    return _anywhere(fit, X, arguments, answer, np.empty((0, *width), dtype))


def on_fit_device(fit: Fit, rows: Rows) -> Rows:
    """On the fit's GPU, if they are many and this machine has one: a saved model runs anywhere."""
    gpu = fit.definition.gpu
    return on_gpu(rows, gpu) if gpu and len(rows) > _WORTH_SENDING and not why_no_gpu(gpu) else rows


def _continuing(fit: Fit, rows: Batch, previous: object) -> Batch:
    """Rows that follow one belief, or one for each of their sequences."""
    lengths = np.diff(sequence_ends(rows))
    beliefs = np.atleast_2d(np.asarray(previous, np.float64))
    if len(beliefs) != len(lengths):
        raise ValueError(
            f"previous needs the last belief of each of {count(len(lengths), 'sequence')}, "
            f"and has {len(beliefs):,}"
        )
    require(fit.model, Filters).check_beliefs(beliefs)
    return with_arrays(rows, **{PREVIOUS: beliefs.repeat(lengths, axis=0)})


def can_impute(fit: Fit) -> bool:
    """Predictors are not modelled, so a model with nothing else fills no cell."""
    return has(fit.model, Imputes) and bool(fit.layout.blocks)


def impute(fit: Fit, X: UserTable, arguments: Arguments) -> UserTable:
    def filled(fit: Fit, table: UserTable, own: Arguments) -> UserTable:
        rows = new_rows(fit, table, own)
        if scipy.sparse.issparse(rows.X):
            return table.copy()
        refuse_on_device(rows.X, "impute")
        whole = table_of(fit.definition, table)
        return with_missing_filled(whole, fit.layout.schema, answer_rows(fit, rows, imputed_cells))

    return _anywhere(fit, X, arguments, filled, None)


def _anywhere(
    fit: Fit,
    X: UserTable,
    arguments: Arguments,
    answer: Callable[[Fit, UserTable, Arguments], UserTable],
    like: Array | None,
) -> UserTable:
    """Answer for each part of a table. With no empty array `like` the answer, it is a table too."""
    if not is_partitioned(X):
        found = answer(fit, X, arguments)
        return on_device_of(found, X) if fit.definition.takes_device and is_on_device(X) else found
    if not (source := as_source(X)).partitions.is_local:
        fit = replace(fit, definition=replace(fit.definition, n_jobs=1))

    def on_part(native: UserTable, **own: object) -> UserTable:
        if not len(native):
            return native if like is None else like
        found = answer(fit, native, own)
        return found if like is None else found.astype(like.dtype, copy=False)

    arguments = remembered(fit, X, arguments, [Role.SEQUENCE, Role.GROUP])
    is_sequential = fit.definition.has_units(arguments)
    if type(X).__module__.startswith("dask.dataframe"):
        from latentia.data.partitioned.dask_results import answers

        return answers(X, arguments, on_part, like, fit.layout.schema, is_sequential=is_sequential)
    pieces = AlignedPartitions(source, arguments, is_sequential=is_sequential)
    return source.collect(pieces.map(on_part), pieces.sizes, like)


def objective(fit: Fit, rows: Rows) -> float:
    """The weighted total: the log-likelihood, or minus the loss."""
    return float(
        add_up(fit, on_fit_device(fit, rows), lambda fit, batch: np.dot(*unit_scores(fit, batch)))
    )


def assignment_totals(q: Array, weights: Array) -> Array:
    """(4, k), over the rows that each component wins: weight, and weighted certainty, doubt, entropy."""
    best, top = q.argmax(axis=0), q.max(axis=0)
    terms = 1.0, top, -np.log(top), -scipy.special.xlogy(q, q).sum(axis=0)
    return np.array([np.bincount(best, weights * term, len(q)) for term in terms])


def criterion(name: str, fit: Fit, X: UserTable, arguments: Arguments) -> float:
    def doubt(fit: Fit, batch: Batch) -> Array:
        return np.asarray(-np.log(probabilities(fit, batch).max(axis=1)) @ batch.weights)

    rows = counted_rows(fit, X, arguments)
    totals = objective(fit, rows), fit.n_parameters, weight_of(rows), row_weight(rows)
    return criteria(*totals, float(add_up(fit, rows, doubt)) if name == "icl" else 0.0)[name]


def fitted_rows(fit: Fit, X: UserTable, arguments: Arguments) -> Rows:
    """The counted rows of a table that must be the fit's own."""
    check_same_rows(fit, objective(fit, rows := counted_rows(fit, X, arguments)))
    return rows


def r_squared(fit: Fit, rows: Rows, target: str) -> float:
    origin = head(rows).per_row[target][0]

    def sums(fit: Fit, batch: Batch) -> Array:
        y = batch.per_row[target]
        terms = (y - predictions(fit, batch)) ** 2, y - origin, (y - origin) ** 2
        return np.asarray(np.array(terms) @ batch.weights)

    errors, first, second = add_up(fit, rows, sums).tolist()
    variation = second - first**2 / weight_of(rows)
    return float(1 - errors / variation if variation > 0 else errors == 0)


def are_same_rows(fit: Fit, log_likelihood: float) -> bool:
    """Whether rows with this log-likelihood can be those of the fit."""
    if fit.training is None:
        return False
    slack = _ASTRAY * fit.training.row_weight
    return math.isclose(log_likelihood, fit.training.objective, rel_tol=1e-6, abs_tol=slack)


def check_same_rows(fit: Fit, log_likelihood: float) -> None:
    if fit.training and not are_same_rows(fit, log_likelihood):
        raise ValueError(
            f"these are not the rows of the fit: their log-likelihood is {log_likelihood:.3f}, but it had "
            f"{fit.training.objective:.3f}; pass the table, and the weights, labels, lengths or "
            "other arguments, that it was fitted on"
        )


def forecast(fit: Fit, rows: Rows, steps: int) -> tuple[Array, UserTable]:
    check_count("steps", steps)
    last = answer_rows(
        fit, rows, lambda fit, batch: filtered(fit, batch)[sequence_ends(batch)[1:] - 1]
    )
    beliefs, values = require(fit.model, Forecasts).forecast(fit.params, last, steps)
    return beliefs, as_table(fit.layout.schema, values, fit.backend)


def sample(fit: Fit, n_rows: int, heads: Array | None = None) -> tuple[UserTable, Array]:
    """New rows and their hidden variables. Independent rows come in the order of their groups."""
    check_count("n_samples", n_rows)
    if fit.layout.design:
        raise ValueError(
            "a model with covariates cannot make up rows: it has no distribution for them"
        )
    model = require(fit.model, Simulates)
    rng = generator(fit.definition.random_state)
    like = Batch(np.zeros((n_rows, len(fit.layout.families))), heads=heads)
    z = model.draw_components(fit.params, like, rng)
    owners = np.append(
        np.arange(fit.k) if fit.component_groups is None else fit.component_groups, -1
    )
    z = z[owners[z].argsort(kind="stable")] if heads is None and has(model, HasGroups) else z
    cells = np.array(model.emit(fit.params, like, z, rng).X)
    return as_table(fit.layout.schema, cells, fit.backend), as_user_labels(
        fit, z if fit.component_groups is None else owners[z]
    )


def sample_given_predictors(
    fit: Fit, X: UserTable, arguments: Arguments
) -> tuple[UserTable, Array]:
    """For each row's predictors, a new target or new cells; and the hidden variables."""
    if is_partitioned(X):
        raise ValueError("sample needs a table in memory")
    rows = together(new_rows(fit, X, arguments, needs_target=False))
    like = with_cells(rows, np.nan_to_num(rows.X))
    back = rows.rows.argsort()
    model = require(fit.model, Simulates)
    rng = generator(fit.definition.random_state)
    new = model.emit(fit.params, like, z := model.draw_components(fit.params, like, rng), rng)
    z = as_user_labels(
        fit, z if fit.component_groups is None else np.append(fit.component_groups, -1)[z]
    )[back]
    if target := fit.definition.argument(Role.TARGET):
        return new.per_row[target.name][back], z
    return as_table(fit.layout.schema, np.array(new.X), fit.backend), z
