"""What pruning costs in selected test accuracy: the ladders replayed over an unpruned sweep.

    python benchmarks/pruning.py OUT

Each study is one pair: the test accuracy of the checkpoint that a rule selects with ASHA, less that
of the one it selects from every draw.
"""

import sys
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from typing import Any

import pandas as pd
from scipy import stats

import afield
from afield.selection.ladder import climb
from afield.selection.rules import label

# The latest that the last rung still judges. The search also draws later ones, which it never does.
LATE = {"anneal": 0.2}
UNPRUNED = {"draws": 20, "scheduler": "none", "test_curves": True, "mlflow": False}
SPECS = {
    "digits": {
        "datasets": ["colored_mnist"],
        "algorithms": [
            *("erm", "fmi", "irm", "vrex"),
            *({"name": name, "label": f"{name}_late", **LATE} for name in ("irm", "vrex")),
        ],
        "network": {"name": "mlp", "width": 32},
        "hyperparameters": {"batch_size": 64},
        "selection": ["train_domain", "leave_one_out", "oracle", "matched"],
        "seeds": 6,
        "steps": 1800,
        "evaluate_every": 200,
    },
    "linear": {
        "datasets": ["example2"],
        "algorithms": ["erm", "irm", "andmask", "iga"],
        "selection": ["train_domain", "oracle", "matched"],
        "seeds": 10,
    },
}


def pairs(results: afield.Results) -> Iterator[dict[str, Any]]:
    for experiment in results.experiments:
        for study in replace(experiment, scheduler="asha").studies:
            for rule in study.rules:
                pruned = climb(study, rule, results.records)
                whole = climb(replace(study, rungs=()), rule, results.records)
                with_asha, without = (
                    results.test_score(study, ladder.choice, "accuracy")
                    for ladder in (pruned, whole)
                )
                yield {
                    "rule": label(rule),
                    "algorithm": study.algorithm,
                    "points": 100 * (with_asha - without),
                    "steps": fmean(s.step for s in pruned.standings) / experiment.setup.steps,
                }


def replay(results: afield.Results) -> None:
    for rule, found in pd.DataFrame(pairs(results)).groupby("rule"):
        low, high = stats.ttest_1samp(found["points"], 0).confidence_interval()
        by_algorithm = found.groupby("algorithm")["points"].mean()
        print(
            f"{rule}: {found['points'].mean():+.2f} points (95% interval {low:+.2f} to "
            f"{high:+.2f}) over {len(found)} studies, for",
            f"{found['steps'].mean():.0%} of the steps;",
            f"worst for {by_algorithm.idxmin()}, {by_algorithm.min():+.2f}",
        )


if __name__ == "__main__":
    for name, spec in SPECS.items():
        print(name)
        replay(afield.sweep(spec | UNPRUNED, out=Path(sys.argv[1], name)))
