"""Whether a model fits its table."""

import math
from dataclasses import dataclass, field, replace

import numpy as np
import scipy

from latentia.data.batch import Batch
from latentia.data.partitioned.row_sets import head
from latentia.data.types import Array, Arrow, UserTable
from latentia.engine.abilities import has
from latentia.engine.thread_pool import Pool
from latentia.fitting import prediction
from latentia.fitting.abilities import HasItems, HasPosterior
from latentia.fitting.dataset import Dataset
from latentia.fitting.definition import Definition
from latentia.fitting.fit import Fit
from latentia.fitting.merged_groups import describe
from latentia.fitting.options import Arguments
from latentia.fitting.reading import dataset_of, has_survey_weights
from latentia.fitting.solving import fit_dataset
from latentia.inference import response_patterns

_MOST_COLUMNS = 500  # for a model of every covariance


@dataclass(frozen=True, eq=False)
class Diagnosis:
    """The outcome of `diagnose`. What does not apply to the model is None.

    Attributes:
        classification: (k, k). A line has the mean probabilities of the rows that its class is likeliest for.
        entropy: From 0 to 1, where no row is in doubt.
        g2: For items, twice the log-likelihood by which the model falls short of the table of patterns.
        chi2: For factors, the same of a model of every covariance. For items with no missing
            answers, Pearson's.
        df: The degrees of freedom of both.
        p_value: That of `g2`, or for factors of `chi2`. A small one speaks against the model.
        residuals: For items, an Arrow table of the pairs `first` and `second`, with the worst `value` first.
        rmsea: For factors, the root mean square error of approximation.
        rmsea_interval: Its 90% interval.
        tli: The Tucker-Lewis index.
        cfi: The comparative fit index.
        variance_shares: Each factor's share of the standardized variance.
        notes: Why a figure is absent, or is not to be trusted.
    """

    classification: Array | None = field(default=None, repr=False)
    entropy: float | None = None
    g2: float | None = None
    chi2: float | None = None
    df: float | None = None
    p_value: float | None = None
    residuals: Arrow = field(default=None, repr=False)
    rmsea: float | None = None
    rmsea_interval: tuple[float, float] | None = None
    tli: float | None = None
    cfi: float | None = None
    variance_shares: Array | None = field(default=None, repr=False)
    notes: tuple[str, ...] = field(default=(), repr=False)
    titles: tuple[str, ...] = field(default=(), repr=False)


def diagnose(fit: Fit, X: UserTable, arguments: Arguments) -> Diagnosis:
    if not fit.definition.has_likelihood:
        raise ValueError(f"{fit.definition.name} has no likelihood, and so no measures of fit")
    data = dataset_of(fit := fit.shown, prediction.fitted_rows(fit, X, arguments))
    found = Diagnosis(titles=(*fit.titles, "outliers")[: fit.n_groups])
    if has(fit.model, HasPosterior):
        found = _classified(found, fit, data)
    if has(model := fit.model, HasItems) and len(chances := model.item_chances(fit.params)) > 1:
        found = _of_items(found, fit, data, sum(own.shape[1] for own in chances.values()))
    if extremes := fit.definition.reference_models():
        found = _of_covariances(found, fit, data, extremes)
    if loadings := describe(fit).loadings:
        found = replace(found, variance_shares=loadings.shares)
    if found.p_value is not None and (
        data.row_weight != 1 or has_survey_weights(fit, X, arguments)
    ):
        found = _noted(
            found, "there is no p-value, since chi-squared does not hold under sampling weights"
        )
        found = replace(found, p_value=None)
    return found


def _noted(found: Diagnosis, note: str) -> Diagnosis:
    return replace(found, notes=(*found.notes, note))


def _p_value(statistic: float, df: float) -> float | None:
    return float(scipy.special.chdtrc(df, statistic)) if df > 0 and statistic >= 0 else None


