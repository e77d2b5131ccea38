"""All that a component emits: blocks of columns, one family each, independent of each other."""

from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import scipy

from latentia.data.batch import Batch, arrays_of, cached, read_only, with_arrays, with_cells
from latentia.data.row_arguments import CENSORED
from latentia.data.types import Array
from latentia.engine.trees import leaves, map_leaves
from latentia.families.base import BlockFamily

Components = tuple[Any, ...]  # the parameters of each family


class Emissions:
    """The methods of a family, over several. `held` names families that keep their parameters."""

    def __init__(
        self,
        families: Sequence[BlockFamily[Any]],
        columns: Sequence[Array],
        held: Collection[str] = (),
    ) -> None:
        self.families, self.columns = list(families), list(columns)
        self.d = sum(len(own) for own in columns)
        self.is_free = [family.name not in held for family in families]
        self.prior_parts = [f.prior_part for f, free in self._each(self.is_free) if free]
        self.row_cycles = sum(family.row_cycles for family in families)
        self.batch_cycles = 64 * self.row_cycles + sum(family.step_cycles for family in families)
        self.rounding = sum(family.rounding for family in families)
        self.takes_newton_steps = any(family.takes_newton_steps for family in families)
        self.key = tuple(  # what the prepared form of a batch depends on
            (family.name, own.tobytes(), family.key)
            for family, own in zip(families, columns, strict=True)
        )

    @property
    def embedding_key(self) -> Hashable:
        return self.key, self.families[0].block.one_unit

    @property
    def width(self) -> int:
        """The columns up to the last that a family models."""
        return max(int(own.max(initial=0)) for own in self.columns) + 1

    def split(self, batch: Batch) -> list[Any]:
        """What each family reads."""
        X = batch.X
        is_whole = len(self.families) == 1 and self.d == batch.X.shape[1]
        return [
            family.read(X if is_whole else read_only(X.take(own, axis=1)), arrays_of(batch))
            for family, own in self._each(self.columns)
        ]

    def prepare(self, batch: Batch) -> list[Any]:
        return cached(batch, self.key, self._prepare)

    def _prepare(self, batch: Batch) -> list[Any]:
        masks = batch.per_row.get(CENSORED)
        found = []
        for family, X, own in self._each(self.split(batch), self.columns):
            if masks is not None and family.takes_censored:
                found.append(family.prepare_censored(X, masks[:, own] & ~np.isnan(batch.X[:, own])))
            else:
                found.append(family.prepare(X))
        return found

    def reordered(self, params: Components, order: Array) -> Components:
        return tuple(map_leaves(lambda leaf: leaf[order], params))

    def _each(self, *others: Sequence[Any]) -> Iterator[Any]:
        return zip(self.families, *others, strict=True)

    def pooled(self, k: int) -> Components:
        return tuple(family.pooled(k) for family in self.families)

    def add_log_density(self, params: Components, batch: Batch, joint: Array) -> None:
        for family, own, data in self._each(params, self.prepare(batch)):
            family.add_log_density(own, data, joint)

    def statistics(self, params: Components, batch: Batch, posterior: Array) -> tuple[Any, ...]:
        each = self._each(params, self.prepare(batch))
        return tuple([family.statistics(own, data, posterior) for family, own, data in each])

    def m_step(self, params: Components, stats: tuple[Any, ...]) -> Components:
        each = self._each(params, stats, self.is_free)
        return tuple(
            [family.m_step(own, sums) if free else own for family, own, sums, free in each]
        )

    def start_statistics(
        self, origin: Components, batch: Batch, posterior: Array, *, smooth: bool
    ) -> tuple[Any, ...]:
        """Statistics for a start; `smooth` keeps it off the zeros that EM cannot leave."""
        stats = []
        for family, own, data in self._each(origin, self.prepare(batch)):
            share = family.smoothing if smooth else 0.0
            blurred = (
                (1 - share) * posterior + share * posterior.mean(axis=0) if share else posterior
            )
            stats.append(family.start_statistics(own, data, blurred))
        return tuple(stats)

    def first_step(self, origin: Components, stats: tuple[Any, ...]) -> Components:
        return tuple(
            family.first_step(own, sums) for family, own, sums in self._each(origin, stats)
        )

    def recentre(
        self, stats: tuple[Any, ...], about: Components, params: Components
    ) -> tuple[Any, ...]:
        return tuple(family.recentre(*parts) for family, *parts in self._each(stats, about, params))

    def shorten(self, params: Components, proposal: Components, fraction: float) -> Components:
        each = self._each(params, proposal)
        return tuple(family.shorten(own, proposed, fraction) for family, own, proposed in each)

    def bound(self, params: Components, about: Components, stats: tuple[Any, ...]) -> float:
        return float(
            sum(family.bound(*parts) for family, *parts in self._each(params, about, stats))
        )

    def n_parameters(self, k: int) -> int:
        return sum(family.n_parameters(k) for family, free in self._each(self.is_free) if free)

    def to_coordinates(self, params: Components) -> list[Array]:
        each = self._each(params, self.is_free)
        return [family.to_coordinates(own) for family, own, free in each if free]

    def from_coordinates(self, vector: Array, like: Components) -> Components:
        params = []
        for family, own, free in self._each(like, self.is_free):
            size = 0 if not free else None if len(like) == 1 else family.to_coordinates(own).size
            params.append(family.from_coordinates(vector[:size], own) if free else own)
            vector = vector[size:]
        return tuple(params)

    def log_prior(self, params: Components) -> float:
        return sum(
            [
                family.log_prior(own)
                for family, own, free in self._each(params, self.is_free)
                if free
            ]
        )

    def objection(self, params: Components, rows: Array) -> str:
        each = self._each(params, self.is_free)
        return next(filter(None, (f.objection(own, rows) for f, own, free in each if free)), "")

    def adopt(self, params: Components) -> Components:
        return tuple(family.adopt(own) for family, own in self._each(params))

    def dropped_column_penalty(self, batch: Batch) -> Array | float:
        if not any(family.has_rules for family in self.families):
            return 0.0
        return np.asarray(
            sum(family.dropped_column_penalty(X) for family, X in self._each(self.split(batch)))
        )

    def has_collapsed(self, params: Components) -> bool:
        each = self._each(params, self.is_free)
        return any([free and family.has_collapsed(own) for family, own, free in each])  # noqa: C419

    def is_degenerate(self, params: Components, rows: Array) -> bool:
        each = self._each(params, self.is_free)
        return any(free and family.is_degenerate(own, rows) for family, own, free in each)

    def _join(self, blocks: Sequence[Array], like: Array | None = None) -> Array:
        """The families' columns in their places; any others as in `like`."""
        whole = (
            np.full((len(blocks[0]), self.width), np.nan)
            if like is None
            else like.astype(np.float64)
        )
        for own, block in zip(self.columns, blocks, strict=True):
            whole[:, own] = block
        return whole

    def means(self, params: Components) -> Array:
        return self._join([family.means(own) for family, own in self._each(params)])

    def deviations(self, params: Components) -> Array:
        return self._join([family.deviations(own) for family, own in self._each(params)])

    def sample(self, params: Components, like: Batch, z: Array, rng: np.random.Generator) -> Batch:
        """A row from each of the components `z`, where -1 is the background, missing what `like` is."""
        blocks = []
        per_row = dict[str, Array]()
        components = np.maximum(z, 0)
        for family, own, X in self._each(params, self.split(like)):
            blocks.append(family.sample_like(own, X, components, rng))
            per_row |= family.sample_per_row(own, X, components, rng)
            if (stray := z < 0).any():
                blocks[-1][stray] = family.sample_background(int(stray.sum()), rng)
        cells = np.where(np.isnan(like.X), np.nan, self._join(blocks, like.X))
        return with_arrays(with_cells(like, cells), **per_row)

    def impute(self, params: Components, batch: Batch, posterior: Array) -> Array:
        each = self._each(params, self.split(batch))
        blocks = [family.impute(own, X, posterior) for family, own, X in each]
        return np.where(np.isnan(batch.X), self._join(blocks, batch.X), batch.X)

    def draw_missing(
        self, params: Components, batch: Batch, z: Array, rng: np.random.Generator
    ) -> Array:
        each = self._each(params, self.split(batch))
        return self._join([family.draw_missing(own, X, z, rng) for family, own, X in each], batch.X)

    def item_chances(self, params: Components) -> dict[int, Array]:
        return {
            int(a): chances
            for family, own, columns in self._each(params, self.columns)
            if family.name == "categorical"
            for a, chances in zip(columns, family.export(own).probabilities.values(), strict=True)
        }

    def whole_counts(self, cells: Array) -> Array:
        """In place. A count that is filled in must be one that the model takes, whatever its mean."""
        for family, own in self._each(self.columns):
            if family.is_discrete:
                cells[:, own] = np.rint(cells[:, own])
        return cells

    def embed(self, batch: Batch) -> Any:
        blocks = [family.embed(X) for family, X in self._each(self.split(batch))]
        if any(scipy.sparse.issparse(block) for block in blocks):
            return scipy.sparse.hstack([scipy.sparse.csr_array(block) for block in blocks], "csr")
        return np.hstack(blocks)

    def background(self, batch: Batch) -> Array:
        def uniform(batch: Batch) -> Any:
            return sum(family.background(X) for family, X in self._each(self.split(batch)))

        return np.asarray(cached(batch, ("background", self.key), uniform))

    def export(self, params: Components) -> dict[str, Any]:
        return {str(family.name): family.export(own) for family, own in self._each(params)}

    def restore(self, distributions: Mapping[str, Any], like: Components) -> Components:
        """Kernels trust the shapes of parameters, so those are held to `like`'s."""
        params = tuple(family.restore(distributions[family.name]) for family in self.families)
        if [leaf.shape for leaf in leaves(params)] != [leaf.shape for leaf in leaves(like)]:
            raise ValueError("the fitted parameters do not have the model's shape; fit again")
        return params
