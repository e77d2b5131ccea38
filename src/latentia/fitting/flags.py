"""`Flag` declares an option of a model that the command can set."""

from collections.abc import Callable, Mapping
from typing import NamedTuple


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
    switches_to: bool = True  # the value that a switch gives its option
    is_repeated: bool = (
        False  # each time as NAME=A,B, which gives a dict of names with their columns
    )


ARCSINH = Flag(
    "arcsinh",
    "arcsinh",
    "Transform numbers by arcsinh(x / COFACTOR), as in cytometry.",
    "COFACTOR",
    parse=float,
)
DEVICE = Flag("device", "device", "For k-means and Gaussian mixtures: fit on a GPU.", "cuda")
# The command has one flag of a name. Each model gives its own `choices`.
INITIAL = Flag("initial", "initial", "How a series begins: free, stationary or diffuse.", "NAME")
NOISE_TYPE = Flag(
    "noise",
    "noise_type",
    "The noise: diagonal, isotropic (PCA) for factor, or full for statespace.",
    "NAME",
)
