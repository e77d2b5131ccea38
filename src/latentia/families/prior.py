"""How strong each part of the prior is. docs/search.md gives the formulas."""

from typing import NamedTuple


class Prior(NamedTuple):
    """Multiples of each part's usual strength; 0 is maximum likelihood."""

    spreads: float = 0.0  # of covariances, and of a regression's or a factor model's noise
    counts: float = 0.0  # of a multinomial's probabilities
    items: float = 0.0  # of a category's
    first_state: float = 0.0  # of a chain's starting probabilities
    transitions: float = 0.0
    row_weight: float = 1.0  # the weight that counts as one row
    n_rows: float = 0.0

    @property
    def strength(self) -> float:
        return max(self[: len(PARTS)])

    def only(self, *parts: str) -> "Prior":
        return self._replace(**{part: 0.0 for part in PARTS if part not in parts})


NO_PRIOR = Prior()
PARTS = Prior._fields[:-2]
PULL = 2.0  # rows for each of d + 2, by which a covariance is drawn towards the others
ROWS_NEEDED = 5  # for each dimension of a component, before maximum likelihood is to be trusted
TOO_FEW_ROWS = "a group has too few rows for a spread of its own"
TOO_ROUNDED = "a group is no wider than the rounding of the values"
