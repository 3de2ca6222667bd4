"""A sweep's Optuna study, shared by workers that may die at any moment.

Every change happens under one lock. A running trial's worker holds a lock of that trial's too, which dies
with the worker: Optuna's own heartbeat does not work on a journal file.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import optuna
from filelock import FileLock
from optuna.storages import BaseStorage, JournalStorage, RDBStorage
from optuna.storages.journal import JournalFileBackend
from optuna.trial import FrozenTrial, TrialState

from fsbench import records, runner
from fsbench.errors import UserError
from fsbench.launch import sampling
from fsbench.launch.notes import Progress, is_held
from fsbench.launch.search import Params, Sweep
from fsbench.paths import results_root
from fsbench.records import Choice, Record

JOURNAL = "journal.log"
_PRUNER = optuna.pruners.MedianPruner(n_startup_trials=3)


class Study:
    def __init__(self, sweep: Sweep) -> None:
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        self.sweep, self.folder = sweep, results_root() / "sweeps" / sweep.id
        self.lock = FileLock(self.folder / "lock")
        with self.lock:  # SQLite's tables, too, are made by one worker at a time
            self.storage = self._connect()

    def _connect(self) -> BaseStorage:
        if not self.sweep.storage:
            return JournalStorage(JournalFileBackend(str(self.folder / JOURNAL)))
        from sqlalchemy.exc import SQLAlchemyError

        try:
            return RDBStorage(self.sweep.storage)
        except (SQLAlchemyError, ImportError) as error:
            raise UserError(
                f"Cannot open the --storage database: {error.__cause__ or error}\n"
                "It takes a URL such as postgresql://host/name, whose driver must be installed."
            ) from None

    @contextmanager
    def _open(self) -> Iterator[optuna.Study]:
        """The study as it stands now, with the trials of dead workers set waiting."""
        with self.lock:
            study = self._load()
            records.check_format(study.user_attrs.get("format", records.FORMAT), self.folder)
            for trial in study.get_trials(deepcopy=False, states=[TrialState.RUNNING]):
                if not is_held(self.trial_lock(run := trial.user_attrs["run"])):
                    self.storage.set_trial_state_values(self._id(study, run), TrialState.WAITING)
            yield study

    def _load(self) -> optuna.Study:
        name, storage = self.sweep.id, self.storage
        if name in optuna.get_all_study_names(storage):
            return optuna.load_study(study_name=name, storage=storage)
        study = optuna.create_study(study_name=name, storage=storage, direction="maximize")
        study.set_user_attr("format", records.FORMAT)
        return study

    def _id(self, study: optuna.Study, run: str) -> int:
        [number] = [each.number for each in study.get_trials(deepcopy=False) if each.user_attrs["run"] == run]
        study_id = self.storage.get_study_id_from_name(study.study_name)
        return self.storage.get_trial_id_from_study_id_trial_number(study_id, number)

    def _budget(self, study: optuna.Study) -> int:
        return min(study.user_attrs.get("trials", self.sweep.trials), self.sweep.most_trials)

    def trial_lock(self, run: str) -> FileLock:
        return FileLock(self.folder / "locks" / run)

    def trials(self) -> list[FrozenTrial]:
        with self._open() as study:
            return study.trials

    def remaining(self) -> int:
        """How many trials are unfinished or not begun."""
        with self._open() as study:
            trials, budget = study.trials, self._budget(study)
        sampled = budget - len(trials) if self.sweep.samples else 0
        new = max(len(sampling.untried(self.sweep, trials, budget)), sampled)
        return new + sum(not trial.state.is_finished() for trial in trials)

    def refresh(self, budget: int | None = None) -> None:
        """Bring the study in line with the records, and give failed trials another try.

        The budget is kept in the study, so that workers already at work follow a new one.
        """
        with self._open() as study:
            trials = study.trials
            revised = [self._revise(trial) for trial in trials]
            budget = budget or self._budget(study)
            if any(
                old.state.is_finished() and new is not old for old, new in zip(trials, revised, strict=True)
            ):
                study = self._replace(revised)
            study.set_user_attr("trials", budget)
            known = {trial.user_attrs["run"] for trial in trials}
            for record in records.read_all(reference=False)[0]:
                if record.kind == "run" and record.id not in known and (trial := self._recover(record)):
                    study.add_trial(trial)

    def _revise(self, trial: FrozenTrial) -> FrozenTrial:
        if trial.state == TrialState.FAIL and not trial.user_attrs.get("diverged"):
            return self._trial(trial.params, TrialState.WAITING)
        if trial.state == TrialState.PRUNED and not self.sweep.prune:
            return self._trial(trial.params, TrialState.WAITING)
        if trial.state == TrialState.COMPLETE:
            record = runner.finished(self.sweep.job(trial.params))
            if not (record and record.validation and record.validation.accuracy == trial.value):
                return self._trial(trial.params, TrialState.WAITING)
        return trial

    def _recover(self, record: Record) -> FrozenTrial | None:
        """The trial that a record stands for, be it from a lost study or from `fsbench run`."""
        if (params := self.sweep.params_of(record.spec, record.id)) is None:
            return None
        if record.validation and runner.finished(self.sweep.job(params)):
            curve = record.read_beside(records.CURVES)["validation"] if record.train.steps else {}
            reported = dict(zip(curve.get("step", []), curve.get("accuracy", []), strict=True))
            value = record.validation.accuracy
            return self._trial(params, TrialState.COMPLETE, value=value, intermediate_values=reported)
        if self.sweep.prune and (progress := Progress.read(Progress.path(record.id))).pruned:
            reported = {progress.step: progress.validation}
            return self._trial(params, TrialState.PRUNED, intermediate_values=reported)
        return None

    def _trial(self, params: Params, state: TrialState, **facts: Any) -> FrozenTrial:
        space, notes = sampling.distributions(self.sweep), {"run": self.sweep.job(params).spec.id}
        return optuna.create_trial(state=state, params=params, distributions=space, user_attrs=notes, **facts)

    def discard(self) -> None:
        """Delete the runs, and set every trial waiting: a sampler might never choose it again."""
        with self._open() as study:
            trials = study.trials
            for trial in trials:
                runner.discard(trial.user_attrs["run"])
            self._replace([self._trial(trial.params, TrialState.WAITING) for trial in trials])

    def _replace(self, trials: list[FrozenTrial]) -> optuna.Study:
        optuna.delete_study(study_name=self.sweep.id, storage=self.storage)  # Optuna reopens no trial
        study = self._load()
        study.add_trials(trials)
        return study

    @contextmanager
    def claim(self, worker: str) -> Iterator[Params | None]:
        """The worker's own trial, else one that an earlier command left, a new one, or a sibling's."""
        with self._open() as study:
            if (params := self._choose(study, worker)) is not None:
                run = self.sweep.job(params).spec.id
                lock = self.trial_lock(run)
                lock.acquire()
                self.storage.set_trial_user_attr(trial := self._id(study, run), "worker", worker)
                self.storage.set_trial_state_values(trial, TrialState.RUNNING)
        try:
            yield params
        finally:
            if params is not None:
                lock.release()
                self.trials()  # sets it waiting, unless it has ended

    def _choose(self, study: optuna.Study, worker: str) -> Params | None:
        def owner(trial: FrozenTrial) -> str:
            return trial.user_attrs.get("worker", "")

        waiting = study.get_trials(states=[TrialState.WAITING])
        own = [trial for trial in waiting if owner(trial) == worker]
        left = [trial for trial in waiting if owner(trial).partition("/")[0] != worker.partition("/")[0]]
        if own or left:
            return (own or left)[0].params
        if (params := sampling.propose(self.sweep, study.trials, self._budget(study))) is not None:
            study.add_trial(self._trial(params, TrialState.WAITING))
            return params
        return waiting[0].params if waiting else None  # a sibling's comes last: it is likely to be back

    def report(self, run: str, score: Choice) -> bool:
        """Note a validation score, and say whether the trial does worse than most did by then."""
        with self._open() as study:
            self.storage.set_trial_intermediate_value(
                trial := self._id(study, run), score.step, score.accuracy
            )
            return _PRUNER.prune(study, self.storage.get_trial(trial))

    def end(self, run: str, state: TrialState, value: float | None = None, **notes: Any) -> FrozenTrial:
        with self._open() as study:
            trial = self._id(study, run)
            for key, note in notes.items():
                self.storage.set_trial_user_attr(trial, key, note)
            self.storage.set_trial_state_values(trial, state, None if value is None else [value])
            return self.storage.get_trial(trial)
