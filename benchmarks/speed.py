"""Whole fits from the same start, on overlapping clusters."""

import numpy as np

from benchmarks.harness import (
    clusters,
    gap,
    installed,
    isolated,
    peak,
    ratio,
    seconds,
    table,
    timed,
)

STEPS = 20
GAUSSIAN = [
    ("full", 2**20, 2, 8),
    ("full", 2**16, 16, 16),
    ("full", 2**14, 64, 16),
    ("diag", 2**17, 32, 64),
]
KMEANS = [("float64", 2**20, 2, 16), ("float32", 2**19, 16, 64), ("float32", 2**17, 128, 1024)]


def mixture(library, kind, X, k, steps=STEPS, **options):
    d = X.shape[1]
    start = {
        "weights_init": np.full(k, 1 / k),
        "means_init": X[:k],
        "precisions_init": np.tile(np.eye(d), (k, 1, 1)) if kind == "full" else np.ones((k, d)),
    }
    options |= {"covariance_type": kind, "max_iter": steps, "tol": 0, "reg_covar": 1e-6, **start}
    if library == "latentia":
        import latentia as lt

        return lt.GaussianMixture(k, solver="plain", **options)
    from sklearn.mixture import GaussianMixture

    return GaussianMixture(k, init_params="random_from_data", **options)


def gaussian_data(n, d, k):
    """The first k rows, which are the start, come from different clusters."""
    X, z = clusters(n, d, k)
    X[:k] = [X[z == j][: 2 * d].mean(axis=0) for j in range(k)]
    return X


def fit_gaussian(library, kind, n, d, k):
    X = gaussian_data(n, d, k)
    took, fitted = timed(lambda: mixture(library, kind, X, k).fit(X))
    return took, fitted.score(X), timed(lambda: fitted.predict(X), 1.0)[0]


def fit_pomegranate(kind, n, d, k):
    import torch
    from pomegranate.distributions import Normal
    from pomegranate.gmm import GeneralMixtureModel

    X = torch.from_numpy(gaussian_data(n, d, k))
    unit = torch.eye(d, dtype=X.dtype) if kind == "full" else torch.ones(d, dtype=X.dtype)

    def fit():
        parts = [Normal(X[j].clone(), unit.clone(), covariance_type=kind) for j in range(k)]
        priors = torch.full((k,), 1 / k, dtype=X.dtype)
        model = GeneralMixtureModel(parts, priors)
        for _ in range(STEPS):
            model.summarize(X)
            model.from_summaries()
        return model

    took, fitted = timed(fit)
    return took, float(fitted.log_probability(X).mean())


def k_means(library, X, k, steps, **options):
    if library == "latentia":
        from latentia import KMeans
    else:
        from sklearn.cluster import KMeans
    return KMeans(k, init=X[:k], n_init=1, max_iter=steps, tol=0, **options)


def fit_kmeans(library, steps, dtype, n, d, k):
    X, _ = clusters(n, d, k, dtype=dtype)
    took, fitted = timed(lambda: k_means(library, X, k, steps).fit(X))
    inertia = ((X - fitted.cluster_centers_[fitted.labels_]) ** 2).sum(dtype=np.float64)
    return took, float(inertia), timed(lambda: fitted.predict(X), 1.0)[0], fitted.n_iter_


def fit_faiss(steps, dtype, n, d, k):
    """faiss works in float32 only."""
    import faiss

    X, _ = clusters(n, d, k, dtype="float32")

    def fit():
        model = faiss.Kmeans(
            d, k, niter=steps, max_points_per_centroid=n, min_points_per_centroid=1
        )
        model.train(X, init_centroids=X[:k])
        return model.assign(X)[0].sum(dtype=np.float64)

    return timed(fit)


def extra_memory(job):
    """The peak that a fit allocates, kernels included, in bytes a row."""
    kind, n, d, k = job
    X = gaussian_data(n, d, k) if job in GAUSSIAN else clusters(n, d, k, dtype=kind)[0]
    model = mixture("latentia", kind, X, k, 3) if job in GAUSSIAN else k_means("latentia", X, k, 3)
    return peak(lambda: model.fit(X)) / n


def _row(job, ours, theirs, other):
    predicting = ratio(theirs and theirs[2:], ours and ours[2:])
    memory = isolated(extra_memory, job)
    shown = seconds(ours), ratio(theirs, ours), gap(theirs, ours), ratio(other, ours), predicting
    return ", ".join(map(str, job)), *shown, "-" if memory is None else f"{memory:.0f}"


def _header(peer):
    compared = "scikit-learn", "Answers differ by", peer, "`predict`, scikit-learn"
    return "Kind, rows, columns, components", "Seconds", *compared, "Extra bytes a row"


def gaussian(options):
    def rows():
        for job in GAUSSIAN:
            ours, theirs = (isolated(fit_gaussian, name, *job) for name in ("latentia", "sklearn"))
            peers = installed("pomegranate") and not options.quick
            yield _row(job, ours, theirs, isolated(fit_pomegranate, *job) if peers else None)

    table(f"Gaussian mixtures, {STEPS} steps", _header("pomegranate"), rows())


def kmeans(options):
    def rows(steps):
        for job in KMEANS:
            ours, theirs = (
                isolated(fit_kmeans, name, steps, *job) for name in ("latentia", "sklearn")
            )
            peers = installed("faiss") and ours and not options.quick
            yield _row(job, ours, theirs, isolated(fit_faiss, ours[3], *job) if peers else None)

    for steps in (STEPS, 100):
        table(f"K-means, up to {steps} steps", _header("faiss"), rows(steps))
