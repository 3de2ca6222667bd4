"""Jobs in other processes, without SLURM."""

import json
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from fsbench import environment, records
from fsbench.launch import local, snapshot, submissions, worker
from fsbench.launch.cancelling import cancel
from fsbench.launch.search import plan_sweep
from fsbench.launch.status import overview
from fsbench.launch.tasks import Task
from fsbench.launch.trials import run_trials
from fsbench.observer import Observer

from .helpers import GATED, outcomes, states, until


def test_local_jobs_that_are_killed_or_cancelled_lose_nothing(cli, gate, steps):
    command = (
        "run",
        "--method",
        "cl",
        *GATED,
        "runtime.checkpoint_seconds=0",
        "--steps",
        40,
        "--seed",
        0,
        1,
        2,
    )

    def disturb():
        (killed, process), (cancelled, _) = gate.held(2).items()
        rows = {row.id: row.state for row in overview()[0]}
        [queued] = rows.keys() - {killed, cancelled}
        assert rows == {killed: "running", cancelled: "running", queued: "queued"}
        cancel([queued, cancelled[-12:]])
        os.kill(process, signal.SIGKILL)
        return {killed: "failed", cancelled: "cancelled", queued: "cancelled"}

    with ThreadPoolExecutor() as pool:
        expected = pool.submit(disturb)
        status, _, err = cli(*command, "--jobs", 2)
    assert "Running 3 jobs" in err
    rows = json.loads(cli("status", "--json")[1])
    assert {row["id"]: row["state"] for row in rows} == expected.result()
    assert status == 1 and "Killed by signal 9" in err and f"Log: {rows[-1]['log']}" in err

    gate.open()
    assert cli(*command)[0] == 0 and states(cli) == ["finished"] * 3
    assert sum(index == 0 for _, index in steps) == 1
    resumed = outcomes()
    cli(*command[:-1], "--force")
    assert outcomes() == resumed


def test_each_local_job_has_a_gpu_to_itself(tiny_job, monkeypatch):
    seen = []
    monkeypatch.setattr(local, "visible_gpus", lambda: ["3", "5"])

    def run(submission, index, variables, stop):
        seen.append(variables["CUDA_VISIBLE_DEVICES"])
        until(lambda: len(seen) >= 2)
        return 0

    monkeypatch.setattr(local, "_run", run)
    with local.running([Task(job=tiny_job(), label="")] * 3):
        pass
    assert sorted(seen[:2]) == ["3", "5"] and len(seen) == 3


def test_the_frozen_code_stands_alone_and_keeps_its_commit():
    folder = snapshot.freeze()
    program = (
        "import json; from fsbench import catalog, environment as e;"
        "print(json.dumps([str(catalog.recipe('pn').path), e.__file__, e.revision()]))"
    )
    variables = os.environ | {"PYTHONPATH": str(folder)}
    *paths, revision = json.loads(subprocess.check_output([sys.executable, "-Pc", program], env=variables))
    assert all(path.startswith(str(folder)) for path in paths) and revision == environment.revision()


@pytest.fixture
def submission(tiny_job):
    created = submissions.create([Task(job=tiny_job(), label="pn demo")], "local")
    created.save()
    return created


def start(submission):
    with pytest.raises(SystemExit) as stopped:
        worker.work(str(submission.folder), 0)
    return stopped.value.code


def test_a_job_that_gets_further_may_be_requeued_for_ever(submission, steps, monkeypatch):
    monkeypatch.setattr(worker, "MOST_STALLS", 1)
    steps.signals = dict.fromkeys([1, 2, 3], (signal.SIGUSR2,))
    assert [start(submission) for _ in range(3)] == [worker.UNFINISHED] * 3
    worker.work(str(submission.folder), 0)
    assert submission.attempt(0).outcome == "finished" and len(steps) == 4
    assert records.existing(submission.entries[0].id).status == "finished"


def test_a_job_that_never_gets_further_gives_up(submission, steps, cli):
    steps.signals = dict.fromkeys(range(20), (signal.SIGINT, signal.SIGINT))
    assert [start(submission) for _ in range(7)] == [worker.UNFINISHED] * 6 + [1]
    submission.log(0).touch()
    assert "more --time" in cli("status")[1]


def test_status_works_where_the_cluster_is_out_of_reach(submission, cli, tmp_path, monkeypatch):
    submission.executor, submission.job_ids = "slurm", ("7",)
    submission.save()
    monkeypatch.setenv("PATH", str(tmp_path))
    status, _, err = cli("status")
    assert status == 0 and "SLURM's jobs are not shown" in err


def test_a_newer_submission_is_refused(submission, cli):
    submission.format += 1
    submission.save()
    assert "newer fsbench" in cli("status")[2]


def test_cancel_with_nothing_to_stop(cli):
    assert cli("cancel")[0] == 0
    assert "No queued or running job fits 'pn'" in cli("cancel", "pn")[2]


def test_a_dead_worker_is_shown_until_its_trial_is_finished(cli, steps):
    sweep = plan_sweep("cl", "demo", trials=1, preset="smoke", settings={"image_size": 16, "steps": 2})
    submission = submissions.create([sweep], "local")
    submission.save()
    steps.signals[1] = [signal.SIGTERM]
    assert start(submission) == worker.UNFINISHED and states(cli) == ["interrupted"]
    submission.note(0, outcome="failed", error="Killed")
    assert states(cli) == ["interrupted", "failed"]
    assert [trial.state for trial in run_trials(sweep, Observer(), "another")] == ["finished"]
    assert states(cli) == ["finished"]
