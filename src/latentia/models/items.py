"""One normal trait behind binary or ordered items, by EM over a quadrature (Bock and Aitkin, 1981).

An item with L levels has L - 1 steps, one between each two levels. The log odds of an answer above
a step are the step's intercept plus the item's slope times the trait (Samejima, 1969).
"""

from typing import NamedTuple

import numpy as np
import scipy

from latentia import kernels
from latentia.data.batch import Batch, cached, with_cells
from latentia.data.types import Array
from latentia.engine.abilities import (
    HasHints,
    HasPrior,
    HasScore,
    MayDegenerate,
    MayNeedPrior,
    Shortens,
    VariesStarts,
)
from latentia.engine.model import Cost, Effort, Hints
from latentia.engine.trees import interpolate
from latentia.families.design import newton_direction
from latentia.families.information import SharedCoefficients
from latentia.families.prior import Prior
from latentia.models.abilities import (
    DrawsMissing,
    HasBound,
    HasItemCurves,
    HasItems,
    HasPriorParts,
    Imputes,
    Reflects,
    Simulates,
    Transforms,
)
from latentia.models.components import draw_categorical
from latentia.models.subspace import principal_axes

_NODE_RANGE = 6.0  # the quadrature's nodes span this many standard deviations on each side
_PRIOR_SLOPE_SD = 3.0  # the standard deviation of the normal prior on slopes
_STEEP_SLOPE = 5.0  # a steeper slope needs that prior
_DEGENERATE_SLOPE = 25.0  # a steeper slope separates the persons without any error
_MAX_NEWTON_STEP = 2.0  # caps the change in any parameter in one Newton step
_THOROUGH_EFFORT = Effort(min_starts=3, max_starts=3)  # adds two starts with perturbed slopes
_AUTO_EFFORT = Effort(min_starts=1, max_starts=1)  # only the start from the principal component
_MAX_START_LOADING = 0.85  # keeps a start's slopes moderate; a loading of 1 is an infinite slope
STEEP = "an item's slope would grow without bound"


class Params(NamedTuple):
    slopes: Array  # (d,)
    intercepts: Array  # one for each step, item after item; they decrease within an item


