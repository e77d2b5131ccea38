"""What a paper reports of a fit: its estimates, whether it fits, and what its classes go with."""

from collections.abc import Mapping
from typing import Any

from latentia.engine.result import Result
from latentia.estimators.attributes import fit_of
from latentia.estimators.base import arguments_of, warn
from latentia.fitting.fit import Notice
from latentia.fitting.reading import table_of
from latentia.inference import custom_model, diagnosis
from latentia.inference import three_step as steps
from latentia.inference.tidy import as_table, estimates


def tidy(fitted: Any, errors: Mapping[str, Any] | None = None) -> Any:
    """Every estimate, one a row.

    Args:
        fitted: Any fitted estimator, or the result of `em`.
        errors: The result of `standard_errors`. Without it, only the estimates are filled in.

    Returns:
        An Arrow table of `parameter`, `component`, `term`, `estimate` and `std_error`; `lower` and `upper`,
        a 95% interval; `p_value`, which is null where a test against zero means nothing; the `label` of
        a summary; and a `note` on an estimate that has no error.

    Examples:
        >>> birds = lt.read("examples/penguins.csv").select(["flipper_length_mm"])
        >>> model = lt.GaussianMixture(2, random_state=0).fit(birds)
        >>> lt.tidy(model, lt.standard_errors(model, birds))["label"][2].as_py()
        'group 0: mean of flipper_length_mm'
    """
    if isinstance(fitted, Result):
        return as_table(custom_model.estimates(fitted, errors))
    return as_table(estimates(fit_of(fitted), errors))


def diagnose(fitted: Any, X: Any, y: Any = None, **fit_params: Any) -> diagnosis.Diagnosis:
    """Whether a model fits: how well it classifies, and what it leaves of the items' or columns' relations.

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
    found = diagnosis.diagnose(fit_of(fitted), X, arguments_of(fitted, y, fit_params))
    warn(map(Notice, found.notes))
    return found


def three_step(
    fitted: Any,
    X: Any,
    y: Any = None,
    *,
    outcome: Any = None,
    covariates: Any = None,
    method: str | None = None,
    assignment: str = "modal",
    cluster: Any = None,
    **fit_params: Any,
) -> steps.ThreeStep:
    """Relate the classes to variables that took no part in them, allowing for errors of assignment.

    Args:
        fitted: A fitted estimator with probabilities of classes.
        X: The table that it was fitted on, in memory. It may have further columns.
        y: Its target, if it has one.
        outcome: A column's name, or a value for each row. Numbers get a mean for each class, and text,
            categories and truth values get shares.
        covariates: In place of `outcome`, names of columns or a frame, for a logit of the class.
        method: "bch", which assumes nothing of an outcome's distribution, or "ml" for maximum likelihood.
            By default, the first for an outcome and the second for covariates.
        assignment: "modal" gives each row to its likeliest class, and "soft" shares it out.
        cluster: As for `standard_errors`.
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
    second = steps.assign(fit, X, arguments_of(fitted, y, fit_params, cluster=cluster), assignment)
    found = steps.three_step(second, table_of(fit.definition, X), outcome, covariates, method)
    warn(map(Notice, found.notes))
    return found
