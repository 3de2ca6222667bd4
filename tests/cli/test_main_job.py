"""The commands as a user types them."""

import json
import os
import re
import subprocess
import sys

import pytest
import typer

from fsbench.cli import COMMANDS, build_app
from fsbench.paths import PACKAGE

QUICK = ["--dataset", "demo", "--preset", "smoke", "--steps", "2", "--set", "test.episodes=5"]


def test_run_eval_list_and_table(cli):
    status, out, err = cli("run", "--method", "PN+VLCL", *QUICK, "--json")
    record = json.loads(out)
    assert status == 0
    assert "preset smoke" in err
    assert [(score["ways"], score["shots"], score["queries"]) for score in record["scores"]] == [
        (5, 1, 16),
        (5, 5, 16),
    ]
    assert record["id"] in cli("list", "runs")[1]
    assert "5-way 1-shot" in cli("list", "runs")[1]
    assert f"{record['scores'][0]['accuracy']:.2f}" in cli("table")[1]

    _, out, _ = cli("eval", "--shots", "1", "2", record["id"], "--episodes", "5", "--json")
    evaluation = json.loads(out)
    assert evaluation["run"] == record["id"]
    assert [score["shots"] for score in evaluation["scores"]] == [1, 2]
    assert evaluation["scores"][0] == record["scores"][0]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["run", "--method", "vcl", "--dataset", "demo"], "Did you mean vlcl"),
        (["run", "--method", "pn", "--dataset", "cars"], "fsbench prepare cars"),
        (["run", "--method", "pn", "--dataset", "demo", "--preset", "cup"], "Did you mean cpu"),
        (["run", "--method", "pn", "--dataset", "demo", "--set", "beta"], "key=value"),
        (["run", "--method", "[b]missing.toml", "--dataset", "demo"], "[b]missing.toml"),
        (["eval", "nothing"], "Unknown run"),
        (["list", "method"], "Did you mean methods"),
    ],
)
def test_a_mistake_gets_a_message_and_no_traceback(cli, arguments, message):
    status, out, err = cli(*arguments)
    assert (status, out) == (1, "")
    assert message in err


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("run --method pn cl --dataset cars --seed=0 1", {"method": ["pn", "cl"], "seed": [0, 1]}),
        ("eval abc --dataset cars dogs --shots 1 5", {"run": "abc", "dataset": ["cars", "dogs"]}),
        ("eval --dataset cars abc", {"run": "abc", "dataset": ["cars"]}),
        ("eval --backbone x --dataset cars dogs", {"run": None, "dataset": ["cars", "dogs"]}),
        ("table --method pn mom --dataset cars dogs", {"name": None, "method": ["pn", "mom"]}),
        ("table --preset cpu dogs", {"name": "dogs"}),
        ("table --dataset cars table3", {"name": "table3"}),
    ],
)
def test_a_flag_takes_several_values(line, expected):
    name, *arguments = line.split()
    parsed = typer.main.get_command(build_app()).commands[name].make_context(name, arguments).params
    assert {key: parsed[key] for key in expected} == expected


def test_force_deletes_nothing_for_a_run_that_cannot_start(cli):
    run = ["run", "--method", "pn", *QUICK, "--set", "precision=float32"]
    cli(*run)
    for mistake in "runtime.device=cuda:99", "test.pca=4":
        assert cli(*run, "--force", "--set", mistake)[0] == 1
        assert "finished" in cli("list", "runs")[1]


@pytest.mark.parametrize("command", COMMANDS)
def test_help_shows_no_python_type(cli, command):
    status, out, _ = cli(command, "--help")
    assert status == 0
    assert not re.search(r"<(list|str|int|float|path)", out)
    assert command != "run" or ("--seed SEED..." in out and "--jobs N " in out)


def test_list_shows_every_kind(cli):
    words = cli("list")[1].split()
    assert {"vlcl", "miniimagenet", "prototypes", "wrn28_10", "contrastive"} <= set(words)


@pytest.mark.parametrize("command", ["--help", "list"])
def test_quick_commands_load_no_heavy_library(command):
    call = [sys.executable, "-X", "importtime", "-m", "fsbench", command]
    imports = subprocess.run(call, capture_output=True, text=True, check=True).stderr
    loaded = {line.rpartition("|")[2].strip() for line in imports.splitlines()}
    assert "typer" in loaded
    assert not loaded & {"torch", "timm", "pandas", "optuna", "submitit", "matplotlib", "scipy"}


def test_the_main_job_runs_from_a_wheel_outside_the_checkout(tmp_path):
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path]
    subprocess.run(build, cwd=PACKAGE.parent, check=True, capture_output=True)
    install = [
        sys.executable,
        "-m",
        "pip",
        "install",
        "--no-deps",
        "--no-index",
        "--target",
        tmp_path / "site",
    ]
    subprocess.run([*install, *tmp_path.glob("*.whl")], check=True, capture_output=True)
    assert {path.name.partition("-")[0] for path in (tmp_path / "site").iterdir()} == {"fsbench", "bin"}

    def python(*arguments):
        environment = os.environ | {"PYTHONPATH": str(tmp_path / "site")}
        call = [sys.executable, *arguments]
        return subprocess.check_output(call, cwd=tmp_path, env=environment, text=True)

    assert python("-c", "import fsbench; print(fsbench.__file__)").startswith(str(tmp_path))
    python("-m", "fsbench", "run", "--method", "vlcl", *QUICK)
    assert "61.75" in python("-m", "fsbench", "table", "table1", "--format", "csv")
