"""`Definition` holds one model's options, and tells the other layers how to fit and show it."""

import functools
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import TYPE_CHECKING, ClassVar, Literal, NamedTuple, Protocol, Self, TypeAlias, cast

import numpy as np

from latentia.data.batch import Batch
from latentia.data.messages import check_choice
from latentia.data.partitioned.row_sets import Rows
from latentia.data.row_arguments import COMMON, Arguments, RowArgument
from latentia.data.schema import Schema
from latentia.data.tables import Table
from latentia.data.timeline import Timeline
from latentia.data.to_device import check_device_name
from latentia.data.types import Array, Params
from latentia.engine.executor import Executor
from latentia.engine.model import EFFORTS
from latentia.engine.result import (
    Result,
    Settings,
    Step,
    check_amount,
    check_count,
)
from latentia.engine.seeds import Seed
from latentia.engine.thread_pool import Pool
from latentia.families.attributes import Attribute, Axis
from latentia.families.prior import Prior
from latentia.fitting.attribute_trees import Tree
from latentia.fitting.dataset import Dataset
from latentia.fitting.description import Description
from latentia.fitting.flags import Flag
from latentia.fitting.layout import Layout
from latentia.models.abilities import Fittable

if TYPE_CHECKING:
    from latentia.fitting.fit import Fit

Attributes: TypeAlias = Mapping[str, Tree]  # by name, such as "means_"
Grid: TypeAlias = dict[str, list[object]]  # the values to try for each option


class UserStart(NamedTuple):
    """The starting values or the starting assignment that the user gave."""

    values: Attributes
    assignment: Rows | None = None  # the assigned rows, with their groups as labels


class Problem(NamedTuple):
    """The model that the engine is asked to fit, with its layout and any given start."""

    model: Fittable
    layout: Layout
    start: Params = None  # complete parameters; if given, no other start is tried
    keeps_order: bool = False  # whether the user's start or labels numbered the components
    # Whether the prior on spreads is dropped if the best start can do without it.
    may_drop_prior: bool = False


class Moments(NamedTuple):
    """The column means, standard deviations and group shares that a model implies."""

    mean: Array
    deviation: Array
    shares: Array | None = None


