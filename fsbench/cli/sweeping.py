"""Runs a planned sweep where the options say, and shows its trials."""

import json
import uuid
from dataclasses import asdict

from fsbench import runner
from fsbench.cli.console import out
from fsbench.cli.executors import Where
from fsbench.cli.following import counted, plain_table
from fsbench.cli.launching import already_queued, describe_place, interruptible, start
from fsbench.cli.progress import say, show_scores
from fsbench.errors import UserError
from fsbench.launch import local
from fsbench.launch.grid import spell
from fsbench.launch.search import Sweep
from fsbench.launch.study import Study
from fsbench.launch.tasks import Task
from fsbench.launch.trials import Trial, best, run_trials


def conduct(sweep: Sweep, asked: int | None, where: Where, as_json: bool) -> bool:
    """`asked` is the number of trials, if it was typed. Whether nothing went wrong."""
    if asked and asked > sweep.trials:
        say(f"There are only {sweep.trials} settings to try, so there will be no more trials than that.")
    if where.dry_run:
        _list(sweep, where, as_json)
        return True
    study = Study(sweep)
    study.refresh(asked)
    active = already_queued([sweep], where)
    if where.force:
        if active or any(Trial.of(trial).state == "running" for trial in study.trials()):
            raise UserError(
                f"Jobs are working on {sweep.id}. Stop them before --force, as with `fsbench cancel`."
            )
        study.discard()
        study.refresh(asked)
    remaining = study.remaining()
    say(f"{sweep.id} at preset {sweep.jobs[0].spec.preset}: {counted(remaining, 'trial')} to go.")

    if where.executor == "inline":
        with interruptible() as observer:
            for trial in run_trials(sweep, observer, uuid.uuid4().hex):
                say(str(trial))
    elif remaining:
        if active:
            say(f"It has {counted(len(active), 'worker')} already.")
        if start([sweep] * (min(remaining, _jobs(where)) - len(active)), active, where) is None:
            say("The same command shows the trials, and the best setting once they have ended.")
            _show(sweep, study, as_json)
            return True
    trials = _show(sweep, study, as_json)
    if left := study.remaining():
        say(f"Not finished: {counted(left, 'trial')} to go. The same command continues the sweep.")
    return bool(best(trials)) and not left and all(trial.state != "failed" for trial in trials)


def _jobs(where: Where) -> int:
    return where.resources.jobs if where.resources else where.jobs or local.usual_jobs()


def _list(sweep: Sweep, where: Where, as_json: bool) -> None:
    listed = [(params, sweep.job(params)) for params in sweep.first[: sweep.trials]]
    if as_json:
        trials = [{"params": params, "run": job.spec.id} for params, job in listed]
        print(json.dumps({"id": sweep.id, "trials": trials, "best": None}, indent=1))
        return
    rows = [
        (
            job.spec.id,
            "finished" if runner.finished(job) and not where.force else "to run",
            " ".join(spell(params)),
        )
        for params, job in listed
    ]
    if rows:
        out.print(plain_table(("Run", "State", "Setting"), rows), soft_wrap=True)
    space = [f"{key}={each.low:g}:{each.high:g}{':log' * each.log}" for key, each in sweep.ranges.items()]
    space += [f"{key}={','.join(map(str, values))}" for key, values in sweep.choices.items()]
    text = f"{sweep.id} at preset {sweep.jobs[0].spec.preset}: {counted(sweep.trials, 'trial')}"
    if sampled := sweep.trials - len(listed):
        text += f", {sampled} of them chosen by TPE from {' '.join(space)}"
    out.print(f"{text}; {describe_place(where, sweep.trials)}.", markup=False, soft_wrap=True)


def _show(sweep: Sweep, study: Study, as_json: bool) -> list[Trial]:
    trials = [Trial.of(trial) for trial in study.trials()]
    winner = best(trials)
    if as_json:
        result = {"id": sweep.id, "trials": list(map(asdict, trials)), "best": winner and asdict(winner)}
        print(json.dumps(result, indent=1))
        return trials
    rows = [
        (
            str(trial.number),
            " ".join(spell(trial.params)),
            trial.state,
            "" if trial.validation is None else f"{trial.validation:.2f}",
            trial.run,
        )
        for trial in trials
    ]
    if rows:
        out.print(plain_table(("Trial", "Setting", "State", "Validation", "Run"), rows), soft_wrap=True)
    for trial in trials:
        if trial.error:
            say(str(trial))
    if winner and (record := runner.finished(job := sweep.job(winner.params))) and record.validation:
        heading = "Best so far" if study.remaining() else "Best"
        score = f"validation {record.validation.accuracy:.2f} ± {record.validation.ci95:.2f}"
        out.print(f"\n{heading}: {' '.join(spell(winner.params))}, {score}", markup=False, soft_wrap=True)
        if not study.remaining():  # a test score seen earlier could steer the search
            show_scores(Task(job=job, label="").shown(record))
    return trials
