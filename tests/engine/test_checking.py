import numpy as np
import pytest
from engine.models import (
    ANIMALS,
    NOTICES,
    HardMeans,
    Linkage,
    Means,
    Poissons,
    offering,
    two_groups,
)

import latentia as lt


@pytest.mark.parametrize(
    ("model", "data"),
    [
        (Linkage(), ANIMALS),
        (Poissons(), NOTICES),
        (Means(), two_groups(2000)),
        (Means(), two_groups().astype(np.float32)),
        (Means(1), [[1.0]]),
        (HardMeans(), two_groups()),
    ],
)
def test_a_sound_model_passes(model, data):
    assert lt.check_model(model, data) is None


def mean_objective(means, batch):
    stats, objective = Means().e_step(means, batch)
    return stats, objective / len(batch)


FAULTS = {
    "do not add up.*stats\\[1\\]": {"statistics": lambda X, q: (q.sum(0), q.T @ X / len(X))},
    "do not add up.*the objective": {"e_step": mean_objective},
    "changes shape with the rows": {"statistics": lambda X, q: (q, X)},
    "differ in structure": {"statistics": lambda X, q: tuple(q)},
    "cannot be added": {"statistics": lambda X, q: object()},
    "stays at 0 while": {"e_step": lambda means, batch: (Means().e_step(means, batch)[0], 0.0)},
    "that many copies": {"e_step": lambda means, batch: Means().e_step(means, lt.Batch(batch.X))},
    "the objective fell": {"m_step": lambda means, stats: 1 + Means().m_step(means, stats)},
    "went from .* to nan": {"m_step": lambda means, _: means * np.nan},
    "nan at the starting parameters": {"initialize": lambda *_: np.full((2, 2), np.nan)},
}


@pytest.mark.parametrize("message", FAULTS)
def test_each_fault_is_named(message):
    with pytest.raises(AssertionError, match=message):
        lt.check_model(offering(Means(), **FAULTS[message]), two_groups())


def test_parameters_that_never_move_are_pointed_out():
    model = offering(
        Means(), m_step=lambda means, stats: np.r_[Means().m_step(means, stats)[:1], means[1:]]
    )
    with pytest.warns(UserWarning, match="no step changed 2 of the 4 in params"):
        lt.check_model(model, two_groups())


def test_a_misspelt_optional_method_is_named():
    class Mean:
        def initialize(self, sample, rng):
            return 0.0

        def e_step(self, mean, batch):
            x, weights = batch.X[:, 0], batch.weights
            return (weights @ x, weights.sum()), -weights @ (x - mean) ** 2 / 2

        def m_step(self, mean, stats):
            return stats[0] / stats[1]

        def log_priors(self, mean):
            return 0.0

    with pytest.warns(UserWarning, match='"log_priors".*did you mean "log_prior"'):
        lt.check_model(Mean(), [1.0, 2.0, 4.0])
