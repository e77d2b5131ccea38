"""Every family, by the name that users know it by. docs/your-own-family.md shows how to add one."""

import functools
import pkgutil
from collections.abc import Callable
from typing import Any, Self, TypeAlias, cast

from latentia.data.messages import check_choice
from latentia.families.base import BlockFamily
from latentia.families.custom_adapter import Adapter
from latentia.families.custom_family import Family

Kind: TypeAlias = type[BlockFamily[Any]] | Adapter

# A model's blocks follow this order, and so do its random draws: a new family goes last.
_FAMILY_PATHS = (
    "gaussian:Gaussian",
    "student:Student",
    "categorical:Categorical",
    "poisson:Poisson",
    "negative_binomial:NegativeBinomial",
    "gamma:Gamma",
    "multinomial:Multinomial",
    "zero_inflated:ZeroInflatedPoisson",
    "lifetimes:Weibull",
    "lifetimes:Lognormal",
    "von_mises_fisher:VonMisesFisher",
    "amount:Amount",
)

_adapter: Callable[[type[Family]], Adapter] = cast(Any, functools.lru_cache(256)(Adapter))

FAMILIES: dict[str, Kind] = {
    kind.name: _adapter(kind) if issubclass(kind, Family) else kind
    for kind in (pkgutil.resolve_name(f"latentia.families.{path}") for path in _FAMILY_PATHS)
}


class CustomFamilyName(str):
    """The name of a user's family. It carries the class, so that nothing is ever looked up by name."""

    kind: type[Family]

    @classmethod
    def of(cls, kind: type[Family]) -> Self:
        """Return the name of a user's class, after checking the class and that the name is free."""
        _adapter(kind)
        if kind.name in (*FAMILIES, "predictor"):
            raise ValueError(f'"{kind.name}" is taken; give the class {kind.__name__} another name')
        name = cls(kind.name)
        name.kind = kind
        return name


def name_of(choice: object) -> str:
    """Return the name of a family that `families=` gave as a name or as a class."""
    if isinstance(choice, type) and issubclass(choice, Family):
        return CustomFamilyName.of(choice)
    if not isinstance(choice, CustomFamilyName):
        check_choice("family", choice, FAMILIES)
    return cast(str, choice)


def choice_of(name: str) -> str | type[Family]:
    """Return what `families=` takes for this family: a user's class, or else the name."""
    return name.kind if isinstance(name, CustomFamilyName) else name


def is_family(name: str) -> bool:
    return isinstance(name, CustomFamilyName) or name in FAMILIES


def family_of(name: str) -> Kind:
    """Return the class, or the adapter, that builds the named family for a block."""
    return _adapter(name.kind) if isinstance(name, CustomFamilyName) else FAMILIES[name]
