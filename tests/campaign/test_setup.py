import shutil

import pytest

import asfosda
from asfosda import AsfosdaError, Campaign
from asfosda.models.model import Model, save_model
from benchmarks.scene import LABELS
from tests.support import convert, edited, tiny_card


def ids(campaign):
    return sorted(pick.id for pick in campaign.refresh().next(100))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"source": "missing.safetensors"}, "missing.safetensors does not exist"),
        ({"source": __file__}, "not an ASFOSDA model, a MONAI bundle or an nnU-Net"),
        ({"labels": "liver,liver"}, "duplicate"),
        ({"epochs": 3}, "Unknown setting 'epochs'"),
    ],
)
def test_a_refused_start_stores_nothing(studies, source, change, message):
    before = set(studies.iterdir())
    with pytest.raises(AsfosdaError, match=message):
        Campaign.init(studies, **{"source": source, "labels": LABELS} | change)
    assert set(studies.iterdir()) == before


@pytest.mark.parametrize("outside", [False, True])
def test_the_studies_folder_alone_starts_again(studies, source, tmp_path, outside):
    copy = shutil.copy(source, tmp_path / "copy")
    Campaign.init(studies, source=copy, labels=LABELS, workspace=tmp_path / "state" if outside else None)
    copy.unlink()
    assert Campaign.open(studies).status()["new"] == Campaign.init(studies).status()["new"] == ["kidney", "aorta"]
    assert (tmp_path / "state").exists() == outside


def test_until_the_first_label_anything_can_be_corrected(campaign, studies, source, target, tmp_path):
    corrected = {"labels": "spleen,kidney", "seed": 4, "mapping": "liver=background"}
    fresh = Campaign.init(shutil.copytree(target / "imagesTr", tmp_path / "fresh"), source=source, **corrected)
    assert Campaign.init(studies, **corrected).next(12) == fresh.next(12)
    assert [campaign.status()[group] for group in ("known", "new", "dropped")] == [["spleen"], ["kidney"], []]


def test_what_labels_depend_on_cannot_change(campaign, studies, truth, tmp_path):
    campaign.submit("target_000", truth("target_000"))
    save_model(Model.untrained(tiny_card()), tmp_path / "other")
    refused = {"labels": "spleen,liver,kidney,aorta", "seed": 1, "source": tmp_path / "other"}
    for name, value in refused.items():
        with pytest.raises(AsfosdaError, match=name):
            Campaign.init(studies, **{name: value})
    assert Campaign.init(studies, budget="50%").status()["budget"] == 6


def test_older_labels_are_silent_about_an_added_class(campaign, studies, truth):
    campaign.submit("target_000", truth("target_000"))
    by_hand = shutil.copy(truth("target_001"), studies / "labels/final/target_001.nii.gz")
    campaign.refresh()
    Campaign.init(studies, labels=f"{LABELS},pancreas")
    by_hand.touch()
    assert campaign.refresh().status()["partial"] == {"target_000": ["pancreas"], "target_001": ["pancreas"]}


def test_an_added_class_that_the_source_knows_comes_from_the_source(studies, source, truth, tmp_path):
    campaign = Campaign.init(studies, source=source, labels="liver", warmup_steps=1)
    campaign.submit("target_000", edited(truth("target_000"), tmp_path / "a.nii", lambda a: (a == 1).astype("u1")))
    campaign.warm_up()
    assert Campaign.init(studies, labels="liver,spleen").status()["unseen"] == ["spleen"]
    assert campaign.warm_up()["finds"] == ["liver", "spleen"]
    assert 2 in campaign.segmenter.case("target_000")[0].array


def test_masks_written_into_the_studies_folder_are_not_scans(campaign, studies):
    campaign.segment(studies / "target_000.nii.gz", studies / "masks")
    status = campaign.refresh().status()
    assert (status["cases"], "is a label map" in status["problems"][0]) == (12, True)


def test_ids_are_paths_and_never_collide(tmp_path, source, target):
    scan, studies = target / "imagesTr/target_000.nii.gz", tmp_path / "studies"
    for name in ("p.1.nii.gz", "p.2.nii.gz", "ward 3/é.NII.GZ", "x.nii.gz", "._x.nii.gz", "labelsTr/x.nii.gz", "x.png"):
        (studies / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(scan, studies / name)
    campaign = Campaign.init(studies, source=source, labels=LABELS)
    convert(scan, studies / "x.mha")
    assert ids(campaign) == ["p.1", "p.2", "ward 3/é", "x", "x~2"]
    (studies / "x.nii.gz").unlink()
    assert ids(campaign) == ["p.1", "p.2", "ward 3/é", "x~2"]


def test_an_unreadable_scan_is_set_aside_until_it_is_mended(warm, target):
    studies, scan = warm.workspace.studies, target / "imagesTs/target_012.nii.gz"
    (studies / "junk.nii.gz").write_text("junk")
    (studies / "cut.nii.gz").write_bytes(scan.read_bytes()[:9000])
    assert warm.score()["scored"] == 0
    assert [problem.split()[0] for problem in warm.status()["problems"]] == ["cut.nii.gz", "junk.nii.gz"]
    assert warm.train(score=False)["pseudo_labeled"] == 11
    shutil.copy(scan, studies / "cut.nii.gz")
    assert "cut" in ids(warm)


def test_a_scan_that_was_out_of_reach_comes_back_with_its_scores(warm, tmp_path):
    (pick,) = warm.next()
    scan = warm.workspace.studies / f"{pick.id}.nii.gz"
    scan.rename(tmp_path / "away")
    with pytest.raises(AsfosdaError, match="does not exist"):
        warm.segmenter.case(pick.id)
    (tmp_path / "away").rename(scan)
    assert warm.refresh().next() == [pick]
    assert warm.score()["scored"] == 0


def test_only_new_and_changed_scans_are_scored(warm, target):
    studies, (first, second, third) = warm.workspace.studies, [pick.id for pick in warm.next(3)]
    shutil.copy(target / "imagesTs/target_012.nii.gz", studies)
    edited(studies / f"{first}.nii.gz", studies / f"{first}.nii.gz", lambda array: array[::-1])
    (studies / f"{second}.nii.gz").touch()
    (studies / f"{third}.nii.gz").unlink()
    assert warm.score()["scored"] == 2
    assert third not in ids(warm)


def test_segment_never_overwrites_a_scan_or_merges_two(campaign, studies, source, tmp_path):
    with pytest.raises(AsfosdaError, match="not an earlier prediction"):
        campaign.segment(studies / "target_000.nii.gz", studies)
    twin = convert(studies / "target_000.nii.gz", tmp_path / "target_000.nrrd")
    with pytest.raises(AsfosdaError, match="same mask"):
        asfosda.segment(source, [studies, twin], tmp_path / "out")
    assert campaign.segment(twin, tmp_path / "out") == campaign.segment(twin, tmp_path / "out")
