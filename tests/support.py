"""Small tables that many tests use."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from latentia.engine.abilities import Abilities
from latentia.engine.coordinates import LocalCoordinates
from latentia.fitting.reading import counted_rows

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


def assert_score_is_the_gradient(fit, X, arguments):
    """Compare the model's score with differences of its objective, along every free direction."""
    model, params = fit.restored_with_prior
    if not Abilities(model).score:
        pytest.skip("it has no score of its own")
    rows = counted_rows(fit, X, arguments)
    coordinates = LocalCoordinates(model, params)
    params = coordinates.at(0 * coordinates.centre)

    def objective(move):
        moved = coordinates.at(move)
        return model.e_step(moved, rows)[1] + model.log_prior(moved)

    differences = [
        (objective(move) - objective(-move)) / 2e-5 for move in 1e-5 * coordinates.tangents
    ]
    score = coordinates.tangents @ model.score(params, model.e_step(params, rows)[0])
    np.testing.assert_allclose(score, differences, rtol=2e-3, atol=0.02)
    assert np.abs(score).max() > 0.1
