"""The baseline: a plain, competent PyTorch loop with DomainBed's protocol.

The data is already on the device as float32, so there is no loader to wait for. Every split of
every environment is scored at every checkpoint, and nothing is pruned.
"""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import combinations

import torch
from torch import Tensor, nn
from torch.nn import functional

EVALUATION_BATCHES = (64, 512)  # The quicker counts: DomainBed's, or one for small networks.


def linear(shape: tuple[int, ...], classes: int) -> nn.Sequential:
    return nn.Sequential(nn.Flatten(), nn.Linear(math.prod(shape), classes))


def mlp(shape: tuple[int, ...], classes: int, width: int) -> nn.Sequential:
    hidden = (nn.Linear(math.prod(shape), width), nn.ReLU(), nn.Linear(width, width), nn.ReLU())
    return nn.Sequential(nn.Sequential(nn.Flatten(), *hidden), nn.Linear(width, classes))


def cnn(shape: tuple[int, ...], classes: int) -> nn.Sequential:
    layers: list[nn.Module] = []
    for before, after, stride in [(shape[0], 64, 1), (64, 128, 2), (128, 128, 1), (128, 128, 1)]:
        layers += [nn.Conv2d(before, after, 3, stride, 1), nn.ReLU(), nn.GroupNorm(8, after)]
    featurizer = nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten())
    return nn.Sequential(featurizer, nn.Linear(128, classes))


def resnet(name: str, classes: int, frozen: bool = False) -> nn.Sequential:
    import timm

    backbone = timm.create_model(name, num_classes=0).requires_grad_(not frozen)
    return nn.Sequential(backbone, nn.Linear(backbone.num_features, classes))


def cross_entropy(outputs: Tensor, y: Tensor, reduction: str = "mean") -> Tensor:
    """With one output, as InvarianceUnitTests has, the labels are floats."""
    if y.is_floating_point():
        return functional.binary_cross_entropy_with_logits(
            outputs.squeeze(1), y, reduction=reduction
        )
    return functional.cross_entropy(outputs, y, reduction=reduction)


class Trainer:
    """One run of one algorithm. Inputs come as [environment, example, ...]."""

    def __init__(self, net: nn.Sequential, algorithm: str, environments: int) -> None:
        self.net, self.parameters = net.eval(), [p for p in net.parameters() if p.requires_grad]
        self.optimiser = torch.optim.Adam(self.parameters, 1e-4)
        self.backward = getattr(self, algorithm)
        self.q = self.parameters[0].new_ones(environments)

    def step(self, x: Tensor, y: Tensor) -> None:
        self.backward(x, y)
        if self.parameters[0].grad is not None:
            self.optimiser.step()
            self.optimiser.zero_grad()

    def erm(self, x: Tensor, y: Tensor) -> None:
        cross_entropy(self.net(x.flatten(0, 1)), y.flatten()).backward()

    def irm(self, x: Tensor, y: Tensor) -> None:
        scale = torch.ones(*y.shape, 1, device=y.device, requires_grad=True)
        losses = cross_entropy(self.net(x.flatten(0, 1)) * scale.flatten(0, 1), y.flatten())
        [slopes] = torch.autograd.grad(losses, scale, create_graph=True)
        (losses + (slopes[:, ::2].sum(1) * slopes[:, 1::2].sum(1)).mean()).backward()

    def vrex(self, x: Tensor, y: Tensor) -> None:
        risks = self._risks(x, y)
        (risks.mean() + 10 * risks.var(correction=0)).backward()

    def groupdro(self, x: Tensor, y: Tensor) -> None:
        risks = self._risks(x, y)
        self.q = self.q * (0.01 * risks.detach()).exp()
        self.q /= self.q.sum()
        (self.q @ risks).backward()

    def coral(self, x: Tensor, y: Tensor) -> None:
        features = self.net[0](x.flatten(0, 1))
        moments = [(z.mean(0), z.T.cov()) for z in features.chunk(len(x))]
        gaps = [
            (a[0] - b[0]).square().mean() + (a[1] - b[1]).square().mean()
            for a, b in combinations(moments, 2)
        ]
        (cross_entropy(self.net[1](features), y.flatten()) + sum(gaps) / len(gaps)).backward()

    def andmask(self, x: Tensor, y: Tensor) -> None:
        """InvarianceUnitTests' form, which has no optimiser."""
        _, slopes = self._gradients(x, y, create_graph=False)
        for parameter, each in zip(self.parameters, slopes, strict=True):
            mask = each.sign().mean(0).abs() >= 0.9
            parameter.data.sub_(mask * each.mean(0), alpha=1e-4)

    def iga(self, x: Tensor, y: Tensor) -> None:
        risks, slopes = self._gradients(x, y, create_graph=True)
        spread = sum((each - each.mean(0)).square().sum() for each in slopes)
        (torch.stack(risks).mean() + 1000 * spread).backward()

    def _risks(self, x: Tensor, y: Tensor) -> Tensor:
        losses = cross_entropy(self.net(x.flatten(0, 1)), y.flatten(), reduction="none")
        return losses.view(y.shape).mean(1)

    def _gradients(
        self, x: Tensor, y: Tensor, create_graph: bool
    ) -> tuple[list[Tensor], list[Tensor]]:
        risks = [cross_entropy(self.net(xs), ys) for xs, ys in zip(x, y, strict=True)]
        each = [torch.autograd.grad(r, self.parameters, create_graph=create_graph) for r in risks]
        return risks, [torch.stack(slopes) for slopes in zip(*each, strict=True)]


@dataclass(frozen=True)
class Costs:
    step: float  # seconds
    row: float  # seconds to score one

    def run(self, steps: int, rows: int, checkpoints: int) -> float:
        return steps * self.step + checkpoints * rows * self.row


def measure(
    net: nn.Sequential,
    algorithm: str,
    shape: tuple[int, ...],
    environments: int,
    batch_size: int,
    rows: int = 1000,
    seconds: float = 2.0,
    device: str = "cpu",
) -> Costs:
    """Times the loop on `rows` random rows in each environment; batch size 0 takes them all."""
    x = torch.rand(environments, rows, *shape, device=device)
    y = torch.randint(max(2, net[1].out_features), (environments, rows), device=device)
    y = y.float() if net[1].out_features == 1 else y
    trainer = Trainer(net.to(device), algorithm, environments)
    each = torch.arange(environments, device=device)[:, None]

    def step() -> None:
        if batch_size:
            drawn = torch.randint(rows, (environments, batch_size), device=device)
            trainer.step(x[each, drawn], y[each, drawn])
        else:
            trainer.step(x, y)

    @torch.no_grad()
    def evaluate(size: int) -> float:
        batches = zip(x[0].split(size), y[0].split(size), strict=True)
        return float(sum((net(xs).argmax(1) == ys).sum() for xs, ys in batches))

    scoring = min(repeat(partial(evaluate, size), seconds / 4) for size in EVALUATION_BATCHES)
    return Costs(repeat(step, seconds), scoring / rows)


def repeat(work: Callable[[], object], seconds: float) -> float:
    """The mean time of a call, over at least `seconds`, after one that warms up."""

    def now() -> float:
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
        return time.perf_counter()

    work()
    began, calls = now(), 0
    while time.perf_counter() - began < seconds:
        work()
        calls += 1
    return (now() - began) / calls
