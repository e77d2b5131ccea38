"""The strength of each part of the prior. docs/best-fit.md gives the formulas."""

from typing import NamedTuple


class Prior(NamedTuple):
    """The strength of each part, as a multiple of its usual strength; 0 is maximum likelihood."""

    spreads: float = 0.0  # of covariances, and of a regression's or a factor model's noise
    counts: float = 0.0  # of a multinomial's probabilities
    items: float = 0.0  # of a categorical column's probabilities
    first_state: float = 0.0  # of a chain's starting probabilities
    transitions: float = 0.0
    row_weight: float = 1.0  # the weight that counts as one row
    n_rows: float = 0.0

    @property
    def strength(self) -> float:
        return max(self[: len(PARTS)])

    def only(self, *parts: str) -> "Prior":
        """Return this prior with every part but `parts` switched off."""
        return self._replace(**{part: 0.0 for part in PARTS if part not in parts})


NO_PRIOR = Prior()
PARTS = Prior._fields[:-2]
SHRINKAGE_ROWS_PER_DIMENSION = (
    2.0  # PULL * (d + 2) pseudo-rows shrink a covariance towards those of the other components
)
ROWS_NEEDED = 5  # for each dimension of a component, before maximum likelihood is to be trusted
TOO_FEW_ROWS = "a group has too few rows to estimate its variances"
TOO_ROUNDED = "in some group a column has almost only one value"
