"""fsbench reproduce"""

from typing import Annotated

import typer

from fsbench.cli.executors import Preset, Seeds, Where, with_executor
from fsbench.errors import UserError


@with_executor
def reproduce(
    where: Where,
    name: Annotated[str, typer.Argument(help="table1, table2, table3, table4, dogs, mom or all.")],
    dataset: Annotated[
        str | None, typer.Option(help="Only this dataset's columns, or a stand-in such as cub2010.")
    ] = None,
    preset: Preset = None,
    seed: Seeds = None,
    skip_missing: Annotated[
        bool, typer.Option("--skip-missing", help="Leave out the runs whose dataset is not prepared.")
    ] = False,
) -> None:
    """Launch the runs that a paper's table needs and that are not there yet."""
    from fsbench.cli.launching import launch
    from fsbench.cli.progress import say
    from fsbench.launch.reproduce import plan_tables

    plan = plan_tables(name, dataset=dataset, preset=preset, seeds=seed or [], gpu=where.gpu)
    lacking = f"{name} needs {', '.join(plan.missing)}"
    if plan.missing and not (plan.tasks and (skip_missing or where.dry_run)):
        lines = [f"{lacking}. Nothing has been started.", *dict.fromkeys(plan.missing.values())]
        if plan.tasks:
            lines.append(
                f"Or add --skip-missing to launch the {len(plan.tasks)} runs that need none of them."
            )
        raise UserError("\n\n".join(lines))
    if plan.missing:
        say(f"{lacking} too. Those runs are left out" + ("." if skip_missing else ", as by --skip-missing."))

    finished = launch(plan.tasks, where)
    if not where.dry_run:
        words = ["fsbench table", *[name] * (name.lower() != "all"), "--preset", plan.preset]
        words += ["--dataset", dataset] if dataset and name.lower() != "all" else []
        say(f"{'When they end' if finished is None else 'Now'}: {' '.join(words)}")
    if finished is False:
        raise typer.Exit(1)
