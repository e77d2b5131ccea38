"""One normal trait behind binary or ordered items, by EM over a quadrature (Bock and Aitkin, 1981).

An item with L levels has L - 1 steps, and the log odds of an answer above a step are its intercept
plus the item's slope times the trait (Samejima, 1969).
"""

from typing import NamedTuple

import numpy as np
import scipy

from latentia import kernels
from latentia.data.batch import Batch, cached, with_cells
from latentia.data.types import Array
from latentia.engine.model import Cost, Effort, Hints
from latentia.engine.trees import part_way
from latentia.families.design import newton_direction
from latentia.families.information import Ties
from latentia.families.prior import Prior
from latentia.models.components import drawn
from latentia.models.subspace import principal_axes

_REACH = 6.0  # of the nodes, on each side
_USUAL_SLOPE = 3.0  # the deviation of the prior on slopes
_STEEP, _UPRIGHT = (
    5.0,
    25.0,
)  # slopes that need that prior, and that part the persons without any error
_LONGEST = 2.0  # Newton step
STEEP = "an item's slope would grow without bound"


class Params(NamedTuple):
    slopes: Array  # (d,)
    intercepts: Array  # of all the items' steps, end to end; they fall within an item


class ItemModel:
    """The statistics are the (levels, nodes) expected answers, with the items' levels end to end."""

    def __init__(
        self, sizes: Array, prior: Prior, *, equal_slopes: bool, is_held: tuple[bool, bool]
    ) -> None:
        self.sizes = sizes
        self.d = len(sizes)
        self.equal_slopes = equal_slopes
        self.is_held = is_held
        self.owners = np.arange(self.d).repeat(sizes - 1)  # of the steps
        self.below = np.arange(len(self.owners)) + self.owners  # the level under each step
        self.lowest = sizes.cumsum() - sizes
        self._places = self.below - self.lowest[self.owners]
        self._inner = np.flatnonzero(self._places)  # the steps that follow another of their item
        # A person's trait is known to about 1 / sqrt(items), and the sum is exact while nodes are that close.
        spacing = min(0.25, 1.3 / np.sqrt(np.minimum(sizes, 3).sum() / 2))
        self.nodes = np.linspace(-_REACH, _REACH, 2 * int(_REACH / spacing) + 1)
        self._log_weights = scipy.special.log_softmax(self.nodes**2 / -2)
        self.n_parameters = (1 if equal_slopes else self.d) * (not is_held[0]) + len(
            self.owners
        ) * (not is_held[1])
        self.prior = prior.only() if is_held[0] else prior.only("spreads")
        self._pull = self.prior.spreads * prior.row_weight / _USUAL_SLOPE**2
        self.given: dict[str, Array] = {}  # the parts of a start that the user gave
        one = Effort(min_starts=1, max_starts=1)
        cost = Cost(len(self.nodes) * (8 + len(self.owners) / 4), 5e5)
        self.engine_hints = Hints(cost, one._replace(min_starts=3, max_starts=3), one)

    def _features(self, batch: Batch) -> tuple[Array, Array]:
        """(features, n): whether the answer is just above each step; whether it is missing, for the
        items that have such; and ones. And those items."""

        def features(batch: Batch) -> tuple[Array, Array]:
            gaps = np.flatnonzero((lacks := np.isnan(batch.X.T)).any(axis=1))
            above = batch.X.T[self.owners] == self._places[:, None] + 1
            return np.vstack([above, lacks[gaps], np.ones(len(batch))]), gaps

        return cached(batch, ("items", self.sizes.tobytes()), features)

    def _odds(self, params: Params, traits: Array) -> Array:
        return np.asarray(np.outer(params.slopes[self.owners], traits) + params.intercepts[:, None])

    def _gaps(self, intercepts: Array) -> Array:
        return np.asarray(intercepts[self._inner - 1] - intercepts[self._inner])

    def log_chances(self, params: Params, traits: Array) -> Array:
        """(levels, traits). A difference of two logistics is a product, which keeps its digits."""
        above = scipy.special.log_expit(odds := self._odds(params, traits))
        logs = np.zeros((self.sizes.sum(), len(traits)))
        logs[self.below + 1] += above
        logs[self.below] += above - odds
        logs[self.below[self._inner]] += np.log(-np.expm1(-self._gaps(params.intercepts)))[:, None]
        return logs

    def _posterior(self, params: Params, batch: Batch, weights: Array) -> tuple[Array, Array]:
        features, gaps = self._features(batch)
        logs = self.log_chances(params, self.nodes)
        first = logs[self.lowest]
        lines = np.vstack(
            [
                logs[self.below + 1] - first[self.owners],
                -first[gaps],
                first.sum(axis=0) + self._log_weights,
            ]
        )
        joint = lines.T @ features
        return joint, kernels.posterior.normalize(joint, weights)

    def e_step(self, params: Params, batch: Batch) -> tuple[Array, float]:
        q, scores = self._posterior(params, batch, batch.weights)
        features, gaps = self._features(batch)
        sums = features @ q.T
        n_steps = len(self.owners)
        counts = np.empty((self.sizes.sum(), len(self.nodes)))
        counts[self.below + 1] = sums[:n_steps]
        counts[self.lowest] = sums[-1] - np.add.reduceat(
            sums[:n_steps], self.lowest - np.arange(self.d)
        )
        counts[self.lowest[gaps]] -= sums[n_steps:-1]
        return counts, float(scores @ batch.weights)

    def m_step(self, params: Params, stats: Array) -> Params:
        """Two Newton steps. The bound is concave."""
        return self._newton(self._newton(params, stats), stats)

    def _newton(self, params: Params, counts: Array) -> Params:
        chances = scipy.special.expit(self._odds(params, self.nodes))
        size = self.sizes.max()
        own = self.owners
        near = counts[self.below] + counts[self.below + 1]
        at = self._places + 1
        inner = self._inner
        errors = counts[self.below + 1] - near * chances
        curved = near * chances * (1 - chances)
        gradient = np.zeros((self.d, size))
        matrices = np.zeros((self.d, size, size))
        matrices[:, range(size), range(size)] = np.arange(size) >= self.sizes[:, None]
        gradient[:, 0] = np.bincount(own, errors @ self.nodes) - self._pull * params.slopes
        matrices[:, 0, 0] = np.bincount(own, curved @ self.nodes**2) + self._pull
        gradient[own, at], matrices[own, at, at] = errors.sum(axis=1), curved.sum(axis=1)
        matrices[own, 0, at] = matrices[own, at, 0] = curved @ self.nodes
        gaps = self._gaps(params.intercepts)
        between = counts[self.below[inner]].sum(axis=1)
        push = between / np.expm1(gaps)
        stiff = push / -np.expm1(-gaps)
        i = own[inner]
        b = at[inner]
        for a, sign in ((b - 1, 1), (b, -1)):
            gradient[i, a] += sign * push
            matrices[i, a, a] += stiff
        matrices[i, b, b - 1] = matrices[i, b - 1, b] = -stiff
        is_free = np.array([not self.is_held[0], *[not self.is_held[1]] * (size - 1)])
        matrices = matrices * np.outer(is_free, is_free) + np.diag(~is_free)
        gradient = gradient * is_free
        if self.equal_slopes:
            step = Ties(np.eye(1, size)).newton(matrices, gradient, _LONGEST)
        else:
            step = newton_direction(matrices, gradient, _LONGEST)
        step /= max(
            1.0, (-2 * self._gaps(step[own, at]) / gaps).max(initial=0.0)
        )  # no gap may close
        return Params(params.slopes + step[:, 0], params.intercepts + step[own, at])

    def shorten(self, params: Params, proposal: Params, fraction: float) -> Params:
        return Params(*part_way(params, proposal, fraction))

    def bound(self, params: Params, about: Params, stats: Array) -> float:
        return float(
            np.vdot(
                stats, self.log_chances(params, self.nodes) - self.log_chances(about, self.nodes)
            )
        )

    def log_prior(self, params: Params) -> float:
        return self._pull * float(params.slopes @ params.slopes) / -2

    def why_prior_is_needed(self, params: Params, stats: Array, scale: float) -> str:
        return STEEP if np.abs(params.slopes).max() > _STEEP else ""

    def adopt_parameters(self, params: Params) -> Params:
        return params

    def is_degenerate(self, params: Params, stats: Array) -> bool:
        return not self.is_held[0] and bool(np.abs(params.slopes).max() > _UPRIGHT)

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
        new = np.full(self.d, slopes.mean()) if self.equal_slopes else slopes, intercepts
        return Params(
            *(
                old if is_held else own
                for old, own, is_held in zip(like, new, self.is_held, strict=True)
            )
        )

    def checked(self, params: Params) -> Params:
        if (self._gaps(params.intercepts) <= 0).any():
            raise ValueError("intercepts_ must fall from each step of an item to the next")
        if self.equal_slopes and np.ptp(params.slopes) > 1e-9:
            raise ValueError("with equal_slopes, slopes_ must all be the same")
        return params

    def varied_start(self, sample: Batch, rng: np.random.Generator, index: int) -> Params:
        """Slopes from the first principal component, and intercepts from the shares of the answers."""
        cells = np.ma.masked_invalid(sample.X)
        cells = ((cells - cells.mean(axis=0)) / cells.std(axis=0)).filled(0.0)
        size, axes = principal_axes(
            cells * np.sqrt(sample.weights / sample.weights.sum())[:, None], 1, rng
        )
        loadings = np.clip(
            axes[:, 0] * np.sqrt(max(size[0] - 1, 0.1) * self.d / max(1, self.d - 1)), -0.85, 0.85
        )
        slopes = (
            2
            * loadings
            / np.sqrt(1 - loadings**2)
            * (rng.lognormal(0, 0.5, self.d) if index else 1)
        )
        slopes = np.full(self.d, np.abs(slopes).mean()) if self.equal_slopes else slopes
        is_above = sample.X[:, self.owners] > self._places
        seen = sample.weights @ ~np.isnan(sample.X)[:, self.owners]
        unit = sample.weights.mean()
        left = 1 - (self._places + 1) / self.sizes[self.owners]
        odds = scipy.special.logit((sample.weights @ is_above + unit * left) / (seen + unit))
        return self.checked(
            Params(slopes, odds * np.sqrt(1 + slopes[self.owners] ** 2 / 3))._replace(**self.given)
        )

    def initialize(self, sample: Batch, rng: np.random.Generator) -> Params:
        return self.varied_start(sample, rng, 0)

    def row_scores(self, params: Params, batch: Batch) -> Array:
        return self._posterior(params, batch, np.ones(len(batch)))[1]

    def item_posterior(self, params: Params, batch: Batch) -> Array:
        return self._posterior(params, batch, np.ones(len(batch)))[0]

    def _by_item(self, params: Params, traits: Array) -> list[Array]:
        return np.split(np.exp(self.log_chances(params, traits)), self.lowest[1:])

    def item_chances(self, params: Params) -> dict[int, Array]:
        return {a: own.T for a, own in enumerate(self._by_item(params, self.nodes))}

    def item_curves(self, params: Params, traits: Array) -> Array:
        return np.array(
            [np.linspace(0, 1, len(own)) @ own for own in self._by_item(params, traits)]
        )

    def transform(self, params: Params, batch: Batch) -> Array:
        """(n, 2): each person's expected trait, and its deviation."""
        means, squares = np.array([self.nodes, self.nodes**2]) @ self.item_posterior(params, batch)
        return np.column_stack([means, np.sqrt(np.maximum(squares - means**2, 0))])

    def impute(self, params: Params, batch: Batch) -> Array:
        q = self.item_posterior(params, batch)
        return np.column_stack(
            [(own @ q).argmax(axis=0) for own in self._by_item(params, self.nodes)]
        ).astype(float)

    def _answers(self, params: Params, traits: Array, rng: np.random.Generator) -> Array:
        noise = rng.logistic(size=(self.d, len(traits)))[self.owners]
        return np.add.reduceat(
            1.0 * (self._odds(params, traits) > noise), self.lowest - np.arange(self.d)
        ).T

    def draw_missing(self, params: Params, batch: Batch, rng: np.random.Generator) -> Array:
        return self._answers(
            params, self.nodes[drawn(self.item_posterior(params, batch), rng)], rng
        )

    def draw_components(self, params: Params, like: Batch, rng: np.random.Generator) -> Array:
        return rng.standard_normal(len(like))

    def emit(self, params: Params, like: Batch, z: Array, rng: np.random.Generator) -> Batch:
        return with_cells(like, np.where(np.isnan(like.X), np.nan, self._answers(params, z, rng)))
