"""The public functions for model selection, standard errors and likelihood-ratio tests."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from sklearn.base import clone
from sklearn.pipeline import Pipeline

from latentia.engine.result import Result
from latentia.engine.seeds import Seed
from latentia.estimators.attributes import (
    definition_class,
    definition_of,
    fit_of,
    is_fitted,
    set_fit,
)
from latentia.estimators.base import Estimator, arguments_of, warn
from latentia.estimators.custom_model import rows_for
from latentia.estimators.pipelines import named_fit
from latentia.estimators.types import RowValues, TableLike
from latentia.fitting.reading import Readings
from latentia.inference import bootstrap, custom_model, joint_model, selection
from latentia.inference import standard_errors as errors
from latentia.models.joint.declaration import JointModel


@dataclass(frozen=True)
class Selection:
    """The outcome of `select`.

    Attributes:
        best: The fitted estimator with the best criterion.
        table: A dict for each candidate, best first: its parameters, then "log_likelihood",
            "n_parameters", "aic", "bic", "sabic", "caic", "icl", "entropy", "smallest_class",
            "n_starts", "n_agreeing", "status" and "error". A candidate that could not be fitted has
            the status "failed". For `KMeans` the figures are "inertia" and "silhouette". Under the
            criterion "groups", the best candidate of each size also has "gain", "doubt" and its cost,
            "groups", and the chosen one has "overlap".
        criterion: The criterion by which the best was chosen, which is a key in `table`.
        n_sampled: The number of rows that `table` is of, if the groups of a large table were counted on
            a sample; otherwise 0. `best` is always fitted to all the rows.
    """

    best: Any
    table: list[dict[str, Any]]
    criterion: str = "bic"
    n_sampled: int = 0

    def __repr__(self) -> str:
        return f"Selection(best={self.best!r}, table=<{len(self.table)} candidates>)"


def choice_of(chosen: Selection) -> selection.Choice:
    """Convert a public `Selection` to the `Choice` that reports and plots take."""
    return selection.Choice(
        named_fit(chosen.best), chosen.table, chosen.criterion, n_sampled=chosen.n_sampled
    )


def select(
    estimator: Estimator | Pipeline,
    X: TableLike,
    y: RowValues | None = None,
    *,
    grid: Mapping[str, Iterable[object]] | None = None,
    criterion: str = "auto",
    count: str = "rows",
    n_bootstrap: int = 0,
    **fit_params: Any,
) -> Selection:
    """Fit every combination in `grid`, and keep the best.

    Candidates use each other's optima as starts, and those near the top get the full search.
    A degenerate fit is chosen only if there is no other.

    Args:
        estimator: A Latentia estimator, or a `Pipeline` that ends in one. It is not changed.
        X: The table.
        y: The target, for a model that has one.
        grid: The values to try for each parameter, such as `{"n_components": range(1, 10)}`.
            The default is the grid of `latentia fit`: the usual sizes, and every covariance
            structure unless the estimator has one other than "full".
        criterion: "groups" for the number of distinct groups, or "bic", "aic", "sabic", "caic" or
            "icl". "auto" is "groups" for a `Mixture` with no grid, and otherwise BIC. `KMeans` has no
            BIC, and uses "silhouette".
        count: What the criteria count as the sample size: "rows", or "persons" for the sequences or
            the `groups` of panel data.
        n_bootstrap: The number of replicates for a bootstrap test of each size against the one
            before, which adds "p_value" to the table.
        **fit_params: Passed to each fit, such as `sample_weight`.

    Returns:
        The best estimator, fitted, and a table of all the candidates.

    Examples:
        >>> birds = lt.read("examples/penguins.csv").select(["flipper_length_mm"])
        >>> chosen = lt.select(lt.GaussianMixture(random_state=0), birds)
        >>> chosen.best.n_components, len(chosen.table)
        (2, 18)
    """
    if isinstance(estimator, Pipeline):
        name, last = estimator.steps[-1]
        preprocessing = clone(estimator[:-1])
        grid = grid and {key.removeprefix(f"{name}__"): values for key, values in grid.items()}
        options: dict[str, Any] = {
            "grid": grid,
            "criterion": criterion,
            "count": count,
            "n_bootstrap": n_bootstrap,
        }
        inner = select(
            last,
            preprocessing.fit_transform(X, y) if preprocessing.steps else X,
            y,
            **options | fit_params,
        )
        return replace(inner, best=Pipeline([*preprocessing.steps, (name, inner.best)]))
    if not isinstance(estimator, Estimator):
        raise ValueError(f"select takes a Latentia estimator, not {type(estimator).__name__}")
    best = clone(estimator)
    definition = definition_of(best)
    readings = Readings(X, arguments_of(estimator, X, y, fit_params))
    if grid is None:
        defaults = type(definition)().options | {definition.size_option: definition.k}
        axes, criterion = selection.default_grid(definition, readings, criterion=criterion)
        grid = {
            name: values
            for name, values in axes.items()
            if definition.options[name] == defaults[name]
        }
    choice = selection.choose(
        definition,
        readings,
        selection.checked_grid(definition, grid),
        criterion,
        count=count,
        n_bootstrap=n_bootstrap,
    )
    set_fit(best.set_params(**choice.best.definition.options), choice.best)
    warn([*choice.best.warnings, *choice.warnings])
    return Selection(best, choice.table, choice.criterion, choice.n_sampled)


def standard_errors(
    fitted: Estimator | Result[Any],
    X: TableLike,
    y: RowValues | None = None,
    *,
    robust: bool = False,
    cluster: RowValues | None = None,
    **fit_params: Any,
) -> errors.StandardErrors:
    """Standard errors of the fitted attributes, from the observed information or a sandwich.

    A parameter that is on a boundary or not identified gets NaN, a warning, and a reason in
    `.reasons`. The other errors treat a parameter on a boundary as known.

    Args:
        fitted: A fitted estimator with a likelihood, or the result of `em`.
        X: The table that it was fitted on.
        y: Its target, if it has one.
        robust: Whether to compute sandwich errors, which hold even if the model's distribution is wrong.
        cluster: The site of each row, such as a school, or the name of that column. Rows from one
            site may depend on each other.
        **fit_params: Whatever else the fit took for each row. With `survey_weight`, the errors
            are always sandwich errors.

    Returns:
        A dict by fitted attribute, with an error for each value; for `em`, the one key is "params".
        It also has `.covariance`, and `.labels`, which names the rows of that matrix.

    Examples:
        >>> birds = lt.read("examples/penguins.csv").select(["flipper_length_mm"])
        >>> model = lt.GaussianMixture(2, random_state=0).fit(birds)
        >>> lt.standard_errors(model, birds)["weights_"].round(2)
        array([0.03, 0.03])
    """
    if isinstance(fitted, Result) and isinstance(fitted.model, JointModel):
        rows = rows_for(fitted, X, sites=cluster, **{"groups": None} | fit_params)
        result = joint_model.standard_errors(fitted, rows, robust=robust)
    elif isinstance(fitted, Result):
        if robust or cluster is not None:
            raise ValueError(
                "sandwich errors need each row's likelihood, which only a JointModel of your own gives"
            )
        result = custom_model.standard_errors(
            fitted.model, fitted, rows_for(fitted, X, **{"groups": None} | fit_params)
        )
    elif isinstance(fitted, Estimator) and definition_class(type(fitted)).has_likelihood:
        arguments = arguments_of(fitted, X, y, fit_params, cluster=cluster)
        result = errors.standard_errors(fit_of(fitted), X, arguments, robust=robust)
    else:
        raise ValueError(f"{type(fitted).__name__} has no likelihood, and so no standard errors")
    warn(errors.warnings_about(result.reasons))
    return result


def likelihood_ratio_test(
    smaller: Estimator,
    larger: Estimator,
    X: TableLike,
    y: RowValues | None = None,
    *,
    n_bootstrap: int = 199,
    random_state: Seed = None,
    **fit_params: Any,
) -> bootstrap.RatioTest:
    """Test a model against a larger one, by the parametric bootstrap.

    Tables are simulated from `smaller` with the missing cells, covariates and sequence lengths of X, and
    both models are fitted to each. They run in `larger.n_jobs` processes, with a progress bar if
    either model is verbose.

    Args:
        smaller: An estimator with a likelihood; it is fitted here unless it is already.
        larger: An estimator of the same kind with more parameters, usually one more component.
        X: The table.
        y: The target, for a model that has one.
        n_bootstrap: How many tables to simulate.
        random_state: The seed of the simulation, and of any model fitted here that has no seed.
        **fit_params: Whatever else the fits take for each row, such as `lengths`.

    Returns:
        The `statistic` and its `p_value`, with the `replicates`.

    Examples:
        >>> birds = lt.read("examples/penguins.csv").select(["flipper_length_mm"])
        >>> one, two = (lt.GaussianMixture(k, n_jobs=1) for k in (1, 2))
        >>> lt.likelihood_ratio_test(one, two, birds, n_bootstrap=19, random_state=0).p_value
        0.05
    """
    if not isinstance(smaller, Estimator) or not isinstance(larger, Estimator):
        raise ValueError("the two models must be estimators of one kind, with a likelihood")
    models = [fit_of(m) if is_fitted(m) else definition_of(clone(m)) for m in (smaller, larger)]
    test = bootstrap.ratio_test(
        models, X, arguments_of(smaller, X, y, fit_params), n_bootstrap, random_state
    )
    warn(bootstrap.warnings_about(test))
    return test
