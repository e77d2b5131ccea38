"""`KMeans`."""

from collections.abc import Collection
from typing import Any, Literal

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, ClusterMixin, TransformerMixin

from latentia.data.batch import Batch
from latentia.data.filling import with_holes_filled
from latentia.data.names import check_choice
from latentia.data.schema import Schema
from latentia.data.tables import Table
from latentia.data.types import Array
from latentia.engine.api import Seed
from latentia.engine.executor import Executor
from latentia.engine.model import Cost
from latentia.engine.pool import Pool
from latentia.engine.result import Result
from latentia.estimators.base import (
    Dataset,
    Estimator,
    Problem,
    checked_array,
    given_parts,
    is_partition,
)
from latentia.models import centres as geometry
from latentia.models.kmeans import KMeansModel, Seeding, Sums

_CENTRES = "cluster_centers_"


class KMeans(ClassNamePrefixFeaturesOutMixin, TransformerMixin, ClusterMixin, Estimator):  # type: ignore[misc]
    """K-means clustering, as hard EM.

    Args:
        n_clusters: How many centres to find.
        init: "k-means++", "random", an array of centres, or a function of
            `(X, n_clusters, random_state)` that returns one.
        n_init: "auto" searches for the best optimum; a number runs exactly that many starts.
        max_iter: The most steps for one start.
        tol: "auto" stops when no row changes cluster. A number also stops when the centres'
            squared moves add up to less than it times the columns' mean variance.
        verbose: 1 shows a progress bar.
        random_state: The seed of the starts.
        copy_x: Accepted for scikit-learn's sake. The input is never changed.
        algorithm: "lloyd" or "elkan". Both give the same answer here, by the same kernel.
        metric: "euclidean", or "cosine" to cluster rows by their direction.
        solver: "auto" or "plain". Hard EM cannot be extrapolated.
        warm_start: Start from the last fit's centres.
        n_jobs: Threads; by default every core. The result does not depend on it.
        fixed: `("cluster_centers_",)` keeps the starting centres.

    Attributes:
        cluster_centers_: (k, d), by falling weight unless a start or labels set the order.
        labels_: Each row's cluster.
        inertia_: The weighted sum of squared distances, or of cosine distances.
    """

    _size_parameter = "n_clusters"
    _takes_sparse = True
    _degenerate = "some clusters are empty: the table has fewer distinct rows than n_clusters"

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        init: Any = "k-means++",
        n_init: int | Literal["auto"] = "auto",
        max_iter: int = 1000,
        tol: float | Literal["auto"] = "auto",
        verbose: int = 0,
        random_state: Seed = None,
        copy_x: bool = True,
        algorithm: str = "lloyd",
        metric: str = "euclidean",
        solver: str = "auto",
        warm_start: bool = False,
        n_jobs: int | None = None,
        fixed: Collection[str] = (),
    ) -> None:
        self.n_clusters = n_clusters
        self.init = init
        self.n_init = n_init
        self.max_iter = max_iter
        self.tol = tol
        self.verbose = verbose
        self.random_state = random_state
        self.copy_x = copy_x
        self.algorithm = algorithm
        self.metric = metric
        self.solver = solver
        self.warm_start = warm_start
        self.n_jobs = n_jobs
        self.fixed = fixed

    def _reading_key(self) -> str:
        return self.metric

    def _measured(self, rows: Batch) -> Batch:
        check_choice("metric", self.metric, ("euclidean", "cosine"))
        if self.metric == "euclidean":
            return rows
        return Batch(geometry.unit_rows(rows.X), rows.weights, labels=rows.labels)

    def _dataset(self, table: Table, schema: Schema, rows: Batch, classes: Any = None) -> Dataset:
        return super()._dataset(table, schema, self._measured(rows), classes)

    def _pose(self, data: Dataset, start: Any, pool: Pool) -> Problem:
        check_choice("algorithm", self.algorithm, ("lloyd", "elkan"))
        k, profile = self._k, data.profile(pool)
        given = given_parts(start, [_CENTRES])
        if self._is_warm and start is None:
            given = {_CENTRES: self.cluster_centers_}
        elif not isinstance(self.init, str) and not callable(self.init) and start is None:
            given = {_CENTRES: self.init}
        shift = 0.0 if self.tol == "auto" else self.tol * float(np.mean(profile.deviation**2))
        fixed = bool(self._fixed([_CENTRES], {_CENTRES: start} if is_partition(start) else given))
        cosine, seeding = self.metric == "cosine", self._seeding()
        model = KMeansModel(
            k, data.counted, seeding=seeding, cosine=cosine, shift=shift, fixed=fixed
        )
        if is_partition(start):
            origin, mover = (
                np.tile(profile.mean, (k, 1)),
                KMeansModel(k, data.counted, cosine=cosine),
            )
            executor = Executor(self._partition(data, start), pool, Cost(30.0 * model.d))
            table = executor.total(
                lambda batch: model.sums_of(origin, batch, np.asarray(batch.labels))
            )
            given = {_CENTRES: mover.m_step(origin, Sums(table, 0))}
        if not given:
            return Problem(model, keeps_order=callable(self.init))
        centres = checked_array("the starting centres", given[_CENTRES], (k, model.d))
        return Problem(model, model.conform(centres), keeps_order=True)

    def _seeding(self) -> Seeding:
        def by_user(sample: Batch, k: int, rng: np.random.Generator) -> Array:
            centres = self.init(
                sample.X, k, random_state=np.random.RandomState(rng.integers(2**32))
            )
            return checked_array("the centres that init returns", centres, (k, sample.X.shape[1]))

        if isinstance(self.init, str):
            check_choice("init", self.init, ("k-means++", "random"))
            return geometry.random_rows if self.init == "random" else geometry.seed
        return by_user

    def _publish(self, data: Dataset, problem: Problem, result: Result[Any], pool: Pool) -> None:
        rows, centres = data.everything, result.params.astype(data.everything.X.dtype)
        if not problem.keeps_order:
            centres = centres[np.argsort(-result._stats.mass, kind="stable")]
        exact = geometry.dense(centres)

        def label(batch: Batch) -> tuple[Array, Array]:
            labels, squares, _ = geometry.assign(batch.X, exact)
            if batch.labels is not None:
                labels = np.where(batch.labels >= 0, batch.labels, labels).astype(np.int32)
                table = geometry.squared_distances(batch.X, exact)
                squares = table[np.arange(len(batch)), labels]
            sums = [np.bincount(labels, batch.weights * part, len(exact)) for part in (1, squares)]
            return labels, np.array(sums)

        labels, sums = zip(*Executor(rows, pool, problem.model._cost).map(label), strict=True)
        self._sizes, self._inertias = np.sum(sums, axis=0) * [[1], [self._unit]]
        self._profile = data.profile(pool)
        self.cluster_centers_: Array = centres
        self.labels_, self.inertia_ = np.concatenate(labels), float(self._inertias.sum())
        self.trace_ = result.trace * self._unit
        self.n_parameters_ = (
            0 if self.fixed else centres.size - len(centres) * (self.metric == "cosine")
        )

    @property
    def _unit(self) -> float:
        """Between rows of length 1, the cosine distance is half the squared distance."""
        return 0.5 if self.metric == "cosine" else 1.0

    @property
    def _n_features_out(self) -> int:
        return len(self.cluster_centers_)

    def _against_centres(self, rows: Batch, function: Any) -> Array:
        centres = checked_array(
            _CENTRES, self.cluster_centers_, (self._n_features_out, rows.X.shape[1])
        )
        cost = KMeansModel(len(centres), rows)._cost
        return self._map_rows(rows, cost, lambda batch: function(self._measured(batch).X, centres))

    def predict(self, X: Any) -> Array:
        """The nearest centre of each row."""
        return self._against_centres(self._rows(X), lambda *pair: geometry.assign(*pair)[0])

    def fit_predict(
        self, X: Any, y: Any = None, sample_weight: Any = None, **fit_params: Any
    ) -> Array:
        return self.fit(X, y, sample_weight, **fit_params).labels_

    def transform(self, X: Any) -> Array:
        """The (n, k) distances to the centres."""
        rows = self._rows(X)

        def distances(X: Any, centres: Array) -> Array:
            squares = geometry.squared_distances(X, centres)
            found = squares / 2 if self.metric == "cosine" else np.sqrt(squares, out=squares)
            return found.astype(rows.X.dtype, copy=False)

        return self._against_centres(rows, distances)

    def fit_transform(
        self, X: Any, y: Any = None, sample_weight: Any = None, **fit_params: Any
    ) -> Any:
        return self.fit(X, y, sample_weight, **fit_params).transform(X)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Minus the inertia of these rows."""
        rows = self._rows(X, sample_weight)
        squares = self._against_centres(rows, lambda *pair: geometry.assign(*pair)[1])
        return -self._unit * float(squares @ rows.weights)

    def impute(self, X: Any) -> Any:
        """The same kind of table, with each hole filled from its row's centre."""
        rows = self._rows(X)
        if not isinstance(rows.X, np.ndarray):
            return X.copy()
        values = geometry.dense(self.cluster_centers_)[self.predict(X)]
        if self.metric == "cosine":  # the centre, at the length that fits the row's other cells
            seen = np.where(np.isnan(rows.X), 0.0, values)
            lengths = np.nansum(rows.X * seen, axis=1) / np.maximum((seen**2).sum(axis=1), 1e-300)
            values *= lengths[:, None]
        return with_holes_filled(self._table(X), self._schema, values)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags
