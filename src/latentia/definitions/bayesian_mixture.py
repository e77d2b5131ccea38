"""The definition of `BayesianGaussianMixture`: scikit-learn's model, fitted by variational EM."""

import copy
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar, Self, cast

import numpy as np
from numpy.typing import ArrayLike

from latentia.data.batch import Batch
from latentia.data.checks import checked_array
from latentia.data.formatting import count
from latentia.data.messages import check_choice
from latentia.data.types import Array, Params
from latentia.definitions.column_families import COVARIANCE
from latentia.definitions.descriptions import describe_components
from latentia.definitions.gaussian_mixture import GaussianMixtureDefinition
from latentia.definitions.mixing import SHARES, Weights
from latentia.engine.result import Result
from latentia.engine.thread_pool import Pool
from latentia.families.attributes import Attribute, Axis, Range
from latentia.families.structures import ALIASES, code_of
from latentia.fitting.dataset import Dataset
from latentia.fitting.definition import Attributes, Grid, HidesComponents, Problem
from latentia.fitting.description import Description
from latentia.fitting.fit import Fit
from latentia.fitting.flags import ARCSINH, DEVICE
from latentia.fitting.layout import Layout
from latentia.models.abilities import Fittable
from latentia.models.variational import ConjugatePrior, VariationalModel

_COVARIANCE_TYPES = {name: name for name in ALIASES}
_SCATTER = "scatter"  # the key of the table's covariance in `Layout.constants`
_RIDGE = 1e-6  # the share of each variance that is added if the table's covariance is singular


@dataclass(frozen=True)
class _Counts(Weights):
    """A variational fit's mixing: the rows that each component has, from which its weight follows."""

    @property
    def attributes(self) -> dict[str, Attribute]:
        return {
            "weights_": SHARES._replace(can_fix=False, is_optional=True),
            "counts_": Attribute("rows", Range.RATE, (Axis.COMPONENT,)),
        }

    def restore(self, layout: Layout, given: Attributes, fallback: Any) -> Any:
        return checked_array("counts_", given.get("counts_", fallback), (self.size,))


