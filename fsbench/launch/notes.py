"""The small files through which jobs on other machines and `fsbench status` learn of each other."""

import json
from pathlib import Path
from typing import Literal, Self

from filelock import BaseFileLock, Timeout
from pydantic import BaseModel, ConfigDict

from fsbench import records
from fsbench.errors import UserError
from fsbench.files import replacing
from fsbench.paths import results_root


def jobs_root() -> Path:
    return results_root() / "jobs"


def is_held(lock: BaseFileLock) -> bool:
    """Whether a living process has the lock."""
    if not Path(lock.lock_file).exists():
        return False
    try:
        with lock.acquire(timeout=0):
            return False
    except Timeout:
        return True


class Note(BaseModel):
    model_config = ConfigDict(defer_build=True)

    format: int = records.FORMAT

    @classmethod
    def read(cls, path: Path) -> Self:
        """The note at `path`, or an empty one if nobody has written it yet."""
        try:
            values = json.loads(path.read_bytes())
            records.check_format(values.get("format") if isinstance(values, dict) else None, path)
            return cls.model_validate(values)
        except FileNotFoundError:
            return cls()
        except ValueError:
            raise UserError(f"{path} is damaged. It holds no results: delete it.") from None

    def write(self, path: Path) -> None:
        with replacing(path) as scratch:
            scratch.write_text(self.model_dump_json(indent=1) + "\n", encoding="utf-8")


class Progress(Note):
    """How far a run has come. It names a path, so it lies outside the run's folder, which people share."""

    step: int = 0
    steps: int = 0
    seconds_left: int | None = None
    validation: float | None = None
    pruned: bool = False
    idle_gpu: bool = False  # the job was given one, and trains on the CPU
    log: Path | None = None

    @staticmethod
    def path(run_id: str) -> Path:
        return jobs_root() / "progress" / f"{run_id}.json"


class Attempt(Note):
    """What has become of one job, over all its requeues."""

    outcome: Literal["finished", "failed", "interrupted"] | None = None
    error: str | None = None
    run: str | None = None  # the one that it last began or resumed,
    step: int = 0  # and after which step
    stalls: int = 0  # starts in a row that got no further than that
