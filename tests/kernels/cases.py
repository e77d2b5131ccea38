"""Random jobs whose sizes sit on the edges of blocks, vectors and tiles."""

from typing import NamedTuple

import numpy as np
from hypothesis import strategies as st

from latentia.data.batch import read_only

_TAILS = [edge + step for edge in (2, 4, 8, 16, 32, 64, 128, 256, 384) for step in (-1, 0, 1)]

rows = st.sampled_from(_TAILS) | st.integers(1, 400)
sizes = st.integers(1, 20)
seeds = st.integers(0, 2**32 - 1)


class Job(NamedTuple):
    """k groups in d columns. Groups `apart` by 30 deviations have posteriors of exactly zero."""

    n: int
    d: int
    k: int
    seed: int = 0
    apart: float = 1.0
    offset: float = 0.0

    def draw(self, dtype=np.float64, missing=0.0):
        """Read-only rows, their weights, the groups' means, and a generator for the rest."""
        rng = np.random.default_rng(self.seed)
        means = self.offset + self.apart * rng.normal(size=(self.k, self.d))
        X = means[rng.integers(self.k, size=self.n)] + rng.normal(size=(self.n, self.d))
        X[rng.random(X.shape) < missing] = np.nan
        X[rng.random(self.n) < missing / 4] = np.nan
        return read_only(X.astype(dtype)), rng.uniform(0.1, 3, self.n), means, rng

    def gaussians(self, dtype, form, missing=0.0):
        X, weights, means, rng = self.draw(dtype, missing)
        whiten = whitening(rng, self.k, self.d, form)
        return X, weights, (means.mean(axis=0), means, whiten), rng


def whitening(rng, k, d, form):
    diagonal = rng.uniform(0.5, 2, (k, d))
    if form == "diagonal":
        return diagonal
    return np.tril(rng.normal(size=(k, d, d)), -1) / d + diagonal[:, :, None] * np.eye(d)


jobs = st.builds(
    Job, rows, sizes, sizes, seeds, st.sampled_from([0.3, 3.0, 30.0]), st.sampled_from([0.0, 1e6])
)
WIDE_JOB = Job(131, 67, 5, apart=3.0)


def assert_close(found, expected, tolerance=1e-10):
    """Within `tolerance` of each array's largest entry, or of 1."""
    if isinstance(expected, tuple):
        for pair in zip(found, expected, strict=True):
            assert_close(*pair, tolerance)
        return
    assert np.shape(found) == np.shape(expected)
    size = np.max(np.abs(expected), where=np.isfinite(expected), initial=1)
    np.testing.assert_allclose(found, expected, rtol=0, atol=tolerance * size, equal_nan=False)
