"""Whether intervals cover the truth as often as they say, and what a bootstrap test costs."""

import time
import warnings
from functools import partial
from typing import Any, NamedTuple

import joblib
import numpy as np

from benchmarks.harness import isolated, seconds, table

TABLES = 1000  # simulated for each model; one interval's coverage then has an error of 0.7%
TARGET = 0.93, 0.97
REPLICATES, ROWS, ITEMS = 199, 500, 6


class Case(NamedTuple):
    """A simulated table. Its fit starts from the true groups, and so keeps their numbers."""

    estimator: Any
    table: tuple  # X, and y if there is one
    groups: np.ndarray
    truth: dict  # by the path to a fitted array; NaN for a value that repeats another
    per_row: dict


def gaussian_mixture(lt, rng, n=1000, prior="auto"):
    means = np.array([[0.0, 0.0], [3.0, 1.0]])
    covariances = np.array([[[1.0, 0.4], [0.4, 1.0]], [[0.7, -0.2], [-0.2, 1.3]]])
    z = (rng.random(n) < 0.4).astype(int)
    noise = np.linalg.cholesky(covariances)[z] @ rng.normal(size=(len(z), 2, 1))
    truth = {
        ("weights_",): [np.nan, 0.4],
        ("means_",): means,
        ("covariances_",): np.where(np.eye(2), covariances, np.nan),
    }
    return Case(lt.GaussianMixture(2, prior=prior), (means[z] + noise[..., 0],), z, truth, {})


def answers(rng, n):
    """Items that two classes answer with different chances; the classes; the (2, ITEMS) chances."""
    chances = np.array([np.linspace(0.15, 0.35, ITEMS), np.linspace(0.85, 0.65, ITEMS)])
    z = (rng.random(n) < 0.4).astype(int)
    return rng.random((n, ITEMS)) < chances[z], z, chances


def latent_classes(lt, rng):
    X, z, chances = answers(rng, 1000)
    truth = {("weights_",): [np.nan, 0.4]}
    for a, own in enumerate(chances.T):
        place = "distributions_", "categorical", "probabilities", f"x{a}"
        truth[place] = np.column_stack([np.full(2, np.nan), own])
    return Case(lt.Mixture(2, families="categorical"), (X,), z, truth, {})


def regression_mixture(lt, rng):
    coef = np.array([[1.0, -0.5], [-0.8, 0.3]])
    intercept, scale = np.array([0.0, 1.5]), np.array([0.5, 0.8])
    X = rng.normal(size=(1000, 2))
    z = (rng.random(len(X)) < 0.4).astype(int)
    y = rng.normal(intercept[z] + (X * coef[z]).sum(axis=1), scale[z])
    truth = {
        ("weights_",): [np.nan, 0.4],
        ("coef_",): coef,
        ("intercept_",): intercept,
        ("scale_",): scale,
    }
    return Case(lt.RegressionMixture(2), (X, y), z, truth, {})


def markov_chain(lt, rng):
    to_second = np.array([0.1, 0.8])  # from each state
    means, variances = np.array([0.0, 2.5]), np.array([1.0, 0.6])
    states = [rng.random(100) < 0.4]
    while len(states) < 15:
        states.append(rng.random(100) < to_second[states[-1].astype(int)])
    z = np.column_stack(states).ravel().astype(int)
    X = rng.normal(means[z], np.sqrt(variances[z]))[:, None]
    truth = {
        ("startprob_",): [np.nan, 0.4],
        ("transmat_",): np.column_stack([np.full(2, np.nan), to_second]),
        ("distributions_", "gaussian", "means"): means[:, None],
        ("distributions_", "gaussian", "covariances"): variances[:, None, None],
    }
    return Case(lt.HMM(2), (X,), z, truth, {"lengths": [15] * 100})


MODELS = {
    "Gaussian mixture, 1,000 rows": gaussian_mixture,
    "The same under the prior": partial(gaussian_mixture, prior=1.0),
    "The same under the prior, 200 rows": partial(gaussian_mixture, n=200, prior=1.0),
    "The same with no prior, 200 rows": partial(gaussian_mixture, n=200, prior=None),
    "Latent classes, 1,000 rows": latent_classes,
    "Regression mixture, 1,000 rows": regression_mixture,
    "HMM, 100 sequences of 15": markov_chain,
}


def covered(simulate, seed):
    """Whether each parameter's interval, as a summary shows it, holds the truth. No interval misses."""
    import latentia as lt
    from latentia.estimators.attributes import fit_of
    from latentia.fitting.attribute_trees import leaves_of
    from latentia.fitting.declarations import declarations
    from latentia.inference.standard_errors import interval

    case = simulate(lt, np.random.default_rng(seed))
    with warnings.catch_warnings(action="ignore"):
        fitted = case.estimator.set_params(n_jobs=1)
        fitted.fit(*case.table, start=case.groups, **case.per_row)
        errors = lt.standard_errors(fitted, *case.table, **case.per_row)
    values = dict(leaves_of({name: getattr(fitted, name) for name in errors}))
    declared = declarations(fit_of(fitted).definition, fit_of(fitted).layout)
    errors, hits = dict(leaves_of(errors)), []
    for place, truth in case.truth.items():
        truth = np.asarray(truth)
        for index in map(tuple, np.argwhere(~np.isnan(truth))):
            low, high = interval(
                declared[place].attribute.range, values[place][index], errors[place][index]
            )
            hits.append(low <= truth[index] <= high)
    return hits


def coverage(options):
    def rows():
        for name, simulate in MODELS.items():
            jobs = (joblib.delayed(covered)(simulate, seed) for seed in range(TABLES))
            hits = np.array(joblib.Parallel(-1)(jobs))
            each = hits.mean(axis=0)
            # One table's intervals are not independent, so the error goes by tables.
            error = hits.mean(axis=1).std(ddof=1) / np.sqrt(TABLES)
            within = ((TARGET[0] <= each) & (each <= TARGET[1])).sum()
            spread = f"{each.min():.1%} to {each.max():.1%}"
            yield name, f"{each.mean():.1%} ± {error:.1%}", spread, f"{within} of {len(each)}"

    own_error = np.sqrt(0.95 * 0.05 / TABLES)
    header = (
        "Model",
        "Coverage ± Monte Carlo error",
        f"By parameter, each ± {own_error:.1%}",
        f"Within {TARGET[0]:.0%} to {TARGET[1]:.0%}",
    )
    table(f"95% intervals on {TABLES:,} simulated tables for each model", header, rows())


def bootstrap_test(k, n_jobs):
    """The time includes both fits, and starting the processes."""
    import latentia as lt

    X = answers(np.random.default_rng(0), ROWS)[0]
    pair = (lt.Mixture(size, families="categorical", n_jobs=n_jobs) for size in (k, k + 1))
    start = time.perf_counter()
    test = lt.likelihood_ratio_test(*pair, X, n_bootstrap=REPLICATES, random_state=0)
    return time.perf_counter() - start, test.p_value


def bootstrap(options):
    def rows():
        for k in (1, 2):
            shared, alone = (isolated(bootstrap_test, k, n_jobs) for n_jobs in (None, 1))
            p_value = f"{shared[1]:.3f}" if shared else "-"
            yield f"{k} against {k + 1}", seconds(shared), seconds(alone), p_value

    header = "Classes", "Seconds", "On one core", "p"
    title = f"Bootstrap test, {REPLICATES} replicates of {ROWS} rows of {ITEMS} items in 2 classes"
    table(title, header, rows())
