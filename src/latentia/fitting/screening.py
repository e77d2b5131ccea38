"""Judges from a column's values and name whether it is worth fitting, and with which family."""

import re
from collections.abc import Collection, Sequence
from enum import Enum, auto
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from latentia.data import sampling
from latentia.data.files.cells import MAX_EXACT_INTEGER, Cells, Options, is_number, is_text
from latentia.data.files.conversion import ConvertedColumn
from latentia.data.files.interpreter import Interpreter
from latentia.data.files.typed_formats import normalize_type
from latentia.data.list_columns import is_vector
from latentia.data.partitioned import row_sets
from latentia.data.partitioned.row_sets import Rows
from latentia.data.schema import Schema
from latentia.data.tables import Table
from latentia.data.types import Array, Arrow, UserTable
from latentia.families import skew
from latentia.fitting.column_families import AMOUNT, is_identifier

_FEW_VALUES = 12  # distinct whole numbers: up to a 0-10 scale, or the months
_MAX_LEVELS = 100  # levels of a category that a fit can still use
_HEAD_VALUES = 5000  # values that are enough to rule out a constant, a counter or a category
_MIN_COUNTER_ROWS = 6  # a shorter column is never called a counter
# The share of a counter's steps that go up: in general, and where all the others are restarts.
_COUNTER_SHARE, _RESTARTING_COUNTER_SHARE = 0.9, 0.55
_FEW_FRACTIONS = 3  # distinct values of a category whose numbers are not all whole
_MIN_ROWS_PER_LEVEL = 3  # on average, for numbers to be read as a category
_FREE_TEXT_WORDS = 4  # the least mean number of words in free text
_REMARK_SHARE = 0.25  # the least share of a column of remarks' distinct values that occur once
_MAX_SCALE_LABELS = 7  # more distinct long labels than this are taken for remarks, not a scale
_ID_NAME = re.compile(
    r"(?:^|_)(?:id|uuid|guid|zipcode|postcode|ssn|isbn|sku|(?:user|customer|patient)id)(?:$|_)"
    r"|(?:^|_)(?:key|zip|phone|postal|account|serial)(?:_(?:code|number|no))?$"
)
_ROW_NAME = re.compile(r"(?:^|_)(?:number|num|no|nr|index|row|seq)$")
_STEP_NAME = re.compile(
    r"(?:^|_)(?:t|time|step|visit|wave|trial|round|period|day|week|occasion)(?:$|_)"
)
_AMOUNT_NAME = re.compile(r"(?:^|_)(?:x|t|time|dose|age|day|week|month|year|level|size)s?(?:$|_)")
_DATE_NAME = re.compile(r"(?:^|_)(?:date|datetime|timestamp|dob|created|updated)(?:$|_)|_at$")
# Dates as a spreadsheet's days (1927 to 2064), as YYYYMMDD, and as Unix seconds and milliseconds.
_DATE_RANGES = ((1e4, 6e4), (19e6, 21e6), (3e8, 4e9), (3e11, 4e12))
_INDEX_NAME = re.compile(r"|unnamed: ?\d+|__index_level_\d+__", re.I)
_BACKGROUND = {
    *(
        "sex",
        "gender",
        "male",
        "female",
        "age",
        "age group",
        "education",
        "educ",
        "education level",
    ),
    *("race", "ethnicity", "marital status", "income", "occupation", "religion", "language"),
    *("country", "region", "school", "site", "cohort", "wave", "year", "group", "condition"),
}


class ColumnRole(Enum):
    """The role that a column would have in the model."""

    COLUMN = auto()  # a modelled column of independent rows
    STEP = auto()  # a modelled column of a series
    PREDICTOR = auto()


class Screening(NamedTuple):
    """The outcome of `screen`.

    Attributes:
        families: The columns that are worth fitting, each with its family.
        ignored: The others, each with the reason.
    """

    families: dict[str, str]
    ignored: dict[str, str]


