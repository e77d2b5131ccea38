"""Numbers that stand for no answer, such as -99."""

import contextlib
import re
from collections.abc import Collection

import pyarrow as pa
import pyarrow.compute as pc

from latentia.data.formatting import listed
from latentia.data.types import Arrow

_USUAL = re.compile(r"-?(?:9+(?:\.9+)?|9+[5-8]|88+|77+|666+)|-[678]")
_MOST = 5  # codes in one column: refused, did not know, was not asked, and so on


def without_codes(numbers: Arrow, codes: Collection[str]) -> Arrow:
    values = []
    for code in codes:
        with contextlib.suppress(ValueError):
            values.append(float(code.replace(",", ".")))
    if not values:
        return numbers
    kind = numbers.type if pa.types.is_floating(numbers.type) else pa.float64()
    return pc.if_else(
        pc.is_in(numbers.cast(kind, safe=False), pa.array(values, kind)), None, numbers
    )


def suspicion(name: str, numbers: Arrow) -> str | None:
    """A warning, if usual codes are repeated far from the other values."""
    ends = _ends(numbers)
    for side, beyond in enumerate((pc.greater, pc.less)):
        rest = numbers
        found = list[float]()
        low, high = ends
        while (
            low < high
            and len(found) < _MOST
            and _USUAL.fullmatch(f"{(end := (low, high)[side]):.7g}")
        ):
            found.append(end)
            low, high = _ends(rest := rest.filter(beyond(rest, end)))
            gap = abs((low, high)[side] - end)
            is_far = gap > max(2, (high - low) / 2) or (end <= -9 and low >= 0)
            repeats = len(numbers) - numbers.null_count - len(rest) > len(found)
            if low < high and is_far and repeats:
                codes = [f"{code:.7g}" for code in sorted(found)]
                return (
                    f'column "{name}" has {listed(codes)} repeatedly, far from its other values; '
                    f'if that means no answer, pass --missing "{name}={",".join(codes)}"'
                    ", or missing= in Python"
                )
    return None


def _ends(numbers: Arrow) -> tuple[float, float]:
    ends = pc.min_max(numbers).as_py()
    return ends["min"] or 0, ends["max"] or 0
