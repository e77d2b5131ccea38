"""The `RegressionMixture` estimator."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import TYPE_CHECKING, Self

from sklearn.base import (
    RegressorMixin,
)

from latentia.data.types import Array
from latentia.definitions.regression_mixture import RegressionMixtureDefinition
from latentia.estimators.attributes import fit_of
from latentia.estimators.base import Estimator, arguments_of
from latentia.estimators.mixins import Incremental, Likelihood, Regressing
from latentia.estimators.types import CellValues, Floats, RowValues, Start, TableLike
from latentia.fitting import prediction
from latentia.fitting.prior_option import PriorOption


@dataclass(repr=False, eq=False)
class RegressionMixture(
    Regressing,
    RegressorMixin,
    Likelihood,
    Incremental,
    Estimator,
    definition=RegressionMixtureDefinition,
):
    """A mixture of regressions: hidden groups that each have their own regression of y on X.

    Text, categories and booleans among the predictors become one term for each level but the first.

    Args:
        n_components: How many regressions.
        family: "gaussian", "poisson" (log link), "binomial" (logit link) or "zero_inflated_poisson".
        shared: Columns whose slopes are the same in every component. "intercept" may be among them.
        shared_variance: Whether every component has the same variance, of the errors and of any
            random effects.
        random_effects: "intercept", and any columns, whose coefficients vary between the `groups`
            of `fit`. With one component, that is the linear mixed model, by maximum likelihood.
        zero_covariates: The columns that also predict a zero-inflated target's sure (structural) zeros.
        prior: "auto" compares starts under a weak prior, and then drops the prior if the data allow.
            None is maximum likelihood, and a number is a multiple of the prior's strength.
        effort: How hard to search for the best optimum. "auto" searches while that is worth the time,
            "quick" runs one good start, and "thorough" is the deepest search.
        n_init: "auto" runs starts until they agree, and then improves the best. A number runs
            exactly that many starts.
        solver: "auto" or "squarem" to extrapolate, "plain", or "online" for `max_iter` epochs.
        tol: "auto" stops when about 0.001 of total log-likelihood is left to gain. A number is the
            smallest gain per row in one step, and 0 runs exactly `max_iter` steps.
        max_iter: The maximum number of steps for one start.
        random_state: The seed of the starts and of `sample`.
        warm_start: Start from the last fit.
        n_jobs: The number of threads; by default every core. The result does not depend on it.
        verbose: "auto" shows progress after two seconds, on a terminal or in a notebook. 1 always
            shows it, and 0 never.
        fixed: The attributes that keep their starting values: "weights_", all the regressions'
            attributes together, or both.
            A dict of arrays by attribute holds single entries, with NaN for a free one.

    Attributes:
        weights_: (k,) mixing weights, largest first unless a start or labels set the order. With `groups`,
            they are shares of the persons, not of the rows.
        coef_: (k, terms) coefficients, in the table's units; 0 for a collinear term.
        term_names_: The names of the terms.
        intercept_: (k,) intercepts.
        scale_: (k,) standard deviations of the errors; 1 unless the family is Gaussian.
        random_covariance_: (k, q, q) covariances of the random effects in `random_names_`.
        zero_coef_: (k, terms) log odds ratios of a sure zero. The terms are in `zero_names_`, and the
            intercepts in `zero_intercept_`.
        log_likelihood_: The total log-likelihood of y given X, over the training rows.
        prior_: The strength of the prior that the fit ended with; 0 is maximum likelihood.

    Examples:
        >>> birds = lt.read("examples/penguins.csv").select([2, 3]).drop_null()
        >>> model = lt.RegressionMixture(2, random_state=0).fit(birds, "bill_depth_mm")
        >>> model.term_names_, model.coef_.shape
        (['bill_length_mm'], (2, 1))
    """

    n_components: int = 2
    _: KW_ONLY
    prior: PriorOption = "auto"
    family: str = "gaussian"
    shared: Sequence[str | int] = ()
    shared_variance: bool = False
    random_effects: Sequence[str | int] = ()
    zero_covariates: Sequence[str | int] = ()

    if TYPE_CHECKING:  # the fitted attributes, for editors
        weights_: Floats = field(init=False)
        coef_: Floats = field(init=False)
        intercept_: Floats = field(init=False)
        scale_: Floats = field(init=False)
        term_names_: list[str] = field(init=False)
        random_covariance_: Floats = field(init=False)
        zero_coef_: Floats = field(init=False)
        zero_intercept_: Floats = field(init=False)
        classes_: Array = field(init=False)
        log_likelihood_: float = field(init=False)
        prior_: float = field(init=False)

    def fit(
        self,
        X: TableLike,
        y: RowValues | None = None,
        sample_weight: RowValues | None = None,
        *,
        survey_weight: RowValues | None = None,
        groups: RowValues | None = None,
        trials: RowValues | None = None,
        offset: RowValues | None = None,
        labels: RowValues | None = None,
        start: Start | None = None,
    ) -> Self:
        """Fit the model.

        Args:
            X: The predictors, with no missing cells.
            y: The target; for a binomial, the successes.
            sample_weight: How many copies each row counts as.
            survey_weight: Sampling weights, in place of `sample_weight`. Their scale has no effect.
            groups: The person that each row belongs to. A person's rows share one component, and one weight.
            offset: A term of the link whose coefficient is 1, such as the log of an exposure.
            trials: For a binomial, one number or one for each row. By default 1.
            labels: Known groups, -1 or missing where unknown.
            start: An assignment (a label for each row), or a dict of starting values by fitted attribute.

        If X is a data frame, any argument with one value per row may be a column's name.
        """
        return self._fit(
            X,
            y,
            sample_weight=sample_weight,
            survey_weight=survey_weight,
            groups=groups,
            trials=trials,
            offset=offset,
            labels=labels,
            start=start,
        )

    def effects(self, X: TableLike, y: RowValues, **per_row: CellValues | None) -> Floats:
        """The (n, q) expected random effects of each row's person, which add to the coefficients."""
        fit = fit_of(self)
        arguments = arguments_of(self, X, y, per_row)
        if "random_covariance_" not in fit.attributes:
            raise ValueError("the model has no random_effects")
        width = len(fit.definition.transform_names(fit.layout))
        return prediction.for_each_row(fit, X, arguments, prediction.transformed, float, width)
