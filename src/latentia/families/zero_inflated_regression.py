"""A Poisson regression whose target is a sure zero with a chance that has predictors of its own."""

from typing import Any, NamedTuple

import numpy as np
import scipy

from latentia.data.types import Array
from latentia.families.base import Block
from latentia.families.design import Design, Matrix
from latentia.families.information import Information, Ties
from latentia.families.regression import LARGEST_LOG, Form, Observed, Regression, Rows, Stats


class ZeroRegressionDistribution(NamedTuple):
    coef: Array
    intercept: Array
    scale: Array
    zero_coef: Array  # (k, terms of the zeros), in log odds
    zero_intercept: Array


class ZeroRows(NamedTuple):
    design: Matrix
    y: Array
    trials: Array
    offset: Array | None
    constants: Array
    zeros: Matrix
    empty: Array  # the rows whose count is 0
    both: Matrix  # the two designs side by side, in those rows


class ZeroRegression(Regression):
    """The coefficients of the zeros follow those of the counts.

    Whether a zero is a sure one is summed out, and the step is Newton's in all the coefficients at
    once. That takes a few passes where EM on that variable takes dozens.
    """

    distribution = ZeroRegressionDistribution

    def __init__(self, block: Block, design: Design, form: Form, zeros: Design) -> None:
        super().__init__(block, design, form)
        self.zeros = zeros
        self.information = Information()
        self.width = design.width + zeros.width
        self.key = self.key, zeros.names
        if self.ties:
            self.ties = Ties(np.pad(design.functionals(form.shared), [(0, 0), (0, zeros.width)]))
        self.row_cycles += 100 + zeros.width * (4 + self.width / 4)

    def prepare(self, X: Observed) -> Any:
        empty = np.flatnonzero(X.y == 0)
        terms = np.vstack([own.matrix(X.predictors[empty]).T for own in (self.design, self.zeros)])
        return ZeroRows(*super().prepare(X), self.zeros.rows(X.predictors), empty, Matrix(terms.T))

    def _parts(self, params: Any, data: Any) -> tuple[Array, Array, Array]:
        """The log rates, the rates, and the log odds of a sure zero."""
        linear = self._linear(params, data)
        odds = data.zeros.times(params.coefficients[:, self.design.width :])
        return (
            linear,
            np.exp(np.minimum(linear, LARGEST_LOG)),
            np.clip(odds, -LARGEST_LOG, LARGEST_LOG),
        )

    def expected(self, params: Any, data: Rows) -> Array:
        _, rates, odds = self._parts(params, data)
        return np.asarray(rates / (1 + np.exp(odds)))

    def add_log_density(self, params: Any, data: Any, joint: Array) -> None:
        linear, rates, odds = self._parts(params, data)
        logs = data.y * linear - rates
        ratios = np.exp(odds)
        logs[:, data.empty] = np.log(ratios[:, data.empty] + np.exp(-rates[:, data.empty]))
        joint += logs - np.log(1 + ratios) + data.constants

    def statistics(self, params: Any, data: Any, posterior: Array) -> Stats:
        _, rates, odds = self._parts(params, data)
        p = self.design.width
        empty = data.empty
        ratios = np.exp(odds)
        sure = np.zeros(odds.shape)
        chances = ratios / (1 + ratios)
        few = rates[:, empty]
        sure[:, empty] = own = 1 / (1 + np.exp(-few) / ratios[:, empty])
        counted = posterior * (1 - sure)
        slopes = (
            data.design.sums(counted * (data.y - rates)),
            data.zeros.sums(posterior * (sure - chances)),
        )
        whole = np.zeros((len(odds), self.width, self.width))
        whole[:, :p, :p] = data.design.each_products(counted * rates)
        whole[:, p:, p:] = data.zeros.each_products(posterior * chances * (1 - chances))
        for j, doubts in enumerate(
            posterior[:, empty] * own * (1 - own)
        ):  # what the hidden variable takes
            terms = data.both.cells.T * np.sqrt(doubts)
            terms[:p] *= few[j]
            whole[j] -= terms @ terms.T
        return Stats(posterior.sum(axis=1), np.hstack(slopes), whole, np.zeros(len(odds)))

    def _newton(self, stats: Stats, longest: float) -> Array:
        """Far from a maximum the likelihood may bend the wrong way."""
        sizes, axes = np.linalg.eigh(stats.information)
        firm = (axes * np.abs(sizes)[:, None]) @ axes.mT
        return super()._newton(stats._replace(information=firm), min(longest, 4.0))

    def start_statistics(self, params: Any, data: Any, posterior: Array) -> Stats:
        """The counts above zero give the rates, and the zeros begin at one half of their share."""
        stats = super().start_statistics(params, data, posterior * np.where(data.y > 0, 1.0, 0.5))
        mass = posterior.sum(axis=1)
        size = self.zeros.width
        share = (posterior[:, data.empty].sum(axis=1) / 2 + 0.01 * mass + 1e-200) / (
            1.02 * mass + 2e-200
        )
        information = np.pad(stats.information, [(0, 0), (0, size), (0, size)])
        information[:, -size:, -size:] = mass[:, None, None] * np.eye(size)
        gradient = np.pad(stats.gradient, [(0, 0), (0, size)])
        gradient[:, -1] = mass * scipy.special.logit(share)
        return Stats(mass, gradient, information, stats.squares)

    def first_step(self, params: Any, stats: Stats) -> Any:
        return params._replace(coefficients=params.coefficients + super()._newton(stats, np.inf))

    def sample_per_row(
        self, params: Any, X: Observed, z: Array, rng: np.random.Generator
    ) -> dict[str, Array]:
        _, rates, odds = (own[z, np.arange(len(z))] for own in self._parts(params, self.prepare(X)))
        is_counted = rng.random(len(z)) >= scipy.special.expit(odds)
        return {"y": rng.poisson(np.minimum(rates, 1e18)) * is_counted.astype(np.float64)}

    def export(self, params: Any) -> Any:
        zeros = self.zeros.export(params.coefficients[:, self.design.width :])
        return ZeroRegressionDistribution(*super().export(params), *zeros)  # type: ignore[call-arg]

    def restore(self, distribution: Any) -> Any:
        counts = super().restore(distribution)
        zeros = self.zeros.restore(*distribution[3:])
        return counts._replace(coefficients=np.hstack([counts.coefficients, zeros]))
