"""Stages: work that comes before training, and is shared by every run of a split that needs it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from torch import Tensor

from afield.data.dataset import Description
from afield.data.split import Split, TrainingData
from afield.identity import digest
from afield.selection.records import merit
from afield.training.algorithm import Algorithm, Prepared
from afield.training.metrics import METRICS
from afield.training.model import Model
from afield.training.network import Nets, Tensors
from afield.training.pack import Member, Pack
from afield.training.step import Step, predicted
from afield.training.task import Protocol

Training = tuple[Sequence[Algorithm], Protocol]


@dataclass(frozen=True, kw_only=True)
class Stage:
    """Its fields say what it is: equal stages on one split are computed once, and stored."""

    def stages(self, dataset: Description) -> dict[str, "Stage"]:
        """The stages whose outputs this one reads."""
        return {}

    def training(self, protocol: Protocol) -> Training:
        """What `run` trains, which `afield plan` allows for."""
        return (), protocol

    def run(self, data: TrainingData, protocol: Protocol, prepared: Prepared) -> Tensors:
        raise NotImplementedError

    def key(self, split: Split, fingerprint: str, protocol: Protocol) -> str:
        # The module of a user's file is named for its content, so an edit redoes its stages.
        kinds = type(self).__module__, type(protocol.architecture).__name__
        rows = fingerprint, split.seed, split.held_out, split.validation
        return digest(self, kinds, rows, protocol)


class EmpiricalRisk(Algorithm):
    def loss(self, nets: Nets, step: Step) -> Tensor:
        return step.risks(nets["model"](step.x)).mean()


@dataclass(frozen=True, kw_only=True)
class Reference(Stage):
    """The ERM model whose predictions cut the validation rows into the `matched` rule's cells.

    It is stopped early, at its best validation score: by then it has learnt the easiest features,
    and has not begun to memorise.
    """

    algorithm: EmpiricalRisk
    share: float = 0.2  # of the sweep's steps

    def training(self, protocol: Protocol) -> Training:
        return [self.algorithm], protocol.shortened(self.share)

    def run(self, data: TrainingData, protocol: Protocol, prepared: Prepared) -> Tensors:
        metric = "mse" if data.description.classes is None else "accuracy"
        outputs = [
            models[0].outputs(data.validation) for models in train(*self.training(protocol), data)
        ]
        best = max(
            outputs, key=lambda o: merit(metric, [METRICS[metric](o, data.validation, data).item()])
        )
        return {"sides": predicted(best, data.edges)}


def train(
    algorithms: Sequence[Algorithm], protocol: Protocol, data: TrainingData, looks: int = 5
) -> Iterator[list[Model]]:
    """Trains algorithms that can share a pack, and yields their models at evenly spaced steps."""
    members = [Member.create(each, protocol, data, draw) for draw, each in enumerate(algorithms)]
    packs = [Pack([member]) for member in members] if members[0].alone else [Pack(members)]
    for stop in sorted({-(-protocol.steps * look // looks) for look in range(1, looks + 1)}):
        for pack in packs:
            pack.train(stop, protocol.steps)
        yield [pack.model(position) for pack in packs for position in range(len(pack.members))]
