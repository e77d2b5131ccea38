"""`Family`: the small base class on which users write a distribution of their own."""

import collections
import re
from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np

from latentia.data.messages import check_choice
from latentia.data.types import Array

RANGES = ("real", "location", "positive", "scale", "probability", "direction")
Values = Mapping[str, Any]


class Family:
    """A distribution for columns of a `Mixture` or an `HMM`. Pass the class in `families=`.

    A subclass declares `parameters` and writes `log_density`. Everything else has a default.
    Each method sees one component: `x` is (rows, columns), with no cell missing, and `p` has the
    parameters as attributes, each with a value for every column. So elementwise NumPy is enough.

    Attributes:
        parameters: The range of each, by name: "real", "positive" or "probability"; or, for one in
            the column's own units, "location" or "scale"; or "direction", a vector of length 1.
        name: The family's name in `distributions_` and in files. By default it is the class's name,
            in lower case.
        support: What a cell must be, to complete "... is not".
        is_discrete: Whether the cells are whole numbers.
        takes_rows: Whether the columns are modelled together. `log_density` then gives one value a
            row, and only a "location" or a "direction" has a value for each column.

    Examples:
        >>> class Exponential(lt.Family):
        ...     parameters = {"mean": "scale"}
        ...
        ...     def log_density(self, x, p):
        ...         return -x / p.mean - np.log(p.mean)
        >>> model = lt.Mixture(1, families=Exponential).fit([[1.0], [2.0], [6.0]])
        >>> model.distributions_["exponential"].mean.round(2)
        array([[3.]])
    """

    parameters: ClassVar[Mapping[str, str]] = {}
    name: ClassVar[str]
    support: ClassVar[str] = "a number"
    is_discrete: ClassVar[bool] = False
    takes_rows: ClassVar[bool] = False
    Parameters: ClassVar[Any]

    def __init_subclass__(cls) -> None:
        if "name" not in vars(cls):
            cls.name = re.sub("(?<=[a-z])(?=[A-Z])", "_", cls.__name__).lower()
        for name, range_name in cls.parameters.items():
            check_choice(f"range of {name}:", range_name, RANGES)
            if range_name == "direction" and not cls.takes_rows:
                raise TypeError(f"{name} is a direction, so {cls.__name__} needs takes_rows = True")
        names = [*cls.parameters]
        cls.Parameters = collections.namedtuple("Parameters", names, module=cls.__module__)  # type: ignore[misc]
        cls.Parameters.__qualname__ = f"{cls.__qualname__}.Parameters"  # by which pickle finds it

    def log_density(self, x: Array, p: Any) -> Array:
        """Return the log density of each cell, with every constant included."""
        raise NotImplementedError

    def statistics(self, x: Array, p: Any) -> Values:
        """Return named arrays, with a row for each row of `x`, whose averages the M-step needs."""
        raise NotImplementedError

    def m_step(self, means: Values, p: Any) -> Values:
        """Return better parameters, by name, from the component's averages of the statistics.

        Without this and `statistics`, the M-step is a Newton step on finite differences of
        `log_density`.
        """
        raise NotImplementedError

    def outside(self, x: Array) -> Array:
        """Return True for the cells that the family cannot emit. Here NaN is a missing cell."""
        return np.zeros(x.shape, bool)

    def prepare(self, x: Array) -> Array:
        """Return the `x` that the density and the statistics take, such as the cells' logarithms.

        The result is cached.
        """
        return x

    def start(self, mean: Array, deviation: Array) -> Values:
        """Return any parameters that the columns' moments suggest. The rest begin in mid-range."""
        return {}

    def log_survival(self, x: Array, p: Any) -> Array:
        """Return the log probability of a value above each cell. This allows censored cells."""
        raise NotImplementedError

    def censored_statistics(self, x: Array, p: Any) -> Values:
        """Return the expected `statistics` of a value above each cell.

        Without this, the M-step on censored cells is a Newton step.
        """
        raise NotImplementedError

    def bound(self, means: Values, p: Any) -> Any:
        """Return the average log density, up to a constant. It only makes standard errors quicker."""
        raise NotImplementedError

    def moments(self, p: Any) -> tuple[Array, Array]:
        """Return each column's mean and standard deviation.

        By default they are integrated numerically over the table's range.
        """
        raise NotImplementedError

    def sample(self, p: Any, n: int, rng: np.random.Generator) -> Array:
        """Draw `n` rows. By default they are drawn from the density over the table's range."""
        raise NotImplementedError

    def has_collapsed(self, p: Any) -> bool:
        """Whether the component sits on one repeated value, where the likelihood has no limit."""
        return False


def overrides(kind: type[Family], method: str) -> bool:
    """Whether the subclass `kind` overrides this method of `Family`."""
    return getattr(kind, method) is not getattr(Family, method)
