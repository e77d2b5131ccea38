"""Protocols for what only some models can do. Callers test for a protocol, never for a class."""

from abc import abstractmethod
from collections.abc import Callable
from typing import Protocol, Self, TypeVar, cast

import numpy as np

from latentia.data.batch import Batch
from latentia.data.types import Array, Params, Stats
from latentia.engine.abilities import HasCoordinates, Start, has
from latentia.engine.model import Model
from latentia.families.prior import Prior

T = TypeVar("T")


class Fittable(Model[Params, Stats], Protocol):
    """The model can be fitted, count its parameters and score rows. Every definition builds one."""

    n_parameters: int

    @abstractmethod
    def row_scores(self, params: Params, batch: Batch) -> Array:
        """Each row's term in the objective. A sequence's terms add up to its log-likelihood."""


class HasGroups(Protocol):
    """The model can assign each row to a group, and renumber its groups."""

    @abstractmethod
    def assign(self, params: Params, batch: Batch) -> Array:
        """Each row's group; -1 is the background of outliers."""

    @abstractmethod
    def masses(self, stats: Stats) -> Array:
        """The total weight that an E-step gave to each group."""

    @abstractmethod
    def ranking(self, params: Params, shares: Array) -> Array:
        """The values by which the groups are numbered, largest first."""

    @abstractmethod
    def reordered(self, params: Params, order: Array) -> Params:
        """The parameters with the groups permuted, so that group `order[j]` becomes group j."""


class Reflects(Protocol):
    """The model has continuous hidden variables, whose signs are arbitrary."""

    @abstractmethod
    def reflected(self, params: Params, j: int) -> Params:
        """The parameters of the same distribution, with the sign of hidden variable j changed."""


class HasKnownClasses(Protocol):
    """The model can check that the component of each known class still fits that class's rows."""

    known: Batch | None  # a few rows of each known class

    @abstractmethod
    def lost_classes(self, params: Params) -> list[int]:
        """The known classes whose components have drifted away to fit other rows."""


class Precompiles(Protocol):
    """The model can compile its kernels ahead of a fit."""

    @abstractmethod
    def precompile(self, sample: Batch) -> None:
        """Call the kernels of the passes, with any parameters, so that they are compiled."""


class HasPriorParts(Protocol):
    """The model can say which parts of the prior apply to it."""

    prior: Prior  # the layout's prior, with 0 for the parts that do not apply


class RestoresColumns(Protocol):
    """The model can take back a column that was dropped as constant or collinear."""

    @abstractmethod
    def dropped_column_penalty(self, batch: Batch) -> Array | float:
        """Each row's penalty for breaking the constant or linear relation of a dropped column."""

    @abstractmethod
    def with_restored_columns(self, other: Self, params: Params, rows: Batch) -> Params:
        """This model's parameters for the groups of `other`, which dropped some of its columns."""


class HasPosterior(Protocol):
    """The model can give each row's probability of belonging to each group."""

    @abstractmethod
    def posterior(self, params: Params, batch: Batch) -> tuple[Array, Array]:
        """The (k, n) probabilities of the groups, and each row's log-likelihood."""


class HasDistances(Protocol):
    """The model can measure each row's distance to each group's centre."""

    @abstractmethod
    def squared_distances(self, params: Params, batch: Batch) -> Array:
        """The (n, k) squared distances from the rows to the groups' centres."""


class Transforms(Protocol):
    """The model can map rows to new coordinates, such as factor scores."""

    @abstractmethod
    def transform(self, params: Params, batch: Batch) -> Array:
        """The (n, k) new coordinates of the rows."""


class Imputes(Protocol):
    """The model can fill in missing cells."""

    @abstractmethod
    def impute(self, params: Params, batch: Batch) -> Array:
        """An (n, d) matrix of values for the missing cells. Its other entries are not used."""


class DrawsMissing(Protocol):
    """The model can draw missing cells at random, for multiple imputation."""

    @abstractmethod
    def draw_missing(self, params: Params, batch: Batch, rng: np.random.Generator) -> Array:
        """An (n, d) matrix whose entries for the missing cells are drawn given the observed cells."""


class DrawsComponents(Protocol):
    """The model can draw each row's component, given the rows."""

    @abstractmethod
    def draw_from_posterior(
        self, params: Params, batch: Batch, rng: np.random.Generator
    ) -> Array: ...


class HasItems(Protocol):
    """The model can describe its categorical columns as independent given one of m hidden values."""

    @abstractmethod
    def item_chances(self, params: Params) -> dict[int, Array]:
        """Each item's (m, levels) response probabilities, keyed by the column's position."""

    @abstractmethod
    def item_posterior(self, params: Params, batch: Batch) -> Array:
        """The (m, n) posterior probabilities of the hidden values."""


