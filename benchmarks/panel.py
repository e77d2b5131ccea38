"""Default mixtures on real tables whose classes are known."""

import importlib
import shutil
import subprocess
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.harness import isolated, table, timed

SEEDS = range(2)
MCLUST = """
suppressMessages(library(mclust)); given <- commandArgs(TRUE); set.seed(as.integer(given[3]))
at <- function(name) file.path(given[1], name); load <- function(name) as.matrix(read.table(at(name)))
X <- load("X"); k <- as.integer(given[2])
took <- system.time(fit <- Mclust(X, G = k, verbose = FALSE))[["elapsed"]]
part <- Mclust(load("fitted"), G = k, verbose = FALSE)
density <- mean(dens(data = load("held"), modelName = part$modelName, parameters = part$parameters, logarithm = TRUE))
cat(took, density, fit$classification)
"""  # noqa: E501


def split(X, seed):
    """Two thirds to fit, and a third to judge by. Its cells are spread over their rounding
    intervals, so that a spike on a rounded value earns nothing."""
    rng = np.random.default_rng(seed)
    held, fitted = np.split(rng.permutation(X), [len(X) // 3])
    steps = [np.diff(np.unique(column.round(9))).min() for column in X.T]
    varies = np.ptp(fitted, axis=0) > 0
    return fitted[:, varies], (held + steps * (rng.random(held.shape) - 0.5))[:, varies]


def in_python(library, X, k, seed):
    make, (fitted, held) = importlib.import_module(library).GaussianMixture, split(X, seed)
    took, fit = timed(lambda: make(k, random_state=seed).fit(X), 0.5)
    return took, make(k, random_state=seed).fit(fitted).score(held), fit.predict(X)


def in_r(library, X, k, seed):
    with tempfile.TemporaryDirectory() as folder:
        for name, cells in zip(("X", "fitted", "held"), (X, *split(X, seed)), strict=True):
            np.savetxt(Path(folder, name), cells)
        words = "Rscript", "-e", MCLUST.strip().replace("\n", "; "), folder, str(k), str(seed)
        took, density, *labels = subprocess.check_output(words, text=True).split()
    return float(took), float(density), labels


def measure(fit, library, path):
    """Seconds, the held-out log density of a row, and the adjusted Rand index with the classes."""
    import pandas as pd
    from sklearn.metrics import adjusted_rand_score

    cells = pd.read_csv(path)
    classes = cells.pop("label")
    X = cells.loc[:, cells.nunique() > 1].to_numpy(float)
    runs = [fit(library, X, classes.nunique(), seed) for seed in SEEDS]
    return np.mean([(*run[:2], adjusted_rand_score(classes, run[2])) for run in runs], axis=0)


def panel(options):
    if not options.panel:
        return print("\nThe panel suite needs --panel.")

    def cells(name, agreements, gains, speeds):
        parts = (agreements, "{:.3f}"), (gains, "{:+.2f}"), (speeds, "{:.1f}x")
        return name, *("-" if np.isnan(x) else form.format(x) for xs, form in parts for x in xs)

    def rows():
        lines = []
        for path in sorted(options.panel.glob("*.csv*")):
            runs = [
                isolated(measure, in_python, name, path) for name in ("latentia", "sklearn.mixture")
            ]
            runs.append(
                isolated(measure, in_r, "mclust", path) if shutil.which("Rscript") else None
            )
            took, density, agreement = np.transpose(
                [[np.nan] * 3 if r is None else r for r in runs]
            )
            lines.append((agreement, density[0] - density[1:], took[1:] / took[0]))
            yield cells(path.name.split(".")[0], *lines[-1])
        agreements, gains, speeds = zip(*lines, strict=True)
        typical = np.exp(np.log(speeds).mean(axis=0))
        yield cells("Typical", np.mean(agreements, axis=0), np.median(gains, axis=0), typical)

    header = (
        *("Table", "Adjusted Rand index", "scikit-learn's", "mclust's"),
        *("Density over scikit-learn's", "over mclust's", "Speed over scikit-learn", "over mclust"),
    )
    table("Gaussian mixtures on real tables", header, rows())
