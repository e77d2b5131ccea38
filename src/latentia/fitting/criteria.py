"""Information criteria, for which lower is better, and the sample size that they count."""

import math
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from latentia.data.batch import Batch
from latentia.data.empty_rows import informative_weights
from latentia.data.partitioned.row_sets import Rows, row_weight
from latentia.data.types import Array
from latentia.families.profile import Profile
from latentia.fitting.column_families import PREDICTOR

CRITERIA = ("aic", "bic", "sabic", "caic", "icl")


class SampleSize(NamedTuple):
    """How much evidence some rows hold."""

    n: float  # the number of independent rows that they are worth
    unit: float = 1.0  # the weight that is worth one such row

    def of_units(self, n_units: float | None, row_weight: float) -> "SampleSize":
        """The size if so many units of `row_weight` are counted in place of the rows."""
        return self._replace(n=n_units * row_weight / self.unit) if n_units else self


def sample_size(
    rows: Rows, families: Sequence[str], profile: Profile, *, is_sampled: bool = False
) -> SampleSize:
    """Count the rows that have a cell to model, in a column that varies.

    Sampling weights (`is_sampled`) give Kish's effective size. Dividing the log-likelihood by its design
    effect gives the criteria of Lumley and Scott (2015), for weights that are unrelated to the cells.
    """
    varies = (profile.high - profile.low > 1e-14 * np.abs(profile.high)).tolist()
    add_up = partial(
        _weight_sums, [a for a, family in enumerate(families) if family != PREDICTOR and varies[a]]
    )
    sums = (
        add_up(rows)
        if isinstance(rows, Batch)
        else np.sum(rows.partitions.map(add_up).run(), axis=0)
    )
    count, total, squares = sums.tolist()
    if not count:
        return SampleSize(1.0)
    unit = squares / total if is_sampled else 1.0 if row_weight(rows) == 1 else total / count
    return SampleSize(total / unit, unit)


def _weight_sums(columns: list[int], batch: Batch) -> Array:
    weights = informative_weights(batch, columns)
    return np.array(
        [np.count_nonzero(weights), weights.sum(), np.einsum("i,i->", weights, weights)]
    )


def criteria(
    log_likelihood: float, n_parameters: int, size: SampleSize, classification_loss: float = 0.0
) -> dict[str, float]:
    """Compute each criterion in `CRITERIA`, by name.

    `classification_loss` is minus the weighted sum of each row's largest log posterior.
    """
    deviance = -2 * log_likelihood / size.unit
    penalties = {
        "aic": 2,
        "bic": math.log(size.n),
        "sabic": math.log((size.n + 2) / 24),
        "caic": math.log(size.n) + 1,
    }
    values = {name: deviance + penalty * n_parameters for name, penalty in penalties.items()}
    return values | {"icl": values["bic"] + 2 * classification_loss / size.unit}