@dataclass(frozen=True, kw_only=True, eq=False)
class Definition(ABC):
    """One model's options, and all that the other layers need to know of the model.

    docs/new-model.md shows how to write one. The fields here say how any model is run.
    """

    name: ClassVar[str]  # written into saved files, so it never changes
    command: ClassVar[str]  # the value of `--model` that selects it
    noun: ClassVar[str] = "group"  # what users are told that a component is called
    size_option: ClassVar[str] = "n_components"
    default_max_size: ClassVar[int] = 9  # the largest size in the default grid of a selection

    counts_groups: ClassVar[bool] = (
        False  # whether the criterion for that grid is "groups", not BIC
    )
    why_no_errors: ClassVar[str] = ""  # the reason, if standard errors mean nothing for the model
    row_arguments: ClassVar[tuple[RowArgument, ...]] = COMMON
    flags: ClassVar[tuple[Flag, ...]] = ()
    reading_options: ClassVar[tuple[str, ...]] = ()  # the options that change how a table is read
    # The names that `from_parameters` takes besides those in `attributes`.
    extra_attributes: ClassVar[tuple[str, ...]] = ()
    takes_text: ClassVar[bool] = False
    # For a model that takes text: if set, the command leaves out columns of any other family.
    only_family: ClassVar[str] = ""
    needs_order: ClassVar[bool] = (
        False  # whether the levels of a category must run from low to high
    )
    takes_sparse: ClassVar[bool] = False
    takes_device: ClassVar[bool] = False
    # Whether `latentia compile` also fits wide tables and rare options, for their further kernels.
    has_many_kernels: ClassVar[bool] = False
    has_likelihood: ClassVar[bool] = True
    degenerate_message: ClassVar[str] = "the best fit found is degenerate"

    effort: str = "auto"
    n_init: int | Literal["auto"] = "auto"
    solver: str = "auto"
    tol: float | Literal["auto"] = "auto"
    max_iter: int = 1000
    random_state: Seed = None
    warm_start: bool = False
    n_jobs: int | None = None
    verbose: int | Literal["auto"] = "auto"
    fixed: Collection[str] | Mapping[str, Tree] = ()

    def __post_init__(self) -> None:
        check_count(self.size_option, self.options[self.size_option])
        check_choice("effort", self.effort, EFFORTS)
        if self.verbose != "auto" and not isinstance(self.verbose, bool | np.bool_):
            check_count("verbose", self.verbose, least=0, alternative='"auto" or ')
        if self.arcsinh_cofactor is not None:
            check_amount("arcsinh", self.arcsinh_cofactor, alternative="None or ")
        check_device_name(self.options.get("device"))
        self.settings()
        if self.held_entries and self.solver == "online":
            raise ValueError('single entries cannot be held with solver="online"')

    # Every definition implements these five.

    @property
    @abstractmethod
    def attributes(self) -> Mapping[str, Attribute]:
        """The fitted attributes that hold the parameters."""

    @abstractmethod
    def model(self, layout: Layout) -> Fittable:
        """Build the engine's model, which holds any fixed parameters."""

    @abstractmethod
    def export(self, layout: Layout, model: Fittable, params: Params) -> Attributes:
        """Convert parameters to fitted attributes, on the scale of the table's columns."""

    @abstractmethod
    def restore(self, layout: Layout, attributes: Attributes) -> tuple[Fittable, Params]:
        """Rebuild the model and parameters from attributes whose shapes and ranges have been checked."""

    @abstractmethod
    def describe(self, fit: "Fit", errors: Attributes | None = None) -> Description:
        """Describe the fit for summaries and reports, with any standard errors in `errors`."""

    def axis_names(self, layout: Layout) -> Mapping[Axis, Sequence[str]]:
        """The labels along those axes of the attributes that the table does not name."""
        return {}

    @property
    def component_names(self) -> list[str]:
        """The names that the options give the components, if they give any."""
        return []

    def transform_names(self, layout: Layout) -> list[str]:
        """The names of the columns that the command writes for the model's `transform`."""
        return [f"{self.noun}_{j}" for j in range(self.k)]

    @property
    def keeps_diagonals(self) -> bool:
        """Whether a fit holds each component's covariance as its diagonal, which users see as a matrix."""
        return False

    # Reading a table

    @property
    def arcsinh_cofactor(self) -> float | None:
        """The c with which continuous columns are read as arcsinh(x / c), or None."""
        return cast(float | None, self.options.get("arcsinh"))

    @property
    def gpu(self) -> str | None:
        """The GPU that runs the passes, or None for the CPU."""
        device = self.options.get("device")
        return None if device in (None, "cpu") else str(device)

    def unused_columns(self, table: Table) -> Collection[str]:
        """The table's columns that the options leave out of the model."""
        return ()

    def chosen_families(self, names: list[str]) -> Mapping[str, str]:
        """The family of each column for which the options override the default for its type."""
        return {}

    def infer_amounts(self, data: Dataset, is_open: Array, start: object) -> tuple[int, ...]:
        """The positions of the numbers to model as amounts, among those whose family `is_open`."""
        return ()

    def timeline_for(self, found: Timeline, start: object) -> Timeline:
        """How the model treats times, given what they were found to be. Raise if it cannot take them.

        By default it sees them as they are, in `batch.units.times`.
        """
        return found.in_days()

    @property
    def lagged(self) -> tuple[int, ...]:
        """The lags of the target that are predictors, as the last columns of the rows."""
        return ()

    def may_lack(self, schema: Schema) -> Collection[int]:
        """The positions of the predictors that may be missing in a row."""
        return ()

    def check_arguments(self, rows: Batch, arguments: Arguments) -> None:
        """Raise if the model cannot take the values of a row argument, which `rows` hold by now."""
        return

    def learn_layout(self, data: Dataset, pool: Pool) -> Layout:
        return Layout(data.schema, data.families, data.profile(pool))

    def check_rows(self, layout: Layout, rows: Batch) -> None:
        """Raise if these rows are impossible under a fitted model with this layout."""
        return

    def training_rows(self, data: Dataset, layout: Layout, pool: Pool) -> Rows:
        """The rows in the form that the E-step reads."""
        return data.counted

    # Fitting

    @property
    def start_names(self) -> list[str]:
        return [
            name
            for name, declared in self.attributes.items()
            if declared.can_fix or not declared.is_optional
        ]

    @property
    def fixable(self) -> list[str]:
        return [name for name, declared in self.attributes.items() if declared.can_fix]

    def starting_values(
        self, layout: Layout, user_values: Attributes, previous: "Fit | None"
    ) -> Attributes:
        """Merge the starting values from the user's `start`, a previous fit and any options."""
        previous_values = previous.attributes if previous else {}
        return {
            name: previous_values[name] for name in self.start_names if name in previous_values
        } | {**user_values}

    @property
    def has_auto_prior(self) -> bool:
        """Whether the prior is chosen automatically, and not by the user."""
        return False

    def first_prior(self, data: Dataset, pool: Pool, *, is_started: bool) -> Prior:
        """The prior under which starts compete. `is_started` says that the user gave a complete start."""
        return Prior(row_weight=data.row_weight, n_rows=data.n_rows)

    def build_problem(
        self, data: Dataset, layout: Layout, given: UserStart, pool: Pool
    ) -> Problem | None:
        """Build the problem, or return None to have it built in the default way.

        Override this for a model that can start from an assignment, or from only some attributes.
        """
        return None

    def finish_fit(self, fit: "Fit", rows: Rows, pool: Pool) -> "Fit":
        """Add to the fit any results that need another pass over the rows."""
        return fit

    def degeneracy_reason(self, data: Dataset, problem: Problem, result: Result[Params]) -> str:
        """Why the best optimum is degenerate, though the search could not do better, or "" if it is not."""
        return ""

    def warnings(self, data: Dataset, problem: Problem, result: Result[Params]) -> Iterator[str]:
        """Yield the warnings that the user should see before trusting a fit."""
        return iter(())

    def derived(self, fit: "Fit") -> Mapping[str, Callable[[], object]]:
        """A function for each attribute that follows from the others and is computed only if read."""
        return {}

    # Choosing among models

    @property
    def only_size(self) -> int | None:
        """The one size that a selection tries by default, if the model or its options settle it."""
        return None

    def unscored_log_density(self, layout: Layout, rows: Batch) -> float:
        """A stand-in for the log density of the cells that the likelihood takes as given.

        Criteria add it, so that they compare models on the same cells, whatever their units.
        """
        return 0.0

    def size_limit(self, layout: Layout) -> float:
        """The most components that the columns can identify, where that is known."""
        return math.inf

    def grid(self, layout: Layout) -> Grid:
        """The options to try by default, besides the size."""
        return {}

    def is_standardized(self, layout: Layout) -> bool:
        """Whether the columns are standardized because the model depends on their scales."""
        return False

    # Building a model from its parameters, with no table

    def completed(self, given: Attributes) -> tuple[Self, Attributes]:
        """The definition and the attributes, each completed with what the `given` attributes imply."""
        return self, given

    def implied_layout(self, given: Attributes) -> Layout | None:
        """The layout that the attributes imply, or None if the columns are simply their last axis."""
        return None

    def moments(self, layout: Layout, attributes: Attributes) -> Moments:
        return Moments(layout.profile.mean, layout.profile.deviation)

    # The rest follows from the above.

    @functools.cached_property
    def options(self) -> dict[str, object]:
        return {option.name: getattr(self, option.name) for option in fields(self)}

    def with_options(self, changes: Mapping[str, object]) -> Self:
        return replace(self, **changes)  # type: ignore[arg-type]

    @property
    def k(self) -> int:
        return int(getattr(self, self.size_option))

    @property
    def n_groups(self) -> int:
        """The number of components, plus one if there is a background of outliers."""
        return self.k

    @property
    def held(self) -> frozenset[str]:
        """The names of the attributes that the option `fixed` keeps at their starting values, whole."""
        if isinstance(self.fixed, Mapping):
            return frozenset()
        return frozenset([self.fixed] if isinstance(self.fixed, str) else self.fixed or ())

    @property
    def held_entries(self) -> Mapping[str, Tree]:
        """The arrays that the option `fixed` gives by attribute, in which NaN is a free entry."""
        return self.fixed if isinstance(self.fixed, Mapping) else {}

    @classmethod
    def takes(cls, argument: RowArgument) -> bool:
        return argument in cls.row_arguments

    def settings(self, callback: Callable[[Step], object] | None = None) -> Settings:
        return Settings(self.n_init, self.solver, self.tol, self.max_iter, callback)


# What only a few definitions can do. Each names the protocols that it meets among its bases.


class HidesComponents(Protocol):
    @abstractmethod
    def shown(self, fit: "Fit") -> "Fit":
        """The part of a fit that summaries and pictures show. Its groups keep their numbers."""


class HasAveragedAttributes(Protocol):
    @abstractmethod
    def averages(self, model: Fittable, params: Params, executor: Executor) -> Attributes:
        """The attributes that depend on the rows as well as the parameters, for their standard errors."""


class HasReferenceModels(Protocol):
    @abstractmethod
    def reference_models(self) -> tuple[Definition, Definition]:
        """The saturated model and the independence model that fit indices compare with."""

    @abstractmethod
    def covariance(self, attributes: Attributes) -> Array:
        """The covariance matrix of the columns that these attributes imply."""
