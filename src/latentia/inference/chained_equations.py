"""Redraws imputed cells by chained equations (van Buuren, 2018), so that they keep what a model omits.

A model may take two columns to be independent within its groups, and its own draws then weaken their
relation. So each column with empty cells is regressed on all the others and on the group, which is
itself drawn from the model given the completed rows. The groups carry what is not linear.
"""

from collections.abc import Iterator

import numpy as np
import scipy

from latentia.data.batch import Batch, with_cells
from latentia.data.row_arguments import CENSORED
from latentia.data.types import Array
from latentia.engine.abilities import has
from latentia.fitting.column_families import PREDICTOR, SKEWED
from latentia.fitting.fit import Fit
from latentia.models.abilities import DrawsComponents, RestoresColumns
from latentia.models.components import draw_categorical

_SWEEPS = 6  # over all the columns; the model's own draws are a close start
_UNBOUNDED = "gaussian", "student"  # these get a donor's residual, and others a donor's value
_RELATIVE = "multinomial", "von_mises_fisher"  # a cell of these means nothing without its row
_DONORS, _RESIDUAL_DONORS = 5, 30  # the nearest rows by predicted value, of which one is drawn
_MAX_LEVELS = 50  # of a category that is redrawn; a predictor has terms for this many
_MAX_TERMS = 500
_ROWS_PER_TERM = 3  # a column that has fewer cells keeps the model's draws
_GROUP_ROWS_PER_TERM = 10  # a group that has this many gets slopes and donors of its own
_RIDGE, _LOGIT_RIDGE = 1e-3, 0.1  # in rows, on standardized terms
_LOGIT_STEPS = 50


class ChainedEquations:
    """The regressions for one table.

    Attributes:
        too_sparse: The columns that keep the model's draws, since they have too few cells to regress.
    """

    def __init__(self, fit: Fit, rows: Batch) -> None:
        self._rows = rows
        self._families = fit.layout.families
        self._is_seen = ~np.isnan(rows.X)
        self._n_levels = [len(levels or ()) for _, levels in fit.layout.schema.columns]
        self._common_levels = {
            a: np.argsort(-np.bincount(rows.X[self._is_seen[:, a], a].astype(int), minlength=n))[
                1:_MAX_LEVELS
            ]
            for a, n in enumerate(self._n_levels)
            if n
        }
        n_terms = fit.definition.k + sum(min(max(n, 2), _MAX_LEVELS) - 1 for n in self._n_levels)
        censored = rows.per_row.get(CENSORED.name)
        n_cells = self._is_seen[rows.weights > 0].sum(axis=0)
        self._targets, self.too_sparse = list[int](), list[str]()
        # The model of a continuous state in time already relates all the columns, and the neighbouring rows.
        if rows.units.are_sequences and not has(fit.model, DrawsComponents):
            return
        for a in np.flatnonzero(~self._is_seen.all(axis=0)).tolist():
            if self._families[a] in (PREDICTOR, *_RELATIVE) or (
                censored is not None and censored[:, a].any()
            ):
                continue
            if (
                n_terms > min(_MAX_TERMS, n_cells[a] / _ROWS_PER_TERM)
                or self._n_levels[a] > _MAX_LEVELS
            ):
                self.too_sparse.append(fit.layout.schema.names[a])
            else:
                self._targets.append(a)

    def redraw(self, fit: Fit, cells: Array, weights: Array, rng: np.random.Generator) -> Array:
        """Redraw the missing cells among `cells`, with the rows weighted as they were for this fit."""
        if not self._targets:
            return cells
        cells = np.where(self._is_seen, self._rows.X, cells).astype(np.float64)
        terms = [self._terms(a, cells) for a in range(cells.shape[1])]
        for _ in range(_SWEEPS):
            groups = np.zeros(len(cells), int)
            if has(fit.model, DrawsComponents):
                groups = fit.model.draw_from_posterior(fit.params, self._completed(cells), rng)
            for a in self._targets:
                is_missing = ~self._is_seen[:, a]
                design = np.hstack(
                    [groups[:, None] == np.unique(groups), *terms[:a], *terms[a + 1 :]],
                    dtype=np.float64,
                )
                before, old = self._penalty(fit, cells), cells[:, a].copy()
                cells[is_missing, a] = self._draw(
                    a, old, design, groups, weights * ~is_missing, rng
                )
                # A column that follows exactly from others, as a region from its town, must go on doing so.
                cells[:, a] = np.where(self._penalty(fit, cells) > before, old, cells[:, a])
                terms[a] = self._terms(a, cells)
        return cells

    def _completed(self, cells: Array) -> Batch:
        return with_cells(self._rows, cells.astype(self._rows.X.dtype))

    def _penalty(self, fit: Fit, cells: Array) -> Array | float:
        model = fit.model
        return (
            model.dropped_column_penalty(self._completed(cells))
            if has(model, RestoresColumns)
            else 0.0
        )

    def _working(self, a: int, values: Array) -> Array:
        """A column of numbers on the scale that it is regressed on."""
        if (
            self._families[a] not in SKEWED
            or not (positive := values[self._is_seen[:, a] & (values > 0)]).size
        ):
            return values
        return np.asarray(np.log(values.clip(0) + (0 if values.min() > 0 else positive.min())))

    def _terms(self, a: int, cells: Array) -> Array:
        """The terms that a column adds to the regressions of the others."""
        if a in self._common_levels:
            return np.asarray(cells[:, [a]] == self._common_levels[a])
        values = self._working(a, cells[:, a])
        return np.asarray((values - values.mean()) / (values.std() or 1.0))[:, None]

    def _draw(
        self,
        a: int,
        values: Array,
        design: Array,
        groups: Array,
        weights: Array,
        rng: np.random.Generator,
    ) -> Array:
        """New values for the missing cells of a column. `weights` are 0 in their rows."""
        is_missing, is_donor = ~self._is_seen[:, a], weights > 0
        if self._n_levels[a]:
            levels, codes = np.unique(values[is_donor], return_inverse=True)
            logits = design[is_missing] @ _multinomial_logit(
                design[is_donor], codes, weights[is_donor]
            )
            return np.asarray(
                levels[draw_categorical(scipy.special.softmax(logits, axis=1).T, rng)]
            )
        y, drawn = self._working(a, values), values.copy()
        for donors, takers in _pools(groups, is_donor, is_missing, design.shape[1]):
            predicted, residuals, wanted = _least_squares(
                design[donors], y[donors], weights[donors], design[takers]
            )
            if self._families[a] in _UNBOUNDED:
                drawn[takers] = (
                    wanted
                    + residuals[_near(predicted, wanted, weights[donors], _RESIDUAL_DONORS, rng)]
                )
            else:
                drawn[takers] = values[donors][
                    _near(predicted, wanted, weights[donors], _DONORS, rng)
                ]
        return np.asarray(drawn[is_missing])


