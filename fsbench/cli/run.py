"""fsbench run"""

from typing import Annotated

import typer

from fsbench.cli.options import Assignments, Json, Plugins, given


def run(
    method: Annotated[list[str], typer.Option(help="A name from `fsbench list methods`, or a TOML recipe.")],
    dataset: Annotated[list[str], typer.Option(help="A name from `fsbench list datasets`, or a path.")],
    backbone: Annotated[str | None, typer.Option(help="conv4, resnet12, wrn28_10 or a timm model.")] = None,
    preset: Annotated[str | None, typer.Option(help="paper (default with a GPU), cpu or smoke.")] = None,
    train_shots: Annotated[int | None, typer.Option(help="Shots in training episodes.  [default: 1]")] = None,
    steps: Annotated[int | None, typer.Option(help="Training steps.")] = None,
    seed: Annotated[list[int] | None, typer.Option(help="Training seeds.  [default: 0]")] = None,
    assignments: Assignments = None,
    plugins: Plugins = None,
    force: Annotated[bool, typer.Option("--force", help="Discard earlier work and train again.")] = False,
    as_json: Json = False,
) -> None:
    """Train a method and score it on the test classes."""
    from fsbench import runner
    from fsbench.cli.progress import Display, show_scores
    from fsbench.overrides import parse_assignments
    from fsbench.planning import plan

    settings = given({"backbone": backbone, "train.shots": train_shots, "train.steps": steps})
    settings |= parse_assignments(assignments or [])
    jobs = [
        plan(
            name, data, preset=preset, settings=given({"seed": number}) | settings, plugin_files=plugins or []
        )
        for name in method
        for data in dataset
        for number in seed or [None]
    ]
    for job in jobs:
        if force:
            runner.discard(job.spec.id)
        display = Display()
        try:
            record = runner.execute(job, display)
        finally:
            display.close()
        print(record.to_json()) if as_json else show_scores(record, record.scores)
