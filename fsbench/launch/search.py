"""What a sweep searches. Everything is planned at the start, so no later edit reaches a trial."""

import math
import re
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from fsbench.data.prepare import find
from fsbench.errors import UserError, unknown
from fsbench.files import digest, slug
from fsbench.launch.grid import MOST_RUNS, combinations, parse_axes, spell_value
from fsbench.overrides import ALIASES, flatten, merge, nest
from fsbench.planning import plan
from fsbench.settings.base import Settings
from fsbench.spec import Job, Spec, parse

PAPER_BETAS = (0.5, 1.0, 2.0, 5.0)  # Luo et al. 2021, Table 4
SAMPLERS = ("grid", "tpe")
_TPE_TRIALS = 20

Params = dict[str, Any]


class Range(Settings):
    low: float
    high: float
    log: bool = False
    whole: bool = False

    def tidy(self, value: float) -> float:
        """Rounded to about a thousandth of the range, so that a person can type it."""
        if self.whole:
            return round(value)
        scale = min(self.high - self.low, 10 * value if self.log else math.inf)
        return min(max(round(value, 3 - math.floor(math.log10(scale))), self.low), self.high)


class Sweep(Settings):
    id: str
    choices: dict[str, list[Any]]
    ranges: dict[str, Range]
    jobs: list[Job]  # one for each combination of the choices, at the low end of each range
    first: list[Params]  # tried before the sampler is asked
    samples: bool  # whether TPE goes on after those
    trials: int
    prune: bool = False
    storage: str | None = None

    @property
    def key(self) -> str:
        return self.id

    @property
    def label(self) -> str:
        spec = self.jobs[0].spec
        return f"sweep of {', '.join([*self.ranges, *self.choices])}: {spec.method} {spec.dataset}"

    @property
    def most_trials(self) -> int:
        if not self.samples:
            return len(self.first)
        sizes = [each.high - each.low + 1 if each.whole else math.inf for each in self.ranges.values()]
        return int(min(MOST_RUNS, len(self.jobs) * math.prod(sizes)))

    def job(self, params: Params) -> Job:
        """The same as `fsbench run --set` of these parameters plans."""
        index = 0
        for key, values in self.choices.items():
            index = index * len(values) + values.index(params[key])
        return _with(self.jobs[index], {key: params[key] for key in self.ranges})

    @cached_property
    def _choices_by_run(self) -> dict[str, Params]:
        return {job.spec.id: cell for cell, job in zip(combinations(self.choices), self.jobs, strict=True)}

    def params_of(self, spec: Mapping[str, Any], run_id: str) -> Params | None:
        """The parameters that give this run, if it lies in the space."""
        values, base = {key: _setting(spec, key) for key in self.ranges}, self.jobs[0].spec
        if (spec.get("method"), spec.get("plugins")) != (base.method, base.plugins) or not all(
            isinstance(values[key], int | float) and each.low <= values[key] <= each.high
            for key, each in self.ranges.items()
        ):
            return None
        try:
            lowest = parse(Spec, merge(spec, nest({key: each.low for key, each in self.ranges.items()})))
        except UserError:  # another version's settings
            return None
        choice = self._choices_by_run.get(lowest.id)
        return None if choice is None or self.job(values | choice).spec.id != run_id else values | choice


def _with(job: Job, values: Params) -> Job:
    if not values:
        return job
    return job.model_copy(update={"spec": parse(Spec, merge(job.spec.model_dump(mode="json"), nest(values)))})


def _setting(spec: Mapping[str, Any], key: str) -> Any:
    return flatten(spec).get(ALIASES.get(key, key))


def parse_params(texts: Sequence[str]) -> dict[str, list[Any] | Range | None]:
    """`key=1,2,5`, `key=LOW:HIGH`, `key=LOW:HIGH:log`, or a bare `beta`, which gives None."""
    params: dict[str, list[Any] | Range | None] = {}
    for text in texts:
        key, equals, value = map(str.strip, text.partition("="))
        if key in params:
            raise UserError(f"--param names {key} twice. Give all its values at once, as in {key}=1,2,5.")
        if re.fullmatch(r"[-+.\d][^,]*:[^,]*", value):
            params[key] = _parse_range(text, *value.split(":"))
        else:
            params[key] = parse_axes([text])[key] if equals else None
    return params


def _parse_range(text: str, low: str, high: str, *scale: str) -> Range:
    try:
        found = Range(low=float(low), high=float(high), log=bool(scale))
    except ValueError:
        found = None
    if not found or scale not in ((), ("log",)):
        raise UserError(f"Cannot read the range {text!r}. Write it as in lr=0.01:0.3 or lr=0.01:0.3:log.")
    if found.low >= found.high or (found.log and found.low <= 0):
        raise UserError(f"The range {text!r} must run from low to high, and above 0 on a log scale.")
    return found


