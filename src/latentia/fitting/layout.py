"""`Layout` records which family models each column, and what the first pass learnt about them."""

import functools
import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from types import NoneType
from typing import Any, cast

import numpy as np
import scipy

from latentia.data.batch import Batch, cached
from latentia.data.checks import checked_array
from latentia.data.list_columns import list_column_of
from latentia.data.messages import CellError, quoted
from latentia.data.partitioned.row_sets import Rows, check_each_batch, head
from latentia.data.row_arguments import CENSORED
from latentia.data.schema import Schema
from latentia.data.types import Array
from latentia.engine.thread_pool import Pool
from latentia.families.amount import AmountEmissions
from latentia.families.attributes import Axis
from latentia.families.base import Block
from latentia.families.catalogue import FAMILIES, CustomFamilyName, family_of, is_family
from latentia.families.design import Design
from latentia.families.emissions import Emissions, FamilyColumns
from latentia.families.log_scale import LogScale
from latentia.families.nested_categories import find_nested_categories
from latentia.families.prior import NO_PRIOR, Prior
from latentia.families.profile import Profile
from latentia.families.redundancy import Redundancy, find_redundancy
from latentia.families.structures import NEED_ONE_UNIT
from latentia.fitting.column_families import AMOUNT, PREDICTOR, check_sparse
from latentia.fitting.dataset import Dataset

_MAX_LISTED = 10  # redundant columns that a warning describes


