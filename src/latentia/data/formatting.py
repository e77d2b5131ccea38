"""Formats numbers, counts and lists of names for people to read."""

import math
import re
from collections.abc import Sequence

# Control characters, and Unicode's line breaks. Then those that reorder the text around them, and
# two that are not allowed in an SVG image.
UNPRINTABLE = "[\\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ufffe\uffff]"
_UNSAFE = re.compile(f"{UNPRINTABLE}|[\ud800-\udfff]")  # also lone surrogates


def escape_controls(text: object) -> str:
    """The text with each control character replaced by its escape sequence."""
    return _UNSAFE.sub(lambda match: repr(match[0])[1:-1], str(text))


def number(value: float, scale: float | None = None) -> str:
    """Format a number to three digits of `scale`, which is the size of a difference that matters."""
    if not math.isfinite(value):
        return "-"
    scale = abs(value) / 10 if not scale or not math.isfinite(scale) else scale
    if not scale:
        return "0"
    decimals = 2 - math.floor(math.log10(scale))
    if decimals > 6 or abs(value) >= 1e12:
        digits = math.floor(math.log10(max(abs(value), scale))) + decimals
        return f"{value:.{min(15, max(2, digits))}e}"
    return f"{value:z,.{max(0, decimals)}f}"


def percent(share: float) -> str:
    """Format a share as a percentage, with a decimal near 0% and 100%, where it matters."""
    if math.isnan(share):
        return "-"
    is_near_an_end = 5e-4 <= share < 0.0995 or 0.99 <= share <= 0.9995
    return f"{share:z.{int(is_near_an_end)}%}"


def format_p_value(p: float) -> str:
    return "-" if math.isnan(p) else "<0.001" if p < 0.001 else f"{p:.3f}"


def count(n: float, noun: str, plural: str = "") -> str:
    """Format a count with its noun, as in "1 row" or "1,200 rows"."""
    digits = f"{n:,.1f}".removesuffix(".0")
    return f"{digits} {noun if digits == '1' else plural or noun + 's'}"


def listed(words: Sequence[str]) -> str:
    """Join words as in "a, b and c"."""
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))
