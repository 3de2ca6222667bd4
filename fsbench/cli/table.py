"""fsbench table, and the options that every report shares."""

from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from fsbench.cli.options import given
from fsbench.errors import UserError

if TYPE_CHECKING:
    from fsbench.reporting.layout import Table
    from fsbench.reporting.results import Library

Format = Annotated[Literal["rich", "markdown", "latex", "csv"], typer.Option("--format")]
Methods = Annotated[list[str] | None, typer.Option("--method", help="Only these, as in pn,vlcl.")]
Datasets = Annotated[list[str] | None, typer.Option("--dataset", help="Only tests on these.")]
Presets = Annotated[list[str] | None, typer.Option("--preset", help="Only these.")]
Backbones = Annotated[list[str] | None, typer.Option("--backbone", help="Only these.")]
Shots = Annotated[list[int] | None, typer.Option("--shots", help="Only tests at these shots.")]
Where = Annotated[
    list[str] | None,
    typer.Option("--where", metavar="KEY=VALUE", help="Only runs with this setting, as in beta=1,2."),
]
Interval = Annotated[
    Literal["episodes", "disjoint", "seeds"],
    typer.Option(help="What ± is over: episodes, tasks that never reuse an image, or training seeds."),
]
Mine = Annotated[bool, typer.Option("--mine", help="Leave out the records in results/reference.")]


def filters(
    where: list[str] | None, shots: list[int] | None = None, **lists: list[str] | None
) -> dict[str, Any]:
    from fsbench.reporting.selection import conditions, split

    named = {key: split(words or []) for key, words in lists.items()}
    return conditions(where or []) | given(named | {"shots": shots})


def open_library(mine: bool = False) -> "Library":
    from fsbench.cli.console import err
    from fsbench.reporting.results import load

    library = load(reference=not mine)
    for problem in library.problems:
        err.print(f"Left out: {problem}", markup=False, soft_wrap=True)
    return library


def show(tables: "list[Table]", format: str) -> None:
    from rich.segment import Segments

    from fsbench.cli.console import out
    from fsbench.reporting import formats, terminal

    if format == "rich":
        out.print(Segments(terminal.segments(tables, out.width)), crop=False, end="")
    else:
        print(formats.WRITERS[format](tables), end="")


def table(
    name: Annotated[
        str | None,
        typer.Argument(
            help="table1 to table4, dogs, mom, conv4, omniglot or cross-domain.  [default: all runs]"
        ),
    ] = None,
    format: Format = "rich",
    method: Methods = None,
    dataset: Datasets = None,
    preset: Presets = None,
    backbone: Backbones = None,
    shots: Shots = None,
    where: Where = None,
    rows: Annotated[
        list[str] | None, typer.Option(help="Settings, as in method,beta.  [default: method]")
    ] = None,
    columns: Annotated[list[str] | None, typer.Option(help="As in dataset,shots.  [default: shots]")] = None,
    interval: Interval = "episodes",
    commands: Annotated[
        bool, typer.Option("--commands", help="Add each result's command, training time and hardware.")
    ] = False,
    mine: Mine = False,
) -> None:
    """Show results: all of them, an ablation, or a paper's table beside its published numbers."""
    from fsbench.cli.console import err
    from fsbench.reporting.selection import split
    from fsbench.reporting.tables import build

    library = open_library(mine)
    wanted = filters(where, shots, method=method, dataset=dataset, preset=preset, backbone=backbone)
    tables = build(library, name, wanted, split(rows or []), split(columns or []), interval, commands)
    if tables:
        show(tables, format)
    elif library.measurements:
        raise UserError(library.why_none(wanted))
    else:
        err.print(library.why_none(wanted), markup=False, soft_wrap=True)
    if unfinished := sum(record.status != "finished" for record in library.records.values()):
        err.print(f"Not shown: {unfinished} unfinished or failed. See `fsbench status`.", markup=False)
