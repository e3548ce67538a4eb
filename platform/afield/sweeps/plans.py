"""A plan: experiments, with the live objects that train them. It needs PyTorch and nothing more."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import torch

from afield.data.dataset import Description, Source
from afield.data.split import Split, describe
from afield.results.experiment import Experiment, Run, with_tuples
from afield.training.algorithm import Algorithm
from afield.training.job import pack_size
from afield.training.pack import trains_alone
from afield.training.stage import Reference, Stage
from afield.training.task import Protocol

if TYPE_CHECKING:
    from afield.sweeps.spec import Spec


@dataclass(frozen=True, eq=False)
class Planned:
    experiment: Experiment
    method: type[Algorithm]
    source: Source
    protocol: Protocol
    reference: Reference
    search: Mapping[str, Any] = field(default_factory=dict)  # the distributions drawn from

    @cached_property
    def dataset(self) -> Description:
        return describe(self.source)

    def algorithm(self, run: Run) -> Algorithm:
        stored = self.experiment.draws[run.seed][run.draw].hyperparameters
        return self.method(**with_tuples(stored))

    def split(self, run: Run) -> Split:
        validation = self.experiment.setup.validation_environments
        return Split(self.source, run.seed, run.held_out, validation)

    def stage_keys(self, run: Run, stages: Mapping[str, Stage]) -> dict[str, str]:
        about = (self.split(run), self.dataset.fingerprint, self.protocol)
        return {name: stage.key(*about) for name, stage in stages.items()}

    def narrowed(self, test: str | None, seed: int) -> "Planned":
        """Only the study for this test environment and seed."""
        experiment = replace(self.experiment, tests=(test,), first_seed=seed)
        return replace(self, experiment=experiment)

    def pack_size(self, gpu: bool) -> int:
        with torch.device("meta"):
            network = self.protocol.architecture.build(self.dataset.shape, self.dataset.outputs)
        parameters = sum(parameter.numel() for parameter in network.parameters())
        return pack_size(parameters, trains_alone({"model": network}), gpu)


@dataclass(frozen=True)
class Plan:
    spec: "Spec"
    planned: tuple[Planned, ...]

    @property
    def experiments(self) -> list[Experiment]:
        return [planned.experiment for planned in self.planned]
