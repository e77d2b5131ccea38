"""Checkpoints of whole climbs, for a long job whose single passes are too cheap to record."""

import hashlib
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from latentia.engine import trees
from latentia.engine.checkpoint import Checkpoint
from latentia.engine.model import Point

RunArguments = tuple[float, float, int | None]  # the arguments of one `Climb.run`


class ClimbState(NamedTuple):
    """The part of a climb's state that others can see, and that a checkpoint records."""

    point: Point
    trace: list[float]
    n_passes: int
    flags: tuple[bool, bool, bool]  # converged, finished, collapsed


class Replay:
    """Restores each `Climb.run` of one climb from the checkpoint, or else runs and records it.

    A solver's internal state is not recorded. So a climb that has to go beyond its record first
    repeats the recorded runs. Few climbs need to.
    """

    def __init__(self, checkpoint: Checkpoint, description: bytes, pass_cycles: float) -> None:
        """`description` distinguishes this climb from every other in the checkpoint."""
        self._checkpoint = checkpoint
        self._key = description
        self._pass_cycles = pass_cycles
        self._skipped: list[RunArguments] = []
        self._before: ClimbState | None = None  # the state before the first skipped run

    def run(
        self,
        state: ClimbState,
        arguments: RunArguments,
        climb: Callable[[ClimbState, RunArguments], ClimbState],
    ) -> ClimbState:
        """The state after one more run: read from the checkpoint, or computed by `climb`."""
        self._key = hashlib.sha256(self._key + repr(arguments).encode()).digest()[:16]
        size = trees.flatten(state.point).size
        if self._key in self._checkpoint.positions:
            self._before = self._before or state
            self._skipped.append(arguments)
            point, (n_passes, *flags), trace = np.split(
                self._checkpoint.read(self._key), [size, size + 4]
            )
            params, stats, objective = trees.unflatten(point, state.point)
            converged, finished, collapsed = map(bool, flags)
            reached = Point(params, stats, float(objective))
            return ClimbState(
                reached, trace.tolist(), int(n_passes), (converged, finished, collapsed)
            )
        after = self._before or state
        for pending in [*self._skipped, arguments]:
            after = climb(after, pending)
        self._before = None
        self._skipped = []
        if (point := trees.flatten(after.point)).size == size:
            numbers = np.concatenate([point, [after.n_passes, *after.flags], after.trace])
            self._checkpoint.write(self._key, numbers, max(1, after.n_passes) * self._pass_cycles)
        return after
