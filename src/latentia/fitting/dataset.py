"""A table as a fit sees it."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from latentia.data.batch import Batch, by_unit, cached
from latentia.data.partitioned.aligned import AlignedPartitions
from latentia.data.partitioned.row_sets import Rows, head, row_weight
from latentia.data.schema import Level, Schema
from latentia.data.tables import Table
from latentia.engine.executor import Executor
from latentia.engine.model import Cost
from latentia.engine.thread_pool import Pool
from latentia.families.profile import Profile, survey


@dataclass(frozen=True)
class Dataset:
    schema: Schema
    families: tuple[str, ...]  # of each column
    everything: Rows  # every row, in order
    counted: Rows  # the rows that carry weight
    weight: float
    classes: list[Level] | None = None
    backend: str | None = None
    source: Table | AlignedPartitions | None = None  # None for rows that were not read from a table
    roles: Mapping[str, str] = field(default_factory=dict)  # see `Notes`

    def scan(self, pool: Pool) -> Executor:
        """For passes that only read the cells."""
        return Executor(self.counted, pool, Cost(row=2.0 * len(self.schema.columns), batch=5e5))

    def profile(self, pool: Pool) -> Profile:
        return cached(self.counted, "profile", lambda _: survey(self.scan(pool), self.schema.names))

    @property
    def row_weight(self) -> float:
        return row_weight(self.counted)

    @property
    def n_rows(self) -> float:
        """The n of BIC."""
        return self.weight / self.row_weight

    def n_persons(self, pool: Pool) -> float:
        """The independent units: sequences or groups of rows, if there are any."""

        def count(rows: Batch) -> float:
            return float(by_unit(rows, rows.weights)[1].sum())

        if head(self.counted).heads is None:
            return self.n_rows
        return (
            cached(self.counted, "persons", lambda _: self.scan(pool).total(count))
            / self.row_weight
        )

    @property
    def has_labels(self) -> bool:
        return head(self.counted).labels is not None
