"""Every family, by the name that users know it by."""

from typing import Any

from latentia.families.base import Family
from latentia.families.categorical import Categorical
from latentia.families.gamma import Gamma
from latentia.families.gaussian import Gaussian
from latentia.families.multinomial import Multinomial
from latentia.families.negative_binomial import NegativeBinomial
from latentia.families.poisson import Poisson
from latentia.families.student import Student

FAMILIES: dict[str, type[Family[Any]]] = {
    family.name: family
    for family in (Gaussian, Student, Categorical, Poisson, NegativeBinomial, Gamma, Multinomial)
}
