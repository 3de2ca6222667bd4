"""Every test has its own results folder, and all share one data folder that holds `demo`."""

import pytest
import torch

from fsbench import cli as command_line
from fsbench.data import store
from fsbench.data.batches import Images
from fsbench.model import Model
from fsbench.objectives.base import Context
from fsbench.overrides import merge, nest
from fsbench.planning import plan
from fsbench.training.trainer import Trainer

TINY = {
    "image_size": 16,
    "precision": "float32",
    "runtime.device": "cpu",
    "train": {"steps": 4, "ways": 4, "queries": 2},
    "validation": {"count": 2, "episodes": 4, "queries": 2},
    "test": {"episodes": 6, "queries": 3},
}


@pytest.fixture(scope="session", autouse=True)
def data_root(tmp_path_factory):
    torch.set_num_threads(1)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FSBENCH_DATA", str(root := tmp_path_factory.mktemp("data")))
        patch.setenv("FSBENCH_RESULTS", str(tmp_path_factory.mktemp("results")))
        patch.setenv("FSBENCH_OFFLINE", "1")
        patch.setenv("HF_HUB_OFFLINE", "1")
        yield root


@pytest.fixture(autouse=True)
def results(tmp_path, monkeypatch):
    monkeypatch.setenv("FSBENCH_RESULTS", str(tmp_path / "results"))
    return tmp_path / "results"


@pytest.fixture(scope="session")
def tiny_job():
    """tiny_job("cl", {"seed": 1}) is a job on `demo` that takes a fraction of a second."""

    def make(method="pn", settings=None, dataset="demo", **options):
        settings = merge(nest(TINY), nest(settings or {}))
        return plan(method, dataset, preset="smoke", settings=settings, **options)

    return make


@pytest.fixture
def cli(capsys):
    """cli("list", "heads") runs a command in this process and gives (status, stdout, stderr)."""

    def call(*arguments):
        capsys.readouterr()
        with pytest.raises(SystemExit) as stopped:
            command_line.main([str(argument) for argument in arguments])
        return stopped.value.code, *capsys.readouterr()

    return call


@pytest.fixture
def float64():
    torch.set_default_dtype(torch.float64)
    yield
    torch.set_default_dtype(torch.float32)


@pytest.fixture
def trainer(tiny_job):
    """trainer("vlcl", settings) is an untrained Trainer on `demo`."""

    def make(method, settings=None):
        spec, cpu = tiny_job(method, settings).spec, torch.device("cpu")
        split = store.load(spec.dataset, spec.fingerprint).split("train", spec.store_size)
        return Trainer(Context(spec, Model(spec), split, Images(split.images, cpu), cpu))

    return make
