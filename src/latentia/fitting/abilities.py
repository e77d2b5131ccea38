"""What only some models can do. Callers ask for the ability, and never for the class."""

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
    """The engine's model, as every definition builds it."""

    n_parameters: int

    def row_scores(self, params: Params, batch: Batch) -> Array:
        """Each row's part of the objective. Those of a sequence add up to its own."""


class HasGroups(Protocol):
    def assign(self, params: Params, batch: Batch) -> Array:
        """Each row's group; -1 is the background of outliers."""

    def masses(self, stats: Stats) -> Array:
        """The weight that each group took in an E-step."""

    def ranking(self, params: Params, shares: Array) -> Array:
        """What the groups are numbered by, largest first."""

    def reordered(self, params: Params, order: Array) -> Params: ...


class HasKnownClasses(Protocol):
    known: Batch | None  # a few rows of each known class

    def lost_classes(self, params: Params) -> list[int]:
        """The known classes whose components have gone to other rows."""


class Precompiles(Protocol):
    def precompile(self, sample: Batch) -> None:
        """Call the kernels of the passes, with any parameters, so that they are compiled."""


class HasPriorParts(Protocol):
    prior: Prior  # the parts of the layout's that bear on it


class RestoresColumns(Protocol):
    def dropped_column_penalty(self, batch: Batch) -> Array | float:
        """What each row loses by breaking a rule by which a column was left out."""

    def with_restored_columns(self, other: Self, params: Params, rows: Batch) -> Params:
        """Parameters for the groups of another model, which left out columns that this one has."""


class HasPosterior(Protocol):
    def posterior(self, params: Params, batch: Batch) -> tuple[Array, Array]:
        """The (k, n) probabilities of the groups, and each row's log-likelihood."""


class HasDistances(Protocol):
    def squared_distances(self, params: Params, batch: Batch) -> Array:
        """(n, k), to the groups' centres."""


class Transforms(Protocol):
    def transform(self, params: Params, batch: Batch) -> Array:
        """(n, k) new coordinates."""


class Imputes(Protocol):
    def impute(self, params: Params, batch: Batch) -> Array:
        """(n, d) values for the missing cells; those for the others are not used."""


class DrawsMissing(Protocol):
    def draw_missing(self, params: Params, batch: Batch, rng: np.random.Generator) -> Array:
        """The same as `impute`, but a draw from the cells' distribution given all the others."""


class HasItems(Protocol):
    """Categorical columns that are independent, given one of m hidden values."""

    def item_chances(self, params: Params) -> dict[int, Array]:
        """(m, levels), by the column's position."""

    def item_posterior(self, params: Params, batch: Batch) -> Array:
        """(m, n)."""


class PredictsTarget(Protocol):
    def target_means(self, params: Params, batch: Batch) -> Array:
        """(n, k): in each group."""

    def predict_target(self, params: Params, batch: Batch) -> Array: ...

    def plain_target(self, batch: Batch) -> Array:
        """Each row's target, as if for one trial and with no offset."""


class Filters(Protocol):
    def filter(self, params: Params, batch: Batch) -> Array:
        """Beliefs about the state, a line for each row, given no later row."""

    def check_beliefs(self, beliefs: Array) -> None:
        """Raise unless each line could be one of `filter`'s."""


class HasSignal(Protocol):
    def signal(self, params: Params, batch: Batch) -> tuple[Array, Array]:
        """The (n, d) cells without their noise, given all the rows; and the deviations of those."""


class HasItemCurves(Protocol):
    def item_curves(self, params: Params, traits: Array) -> Array:
        """(items, traits): the expected answer, from 0 for the lowest level to 1 for the highest."""


class Forecasts(Protocol):
    def forecast(self, params: Params, last: Array, steps: int) -> tuple[Array, Array]:
        """From each sequence's last belief, the next beliefs and the expected rows."""


class Simulates(Protocol):
    def draw_components(self, params: Params, like: Batch, rng: np.random.Generator) -> Array:
        """The hidden variable of each row of `like`."""

    def emit(self, params: Params, like: Batch, z: Array, rng: np.random.Generator) -> Batch:
        """New rows, with the missing cells and the predictors of `like`."""


class HasPseudoStatistics(Protocol):
    def pseudo_statistics(self, params: Params, shares: Array) -> Stats:
        """Statistics of one unit of weight, for which these parameters are the best."""


class AcceptsWarmStarts(HasPosterior, Protocol):
    def warm_starts(self, sample: Batch, q: Array, count: int) -> list[Start]:
        """Starts from the posterior of another model, of any size, on the same sample."""


class HasBound(HasCoordinates, Protocol):
    def bound(self, params: Params, about: Params, stats: Stats) -> float:
        """The ELBO for the E-step at `about`, but for a constant. Its slope there is the score."""


class HasOptionalGradient(Protocol):
    def enable_gradient(self) -> None:
        """From now on, let the statistics hold all that `bound` needs, at some cost."""


def require(model: object, ability: Callable[..., T]) -> T:
    """The model, for a caller that cannot do without the ability."""
    if not has(model, ability):
        raise ValueError(f"this model lacks the methods of {cast(type, ability).__name__}")
    return model
