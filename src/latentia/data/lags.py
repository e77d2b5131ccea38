"""Earlier values of a series' target, as further predictors."""

from collections.abc import Sequence

import numpy as np

from latentia.data.arranging import arranged
from latentia.data.batch import Batch, with_cells
from latentia.data.row_arguments import TARGET


def lag_names(lags: Sequence[int]) -> list[str]:
    return [f"lag {lag}" for lag in lags]


def with_lags(lags: Sequence[int], batch: Batch) -> Batch:
    """The rows with a column for each lag, which is NaN where that step has no target."""
    steps, places = arranged(batch)
    rows = np.arange(len(steps))
    earlier = rows[:, None] - np.array(lags)
    is_inside = earlier >= steps.units.repeat(steps.units.firsts)[:, None]
    targets = np.where(is_inside, steps.per_row[TARGET.name][np.maximum(earlier, 0)], np.nan)
    return with_cells(batch, np.hstack([batch.X, targets[places]]))
