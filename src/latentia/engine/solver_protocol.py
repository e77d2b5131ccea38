"""The protocols between the EM loop and a solver."""

from typing import Any, Protocol

from latentia.engine.abilities import Abilities
from latentia.engine.executor import Executor
from latentia.engine.model import Point
from latentia.engine.stopping import GainLeft


class LoopState(Protocol):
    """The state and the methods of the EM loop (`Climb`) that a solver may use."""

    abilities: Abilities
    executor: Executor
    point: Point
    gain_left: GainLeft
    tolerance: float

    @property
    def nat(self) -> float: ...

    def evaluate(self, params: Any) -> Point: ...
    def maximize(self, point: Point) -> Any: ...
    def plain_step(self, proposal: Any) -> Point: ...

    def evaluate_epoch(self, params: Any) -> Point: ...


class Solver(Protocol):
    """A rule that takes the loop from its current point to the next one."""

    def step(self, loop: LoopState) -> Point: ...
