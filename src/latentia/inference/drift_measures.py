"""What `drift` measures in a table, and what a fitted model expects of each measure.

The measures are the means of some features within each group. What the model expects comes from rows
that it simulates, so a saved model needs to hold nothing of its table.
"""

import math
from typing import Any, NamedTuple

import numpy as np
import scipy

from latentia.data.batch import Batch, on_host, with_arrays, with_cells
from latentia.data.empty_rows import case_weights, informative_weights
from latentia.data.row_arguments import CENSORED, TARGET
from latentia.data.types import Array
from latentia.engine.abilities import has
from latentia.families.catalogue import family_of, is_family
from latentia.fitting import prediction
from latentia.fitting.column_families import PREDICTOR, SKEWED
from latentia.fitting.fit import Fit
from latentia.fitting.merged_groups import describe, membership_matrix
from latentia.fitting.partial_fit import simulated_rows
from latentia.fitting.row_figures import linear_width
from latentia.inference.anomalies import own_scale_scores
from latentia.inference.exemplars import check_has_groups
from latentia.models.abilities import DrawsMissing, HasPosterior, PredictsTarget, Simulates
from latentia.models.centres import unit_rows

_SIMULATED_ROWS, _SIMULATED_CELLS = 20_000, 2**22
_MAX_LEVELS = 20  # the commonest levels of a category are compared
_MIN_LEVEL_VARIANCE = 0.05  # without a floor, a few rows of a rare level would be a large change
_MIN_LOSS_DEVIATION = (
    0.3  # share of the mean loss; in many columns, real rows vary more than normal ones
)
_MAX_OUTLIERS = 0.5  # share of a batch
_BLOCK_ROWS = 25  # steps of a sequence that are taken to depend on each other


class Sums(NamedTuple):
    """Weighted sums over some rows. Those of two batches add."""

    weight: float
    squared_weight: float  # of sampling weights; for counts of copies it is their sum
    case_weight: float
    mass: Array  # (groups,): of the cases, which are rows or persons
    row_mass: Array
    first: Array  # (k, features): the differences from what each group expects, and their squares
    second: Array
    scores: Array  # their weight, their sum and their squares
    empty: Array  # for each column
    by_block: Array  # (2, features + 1): squared residuals, summed first by block, and not

    @property
    def rows_per_weight(self) -> float:
        return self.weight / self.squared_weight

    @property
    def n_cases(self) -> float:
        return self.case_weight * self.rows_per_weight

    @property
    def inflation(self) -> Array:
        """The factor by which dependence within units multiplies the variance of each mean."""
        return np.asarray(np.fmax(self.by_block[0] / self.by_block[1], 1.0))


