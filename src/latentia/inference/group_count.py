"""The criterion "groups": the number of distinct groups, and not of components that mend a density.

BIC picks the best candidate of each size. Among those, the lowest cost wins:

    cost = the share of BIC's whole gain that is still missing + 0.04 a group + 4 times the doubt

Doubt is the mean of minus the logarithm of a row's largest posterior. Two exceptions come first. If
no two of the components that BIC prefers overlap, they are the groups. If the winner's groups run
into each other, and only follow the shapes of the columns, the table is one group.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy

from latentia.data.batch import Batch, make_batch
from latentia.data.empty_rows import case_weights
from latentia.data.row_arguments import CENSORED
from latentia.data.schema import Schema
from latentia.data.types import Array
from latentia.data.units import Units
from latentia.definitions.mixture import MixtureDefinition
from latentia.engine.thread_pool import Pool
from latentia.fitting.column_families import AMOUNT, PREDICTOR
from latentia.fitting.dataset import Dataset
from latentia.fitting.fit import Fit
from latentia.fitting.solving import fit_dataset
from latentia.inference.candidates import Candidate
from latentia.inference.merging import MIN_OVERLAP, pairwise_overlaps
from latentia.models.abilities import HasPosterior, require

GROUPS = "groups"
FIGURES = GROUPS, "gain", "doubt", "overlap"  # that this criterion adds to a selection's table
# The covariance structures to try, each with the rows that it needs for each column. Others add
# nothing to the agreement with known classes, and double the time.
_STRUCTURES = {"EEI": 0, "VVI": 0, "EEE": 2, "VEE": 2, "VVE": 4, "VEV": 4, "VVV": 4}
_COST_OF_A_GROUP, _COST_OF_DOUBT = 0.04, 4.0
# The overlaps of two equal Gaussians that are about 4.5 and 3.5 standard deviations apart.
WELL_APART, RUN_TOGETHER = 0.05, 0.15
_ROWS_PER_PARAMETER = (
    3  # with fewer, any components seem apart on the rows that they were fitted to
)
_SAMPLE_ROWS = 2048
_CLOSE = 0.05  # a size whose cost is within this of the lowest deserves the full search
_CONTINUOUS = ("gaussian", "student", AMOUNT)


class GroupCount:
    """Ranks the candidates of a selection by this criterion, and adds its figures to theirs."""

    def __init__(self, pool: Pool) -> None:
        self.pool = pool
        self._one_group: Fit | None = None

    def contenders(self, ranked: Sequence[Candidate]) -> list[Candidate]:
        """The candidates on which the choice depends. `ranked` are all of them, in order of BIC."""
        if not (eligible := self._measure(ranked)):
            return list(ranked[:1])
        lowest = min(c.figures[GROUPS] for c in eligible)
        close = [c for c in eligible if c.figures[GROUPS] <= lowest + _CLOSE]
        close += [eligible[-1]] * (eligible[-1].k < max(c.k for c in ranked))
        # A group too many may only make up for a poor optimum of the size before.
        return [
            *close,
            *(
                c
                for c in ranked
                for one in close
                if (c.kind, c.k) == (one.kind, one.k - 1) and c.k > 1
            ),
        ]

    def ranked(self, ranked: Sequence[Candidate]) -> list[Candidate]:
        """The candidates with the choice first, and then the best of each size by its cost."""
        if not (eligible := self._measure(ranked)):
            return list(ranked)
        chosen, finest = min(eligible, key=lambda c: c.figures[GROUPS]), eligible[-1]
        is_at_edge = finest.k == max(c.k for c in ranked)
        has_rows = finest.data.n_rows >= _ROWS_PER_PARAMETER * finest.model.n_parameters
        if has_rows and not is_at_edge and self._overlaps(finest).max() < MIN_OVERLAP:
            chosen = finest
        overlaps = self._overlaps(chosen)
        smallest = min(_best_of_each_size(ranked), key=lambda c: c.k)
        n_bodies = scipy.sparse.csgraph.connected_components(overlaps >= MIN_OVERLAP)[0]
        is_one_body = n_bodies == 1 and overlaps.max() >= RUN_TOGETHER
        if smallest.k == 1 and is_one_body and self._is_only_shape(chosen.data):
            chosen = smallest
        return sorted(
            ranked,
            key=lambda c: (
                c is not chosen,
                np.nan_to_num(c.figures.get(GROUPS, np.nan), nan=np.inf),
            ),
        )

    def _measure(self, ranked: Sequence[Candidate]) -> list[Candidate]:
        """Give each candidate its figures. Return those that may be chosen by cost, smallest first."""
        for candidate in ranked:
            candidate.figures |= dict.fromkeys(FIGURES, math.nan)
        if not (leaders := _best_of_each_size(ranked)):
            return []
        base = leaders[0].figures if leaders[0].k == 1 else self._base_figures(leaders[0])
        name = "aic" if is_wide(ranked) else "bic"
        finest = min(leaders, key=lambda c: c.figures[name])
        whole_gain = base[name] - finest.figures[name]
        eligible = [c for c in leaders if 1 < c.k <= finest.k and whole_gain > 0]
        for c in leaders:
            c.figures["doubt"] = (c.figures["icl"] - c.figures["bic"]) / 2 / c.data.size.n
            c.figures["gain"] = (
                (base[name] - c.figures[name]) / whole_gain if eligible else math.nan
            )
        for c in eligible:
            price = _COST_OF_A_GROUP * c.k + _COST_OF_DOUBT * c.figures["doubt"]
            c.figures[GROUPS] = 1 - c.figures["gain"] + price
        return eligible

    def _base_figures(self, smallest: Candidate) -> dict[str, float]:
        """The criteria of one group, for a grid that lacks that size."""
        if self._one_group is None:
            options = {smallest.definition.size_option: 1, "verbose": 0}
            self._one_group = fit_dataset(smallest.definition.with_options(options), smallest.data)
        return self._one_group.criteria

    def _sample(self, data: Dataset) -> Batch:
        return data.scan(self.pool).sample(_SAMPLE_ROWS)

    def _overlaps(self, candidate: Candidate) -> Array:
        """The overlap of each pair of a candidate's components. The largest joins its figures."""
        sample = self._sample(candidate.data)
        posterior = require(candidate.model, HasPosterior).posterior(
            candidate.result.params, sample
        )[0]
        overlaps = pairwise_overlaps(posterior[: candidate.k], case_weights(sample))
        candidate.figures["overlap"] = float(overlaps.max())
        return overlaps

    def _is_only_shape(self, data: Dataset) -> bool:
        """Whether one group is enough, once each continuous column may have any shape.

        The columns become normal scores. Rows may still be extreme in several at once, so the groups
        are Student's t, and two must beat one by their centres alone.
        """
        sample = self._sample(data)
        if not set(_CONTINUOUS) & set(data.families) or CENSORED.name in sample.per_row:
            return False
        kept = [a for a, family in enumerate(data.families) if family != PREDICTOR]
        families = tuple(
            "student" if f in _CONTINUOUS else f for f in data.families if f != PREDICTOR
        )
        cells = sample.X[:, kept].astype(np.float64, order="C")
        rng = np.random.default_rng(0)
        for a in np.flatnonzero(np.array(families) == "student"):
            cells[:, a] = _normal_scores(cells[:, a], sample.weights, rng)
        rows = make_batch(cells, Units(len(cells)), {"weights": sample.weights})
        schema = Schema(tuple(data.schema.columns[a] for a in kept), named=True)
        scores = Dataset(
            schema, families, rows, rows, float(rows.weights.sum()), arguments=data.arguments
        )
        options: dict[str, Any] = {
            "covariance_type": "tied",
            "random_state": 0,
            "verbose": 0,
            "n_jobs": 1,
        }
        one, two = (
            fit_dataset(MixtureDefinition(n_components=k, **options), scores) for k in (1, 2)
        )
        return one.criteria["bic"] <= two.criteria["bic"]


