"""The weights of the parts of each state's own mixture. They act as a family with no column."""

from typing import Any, NamedTuple

import numpy as np

from latentia.data.types import Array
from latentia.families.base import TINY, Block, BlockFamily, ratio


class Weights(NamedTuple):
    weights: Array  # (states * parts,)


class StateMixtureWeights(BlockFamily[Weights]):
    """The mixing weights within each state, whose mixture has `size` parts."""

    name = "parts"
    distribution = Weights

    def __init__(self, block: Block, size: int, *, is_held: bool) -> None:
        super().__init__(block)
        self.size = size
        self.is_held = is_held

    def prepare(self, X: Any) -> None:
        return None

    def pooled(self, k: int) -> Weights:
        return Weights(np.full(k, 1 / self.size))

    def add_log_density(self, params: Weights, data: None, joint: Array) -> None:
        joint += np.log(params.weights + TINY)[:, None]

    def statistics(self, params: Weights, data: None, posterior: Array) -> Array:
        return np.asarray(posterior.sum(axis=1))

    def m_step(self, params: Weights, stats: Array) -> Weights:
        totals = stats.reshape(-1, self.size).sum(axis=1).repeat(self.size)
        return params if self.is_held else Weights(ratio(stats, totals, params.weights))

    def n_parameters(self, k: int) -> int:
        return 0 if self.is_held else k - k // self.size

    def bound(self, params: Weights, about: Weights, stats: Array) -> float:
        return float(stats @ np.log(params.weights + TINY))

    def to_coordinates(self, params: Weights) -> Array:
        return np.sqrt(params.weights)

    def from_coordinates(self, vector: Array, like: Weights) -> Weights:
        return self.m_step(like, vector**2)

    def sample(self, params: Weights, z: Array, rng: np.random.Generator) -> Array:
        return np.zeros((len(z), 0))

    def means(self, params: Weights) -> Array:
        return np.zeros((len(params.weights), 0))
