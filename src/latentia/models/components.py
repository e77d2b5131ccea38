"""The base class of models with k discrete components, with their shared starts and search moves."""

from abc import abstractmethod
from collections.abc import Callable, Iterator
from functools import cached_property, partial
from typing import Any, Generic, Self, TypeVar, cast

import numpy as np
import scipy

from latentia.data.batch import Batch, cached, concatenate, with_cells
from latentia.data.types import Array
from latentia.engine.abilities import (
    HasHints,
    HasMoves,
    HasPrior,
    HasScore,
    MayCollapse,
    MayDegenerate,
    MayNeedPrior,
    MoveContext,
    Recentres,
    Shortens,
    Softens,
    VariesStarts,
)
from latentia.engine.model import Cost, Effort, Hints, Point
from latentia.engine.trees import leaves
from latentia.families.emissions import Emissions
from latentia.models import initial_assignments
from latentia.models.abilities import (
    AcceptsWarmStarts,
    Continues,
    DrawsComponents,
    DrawsMissing,
    HasBound,
    HasItems,
    HasKnownClasses,
    HasOptionalGradient,
    HasOwnScale,
    HasPriorParts,
    Imputes,
    Precompiles,
    RestoresColumns,
    Simulates,
)
from latentia.models.centres import dense
from latentia.models.initial_assignments import Space
from latentia.models.known_classes import classes_far_from_component
from latentia.models.split_merge import SplitMerge

P = TypeVar("P")

INIT_PARAMS = ("auto", "random", *initial_assignments.NAMED_METHODS)
_FAR_NATS = 3.0  # nats; at most 1 in 20 of a component's rows favours another by this much
_TRACE = 1e-9  # rows
_WORST_ROWS = 64  # the worst-fitting rows of the table, which are added to the sample for moves

# The sample on which starts race grows with the model.
_MIN_SAMPLE_ROWS = 4096  # the sample of even the smallest model
# Unless effort="thorough", a wide table's sample has only this many cells, or else this many rows.
_SAMPLE_CELLS, _MIN_WIDE_SAMPLE_ROWS = 2**19, 1024
_MIN_ROWS_PER_COMPONENT = 100  # so that each of many components has rows to fit
_ROWS_PER_PARAMETER = 4  # a model with many parameters needs more; twice this if effort="thorough"
_MAX_ROWS_PER_COMPONENT = 250  # caps what the parameters ask for; twice this if effort="thorough"

# The search's budgets for effort="auto".
_MAX_CYCLES = 5e8  # bounds the race; once these are spent, even the fewest starts give way
# On real tables, more starts find only spurious optima of a correlated Gaussian.
_CORRELATED_EFFORT = Effort(min_starts=2, max_starts=3, agreeing=2, min_moves=2)
_BASE_MOVES, _COMPONENTS_PER_MOVE = 3, 4  # cap that search's moves; the cap grows with k
# Other families have no spurious optima to find, so their starts go on while they disagree.
_UNCORRELATED_EFFORT = Effort(min_starts=4, max_starts=40, agreeing=4, min_moves=3, cycles=1e8)
_MANY_PARAMETERS = 400  # above this, tolerances widen and a long crawl is ended
# Each parameter gains half a nat from noise, and a hundredth of that is negligible.
_PARAMETERS_PER_NEGLIGIBLE_NAT = 200


