"""Which family models which columns, and what the first pass learnt about them."""

import functools
import math
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
import scipy

from latentia.data.batch import Batch, cached
from latentia.data.checks import checked_array
from latentia.data.list_columns import owner_of
from latentia.data.messages import CellError, quoted
from latentia.data.partitioned.row_sets import Rows, head, inspect
from latentia.data.row_arguments import CENSORED
from latentia.data.schema import Schema
from latentia.data.types import Array
from latentia.engine.thread_pool import Pool
from latentia.families.attributes import Axis
from latentia.families.base import Block
from latentia.families.catalogue import FAMILIES, CustomFamilyName, family_of, is_family
from latentia.families.design import Design
from latentia.families.emissions import Emissions
from latentia.families.prior import NO_PRIOR, Prior
from latentia.families.profile import Profile
from latentia.families.redundancy import Redundancy, find_redundancy
from latentia.families.structures import NEED_ONE_UNIT
from latentia.fitting.column_families import PREDICTOR, check_sparse
from latentia.fitting.dataset import Dataset


@dataclass(frozen=True)
class Layout:
    """All that a model needs of its table, besides its options and its parameters."""

    schema: Schema
    families: tuple[str, ...]  # of each column
    profile: Profile
    redundancies: Mapping[str, Redundancy] = field(default_factory=dict)  # by family
    design: Design | None = None  # of the predictors
    target: Profile | None = None  # of a regression's target and trials
    zeros: Mapping[str, Array] = field(default_factory=dict)  # that a start gave, by attribute
    prior: Prior = NO_PRIOR  # that the model is fitted under
    covariates: Design | None = None  # of a regression's transitions, or of its zeros
    constants: Mapping[str, Array] = field(default_factory=dict)  # of the model, by its own names

    @classmethod
    def neutral(cls, schema: Schema, families: tuple[str, ...]) -> "Layout":
        """For a model with no table: every column counts, and every predictor is a number."""
        d = len(families)
        predictors = np.flatnonzero(np.array(families) == PREDICTOR)
        redundancies = {name: Redundancy.none(len(own)) for name, own in _blocks(families).items()}
        design = Design.plain(schema.columns, predictors) if predictors.size else None
        return cls(schema, families, Profile.implied(np.ones(d), np.ones(d)), redundancies, design)

    @classmethod
    def learn(cls, data: Dataset, pool: Pool, *, reduce: bool) -> "Layout":
        """`reduce` leaves redundant columns out of the families that need it."""
        families = data.families

        def learn(_: Rows) -> Layout:
            check_support(data.schema, families, data.everything)
            profile = data.profile(pool)
            redundancies = {}
            constants = _censoring(data, pool) if CENSORED in head(data.counted).per_row else {}
            for name, own in _blocks(families).items():
                redundancies[name] = Redundancy.none(len(own))
                if reduce and family_of(name).is_correlated:
                    redundancies[name] = find_redundancy(data.scan(pool), own, profile.of(own))
            design = None
            predictors = np.flatnonzero(np.array(families) == PREDICTOR)
            if len(predictors) == len(families):
                raise ValueError("every column is a covariate, so none is left to fit")
            if predictors.size:
                design = Design.learn(
                    data.scan(pool), data.schema.columns, predictors, profile.mean
                )
            return cls(data.schema, families, profile, redundancies, design, constants=constants)

        return cached(data.counted, ("layout", families, reduce), learn)

    @functools.cached_property
    def blocks(self) -> dict[str, Array]:
        return _blocks(self.families)

    @property
    def designs(self) -> dict[Axis, Design]:
        own = {Axis.TERM: self.design, Axis.COVARIATE: self.covariates}
        return {axis: design for axis, design in own.items() if design}

    def without_spread_prior(self) -> "Layout":
        return replace(self, prior=self.prior._replace(spreads=0.0))

    def cell_capacity(self, n_rows: float) -> float:
        """A bound on the free parameters: the cells that are there. A regression's target is no column."""
        is_modelled = np.array(self.families) != PREDICTOR
        return n_rows * max(1.0, float((1 - self.profile.missing[is_modelled]).sum()))

    def pattern_capacity(self) -> float:
        """Another: the patterns that a row can show, for each setting of the predictors."""
        is_modelled = np.array(self.families) != PREDICTOR
        sizes = np.array([len(own) if own else math.inf for _, own in self.schema.columns], float)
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
    ) -> Emissions:
        """`fixed` holds fitted attributes: the Gaussian block's two, or all the distributions."""
        parts = frozenset(name.removesuffix("_") for name in fixed)
        blocks = self.blocks
        one_unit = code in NEED_ONE_UNIT and not standardize
        families = []
        for name, own in blocks.items():
            columns = tuple(self.schema.columns[a] for a in own)
            held = parts if name == "gaussian" else frozenset()
            options = code, one_unit, reg_covar, held, self.prior, k
            families.append(
                family_of(name)(
                    Block(columns, self.profile.of(own), self.redundancies[name], *options)
                )
            )
        held_families = blocks if "distributions" in parts else ()
        return Emissions(families, list(blocks.values()), held_families)

    def check(self) -> None:
        """Raise unless the parts of a loaded layout agree."""
        schema = self.schema
        d = len(self.schema.columns)
        self.profile.check(d)
        if checked_array("the prior", self.prior, (len(NO_PRIOR),)).min() < 0:
            raise ValueError("the prior is negative")
        if schema.cofactors and checked_array("the cofactors", schema.cofactors, (d,)).min() < 0:
            raise ValueError("a cofactor is negative")
        if len(self.families) != d or not all(
            name == PREDICTOR or is_family(name) for name in self.families
        ):
            raise ValueError("the layout is not of the schema's columns")
        for name, own in self.blocks.items():
            kept, dropped, intercepts, slopes = self.redundancies.get(
                name, Redundancy.none(len(own))
            )
            checked_array("the slopes", slopes, (len(intercepts), len(kept)))
            checked_array("the intercepts", intercepts, dropped.shape)
            positions = np.concatenate([kept, dropped])
            if positions.dtype.kind != "i" or np.sort(positions).tolist() != list(range(len(own))):
                raise ValueError("the redundant columns are not among the family's")
            if any((schema.columns[a].levels is None) == (name == "categorical") for a in own):
                raise ValueError("only categorical columns have levels")
        for design in self.designs.values():
            design.matrix(np.zeros((1, d)))

    def warnings(self) -> Iterator[str]:
        names = np.array(self.schema.names, dtype=object)
        notes = [
            note
            for name, own in self.blocks.items()
            for note in self.redundancies[name].describe(names[own].tolist())
        ]
        if notes:
            more = f"; and {len(notes) - 10} more" if len(notes) > 10 else ""
            yield f"columns with no news are left out of the likelihood: {'; '.join(notes[:10])}{more}"
        if collinear := {term: None for own in self.designs.values() for term in own.collinear}:
            terms = quoted(collinear)
            yield f"{terms}: constant, or collinear with earlier predictors, so the coefficient is 0"


