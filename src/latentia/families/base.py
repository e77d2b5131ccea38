"""The protocol of a family: what one component emits in some of the columns."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Any, Generic, TypeVar, cast

import numpy as np

from latentia.data.schema import Column
from latentia.data.types import Array
from latentia.families.attributes import Attribute
from latentia.families.prior import NO_PRIOR, Prior
from latentia.families.profile import Profile
from latentia.families.redundancy import Redundancy

P = TypeVar("P")

TINY = 1e-300  # stands in for 0 under a logarithm, so that no row is impossible in every component
FEW_ROWS, THIN = 5, 1e-4  # rows for each dimension, and share of the variance: see `is_degenerate`


@dataclass(frozen=True)
class Block:
    """The columns that one family models, and the user's options for them."""

    columns: tuple[Column, ...]
    profile: Profile
    redundancy: Redundancy
    covariance_type: str = "VVV"
    one_unit: bool = False  # whether the structure holds in the data's own units
    reg_covar: float = 0.0
    fixed: frozenset[str] = frozenset()
    prior: Prior = NO_PRIOR
    k: int = 1  # components, among which the prior is shared


class BlockFamily(ABC, Generic[P]):
    """X is (n, d) with NaN for a missing cell, and `data` is `prepare(X)`.

    Tables of log densities and posteriors are (k, n); posteriors carry the rows' weights.
    Parameters are a named tuple whose arrays all have the component first.
    """

    name: str
    distribution: Any  # the named tuple that users see
    attributes: Mapping[str, Attribute]  # its fields
    support: str = "a number"  # completes "... is not "
    is_correlated: bool = False  # so it has no density on redundant columns
    is_discrete: bool = False
    is_relative: bool = False  # so only a row's direction counts
    takes_sparse: bool = False
    takes_censored: bool = False
    takes_newton_steps: bool = False  # so `shorten` may be needed
    prior_part = ""  # the field of `Prior` that it heeds
    smoothing: float = 0.0  # share of each row that a start spreads over all components

    def __init__(self, block: Block) -> None:
        self.block = block
        self.profile = block.profile
        self.d = len(block.columns)
        self.row_cycles = 2.0 * self.d  # for each component
        self.step_cycles = 0.0  # for each component and batch, if that is more than usual
        self.has_rules = bool(block.redundancy.dropped.size)  # that left a column out
        self.key: Hashable = block.redundancy.kept.tobytes()  # all that `prepare` depends on
        self.rounding = 0.0  # nats a row that cancellation in the density may cost

    @staticmethod
    def outside(cells: Array) -> Array | None:
        """Which cells are outside the support, or None if no number is."""
        return None

    def read(self, cells: Any, per_row: Mapping[str, Array]) -> Any:
        """The X of the other methods: the family's columns, with any of the batch's other arrays
        that it needs."""
        return cells

    @abstractmethod
    def prepare(self, X: Any) -> Any:
        """The form of a batch that the passes read. It is computed once."""

    def prepare_censored(self, X: Any, censored: Array) -> Any:
        """The same, where the cells marked are only lower bounds."""
        raise ValueError(f"the {self.name} family cannot take censored cells")

    def enable_gradient(self) -> None:
        """From now on, `bound` will be asked for."""
        return

    @abstractmethod
    def pooled(self, k: int) -> P:
        """k equal components that roughly fit the whole table."""

    @abstractmethod
    def add_log_density(self, params: P, data: Any, joint: Array) -> None: ...

    @abstractmethod
    def statistics(self, params: P, data: Any, posterior: Array) -> Any: ...

    @abstractmethod
    def m_step(self, params: P, stats: Any) -> P: ...

    @abstractmethod
    def n_parameters(self, k: int) -> int: ...

    @abstractmethod
    def bound(self, params: P, about: P, stats: Any) -> float:
        """The expected log density, but for a constant, from the statistics taken at `about`.

        Standard errors need its slope at `about` to be exact. Its curvature only sets their steps.
        """

    @abstractmethod
    def sample(self, params: P, z: Array, rng: np.random.Generator) -> Array:
        """One row from each of the components `z`."""

    @abstractmethod
    def means(self, params: P) -> Array:
        """(k, d) typical values of the columns."""

    def start_statistics(self, params: P, data: Any, posterior: Array) -> Any:
        """The statistics that `first_step` takes."""
        return self.statistics(params, data, posterior)

    def deviations(self, params: P) -> Array:
        """(k, d) standard deviations, or NaN where they mean nothing."""
        return np.full(self.means(params).shape, np.nan)

    def first_step(self, params: P, stats: Any) -> P:
        """The M-step of a start, where `params` are only the origin of the statistics."""
        return self.m_step(params, stats)

    def recentre(self, stats: Any, about: P, params: P) -> Any:
        """Statistics that were taken at `about`, as if taken at `params`. Plain sums are the same."""
        return stats

    def sample_like(self, params: P, X: Any, z: Array, rng: np.random.Generator) -> Array:
        """The same as `sample`, keeping whatever the family takes as given in the rows of X."""
        return self.sample(params, z, rng)

    def sample_per_row(
        self, params: P, X: Any, z: Array, rng: np.random.Generator
    ) -> dict[str, Array]:
        """New values of the per-row arrays that the family models."""
        return {}

    def to_coordinates(self, params: P) -> Array:
        """Unconstrained and unit-free. The default suits parameters that are all positive."""
        return np.log(np.concatenate(params, axis=None) + TINY)  # type: ignore[call-overload,no-any-return]

    def from_coordinates(self, vector: Array, like: P) -> P:
        parts: Any = like
        return cast(P, type(parts)(*np.exp(vector).reshape(len(parts), *parts[0].shape)))

    def shorten(self, params: P, proposal: P, fraction: float) -> P:
        """The proposal with its Newton step cut to `fraction`."""
        return proposal

    def log_prior(self, params: P) -> float:
        """But for a constant. The M-step raises it together with the bound."""
        return 0.0

    def objection(self, params: P, rows: Array) -> str:
        """Why components with this many rows cannot do without the prior on spreads; or ""."""
        return ""

    def adopt(self, params: P) -> P:
        """The same parameters, from this family under another prior."""
        return params

    def dropped_column_penalty(self, X: Any) -> Array | float:
        """What each row's log density loses by breaking a rule that every training row obeyed."""
        return 0.0

    def has_collapsed(self, params: P) -> bool:
        """Whether a component sits on repeated values, where the likelihood has no bound."""
        return False

    def is_degenerate(self, params: P, rows: Array) -> bool:
        """Whether a component has collapsed, or is THIN on FEW_ROWS: a fit of chance alone."""
        return self.has_collapsed(params)

    def impute(self, params: P, X: Array, posterior: Array) -> Array:
        """(n, d) values for the missing cells of X; those for its other cells are not used."""
        return np.asarray(posterior.T @ self.means(params))

    def draw_missing(self, params: P, X: Array, z: Array, rng: np.random.Generator) -> Array:
        """The same as `impute`, but drawn, for rows of the components `z`. This suits independent columns."""
        return self.sample_like(params, X, z, rng)

    def embed(self, X: Any) -> Any:
        """Rows as points, dense or sparse, that are close when one component could emit both."""
        spread = np.where(self.profile.spread > 0, self.profile.spread, 1.0)
        return np.nan_to_num((X - self.profile.mean) / spread)

    def background(self, X: Any) -> Array:
        """Each row's log density under a uniform distribution over the columns' ranges."""
        ranges = self.profile.high - self.profile.low + self.is_discrete
        return np.asarray(~np.isnan(X) @ -np.log(np.where(ranges > 0, ranges, 1.0)))

    def sample_background(self, n: int, rng: np.random.Generator) -> Array:
        X = rng.uniform(self.profile.low, self.profile.high + self.is_discrete, (n, self.d))
        return np.floor(X) if self.is_discrete else X

    def export(self, params: P) -> Any:
        """The parameters as users see them."""
        return params

    def restore(self, distribution: Any) -> P:
        """The inverse of `export`. Raises `ValueError` for values outside the family."""
        parts = [np.array(part, np.float64) for part in distribution]
        if not all((part >= 0).all() and np.isfinite(part).all() for part in parts):
            raise ValueError(
                f"the parameters of the {self.name} family must be finite and positive"
            )
        return cast(P, type(distribution)(*parts))

    def conform(self, params: P) -> P:
        """The nearest parameters that obey the family's constraints, for a user's start."""
        return params


