import json

import numpy as np
import pytest
from PIL import Image

pytestmark = pytest.mark.usefixtures("stores")


def test_prepare_shows_counts_and_differences(cli, class_folders):
    status, out, _ = cli("prepare", "dogs", "--source", class_folders(["Chihuahua"], images=3), "--size", 4)
    assert status == 0 and ["train", "1", "3", "3"] in [line.split() for line in out.splitlines()]
    assert "lacks 119 of 120 classes" in out


def test_prepare_names_ones_own_data_but_catches_a_misspelt_benchmark(cli, class_folders):
    assert cli("prepare", "pets", "--source", class_folders())[0] == cli("inspect", "pets")[0] == 0
    status, _, err = cli("prepare", "miniimagnet", "--source", class_folders())
    assert status == 1 and "Did you mean miniimagenet" in err


def test_inspect_finds_duplicates_across_splits_only(cli, write, png, tmp_path):
    Image.new("RGB", (8, 8), (9, 99, 199)).save(tmp_path / "twice.png")
    twice = (tmp_path / "twice.png").read_bytes()
    files = {
        "train/[red]/a.png": twice,
        "test/owl/b.png": twice,
        "val/cat/a.png": png(1),
        "val/dog/a.png": png(1),
    }
    source = write(files | {"train/[red]/b.png": png(2)})
    status, out, _ = cli("inspect", source, "--sheet", tmp_path / "sheet.png")
    assert status == 0 and "more than one split: 1\n  [red]/a (train) = owl/b (test)" in out
    assert tuple(np.asarray(Image.open(tmp_path / "sheet.png"))[50, 40]) == (9, 99, 199)
    assert json.loads(cli("inspect", source, "--json")[1])["splits"]["val"] == {"cat": 1, "dog": 1}
