"""Decides which family each column gets, by the user's choice or by the column's type."""

import contextlib
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import cast

import numpy as np
import scipy

from latentia.data.answer_words import known_order
from latentia.data.encoder import CellColumns
from latentia.data.list_columns import list_column_of
from latentia.data.messages import check_choice, quoted
from latentia.data.schema import Column, Schema
from latentia.data.tables import Table
from latentia.data.types import Array
from latentia.families.amount import Amount
from latentia.families.catalogue import family_of, is_family, name_of
from latentia.families.custom_family import Family

Choice = str | type[Family]
Families = Choice | Mapping[str | int, Choice] | None

PREDICTOR = "predictor"  # in place of a family, for a column that is not modelled
AMOUNT = Amount.name
SKEWED = AMOUNT, "gamma", "weibull", "lognormal"  # families whose cells compare best as logarithms
INTERCEPT = "intercept"  # stands for the intercept among the columns that an option names
CATEGORY_PREDICTOR = "predictor with levels"  # a categorical predictor, even if it holds numbers
# A column with so few levels, or with so many rows a level, is never taken for an identifier.
_FEW_LEVELS, _FEW_ROWS = 12, 15


def is_identifier(n_values: int, n_rows: float) -> bool:
    """Whether a column has many values with few rows each, like patients' names in a table of visits."""
    return n_values > _FEW_LEVELS and n_rows / n_values < min(n_values / 2, _FEW_ROWS)


def refuse_identifiers(
    schema: Schema, families: Sequence[str], chosen: Collection[str], n_rows: float
) -> None:
    """Raise for a categorical column that looks like an identifier, unless it is among `chosen`.

    A model would overfit such a column, and store every value. The test is more lenient for a
    predictor, which needs only a few rows a level.
    """
    for (name, levels), family in zip(schema.columns, families, strict=True):
        n = len(levels or ())
        if family != PREDICTOR and name not in chosen and is_identifier(n, n_rows):
            remedy = f', or pass families={{"{name}": "categorical"}}'
        elif family == PREDICTOR and n > max(_FEW_LEVELS, n_rows / 2):
            remedy = ""
        else:
            continue
        raise ValueError(
            f'column "{name}" looks like an identifier: it has {n:,} values in {n_rows:,.0f} rows; '
            f"leave it out{remedy}"
        )


def chosen_families(families: Families, names: list[str]) -> dict[str, str]:
    """The user's choice of a family, by column name. Columns may be given by position."""
    if families is not None and not isinstance(families, str | type | Mapping):
        raise ValueError(
            f"families must be a name, a class, or a dict from column to either, not {families!r}"
        )
    pairs = (
        dict.fromkeys(names, families) if isinstance(families, str | type) else families or {}
    ).items()
    known = set(names)
    chosen = dict[str, str]()
    for column, family in pairs:
        by_position = isinstance(column, int | np.integer) and 0 <= column < len(names)
        name = names[int(column)] if by_position else str(column)
        parts = (
            [name] if name in known else [part for part in names if list_column_of(part) == name]
        )
        if not parts:
            check_choice("column", name, names)
        chosen |= dict.fromkeys(parts, name_of(family))
    if len({family_of(name) for name in chosen.values()}) > len({*chosen.values()}):
        raise ValueError("two of the families have one name; give each class a name of its own")
    return chosen


def column_list(columns: object) -> list[str | int]:
    """Turn None, one column or any collection of columns into a list."""
    if columns is None:
        return []
    return (
        list(columns)
        if isinstance(columns, Iterable) and not isinstance(columns, str)
        else [cast(str, columns)]
    )


def with_covariates(families: Families, covariates: object, names: list[str]) -> dict[str, str]:
    """The user's choice of a family by column name, with the covariates marked as predictors."""
    predictors = chosen_families(dict.fromkeys(column_list(covariates), "gaussian"), names)
    chosen = chosen_families(families, names)
    as_levels = chosen if isinstance(families, Mapping) else {}
    return chosen | {
        name: CATEGORY_PREDICTOR if as_levels.get(name) == "categorical" else PREDICTOR
        for name in predictors
    }


