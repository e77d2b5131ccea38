"""Conversion of a user's `random_state` to a NumPy generator."""

from numbers import Integral

import numpy as np

Seed = int | np.random.Generator | np.random.RandomState | None


def generator(random_state: Seed) -> np.random.Generator:
    """A new generator. As in scikit-learn, None draws on NumPy's global state, and a seed does not."""
    if random_state is None or isinstance(random_state, np.random.RandomState):
        random_state = int((random_state or np.random).randint(2**31 - 1))
    if isinstance(random_state, np.random.Generator):
        random_state = int(random_state.integers(2**63 - 1))
    if not isinstance(random_state, Integral) or random_state < 0:
        raise ValueError(
            f"random_state must be None, a whole number from 0 or a generator, not {random_state!r}"
        )
    return np.random.default_rng(random_state)
