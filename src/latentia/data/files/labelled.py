"""Reads SPSS and Stata files, whose columns hold codes with labels."""

import io
import math
import re
import struct
from collections import Counter
from collections.abc import Collection, Mapping
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from latentia.data.answer_words import says_no_answer
from latentia.data.files.cells import (
    Cells,
    Labelling,
    Options,
    check_width,
    codes_by_column,
    is_text,
)
from latentia.data.files.missing_codes import is_common_code, numeric_codes, remedy
from latentia.data.files.typed_formats import normalize_type
from latentia.data.messages import quoted
from latentia.data.schema import level_key
from latentia.data.types import Arrow

_MAX_UNLABELLED = (
    12  # values of a category; with more, the labels only mark a few of a measurement's
)
_MAX_ANCHORS = 3  # labels with gaps between them may mark the ends and the middle of a rating scale
_MAX_SCALE = 10  # more labels may do so if they are evenly spaced, on a scale no longer than this
_OTHER = re.compile(r"\b(?:others?|none|neither)\b", re.I)
_SPSS_EPOCH, _STATA_EPOCH = np.datetime64("1582-10-14", "us"), np.datetime64("1960-01-01", "us")
_SPSS_DATES = ("DATE", "ADATE", "EDATE", "JDATE", "SDATE", "MOYR", "QYR", "WKYR")
_STATA_MONTHS = {"%tm": 1, "%tq": 3, "%th": 6}  # in a step of each format
Labels = Mapping[Any, str]  # by code


def read_labelled(content: bytes, kind: str, options: Options) -> Cells:
    """Read an SPSS or a Stata file. The values that it declares as missing become null."""
    import pyreadstat

    read = partial(
        pyreadstat.read_sav if kind == "spss" else pyreadstat.read_dta,
        output_format="dict",
        disable_datetime_conversion=True,
        encoding=None if options.encoding == Options.encoding else options.encoding,
    )
    try:
        _, metadata = read(io.BytesIO(content), metadataonly=True)
        width = len(metadata.column_names)
        check_width(width)
        max_cells_per_byte = 1000 if content.startswith(b"$FL3") else 1  # $FL3 is compressed
        if (metadata.number_rows or 0) * width > max_cells_per_byte * len(content):
            raise ValueError(f"it is cut short: its header promises {metadata.number_rows:,} rows")
        values, metadata = read(io.BytesIO(content))
    except (
        pyreadstat.ReadstatError,
        pyreadstat.PyreadstatError,
        OverflowError,
        UnicodeError,
    ) as error:
        raise ValueError(
            f"it is not a readable {'SPSS' if kind == 'spss' else 'Stata'} file: {error}"
        ) from None
    names = list(metadata.column_names)
    missing, real = (
        codes_by_column(pairs, names) for pairs in (options.missing, options.not_missing)
    )
    columns = []
    meanings = {}
    for a, name in enumerate(names):
        column = pa.array(values.pop(name), from_pandas=True)
        column = _as_times(column, metadata.original_variable_types[name] or "")
        if is_text(column):
            column = pc.if_else(pc.equal(column, ""), None, column)
        if (labels := metadata.variable_value_labels.get(name)) and not pa.types.is_temporal(
            column.type
        ):
            column, meanings[a] = _apply_labels(name, column, labels, missing(name), real(name))
        columns.append(normalize_type(column))
    weight = _weight_column(content, metadata) if kind == "spss" else None
    return Cells(names, columns, labels=meanings, weight=weight)


def _weight_column(content: bytes, metadata: Any) -> str | None:
    """The column that an SPSS file's header names as its weight, by its place among 8-byte slots."""
    order = "<" if struct.unpack_from("<i", content, 64)[0] in (2, 3) else ">"
    (wanted,) = struct.unpack_from(f"{order}i", content, 76)
    slot = 1
    for name in metadata.column_names:
        if slot == wanted:
            return str(name)
        width = metadata.variable_storage_width[name]
        segments = (width - 1) // 252 if width > 255 else 0  # longer text is stored in pieces
        slot += 32 * segments + math.ceil((width - 252 * segments) / 8)
    return None


def _as_times(column: Arrow, display: str) -> Arrow:
    """A column as dates, timestamps or durations, if its display format says that it holds them."""
    stata = re.sub("^%-?t?d", "%td", display).replace("%-", "%")[:3]
    spss = display.rstrip("0123456789.")
    is_date = spss in _SPSS_DATES or stata in ("%td", "%tw", *_STATA_MONTHS)
    is_duration = spss in ("TIME", "DTIME", "MTIME")
    if not (
        is_date or is_duration or spss in ("DATETIME", "YMDHMS") or stata in ("%tc", "%tC")
    ) or is_text(column):
        return column
    x = np.asarray(column.cast(pa.float64()).to_numpy(zero_copy_only=False))
    if stata in _STATA_MONTHS:
        times = np.datetime64("1960-01") + (x * _STATA_MONTHS[stata]).astype("m8[M]")
    elif stata == "%tw":  # each year has 52 weeks
        years = np.datetime64("1960") + np.floor(x / 52).astype("m8[Y]")
        times = years.astype("M8[D]") + (x % 52 * 7).astype("m8[D]")
    else:
        times = np.rint(x * {"%td": 864e8, "%tc": 1e3, "%tC": 1e3}.get(stata, 1e6)).astype("m8[us]")
        times = times if is_duration else times + (_STATA_EPOCH if stata[0] == "%" else _SPSS_EPOCH)
    return pa.array(times.astype("M8[D]") if is_date else times, from_pandas=True)


