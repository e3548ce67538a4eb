"""Methods that pull the distributions of features together.

CORAL (Sun and Saenko, 2016) and MMD (Li et al., 2018) compare the environments. CausIRL (Chevalley
et al., 2022) compares two random mixtures of them, by either distance.
"""

from typing import ClassVar

import torch
from torch import Tensor
from torch.nn.functional import mse_loss

from afield.data.dataset import OUT_SHARE, Description
from afield.errors import InputError
from afield.training.algorithm import Algorithm
from afield.training.network import Nets
from afield.training.step import Step
from afield_trainables.checks import require_two_rows

KERNEL_SCALES = (1e-3, 1e-2, 1e-1, 1.0, 1e1, 1e2, 1e3)
MOST_KERNEL_ROWS = 4096


class Alignment(Algorithm):
    """Risk, plus a distance between sets of features."""

    compares_environments = True
    shapes_features = True
    uses_kernel: ClassVar[bool] = False

    penalty_weight: float = 1.0

    def check(self, dataset: Description, environments: int) -> str | None:
        require_two_rows(self)
        rows = environments * (self.batch_size or round(max(dataset.sizes) * (1 - OUT_SHARE)))
        if self.uses_kernel and rows > MOST_KERNEL_ROWS:
            raise InputError(
                f"{self.name} compares every pair of a step's rows, and {rows:,} is over the limit "
                f"of {MOST_KERNEL_ROWS:,}: set a batch_size of at most "
                f"{MOST_KERNEL_ROWS // environments}."
            )
        return super().check(dataset, environments)

    def loss(self, nets: Nets, step: Step) -> Tensor:
        features = nets["model"].features(step.x)
        step.logs["penalty"] = penalty = self.penalty(features, step)
        return step.risks(nets["model"].head(features)).mean() + self.penalty_weight * penalty

    def penalty(self, features: Tensor, step: Step) -> Tensor:
        raise NotImplementedError


class CORAL(Alignment):
    """Risk, plus the gaps between the environments' feature means and covariances."""

    name = "coral"

    def penalty(self, features: Tensor, step: Step) -> Tensor:
        return moment_distance(features)


class MMD(Alignment):
    """Risk, plus the maximum mean discrepancy between the environments' features."""

    name = "mmd"
    uses_kernel = True

    def penalty(self, features: Tensor, step: Step) -> Tensor:
        own = torch.eye(len(features), device=features.device)
        members = own[..., None].expand(-1, *step.y.shape).flatten(1)
        return kernel_distance(features.flatten(0, 1), members)


class CausIRL(Alignment):
    """Cuts each environment's batch at a random row, and compares the heads with the tails."""

    def check(self, dataset: Description, environments: int) -> str | None:
        if super().check(dataset, environments):
            return f"{self.name} on one environment aligns only the noise between its own rows."
        return None

    def penalty(self, features: Tensor, step: Step) -> Tensor:
        environments, size = step.y.shape
        cuts = step.noise.bits("cuts", environments, 1) % size
        heads = (torch.arange(size, device=cuts.device) < cuts).flatten()
        members = torch.stack([heads, ~heads]).to(features.dtype)
        distance = kernel_distance if self.uses_kernel else moment_distance
        return distance(features.flatten(0, 1), members) * (members.sum(1) >= 2).all()


class CausIRLCORAL(CausIRL):
    """Risk, plus CORAL's distance between two random mixtures of the environments."""

    name = "causirl_coral"


class CausIRLMMD(CausIRL):
    """Risk, plus the maximum mean discrepancy between two random mixtures of the environments."""

    name = "causirl_mmd"
    uses_kernel = True


def moment_distance(features: Tensor, members: Tensor | None = None) -> Tensor:
    """The mean squared gap in means plus that in covariances, averaged over pairs of sets.

    `features` is [set, row, width]; or [row, width], with each set marked in `members` [set, row].
    """
    if members is None:
        counts = features.new_full((), features.shape[1])
        means = features.sum(1, keepdim=True) / counts
        centred = features - means
    else:
        counts = members.sum(1)[:, None, None]
        means = members[:, None] @ features / counts.clamp(min=1)
        centred = (features - means) * members[..., None]
    covariances = centred.mT @ centred / (counts - 1).clamp(min=1)
    # The mean squared gap over pairs is twice the sample variance, which needs no loop over pairs.
    # The deviations sum to zero, so nothing is lost by holding their mean constant.
    first, second = (
        mse_loss(each, each.detach().mean(0).expand_as(each)) for each in (means, covariances)
    )
    return (first + second) * (2 * len(means) / max(len(means) - 1, 1))


def kernel_distance(features: Tensor, members: Tensor) -> Tensor:
    """The squared MMD under a sum of Gaussian kernels, averaged over pairs of sets.

    `members` [set, row] marks each set's rows in `features` [row, width].
    """
    features = features - features.detach().mean(0)  # The narrow kernels magnify rounding.
    products = features @ features.mT
    norms = products.diagonal()
    squares = (norms[:, None] + norms - 2 * products).clamp(min=0)

    # The kernel's slope is summed here, so that autograd keeps one matrix and not seven.
    fixed = squares.detach()
    kernel = slope = torch.zeros_like(fixed)
    for scale in KERNEL_SCALES:
        term = (fixed * -scale).clamp(min=-60).exp()  # Subnormal numbers are very slow on a CPU.
        kernel, slope = kernel + term, slope.add(term, alpha=-scale)
    kernel = kernel + slope * (squares - fixed)

    shares = members / members.sum(1, keepdim=True).clamp(min=1)
    shares = shares - shares.mean(0)
    return (shares @ kernel * shares).sum() * (2 / max(len(members) - 1, 1))
