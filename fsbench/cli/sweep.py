"""fsbench sweep"""

from typing import Annotated

import typer

from fsbench.cli.executors import Preset, Where, with_executor
from fsbench.cli.options import Assignments, Plugins, given
from fsbench.errors import UserError


@with_executor
def sweep(
    where: Where,
    method: Annotated[str, typer.Option(help="A name from `fsbench list methods`, or a TOML recipe.")],
    dataset: Annotated[str, typer.Option(help="A name from `fsbench list datasets`, or a path.")],
    params: Annotated[
        list[str] | None,
        typer.Option(
            "--param",
            metavar="KEY=VALUES",
            help="A setting to sweep, as beta=1,2,5 or lr=0.01:0.3:log.  [default: the paper's betas]",
        ),
    ] = None,
    trials: Annotated[
        int | None,
        typer.Option(min=1, max=1000, help="Trials in all.  [default: the grid, or 20 for a range]"),
    ] = None,
    sampler: Annotated[
        str | None, typer.Option(help="grid or tpe.  [default: grid for lists, tpe for ranges]")
    ] = None,
    prune: Annotated[bool, typer.Option("--prune", help="Stop trials that fall below the median.")] = False,
    storage: Annotated[
        str | None,
        typer.Option(metavar="URL", help="A database for the study, in place of its journal file."),
    ] = None,
    backbone: Annotated[str | None, typer.Option(help="conv4, resnet12, wrn28_10 or a timm model.")] = None,
    preset: Preset = None,
    train_shots: Annotated[int | None, typer.Option(help="Shots in training episodes.  [default: 1]")] = None,
    steps: Annotated[int | None, typer.Option(help="Training steps.")] = None,
    seed: Annotated[int | None, typer.Option(help="The training seed of every trial.  [default: 0]")] = None,
    assignments: Assignments = None,
    plugins: Plugins = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the trials and the best as JSON.")] = False,
) -> None:
    """Search for the setting with the best validation accuracy. Running it again continues it."""
    from fsbench.cli.sweeping import conduct
    from fsbench.launch.grid import parse_axes, parse_names
    from fsbench.launch.search import parse_params, plan_sweep

    if len(parse_names([method])) > 1:
        raise UserError("A sweep takes one method. Sweep once for each.")
    settings = given({"backbone": backbone, "train.shots": train_shots, "train.steps": steps, "seed": seed})
    for key, (value, *others) in parse_axes(assignments or [], settings).items():
        if others:
            raise UserError(f"In a sweep --set fixes one value. To try several, use --param {key}=...")
        settings[key] = value
    planned = plan_sweep(
        method,
        dataset,
        parse_params(params or []),
        settings=settings,
        sampler=sampler,
        trials=trials,
        prune=prune,
        storage=storage,
        preset=preset,
        plugin_files=plugins or [],
        gpu=where.gpu,
    )
    if not conduct(planned, trials, where, as_json):
        raise typer.Exit(1)