def ratio(top: Array, bottom: Array, otherwise: Array) -> Array:
    """top / bottom, and `otherwise` for a component that has seen nothing of a column."""
    return np.divide(top, bottom, out=otherwise.copy(), where=bottom > 1e-200)


def smoothed(counts: Array, extra: Array | float, chances: Array) -> Array:
    """With a prior's counts added. Under a prior only the user can make a chance 0, so it stays 0."""
    return np.where(chances > 0, counts + extra, 0.0) if np.any(extra) else counts


def log_chances(chances: Array) -> Array:
    """For such a prior's density, to which a chance of 0 adds nothing."""
    return np.log(np.where(chances > 0, chances, 1.0))


def log_ratio(new: Array, old: Array) -> Array:
    """log(new / old), with all its digits where the two are close, and finite at zero."""
    is_close = np.abs(new - old) < old / 2
    change = np.divide(new - old, old, out=np.zeros(old.shape), where=is_close)
    return np.where(is_close, np.log1p(change), np.log(new + TINY) - np.log(old + TINY))


def newton_step(gradient: Array, curvature: Array) -> Array:
    """A step uphill in a logarithm, of at most one e-fold and a half."""
    return np.clip(gradient / np.maximum(-curvature, np.abs(gradient) / 1.5 + TINY), -1.5, 1.5)
