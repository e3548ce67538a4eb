import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from afield.selection.ladder import climb, place_rungs
from afield.selection.records import Candidate, Record, Study

STEPS = (1, 2, 3, 6, 9)
COLUMNS = {
    "train_domain": "out/accuracy/a",
    "oracle": "out/accuracy/t",
    "matched": "cells/accuracy/",
}

scores = st.one_of(st.sampled_from([0.25, 0.5, math.nan]), st.floats(0, 1))
curve_lists = st.lists(st.tuples(*[scores] * len(STEPS)), min_size=1, max_size=12)
rules = st.sampled_from(sorted(COLUMNS))


def study_of(draws, rungs=(1, 3), starts=0, metric="accuracy"):
    candidates = tuple(Candidate(n, f"run{n}", {}, STEPS, starts) for n in range(draws))
    return Study("data", "method", "t", 0, ("a",), (), metric, (), rungs, candidates)


def records_of(curves, column="out/accuracy/a", reached=None):
    return {
        f"run{n}": Record(
            scores={
                step: {column: value}
                for step, value in zip(STEPS, curve, strict=True)
                if reached is None or step <= reached[n]
            }
        )
        for n, curve in enumerate(curves)
    }


def states(ladder):
    return [(standing.state, standing.step) for standing in ladder.standings]


def flat(*values):
    return [(value,) * len(STEPS) for value in values]


def test_rungs_fall_on_evaluations():
    assert place_rungs(range(100, 5001, 100)) == (600, 1700)
    assert place_rungs([10]) == ()


def test_a_draw_goes_on_if_it_is_in_the_best_third_so_far():
    ladder = climb(study_of(5), "train_domain", records_of(flat(0.5, 0.4, 0.7, 0.6, 0.1)))
    assert states(ladder) == [
        ("finished", 9),
        ("pruned", 1),
        ("finished", 9),
        ("pruned", 3),
        ("pruned", 1),
    ]
    assert ladder.choice.draw == 2


def test_nan_ranks_last():
    ladder = climb(study_of(2), "train_domain", records_of(flat(math.nan, 0.0)))
    assert states(ladder) == [("pruned", 1), ("finished", 9)]


def test_no_draw_is_judged_before_its_method_has_started():
    ladder = climb(study_of(2, starts=2), "train_domain", records_of(flat(0.9, 0.1)))
    assert states(ladder)[1] == ("pruned", 3)


@pytest.mark.parametrize("rule", ["matched", "oracle"])
def test_two_rules_judge_at_the_last_rung_only(rule):
    records = records_of([(0.5,) * 5, (0.0, 0.0, 0.7, 0.7, 0.7), (0.1,) * 5], COLUMNS[rule])
    ladder = climb(study_of(3), rule, records)
    assert states(ladder) == [("finished", 9), ("finished", 9), ("pruned", 3)]


def test_ties_go_on_unless_a_lower_draw_is_already_perfect():
    def after(rule, score):
        return states(climb(study_of(2), rule, records_of(flat(score, score), COLUMNS[rule])))[1]

    assert after("train_domain", 0.5) == ("finished", 9)
    assert after("train_domain", 1.0) == ("pruned", 1)
    # The oracle reads the last step only, by which a perfect draw may have got worse.
    assert after("oracle", 1.0) == ("finished", 9)


def test_auc_breaks_a_tie_at_a_rung_but_not_in_the_choice():
    records = records_of(flat(0.9, 0.9, 0.9, 0.8))
    for record, auc in zip(records.values(), (0.95, 0.94, 0.96, 0.99), strict=True):
        for scores in record.scores.values():
            scores["out/auc/a"] = auc
    ladder = climb(study_of(4), "train_domain", records)
    assert states(ladder) == [("finished", 9), ("pruned", 1), ("finished", 9), ("pruned", 1)]
    assert ladder.choice.draw == 0


def test_a_draw_waits_for_lower_numbered_ones_only():
    records = records_of(flat(0.5, 0.6, 0.7), reached=[1, 0, 1])
    assert states(climb(study_of(3), "train_domain", records)) == [
        ("wanted", 3),
        ("wanted", 1),
        ("waiting", 1),
    ]


def test_a_loss_is_minimised():
    records = records_of(flat(2.0, 1.0), "out/mse/a")
    assert climb(study_of(2, metric="mse"), "train_domain", records).choice.draw == 1


@given(curve_lists, rules, st.randoms(use_true_random=False))
def test_the_order_of_arrival_changes_nothing(curves, rule, random):
    study, reached = study_of(len(curves)), [0] * len(curves)
    while True:
        ladder = climb(study, rule, records_of(curves, COLUMNS[rule], reached))
        wanted = [n for n, standing in enumerate(ladder.standings) if standing.state == "wanted"]
        if not wanted:
            break
        draw = random.choice(wanted)
        reached[draw] = ladder.standings[draw].step
    # With every curve known, as when another rule has kept the runs going, the answer is the same.
    assert ladder.settled
    assert ladder == climb(study, rule, records_of(curves, COLUMNS[rule]))


@given(curve_lists, rules)
def test_more_draws_change_no_earlier_verdict(curves, rule):
    records = records_of(curves, COLUMNS[rule])
    fewer, more = (climb(study_of(n), rule, records) for n in (len(curves) // 2, len(curves)))
    assert more.standings[: len(fewer.standings)] == fewer.standings


@given(curve_lists, rules)
def test_without_rungs_the_choice_is_the_best_that_the_rule_may_see(curves, rule):
    ladder = climb(study_of(len(curves), rungs=()), rule, records_of(curves, COLUMNS[rule]))
    seen = [v for curve in curves for v in (curve[-1:] if rule == "oracle" else curve) if v == v]
    assert (ladder.choice.score if ladder.choice else None) == max(seen, default=None)
