"""The head of a summary: what was fitted, how well, and how the fit ended."""

from typing import Any

from latentia.engine.result import Status
from latentia.estimators.factor_analysis import FactorAnalysis
from latentia.estimators.hmm import HMM
from latentia.estimators.kmeans import KMeans
from latentia.estimators.likelihood import criteria
from latentia.estimators.regression_mixture import RegressionMixture
from latentia.families.structures import code_of
from latentia.report.groups import noun_of
from latentia.report.text import Section, count, listed, number

_REGRESSIONS = {"gaussian": "linear", "poisson": "Poisson", "binomial": "logistic"}
_ASPECTS = ("spread", "shape", "direction")  # what the letters of a covariance's code stand for


def overview(fitted: Any) -> Section:
    columns = "predictor" if isinstance(fitted, RegressionMixture) else "column"
    shape = f"{rows_of(fitted)} and {count(fitted.n_features_in_, columns)}"
    notes = [_structure(fitted), _score(fitted), _ending(fitted)]
    return Section(f"{_title(fitted)}, on {shape}", notes=list(filter(None, notes)))


def rows_of(fitted: Any) -> str:
    """Weights count as rows. Only the command line also records how many there were."""
    n = fitted._notes.get("n_rows", fitted._weight)
    weight = f" (of total weight {number(fitted._weight)})" if n != fitted._weight else ""
    return count(n, "row") + weight


def _title(fitted: Any) -> str:
    size = count(fitted._k, noun_of(fitted))
    if isinstance(fitted, KMeans):
        return f"K-means with {size}" + (" (cosine)" if fitted.metric == "cosine" else "")
    if isinstance(fitted, FactorAnalysis):
        rotation = fitted.rotation or "no"
        return f"Factor analysis with {size} ({fitted.noise_type} noise, {rotation} rotation)"
    if isinstance(fitted, RegressionMixture):
        return f"Mixture of {count(fitted._k, f'{_REGRESSIONS[fitted.family]} regression')}"
    kind = "Hidden Markov model with" if isinstance(fitted, HMM) else "Mixture of"
    structure = f" ({fitted.covariance_type} covariance)" if _correlated(fitted) else ""
    return f"{kind} {size}{structure}"


def _correlated(fitted: Any) -> int:
    """The columns in the widest block that has a covariance."""
    families = fitted._layout.families if hasattr(fitted, "covariance_type") else ()
    return max(families.count("gaussian"), families.count("student"))


def _structure(fitted: Any) -> str | None:
    """The covariance type in words."""
    if not (width := _correlated(fitted)) or fitted._k == 1:
        return None
    code, noun = code_of(fitted.covariance_type), noun_of(fitted)
    letters = dict(zip(_ASPECTS, code if width > 1 else code[0], strict=False))
    clauses = [
        f"{verb} {listed(aspects)}"
        for letter, verb in (("V", "differ in"), ("E", "have the same"))
        if (aspects := [aspect for aspect in letters if letters[aspect] == letter])
    ]
    sentence = f"Around their centres, the {noun}s {', and '.join(clauses)}."
    if letters.get("shape") == "I":
        return f"{sentence} They are round."
    if letters.get("direction") == "I":
        return f"{sentence} Within a {noun}, columns are not correlated."
    return sentence


def _score(fitted: Any) -> str:
    if isinstance(fitted, KMeans):
        distances = "cosine distances" if fitted.metric == "cosine" else "squared distances"
        units = ", on standardized columns" if fitted.standardize else ""
        inertia = number(fitted.inertia_, fitted.inertia_ / 1000)
        return f"Inertia {inertia}: the sum of the rows' {distances} from their centres{units}."
    bic = criteria(fitted.log_likelihood_, fitted.n_parameters_, fitted._weight)["bic"]
    parameters = count(fitted.n_parameters_, "parameter")
    return f"Log-likelihood {fitted.log_likelihood_:.3f}, {parameters}, BIC {bic:.2f}."


def _ending(fitted: Any) -> str:
    steps = count(fitted.n_iter_, "step")
    starts, agreeing = fitted.search_
    how = {
        Status.CONVERGED: f"Converged after {steps}.",
        Status.MAX_ITER: f"NOT CONVERGED: stopped at the limit of {steps}.",
        Status.DEGENERATE: f"DEGENERATE: {fitted._degenerate}.",
    }[fitted.status_]
    if starts == 1:
        return how
    if agreeing <= 1:
        return f"{how} Only one of {starts} starts reached this fit, so a better one may exist."
    return f"{how} {agreeing} of {starts} starts reached this fit."
