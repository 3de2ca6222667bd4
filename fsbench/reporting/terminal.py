"""Tables for a terminal of any width: long labels wrap, and columns that do not fit continue below.

The layout is by hand because rich's own takes seconds over a thousand rows.
"""

import textwrap
from collections.abc import Iterator, Sequence
from itertools import zip_longest

from rich.cells import cell_len
from rich.segment import Segment
from rich.style import Style

from fsbench.reporting.formats import MISSING
from fsbench.reporting.grouping import unique
from fsbench.reporting.layout import Line, Table

_GAP = "  "
_NARROWEST = 12  # a label is never wrapped to less, and its words stay whole if one column fits beside them
_BOLD, _DIM, _BEST = Style(bold=True), Style(dim=True), Style(bold=True, color="green")


def segments(tables: Sequence[Table], width: int) -> Iterator[Segment]:
    def paragraph(text: str, style: Style | None = None, indent: str = "") -> Iterator[Segment]:
        for row in textwrap.wrap(text, width, subsequent_indent=indent, break_on_hyphens=False):
            yield from (Segment(row, style), Segment.line())

    tables = [table.printed() for table in tables]
    for table in tables:
        yield from paragraph(table.title, _BOLD)
        yield from paragraph(table.subtitle, _DIM)
        least = _least_widths(table, width)
        for panel in table.panels(width - _span(least)):
            yield Segment.line()
            yield from _panel(panel, width, least)
        yield Segment.line()
        if table.commands:
            yield Segment("\n".join(table.commands) + "\n\n")
    for note in unique(note for table in tables for note in table.notes):
        yield from paragraph(note, _DIM, indent="  ")
    if missing := unique(command for table in tables for command in table.missing):
        yield Segment("\n  ".join([MISSING, *missing]) + "\n")  # never wrapped, so that it can be pasted


def _span(widths: list[int]) -> int:
    return sum(widths) + len(_GAP) * (len(widths) - 1)


def _least_widths(table: Table, width: int) -> list[int]:
    narrowest = [min(wide, _NARROWEST) for wide in table.label_widths()]
    whole_words = [
        max([wide, *(cell_len(word) for line in table.lines for word in line.labels[at].split())])
        for at, wide in enumerate(narrowest)
    ]
    return _squeezed(whole_words, narrowest, width - max(table.column_widths()) - len(_GAP))


def _squeezed(widths: list[int], least: list[int], room: int) -> list[int]:
    while _span(widths) > room and (spare := [at for at, wide in enumerate(widths) if wide > least[at]]):
        widths[max(spare, key=widths.__getitem__)] -= 1
    return widths


def _panel(table: Table, width: int, least: list[int]) -> Iterator[Segment]:
    columns = table.column_widths()
    labels = _squeezed(table.label_widths(), least, width - _span(columns) - len(_GAP))
    if table.groups:
        widths, start = [], 0
        for _, span in table.groups:
            widths.append(_span(columns[start : start + span]))
            start += span
        yield from _rows([*[""] * len(labels), *(name for name, _ in table.groups)], labels + widths, _BOLD)
    yield from _rows(table.headings + [name for _, name in table.columns], labels + columns, _BOLD)
    yield from (Segment(_GAP.join("─" * wide for wide in labels + columns), _DIM), Segment.line())
    for line in table.lines:
        yield from _line(line, labels, columns)


def _wrapped(texts: list[str], widths: list[int]) -> list[str]:
    """Texts side by side, each in its width."""
    pieces = [
        [text] if cell_len(text) <= wide else textwrap.wrap(text, wide, break_on_hyphens=False)
        for text, wide in zip(texts, widths, strict=True)
    ]
    return [
        "".join(text + " " * (wide - cell_len(text)) + _GAP for text, wide in zip(row, widths, strict=True))
        for row in zip_longest(*pieces, fillvalue="")
    ] or [""]


def _rows(texts: list[str], widths: list[int], style: Style) -> Iterator[Segment]:
    for row in _wrapped(texts, widths):
        yield from (Segment(row.rstrip(), style), Segment.line())


def _line(line: Line, labels: list[int], columns: list[int]) -> Iterator[Segment]:
    style = _DIM if line.quoted else None
    first, *others = _wrapped(line.labels, labels)
    parts = [Segment(first, style)]
    for entry, wide in zip(line.entries, columns, strict=True):
        lead, rest = (entry.lead, entry.rest) if entry else ("", "")
        emphasis = (_BOLD if line.quoted else _BEST) if entry and entry.best else style
        parts += [Segment(lead, emphasis), Segment(rest.ljust(wide - len(lead)) + _GAP, style)]
    while parts[1:] and not parts[-1].text.strip():
        parts.pop()
    yield from (*parts[:-1], Segment(parts[-1].text.rstrip(), parts[-1].style), Segment.line())
    for row in others:
        yield from (Segment(row.rstrip(), style), Segment.line())
