"""`fsbench prepare`"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from fsbench.data.store import Dataset


def prepare(
    dataset: Annotated[
        str, typer.Argument(help="A name from `fsbench list datasets`, or a path to your own data.")
    ],
    source: Annotated[
        Path | None, typer.Option(help="The folder, archive or list that holds the images.", metavar="PATH")
    ] = None,
    size: Annotated[
        int | None,
        typer.Option(
            min=1, max=2048, help="Decode at this many pixels now. Other sizes are decoded on first use."
        ),
    ] = None,
    skip_unreadable: Annotated[
        bool, typer.Option("--skip-unreadable", help="Leave out images that cannot be read, and record that.")
    ] = False,
    pool: Annotated[
        bool,
        typer.Option("--pool", help="Ignore your data's own train/val/test division and split it by class."),
    ] = False,
) -> None:
    """Read a dataset into the store, downloading it if it has a public source."""
    from fsbench.data import prepare as preparing

    show_summary(preparing.prepare(dataset, source, size=size, skip_unreadable=skip_unreadable, pool=pool))


def show_summary(dataset: "Dataset") -> None:
    from rich.table import Table
    from rich.text import Text

    from fsbench.cli.console import out
    from fsbench.data.cards import SPLITS

    out.print(
        Text.assemble((dataset.name, "bold"), f" {dataset.fingerprint}, in {dataset.folder}"), soft_wrap=True
    )
    table = Table("split", box=None, pad_edge=False)
    for heading in ("classes", "images", "images a class"):
        table.add_column(heading, justify="right")
    for split in SPLITS:
        counts = dataset.counts(split).values()
        extremes = sorted({min(counts), max(counts)}) if counts else []
        table.add_row(split, f"{len(counts):,}", f"{sum(counts):,}", " to ".join(f"{n:,}" for n in extremes))
    out.print(table)
    if dataset.benchmark:
        out.print("This copy matches the published benchmark.")
    else:
        reasons = "; ".join(dataset.differences)
        out.print(Text(f"Not comparable with published results: {reasons}.", "yellow"), soft_wrap=True)
    for line in dataset.skipped[:10]:
        out.print(Text(f"Skipped {line}"), soft_wrap=True)