def plan_sweep(
    method: str,
    dataset: str | Path,
    params: Mapping[str, list[Any] | Range | None] | None = None,
    *,
    settings: Mapping[str, Any] | None = None,
    sampler: str | None = None,
    trials: int | None = None,
    prune: bool = False,
    storage: str | None = None,
    **options: Any,
) -> Sweep:
    """Lists alone make a grid, and a range calls for TPE. `options` go to `planning.plan`.

    A bare beta tries the paper's four values, and then TPE between 0.1 and 10 if more trials are asked for.
    """
    params, settings, data = dict(params or {"beta": None}), dict(settings or {}), find(str(dataset))
    _check_request(params, settings, sampler)
    first: list[Params] = []
    if params.get("beta", ...) is None:
        searches = sampler == "tpe" or any(isinstance(each, Range) for each in params.values())
        wide = Range(low=0.1, high=10, log=True)
        params["beta"] = wide if searches or len(params) == 1 else list(PAPER_BETAS)
        first = [{"beta": beta} for beta in PAPER_BETAS if len(params) == 1 and not searches]
    lists = {key: _distinct(each) for key, each in params.items() if isinstance(each, list)}
    ranges = {key: each for key, each in params.items() if isinstance(each, Range)}
    if sampler == "grid" and ranges and not first:
        raise UserError(f"A grid needs a list of values, as in {min(ranges)}=1,2,5, and not a range.")

    def planned(values: Params) -> Job:
        return plan(method, data, settings=settings | values, **options)

    cells = combinations(lists)
    low, high = ({key: getattr(each, end) for key, each in ranges.items()} for end in ("low", "high"))
    jobs = [planned(cell | low) for cell in cells]
    for cell, job in zip(cells, jobs, strict=True):
        if ranges and _ranged(job, high) != planned(cell | high):
            raise UserError(
                f"{' or '.join(ranges)} cannot take a range, as other settings follow from it. List values."
            )
    _check_comparable([*jobs, _with(jobs[0], high)])

    spec = jobs[0].spec.model_dump(mode="json")
    ranges = {
        key: each.model_copy(update={"whole": isinstance(_setting(spec, key), int)})
        for key, each in sorted(ranges.items())
    }
    choices = {key: [_storable(value) for value in values] for key, values in lists.items()}
    if not ranges and sampler != "tpe":
        first = combinations(choices)
    space = [[job.spec.id for job in jobs], choices, {key: each.model_dump() for key, each in ranges.items()}]
    sweep = Sweep(
        id=f"sweep-{slug(spec['method'])}-{slug(data.name)}-{digest(space)}",
        choices=choices,
        ranges=ranges,
        jobs=jobs,
        first=first,
        samples=sampler != "grid" and (bool(ranges) or not first),
        trials=trials or len(first) or _TPE_TRIALS,
        prune=prune,
        storage=storage,
    )
    return sweep.model_copy(update={"trials": min(sweep.trials, sweep.most_trials)})


def _ranged(job: Job, values: Params) -> Job | None:
    try:
        return _with(job, values)
    except UserError:  # such as stage.steps, which is no part of this spec
        return None


def _check_request(params: Mapping[str, Any], settings: Mapping[str, Any], sampler: str | None) -> None:
    if sampler and sampler not in SAMPLERS:
        raise unknown("sampler", sampler, SAMPLERS)
    fixed = {ALIASES.get(key, key) for key in settings}
    for key, values in params.items():
        if values is None and key != "beta":
            raise UserError(
                f"Give the values of {key}, as in --param {key}=1,2,5 or --param {key}=0.1:10:log."
            )
        if key.partition(".")[0] in ("test", "runtime"):
            raise UserError(f"{key} changes nothing that a run learns, so there is nothing to sweep.")
        if key == "seed":
            raise UserError(
                "The best seed is luck, not a setting. For several, use `fsbench run --seed 0 1 2`."
            )
        if ALIASES.get(key, key) in fixed:
            raise UserError(f"{key} is both fixed and swept. Leave out one of the two.")


def _check_comparable(jobs: Sequence[Job]) -> None:
    specs = [job.spec for job in jobs]
    if not all(spec.validation.count for spec in specs):
        raise UserError(
            f"A sweep chooses by validation accuracy, and these runs on {specs[0].dataset} have none. "
            "It needs validation classes, and validation.count above 0."
        )
    tasks = {(spec.train.shots, spec.validation.ways, spec.validation.queries) for spec in specs}
    if len(tasks) > 1:
        raise UserError(
            "These trials would be validated on different tasks, so their accuracies cannot be compared. "
            "Sweep once for each number of shots or ways."
        )


def _distinct(values: list[Any]) -> list[Any]:
    return [value for index, value in enumerate(values) if value not in values[:index]]


def _storable(value: Any) -> Any:
    """Optuna keeps only plain values."""
    return spell_value(value) if isinstance(value, list | dict) else value
