"""`BlockFamily`: the protocol for the distribution that components emit in a block of columns."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Any, Generic, TypeVar, cast

import numpy as np

from latentia.data.batch import Batch
from latentia.data.schema import Column
from latentia.data.types import Array
from latentia.engine.coordinates import slopes_along
from latentia.families.attributes import Attribute
from latentia.families.prior import NO_PRIOR, Prior
from latentia.families.profile import Profile
from latentia.families.redundancy import Redundancy

P = TypeVar("P")

TINY = 1e-300  # stands in for 0 under a logarithm, so that no row is impossible in every component
# A component is degenerate if it has under FEW_ROWS rows for each dimension, and in some direction
# under the share THIN of the table's variance.
FEW_ROWS, THIN_VARIANCE = 5, 1e-4
_ROUNDING_DEVIATION = 0.3  # in steps; a value spread evenly over its step has 0.29
_MAX_LOG_STEP = 1.5  # the longest Newton step in a parameter's logarithm


@dataclass(frozen=True)
class Block:
    """The columns that one family models, and the user's options for them."""

    columns: tuple[Column, ...]
    profile: Profile
    redundancy: Redundancy
    covariance_type: str = "VVV"
    one_unit: bool = False  # whether the covariance structure applies to the unstandardized columns
    reg_covar: float = 0.0
    fixed: frozenset[str] = frozenset()
    prior: Prior = NO_PRIOR
    k: int = 1  # the number of components, among which the prior is shared


