"""fsbench reproduce"""

from typing import Annotated

import typer

from fsbench.cli.executors import Preset, Seeds, Where, with_executor
from fsbench.errors import UserError


@with_executor
def reproduce(
    where: Where,
    name: Annotated[str, typer.Argument(help="table1 to table4, dogs, mom, conv4, omniglot or all.")],
    dataset: Annotated[
        str | None, typer.Option(help="Only this dataset's columns, or a stand-in such as cub2010.")
    ] = None,
    preset: Preset = None,
    seed: Seeds = None,
    skip_missing: Annotated[
        bool, typer.Option("--skip-missing", help="Leave out the runs whose dataset is not prepared.")
    ] = False,
    all_rows: Annotated[
        bool, typer.Option("--all-rows", help="Also run the methods that the paper only quotes.")
    ] = False,
) -> None:
    """Launch the runs that a paper's table needs and that are not there yet."""
    from fsbench.cli.launching import launch
    from fsbench.cli.progress import say
    from fsbench.cli.table import table
    from fsbench.launch.reproduce import plan_tables

    plan = plan_tables(
        name, dataset=dataset, preset=preset, seeds=seed or [], all_rows=all_rows, gpu=where.gpu
    )
    lacking = f"Missing datasets: {', '.join(plan.missing)}."
    if plan.missing and not (plan.tasks and (skip_missing or where.dry_run)):
        lines = [f"{lacking} Nothing has been started.", *dict.fromkeys(plan.missing.values())]
        if plan.tasks:
            lines.append(
                f"Or add --skip-missing to launch the {len(plan.tasks)} runs that need none of them."
            )
        raise UserError("\n\n".join(lines))
    if plan.missing:
        say(f"{lacking} Their runs are left out" + ("." if skip_missing else ", as --skip-missing would."))

    finished = launch(plan.tasks, where, show=where.dry_run)
    if where.dry_run:
        return
    for each in plan.tables:
        if finished:
            table(each, preset=[plan.preset], dataset=[dataset] if dataset else None)
        else:
            only = f" --dataset {dataset}" if dataset else ""
            say(f"Afterwards: fsbench table {each} --preset {plan.preset}{only}")
    if finished is False:
        raise typer.Exit(1)
