"""Which family models which columns, and what the first pass learnt about them."""

import warnings
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse

from latentia.data.batch import Batch, cached
from latentia.data.names import check_choice
from latentia.data.schema import Schema
from latentia.data.tables import Table
from latentia.data.types import Array
from latentia.engine.pool import Pool
from latentia.estimators.base import Dataset
from latentia.families.base import Block
from latentia.families.catalogue import FAMILIES
from latentia.families.emissions import Emissions
from latentia.families.profile import Profile
from latentia.families.redundancy import Redundancy, find_redundancy

Families = str | Mapping[str | int, str] | None


@dataclass(frozen=True)
class Layout:
    """All that a model needs of its training table, besides the parameters."""

    schema: Schema
    families: tuple[str, ...]  # of each column
    profile: Profile
    redundancies: dict[str, Redundancy]  # by family

    @classmethod
    def learn(
        cls, data: Dataset, families: tuple[str, ...], pool: Pool, *, reduce: bool
    ) -> "Layout":
        """`reduce` leaves redundant columns out of the families that need it."""

        def learn(_: Batch) -> Layout:
            check_support(data.schema, families, data.everything)
            profile, redundancies = data.profile(pool), {}
            for name, own in _blocks(families).items():
                redundancies[name] = Redundancy.none(len(own))
                if reduce and FAMILIES[name].is_correlated:
                    redundancies[name] = find_redundancy(data.scan(pool), own, profile.of(own))
            return cls(data.schema, families, profile, redundancies)

        return cached(data.counted, ("layout", families, reduce), learn)

    @property
    def blocks(self) -> dict[str, Array]:
        return _blocks(self.families)

    def emissions(
        self, code: str, reg_covar: float = 0.0, fixed: Collection[str] = ()
    ) -> Emissions:
        """`fixed` holds fitted attributes: the Gaussian block's two, or all the distributions."""
        parts, blocks = frozenset(name.removesuffix("_") for name in fixed), self.blocks
        families = []
        for name, own in blocks.items():
            columns, held = (
                tuple(self.schema.columns[a] for a in own),
                parts if name == "gaussian" else frozenset(),
            )
            block = Block(
                columns, self.profile.of(own), self.redundancies[name], code, reg_covar, held
            )
            families.append(FAMILIES[name](block))
        return Emissions(
            families, list(blocks.values()), blocks if "distributions" in parts else ()
        )

    def warn(self) -> None:
        names = np.array(self.schema.names, dtype=object)
        notes = [
            note
            for name, own in self.blocks.items()
            for note in self.redundancies[name].describe(names[own].tolist())
        ]
        if notes:
            more = f"; and {len(notes) - 10} more" if len(notes) > 10 else ""
            message = (
                f"columns with no news are left out of the likelihood: {'; '.join(notes[:10])}"
            )
            warnings.warn(message + more, stacklevel=5)


def _blocks(families: tuple[str, ...]) -> dict[str, Array]:
    names = np.array(families)
    return {name: np.flatnonzero(names == name) for name in FAMILIES if name in set(families)}


def chosen_families(families: Families, names: list[str]) -> dict[str, str]:
    """The user's choice of a family, by column name. Columns may be given by position."""
    if families is not None and not isinstance(families, str | Mapping):
        raise ValueError(f"families must be a name or a dict from column to name, not {families!r}")
    pairs = dict.fromkeys(names, families) if isinstance(families, str) else families or {}
    known, chosen = set(names), {}
    for column, family in pairs.items():
        by_position = isinstance(column, int | np.integer) and 0 <= column < len(names)
        name = names[int(column)] if by_position else column
        if name not in known:
            check_choice("column", name, names)
        check_choice("family", family, FAMILIES)
        chosen[str(name)] = family
    return chosen


def learn_schema(table: Table, families: Families, leave_out: set[str], weights: Array) -> Schema:
    chosen = chosen_families(families, table.names)
    if scipy.sparse.issparse(table.cells):
        check_sparse([chosen.get(name, "gaussian") for name in table.names])

    def is_category(position: int) -> bool:
        family = chosen.get(table.names[position])
        if family is None and table.is_temporal(position):
            name = table.names[position]
            raise ValueError(
                f'column "{name}" holds dates or times; leave it out, or turn it into numbers'
            )
        return family == "categorical" if family else not table.is_numeric(position)

    return Schema.learn(table, leave_out, is_category, None if weights.all() else weights > 0)


def families_of(schema: Schema, chosen: Mapping[str, str]) -> tuple[str, ...]:
    by_type = {True: "gaussian", False: "categorical"}
    return tuple(
        chosen.get(column.name, by_type[column.levels is None]) for column in schema.columns
    )


def check_sparse(families: Collection[str]) -> None:
    if not all(FAMILIES[name].takes_sparse for name in set(families)):
        raise TypeError('sparse input needs families="multinomial"; otherwise pass X.toarray()')


def check_support(schema: Schema, families: tuple[str, ...], rows: Batch) -> None:
    """Refuse the first cell that its family cannot emit, in a row that carries weight."""
    X: Any = rows.X
    sparse = scipy.sparse.issparse(X)
    if sparse:
        check_sparse(families)
    for name, own in _blocks(families).items():
        family = FAMILIES[name]
        if family.outside(np.zeros(0)) is not None:
            cells = X if sparse or len(own) == X.shape[1] else X[:, own]
            counted = (
                (rows.weights > 0).repeat(np.diff(X.indptr))
                if sparse
                else rows.weights[:, None] > 0
            )
            bad = np.asarray(family.outside(X.data if sparse else cells)) & counted
            schema.refuse(cells, bad, f"is not {family.support}, as the {name} family needs", own)
