"""A mixture of factor analysers, which also gives each row its factors."""

from typing import Any, cast

import numpy as np

from latentia.data.batch import Batch
from latentia.data.types import Array
from latentia.families.factors import Factors
from latentia.models.abilities import Transforms
from latentia.models.mixture import MixtureModel, Params

# The search's budgets for effort="auto", all larger than a Gaussian mixture's.
_MIN_STARTS, _MAX_STARTS = 4, 12  # bound the starts
_AGREEING = 3  # starts end once this many more reach the best optimum than miss it
_MIN_MOVES = 8  # moves go on until at least this many have failed in a row
_MAX_CYCLES = 2e9  # bounds the race; once these are spent, even the fewest starts give way


class FactorMixtureModel(MixtureModel, Transforms):
    def __init__(self, *args: Any, **options: Any) -> None:
        """Widen the search, since k-means cannot see components that differ only in their factors."""
        super().__init__(*args, **options)
        if self.k > 1:
            self.engine_hints = self.engine_hints.with_auto(
                min_starts=_MIN_STARTS,
                max_starts=_MAX_STARTS,
                agreeing=_AGREEING,
                most_moves=np.inf,
                min_moves=_MIN_MOVES,
                most_cycles=_MAX_CYCLES,
            )

    @property
    def family(self) -> Factors:
        return cast(Factors, self.emissions.families[0])

    def transform(self, params: Params, batch: Batch) -> Array:
        """Each row's factor scores in its likeliest component. Two components' scores do not compare."""
        scores = self.family.scores(params.components[0], self.emissions.prepare(batch)[0])
        return np.asarray(scores[self.assign(params, batch), :, np.arange(len(batch))])
