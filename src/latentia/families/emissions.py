"""All that a component emits: blocks of columns, one family each, independent of each other."""

from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import scipy

from latentia.data.batch import Batch, cached, read_only, with_arrays, with_cells
from latentia.data.row_arguments import CENSORED
from latentia.data.types import Array
from latentia.engine.trees import leaves, map_leaves
from latentia.families.base import BlockFamily

Components = tuple[Any, ...]  # the parameters of each family
FamilyColumns = tuple[BlockFamily[Any], Array]  # a family, and the positions of its columns


class Emissions:
    """Several families side by side, with the methods of `BlockFamily` applied to each in turn.

    `held` names the families whose parameters stay fixed.
    """

    def __init__(
        self,
        families: Sequence[BlockFamily[Any]],
        columns: Sequence[Array],
        held: Collection[str] = (),
    ) -> None:
        self.families, self.columns = list(families), list(columns)
        self.d = sum(len(indices) for indices in columns)
        self.distribution_types = {family.name: family.distribution for family in families}
        self.is_free = [family.name not in held for family in families]
        self.prior_parts = [f.prior_part for f, free in self._by_family(self.is_free) if free]
        self.row_cycles = sum(family.row_cycles for family in families)
        self.batch_cycles = 64 * self.row_cycles + sum(family.step_cycles for family in families)
        self.rounding = sum(family.rounding for family in families)
        self.takes_newton_steps = any(family.takes_newton_steps for family in families)
        self.key: tuple[Hashable, ...] = tuple(  # what the prepared form of a batch depends on
            (family.name, indices.tobytes(), family.key)
            for family, indices in zip(families, columns, strict=True)
        )

    @property
    def embedding_key(self) -> Hashable:
        return self.key, self.families[0].block.one_unit

    @property
    def width(self) -> int:
        """The number of columns up to and including the last that a family models."""
        return max(int(indices.max(initial=0)) for indices in self.columns) + 1

    def cells(self, batch: Batch) -> Any:
        """Return the table that the families' columns are positions in."""
        return batch.X

    def log_jacobian(self, batch: Batch) -> Array | None:
        """Return what turns each row's log density of `cells` into that of its own values, if anything."""
        return None

    def split(self, batch: Batch) -> list[Any]:
        """Return the X that each family reads from the batch."""
        X = self.cells(batch)
        is_whole = len(self.families) == 1 and self.d == X.shape[1]
        return [
            family.read(X if is_whole else read_only(X.take(indices, axis=1)), batch)
            for family, indices in self._by_family(self.columns)
        ]

    def prepare(self, batch: Batch) -> list[Any]:
        return cached(batch, self.key, self._prepare)

    def _prepare(self, batch: Batch) -> list[Any]:
        masks = batch.per_row.get(CENSORED.name)
        prepared = []
        for family, X, indices in self._by_family(self.split(batch), self.columns):
            if masks is not None and family.takes_censored:
                prepared.append(
                    family.prepare_censored(X, masks[:, indices] & ~np.isnan(batch.X[:, indices]))
                )
            else:
                prepared.append(family.prepare(X))
        return prepared

    def reordered(self, params: Components, order: Array) -> Components:
        return tuple(map_leaves(lambda leaf: leaf[order], params))

    def _by_family(self, *others: Sequence[Any]) -> Iterator[Any]:
        """Zip the families with sequences that have one item for each family."""
        return zip(self.families, *others, strict=True)

    def pooled(self, k: int) -> Components:
        return tuple(family.pooled(k) for family in self.families)

    def add_log_density(self, params: Components, batch: Batch, joint: Array) -> None:
        for family, family_params, data in self._by_family(params, self.prepare(batch)):
            family.add_log_density(family_params, data, joint)
        if (log_jacobian := self.log_jacobian(batch)) is not None:
            joint += log_jacobian

    def statistics(self, params: Components, batch: Batch, posterior: Array) -> tuple[Any, ...]:
        zipped = self._by_family(params, self.prepare(batch))
        return tuple(
            [
                family.statistics(family_params, data, posterior)
                for family, family_params, data in zipped
            ]
        )

    def m_step(self, params: Components, stats: tuple[Any, ...]) -> Components:
        zipped = self._by_family(params, stats, self.is_free)
        return tuple(
            [
                family.m_step(family_params, sums) if free else family_params
                for family, family_params, sums, free in zipped
            ]
        )

    def start_statistics(
        self, origin: Components, batch: Batch, posterior: Array, *, smooth: bool
    ) -> tuple[Any, ...]:
        """Return the statistics of a start. `smooth` keeps it off the zeros that EM cannot leave."""
        stats = []
        for i, (family, family_params, data) in enumerate(
            self._by_family(origin, self.prepare(batch))
        ):
            smoothed = posterior
            if smooth and family.smoothing:
                shares = family.smoothing_shares(self.split(batch)[i])
                smoothed = (1 - shares) * posterior + shares * posterior.mean(axis=0)
            stats.append(family.start_statistics(family_params, data, smoothed))
        return tuple(stats)

    def first_step(self, origin: Components, stats: tuple[Any, ...]) -> Components:
        return tuple(
            family.first_step(family_params, sums)
            for family, family_params, sums in self._by_family(origin, stats)
        )

    def recentre(
        self, stats: tuple[Any, ...], about: Components, params: Components
    ) -> tuple[Any, ...]:
        return tuple(
            family.recentre(*parts) for family, *parts in self._by_family(stats, about, params)
        )

    def shorten(self, params: Components, proposal: Components, fraction: float) -> Components:
        zipped = self._by_family(params, proposal)
        return tuple(
            family.shorten(current, proposed, fraction) for family, current, proposed in zipped
        )

    def bound(self, params: Components, about: Components, stats: tuple[Any, ...]) -> float:
        return float(
            sum(family.bound(*parts) for family, *parts in self._by_family(params, about, stats))
        )

    @property
    def has_score(self) -> bool:
        return all(family.has_score for family, free in self._by_family(self.is_free) if free)

    def score(self, params: Components, stats: tuple[Any, ...]) -> list[Array]:
        zipped = self._by_family(params, stats, self.is_free)
        return [
            (family.score if family.has_score else partial(BlockFamily.score, family))(
                family_params, sums
            )
            for family, family_params, sums, free in zipped
            if free
        ]

    def n_parameters(self, k: int) -> int:
        return sum(family.n_parameters(k) for family, free in self._by_family(self.is_free) if free)

    def to_coordinates(self, params: Components) -> list[Array]:
        zipped = self._by_family(params, self.is_free)
        return [
            family.to_coordinates(family_params) for family, family_params, free in zipped if free
        ]

    def from_coordinates(self, vector: Array, like: Components) -> Components:
        params = []
        for family, family_params, free in self._by_family(like, self.is_free):
            size = (
                0
                if not free
                else None
                if len(like) == 1
                else family.to_coordinates(family_params).size
            )
            params.append(
                family.from_coordinates(vector[:size], family_params) if free else family_params
            )
            vector = vector[size:]
        return tuple(params)

    def log_prior(self, params: Components) -> float:
        return sum(
            [
                family.log_prior(family_params)
                for family, family_params, free in self._by_family(params, self.is_free)
                if free
            ]
        )

    def why_prior_is_needed(self, params: Components, rows: Array) -> str:
        zipped = self._by_family(params, self.is_free)
        return next(
            filter(
                None,
                (
                    f.why_prior_is_needed(family_params, rows)
                    for f, family_params, free in zipped
                    if free
                ),
            ),
            "",
        )

    def adopt_parameters(self, params: Components) -> Components:
        return tuple(
            family.adopt_parameters(family_params)
            for family, family_params in self._by_family(params)
        )

    def dropped_column_penalty(self, batch: Batch) -> Array | float:
        if not any(family.has_dropped_columns for family in self.families):
            return 0.0
        return np.asarray(
            sum(
                family.dropped_column_penalty(X) for family, X in self._by_family(self.split(batch))
            )
        )

    def has_collapsed(self, params: Components) -> bool:
        zipped = self._by_family(params, self.is_free)
        return any(
            [free and family.has_collapsed(family_params) for family, family_params, free in zipped]  # noqa: C419
        )

    def is_degenerate(self, params: Components, rows: Array) -> bool:
        zipped = self._by_family(params, self.is_free)
        return any(
            free and family.is_degenerate(family_params, rows)
            for family, family_params, free in zipped
        )

    def _join(self, blocks: Sequence[Array], template: Array | None = None) -> Array:
        """Put the families' columns in their places. Any others come from `template`, or are NaN."""
        whole = (
            np.full((len(blocks[0]), self.width), np.nan)
            if template is None
            else template.astype(np.float64)
        )
        for indices, block in zip(self.columns, blocks, strict=True):
            whole[:, indices] = block
        return whole

    def means(self, params: Components) -> Array:
        return self._join(
            [family.means(family_params) for family, family_params in self._by_family(params)]
        )

    def deviations(self, params: Components) -> Array:
        return self._join(
            [family.deviations(family_params) for family, family_params in self._by_family(params)]
        )

    def sample(self, params: Components, like: Batch, z: Array, rng: np.random.Generator) -> Batch:
        """Draw a row from each of the components `z`, with the same cells missing as in `like`.

        Component -1 is the background of outliers.
        """
        blocks = []
        per_row = dict[str, Array]()
        components = np.maximum(z, 0)
        for family, family_params, X in self._by_family(params, self.split(like)):
            blocks.append(family.sample_like(family_params, X, components, rng))
            per_row |= family.sample_per_row(family_params, X, components, rng)
            if (is_outlier := z < 0).any():
                blocks[-1][is_outlier] = family.sample_background(int(is_outlier.sum()), rng)
        cells = np.where(np.isnan(like.X), np.nan, self._join(blocks, like.X))
        return with_arrays(with_cells(like, cells), **per_row)

    def impute(self, params: Components, batch: Batch, posterior: Array) -> Array:
        zipped = self._by_family(params, self.split(batch))
        blocks = [family.impute(family_params, X, posterior) for family, family_params, X in zipped]
        return np.where(np.isnan(batch.X), self._join(blocks, batch.X), batch.X)

    def draw_missing(
        self, params: Components, batch: Batch, z: Array, rng: np.random.Generator
    ) -> Array:
        zipped = self._by_family(params, self.split(batch))
        return self._join(
            [family.draw_missing(family_params, X, z, rng) for family, family_params, X in zipped],
            batch.X,
        )

    def item_chances(self, params: Components) -> dict[int, Array]:
        """Return the (k, levels) probabilities of each categorical column that is modelled, by its index."""
        return {
            int(a): chances
            for family, family_params, columns in self._by_family(params, self.columns)
            if family.name == "categorical"
            for a, chances in zip(
                columns[family.kept], family.by_column(family_params.probabilities), strict=True
            )
        }

    def whole_counts(self, cells: Array) -> Array:
        """Round the discrete columns in place: an imputed count must be whole, whatever its mean."""
        for family, indices in self._by_family(self.columns):
            if family.is_discrete:
                counts = indices[indices < self.width]
                cells[:, counts] = np.rint(cells[:, counts])
        return cells

    def embed(self, batch: Batch) -> Any:
        blocks = [family.embed(X) for family, X in self._by_family(self.split(batch))]
        if any(scipy.sparse.issparse(block) for block in blocks):
            return scipy.sparse.hstack([scipy.sparse.csr_array(block) for block in blocks], "csr")
        return blocks[0] if len(blocks) == 1 else np.hstack(blocks)

    def background(self, batch: Batch) -> Array:
        def uniform(batch: Batch) -> Any:
            parts = [family.background(X) for family, X in self._by_family(self.split(batch))]
            log_jacobian = self.log_jacobian(batch)
            return sum(parts) + (0.0 if log_jacobian is None else log_jacobian)

        return np.asarray(cached(batch, ("background", self.key), uniform))

    def export(self, params: Components) -> dict[str, Any]:
        return {
            str(family.name): family.export(family_params)
            for family, family_params in self._by_family(params)
        }

    def by_family(self, distributions: Mapping[str, Any]) -> Mapping[str, Any]:
        """Convert some of the distributions that `export` returns to those that each family restores."""
        return distributions

    def restore(self, distributions: Mapping[str, Any], like: Components) -> Components:
        """Invert `export`, and check the shapes against those of `like`, since kernels trust them."""
        distributions = self.by_family(distributions)
        params = tuple(family.restore(distributions[family.name]) for family in self.families)
        if [leaf.shape for leaf in leaves(params)] != [leaf.shape for leaf in leaves(like)]:
            raise ValueError("the fitted parameters do not have the model's shape; fit again")
        return params
