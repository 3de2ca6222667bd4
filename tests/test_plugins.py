"""Users' own heads, terms and backbones. The plug-ins here are the very text of docs/extending.md."""

import json
import re
import shlex
import shutil
import traceback
from pathlib import Path

import pytest
import torch
from PIL import Image

import fsbench
from fsbench import plugins, runner
from fsbench.errors import UserError

GUIDE = (Path(__file__).parents[1] / "docs/extending.md").read_text()
FILES = {name: text for text, name in re.findall(r"```\w+\n(# (\S+)\n.*?)```", GUIDE, re.DOTALL)}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """Each test's copies differ by a comment, so that none finds its module loaded by another."""
    monkeypatch.chdir(tmp_path)
    for name, text in FILES.items():
        (tmp_path / name).write_text(f"{text}# {tmp_path.name}\n")


def edit(name, old, new):
    text = Path(name).read_text()
    assert old in text
    Path(name).write_text(text.replace(old, new))


def line_of(name, text):
    return 1 + next(index for index, line in enumerate(Path(name).read_text().splitlines()) if text in line)


def test_the_guides_method_is_short_and_its_commands_work(cli):
    assert (FILES["manhattan.py"] + FILES["manhattan.toml"]).count("\n") < 40
    commands = re.findall(r"```sh\nfsbench (.*)\n```", GUIDE)
    assert len(commands) == 3
    method, head, backbone = (json.loads(cli(*shlex.split(line), "--json")[1]) for line in commands)
    assert method["spec"]["terms"]["decorrelate"] == {"weight": 0.5}
    assert method["scores"][0]["head"] == head["scores"][0]["head"] == "manhattan"
    assert backbone["spec"]["backbone"]["width"] == 16
    assert min(record["scores"][1]["accuracy"] for record in (method, head, backbone)) > 30  # chance is 20
    without = fsbench.run("manhattan.toml", "demo", preset="smoke", settings={"terms.decorrelate": False})
    assert without.weights != method["weights"]


def test_all_three_kinds_reach_eval_predict_and_export_after_their_files_are_gone(tiny_job, cli):
    photos = ["first.png", "last.png"]
    for name, pixels in zip(photos, fsbench.images("demo").images[[0, -1]], strict=True):
        Image.fromarray(pixels).save(name)
    run = runner.execute(tiny_job("manhattan.toml", {"backbone": "patches"}, plugin_files=["patches.py"]))
    for name in FILES:
        Path(name).unlink()
    plugins._execute.cache_clear()

    again = fsbench.evaluate(run, episodes=6, queries=3)
    assert [score.accuracy for score in again.scores] == [score.accuracy for score in run.scores]
    answers = fsbench.predict(run, support={"a": photos[0], "b": photos[-1]}, images=[photos[-1], photos[0]])
    assert list(answers["class"]) == ["b", "a"]
    assert cli("export", run.id, "--format", "pt2", "-o", "out")[0] == 0
    assert torch.export.load("out/encoder.pt2").module()(torch.rand(2, 3, 20, 20)).shape == (2, 32)


def test_all_three_kinds_reach_another_process(cli):
    request = ["run", "--method", "manhattan.toml", "--dataset", "demo", "--preset", "smoke", "--steps", 2]
    request += ["--plugin", "patches.py", "--backbone", "patches", "--executor", "local", "--json"]
    status, out, err = cli(*request)
    assert status == 0, err
    assert json.loads(out)["spec"]["plugins"].keys() == {"manhattan", "patches"}
    assert json.loads(out)["status"] == "finished"


def test_an_edit_renames_the_run_and_changes_no_planned_job(tiny_job):
    before = tiny_job("manhattan.toml", untrained := {"steps": 0, "test.episodes": 50})
    edit("manhattan.py", "return -self", "return self")
    after = tiny_job("manhattan.toml", untrained)
    assert after.spec.id != before.spec.id
    plugins._execute.cache_clear()
    assert runner.execute(before).scores[1].accuracy > 20 > runner.execute(after).scores[1].accuracy


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_line_ends_and_byte_order_marks_rename_nothing(encoding):
    plain = plugins.register("manhattan.py")
    Path("manhattan.py").write_text(Path("manhattan.py").read_text(), encoding, newline="\r\n")
    assert plugins.register("manhattan.py") == plain
    assert plugins.load("manhattan", plain["manhattan"]).ManhattanSettings.key == "manhattan"


