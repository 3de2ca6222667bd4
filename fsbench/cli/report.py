"""fsbench report"""

from pathlib import Path
from typing import Annotated

import typer

from fsbench.cli.table import Datasets, Methods, Mine, Presets, Where, filters, open_library


def report(
    out: Annotated[Path | None, typer.Option("--out", "-o", help="[default: results/report.html]")] = None,
    method: Methods = None,
    dataset: Datasets = None,
    preset: Presets = None,
    where: Where = None,
    models: Annotated[
        bool,
        typer.Option("--models", help="Run the models too, for t-SNEs and views. The page then has images."),
    ] = False,
    mine: Mine = False,
) -> None:
    """Write one self-contained HTML page: tables, figures, and each run's settings and provenance."""
    from fsbench.files import replacing
    from fsbench.paths import results_root
    from fsbench.reporting.page import render

    page = render(open_library(mine), filters(where, method=method, dataset=dataset, preset=preset), models)
    target = out.expanduser() if out else results_root()
    if target.is_dir():
        target /= "report.html"
    with replacing(target) as scratch:
        scratch.write_text(page, encoding="utf-8")
    print(target)
