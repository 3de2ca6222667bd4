import json
import os
import re
import shutil
import signal
import subprocess
import sys

import pytest

from fsbench import environment, records
from fsbench.launch import snapshot

from ..launch.helpers import GATED, TINY, outcomes, prepare_noise, states, until

pytestmark = pytest.mark.slurm
SLURM = "--executor", "slurm", "--cpus", 1, "--memory", "4G"


@pytest.fixture(autouse=True)
def results(tmp_path, monkeypatch):
    """A name that a careless job script would trip over."""
    monkeypatch.setenv("FSBENCH_RESULTS", str(folder := tmp_path / "Ada's $HOME"))
    return folder


def call(*command):
    return subprocess.run(list(map(str, command)), check=True, capture_output=True, text=True).stdout.strip()


def rows(cli):
    return json.loads(cli("status", "--json")[1])


def test_a_sweep_survives_a_preemption_a_sigkill_and_a_time_limit(cli, gate, results, tmp_path, monkeypatch):
    common = "--method", "vlcl", "--steps", 40, *GATED, "terms.gate.seconds=4", "runtime.checkpoint_seconds=1"
    sweep = "sweep", *common, "--trials", 8, *SLURM, "--jobs", 3
    assert cli(*sweep)[0] == 0
    processes = gate.held(3)
    until(lambda: len(list(results.glob(f"runs/*/{records.CHECKPOINT}"))) == 3)
    logs = {run: log for run in processes for log in results.glob("jobs/*/*.out") if run in log.read_text()}

    def stopped():
        return {run for run, log in logs.items() if "Stopped by signal" in log.read_text()}

    # The node has four GPUs, so this job needs one of the workers'.
    call("sbatch", "--partition=urgent", "--gres=gpu:2", "--output=/dev/null", "--wrap=true")
    [preempted] = until(stopped)
    killed, timed_out = processes.keys() - {preempted}
    os.kill(processes[killed], signal.SIGKILL)
    job = logs[timed_out].name.removesuffix("_0_log.out")
    call("scontrol", "update", f"JobId={job}", "TimeLimit=3")  # the warning comes two minutes before
    until(lambda: timed_out in stopped())
    for run, log in logs.items():  # each worker comes back to its own trial
        until(lambda run=run, log=log: re.search(f"{run} .* resuming after step", log.read_text()))
    call("scontrol", "update", f"JobId={job}", "TimeLimit=60")
    gate.open()

    status, out, err = cli(*sweep, "--wait", "--json")
    assert status == 0 and "3 workers already" in err
    trials = json.loads(out)["trials"]
    assert [trial["state"] for trial in trials] == states(cli) == ["finished"] * 8
    disturbed = outcomes()
    assert len(disturbed) == 8 and disturbed.keys() == {trial["run"] for trial in trials}

    monkeypatch.setenv("FSBENCH_RESULTS", str(tmp_path / "undisturbed"))
    assert cli("run", *common, "beta=" + ",".join(str(trial["params"]["beta"]) for trial in trials))[0] == 0
    assert outcomes() == disturbed


def test_reproduce_fills_table4(cli, tmp_path, monkeypatch):
    monkeypatch.setenv("FSBENCH_DATA", str(tmp_path / "data"))
    prepare_noise("miniimagenet", tmp_path)
    reproduce = "reproduce", "table4", "--preset", "smoke", *SLURM, "--jobs", 2
    assert "4 to run" in cli(*reproduce)[2]
    assert call("squeue", "-h", "-t", "pending", "-o", "%i").endswith("%2]")
    status, _, err = cli(*reproduce, "--wait")
    assert status == 0 and "4 queued" in err and "to run" not in err

    table = cli("table", "table4", "--mine")[1]
    scores = [score for record in records.read_all(reference=False)[0] for score in record.scores]
    assert len(scores) == 8 and all(f"{score.accuracy:.2f}" in table for score in scores)
    err = cli(*reproduce)[2]
    assert "4 finished" in err and "Queued" not in err


