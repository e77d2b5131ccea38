"""Measures of how well a model fits its table."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import scipy

from latentia.data.batch import Batch
from latentia.data.empty_rows import case_weights
from latentia.data.partitioned.row_sets import head
from latentia.data.row_arguments import SITES, Arguments
from latentia.data.types import Array, Arrow, UserTable
from latentia.engine.abilities import has
from latentia.engine.thread_pool import Pool
from latentia.fitting import prediction
from latentia.fitting.dataset import Dataset
from latentia.fitting.definition import HasReferenceModels
from latentia.fitting.fit import Fit
from latentia.fitting.merged_groups import describe
from latentia.fitting.reading import dataset_of, has_survey_weights
from latentia.fitting.solving import fit_dataset
from latentia.inference import response_patterns
from latentia.inference.standard_errors import MAX_PARAMETERS, standard_errors_from_rows
from latentia.models.abilities import HasItems, HasPosterior

_MAX_COLUMNS = 500  # the most for which a saturated model, with every covariance free, is fitted


@dataclass(frozen=True, eq=False)
class Diagnosis:
    """The outcome of `diagnose`. What does not apply to the model is None.

    Attributes:
        classification: A (k, k) matrix. Line j has the mean probabilities of the rows whose likeliest
            class is j.
        entropy: How well the classes are separated, from 0 to 1, where 1 means that no row is in doubt.
        g2: For items, twice the log-likelihood by which the model falls short of the table of patterns.
        chi2: For factors, twice the log-likelihood by which the model falls short of one with every
            covariance free. For items with no missing answers, Pearson's statistic.
        scaling_factor: For factors with clusters or sampling weights, the factor that `chi2` was divided
            by (Yuan and Bentler, 2000).
        df: The degrees of freedom of `g2` and `chi2`.
        p_value: The p-value of `g2`, or for factors of `chi2`. A small one speaks against the model.
        residuals: For items, an Arrow table of the pairs `first` and `second`, with the worst `value` first.
        rmsea: For factors, the root mean square error of approximation.
        rmsea_interval: The 90% interval of `rmsea`.
        tli: The Tucker-Lewis index.
        cfi: The comparative fit index.
        srmr: The standardized root mean square residual of the variances and covariances.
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
    srmr: float | None = None
    scaling_factor: float | None = None


def diagnose(fit: Fit, X: UserTable, arguments: Arguments) -> Diagnosis:
    """Compute every measure of fit that applies to the model."""
    if not fit.definition.has_likelihood:
        raise ValueError(f"{fit.definition.name} has no likelihood, and so no measures of fit")
    fit = fit.shown
    data = dataset_of(fit, prediction.fitted_rows(fit, X, arguments))
    is_sampled = data.row_weight != 1 or has_survey_weights(fit, X, arguments)
    has_design = is_sampled or SITES.name in head(data.counted).per_row
    diagnosis = Diagnosis(titles=(*fit.titles, "outliers")[: fit.n_groups])
    if has(fit.model, HasPosterior):
        diagnosis = _with_classification(diagnosis, fit, data)
    model = fit.model
    probabilities = model.item_chances(fit.params) if has(model, HasItems) else {}
    if len(probabilities) > 1:
        n_levels = sum(table.shape[1] for table in probabilities.values())
        diagnosis = _with_item_measures(diagnosis, fit, data, n_levels)
    definition = fit.definition
    if has(definition, HasReferenceModels):
        diagnosis = _with_covariance_measures(
            diagnosis, fit, data, definition, is_sampled if has_design else None
        )
    if loadings := describe(fit).loadings:
        diagnosis = replace(diagnosis, variance_shares=loadings.shares)
    if has_design and diagnosis.p_value is not None and diagnosis.scaling_factor is None:
        design = "sampling weights" if is_sampled else "clusters"
        note = f"there is no p-value, since chi-squared does not hold under {design}"
        diagnosis = replace(_with_note(diagnosis, note), p_value=None)
    return diagnosis


def _with_note(diagnosis: Diagnosis, note: str) -> Diagnosis:
    return replace(diagnosis, notes=(*diagnosis.notes, note))


def _p_value(statistic: float, df: float) -> float | None:
    return float(scipy.special.chdtrc(df, statistic)) if df > 0 and statistic >= 0 else None


def _with_classification(diagnosis: Diagnosis, fit: Fit, data: Dataset) -> Diagnosis:
    """The diagnosis with the classification table and the entropy added."""

    def sums(fit: Fit, batch: Batch) -> Array:
        posterior = prediction.probabilities(fit, batch)
        terms = np.column_stack([posterior, scipy.special.entr(posterior).sum(axis=1)])
        return np.asarray(
            (np.eye(posterior.shape[1])[:, posterior.argmax(axis=1)] * case_weights(batch)) @ terms
        )

    table, entropies = np.hsplit(prediction.add_up(fit, data.all_rows, sums), [-1])
    k = len(table)
    entropy = 1 - float(entropies.sum() / table.sum()) / math.log(k) if k > 1 else None
    with np.errstate(invalid="ignore"):  # a class that wins no row
        return replace(
            diagnosis, classification=table / table.sum(axis=1, keepdims=True), entropy=entropy
        )


