"""The definition of `GaussianMixture`, which has scikit-learn's options and attribute shapes."""

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Self, cast

import numpy as np
from numpy.typing import ArrayLike

from latentia.data.checks import checked_array
from latentia.data.messages import check_choice
from latentia.data.types import Array, Params
from latentia.definitions.components import ComponentDefinition
from latentia.definitions.descriptions import describe_components
from latentia.definitions.mixing import SHARES
from latentia.engine.result import check_amount
from latentia.engine.thread_pool import Pool
from latentia.families.attributes import BY_COLUMN, COVARIANCES, MEANS, Attribute, Axis, Range
from latentia.families.gaussian import Gaussian
from latentia.families.prior import Prior
from latentia.families.structures import code_of
from latentia.fitting.dataset import Dataset
from latentia.fitting.definition import Attributes
from latentia.fitting.description import Description
from latentia.fitting.fit import Fit
from latentia.fitting.from_parameters import length_along
from latentia.fitting.layout import Layout
from latentia.models.abilities import Fittable
from latentia.models.components import INIT_PARAMS
from latentia.models.mixing import Proportions
from latentia.models.mixture import MixtureModel

_COVARIANCES_BY_TYPE = {
    "tied": COVARIANCES._replace(axes=(Axis.COLUMN, Axis.COLUMN)),
    "diag": Attribute("variance", Range.VARIANCE, BY_COLUMN),
    "spherical": Attribute("variance", Range.VARIANCE, (Axis.COMPONENT,)),
}


