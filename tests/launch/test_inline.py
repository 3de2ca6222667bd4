import json
import signal
from signal import SIGINT, SIGTERM, SIGUSR2

import pytest

from fsbench import records, runner
from fsbench.launch.observers import Interrupts, Together
from fsbench.observer import Observer, Stopped

from .helpers import GATED, TINY, outcomes, states

RUN = "run", "--method", "cl", *TINY, "--steps", 4


def test_finished_cells_are_skipped_and_json_is_a_list_only_for_a_grid(cli, steps):
    one = json.loads(cli(*RUN, "--json")[1])
    both = json.loads(cli(*RUN, "--json", "--seed", 0, 1)[1])
    assert both[0] == one and both[1]["spec"]["seed"] == 1
    assert len(steps) == 8
    cli(*RUN, "--force")
    assert steps[8:] == steps[:4]


def test_only_the_scores_asked_for_are_shown(cli):
    cli(*RUN)
    out = cli(*RUN, "--set", "test.shots=2")[1]
    assert "2-shot" in out and "1-shot" not in out


def test_a_grid_goes_on_after_a_failure_and_fails_at_its_end(cli):
    status, out, err = cli(
        "run", "--method", "pn", *GATED, "--steps", 2, "--set", "terms.gate.fail=true,false"
    )
    assert status == 1 and "terms.gate.fail=false" in out and "1 of 2 runs failed" in err
    assert states(cli) == ["finished", "failed"]
    assert "the [gate] is broken" in cli("status")[1]


@pytest.mark.parametrize("numbers", [[SIGINT], [SIGTERM], [SIGUSR2, SIGTERM]])
def test_a_signal_checkpoints_and_the_same_command_resumes(cli, steps, numbers):
    handler, steps.signals[3] = signal.getsignal(SIGINT), numbers
    status, out, err = cli(*RUN, "--seed", 0, 1)
    assert (status, out) == (128 + numbers[0], "") and "The same command" in err
    assert states(cli) == ["interrupted"] and signal.getsignal(SIGINT) == handler

    assert cli(*RUN)[0] == 0
    assert [index for _, index in steps] == [0, 1, 2, 3]
    resumed = outcomes()
    cli(*RUN, "--force")
    assert outcomes() == resumed


def test_a_second_ctrl_c_does_not_wait_for_the_checkpoint(cli, steps, results):
    steps.signals[2] = [SIGINT, SIGINT]
    assert cli(*RUN)[0] == 130
    assert states(cli) == ["interrupted"] and not list(results.rglob(records.CHECKPOINT))


def test_outside_training_a_signal_stops_at_once():
    with pytest.raises(Stopped), Interrupts().listening():
        signal.raise_signal(SIGTERM)
        pytest.fail("it went on")


def test_a_step_that_outlasts_the_warning_is_given_up():
    interrupts = Interrupts(patience=1)
    with pytest.raises(Stopped), interrupts.listening():
        interrupts.started(None, 0)
        signal.raise_signal(SIGUSR2)
        signal.pause()


def test_together_relays_every_event():
    assert {name for name in vars(Observer) if not name.startswith("_")} <= {*vars(Together)}


def test_force_leaves_a_run_that_is_being_trained(cli):
    run = json.loads(cli(*RUN, "--json")[1])["id"]
    with runner.exclusive(run):
        status, _, err = cli(*RUN, "--force")
    assert status == 1 and "fsbench cancel" in err and records.existing(run)


def test_clean_frees_only_the_checkpoints_of_finished_runs(cli, steps, results):
    steps.signals[6] = [SIGINT]
    cli(*RUN, "--seed", 0, 1)
    finished, unfinished = (records.run_folder(steps[index][0]) for index in (0, -1))
    (litter := unfinished / f".partial-0-{records.CHECKPOINT}").write_bytes(b"half")
    before = {*results.glob("runs/*-*/*")}
    assert str(litter) in cli("clean", "--dry-run")[1]
    with runner.exclusive(finished.name), runner.exclusive(unfinished.name):
        cli("clean")
    assert {*results.glob("runs/*-*/*")} == before
    assert "in 2 files" in cli("clean")[1]
    assert before - {*results.glob("runs/*-*/*")} == {finished / records.CHECKPOINT, litter}
