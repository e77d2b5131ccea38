"""`Fit` is a fitted model: its definition, its parameters and the record of its training."""

import functools
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any, NamedTuple

import numpy as np

from latentia.data.formatting import count, number
from latentia.data.row_arguments import Remembered, RowArgument
from latentia.data.schema import Level
from latentia.data.types import Array, Params
from latentia.engine.abilities import has
from latentia.engine.online import OnlineState
from latentia.engine.result import (
    History,
    SearchReport,
    Status,
)
from latentia.fitting.criteria import SampleSize, criteria
from latentia.fitting.definition import Attributes, Definition, HidesComponents
from latentia.fitting.layout import Layout
from latentia.fitting.row_figures import RowFigures
from latentia.models.abilities import Fittable


class Notice(NamedTuple):
    """A warning as a value. The library raises it, and the command prints it."""

    message: str
    is_about_convergence: bool = False


class Notes(NamedTuple):
    """A record of how the table was read. Only the command fills it in."""

    n_rows: int | None = None
    ignored: Mapping[str, str] = {}  # the columns that were left out, each with the reason
    time: str | None = None  # the value of `--time`
    missing: Sequence[tuple[str, str]] = ()  # codes for a missing cell, as (column or "", code)
    not_missing: Sequence[tuple[str, str]] = ()  # likewise, values that are no such codes
    compensate: bool = True  # whether the spillover matrices of FCS files were applied
    # The share of rows to flag as unusual, and the score below which a row is flagged.
    flag: Sequence[float] = ()


class Training(NamedTuple):
    """The totals over the training rows, and how the search went."""

    weight: float
    objective: float  # the log-likelihood, or minus the loss; with no prior in it
    trace: Array
    mean_trace: Array  # the trace divided by the weight, which `partial_fit` raises at each step
    status: Status
    n_passes: int
    search: SearchReport
    assignment_totals: Array | None = None  # see `prediction.assignment_totals`
    labels: Array | None = None  # of each row, if the model keeps them
    row_weight: float = 1.0  # the weight that counts as one row
    objection: str = ""  # why the prior could not be dropped
    degeneracy_reason: str = ""  # why the fit is degenerate, if not for the model's usual reason
    size: SampleSize | None = None  # None if it was not recorded, and every row counts
    n_units: float | None = None  # the n of the criteria, if they count units and not rows
    n_persons: float | None = None  # if shares and assignments count persons and not rows
    row_figures: RowFigures | None = None
    unscored: float = (
        0.0  # what criteria add to the objective; see `Definition.unscored_log_density`
    )
    history: History = History()

    @property
    def sample_size(self) -> SampleSize:
        size = self.size or SampleSize(self.weight / self.row_weight, self.row_weight)
        return size.of_units(self.n_units, self.row_weight)