def _with_item_measures(diagnosis: Diagnosis, fit: Fit, data: Dataset, n_levels: int) -> Diagnosis:
    """The diagnosis with the bivariate residuals and the tests on the response patterns added."""
    first = head(data.counted)
    are_patterns = (
        set(fit.layout.families) == {"categorical"}
        and first.units.are_rows
        and first.labels is None
    )
    with Pool(fit.definition.n_jobs) as pool:
        if n_levels > response_patterns.MAX_LEVELS:
            diagnosis = _with_note(
                diagnosis,
                f"the items have over {response_patterns.MAX_LEVELS:,} levels, too many for residuals",
            )
        else:
            diagnosis = replace(
                diagnosis,
                residuals=response_patterns.residuals(fit, data.scan(pool), data.row_weight),
            )
        if not are_patterns:
            return diagnosis
        g2, chi2, df, is_sparse, n_left_out = response_patterns.pattern_fit(
            fit, data.scan(pool), data.row_weight
        )
    if n_left_out:
        diagnosis = _with_note(
            diagnosis,
            f"G² leaves out the {n_left_out:,.0f} rows with missing answers: the patterns are too many",
        )
    if is_sparse:
        diagnosis = _with_note(
            diagnosis,
            "the table of patterns is too sparse for the p-value of G²; go by the residuals",
        )
    if math.isnan(g2):
        return diagnosis
    chi2_or_none = None if math.isnan(chi2) else chi2
    whole_df = int(df) if df < 2**53 else df
    return replace(diagnosis, g2=g2, chi2=chi2_or_none, df=whole_df, p_value=_p_value(g2, df))


def _with_covariance_measures(
    diagnosis: Diagnosis,
    fit: Fit,
    data: Dataset,
    definition: HasReferenceModels,
    is_sampled: bool | None,
) -> Diagnosis:
    """The diagnosis with chi-squared, RMSEA, TLI, CFI and SRMR added.

    Unless `is_sampled` is None, the rows have clusters or sampling weights. The test is then scaled, and
    the indices are the robust ones (Brosseau-Liard and Savalei, 2014).
    """
    d = int((fit.layout.profile.deviation > 0).sum())
    n = data.n_rows
    if d > _MAX_COLUMNS or n <= d + 1:
        return _with_note(
            diagnosis,
            f"chi-squared needs more rows than columns, and at most {_MAX_COLUMNS} of those",
        )
    saturated, baseline = (
        fit_dataset(reference, data) for reference in definition.reference_models()
    )
    assert saturated.training
    if saturated.n_parameters != d * (d + 3) // 2 or saturated.training.status == "degenerate":
        return _with_note(
            diagnosis, "there is no chi-squared, since some columns follow exactly from others"
        )
    ceiling = saturated.training.objective

    def against_saturated(restricted: Fit) -> tuple[float, int]:
        deviance = 2 * (ceiling - prediction.objective(restricted, data.counted)) / data.row_weight
        return max(0.0, deviance), saturated.n_parameters - restricted.n_parameters

    chi2, df = against_saturated(fit)
    baseline_chi2, baseline_df = against_saturated(baseline)
    varying = np.ix_(*2 * [fit.layout.profile.deviation > 0])
    observed = saturated.array("covariances_")[0][varying]
    deviations = np.sqrt(np.diag(observed))
    residuals = (observed - definition.covariance(fit.attributes)[varying]) / np.outer(
        deviations, deviations
    )
    srmr = math.sqrt(np.mean(residuals[np.tril_indices(d)] ** 2))
    diagnosis = replace(diagnosis, chi2=chi2, df=df, p_value=_p_value(chi2, df), srmr=srmr)
    if df <= 0:
        return _with_note(diagnosis, "the model has no degrees of freedom, so it cannot be tested")
    scale = baseline_scale = 1.0
    if is_sampled is not None and (scales := _scales(saturated, (fit, baseline), data, is_sampled)):
        scale, baseline_scale = scales
        diagnosis = replace(
            diagnosis, chi2=chi2 / scale, scaling_factor=scale, p_value=_p_value(chi2 / scale, df)
        )
    excess, baseline_excess = chi2 - scale * df, baseline_chi2 - baseline_scale * baseline_df
    low, high = (
        math.sqrt(scale * _noncentrality(chi2 / scale, df, p) / (df * n)) for p in (0.95, 0.05)
    )
    return replace(
        diagnosis,
        rmsea=math.sqrt(max(excess, 0.0) / (df * n)),
        rmsea_interval=(low, high),
        tli=1 - (excess / df) / (baseline_excess / baseline_df),
        cfi=1 - excess / max(baseline_excess, excess) if excess > 0 else 1.0,
    )


def _scales(
    saturated: Fit, restricted: Sequence[Fit], data: Dataset, is_sampled: bool
) -> list[float]:
    """The factor by which the design inflates each test against the saturated model; or none, if unknown."""

    def trace(fit: Fit) -> float:
        return (
            fit.n_parameters
            * standard_errors_from_rows(fit, data.counted, is_sampled=is_sampled).design_effect
        )

    if saturated.n_parameters > MAX_PARAMETERS:
        return []
    whole = trace(saturated)
    scales = [
        (whole - trace(fit)) / (saturated.n_parameters - fit.n_parameters) for fit in restricted
    ]
    return scales if min(scales) > 0 else []


def _noncentrality(chi2: float, df: int, below: float) -> float:
    """The noncentrality at which the share `below` of the chi-squared distribution is under `chi2`."""
    return (
        float(scipy.special.chndtrinc(chi2, df, below))
        if scipy.special.chdtr(df, chi2) > below
        else 0.0
    )