def _blocks(families: tuple[str, ...]) -> dict[str, Array]:
    """Users' families come last."""
    names, used = np.array(families), dict.fromkeys(families)
    order = [
        *(name for name in FAMILIES if name in used),
        *(name for name in used if isinstance(name, CustomFamilyName)),
    ]
    return {name: np.flatnonzero(names == name) for name in order}


def _censoring(data: Dataset, pool: Pool) -> dict[str, Array]:
    """The weight of each column's censored cells, if any is Gaussian: those rule out some structures."""

    def weights(batch: Batch) -> Array:
        is_seen = ~np.isnan(batch.X)
        is_censored = batch.per_row[CENSORED]
        return np.asarray(batch.weights @ np.array([is_seen & ~is_censored, is_seen & is_censored]))

    events, censored = data.scan(pool).total(weights)
    if not events.all():
        name = data.schema.names[events.argmin()]
        raise ValueError(
            f'every cell of "{name}" is censored, so nothing bounds it; true marks a censored cell'
        )
    return {CENSORED: censored} if censored[np.array(data.families) == "gaussian"].any() else {}


def check_support(schema: Schema, families: tuple[str, ...], rows: Rows) -> None:
    """Refuse the first cell that its family cannot emit, in a row that carries weight."""
    takes_all = (
        name != PREDICTOR and family_of(name).outside(np.zeros(0)) is None for name in set(families)
    )
    is_sparse = isinstance(rows, Batch) and scipy.sparse.issparse(rows.X)
    if is_sparse or not all(takes_all):
        inspect(rows, partial(_check_batch, schema, families))


def check_directions(schema: Schema, rows: Batch) -> None:
    """In a sparse table an empty row is ordinary: a document with none of the words."""
    if (
        isinstance(rows.X, np.ndarray)
        and (is_zero := ~rows.X.any(axis=1) & (rows.weights > 0)).any()
    ):
        problem = "every number in the row is zero, so it has no direction; leave the row out"
        raise CellError(owner_of(schema.names[0]), int(is_zero.argmax()), problem)


def _check_batch(schema: Schema, families: tuple[str, ...], rows: Batch) -> None:
    X = rows.X
    sparse = scipy.sparse.issparse(X)
    if sparse:
        check_sparse(families)
    if PREDICTOR in families:
        own = np.flatnonzero(np.array(families) == PREDICTOR)
        missing = np.isnan(X[:, own]) & (rows.weights[:, None] > 0)
        problem = "is missing or new, and a predictor cannot be; fill it in, or leave the row out"
        schema.refuse(X[:, own], missing, problem, own)
    for name, own in _blocks(families).items():
        family = family_of(name)
        if family.outside(np.zeros(0)) is not None:
            cells = X if sparse or len(own) == X.shape[1] else X[:, own]
            counted = (
                (rows.weights > 0).repeat(np.diff(X.indptr))
                if sparse
                else rows.weights[:, None] > 0
            )
            bad = np.asarray(family.outside(X.data if sparse else cells)) & counted
            schema.refuse(cells, bad, f"is not {family.support}, as the {name} family needs", own)
