"""The optional methods that a model may have besides its three required ones: one protocol each."""

from abc import abstractmethod
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, Protocol, TypeGuard, TypeVar

import numpy as np

from latentia.data.batch import Batch
from latentia.data.types import Array
from latentia.engine.executor import Executor
from latentia.engine.model import Hints, Model, Point

T = TypeVar("T")
Start = Callable[[], Any]  # returns starting parameters


class MoveContext(NamedTuple):
    """What the search passes to a model's `propose_moves`."""

    sample: Batch
    executor: Executor
    rng: np.random.Generator
    climb: Callable[[Any], Point]  # runs EM from some parameters, to a coarse tolerance
    is_frugal: bool = False  # whether to offer only the moves that the fit shows a need for


# Users' models may have these; docs/your-own-model.md describes each.


class MayBeHard(Protocol):
    hard: bool


class HasPrior(Protocol):
    @abstractmethod
    def log_prior(self, params: Any) -> float: ...


class HasCoordinates(Protocol):
    @abstractmethod
    def to_coordinates(self, params: Any) -> Array: ...
    @abstractmethod
    def from_coordinates(self, vector: Array, like: Any) -> Any: ...


class Shortens(Protocol):
    @abstractmethod
    def shorten(self, params: Any, proposal: Any, fraction: float) -> Any: ...


class HasOwnStop(Protocol):
    @abstractmethod
    def has_converged(self, before: Point, after: Point) -> bool: ...


class Recentres(Protocol):
    @abstractmethod
    def recentre(self, stats: Any, about: Any, params: Any) -> Any: ...


class MayDegenerate(Protocol):
    @abstractmethod
    def is_degenerate(self, params: Any, stats: Any) -> bool: ...


# The rest serve the built-in models, and may change.


class HasHints(Protocol):
    engine_hints: Hints


class MayCollapse(Protocol):
    @abstractmethod
    def has_collapsed_component(self, params: Any) -> bool:
        """Whether a component has collapsed. This quick test ends a start or rejects an extrapolation."""


class MayNeedPrior(Protocol):
    @abstractmethod
    def why_prior_is_needed(self, params: Any, stats: Any, scale: float) -> str:
        """The reason that a fit on `scale` times these rows needs the prior, or "" if it does not."""

    @abstractmethod
    def adopt_parameters(self, params: Any) -> Any:
        """Convert parameters that were fitted under another prior, for use by this model."""


class HasScore(Protocol):
    has_score: bool  # False if `score` takes finite differences, and so serves only where it must

    @abstractmethod
    def score(self, params: Any, stats: Any) -> Array:
        """The gradient of the objective in the model's coordinates."""


class MayCrawl(Protocol):
    @abstractmethod
    def crawls(self, params: Any) -> bool:
        """Whether EM is so slow near these parameters that its gains do not show what is left."""


class Constraint(HasCoordinates, Protocol):
    """A constraint on the parameters that the model's own steps do not know of. Its coordinates keep it."""

    @abstractmethod
    def project(self, params: Any) -> Any:
        """Nearby parameters that keep the constraint. Raise `ValueError` if there are none."""

    @abstractmethod
    def aligned(self, params: Any, objective: Callable[[Any], float]) -> Any:
        """A start with its components in the order that suits the constraint best."""


class Overrelaxes(Protocol):
    @abstractmethod
    def overrelax(self, before: Point, point: Point, proposal: Any) -> Any:
        """A longer step than the M-step's, which is still sure not to lower the objective."""


class Softens(Protocol):
    @abstractmethod
    def soften(self, params: Any, sample: Batch) -> Any:
        """Turn a sample's optimum into a start for more rows, by lifting zeros that EM cannot leave."""


class Refills(Protocol):
    @abstractmethod
    def refill_empty(self, point: Point, executor: Executor) -> Any:
        """The statistics for the M-step, with rows given to any component that has none."""


class VariesStarts(Protocol):
    @abstractmethod
    def varied_start(self, sample: Batch, rng: np.random.Generator, index: int) -> Any:
        """The starting parameters for start number `index`. Number 0 is the likeliest to be right."""


class HasMoves(Protocol):
    @abstractmethod
    def propose_moves(self, point: Point, context: MoveContext) -> Iterable[Start]:
        """Starts near an optimum that may lead to a better one, likeliest first."""


