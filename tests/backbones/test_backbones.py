from copy import deepcopy
from weakref import WeakSet

import pytest
import torch
from torch import nn
from torch.func import functional_call
from torch.testing import assert_close

from fsbench.backbones import resnet12, wide_resnet
from fsbench.backbones.layers import frozen_statistics
from fsbench.backbones.timm_models import fetch
from fsbench.errors import UserError
from fsbench.settings.backbones import Conv4Settings, ResNet12Settings, TimmSettings, WideResNetSettings

BUILT_IN = {kind.key: kind for kind in (Conv4Settings, ResNet12Settings, WideResNetSettings)}
NAMES = [*BUILT_IN, "test_resnet", "test_efficientnet", "test_vit"]


class Holder:
    def __init__(self, tensor):
        self.tensor = tensor


def build(name, size, **settings):
    torch.manual_seed(0)
    return BUILT_IN.get(name, TimmSettings)(name=name, **settings).build(size)


@pytest.fixture
def narrow(monkeypatch):
    monkeypatch.setattr(resnet12, "WIDTHS", (4, 4, 6, 6))
    # No fewer than 16: oneDNN corrupts memory in the weight gradient of a strided 1x1 filter on 4 channels.
    monkeypatch.setattr(wide_resnet, "WIDTHS", (16, 16, 16, 16))


@pytest.mark.parametrize(
    ("name", "size", "shape", "millions"),
    [
        ("conv4", 84, (64, 5, 5), 0.1),
        ("resnet12", 84, (640, 5, 5), 12.4),
        ("wrn28_10", 80, (640, 10, 10), 36.5),
    ],
)
def test_has_the_published_shape_and_size(name, size, shape, millions):
    with torch.device("meta"):
        backbone = build(name, size)
        assert backbone(torch.empty(2, 3, size, size)).shape == (2, *shape)
    assert round(sum(weight.numel() for weight in backbone.parameters()) / 1e6, 1) == millions


@pytest.mark.parametrize("size", [16, 40, 84])
def test_a_transformer_takes_any_size_and_gives_its_pooled_token(size):
    backbone, images = build("test_vit", size).eval(), torch.randn(2, 3, size, size, requires_grad=True)
    maps = backbone(images)
    assert maps.shape == (2, 64, 1, 1)
    maps.sin().sum().backward()
    assert images.grad.ne(0).all(), "a border that does not fill a patch is still seen"


def test_a_model_with_channels_last_output_gives_channels_first():
    with torch.device("meta"):
        assert build("swin_tiny_patch4_window7_224", 224)(torch.empty(2, 3, 224, 224)).shape == (2, 768, 7, 7)


def second_order(backbone, images, frozen):
    weights = {name: 1.1 * weight for name, weight in backbone.named_parameters()}
    with frozen_statistics(backbone if frozen else nn.Identity()):
        maps = functional_call(backbone, weights, images)
    first = torch.autograd.grad(maps.sin().sum(), list(weights.values()), create_graph=True)
    second = torch.autograd.grad(first, images, [weight.detach() for weight in weights.values()])
    return maps, first, second, backbone.state_dict()


@pytest.mark.usefixtures("narrow")
@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("frozen", [False, True])
def test_recomputing_changes_no_result(name, frozen):
    keeps = build(name, 32).double()
    recomputes = deepcopy(keeps)
    recomputes.recompute = True
    images = torch.randn(3, 3, 32, 32).double().requires_grad_()
    assert_close(second_order(recomputes, images, frozen), second_order(keeps, images, frozen))


@pytest.mark.usefixtures("narrow")
@pytest.mark.parametrize("name", NAMES)
def test_recomputing_keeps_fewer_activations_for_the_second_derivative(name):
    def kept(recompute):
        def pack(tensor):
            packed.add(holder := Holder(tensor.detach()))
            return holder

        packed, backbone.recompute = WeakSet(), recompute
        with torch.autograd.graph.saved_tensors_hooks(pack, lambda holder: holder.tensor):
            loss = backbone(torch.randn(8, 3, 64, 64, requires_grad=True)).sin().sum()
            gradients = torch.autograd.grad(loss, list(backbone.parameters()), create_graph=True)
        assert gradients[0].requires_grad
        return sum({holder.tensor.data_ptr(): holder.tensor.numel() for holder in packed}.values())

    backbone = build(name, 64)
    assert kept(True) < 0.8 * kept(False)


def test_recomputing_repeats_dropout_and_autocast():
    def results(recompute):
        backbone = build("conv4", 16)
        backbone.recompute = recompute
        backbone.layers[1].norm = nn.Dropout()
        with torch.autocast("cpu"):
            maps = backbone(torch.randn(8, 3, 16, 16))
        torch.rand(1)
        return maps, torch.autograd.grad(maps.sin().sum(), list(backbone.parameters())), torch.rand(1)

    assert_close(results(True), results(False), rtol=0, atol=0)


@pytest.mark.usefixtures("narrow")
@pytest.mark.parametrize("name", NAMES[:-1])
def test_frozen_statistics_uses_the_batch_and_forgets_it(name):
    backbone, images = build(name, 64), torch.randn(8, 3, 64, 64)
    before = deepcopy(backbone.state_dict())
    with frozen_statistics(backbone), frozen_statistics(backbone):
        frozen = backbone(images)
    assert_close(backbone.state_dict(), before, rtol=0, atol=0)
    assert torch.equal(backbone(images), frozen)
    assert all(count == 1 for key, count in backbone.state_dict().items() if key.endswith("tracked"))


@torch.no_grad()
def test_conv4_rounds_an_image_alike_alone_and_in_a_crowd():
    backbone, images = build("conv4", 48), torch.randn(40, 3, 48, 48).to(memory_format=torch.channels_last)
    backbone(images)  # running statistics of its own
    with torch.autocast("cpu"):
        alone, crowded = backbone.eval()(images[:1]).float(), backbone(images)[:1].float()
    assert (alone - crowded).norm() < 1e-3 * alone.norm()


@pytest.mark.usefixtures("narrow")
@pytest.mark.parametrize("name", ["conv4", "resnet12"])
def test_exports_with_any_batch_size(name):
    backbone, images = build(name, 64).eval(), torch.randn(9, 3, 64, 64)
    program = torch.export.export(backbone, (images[:2],), dynamic_shapes=[{0: torch.export.Dim("batch")}])
    with torch.no_grad():
        assert_close(program.module()(images), backbone(images))


@pytest.mark.parametrize(
    ("name", "size", "settings", "message"),
    [
        ("conv4", 15, {}, "at least 16 px"),
        ("conv4", 84, {"pretrained": True}, "no pretrained weights"),
        ("test_convnext", 4, {}, "cannot take images of 4 px"),
        ("resnet18x", 84, {}, "Did you mean resnet18"),
        ("wrn28-10", 84, {}, "Did you mean wrn28_10"),
        ("resnet18.tv_in1", 84, {}, "Did you mean resnet18.tv_in1k"),
    ],
)
def test_refusals_name_the_fix(name, size, settings, message):
    with pytest.raises(UserError, match=message):
        build(name, size, **settings)


def test_fetch_checks_the_name_without_a_download():
    fetch(TimmSettings(name="resnet18"))
    with pytest.raises(UserError, match="Did you mean"):
        fetch(TimmSettings(name="resnet_18"))
