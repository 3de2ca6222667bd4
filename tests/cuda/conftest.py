import pytest
import torch

from fsbench import catalog
from fsbench.data import store
from fsbench.data.batches import Images
from fsbench.model import Model
from fsbench.objectives.base import Context
from fsbench.training.trainer import Trainer


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda") and not torch.cuda.is_available():
        pytest.skip("needs a GPU")


def trains_without_mining(recipe):
    terms = {term for each in catalog.lineage(recipe) for term in each.settings.get("terms", {})}
    return terms and "manifold" not in terms


@pytest.fixture(params=[name for name, recipe in catalog.recipes().items() if trains_without_mining(recipe)])
def method(request):
    """Recipes that mine are left out: they choose their images on the device, and wait for the choice."""
    return request.param


@pytest.fixture
def trainer_on(tiny_job):
    def make(device, method, settings=None):
        spec, device = tiny_job(method, settings).spec, torch.device(device)
        split = store.load(spec.dataset, spec.fingerprint).split("train", spec.store_size)
        return Trainer(Context(spec, Model(spec).to(device), split, Images(split.images, device), device))

    return make
