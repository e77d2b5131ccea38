"""The base of the Markov chains whose transition matrix differs from row to row."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from latentia import kernels
from latentia.data.batch import Batch
from latentia.data.row_arguments import PREVIOUS
from latentia.data.types import Array
from latentia.families.base import TINY
from latentia.models.components import draw_categorical
from latentia.models.transitions import Transitions, stationary, stationary_start_counts


class VaryingTransitions(Transitions, ABC):
    """A chain that takes each row's transition matrix from `matrices`, in which no entry is 0."""

    def _initial(self, params: Any, batch: Batch, transitions: Array) -> Array:
        """The initial probabilities: (k, sequences), or one column for all."""
        firsts = batch.units.firsts
        if PREVIOUS.name in batch.per_row:
            return np.asarray(
                np.einsum(
                    "si,ijs->js", batch.per_row[PREVIOUS.name][firsts], transitions[..., firsts]
                )
            )
        if self.is_stationary:
            return stationary(transitions[..., firsts].transpose(2, 0, 1))[0].T
        return self.initial(params)[:, None]

    @abstractmethod
    def initial(self, params: Any) -> Array:
        """The (k,) probabilities of a sequence's first state, if the chain is not stationary."""

    def _begin(
        self, params: Any, batch: Batch, table: Array, transitions: Array
    ) -> tuple[Array, Array]:
        """Add the log initial probabilities to `table`; return the transitions and sequence heads."""
        table[:, batch.units.firsts] += np.log(self._initial(params, batch, transitions) + TINY)
        return transitions, np.array(batch.heads)

    def infer_states(self, params: Any, batch: Batch, table: Array, *, filtered: bool) -> Array:
        transitions, heads = self._begin(params, batch, table, self.matrices(params, batch))
        scores, predicted = kernels.varying_transitions.forward(table, transitions, heads)
        if not filtered:
            kernels.varying_transitions.backward(
                table, predicted, transitions, heads, np.ones(len(batch))
            )
        return scores

    def viterbi(self, params: Any, batch: Batch, table: Array) -> Array:
        transitions, heads = self._begin(params, batch, table, self.matrices(params, batch))
        return kernels.varying_transitions.viterbi(table, np.log(transitions), heads)

    def draw(self, params: Any, batch: Batch, rng: np.random.Generator) -> Array:
        transitions = self.matrices(params, batch)
        first = np.ones((self.k, len(batch)))
        first[:, batch.units.firsts] = self._initial(params, batch, transitions)
        next_states = draw_categorical(transitions.transpose(1, 0, 2), rng)
        return kernels.varying_transitions.walk(
            np.array(batch.heads), draw_categorical(first, rng), next_states
        )

    def _expected_transitions(
        self, params: Any, batch: Batch, table: Array, transitions: Array
    ) -> tuple[Array, Array]:
        """Turn `table` into the weighted posterior in place.

        Return the rows' scores, and the (k, k, n) expected transitions into each row.
        """
        heads = self._begin(params, batch, table, transitions)[1]
        firsts = batch.units.firsts
        scores, predicted = kernels.varying_transitions.forward(table, transitions, heads)
        pairs = kernels.varying_transitions.backward(
            table, predicted, transitions, heads, batch.weights
        )
        if self.is_stationary:
            counts = stationary_start_counts(
                transitions[..., firsts].transpose(2, 0, 1), table[:, firsts].T
            )
            pairs[..., firsts] = counts.transpose(1, 2, 0)
        return scores, pairs