def screen(table: UserTable) -> Screening:
    """Judge a table's columns as `latentia fit` does: which to fit, and as what.

    Identifiers, counters, dates, constants and free text are left out. Numbers that take only a
    few values are categories, and those that are skewed or heaped at zero are amounts.

    Args:
        table: A data frame or an array, in memory.

    Returns:
        `families`, by column, which `Mixture` and `HMM` take; and `ignored`, with the reasons.

    Examples:
        >>> birds = lt.read("examples/penguins.csv")
        >>> birds = birds.append_column("row", [list(range(len(birds)))])
        >>> chosen = lt.screen(birds)
        >>> chosen.families["year"], chosen.ignored
        ('categorical', {'row': 'a counter'})
        >>> model = lt.Mixture(3, families=chosen.families).fit(birds.select(list(chosen.families)))
    """
    source = Table(table, text=True)
    screening = Screening({}, {})
    columns = [normalize_type(source.column(a)) for a in range(len(source.names))]
    columns = [column.cast(pa.string()) if is_text(column) else column for column in columns]
    meanings = Interpreter(Options())(Cells(source.names, columns)).columns.values()
    for a, (name, meaning) in enumerate(zip(source.names, meanings, strict=True)):
        if reason := reason_to_ignore(name if source.named else None, meaning, is_first=a == 0):
            screening.ignored[name] = reason
        else:
            screening.families[name] = (
                "categorical" if source.declared_levels(name) else _family_in_a_mixture(meaning)
            )
    return screening


def _family_in_a_mixture(meaning: ConvertedColumn) -> str:
    family = usual_family(meaning)
    if (
        family != "gaussian"
        or not is_number(meaning.values)
        or (values := _numbers(meaning.values)).min() < 0
    ):
        return family
    values = values[sampling.choose(len(values), skew.SAMPLE_ROWS, np.random.default_rng(0))]
    return AMOUNT if skew.is_amount(values, np.ones(len(values))) else family


def usual_family(meaning: ConvertedColumn) -> str:
    """The default family of a column. Numbers with a typo stay numbers, so that the typo is reported."""
    return "gaussian" if meaning.error else family_for(meaning.values)


def _numbers(column: Arrow) -> Array:
    values = column.drop_null().cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
    return np.asarray(values[~np.isnan(values)] if pa.types.is_floating(column.type) else values)


def _few_distinct(values: Array, most: int) -> int:
    """The number of distinct values, or 0 if there are more than `most`."""
    if len(np.unique(values[:_HEAD_VALUES])) > most:
        return 0
    distinct = len(pc.unique(pa.array(values)))
    return distinct if distinct <= most else 0


def is_dated(name: str, meaning: ConvertedColumn) -> bool:
    """Whether a column holds dates or times, including numbers whose name and range say so."""
    if meaning.is_date or not (is_number(meaning.values) and _DATE_NAME.search(_snake_case(name))):
        return meaning.is_date
    values = _numbers(meaning.values)
    return bool(values.size) and any(
        a <= values.min() and values.max() <= b for a, b in _DATE_RANGES
    )


def reason_to_ignore(
    heading: str | None,
    meaning: ConvertedColumn,
    *,
    is_first: bool,
    use: ColumnRole = ColumnRole.COLUMN,
) -> str | None:
    """Why a column should be left out, or None to keep it. `heading` is None if the file has no header."""
    column = meaning.values
    if column.null_count == len(column):
        return "empty"
    if is_dated(heading or "", meaning):
        return "a date or a time"
    if is_vector(column.type):
        return None
    if pa.types.is_nested(column.type) or pa.types.is_binary(column.type):
        return "not single values"
    title = (heading or "").strip()
    unnamed = heading is not None and _INDEX_NAME.fullmatch(title) and (is_first or title)
    if unnamed and pc.count_distinct(column).as_py() == len(column):
        return "an unnamed index"
    name = _snake_case(title)
    if is_number(column):
        values = _numbers(column)
        if (
            pa.types.is_integer(column.type)
            and np.abs(values).max() > MAX_EXACT_INTEGER
            and values.min() < values.max()
        ):
            return "an identifier"
        return _judge_numbers(values, name, use, is_first)
    named_id = bool(_ID_NAME.search(name))
    if meaning.error and not named_id:
        return None  # the typo is worth an error
    reason = _judge_text(column, named_id)
    if reason and meaning.why_text and not named_id:
        return f"numbers mixed with text ({meaning.why_text})"
    return reason


def has_identifier_name(heading: str) -> bool:
    return bool(_ID_NAME.search(_snake_case(heading)))


def refuse_numbered_identifiers(
    schema: Schema, families: Sequence[str], chosen: Collection[str], rows: Rows
) -> None:
    """Raise for a column of many whole numbers under a name such as customer_id, unless it is `chosen`."""
    for a, (name, family) in enumerate(zip(schema.names, families, strict=True)):
        if family == "gaussian" and name not in chosen and has_identifier_name(name):
            values = row_sets.sample(rows, _HEAD_VALUES).X[:, a]
            values = values[~np.isnan(values)]
            if _is_whole(values) and len(np.unique(values)) > _FEW_VALUES:
                raise ValueError(
                    f'column "{name}" looks like an identifier, by its name and its whole numbers; '
                    f'leave it out, or pass families={{"{name}": "gaussian"}}'
                )