# A user's model meets these by having their members. It need not name them among its bases.
USER_PROTOCOLS: dict[object, tuple[str, ...]] = {
    MayBeHard: ("hard",),
    HasPrior: ("log_prior",),
    HasCoordinates: ("to_coordinates", "from_coordinates"),
    Shortens: ("shorten",),
    HasOwnStop: ("has_converged",),
    Recentres: ("recentre",),
    MayDegenerate: ("is_degenerate",),
}


def has(model: object, protocol: Callable[..., T]) -> TypeGuard[T]:
    """Whether the model meets a protocol.

    A built-in model names its protocols among its bases. Their methods are abstract, so one that is
    misspelt fails in mypy, and when the model is made.
    """
    if protocol in type(model).__mro__:
        return True
    members = USER_PROTOCOLS.get(protocol)
    return members is not None and all(hasattr(model, name) for name in members)


def hints_of(model: object) -> Hints:
    return model.engine_hints if has(model, HasHints) else Hints()


class Abilities:
    """A model's optional methods, looked up once; None for one that it lacks.

    Attributes:
        is_custom: Whether the model is a user's, whose fit to a sample may not hold on other rows.
        nat: The size of one nat in the objective, if the caller knows what weight counts as a row.
        without_prior: Returns the abilities of this model with no prior, if the prior may be dropped.
        constraint: The entries that the user holds fixed, if any.
    """

    def __init__(self, model: Model[Any, Any], effort: str = "thorough") -> None:
        for name in ("initialize", "e_step", "m_step"):
            if not callable(getattr(model, name, None)):
                raise TypeError(f"{type(model).__name__} is not a model: it has no {name} method")
        self.model = model
        self.nat: float | None = None
        self.without_prior: Callable[[], Abilities] | None = None
        hints = hints_of(model)
        self.is_custom = not has(model, HasHints)
        self.cost = hints.cost
        self.effort = hints.effort_at(effort)
        self.rises = hints.rises
        self.rounding = hints.rounding
        self.hard = has(model, MayBeHard) and bool(model.hard)
        self.log_prior = model.log_prior if has(model, HasPrior) else None
        self.constraint: Constraint | None = None
        self.coordinates: HasCoordinates | None = model if has(model, HasCoordinates) else None
        if self.coordinates is None and getattr(model, "to_coordinates", None):
            raise TypeError(f"{type(model).__name__} has to_coordinates but no from_coordinates")
        self.shorten = model.shorten if hints.overshoots and has(model, Shortens) else None
        self.has_converged = model.has_converged if has(model, HasOwnStop) else None
        self.recentre = model.recentre if has(model, Recentres) else _unchanged
        self.is_degenerate = model.is_degenerate if has(model, MayDegenerate) else _never
        self.has_collapsed = model.has_collapsed_component if has(model, MayCollapse) else _never
        self.objection: Callable[[Any, Any, float], str] = lambda *_: ""
        self.adopt: Callable[[Any], Any] = _unchanged
        if has(model, MayNeedPrior):
            self.objection = model.why_prior_is_needed
            self.adopt = model.adopt_parameters
        self.score: Callable[[Any, Any], Array] | None = (
            model.score if has(model, HasScore) and model.has_score else None
        )
        self.has_quick_score = self.score is not None  # False if it comes by finite differences
        self.prefers_quasi_newton = hints.prefers_quasi_newton
        self.has_ridges = hints.has_ridges
        self.crawls = model.crawls if has(model, MayCrawl) else _never
        self.overrelax = model.overrelax if has(model, Overrelaxes) else None
        self.soften: Callable[[Any, Any], Any] = model.soften if has(model, Softens) else _unchanged
        self.refill = model.refill_empty if has(model, Refills) else None
        self.moves = model.propose_moves if has(model, HasMoves) else None
        self.varied_start = model.varied_start if has(model, VariesStarts) else self._default_start

    def _default_start(self, sample: Batch, rng: np.random.Generator, index: int) -> Any:
        return self.model.initialize(sample, rng)


def _unchanged(value: Any, *_: Any) -> Any:
    return value


def _never(*_: Any) -> bool:
    return False
