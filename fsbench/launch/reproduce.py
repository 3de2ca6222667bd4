"""The tasks that fill the papers' tables."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from fsbench import hardware
from fsbench.data.prepare import find
from fsbench.data.store import Dataset
from fsbench.errors import UserError
from fsbench.launch.grid import spell
from fsbench.launch.tasks import Evaluation, Task
from fsbench.planning import plan
from fsbench.reporting.definitions import Cell, definition, definitions


@dataclass(frozen=True)
class Reproduction:
    tables: list[str]
    preset: str
    tasks: list[Task]
    missing: dict[str, str]  # the datasets that cannot be had, each with the way to get it


def plan_tables(
    name: str,
    *,
    dataset: str | None = None,
    preset: str | None = None,
    seeds: Sequence[int] = (),
    all_rows: bool = False,
    gpu: bool | None = None,
) -> Reproduction:
    """One task for each run of the table `name`, or of `all`, with every evaluation that needs it.

    `all_rows` adds the methods that the paper only quotes. A table that has no others always has them.
    """
    tables = (
        [table for table in definitions().values() if table.has_own_rows]
        if name.lower() == "all"
        else [definition(name)]
    )
    tables = [table.with_work(all_rows) for table in tables]
    if dataset:
        having = [table for table in tables if dataset in table.datasets + table.stand_ins]
        tables = [table.on(dataset) for table in having or tables]  # with none, the first says what it takes
    gpu = hardware.has_gpu() if gpu is None else gpu
    preset = preset or ("paper" if gpu else "cpu")
    cells = [cell for table in tables for cell in table.cells(preset)]

    found: dict[str, Dataset] = {}
    missing: dict[str, str] = {}
    for needed in dict.fromkeys(needed for cell in cells for needed in _needs(cell)):
        try:
            found[needed] = find(needed)
        except UserError as error:
            missing[needed] = str(error)
    possible = [cell for cell in cells if not missing.keys() & _needs(cell)]

    tasks: dict[str, Task] = {}
    for seeded in [{"seed": seed} for seed in seeds] or [{}]:
        for cell in possible:
            settings: dict[str, Any] = cell.settings | seeded
            job = plan(cell.method, found[cell.dataset], preset=preset, settings=settings, gpu=gpu)
            label = " ".join([job.spec.method, cell.dataset, *spell(settings)])
            task = tasks.setdefault(job.spec.id, Task(job=job, label=label))
            if cell.evaluation:
                data = found[cell.evaluation.dataset]
                test = {"test.episodes": job.test.episodes} | cell.evaluation.settings  # the preset's count
                more = Evaluation(dataset=data.name, fingerprint=data.fingerprint, settings=test)
                if more not in task.evaluations:
                    tasks[task.id] = task.model_copy(update={"evaluations": (*task.evaluations, more)})
    return Reproduction([table.name for table in tables], preset, list(tasks.values()), missing)


def _needs(cell: Cell) -> list[str]:
    return [cell.dataset, cell.evaluation.dataset] if cell.evaluation else [cell.dataset]
