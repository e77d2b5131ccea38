"""`Mixture`."""

from collections.abc import Collection
from typing import Any, Literal

from latentia.data.filling import as_table
from latentia.data.schema import Schema
from latentia.data.tables import Table
from latentia.data.types import Array
from latentia.engine.api import Seed
from latentia.engine.pool import Pool
from latentia.engine.result import Result
from latentia.estimators import starting
from latentia.estimators.base import Dataset, Problem, given_parts
from latentia.estimators.layout import Families, Layout, chosen_families, families_of, learn_schema
from latentia.estimators.mixtures import BaseMixture
from latentia.families.structures import code_of
from latentia.models.mixture import MixtureModel, Params


class Mixture(BaseMixture):
    """A mixture for a table of any columns: numbers, categories, counts, with holes.

    Args:
        n_components: How many groups.
        families: One name for all columns, or a dict from column to name: "gaussian", "student",
            "categorical", "poisson", "negative_binomial", "gamma" or "multinomial". Other columns
            go by type: numbers are Gaussian; text, categories and booleans are categorical.
        covariance_type: The structure of the Gaussian block, and of the Student block.
        outliers: Add a uniform background, which is label -1 and the last column of
            `predict_proba` and of `weights_`.
        n_init: "auto" searches for the best optimum; a number runs exactly that many starts.
        solver: "auto" or "squarem" to extrapolate, or "plain".
        tol: "auto" stops when about 0.001 of total log-likelihood is left to gain. A number is the
            least gain a row in one step, and 0 runs exactly `max_iter` steps.
        max_iter: The most steps for one start.
        random_state: The seed of the starts and of `sample`.
        warm_start: Start from the last fit.
        n_jobs: Threads; by default every core. The result does not depend on it.
        verbose: 1 shows a progress bar.
        fixed: Those of "weights_" and "distributions_" that keep their starting values; "means_"
            and "covariances_" hold those of the Gaussian block alone.

    Attributes:
        weights_: (k,), falling unless a start or labels set the order.
        families_: Each column's family, by name.
        distributions_: Each family's parameters in the table's units, by name.
        log_likelihood_: The total over the training rows.
    """

    _takes_text = _takes_sparse = True

    def __init__(
        self,
        n_components: int = 1,
        *,
        families: Families = None,
        covariance_type: str = "full",
        outliers: bool = False,
        n_init: int | Literal["auto"] = "auto",
        solver: str = "auto",
        tol: float | Literal["auto"] = "auto",
        max_iter: int = 1000,
        random_state: Seed = None,
        warm_start: bool = False,
        n_jobs: int | None = None,
        verbose: int = 0,
        fixed: Collection[str] = (),
    ) -> None:
        self.n_components = n_components
        self.families = families
        self.covariance_type = covariance_type
        self.outliers = outliers
        self.n_init = n_init
        self.solver = solver
        self.tol = tol
        self.max_iter = max_iter
        self.random_state = random_state
        self.warm_start = warm_start
        self.n_jobs = n_jobs
        self.verbose = verbose
        self.fixed = fixed

    def _reading_key(self) -> str:
        return repr(self.families)

    def _learn_schema(self, table: Table, leave_out: set[str], weights: Array) -> Schema:
        return learn_schema(table, self.families, leave_out, weights)

    def _learn_layout(self, data: Dataset, pool: Pool) -> Layout:
        families = families_of(data.schema, chosen_families(self.families, data.table.names))
        return Layout.learn(data, families, pool, reduce=True)

    def _model(
        self, layout: Layout, fixed: frozenset[str] = frozenset(), **options: Any
    ) -> MixtureModel:
        if self.outliers not in (False, True):
            raise ValueError(f"outliers must be True or False, not {self.outliers!r}")
        emissions = layout.emissions(code_of(self.covariance_type), fixed=fixed)
        options.update(fixed_weights="weights_" in fixed, outliers=bool(self.outliers))
        return MixtureModel(self._k, emissions, **options)

    def _given(self, data: Dataset, start: Any) -> tuple[dict[str, Any], tuple[str, ...]]:
        parts, given = ("weights_", *starting.ATTRIBUTES), {}
        if self._is_warm:
            given = {"weights_": self.weights_, "distributions_": self.distributions_}
        return given | given_parts(start, parts), parts

    def _distributions(self) -> dict[str, Any]:
        return self.distributions_

    def _export(self, model: MixtureModel, params: Params) -> None:
        self.families_ = dict(zip(self._schema.names, self._layout.families, strict=True))
        self.distributions_: dict[str, Any] = model.emissions.export(params.components)

    def _publish(self, data: Dataset, problem: Problem, result: Result[Any], pool: Pool) -> None:
        super()._publish(data, problem, result, pool)
        self._backend = data.table.backend

    def sample(self, n_samples: int = 1) -> tuple[Any, Array]:
        """New rows, as the kind of table that was fitted, and their components in order."""
        X, z = self._sample(n_samples)
        return as_table(self._schema, X, self._backend), z

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = self.families == "multinomial"
        return tags
