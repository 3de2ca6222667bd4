"""Each hand-written path against plain torch.nn in float64: values, statistics, two orders of derivative."""

from collections import Counter
from copy import deepcopy

import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode

from fsbench.backbones import conv4, pooling
from fsbench.backbones.batch_norm import BatchNorm
from fsbench.backbones.conv4 import ConvBlock
from fsbench.backbones.convolution import Convolution
from fsbench.backbones.patches import output_moments
from fsbench.backbones.resnet12 import ResidualBlock
from fsbench.backbones.wide_resnet import WideGroup

NETWORKS = {
    "conv4": lambda: nn.Sequential(ConvBlock(3, 5), ConvBlock(5, 4)),
    "residual": lambda: ResidualBlock(3, 4),
    "wide": lambda: WideGroup(3, 4, stride=2),
}


@pytest.fixture(autouse=True)
def fast_paths_at_any_size(monkeypatch):
    monkeypatch.setattr(pooling, "SMALL", 0)
    monkeypatch.setattr(conv4, "CHUNK", 200)
    torch.manual_seed(0)


def plain(module):
    """The same network and weights in torch.nn's own layers."""
    if isinstance(module, ConvBlock):
        return nn.Sequential(plain(module.conv), plain(module.norm), nn.ReLU(), nn.MaxPool2d(2))
    if isinstance(module, Convolution):
        shape = module.in_channels, module.out_channels, module.kernel_size, module.stride, module.padding
        layer = nn.Conv2d(*shape, bias=False).double()
        layer.load_state_dict(module.state_dict())
        return layer
    if isinstance(module, BatchNorm):
        layer = nn.BatchNorm2d(module.num_features).double()
        layer.load_state_dict(module.state_dict())
        return nn.Sequential(layer, nn.ReLU()) if module.relu else layer
    module = deepcopy(module)
    for name, child in module.named_children():
        setattr(module, name, plain(child))
    return module


def network(name):
    module = NETWORKS[name]().double()
    for norm in module.modules():
        if isinstance(norm, BatchNorm):  # gains of both signs: a negative one turns a maximum into a minimum
            for tensor in (norm.weight, norm.bias, norm.running_mean):
                nn.init.normal_(tensor)
            nn.init.uniform_(norm.running_var, 0.5, 2)
    return module


def derivatives(module, images):
    inputs = [*module.parameters(), *[images] * images.requires_grad]
    output = module(images)
    first = torch.autograd.grad(output.sin().sum(), inputs, create_graph=True)
    second = torch.autograd.grad(sum(gradient.sin().sum() for gradient in first), inputs)
    return output, first, second, list(module.buffers())


@pytest.mark.parametrize("name", NETWORKS)
@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize("image_gradient", [True, False])
@pytest.mark.parametrize(
    ("size", "layout"), [((8, 8), torch.channels_last), ((11, 7), torch.contiguous_format)]
)
def test_matches_plain_layers(name, training, image_gradient, size, layout):
    ours = network(name)
    images = (torch.randn(5, 3, *size).double() + 1).to(memory_format=layout).requires_grad_(image_gradient)
    expected = derivatives(plain(ours).train(training), images)
    assert_close(derivatives(ours.train(training), images), expected, rtol=1e-8, atol=1e-8)


@pytest.mark.parametrize("name", NETWORKS)
@pytest.mark.parametrize("training", [True, False])
@torch.no_grad()
def test_matches_plain_layers_without_gradients(name, training):
    ours, images = network(name).train(training), torch.randn(5, 3, 13, 10).double()
    theirs = plain(ours).train(training)
    assert_close(ours(images), theirs(images))
    assert_close(list(ours.buffers()), list(theirs.buffers()))


@pytest.mark.parametrize("name", NETWORKS)
def test_works_under_function_transforms(name):
    ours, images = network(name).eval(), torch.randn(2, 3, 8, 8).double()
    gradient = torch.func.grad(lambda images, module: module(images).sum())
    assert_close(gradient(images, ours), gradient(images, plain(ours).eval()))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float32])
def test_pooling_is_exact_and_a_tie_has_one_winner(dtype):
    maps = torch.randint(-3, 4, (2, 3, 9, 8)).to(dtype).requires_grad_()
    pooled = pooling.relu_pool(maps)
    assert torch.equal(pooled, F.max_pool2d(maps.relu(), 2))
    pooled.backward(pooled.detach())
    assert torch.equal(F.max_pool2d(maps.grad, 2), pooled)
    assert maps.grad.float().sum() == pooled.float().sum()
    assert torch.equal(maps[maps.grad != 0], maps.grad[maps.grad != 0])


@pytest.mark.parametrize("sign", [1, -1])
def test_pooling_does_not_hide_a_diverged_channel(sign):
    maps = torch.full((1, 2, 4, 4), torch.nan).copysign(torch.tensor(sign))
    assert pooling.relu_pool(maps).isnan().all()


def test_float32_moments_of_an_edge_filter_on_smooth_images():
    images = F.interpolate(torch.randn(8, 3, 4, 4), size=48, mode="bicubic") + 2
    weight = torch.zeros(1, 3, 3, 3)
    weight[0, 0, 1, 1], weight[0, 0, 1, 2] = 1, -1
    variance, mean = torch.var_mean(F.conv2d(images.double(), weight.double(), padding=1), correction=0)
    assert_close(
        torch.cat(output_moments(images, weight)), torch.stack([mean, variance]).float(), rtol=1e-3, atol=0
    )


def test_batch_norm_in_bfloat16_keeps_its_small_corrections():
    def second_derivative(layer, dtype):
        maps = x.to(dtype).requires_grad_()
        upstream = g.to(dtype).requires_grad_()
        (first,) = torch.autograd.grad(layer(maps), maps, upstream, create_graph=True)
        return torch.autograd.grad(first, [maps, upstream], t.to(dtype))

    x, g, t = torch.randn(3, 32, 8, 32, 32).bfloat16()
    ours = second_derivative(BatchNorm(8), torch.bfloat16)
    for actual, expected in zip(
        ours, second_derivative(nn.BatchNorm2d(8).double(), torch.float64), strict=True
    ):
        assert (actual - expected).norm() < 0.01 * expected.norm()


class CountConvolutions(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.counts = Counter()

    def __torch_dispatch__(self, function, types, arguments=(), options=None):
        if function is torch.ops.aten.convolution.default:
            self.counts["output"] += 1
        if function is torch.ops.aten.convolution_backward.default:
            self.counts.update(input=arguments[-1][0], weight=arguments[-1][1])
        return function(*arguments, **options or {})


def test_computes_no_gradient_that_nothing_uses():
    layers = nn.Sequential(Convolution(3, 4), Convolution(4, 4))
    images = torch.randn(2, 3, 6, 6, requires_grad=True)
    loss = layers(images).sin().sum()
    with CountConvolutions() as first:
        gradients = torch.autograd.grad(loss, list(layers.parameters()), create_graph=True)
    with CountConvolutions() as second:
        torch.autograd.grad(gradients, images, gradients)
    assert (first.counts["input"], first.counts["weight"]) == (1, 2)
    assert second.counts == Counter(output=3, input=4, weight=0)
