import pkgutil
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
from torch import nn

import fsbench
from fsbench.data.episodes import Sampler

QUICK = {"episodes": 20, "queries": 3}


@pytest.fixture(scope="module")
def split():
    return fsbench.images("demo", size=16)


def colours(split):
    return split.images.mean((1, 2)) / 255


def accuracies(record):
    return [record.episode_accuracies(score).tolist() for score in record.scores]


def test_the_manuals_examples_run():
    manual, names = (Path(__file__).parents[1] / "docs/python.md").read_text(), {}
    for example in re.findall(r"```python\n(.*?)```", manual, re.DOTALL):
        exec(example, names)
    assert set(re.findall(r"^\| `(\w+)\(", manual, re.MULTILINE)) == set(filter(str.islower, fsbench.__all__))
    run, results = names["run"], names["results"]
    assert (run.spec["seed"], run.spec["optimizer"]["lr"]) == (1, 0.05)
    assert fsbench.load(run.id).scores == run.scores
    assert dict(zip(results["head"], results["value"], strict=True)) == {
        "prototypes": run.scores[1].accuracy,
        "ridge": names["ridge"].scores[0].accuracy,
    }
    assert names["per_episode"].shape == names["gain"].shape == (200,)
    assert names["mine"].scores[0].episodes_id == names["pixels"].scores[0].episodes_id
    assert names["vectors"].shape == (4, names["encoder"].dimensions)
    outside = fsbench.table().query("pretrained")
    assert set(outside["backbone"]) == {"one-layer", "pixels"}


def test_a_named_table_is_a_frame_too():
    quoted = fsbench.table("table1").query("source == 'quoted'").set_index("method")
    assert quoted.loc["MAML", "1-shot"] == 48.70
    assert fsbench.table().empty


def test_importing_loads_nothing_and_reading_records_loads_no_torch():
    check = "import sys, fsbench; assert 'pydantic' not in sys.modules\n"
    check += "fsbench.load; assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", check], check=True)


def test_no_submodule_shadows_a_function():
    assert not {module.name for module in pkgutil.iter_modules(fsbench.__path__)} & set(fsbench.__all__)
    assert all(callable(getattr(fsbench, name)) for name in fsbench.__all__)


def test_run_is_the_command_lines_run(cli, capsys):
    options = {"preset": "smoke", "steps": 2, "train_shots": 2, "progress": False}
    record = fsbench.run("PN", "demo", settings={"image_size": 16}, **options)
    assert capsys.readouterr() == ("", "")
    flags = "--method pn --dataset demo --preset smoke --steps 2 --train-shots 2 --set image_size=16"
    assert cli("run", *flags.split())[1].startswith(record.id)
    wider = fsbench.run("pn", "demo", settings={"image_size": 16, "test.ways": 6, "test.shots": 1}, **options)
    assert [(score.ways, score.shots) for score in wider.scores] == [(6, 1)]


def test_a_matrix_is_scored_on_the_benchmarks_episodes(split):
    features = colours(split)
    record = fsbench.evaluate(features, "demo", shots=2, settings={"head.metric": "euclidean"}, **QUICK)
    episodes = Sampler(split.labels, 0).sample(range(20), 5, 2, 3)
    means = features[episodes.support].reshape(20, 1, 5, 2, -1).mean(3)
    nearest = np.linalg.norm(features[episodes.query][:, :, None] - means, axis=-1).argmin(-1)
    assert accuracies(record)[0] == pytest.approx(100 * (nearest == episodes.query_labels).mean(1))


def test_rows_are_in_the_order_of_images(split):
    record = fsbench.evaluate(np.eye(len(split.classes))[split.labels], "demo", retrieval=True, **QUICK)
    assert [score.accuracy for score in record.scores] == [100, 100]
    assert record.retrieval[0]["recall@1"] == 100


@pytest.mark.parametrize("head", ["prototypes", "simpleshot"])
def test_a_module_its_features_and_the_same_backbone_agree(split, head):
    settings = {"image_size": 16, "precision": "float32"}
    built_in = fsbench.evaluate(backbone="conv4", dataset="demo", head=head, settings=settings, **QUICK)
    module = fsbench.encoder(backbone="conv4", settings=settings)
    own = fsbench.evaluate(module, "demo", head=head, image_size=16, **QUICK)
    assert accuracies(own) == accuracies(built_in)
    assert [score.episodes_id for score in own.scores] == [score.episodes_id for score in built_in.scores]
    if head == "prototypes":
        features = module(torch.tensor(split.images).permute(0, 3, 1, 2) / 255)
        assert accuracies(fsbench.evaluate(features, "demo", **QUICK)) == accuracies(built_in)


def test_a_module_is_left_as_it_was_and_scored_again_when_it_changes():
    module = nn.Sequential(
        nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.Dropout(), nn.AdaptiveAvgPool2d(1)
    ).double()
    module[2].eval()
    first = fsbench.evaluate(module, "demo", **QUICK)
    assert [part.training for part in module] == [True, True, False, True]
    assert module[1].num_batches_tracked == 0
    assert fsbench.evaluate(module, "demo", **QUICK).id == first.id
    module.append(nn.Tanh())
    assert fsbench.evaluate(module, "demo", **QUICK).id != first.id


def test_a_timm_module_gets_its_own_normalisation():
    module, seen = timm.create_model("test_vit", img_size=32, num_classes=0), []
    module.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0][0]))
    fsbench.evaluate(module, "demo", image_size=32, **QUICK)
    first = torch.tensor(fsbench.images("demo").images[0]).permute(2, 0, 1) / 255
    torch.testing.assert_close(seen[0], first * 2 - 1)


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (np.ones((479, 3)), {}, "479 rows of features, and demo test has 480 images"),
        (np.ones(480), {}, r"\[images, dimensions\], not \[480\]"),
        (np.where(np.arange(480)[:, None] == 7, np.nan, 1), {}, "NaN or infinity, first in row 7"),
        (np.ones((480, 3)), {"head": "simpleshot"}, "training_features"),
        (np.ones((480, 3)), {"head": "simpleshot", "training_features": np.ones((9, 2))}, "3 columns"),
        (np.ones((480, 3)), {"backbone": "conv4"}, "no backbone"),
        (np.ones((480, 3)), {"settings": {"precision": "bfloat16"}}, "cannot be set"),
        ({"weights": 1}, {}, "not a dict"),
        (nn.Identity(), {}, "Pool or flatten"),
        (nn.MaxPool2d(32, return_indices=True), {}, "not a tuple"),
        ("pn", {"name": "mine"}, "for your own module"),
    ],
)
def test_mistakes_are_named(model, options, message):
    with pytest.raises(fsbench.UserError, match=message):
        fsbench.evaluate(model, "demo", **options)
