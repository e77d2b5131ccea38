"""The definition of `FactorMixture`, in which a few factors give each component's covariance."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self, cast

import numpy as np

from latentia.data.checks import checked_array
from latentia.data.formatting import count, percent
from latentia.data.types import Params
from latentia.definitions.components import ComponentDefinition
from latentia.definitions.descriptions import clustering_lead, column_profiles, groups_of
from latentia.definitions.mixing import SHARES
from latentia.engine.result import check_count
from latentia.engine.thread_pool import Pool
from latentia.families.attributes import BY_COLUMN, MEANS, Attribute, Axis, Range
from latentia.families.base import Block
from latentia.families.emissions import Emissions
from latentia.families.factors import Factors
from latentia.fitting.dataset import Dataset
from latentia.fitting.definition import Attributes, Grid
from latentia.fitting.description import Description, Figure, Section
from latentia.fitting.fit import Fit
from latentia.fitting.flags import Flag
from latentia.fitting.from_parameters import length_along
from latentia.fitting.layout import Layout
from latentia.models.abilities import Fittable
from latentia.models.factor_mixture import FactorMixtureModel
from latentia.models.factors import most_factors
from latentia.models.mixing import Proportions

_NOISE = "noise_variance_"
_FAMILY_ATTRIBUTES = "means_", "components_", _NOISE
_DEFAULT_FACTOR_GRID = 1, 2, 3, 5
_COLUMNS_PER_FACTOR = 3  # the summary names this many of a factor's strongest columns


@dataclass(frozen=True, kw_only=True, eq=False)
class FactorMixtureDefinition(ComponentDefinition):
    name, command = "FactorMixture", "factormixture"
    default_max_size = 6
    flags = (
        Flag(
            "factors",
            "n_factors",
            "For factormixture: factors in each group. By default BIC chooses.",
            "N",
            parse=int,
        ),
    )
    degenerate_message = (
        "every start ended with a group on a few rows, or a column with no noise; use fewer "
        "groups or factors"
    )

    n_factors: int = 1
    shared_noise: bool = True

    def __post_init__(self) -> None:
        super().__post_init__()
        check_count("n_factors", self.n_factors)

        if "components_" in self.held_entries:
            raise ValueError(
                "a mixture's factors are rotated as it is fitted, so their loadings cannot be held"
            )

    @property
    def attributes(self) -> Mapping[str, Attribute]:
        loadings = Attribute(
            "loading", Range.FREE, (Axis.COMPONENT, Axis.INNER, Axis.COLUMN), is_effect=True
        )
        noise_axes = (Axis.COLUMN,) if self.shared_noise else BY_COLUMN
        noise = Attribute("noise variance", Range.VARIANCE, noise_axes)
        return {
            "weights_": SHARES,
            **dict(zip(_FAMILY_ATTRIBUTES, (MEANS, loadings, noise), strict=True)),
        }

    def axis_names(self, layout: Layout) -> Mapping[Axis, Sequence[str]]:
        return {Axis.INNER: [f"factor {a}" for a in range(self.n_factors)]}

    def transform_names(self, layout: Layout) -> list[str]:
        return [f"factor_{a}" for a in range(self.n_factors)]

    def learn_layout(self, data: Dataset, pool: Pool) -> Layout:
        return Layout.learn(data, pool, reduce=False)

    def model(self, layout: Layout) -> FactorMixtureModel:
        if self.n_factors >= (d := int(np.count_nonzero(layout.profile.spread))):
            raise ValueError(
                f"n_factors is {self.n_factors}, so more columns must vary than {d} "
                f"(n_features={len(layout.families)})"
            )
        block = Block(
            layout.schema.columns,
            layout.profile,
            layout.redundancies["gaussian"],
            prior=layout.prior,
            k=self.k,
        )
        family = Factors(block, self.n_factors, shares_noise=bool(self.shared_noise))
        emissions = Emissions([family], [np.arange(len(layout.families))])
        return FactorMixtureModel(
            self.k, emissions, Proportions(self.k, fixed="weights_" in self.held)
        )

    def distributions(self, layout: Layout, attributes: Attributes) -> Attributes:
        fields = {name[:-1]: attributes[name] for name in _FAMILY_ATTRIBUTES if name in attributes}
        if self.shared_noise and _NOISE in attributes:
            fields[_NOISE[:-1]] = np.tile(
                checked_array(_NOISE, attributes[_NOISE], (len(layout.families),)), (self.k, 1)
            )
        return {Factors.name: fields} if fields else {}

    def export(self, layout: Layout, model: Fittable, params: Params) -> Attributes:
        means, loadings, noise = cast(FactorMixtureModel, model).family.export(params.components[0])
        return {
            "weights_": params.mixing,
            **dict(
                zip(
                    _FAMILY_ATTRIBUTES,
                    (means, loadings, noise[0] if self.shared_noise else noise),
                    strict=True,
                )
            ),
        }

    def grid(self, layout: Layout) -> Grid:
        max_factors = most_factors(int(np.count_nonzero(layout.profile.spread)), isotropic=False)
        return {"n_factors": [q for q in _DEFAULT_FACTOR_GRID if q <= max(1, max_factors)]}

    def completed(self, given: Attributes) -> tuple[Self, Attributes]:
        implied = {
            "n_factors": length_along(given, ("components_",), 1, 3),
            "shared_noise": np.ndim(given.get(_NOISE, ())) < 2,
        }
        return self.with_options(implied), given

    def describe(self, fit: Fit, errors: Attributes | None = None) -> Description:
        return Description(
            f"Mixture of {count(self.k, 'group')} with {count(self.n_factors, 'factor')} each",
            clustering_lead(fit),
            groups=groups_of(fit, [*column_profiles(fit)], []),
            tables=[_factor_table(fit)],
            figures=[Figure.SCATTER, Figure.PROFILES],
            fields={"n_factors": self.n_factors},
        )


def _factor_table(fit: Fit) -> Section:
    names = fit.layout.schema.names
    loadings = fit.array("components_")
    rows = []
    variances = (loadings**2).sum(axis=1) + fit.array(_NOISE)
    for title, standardized in zip(
        fit.titles, loadings / np.sqrt(variances + 1e-300)[:, None], strict=True
    ):
        for a, correlations in enumerate(standardized):
            strongest = ", ".join(
                f"{names[b]} ({correlations[b]:z.2f})"
                for b in np.argsort(-np.abs(correlations))[:_COLUMNS_PER_FACTOR]
            )
            rows.append(
                [title if a == 0 else "", str(a), percent(np.mean(correlations**2)), strongest]
            )
    note = (
        "A factor moves several columns together within its group. In brackets, their "
        "correlations with it."
    )
    return Section(
        "Factors",
        ["", "factor", "share of variance", "strongest columns"],
        rows,
        [note],
        left=(0, 3),
    )
