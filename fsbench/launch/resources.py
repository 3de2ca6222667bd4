"""What a SLURM job asks for: the cluster profile, then flags."""

import math
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

from platformdirs import user_config_path
from pydantic import AfterValidator, Field, PositiveInt, StrictBool, field_validator

from fsbench.errors import UserError
from fsbench.files import read_toml
from fsbench.settings.base import Settings
from fsbench.settings.run import OneOrMore
from fsbench.spec import parse


def _one_line(text: str) -> str:
    if text.splitlines() != [text]:
        raise ValueError("it must be one line of text")
    return text


Line = Annotated[str, Field(coerce_numbers_to_str=True), AfterValidator(_one_line)]  # of the job script
Option = Annotated[str, Field(pattern=r"^[a-z][a-z-]*$")]

_MINUTES = {"d": 24 * 60, "h": 60, "m": 1}
_OURS = {"array", "job-name", "output", "error", "signal", "time", "cpus-per-task", "nodes", "ntasks"}


class Resources(Settings):
    partition: Line | None = None
    account: Line | None = None
    qos: Line | None = None
    constraint: Line | None = None
    gpus: Line = "1"
    cpus: PositiveInt = 4
    memory: Line = "16G"
    time: PositiveInt = 240  # minutes; a longer run requeues itself
    jobs: PositiveInt = 8  # at once
    setup: Annotated[tuple[str, ...], OneOrMore] = ()
    sbatch: dict[Option, StrictBool | Line] = {}  # noqa: RUF012 (pydantic copies defaults)

    @field_validator("gpus")
    @classmethod
    def _check_gpus(cls, gpus: str) -> str:
        if not re.fullmatch(r"([\w.-]+:)?[01]", gpus):
            raise ValueError("a run uses one GPU: write 1, a type as in a100:1, or 0 for none")
        return gpus

    @field_validator("memory")
    @classmethod
    def _read_memory(cls, memory: str) -> str:
        if not (match := re.fullmatch(r"(\d+) ?([MGT])B?|(\d{1,3})|default", memory, flags=re.IGNORECASE)):
            raise ValueError("write it as in 32G or 500M, or `default` to leave it to the cluster")
        return f"{match[1]}{match[2].upper()}" if match[1] else f"{match[3]}G" if match[3] else "default"

    @field_validator("time", mode="before")
    @classmethod
    def _read_time(cls, time: object) -> int:
        if match := re.fullmatch(r"(\d+(?:\.\d+)?) ?([dhm])?", str(time), flags=re.IGNORECASE):
            return math.ceil(float(match[1]) * _MINUTES[(match[2] or "m").lower()])
        # Not 12:00, which is hours to most people and minutes to SLURM.
        if match := re.fullmatch(r"(?:(\d+)-|(?=\d+:\d\d:))(\d+)(?::(\d\d))?(?::(\d\d))?", str(time)):
            days, hours, minutes, seconds = (int(part or 0) for part in match.groups())
            return (days * 24 + hours) * 60 + minutes + math.ceil(seconds / 60)
        raise ValueError("write it as in 90m, 12h, 2d or 1-12:00:00")

    @field_validator("sbatch")
    @classmethod
    def _check_sbatch(cls, options: dict[str, Any]) -> dict[str, Any]:
        if ours := _OURS & options.keys():
            raise ValueError(f"fsbench sets {min(ours)} itself")
        return options

    @property
    def has_gpu(self) -> bool:
        return not self.gpus.endswith("0")

    def __str__(self) -> str:
        named = self.model_dump(include={"partition", "account", "qos", "constraint"}, exclude_none=True)
        sizes = {"gpus": self.gpus, "cpus": self.cpus, "memory": self.memory, "time": f"{self.time} min"}
        return ", ".join(f"{key} {value}" for key, value in (named | sizes | self.sbatch).items())


def usual_profile() -> Path:
    return user_config_path("fsbench") / "cluster.toml"


def load(flags: Mapping[str, Any] | None = None, profile: str | Path | None = None) -> Resources:
    """The later winning: sbatch's own variables, the profile, flags."""
    values: dict[str, Any] = {
        key: value
        for key in ("partition", "account", "qos", "constraint")
        if (value := os.environ.get(f"SBATCH_{key.upper()}"))
    }
    named = profile or os.environ.get("FSBENCH_CLUSTER")
    path = Path(named or usual_profile()).expanduser()
    if named or path.exists():
        values |= read_toml(path)
        try:
            parse(Resources, values)
        except UserError as error:
            raise UserError(f"In {path}: {error}") from None
    return parse(Resources, values | dict(flags or {}))
