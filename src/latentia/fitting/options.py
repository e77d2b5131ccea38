"""What a definition declares of its input: arguments with one value a row, and flags."""

from collections.abc import Callable, Mapping
from enum import Enum, auto
from typing import NamedTuple, TypeAlias

from latentia.data.row_arguments import CENSORED

Arguments: TypeAlias = Mapping[str, object]  # per-row arguments, by their names in `fit`


class Role(Enum):
    WEIGHT = auto()
    LABEL = auto()
    SEQUENCE = auto()  # an id for each row; `lengths` may stand in for it
    GROUP = auto()  # an id for each row; the rows of a group share their hidden variables
    CENSORED = auto()  # true where a cell is only a lower bound; it may be a dict, by column
    TARGET = auto()  # numbers that are modelled, and that a prediction does without
    GIVEN = auto()  # numbers that are taken as given


class PerRow(NamedTuple):
    """An argument of `fit`. Targets and given numbers reach the model in `Batch.per_row`."""

    name: str
    role: Role
    flag: str  # without its dashes
    help: str
    default: float | None = None
    bounds_target: bool = False  # so a prediction takes it only when it is handed over


WEIGHTS = PerRow("sample_weight", Role.WEIGHT, "weights", "How many copies each row counts as.")
SURVEY = PerRow(
    "survey_weight", Role.WEIGHT, "survey-weights", "Sampling weights, whose scale means nothing."
)
WEIGHTED = WEIGHTS, SURVEY  # every model takes either
CLUSTER = "cluster"  # an argument of inference: the school or site of each row
LABELS = PerRow("labels", Role.LABEL, "labels", "Known classes; empty where unknown.")
CENSORING = PerRow(CENSORED, Role.CENSORED, "censored", "1 where a time is only a lower bound.")
SEQUENCES = PerRow("sequences", Role.SEQUENCE, "sequence", "Which series each row is of.")


class Flag(NamedTuple):
    """An option that the command can set. With no metavar it is a switch."""

    name: str  # without its dashes
    option: str
    help: str
    metavar: str = ""
    choices: Mapping[str, object] | None = None  # the option's value for each word
    parse: Callable[[str], object] = str
    default: str | None = None  # a word, if the command's default is not the library's
    names_columns: bool = False  # with commas between them; "intercept" may be among them


ARCSINH = Flag(
    "arcsinh",
    "arcsinh",
    "Take measurements as arcsinh(x / this), as for cells.",
    "COFACTOR",
    parse=float,
)
DEVICE = Flag("device", "device", "For k-means and Gaussian mixtures: fit on a GPU.", "cuda")
# The command has one flag of a name. Each model gives its own `choices`.
INITIAL = Flag("initial", "initial", "How a series begins: free, stationary or diffuse.", "NAME")
NOISE_TYPE = Flag(
    "noise",
    "noise_type",
    "diagonal; isotropic for factor, which is PCA; or full for statespace.",
    "NAME",
)
