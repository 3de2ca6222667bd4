import csv
import io
import json
import os
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from PIL import Image

import fsbench
from fsbench import catalog, classifier, runner
from fsbench.data import store
from fsbench.data.batches import Images
from fsbench.data.prepare import find
from fsbench.errors import UserError
from fsbench.evaluation.features import embed
from fsbench.model import load_model
from fsbench.settings.base import HeadSettings

BARE = {"backbone": "conv4", "settings": {"image_size": 16, "precision": "float32"}}
BARE_FLAGS = ["--backbone", "conv4", "--image-size", 16, "--support", "support"]
HEADS = catalog.components(HeadSettings)
COLOURS = {"blue": (20, 20, 230), "green": (20, 230, 20), "red": (230, 20, 20)}


def paint(path, colour, seed=0):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    noise = np.random.default_rng(seed).integers(-20, 20, (40 + seed, 50, 3))
    Image.fromarray((noise + colour).astype(np.uint8)).save(path)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """One, two and three examples of three colours; and two more images of each."""
    monkeypatch.chdir(tmp_path)
    for count, (name, colour) in enumerate(COLOURS.items(), 1):
        for index in range(count):
            paint(f"support/{name}/{index}.png", colour, index)
        paint(f"new/{name}.jpg", colour, 8)
        paint(f"new/deeper/{name}.PNG", colour, 9)


def truth(answers):
    return [Path(image).stem for image in answers["image"]]


def test_scores_are_those_of_the_stores_own_pixels(tiny_job, tmp_path):
    """The source is smaller than the run's size, and inverted as Omniglot is: predict must follow both."""
    for index in range(12):
        part = "train" if index < 8 else "test"
        for number in range(4):
            paint(f"source/{part}/c{index:02}/{number}.png", (20 * index + 20, 128, 50 * number + 20), number)
    data = replace(find(tmp_path / "source"), invert=True)
    store.save_manifest(data, data.folder)
    for decoded in data.folder.glob("*.npy"):
        decoded.unlink()
    settings = {"image_size": 64, "head.metric": "euclidean", "test": {"ways": 2, "shots": 1}, "steps": 1}
    run = runner.execute(tiny_job("pn", settings, data))
    model = load_model(run)
    stored = embed(model.encoder, Images(data.split("test", 64).images, torch.device("cpu")))
    files = sorted(Path("source/test").glob("*/*"))

    answers = fsbench.predict(run, support={"a": files[:3], "b": files[4]}, images=files[8:], top=None)
    prototypes = torch.stack([stored[:3].mean(0), stored[4]])
    logits = -model.head.unit * model.head.scale.exp() * torch.cdist(stored[8:], prototypes).square()
    found = answers.pivot(index="image", columns="class", values="score").to_numpy()
    np.testing.assert_allclose(found, F.softmax(logits, -1).detach(), atol=1e-4)
    assert found.std(0).min() > 1e-2


@pytest.mark.parametrize("head", [name for name, settings in HEADS.items() if not settings.needs_training])
def test_every_test_time_head_takes_unequal_classes(head):
    answers = fsbench.predict(support="support", images="new", head=head, **BARE)
    assert len(answers) == 6
    assert list(answers["class"]) == truth(answers)


@pytest.mark.parametrize("method", ["relation", "maml", "feat"])
def test_a_trained_head_gives_each_image_the_same_scores_alone_as_in_company(tiny_job, method):
    run = runner.execute(tiny_job(method, {"steps": 1, "validation.count": 0, "test.shots": []}))
    together = fsbench.predict(run, support="support", images="new", top=None)
    alone = fsbench.predict(run, support="support", images="new/blue.jpg", top=None)
    assert together.groupby("image")["score"].sum().tolist() == pytest.approx([1] * 6)
    assert alone["score"].tolist() == pytest.approx(together["score"][:3].tolist(), abs=1e-4)


def test_images_stream_through_in_groups_and_in_order(monkeypatch):
    whole = fsbench.predict(support="support", images=["new"] * 7, top=None, **BARE)
    monkeypatch.setattr(classifier, "batch_size", lambda *_: 3)
    monkeypatch.setattr(classifier, "_MOST_IN_GROUP", 4)
    groups, classify = [], classifier.Classifier._classify
    monkeypatch.setattr(
        classifier.Classifier, "_classify", lambda *given: groups.append(len(given[2])) or classify(*given)
    )
    pieces = fsbench.predict(support="support", images=["new"] * 7, top=None, **BARE)
    assert groups == [4] * 10 + [2]
    assert list(pieces["image"]) == list(whole["image"])
    np.testing.assert_allclose(pieces["score"], whole["score"], atol=1e-5)

    groups.clear()
    fsbench.predict(support="support", images="new", head="tim", **BARE)
    assert groups == [6]
    monkeypatch.setattr(classifier, "MOST_TRANSDUCTIVE", 5)
    with pytest.raises(UserError, match="at most 5 images"):
        fsbench.predict(support="support", images="new", head="tim", **BARE)