@dataclass(frozen=True, kw_only=True, eq=False)
class GaussianMixtureDefinition(ComponentDefinition):
    name, command = "GaussianMixture", "mixture"
    takes_device = True
    reading_options = ("arcsinh",)
    extra_attributes = "precisions_", "precisions_cholesky_"

    covariance_type: str = "full"
    reg_covar: float = 0.0
    init_params: str = "auto"
    weights_init: ArrayLike | None = None
    means_init: ArrayLike | None = None
    precisions_init: ArrayLike | None = None
    verbose_interval: int = 10
    arcsinh: float | None = None
    device: str | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        code_of(self.covariance_type)
        check_amount("reg_covar", self.reg_covar)
        check_choice("init_params", self.init_params, INIT_PARAMS)

    @property
    def attributes(self) -> Mapping[str, Attribute]:
        covariances = _COVARIANCES_BY_TYPE.get(self.covariance_type, COVARIANCES)
        attributes = {"weights_": SHARES, "means_": MEANS, "covariances_": covariances}
        return {name: declared._replace(can_fix=True) for name, declared in attributes.items()}

    @property
    def is_compact(self) -> bool:
        return self.covariance_type in ("diag", "spherical")

    @property
    def keeps_diagonals(self) -> bool:
        return code_of(self.covariance_type).endswith("I")

    def learn_layout(self, data: Dataset, pool: Pool) -> Layout:
        return Layout.learn(data, pool, reduce=not self.reg_covar)

    def first_prior(self, data: Dataset, pool: Pool, *, is_started: bool) -> Prior:
        return super().first_prior(data, pool, is_started=is_started or bool(self.reg_covar))

    def model(self, layout: Layout) -> MixtureModel:
        emissions = layout.emissions(
            self.k, code_of(self.covariance_type), self.reg_covar, self.held
        )
        mixing = Proportions(self.k, fixed="weights_" in self.held)
        return MixtureModel(self.k, emissions, mixing, init_params=self.init_params)

    def distributions(self, layout: Layout, attributes: Attributes) -> Attributes:
        fields = {"means": attributes["means_"]} if "means_" in attributes else {}
        if "covariances_" in attributes and self.keeps_diagonals and not self.is_compact:
            fields["covariances"] = attributes["covariances_"]
        elif "covariances_" in attributes:
            k, d = self.k, len(layout.families)
            values = checked_array(
                "covariances_", attributes["covariances_"], self._covariance_shape(k, d)
            )
            shape = (k, d) if self.is_compact else (k, d, d)
            fields["covariances"] = np.broadcast_to(
                values.reshape(k, -1) if self.is_compact else values, shape
            )
        return {"gaussian": fields} if fields else {}

    def _covariance_shape(self, k: int, d: int) -> tuple[int, ...]:
        return tuple(
            k if axis is Axis.COMPONENT else d for axis in self.attributes["covariances_"].axes
        )

    def _to_sklearn_shape(self, family: Gaussian, values: Array) -> Array:
        """Reduce an array with one entry for each component to scikit-learn's shape for it."""
        if self.covariance_type == "spherical":
            values = values[:, family.redundancy.kept[0] if family.d else 0]
        return np.array(values[0] if self.covariance_type == "tied" else values)

    def export(self, layout: Layout, model: Fittable, params: Params) -> Attributes:
        family = _family(model)
        means, covariances = family.export(params.components[0])
        return {
            "weights_": params.mixing,
            "means_": means,
            "covariances_": self._to_sklearn_shape(family, covariances),
        }

    def derived(self, fit: Fit) -> Mapping[str, Callable[[], object]]:
        getters: dict[str, Callable[[], object]] = {
            "precisions_": lambda: self._precisions_from_cholesky(self._precisions_cholesky(fit)),
            "precisions_cholesky_": functools.partial(self._precisions_cholesky, fit),
        }
        if training := fit.training:
            getters["lower_bound_"] = lambda: training.objective / training.weight
            getters["lower_bounds_"] = training.mean_trace.tolist
        return getters

    def _precisions_cholesky(self, fit: Fit) -> Array:
        """The upper triangular factors of the precisions, which are zero in the redundant columns."""
        family = _family(fit.model)
        whiten = fit.params.components[0].shapes.whiten
        kept = family.redundancy.kept
        d = len(fit.layout.families)
        cholesky = np.zeros((self.k, d) if self.is_compact else (self.k, d, d))
        if whiten.ndim == 2:
            cholesky[(slice(None), kept) if self.is_compact else (slice(None), kept, kept)] = whiten
        else:
            cholesky[:, kept[:, None], kept] = whiten.mT
        return self._to_sklearn_shape(family, cholesky)

    def _precisions_from_cholesky(self, cholesky: Array) -> Array:
        return cholesky**2 if self.is_compact else cholesky @ cholesky.mT

    def _invert_precisions(self, precisions: object, k: int, d: int) -> Array:
        values = checked_array("precisions", precisions, self._covariance_shape(k, d))
        if not (values if self.is_compact else np.linalg.eigvalsh(values)).min() > 0:
            raise ValueError("the starting precisions must be positive definite")
        return 1 / values if self.is_compact else np.linalg.inv(values)

    @property
    def start_names(self) -> list[str]:
        return [*self.attributes, "precisions_"]

    def starting_values(
        self, layout: Layout, user_values: Attributes, previous: Fit | None
    ) -> Attributes:
        options = {"weights_": self.weights_init, "means_": self.means_init}
        options["precisions_"] = self.precisions_init
        values = {
            name: value for name, value in options.items() if value is not None and not previous
        }
        values |= super().starting_values(layout, user_values, previous)
        precisions = values.pop("precisions_", None)
        if precisions is not None and "covariances_" not in values:
            values["covariances_"] = self._invert_precisions(
                precisions, self.k, len(layout.families)
            )
        return values

    def completed(self, given: Attributes) -> tuple[Self, Attributes]:
        """Infer the covariance type from the shape of the covariances or precisions, if possible."""
        k, d = (length_along(given, ("means_",), axis, 2) for axis in (0, 1))
        name = next(
            (name for name in ("covariances_", *self.extra_attributes) if name in given), None
        )
        if name is None:
            return self, given
        shape = np.shape(given[name]) if self.covariance_type == "full" else ()
        if shape == (k, d) == (d, d) and d > 1:
            raise ValueError(f'{name} may be "diag" or "tied"; say which, with covariance_type=')
        type_by_shape = {(k,): "spherical", (d, d): "tied", (k, d): "diag"}
        definition = self.with_options(
            {"covariance_type": type_by_shape.get(shape, self.covariance_type)}
        )
        return definition, given if name == "covariances_" else {
            **given,
            "covariances_": definition.covariances_from(name, given, k, d),
        }

    def covariances_from(self, name: str, given: Attributes, k: int, d: int) -> Array:
        """Compute the covariances from `name`, which is "precisions_" or "precisions_cholesky_"."""
        values = checked_array(name, given[name], self._covariance_shape(k, d))
        return self._invert_precisions(
            values if name == "precisions_" else self._precisions_from_cholesky(values), k, d
        )

    def describe(self, fit: Fit, errors: Attributes | None = None) -> Description:
        return describe_components(fit, "Mixture of", self.covariance_type)


def _family(model: Fittable) -> Gaussian:
    return cast(Gaussian, cast(MixtureModel, model).emissions.families[0])
