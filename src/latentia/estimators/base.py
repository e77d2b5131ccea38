"""The base class of the estimators, which hold options and leave the work to `fitting`."""

import inspect
import os
import warnings
from collections.abc import Collection, Iterable, Mapping
from dataclasses import KW_ONLY, dataclass, field
from typing import TYPE_CHECKING, Any, Literal, Self, cast

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Tags, column_or_1d

from latentia.data.formatting import escape_controls
from latentia.data.row_arguments import COMMON, PREVIOUS, SEQUENCES, TARGET, Arguments
from latentia.data.types import Array, is_partitioned
from latentia.engine.result import SearchReport, Status
from latentia.engine.seeds import Seed
from latentia.estimators import attributes
from latentia.estimators.attributes import (
    DEFINITIONS,
    definition_class,
    definition_of,
    fit_of,
    set_fit,
)
from latentia.estimators.types import Floats, RowValues, Start, TableLike
from latentia.fitting import saving
from latentia.fitting.definition import Definition
from latentia.fitting.fit import Notice
from latentia.fitting.from_parameters import fit_from_attributes
from latentia.fitting.refitting import refit
from latentia.fitting.solving import fit_table


def warn(notices: Iterable[Notice], stacklevel: int = 2) -> None:
    """Issue each notice as a Python warning."""
    for message, is_about_convergence in notices:
        warnings.warn(
            escape_controls(message),
            ConvergenceWarning if is_about_convergence else UserWarning,
            stacklevel + 1,
        )


def arguments_of(
    estimator: BaseEstimator, X: TableLike, y: object, per_row: Arguments, **more: object
) -> Arguments:
    """The row arguments of a call, by name. As in scikit-learn, a model with no target ignores `y`."""
    definition = definition_class(type(estimator))
    if definition.takes(TARGET):
        is_array = not (y is None or isinstance(y, str) or is_partitioned(y))
        if is_array and np.ndim(np.asarray(y)) == 2:
            y = column_or_1d(y, warn=True)
        return {TARGET.name: y, **per_row, **more}
    if isinstance(y, str):
        raise ValueError(
            f'{definition.name} has no target, so the column "{y}" means nothing as y; '
            "pass it by name, as in sequences= or labels="
        )
    if (
        y is not None and definition.takes(SEQUENCES) and not _has_value_for_each_row(X, y)
    ):  # hmmlearn takes the lengths in this place
        raise ValueError(
            "the second argument is y, which is not used; pass lengths= or sequences= by name"
        )
    return {**per_row, **more}


def _has_value_for_each_row(X: TableLike, y: object) -> bool:
    if is_partitioned(X):
        return is_partitioned(y)
    return bool(np.shape(np.asarray(y))[:1] == np.shape(cast(ArrayLike, X))[:1])


def _declare_metadata_routing(estimator_class: type, definition: type[Definition]) -> None:
    """Declare the arguments in `**per_row` to scikit-learn, which sees only those in a signature."""
    names = [
        argument.name
        for argument in definition.row_arguments
        if argument not in (TARGET, PREVIOUS, *COMMON)
    ]
    for method in ("score", "predict", "predict_proba", "transform", "partial_fit"):
        if (
            hasattr(estimator_class, method)
            and "per_row" in inspect.signature(getattr(estimator_class, method)).parameters
        ):
            setattr(
                estimator_class,
                f"_{estimator_class.__name__}__metadata_request__{method}",
                dict.fromkeys(names),
            )


