"""What the tests of the executors share with those on a real SLURM."""

import json
import shutil
import time
from pathlib import Path

import numpy as np
from PIL import Image

from fsbench import records
from fsbench.data.prepare import prepare
from fsbench.paths import bundled

GATE = Path(__file__).with_name("gate.py")
TINY = [
    *("--dataset", "demo", "--preset", "smoke", "--set", "image_size=16", "precision=float32"),
    *("train.ways=4", "train.queries=2", "validation.episodes=20", "test.episodes=6", "runtime.device=cpu"),
]
GATED = ["--plugin", GATE, *TINY, "terms.gate=true"]


def until(condition):
    for _ in range(1500):  # not a deadline, which a suspended machine would miss
        if value := condition():
            return value
        time.sleep(0.1)
    raise AssertionError("waited in vain")


class Gate:
    """Holds runs in mid-training until it is opened. See gate.py."""

    def __init__(self, folder, monkeypatch):
        self.folder = folder
        folder.mkdir()
        monkeypatch.setenv("GATE", str(folder))

    def held(self, count=1):
        """{run id: process id}, once that many runs have come to it."""

        def arrived():
            paths = sorted(self.folder.iterdir(), key=lambda path: path.stat().st_mtime)
            found = {path.name.split()[0]: int(path.name.split()[1]) for path in paths}
            return len(found) >= count and found

        return until(arrived)

    def open(self):
        shutil.rmtree(self.folder.rename(self.folder.with_name("opened")))


def states(cli):
    return [row["state"] for row in json.loads(cli("status", "--json")[1])]


def outcomes():
    """All that a disturbance must not change, for each run."""
    found, damaged = records.read_all(reference=False)
    assert not damaged
    return {record.id: (record.status, record.weights, record.validation, record.scores) for record in found}


def prepare_noise(name, folder, images=21):
    """A benchmark's own classes, each with a few images of noise around a colour."""
    generator = np.random.default_rng(list(name.encode()))
    for line in bundled(f"datasets/classes/{name}.txt").read_text().splitlines()[1:]:
        (home := folder / name / line.split(" | ")[0]).mkdir(parents=True)
        colour = generator.integers(128, size=3)
        for index in range(images):
            pixels = (colour + generator.integers(128, size=(32, 32, 3))).astype(np.uint8)
            Image.fromarray(pixels).save(home / f"{home.name[:9]}_{index}.jpg")
    return prepare(name, folder / name)