@dataclass(frozen=True)
class Layout:
    """All that a model needs of its table, besides its options and its parameters."""

    schema: Schema
    families: tuple[str, ...]  # of each column
    profile: Profile
    redundancies: Mapping[str, Redundancy] = field(default_factory=dict)  # by family
    design: Design | None = None  # of the predictors
    target: Profile | None = None  # of a regression's target and trials
    # Masks of the structural zeros that a start gave, by attribute.
    zeros: Mapping[str, Array] = field(default_factory=dict)
    prior: Prior = NO_PRIOR  # the prior that the model is fitted under
    covariates: Design | None = None  # for a regression's transitions, or its excess zeros
    constants: Mapping[str, Array] = field(default_factory=dict)  # named as the model chooses
    log_scale: LogScale | None = None  # of the block of amounts, if there is one
    inferred_amounts: tuple[int, ...] = ()  # the positions of those that the user did not declare

    @classmethod
    def neutral(cls, schema: Schema, families: tuple[str, ...]) -> "Layout":
        """A layout for a model with no table: no column is redundant, and every predictor is a number."""
        d = len(families)
        predictors = np.flatnonzero(np.array(families) == PREDICTOR)
        redundancies = {
            name: Redundancy.none(len(positions)) for name, positions in _blocks(families).items()
        }
        design = Design.plain(schema.columns, predictors) if predictors.size else None
        return cls(schema, families, Profile.implied(np.ones(d), np.ones(d)), redundancies, design)

    @classmethod
    def learn(cls, data: Dataset, pool: Pool, *, reduce: bool) -> "Layout":
        """Learn a table's layout. `reduce` leaves redundant columns out of the families that need it."""
        families = data.families

        def learn(_: Rows) -> Layout:
            check_support(data.schema, families, data.all_rows, data.inferred_amounts)
            log_scale = None
            profile = data.profile(pool)
            redundancies = {}
            constants = (
                _censoring(data, pool) if CENSORED.name in head(data.counted).per_row else {}
            )
            for name, positions in _blocks(families).items():
                redundancies[name] = Redundancy.none(len(positions))
                scan, of_block = data.scan(pool), profile.of(positions)
                if name == AMOUNT:
                    is_amount = np.array(families)[positions] == AMOUNT
                    names = [data.schema.names[a] for a in positions]
                    log_scale = LogScale.learn(
                        scan, positions, is_amount, of_block, names, data.row_weight
                    )
                elif reduce and family_of(name).is_correlated:
                    redundancies[name] = find_redundancy(scan, positions, of_block)
                elif reduce and name == "categorical":
                    sizes = [len(data.schema.columns[a].levels or ()) for a in positions]
                    redundancies[name] = find_nested_categories(scan, positions, sizes, of_block)
            design = None
            predictors = np.flatnonzero(np.array(families) == PREDICTOR)
            if len(predictors) == len(families):
                raise ValueError("every column is a covariate, so none is left to fit")
            if predictors.size:
                design = Design.learn(
                    data.scan(pool), data.schema.columns, predictors, profile.mean
                )
            return cls(
                data.schema,
                families,
                profile,
                redundancies,
                design,
                constants=constants,
                log_scale=log_scale,
                inferred_amounts=data.inferred_amounts,
            )

        return cached(data.counted, ("layout", families, reduce), learn)

    @functools.cached_property
    def blocks(self) -> dict[str, Array]:
        """The positions of each family's columns."""
        return _blocks(self.families)

    def modelled(self, family: str) -> Array:
        """The positions of the columns that a family's distribution has."""
        positions = self.blocks[family]
        return (
            positions[self.log_scale.modelled] if family == AMOUNT and self.log_scale else positions
        )

    def given_fields(self, family: str) -> dict[str, Any]:
        """The fields of a family's distribution that come from the table, and are not fitted."""
        columns = [self.schema.columns[a] for a in self.blocks[family]]
        if family == AMOUNT and self.log_scale:
            return self.log_scale.given_fields([column.name for column in columns])
        return {"levels": dict(columns)} if family == "categorical" else {}

    @property
    def designs(self) -> dict[Axis, Design]:
        designs = {Axis.TERM: self.design, Axis.COVARIATE: self.covariates}
        return {axis: design for axis, design in designs.items() if design}

    def without_spread_prior(self) -> "Layout":
        return replace(self, prior=self.prior._replace(spreads=0.0))

    def cell_capacity(self, n_rows: float) -> float:
        """The number of observed cells, which bounds the number of free parameters.

        A regression's target is not a column, so each row counts as at least one cell.
        """
        is_modelled = np.array(self.families) != PREDICTOR
        return n_rows * max(1.0, float((1 - self.profile.missing[is_modelled]).sum()))

    def pattern_capacity(self) -> float:
        """The degrees of freedom of the response patterns, which bound the number of free parameters.

        They are one less than the patterns that a row can show, for each setting of the predictors.
        """
        is_modelled = np.array(self.families) != PREDICTOR
        sizes = np.array(
            [len(levels) if levels else math.inf for _, levels in self.schema.columns], float
        )
        if "categorical" in self.redundancies:
            sizes[self.blocks["categorical"][self.redundancies["categorical"].dropped]] = 1
        patterns = math.inf if self.target else math.prod(sizes[is_modelled].tolist())
        settings = math.prod(sizes[~is_modelled].tolist())
        return settings * (patterns - 1) if patterns > 1 else 0.0

    def emissions(
        self,
        k: int,
        code: str,
        reg_covar: float = 0.0,
        fixed: Collection[str] = (),
        *,
        standardize: bool = False,
        extra: Sequence[FamilyColumns] = (),
    ) -> Emissions:
        """Build the emission families of k components, with the covariance structure `code`.

        `fixed` names fitted attributes: the Gaussian means or covariances, or all the distributions.
        `extra` are families that the model adds to those of the columns.
        """
        fixed_names = frozenset(name.removesuffix("_") for name in fixed)
        shares_scale = code in NEED_ONE_UNIT and not standardize
        blocks = {}
        for name, positions in self.blocks.items():
            columns = tuple(self.schema.columns[a] for a in positions)
            held = fixed_names if name == "gaussian" else frozenset()
            options = code, shares_scale, reg_covar, held, self.prior, k
            blocks[name] = Block(
                columns, self.profile.of(positions), self.redundancies[name], *options
            )
        held_families = list(blocks) if "distributions" in fixed_names else []
        amounts = blocks.pop(AMOUNT, None)
        parts = [(family_of(name)(block), self.blocks[name]) for name, block in blocks.items()]
        parts += extra
        if amounts and self.log_scale:
            place = self.blocks[AMOUNT], self.log_scale, len(self.families)
            return AmountEmissions(amounts, *place, parts, held_families)
        return Emissions([family for family, _ in parts], [at for _, at in parts], held_families)

    def check(self) -> None:
        """Raise unless the parts of a loaded layout agree."""
        schema = self.schema
        d = len(self.schema.columns)
        self.profile.check(d)
        if checked_array("the prior", self.prior, (len(NO_PRIOR),)).min() < 0:
            raise ValueError("the prior is negative")
        if schema.cofactors and checked_array("the cofactors", schema.cofactors, (d,)).min() < 0:
            raise ValueError("a cofactor is negative")
        are_positions = isinstance(self.inferred_amounts, tuple) and all(
            a in range(d) for a in self.inferred_amounts
        )
        if not are_positions or not isinstance(
            self.log_scale, LogScale if AMOUNT in self.families else NoneType
        ):
            raise ValueError("the amounts are not described")
        if len(self.families) != d or not all(
            name == PREDICTOR or is_family(name) for name in self.families
        ):
            raise ValueError("the layout is not of the schema's columns")
        for name, positions in self.blocks.items():
            self.redundancies.get(name, Redundancy.none(len(positions))).check(len(positions))
            if name == AMOUNT:
                cast(LogScale, self.log_scale).check(len(positions))
            if any(
                (schema.columns[a].levels is None) == (name == "categorical") for a in positions
            ):
                raise ValueError("only categorical columns have levels")
        for design in self.designs.values():
            design.matrix(np.zeros((1, d)))

    def warnings(self) -> Iterator[str]:
        names = np.array(self.schema.names, dtype=object)
        relations: dict[str, Redundancy | LogScale] = {
            **self.redundancies,
            **({AMOUNT: self.log_scale} if self.log_scale else {}),
        }
        notes = [
            note
            for name, positions in self.blocks.items()
            for note in relations[name].describe(names[positions].tolist())
        ]
        if notes:
            more = f"; and {len(notes) - _MAX_LISTED} more" if len(notes) > _MAX_LISTED else ""
            listed = "; ".join(notes[:_MAX_LISTED])
            yield f"columns that add no information are left out of the likelihood: {listed}{more}"
        if refunds := [names[a] for a in self.inferred_amounts if self.profile.low[a] < 0]:
            yield (
                f"a few cells are negative in {quoted(refunds)}, which the fit takes for amounts; "
                "they score as very rare, and do not count in choosing a row's group. If they are "
                "ordinary, declare the family as gaussian"
            )
        if collinear := {
            term: None for design in self.designs.values() for term in design.collinear
        }:
            terms = quoted(collinear)
            yield f"{terms}: constant, or collinear with earlier predictors, so the coefficient is 0"


