"""The command with no flags on raw tables whose classes are known, beside an analyst's recipe."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np

from benchmarks.harness import isolated, table

FLAGS = {"No flags": [], "`--criterion bic`": ["--criterion", "bic"]}


def command(path, flags):
    """The number of groups, and their adjusted Rand index with the classes."""
    words = (
        Path(sys.executable).with_name("latentia"),
        "fit",
        path,
        "--compare",
        "label",
        "--json",
        *flags,
    )
    fit = json.loads(subprocess.run(words, capture_output=True, check=True).stdout)
    return fit.get("n_groups", fit["n_components"]), fit["adjusted_rand_index"]


def recipe(path):
    """The same for k-means on logarithms, standard scores and dummies, with k by the silhouette."""
    import pandas as pd
    from sklearn.cluster import KMeans
    from sklearn.metrics import adjusted_rand_score, silhouette_score

    cells = pd.read_csv(path)
    classes = cells.pop("label").astype(str)
    numbers = cells.select_dtypes("number").astype(float)
    others = cells.drop(columns=numbers.columns)
    numbers = numbers.fillna(numbers.median()).loc[:, numbers.std() > 0]
    is_skewed = (numbers.min() >= 0) & (numbers.skew() > 1)
    numbers.loc[:, is_skewed] = np.log1p(numbers.loc[:, is_skewed])
    dummies = [pd.get_dummies(others[name]) for name in others]
    X = pd.concat([(numbers - numbers.mean()) / numbers.std(), *dummies], axis=1).to_numpy(float)
    best = max(
        (KMeans(k, n_init=5, random_state=0).fit_predict(X) for k in range(2, 10)),
        key=lambda labels: silhouette_score(X, labels, sample_size=1000, random_state=0),
    )
    return best.max() + 1, adjusted_rand_score(classes, best)


def raw(options):
    if not options.raw:
        return print("\nThe raw suite needs --raw.")
    import pandas as pd

    def rows():
        for folder in options.raw:
            paths = sorted(folder.glob("*.csv*"))
            classes = np.array([pd.read_csv(path)["label"].nunique() for path in paths])
            runs = [[isolated(command, path, flags) for path in paths] for flags in FLAGS.values()]
            cells = []
            for results in [*runs, [isolated(recipe, path) for path in paths]]:
                sizes, agreements = np.transpose(results)
                counts = (
                    int(compare(sizes, classes).sum())
                    for compare in (np.less, np.equal, np.greater)
                )
                cells.append(f"{agreements.mean():.3f} ({' / '.join(map(str, counts))})")
            yield folder.name, len(paths), *cells

    table("Groups in raw tables", ("Set", "Tables", *FLAGS, "Recipe"), rows())
