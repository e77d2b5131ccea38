"""Whole fits of hidden Markov models and factor analysis."""

import numpy as np

from benchmarks.harness import gap, installed, isolated, peak, ratio, seconds, table, timed

STEPS = 20
STAY = 0.9  # the chance that a simulated chain stays in its state
APART = 3.0  # deviations between two typical states, so that they overlap
CHAINS = [(200, 1000, 2, 4), (200, 1000, 8, 16)]  # sequences, rows in each, columns, states
FACTORS = [(100_000, 50, 5), (500, 5000, 5)]  # rows, columns, factors


def chain_data(count, length, d, k):
    """Rows, their sequences' lengths, and a start that is near the truth but not on it."""
    rng = np.random.default_rng(0)
    means = rng.normal(size=(k, d)) * APART / np.sqrt(2 * d)
    jumps = rng.integers(1, k, count * length) * (rng.random(count * length) > STAY)
    X = means[jumps.cumsum() % k] + rng.normal(size=(count * length, d))
    start = {
        "startprob_": np.full(k, 1 / k),
        "transmat_": (np.eye(k) + 1 / k) / 2,
        "means_": means + rng.normal(size=(k, d)) / np.sqrt(d),
    }
    return X, [length] * count, start


def chain_fit(library, X, lengths, start):
    k, d = start["means_"].shape
    if library == "latentia":
        import latentia as lt

        model = lt.HMM(k, covariance_type="diag", solver="plain", tol=0, max_iter=STEPS)
        start = start | {"covariances_": np.tile(np.eye(d), (k, 1, 1))}
        return model.fit(X, lengths=lengths, start=start)
    from hmmlearn.hmm import GaussianHMM

    options = {"implementation": "scaling", "init_params": "", "covars_prior": 0}
    model = GaussianHMM(k, "diag", n_iter=STEPS, tol=-np.inf, **options)
    for name, value in (start | {"covars_": np.ones((k, d))}).items():
        setattr(model, name, value.copy())
    return model.fit(X, lengths)


def fit_chain(library, *job):
    X, lengths, start = chain_data(*job)
    took, fitted = timed(lambda: chain_fit(library, X, lengths, start))
    total = fitted.log_likelihood_ if library == "latentia" else fitted.score(X, lengths)
    return took, total, timed(lambda: fitted.predict(X, lengths=lengths), 1.0)[0]


def chain_memory(*job):
    X, lengths, start = chain_data(*job)
    return peak(lambda: chain_fit("latentia", X, lengths, start)) / len(X)


def factor_data(n, d, k):
    rng = np.random.default_rng(0)
    noise = rng.normal(size=(n, d)) * rng.uniform(0.5, 2, d)
    return rng.normal(size=(n, k)) @ rng.normal(size=(k, d)) + noise


def factor_fit(library, X, k):
    """Each library's defaults. Their steps differ, so no start can be common to both."""
    if library == "latentia":
        from latentia import FactorAnalysis
    else:
        from sklearn.decomposition import FactorAnalysis
    return FactorAnalysis(k, random_state=0).fit(X)


def fit_factors(library, n, d, k):
    X = factor_data(n, d, k)
    took, fitted = timed(lambda: factor_fit(library, X, k))
    return took, fitted.score(X) * n, timed(lambda: fitted.transform(X), 1.0)[0]


def factor_memory(n, d, k):
    X = factor_data(n, d, k)
    return peak(lambda: factor_fit("latentia", X, k)) / X.nbytes


def _row(job, ours, theirs, answer, memory):
    applying = ratio(theirs and theirs[2:], ours and ours[2:])
    shown = seconds(ours), ratio(theirs, ours), answer, applying
    return ", ".join(map(str, job)), *shown, "-" if memory is None else f"{memory:.2f}"


def markov(options):
    def rows():
        for job in CHAINS:
            ours = isolated(fit_chain, "latentia", *job)
            theirs = isolated(fit_chain, "hmmlearn", *job) if installed("hmmlearn") else None
            yield _row(job, ours, theirs, gap(theirs, ours), isolated(chain_memory, *job))

    compared = "hmmlearn, scaling", "Answers differ by", "`predict`, hmmlearn"
    header = "Sequences, rows, columns, states", "Seconds", *compared, "Extra bytes a row"
    table(f"Hidden Markov models with diagonal Gaussians, {STEPS} steps", header, rows())


def factors(options):
    def rows():
        for job in FACTORS:
            ours, theirs = (isolated(fit_factors, name, *job) for name in ("latentia", "sklearn"))
            lead = f"{ours[1] - theirs[1]:+.3f}" if ours and theirs else "-"
            yield _row(job, ours, theirs, lead, isolated(factor_memory, *job))

    compared = "scikit-learn", "Log-likelihood over its", "`transform`, scikit-learn"
    header = "Rows, columns, factors", "Seconds", *compared, "Extra memory over the input's"
    table("Factor analysis with the defaults, to convergence", header, rows())
