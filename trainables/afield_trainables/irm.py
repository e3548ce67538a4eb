"""Invariant risk minimisation (Arjovsky et al., 2019), in DomainBed's form."""

from typing import Literal

from torch import Tensor

from afield.data.dataset import Description
from afield.training.network import Nets
from afield.training.step import Step
from afield_trainables.annealing import Annealed
from afield_trainables.checks import require_two_rows


class IRM(Annealed):
    """Risk, plus the squared slope of each environment's risk in a scale on the outputs.

    The form `unit_tests` is that of Aubin et al. (2021): (1 − λ)·risk + λ·penalty, where
    λ/(1 − λ) is `penalty_weight`, and the penalty also has the slope in a shift of the outputs.
    """

    name = "irm"

    form: Literal["domainbed", "unit_tests"] = "domainbed"

    def check(self, dataset: Description, environments: int) -> str | None:
        require_two_rows(self)
        return super().check(dataset, environments)

    def loss(self, nets: Nets, step: Step) -> Tensor:
        outputs = nets["model"](step.x)
        if self.form == "unit_tests":
            step.logs["penalty"] = penalty = scale_and_shift_penalty(outputs, step)
            weight = self.weight(step)
            return (step.risks(outputs).mean() + weight * penalty) / (1 + weight)
        step.logs["penalty"] = penalty = invariance_penalty(outputs, step)
        return step.risks(outputs).mean() + self.weight(step) * penalty


def invariance_penalty(outputs: Tensor, step: Step) -> Tensor:
    """The slopes on even and odd rows are independent, so their product is an unbiased square."""
    slopes = (step.loss_slopes(outputs) * outputs).sum(-1)
    return (slopes[:, ::2].mean(1) * slopes[:, 1::2].mean(1)).mean()


def scale_and_shift_penalty(outputs: Tensor, step: Step) -> Tensor:
    slopes, outputs = step.loss_slopes(outputs).movedim(-1, 0), outputs.movedim(-1, 0)
    # Shifting every logit changes nothing, so the shift is on the last: for two, their difference.
    scale, shift = (slopes * outputs).sum((0, 2)), slopes.sum(2)[-1]
    return (scale.square() + shift.square()).sum() / step.y.shape[1] ** 2
