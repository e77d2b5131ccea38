"""A mixture of factor analysers, which also gives each row its factors."""

from typing import Any, cast

import numpy as np

from latentia.data.batch import Batch
from latentia.data.types import Array
from latentia.families.factors import Factors
from latentia.models.mixture import MixtureModel, Params


class FactorMixtureModel(MixtureModel):
    def __init__(self, *args: Any, **options: Any) -> None:
        """Widen the search, since k-means cannot see components that differ only in their factors."""
        super().__init__(*args, **options)
        if self.k > 1:
            self.engine_hints = self.engine_hints.with_usual(
                min_starts=4,
                max_starts=12,
                agreeing=3,
                most_moves=np.inf,
                min_moves=8,
                most_cycles=2e9,
            )

    @property
    def family(self) -> Factors:
        return cast(Factors, self.emissions.families[0])

    def transform(self, params: Params, batch: Batch) -> Array:
        """Each row's factor scores in its likeliest component. Two components' scores do not compare."""
        scores = self.family.scores(params.components[0], self.emissions.prepare(batch)[0])
        return np.asarray(scores[self.assign(params, batch), :, np.arange(len(batch))])
