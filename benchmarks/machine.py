"""How much of the processor the kernels use, and how fits scale with threads, rows and shapes."""

import numpy as np

from benchmarks.harness import clusters, isolated, peak, ratio, table, timed
from benchmarks.speed import GAUSSIAN, KMEANS, gaussian_data, k_means, mixture

AVX2 = {
    "NUMBA_CPU_NAME": "haswell",
    "NUMBA_CPU_FEATURES": "+avx,+avx2,+fma,+bmi,+bmi2,+popcnt",
    "OPENBLAS_CORETYPE": "Haswell",
    "NPY_DISABLE_CPU_FEATURES": "X86_V4 AVX512_ICL AVX512_SPR",
}
SHAPES = [  # rows, columns, components
    *((100, 1, 2), (100, 13, 3), (1000, 3, 5), (1001, 101, 2), (2003, 1000, 2), (3001, 333, 7)),
    *((10_007, 1, 97), (10_007, 7, 9), (20_011, 31, 33), (20_011, 2, 4096), (10_007, 1000, 257)),
    *((50_021, 17, 1025), (100_003, 5, 3), (100_003, 65, 2), (10**6, 11, 17), (10**7, 1, 2)),
    (10**7, 3, 5),
]
_MOST_WORK = 2e10  # multiply-adds in a step of the sweep, so that scikit-learn ends in a minute


def peak_rates():
    """One core's float64 operations a second, and the bytes a second that it reads from memory."""
    from numba import njit

    from latentia.kernels.simd import WIDE, fma, load_wide, splat_wide, total

    @njit
    def spin(count, x):
        a = splat_wide(x)
        b, c, d, e = a + 1, a + 2, a + 3, a + 4
        for _ in range(count):
            a, b, c, d, e = fma(a, x, x), fma(b, x, x), fma(c, x, x), fma(d, x, x), fma(e, x, x)
        return total(a + b + c + d + e)

    @njit
    def read(values):
        sums = splat_wide(0.0)
        for i in range(0, len(values), WIDE):
            sums = sums + load_wide(values, i)
        return total(sums)

    count, values = 10**7, np.ones(2**26)
    arithmetic = 10 * WIDE * count / timed(lambda: spin(count, 0.5))[0]
    return arithmetic, values.nbytes / timed(lambda: read(values))[0]


def one_pass(kind, n, d, k):
    """A kernel's seconds on one core, and the operations and bytes that its job cannot do without.

    A float32 operation counts as half, and an int16 one as a quarter. An exponential counts as 24.
    """
    from latentia.data.batch import read_only
    from latentia.kernels import gaussian, kmeans_int16, lloyd

    if kind in ("float32", "float64"):
        X = read_only(clusters(n, d, k, dtype=kind)[0])
        centres = X[:k].astype(float)
        size = X.itemsize if kmeans_int16.rounded_centres(X, centres) is None else 2
        return timed(lambda: lloyd.assign(X, centres))[0], n * k * 2 * (d + 1) * size / 8, X.nbytes
    X = read_only(gaussian_data(n, d, k))
    whiten = np.tile(np.eye(d), (k, 1, 1)) if kind == "full" else np.ones((k, d))
    arguments = X, np.ones(n), X.mean(axis=0), X[:k].copy(), whiten, np.zeros(k)
    terms = (d + 1) * (d + 2) / 2 if kind == "full" else 2 * d + 1
    return timed(lambda: gaussian.mixture_pass(*arguments))[0], n * k * (4 * terms + 24), X.nbytes


def _share(job, rates, environment):
    took, operations, size = isolated(one_pass, *job, environment=environment)
    share, limit = max((operations / rates[0], "arithmetic"), (size / rates[1], "memory"))
    return f"{took * 1e3:.1f}", f"{share / took:.0%} of {limit}"


def roofline(options):
    environments = {"Native": None, "AVX2": AVX2}
    rates = {name: isolated(peak_rates, environment=e) for name, e in environments.items()}
    rows = ([name, f"{a / 1e9:.0f}", f"{b / 1e9:.1f}"] for name, (a, b) in rates.items())
    table("Peak rates of one core", ("Vectors", "Float64 GFLOP/s", "GB/s from memory"), rows)
    rows = (
        [_name(job), *(c for n, e in environments.items() for c in _share(job, rates[n], e))]
        for job in GAUSSIAN + KMEANS
    )
    header = "Kind, rows, columns, components", "Native, ms", "Share", "AVX2, ms", "Share"
    table("One whole pass on one core", header, rows)


def _name(job):
    return ", ".join(map(str, job))


def _fit(library, steps, kind, n, d, k, **options):
    if kind in ("float32", "float64"):
        X = clusters(n, d, k, dtype=kind)[0]
        return lambda: k_means(library, X, k, steps, **options).fit(X)
    X = clusters(n, d, k)[0]
    return lambda: mixture(library, kind, X, k, steps, **options).fit(X)


def fit_time(library, steps, job, n_jobs=None):
    options = {} if n_jobs is None else {"n_jobs": n_jobs}
    return (timed(_fit(library, steps, *job, **options), 1.5, 200)[0],)


def fit_memory(job):
    return (peak(_fit("latentia", 3, *job)),)


def scaling(options):
    def rows():
        for kind, n, d, k in GAUSSIAN + KMEANS:
            job, tenth = (kind, n, d, k), (kind, n // 10, d, k)
            one, two = (isolated(fit_time, "latentia", 20, job, count) for count in (1, 2))
            small = isolated(fit_time, "latentia", 20, tenth, 2)
            memory = ratio(isolated(fit_memory, job), isolated(fit_memory, tenth))
            yield _name(job), ratio(one, two), ratio(two, small), memory

    header = "Two threads over one", "Time over a tenth of the rows", "Memory over a tenth's"
    table("Scaling of 20 steps", ("Kind, rows, columns, components", *header), rows())


def race(library, shape):
    """The times of k-means, and of diagonal and full covariances where those suit the shape."""
    n, d, k = shape
    return (
        fit_time(library, 10, ("float64", *shape)),
        fit_time(library, 3, ("diag", *shape)),
        fit_time(library, 3, ("full", *shape)) if n * k * d * d < _MOST_WORK else None,
    )


def sweep(options):
    def rows():
        for shape in SHAPES:
            ours, theirs = (isolated(race, name, shape) for name in ("latentia", "sklearn"))
            yield *shape, *map(ratio, theirs or [None] * 3, ours or [None] * 3)

    header = "Rows", "Columns", "Components", "K-means, 10 steps", "Diagonal, 3 steps"
    table("Speed over scikit-learn across shapes", (*header, "Full, 3 steps"), rows())
