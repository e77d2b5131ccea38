"""Online EM (Cappé and Moulines, 2009): an M-step after each batch, on a running average."""

from typing import Any, NamedTuple

from latentia.engine import trees
from latentia.engine.abilities import Abilities

_DECAY = 0.6  # batch t gets the share t ** -0.6; the theory needs a power in (0.5, 1]
_MOST_ROWS = 2**14  # of the span that one step of that schedule stands for


class OnlineState(NamedTuple):
    """What is kept of the rows so far."""

    stats: Any  # for one unit of weight, about the current parameters
    objective: float  # for one unit of weight
    seen: float  # the weight so far

    @classmethod
    def of(cls, found: tuple[Any, float], weight: float, seen: float) -> "OnlineState":
        """From the statistics and the objective of rows with this `weight`."""
        return cls(_scaled(found[0], 1 / weight), found[1] / weight, seen)


def online_step(
    abilities: Abilities,
    params: Any,
    memory: OnlineState,
    batch: OnlineState,
    n_rows: int,
    total: float,
) -> tuple[Any, OnlineState]:
    """New parameters and memory. The M-step sees statistics of weight `total`, for a prior's sake.

    Small batches count together as one step, so that the noise does not depend on their size.
    """
    span = batch.seen * max(1.0, min(abilities.effort.sample_rows / 4, _MOST_ROWS) / n_rows)
    seen = memory.seen + batch.seen
    share = batch.seen / min(seen, span * (seen / span) ** _DECAY)
    stats, objective = trees.map_leaves(
        lambda old, new: old + share * (new - old), memory[:2], batch[:2]
    )
    improved = abilities.model.m_step(params, _scaled(stats, total))
    return improved, OnlineState(abilities.recentre(stats, params, improved), objective, seen)


def _scaled(stats: Any, factor: float) -> Any:
    return trees.map_leaves(lambda leaf: leaf * factor, stats)
