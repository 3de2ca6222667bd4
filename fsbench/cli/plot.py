"""fsbench plot"""

from pathlib import Path
from typing import Annotated, Literal

import typer

from fsbench.cli.table import Datasets, Interval, Methods, Mine, Presets, Shots, Where, filters, open_library

Kind = Literal["tsne", "views", "view-curves", "curves", "beta", "forest", "anchors"]


def plot(
    kind: Annotated[
        Kind,
        typer.Argument(metavar="KIND", help="tsne, views, view-curves, curves, beta, forest or anchors."),
    ],
    runs: Annotated[list[str] | None, typer.Argument(help="Runs or methods.  [default: all]")] = None,
    out: Annotated[
        Path | None,
        typer.Option("--out", "-o", help="Without a suffix, PNG and PDF.  [default: results/figures/KIND]"),
    ] = None,
    method: Methods = None,
    dataset: Datasets = None,
    preset: Presets = None,
    shots: Shots = None,
    where: Where = None,
    against: Annotated[str, typer.Option(help="forest: the baseline, a run or a method.")] = "pn",
    setting: Annotated[str, typer.Option(help="beta: the setting on the x axis.")] = "beta",
    interval: Interval = "episodes",
    images: Annotated[
        str | None, typer.Option(help="tsne: the dataset to show.  [default: the run's]")
    ] = None,
    split: Annotated[str | None, typer.Option(help="tsne: train, val, test or all.")] = None,
    classes: Annotated[list[str] | None, typer.Option("--class", help="tsne: a class to show.")] = None,
    count: Annotated[int | None, typer.Option(min=1, max=64, help="views, anchors: how many images.")] = None,
    mine: Mine = False,
) -> None:
    """Draw a figure of the paper, or of your own runs."""
    from fsbench.paths import results_root
    from fsbench.reporting import plots
    from fsbench.reporting.figures.style import save

    wanted = filters(where, shots, method=method, dataset=dataset, preset=preset)
    request = plots.Request(
        open_library(mine),
        runs or [],
        wanted,
        against,
        setting,
        interval,
        images,
        split,
        classes or [],
        count,
    )
    target = out.expanduser() if out else results_root() / "figures" / kind
    for path in save(plots.draw(kind, request), target / kind if target.is_dir() else target):
        print(path)
