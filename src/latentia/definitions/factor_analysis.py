"""The definition of `FactorAnalysis`."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Self, cast

import numpy as np

from latentia.data.checks import checked_array
from latentia.data.formatting import count
from latentia.data.messages import check_choice, quoted
from latentia.data.partitioned.row_sets import Rows
from latentia.data.tables import Table
from latentia.data.types import Array, Params
from latentia.definitions.gaussian_mixture import GaussianMixtureDefinition
from latentia.definitions.loadings import describe_factors, uncorrelated_loadings
from latentia.engine.result import Result
from latentia.engine.thread_pool import Pool
from latentia.families.attributes import BY_COLUMN, Attribute, Axis, Range
from latentia.fitting.column_families import column_list
from latentia.fitting.dataset import Dataset
from latentia.fitting.definition import (
    Attributes,
    Definition,
    HasReferenceModels,
    Moments,
    Problem,
    UserStart,
)
from latentia.fitting.description import Description
from latentia.fitting.fit import Fit
from latentia.fitting.flags import NOISE_TYPE, Flag
from latentia.fitting.from_parameters import length_along
from latentia.fitting.held_values import HeldValues
from latentia.fitting.layout import Layout
from latentia.fitting.prior_option import LikelihoodDefinition
from latentia.models import factors
from latentia.models.abilities import Fittable
from latentia.models.condensed_rows import condensed
from latentia.models.confirmatory import ConfirmatoryModel, count_unidentified
from latentia.models.factors import NO_NOISE, FactorModel, most_factors
from latentia.models.rotations import ROTATIONS, rotate

_NOISE_TYPES = {name: name for name in ("diagonal", "isotropic")}
_ROTATION_CHOICES = {**{name: name for name in ROTATIONS}, "none": None}
_STANDARDIZED = "standardized_components_"
_SINGULAR = (
    1e-3  # correlations whose least eigenvalue is under this make one factor a sum of others
)
_HEYWOOD_CAUSES = "There may be too many factors, too few rows, or a column that repeats others"


@dataclass(frozen=True, kw_only=True, eq=False)
class FactorAnalysisDefinition(LikelihoodDefinition, HasReferenceModels):
    name, command, noun = "FactorAnalysis", "factor", "factor"
    default_max_size = 12
    flags = (
        Flag(
            "rotation",
            "rotation",
            "For factor: the rotation; varimax by default.",
            "|".join(_ROTATION_CHOICES),
            _ROTATION_CHOICES,
            default="varimax",
        ),
        NOISE_TYPE._replace(choices=_NOISE_TYPES),
        Flag(
            "pattern",
            "pattern",
            "For factor: a confirmatory factor and its columns. Repeat it.",
            "NAME=A,B",
            is_repeated=True,
        ),
    )
    reading_options = ("pattern",)
    degenerate_message = (
        "the factors leave no noise, so the likelihood means little; use fewer factors, or pass "
        "standardize=True if one column's unit dwarfs the others'"
    )

    n_components: int = 1
    noise_type: str = "diagonal"
    rotation: str | None = None
    standardize: bool = False
    pattern: Mapping[str, Sequence[str | int]] | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice("noise type", self.noise_type, _NOISE_TYPES)
        check_choice("solver for factor analysis", self.solver, ("auto", "plain", "squarem"))
        if self.rotation is not None:
            check_choice("rotation", self.rotation, ROTATIONS)
        if self.pattern is None:
            return
        if not (isinstance(self.pattern, Mapping) and self.pattern and all(self._indicators)):
            raise ValueError(
                'pattern must be a dict of factors with their columns, as in {"speed": ["x1", "x2"]}'
            )
        if self.n_components not in (1, self.k):
            raise ValueError(f"the pattern has {self.k} factors, so leave n_components out")
        if "components_" in self.held:
            raise ValueError('with a pattern, hold loadings by fixed={"components_": array}')

    @property
    def k(self) -> int:
        return len(self.pattern or ()) or self.n_components

    @property
    def only_size(self) -> int | None:
        return self.k if self.pattern else None

    @property
    def component_names(self) -> list[str]:
        return [*map(str, self.pattern or ())]

    def transform_names(self, layout: Layout) -> list[str]:
        return [f"{name}_factor_score" for name in self.component_names] or super().transform_names(
            layout
        )

    @property
    def _indicators(self) -> list[list[str]]:
        """The names of each factor's columns in the pattern. A position stands for an array's column."""
        return [
            [name if isinstance(name, str) else f"x{name}" for name in column_list(columns)]
            for columns in (self.pattern or {}).values()
        ]

    def unused_columns(self, table: Table) -> Collection[str]:
        used = [name for names in self._indicators for name in names]
        for name in used:
            check_choice("column in pattern", name, table.names)
        unused = [name for name in table.names if used and name not in used]
        if unused and not table.named:
            raise ValueError(
                f"the pattern has no factor for {quoted(unused)}; leave those columns out"
            )
        return unused

    def _pattern_of(self, layout: Layout) -> Array:
        """The (columns, k) mask of the loadings that the pattern leaves free."""
        if not layout.profile.deviation.all():
            raise ValueError(
                f'column "{layout.schema.names[layout.profile.deviation.argmin()]}" is constant; leave it out'
            )
        return np.array([np.isin(layout.schema.names, names) for names in self._indicators]).T

    def learn_layout(self, data: Dataset, pool: Pool) -> Layout:
        layout = super().learn_layout(data, pool)
        if self.pattern and (excess := self._n_unidentified(layout)):
            raise ValueError(
                f"the pattern is not identified: the covariances cannot settle {count(excess, 'parameter')} "
                "of it. A factor needs three columns, or two and a correlation with another factor"
            )
        return layout

    def _n_unidentified(self, layout: Layout) -> int:
        """How many of the free loadings, correlations and noises the covariances would leave open."""
        held = HeldValues(self, layout).arrays if self.held_entries else {}
        d, k = len(layout.families), self.k
        rng = np.random.default_rng(0)
        given = held.get(("components_",), np.full((k, d), np.nan)).T
        given = np.where(self._pattern_of(layout), given, 0.0) if self.pattern else given
        is_free = np.isnan(given)
        loadings = np.where(
            is_free, rng.uniform(0.3, 1, (d, k)), (given != 0) * rng.uniform(0.3, 1, (d, k))
        )
        correlations = np.tril(rng.uniform(0.1, 0.9, (k, k)) / k, -1) * bool(self.pattern)
        given_pairs = held.get(
            ("factor_correlation_",), np.full((k, k), np.nan if self.pattern else 0.0)
        )
        correlations = np.where(
            np.isnan(given_pairs), correlations + correlations.T + np.eye(k), given_pairs
        )
        np.fill_diagonal(correlations, 1.0)
        is_noisy = np.isnan(held.get(("noise_variance_",), np.full(d, np.nan))) & (
            "noise_variance_" not in self.held
        )
        noises = np.eye(d)[:, is_noisy]
        noises = np.ones((d, int(is_noisy.all()))) if self.noise_type == "isotropic" else noises
        return count_unidentified(
            loadings, is_free, correlations, np.tril(np.isnan(given_pairs), -1), noises
        )

    @property
    def attributes(self) -> Mapping[str, Attribute]:
        pairs = Axis.COMPONENT, Axis.COMPONENT
        standardized = Attribute(
            "standardized loading", Range.FREE, BY_COLUMN, is_optional=True, is_effect=True
        )
        return {
            "components_": Attribute(
                "loading", Range.FREE, BY_COLUMN, can_fix=True, is_effect=True
            ),
            "noise_variance_": Attribute(
                "noise variance", Range.VARIANCE, (Axis.COLUMN,), can_fix=True
            ),
            "mean_": Attribute("mean", Range.FREE, (Axis.COLUMN,), can_fix=True),
            "factor_correlation_": Attribute(
                "correlation",
                Range.CORRELATION,
                pairs,
                can_fix=bool(self.pattern),
                is_optional=True,
                joiner="with",
            ),
        } | ({_STANDARDIZED: standardized} if self.pattern else {})

    def model(self, layout: Layout) -> FactorModel:
        options: dict[str, Any] = {
            "isotropic": self.noise_type == "isotropic",
            "standardize": self.standardize,
            "fixed": self.held,
            "prior": layout.prior,
            "names": layout.schema.names,
        }
        if self.pattern:
            return ConfirmatoryModel(self._pattern_of(layout), layout.profile, **options)
        return FactorModel(self.k, layout.profile, **options)

    def training_rows(self, data: Dataset, layout: Layout, pool: Pool) -> Rows:
        return condensed(data.counted, data.scan(pool), data.profile(pool))

    def export(self, layout: Layout, model: Fittable, params: Params) -> Attributes:
        factor_model = cast(FactorModel, model)
        d = len(layout.families)
        components = np.zeros((self.k, d))
        noise = np.zeros(d)
        kept = factor_model.kept
        components[:, kept] = params.loadings.T * factor_model.scale
        noise[kept] = params.noise * factor_model.scale**2
        deviations = np.sqrt((components**2).sum(axis=0) + noise)
        correlations = np.eye(self.k)
        if isinstance(model, ConfirmatoryModel):
            components = model.own_loadings(params).T * model.scale
            signs = self._signs(layout, components)
            components = components * signs[:, None] + 0.0
            correlations = params.root @ params.root.T * np.outer(signs, signs)
            np.fill_diagonal(correlations, 1.0)
        elif "components_" not in {*self.held, *self.held_entries}:
            scale = layout.profile.deviation[kept]
            standardized = (components[:, kept] / scale).T
            rotated, correlations = rotate(standardized, noise[kept] / scale**2, self.rotation)
            components[:, kept] = rotated.T * scale
        mean = factor_model.expected_rows(params, np.zeros((1, self.k)))[0]
        attributes = dict(
            zip(self.attributes, (components, noise, mean, correlations), strict=False)
        )
        return attributes | ({_STANDARDIZED: components / deviations} if self.pattern else {})

    def _signs(self, layout: Layout, components: Array) -> Array:
        """The signs that give each factor's first column a positive loading, unless entries are held."""
        if self.held_entries.keys() & {"components_", "factor_correlation_"}:
            return np.ones(self.k)
        firsts = [layout.schema.names.index(names[0]) for names in self._indicators]
        return np.where(components[range(self.k), firsts] < 0, -1.0, 1.0)

    def restore(self, layout: Layout, attributes: Attributes) -> tuple[FactorModel, Params]:
        model = self.model(layout)
        return model, _with_attributes(model, attributes, model.blank())

    def starting_values(
        self, layout: Layout, user_values: Attributes, previous: Fit | None
    ) -> Attributes:
        loadings = (
            {"components_": uncorrelated_loadings(previous.attributes)}
            if previous and not self.pattern
            else {}
        )
        values = super().starting_values(layout, {**loadings, **user_values}, previous)
        if "components_" in user_values.keys() - self.held:
            model = self.model(layout)
            if (
                np.linalg.matrix_rank(_with_attributes(model, values, model.blank()).loadings)
                < self.k
            ):
                raise ValueError(
                    "components_ in start has a factor that is zero or a combination of the others, "
                    "which EM cannot undo; give each factor loadings of its own"
                )
        return values

    def build_problem(self, data: Dataset, layout: Layout, given: UserStart, pool: Pool) -> Problem:
        model = self.model(layout)
        if (
            "components_" in self.held_entries and not self.pattern
        ):  # held loadings also settle the rotation
            model.n_parameters += max(0, self.k * (self.k - 1) // 2 - self._n_unidentified(layout))
        model.pin = partial(_with_attributes, model, given.values)
        pinned = model.pin(model.blank())
        return Problem(
            model,
            layout,
            pinned
            if given.values.keys() >= {*self.start_names} - {"factor_correlation_"}
            else None,
            keeps_order=bool(given.values),
        )

    def warnings(self, data: Dataset, problem: Problem, result: Result[Params]) -> Iterator[str]:
        model = cast(FactorModel, problem.model)
        names = np.array(data.schema.names, dtype=object)
        if (constant := np.delete(names, model.kept)).size:
            yield f"constant columns are left out of the likelihood: {quoted(constant)}"
        if model.n_parameters > (n_moments := model.d * (model.d + 3) // 2):
            yield (
                f"the model is not identified: it has {model.n_parameters} parameters, but "
                f"{model.d} column(s) can identify only {n_moments}; use fewer factors"
            )
        elif np.linalg.svd(result.params.root)[1].min() ** 2 < _SINGULAR:
            yield "the factors' correlations are at their limit, so some factors are not distinct; join them"
        elif result.objection.startswith(NO_NOISE):
            yield f"Heywood case: {result.objection}. A weak prior is kept. {_HEYWOOD_CAUSES}"
        elif (noiseless := model.heywood_columns(result.params)).size:
            yield f"Heywood case: {NO_NOISE} {quoted(names[noiseless])}. {_HEYWOOD_CAUSES}"

    def reference_models(self) -> tuple[Definition, Definition]:
        saturated = GaussianMixtureDefinition(prior=None, n_jobs=self.n_jobs, verbose=0)
        return saturated, saturated.with_options({"covariance_type": "diag"})

    def covariance(self, attributes: Attributes) -> Array:
        loadings = uncorrelated_loadings(attributes)
        return np.asarray(loadings.T @ loadings + np.diag(attributes["noise_variance_"]))

    def size_limit(self, layout: Layout) -> float:
        varying = int((layout.profile.deviation > 0).sum())
        return most_factors(varying, isotropic=self.noise_type == "isotropic")

    def is_standardized(self, layout: Layout) -> bool:
        return self.standardize and self.noise_type == "isotropic" and len(layout.families) > 1

    def completed(self, given: Attributes) -> tuple[Self, Attributes]:
        """Add default correlations, and accept one number as the noise, as scikit-learn's PCA has."""
        k, d = (length_along(given, ("components_",), axis, 2) for axis in (0, 1))
        noise = given.get("noise_variance_")
        if np.isscalar(noise):
            given = {**given, "noise_variance_": np.full(d, noise)}
        return self, {"factor_correlation_": np.eye(k), **given}

    def moments(self, layout: Layout, attributes: Attributes) -> Moments:
        variances = (uncorrelated_loadings(attributes) ** 2).sum(axis=0) + attributes[
            "noise_variance_"
        ]
        return Moments(attributes["mean_"].astype(float), np.sqrt(variances, dtype=float))

    def describe(self, fit: Fit, errors: Attributes | None = None) -> Description:
        variant = (
            "confirmatory"
            if self.pattern
            else f"{self.noise_type} noise, {self.rotation or 'no'} rotation"
        )
        return describe_factors(fit, variant, is_oblique=self.rotation == "oblimin")


def _with_attributes(model: FactorModel, given: Attributes, params: Params) -> factors.Params:
    """Return `params` with the values of any given fitted attributes put in.

    The attributes cover all the columns in the table's units, and the parameters only the
    varying columns, rescaled.
    """

    def kept_columns(name: str, *leading_shape: int) -> Array:
        d = len(model.constants)
        value = np.full(d, given[name]) if np.ndim(given[name]) == 0 else given[name]
        return checked_array(name, value, (*leading_shape, d))[..., model.kept]

    mean, loadings, noise, _, root = params
    loadings = np.linalg.solve(root.T, loadings.T).T
    if "factor_correlation_" in given:
        root = np.linalg.cholesky(
            checked_array("factor_correlation_", given["factor_correlation_"], root.shape)
        )
    if "mean_" in given:
        mean = (kept_columns("mean_") - model.origin) / model.scale
    if "components_" in given:
        loadings = (kept_columns("components_", model.k) / model.scale).T
    if "noise_variance_" in given:
        noise = kept_columns("noise_variance_") / model.scale**2
    if noise.min() <= 0 or (model.isotropic and not np.allclose(noise, noise[0], atol=0)):
        raise ValueError(
            "noise_variance_ must be positive, and the same in each column if isotropic"
        )
    if isinstance(model, ConfirmatoryModel) and loadings[~model.pattern].any():
        if "components_" in given:
            raise ValueError("components_ must be 0 wherever the pattern has no loading")
        loadings = loadings * model.pattern
    return factors.Params(mean, loadings @ root, noise, noise, root)
