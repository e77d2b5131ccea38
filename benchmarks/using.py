"""Choosing k for k-means, and whether merging helps the command's own answer."""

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


def agreements(path):
    import pandas as pd
    from sklearn.metrics import adjusted_rand_score

    import latentia as lt

    cells = pd.read_csv(path)
    classes, families = cells.pop("label"), lt.screen(cells).families
    cells = cells[list(families)]
    best = lt.select(lt.Mixture(families=families, standardize=True, random_state=0), cells).best
    return [
        adjusted_rand_score(classes, model.predict(cells))
        for model in (best, lt.merge(best, cells))
    ]


def merging(options):
    if not options.panel:
        return print("\nThe merging suite needs --panel.")
    before, after = np.transpose(
        [isolated(agreements, path) for path in sorted(options.panel.glob("*.csv*"))]
    )
    row = (
        len(before),
        f"{before.mean():.3f}",
        f"{after.mean():.3f}",
        (after > before + 0.01).sum(),
        (after < before - 0.01).sum(),
    )
    table(
        "Agreement of the command's own choice with true classes",
        ("Tables", "As chosen", "Merged", "Better", "Worse"),
        [row],
    )
