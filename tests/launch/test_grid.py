import json

import pytest

from fsbench.errors import UserError
from fsbench.launch.grid import expand, parse_axes, spell
from fsbench.planning import plan

from .helpers import GATE, TINY


@pytest.mark.parametrize(
    ("words", "axes"),
    [
        (["beta=1,2.5"], {"beta": [1, 2.5]}),
        (["beta=1", "beta=2"], {"beta": [1, 2]}),
        (["test.shots=[1,5]"], {"test.shots": [[1, 5]]}),
        (["test.shots=[1,5],[10]"], {"test.shots": [[1, 5], [10]]}),
        (["head=ridge, nearest"], {"head": ["ridge", "nearest"]}),
        (['start_from="a,b"'], {"start_from": ["a,b"]}),
        (["terms.x={a=1,b=[2,3]},none"], {"terms.x": [{"a": 1, "b": [2, 3]}, None]}),
    ],
)
def test_commas_make_axes_except_within_a_value(words, axes):
    assert parse_axes(words) == axes
    assert parse_axes([spell({key: value})[0] for key in axes for value in axes[key]]) == axes


@pytest.mark.parametrize("word", ["beta", "beta=", "beta=1,", "=1"])
def test_a_broken_assignment_is_refused(word):
    with pytest.raises(UserError):
        parse_axes([word])


def labels(methods, axes):
    return [task.label for task in expand(methods, ["demo"], axes, preset="smoke")]


def test_a_cell_is_the_run_that_its_settings_alone_would_give():
    tasks = expand(["cl", "vlcl"], ["demo"], {"beta": [1, 2], "seed": [0, 1]}, preset="smoke")
    assert [task.job for task in tasks] == [
        plan(method, "demo", preset="smoke", settings={"beta": beta, "seed": seed})
        for method in ("cl", "vlcl")
        for beta in (1, 2)
        for seed in (0, 1)
    ]


def test_a_setting_goes_to_the_methods_that_have_its_part():
    assert labels(["pn", "cl"], {"beta": [1, 2]}) == ["pn demo", "cl demo beta=1", "cl demo beta=2"]
    cl, vlcl = expand(["cl", "vlcl"], ["demo"], {"terms.contrastive.views.lr": [0.5]}, preset="smoke")
    assert cl.job == plan("cl", "demo", preset="smoke")
    assert vlcl.job.spec.terms["contrastive"].views.lr == 0.5
    switched = labels(["pn"], {"terms.rotation": [False, True], "terms.rotation.weight": [1, 2]})
    assert len(switched) == 3


def test_a_setting_that_no_method_has_is_not_dropped():
    with pytest.raises(UserError, match="beta weighs the contrastive loss"):
        labels(["pn", "rotation"], {"beta": [1, 2]})
    with pytest.raises(UserError, match=r"Unknown setting 'head\.scael'"):
        labels(["pn", "cl"], {"head.scael": [1]})
    [task] = expand(["pn"], ["demo"], {"terms.gate.seconds": [3]}, preset="smoke", plugin_files=[GATE])
    assert task.job.spec.terms["gate"].seconds == 3


def test_two_spellings_of_a_cell_run_once():
    assert len(labels(["cl", "PN+CL"], {"beta": [1, 1.0]})) == 1


def test_a_vast_grid_is_refused_before_it_is_built():
    with pytest.raises(UserError, match="1,000,000,000 runs"):
        labels(["cl"], dict.fromkeys(["seed", "beta", "lr"], range(1000)))


@pytest.mark.parametrize("mistake", [["--set", "lr=0.1,-1"], ["--dataset", "cars"], ["--method", "nope"]])
def test_one_bad_cell_stops_the_grid_before_any_starts(cli, results, mistake):
    status, out, err = cli("run", "--method", "pn", *TINY, *mistake, "--executor", "local")
    assert (status, out) == (1, "") and err.startswith("Error:")
    assert not results.exists()


def test_a_dry_run_lists_runs_and_resources_and_changes_nothing(cli, results):
    command = "run", "--method", "pn", *TINY, "--steps", 2
    done = json.loads(cli(*command, "--json")[1])["id"]
    before = sorted(results.rglob("*"))
    status, out, _ = cli(*command, "--seed", 0, 1, "--dry-run", "--executor", "slurm", "--partition", "[big]")
    assert status == 0 and f"{done}  finished" in out and out.count("to run") == 1
    assert "partition [big], gpus 1, cpus 4, memory 16G, time 240 min" in out
    assert "finished" not in cli(*command, "--dry-run", "--force")[1]
    assert sorted(results.rglob("*")) == before


@pytest.mark.parametrize(("gpus", "preset"), [("1", "paper"), ("0", "cpu")])
def test_the_default_preset_follows_the_node_and_not_this_machine(cli, gpus, preset):
    command = "run", "--method", "pn", "--dataset", "demo", "--executor", "slurm", "--dry-run", "--json"
    planned = json.loads(cli(*command, "--gpus", gpus)[1])
    assert (planned["status"], planned["spec"]["preset"]) == ("planned", preset)


def test_commas_separate_methods(cli):
    out = cli("run", "--method", "pn,cl", *TINY, "--dry-run", "--json")[1]
    assert [run["spec"]["method"] for run in json.loads(out)] == ["pn", "cl"]
    assert "one method" in cli("sweep", "--method", "pn,cl", *TINY, "--dry-run")[2]


@pytest.mark.parametrize(
    "words", ["--seed 0 1 --set seed=2", "--steps 2 3 --set steps=4", "--set lr=0.1,1 optimizer.lr=2"]
)
def test_no_value_is_dropped_for_another_spelling(words, cli):
    status, _, err = cli("run", "--method", "pn", "--dataset", "demo", "--dry-run", *words.split())
    assert status == 1 and "given in two ways" in err