@dataclass(frozen=True, kw_only=True, eq=False)
class BayesianGaussianMixtureDefinition(GaussianMixtureDefinition, HidesComponents):
    name, command = "BayesianGaussianMixture", "bayesian"
    default_max_size = 10

    why_no_errors = "its fit is a distribution over the parameters"
    flags = COVARIANCE._replace(choices=_COVARIANCE_TYPES), ARCSINH, DEVICE

    # These options of a plain mixture are not options here.
    prior: ClassVar[None] = None  # type: ignore[misc]
    weights_init: ClassVar[None] = None  # type: ignore[misc]
    means_init: ClassVar[None] = None  # type: ignore[misc]
    precisions_init: ClassVar[None] = None  # type: ignore[misc]

    weight_concentration_prior_type: str = "dirichlet_process"
    weight_concentration_prior: float | None = None
    mean_precision_prior: float | None = None
    mean_prior: ArrayLike | None = None
    degrees_of_freedom_prior: float | None = None
    covariance_prior: ArrayLike | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice("covariance type", self.covariance_type, _COVARIANCE_TYPES)
        check_choice("solver for a variational fit", self.solver, ("auto", "plain", "squarem"))
        check_choice(
            "prior type",
            self.weight_concentration_prior_type,
            ("dirichlet_process", "dirichlet_distribution"),
        )
        for name in (
            "weight_concentration_prior",
            "mean_precision_prior",
            "degrees_of_freedom_prior",
        ):
            if (
                self.options[name] is not None
                and not checked_array(name, self.options[name], ()) > 0
            ):
                raise ValueError(f"{name} must be above 0")

    @property
    def only_size(self) -> int:
        return self.default_max_size

    @property
    def attributes(self) -> Mapping[str, Attribute]:
        inherited = {
            name: declared._replace(can_fix=False) for name, declared in super().attributes.items()
        }
        return inherited | self.mixing.attributes

    @property
    def start_names(self) -> list[str]:
        return [name for name in super().start_names if name != "weights_"]

    @property
    def mixing(self) -> Weights:
        return _Counts(self.k, self.held)

    def learn_layout(self, data: Dataset, pool: Pool) -> Layout:
        """Learn the layout, and add the columns' covariance, which is the default prior."""
        layout = super().learn_layout(data, pool)
        single_gaussian = layout.emissions(1, "VVI" if self.is_compact else "VVV", self.reg_covar)

        def scatter(batch: Batch) -> Array:
            return np.asarray(
                single_gaussian.statistics(
                    single_gaussian.pooled(1), batch, np.array(batch.weights)[None]
                )[0][2][0]
            )

        return replace(
            layout,
            constants={
                _SCATTER: data.scan(pool).total(scatter)
                / max(data.weight - data.row_weight, data.row_weight)
            },
        )

    def _conjugate_prior(self, layout: Layout) -> ConjugatePrior:
        """Build the prior from the options, with scikit-learn's defaults for those that are None."""
        kept = layout.redundancies["gaussian"].kept
        d = len(layout.families)
        mean = (
            layout.profile.mean
            if self.mean_prior is None
            else checked_array("mean_prior", self.mean_prior, (d,))
        )
        variances = layout.profile.spread[kept] ** 2
        scatter = layout.constants.get(_SCATTER, variances)
        if self.covariance_prior is not None:
            shape = {"diag": (d,), "spherical": ()}.get(self.covariance_type, (d, d))
            user_prior = checked_array("covariance_prior", self.covariance_prior, shape)
            scatter = (
                np.full(d, user_prior)[kept] if self.is_compact else user_prior[np.ix_(kept, kept)]
            )
        is_diagonal = self.is_compact or len(kept) < 2
        matrix = (
            np.diag(scatter)
            if scatter.ndim == 1 and not is_diagonal
            else scatter.ravel()
            if is_diagonal
            else scatter
        )
        if self.covariance_prior is None:
            ridge = _RIDGE * variances * (not _is_definite(matrix, _RIDGE)) + self.reg_covar * (
                variances == 0
            )
            matrix = matrix + (ridge if is_diagonal else np.diag(ridge))
        if not _is_definite(matrix, 0.0):
            raise ValueError("covariance_prior must be symmetric and positive definite")
        if (degrees := self.degrees_of_freedom_prior or max(1, len(kept))) <= len(kept) - 1:
            raise ValueError(f"degrees_of_freedom_prior must be above {len(kept) - 1}")
        return ConjugatePrior(
            self.weight_concentration_prior_type == "dirichlet_process",
            self.weight_concentration_prior or 1 / self.k,
            mean[kept],
            self.mean_precision_prior or 1.0,
            degrees,
            np.full(len(kept), matrix.mean()) if self.covariance_type == "spherical" else matrix,
            self.covariance_type,
        )

    def model(self, layout: Layout) -> VariationalModel:
        emissions = layout.emissions(self.k, code_of(self.covariance_type), self.reg_covar)
        return VariationalModel(
            self.k, emissions, self._conjugate_prior(layout), init_params=self.init_params
        )

    def export(self, layout: Layout, model: Fittable, params: Params) -> Attributes:
        weights = cast(VariationalModel, model).usual_shares(params)
        return {
            **super().export(layout, model, params),
            "weights_": weights,
            "counts_": params.mixing,
        }

    def derived(self, fit: Fit) -> Mapping[str, Callable[[], object]]:
        model = cast(VariationalModel, fit.model)
        counts = fit.array("counts_")
        prior = model.counts.prior
        concentrations = model.counts.concentrations(counts)
        redundancy = model.family.redundancy
        degrees = model.counts.degrees(counts)
        scatter = prior.scatter
        values: dict[str, object] = {
            "weight_concentration_": tuple(concentrations.T)
            if prior.is_process
            else concentrations[0],
            "mean_precision_": prior.mean_precision + counts,
            "degrees_of_freedom_": degrees[0] if self.covariance_type == "tied" else degrees,
            "weight_concentration_prior_": prior.concentration,
            "mean_precision_prior_": prior.mean_precision,
            "degrees_of_freedom_prior_": prior.degrees,
            "mean_prior_": redundancy.widen(prior.mean[None])[0],
            "covariance_prior_": scatter[0]
            if self.covariance_type == "spherical"
            else scatter
            if self.is_compact or scatter.ndim > 1
            else np.diag(scatter),
        }
        if training := fit.training:
            elbo = training.objective + model.log_prior(fit.params)
            constants = model.counts.constants_left_out(counts)
            values |= {
                "elbo_": elbo,
                "lower_bound_": elbo + constants,
                "lower_bounds_": (training.trace + constants).tolist(),
            }
        return {
            **super().derived(fit),
            **{name: partial(copy.deepcopy, value) for name, value in values.items()},
        }

    def grid(self, layout: Layout) -> Grid:
        return {}

    def warnings(self, data: Dataset, problem: Problem, result: Result[Params]) -> Iterator[str]:
        yield from problem.layout.warnings()

    def completed(self, given: Attributes) -> tuple[Self, Attributes]:
        if "mean_precision_" in given:
            counts = np.maximum(
                np.subtract(given["mean_precision_"], self.mean_precision_prior or 1.0), 0.0
            )
            given = {"counts_": counts} | {
                name: value for name, value in given.items() if name != "mean_precision_"
            }
        return super().completed(given)

    def shown(self, fit: Fit) -> Fit:
        """The fit without its trailing empty components, for summaries and plots."""
        k = max(int(np.flatnonzero(_are_used(fit)).max(initial=0)) + 1, len(fit.classes or ()))
        trimmed = {
            name: fit.array(name)[:k]
            for name, declared in self.attributes.items()
            if declared.axes[0] is Axis.COMPONENT
        }
        if (training := fit.training) and training.assignment_totals is not None:
            training = training._replace(assignment_totals=training.assignment_totals[:, :k])
        concentration = self.weight_concentration_prior or 1 / self.k
        return replace(
            fit,
            definition=replace(self, n_components=k, weight_concentration_prior=concentration),
            attributes={**fit.attributes, **trimmed},
            shares=None if fit.shares is None else fit.shares[:k],
            training=training,
            whole=fit,
        )

    def describe(self, fit: Fit, errors: Attributes | None = None) -> Description:
        description = describe_components(fit, "Bayesian mixture of", self.covariance_type)
        whole = fit.whole or fit
        n_used = int(_are_used(fit).sum())
        usage = f"It uses {n_used} of {count(whole.k, 'component')}" + (
            "; allow more, which it may need."
            if n_used == whole.k
            else ", and leaves the others empty."
        )
        bound = (
            [f"The bound on the log evidence is {whole.definition.derived(whole)['elbo_']():.3f}."]
            if fit.training
            else []
        )
        lead = f"The {fit.rows_in_words} fall into {count(n_used, 'group')} of similar rows."
        return replace(description, lead=lead, remarks=[usage, *bound, *description.remarks])


def _are_used(fit: Fit) -> Array:
    """Whether each component holds more than half a row."""
    return fit.array("counts_") > (fit.training.row_weight if fit.training else 1.0) / 2


def _is_definite(matrix: Array, min_eigenvalue: float) -> bool:
    """Whether a matrix is symmetric and positive definite. A vector stands for a diagonal.

    `min_eigenvalue` applies to the correlations, so the columns' scales do not matter.
    """
    variances = matrix if matrix.ndim == 1 else np.diag(matrix)
    if matrix.ndim == 1 or not (variances > 0).all():
        return bool((variances > 0).all())
    correlations = matrix / np.outer(np.sqrt(variances), np.sqrt(variances))
    return bool(
        np.allclose(correlations, correlations.T)
        and np.linalg.eigvalsh(correlations)[0] > min_eigenvalue
    )
