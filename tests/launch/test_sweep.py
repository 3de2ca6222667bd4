import json
import shutil
from signal import SIGINT

import optuna
from optuna.storages import JournalStorage
from optuna.storages.journal import JournalFileBackend

from fsbench import records

from .helpers import GATED, TINY, states

SWEEP = "sweep", "--method", "cl", *TINY, "--steps", 4


def trials(cli, *command):
    status, out, err = cli(*command, "--json")
    assert status == 0, err
    return sorted(json.loads(out)["trials"], key=lambda trial: trial["run"])


def without_numbers(found):
    return [trial | {"number": None} for trial in found]


def test_the_best_is_chosen_by_validation_whatever_the_test_says(cli):
    found = trials(cli, *SWEEP)
    runs = {trial["params"]["beta"]: records.existing(trial["run"]) for trial in found}
    assert sorted(runs) == [0.5, 1, 2, 5]
    assert [trial["validation"] for trial in found] == [run.validation.accuracy for run in runs.values()]

    runs[1].validation.accuracy, runs[5].scores[0].accuracy = 99.0, 100.0
    runs[1].write()
    runs[5].write()
    assert "Best: beta=1.0, validation 99.00" in cli(*SWEEP)[1]


def test_a_sweep_resumes_grows_and_is_rebuilt_from_its_records(cli, steps, results):
    steps.signals[6] = [SIGINT]
    assert cli(*SWEEP)[0] == 130
    [journal] = results.glob("sweeps/*/journal.log")
    study = optuna.load_study(study_name=None, storage=JournalStorage(JournalFileBackend(str(journal))))
    assert [trial.state.name for trial in study.trials] == ["COMPLETE", "WAITING"]

    assert len(trials(cli, *SWEEP)) == 4
    grown = trials(cli, *SWEEP, "--trials", 5)
    assert len(grown) == 5 and trials(cli, *SWEEP) == grown
    shutil.rmtree(results / "sweeps")
    assert without_numbers(trials(cli, *SWEEP)) == without_numbers(grown)
    assert len(steps) == len({*steps}) == 5 * 4

    shutil.rmtree(records.run_folder(grown[0]["run"]))
    assert without_numbers(trials(cli, *SWEEP)) == without_numbers(grown) and len(steps) == 6 * 4


def test_force_trains_the_trials_again(cli, steps):
    first = trials(cli, *SWEEP, "--trials", 1)
    assert trials(cli, *SWEEP, "--trials", 1, "--force") == first and len(steps) == 8


def test_force_loses_no_run_that_the_sampler_did_not_choose(cli):
    run = json.loads(cli("run", *SWEEP[1:], "--set", "beta=3", "--json")[1])["id"]
    found = trials(cli, *SWEEP, "--param", "beta=0.1:10", "--trials", 1, "--force")
    assert [(trial["run"], trial["state"]) for trial in found] == [(run, "finished")]


def test_a_failed_trial_is_tried_again_and_a_diverged_one_is_not(cli, steps):
    command = "sweep", "--method", "pn", *GATED, "--steps", 2, "--json"
    for _ in range(2):
        status, out, _ = cli(*command, "--param", "terms.gate.fail=true,false")
        assert status == 1 and [trial["state"] for trial in json.loads(out)["trials"]] == [
            "failed",
            "finished",
        ]
    assert len(steps) == 1 + 2 + 1

    diverging = *SWEEP, "--param", "lr=1e30,0.1"
    assert {trial["state"] for trial in trials(cli, *diverging)} == {"diverged", "finished"}
    steps.clear()
    assert len(trials(cli, *diverging)) == 2 and not steps


def test_pruning_stops_a_trial_below_the_median(cli, steps, results, monkeypatch):
    from fsbench.training import run

    def validator(context, data, real=run.validator):
        accuracy = {"accuracy": 10.0 * context.spec.terms["contrastive"].weight}
        return lambda step: real(context, data)(step).model_copy(update=accuracy)

    monkeypatch.setattr(run, "validator", validator)
    command = "sweep", "--method", "cl", *TINY, "--steps", 6, "--param", "beta=3,4,5,1,6"
    found = trials(cli, *command, "--prune")
    [pruned] = [trial for trial in found if trial["state"] != "finished"]
    assert (pruned["params"], pruned["state"]) == ({"beta": 1}, "pruned") and len(steps) < 5 * 6
    assert states(cli) == ["finished"] * 4 + ["pruned"]

    shutil.rmtree(results / "sweeps")
    assert without_numbers(trials(cli, *command, "--prune")) == without_numbers(found)
    assert {trial["state"] for trial in trials(cli, *command)} == {"finished"} and len(steps) == 5 * 6


def test_a_dry_run_lists_the_trials_and_makes_no_study(cli, results):
    status, out, _ = cli(*SWEEP, "--trials", 8, "--dry-run", "--executor", "slurm", "--jobs", 3)
    assert status == 0 and out.count("to run") == 4
    assert "4 of them chosen by TPE from beta=0.1:10:log" in out and "3 at once" in out
    assert not results.exists()
