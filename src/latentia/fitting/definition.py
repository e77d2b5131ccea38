"""`Definition` holds one model's options, and tells the other layers how to fit and show it."""

import functools
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import TYPE_CHECKING, ClassVar, Literal, NamedTuple, Self, TypeAlias, cast

import numpy as np

from latentia.data.batch import Batch
from latentia.data.messages import check_choice
from latentia.data.partitioned.row_sets import Rows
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
from latentia.families.catalogue import name_of
from latentia.families.prior import Prior
from latentia.fitting.abilities import Fittable
from latentia.fitting.attribute_trees import Tree
from latentia.fitting.dataset import Dataset
from latentia.fitting.description import Description
from latentia.fitting.layout import Layout
from latentia.fitting.options import WEIGHTED, Arguments, Flag, PerRow, Role

if TYPE_CHECKING:
    from latentia.fitting.fit import Fit

Attributes: TypeAlias = Mapping[str, Tree]  # by name, such as "means_"
Grid: TypeAlias = dict[str, list[object]]  # the values to try for each option


class UserStart(NamedTuple):
    """What the user gave to start from."""

    values: Attributes
    assignment: Rows | None = None  # the rows that it places, with their groups as labels


class Problem(NamedTuple):
    """What the engine is asked to solve."""

    model: Fittable
    layout: Layout
    start: Params = None  # complete parameters, which are run alone
    keeps_order: bool = False  # whether the user's start or labels numbered the components
    may_drop_prior: bool = (
        False  # whether the prior on spreads goes, if the winner can do without it
    )


class Moments(NamedTuple):
    """What a model expects of a table."""

    mean: Array
    deviation: Array
    shares: Array | None = None