def structures_for(n_columns: int, n_rows: float) -> list[str]:
    """The covariance structures of the default grid, for so many correlated columns."""
    return [code for code, rows in _STRUCTURES.items() if n_rows >= rows * n_columns]


def _best_of_each_size(ranked: Sequence[Candidate]) -> list[Candidate]:
    """The first sound candidate of each size, smallest first."""
    best = {c.k: c for c in reversed(ranked) if not any(c.rank("bic")[:2])}
    return [best[k] for k in sorted(best)]


def is_wide(candidates: Sequence[Candidate]) -> bool:
    """Whether even the simplest group has more parameters than the table has rows, as for word counts.

    Most of them then rest on a few rows, and BIC's price for each is far too high.
    """
    return all(c.model.n_parameters / c.k > c.data.n_rows for c in candidates if not c.error)


def _normal_scores(values: Array, weights: Array, rng: np.random.Generator) -> Array:
    """The normal quantile at each value's weighted rank. Ties are broken at random, and NaN stays."""
    order = np.lexsort([rng.random(len(values)), values])[: np.count_nonzero(~np.isnan(values))]
    scores = np.full(len(values), np.nan)
    ordered = weights[order]
    scores[order] = scipy.special.ndtri((ordered.cumsum() - ordered / 2) / ordered.sum())
    return scores
