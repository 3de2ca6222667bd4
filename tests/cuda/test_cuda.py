"""What only a GPU can show. `make gpu-check` runs these."""

import pytest
import torch
from torch.testing import assert_close

from fsbench import runner
from fsbench.settings.backbones import Conv4Settings, ResNet12Settings, WideResNetSettings
from fsbench.training.history import History

pytestmark = pytest.mark.cuda


@pytest.mark.parametrize("kind", [Conv4Settings, ResNet12Settings, WideResNetSettings])
@pytest.mark.parametrize("recompute", [False, True])
def test_both_derivatives_match_the_processors(kind, recompute):
    def derivatives(device):
        weights, images = list(backbone.to(device).parameters()), pixels.to(device).requires_grad_()
        first = torch.autograd.grad(backbone(images).sin().mean(), weights, create_graph=True)
        second = torch.autograd.grad(first, images, [weight.detach() for weight in weights])
        return [gradient.detach().cpu() for gradient in (*first, *second)]

    torch.manual_seed(0)
    backbone, pixels = kind(name=kind.key).build(16).double(), torch.randn(4, 3, 16, 16).double()
    expected = derivatives("cpu")
    backbone.recompute = recompute
    assert_close(derivatives("cuda"), expected, rtol=1e-6, atol=1e-8)


def test_a_bfloat16_step_never_waits_for_the_gpu(trainer_on, method):
    trainer, history = trainer_on("cuda", method, {"precision": "bfloat16"}), History()
    history.add(trainer.step(0))
    torch.cuda.set_sync_debug_mode("error")
    try:
        history.add(trainer.step(1))
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert history.curves["loss"][:2].isfinite().all()


def test_the_store_is_resident(trainer_on):
    assert trainer_on("cuda", "pn").context.images.resident.is_cuda


@pytest.mark.parametrize("method", ["pn", "cl", "vlcl", "rotation"])
def test_a_run_learns(tiny_job, method):
    def accuracy(steps):
        settings = {"runtime.device": "cuda", "precision": "bfloat16", "image_size": 32, "train.steps": steps}
        settings |= {"train.ways": 10, "validation.count": 0, "test.episodes": 300}
        return runner.execute(tiny_job(method, settings)).scores[-1].accuracy

    assert accuracy(300) > accuracy(0) + 3