def test_an_edited_head_is_scored_again_on_cached_features(data_root):
    def score():
        options = {"head": "manhattan", "plugins": "manhattan.py", "episodes": 20}
        record = fsbench.evaluate(backbone="conv4", dataset="demo", image_size=16, **options)
        assert (record.folder / "manhattan.py").read_text() == Path("manhattan.py").read_text()
        return record.scores[1].accuracy, set(data_root.glob("features/*"))

    nearest, cached = score()
    edit("manhattan.py", "return -self", "return self")
    farthest, still_cached = score()
    assert nearest > 20 > farthest
    assert cached == still_cached


def test_an_edited_backbone_is_embedded_again():
    def score():
        return fsbench.evaluate(backbone="patches", dataset="demo", plugins="patches.py", episodes=20).scores

    before = score()
    edit("patches.py", "nn.ReLU()", "nn.Hardshrink()")  # the weights stay the same
    assert score()[0].accuracy != before[0].accuracy


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("class Decorrelate(Term):", "class Decorrelate(Term)", "SyntaxError"),
        ("= Decorrelate", "= Decorelate", "NameError"),
        ("import torch", "import my_helpers", "only installed packages"),
    ],
)
def test_a_plugin_that_does_not_load_is_reported_at_its_line(tiny_job, old, new, cause):
    edit("manhattan.py", old, new)
    with pytest.raises(UserError, match=cause) as refusal:
        tiny_job("manhattan.toml")
    assert f'{Path("manhattan.py").absolute()}", line {line_of("manhattan.py", new)}' in str(refusal.value)


def test_an_error_in_training_is_traced_to_the_users_file(tiny_job):
    edit("manhattan.py", "step.features - ", "step.fetures - ")
    job = tiny_job("manhattan.toml")
    plugins._execute.cache_clear()  # as on another machine, which has only the job
    with pytest.raises(AttributeError) as failure:
        runner.execute(job.model_validate_json(job.model_dump_json()))
    frame = traceback.extract_tb(failure.tb)[-1]
    assert Path(frame.filename).samefile("manhattan.py")
    assert frame.lineno == line_of("manhattan.py", "fetures")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('key = "patches"', 'title: str = "patches"', "declares nothing"),
        ("implementation = Patches", "", "PatchSettings needs `implementation"),
        ('key = "patches"', 'key = "conv4"', "conv4"),
    ],
)
def test_a_faulty_declaration_is_refused(tiny_job, old, new, message):
    edit("patches.py", old, new)
    with pytest.raises(UserError, match=message):
        tiny_job(plugin_files=["patches.py"])


def test_unreadable_and_namesake_files_are_refused():
    Path("other").mkdir()
    shutil.copy("patches.py", "other/manhattan.py")
    Path("wide.py").write_text(FILES["patches.py"], "utf-16")
    for paths, message in [
        (["absent.py"], "Cannot read the plug-in"),
        (["wide.py"], "not UTF-8"),
        (["manhattan.py", "other/manhattan.py"], "Two plug-ins are called manhattan.py"),
    ]:
        with pytest.raises(UserError, match=message):
            plugins.register(*paths)


def test_somebody_elses_run_executes_nothing_until_its_plugin_is_passed(tiny_job):
    run = runner.execute(tiny_job("manhattan.toml"))
    plugins.kept(run.spec["plugins"]["manhattan"]).unlink()
    with pytest.raises(UserError, match=r"needs the plug-in manhattan\.py"):
        fsbench.evaluate(run, episodes=4)
    passed = fsbench.evaluate(run, episodes=4, plugins=run.folder / "manhattan.py")
    assert passed.id == fsbench.evaluate(run, episodes=4).id
