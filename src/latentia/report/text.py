"""Tables of text, for a terminal or a page. Users' text never becomes markup or a control code."""

import html
import itertools
import math
import textwrap
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from rich.cells import cell_len

_WIDTH = 100  # of prose and of tables, so that a terminal need not wrap them
_WORDS = 30  # the width that a column of words keeps in a table that is too wide
_GAP = "  "
_CONTROLS = ("Cc", "Cs", "Zl", "Zp")  # with halves of characters, and Unicode's line breaks
# These reorder the text around them, and the last two are not allowed in an SVG image.
_UNSAFE = {*range(0x202A, 0x202F), *range(0x2066, 0x206A), 0xFFFE, 0xFFFF}


def plain(text: object) -> str:
    """With control characters spelt out."""
    return "".join(
        repr(c)[1:-1] if unicodedata.category(c) in _CONTROLS or ord(c) in _UNSAFE else c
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
    """With a decimal near the two ends, where it matters."""
    if math.isnan(share):
        return "-"
    is_near_an_end = 5e-4 <= share < 0.0995 or 0.99 <= share <= 0.9995
    return f"{share:z.{int(is_near_an_end)}%}"


def count(n: float, noun: str, plural: str = "") -> str:
    digits = f"{n:,.1f}".removesuffix(".0")
    return f"{digits} {noun if digits == '1' else plural or noun + 's'}"


def listed(words: Sequence[str]) -> str:
    """As in "a, b and c"."""
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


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
        lines = self._lines(self._wrapped(grid)) if grid else ()
        notes = (line for note in self.notes for line in _wrap(plain(note), _WIDTH - len(_GAP)))
        body = ((_GAP + line).rstrip() for line in (*lines, *notes))
        return "\n".join([plain(self.title), *body])

    def _wrapped(self, grid: list[list[str]]) -> list[list[str]]:
        """In a table that is too wide, the widest column of words takes several lines."""
        widths = _widths(grid)
        excess = sum(widths) + len(_GAP) * len(widths) - _WIDTH
        if excess <= 0 or not self.left:
            return grid
        widest = max((a for a in self.left if a < len(widths)), key=widths.__getitem__)
        width = max(_WORDS, widths[widest] - excess)
        lines: list[list[str]] = []
        for row in grid:
            cells = [[cell] for cell in row]
            cells[widest] = _wrap(row[widest], width, indent=" ")
            lines += map(list, itertools.zip_longest(*cells, fillvalue=""))
        return lines

    def _lines(self, grid: list[list[str]]) -> Iterator[str]:
        widths = _widths(grid)

        def padded(a: int, cell: str) -> str:
            gap = " " * (widths[a] - cell_len(cell))
            return cell + gap if a in self.left else gap + cell

        for place, block in enumerate(_blocks(widths)):
            if place:
                yield ""
            for row in grid:
                yield _GAP.join(padded(a, row[a]) for a in block)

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


def _wrap(text: str, width: int, indent: str = "") -> list[str]:
    """Names and flags stay whole, so that they can be copied."""
    return textwrap.wrap(
        text, width, subsequent_indent=indent, break_long_words=False, break_on_hyphens=False
    )


def _widths(grid: list[list[str]]) -> list[int]:
    return [max(map(cell_len, column)) for column in zip(*grid, strict=True)]


def _blocks(widths: list[int]) -> list[list[int]]:
    """Columns that fit side by side. Each block begins with the first, which names the lines."""
    blocks = [[0]]
    for a in range(1, len(widths)):
        needed = sum(widths[b] + len(_GAP) for b in (*blocks[-1], a))
        if needed > _WIDTH and len(blocks[-1]) > 1:
            blocks.append([0])
        blocks[-1].append(a)
    return blocks
