"""What the loop and a solver ask of each other."""

from typing import Any, Protocol

from latentia.engine.abilities import Abilities
from latentia.engine.executor import Executor
from latentia.engine.model import Point
from latentia.engine.stopping import GainLeft


class Steps(Protocol):
    """What a solver may ask of the loop."""

    abilities: Abilities
    executor: Executor
    point: Point
    left: GainLeft
    tolerance: float

    def evaluate(self, params: Any) -> Point: ...
    def maximize(self, point: Point) -> Any: ...
    def plain_step(self, proposal: Any) -> Point: ...

    def free_step(self, params: Any) -> Point: ...


class Solver(Protocol):
    def step(self, loop: Steps) -> Point: ...
