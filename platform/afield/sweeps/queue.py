"""One experiment's waiting runs, and how they are packed into jobs."""

import math
from collections import Counter, defaultdict
from collections.abc import Hashable
from dataclasses import dataclass

from afield.results.experiment import Run
from afield.results.folder import Folder
from afield.selection.ladder import place_rungs
from afield.selection.records import Column, Record
from afield.sweeps.demand import Demand
from afield.sweeps.plans import Planned
from afield.sweeps.stages import ATTEMPTS, Needed, Stages, needed
from afield.training import metrics
from afield.training.algorithm import structure
from afield.training.job import Job, Leg, Report, StageJob

ROOMY_GPU = 8 * 2**30  # bytes: with less, a trial's packs shrink in proportion


@dataclass(frozen=True)
class Extras:
    """Scores that no rule reads, and that cost time."""

    test_curves: bool = False
    training_scores: bool = False


@dataclass(frozen=True)
class Tally:
    runs: int
    steps_done: int
    steps_left: float  # an estimate, since ASHA has yet to decide
    finished: int = 0
    pruned: int = 0
    failed: int = 0  # or diverged

    @property
    def over(self) -> int:
        return self.finished + self.pruned + self.failed


@dataclass(frozen=True)
class Share:
    """How much one job may take, so that no worker idles: now, or while the last job ends."""

    runs: int  # those that are ready, over the idle workers
    steps_left: float  # in the whole sweep
    workers: int

    def of(self, runs: int, steps: int) -> int:
        """The most to take of these runs, which have this many steps to go."""
        return min(self.runs, math.ceil(max(runs, self.steps_left / steps) / self.workers))


