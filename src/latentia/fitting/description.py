"""`Description`: a fit as words, tables and figures, in a form that is the same for every model."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import NamedTuple

from latentia.data.types import Array
from latentia.fitting.group_profiles import Groups


class Section(NamedTuple):
    """A titled table. The columns in `left` hold words; the others line up on the right."""

    title: str
    header: Sequence[str] = ()
    rows: Sequence[Sequence[str]] = ()
    notes: Sequence[str] = ()
    left: Sequence[int] = (0,)


class Card(NamedTuple):
    """A short summary of one component."""

    title: str
    share: str
    marks: list[tuple[str, str]]  # what sets it apart, as (words, formatted value)


class Figure(Enum):
    """The kinds of figure that a report can draw."""

    STATES = auto()
    SCATTER = auto()
    PROFILES = auto()
    ITEMS = auto()
    LINES = auto()
    LOADINGS = auto()
    SIGNAL = auto()
    PARTS = auto()
    CURVES = auto()


class Loadings(NamedTuple):
    """The standardized loadings of the columns on a model's factors."""

    columns: list[str]
    values: Array  # (columns, k), from -1 to 1
    shares: Array  # of the standardized variance, by factor
    factors: list[str]  # their names


class Loss(NamedTuple):
    """The loss that a model with no likelihood minimizes. It is minus the objective."""

    name: str
    meaning: str


@dataclass(frozen=True)
class Description:
    """All that summaries and reports say about a fitted model."""

    title: str  # such as "Mixture of 3 groups"
    lead: str  # the finding, in a sentence or two
    remarks: Sequence[str] = ()  # on the model's form
    groups: Groups | None = None
    tables: Sequence[Section] = ()  # besides those of the groups
    cards: Sequence[Card] = ()  # by default, from the groups' profiles
    figures: Sequence[Figure] = ()
    loadings: Loadings | None = None
    loss: Loss | None = None
    subject: str = ""  # what was found, for a page's title; by default a count such as "3 groups"
    heading: str = ""  # of the chapter with the figures; by default it speaks of the groups
    fields: Mapping[str, object] = field(default_factory=dict)  # for `--json`, besides attributes
    # Further tables for a workbook, by title. Each has its columns by name.
    sheets: Mapping[str, Mapping[str, Sequence[str] | Array]] = field(default_factory=dict)