def test_text_csv_and_json_agree(cli):
    def output(*flags):
        status, out, err = cli("predict", *BARE_FLAGS, "new/red.jpg", "new/deeper", *flags)
        assert (status, err) == (0, "Examples: blue 1, green 2, red 3\n")
        return out

    entries = json.loads(output("--json"))
    assert [entry["class"] for entry in entries] == ["red", "blue", "green", "red"]
    assert all(sum(entry["scores"].values()) == pytest.approx(1, abs=1e-5) for entry in entries)
    assert [line.split() for line in output().splitlines()] == [
        [entry["image"], entry["class"], f"{entry['score']:.3f}"] for entry in entries
    ]
    rows = csv.DictReader(io.StringIO(output("--format", "csv", "--top", 9)))
    assert [(row["image"], row["class"], float(row["score"])) for row in rows] == [
        (entry["image"], *answer) for entry in entries for answer in entry["scores"].items()
    ]


def test_names_stay_text(cli):
    Path("support/red").rename('support/=SUM(1,2) "[bold]é')
    names = ["@home.jpg", "a\x1b[31m\n.jpg", os.fsdecode(b"caf\xe9.jpg")]
    for name in names:
        shutil.copy("new/red.jpg", name)
    _, *rows = csv.reader(io.StringIO(cli("predict", *BARE_FLAGS, *names, "--format", "csv")[1]))
    assert [row[0] for row in rows] == ["'@home.jpg", names[1], r"caf\udce9.jpg"]
    assert rows[0][2] == "'=SUM(1,2) \"[bold]é"
    lines = cli("predict", *BARE_FLAGS, *names)[1].splitlines()
    assert len(lines) == 3
    assert lines[1].startswith(r"a\x1b[31m\n.jpg")
    assert '=SUM(1,2) "[bold]é' in lines[1]
    assert [entry["image"] for entry in json.loads(cli("predict", *BARE_FLAGS, *names, "--json")[1])] == names


def test_litter_and_orientation_change_nothing():
    Image.open("new/red.jpg").save("upright.png")
    clean = fsbench.predict(support="support", images="upright.png", top=None, **BARE)
    for litter in (
        "support/.DS_Store",
        "support/red/._0.png",
        "support/red/Thumbs.db",
        "support/__MACOSX/0.png",
    ):
        Path(litter).parent.mkdir(exist_ok=True)
        Path(litter).write_text("litter")
    (exif := Image.Exif())[0x0112] = 6
    Image.open("upright.png").rotate(90, expand=True).save("turned.png", exif=exif)
    messy = fsbench.predict(support="support", images="turned.png", top=None, **BARE)
    assert list(messy["score"]) == list(clean["score"])


def test_an_unreadable_image_is_named_and_costs_no_other_its_answer(cli):
    Path("new/broken.jpg").write_text("<html>")
    status, out, err = cli("predict", *BARE_FLAGS, "new", "--json")
    assert (status, len(json.loads(out))) == (1, 6)
    assert "new/broken.jpg: it is not an image" in err
    assert "1 of 7 images could not be read" in err
    with pytest.raises(UserError, match=r"broken\.jpg"):
        fsbench.predict(support="support", images="new", **BARE)

    shutil.copy("new/broken.jpg", "support/red")
    status, out, err = cli("predict", *BARE_FLAGS, "new/red.jpg", "--json")
    assert (status, out) == (1, "")
    assert "support/red/broken.jpg" in err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--support support new", "Name a run or a --backbone"),
        ("--support support new/red.jpg new/blue.jpg", "Name a run or a --backbone"),
        ("pn --support support new", "Unknown run 'pn'"),
        ("--backbone conv4 --support support/red new", "support/red has none"),
        ("--backbone conv4 --support new new", "new has only deeper"),
        ("--backbone conv4 --support absent new", "absent is no folder"),
        ("--backbone conv4 --support . new", "no images in empty"),
        ("--backbone conv4 --support support absent.jpg", "no file or folder absent.jpg"),
        ("--backbone conv4 --support support new --format cvs", "Did you mean csv"),
    ],
)
def test_mistakes_are_named(cli, arguments, message):
    Path("empty").mkdir()
    status, out, err = cli("predict", *arguments.split())
    assert (status, out) == (1, "")
    assert message in err
