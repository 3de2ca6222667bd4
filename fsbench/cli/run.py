"""fsbench run"""

import json
from typing import Annotated, Any

import typer

from fsbench.cli.executors import Preset, Seeds, Where, with_executor
from fsbench.cli.options import Assignments, Json, Plugins, given


@with_executor
def run(
    where: Where,
    method: Annotated[list[str], typer.Option(help="A name from `fsbench list methods`, or a TOML recipe.")],
    dataset: Annotated[list[str], typer.Option(help="A name from `fsbench list datasets`, or a path.")],
    backbone: Annotated[
        list[str] | None, typer.Option(help="conv4, resnet12, wrn28_10 or a timm model.")
    ] = None,
    preset: Preset = None,
    train_shots: Annotated[
        list[int] | None, typer.Option(help="Shots in training episodes.  [default: 1]")
    ] = None,
    steps: Annotated[list[int] | None, typer.Option(help="Training steps.")] = None,
    seed: Seeds = None,
    assignments: Assignments = None,
    plugins: Plugins = None,
    as_json: Json = False,
) -> None:
    """Train a method and score it on the test classes.

    Several values, as in --method pn cl --seed 0 1 2 --set beta=1,2, make a grid of runs.
    """
    from fsbench import records
    from fsbench.cli.launching import launch
    from fsbench.launch.grid import expand, parse_axes, parse_names

    axes = given({"backbone": backbone, "train.shots": train_shots, "train.steps": steps, "seed": seed})
    axes |= parse_axes(assignments or [], axes)
    method, dataset = parse_names(method), parse_names(dataset)
    tasks = expand(method, dataset, axes, preset=preset, plugin_files=plugins or [], gpu=where.gpu)
    finished = launch(tasks, where, show=not as_json)
    if as_json:
        results: list[dict[str, Any]] = []
        for task in tasks:
            record = records.existing(task.id)
            if record and (finished is not None or (task.is_done() and not where.force)):
                results.append(record.model_dump(mode="json"))
            else:
                state = "planned" if where.dry_run else "queued" if finished is None else "failed"
                results.append(
                    {"id": task.id, "status": state, "spec": task.job.spec.model_dump(mode="json")}
                )
        print(json.dumps(results if len(results) > 1 else results[0], indent=1))
    if finished is False:
        raise typer.Exit(1)