class BlockFamily(ABC, Generic[P]):
    """One kind of distribution over a block of columns, for all k components at once.

    X is (n, d) with NaN for a missing cell, and `data` is `prepare(X)`. Tables of log densities and
    posteriors are (k, n); posteriors carry the rows' weights. Parameters are a named tuple whose
    arrays all have the component first. `rows` is the number of rows in each component.
    """

    name: str
    distribution: Any  # the named tuple that users see
    attributes: Mapping[str, Attribute]  # the declaration of each field of `distribution`
    support: str = "a number"  # what a cell must be; completes the message "... is not "
    is_correlated: bool = False  # if so, it has no density on redundant columns
    is_discrete: bool = False
    is_relative: bool = False  # if so, only a row's direction counts
    takes_sparse: bool = False
    takes_censored: bool = False
    takes_newton_steps: bool = False  # if so, the M-step may overshoot and need `shorten`
    has_score: bool = False  # whether `score` is in closed form
    prior_part = ""  # the field of `Prior` that applies to the family, if any
    smoothing: float = 0.0  # keeps a start off zeros; see `smoothing_shares`

    def __init__(self, block: Block) -> None:
        self.block = block
        self.profile = block.profile
        self.d = len(block.columns)
        self.row_cycles = 2.0 * self.d  # estimated CPU cycles for each row and component
        self.step_cycles = 0.0  # extra cycles for each component and batch
        self.has_dropped_columns = bool(block.redundancy.dropped.size)
        self.key: Hashable = block.redundancy.kept.tobytes()  # all that `prepare` depends on
        self.rounding = 0.0  # the error in a row's log density that cancellation may cause

    @staticmethod
    def outside(cells: Array) -> Array | None:
        """Which cells are outside the support, or None if no number is."""
        return None

    def read(self, cells: Any, batch: Batch) -> Any:
        """Return the X that the other methods take: its cells, and whatever else of the batch."""
        return cells

    @abstractmethod
    def prepare(self, X: Any) -> Any:
        """Convert a batch to the form that the passes read. This is done once for each batch."""

    def prepare_censored(self, X: Any, censored: Array) -> Any:
        """Prepare a batch in which the cells marked `censored` are only lower bounds."""
        raise ValueError(f"the {self.name} family cannot take censored cells")

    def enable_gradient(self) -> None:
        """Make `statistics` gather all that `bound` needs from now on."""
        return

    @abstractmethod
    def pooled(self, k: int) -> P:
        """Return k equal components that roughly fit the whole table."""

    @abstractmethod
    def add_log_density(self, params: P, data: Any, joint: Array) -> None:
        """Add each row's log density under each component to `joint`, in place."""

    @abstractmethod
    def statistics(self, params: P, data: Any, posterior: Array) -> Any:
        """Return the sums over the rows that `m_step` needs. Those of two batches add."""

    @abstractmethod
    def m_step(self, params: P, stats: Any) -> P: ...

    @abstractmethod
    def n_parameters(self, k: int) -> int: ...

    @abstractmethod
    def bound(self, params: P, about: P, stats: Any) -> float:
        """Return the expected log density, up to a constant, from statistics taken at `about`.

        Standard errors need its gradient at `about` to be exact. Its curvature only sets their step
        sizes.
        """

    @abstractmethod
    def sample(self, params: P, z: Array, rng: np.random.Generator) -> Array:
        """Draw one row from each of the components `z`."""

    @abstractmethod
    def means(self, params: P) -> Array:
        """Return a typical value of each column in each component, (k, d)."""

    def start_statistics(self, params: P, data: Any, posterior: Array) -> Any:
        """Return the statistics that `first_step` takes."""
        return self.statistics(params, data, posterior)

    def smoothing_shares(self, X: Any) -> Array | float:
        """Return the share of each row that a start spreads over all components."""
        return self.smoothing

    def deviations(self, params: P) -> Array:
        """Return the (k, d) standard deviations, or NaN where they mean nothing."""
        return np.full(self.means(params).shape, np.nan)

    def first_step(self, params: P, stats: Any) -> P:
        """Take the M-step of a start, where `params` are only the origin of the statistics."""
        return self.m_step(params, stats)

    def recentre(self, stats: Any, about: P, params: P) -> Any:
        """Convert statistics taken at `about` to statistics at `params`. Plain sums do not change."""
        return stats

    def sample_like(self, params: P, X: Any, z: Array, rng: np.random.Generator) -> Array:
        """Draw rows as `sample` does, but keep what the family conditions on in the rows of X."""
        return self.sample(params, z, rng)

    def sample_per_row(
        self, params: P, X: Any, z: Array, rng: np.random.Generator
    ) -> dict[str, Array]:
        """Draw new values of the per-row arrays that the family models, such as a target."""
        return {}

    def to_coordinates(self, params: P) -> Array:
        """Flatten the parameters to an unconstrained, scale-free vector.

        The default takes logarithms, which suits parameters that are all positive.
        """
        return np.log(np.concatenate(params, axis=None) + TINY)  # type: ignore[call-overload,no-any-return]

    def from_coordinates(self, vector: Array, like: P) -> P:
        """Invert `to_coordinates`. `like` gives the shapes, and any parameters that are fixed."""
        parts: Any = like
        return cast(P, type(parts)(*np.exp(vector).reshape(len(parts), *parts[0].shape)))

    def score(self, params: P, stats: Any) -> Array:
        """Return the gradient of the bound plus the log prior at `params`, in their coordinates.

        The default takes finite differences. In closed form, it makes standard errors cost only two
        passes for each parameter.
        """

        def bound(moved: P) -> float:
            return self.bound(moved, params, stats) + self.log_prior(moved)

        return slopes_along(self, params, bound, np.arange(self.to_coordinates(params).size))

    def shorten(self, params: P, proposal: P, fraction: float) -> P:
        """Return the proposal with its Newton step from `params` cut to `fraction`."""
        return proposal

    def log_prior(self, params: P) -> float:
        """Return the log prior, up to a constant. The M-step raises its sum with the bound."""
        return 0.0

    def why_prior_is_needed(self, params: P, rows: Array) -> str:
        """Return why components with this many rows need the prior on spreads, or "" if they don't."""
        return ""

    def adopt_parameters(self, params: P) -> P:
        """Rebuild parameters that this family fitted under another prior, for the present prior."""
        return params

    def dropped_column_penalty(self, X: Any) -> Array | float:
        """Return the log density that each row loses if its dropped columns break their relation.

        A dropped column was constant, or followed from other columns, in every training row.
        """
        return 0.0

    def has_collapsed(self, params: P) -> bool:
        """Whether a component sits on repeated values, where the likelihood has no bound."""
        return False

    def is_degenerate(self, params: P, rows: Array) -> bool:
        """Whether a component has collapsed, or is so narrow on so few rows that it fits chance."""
        return self.has_collapsed(params)

    def rests_on_rounded_value(self, params: P, rows: Array) -> bool:
        """Whether one of several components is, in some column, no wider than the values' rounding."""
        if len(rows) == 1 or self.is_relative:
            return False
        is_narrow = self.deviations(params) < _ROUNDING_DEVIATION * self.profile.resolution
        return bool(is_narrow.any())

    def impute(self, params: P, X: Array, posterior: Array) -> Array:
        """Return (n, d) values for the missing cells of X. Values at its other cells are not used."""
        return np.asarray(posterior.T @ self.means(params))

    def draw_missing(self, params: P, X: Array, z: Array, rng: np.random.Generator) -> Array:
        """Draw (n, d) values for the missing cells of X, whose rows are in the components `z`.

        The default suits independent columns.
        """
        return self.sample_like(params, X, z, rng)

    def embed(self, X: Any) -> Any:
        """Map rows to points, dense or sparse, that are close when one component could emit both."""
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
        """Convert the parameters to the distribution that users see."""
        return params

    def restore(self, distribution: Any) -> P:
        """Invert `export`. Raises `ValueError` for values outside the family."""
        parts = [np.array(part, np.float64) for part in distribution]
        if not all((part >= 0).all() and np.isfinite(part).all() for part in parts):
            raise ValueError(
                f"the parameters of the {self.name} family must be finite and positive"
            )
        return cast(P, type(distribution)(*parts))

    def conform(self, params: P) -> P:
        """Return the nearest parameters that obey the family's constraints, for a user's start."""
        return params


