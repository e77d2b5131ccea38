"""Online EM (Cappé and Moulines, 2009): an M-step after each batch, on a running average."""

from typing import Any, NamedTuple

from latentia.engine import trees
from latentia.engine.abilities import Abilities

_DECAY = 0.6  # batch t gets the share t ** -0.6; the theory needs a power in (0.5, 1]
_MAX_STEP_ROWS = 2**14  # limit on the rows that count together as one step of that schedule


class OnlineState(NamedTuple):
    """The running averages of online EM over the rows so far."""

    stats: Any  # divided by the weight, and centred on the current parameters
    objective: float  # divided by the weight
    seen: float  # the weight so far

    @classmethod
    def of(cls, totals: tuple[Any, float], weight: float, seen: float) -> "OnlineState":
        """The state for the (statistics, objective) of rows whose total weight is `weight`."""
        return cls(_scaled(totals[0], 1 / weight), totals[1] / weight, seen)


def online_step(
    abilities: Abilities,
    params: Any,
    state: OnlineState,
    batch: OnlineState,
    n_rows: int,
    total: float,
) -> tuple[Any, OnlineState]:
    """Blend a batch into the running averages, and return the new parameters and state.

    The M-step sees statistics scaled to the weight `total`, so that a prior has its proper strength.
    Small batches count together as one step, so that the noise does not depend on their size.
    """
    span = batch.seen * max(1.0, min(abilities.effort.sample_rows / 4, _MAX_STEP_ROWS) / n_rows)
    seen = state.seen + batch.seen
    share = batch.seen / min(seen, span * (seen / span) ** _DECAY)
    stats, objective = trees.map_leaves(
        lambda old, new: old + share * (new - old), state[:2], batch[:2]
    )
    improved = abilities.model.m_step(params, _scaled(stats, total))
    return improved, OnlineState(abilities.recentre(stats, params, improved), objective, seen)


def _scaled(stats: Any, factor: float) -> Any:
    return trees.map_leaves(lambda leaf: leaf * factor, stats)