@dataclass(frozen=True, eq=False)
class Fit:
    """A usable model. It is what is saved, and what inference and reports take."""

    definition: Definition
    layout: Layout
    attributes: Attributes
    n_parameters: int
    shares: Array | None = None  # each group's share of the rows, or of the persons
    training: Training | None = None  # None for a model that was built from its parameters
    classes: list[Level] | None = None  # the names that labels gave the components
    backend: str | None = None  # the library of the training frame, for new rows
    notes: Notes = field(default_factory=Notes)
    warnings: tuple[Notice, ...] = ()
    component_groups: Array | None = None  # each component's group, if some were merged
    online_state: OnlineState | None = None  # the running state of online EM; it is not saved
    whole: "Fit | None" = None  # the full fit, if this is only the part of it that is shown
    arguments: Remembered = field(default_factory=dict)  # the row arguments that the fit had

    @functools.cached_property
    def restored(self) -> tuple[Fittable, Params]:
        """The engine's model and parameters, without the prior on spreads.

        They are always rebuilt from the attributes, so a loaded fit and a fresh one give the same bits.
        """
        if not self.layout.prior.spreads:
            return self.definition.restore(self.layout, self.attributes)
        return self.definition.restore(self.layout.without_spread_prior(), self.attributes)

    @property
    def restored_with_prior(self) -> tuple[Fittable, Params]:
        """The engine's model and parameters under the whole prior, for further EM steps."""
        return (
            self.definition.restore(self.layout, self.attributes)
            if self.layout.prior.spreads
            else self.restored
        )

    def with_training(self, **changes: Any) -> "Fit":
        """The fit with changes to its record. It keeps the engine's model, if that has been rebuilt."""
        assert self.training
        changed = replace(self, training=self.training._replace(**changes))
        if "restored" in vars(self):
            vars(changed)["restored"] = self.restored
        return changed

    @property
    def model(self) -> Fittable:
        return self.restored[0]

    @property
    def params(self) -> Params:
        return self.restored[1]

    @functools.cached_property
    def cache(self) -> dict[Hashable, object]:
        """Values that depend on this fit alone; see `cached`."""
        return {}

    def column_of(self, argument: RowArgument) -> str | None:
        """The column that the fit named for a row argument, if it named one."""
        column = self.arguments.get(argument.name)
        return column if isinstance(column, str) else None

    @property
    def case_noun(self) -> str:
        """What has one group: a person if the rows came with `groups=`, and otherwise a row."""
        return "person" if self.training and self.training.n_persons else "row"

    def __getstate__(self) -> dict[str, object]:
        return {part.name: getattr(self, part.name) for part in fields(self)}

    def array(self, name: str) -> Array:
        return np.asarray(self.attributes[name])

    @property
    def k(self) -> int:
        """The number of groups, not counting any background of outliers."""
        return (
            self.definition.k
            if self.component_groups is None
            else int(self.component_groups.max()) + 1
        )

    @property
    def n_groups(self) -> int:
        return self.k + self.definition.n_groups - self.definition.k

    @property
    def shown(self) -> "Fit":
        """The part of the fit that summaries and pictures show."""
        definition = self.definition
        if self.whole or self.component_groups is not None or not has(definition, HidesComponents):
            return self
        return definition.shown(self)

    @property
    def unmerged(self) -> "Fit":
        """The fit with any merging undone, so that each component is a group, named by its number."""
        if self.component_groups is None:
            return self
        training = self.training and self.training._replace(
            assignment_totals=None, row_figures=None
        )
        return replace(self, component_groups=None, classes=None, training=training)

    @property
    def names(self) -> list[str]:
        """The groups' names: the user's where labels gave some, and otherwise their numbers."""
        if (codes := self.codes) is not None:
            return [str(code) for code in codes]
        known = [str(name) for name in self.classes or self.definition.component_names]
        others = range(len(known), self.k)
        return [*known, *(f"new {j}" if known else str(j) for j in others)]

    @functools.cached_property
    def codes(self) -> list[int] | None:
        """Each group's integer label if the user's were whole numbers other than 0, 1, ...; else None."""
        known = self.classes or ()
        if not known or not all(not isinstance(c, str) and float(c).is_integer() for c in known):
            return None
        first = max(-1, *map(int, known)) + 1
        return [*map(int, known), *range(first, first + self.k - len(known))]

    @property
    def longest_span(self) -> float:
        """A number of steps beyond which a fitted duration is as good as endless: 100 times the rows."""
        return 100 * self.training.sample_size.n if self.training else 1e12

    @property
    def titles(self) -> list[str]:
        """The groups' names as headings, such as "group 0"."""
        noun = self.definition.noun
        return [f"{noun} {name}" if name.lstrip("-").isdecimal() else name for name in self.names]

    @property
    def rows_in_words(self) -> str:
        """The size of the training table, such as "342 rows".

        Weights count as rows. Only the command also records how many rows there were.
        """
        if self.training is None:
            return "rows"
        weight, row_weight = self.training.weight, self.training.row_weight
        if row_weight != 1:
            return f"{count(round(weight / row_weight), 'row')} (with their weights scaled to a mean of 1)"
        n = weight if self.notes.n_rows is None else self.notes.n_rows
        return count(n, "row") + (f" (of total weight {number(weight)})" if n != weight else "")

    @property
    def criteria(self) -> dict[str, float]:
        assert self.training
        training = self.training
        return criteria(
            training.objective + training.unscored, self.n_parameters, training.sample_size
        )
