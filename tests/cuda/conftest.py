import pytest
import torch

from fsbench.data import store
from fsbench.data.batches import Images
from fsbench.model import Model
from fsbench.objectives.base import Context
from fsbench.training.trainer import Trainer


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda") and not torch.cuda.is_available():
        pytest.skip("needs a GPU")


@pytest.fixture
def trainer_on(tiny_job):
    def make(device, method, settings=None):
        spec, device = tiny_job(method, settings).spec, torch.device(device)
        split = store.load(spec.dataset, spec.fingerprint).split("train", spec.store_size)
        return Trainer(Context(spec, Model(spec).to(device), split, Images(split.images, device), device))

    return make
