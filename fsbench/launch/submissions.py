"""A submission: the jobs of one command, with their frozen work, logs and fates, in one folder."""

import os
import time
import uuid
from collections.abc import Sequence
from pathlib import Path
from typing import Literal, Protocol

from filelock import FileLock
from pydantic import BaseModel, Field

from fsbench.errors import UserError
from fsbench.launch.notes import Attempt, Note, jobs_root
from fsbench.paths import data_root, results_root

MANIFEST = "submission.json"


class Work(Protocol):
    """A Task, or a Sweep, which each of its workers gets whole."""

    @property
    def id(self) -> str: ...
    @property
    def key(self) -> str: ...
    @property
    def label(self) -> str: ...
    def model_dump_json(self) -> str: ...


class Entry(BaseModel):
    id: str
    key: str
    label: str


class Submission(Note):
    """It is plain, so that `status` reads it without the plug-ins or the code that its jobs need."""

    executor: Literal["local", "slurm"] = "local"
    kind: Literal["task", "sweep"] = "task"
    owner: int = 0
    code: str = ""
    entries: tuple[Entry, ...] = ()
    job_ids: tuple[str, ...] = ()
    folder: Path = Field(default=Path(), exclude=True)

    @property
    def name(self) -> str:
        return self.folder.name

    @property
    def code_folder(self) -> Path:
        """It goes first on a job's PYTHONPATH."""
        return jobs_root() / "code" / self.code

    @property
    def launcher_lock(self) -> FileLock:
        """Held while a local submission runs."""
        return FileLock(self.folder / "launcher.lock")

    def save(self) -> None:
        self.write(self.folder / MANIFEST)

    def work(self, index: int) -> Path:
        return self.folder / f"{index}.work.json"

    def attempt(self, index: int) -> Attempt:
        return Attempt.read(self.folder / f"{index}.json")

    def note(self, index: int, **changes: object) -> None:
        self.attempt(index).model_copy(update=changes).write(self.folder / f"{index}.json")

    def cancellation(self, index: int) -> Path:
        return self.folder / f"{index}.cancelled"

    def log(self, index: int) -> Path:
        if self.job_ids:
            return self.folder / f"{self.job_ids[index]}_0_log.out"  # submitit's name for it
        return self.folder / f"{index}.log"

    def environment(self, threads: int) -> dict[str, str]:
        """The variables that bind a job to this command's folders."""
        return {
            "FSBENCH_DATA": str(data_root()),
            "FSBENCH_RESULTS": str(results_root()),
            "HF_HUB_OFFLINE": "1",  # planning has fetched the weights, and a node may have no network
            "OMP_NUM_THREADS": str(threads),
        }


def create(works: Sequence[Work], executor: Literal["local", "slurm"]) -> Submission:
    """Freeze the code and the work. The executor saves the submission as it starts it."""
    from fsbench.launch.snapshot import freeze
    from fsbench.launch.tasks import Task

    if os.pathsep in str(results_root()):
        raise UserError(f"Jobs cannot load code from a path with {os.pathsep!r}. Set FSBENCH_RESULTS.")
    submission = Submission(
        executor=executor,
        kind="task" if isinstance(works[0], Task) else "sweep",
        owner=os.getuid(),
        code=freeze().name,
        entries=tuple(Entry(id=work.id, key=work.key, label=work.label) for work in works),
        folder=jobs_root() / f"{time.strftime('%Y%m%d-%H%M%S', time.gmtime())}-{uuid.uuid4().hex[:6]}",
    )
    submission.folder.mkdir()
    for index, work in enumerate(works):
        submission.work(index).touch(0o600)  # a sweep's database URL may hold a password
        submission.work(index).write_text(work.model_dump_json(), encoding="utf-8")
    return submission


def read(folder: Path) -> Submission:
    return Submission.read(folder / MANIFEST).model_copy(update={"folder": folder})


def read_all() -> list[Submission]:
    """The oldest first."""
    manifests = sorted(jobs_root().glob(f"*/{MANIFEST}"), key=lambda path: path.stat().st_mtime_ns)
    return [read(path.parent) for path in manifests]
