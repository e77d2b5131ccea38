"""What the engine asks of a model, and what a model may offer besides."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, Protocol, TypeVar

import numpy as np

from latentia.data.batch import Batch
from latentia.data.types import Array

Params = TypeVar("Params")
Stats = TypeVar("Stats")


class Model(Protocol[Params, Stats]):
    """A model with hidden variables. It holds configuration and no fitted state.

    Parameters and statistics are arrays, or nested (named) tuples of arrays. The statistics of
    two batches must add, leaf by leaf.
    """

    def initialize(self, sample: Batch, rng: np.random.Generator) -> Params:
        """Starting parameters, from a sample of the rows."""

    def e_step(self, params: Params, batch: Batch) -> tuple[Stats, float]:
        """The batch's expected statistics, and its weighted log-likelihood."""

    def m_step(self, params: Params, stats: Stats) -> Params:
        """Parameters that raise the bound, given the statistics of all the rows."""


class Point(NamedTuple):
    """Parameters, with the statistics and the objective that belong to them."""

    params: Any
    stats: Any
    objective: float


class Cost(NamedTuple):
    """Rough processor cycles of an E-step. They size batches and searches; no clock is read."""

    row: float = 1_000.0
    batch: float = 100_000.0
    width: int = 0  # numbers that a row needs in working arrays on a device


class Effort(NamedTuple):
    """How hard the search tries; `Search` says how each number is used."""

    sample_rows: int = 4096
    min_starts: int = 8
    max_starts: int = 300
    agreeing: int = 8
    min_moves: int = 8
    cycles: float = 3e8


class Abilities:
    """A model's optional parts, looked up once. docs/your-own-model.md describes each."""

    def __init__(self, model: Model[Any, Any]) -> None:
        for name in ("initialize", "e_step", "m_step"):
            if not callable(getattr(model, name, None)):
                raise TypeError(f"{type(model).__name__} is not a model: it has no {name} method")

        def offered(name: str, default: Any = None) -> Any:
            return getattr(model, name, default)

        self.model = model
        self.hard: bool = offered("hard", False)
        self.log_prior: Callable[[Any], float] | None = offered("log_prior")
        self.to_coordinates: Callable[[Any], Array] | None = offered("to_coordinates")
        self.from_coordinates: Callable[[Array, Any], Any] = offered("from_coordinates")
        if self.to_coordinates is not None and offered("from_coordinates") is None:
            raise TypeError(f"{type(model).__name__} has to_coordinates but no from_coordinates")
        self.shorten: Callable[[Any, Any, float], Any] | None = offered("shorten")
        self.has_converged: Callable[[Point, Point], bool] | None = offered("has_converged")
        self.recentre: Callable[[Any, Any, Any], Any] = offered("recentre", lambda stats, *_: stats)
        self.is_degenerate: Callable[[Any, Any], bool] = offered("is_degenerate", lambda *_: False)

        # The rest serves the built-in models and may change.
        self.rises: bool = offered("_rises", True)
        self.rounding: float = offered("_rounding", 0.0)  # nats a row, beyond the sum's own
        self.cost: Cost = offered("_cost", Cost())
        self.effort: Effort = offered("_effort", Effort(min_starts=16, max_starts=100))
        self.has_collapsed: Callable[[Any], bool] = offered("_has_collapsed", lambda _: False)
        self.refill: Callable[..., Any] | None = offered("_refill")
        self.moves: Callable[..., Iterable[Any]] | None = offered("_moves")
        self.varied_start: Callable[[Batch, np.random.Generator, int], Any] = offered(
            "_varied_start", lambda sample, rng, _: model.initialize(sample, rng)
        )
