"""The bias and coverage of regression coefficients after multiple imputation, beside R's mice."""

import warnings

import joblib
import numpy as np
import scipy
from scipy.special import expit

from benchmarks.harness import in_r, isolated, table

TABLES, ROWS, DRAWS = 100, 500, 10
# The columns are an outcome, a number, a yes-or-no category and one of three levels.
MICE = f"""
for (table in split(rows[1:4], rows$V5)) {{
  table[3:4] <- lapply(table[3:4], factor)
  fits <- with(mice::mice(table, m = {DRAWS}, printFlag = FALSE, seed = 1), lm(V1 ~ V2 + V3 + V4))
  cat(t(summary(mice::pool(fits), conf.int = TRUE)[2:3, c("estimate", "2.5 %", "97.5 %")]), "")
}}
"""
TRUTH = np.array([0.5, 0.4])


def whole(rng, number):
    treated, region = rng.random(ROWS) < 0.5, rng.integers(3, size=ROWS)
    x = number(treated, region)
    return np.column_stack(
        [TRUTH @ [x, treated] + 0.3 * (region == 1) + rng.normal(size=ROWS), x, treated, region]
    )


def half_of_the_outcome(rng):
    X = whole(rng, lambda *_: rng.normal(size=ROWS))
    X[rng.random(ROWS) < expit(X[:, 1]), 0] = np.nan
    return X


def predictors_by_the_outcome(rng):
    X = whole(rng, lambda treated, _: rng.normal(0.5 * treated))
    X[:, 1:][rng.random((ROWS, 3)) < expit(X[:, :1] - 1.7)] = np.nan
    return X


def two_segments(rng):
    X = whole(rng, lambda _, region: rng.normal(5.0 * (rng.random(ROWS) < 0.2 + 0.3 * region)))
    X[rng.random(X.shape) < 0.2] = np.nan
    return X


def a_skewed_predictor(rng):
    X = whole(rng, lambda treated, _: rng.lognormal(0.3 * treated, 0.7))
    X[:, :3][rng.random((ROWS, 3)) < 0.15 + 0.1 * X[:, 3:]] = np.nan
    return X


def pooled(X):
    """The estimates and 95% intervals of the first two coefficients, by Rubin's rules."""
    import latentia as lt

    warnings.simplefilter("ignore")
    model = lt.Mixture(
        families={"x2": "categorical", "x3": "categorical"}, random_state=0, n_jobs=1
    )
    model = lt.select(model, X, grid={"n_components": [1, 2, 3]}).best
    estimates, variances = [], []
    for filled in model.impute(X, draws=DRAWS):
        design = np.column_stack([filled[:, 1:3], filled[:, 3:] == range(3)]).astype(float)
        coefficients, squares = np.linalg.lstsq(design, filled[:, 0].astype(float))[:2]
        estimates.append(coefficients[:2])
        variances.append(squares / (ROWS - 5) * np.linalg.inv(design.T @ design).diagonal()[:2])
    between = (1 + 1 / DRAWS) * np.var(estimates, axis=0, ddof=1)
    total = np.mean(variances, axis=0) + between
    reach = scipy.special.stdtrit((DRAWS - 1) * (total / between) ** 2, 0.975) * np.sqrt(total)
    return np.mean(estimates, axis=0)[:, None] + np.outer(reach, [0, -1, 1])


def tables(case):
    return [case(np.random.default_rng(seed)) for seed in range(TABLES)]


def ours(case):
    return joblib.Parallel(-1)(map(joblib.delayed(pooled), tables(case)))


def mice(case):
    return in_r(MICE, np.column_stack([np.vstack(tables(case)), np.arange(TABLES).repeat(ROWS)]))


def figures(results):
    if results is None:
        return ["-"] * 3
    estimates, lower, upper = np.reshape(results, (TABLES, 2, 3)).transpose(2, 0, 1)
    bias = ", ".join(f"{share:+.0%}" for share in estimates.mean(axis=0) / TRUTH - 1)
    return (
        bias,
        f"{np.mean((lower <= TRUTH) & (upper >= TRUTH)):.0%}",
        f"{np.mean(upper - lower):.2f}",
    )


def imputation(options):
    cases = half_of_the_outcome, predictors_by_the_outcome, two_segments, a_skewed_predictor
    rows = (
        (
            case.__name__.replace("_", " ").capitalize(),
            *figures(isolated(ours, case)),
            *figures(isolated(mice, case)),
        )
        for case in cases
    )
    header = "Case", "Bias", "Coverage", "Width", "Bias of mice", "Its coverage", "Its width"
    table("Regression coefficients after multiple imputation", header, rows)
