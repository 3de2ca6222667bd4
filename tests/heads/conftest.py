from types import SimpleNamespace

import pytest
import torch
import torch.nn.functional as F

from fsbench.backbones.encoder import FeatureShape
from fsbench.spec import parse_head

DIMENSIONS = 12


@pytest.fixture
def head(float64):
    """head("tim", steps=3) is a head in evaluation mode."""

    def make(name, shape=None, **settings):
        torch.manual_seed(1)
        return parse_head({"name": name} | settings).build(shape or FeatureShape(DIMENSIONS)).eval()

    return make


@pytest.fixture
def batch(float64):
    """Two episodes whose three classes overlap, differ in size and come in no order."""
    torch.manual_seed(0)
    classes = torch.tensor([[2, 0, 1, 0, 2, 0, 0], [1, 1, 0, 2, 1, 2, 1]])
    truth, centres = torch.arange(12).repeat(2, 1) % 3, torch.randn(3, DIMENSIONS)
    support, query = (1 + centres[part] + torch.randn(*part.shape, DIMENSIONS) for part in (classes, truth))
    return SimpleNamespace(
        inputs=(support, F.one_hot(classes).double(), query),
        truth=truth,
        episodes=list(zip(support, classes, query, strict=True)),
    )


@pytest.fixture
def agrees(batch):
    """Checks a head's probabilities against the logits that `oracle(support, classes, query)` gives."""

    def check(head, oracle, tolerance=1e-8):
        with torch.no_grad():
            ours = head(*batch.inputs)
        expected = torch.stack([torch.as_tensor(oracle(*episode)) for episode in batch.episodes])
        torch.testing.assert_close(ours.log_softmax(-1), expected.log_softmax(-1), atol=tolerance, rtol=0)

    return check
