"""Times a few steps of an experiment's work, on made-up rows."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from afield.data.cache import ROWS_AT_ONCE
from afield.data.dataset import Dataset, Description, Source, hold_out
from afield.data.split import SplitData
from afield.sweeps.plans import Planned
from afield.training.algorithm import Algorithm
from afield.training.network import Nets, Network, Tensors
from afield.training.pack import Member, Pack, form_packs
from afield.training.stage import Stage
from afield.training.step import Step
from afield.training.task import Protocol, Task

PROBE_SECONDS = 0.05
PROBE_ROWS = 200  # in each environment, unless every step takes them all


@dataclass(frozen=True, eq=False, kw_only=True)
class _Blank(Source):
    """Random rows of a dataset's shape, so that estimating reads and decodes nothing."""

    like: Description

    __hash__, __eq__ = object.__hash__, object.__eq__

    def describe(self) -> Description:
        return self.like

    def load(self, seed: int) -> Dataset:
        environment = torch.repeat_interleave(torch.tensor(self.like.sizes))
        rows, classes = len(environment), self.like.classes
        return Dataset(
            x=torch.rand(rows, *self.like.shape),
            y=torch.randint(len(classes), (rows,)) if classes else torch.rand(rows),
            environment=environment,
            out=hold_out(environment, seed),
            group=torch.randint(self.like.groups, (rows,)) if self.like.groups else None,
        )


class _Understudy(Algorithm):
    """ERM on the network of a method that cannot start without its stages, which take minutes."""

    method: Algorithm

    def networks(self, task: Task) -> dict[str, Network]:
        return self.method.networks(task)

    def loss(self, nets: Nets, step: Step) -> Tensor:
        outputs = self.predict(nets, step.state, step.x.flatten(0, 1))
        return step.risks(outputs.unflatten(0, step.y.shape)).mean()

    def predict(self, nets: Nets, state: Tensors, x: Tensor) -> Tensor:
        shape = nets["model"].module.shape  # smaller than the inputs', if it reads latents
        return nets["model"](x.flatten(1)[:, : math.prod(shape)].reshape(-1, *shape))


class Rehearsal:
    """Seconds on one worker."""

    def __init__(self, planned: Planned, device: torch.device) -> None:
        self._planned, self._device, dataset = planned, device, planned.dataset
        run = next(iter(planned.experiment.runs.values()))
        self._algorithm = algorithm = planned.algorithm(run)
        if algorithm.stages(dataset):
            self._algorithm = _Understudy(method=algorithm, batch_size=algorithm.batch_size)
        sizes = tuple(min(n, PROBE_ROWS) if algorithm.batch_size else n for n in dataset.sizes)
        split = replace(planned.split(run), source=_Blank(like=replace(dataset, sizes=sizes)))
        self._data = SplitData(split, device).training

    def runs(self) -> tuple[float, float]:
        """For one run: a step, for each environment that it trains on; and scoring a row."""
        planned, rows = self._planned, self._data.train
        size = min(planned.pack_size(self._device.type == "cuda"), len(planned.experiment.runs))
        step, pack = self._step([self._algorithm] * size, planned.protocol)
        model = pack.model(0)
        scoring = _seconds(lambda: model.outputs(rows), self._device)
        return step / len(self._data.environments), scoring / len(rows)

    def stage(self, stage: Stage) -> float:
        """On one split."""
        algorithms, protocol = stage.training(self._planned.protocol)
        if not algorithms:
            return 0.0
        return self._step(algorithms, protocol)[0] * len(algorithms) * protocol.steps

    def _step(self, algorithms: Sequence[Algorithm], protocol: Protocol) -> tuple[float, Pack]:
        """One member's share of a step."""
        member = Member.create(algorithms[0], protocol, self._data)
        _, pack = next(form_packs([member] * len(algorithms)))
        steps = 1 if member.alone else 8
        taken = _seconds(lambda: pack.train(pack.step + steps, protocol.steps), self._device)
        return taken / steps / len(pack.members), pack


def caching_seconds(source: Source) -> float:
    """For decoding photos, or computing their features, unless this machine has done so."""
    if not ((rows := source.cached()) and rows.missing):
        return 0.0
    some = _seconds(lambda: rows.compute(slice(ROWS_AT_ONCE)), torch.device("cpu"))
    return some * math.ceil(rows.shape[0] / ROWS_AT_ONCE)


def _seconds(work: Callable[[], object], device: torch.device) -> float:
    """The least that it takes on one thread, after a first call that does not count."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    times: list[float] = []
    while len(times) < 2 or sum(times[1:]) < PROBE_SECONDS:
        began = time.perf_counter()
        work()
        if device.type == "cuda":
            torch.cuda.synchronize()
        times.append(time.perf_counter() - began)
    torch.set_num_threads(threads)
    return min(times[1:])
