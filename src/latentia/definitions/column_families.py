"""What `Mixture` and `HMM` share: a family for each column of a mixed table."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np

from latentia.data.messages import quoted
from latentia.data.row_arguments import CENSORED
from latentia.data.schema import Column, Schema
from latentia.definitions.components import ComponentDefinition
from latentia.definitions.initial_values import parts_of
from latentia.families.attributes import Attribute, Axis, Range
from latentia.families.catalogue import choice_of, family_of
from latentia.families.emissions import Emissions
from latentia.families.structures import ALIASES, COVARIANCE_TYPES, NEED_ONE_UNIT, code_of
from latentia.fitting.attribute_trees import branches
from latentia.fitting.column_families import PREDICTOR, Families, chosen_families
from latentia.fitting.declarations import value_at
from latentia.fitting.definition import Attributes, Definition, Grid
from latentia.fitting.fit import Fit
from latentia.fitting.from_parameters import NAMES, column_names, length_along
from latentia.fitting.layout import Layout
from latentia.fitting.options import Flag

DISTRIBUTIONS = Attribute("distribution", Range.FREE, (Axis.FAMILY,), can_fix=True)
COVARIANCE = Flag(
    "covariance",
    "covariance_type",
    "full, tied, diag, spherical, or EII to VVV. By default BIC chooses.",
    "NAME",
    {name: name for name in (*ALIASES, *COVARIANCE_TYPES)},
)
_GAUSSIAN = ("means_", "covariances_")  # a start, and `fixed`, may name the Gaussian block's alone


@dataclass(frozen=True, kw_only=True, eq=False)
class ColumnFamiliesDefinition(ComponentDefinition):
    takes_text = takes_sparse = True
    reading_options: ClassVar[tuple[str, ...]] = ("families",)
    extra_attributes: ClassVar[tuple[str, ...]] = ("families_",)

    families: Families = None
    covariance_type: str = "full"
    standardize: bool = False

    def chosen_families(self, names: list[str]) -> Mapping[str, str]:
        return chosen_families(self.families, names)

    def emissions(self, layout: Layout, k: int) -> Emissions:
        return layout.emissions(
            k, code_of(self.covariance_type), 0.0, self.held, standardize=self.standardize
        )

    @property
    def keeps_diagonals(self) -> bool:
        return code_of(self.covariance_type).endswith("I")

    @property
    def start_names(self) -> list[str]:
        return [*super().start_names, *_GAUSSIAN]

    @property
    def fixable(self) -> list[str]:
        return [*super().fixable, *_GAUSSIAN]

    def grid(self, layout: Layout) -> Grid:
        found = super().grid(layout)
        if CENSORED in layout.constants and "covariance_type" in found:
            return {
                "covariance_type": [
                    code for code in found["covariance_type"] if str(code).endswith("I")
                ]
            }
        return found

    def distributions(self, layout: Layout, attributes: Attributes) -> Attributes:
        each = parts_of("distributions_", attributes.get("distributions_", {}))
        fields = {name: parts_of(f"the {name} distribution", own) for name, own in each.items()}
        for name in _GAUSSIAN:
            if name in attributes:
                fields.setdefault("gaussian", {})[name[:-1]] = attributes[name]
        return fields

    def derived(self, fit: Fit) -> Mapping[str, Callable[[], object]]:
        pairs = list(zip(fit.layout.schema.names, fit.layout.families, strict=True))
        return {"families_": lambda: {name: str(use) for name, use in pairs if use != PREDICTOR}}

    def is_standardized(self, layout: Layout) -> bool:
        needs_unit = code_of(self.covariance_type) in NEED_ONE_UNIT
        return self.standardize and needs_unit and layout.families.count("gaussian") > 1

    def completed(self, given: Attributes) -> tuple[Self, Attributes]:
        """With the families as an option, so that another fit keeps them."""
        layout = implied_columns(self, given)
        keys = layout.schema.names if layout.schema.named else range(len(layout.families))
        pairs = zip(keys, layout.families, strict=True)
        own = {
            key: choice_of(family) for key, family in pairs if family not in ("gaussian", PREDICTOR)
        }
        is_one = len(own) == len(layout.families) and len(layout.blocks) == 1
        return self.with_options(
            {"families": choice_of(layout.families[0]) if is_one else own or None}
        ), given

    def implied_layout(self, given: Attributes) -> Layout:
        return implied_columns(self, given)


def implied_columns(definition: Definition, given: Attributes) -> Layout:
    """Unless the columns are named, they come in the order of the families, with any covariates last."""
    named: dict[str, tuple[Column, str]] = {}
    order: list[str | None] = []  # a column's name, if its family gives it one
    numeric: list[str] = []
    for family, own in parts_of("distributions_", value_at(given, ("distributions_",))).items():
        family = definition.family_named(family)
        attributes = family_of(family).attributes.items()
        field, declared = next(pair for pair in attributes if len(pair[1].axes) > 1)
        path = "distributions_", family, field
        if Axis.LEVEL not in declared.axes:
            numeric += [family] * (width := length_along(given, path, 1, len(declared.axes)))
            order += [None] * width
            continue
        for name in parts_of(f"the {family} {field}", value_at(given, path)):
            codes = range(length_along(given, (*path, name), 1, 2))
            levels = branches(own).get("levels", {}).get(name, codes)
            plain = (level.item() if isinstance(level, np.generic) else level for level in levels)
            named[name] = Column(name, tuple(plain)), family
            order.append(name)
    covariates = list(given.get("covariate_names_", ()))
    families = {
        name: definition.family_named(own) for name, own in given.get("families_", {}).items()
    }
    named |= {name: (Column(name), PREDICTOR) for name in covariates}
    usual = [f"x{a}" for a in range(len(order) + len(covariates))]
    own_names = [
        name or x for name, x in zip([*(families or order), *covariates], usual, strict=False)
    ]
    names = column_names({NAMES: given.get(NAMES, own_names)}, len(usual))
    if not named.keys() <= {*names}:
        raise ValueError(
            f"{NAMES} must include {quoted(named)}; a covariate must be a column of numbers"
        )
    unnamed = iter(numeric)
    pairs = [
        named.get(name) or (Column(name), families.get(name) or next(unnamed)) for name in names
    ]
    is_named = NAMES in given or (names != usual and (bool(families) or not numeric))
    return Layout.neutral(Schema(tuple(c for c, _ in pairs), is_named), tuple(f for _, f in pairs))
