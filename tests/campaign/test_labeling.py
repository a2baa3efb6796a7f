import json
import shutil

import numpy as np
import pytest

from asfosda import AsfosdaError, Campaign
from asfosda.campaign.labeling import stored_label
from asfosda.volumes.masks import read_notes
from benchmarks.scene import LABELS
from tests.support import convert, edited, voxels

CASE = "target_000"


def reverse(array):
    return np.where(array > 0, 5 - array, 0).astype(np.uint8)


def test_a_label_is_stored_in_the_campaigns_order_with_its_names(campaign, studies, truth, tmp_path):
    campaign.submit(CASE, edited(truth(CASE), tmp_path / "a.nii", reverse), labels="aorta,kidney,spleen,liver")
    stored = studies / f"labels/final/{CASE}.nii.gz"
    np.testing.assert_array_equal(voxels(stored), voxels(truth(CASE)))
    assert read_notes(stored)["classes"] == LABELS.split(",")
    assert campaign.status()["labeled"] == [CASE]


def test_a_refused_label_changes_nothing(campaign, studies, truth, tmp_path):
    campaign.submit(CASE, truth(CASE))
    before = {path: path.read_bytes() for path in studies.glob("labels/final/*")}
    for change, message in ((lambda a: a * 3, "label value 6"), (lambda a: a[1:], "another grid")):
        with pytest.raises(AsfosdaError, match=message):
            campaign.submit(CASE, edited(truth(CASE), tmp_path / "a.nii", change))
    with pytest.raises(AsfosdaError, match="no case 'nobody'"):
        campaign.submit("nobody", truth(CASE))
    assert {path: path.read_bytes() for path in studies.glob("labels/final/*")} == before


def test_replaced_and_removed_labels_are_kept(campaign, studies, truth, tmp_path):
    (studies / "labels/final").mkdir(parents=True)
    convert(truth(CASE), studies / f"labels/final/{CASE}.nrrd")
    Campaign(campaign.refresh().workspace, "second reader").submit(
        CASE, edited(truth(CASE), tmp_path / "a.nii", reverse)
    )
    assert [path.name for path in (studies / "labels/final").iterdir()] == [f"{CASE}.nii.gz"]
    campaign.remove_label(CASE)
    removed, submitted, found = campaign.history(case=CASE)
    assert (found["action"], submitted["who"]) == ("label found", "second reader")
    assert (campaign.workspace.folder / submitted["detail"]["replaced"][0]).suffix == ".nrrd"
    kept = voxels(campaign.workspace.folder / removed["detail"]["kept"][0])
    np.testing.assert_array_equal(kept, reverse(voxels(truth(CASE))))
    assert campaign.refresh().status()["labeled"] == []


def test_labels_already_in_the_folder_count_or_say_why_not(studies, source, truth):
    final = studies / "labels/final"
    edited(truth(CASE), final / f"{CASE}.nii.gz", lambda array: array)
    edited(truth("target_001"), final / "target_001.nii", lambda array: array * 9)
    shutil.copy(truth(CASE), final / "target_002_seg.nii.gz")
    status = Campaign.init(studies, source=source, labels=LABELS).status()
    assert status["labeled"] == [CASE]
    assert "target_001.nii holds label value 9" in status["problems"][0]
    assert "target_002_seg.nii.gz matches no scan" in status["problems"][1]


def test_labels_of_a_stock_app_are_read_by_the_names_it_kept(studies, source, truth):
    edited(truth(CASE), studies / f"labels/final/{CASE}.nii.gz", reverse)
    label_info = [{"name": name, "idx": index + 1} for index, name in enumerate(LABELS.split(",")[::-1])]
    stock = {"objects": {CASE: {"labels": {"final": {"info": {"label_info": label_info}}}}}}
    (studies / "datastore_v2.json").write_text(json.dumps(stock))
    campaign = Campaign.init(studies, source=source, labels=LABELS)
    np.testing.assert_array_equal(stored_label(campaign.workspace, CASE)[1].array, voxels(truth(CASE)))


