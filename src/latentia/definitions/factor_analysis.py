"""The definition of `FactorAnalysis`."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Self, cast

import numpy as np

from latentia.data.checks import checked_array
from latentia.data.messages import check_choice, quoted
from latentia.data.partitioned.row_sets import Rows
from latentia.data.types import Array, Params
from latentia.definitions.gaussian_mixture import GaussianMixtureDefinition
from latentia.definitions.loadings import describe_factors, uncorrelated_loadings
from latentia.engine.result import Result
from latentia.engine.thread_pool import Pool
from latentia.families.attributes import BY_COLUMN, Attribute, Axis, Range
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
from latentia.fitting.layout import Layout
from latentia.fitting.prior_option import LikelihoodDefinition
from latentia.models import factors
from latentia.models.abilities import Fittable
from latentia.models.condensed_rows import condensed
from latentia.models.factors import NO_NOISE, FactorModel, most_factors
from latentia.models.rotations import ROTATIONS, rotate

_NOISE_TYPES = {name: name for name in ("diagonal", "isotropic")}
_ROTATION_CHOICES = {**{name: name for name in ROTATIONS}, "none": None}
_HEYWOOD_CAUSES = "There may be too many factors, too few rows, or a column that repeats others"


@dataclass(frozen=True, kw_only=True, eq=False)
class FactorAnalysisDefinition(LikelihoodDefinition, HasReferenceModels):
    name, command, noun = "FactorAnalysis", "factor", "factor"
    default_max_size = 12
    flags = (
        Flag(
            "rotation",
            "rotation",
            "For factor; varimax by default.",
            "|".join(_ROTATION_CHOICES),
            _ROTATION_CHOICES,
            default="varimax",
        ),
        NOISE_TYPE._replace(choices=_NOISE_TYPES),
    )
    degenerate_message = (
        "the factors leave no noise, so the likelihood means little; use fewer factors, or pass "
        "standardize=True if one column's unit dwarfs the others'"
    )

    n_components: int = 1
    noise_type: str = "diagonal"
    rotation: str | None = None
    standardize: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice("noise type", self.noise_type, _NOISE_TYPES)
        check_choice("solver for factor analysis", self.solver, ("auto", "plain", "squarem"))
        if self.rotation is not None:
            check_choice("rotation", self.rotation, ROTATIONS)

    @property
    def attributes(self) -> Mapping[str, Attribute]:
        pairs = Axis.COMPONENT, Axis.COMPONENT
        return {
            "components_": Attribute(
                "loading", Range.FREE, BY_COLUMN, can_fix=True, is_effect=True
            ),
            "noise_variance_": Attribute(
                "noise variance", Range.VARIANCE, (Axis.COLUMN,), can_fix=True
            ),
            "mean_": Attribute("mean", Range.FREE, (Axis.COLUMN,), can_fix=True),
            "factor_correlation_": Attribute(
                "correlation", Range.CORRELATION, pairs, is_optional=True, joiner="with"
            ),
        }

    def model(self, layout: Layout) -> FactorModel:
        isotropic = self.noise_type == "isotropic"
        return FactorModel(
            self.k,
            layout.profile,
            isotropic=isotropic,
            standardize=self.standardize,
            fixed=self.held,
            prior=layout.prior,
            names=layout.schema.names,
        )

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
        correlations = np.eye(self.k)
        if "components_" not in self.held:
            scale = layout.profile.deviation[kept]
            standardized = (components[:, kept] / scale).T
            rotated, correlations = rotate(standardized, noise[kept] / scale**2, self.rotation)
            components[:, kept] = rotated.T * scale
        mean = factor_model.expected_rows(params, np.zeros((1, self.k)))[0]
        return dict(zip(self.attributes, (components, noise, mean, correlations), strict=True))

    def restore(self, layout: Layout, attributes: Attributes) -> tuple[FactorModel, Params]:
        model = self.model(layout)
        model.root = np.linalg.cholesky(attributes["factor_correlation_"])
        values = {**attributes, "components_": uncorrelated_loadings(attributes)}
        return model, _with_attributes(model, values, model.blank())

    def starting_values(
        self, layout: Layout, user_values: Attributes, previous: Fit | None
    ) -> Attributes:
        loadings = {"components_": uncorrelated_loadings(previous.attributes)} if previous else {}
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
        model.pin = partial(_with_attributes, model, given.values)
        pinned = model.pin(model.blank())
        return Problem(
            model, layout, pinned if len(given.values) == len(self.start_names) else None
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
        elif result.objection.startswith(NO_NOISE):
            yield f"Heywood case: {result.objection}. A weak prior is kept. {_HEYWOOD_CAUSES}"
        elif (noiseless := model.heywood_columns(result.params)).size:
            yield f"Heywood case: {NO_NOISE} {quoted(names[noiseless])}. {_HEYWOOD_CAUSES}"

    def reference_models(self) -> tuple[Definition, Definition]:
        saturated = GaussianMixtureDefinition(prior=None, n_jobs=self.n_jobs, verbose=0)
        return saturated, saturated.with_options({"covariance_type": "diag"})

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
        variant = f"{self.noise_type} noise, {self.rotation or 'no'} rotation"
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

    mean, loadings, noise, _ = params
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
    return factors.Params(mean, loadings, noise, noise)