def _classified(found: Diagnosis, fit: Fit, data: Dataset) -> Diagnosis:
    def sums(fit: Fit, batch: Batch) -> Array:
        q = prediction.probabilities(fit, batch)
        terms = np.column_stack([q, scipy.special.entr(q).sum(axis=1)])
        return np.asarray((np.eye(q.shape[1])[:, q.argmax(axis=1)] * batch.weights) @ terms)

    table, doubts = np.hsplit(prediction.add_up(fit, data.everything, sums), [-1])
    entropy = 1 - float(doubts.sum() / table.sum()) / math.log(k) if (k := len(table)) > 1 else None
    with np.errstate(invalid="ignore"):  # a class that wins no row
        return replace(
            found, classification=table / table.sum(axis=1, keepdims=True), entropy=entropy
        )


def _of_items(found: Diagnosis, fit: Fit, data: Dataset, n_levels: int) -> Diagnosis:
    first = head(data.counted)
    are_patterns = (
        set(fit.layout.families) == {"categorical"} and first.heads is first.labels is None
    )
    with Pool(fit.definition.n_jobs) as pool:
        if n_levels > response_patterns.MAX_LEVELS:
            found = _noted(
                found,
                f"the items have over {response_patterns.MAX_LEVELS:,} levels, too many for residuals",
            )
        else:
            found = replace(
                found, residuals=response_patterns.residuals(fit, data.scan(pool), data.row_weight)
            )
        if not are_patterns:
            return found
        g2, chi2, df, is_sparse, n_left_out = response_patterns.pattern_fit(
            fit, data.scan(pool), data.row_weight
        )
    if n_left_out:
        found = _noted(
            found,
            f"G² leaves out the {n_left_out:,.0f} rows with missing answers: the patterns are too many",
        )
    if is_sparse:
        found = _noted(
            found, "the table of patterns is too sparse for the p-value of G²; go by the residuals"
        )
    if math.isnan(g2):
        return found
    chi2_or_none = None if math.isnan(chi2) else chi2
    whole_df = int(df) if df < 2**53 else df
    return replace(found, g2=g2, chi2=chi2_or_none, df=whole_df, p_value=_p_value(g2, df))


def _of_covariances(
    found: Diagnosis, fit: Fit, data: Dataset, extremes: tuple[Definition, Definition]
) -> Diagnosis:
    d, n = int((fit.layout.profile.deviation > 0).sum()), data.n_rows
    if d > _MOST_COLUMNS or n <= d + 1:
        return _noted(
            found, f"chi-squared needs more rows than columns, and at most {_MOST_COLUMNS} of those"
        )
    best, least = (fit_dataset(definition, data) for definition in extremes)
    assert best.training
    if best.n_parameters != d * (d + 3) // 2 or best.training.status == "degenerate":
        return _noted(
            found, "there is no chi-squared, since some columns follow exactly from others"
        )
    top = best.training.objective

    def shortfall(own: Fit) -> tuple[float, int]:
        gap = 2 * (top - prediction.objective(own, data.counted)) / data.row_weight
        return max(0.0, gap), best.n_parameters - own.n_parameters

    (chi2, df), (worst, worst_df) = shortfall(fit), shortfall(least)
    found = replace(found, chi2=chi2, df=df, p_value=_p_value(chi2, df))
    if df <= 0:
        return _noted(found, "the model has no degrees of freedom, so it cannot be tested")
    excess = max(chi2 - df, 0.0)
    low, high = (math.sqrt(_noncentrality(chi2, df, p) / (df * n)) for p in (0.95, 0.05))
    return replace(
        found,
        rmsea=math.sqrt(excess / (df * n)),
        rmsea_interval=(low, high),
        tli=(worst / worst_df - chi2 / df) / (worst / worst_df - 1),
        cfi=1 - excess / max(worst - worst_df, excess) if excess else 1.0,
    )


def _noncentrality(chi2: float, df: int, below: float) -> float:
    """At which this share of the distribution is below the statistic."""
    return (
        float(scipy.special.chndtrinc(chi2, df, below))
        if scipy.special.chdtr(df, chi2) > below
        else 0.0
    )