def test_labels_outlast_the_workspace(campaign, studies, source, truth):
    campaign.submit(CASE, truth(CASE), complete="liver,spleen,kidney")
    shutil.rmtree(campaign.workspace.folder)
    fresh = Campaign.init(studies, source=source, labels="aorta,kidney,spleen,liver")
    assert fresh.status()["partial"] == {CASE: ["aorta"]}
    np.testing.assert_array_equal(stored_label(fresh.workspace, CASE)[1].array, reverse(voxels(truth(CASE))))


def test_status_counts_each_class_and_says_when_one_has_no_label(campaign, truth, tmp_path):
    campaign.submit(CASE, edited(truth(CASE), tmp_path / "a.nii", lambda array: array * (array != 4)))
    campaign.submit("target_001", edited(truth(CASE), tmp_path / "b.nii", np.zeros_like))
    status = campaign.status()
    assert status["labels_per_class"] == {"liver": 1, "spleen": 1, "kidney": 1, "aorta": 0}
    assert status["warnings"][0].startswith("No label contains aorta.")


def test_a_label_is_silent_about_classes_that_it_does_not_name(campaign, truth, tmp_path):
    stored = campaign.submit(
        CASE, edited(truth(CASE), tmp_path / "a.nii", lambda a: (a == 3).astype("u1")), labels="kidney"
    )
    assert (stored["contains"], stored["silent_about"]) == (["kidney"], ["liver", "spleen", "aorta"])


def test_a_draft_is_served_back_but_not_trained_on(campaign, truth):
    campaign.submit(CASE, truth(CASE), draft=True)
    np.testing.assert_array_equal(campaign.segmenter.saved_work(CASE).array, voxels(truth(CASE)))
    with pytest.raises(AsfosdaError, match="no labels to train on"):
        campaign.train()

    def state():
        status = campaign.refresh().status()
        return status["labeled"], status["drafts"], list(status["partial"])

    campaign.mark(CASE, complete="liver")
    assert state() == ([CASE], [], [CASE])
    campaign.mark(CASE, draft=True)
    assert state() == ([], [CASE], [])
    campaign.mark(CASE)
    assert state() == ([CASE], [], [])
    assert campaign.segmenter.saved_work(CASE) is None


def test_unfinished_classes_stay_so_when_a_label_comes_back_or_becomes_a_draft(campaign, studies, truth, tmp_path):
    campaign.submit(CASE, truth(CASE), complete="liver,spleen")
    downloaded = shutil.copy(studies / f"labels/final/{CASE}.nii.gz", tmp_path)
    assert campaign.submit(CASE, downloaded)["silent_about"] == ["kidney", "aorta"]
    assert campaign.mark(CASE, draft=True)["silent_about"] == ["kidney", "aorta"]


def test_a_final_label_put_in_place_by_hand_outranks_an_older_draft(campaign, studies, truth, tmp_path):
    campaign.submit(CASE, edited(truth(CASE), tmp_path / "a.nii", np.zeros_like), draft=True)
    edited(truth(CASE), studies / f"labels/final/{CASE}.nii.gz", lambda array: array)
    assert campaign.refresh().segmenter.saved_work(CASE) is None
    assert len(campaign.mark(CASE)["contains"]) == 4


@pytest.mark.parametrize("by_hand", [False, True])
def test_a_label_is_not_trained_on_once_its_scan_is_replaced(campaign, studies, truth, by_hand):
    if by_hand:
        edited(truth(CASE), studies / f"labels/final/{CASE}.nii.gz", lambda array: array)
    else:
        campaign.submit(CASE, truth(CASE))
    assert campaign.refresh().status()["labeled"] == [CASE]
    shutil.copy(studies / "target_001.nii.gz", studies / f"{CASE}.nii.gz")
    status = campaign.refresh().status()
    assert (status["labeled"], "drawn on an earlier content" in status["problems"][0]) == ([], True)
    campaign.mark(CASE)
    assert campaign.refresh().status()["labeled"] == [CASE]


def test_a_label_whose_scan_was_renamed_is_reported(campaign, studies, truth):
    campaign.submit(CASE, truth(CASE))
    (studies / f"{CASE}.nii.gz").rename(studies / "renamed.nii.gz")
    assert f"{CASE}.nii.gz matches no scan" in campaign.refresh().status()["problems"][0]
    (studies / f"labels/final/{CASE}.nii.gz").rename(studies / "labels/final/renamed.nii.gz")
    assert campaign.refresh().status()["labeled"] == ["renamed"]
