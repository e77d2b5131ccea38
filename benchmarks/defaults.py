"""Default call against default call, in time and in the quality of the answer."""

import functools
import logging
import time

import numpy as np

from benchmarks.harness import installed, isolated, ratio, table, timed

FRESH = 5000  # rows that judge a density, and are not fitted


def groups(n, d, k, apart, uneven=0.3):
    """Unequal groups of unequal spreads, with centres `apart` deviations out in each column."""
    rng = np.random.default_rng(7)
    z = rng.choice(k, n, p=rng.dirichlet(np.full(k, 4)))
    spreads = np.exp(rng.uniform(-uneven, uneven, (k, d)))
    return apart * rng.normal(size=(k, d))[z] + spreads[z] * rng.normal(size=(n, d))


def _estimator(library, name):
    if library == "latentia":
        import latentia as lt

        return functools.partial(getattr(lt, name), random_state=0)
    import sklearn.cluster
    import sklearn.mixture

    module = sklearn.cluster if name == "KMeans" else sklearn.mixture
    return functools.partial(getattr(module, name), random_state=0)


# A job returns the call to time, and a function that judges what the call returns.


def mixture(library, n, d, k, apart, structure="full", uneven=0.3):
    X, fresh = np.split(groups(n + FRESH, d, k, apart, uneven), [n])
    make = _estimator(library, "GaussianMixture")
    return lambda: make(k, covariance_type=structure).fit(X), lambda fit: fit.score(fresh)


def centres(library, n, d, k, apart):
    return _centres(library, groups(n, d, k, apart), k)


def colours(library, k):
    from sklearn.datasets import load_sample_image

    return _centres(library, load_sample_image("flower.jpg").reshape(-1, 3) / 255, k)


def codebook(library, n, d, k):
    return _centres(library, groups(n, d, 3 * k, 0.5).astype(np.float32), k)


def _centres(library, X, k):
    if library != "faiss":
        make = _estimator(library, "KMeans")
        return lambda: make(k).fit(X).inertia_, float
    import faiss

    def train():
        book = faiss.Kmeans(X.shape[1], k)
        book.train(X)
        return book.index.search(X, 1)[0].sum()

    return train, float


