"""On a GPU: a step beside plain PyTorch, and the whole default fit beside the processor's."""

import numpy as np

from benchmarks.harness import clusters, gap, installed, isolated, ratio, seconds, table, timed

# The model, and the rows, columns and groups.
SHAPES = [
    *(("full", 2**24, 2, 8), ("full", 2**22, 16, 16), ("full", 2**20, 64, 16)),
    *(("diag", 2**22, 32, 64), ("diag", 2**20, 128, 256)),
    *(("k-means", 2**24, 2, 16), ("k-means", 2**23, 16, 64), ("k-means", 2**22, 128, 1024)),
]
FEW, MANY = 2, 12  # a step's time is the difference between fits of so many steps
CHUNK_NUMBERS = 2**27  # that the peer holds at once


def rows_on(device, n, d, k):
    import torch

    return torch.from_numpy(clusters(n, d, k, dtype="float32")[0]).to(device)


def estimator(kind, k, **options):
    import latentia as lt

    if kind == "k-means":
        return lt.KMeans(k, random_state=0, **options)
    return lt.GaussianMixture(k, covariance_type=kind, random_state=0, **options)


def our_step(device, kind, n, d, k):
    X = rows_on(device, n, d, k)
    means = X[:k].cpu().numpy().astype(float)
    start = {"cluster_centers_": means}
    if kind != "k-means":
        covariances = np.tile(np.eye(d), (k, 1, 1)) if kind == "full" else np.ones((k, d))
        start = {"weights_": np.full(k, 1 / k), "means_": means, "covariances_": covariances}
    (short, few), (long, many) = (
        timed(
            lambda steps=steps: estimator(kind, k, tol=0, max_iter=steps, solver="plain").fit(
                X, start=start
            )
        )
        for steps in (FEW, MANY)
    )
    return [(long - short) / max(1, many.n_iter_ - few.n_iter_)]


def torch_statistics(kind, x, means):
    """The E-step of one chunk of rows in float32, as a user of PyTorch would write it."""
    import torch

    if kind == "k-means":
        labels = torch.cdist(x, means).argmin(dim=1)
        return torch.zeros_like(means).index_add_(0, labels, x).sum() + labels.bincount().sum()
    if kind == "diag":
        precisions = torch.ones_like(means)
        logs = (
            x @ (means * precisions).T
            - (x * x) @ precisions.T / 2
            - (means**2 * precisions).sum(dim=1) / 2
        )
        q = logs.softmax(dim=1)
        return (q.T @ x).sum() + (q.T @ (x * x)).sum()
    centred = x - means[:, None]
    whiten = torch.eye(x.shape[1], device=x.device).repeat(len(means), 1, 1)
    q = (-(centred @ whiten).square().sum(dim=2) / 2).softmax(dim=0)
    return (q @ x).sum() + ((centred * q[..., None]).mT @ centred).sum()


def torch_step(device, kind, n, d, k):
    X = rows_on(device, n, d, k)
    chunks = X.split(CHUNK_NUMBERS // (k * d if kind == "full" else k))
    # Reading the result waits for the device.
    return timed(lambda: float(sum(torch_statistics(kind, x, X[:k]) for x in chunks)))


def whole_fit(device, kind, n, d, k):
    X = rows_on(device, n, d, k) if device else clusters(n, d, k, dtype="float32")[0]
    took, model = timed(lambda: estimator(kind, k).fit(X))
    return took, float(model.score(X))


def gpu(options, device="cuda", shapes=SHAPES):
    if not installed("torch") or (device == "cuda" and not __import__("torch").cuda.is_available()):
        print("\nThe suite gpu needs PyTorch and a CUDA device.")
        return

    def rows():
        for shape in shapes:
            step, peer, on_device = (
                isolated(job, device, *shape, memory_cap=None)
                for job in (our_step, torch_step, whole_fit)
            )
            on_host = isolated(whole_fit, None, *shape)
            yield (
                shape[0],
                "{:,} x {}, {}".format(*shape[1:]),
                f"{1000 * step[0]:.2f}" if step else "-",
                ratio(peer, step),
                seconds(on_device),
                ratio(on_host, on_device),
                gap(on_host, on_device),
            )

    header = (
        "Model",
        "Rows x columns, groups",
        "A step, ms",
        "Speed over PyTorch",
        "Default fit, seconds",
        "Speed over the processor",
        "Answers differ by",
    )
    table("On a GPU", header, rows())
