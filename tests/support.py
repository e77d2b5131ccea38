"""Small tables that many tests use."""

from pathlib import Path

import numpy as np
import pandas as pd

ROOT = Path(__file__).parent.parent
PENGUINS = ROOT / "examples" / "penguins.csv"
MEASURES = ["bill_length_mm", "bill_depth_mm", "flipper_length_mm", "body_mass_g"]
PENGUINS_BEST = -5150.688  # three full Gaussians on the four measures; mclust agrees


def penguins():
    return pd.read_csv(PENGUINS).dropna(subset=MEASURES).reset_index(drop=True)


def groups(centres, size, spread=1.0, seed=0):
    """Normal groups of `size` rows each, in order, and their labels."""
    z = np.arange(len(centres)).repeat(size)
    noise = np.random.default_rng(seed).normal(size=(len(z), len(centres[0])))
    return np.asarray(centres, float)[z] + spread * noise, z


def assert_rises(trace):
    assert len(trace)
    assert (np.diff(trace) >= -1e-9 * np.abs(trace[1:])).all()