def _pools(
    groups: Array, is_donor: Array, is_missing: Array, n_terms: int
) -> Iterator[tuple[Array, Array]]:
    """Masks of donors and of the rows that take from them: for each large group, and then for the rest."""
    large = np.flatnonzero(np.bincount(groups[is_donor]) >= _GROUP_ROWS_PER_TERM * n_terms)
    pools = [(is_donor & (groups == j), is_missing & (groups == j)) for j in large]
    pools.append((is_donor, is_missing & ~np.isin(groups, large)))
    return (pool for pool in pools if pool[1].any())


def _least_squares(
    design: Array, y: Array, weights: Array, new: Array
) -> tuple[Array, Array, Array]:
    """The fitted values, the residuals at the size of true errors, and the predictions for new rows."""
    origin, weighted = np.average(y, weights=weights), design.T * weights
    inverse = np.linalg.inv(weighted @ design + _RIDGE * np.eye(design.shape[1]))
    coefficients = inverse @ (weighted @ (y - origin))
    fitted = origin + design @ coefficients
    leverages = np.einsum("ia,ia->i", design @ inverse, design) * np.minimum(weights, 1.0)
    return (
        fitted,
        (y - fitted) / np.sqrt(np.maximum(1 - leverages, 0.1)),
        origin + new @ coefficients,
    )


def _near(
    predicted: Array, wanted: Array, weights: Array, count: int, rng: np.random.Generator
) -> Array:
    """For each wanted value, one of the `count` donors with the nearest predictions, drawn by weight."""
    count = min(count, len(predicted))
    jitter = (
        1e-6 * np.ptp(predicted) + 1e-12 * np.abs(predicted).max() + 1e-300
    )  # breaks ties at random
    predicted, wanted = (
        values + jitter * rng.normal(size=len(values)) for values in (predicted, wanted)
    )
    order = np.argsort(predicted)
    firsts = (
        np.searchsorted(predicted[order], wanted) - (count + rng.integers(2, size=len(wanted))) // 2
    )
    firsts = np.clip(firsts, 0, len(order) - count)
    return np.asarray(
        order[firsts + draw_categorical(weights[order[firsts + np.arange(count)[:, None]]], rng)]
    )


def _multinomial_logit(design: Array, codes: Array, weights: Array) -> Array:
    """The (terms, levels) coefficients of a multinomial logistic regression, with a weak ridge."""
    answers = np.eye(codes.max() + 1)[codes]
    gram = (design.T * weights) @ design + _LOGIT_RIDGE * np.eye(design.shape[1])
    whiten = np.linalg.inv(np.linalg.cholesky(gram)).T * np.sqrt(answers.shape[1])

    def loss(vector: Array) -> tuple[float, Array]:
        coefficients = whiten @ vector.reshape(len(whiten), -1)
        logs = scipy.special.log_softmax((coefficients.T @ design.T), axis=0)
        gradient = design.T @ ((np.exp(logs) - answers.T) * weights).T + _LOGIT_RIDGE * coefficients
        penalty = _LOGIT_RIDGE * np.sum(coefficients**2) / 2
        return penalty - weights @ logs[codes, np.arange(len(codes))], (whiten.T @ gradient).ravel()

    options = {"maxiter": _LOGIT_STEPS, "gtol": 0.02}  # the gradient is in standard errors
    best = scipy.optimize.minimize(
        loss, np.zeros(len(whiten) * answers.shape[1]), jac=True, method="L-BFGS-B", options=options
    )
    return np.asarray(whiten @ best.x.reshape(len(whiten), -1))
