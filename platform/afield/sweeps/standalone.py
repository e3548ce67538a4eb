"""Single runs, for a `tune.Tuner` of your own."""

import shutil
import tempfile
from collections.abc import Iterator
from dataclasses import fields
from pathlib import Path
from typing import Any

import torch

from afield.errors import InputError
from afield.results.folder import Folder
from afield.results.report.scales import Scale
from afield.selection.ladder import curve
from afield.selection.rules import RULES
from afield.sweeps.catalogue import find_method
from afield.sweeps.dispatch import Dispatcher
from afield.sweeps.planning import plan
from afield.sweeps.plans import Planned
from afield.training.job import Report


def search_space(algorithm: Any, dataset: Any, **keys: Any) -> dict[str, Any]:
    """A `param_space` for `afield.trainable(algorithm)`.

    `keys` are `test_environment` (by default the last), `seed`, or keys of a spec such as `steps`
    and `network`. Any of these, and any hyperparameter, can be replaced by a Tune distribution.
    """
    config = {"dataset": dataset, "seed": 0, **keys}
    planned = _plan(algorithm, config)
    chosen = {"test_environment": planned.experiment.tests[-1]}
    defaults = planned.experiment.draws[0][0].hyperparameters
    return {**config, **chosen, **defaults, **planned.search}


class SingleRun:
    """A sweep of one run in a temporary folder, taken one evaluation at a time."""

    def __init__(self, algorithm: Any, config: dict[str, Any], device: torch.device) -> None:
        self._planned, self._device = _plan(algorithm, config), device
        self._scratch = tempfile.TemporaryDirectory(prefix="afield-")
        self._open()

    def step(self) -> dict[str, Any]:
        """Each rule's score, as the metric itself, with `step` and the training `loss`."""
        study = self._planned.experiment.studies[0]
        [candidate], records = study.candidates, self._folder.records
        for report in self._reports:
            if report.step in candidate.steps or (report.records and report.done):
                break
        else:
            return {"done": True}
        sign, record = Scale(study.metric).sign, records[candidate.run]
        scores = {
            rule: sign * curve(study, rule, candidate, records).get(report.step, -float("inf"))
            for rule in study.rules
        }
        loss = record.scores.get(report.step, {}).get("train/loss/", float("nan"))
        return {**scores, "step": report.step, "loss": loss, "done": report.done}

    def save(self, directory: Path) -> None:
        """As a sweep folder, which `afield.load` and `afield export` can open."""
        shutil.copytree(self._scratch.name, directory, dirs_exist_ok=True)

    def load(self, directory: Path) -> None:
        shutil.copytree(directory, self._scratch.name, dirs_exist_ok=True)
        self._open()

    def _open(self) -> None:
        self._folder = Folder(self._scratch.name)
        self._folder.write_manifest([self._planned.experiment])
        self._reports = self._train()

    def _train(self) -> Iterator[Report]:
        dispatcher = Dispatcher([self._planned], self._folder)
        while job := dispatcher.next_job():
            for report in job.run(self._device, seconds=0):
                dispatcher.receive(job, report)
                yield report


def _plan(algorithm: Any, config: dict[str, Any]) -> Planned:
    keys = dict(config)
    own = [field.name for field in fields(find_method(algorithm).cls)]
    pinned = {name: keys.pop(name) for name in own if name in keys}
    test, seed = keys.pop("test_environment", None), keys.pop("seed", 0)
    keys |= {"datasets": [keys.pop("dataset")], "algorithms": [{"name": algorithm, **pinned}]}
    if test is not None:
        keys["test_environments"] = [test]
    [planned] = plan(**keys, seeds=seed + 1, draws=1).planned
    rules = [RULES[rule] for rule in planned.experiment.rules]
    if any(rule.reads_siblings or rule.last_step_only for rule in rules):
        raise InputError("leave_one_out and the oracle need a sweep: a single run cannot use them.")
    return planned.narrowed(planned.experiment.tests[-1], seed)
