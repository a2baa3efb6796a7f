import numpy as np
import pytest
from scipy import stats

from asfosda.study.results import Result
from asfosda.study.summary import summarise


def result(method, seed, dice, labels=6):
    cases = {
        str(index): {"a": {"dice": value, "hd95": 1.0}, "b": {"dice": None, "hd95": None}}
        for index, value in enumerate(dice)
    }
    mean = {"dice": sum(dice) / len(dice), "hd95": 1.0}
    test = {"all": mean, "new": mean, "known": {"dice": None, "hd95": None}, "classes": {"a": mean}, "cases": cases}
    cost = {"warmup_steps": 1, "steps": 2, "seconds": 3, "scoring_seconds": 4}
    rest = {"network": "unet", "candidates": "20%", "setup": "", "pool": 100, "picked": [], "model": "", "slices": {}}
    return Result(method=method, seed=seed, labels=labels, test=test, start="", **cost, **rest)


def test_the_statistics_of_a_case_worked_out_by_hand():
    runs = [result("asfosda_paper", seed, [50 + 10 * seed, 60 + 10 * seed, 70 + 10 * seed]) for seed in range(4)]
    runs += [result("rand", seed, [value + 11 * seed + 1 for value in (50, 60, 70)]) for seed in range(3)]
    runs += [result("target_supervision", 0, [100.0] * 3, labels=100)]
    _, rand, paper = summarise(runs, budget=6)
    assert (rand["seeds"], rand["dice"], rand["dice_sd_cases"], rand["dice_sd_seeds"]) == (3, 72, 10, 11)
    assert (rand["dice_known"], rand["share_of_all_labels"]) == (None, 61)
    interval = stats.ttest_rel([61, 72, 83], [60, 70, 80]).confidence_interval()
    assert [rand[f"minus_asfosda_paper{end}"] for end in ("", "_low", "_high")] == pytest.approx([2, *interval])
    assert rand["p_asfosda_paper"] == stats.mannwhitneyu([62, 72, 82], [60, 70, 80]).pvalue
    assert (paper["minus_asfosda_paper"], paper["minus_rand"]) == (None, -2)


def test_the_gap_ratio_is_taken_on_the_seeds_that_all_three_methods_have():
    runs = [result("asfosda_paper", seed, [dice]) for seed, dice in enumerate((60, 70, 0))]
    runs += [result("asfosda", seed, [dice]) for seed, dice in enumerate((80, 90, 0, 0))]
    tops = [result("target_supervision", seed, [dice], labels=100) for seed, dice in ((0, 90), (1, 90), (3, 0))]
    assert [row["gap_ratio"] for row in summarise(runs + tops, budget=6)] == [0, 1, 0.2]
    assert [row["gap_ratio"] for row in summarise(runs, budget=6)] == [None, None]


def ratio_row(ours, papers, tops):
    sides = (("asfosda", ours, 6), ("asfosda_paper", papers, 6), ("target_supervision", tops, 100))
    runs = [result(name, seed, [dice], labels) for name, side, labels in sides for seed, dice in enumerate(side)]
    return summarise(runs, budget=6)[-1]


def test_the_interval_of_the_gap_ratio_ends_where_a_paired_t_test_rejects():
    ours, papers, tops = np.array([[84, 82, 85, 83], [78, 75, 80, 79], [87, 88, 86, 87]], float)
    row = ratio_row(ours, papers, tops)
    assert row["gap_ratio_low"] < row["gap_ratio"] < row["gap_ratio_high"]
    for end in (row["gap_ratio_low"], row["gap_ratio_high"]):
        assert stats.ttest_rel(tops - ours, end * (tops - papers)).pvalue == pytest.approx(0.05)


def test_the_gap_ratio_has_no_interval_if_the_papers_gap_may_be_zero():
    row = ratio_row([85, 85], [70, 90], [90, 90])
    assert (row["gap_ratio"], row["gap_ratio_low"], row["gap_ratio_high"]) == (0.5, None, None)
