"""The definition of `KMeans`."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Self, cast

import numpy as np
from numpy.typing import ArrayLike

from latentia.data.batch import Batch, cached
from latentia.data.checks import checked_array
from latentia.data.formatting import count
from latentia.data.messages import check_choice
from latentia.data.partitioned.row_sets import Rows, check_each_batch, head, mapped
from latentia.data.row_arguments import COMMON, LABELS
from latentia.data.types import Array, Params
from latentia.definitions.descriptions import clustering_lead, groups_of
from latentia.engine.executor import Executor
from latentia.engine.thread_pool import Pool
from latentia.families.attributes import BY_COLUMN, Attribute, Range
from latentia.fitting.dataset import Dataset
from latentia.fitting.definition import Attributes, Definition, Moments, Problem, UserStart
from latentia.fitting.description import Description, Figure, Loss
from latentia.fitting.fit import Fit
from latentia.fitting.flags import ARCSINH, DEVICE, Flag
from latentia.fitting.group_profiles import ColumnProfile
from latentia.fitting.layout import Layout, check_directions
from latentia.fitting.prediction import on_fit_device
from latentia.models import centres as geometry
from latentia.models.abilities import Fittable
from latentia.models.kmeans import KMeansModel, Seeding, Sums
from latentia.models.kmeans_on_table import ClusterModel, to_euclidean

_CENTRES = "cluster_centers_"
_METRICS = {name: name for name in ("euclidean", "cosine")}
_CYCLES_PER_CELL = 30.0  # the rough cost of summing rows by an assignment; it sizes batches


@dataclass(frozen=True, kw_only=True, eq=False)
class KMeansDefinition(Definition):
    name, command = "KMeans", "kmeans"
    size_option = "n_clusters"
    row_arguments = *COMMON, LABELS
    takes_sparse = takes_device = has_many_kernels = True
    has_likelihood = False
    flags = (
        Flag(
            "metric",
            "metric",
            "The distance for kmeans; cosine suits embeddings.",
            "|".join(_METRICS),
            _METRICS,
        ),
        ARCSINH,
        DEVICE,
    )
    reading_options = ("arcsinh",)
    degenerate_message = (
        "some clusters are empty: the table has fewer distinct rows than n_clusters"
    )

    n_clusters: int = 8
    init: str | ArrayLike | Callable[..., ArrayLike] = "k-means++"
    copy_x: bool = True
    algorithm: str = "lloyd"
    metric: str = "euclidean"
    standardize: bool = False
    arcsinh: float | None = None
    device: str | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice("algorithm", self.algorithm, ("lloyd", "elkan"))
        check_choice("metric", self.metric, _METRICS)
        if isinstance(self.init, str):
            check_choice("init", self.init, ("k-means++", "random"))

        if self.held_entries and self.metric == "cosine":
            raise ValueError("a cosine centre has length 1, so single entries of it cannot be held")

    @property
    def attributes(self) -> Mapping[str, Attribute]:
        return {
            _CENTRES: Attribute("centre", Range.FREE, BY_COLUMN, can_fix=True, json_key="centres")
        }

    def learn_layout(self, data: Dataset, pool: Pool) -> Layout:
        if self.metric == "cosine":
            cached(
                data.counted,
                "directions",
                lambda _: check_each_batch(data.all_rows, partial(check_directions, data.schema)),
            )
        return super().learn_layout(data, pool)

    def _scale(self, layout: Layout) -> Array | None:
        """What each column is divided by to standardize it, or None without `standardize`."""
        deviation = layout.profile.deviation
        return np.where(deviation > 0, deviation, 1.0) if self.standardize else None

    def _to_euclidean(self, layout: Layout) -> Callable[[Batch], Batch]:
        """The function that maps a batch into the space where distances are Euclidean."""
        return partial(to_euclidean, scale=self._scale(layout), cosine=self.metric == "cosine")

    def training_rows(self, data: Dataset, layout: Layout, pool: Pool) -> Rows:
        if self.metric == "euclidean" and not self.standardize:
            return data.counted
        key = "measured", self.metric, self.standardize
        return cached(data.counted, key, lambda rows: mapped(rows, self._to_euclidean(layout)))

    def model(
        self, layout: Layout, sample: Batch | None = None, plain_rows: int = 0
    ) -> ClusterModel:
        """Build the model. `sample` is some training rows, from which it estimates a pass's cost.

        `plain_rows` is the table's length if the kernel for small tables may search it, or else 0.
        """
        d = len(layout.families)
        scale = self._scale(layout)
        cosine = self.metric == "cosine"
        options = {"seeding": self._seeding(), "cosine": cosine, "fixed": bool(self.held)}
        shift_tolerance = 0.0
        if self.tol != "auto":
            deviations = layout.profile.deviation / (1.0 if scale is None else scale)
            shift_tolerance = self.tol * (1 / d if cosine else float(np.mean(deviations**2)))
        return ClusterModel(
            self.k,
            sample or Batch(np.zeros((1, d))),
            scale,
            shift=shift_tolerance,
            plain_rows=plain_rows,
            **options,
        )

    def _seeding(self) -> Seeding:
        """The function that picks starting centres, according to `init` and `effort`."""
        init = self.init
        if not callable(init):
            is_random = isinstance(init, str) and init == "random"
            default = geometry.seed if self.effort == "thorough" else geometry.seed_quickly
            return geometry.random_rows if is_random else default

        def by_user(sample: Batch, k: int, rng: np.random.Generator) -> Array:
            centres = init(sample.X, k, random_state=np.random.RandomState(rng.integers(2**32)))
            return checked_array("the centres that init returns", centres, (k, sample.X.shape[1]))

        return by_user

    def export(self, layout: Layout, model: Fittable, params: Params) -> Attributes:
        kmeans = cast(ClusterModel, model)
        return {_CENTRES: (params * kmeans.column_scales).astype(kmeans.dtype)}

    def restore(self, layout: Layout, attributes: Attributes) -> tuple[ClusterModel, Params]:
        centres = attributes[_CENTRES]
        model = self.model(layout, Batch(centres[:1]))
        return model, geometry.dense(centres) / model.column_scales

    def starting_values(
        self, layout: Layout, user_values: Attributes, previous: Fit | None
    ) -> Attributes:
        has_centres = not isinstance(self.init, str) and not callable(self.init)
        return super().starting_values(layout, user_values, previous) or (
            {_CENTRES: self.init} if has_centres else {}
        )

    def build_problem(self, data: Dataset, layout: Layout, given: UserStart, pool: Pool) -> Problem:
        rows = head(self.training_rows(data, layout, pool))
        is_plain = (
            isinstance(rows.X, np.ndarray)
            and rows.labels is None
            and not layout.profile.missing.any()
        )
        has_default_options = (
            self.effort == "auto"
            and self.metric == "euclidean"
            and self._seeding() is geometry.seed_quickly
        )
        model = self.model(
            layout, rows, len(data.counted) if is_plain and has_default_options else 0
        )
        k = self.k
        centres = None
        if given.assignment is not None:
            cost = model.engine_hints.cost._replace(row=_CYCLES_PER_CELL * model.d)
            assigned_rows = Executor(
                mapped(given.assignment, self._to_euclidean(layout)), pool, cost
            )
            origin = model.conform(np.tile(layout.profile.mean / model.column_scales, (k, 1)))
            sums = assigned_rows.total(lambda b: model.sums_of(origin, b, np.asarray(b.labels)))
            centres = KMeansModel(k, rows, cosine=model.cosine).m_step(origin, Sums(sums, 0))
        elif given.values:
            values = checked_array("the starting centres", given.values[_CENTRES], (k, model.d))
            centres = model.conform(values / model.column_scales)
        return Problem(model, layout, centres, centres is not None or callable(self.init))

    def finish_fit(self, fit: Fit, rows: Rows, pool: Pool) -> Fit:
        """Label the rows by the exported centres, which may have been rounded to float32."""
        if not isinstance(rows, Batch) or fit.training is None:
            return fit
        model = self.model(fit.layout, head(rows))
        centres = geometry.dense(fit.attributes[_CENTRES]) / model.column_scales

        def label(batch: Batch) -> tuple[Array, float]:
            labels, losses = model.nearest(centres, batch)
            return labels, float(losses @ batch.weights)

        labels, losses = zip(
            *Executor(on_fit_device(fit, rows), pool, model.engine_hints.cost).map(label),
            strict=True,
        )
        training = fit.training._replace(labels=np.concatenate(labels), objective=-sum(losses))
        return replace(fit, training=training)

    def derived(self, fit: Fit) -> Mapping[str, Callable[[], object]]:
        training = fit.training
        return {"inertia_": lambda: -training.objective} if training else {}

    def is_standardized(self, layout: Layout) -> bool:
        return self.standardize and len(layout.families) > 1

    def completed(self, given: Attributes) -> tuple[Self, Attributes]:
        if self.standardize:
            raise ValueError(
                "standardize=True needs the columns' standard deviations, which centres do not give"
            )
        return self, given

    def moments(self, layout: Layout, attributes: Attributes) -> Moments:
        centres = geometry.dense(attributes[_CENTRES])
        return Moments(centres.mean(axis=0), centres.std(axis=0), np.full(self.k, 1 / self.k))

    def describe(self, fit: Fit, errors: Attributes | None = None) -> Description:
        centres = fit.array(_CENTRES).astype(float)
        deviations = fit.layout.profile.deviation
        profiles = [
            ColumnProfile(name, a, centres[:, a], None, None, deviations[a], self.metric)
            for a, name in enumerate(fit.layout.schema.names)
        ]
        distances = "cosine distances" if self.metric == "cosine" else "squared distances"
        scale_note = ", on standardized columns" if self.standardize else ""
        metric_note = " (cosine)" if self.metric == "cosine" else ""
        return Description(
            f"K-means with {count(self.k, 'group')}{metric_note}",
            clustering_lead(fit),
            groups=groups_of(fit, profiles, []),
            figures=[Figure.SCATTER, Figure.PROFILES],
            loss=Loss(
                "inertia", f"the sum of the rows' {distances} from their centres{scale_note}"
            ),
        )
