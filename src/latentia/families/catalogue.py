"""Every family, by the name that users know it by. docs/new-family.md shows how to add one."""

import pkgutil
from typing import Any

from latentia.families.base import Family

# A model's blocks follow this order, and so do its random draws: a new family goes last.
_HOMES = (
    "gaussian:Gaussian",
    "student:Student",
    "categorical:Categorical",
    "poisson:Poisson",
    "negative_binomial:NegativeBinomial",
    "gamma:Gamma",
    "multinomial:Multinomial",
)

FAMILIES: dict[str, type[Family[Any]]] = {
    family.name: family
    for family in (pkgutil.resolve_name(f"latentia.families.{home}") for home in _HOMES)
}
