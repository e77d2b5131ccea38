"""The public functions for tables of estimates, checks of fit, and three-step analysis."""

from collections.abc import Mapping, Sequence
from typing import Any

import pyarrow as pa
from sklearn.pipeline import Pipeline

from latentia.engine.result import Result
from latentia.estimators.attributes import fit_of
from latentia.estimators.base import Estimator, arguments_of, warn
from latentia.estimators.pipelines import named_fit
from latentia.estimators.types import RowValues, TableLike
from latentia.fitting.fit import Notice
from latentia.fitting.reading import table_of
from latentia.inference import custom_model, diagnosis
from latentia.inference import three_step as steps
from latentia.inference.tidy import as_table, estimates


def tidy(
    fitted: Estimator | Pipeline | Result[Any], errors: Mapping[str, object] | None = None
) -> pa.Table:
    """List every estimate in a table, one in each row.

    Args:
        fitted: Any fitted estimator, or the result of `em`.
        errors: The result of `standard_errors`. Without it, only the estimates are filled in.

    Returns:
        An Arrow table of `parameter`, `component`, `term`, `estimate` and `std_error`; `lower` and `upper`,
        a 95% interval; `p_value`, which is null where a test against zero means nothing; `label`, the
        estimate's name in a summary; and a `note` on an estimate that has no error.

    Examples:
        >>> birds = lt.read("examples/penguins.csv").select(["flipper_length_mm"])
        >>> model = lt.GaussianMixture(2, random_state=0).fit(birds)
        >>> lt.tidy(model, lt.standard_errors(model, birds))["label"][2].as_py()
        'group 0: mean of flipper_length_mm'
    """
    if isinstance(fitted, Result):
        return as_table(custom_model.estimates(fitted, errors))
    return as_table(estimates(named_fit(fitted), errors))


def diagnose(
    fitted: Estimator, X: TableLike, y: RowValues | None = None, **fit_params: Any
) -> diagnosis.Diagnosis:
    """Check a fit: how well it classifies, and which associations of columns it leaves unexplained.

    Args:
        fitted: A fitted estimator with a likelihood.
        X: The table that it was fitted on.
        y: Its target, if it has one.
        **fit_params: Whatever else the fit took for each row, such as `sample_weight`.

    Returns:
        The figures that apply to the model. `summary` prints them.

    Examples:
        >>> birds = lt.read("examples/penguins.csv").select(["flipper_length_mm"])
        >>> lt.diagnose(lt.GaussianMixture(2, random_state=0).fit(birds), birds).classification.round(2)
        array([[0.97, 0.03],
               [0.02, 0.98]])
    """
    result = diagnosis.diagnose(fit_of(fitted), X, arguments_of(fitted, X, y, fit_params))
    warn(map(Notice, result.notes))
    return result


def three_step(
    fitted: Estimator,
    X: TableLike,
    y: RowValues | None = None,
    *,
    outcome: RowValues | None = None,
    covariates: str | Sequence[str] | TableLike | None = None,
    method: str | None = None,
    assignment: str = "modal",
    cluster: RowValues | None = None,
    **fit_params: Any,
) -> steps.ThreeStep:
    """Relate the classes to variables that were not in the fit, allowing for misclassification.

    Args:
        fitted: A fitted estimator with probabilities of classes.
        X: The table that it was fitted on, in memory. It may have further columns.
        y: Its target, if it has one.
        outcome: A column's name, or a value for each row. Numbers get a mean for each class, and text,
            categories and booleans get shares.
        covariates: Column names or a frame, to predict the class by a logit. Use this or `outcome`.
        method: "bch", which assumes nothing of an outcome's distribution, or "ml" for maximum likelihood.
            The default is "bch" for an outcome and "ml" for covariates.
        assignment: "modal" gives each row to its likeliest class, and "soft" divides it among the
            classes by their posterior probabilities.
        cluster: The site of each row, as for `standard_errors`.
        **fit_params: Whatever else the fit took for each row, such as `survey_weight`.

    Returns:
        The estimates by class, their errors, and a test of no difference. `summary` prints them.

    Examples:
        >>> birds = lt.read("examples/penguins.csv")
        >>> model = lt.GaussianMixture(2, random_state=0).fit(birds.select(["flipper_length_mm"]))
        >>> lt.three_step(model, birds, outcome="bill_depth_mm").estimates.round(1)
        array([18.4, 15.3])
    """
    fit = fit_of(fitted)
    assigned = steps.assign(
        fit, X, arguments_of(fitted, X, y, fit_params, cluster=cluster), assignment
    )
    result = steps.three_step(assigned, table_of(fit.definition, X), outcome, covariates, method)
    warn(map(Notice, result.notes))
    return result
