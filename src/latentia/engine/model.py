"""The protocol that every model follows, and the hints that a model can give the engine."""

import math
from typing import Any, NamedTuple, Protocol, TypeVar

import numpy as np

from latentia.data.batch import Batch

Params = TypeVar("Params")
Stats = TypeVar("Stats")

EFFORTS = ("auto", "quick", "thorough")


class Model(Protocol[Params, Stats]):
    """A model with hidden variables. It holds configuration and no fitted state.

    Parameters and statistics are arrays, or nested tuples, lists, dicts or dataclasses of arrays.
    The statistics of two batches must add, leaf by leaf.
    """

    def initialize(self, sample: Batch, rng: np.random.Generator) -> Params:
        """Starting parameters, computed from the table, or from a sample if it is not in memory."""

    def e_step(self, params: Params, batch: Batch) -> tuple[Stats, float]:
        """The batch's expected statistics, and its weighted log-likelihood."""

    def m_step(self, params: Params, stats: Stats) -> Params:
        """Parameters that raise the evidence lower bound, given the statistics of all the rows."""


class Point(NamedTuple):
    """Parameters, with the statistics and the objective that belong to them."""

    params: Any
    stats: Any
    objective: float


class Cost(NamedTuple):
    """The estimated processor cycles of an E-step, for each row and for each batch.

    They size batches and searches, so that no clock is read.
    """

    row: float = 1_000.0
    batch: float = 100_000.0
    width: int = 1  # numbers computed for each row, which limit the size of a batch on a device


class Effort(NamedTuple):
    """The budget of the search and the precision of its stop. `Search` says how they are used."""

    sample_rows: int = 4096  # size of the sample that the starts run on
    min_starts: int = 8
    max_starts: int = 300
    agreeing: int = 8  # margin by which the starts at the best optimum must outnumber the others
    min_moves: int = 8  # moves that must fail in a row before the search gives up
    cycles: float = 3e8  # budget for the starts, and again for the moves
    most_moves: float = math.inf  # limit on all moves; if finite, only promising ones are offered
    most_cycles: float = math.inf  # hard budget, which overrides even `min_starts`
    leeway: float = 0.0  # how fast tolerances grow with the cost of a pass; 0 keeps them fine
    negligible: float = 0.0  # nats: if a few costly steps gain less, even a slow climb ends


class Hints(NamedTuple):
    """What a model can tell the engine about itself."""

    cost: Cost = Cost()
    thorough: Effort = Effort(min_starts=16, max_starts=100)  # for effort="thorough"
    auto: Effort = Effort(min_starts=3, max_starts=12, agreeing=3)  # for effort="auto"
    rises: bool = True  # whether every step is sure to raise the objective
    rounding: float = 0.0  # error of the objective in nats per row, beyond that of summing
    overshoots: bool = True  # whether an M-step can overshoot, so that `shorten` is needed
    has_ridges: bool = (
        False  # whether EM may seem at rest on a ridge, so that Newton steps must confirm it
    )
    prefers_quasi_newton: bool = False  # to SQUAREM, where passes are costly; it needs a score

    def with_effort(self, **changes: Any) -> "Hints":
        """A copy with these fields of `Effort` changed at every level of effort."""
        return self._replace(
            thorough=self.thorough._replace(**changes), auto=self.auto._replace(**changes)
        )

    def with_auto(self, **changes: Any) -> "Hints":
        """A copy with these fields of `Effort` changed for effort="auto" only."""
        return self._replace(auto=self.auto._replace(**changes))

    def effort_at(self, level: str) -> Effort:
        if level == "quick":
            return self.auto._replace(min_starts=1, max_starts=1, most_moves=0)
        return self.thorough if level == "thorough" else self.auto
