"""A table as every format sees it."""

import re
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field, replace
from itertools import groupby
from typing import Any

from rich.cells import cell_len

from fsbench.reporting.grouping import grouped

MARKS = {"†": "transductive", "‡": "pretrained"}
_GAP = 2  # between columns


@dataclass
class Entry:
    lead: str  # the number, in bold where it is the best
    rest: str = ""
    numbers: dict[str, Any] = field(default_factory=dict)  # for CSV; "" is the key of the number itself
    marks: str = ""
    rivals: Hashable = None  # entries that share this are ranked against each other
    best: bool = False


@dataclass
class Line:
    labels: list[str]
    entries: list[Entry | None]
    quoted: bool = False
    context: dict[str, Any] = field(default_factory=dict)  # its settings, for CSV


@dataclass
class Table:
    title: str
    subtitle: str
    headings: list[str]
    columns: list[tuple[str, str]]  # a heading that neighbours may share, and the column's own
    lines: list[Line]
    notes: list[str] = field(default_factory=list)
    missing: list[str] = field(default_factory=list)  # commands that fill its empty cells
    commands: list[str] = field(default_factory=list)  # commands that made its numbers
    context: dict[str, Any] = field(default_factory=dict)  # what the title says, for CSV

    @property
    def groups(self) -> list[tuple[str, int]]:
        """The shared headings and how many columns each spans; none if there is only a blank one."""
        spans = [(name, len(list(same))) for name, same in groupby(group for group, _ in self.columns)]
        return spans if any(name for name, _ in spans) else []

    def finish(self) -> "Table":
        """Mark the best entries, and drop the labels that no line has."""
        ranked = [entry for line in self.lines for entry in line.entries if entry and entry.rivals]
        for entries in grouped(ranked, lambda entry: entry.rivals).values():
            best = max(float(entry.lead) for entry in entries)
            for entry in entries:
                entry.best = len(entries) > 1 and float(entry.lead) == best
        used = [at for at in range(len(self.headings)) if any(line.labels[at] for line in self.lines)]
        self.headings = [self.headings[at] for at in used]
        for line in self.lines:
            line.labels = [line.labels[at] for at in used]
        return self

    def printed(self) -> "Table":
        """For reading: each mark follows its line's name, or its number where the line's marks differ."""
        lines = []
        for line in self.lines:
            labels, entries = [printable(label) for label in line.labels], line.entries
            marks = {entry.marks for entry in entries if entry}
            if len(marks) == 1 and labels:
                labels[0] += marks.pop()
            else:
                entries = [entry and replace(entry, rest=entry.rest + entry.marks) for entry in entries]
            lines.append(replace(line, labels=labels, entries=entries))
        texts = {
            key: list(map(printable, getattr(self, key)))
            for key in ("headings", "notes", "missing", "commands")
        }
        columns = [(printable(group), printable(name)) for group, name in self.columns]
        title, subtitle = printable(self.title), printable(self.subtitle)
        return Table(title, subtitle, columns=columns, lines=lines, **texts)  # type: ignore[arg-type]

    def label_widths(self) -> list[int]:
        return [
            _widest([heading, *(line.labels[at] for line in self.lines)])
            for at, heading in enumerate(self.headings)
        ]

    def column_widths(self) -> list[int]:
        return [
            _widest([name, *(entry.lead + entry.rest for line in self.lines if (entry := line.entries[at]))])
            for at, (_, name) in enumerate(self.columns)
        ]

    def panels(self, room: int) -> list["Table"]:
        """Its columns, in parts that fit `room` characters. A group stays whole if it can."""
        widths, parts, start = self.column_widths(), list[list[int]](), 0

        def fits(places: list[int]) -> bool:
            return sum(widths[at] + _GAP for at in places) <= room

        for _, span in self.groups or [("", len(self.columns))]:
            group, start = list(range(start, start + span)), start + span
            for piece in [group] if fits(group) else [[at] for at in group]:
                if parts and fits(parts[-1] + piece):
                    parts[-1] += piece
                else:
                    parts.append(piece)
        return [self._only(places) for places in parts] if parts[1:] else [self]

    def _only(self, places: list[int]) -> "Table":
        lines = [
            replace(line, entries=entries)
            for line in self.lines
            if any(entries := [line.entries[at] for at in places]) or not any(line.entries)
        ]
        return replace(self, columns=[self.columns[at] for at in places], lines=lines)


def _widest(texts: Iterable[str]) -> int:
    return max(map(cell_len, texts))


def printable(text: str) -> str:
    """A line break or a terminal's escape in somebody's name is spelled out."""
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def spreadsheet_text(text: str) -> str:
    """An apostrophe keeps a spreadsheet from running a name as a formula."""
    return f"'{text}" if re.match(r"\s*[=+\-@]", text) and not re.fullmatch(r"-[\d.]*", text) else text
