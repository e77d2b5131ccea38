"""Tables of text, for a terminal or a page. Users' text never becomes markup or a control code."""

import html
import math
import textwrap
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass

from rich.cells import cell_len

_WIDTH = 100  # of wrapped prose
_UNSAFE = {*range(0x202A, 0x202F), *range(0x2066, 0x206A)}  # these reorder the text around them


def plain(text: object) -> str:
    """With control characters spelt out."""
    return "".join(
        repr(c)[1:-1] if unicodedata.category(c) in ("Cc", "Cs") or ord(c) in _UNSAFE else c
        for c in str(text)
    )


def number(value: float, scale: float | None = None) -> str:
    """To three digits of `scale`, which is the size of a difference that matters."""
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
    return (
        "-"
        if math.isnan(share)
        else f"{share:.0%}"
        if 0.0995 <= share < 0.99 or share < 5e-4 or share > 0.9995
        else f"{share:.1%}"
    )


def count(n: float, noun: str, plural: str = "") -> str:
    return f"{n:,.{0 if n == round(n) else 1}f} {noun if n == 1 else plural or noun + 's'}"


@dataclass(frozen=True)
class Section:
    """A titled table. The columns in `left` hold words; the others line up on the right."""

    title: str
    header: Sequence[str] = ()
    rows: Sequence[Sequence[str]] = ()
    notes: Sequence[str] = ()
    left: Sequence[int] = (0,)

    def __str__(self) -> str:
        grid = [[plain(cell) for cell in row] for row in (self.header, *self.rows) if row]
        widths = [max(map(cell_len, column)) for column in zip(*grid, strict=True)]

        def padded(a: int, cell: str) -> str:
            gap = " " * (widths[a] - cell_len(cell))
            return cell + gap if a in self.left else gap + cell

        lines = [
            "  " + "  ".join(padded(*pair) for pair in enumerate(row)).rstrip() for row in grid
        ]
        notes = [
            textwrap.fill(
                plain(note),
                _WIDTH,
                initial_indent="  ",
                subsequent_indent="  ",
                break_on_hyphens=False,
            )
            for note in self.notes
        ]
        return "\n".join([plain(self.title), *lines, *notes])

    def html(self) -> str:
        def line(row: Sequence[str], tag: str) -> str:
            sides = ("left" if a in self.left else "right" for a in range(len(row)))
            cells = (
                f'<{tag} style="text-align:{side}">{html.escape(plain(c))}</{tag}>'
                for c, side in zip(row, sides, strict=True)
            )
            return f"<tr>{''.join(cells)}</tr>"

        head, body = line(self.header, "th"), "".join(line(row, "td") for row in self.rows)
        table = f"<table><thead>{head}</thead><tbody>{body}</tbody></table>" if self.rows else ""
        notes = "".join(f"<p>{html.escape(plain(note))}</p>" for note in self.notes)
        return f"<h4>{html.escape(plain(self.title))}</h4>{table}{notes}"