def _apply_labels(
    name: str, column: Arrow, labels: Labels, missing: Collection[str], real: Collection[str]
) -> tuple[Arrow, Labelling]:
    """A labelled column as a category or as numbers, without its codes for no answer.

    The labels decide which it is, so that it does not depend on the codes that happen to occur.
    `missing` and `real` are the codes or labels that the user said are, and are not, missing.
    """
    labels = {
        code: label for code, label in labels.items() if isinstance(code, str) == is_text(column)
    }
    present = set(pc.unique(column).drop_null().to_pylist())

    def among(wanted: Collection[str]) -> set[Any]:
        texts = {text.casefold() for text in wanted} | {level_key(x) for x in numeric_codes(wanted)}
        return {
            c
            for c in {*labels, *present}
            if {level_key(c).casefold(), labels.get(c, "").casefold()} & texts
        }

    declared, kept = among(missing) if missing else set(), among(real) if real else set()
    unanswered = {code for code in labels if says_no_answer(labels[code])} - declared - kept
    notes = []
    if shown := sorted(unanswered & present):
        notes.append(
            f'Column "{name}" has {quoted(labels[code] for code in shown)}, read as missing; '
            f'--not-missing "{name}={",".join(map(level_key, shown))}" or not_missing= keeps that.'
        )
    if dropped := (declared | unanswered) & present:
        column = pc.if_else(pc.is_in(column, pa.array(list(dropped), column.type)), None, column)
    labels = {code: labels[code] for code in sorted(labels.keys() - declared - unanswered)}
    present -= dropped
    if is_text(column):
        return _as_category(column, labels, present, is_ordered=True)[0], Labelling(
            notes=tuple(notes)
        )
    doubts = [code for code in _doubtful_codes(labels, present) if code not in kept]
    doubt = None
    if doubts:
        listing = quoted(labels[code] for code in doubts)
        advice = remedy(name, map(level_key, doubts))
        doubt = f'column "{name}" has {listing}, coded apart from its other values; {advice}'
    answers = [code for code in labels if code not in doubts]
    if len(present - labels.keys()) > _MAX_UNLABELLED or _are_anchors(answers, labels):
        return column, Labelling(notes=tuple(notes), doubt=doubt)
    column, codes = _as_category(column, labels, present, is_ordered=not doubts)
    is_plain = all(_OTHER.search(labels[code]) for code in doubts)
    return column, Labelling(codes, tuple(notes), doubt, is_plain)


def _doubtful_codes(labels: Labels, present: set[float]) -> list[float]:
    """The labelled codes that occur, and stand apart from the others as codes for no answer do.

    A scale may run up to 9 or down from 0, and a label such as "99 or older" gives its code's meaning.
    """
    usual = [x for x in {*labels, *present} if x not in labels or not (x < 0 or is_common_code(x))]
    low, high = min(usual, default=0), max(usual, default=math.inf)
    while high + 1 in labels:
        high += 1
    is_bipolar = low < 0 or (min(labels, default=0) == -high and high in labels)
    is_scale_end = _are_anchors(list(labels), labels) and len(labels) > 1
    return [
        code
        for code, label in labels.items()
        if code in present
        and (
            (code > high and not (is_scale_end and code < _MAX_SCALE))
            or (code < 0 and not is_bipolar)
        )
        and not re.search(rf"[a-z] {level_key(code)}\b|^{level_key(code)}(?:\+| [a-z])", label)
    ]


def _are_anchors(codes: list[float], labels: Labels) -> bool:
    """Whether these codes only mark some values of a measurement or a rating scale, such as its ends."""
    if len(codes) < 2:
        return True
    gaps = np.diff(codes)
    if (
        gaps.min() == 1
        or codes[0] > 1
        or {labels[code].casefold() for code in codes} == {"yes", "no"}
    ):
        return False
    return len(codes) <= _MAX_ANCHORS or bool(gaps.min() == gaps.max() and codes[-1] <= _MAX_SCALE)


def _as_category(
    column: Arrow, labels: Labels, present: set[Any], *, is_ordered: bool
) -> tuple[Arrow, dict[str, float]]:
    """The labels of the codes, in their order, and each level's code. A code with no label is its own."""
    codes = sorted(present | labels.keys())
    texts = [labels.get(code, level_key(code)) for code in codes]
    counts = Counter(texts)
    levels = [
        text if counts[text] == 1 else f"{text} ({level_key(code)})"
        for text, code in zip(texts, codes, strict=True)
    ]
    indices = pc.index_in(
        column if is_text(column) else column.cast(pa.float64()),
        pa.array(codes, None if is_text(column) else pa.float64()),
    )
    category = pa.DictionaryArray.from_arrays(
        indices, pa.array(levels, pa.string()), ordered=is_ordered
    )
    return category, dict(zip(levels, codes, strict=True))
