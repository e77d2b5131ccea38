"""The `KMeans` estimator."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, field
from typing import TYPE_CHECKING, Any, cast

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import ClusterMixin
from sklearn.utils import Tags

from latentia.data.devices import is_on_device, on_device_of
from latentia.data.types import Array, is_partitioned
from latentia.definitions.kmeans import KMeansDefinition
from latentia.estimators.attributes import fit_of
from latentia.estimators.base import Estimator
from latentia.estimators.mixins import Incremental, Transforming
from latentia.estimators.types import Floats, Integers, RowValues, SameTable, TableLike
from latentia.fitting import prediction
from latentia.fitting.reading import counted_rows


@dataclass(repr=False, eq=False)
class KMeans(
    Transforming,
    ClusterMixin,
    Incremental,
    Estimator,
    definition=KMeansDefinition,
):
    """K-means clustering, as hard EM.

    Args:
        n_clusters: How many centres to find.
        init: "k-means++", "random", an array of centres, or a function of
            `(X, n_clusters, random_state)` that returns one.
        effort: How hard to search for the best optimum. "auto" searches while that is worth the time,
            "quick" runs one good start, and "thorough" is the deepest search.
        n_init: "auto" runs starts until they agree, and then improves the best. A number runs
            exactly that many starts.
        max_iter: The maximum number of steps for one start.
        tol: "auto" stops when no row changes cluster, or on a large table when the inertia barely
            falls. A number stops when the centres' squared moves add up to less than `tol` times
            the columns' mean variance.
        verbose: "auto" shows progress after two seconds, on a terminal or in a notebook. 1 always
            shows it, and 0 never.
        random_state: The seed of the starts.
        copy_x: Ignored, and accepted for compatibility with scikit-learn. The input is never changed.
        algorithm: "lloyd" or "elkan". Both give the same answer here, by the same kernel.
        metric: "euclidean", or "cosine" to cluster rows by their direction.
        standardize: Measure distances, and so the inertia, on standardized columns. The
            centres stay in the table's units.
        solver: "plain" is Lloyd's algorithm, and "auto" takes longer steps on a large table.
            "online" updates after each portion of the rows.
        warm_start: Start from the last fit's centres.
        n_jobs: The number of threads; by default every core. The result does not depend on it.
        arcsinh: A cofactor c, to model each measurement x as arcsinh(x / c), as is usual for cytometry.
        device: "cuda" runs the passes on a GPU, through PyTorch.
        fixed: `("cluster_centers_",)` keeps the starting centres.

    Attributes:
        cluster_centers_: (k, d) centres, largest cluster first unless a start or labels set the order.
        labels_: Each row's cluster; after `partial_fit`, the last batch's. It is not set for a
            partitioned table (a scan or a Dask collection): use `predict`.
        inertia_: The weighted sum of squared distances, or of cosine distances.
        trace_: Minus the inertia after each step of the winning start.

    Examples:
        >>> model = lt.KMeans(2, random_state=0).fit([[0, 0], [0, 1], [0, 2], [9, 9], [9, 10]])
        >>> model.labels_.tolist(), model.inertia_
        ([0, 0, 0, 1, 1], 2.5)
    """

    n_clusters: int = 8
    _: KW_ONLY
    arcsinh: float | None = None
    device: str | None = None
    init: str | ArrayLike | Callable[..., ArrayLike] = "k-means++"
    copy_x: bool = True
    algorithm: str = "lloyd"
    metric: str = "euclidean"
    standardize: bool = False

    if TYPE_CHECKING:  # the fitted attributes, for editors
        cluster_centers_: Floats = field(init=False)
        labels_: Integers = field(init=False)
        inertia_: float = field(init=False)
        classes_: Array = field(init=False)

    def predict(self, X: TableLike) -> Integers:
        """The nearest centre of each row."""
        fit = fit_of(self)
        return prediction.for_each_row(
            fit, X, {}, prediction.labels, np.int64 if fit.codes else np.int32
        )

    def fit_predict(
        self,
        X: TableLike,
        y: RowValues | None = None,
        sample_weight: RowValues | None = None,
        **fit_params: Any,
    ) -> Integers:
        """Fit, and return each row's cluster. A row whose class is known keeps it."""
        self.fit(X, y, sample_weight, **fit_params)
        if is_partitioned(X):
            return self.predict(X)
        return cast(Integers, on_device_of(self.labels_, X)) if is_on_device(X) else self.labels_

    def transform(self, X: TableLike) -> Floats:
        """The (n, k) distances to the centres."""
        fit = fit_of(self)
        return prediction.for_each_row(fit, X, {}, prediction.transformed, float, fit.definition.k)

    def score(
        self, X: TableLike, y: RowValues | None = None, sample_weight: RowValues | None = None
    ) -> float:
        """Minus the inertia of these rows."""
        fit = fit_of(self)
        return prediction.objective(fit, counted_rows(fit, X, {"sample_weight": sample_weight}))

    def score_samples(self, X: TableLike) -> Floats:
        """Minus each row's contribution to the inertia."""
        return prediction.for_each_row(fit_of(self), X, {}, prediction.scores, float)

    def impute(self, X: SameTable) -> SameTable:
        """Fill each missing cell from its row's centre. The result is the same kind of table as X."""
        return cast(SameTable, prediction.impute(fit_of(self), X, {}))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags
