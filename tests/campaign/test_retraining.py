import shutil

import numpy as np
import pytest

import asfosda
from asfosda import AsfosdaError, Campaign
from asfosda.campaign import duties, retraining, versions
from asfosda.campaign.runs import Progress, only_run
from asfosda.errors import BusyError
from asfosda.training import fitting, optimisers
from asfosda.training.step import Supervised
from asfosda.volumes.metrics import dice
from benchmarks.scene import LABELS
from tests.support import edited, voxels


def label_next(campaign, truth):
    (pick,) = campaign.next()
    campaign.submit(pick.id, truth(pick.id))
    return pick.id


def test_until_the_warm_up_masks_are_the_source_models(campaign, studies, source, truth, tmp_path):
    label_next(campaign, truth)
    ours, theirs = campaign.segment(studies, tmp_path / "a"), asfosda.segment(source, studies, tmp_path / "b")
    assert len(ours) == 12
    for one, other in zip(ours, theirs, strict=True):
        assert voxels(one).any()
        np.testing.assert_array_equal(voxels(one), voxels(other))


def test_after_the_warm_up_the_new_classes_are_found_in_the_seed_case(warm, truth):
    (seed,) = warm.status()["labeled"]
    assert dice(warm.segmenter.case(seed)[0].array, voxels(truth(seed)), 4).min() > 50
    assert warm.status()["unseen"] == []
    assert "cannot see" not in warm.next()[0].reason


def test_training_improves_the_model_and_records_what_it_used(warm, truth, target, source, tmp_path):
    cases = [*warm.status()["labeled"], label_next(warm, truth), label_next(warm, truth)]
    version = warm.train(steps=200)
    assert (version["version"], version["parent"], version["steps"], version["seed"]) == (2, 1, 200, 0)
    assert (sorted(version["labels"]), version["pseudo_labeled"]) == (sorted(cases), 9)
    warm.segment(target / "imagesTs", tmp_path / "out")
    result = asfosda.evaluate(tmp_path / "out", target / "labelsTs")
    assert min(result["known"]["dice"], result["new"]["dice"]) > 75
    status = warm.status()
    assert (status["model_version"], status["scored"]) == (2, 9)
    assert [(entry["model_version"], entry["labels"]) for entry in status["trend"]] == [(0, 1), (1, 2)]
    assert status["trend"][0]["dice"]["kidney"] == 0 < status["trend"][1]["dice"]["kidney"]
    assert warm.train(score=False) and warm.status()["trend"] == status["trend"]  # No Dice on training cases.


def test_swin_unetr_goes_through_the_loop(source, target, truth, tmp_path):
    swin = asfosda.pretrain(source.parent / "source", tmp_path / "swin", labels="liver", network="swin_unetr", steps=2)
    (tmp_path / "studies").mkdir()
    for scan in sorted((target / "imagesTr").iterdir())[:3]:
        shutil.copy(scan, tmp_path / "studies")
    campaign = Campaign.init(tmp_path / "studies", source=swin, labels=LABELS, warmup_steps=1)
    label_next(campaign, truth)
    assert campaign.score() == {"model_version": 1, "scored": 2}
    assert campaign.next()[0].figures["cau"] > 0
    case = label_next(campaign, truth)
    assert campaign.train(steps=2, score=False)["pseudo_labeled"] == 1
    mask, version = campaign.segmenter.case(case)
    assert (mask.array.shape, version) == (voxels(truth(case)).shape, 2)


def test_a_corrected_or_removed_label_leaves_no_trace(warm, target, source, truth, tmp_path):
    (seed,), other = warm.status()["labeled"], label_next(warm, truth)
    warm.train(score=False)
    corrected = edited(truth(seed), tmp_path / "a.nii", lambda array: np.roll(array, 1, 0))
    warm.submit(seed, corrected)
    warm.remove_label(other)
    fresh = Campaign.init(shutil.copytree(target / "imagesTr", tmp_path / "fresh"), source=source, labels=LABELS)
    fresh.submit(seed, corrected)
    assert warm.train(score=False)["sha256"] == fresh.train(steps=4, score=False)["sha256"]


def test_the_warm_up_is_repeated_for_a_class_that_the_seed_case_lacked(campaign, truth, tmp_path):
    campaign.submit("target_000", edited(truth("target_000"), tmp_path / "a.nii", lambda array: array * (array != 4)))
    assert "aorta" not in campaign.warm_up()["taught"]
    assert campaign.warm_up() is None
    assert 4 not in campaign.segmenter.case("target_001")[0].array
    campaign.submit("target_001", truth("target_001"))
    assert "aorta" in campaign.warm_up()["taught"]


