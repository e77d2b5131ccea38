"""The base of the definitions of `Mixture` and `HMM`, which give each column a family."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np

from latentia.data.batch import Batch
from latentia.data.checks import checked_array
from latentia.data.messages import quoted
from latentia.data.row_arguments import CENSORED
from latentia.data.schema import Column, Schema
from latentia.definitions.components import ComponentDefinition
from latentia.definitions.initial_values import as_dict
from latentia.definitions.mixing import named_covariates
from latentia.families.attributes import Attribute, Axis, Range
from latentia.families.catalogue import choice_of, family_of
from latentia.families.emissions import Emissions, FamilyColumns
from latentia.families.log_scale import LogScale
from latentia.families.skew import FEW_NEGATIVES
from latentia.families.structures import ALIASES, COVARIANCE_TYPES, NEED_ONE_UNIT, code_of
from latentia.fitting.attribute_trees import Tree, branches, label_of
from latentia.fitting.column_families import AMOUNT, PREDICTOR, Families, with_covariates
from latentia.fitting.declarations import value_at
from latentia.fitting.definition import Attributes, Definition, Grid
from latentia.fitting.fit import Fit
from latentia.fitting.flags import Flag
from latentia.fitting.from_parameters import NAMES, column_names, family_named, length_along
from latentia.fitting.layout import Layout

DISTRIBUTIONS = Attribute("distribution", Range.FREE, (Axis.FAMILY,), can_fix=True)
COVARIANCE = Flag(
    "covariance",
    "covariance_type",
    "The groups' covariances: full, tied, diag, spherical, or mclust's EII "
    "to VVV. By default BIC chooses.",
    "NAME",
    {name: name for name in (*ALIASES, *COVARIANCE_TYPES)},
)
# `start` and `fixed` may use these names to refer to the Gaussian block alone.
_GAUSSIAN_ATTRIBUTES = ("means_", "covariances_")


@dataclass(frozen=True, kw_only=True, eq=False)
class ColumnFamiliesDefinition(ComponentDefinition):
    """A model of a table whose columns may follow different families of distributions."""

    takes_text = takes_sparse = True
    reading_options: ClassVar[tuple[str, ...]] = "families", "covariates"
    extra_attributes: ClassVar[tuple[str, ...]] = "families_", "covariate_names_"

    families: Families = None
    covariance_type: str = "full"
    standardize: bool = False
    covariates: Sequence[str | int] | None = None

    def chosen_families(self, names: list[str]) -> Mapping[str, str]:
        return with_covariates(self.families, self.covariates, names)

    def check_rows(self, layout: Layout, rows: Batch) -> None:
        super().check_rows(layout, rows)
        if scale := layout.log_scale:
            positions = layout.blocks[AMOUNT][scale.sums.kept]
            counts = scale.is_outside(rows.X[:, positions]).sum(axis=0)
            usual = np.where(layout.profile.low[positions] < 0, 1 + FEW_NEGATIVES * len(rows), 0)
            if (outside := positions[counts > usual]).size:
                names = quoted(layout.schema.names[a] for a in outside)
                warnings.warn(
                    f"the amount {names} has a negative value or a zero, unlike the rows of the fit; such a "
                    "cell scores as very rare, and a negative one does not count in choosing a row's group",
                    stacklevel=5,
                )

    def emissions(self, layout: Layout, k: int, *extra: FamilyColumns) -> Emissions:
        return layout.emissions(
            k,
            code_of(self.covariance_type),
            0.0,
            self.held,
            standardize=self.standardize,
            extra=extra,
        )

    @property
    def keeps_diagonals(self) -> bool:
        return code_of(self.covariance_type).endswith("I")

    @property
    def start_names(self) -> list[str]:
        return [*super().start_names, *_GAUSSIAN_ATTRIBUTES]

    @property
    def fixable(self) -> list[str]:
        return [*super().fixable, *_GAUSSIAN_ATTRIBUTES]

    @property
    def held_entries(self) -> Mapping[str, Tree]:
        entries = dict(super().held_entries)
        if gaussian := {
            name[:-1]: entries.pop(name) for name in _GAUSSIAN_ATTRIBUTES if name in entries
        }:
            by_family = as_dict("distributions_", entries.get("distributions_", {}))
            fields = as_dict("the gaussian distribution", by_family.get("gaussian", {}))
            entries["distributions_"] = by_family | {"gaussian": fields | gaussian}
        return entries

    def grid(self, layout: Layout) -> Grid:
        grid = super().grid(layout)
        if CENSORED.name in layout.constants and "covariance_type" in grid:
            return {
                "covariance_type": [
                    code for code in grid["covariance_type"] if str(code).endswith("I")
                ]
            }
        return grid

    def distributions(self, layout: Layout, attributes: Attributes) -> Attributes:
        by_family = as_dict("distributions_", attributes.get("distributions_", {}))
        fields = {
            name: as_dict(f"the {name} distribution", distribution)
            for name, distribution in by_family.items()
        }
        for name in _GAUSSIAN_ATTRIBUTES:
            if name in attributes:
                fields.setdefault("gaussian", {})[name[:-1]] = attributes[name]
        return fields

    def derived(self, fit: Fit) -> Mapping[str, Callable[[], object]]:
        pairs = list(zip(fit.layout.schema.names, fit.layout.families, strict=True))
        return {
            **super().derived(fit),
            "families_": lambda: {
                name: str(family) for name, family in pairs if family != PREDICTOR
            },
        }

    def is_standardized(self, layout: Layout) -> bool:
        needs_common_scale = code_of(self.covariance_type) in NEED_ONE_UNIT
        return (
            self.standardize
            and needs_common_scale
            and sum(name in ("gaussian", AMOUNT) for name in layout.families) > 1
        )

    def completed(self, given: Attributes) -> tuple[Self, Attributes]:
        """Set the `families` option from the attributes, so that a later fit keeps the families."""
        covariates, given = named_covariates(self.covariates, given)
        layout = infer_layout(self, given)
        keys = layout.schema.names if layout.schema.named else range(len(layout.families))
        pairs = zip(keys, layout.families, strict=True)
        families = {
            key: choice_of(family) for key, family in pairs if family not in ("gaussian", PREDICTOR)
        }
        has_one_family = len(families) == len(layout.families) and len(layout.blocks) == 1
        return self.with_options(
            {
                "families": choice_of(layout.families[0]) if has_one_family else families or None,
                "covariates": covariates,
            }
        ), given

    def implied_layout(self, given: Attributes) -> Layout:
        return infer_layout(self, given)


def infer_layout(definition: Definition, given: Attributes) -> Layout:
    """Infer the layout of a model that has no table from its attributes.

    Unless the columns are named, they come in the order of the families, with any covariates last.
    """
    named: dict[str, tuple[Column, str]] = {}
    order: list[str | None] = []  # a column's name, if its family gives it one
    numeric_families: list[str] = []
    for family, distribution in as_dict(
        "distributions_", value_at(given, ("distributions_",))
    ).items():
        family = family_named(definition, family)
        attributes = family_of(family).attributes.items()
        field, declared = next(pair for pair in attributes if len(pair[1].axes) > 1)
        path = "distributions_", family, field
        if Axis.LEVEL not in declared.axes:
            width = length_along(given, path, 1, len(declared.axes))
            numeric_families += [family] * width
            order += [None] * width
            continue
        for name in as_dict(f"the {family} {field}", value_at(given, path)):
            codes = range(length_along(given, (*path, name), 1, 2))
            levels = branches(distribution).get("levels", {}).get(name, codes)
            plain = (level.item() if isinstance(level, np.generic) else level for level in levels)
            named[name] = Column(name, tuple(plain)), family
            order.append(name)
    covariates = list(given.get("covariate_names_", ()))
    families = {
        name: family_named(definition, family)
        for name, family in given.get("families_", {}).items()
    }
    named |= {name: (Column(name), PREDICTOR) for name in covariates}
    default_names = [f"x{a}" for a in range(len(order) + len(covariates))]
    implied_names = [
        name or default
        for name, default in zip([*(families or order), *covariates], default_names, strict=False)
    ]
    names = column_names({NAMES: given.get(NAMES, implied_names)}, len(default_names))
    if not named.keys() <= {*names}:
        raise ValueError(
            f"{NAMES} must include {quoted(named)}; a covariate must be a column of numbers"
        )
    unnamed = iter(numeric_families)
    pairs = [
        named.get(name) or (Column(name), families.get(name) or next(unnamed)) for name in names
    ]
    is_named = NAMES in given or (
        names != default_names and (bool(families) or not numeric_families)
    )
    layout = Layout.neutral(
        Schema(tuple(c for c, _ in pairs), is_named), tuple(f for _, f in pairs)
    )
    return _with_log_scale(layout, given) if AMOUNT in layout.blocks else layout


def _with_log_scale(layout: Layout, given: Attributes) -> Layout:
    """The layout with the shifts and the heaps of zeros that the amounts' distribution implies."""
    fields = branches(value_at(given, ("distributions_", AMOUNT)))
    is_log = np.array(layout.families)[layout.blocks[AMOUNT]] == AMOUNT
    path = "distributions_", AMOUNT, "zero_chances"
    chances = checked_array(
        label_of(path), value_at(given, path), (length_along(given, path, 0, 2), len(is_log))
    )
    shifts = checked_array("the shifts", fields.get("shifts") or 0 * is_log, is_log.shape)
    return replace(layout, log_scale=LogScale.plain(is_log, shifts, chances.any(axis=0) & is_log))