def learn_schema(
    table: Table,
    chosen: Mapping[str, str],
    leave_out: set[str],
    is_counted: Array | None,
    *,
    may_be_empty: bool = False,
) -> Schema:
    """Learn a table's schema. A column's chosen family, or else its type, says if it is categorical."""
    for name in leave_out:
        if chosen.get(name) in (PREDICTOR, CATEGORY_PREDICTOR):
            raise ValueError(f'column "{name}" is a covariate, and cannot have another use')
    if scipy.sparse.issparse(table.cells):
        check_sparse([chosen.get(name, "gaussian") for name in table.names])

    def is_category(position: int) -> bool:
        name = table.names[position]
        if (family := chosen.get(name, PREDICTOR)) != PREDICTOR:
            return family in ("categorical", CATEGORY_PREDICTOR)
        if table.is_temporal(position):
            raise ValueError(
                f'column "{name}" holds dates or times; leave it out, or turn it into numbers'
            )
        return not table.is_numeric(position)

    return Schema.learn(table, leave_out, is_category, is_counted, may_be_empty=may_be_empty)


def families_of(
    schema: Schema, chosen: Mapping[str, str], otherwise: str | None = None
) -> tuple[str, ...]:
    """Each column's family: the chosen one, or else `otherwise`, or else the default for its type."""
    families = [
        chosen.get(c.name, otherwise or ("gaussian" if c.levels is None else "categorical"))
        for c in schema.columns
    ]
    return tuple(PREDICTOR if family == CATEGORY_PREDICTOR else family for family in families)


def with_cofactor(
    schema: Schema, families: Sequence[str], cofactor: float | None, *, is_density: bool
) -> Schema:
    """The schema with the arcsinh cofactor set for the continuous measurements, and for no others."""
    if not cofactor:
        return schema
    are_measured = (
        name != AMOUNT and is_family(name) and family_of(name).is_correlated for name in families
    )
    cofactors = tuple(float(cofactor) if is_measured else 0.0 for is_measured in are_measured)
    return replace(schema, cofactors=cofactors, has_jacobian=is_density)


def check_sparse(families: Collection[str]) -> None:
    if not all(is_family(name) and family_of(name).takes_sparse for name in set(families)):
        raise TypeError('sparse input needs families="multinomial"; otherwise pass X.toarray()')


def censorable_columns(schema: Schema, families: Sequence[str]) -> CellColumns:
    """The columns that can be censored. A mask that names none is for the one column of times."""
    refusals = {
        a: f'column "{column.name}" is {family}, and that family cannot take censored cells'
        for a, (column, family) in enumerate(zip(schema.columns, families, strict=True))
        if not (is_family(family) and family_of(family).takes_censored)
    }
    censorable = [a for a in range(len(families)) if a not in refusals]
    times = [a for a in censorable if families[a] != "gaussian"] or censorable
    return CellColumns(refusals, times[0] if len(times) == 1 else None)


def in_known_order(schema: Schema) -> Schema:
    """The schema with its levels of text running from low to high. Raise if their order is not known."""

    def ordered(column: Column) -> Column:
        name, levels = column
        if (
            name in schema.ordered
            or len(levels or ()) < 2
            or not any(isinstance(level, str) for level in levels or ())
        ):
            return column
        texts = [str(level) for level in levels or ()]
        with contextlib.suppress(ValueError):
            return Column(name, tuple(sorted(texts, key=lambda text: float(text.rstrip("+")))))
        if order := known_order(texts):
            return Column(name, tuple(order))
        raise ValueError(
            f'the answers to "{name}", {quoted(texts)}, are text in no known order; write them as '
            "numbers, or as an ordered category"
        )

    return replace(schema, columns=tuple(map(ordered, schema.columns)))