def _snake_case(heading: str) -> str:
    return "_".join(re.findall(r"[^\W_]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", heading))).lower()


def _judge_numbers(values: Array, name: str, use: ColumnRole, is_first: bool) -> str | None:
    """Why a column of numbers should be left out, or None to keep it."""
    if not values.size:
        return "empty"
    low, high = values.min(), values.max()
    if low == high:
        return "a constant"
    if not _is_whole(values):
        return None
    is_label = bool(_ID_NAME.search(name) or _ROW_NAME.search(name))
    is_counter = len(values) >= _MIN_COUNTER_ROWS and (
        _counts_up(values, name) or _counts_up(-values, "")
    )
    has_repeats = 2 * (high - low + 1) <= len(values)
    if (
        use is ColumnRole.PREDICTOR
        and not is_label
        and (has_repeats or not is_first or _AMOUNT_NAME.search(name))
    ):
        return None  # a dose, an age or a year may well go up by one
    is_design = has_repeats and high - low < _FEW_VALUES and use is ColumnRole.COLUMN
    if is_counter and (is_label or not is_design or _STEP_NAME.search(name)):
        return "a counter"
    if _ID_NAME.search(name) and not _few_distinct(values, _FEW_VALUES):
        return "an identifier"
    # Measurements that lie this close together would repeat.
    dense = len(values) > 2 * _FEW_VALUES and high - low < 2 * len(values)
    return "an identifier" if dense and len(np.unique(values)) == len(values) else None


def _counts_up(values: Array, name: str) -> bool:
    """Whether the values go up by one, apart from restarts, or just go up under a name like "row no"."""
    steps = np.diff(values)
    counting = steps > 0 if _ROW_NAME.search(name) and steps.all() else steps == 1
    restarts = (steps <= 0) & (values[1:] == values.min())
    share = counting.mean()
    is_restarting = (counting | restarts).all() and share > _RESTARTING_COUNTER_SHARE
    return bool(share >= _COUNTER_SHARE or is_restarting)


def _is_whole(values: Array) -> bool:
    return all((part == np.rint(part)).all() for part in (values[:_HEAD_VALUES], values)) and bool(
        np.isfinite(values).all()
    )


def _judge_text(column: Arrow, named_id: bool) -> str | None:
    """Why a column that is not numeric should be left out, or None to keep it."""
    counts = pc.value_counts(column.drop_null())
    distinct = len(counts)
    frequencies = counts.field("counts").to_numpy()
    if distinct == 1:
        return "a constant"
    if not is_text(column):
        return None
    mean_words = np.mean(
        [len(value.split()) for value in counts.field("values")[:_MAX_LEVELS].to_pylist()]
    )
    mostly_distinct = distinct > max(4, frequencies.sum() / 2)
    # Long labels of a scale are few, and most rows have one. Remarks are many, or mostly absent.
    are_remarks = (frequencies == 1).mean() >= _REMARK_SHARE and (
        distinct > _MAX_SCALE_LABELS or column.null_count > frequencies.sum()
    )
    if mean_words >= _FREE_TEXT_WORDS and (
        mostly_distinct or distinct > _MAX_LEVELS or are_remarks
    ):
        return "free text"
    if (
        mostly_distinct
        or is_identifier(distinct, frequencies.sum())
        or (named_id and distinct > _FEW_VALUES)
    ):
        return f"an identifier ({distinct:,} distinct values)"
    return f"too many categories ({distinct:,})" if distinct > _MAX_LEVELS else None


def family_for(column: Arrow) -> str:
    """The family for a column. Numbers with only a few values are categories: a Gaussian would collapse."""
    if not is_number(column):
        return "gaussian" if is_vector(column.type) else "categorical"
    values = _numbers(column)
    distinct = _few_distinct(values, _FEW_VALUES if _is_whole(values) else _FEW_FRACTIONS)
    return "categorical" if 1 < distinct <= len(values) / _MIN_ROWS_PER_LEVEL else "gaussian"


def has_background_name(name: str) -> bool:
    """Whether a column is named for a fact about the person, which no test or scale has as an item."""
    return re.sub(r"[\W_]+", " ", name).strip().casefold() in _BACKGROUND
