"""A sweep's worker: claim a trial, train its run, tell the study its validation accuracy."""

import traceback
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from optuna.trial import FrozenTrial, TrialState

from fsbench import runner
from fsbench.errors import DivergedError, UserError, describe
from fsbench.launch.grid import spell
from fsbench.launch.notes import Progress
from fsbench.launch.observers import Together
from fsbench.launch.search import Params, Sweep
from fsbench.launch.study import Study
from fsbench.observer import Observer, Stopped
from fsbench.records import Choice, Record
from fsbench.spec import Job

_STATES = {"COMPLETE": "finished", "FAIL": "failed"}


@dataclass(frozen=True)
class Trial:
    number: int
    state: str  # finished, pruned, diverged, failed, running or waiting
    params: Params
    run: str
    validation: float | None  # of a finished trial
    error: str | None

    @classmethod
    def of(cls, trial: FrozenTrial) -> "Trial":
        notes, name = trial.user_attrs, trial.state.name
        state = "diverged" if notes.get("diverged") else _STATES.get(name, name.lower())
        return cls(trial.number, state, trial.params, notes["run"], trial.value, notes.get("error"))

    def __str__(self) -> str:
        outcome = self.error or (self.validation is not None and f"validation {self.validation:.2f}")
        return f"Trial {self.number} {self.state}: {' '.join(spell(self.params))}" + f", {outcome}" * bool(
            outcome
        )


def best(trials: Iterable[Trial]) -> Trial | None:
    """By validation accuracy. The run's id settles a tie, as the order of trials depends on the cluster."""
    finished = [trial for trial in trials if trial.state == "finished"]
    return max(finished, key=lambda trial: (trial.validation, trial.run), default=None)


class Pruning(Observer):
    def __init__(self, study: Study, job: Job) -> None:
        self.study, self.spec = study, job.spec
        self.own = self.pruned = False

    def started(self, record: Record, step: int) -> None:
        self.own = record.id == self.spec.id  # and not the stage before it

    def validated(self, score: Choice) -> None:
        if self.own and self.study.report(self.spec.id, score):
            self.pruned = self.study.sweep.prune and score.step < self.spec.train.steps - 1
            self.score = score

    def should_stop(self) -> bool:
        return self.pruned


def run_trials(sweep: Sweep, observer: Observer, worker: str) -> Iterator[Trial]:
    """Work until the study has nothing left. `worker` is as `submission/index`, the same after a requeue."""
    study = Study(sweep)
    while True:
        if observer.should_stop():
            raise Stopped
        with study.claim(worker) as params:
            if params is None:
                return
            trial = _train(study, sweep.job(params), observer)
        yield Trial.of(trial)


def _train(study: Study, job: Job, observer: Observer) -> FrozenTrial:
    run, pruning = job.spec.id, Pruning(study, job)
    try:
        record = runner.execute(job, Together(observer, pruning))
    except Stopped:
        if not pruning.pruned:
            raise
        observer.scoring()  # training is over
        score = pruning.score
        progress = Progress(
            step=score.step, steps=job.spec.train.steps, validation=score.accuracy, pruned=True
        )
        progress.write(Progress.path(run))
        return study.end(run, TrialState.PRUNED)
    except Exception as error:
        observer.scoring()
        if not isinstance(error, UserError):
            traceback.print_exc()
        return study.end(
            run, TrialState.FAIL, error=describe(error), diverged=isinstance(error, DivergedError)
        )
    assert record.validation
    return study.end(run, TrialState.COMPLETE, record.validation.accuracy)
