"""A hidden Markov model with a regression in each state, whose predictors may include lags of the target."""

from collections.abc import Sequence

import numpy as np

from latentia.data.batch import Batch, with_arrays, with_cells
from latentia.data.empty_rows import is_complete
from latentia.data.row_arguments import TARGET
from latentia.data.types import Array
from latentia.families.emissions import Emissions
from latentia.models.abilities import PredictsTarget
from latentia.models.components import draw_categorical
from latentia.models.markov import MarkovModel, Params
from latentia.models.regression import Regressions
from latentia.models.transitions import Transitions

_PATHS = (
    20_000  # are simulated for a forecast's intervals, whose ends are then good to 0.02 deviations
)


class SwitchingModel(Regressions, MarkovModel, PredictsTarget):
    """A switching regression. The last columns of its rows are the target at these `lags`."""

    takes_empty_rows = False

    def __init__(
        self, k: int, emissions: Emissions, chain: Transitions, lags: Sequence[int]
    ) -> None:
        super().__init__(k, emissions, chain)
        self.lags = np.array(lags, np.intp)

    def is_seen(self, batch: Batch) -> Array:
        return is_complete(batch)

    def target_means(self, params: Params, batch: Batch) -> Array:
        """The (n, k) expected targets, or NaN for a row that lacks a predictor."""
        is_lacking = np.isnan(batch.X).any(axis=1)
        if not is_lacking.any():
            return super().target_means(params, batch)
        means = super().target_means(params, with_cells(batch, np.nan_to_num(batch.X)))
        return np.where(is_lacking[:, None], np.nan, means)

    def predict_target(self, params: Params, batch: Batch) -> Array:
        """The expected target, under the states' probabilities before any target is seen.

        With lags, it is given the earlier targets, and so are the probabilities.
        """
        probabilities = np.zeros((self.k, len(batch)))
        self.chain.infer_states(params.mixing, batch, probabilities, filtered=True)
        if self.lags.size:
            earlier = np.roll(self.filter(params, batch), 1, axis=0)
            given = np.einsum("ti,ijt->jt", earlier, self.chain.matrices(params.mixing, batch))
            probabilities = np.where(np.asarray(batch.heads), probabilities, given)
        return np.asarray((self.target_means(params, batch) * probabilities.T).sum(axis=1))

    def emit(self, params: Params, like: Batch, z: Array, rng: np.random.Generator) -> Batch:
        at, seen = self._seen(like)
        targets = np.full(len(like), np.nan)
        targets[at] = super().emit(params, seen, z[at], rng).per_row[TARGET.name]
        return with_arrays(like, **{TARGET.name: targets})

    def forecast(
        self, params: Params, batch: Batch, future: Array, levels: Array
    ) -> tuple[Array, Array]:
        q = self.filter(params, batch)
        n_lags = len(self.lags)
        cells = np.array(batch.X)
        cells[:, cells.shape[1] - n_lags :] = 0.0
        without_lags = with_cells(batch, cells)
        means = self.target_means(params, without_lags)
        if n_lags:
            matrices = self.chain.matrices(params.mixing, batch)
            by_sequence = np.split(future, np.flatnonzero(np.diff(batch.units.index[future])) + 1)
            lines = [
                self._autoregress(params, batch, rows, q, means, matrices, levels)
                for rows in by_sequence
            ]
            return q[future], np.hstack(lines)[..., None]
        bounds = [self._quantiles(params, without_lags, row, q[row], levels) for row in future]
        return q[future], np.vstack([(q * means).sum(axis=1)[future], np.transpose(bounds)])[
            ..., None
        ]

    def _quantiles(
        self, params: Params, batch: Batch, row: int, shares: Array, levels: Array
    ) -> Array:
        """The quantiles of one row's target, if its state has these probabilities."""
        arrays = {
            name: values[[row]].repeat(_PATHS)
            for name, values in batch.per_row.items()
            if values.ndim == 1
        }
        copies = Batch(
            batch.X[[row]].repeat(_PATHS, axis=0), per_row=arrays | {TARGET.name: np.zeros(_PATHS)}
        )
        states = np.searchsorted(shares.cumsum()[:-1], (np.arange(_PATHS) + 0.5) / _PATHS)
        targets = self.emit(params, copies, states, np.random.default_rng(0)).per_row[TARGET.name]
        return np.quantile(targets, levels, method="inverted_cdf")

    def _autoregress(
        self,
        params: Params,
        batch: Batch,
        future: Array,
        q: Array,
        means: Array,
        matrices: Array,
        levels: Array,
    ) -> Array:
        """The (3, rows) means and quantiles of one sequence's future targets, which feed their own lags.

        `means` are each state's expected targets if all lags were 0. The means are exact: they carry
        the expected product of each earlier target with the indicator of the present state.
        """
        y = batch.per_row[TARGET.name]
        depth = self.lags.max()
        head = batch.units.firsts[batch.units.index[future[0]]]
        first = future[0]  # the forecast begins where the targets before it are all known
        while first - depth >= head and np.isnan(y[first - depth : first]).any():
            first -= 1
        if first - depth < head:
            raise ValueError(
                f"a forecast needs {depth} targets in a row in each sequence, for its lags"
            )
        slopes, _, scales = self.family.export(params.components[0])
        slopes = slopes[:, -len(self.lags) :]
        rng = np.random.default_rng(0)
        shares = q[first - 1]
        states = np.searchsorted(shares.cumsum()[:-1], (np.arange(_PATHS) + 0.5) / _PATHS)
        paths = [np.full(_PATHS, value) for value in y[first - depth : first]]
        products = np.outer(shares, y[first - depth : first])
        lines = []
        for t in range(first, future[-1] + 1):
            transition = matrices[..., t]
            shares, products = shares @ transition, transition.T @ products
            states = draw_categorical(transition[states].T, rng)
            if np.isnan(y[t]):
                product = shares * means[t] + (slopes * products[:, -self.lags]).sum(axis=1)
                earlier = sum(slopes[states, a] * paths[-lag] for a, lag in enumerate(self.lags))
                drawn = rng.normal(means[t, states] + earlier, scales[states])
            else:
                product, drawn = shares * y[t], np.full(_PATHS, y[t])
            products = np.column_stack([products[:, 1:], product])
            paths = [*paths[1:], drawn]
            lines.append([product.sum(), *np.quantile(drawn, levels)])
        return np.transpose(lines[-len(future) :])
