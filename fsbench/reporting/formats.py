"""Tables as Markdown, LaTeX and CSV. Names stay text in each."""

import re
from collections.abc import Callable, Sequence
from typing import Any

import pandas as pd

from fsbench.reporting.grouping import unique
from fsbench.reporting.layout import Entry, Table, spreadsheet_text

MISSING = "To run what is missing:"
_LATEX = str.maketrans(
    {symbol: f"\\{symbol}" for symbol in "&%$#_{}"}
    | {symbol: f"{{{symbol}}}" for symbol in "[]*`"}  # after \\ or ! they would be read as more than text
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "'": r"\textquotesingle{}"}
    | {"±": r"$\pm$", "†": r"$^\dagger$", "‡": r"$^\ddagger$"}
)
_LATEX_WIDTH, _LATEX_LABEL = 115, 30  # characters across a page, and in a label before it wraps


def _cell(entry: Entry | None, escape: Callable[[str], str], bold: str) -> str:
    return (bold if entry.best else "%s") % escape(entry.lead) + escape(entry.rest) if entry else ""


def column_names(table: Table) -> list[str]:
    return [f"{group} {name}".strip() for group, name in table.columns]


def _markdown_text(text: str) -> str:
    return re.sub(r"[\\`*\[\]<>|&~$]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", text)  # _ is plain inside a word


def markdown(tables: Sequence[Table]) -> str:
    escape, parts = _markdown_text, []
    tables = [table.printed() for table in tables]
    for table in tables:
        parts.append(f"**{escape(table.title)}**" + f": {escape(table.subtitle)}" * bool(table.subtitle))
        head = [escape(name) for name in table.headings + column_names(table)]
        body = [
            [*map(escape, line.labels), *(_cell(entry, escape, "**%s**") for entry in line.entries)]
            for line in table.lines
        ]
        parts.append("\n".join(f"| {' | '.join(row)} |" for row in [head, ["---"] * len(head), *body]))
        if table.commands:
            parts += ["<details><summary>Commands, time and hardware</summary>", _fenced(table.commands)]
            parts.append("</details>")
    if notes := unique(note for table in tables for note in table.notes):
        parts.append("\n".join(f"- {escape(note)}" for note in notes))
    if missing := unique(command for table in tables for command in table.missing):
        parts += [MISSING, _fenced(missing)]
    return "\n\n".join(parts) + "\n"


def _fenced(commands: list[str]) -> str:
    return "\n".join(["```sh", *commands, "```"])


def _latex_text(text: str) -> str:
    return re.sub(r"-(?=-)", "-{}", text.translate(_LATEX))


def latex(tables: Sequence[Table]) -> str:
    parts = [r"% Needs \usepackage{booktabs}."]
    for table in (table.printed() for table in tables):
        caption = ". ".join(filter(None, [table.title, table.subtitle]))
        lines = [r"\begin{table*}[tbp]", r"\centering\footnotesize\setlength{\tabcolsep}{4pt}"]
        lines.append(rf"\caption{{{_latex_text(caption)}.}}\smallskip")
        labels = sum(min(width, _LATEX_LABEL) + 2 for width in table.label_widths())
        for panel in table.panels(_LATEX_WIDTH - labels):
            lines += _tabular(panel)
        lines.append(rf"{{\raggedright {_latex_text(' '.join(table.notes))}\par}}")
        lines.append(r"\end{table*}")
        comments = [MISSING] * bool(table.missing) + table.missing
        comments += ["Made by:"] * bool(table.commands) + table.commands
        parts.append("\n".join(lines + [f"% {comment}" for comment in comments]))
    return "\n\n".join(parts) + "\n"


def _tabular(table: Table) -> list[str]:
    def row(cells: list[str]) -> str:
        return " & ".join(cells) + r" \\"

    kinds = ["l" if width <= _LATEX_LABEL else "p{4.2cm}" for width in table.label_widths()]
    lines = [rf"\begin{{tabular}}{{{''.join(kinds)}{'l' * len(table.columns)}}}", r"\toprule"]
    if table.groups:
        spans, rules, start = [""] * len(kinds), [], len(kinds) + 1
        for name, span in table.groups:
            spans.append(rf"\multicolumn{{{span}}}{{c}}{{{_latex_text(name)}}}")
            rules.append(rf"\cmidrule(lr){{{start}-{start + span - 1}}}")
            start += span
        lines += [row(spans), "".join(rules)]
    lines += [row([_latex_text(name) for name in table.headings + [name for _, name in table.columns]])]
    lines.append(r"\midrule")
    for line in table.lines:
        numbers = [_cell(entry, _latex_text, r"\textbf{%s}") for entry in line.entries]
        lines.append(row([*map(_latex_text, line.labels), *(re.sub("^-", "$-$", text) for text in numbers)]))
    return [*lines, r"\bottomrule", r"\end{tabular}\par\medskip"]


def csv(tables: Sequence[Table]) -> str:
    """All tables under one header. A cell is several columns: its number, then `ci95`, `seeds` and so on."""
    parts: list[tuple[dict[str, Any], ...]] = []
    for table in tables:
        for line in table.lines:
            labels = {
                heading.lower().replace(" ", "_"): label
                for heading, label in zip(table.headings, line.labels, strict=True)
                if heading != "Seeds"
            }
            numbers = {
                f"{name} {key}".strip(): value
                for name, entry in zip(column_names(table), line.entries, strict=True)
                for key, value in (entry.numbers if entry else {"": None}).items()
                if value is not None or not key
            }
            parts.append((labels, table.context | line.context, numbers))
    header = unique(key for part in zip(*parts, strict=True) for values in part for key in values)
    rows = [
        {key: _csv_value(value) for part in reversed(row) for key, value in part.items()} for row in parts
    ]
    frame = pd.DataFrame(rows, columns=header, dtype=object).rename(columns=_csv_value)
    return frame.to_csv(index=False, lineterminator="\n")


def _csv_value(value: Any) -> Any:
    if isinstance(value, str):
        return spreadsheet_text(value)
    return float(f"{value:.6g}") if isinstance(value, float) else value


WRITERS = {"markdown": markdown, "latex": latex, "csv": csv}