class ItemModel(
    HasPrior,
    Shortens,
    MayDegenerate,
    HasHints,
    MayNeedPrior,
    VariesStarts,
    HasPriorParts,
    Transforms,
    Imputes,
    DrawsMissing,
    HasItems,
    HasItemCurves,
    Simulates,
    HasBound,
    HasScore,
    Reflects,
):
    """The graded response model. `is_held` says whether the slopes, and the intercepts, are fixed.

    The statistics are the (levels, nodes) expected counts of answers, item after item.
    """

    has_score = True

    def __init__(
        self, sizes: Array, prior: Prior, *, equal_slopes: bool, is_held: tuple[bool, bool]
    ) -> None:
        self.sizes = sizes
        self.d = len(sizes)
        self.equal_slopes = equal_slopes
        self.is_held = is_held
        self.step_items = np.arange(self.d).repeat(sizes - 1)  # the item of each step
        self.level_below = (
            np.arange(len(self.step_items)) + self.step_items
        )  # the level under each step
        self.first_levels = sizes.cumsum() - sizes
        self._places = self.level_below - self.first_levels[self.step_items]
        self._inner = np.flatnonzero(self._places)  # the steps that follow another of their item
        # A person's trait is known to about 1 / sqrt(items), and the sum is exact while nodes are that close.
        spacing = min(0.25, 1.3 / np.sqrt(np.minimum(sizes, 3).sum() / 2))
        self.nodes = np.linspace(-_NODE_RANGE, _NODE_RANGE, 2 * int(_NODE_RANGE / spacing) + 1)
        self._log_weights = scipy.special.log_softmax(self.nodes**2 / -2)
        n_slopes = 1 if equal_slopes else self.d
        n_intercepts = len(self.step_items)
        self.n_parameters = (0 if is_held[0] else n_slopes) + (0 if is_held[1] else n_intercepts)
        self.prior = prior.only() if is_held[0] else prior.only("spreads")
        self._prior_precision = self.prior.spreads * prior.row_weight / _PRIOR_SLOPE_SD**2
        self.given: dict[str, Array] = {}  # the starting values that the user gave
        cost = Cost(len(self.nodes) * (8 + len(self.step_items) / 4), 5e5)
        self.engine_hints = Hints(cost, _THOROUGH_EFFORT, _AUTO_EFFORT)

    def _features(self, batch: Batch) -> tuple[Array, Array]:
        """The (features, n) indicators of the answers, and the items that have missing answers.

        The features are: whether the answer is just above each step; whether it is missing, for
        each of those items; and a constant 1.
        """

        def features(batch: Batch) -> tuple[Array, Array]:
            missing = np.isnan(batch.X.T)
            incomplete = np.flatnonzero(missing.any(axis=1))
            above = batch.X.T[self.step_items] == self._places[:, None] + 1
            return np.vstack([above, missing[incomplete], np.ones(len(batch))]), incomplete

        return cached(batch, ("items", self.sizes.tobytes()), features)

    def _log_odds(self, params: Params, traits: Array) -> Array:
        return np.asarray(
            np.outer(params.slopes[self.step_items], traits) + params.intercepts[:, None]
        )

    def _gaps(self, intercepts: Array) -> Array:
        """The fall in the intercept from each step to the next step of the same item."""
        return np.asarray(intercepts[self._inner - 1] - intercepts[self._inner])

    def log_probabilities(self, params: Params, traits: Array) -> Array:
        """The (levels, traits) log probabilities of the answers.

        A difference of two logistics is computed as a product, which keeps its digits.
        """
        log_odds = self._log_odds(params, traits)
        above = scipy.special.log_expit(log_odds)
        logs = np.zeros((self.sizes.sum(), len(traits)))
        logs[self.level_below + 1] += above
        logs[self.level_below] += above - log_odds
        logs[self.level_below[self._inner]] += np.log(-np.expm1(-self._gaps(params.intercepts)))[
            :, None
        ]
        return logs

    def _posterior(self, params: Params, batch: Batch, weights: Array) -> tuple[Array, Array]:
        """The (nodes, n) weighted posterior of the trait, and each row's log-likelihood."""
        features, incomplete = self._features(batch)
        logs = self.log_probabilities(params, self.nodes)
        first = logs[self.first_levels]
        coefficients = np.vstack(
            [
                logs[self.level_below + 1] - first[self.step_items],
                -first[incomplete],
                first.sum(axis=0) + self._log_weights,
            ]
        )
        joint = coefficients.T @ features
        return joint, kernels.posterior.normalize(joint, weights)

    def e_step(self, params: Params, batch: Batch) -> tuple[Array, float]:
        q, scores = self._posterior(params, batch, batch.weights)
        features, incomplete = self._features(batch)
        sums = features @ q.T
        n_steps = len(self.step_items)
        counts = np.empty((self.sizes.sum(), len(self.nodes)))
        counts[self.level_below + 1] = sums[:n_steps]
        counts[self.first_levels] = sums[-1] - np.add.reduceat(
            sums[:n_steps], self.first_levels - np.arange(self.d)
        )
        counts[self.first_levels[incomplete]] -= sums[n_steps:-1]
        return counts, float(scores @ batch.weights)

    def m_step(self, params: Params, stats: Array) -> Params:
        """Take two Newton steps on the bound, which is concave."""
        return self._newton(self._newton(params, stats), stats)

    def _derivatives(self, params: Params, counts: Array) -> tuple[Array, Array]:
        """The gradient and minus the Hessian of the bound plus the prior, for each item."""
        probabilities = scipy.special.expit(self._log_odds(params, self.nodes))
        size = self.sizes.max()
        items = self.step_items
        trials = counts[self.level_below] + counts[self.level_below + 1]
        places = self._places + 1
        inner = self._inner
        residuals = counts[self.level_below + 1] - trials * probabilities
        variances = trials * probabilities * (1 - probabilities)
        gradient = np.zeros((self.d, size))
        information = np.zeros((self.d, size, size))
        information[:, range(size), range(size)] = np.arange(size) >= self.sizes[:, None]
        gradient[:, 0] = (
            np.bincount(items, residuals @ self.nodes) - self._prior_precision * params.slopes
        )
        information[:, 0, 0] = np.bincount(items, variances @ self.nodes**2) + self._prior_precision
        gradient[items, places] = residuals.sum(axis=1)
        information[items, places, places] = variances.sum(axis=1)
        information[items, 0, places] = information[items, places, 0] = variances @ self.nodes
        gaps = self._gaps(params.intercepts)
        between = counts[self.level_below[inner]].sum(axis=1)
        gap_gradient = between / np.expm1(gaps)
        gap_curvature = gap_gradient / -np.expm1(-gaps)
        i = items[inner]
        b = places[inner]
        for a, sign in ((b - 1, 1), (b, -1)):
            gradient[i, a] += sign * gap_gradient
            information[i, a, a] += gap_curvature
        information[i, b, b - 1] = information[i, b - 1, b] = -gap_curvature
        return gradient, information

    def score(self, params: Params, stats: Array) -> Array:
        gradient = self._derivatives(params, stats)[0]
        # A step's coordinate moves its own intercept and all the later ones of its item.
        of_steps = gradient[:, :0:-1].cumsum(axis=1)[self.step_items, -1 - self._places]
        of_steps[self._inner] *= -self._gaps(params.intercepts)
        return np.append(gradient[:, 0], of_steps)

    def _newton(self, params: Params, counts: Array) -> Params:
        """Take one Newton step in each item's slope and intercepts."""
        gradient, information = self._derivatives(params, counts)
        size = self.sizes.max()
        items, places = self.step_items, self._places + 1
        gaps = self._gaps(params.intercepts)
        is_free = np.array([not self.is_held[0], *[not self.is_held[1]] * (size - 1)])
        information = information * np.outer(is_free, is_free) + np.diag(~is_free)
        gradient = gradient * is_free
        if self.equal_slopes:
            step = SharedCoefficients(np.eye(1, size)).newton(
                information, gradient, _MAX_NEWTON_STEP
            )
        else:
            step = newton_direction(information, gradient, _MAX_NEWTON_STEP)
        # Shorten the step so that no gap between two intercepts closes.
        step /= max(1.0, (-2 * self._gaps(step[items, places]) / gaps).max(initial=0.0))
        return Params(params.slopes + step[:, 0], params.intercepts + step[items, places])

    def shorten(self, params: Params, proposal: Params, fraction: float) -> Params:
        return Params(*interpolate(params, proposal, fraction))

    def bound(self, params: Params, about: Params, stats: Array) -> float:
        return float(
            np.vdot(
                stats,
                self.log_probabilities(params, self.nodes)
                - self.log_probabilities(about, self.nodes),
            )
        )

    def log_prior(self, params: Params) -> float:
        return self._prior_precision * float(params.slopes @ params.slopes) / -2

    def why_prior_is_needed(self, params: Params, stats: Array, scale: float) -> str:
        return STEEP if np.abs(params.slopes).max() > _STEEP_SLOPE else ""

    def adopt_parameters(self, params: Params) -> Params:
        return params

    def is_degenerate(self, params: Params, stats: Array) -> bool:
        return not self.is_held[0] and bool(np.abs(params.slopes).max() > _DEGENERATE_SLOPE)

    def to_coordinates(self, params: Params) -> Array:
        intercepts = params.intercepts.copy()
        intercepts[self._inner] = np.log(self._gaps(params.intercepts))
        return np.concatenate([params.slopes, intercepts])

    def from_coordinates(self, vector: Array, like: Params) -> Params:
        slopes = vector[: self.d]
        intercepts = vector[self.d :].copy()
        for place in range(1, self.sizes.max() - 1):
            steps = np.flatnonzero(self._places == place)
            intercepts[steps] = intercepts[steps - 1] - np.exp(np.clip(intercepts[steps], -25, 5))
        if self.equal_slopes:
            slopes = np.full(self.d, slopes.mean())
        return Params(
            like.slopes if self.is_held[0] else slopes,
            like.intercepts if self.is_held[1] else intercepts,
        )

    def reflected(self, params: Params, j: int) -> Params:
        return params if self.is_held[0] else params._replace(slopes=-params.slopes)

    def checked(self, params: Params) -> Params:
        if (self._gaps(params.intercepts) <= 0).any():
            raise ValueError("intercepts_ must fall from each step of an item to the next")
        if self.equal_slopes and np.ptp(params.slopes) > 1e-9:
            raise ValueError("with equal_slopes, slopes_ must all be the same")
        return params

    def varied_start(self, sample: Batch, rng: np.random.Generator, index: int) -> Params:
        """A start with slopes from the first principal component, and intercepts from answers' shares."""
        cells = np.ma.masked_invalid(sample.X)
        cells = ((cells - cells.mean(axis=0)) / cells.std(axis=0)).filled(0.0)
        variances, axes = principal_axes(
            cells * np.sqrt(sample.weights / sample.weights.sum())[:, None], 1, rng
        )
        loadings = np.clip(
            axes[:, 0] * np.sqrt(max(variances[0] - 1, 0.1) * self.d / max(1, self.d - 1)),
            -_MAX_START_LOADING,
            _MAX_START_LOADING,
        )
        slopes = (
            2
            * loadings
            / np.sqrt(1 - loadings**2)
            * (rng.lognormal(0, 0.5, self.d) if index else 1)
        )
        slopes = np.full(self.d, np.abs(slopes).mean()) if self.equal_slopes else slopes
        is_above = sample.X[:, self.step_items] > self._places
        answered = sample.weights @ ~np.isnan(sample.X)[:, self.step_items]
        mean_weight = sample.weights.mean()
        even_share_above = 1 - (self._places + 1) / self.sizes[self.step_items]
        log_odds = scipy.special.logit(
            (sample.weights @ is_above + mean_weight * even_share_above) / (answered + mean_weight)
        )
        return self.checked(
            Params(slopes, log_odds * np.sqrt(1 + slopes[self.step_items] ** 2 / 3))._replace(
                **self.given
            )
        )

    def initialize(self, sample: Batch, rng: np.random.Generator) -> Params:
        return self.varied_start(sample, rng, 0)

    def row_scores(self, params: Params, batch: Batch) -> Array:
        return self._posterior(params, batch, np.ones(len(batch)))[1]

    def item_posterior(self, params: Params, batch: Batch) -> Array:
        return self._posterior(params, batch, np.ones(len(batch)))[0]

    def _by_item(self, params: Params, traits: Array) -> list[Array]:
        """The (levels, traits) probabilities of the answers, in one array for each item."""
        return np.split(np.exp(self.log_probabilities(params, traits)), self.first_levels[1:])

    def item_chances(self, params: Params) -> dict[int, Array]:
        return {a: levels.T for a, levels in enumerate(self._by_item(params, self.nodes))}

    def item_curves(self, params: Params, traits: Array) -> Array:
        return np.array(
            [np.linspace(0, 1, len(levels)) @ levels for levels in self._by_item(params, traits)]
        )

    def transform(self, params: Params, batch: Batch) -> Array:
        """The (n, 2) posterior mean and standard deviation of each person's trait."""
        means, squares = np.array([self.nodes, self.nodes**2]) @ self.item_posterior(params, batch)
        return np.column_stack([means, np.sqrt(np.maximum(squares - means**2, 0))])

    def impute(self, params: Params, batch: Batch) -> Array:
        q = self.item_posterior(params, batch)
        return np.column_stack(
            [(levels @ q).argmax(axis=0) for levels in self._by_item(params, self.nodes)]
        ).astype(float)

    def _draw_answers(self, params: Params, traits: Array, rng: np.random.Generator) -> Array:
        noise = rng.logistic(size=(self.d, len(traits)))[self.step_items]
        return np.add.reduceat(
            1.0 * (self._log_odds(params, traits) > noise), self.first_levels - np.arange(self.d)
        ).T

    def draw_missing(self, params: Params, batch: Batch, rng: np.random.Generator) -> Array:
        return self._draw_answers(
            params, self.nodes[draw_categorical(self.item_posterior(params, batch), rng)], rng
        )

    def draw_components(self, params: Params, like: Batch, rng: np.random.Generator) -> Array:
        return rng.standard_normal(len(like))

    def emit(self, params: Params, like: Batch, z: Array, rng: np.random.Generator) -> Batch:
        return with_cells(
            like, np.where(np.isnan(like.X), np.nan, self._draw_answers(params, z, rng))
        )
