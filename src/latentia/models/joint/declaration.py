"""`JointModel`, and the kinds of hidden variable that it can have."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from latentia.data.types import Array
from latentia.engine.result import check_count

MAX_NORMAL = 3


@dataclass(frozen=True)
class Classes:
    """A hidden class, numbered from 0. The classes' shares are fitted too, as the parameter "weights".

    Args:
        k: The number of classes.

    Examples:
        >>> lt.Classes(3).k
        3
    """

    k: int

    def __post_init__(self) -> None:
        check_count("the number of classes", self.k)


@dataclass(frozen=True)
class Normal:
    """Independent standard normal hidden variables. The density scales and combines them.

    Args:
        q: The number of variables, from 1 to 3.

    Examples:
        >>> lt.Normal(2).q
        2
    """

    q: int = 1

    def __post_init__(self) -> None:
        check_count("the number of normal variables", self.q)
        if self.q > MAX_NORMAL:
            raise ValueError(
                f"Normal takes at most {MAX_NORMAL} variables, not {self.q}: they are integrated "
                "over a grid, and each further one makes that about ten times as large"
            )


class JointModel(ABC):
    """A model for `em` that is given by its density alone. Both steps of EM are worked out from that.

    The hidden variable is drawn once for each row, or once for each of `groups=`. A subclass may
    also have a method `log_prior(p)`, which is added to the objective.

    Attributes:
        hidden: `Classes(k)` or `Normal(q)`.
        parameters: The range of each parameter, by name: "real", "positive", "probability", or
            "simplex" for probabilities that add up to 1 along the last axis.

    Examples:
        >>> class Coins(lt.JointModel):  # a row is the number of heads in ten tosses
        ...     hidden = lt.Classes(2)
        ...     parameters = {"heads": "probability"}
        ...     def start(self, X, rng):
        ...         return {"heads": [0.3, 0.6]}
        ...     def log_density(self, X, z, p):
        ...         return X[:, 0] * np.log(p.heads[z]) + (10 - X[:, 0]) * np.log1p(-p.heads[z])
        >>> lt.em(Coins(), [1, 2, 8, 9]).params["heads"].round(2)
        array([0.15, 0.85])
    """

    hidden: Classes | Normal
    parameters: ClassVar[Mapping[str, str]]

    @abstractmethod
    def start(self, X: Array, rng: np.random.Generator) -> Mapping[str, Any]:
        """A starting value for each parameter, which also gives its shape.

        If the values are drawn from `rng`, several starts are run. X is the table, or a sample of
        one that is not in memory.
        """

    @abstractmethod
    def log_density(self, X: Array, z: Array, p: Any) -> Array:
        """The (n,) values of log p(row | z), each from its own row of X and of z.

        `z` holds (n,) class numbers, or (n, q) floats. `p` has the parameters as attributes.
        X repeats the table's rows, once for each value of z that is tried.
        """
