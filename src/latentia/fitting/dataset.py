"""`Dataset`: a user's table after it has been read and encoded for fitting."""

import functools
from dataclasses import dataclass, field

import scipy

from latentia.data.batch import Batch, cached
from latentia.data.partitioned.row_sets import Rows, head, row_weight, weight_of
from latentia.data.row_arguments import SURVEY_WEIGHTS, Remembered
from latentia.data.schema import Level, Schema
from latentia.data.table_input import TableInput
from latentia.data.units import Units
from latentia.engine.executor import Executor
from latentia.engine.model import Cost
from latentia.engine.thread_pool import Pool
from latentia.families.profile import Profile, profile_columns
from latentia.fitting.criteria import SampleSize, sample_size


@dataclass(frozen=True)
class Dataset:
    """The encoded rows of a table, with its schema, its columns' families and its total weight."""

    schema: Schema
    families: tuple[str, ...]  # of each column
    all_rows: Rows  # every row, in order
    counted: Rows  # the rows that carry weight
    weight: float
    classes: list[Level] | None = None
    source: TableInput | None = None  # None for rows that were not read from a table
    arguments: Remembered = field(default_factory=dict)  # that the table came with
    inferred_amounts: tuple[int, ...] = ()  # the positions of amounts that the user did not declare

    def scan(self, pool: Pool) -> Executor:
        """An executor for cheap passes, which only read the cells."""
        first = head(self.counted).X
        cells = (
            first.size / max(1, first.shape[0])
            if scipy.sparse.issparse(first)
            else len(self.families)
        )
        return Executor(
            self.counted, pool, Cost(row=2.0 * cells, batch=5e5 + 20 * len(self.families))
        )

    def profile(self, pool: Pool) -> Profile:
        """The summary statistics of each column, computed in one pass and cached."""
        return cached(
            self.counted, "profile", lambda _: profile_columns(self.scan(pool), self.schema.names)
        )

    @functools.cached_property
    def log_jacobian(self) -> float:
        """What turns the log-likelihood of the encoded rows into that of the table, after an arcsinh."""
        if not self.schema.has_jacobian:
            return 0.0
        schema = self.schema
        with Pool(1) as pool:
            return float(self.scan(pool).total(lambda b: schema.log_jacobian(b.X) @ b.weights))

    @property
    def row_weight(self) -> float:
        """The weight that counts as one row."""
        return row_weight(self.counted)

    @property
    def units(self) -> Units:
        """The units of the first few rows, which show what kind of unit the table has."""
        return head(self.counted).units

    @functools.cached_property
    def size(self) -> SampleSize:
        """The sample size of the criteria."""
        with Pool(1) as pool:
            profile = self.profile(pool)
        return sample_size(
            self.counted, self.families, profile, is_sampled=SURVEY_WEIGHTS.name in self.arguments
        )

    @property
    def n_rows(self) -> float:
        """The number of rows that have a cell, where weights that are not whole have a mean of 1."""
        return self.size.n * self.size.unit / self.row_weight

    @property
    def n_counted(self) -> float:
        """The effective number of rows that the model sees, which has a series' absent steps too."""
        return weight_of(self.counted) / self.row_weight

    def n_units(self, pool: Pool) -> float:
        """The effective number of independent units, such as sequences or persons, or else of rows."""

        def count(rows: Batch) -> float:
            return float(rows.units.first(rows.weights).sum())

        if self.units.are_rows:
            return self.n_rows
        return (
            cached(self.counted, "persons", lambda _: self.scan(pool).total(count))
            / self.row_weight
        )

    @property
    def has_labels(self) -> bool:
        return head(self.counted).labels is not None