def _blocks(families: tuple[str, ...]) -> dict[str, Array]:
    """The positions of each family's block. Gaussian columns join the block of any amounts."""
    joined = [AMOUNT if name == "gaussian" else name for name in families]
    return _columns_by_family(joined if AMOUNT in families else families)


def _columns_by_family(families: Sequence[str]) -> dict[str, Array]:
    """The positions of each family's columns. Custom families come last."""
    names = np.array(families)
    used = dict.fromkeys(families)
    order = [
        *(name for name in FAMILIES if name in used),
        *(name for name in used if isinstance(name, CustomFamilyName)),
    ]
    return {name: np.flatnonzero(names == name) for name in order}


def _censoring(data: Dataset, pool: Pool) -> dict[str, Array]:
    """The weight of each column's censored cells, as a constant of the layout.

    It is kept only if a Gaussian column has some, since that rules out some covariance structures.
    """

    def weights(batch: Batch) -> Array:
        is_seen = ~np.isnan(batch.X)
        is_censored = batch.per_row[CENSORED.name]
        return np.asarray(batch.weights @ np.array([is_seen & ~is_censored, is_seen & is_censored]))

    events, censored = data.scan(pool).total(weights)
    if not events.all():
        name = data.schema.names[events.argmin()]
        raise ValueError(
            f'every cell of "{name}" is censored, so nothing bounds it; true marks a censored cell'
        )
    return (
        {CENSORED.name: censored} if censored[np.array(data.families) == "gaussian"].any() else {}
    )


def check_support(
    schema: Schema, families: tuple[str, ...], rows: Rows, exempt: Collection[int] = ()
) -> None:
    """Raise for the first cell that its family cannot emit, in a row that carries weight.

    The columns at the positions `exempt` may hold any number.
    """
    if exempt:
        families = tuple("gaussian" if a in exempt else name for a, name in enumerate(families))
    takes_all = (
        name != PREDICTOR and family_of(name).outside(np.zeros(0)) is None for name in set(families)
    )
    is_sparse = isinstance(rows, Batch) and scipy.sparse.issparse(rows.X)
    if is_sparse or not all(takes_all):
        check_each_batch(rows, partial(_check_batch, schema, families))


def check_directions(schema: Schema, rows: Batch) -> None:
    """Raise for a row of zeros in a dense table, since it has no direction.

    In a sparse table such a row is ordinary: a document with none of the words.
    """
    if (
        isinstance(rows.X, np.ndarray)
        and (is_zero := ~rows.X.any(axis=1) & (rows.weights > 0)).any()
    ):
        problem = "every number in the row is zero, so it has no direction; leave the row out"
        raise CellError(list_column_of(schema.names[0]), int(is_zero.argmax()), problem)


def _check_batch(schema: Schema, families: tuple[str, ...], rows: Batch) -> None:
    X = rows.X
    sparse = scipy.sparse.issparse(X)
    if sparse:
        check_sparse(families)
    if PREDICTOR in families:
        positions = np.flatnonzero(np.array(families) == PREDICTOR)
        missing = np.isnan(X[:, positions]) & (rows.weights[:, None] > 0)
        problem = (
            "is missing (NaN) or a new level, and a predictor cannot be; "
            "fill it in, or leave the row out"
        )
        schema.refuse(X[:, positions], missing, problem, positions)
    for name, positions in _columns_by_family(families).items():
        family = family_of(name)
        if family.outside(np.zeros(0)) is not None:
            cells = X if sparse or len(positions) == X.shape[1] else X[:, positions]
            counted = (
                (rows.weights > 0).repeat(np.diff(X.indptr))
                if sparse
                else rows.weights[:, None] > 0
            )
            bad = np.asarray(family.outside(X.data if sparse else cells)) & counted
            schema.refuse(
                cells, bad, f"is not {family.support}, as the {name} family needs", positions
            )
