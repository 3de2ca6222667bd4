"""VLCL as the paper reads, in plain float32 PyTorch. It has no public code, so this stands in as the peer.

It is given every saving that needs no special kernel: only the view parameters get the second derivative, the
key encoder gets no weight gradient, and the images come already augmented.
"""

from copy import deepcopy

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.func import functional_call

WAYS, QUERIES = 5, 4
LR, MOMENTUM, DECAY, BETA, TEMPERATURE = 0.1, 0.9, 5e-4, 2.0, 0.07


def conv(inputs: int, outputs: int, size: int = 3, stride: int = 1) -> nn.Module:
    return nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False)


def activation(channels: int) -> nn.Module:
    return nn.Sequential(nn.BatchNorm2d(channels), nn.ReLU(inplace=True))


def conv4() -> nn.Module:
    blocks = (nn.Sequential(conv(inputs, 64), activation(64), nn.MaxPool2d(2)) for inputs in (3, 64, 64, 64))
    return nn.Sequential(*blocks, nn.Flatten())


class WideBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.activation = activation(inputs)
        self.residual = nn.Sequential(
            conv(inputs, outputs, 3, stride), activation(outputs), conv(outputs, outputs)
        )
        self.shortcut = conv(inputs, outputs, 1, stride) if stride > 1 else None

    def forward(self, maps: Tensor) -> Tensor:
        activated = self.activation(maps)
        return self.residual(activated) + (self.shortcut(activated) if self.shortcut else maps)


def wrn28_10() -> nn.Module:
    layers = [conv(3, 16), activation(16)]
    for inputs, outputs in (16, 160), (160, 320), (320, 640):
        layers += [WideBlock(inputs, outputs, 2), *(WideBlock(outputs, outputs, 1) for _ in range(3))]
        layers.append(activation(outputs))
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten())


class SpatialTransformer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.localiser = nn.Sequential(conv4(), nn.Linear(1600, 4))

    def forward(self, images: Tensor) -> Tensor:
        scale, shift = self.localiser(images).tanh().chunk(2, dim=1)
        affine = torch.cat([torch.diag_embed(0.75 + 0.4 * scale), 0.25 * shift[..., None]], dim=2)
        return F.grid_sample(images, F.affine_grid(affine, list(images.shape), True), align_corners=True)


def few_shot_loss(features: Tensor) -> Tensor:
    episodes = F.normalize(features).view(-1, WAYS * (1 + QUERIES), features.shape[1])
    logits = 10 * episodes[:, WAYS:] @ episodes[:, :WAYS].mT
    truth = torch.arange(WAYS, device=features.device).repeat_interleave(QUERIES).repeat(len(episodes))
    return F.cross_entropy(logits.flatten(0, 1), truth)


def in_halves(network: nn.Module, images: Tensor) -> Tensor:
    return F.normalize(torch.cat([network(half) for half in images.chunk(2)]))


class Vlcl(nn.Module):
    """For images of 80 px."""

    def __init__(self, backbone: str) -> None:
        super().__init__()
        self.encoder, width = (conv4(), 1600) if backbone == "conv4" else (wrn28_10(), 640)
        self.network = nn.Sequential(self.encoder, nn.Linear(width, width), nn.ReLU(), nn.Linear(width, 128))
        self.key_network = deepcopy(self.network).requires_grad_(False)
        self.transformers = nn.ModuleList([SpatialTransformer(), SpatialTransformer()])
        self.view_optimizer = torch.optim.SGD(self.transformers.parameters(), 1e-5, MOMENTUM)
        self.queue = nn.Buffer(F.normalize(torch.randn(63_000, 128)))
        self.velocities: dict[str, Tensor] = {}

    def step(self, images: Tensor) -> None:
        first, second = (transformer(images) for transformer in self.transformers)
        order = torch.randperm(len(images), device=images.device)
        queries, keys = (
            in_halves(self.network, first),
            in_halves(self.key_network, second[order])[order.argsort()],
        )
        logits = torch.cat([(queries * keys).sum(1, keepdim=True), queries @ self.queue.T], 1) / TEMPERATURE
        loss = few_shot_loss(self.encoder(images)) - BETA * logits.log_softmax(1)[:, 0].mean()

        weights, stepped = dict(self.network.named_parameters()), {}
        gradients = torch.autograd.grad(loss, list(weights.values()), create_graph=True)
        for (name, weight), gradient in zip(weights.items(), gradients, strict=True):
            gradient = gradient + DECAY * weight
            velocity = MOMENTUM * self.velocities.get(name, 0) + gradient
            stepped[name] = weight - LR * (gradient + MOMENTUM * velocity)
            self.velocities[name] = velocity.detach()

        encoder = {
            name.removeprefix("0."): weight for name, weight in stepped.items() if name.startswith("0.")
        }
        self.view_optimizer.zero_grad()
        judged = few_shot_loss(functional_call(self.encoder, encoder, images))
        judged.backward(inputs=list(self.transformers.parameters()))
        self.view_optimizer.step()

        with torch.no_grad():
            for (name, weight), key in zip(weights.items(), self.key_network.parameters(), strict=True):
                key.lerp_(weight.copy_(stepped[name]), 0.001)
            self.queue = torch.cat([self.queue[len(keys) :], keys])
