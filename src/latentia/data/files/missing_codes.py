"""Numbers that stand for a missing value, such as -99."""

import contextlib
import re
from collections.abc import Collection, Iterable

import pyarrow as pa
import pyarrow.compute as pc

from latentia.data.formatting import listed
from latentia.data.types import Arrow

_COMMON_CODE = re.compile(r"-?(?:9+(?:\.9+)?|9+[5-8]|88+|77+|666+)|-[678]")
_MAX_CODES = 5  # codes in one column: refused, did not know, was not asked, and so on


def is_common_code(value: float) -> bool:
    """Whether a number is one that surveys use for no answer, on a long scale or a short one."""
    return value in (7, 8) or bool(_COMMON_CODE.fullmatch(f"{value:.7g}"))


def numeric_codes(codes: Collection[str]) -> list[float]:
    """The values of those codes that are numbers."""
    values = []
    for code in codes:
        with contextlib.suppress(ValueError):
            values.append(float(code.replace(",", ".")))
    return values


def without_codes(numbers: Arrow, codes: Collection[str]) -> Arrow:
    """Replace the numbers that equal one of the missing-value `codes` by null."""
    if not (values := numeric_codes(codes)):
        return numbers
    kind = numbers.type if pa.types.is_floating(numbers.type) else pa.float64()
    return pc.if_else(
        pc.is_in(numbers.cast(kind, safe=False), pa.array(values, kind)), None, numbers
    )


def suspected_codes_warning(name: str, numbers: Arrow, real: Collection[str]) -> str | None:
    """A warning if common missing-value codes repeat far from the column's other values, or None.

    `real` are values that the user has said are no such codes.
    """
    numbers = without_codes(numbers, real)
    extremes = _min_max(numbers)
    for side, beyond in enumerate((pc.greater, pc.less)):
        rest = numbers
        suspects = list[float]()
        low, high = extremes
        while low < high and len(suspects) < _MAX_CODES:
            extreme = (low, high)[side]
            if not _COMMON_CODE.fullmatch(f"{extreme:.7g}"):
                break
            suspects.append(extreme)
            rest = rest.filter(beyond(rest, extreme))
            low, high = _min_max(rest)
            gap = abs((low, high)[side] - extreme)
            is_far = gap > max(2, (high - low) / 2) or (extreme <= -9 and low >= 0)
            repeats = len(numbers) - numbers.null_count - len(rest) > len(suspects)
            if low < high and is_far and repeats:
                codes = [f"{code:.7g}" for code in sorted(suspects)]
                return (
                    f'column "{name}" has {listed(codes)} repeatedly, far from its other values; '
                    f"{remedy(name, codes)}"
                )
    return None


def _min_max(numbers: Arrow) -> tuple[float, float]:
    extremes = pc.min_max(numbers).as_py()
    return extremes["min"] or 0, extremes["max"] or 0


def remedy(name: str, codes: Iterable[str]) -> str:
    """What to do about values of a column that may be codes for no answer."""
    return (
        f'if that means no answer, pass --missing "{name}={",".join(codes)}", and otherwise '
        "--not-missing; in Python, missing= or not_missing="
    )
