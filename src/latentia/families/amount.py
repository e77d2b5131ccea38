"""Amounts, such as money and durations: Gaussian in logarithms, with a chance of zero where zeros heap.

A table's Gaussian columns join the block of its amounts, so that they can be correlated. The block is
modelled by up to three ordinary families, on columns that `LogScale` computes.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from latentia.data.batch import Batch, cached, read_only
from latentia.data.schema import Column
from latentia.data.types import Array
from latentia.engine.trees import leaves
from latentia.families.attributes import BY_COLUMN, COVARIANCES, MEANS, Attribute, Range
from latentia.families.base import Block
from latentia.families.categorical import Categorical, CategoricalDistribution
from latentia.families.emissions import Components, Emissions, FamilyColumns
from latentia.families.gaussian import Gaussian, GaussianDistribution
from latentia.families.log_scale import LogScale
from latentia.families.profile import Profile
from latentia.families.redundancy import Redundancy
from latentia.families.sparse_gaussian import SparseGaussian


class AmountDistribution(NamedTuple):
    means: Array  # (k, d), of the logarithms of the amounts and of any Gaussian columns as they are
    covariances: Array  # (k, d, d), likewise
    zero_chances: Array  # (k, d); 0 for a column whose zeros do not heap
    columns: tuple[str, ...] = ()  # what each of the d is, such as "log(spend)" or "age"
    shifts: tuple[float, ...] = ()  # added to each amount before its logarithm


class Amount(Gaussian):
    """The columns that share a covariance matrix. It declares the attributes of the whole block."""

    name = "amount"
    attributes = {
        "means": MEANS,
        "covariances": COVARIANCES,
        "zero_chances": Attribute("chance of zero", Range.CHANCE, BY_COLUMN, joiner="in"),
    }
    distribution: Any = AmountDistribution
    support = "0 or more"
    takes_censored = False

    def __init__(self, block: Block) -> None:
        super().__init__(block)
        self.takes_censored = True  # only the block's Gaussian columns can have such cells

    @staticmethod
    def outside(cells: Array) -> Array:
        return cells < 0


class _Zeros(Categorical):
    """Whether each amount with a heap is zero."""

    name = "zero amount"


class AmountEmissions(Emissions):
    """Emissions with a block of amounts.

    The families read a recoded table. It has the logarithms in place of the amounts, and after the
    table's own columns, one for each heap that says whether the cell is zero.
    """

    def __init__(
        self,
        block: Block,
        positions: Array,
        scale: LogScale,
        n_columns: int,
        others: Sequence[FamilyColumns],
        held: Collection[str],
    ) -> None:
        """`block` is that of the amounts, at `positions` among the table's `n_columns`."""
        self.block, self.positions, self.scale = block, positions, scale
        self._modelled = positions[scale.modelled]
        self._heaps = n_columns + np.arange(scale.is_heaped.sum())
        self._n_columns = n_columns
        is_joined = scale.is_correlated
        self._joined, self._rest = np.flatnonzero(is_joined), np.flatnonzero(~is_joined)

        def part(chosen: Array) -> Block:
            return replace(
                block,
                columns=tuple(block.columns[a] for a in scale.modelled[chosen]),
                profile=scale.profile.of(scale.products.kept[chosen]),
                redundancy=Redundancy.none(len(chosen)),
            )

        parts: list[FamilyColumns] = [(Amount(part(self._joined)), self._modelled[self._joined])]
        if self._rest.size:
            parts.append((SparseGaussian(part(self._rest)), self._modelled[self._rest]))
        if h := len(self._heaps):
            zeros = replace(
                block,
                columns=tuple(Column(str(a), (False, True)) for a in range(h)),
                profile=Profile.implied(np.zeros(h), np.zeros(h))._replace(high=np.ones(h)),
                redundancy=Redundancy.none(h),
            )
            parts.append((_Zeros(zeros), self._heaps))
        self._n_parts = len(parts)
        held = [*held, *(family.name for family, _ in parts if Amount.name in held)]
        families, columns = zip(*parts, *others, strict=True)
        super().__init__(families, columns, held)
        self.key += (tuple(leaf.tobytes() for leaf in leaves(scale[:-1])),)
        for family, _ in parts[1:]:
            del self.distribution_types[family.name]

    def _recoded(self, batch: Batch) -> tuple[Array, Array]:
        """The recoded table, and each row's log Jacobian."""

        def recode(batch: Batch) -> tuple[Array, Array]:
            values, are_zero, log_jacobian = self.scale.encode(batch.X[:, self.positions])
            if values.shape == batch.X.shape and not are_zero.size:
                return read_only(values), log_jacobian
            table = np.hstack([batch.X, are_zero])
            table[:, self._modelled] = values
            return read_only(table), log_jacobian

        return cached(batch, ("recoded", self.key[-1]), recode)

    def cells(self, batch: Batch) -> Array:
        return self._recoded(batch)[0]

    def log_jacobian(self, batch: Batch) -> Array:
        return self._recoded(batch)[1]

    def _join(self, blocks: Sequence[Array], template: Array | None = None) -> Array:
        recoded = self._recoded_from(blocks)
        whole = recoded[:, : self._n_columns]
        whole[:, self.positions] = self.scale.decode(
            recoded[:, self._modelled], recoded[:, self._heaps]
        )
        return whole if template is None else np.where(np.isnan(whole), template, whole)

    def _recoded_from(self, blocks: Sequence[Array]) -> Array:
        recoded = np.full((len(blocks[0]), self._n_columns + len(self._heaps)), np.nan)
        for indices, block in zip(self.columns, blocks, strict=True):
            recoded[:, indices] = block
        return recoded

    def impute(self, params: Components, batch: Batch, posterior: Array) -> Array:
        return self._with_true_totals(super().impute(params, batch, posterior), batch)

    def draw_missing(
        self, params: Components, batch: Batch, z: Array, rng: np.random.Generator
    ) -> Array:
        return self._with_true_totals(super().draw_missing(params, batch, z, rng), batch)

    def _with_true_totals(self, filled: Array, batch: Batch) -> Array:
        """Make each total agree with a negative part, which the model itself takes for missing."""
        sums = self.scale.sums
        if not sums.dropped.size:
            return filled
        rows = np.flatnonzero(
            self.scale.is_outside(batch.X[:, self.positions[sums.kept]]).any(axis=1)
        )
        block = np.ix_(rows, self.positions)
        given = batch.X[block]
        parts = np.where(np.isnan(given), filled[block], given)[:, sums.kept]
        filled[block] = np.where(np.isnan(given), sums.widen(parts), given)
        return filled

    @property
    def width(self) -> int:
        return self._n_columns

    def _moments(self, params: Components) -> tuple[Array, Array]:
        """The (k, columns) means and variances in the table's units.

        Where a column is not modelled, the mean is that of the means and the variance is NaN.
        """
        pairs = list(self._by_family(params))
        means = self._recoded_from([family.means(part) for family, part in pairs])
        variances = self._recoded_from([family.deviations(part) for family, part in pairs]) ** 2
        kept = self.scale.products.kept
        is_log = self.scale.is_log[kept]
        amounts = self._modelled[is_log]
        chances = 1 - self._zero_chances(params)[:, is_log]
        sizes = np.exp(means[:, amounts] + variances[:, amounts] / 2)
        variances[:, amounts] = chances * sizes**2 * (np.exp(variances[:, amounts]) - chances)
        means[:, amounts] = chances * sizes - self.scale.shifts[kept][is_log]
        return means[:, : self.width], variances[:, : self.width]

    def means(self, params: Components) -> Array:
        return self._moments(params)[0]

    def deviations(self, params: Components) -> Array:
        return np.sqrt(self._moments(params)[1])

    def _zero_chances(self, params: Components) -> Array:
        chances = np.zeros((len(params[0].means), len(self._modelled)))
        if len(self._heaps):
            chances[:, self.scale.is_heaped] = params[self._n_parts - 1].probabilities[:, 1::2]
        return chances

    def dropped_column_penalty(self, batch: Batch) -> Array | float:
        penalty = super().dropped_column_penalty(batch)
        if len(self._modelled) == len(self.positions):
            return penalty
        cells = batch.X[:, self.positions]
        return penalty + self.scale.dropped_column_penalty(cells, self.block.profile)

    def _places(self, n_axes: int) -> tuple[Any, Any]:
        """Where the correlated block and the other variances are in k matrices, or in their diagonals."""
        if n_axes == 2:
            return np.s_[:, self._joined], np.s_[:, self._rest]
        return np.s_[:, self._joined[:, None], self._joined], np.s_[:, self._rest, self._rest]

    def export(self, params: Components) -> dict[str, Any]:
        """Return each family's distribution, with one for the whole block of amounts."""
        distributions = super().export(params)
        means, covariances = distributions[Amount.name]
        distributions.pop(_Zeros.name, None)
        chances = self._zero_chances(params)
        if self._rest.size:
            rest = distributions.pop(SparseGaussian.name)
            means = np.hstack([means, rest.means])[:, np.argsort([*self._joined, *self._rest])]
            whole = np.zeros((*means.shape, means.shape[1])[: covariances.ndim])
            joined, apart = self._places(covariances.ndim)
            whole[joined], whole[apart] = covariances, rest.variances
            covariances = whole
        given = self.scale.given_fields([column.name for column in self.block.columns])
        return distributions | {
            Amount.name: AmountDistribution(means, covariances, chances, **given)
        }

    def by_family(self, distributions: Mapping[str, Any]) -> Mapping[str, Any]:
        if Amount.name not in distributions:
            return distributions
        means, covariances, chances = map(np.asarray, distributions[Amount.name][:3])
        heaps = enumerate(chances.T[self.scale.is_heaped])
        zeros = {str(a): np.column_stack([1 - chance, chance]) for a, chance in heaps}
        parts: dict[str, Any] = {_Zeros.name: CategoricalDistribution(zeros, {})}
        if self._rest.size:
            joined, apart = self._places(covariances.ndim)
            parts[SparseGaussian.name] = means[:, self._rest], covariances[apart]
            covariances = covariances[joined]
        parts[Amount.name] = GaussianDistribution(means[:, self._joined], covariances)
        return {**distributions, **parts}