@dataclass(frozen=True, kw_only=True, eq=False)
class Definition(ABC):
    """One model's options, and all that the other layers need to know of the model.

    docs/new-model.md shows how to write one. The fields here say how any model is run.
    """

    name: ClassVar[str]  # in files, so it never changes
    command: ClassVar[str]  # for `--model`
    noun: ClassVar[str] = "group"  # for a component
    size_option: ClassVar[str] = "n_components"
    default_max_size: ClassVar[int] = 9  # size in the default grid
    searches_sizes: ClassVar[bool] = True  # whether that grid has other sizes
    why_no_errors: ClassVar[str] = ""  # if standard errors mean nothing for it
    per_row: ClassVar[tuple[PerRow, ...]] = WEIGHTED
    flags: ClassVar[tuple[Flag, ...]] = ()
    reading_options: ClassVar[tuple[str, ...]] = ()  # those that change how a table is read
    extra_attributes: ClassVar[
        tuple[str, ...]
    ] = ()  # names that `from_parameters` takes, besides `attributes`
    takes_text: ClassVar[bool] = False
    only_family: ClassVar[str] = (
        ""  # if it takes text, but the command should leave other columns out
    )
    takes_sparse: ClassVar[bool] = False
    takes_device: ClassVar[bool] = False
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
    fixed: Collection[str] = ()

    def __post_init__(self) -> None:
        check_count(self.size_option, self.options[self.size_option])
        check_choice("effort", self.effort, EFFORTS)
        if self.verbose != "auto" and not isinstance(self.verbose, bool | np.bool_):
            check_count("verbose", self.verbose, least=0, alternative='"auto" or ')
        if self.arcsinh_cofactor is not None:
            check_amount("arcsinh", self.arcsinh_cofactor, alternative="None or ")
        check_device_name(self.options.get("device"))
        self.settings()

    # Every definition writes these five.

    @property
    @abstractmethod
    def attributes(self) -> Mapping[str, Attribute]:
        """The fitted attributes that hold the parameters."""

    @abstractmethod
    def model(self, layout: Layout) -> Fittable:
        """The engine's model, which holds whatever is fixed."""

    @abstractmethod
    def export(self, layout: Layout, model: Fittable, params: Params) -> Attributes:
        """The attributes for these parameters, in the table's units."""

    @abstractmethod
    def restore(self, layout: Layout, attributes: Attributes) -> tuple[Fittable, Params]:
        """The way back, from attributes whose shapes and ranges have been checked."""

    @abstractmethod
    def describe(self, fit: "Fit", errors: Attributes | None = None) -> Description: ...

    def axis_names(self, layout: Layout) -> Mapping[Axis, Sequence[str]]:
        """Along the axes of its attributes that the table does not name."""
        return {}

    def transform_names(self, layout: Layout) -> list[str]:
        """Of the columns that the command writes for the model's `transform`."""
        return [f"{self.noun}_{j}" for j in range(self.k)]

    @property
    def keeps_diagonals(self) -> bool:
        """Whether a fit holds each component's covariance as its diagonal, which users see as a matrix."""
        return False

    # Reading a table

    @property
    def arcsinh_cofactor(self) -> float | None:
        """Of the arcsinh that measurements go through."""
        return cast(float | None, self.options.get("arcsinh"))

    @property
    def gpu(self) -> str | None:
        """That which the passes are to run on."""
        return None if (device := self.options.get("device")) in (None, "cpu") else str(device)

    def shown(self, fit: "Fit") -> "Fit":
        """What summaries and pictures show of a fit. Its groups keep their numbers."""
        return fit

    def chosen_families(self, names: list[str]) -> Mapping[str, str]:
        """The columns whose type does not decide their family."""
        return {}

    def family_named(self, name: str) -> str:
        """The same name, which knows its class if the options have a user's family by it."""
        given = self.options.get("families")
        own = given.values() if isinstance(given, Mapping) else [given]
        return name_of(next((kind for kind in own if getattr(kind, "name", None) == name), name))

    def check_per_row(self, values: Mapping[str, Array], names: Mapping[str, str]) -> None:
        """Raise for a per-row number that the model cannot take. `names` are those for a message."""
        return

    def learn_layout(self, data: Dataset, pool: Pool) -> Layout:
        return Layout(data.schema, data.families, data.profile(pool))

    def check_rows(self, layout: Layout, rows: Batch) -> None:
        """Raise if a fitted model cannot have made these rows."""
        return

    def training_rows(self, data: Dataset, layout: Layout, pool: Pool) -> Rows:
        """What the E-step reads."""
        return data.counted

    # Fitting

    @property
    def start_names(self) -> list[str]:
        return [name for name, declared in self.attributes.items() if not declared.is_optional]

    @property
    def fixable(self) -> list[str]:
        return [name for name, declared in self.attributes.items() if declared.can_fix]

    def starting_values(
        self, layout: Layout, own: Attributes, previous: "Fit | None"
    ) -> Attributes:
        """From the user's `start`, from the fit before a warm one, and from any options."""
        kept = previous.attributes if previous else {}
        return {name: kept[name] for name in self.start_names if name in kept} | {**own}

    @property
    def has_auto_prior(self) -> bool:
        """Whether the user left the prior to the fit."""
        return False

    def first_prior(self, data: Dataset, pool: Pool, *, is_started: bool) -> Prior:
        """That which starts compete under. `is_started` says that the user gave a complete one."""
        return Prior(row_weight=data.row_weight, n_rows=data.n_rows)

    def build_problem(
        self, data: Dataset, layout: Layout, given: UserStart, pool: Pool
    ) -> Problem | None:
        """For a model that can start from a partition, or from only some of its attributes."""
        return None

    def finish_fit(self, fit: "Fit", rows: Rows, pool: Pool) -> "Fit":
        """Add whatever needs the rows once more."""
        return fit

    def degeneracy_reason(self, data: Dataset, problem: Problem, result: Result[Params]) -> str:
        """What makes the best optimum degenerate, though the search could not do better; or ""."""
        return ""

    def warnings(self, data: Dataset, problem: Problem, result: Result[Params]) -> Iterator[str]:
        """What the user should know before trusting a fit."""
        return iter(())

    def averages(self, model: Fittable, params: Params, executor: Executor) -> Attributes:
        """The attributes that depend on the rows as well, for their standard errors."""
        return {}

    def derived(self, fit: "Fit") -> Mapping[str, Callable[[], object]]:
        """Fitted attributes that follow from the others, and are made only if they are read."""
        return {}

    def reference_models(self) -> "tuple[Definition, Definition] | None":
        """For indices of fit: the model with no structure, and that of independent columns."""
        return None

    # Choosing among models

    def size_limit(self, layout: Layout) -> float:
        """The most components that the columns can identify, where that is known."""
        return math.inf

    def grid(self, layout: Layout) -> Grid:
        """The options to try by default, besides the size."""
        return {}

    def is_standardized(self, layout: Layout) -> bool:
        """Whether the model depends on units, and puts the columns in their own."""
        return False

    # A model with no table

    def completed(self, given: Attributes) -> tuple[Self, Attributes]:
        """With the options and the attributes that the `given` ones imply."""
        return self, given

    def implied_layout(self, given: Attributes) -> Layout | None:
        """For a model whose columns are not simply those of its attributes' last axis."""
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
        """With any background of outliers."""
        return self.k

    @property
    def held(self) -> frozenset[str]:
        return frozenset([self.fixed] if isinstance(self.fixed, str) else self.fixed or ())

    @classmethod
    def argument(cls, role: Role) -> PerRow | None:
        return next((declared for declared in cls.per_row if declared.role is role), None)

    def has_units(self, arguments: Arguments) -> bool:
        """Whether rows come in sequences or in groups, which no part of a table may cut."""
        group = self.argument(Role.GROUP)
        return bool(
            self.argument(Role.SEQUENCE) or (group and arguments.get(group.name) is not None)
        )

    def settings(self, callback: Callable[[Step], object] | None = None) -> Settings:
        return Settings(self.n_init, self.solver, self.tol, self.max_iter, callback)
