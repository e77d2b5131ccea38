"""Choosing k for k-means."""

import numpy as np

from benchmarks.harness import isolated, ratio, seconds, table, timed

REACH = 5  # sizes on each side of the true one


def chosen_k(library, path):
    import pandas as pd

    cells = pd.read_csv(path)
    X, k = cells.iloc[:, :-1].to_numpy(float), cells.iloc[:, -1].nunique()
    sizes = range(k - REACH, k + REACH + 1)

    def ours():
        import latentia as lt

        return lt.select(lt.KMeans(random_state=0), X, grid={"n_clusters": sizes}).best.n_clusters

    def theirs():
        from sklearn.cluster import KMeans
        from sklearn.metrics import silhouette_score

        from latentia.data.batch import choose
        from latentia.inference.silhouette import SAMPLE_ROWS

        rows = choose(len(X), SAMPLE_ROWS, np.random.default_rng(0))
        return max(
            sizes,
            key=lambda k: silhouette_score(X[rows], KMeans(k, random_state=0).fit_predict(X)[rows]),
        )

    return *timed(ours if library == "latentia" else theirs, 1), k


def silhouette(options):
    if not options.clusters:
        return print("\nThe silhouette suite needs --clusters.")

    def rows():
        for path in sorted(options.clusters.glob("*.csv*")):
            ours, theirs = (isolated(chosen_k, name, path) for name in ("latentia", "sklearn"))
            yield (
                path.name.split(".")[0],
                ours[2],
                ours[1],
                theirs[1],
                seconds(ours),
                ratio(theirs, ours),
            )

    table(
        "Choosing k by the silhouette",
        ("Set", "True k", "Latentia", "scikit-learn", "Seconds", "Times as fast"),
        rows(),
    )