class ComponentModel(
    HasPrior,
    Shortens,
    Recentres,
    MayDegenerate,
    HasHints,
    MayCollapse,
    MayNeedPrior,
    Softens,
    VariesStarts,
    HasMoves,
    HasKnownClasses,
    Precompiles,
    HasPriorParts,
    RestoresColumns,
    Imputes,
    Continues,
    HasOwnScale,
    DrawsComponents,
    DrawsMissing,
    HasItems,
    Simulates,
    AcceptsWarmStarts,
    HasBound,
    HasOptionalGradient,
    HasScore,
    Generic[P],
):
    """A model in which each row comes from one of k components.

    A start is an M-step on a (k, n) posterior over a sample. Such a posterior is named `q` here.
    Parameters have `mixing` and `components`, and statistics have each component's `mass`.

    Attributes:
        k: The number of components. `size` also counts a background for outliers.
        row_weight: The weight that counts as one row when judging degeneracy.
        known: A few rows of each known class, if any class is known.
        pin: A function that overwrites parameters with the starting values that the user gave.
        is_anchored: Whether those values locate the components, so that moves would undo them.
    """

    has_single_rows = True  # whether each unit is one row; a sequence can show more patterns
    steps_on_assignment = 0  # the EM steps that a start takes while rows keep their assignment

    def __init__(
        self,
        k: int,
        emissions: Emissions,
        n_mixing: int,
        cost: Cost,
        *,
        init_params: str = "auto",
    ) -> None:
        self.k = self.size = k
        self.emissions = emissions
        self.init_params = init_params
        block = emissions.families[0].block
        self.prior = block.prior.only(*emissions.prior_parts)
        self.row_weight = block.prior.row_weight
        self.known: Batch | None = None
        self.n_parameters = n_mixing + emissions.n_parameters(k)
        self.pin: Callable[[P], P] = lambda params: params
        self.is_anchored = False
        self.has_score = emissions.has_score
        min_rows = max(_MIN_SAMPLE_ROWS, _MIN_ROWS_PER_COMPONENT * k)
        affordable_rows = max(
            _MIN_WIDE_SAMPLE_ROWS, _SAMPLE_CELLS // max(1, emissions.d), _MIN_ROWS_PER_COMPONENT * k
        )
        wanted_rows = min(_ROWS_PER_PARAMETER * self.n_parameters, _MAX_ROWS_PER_COMPONENT * k)
        thorough = Effort(sample_rows=max(min_rows, 2 * wanted_rows))
        is_correlated = any(family.is_correlated for family in emissions.families)
        self.first_methods = (
            initial_assignments.CORRELATED_METHODS if is_correlated and not block.one_unit else ()
        )
        if is_correlated:
            usual = _CORRELATED_EFFORT._replace(most_moves=_BASE_MOVES + k // _COMPONENTS_PER_MOVE)
        else:
            usual = _UNCORRELATED_EFFORT
        usual = usual._replace(
            sample_rows=max(min(min_rows, affordable_rows), wanted_rows),
            most_cycles=_MAX_CYCLES,
            leeway=max(1.0, self.n_parameters / _MANY_PARAMETERS) ** 2,
        )
        if self.n_parameters > _MANY_PARAMETERS:
            usual = usual._replace(negligible=self.n_parameters / _PARAMETERS_PER_NEGLIGIBLE_NAT)
        self.engine_hints = Hints(
            cost,
            thorough,
            usual,
            rises=not block.reg_covar,
            rounding=emissions.rounding,
            overshoots=emissions.takes_newton_steps,
        )
        if k == 1:
            self.engine_hints = self.engine_hints.with_effort(min_starts=1, max_starts=1)

    @abstractmethod
    def e_step(self, params: P, batch: Batch) -> tuple[Any, float]: ...

    @abstractmethod
    def m_step(self, params: P, stats: Any) -> P: ...

    @abstractmethod
    def posterior(self, params: P, batch: Batch) -> tuple[Array, Array]:
        """The (k, n) probabilities of the components, and each row's log-likelihood."""

    @abstractmethod
    def usual_shares(self, params: P) -> Array:
        """The share of rows that the parameters imply for each component, without any data."""

    @abstractmethod
    def pooled(self) -> P:
        """Parameters whose components all roughly fit the whole table."""

    @abstractmethod
    def start_statistics(self, origin: P, batch: Batch, q: Array, *, smooth: bool) -> Any:
        """The statistics of a batch under the posterior `q`, centred on the parameters `origin`."""

    @abstractmethod
    def first_step(self, origin: P, stats: Any) -> P:
        """The M-step that turns the result of `start_statistics` into a start."""

    @abstractmethod
    def reordered(self, params: P, order: Array) -> P: ...

    @abstractmethod
    def draw_components(self, params: P, like: Batch, rng: np.random.Generator) -> Array:
        """Draw a component for each row of `like`; -1 is the background."""

    @abstractmethod
    def mixing_to_coordinates(self, mixing: Any) -> Array: ...

    @abstractmethod
    def mixing_from_coordinates(self, vector: Array, like: Any) -> Any: ...

    @abstractmethod
    def mixing_bound(self, mixing: Any, about: Any, stats: Any) -> float: ...

    @abstractmethod
    def mixing_score(self, mixing: Any, stats: Any) -> Array: ...

    def score(self, params: Any, stats: Any) -> Array:
        of_components = self.emissions.score(params.components, stats.components)
        return np.concatenate([self.mixing_score(params.mixing, stats), *of_components])

    def to_coordinates(self, params: Any) -> Array:
        return np.concatenate(
            [
                self.mixing_to_coordinates(params.mixing),
                *self.emissions.to_coordinates(params.components),
            ]
        )

    def from_coordinates(self, vector: Array, like: Any) -> Any:
        size = sum(leaf.size for leaf in leaves(like.mixing))
        mixing = self.mixing_from_coordinates(vector[:size], like.mixing)
        return type(like)(mixing, self.emissions.from_coordinates(vector[size:], like.components))

    def bound(self, params: Any, about: Any, stats: Any) -> float:
        """The ELBO for the E-step at `about`, up to a constant. Its gradient there is the score."""
        emission_bound = self.emissions.bound(params.components, about.components, stats.components)
        return self.mixing_bound(params.mixing, about.mixing, stats) + emission_bound

    def recentre(self, stats: Any, about: Any, params: Any) -> Any:
        recentred = self.emissions.recentre(stats.components, about.components, params.components)
        return stats._replace(components=recentred)

    def shorten(self, params: Any, proposal: Any, fraction: float) -> Any:
        return proposal._replace(
            components=self.emissions.shorten(params.components, proposal.components, fraction)
        )

    def component_posterior(self, params: P, batch: Batch) -> tuple[Array, Array]:
        """The components' posterior and the rows' log-likelihoods.

        This differs from `posterior` only where several components make one group.
        """
        return self.posterior(params, batch)

    def component_probabilities(self, params: P, probabilities: Array) -> Array:
        """The components' prior probabilities, from the (groups, n) probabilities of the groups."""
        return np.ascontiguousarray(probabilities)

    def enable_gradient(self) -> None:
        for family in self.emissions.families:
            family.enable_gradient()

    def precompile(self, sample: Batch) -> None:
        params = self.pooled()
        self.e_step(params, sample)
        self.posterior(params, sample)

    def row_scores(self, params: P, batch: Batch) -> Array:
        return np.asarray(self.posterior(params, batch)[1] - self.dropped_column_penalty(batch))

    def dropped_column_penalty(self, batch: Batch) -> Array | float:
        return self.emissions.dropped_column_penalty(batch)

    def impute(self, params: Any, batch: Batch) -> Array:
        expected = self.emissions.impute(
            params.components, batch, self.item_posterior(params, batch)
        )
        return np.where(np.isnan(batch.X), self.emissions.whole_counts(expected), batch.X)

    def draw_missing(self, params: Any, batch: Batch, rng: np.random.Generator) -> Array:
        z = self.draw_from_posterior(params, batch, rng)
        return self.emissions.draw_missing(params.components, batch, z, rng)

    def draw_from_posterior(self, params: P, batch: Batch, rng: np.random.Generator) -> Array:
        """Draw each row's component from its posterior."""
        return draw_categorical(self.item_posterior(params, batch), rng)

    def item_chances(self, params: Any) -> dict[int, Array]:
        return self.emissions.item_chances(params.components)

    def item_posterior(self, params: P, batch: Batch) -> Array:
        """The (k, n) posterior without the background, which predicts nothing about a cell."""
        q = self.component_posterior(params, batch)[0][: self.k] + 1e-200
        return np.asarray(q / q.sum(axis=0))

    def masses(self, stats: Any) -> Array:
        return np.asarray(stats.mass)

    def ranking(self, params: P, shares: Array) -> Array:
        """The values by which the components are numbered, largest first."""
        return shares

    def has_duplicate_classes(self, params: P, stats: Any) -> bool:
        """Whether two latent classes are indistinguishable, or one is empty."""
        return False

    def emit(self, params: Any, like: Batch, z: Array, rng: np.random.Generator) -> Batch:
        """Draw rows from the components `z`, with the missing cells and the predictors of `like`."""
        return self.emissions.sample(params.components, with_cells(like, dense(like.X)), z, rng)

    def has_collapsed_component(self, params: Any) -> bool:
        return self.emissions.has_collapsed(params.components)

    def is_degenerate(self, params: Any, stats: Any) -> bool:
        rows = stats.mass[: self.k] / self.row_weight
        return self.emissions.is_degenerate(params.components, rows) or bool(
            self.lost_classes(params)
        )

    def lost_classes(self, params: Any) -> list[int]:
        """The known classes whose rows mostly fit another component far better than their own."""
        if self.known is None:
            return []
        densities = np.zeros((self.k, len(self.known)))
        self.emissions.add_log_density(params.components, self.known, densities)
        return classes_far_from_component(self.known, densities.max(axis=0) - densities > _FAR_NATS)

    def log_prior(self, params: Any) -> float:
        return self.emissions.log_prior(params.components) if self.prior.strength else 0.0

    def why_prior_is_needed(self, params: Any, stats: Any, scale: float) -> str:
        return self.emissions.why_prior_is_needed(
            params.components, stats.mass[: self.k] * scale / self.row_weight
        )

    def adopt_parameters(self, params: Any) -> Any:
        return params._replace(components=self.emissions.adopt_parameters(params.components))

    def space(self, sample: Batch) -> Space:
        """The sample as points in the coordinates that starts and moves work in."""
        key = "space", self.emissions.embedding_key
        return cached(sample, key, lambda batch: Space(self.emissions.embed(batch), batch.weights))

    @cached_property
    def origin(self) -> P:
        """The parameters on which the statistics of a start are centred."""
        return self.pooled()

    def from_posterior(self, sample: Batch, q: Array) -> P:
        """Make a start by one M-step on `q`, keeping to any known labels and starting values."""
        if sample.labels is not None:
            q = apply_labels(q, sample.labels, self.k)
        stats = self.start_statistics(self.origin, sample, q, smooth=True)
        return self.pin(self.first_step(self.origin, stats))

    def soften(self, params: P, sample: Batch) -> P:
        """Smooth a sample's optimum, to remove the zeros that EM could not leave on more rows."""
        if self.k == 1 or self.is_anchored or not any(f.smoothing for f in self.emissions.families):
            return params
        return self.from_posterior(sample, self.component_posterior(params, sample)[0][: self.k])

    def continued(self, earlier: Self, params: P, earlier_rows: Batch, rows: Batch) -> P:
        self.is_anchored = True
        q = earlier.component_posterior(params, earlier_rows)[0][: self.k]
        # A component that has lost all its rows must still have parameters.
        return self.from_posterior(rows, q + _TRACE / len(rows))

    def log_jacobian(self, batch: Batch) -> Array | None:
        return self.emissions.log_jacobian(batch)

    def initial_assignment(
        self, method: initial_assignments.AssignmentMethod, space: Space, rng: np.random.Generator
    ) -> Array:
        """The (k, n) one-hot posterior of the assignment that `method` makes."""
        if self.k == 1:
            return np.ones((1, len(space.points)))
        return one_hot(method(space, self.k, rng), self.k)

    def initialize(self, sample: Batch, rng: np.random.Generator) -> P:
        return self._start(
            sample, rng, (*self.first_methods, initial_assignments.k_means)[0], is_first=True
        )

    def varied_start(self, sample: Batch, rng: np.random.Generator, index: int) -> P:
        return self._start(
            sample,
            rng,
            initial_assignments.method_for_start(index, self.first_methods),
            is_first=index == 0,
        )

    def _start(
        self,
        sample: Batch,
        rng: np.random.Generator,
        method: initial_assignments.AssignmentMethod,
        *,
        is_first: bool,
    ) -> P:
        """Make a start by `method`, unless starting values, labels or `init_params` override it."""
        origin = self.origin  # comes first: the process that precompiles waits for these kernels
        if is_first and self.is_anchored:
            q = self.component_posterior(self.pin(origin), sample)[0]
            return self.from_posterior(sample, one_hot(q.argmax(axis=0), len(q)))
        if self.init_params == "random":
            q = rng.random((self.k, len(sample)))
            return self.from_posterior(sample, q / q.sum(axis=0))
        space = self.space(sample)
        labels = sample.labels
        if is_first and labels is not None and len(np.unique(labels[labels >= 0])) == self.k:
            means = Space(space.points[labels >= 0], space.weights[labels >= 0]).means(
                labels[labels >= 0], self.k
            )
            return self.from_posterior(sample, one_hot(space.nearest(means), self.k))
        method = initial_assignments.NAMED_METHODS.get(self.init_params, method)
        return self.from_posterior(sample, self.initial_assignment(method, space, rng))

    def propose_moves(self, point: Point, context: MoveContext) -> Iterator[Callable[[], P]]:
        if self.k == 1 or self.is_anchored:
            return
        sample = context.sample
        is_sample = len(sample) < context.executor.n_rows
        if is_sample:
            sample = self.with_worst_rows(point.params, context)
        q, scores = self.component_posterior(point.params, sample)
        split_merge = SplitMerge(self.space(sample), q[: self.k])
        clump = self.space(context.sample).tight_clump if context.is_frugal else None
        for move in split_merge.moves(
            scores, context.rng, is_sample=is_sample, is_frugal=context.is_frugal, clump=clump
        ):
            yield lambda move=move: self.from_posterior(sample, move())  # type: ignore[misc]

    def with_restored_columns(self, other: "ComponentModel[Any]", params: Any, rows: Batch) -> P:
        """Parameters with the components of `other`, a model that left out some of these columns."""
        origin = self.pooled()
        q = other.component_posterior(params, with_cells(rows, rows.X))[0]
        restored: Any = self.first_step(
            origin, self.start_statistics(origin, rows, q, smooth=False)
        )
        return cast(P, restored._replace(mixing=params.mixing))

    def with_worst_rows(self, params: P, context: MoveContext) -> Batch:
        """The sample plus the table's worst-fitting rows, which show any rare group that it missed."""
        worst = context.executor.largest(
            lambda b: -self.posterior(params, b)[1], _WORST_ROWS, -np.inf
        )
        return concatenate([context.sample, worst])

    def warm_starts(self, sample: Batch, q: Array, count: int) -> list[Callable[[], P]]:
        """Up to `count` starts from another model's posterior, of any size, on the same sample."""
        split_merge = SplitMerge(self.space(sample), q)

        def start(attempt: int) -> P:
            return self.from_posterior(sample, split_merge.resized(self.k, attempt))

        return [partial(start, i) for i in range(1 if len(q) == self.k else min(count, len(q)))]


def one_hot(labels: Array, k: int) -> Array:
    return np.asarray(labels == np.arange(k)[:, None], np.float64)


def draw_categorical(probabilities: Array, rng: np.random.Generator) -> Array:
    """Draw indices into the first axis, in proportion to the probabilities along it."""
    totals = probabilities.cumsum(axis=0)
    return np.asarray((rng.random(totals.shape[1:]) * totals[-1] > totals[:-1]).sum(axis=0))


def apply_labels(q: Array, labels: Array, k: int) -> Array:
    """Renumber the components to agree with the known labels, and put labelled rows in their class."""
    known = np.flatnonzero(labels >= 0)
    classes = one_hot(labels[known], len(q))
    order = scipy.optimize.linear_sum_assignment(classes[:k] @ q[:k, known].T, maximize=True)[1]
    q = q[[*order, *range(k, len(q))]]
    q[:, known] = classes
    return q


def restrict_to_labels(log_joint: Array, labels: Array | None) -> None:
    """Set a labelled row's log joint to -inf, in place, for every component but that of its class."""
    if labels is not None:
        log_joint[(labels >= 0) & (labels != np.arange(len(log_joint))[:, None])] = -np.inf
