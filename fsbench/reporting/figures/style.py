"""One look for every figure, at the size that a paper prints it."""

import math
import textwrap
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.figure import Figure, SubFigure

from fsbench.errors import UserError
from fsbench.files import replacing
from fsbench.reporting.grouping import unique
from fsbench.reporting.layout import printable

# Okabe and Ito's colours, which stay apart for colour-blind readers.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#999999")
MARKERS = "os^Dv<>P"
FORMATS = (".png", ".pdf", ".svg")
_TALLEST, _LEGEND_LINE = 40, 0.17  # inches
_TOO_MANY = (
    "These runs are too many for one figure. Name some, or filter with --dataset, --method or --where."
)
_RC: dict[Any, Any] = {
    "font.size": 8,
    "axes.titlesize": 8,
    "figure.titlesize": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "grid.color": "#e6e6e6",
    "grid.linewidth": 0.6,
    "axes.axisbelow": True,
    "legend.frameon": False,
    "lines.linewidth": 1.3,
    "lines.markersize": 4,
    "text.parse_math": False,  # a $ in a name is a $
    "pdf.fonttype": 42,  # publishers refuse Type 3 fonts
    "savefig.dpi": 200,
}


class NothingToDrawError(UserError):
    """The runs are sound, but have nothing that this figure shows."""


def look() -> AbstractContextManager[None]:
    return matplotlib.rc_context(_RC)


def panels(rows: int, columns: int, width: float, height: float) -> tuple[Figure, Any]:
    """`width` and `height` are of the whole figure, in inches."""
    figure = Figure((width, height), layout="constrained")
    return figure, figure.subplots(rows, columns, squeeze=False)


def stacked(heights: Sequence[float]) -> tuple[Figure, list[SubFigure]]:
    """A figure as wide as a page, in parts of these heights."""
    if sum(heights) > _TALLEST:
        raise UserError(_TOO_MANY)
    figure = Figure((6.8, sum(heights) + 0.4), layout="constrained")
    return figure, list(figure.subfigures(len(heights), squeeze=False, height_ratios=heights)[:, 0])


def strokes(names: Iterable[str]) -> dict[str, dict[str, Any]]:
    """A colour and a dash for each name."""
    kinds = [{"linestyle": dash, "color": colour} for dash in ("-", "--", ":") for colour in COLOURS]
    if len(names := unique(names)) > len(kinds):
        raise UserError(_TOO_MANY)
    return dict(zip(names, kinds, strict=False))


def wrapped(text: str, width: int) -> str:
    return textwrap.fill(printable(text), width, break_on_hyphens=False)


def legend(figure: Figure) -> None:
    """Under the panels, each name once. The figure grows by its lines after the first."""
    drawn = [artist for axes in figure.axes for artist in (*axes.lines, *axes.collections)]
    named = {name: artist for artist in drawn if (name := artist.get_gid())}
    if named:
        across = max(1, int(figure.get_figwidth() * 15 // (min(60, max(map(len, named))) + 7)))
        names = [wrapped(name, 60) for name in named]
        figure.legend(named.values(), names, loc="outside lower center", ncols=min(across, len(names)))
        lines = math.ceil(sum(name.count("\n") + 1 for name in names) / across)
        figure.set_figheight(figure.get_figheight() + _LEGEND_LINE * (lines - 1))


def save(figure: Figure, path: Path) -> list[Path]:
    """In the format of the path's suffix. Without one, as both PNG and PDF."""
    if path.suffix.lower() in (".jpg", ".jpeg", ".eps", ".gif", ".tif", ".tiff"):
        raise UserError(f"A figure is saved as {', '.join(FORMATS)}, not {path.suffix}.")
    paths = [path] if path.suffix.lower() in FORMATS else [Path(f"{path}{suffix}") for suffix in FORMATS[:2]]
    for target in paths:
        undated = {".pdf": {"CreationDate": None}, ".svg": {"Date": None}}.get(target.suffix.lower())
        with look(), replacing(target) as scratch:
            figure.savefig(scratch, metadata=undated)
    return paths