def test_edits_reach_neither_a_queued_nor_a_requeued_job(cli, gate, tmp_path, results):
    checkout = shutil.copytree(snapshot.freeze(), tmp_path / "checkout")
    (recipe := tmp_path / "mine.toml").write_text('extends = "cl"\nbeta = 3')
    (profile := tmp_path / "cluster.toml").write_text("[sbatch]\nhold = true")
    command = "run", "--method", recipe, *GATED, "--steps", 300, *SLURM, "--profile", profile
    subprocess.run([sys.executable, "-m", "fsbench", *map(str, command)], cwd=checkout, check=True)
    [row] = rows(cli)
    assert (row["state"], row["cause"]) == ("queued", "JobHeldUser")
    recipe.write_text('extends = "cl"\nbeta = 4')
    (checkout / "fsbench" / "runner.py").write_text("raise SystemError")

    call("scontrol", "release", row["job"])
    gate.held()
    call("scancel", "--signal=TERM", row["job"])  # how SLURM announces a preemption unless told otherwise
    until(lambda: states(cli) == ["queued"])
    gate.open()
    until(lambda: states(cli) == ["finished"])
    record = records.existing(row["id"])
    assert record.spec["terms"]["contrastive"]["weight"] == 3
    assert record.environment["commit"] == environment.revision()["commit"]


def test_cancel_stops_only_fsbench_jobs_and_keeps_their_progress(cli, gate, results, tmp_path, monkeypatch):
    other = call("sbatch", "--parsable", "--hold", "--output=/dev/null", "--wrap=true")
    command = "run", "--method", "pn", *GATED, "--steps", 300, "--seed", 0, 1, 2, *SLURM, "--jobs", 1
    cli(*command)
    [run] = gate.held()
    assert states(cli) == ["queued", "queued", "running"]
    assert "its GPU is unused" in cli("status")[1]
    assert "fsbench cancel" in cli(*command, "--force")[2]
    assert "Cancelled 1 job" in cli("cancel", rows(cli)[0]["id"])[1]
    assert "Cancelled 2 jobs" in cli("cancel")[1]
    until(lambda: call("squeue", "-h", "-o", "%i") == other)
    assert states(cli) == ["cancelled"] * 3 and (records.run_folder(run) / records.CHECKPOINT).exists()

    assert "3 to run" in cli(*command)[2]
    gate.held()
    with monkeypatch.context() as elsewhere:
        elsewhere.setenv("FSBENCH_RESULTS", str(tmp_path / "elsewhere"))
        assert "no queued or running job" in cli("cancel")[1]
        assert "Cancelled 3 jobs" in cli("cancel", "--all")[1]
    until(lambda: call("squeue", "-h", "-o", "%i") == other)
    assert states(cli) == ["cancelled"] * 3


def test_status_gives_the_cause_and_the_log_of_each_failure(cli):
    assert cli("run", "--method", "pn", *GATED, "terms.gate.fail=true", *SLURM)[0] == 0
    status, _, err = cli("run", "--method", "pn", *TINY, *SLURM, "--setup", "echo No CUDA; exit 3", "--wait")
    assert status == 1 and "No CUDA" in err
    until(lambda: states(cli) == ["failed"] * 2)
    causes = {row["cause"]: row["log"] for row in rows(cli)}
    assert causes.keys() == {"No CUDA", "RuntimeError('the [gate] is broken')"}
    assert all(f"{cause}\n  Log: {log}" in cli("status")[1] for cause, log in causes.items())
    assert all(map(os.path.isfile, causes.values()))


@pytest.mark.parametrize("flags", [("--seed", 1), ("--force",)])
def test_a_refusal_by_slurm_queues_nothing_and_deletes_nothing(cli, flags):
    command = "run", "--method", "pn", *TINY, "--steps", 1
    cli(*command)
    status, _, err = cli(*command, *SLURM, "--partition", "nowhere", *flags)
    assert status == 1 and "invalid partition" in err and states(cli) == ["finished"]
