"""What pruning costs in selected test accuracy: the ladders replayed over an unpruned sweep.

    python benchmarks/pruning.py OUT

Each study is one pair: the test accuracy of the checkpoint that a rule selects with ASHA, less that
of the one it selects from every draw.
"""

import sys
from collections import defaultdict
from dataclasses import replace
from statistics import fmean

from scipy import stats

import afield
from afield.selection.ladder import climb
from afield.selection.rules import label

LATE = {"search": {"anneal": {"uniform": [0.2, 0.8]}}}
SPEC = {
    "datasets": ["colored_mnist"],
    "algorithms": [
        *("erm", "fmi", "irm", "vrex"),
        *({"name": name, "label": f"{name}_late", **LATE} for name in ("irm", "vrex")),
    ],
    "network": {"name": "mlp", "width": 32},
    "hyperparameters": {"batch_size": 64},
    "selection": ["train_domain", "leave_one_out", "oracle", "matched"],
    "seeds": 6,
    "draws": 20,
    "steps": 1800,
    "evaluate_every": 200,
    "scheduler": "none",
    "test_curves": True,
    "mlflow": False,
}


def replay(results: afield.Results) -> None:
    changes: dict[str, list[float]] = defaultdict(list)
    shares: dict[str, list[float]] = defaultdict(list)
    for experiment in results.experiments:
        for study in replace(experiment, scheduler="asha").studies:
            for rule in study.rules:
                pruned = climb(study, rule, results.records)
                whole = climb(replace(study, rungs=()), rule, results.records)
                with_asha, without = (
                    results.test_score(study, ladder.choice, "accuracy")
                    for ladder in (pruned, whole)
                )
                changes[rule].append(100 * (with_asha - without))
                shares[rule] += [s.step / experiment.setup.steps for s in pruned.standings]
    for rule, points in changes.items():
        low, high = stats.ttest_1samp(points, 0).confidence_interval()
        print(
            f"{label(rule)}: {fmean(points):+.2f} points (95% interval {low:+.2f} to {high:+.2f}) "
            f"over {len(points)} studies, for {fmean(shares[rule]):.0%} of the steps"
        )


if __name__ == "__main__":
    replay(afield.sweep(SPEC, out=sys.argv[1]))