def documents(library, n, words, k):
    from scipy import sparse
    from sklearn.preprocessing import normalize

    rng = np.random.default_rng(7)
    topics = rng.dirichlet(np.full(words, 0.02), k)
    shares = 0.4 * topics + 0.6 * topics.mean(axis=0)
    counts = [sparse.csr_matrix(rng.multinomial(100, own, n // k)) for own in shares]
    return _centres(library, normalize(sparse.vstack(counts).astype(float)), k)


def labels(library, n, d, k):
    X = groups(n, d, k, 0.3).astype(np.float32)
    fit = _estimator(library, "KMeans")(k).fit(X[:4000])
    return lambda: fit.predict(X), lambda _: None


def chain(library, n, k, true_states):
    rng = np.random.default_rng(7)
    visits = rng.integers(true_states, size=n + FRESH)[np.cumsum(rng.random(n + FRESH) < 0.05)]
    rows = 3 * rng.normal(size=(true_states, 4))[visits] + rng.normal(size=(n + FRESH, 4))
    X, fresh = np.split(rows, [n])
    if library == "latentia":
        make = _estimator(library, "HMM")
        return lambda: make(k, covariance_type="diag").fit(X), lambda fit: fit.score(fresh)
    from hmmlearn.hmm import GaussianHMM

    logging.disable(logging.WARNING)
    return (
        lambda: GaussianHMM(k, n_iter=100, implementation="scaling", random_state=0).fit(X),
        lambda fit: fit.set_params(implementation="log").score(fresh) / FRESH,
    )


def grid_search(library):
    from sklearn.datasets import load_iris
    from sklearn.model_selection import GridSearchCV, KFold

    X, folds = load_iris().data, KFold(5, shuffle=True, random_state=7)
    grid = {"n_components": [1, 2, 3, 4]}
    search = GridSearchCV(_estimator(library, "GaussianMixture")(), grid, cv=folds)
    return lambda: search.fit(X).best_score_, float


def one_row(library, d, k):
    X = groups(3000, d, k, 1)
    fit = _estimator(library, "GaussianMixture")(k, n_init=1, max_iter=1, reg_covar=1e-3).fit(X)
    return lambda: fit.score_samples(X[:1]), lambda _: None


JOBS = {
    "Mixture, 80 x 3, 3 groups": ("scikit-learn", mixture, 80, 3, 3, 3),
    "`GridSearchCV` of mixtures on iris": ("scikit-learn", grid_search),
    "Mixture, 10,000 x 2, 5 groups": ("scikit-learn", mixture, 10_000, 2, 5, 5),
    "Mixture, 100,000 x 10, 10 groups": ("scikit-learn", mixture, 100_000, 10, 10, 1),
    "Mixture, 400,000 x 4, 3 that overlap": ("scikit-learn", mixture, 400_000, 4, 3, 0.5, "full", 0),
    "Diagonal mixture, 50,000 x 39, 64 groups": (
        "scikit-learn", mixture, 50_000, 39, 64, 0.4, "diag"
    ),
    "Diagonal mixture, 1,000 x 10, 4 groups": ("scikit-learn", mixture, 1000, 10, 4, 2, "diag"),
    "Diagonal mixture, 5,000 x 500, 5 groups": ("scikit-learn", mixture, 5000, 500, 5, 0.3, "diag"),
    "K-means, 80 x 3, 3 centres": ("scikit-learn", centres, 80, 3, 3, 3),
    "K-means, 5,000 x 2, 15 centres": ("scikit-learn", centres, 5000, 2, 15, 15),
    "K-means, 300 x 300, 25 centres": ("scikit-learn", centres, 300, 300, 25, 0.35),
    "K-means, 5,000 x 20, 8 centres": ("scikit-learn", centres, 5000, 20, 8, 1),
    "K-means, 20,000 sparse documents, 20 centres": ("scikit-learn", documents, 20_000, 20_000, 20),
    "K-means, 64 colours of a photograph": ("scikit-learn", colours, 64),
    "K-means, 50,000 x 128, 256 centres": ("faiss", codebook, 50_000, 128, 256),
    "K-means, 20,000 x 384, 1,024 centres": ("faiss", codebook, 20_000, 384, 1024),
    "Labelling 100,000 x 384, 20 centres": ("scikit-learn", labels, 100_000, 384, 20),
    "Chain of 40 states, 10,000 x 4": ("hmmlearn", chain, 10_000, 40, 8),
    "Scoring one row, 128 columns, 16 groups": ("scikit-learn", one_row, 128, 16),
}  # fmt: skip


def run(library, job, *arguments):
    call, judge = job(library, *arguments)
    took, result = timed(call, 2.0, 50)
    return took, judge(result)


def _better(job, ours, theirs):
    if theirs is None or ours[1] is None:
        return "-"
    if job in (centres, colours, codebook, documents):
        return f"{1 - ours[1] / theirs[1]:+.1%} of inertia"
    return f"{ours[1] - theirs[1]:+.3f} nats a row"


def defaults(options):
    def rows():
        for name, (peer, *job) in JOBS.items():
            ours = isolated(run, "latentia", *job)
            is_there = peer == "scikit-learn" or installed(peer)
            theirs = isolated(run, peer, *job) if is_there else None
            yield name, peer, f"{ours[0]:.3g}", ratio(theirs, ours), _better(job[0], ours, theirs)

    header = "Job", "Peer", "Seconds", "Times as fast", "Answer better by"
    table("Default call against default call", header, rows())


GROWING = {
    "Full Gaussians": (mixture, (20_000, 4, 4), 2),
    "Diagonal Gaussians": (mixture, (20_000, 8, 6), 1, "diag"),
    "K-means": (centres, (50_000, 8, 16), 1),
}


def growth(options):
    def rows():
        for name, (job, shape, *rest) in GROWING.items():
            shapes = [
                shape,
                *(np.multiply(shape, 1 + 9 * own).tolist() for own in np.eye(3, dtype=int)),
            ]
            base, *grown = (isolated(run, "latentia", job, *own, *rest) for own in shapes)
            yield (
                name,
                ", ".join(map(str, shape)),
                f"{base[0]:.3f}",
                *(ratio(g, base) for g in grown),
            )

    header = "Model", "Rows, columns, groups", "Seconds", "Rows", "Columns", "Groups"
    table("Time of the default call for ten times the job", header, rows())


def serial_share(job, *arguments):
    """The share of a fit on one thread that is spent outside work which a pool could share out."""
    from latentia.engine import thread_pool

    feed, shared, depth = thread_pool.Pool.feed, [0.0], [0]

    def watched(self, function, items, take):
        def work(item):
            start, depth[0] = time.perf_counter(), depth[0] + 1
            result = function(item)
            depth[0] -= 1
            shared[0] += (time.perf_counter() - start) * (depth[0] == 0)
            return result

        feed(self, work if len(items) > 1 else function, items, take)

    call = job("latentia", *arguments)[0]
    took = timed(call, 1.0)[0]
    thread_pool.Pool.feed, start = watched, time.perf_counter()
    call()
    return took, 1 - shared[0] / (time.perf_counter() - start)


def cores(options):
    def rows():
        for name, (_, *job) in JOBS.items():
            if job[0] in (mixture, codebook) and job[1] >= 20_000:
                one = isolated(serial_share, *job, environment={"OMP_NUM_THREADS": "1"})
                yield name, ratio(one, isolated(run, "latentia", *job)), f"{one[1]:.0%}"

    table("The default call on the cores", ("Job", "All cores over one", "Serial share"), rows())