def test_unfinished_classes_reach_training_as_silent(warm, truth, monkeypatch):
    (seed,), seen, adapt = warm.status()["labeled"], [], retraining.RECIPES["default"]
    warm.submit(seed, truth(seed), complete="liver,spleen,kidney")

    def watch(model, labeled, *rest):
        seen.extend((example.silent, np.unique(example.label()).tolist()) for example in labeled)
        return adapt(model, labeled, *rest)

    monkeypatch.setitem(retraining.RECIPES, "default", watch)
    assert warm.train(score=False)["taught"] == ["liver", "spleen", "kidney"]
    assert seen == [((4,), [0, 1, 2, 3])]


def test_labels_of_the_new_organs_alone_do_not_erase_the_known_ones(studies, source, target, truth, tmp_path):
    campaign = Campaign.init(studies, source=source, labels=LABELS, steps=80, warmup_steps=80)
    campaign.submit("target_001", edited(truth("target_001"), tmp_path / "new.nii.gz", lambda a: a * (a > 2)))
    assert campaign.status()["warnings"] == [
        "No label contains liver, spleen, so training keeps it as the source model draws it."
    ]

    def known_dice(folder):
        campaign.segment(target / "imagesTs", folder)
        return asfosda.evaluate(folder, target / "labelsTs")["known"]["dice"]

    before = known_dice(tmp_path / "before")
    campaign.warm_up()
    campaign.train(score=False)
    assert known_dice(tmp_path / "after") > 0.8 * before > 20


def test_a_diverged_run_replaces_nothing(warm, monkeypatch):
    monkeypatch.setattr(optimisers, "MUON_RATE", 1e38)
    with pytest.raises(AsfosdaError, match="diverged"):
        warm.train()
    status = warm.status()
    assert (status["model_version"], len(warm.versions())) == (1, 2)
    assert "diverged" in status["warnings"][-1]


def test_an_interrupted_run_resumes_to_the_same_model(warm, monkeypatch):
    expected, calls, batch_loss = warm.train(steps=8, score=False)["sha256"], [], Supervised.__call__

    def interrupt_once(*arguments):
        calls.append(1)
        if len(calls) == 7:
            raise KeyboardInterrupt
        return batch_loss(*arguments)

    monkeypatch.setattr(fitting, "SECONDS_BETWEEN_CHECKPOINTS", 0)
    monkeypatch.setattr(Supervised, "__call__", interrupt_once)
    with pytest.raises(KeyboardInterrupt):
        warm.train(steps=8)
    assert (warm.status()["model_version"], warm.status()["training"]["state"]) == (2, "stopped")
    shutil.rmtree(warm.workspace.cache)
    assert warm.train(steps=8, score=False)["sha256"] == expected
    assert len(calls) == 9


def test_one_training_runs_at_a_time(warm):
    other = Campaign.open(warm.workspace.studies)
    with only_run(warm.workspace, wait=False), Progress(warm.workspace, "trained"), pytest.raises(BusyError):
        other.train()


def test_a_model_that_is_clearly_worse_on_the_test_cases_is_kept_but_not_served(warm, truth, tmp_path):
    (seed,), test_case = warm.status()["labeled"], label_next(warm, truth)
    warm.set_aside(test_case)
    good = warm.train(steps=60, score=False)
    assert (good["held_back"], list(good["labels"]), good["pseudo_labeled"]) == (None, [seed], 10)
    assert good["test_dice"]["kidney"] > 50
    warm.submit(seed, edited(truth(seed), tmp_path / "a.nii", lambda array: np.roll(array, 12, 1)))
    assert "1 test cases" in warm.train(score=False)["held_back"]
    assert warm.status()["model_version"] == 2
    assert "Version 3 is kept but not served" in warm.status()["warnings"][-1]
    assert warm.roll_back(3)["version"] == warm.status()["model_version"] == 3


def test_roll_back_and_the_limit_on_versions(warm):
    Campaign.init(warm.workspace.studies, keep_versions=2)
    for _ in range(3):
        warm.train(steps=1, score=False)
    assert [version["available"] for version in warm.versions()] == [True, True, False, True, True]
    assert [warm.roll_back()["version"] for _ in range(3)] == [3, 1, 0]
    assert warm.segmenter.case("target_000")[1] == 0
    assert not duties.warmup_due(warm.workspace)
    for version, message in ((None, "no version before 0"), (2, "was deleted"), (9, "no model version 9")):
        with pytest.raises(AsfosdaError, match=message):
            warm.roll_back(version)


@pytest.mark.parametrize(("dice", "pays"), [([70.0], None), ([70.0, 70.3], False), ([70.0, 70.5], True)])
def test_labels_pay_while_each_brings_a_fifth_of_a_point(warm, dice, pays):
    warmup = versions.get_version(warm.workspace, 1).model_dump(mode="json")
    for index, value in enumerate(dice):
        labels = {str(case): "" for case in range(2 * index + 3)}
        record = {"version": index + 2, "kind": "trained", "labels": labels, "test_dice": {"liver": value}}
        warm.workspace.db.put("versions", version=index + 2, record=warmup | record)
    assert warm.status()["payoff"]["pays"] is pays
