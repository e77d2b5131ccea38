"""Zero-inflated Poisson regression: the probability of a structural zero has its own predictors."""

from typing import Any, NamedTuple

import numpy as np
import scipy

from latentia.data.types import Array
from latentia.families.base import Block
from latentia.families.design import Design, Matrix
from latentia.families.information import Information, SharedCoefficients
from latentia.families.regression import (
    LARGEST_LOG,
    Observed,
    Regression,
    RegressionSpec,
    Rows,
    Stats,
)

_MAX_STEP = 4.0  # the most that a Newton step may move one coefficient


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
    zeros: Matrix  # the design matrix of the structural zeros
    zero_rows: Array  # the rows whose count is 0
    joint_design: Matrix  # the two designs side by side, in those rows


class ZeroRegression(Regression):
    """A zero-inflated Poisson regression. The coefficients of the zeros follow those of the counts.

    Whether a zero is structural is summed out, and the step is Newton's in all the coefficients at
    once. That takes a few passes where EM on that variable takes dozens.
    """

    distribution = ZeroRegressionDistribution
    has_score = False

    def __init__(self, block: Block, design: Design, form: RegressionSpec, zeros: Design) -> None:
        super().__init__(block, design, form)
        self.zeros = zeros
        self.information = Information()
        self.width = design.width + zeros.width
        self.key = self.key, zeros.names
        if self.ties:
            self.ties = SharedCoefficients(
                np.pad(design.coefficient_maps(form.shared), [(0, 0), (0, zeros.width)])
            )
        self.row_cycles += 100 + zeros.width * (4 + self.width / 4)

    def prepare(self, X: Observed) -> Any:
        zero_rows = np.flatnonzero(X.y == 0)
        terms = np.vstack(
            [design.matrix(X.predictors[zero_rows]).T for design in (self.design, self.zeros)]
        )
        return ZeroRows(
            *super().prepare(X), self.zeros.rows(X.predictors), zero_rows, Matrix(terms.T)
        )

    def _predictions(self, params: Any, data: Any) -> tuple[Array, Array, Array]:
        """Return the log rates, the rates, and the log odds of a structural zero."""
        linear = self._linear_predictor(params, data)
        log_odds = data.zeros.times(params.coefficients[:, self.design.width :])
        return (
            linear,
            np.exp(np.minimum(linear, LARGEST_LOG)),
            np.clip(log_odds, -LARGEST_LOG, LARGEST_LOG),
        )

    def expected(self, params: Any, data: Rows) -> Array:
        _, rates, log_odds = self._predictions(params, data)
        return np.asarray(rates / (1 + np.exp(log_odds)))

    def add_log_density(self, params: Any, data: Any, joint: Array) -> None:
        linear, rates, log_odds = self._predictions(params, data)
        logs = data.y * linear - rates
        odds = np.exp(log_odds)
        logs[:, data.zero_rows] = np.log(
            odds[:, data.zero_rows] + np.exp(-rates[:, data.zero_rows])
        )
        joint += logs - np.log(1 + odds) + data.constants

    def statistics(self, params: Any, data: Any, posterior: Array) -> Stats:
        _, rates, log_odds = self._predictions(params, data)
        p = self.design.width
        zero_rows = data.zero_rows
        odds = np.exp(log_odds)
        structural = np.zeros(log_odds.shape)
        probabilities = odds / (1 + odds)
        rates_at_zeros = rates[:, zero_rows]
        structural[:, zero_rows] = at_zeros = 1 / (1 + np.exp(-rates_at_zeros) / odds[:, zero_rows])
        poisson_weights = posterior * (1 - structural)
        gradients = (
            data.design.sums(poisson_weights * (data.y - rates)),
            data.zeros.sums(posterior * (structural - probabilities)),
        )
        information = np.zeros((len(log_odds), self.width, self.width))
        information[:, :p, :p] = data.design.products_by_component(poisson_weights * rates)
        information[:, p:, p:] = data.zeros.products_by_component(
            posterior * probabilities * (1 - probabilities)
        )
        # Subtract the information that is lost by not knowing which zeros are structural.
        for j, variances in enumerate(posterior[:, zero_rows] * at_zeros * (1 - at_zeros)):
            terms = data.joint_design.cells.T * np.sqrt(variances)
            terms[:p] *= rates_at_zeros[j]
            information[j] -= terms @ terms.T
        return Stats(
            posterior.sum(axis=1), np.hstack(gradients), information, np.zeros(len(log_odds))
        )

    def _newton_step(self, stats: Stats, max_step: float) -> Array:
        """Take a Newton step with absolute eigenvalues: far from a maximum, some may be negative."""
        eigenvalues, eigenvectors = np.linalg.eigh(stats.information)
        definite = (eigenvectors * np.abs(eigenvalues)[:, None]) @ eigenvectors.mT
        return super()._newton_step(stats._replace(information=definite), min(max_step, _MAX_STEP))

    def start_statistics(self, params: Any, data: Any, posterior: Array) -> Stats:
        """Return statistics for a start that takes half of the zeros to be structural."""
        stats = super().start_statistics(params, data, posterior * np.where(data.y > 0, 1.0, 0.5))
        mass = posterior.sum(axis=1)
        size = self.zeros.width
        share = (posterior[:, data.zero_rows].sum(axis=1) / 2 + 0.01 * mass + 1e-200) / (
            1.02 * mass + 2e-200
        )
        information = np.pad(stats.information, [(0, 0), (0, size), (0, size)])
        information[:, -size:, -size:] = mass[:, None, None] * np.eye(size)
        gradient = np.pad(stats.gradient, [(0, 0), (0, size)])
        gradient[:, -1] = mass * scipy.special.logit(share)
        return Stats(mass, gradient, information, stats.squares)

    def first_step(self, params: Any, stats: Stats) -> Any:
        return params._replace(
            coefficients=params.coefficients + super()._newton_step(stats, np.inf)
        )

    def sample_per_row(
        self, params: Any, X: Observed, z: Array, rng: np.random.Generator
    ) -> dict[str, Array]:
        _, rates, log_odds = (
            values[z, np.arange(len(z))] for values in self._predictions(params, self.prepare(X))
        )
        is_poisson = rng.random(len(z)) >= scipy.special.expit(log_odds)
        return {"y": rng.poisson(np.minimum(rates, 1e18)) * is_poisson.astype(np.float64)}

    def export(self, params: Any) -> Any:
        zeros = self.zeros.export(params.coefficients[:, self.design.width :])
        return ZeroRegressionDistribution(*super().export(params), *zeros)  # type: ignore[call-arg]

    def restore(self, distribution: Any) -> Any:
        counts = super().restore(distribution)
        zeros = self.zeros.restore(*distribution[3:])
        return counts._replace(coefficients=np.hstack([counts.coefficients, zeros]))
