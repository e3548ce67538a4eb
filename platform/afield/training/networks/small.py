"""Networks that are trained from scratch."""

import math
from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor, nn

from afield.errors import InputError
from afield.training.network import Architecture, Network, make_head, perceptron


@dataclass(frozen=True, kw_only=True)
class Linear(Architecture):
    """One linear layer: logistic or least-squares regression."""

    name = "linear"

    def build(self, shape: tuple[int, ...], outputs: int) -> Network:
        width = math.prod(shape)
        return Network(shape, nn.Flatten(), width, make_head(width, outputs))


@dataclass(frozen=True, kw_only=True)
class MLP(Architecture):
    """`depth` hidden layers of `width` units."""

    name = "mlp"

    width: int = 128
    depth: int = 2
    activation: Literal["relu", "sigmoid"] = "relu"

    def build(self, shape: tuple[int, ...], outputs: int) -> Network:
        if not (1 <= self.width <= 16_384 and 1 <= self.depth <= 64):
            raise InputError("mlp: width must be from 1 to 16,384 and depth from 1 to 64.")
        activation = {"relu": nn.ReLU, "sigmoid": nn.Sigmoid}[self.activation]
        layers = perceptron([math.prod(shape), *[self.width] * self.depth], activation)
        featurizer = nn.Sequential(nn.Flatten(), *layers)
        return Network(shape, featurizer, self.width, make_head(self.width, outputs))


@dataclass(frozen=True, kw_only=True)
class MnistCNN(Architecture):
    """DomainBed's four convolutions, each followed by ReLU and GroupNorm, then a mean pool."""

    name = "mnist_cnn"

    head: Literal["linear", "nonlinear"] = "linear"

    def build(self, shape: tuple[int, ...], outputs: int) -> Network:
        if len(shape) != 3:
            raise InputError(f"mnist_cnn needs images, and these inputs have the shape {shape}.")
        layers: list[nn.Module] = []
        for before, after, stride in [
            (shape[0], 64, 1),
            (64, 128, 2),
            (128, 128, 1),
            (128, 128, 1),
        ]:
            layers += [nn.Conv2d(before, after, 3, stride, 1), nn.ReLU(True), _GroupNorm(8, after)]
        featurizer = nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten())
        hidden = (64, 32) if self.head == "nonlinear" else ()
        return Network(shape, featurizer, 128, make_head(128, outputs, hidden))


class _GroupNorm(nn.GroupNorm):
    def forward(self, x: Tensor) -> Tensor:
        # In bfloat16, groups that are narrower than a CPU's vectors are slower than two casts.
        if x.is_cpu and self.num_channels < 16 * self.num_groups:
            wide = torch.promote_types(x.dtype, torch.float32)
            weight, bias = self.weight.to(wide), self.bias.to(wide)
            return torch.group_norm(x.to(wide), self.num_groups, weight, bias, self.eps).to(x.dtype)
        return super().forward(x)
