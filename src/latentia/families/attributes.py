"""How a fitted attribute is declared: what its values are, their range, and their axes."""

from enum import Enum, auto
from typing import NamedTuple


class Range(Enum):
    """The values that an attribute may take."""

    FREE = auto()
    POSITIVE = auto()
    VARIANCE = auto()  # 0 or more, in the table's units
    RATE = auto()  # 0 or more: the mean of a count
    INTENSITY = (
        auto()
    )  # the rates of a Markov chain: 0 or more, with minus their sum on the diagonal
    CHANCE = auto()  # from 0 to 1
    PROBABILITY = auto()  # they add up to 1 along the last axis
    COVARIANCE = auto()  # matrices in the last two axes
    CORRELATION = auto()


class Axis(Enum):
    """What an axis of an attribute runs over."""

    COMPONENT = auto()
    GROUP = auto()  # the components, and then any background of outliers
    COLUMN = auto()  # the table's columns, or in a family's field that family's columns
    LEVEL = auto()  # the attribute is a dict, with an array for each categorical column
    TERM = auto()  # the terms of the design matrix
    COVARIATE = auto()  # the terms of a second design, such as that of a regression's zeros
    INNER = auto()  # named by the definition: factors, random effects or an item's steps
    PART = auto()  # named by the definition: the parts of each component's own mixture
    FAMILY = auto()  # the attribute is a dict of distributions, whose families declare their fields


class Attribute(NamedTuple):
    """The declaration of one fitted attribute, from which it is checked and reported."""

    noun: str  # for one value, as in "group 0: mean of age"
    range: Range
    axes: tuple[Axis, ...]
    can_fix: bool = False
    is_optional: bool = False  # if so, it is no starting value, and `from_parameters` may omit it
    joiner: str = "of"  # the word before the name on the last axis
    has_reference: bool = False  # the first component's values are 0 by convention
    is_effect: bool = False  # if so, a test against zero means something
    json_key: str = ""  # by default, its name without the trailing underscore

    def within(self, distributions: "Attribute") -> "Attribute":
        """Return this field of a family as it appears in `distributions`, which may run over parts."""
        are_parts = Axis.PART in distributions.axes
        return self._replace(axes=(Axis.PART, *self.axes[1:])) if are_parts else self


BY_COLUMN = Axis.COMPONENT, Axis.COLUMN
MEANS = Attribute("mean", Range.FREE, BY_COLUMN)
COVARIANCES = Attribute("variance", Range.COVARIANCE, (*BY_COLUMN, Axis.COLUMN))