class Queue:
    def __init__(self, planned: Planned, folder: Folder, stages: Stages, extras: Extras) -> None:
        self.planned, self.folder, self.extras = planned, folder, extras
        self.experiment = planned.experiment
        self.demand = Demand(self.experiment, folder)
        self.pack_size = planned.pack_size(gpu=False)
        self._most: float = math.inf  # members, once a pack has run out of memory
        self._stages = stages
        # Scored even without pruning, so that more draws or a scheduler can be added later.
        self._rungs = (*place_rungs(self.experiment.evaluations), planned.protocol.steps)
        self._attempts: Counter[tuple[str, int]] = Counter()  # by run and starting step
        self._last_error = "Training again did not give the scores that were missing."
        self._running: dict[str, int] = {}  # the step from which each started
        self._failed: set[str] = set()
        self._ready: list[Run] | None = None
        self._tally: Tally | None = None
        self._needs: dict[str, dict[str, Needed]] = {}
        self._structures: dict[tuple[int, int], Hashable] = {}

    def size_packs(self, gpu: bool, memory: float = math.inf) -> None:
        size = self.planned.pack_size(gpu) * min(1, memory / ROOMY_GPU)
        self.pack_size = max(1, int(min(size, self._most)))

    def ready(self) -> list[Run]:
        if self._ready is None:
            free = self.demand.wants.keys() - self._running.keys() - self._failed
            runs = map(self.experiment.runs.__getitem__, free)
            self._ready = sorted(runs, key=lambda run: (run.seed, run.held_out, run.draw))
        return self._ready

    def next_job(self, share: Share, patient: bool) -> Job | StageJob | None:
        """If `patient`, no part-filled pack whose mates are on their way."""
        groups: dict[tuple[int, int, Hashable], list[Run]] = defaultdict(list)
        hopeless: dict[str, str] = {}
        waiting = False
        for run in self.ready():
            missing = list(self._stages.missing(self._needed(run)))
            start, until = self._span(run.id)
            if error := next(filter(None, map(self._stages.error, missing)), None):
                hopeless[run.id] = error
            elif missing:
                waiting = True
                for stage in missing:
                    if job := self._stages.start(stage, self.planned, run):
                        return job
            elif self._attempts[run.id, start] >= ATTEMPTS:
                hopeless[run.id] = self._last_error
            else:
                groups[start, until, self._structure(run)].append(run)
        if hopeless:
            self._fail(hopeless)

        earliest = min(self._running.values(), default=math.inf)
        for (start, until, _), runs in sorted(groups.items(), key=lambda item: item[0][:2]):
            size = min(self.pack_size, share.of(len(runs), until - start))
            if not (patient and len(runs) < size and (waiting or earliest < start)):
                return self._start(self._first_pack(runs, size), start, until)
        return None

    def fail(self, job: Job, error: str) -> None:
        self._fail({leg.run: error for leg in job.legs})

    def note_loss(self, job: Job, error: str, too_large: bool) -> None:
        self._last_error = error
        if too_large and len(job.legs) > 1:
            self._most = self.pack_size = min(self.pack_size, len(job.legs) // 2)
            self.excuse(job)

    def excuse(self, job: Job) -> None:
        """The job does not count among its runs' attempts."""
        self._attempts.subtract((leg.run, job.start) for leg in job.legs)

    def release(self, job: Job) -> None:
        runs = [leg.run for leg in job.legs]
        for run in runs:
            del self._running[run]
        self.demand.refresh(runs)
        self.demand.tidy(runs)
        self._ready = self._tally = None

    def touch(self) -> None:
        """Takes note that a running job has reported."""
        self._tally = None

    def tally(self) -> Tally:
        if self._tally is None:
            states: Counter[str] = Counter()
            steps, done, left = self.planned.protocol.steps, 0, 0.0
            for run in self.experiment.runs:
                record = self.folder.records.get(run) or Record()
                done += record.step
                if run in self._failed or record.ended == "diverged":
                    states["failed"] += 1
                elif record.step == steps:
                    states["finished"] += 1
                elif run in self.demand.open_runs:
                    left += self.experiment.expected_steps(record.step)
                else:
                    states["pruned"] += 1
            self._tally = Tally(len(self.experiment.runs), done, left, **states)
        return self._tally

    def _first_pack(self, runs: list[Run], size: int) -> list[Run]:
        """Packs are cut evenly; with full batches, between splits, whose runs share their rows."""
        cut = math.ceil(len(runs) / math.ceil(len(runs) / size))
        if cut < len(runs) and self.planned.algorithm(runs[0]).batch_size == 0:
            divided = self.planned.split(runs[cut])
            if whole := [run for run in runs[:cut] if self.planned.split(run) != divided]:
                return whole
        return runs[:cut]

    def _start(self, runs: list[Run], start: int, until: int) -> Job:
        self._running |= {run.id: start for run in runs}
        self._attempts.update((run.id, start) for run in runs)
        self._ready = None
        legs = tuple(self._leg(run, start) for run in runs)
        return Job(self.planned.protocol, legs, start, until)

    def _fail(self, errors: dict[str, str]) -> None:
        self._failed.update(errors)
        self.folder.store(Report({r: Record(ended="failed", error=errors[r]) for r in errors}))
        self._ready = self._tally = None

    def _leg(self, run: Run, start: int) -> Leg:
        needs, metric = self.demand.needs[run.id], self.planned.protocol.metric
        studies = [study for study, _ in needs.main_of]
        tested = [study for study in studies if study.test is not None]
        every_metric = metrics.suitable(self.experiment.classes)
        kept = {study.tested(name) for study in tested for name in every_metric}
        if self.extras.training_scores:
            kept |= {Column("in", metric, name) for study in studies for name in study.training}
        curves = set()
        if self.extras.test_curves:
            curves = {study.tested(metric) for study in tested} | needs.rung_columns
        prepared = self._stages.read(self._needed(run))
        return Leg(
            run=run.id,
            algorithm=self.planned.algorithm(run),
            split=self.planned.split(run),
            draw=run.draw,
            steps=needs.steps,
            columns=frozenset(needs.columns | curves),
            rungs=self._rungs,
            rung_columns=frozenset(needs.rung_columns),
            kept_columns=frozenset(kept),
            bars=self.demand.bars(run.id, start),
            keep=frozenset(needs.keep | self.demand.wants[run.id].keep),
            reference=prepared.pop("", None),
            prepared=prepared,
            stage_keys={name: each.key for name, each in self._needed(run).items()},
            state=self.folder.states.read(run.id, start) if start else None,
        )

    def _span(self, run: str) -> tuple[int, int]:
        """From its saved state, unless that is past something missing, up to the next rung."""
        want = self.demand.wants[run]
        start = max((s for s in self.folder.states.steps(run) if s < want.first), default=0)
        return start, min([want.last, *(rung for rung in self.experiment.rungs if rung > start)])

    def _structure(self, run: Run) -> Hashable:
        if (run.seed, run.draw) not in self._structures:
            self._structures[run.seed, run.draw] = structure(self.planned.algorithm(run))
        return self._structures[run.seed, run.draw], len(run.held_out)

    def _needed(self, run: Run) -> dict[str, Needed]:
        """The algorithm's stages by name, and under no name the reference, if a rule needs it."""
        if run.id not in self._needs:
            stages = self.planned.algorithm(run).stages(self.planned.dataset)
            if any(column.part == "cells" for column in self.demand.needs[run.id].columns):
                stages = {"": self.planned.reference, **stages}
            self._needs[run.id] = needed(self.planned, run, stages)
        return self._needs[run.id]