class PredictsTarget(Protocol):
    """The model can predict a target from predictors, as a regression does."""

    @abstractmethod
    def target_means(self, params: Params, batch: Batch) -> Array:
        """The (n, k) expected target of each row in each group."""

    @abstractmethod
    def predict_target(self, params: Params, batch: Batch) -> Array: ...

    @abstractmethod
    def plain_target(self, batch: Batch) -> Array:
        """Each row's target, as if for one trial and with no offset."""


class Filters(Protocol):
    """The model can estimate each row's hidden state from that row and the earlier ones."""

    @abstractmethod
    def filter(self, params: Params, batch: Batch) -> Array:
        """The belief (filtered distribution) about the state at each row, given no later row."""

    @abstractmethod
    def check_beliefs(self, beliefs: Array) -> None:
        """Raise unless each row of `beliefs` could have come from `filter`."""


class HasSignal(Protocol):
    """The model can separate the signal in a series from the observation noise."""

    @abstractmethod
    def signal(self, params: Params, batch: Batch) -> tuple[Array, Array]:
        """The (n, d) cells without their noise, given all the rows, and their standard deviations."""


class Decomposes(Protocol):
    """The model can split one series into parts that add up to it, such as a trend and a season."""

    @abstractmethod
    def parts(self, params: Params, batch: Batch) -> dict[str, Array]:
        """Each part's value at each row, by name."""


class HasItemCurves(Protocol):
    """The model can give the expected answer to each item as a function of the trait."""

    @abstractmethod
    def item_curves(self, params: Params, traits: Array) -> Array:
        """The (items, traits) expected answers, from 0 for the lowest level to 1 for the highest."""


class Forecasts(Protocol):
    """The model can predict the states and rows that follow the end of a sequence."""

    @abstractmethod
    def forecast(
        self, params: Params, batch: Batch, future: Array, levels: Array
    ) -> tuple[Array, Array]:
        """Forecast the rows at the positions `future`, which have nothing seen, from those before.

        Returns their beliefs, and a (3, rows, d) array: the expected cells or targets, and then their
        quantiles at the two `levels`.
        """


class Simulates(Protocol):
    """The model can draw new rows at random."""

    @abstractmethod
    def draw_components(self, params: Params, like: Batch, rng: np.random.Generator) -> Array:
        """Draw the hidden variable for each row of the template batch `like`."""

    @abstractmethod
    def emit(self, params: Params, like: Batch, z: Array, rng: np.random.Generator) -> Batch:
        """Draw rows given the hidden variables `z`, with the missing cells and predictors of `like`."""


class HasPseudoStatistics(Protocol):
    """The model can reconstruct sufficient statistics from its parameters, to start online EM."""

    @abstractmethod
    def pseudo_statistics(self, params: Params, shares: Array) -> Stats:
        """Statistics of total weight 1 for which these parameters are optimal."""


class AcceptsWarmStarts(HasPosterior, Protocol):
    """The model can start from the solution of another model in a selection."""

    @abstractmethod
    def warm_starts(self, sample: Batch, q: Array, count: int) -> list[Start]:
        """Build starts from `q`, the posterior of another model, of any size, on the same sample."""


class Continues(Protocol):
    """The model can start from the groups of an earlier model of its kind, and keep their numbers."""

    @abstractmethod
    def continued(self, earlier: Self, params: Params, earlier_rows: Batch, rows: Batch) -> Params:
        """A start for `rows`. `earlier_rows` are the same rows, as the earlier model codes them."""


class HasOwnScale(Protocol):
    """The model can describe some columns on another scale than the table's, such as their logarithms."""

    @abstractmethod
    def log_jacobian(self, batch: Batch) -> Array | None:
        """What turns each row's log density on that scale into one in the table's units, if anything."""


class HasBound(HasCoordinates, Protocol):
    """The model can evaluate its evidence lower bound (ELBO), which standard errors need."""

    @abstractmethod
    def bound(self, params: Params, about: Params, stats: Stats) -> float:
        """The ELBO of the E-step at `about`, up to a constant. Its gradient there is the score."""


class HasOptionalGradient(Protocol):
    """The model can collect, on request, the extra statistics that its gradient needs."""

    @abstractmethod
    def enable_gradient(self) -> None:
        """From now on, let the statistics hold all that `bound` needs, at some cost."""


def require(model: object, ability: Callable[..., T]) -> T:
    """Return the model, typed as having the ability, or raise if it lacks it."""
    if not has(model, ability):
        raise ValueError(f"this model lacks the methods of {cast(type, ability).__name__}")
    return model