def ratio(numerator: Array, denominator: Array, otherwise: Array) -> Array:
    """Return the quotient, or `otherwise` for a component that has seen nothing of a column."""
    return np.divide(numerator, denominator, out=otherwise.copy(), where=denominator > 1e-200)


def root_score(counts: Array, totals: Array, probabilities: Array) -> Array:
    """The gradient of counts times log probabilities, in square roots that are then normalized."""
    roots = np.sqrt(probabilities)
    return np.asarray(2 * (counts / (roots + TINY) * (roots > 0) - totals * roots))


def with_pseudo_counts(counts: Array, pseudo_counts: Array | float, probabilities: Array) -> Array:
    """Add a prior's pseudo-counts to the counts.

    Under a prior only the user can make a probability 0, so such a probability stays 0.
    """
    return (
        np.where(probabilities > 0, counts + pseudo_counts, 0.0)
        if np.any(pseudo_counts)
        else counts
    )


def log_chances(probabilities: Array) -> Array:
    """Return log probabilities for a Dirichlet prior's density, to which a 0 adds nothing."""
    return np.log(np.where(probabilities > 0, probabilities, 1.0))


def log_ratio(new: Array, old: Array) -> Array:
    """Return log(new / old), at full precision where the two are close, and finite at zero."""
    is_close = np.abs(new - old) < old / 2
    change = np.divide(new - old, old, out=np.zeros(old.shape), where=is_close)
    return np.where(is_close, np.log1p(change), np.log(new + TINY) - np.log(old + TINY))


def newton_step(gradient: Array, curvature: Array) -> Array:
    """Return an uphill Newton step in a parameter's logarithm, no longer than `_MAX_LOG_STEP`."""
    step = gradient / np.maximum(-curvature, np.abs(gradient) / _MAX_LOG_STEP + TINY)
    return np.clip(step, -_MAX_LOG_STEP, _MAX_LOG_STEP)
