"""fsbench compare"""

from typing import Annotated

import typer

from fsbench.cli.table import Datasets, Format, Mine, Presets, Shots, Where, filters, open_library, show


def compare(
    first: Annotated[
        str, typer.Argument(metavar="A", help="A run, runs joined by commas, or a method, as in vlcl,beta=1.")
    ],
    second: Annotated[str, typer.Argument(metavar="B", help="Likewise. The difference is A less B.")],
    all_seeds: Annotated[bool, typer.Option("--all-seeds", help="A run stands for all its seeds.")] = False,
    dataset: Datasets = None,
    preset: Presets = None,
    shots: Shots = None,
    where: Where = None,
    format: Format = "rich",
    mine: Mine = False,
) -> None:
    """Give the paired difference of two runs, or two groups of seeds, with its interval and p-value."""
    from fsbench.reporting import comparison
    from fsbench.reporting.selection import side

    library, wanted = open_library(mine), filters(where, shots, dataset=dataset, preset=preset)
    show(comparison.tables(*(side(library, name, wanted, all_seeds) for name in (first, second))), format)
