"""The settings of a fit, and its result."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from numbers import Integral, Real
from typing import Any, Generic, Literal, NamedTuple

from latentia.data.messages import check_choice
from latentia.data.types import Array
from latentia.engine.model import Params

SOLVERS = ("auto", "plain", "squarem", "online")


class Status(StrEnum):
    """How a fit ended.

    Attributes:
        CONVERGED: The stop that `tol` asks for was reached.
        MAX_ITER: The steps ran out first.
        DEGENERATE: A component has collapsed, or a k-means cluster is empty.
    """

    CONVERGED = "converged"
    MAX_ITER = "max_iter"
    DEGENERATE = "degenerate"


class ObjectiveDecreased(RuntimeError):
    """An EM step lowered the objective by more than rounding, so a step of the model is wrong."""


class SearchReport(NamedTuple):
    """How many starts were tried, and how many of them reached the best fit."""

    n_starts: int
    n_agreeing: int


class Stage(NamedTuple):
    """A part of the way to a fit, in which the rows and the objective stay the same."""

    objectives: Array  # for each unit of weight: at the start, and then after each step
    is_sample: bool  # whether it ran on only some of the rows
    has_prior: bool  # whether the objective includes a prior that a later stage may drop
    is_move: bool = False  # whether it began by splitting, merging or moving groups


class History(NamedTuple):
    """The winning start's whole climb, and the first stage of some other starts."""

    stages: Sequence[Stage] = ()
    others: Sequence[Array] = ()


class Step(NamedTuple):
    """What a callback is told after each step of each start."""

    params: Any
    objective: float
    n_iter: int


@dataclass(frozen=True)
class Result(Generic[Params]):
    """A finished fit.

    Attributes:
        params: The fitted parameters.
        objective: Their log-likelihood, plus their log prior if the model has one.
        log_likelihood: Their log-likelihood, without the prior.
        trace: The objective after each step of the winning start.
        status: How that start ended.
        n_iter: Its steps.
        n_passes: Its passes over the data.
        search: How many starts there were, and how many agreed.
        stats: The statistics of the last E-step, which belong to `params`.
        levels: For each column of text, what its codes stand for.
        model: The user's model, from `em`.
        history: The climb from the winning start, of which `trace` is the last stage.
        has_groups: Whether `em` was given `groups`.
        held: For a `JointModel`, the held entries of each parameter, with NaN for the free ones.
        is_relaxed: Whether a built-in model dropped the prior that its starts competed under.
        objection: Why the prior could not be dropped, or "".
    """

    params: Params
    objective: float
    trace: Array
    status: Status
    n_iter: int
    n_passes: int
    search: SearchReport
    log_likelihood: float = math.nan
    stats: Any = field(default=None, repr=False)
    levels: Mapping[str, tuple[Any, ...]] = field(default_factory=dict, repr=False)
    model: Any = field(default=None, repr=False)
    is_relaxed: bool = field(default=False, repr=False)
    objection: str = field(default="", repr=False)
    has_groups: bool = field(default=False, repr=False)
    held: Mapping[str, Array] = field(default_factory=dict, repr=False)
    history: History = field(default=History(), repr=False)


def check_count(name: str, value: Any, least: int = 1, alternative: str = "") -> None:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise ValueError(f"{name} must be {alternative}a whole number from {least}, not {value!r}")


def check_amount(name: str, value: Any, alternative: str = "") -> None:
    if (
        isinstance(value, bool)
        or not isinstance(value, Real)
        or not 0 <= float(value) < float("inf")
    ):
        raise ValueError(f"{name} must be {alternative}a number from 0, not {value!r}")


@dataclass(frozen=True)
class Settings:
    """The user's options for the EM loop, checked on creation."""

    n_init: int | Literal["auto"] = 1
    solver: str = "auto"
    tol: float | Literal["auto"] = "auto"
    max_iter: int = 1000
    callback: Callable[[Step], Any] | None = None

    def __post_init__(self) -> None:
        if self.n_init != "auto":
            check_count("n_init", self.n_init, alternative='"auto" or ')
        if self.tol != "auto":
            check_amount("tol", self.tol, alternative='"auto" or ')
        check_count("max_iter", self.max_iter, least=0)
        check_choice("solver", self.solver, SOLVERS)
