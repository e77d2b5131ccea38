"""`RowArgument` declares an argument that comes with each row, such as weights or an offset.

The declaration is all that the library, the command, partitioned tables and saved models know of the
argument. Those that several models share are declared here.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, Flag, auto
from typing import Any, TypeAlias

from latentia.data.row_values import (
    row_flags,
    row_keys,
    row_numbers,
    row_vectors,
    row_weights,
)
from latentia.data.tables import Table
from latentia.data.types import Array

Arguments: TypeAlias = Mapping[str, object]  # the values that a call was given, by name


# What a fit keeps of each argument that it was given: the name of its column, or None if it came as
# values. For `Shape.CELL` it may be a dict of those, by the column that they are for.
Remembered: TypeAlias = Mapping[str, str | Mapping[str | int, str | None] | None]


class Shape(Enum):
    """What an argument has one value for."""

    ROW = auto()
    # An (n, d) array, or a dict from column to values. The model gets it as (n, d).
    CELL = auto()
    # One value for each unit, or one for each row that agree within each unit.
    UNIT = auto()


class Call(Flag):
    """The kinds of call that read a table."""

    FIT = auto()
    POSTERIOR = auto()  # an answer for each row, given all that it holds, such as its group
    TOTAL = auto()  # a weighted total of such answers, such as BIC
    ERRORS = auto()  # standard errors, and tests
    PREDICT = auto()  # each row's target, from its predictors alone
    R_SQUARED = auto()  # those predictions against the targets
    SAMPLE = auto()  # new targets or cells for the rows' predictors

    NONE = 0
    LIKELIHOOD = POSTERIOR | TOTAL | ERRORS
    WEIGHTED = TOTAL | ERRORS | R_SQUARED
    AFTER_FIT = LIKELIHOOD | PREDICT | R_SQUARED | SAMPLE
    ALL = FIT | AFTER_FIT


@dataclass(frozen=True, eq=False)
class RowArgument:
    """An argument of `fit` and of later calls. Its values may be the name of a column.

    Attributes:
        name: Its name in Python.
        flag: The command's flag that names its column, without the dashes; or "" for none.
        help: The help of that flag.
        shape: What it has one value for.
        read: Turns the user's values into an array; see `row_values`.
        is_encoded: False if its values do not reach the batch as an array of their own.
        field: The field of `Batch` that takes the array. By default it goes into `per_row`.
        is_text: Whether the command reads its column as written, and not as numbers.
        default: Its value in a call that is not given it, or None to leave it out of the batch.
        accepted_by: The calls to which it means something. Others refuse it.
        needed_by: The calls whose answer depends on it. If the fit had it, they take the column
            that the fit named, and refuse a table that lacks it.
        recalled_by: Further calls that take that column, if the table has it.
        alternatives: The arguments that can stand in its place. It cannot be given with the first.
    """

    name: str
    flag: str = ""
    help: str = ""
    shape: Shape = Shape.ROW
    read: Callable[[Table, Any, str], Array] = row_numbers
    is_encoded: bool = True
    field: str = ""
    is_text: bool = False
    default: float | None = None
    accepted_by: Call = Call.ALL
    needed_by: Call = Call.AFTER_FIT
    recalled_by: Call = Call.NONE
    alternatives: tuple[str, ...] = ()


@dataclass(frozen=True, eq=False)
class UnitIds(RowArgument):
    """An id for each row, which says which unit the row belongs to.

    Attributes:
        are_sequences: Whether the units are sequences. With no ids, the table is then one sequence.
        numbers_sorted_ids: Whether units are numbered by their sorted ids, and not as they appear.
    """

    is_encoded: bool = False
    is_text: bool = True
    are_sequences: bool = False
    numbers_sorted_ids: bool = False


def unit_ids_of(declared: Sequence[RowArgument]) -> UnitIds | None:
    return next((argument for argument in declared if isinstance(argument, UnitIds)), None)


def named_columns(arguments: Arguments) -> set[str]:
    """The columns of the table that hold arguments, and so are not modelled."""
    names = set()
    for values in arguments.values():
        if isinstance(values, Mapping):
            names |= named_columns(values)
        elif isinstance(values, str):
            names.add(values)
    return names


WEIGHTS = RowArgument(
    "sample_weight",
    "weights",
    "The column that says how many copies each row counts as.",
    Shape.UNIT,
    row_weights,
    field="weights",
    needed_by=Call.NONE,
    recalled_by=Call.WEIGHTED,
    alternatives=("survey_weight",),
)
SURVEY_WEIGHTS = RowArgument(
    "survey_weight",
    "survey-weights",
    "The column of sampling weights in a survey.",
    Shape.UNIT,
    row_weights,
    field="weights",
    needed_by=Call.NONE,
    recalled_by=Call.WEIGHTED,
    alternatives=("sample_weight",),
)
# The sampling cluster of each row, such as its school. A fit only leaves its column out.
SITES = RowArgument(
    "cluster",
    "cluster-by",
    "Add standard errors that are clustered by this column, such as the school.",
    read=row_keys,
    is_text=True,
    accepted_by=Call.FIT | Call.ERRORS,
    needed_by=Call.NONE,
)
# A starting assignment. A dict of starting values has the same name, and is no row argument.
START = RowArgument("start", is_encoded=False, accepted_by=Call.FIT, needed_by=Call.NONE)
COMMON = WEIGHTS, SURVEY_WEIGHTS, SITES, START  # every model takes these

LABELS = RowArgument(
    "labels",
    "labels",
    "A column of known classes, empty where the class is unknown.",
    field="labels",
    is_text=True,
    accepted_by=Call.FIT | Call.LIKELIHOOD,
    needed_by=Call.NONE,
)
CENSORED = RowArgument(
    "censored",
    "censored",
    "A column that is 1 where a time is only a lower bound.",
    Shape.CELL,
    row_flags,
)

TARGET = RowArgument(
    "y",
    "target",
    "The column that a regression predicts.",
    accepted_by=Call.FIT | Call.LIKELIHOOD | Call.R_SQUARED,
    needed_by=Call.LIKELIHOOD | Call.R_SQUARED,
)

PERSONS = UnitIds(
    "groups",
    "person",
    "The column of person ids. All of a person's rows are in one group.",
    accepted_by=~Call.PREDICT,
    needed_by=Call.LIKELIHOOD | Call.SAMPLE,
    recalled_by=Call.R_SQUARED,
)
SEQUENCES = UnitIds(
    "sequences",
    "sequence",
    "The column that tells several series apart.",
    alternatives=("lengths", "previous"),
    are_sequences=True,
)
LENGTHS = RowArgument("lengths", is_encoded=False, needed_by=Call.NONE)
# The belief about the state just before each sequence began, from an earlier call of `filter`.
PREVIOUS = RowArgument(
    "previous", shape=Shape.UNIT, read=row_vectors, accepted_by=Call.AFTER_FIT, needed_by=Call.NONE
)
# True stands for a frame's index, and False for rows that are even steps in their order.
TIME = RowArgument(
    "time",
    "time",
    'For a series: its dates or times, or "none". By default, the dates.',
    is_encoded=False,
)
SERIES = SEQUENCES, LENGTHS, PREVIOUS, TIME  # every model of sequences takes these