@dataclass(repr=False, eq=False)
class Estimator(BaseEstimator):
    """The base of the estimators. A subclass is a dataclass of options, and names its definition."""

    _: KW_ONLY
    effort: str = "auto"
    n_init: int | Literal["auto"] = "auto"
    solver: str = "auto"
    tol: float | Literal["auto"] = "auto"
    max_iter: int = 1000
    random_state: Seed = None
    warm_start: bool = False
    n_jobs: int | None = None
    verbose: int | Literal["auto"] = "auto"
    fixed: Collection[str] | Mapping[str, object] = ()

    if TYPE_CHECKING:  # the fitted attributes, for editors
        n_features_in_: int = field(init=False)
        feature_names_in_: Array = field(init=False)
        n_parameters_: int = field(init=False)
        trace_: Floats = field(init=False)
        status_: Status = field(init=False)
        search_: SearchReport = field(init=False)
        converged_: bool = field(init=False)
        n_iter_: int = field(init=False)
        n_passes_: int = field(init=False)

    def __init_subclass__(cls, definition: type[Definition] | None = None, **options: Any) -> None:
        if definition:
            DEFINITIONS[cls] = definition
            _declare_metadata_routing(cls, definition)
        super().__init_subclass__(**options)

    def fit(
        self,
        X: TableLike,
        y: RowValues | None = None,
        sample_weight: RowValues | None = None,
        *,
        survey_weight: RowValues | None = None,
        labels: RowValues | None = None,
        start: Start | None = None,
    ) -> Self:
        """Fit the model.

        Args:
            X: An array, a data frame, a Dask collection or a `scan`. NaN or null is a missing cell.
            y: Not used.
            sample_weight: How many copies each row counts as.
            survey_weight: Sampling weights, in place of `sample_weight`. Their scale has no effect.
            labels: Known classes, -1 or missing where unknown.
            start: An assignment (a label for each row), a dict of starting values by fitted
                attribute, or an earlier fit, whose columns are fitted and whose groups keep their numbers.

        If X is a data frame, any argument with one value per row may be a column's name.
        """
        return self._fit(
            X,
            y,
            sample_weight=sample_weight,
            survey_weight=survey_weight,
            labels=labels,
            start=start,
        )

    def _fit(self, X: TableLike, y: object, **per_row: object) -> Self:
        definition, arguments = definition_of(self), arguments_of(self, X, y, per_row)
        if isinstance(start := arguments.get("start"), Estimator):
            fit = refit(definition, X, arguments, fit_of(start))
        else:
            previous = fit_of(self) if self.warm_start and attributes.is_fitted(self) else None
            fit = fit_table(definition, X, arguments, previous)
        set_fit(self, fit)
        warn(fit.warnings, stacklevel=3)
        return self

    @classmethod
    def from_parameters(cls, **attributes: Any) -> Self:
        """Build a usable model from fitted attributes, such as those of another library's fit.

        Sizes are inferred, and shapes and ranges are checked. The columns are named by
        `feature_names_in_`, if that is given.

        Args:
            **attributes: Fitted attributes by name, such as `weights_`. A family's entry in
                `distributions_` may be a dict. Names with no final underscore are options.

        Returns:
            The estimator. It has no `log_likelihood_`, and no record of a search.

        Examples:
            >>> model = lt.GaussianMixture.from_parameters(
            ...     weights_=[0.5, 0.5], means_=[[0.0], [4.0]], covariances_=[1.0, 1.0]
            ... )
            >>> model.predict([[0.3], [3.5]])
            array([0, 1])
        """
        estimator = cls(**{name: value for name, value in attributes.items() if name[-1] != "_"})
        fitted_values = {name: value for name, value in attributes.items() if name[-1] == "_"}
        fit = fit_from_attributes(definition_of(estimator), fitted_values)
        set_fit(estimator.set_params(**fit.definition.options), fit)
        return estimator

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the fitted model to one file, which `latentia.load` opens in any later release."""
        fit = fit_of(self)
        if type(self) not in DEFINITIONS:
            name = type(self).__name__
            raise TypeError(
                f"{name} is not one of Latentia's own estimators, so no release could open it"
            )
        warn(saving.save(fit, path))

    def __getattr__(self, name: str) -> Any:
        is_public = name.endswith("_") and not name.startswith("_")
        if is_public and (getter := attributes.attribute_getters(self).get(name)):
            return attributes.set_attribute(self, name, getter)
        raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")

    def __dir__(self) -> list[str]:
        return [*{*super().__dir__(), *attributes.attribute_getters(self)}]

    def __sklearn_is_fitted__(self) -> bool:
        return attributes.is_fitted(self)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        definition = definition_class(type(self))
        tags.input_tags.allow_nan = not definition.takes(TARGET)  # predictors cannot be missing
        families = vars(self).get("families", "multinomial")  # only this family takes sparse rows
        tags.input_tags.sparse = definition.takes_sparse and families == "multinomial"
        return tags
