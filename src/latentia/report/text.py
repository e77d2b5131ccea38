"""Render a `Section` as plain text or as HTML. Users' text never becomes markup or a control code."""

import html
import itertools
import textwrap
from collections.abc import Iterator, Sequence

from rich.cells import cell_len

from latentia.data.formatting import escape_controls
from latentia.fitting.description import Section

_WIDTH = 100  # the width of prose and of tables, so that a terminal need not wrap them
_MIN_WRAP_WIDTH = 30  # the width that a column of words keeps in a table that is too wide
_GAP = "  "


def as_text(section: Section) -> str:
    grid = [
        [escape_controls(cell) for cell in row] for row in (section.header, *section.rows) if row
    ]
    lines = _lines(section, _wrapped(section, grid)) if grid else ()
    notes = (
        line for note in section.notes for line in _wrap(escape_controls(note), _WIDTH - len(_GAP))
    )
    body = ((_GAP + line).rstrip() for line in (*lines, *notes))
    return "\n".join([escape_controls(section.title), *body])


def _wrapped(section: Section, grid: list[list[str]]) -> list[list[str]]:
    """The grid with its widest column of words wrapped over several lines, if the table is too wide."""
    widths = _widths(grid)
    excess = sum(widths) + len(_GAP) * len(widths) - _WIDTH
    if excess <= 0 or not section.left:
        return grid
    widest = max((a for a in section.left if a < len(widths)), key=widths.__getitem__)
    width = max(_MIN_WRAP_WIDTH, widths[widest] - excess)
    lines: list[list[str]] = []
    for row in grid:
        cells = [[cell] for cell in row]
        cells[widest] = _wrap(row[widest], width, indent=" ")
        lines += map(list, itertools.zip_longest(*cells, fillvalue=""))
    return lines


def _lines(section: Section, grid: list[list[str]]) -> Iterator[str]:
    """The table's aligned lines. A table that is too wide is printed as several blocks of columns."""
    widths = _widths(grid)

    def padded(a: int, cell: str) -> str:
        gap = " " * (widths[a] - cell_len(cell))
        return cell + gap if a in section.left else gap + cell

    for place, block in enumerate(_blocks(widths)):
        if place:
            yield ""
        for row in grid:
            yield _GAP.join(padded(a, row[a]) for a in block)


def as_html(section: Section) -> str:
    def line(row: Sequence[str], tag: str) -> str:
        sides = ("left" if a in section.left else "right" for a in range(len(row)))
        cells = (
            f'<{tag} style="text-align:{side}">{html.escape(escape_controls(c))}</{tag}>'
            for c, side in zip(row, sides, strict=True)
        )
        return f"<tr>{''.join(cells)}</tr>"

    head = line(section.header, "th")
    body = "".join(line(row, "td") for row in section.rows)
    table = f"<table><thead>{head}</thead><tbody>{body}</tbody></table>" if section.rows else ""
    notes = "".join(f"<p>{html.escape(escape_controls(note))}</p>" for note in section.notes)
    return f"<h4>{html.escape(escape_controls(section.title))}</h4>{table}{notes}"


def _wrap(text: str, width: int, indent: str = "") -> list[str]:
    """Wrap text to a width. Names and flags stay whole, so that they can be copied."""
    return textwrap.wrap(
        text, width, subsequent_indent=indent, break_long_words=False, break_on_hyphens=False
    )


def _widths(grid: list[list[str]]) -> list[int]:
    return [max(map(cell_len, column)) for column in zip(*grid, strict=True)]


def _blocks(widths: list[int]) -> list[list[int]]:
    """Split the columns into blocks that fit the width.

    Each block begins with the first column, which names the rows.
    """
    blocks = [[0]]
    for a in range(1, len(widths)):
        needed = sum(widths[b] + len(_GAP) for b in (*blocks[-1], a))
        if needed > _WIDTH and len(blocks[-1]) > 1:
            blocks.append([0])
        blocks[-1].append(a)
    return blocks