class Measures:
    """The features of a fit's columns, and their expected values. `like` is a batch of the new table.

    Attributes:
        features_by_column: The positions of each column's features. The target comes last.
        variances: Each feature's variance within each group.
        uncertainty: The variance of each group's expected values, as a share of `variances`.
        persistence: The factor by which a chain's slow changes multiply the variance of its shares.
        nat: The size of one nat in the scores.
    """

    def __init__(self, fit: Fit, like: Batch) -> None:
        check_has_groups(fit)
        self.fit = fit = fit.shown
        if fit.training is None or fit.shares is None:
            raise ValueError("drift needs a model that was fitted to a table")
        self.n_fitted = fit.training.sample_size.n
        self.n_fitted_cases = fit.training.n_persons or self.n_fitted
        self.shares = (
            fit.shares
            if fit.component_groups is None
            else membership_matrix(fit.component_groups, len(fit.shares)) @ fit.shares
        )
        self.score = fit.training.objective / math.prod(fit.training.size or (fit.training.weight,))
        self.persistence, self.nat = 1.0, 1.0
        self._levels: dict[int, Array] = {}
        self._widths: dict[int, float] = {}
        self.uncertainty = 1 / (self.n_fitted_cases * self.shares[: fit.k, None] + 1e-9)
        names = fit.layout.schema.names
        families = fit.layout.families
        censored = like.per_row.get(CENSORED.name)
        self._numbers = [
            a
            for a, family in enumerate(families)
            if family not in (PREDICTOR, "categorical")
            and not (censored is not None and censored[:, a].any())
        ]
        self._relative = [
            i
            for i, a in enumerate(self._numbers)
            if is_family(families[a]) and family_of(families[a]).is_relative
        ]
        if has(fit.model, Simulates):
            self._learn_from_simulation(
                simulated_rows(fit, on_host(like), _SIMULATED_ROWS, _SIMULATED_CELLS)
            )
        else:
            self._learn_from_centres()
        owners = np.array(
            [*self._numbers, *(a for a, levels in self._levels.items() for _ in levels)], int
        )
        order = np.argsort(owners, kind="stable")
        self.features_by_column = dict(
            zip(
                names,
                np.split(order, np.searchsorted(owners[order], range(1, len(names)))),
                strict=False,
            )
        )
        if fit.definition.takes(TARGET):
            self.features_by_column[fit.column_of(TARGET) or "the target"] = np.array([len(owners)])

    def _learn_from_simulation(self, rows: Batch) -> None:
        fit = self.fit
        assert fit.training
        for a, family in enumerate(fit.layout.families):
            if family == "categorical":
                counts = np.bincount(rows.X[:, a].astype(int))
                self._levels[a] = np.argsort(-counts)[:_MAX_LEVELS]
            elif family in SKEWED:
                # A scale that is finer than the cells' rounding would see a change in every table.
                resolution = fit.layout.profile.resolution[a]
                self._widths[a] = max(linear_width(rows.X[:, a]), 2 * resolution)
        q = self._posterior(rows)
        features = self._features(rows, q)
        shares = q[: fit.k] / (q[: fit.k].sum(axis=1, keepdims=True) + 1e-300)
        self._means = shares @ features
        self.variances = np.array(
            [line @ (features - mean) ** 2 for line, mean in zip(shares, self._means, strict=True)]
        )
        levels = slice(
            len(self._numbers), len(self._numbers) + sum(map(len, self._levels.values()))
        )
        self.variances[:, levels] = self.variances[:, levels].clip(_MIN_LEVEL_VARIANCE)
        # A column that hardly varies in one group is judged by its variance in the others.
        self.variances = np.maximum(
            self.variances, _MIN_LEVEL_VARIANCE * self.shares[: fit.k] @ self.variances
        )
        self.uncertainty = self.uncertainty + 1 / (q[: fit.k].sum(axis=1, keepdims=True) + 1e-9)
        scores = own_scale_scores(fit, rows)
        self.score_deviation = float(scores.std())
        if (
            fit.layout.profile.missing.any()
            or fit.layout.log_scale
            or fit.layout.schema.has_jacobian
        ):
            self.score = float(
                scores.mean()
            )  # the fit's own is of other cells, or on another scale
        if rows.units.are_sequences:
            centred = q - q.mean(axis=1, keepdims=True)
            is_next = ~np.asarray(rows.heads)[1:]
            lagged = np.sum(centred[:, 1:] * centred[:, :-1], axis=0)[is_next].sum() / (
                np.sum(centred**2) + 1e-300
            )
            self.persistence = max(1.0, (1 + lagged) / (1 - min(lagged, 0.999)))

    def _learn_from_centres(self) -> None:
        """Take what k-means expects, which is its centres, with the fit's inertia spread over the columns."""
        fit = self.fit
        groups = describe(fit).groups
        assert groups
        self._means = np.column_stack([profile.values for profile in groups.profiles])
        self._relative = list(range(len(self._numbers))) if groups.profiles[0].is_relative else []
        d = len(self._numbers)
        self.nat = -2 * self.score / d
        self.score_deviation = -self.score * max(math.sqrt(2 / d), _MIN_LOSS_DEVIATION)
        if self._relative:  # a group's mean row is its centre times their mean cosine
            self._means *= 1 + self.score
            self.variances = np.full(self._means.shape, -2 * self.score / d) + self._means**2
            return
        profile = fit.layout.profile
        within = profile.deviation**2 - groups.weights @ (self._means - profile.mean) ** 2
        self.variances = np.tile(np.maximum(within, (1e-3 * profile.deviation) ** 2), (fit.k, 1))

    def _posterior(self, rows: Batch) -> Array:
        fit = self.fit
        if has(fit.model, HasPosterior):
            return prediction.posterior(fit, rows)[0]
        return np.asarray(prediction.groups(fit, rows) == np.arange(fit.k)[:, None], np.float64)

    def _features(self, rows: Batch, q: Array) -> Any:
        """The (n, features) values: numbers, indicators of levels, and the residual of any target."""
        if scipy.sparse.issparse(rows.X):
            return unit_rows(rows.X) if self._relative else rows.X
        numbers = rows.X[:, self._numbers].astype(np.float64)
        for i, a in enumerate(self._numbers):
            if a in self._widths:
                numbers[:, i] = np.arcsinh(numbers[:, i] / self._widths[a])
        if self._relative:
            numbers[:, self._relative] = unit_rows(numbers[:, self._relative])
        parts = [numbers, *(rows.X[:, [a]] == levels for a, levels in self._levels.items())]
        if has(model := self.fit.model, PredictsTarget):
            fit = self.fit.unmerged
            expected = (model.target_means(fit.params, rows) * self._components(rows, q)).sum(
                axis=1
            )
            parts.append(np.nan_to_num(model.plain_target(rows) - expected)[:, None])
        return np.hstack(parts)

    def _components(self, rows: Batch, q: Array) -> Array:
        fit = self.fit
        return q.T if fit.component_groups is None else prediction.probabilities(fit.unmerged, rows)

    def _completed(self, rows: Batch) -> Batch:
        """The rows with their empty cells drawn from the model, which leaves every mean as it should be."""
        fit = self.fit
        if (
            not isinstance(rows.X, np.ndarray)
            or not np.isnan(rows.X).any()
            or not prediction.can_impute(fit)
        ):
            return rows
        if has(fit.model, DrawsMissing):
            cells = fit.model.draw_missing(fit.params, rows, np.random.default_rng(0))
        else:
            cells = prediction.imputed_cells(fit, rows)
        return with_cells(rows, np.where(np.isnan(rows.X), cells, rows.X).astype(rows.X.dtype))

    def sums(self, batch: Batch) -> Sums:
        """Measure one batch, whose rows are in the order of their units."""
        batch = with_arrays(on_host(batch), labels=None)
        weights, cases = informative_weights(batch), case_weights(batch)
        is_dense = isinstance(batch.X, np.ndarray)
        rows = with_arrays(self._completed(batch), n_unseen=None)
        q = self._posterior(rows)
        features, scores = self._features(rows, q), own_scale_scores(self.fit, rows)
        k = self.fit.k
        weighted = q[:k] * weights
        if len(q) > k:  # rows beyond the usual outliers show which column has changed
            excess = max(0.0, 1 - _MAX_OUTLIERS * weights.sum() / (q[k] @ weights + 1e-300))
            weighted += excess * self.shares[:k, None] * q[k] * weights
        mass = weighted.sum(axis=1, keepdims=True)
        origin = self.shares[: self.fit.k] @ self._means if is_dense else 0.0
        centred = np.nan_to_num(features - origin) if is_dense else features
        means, first, second = (
            self._means - origin,
            weighted @ centred,
            weighted @ (centred * centred),
        )
        by_block = np.ones((2, means.shape[1] + 1))
        if is_dense and not batch.units.are_rows:
            residuals = np.column_stack([centred - q[: self.fit.k].T @ means, scores])
            residuals = (residuals - weights @ residuals / (weights.sum() + 1e-300)) * np.sqrt(
                weights
            )[:, None]
            is_first = np.asarray(batch.heads) | (
                batch.units.are_sequences & (np.arange(len(batch)) % _BLOCK_ROWS == 0)
            )
            blocks = np.add.reduceat(residuals, np.flatnonzero(is_first))
            by_block = np.array([(blocks**2).sum(axis=0), (residuals**2).sum(axis=0)])
        are_copies = (weights == np.rint(weights)).all()
        return Sums(
            float(weights.sum()),
            float(weights.sum() if are_copies else weights @ weights),
            float(cases.sum()),
            q @ cases,
            mass[:, 0],
            first - mass * means,
            second - 2 * means * first + mass * means**2,
            np.array([np.ones(len(scores)), scores, scores**2]) @ weights,
            weights @ np.isnan(batch.X) if is_dense else np.zeros(batch.X.shape[1]),
            by_block,
        )
