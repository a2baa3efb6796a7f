"""A campaign on a real PACS."""

import itertools
import json
import signal
import subprocess
from datetime import UTC, datetime, timedelta

import highdicom
import numpy as np
import pydicom
import pytest
import SimpleITK

from asfosda import AsfosdaError, Campaign
from asfosda.campaign.cases import scan_path
from asfosda.campaign.labeling import stored_label
from asfosda.campaign.pacs import client, cohort
from asfosda.campaign.pacs.exchange import submit_seg
from asfosda.cli import main
from asfosda.volumes.grid import place
from asfosda.volumes.reading import read_volume
from asfosda.volumes.seg import make_seg
from benchmarks.harness import Server, wait_for
from benchmarks.scene import LABELS
from tests.support import ROOT, edited, save
from tests.viewers.orthanc import PASSWORD, USER

CLASSES = LABELS.split(",")
REAL_SERIES = ROOT.parent / "shared" / "data" / "files" / "totalsegmentator" / "example_ct_dicom"


@pytest.fixture
def start(pacs, source, tmp_path):
    def start(name="workspace", **settings):
        campaign = Campaign.init(pacs.url, workspace=tmp_path / name, **{"source": source, "labels": LABELS} | settings)
        campaign.sync()
        return campaign

    return start


def offered(campaign):
    return [pick.id for pick in campaign.next(100)]


def assert_label(campaign, case, file):
    label = stored_label(campaign.workspace, case)[1]
    np.testing.assert_array_equal(label.array, place(read_volume(file), label.grid))


def foreign_seg(pacs, case, mask, names, uid, days=0, **options):
    time = datetime.now(UTC) + timedelta(days=days)
    images, mask = pacs.datasets(SeriesInstanceUID=case), read_volume(mask)
    seg = make_seg(images, mask, names, names, series_uid=uid, description="other", time=time, **options)
    seg.Manufacturer = "Another tool"
    pacs.add_dataset(seg)


def test_the_cohort_is_ct_and_mr_without_localisers_over_several_pages(add_series, start, target, monkeypatch):
    monkeypatch.setattr(client, "PAGE", 2)
    wanted = [add_series(0), add_series(1), add_series(2), add_series(3, Modality="MR", SeriesDescription="T2 ax")]
    add_series(4, ImageType=["ORIGINAL", "PRIMARY", "LOCALIZER"])
    add_series(5, Modality="MR", SeriesDescription="AAHead_Scout")
    add_series(6, Modality="PT")
    campaign = start()
    assert sorted(offered(campaign)) == wanted
    assert [("localiser" in problem) for problem in campaign.status()["problems"]] == [True, True]
    scan = read_volume(campaign.workspace.studies / f"{wanted[0]}.nii.gz")
    np.testing.assert_array_equal(scan.array, place(read_volume(target / "imagesTr" / "target_000.nii.gz"), scan.grid))
    assert campaign.sync() == {"fetched": 0, "taken": 0, "sent": 0}

    assert offered(start(filter="SeriesDescription=*2 a*")) == [wanted[3]]
    assert not (campaign.workspace.studies / f"{wanted[0]}.nii.gz").exists()
    listed = start(filter="", series=f"{wanted[1]},1.2.9")
    assert offered(listed) == [wanted[1]]
    assert "such as 1.2.9" in listed.status()["warnings"][-1]
    with pytest.raises(AsfosdaError, match="'Descripton', which is no DICOM keyword"):
        start(filter="Descripton=T2")
    monkeypatch.setattr(cohort, "MAX_SERIES", 3)
    with pytest.raises(AsfosdaError, match="more than 3 series"):
        start(series="")


def test_a_patients_scans_are_not_offered_in_a_row_and_stay_together_in_the_test_set(add_series, start):
    own = [add_series(number, PatientID="same") for number in range(3)]
    others = [add_series(3), add_series(4)]
    campaign = start()
    picked = [campaign.next(lease=True)[0].id for _ in range(4)]
    assert not any({one, other} <= set(own) for one, other in itertools.pairwise(picked))
    campaign.set_aside(own[0])
    later = add_series(5, PatientID="same")
    campaign.sync()
    assert campaign.status()["test"] == [*own, later]
    campaign.include(own[1])
    assert (campaign.status()["test"], campaign.status()["cases"]) == ([], len([*own, *others, later]))


def test_labels_go_back_as_seg_and_return_by_name_in_a_fresh_workspace(pacs, add_series, start, truth_of, tmp_path):
    case, other = add_series(0), add_series(1)
    campaign = start()
    no_liver = edited(truth_of(case), tmp_path / "first.nii.gz", lambda label: label * (label != 1))
    campaign.submit(case, no_liver)
    assert (campaign.sync()["sent"], campaign.sync()["sent"], offered(campaign)) == (1, 0, [other])

    seg = highdicom.seg.Segmentation.from_dataset(pacs.segs()[0])
    assert [seg.get_segment_description(number).segment_label for number in seg.segment_numbers] == CLASSES
    images = sorted(pacs.datasets(SeriesInstanceUID=case), key=lambda image: image.InstanceNumber)
    planes = seg.get_pixels_by_source_instance(
        [image.SOPInstanceUID for image in images], combine_segments=True, assert_missing_frames_are_empty=True
    )
    np.testing.assert_array_equal(planes.T, read_volume(no_liver).array)

    reordered = start("reordered", labels=CLASSES[::-1])
    backwards = edited(no_liver, tmp_path / "backwards.nii.gz", lambda label: (5 - label) % 5)
    assert_label(reordered, case, backwards)
    assert offered(reordered) == [other]

    for number, label in enumerate((truth_of(case), no_liver)):
        campaign.submit(case, label)
        campaign.sync()
        assert_label(start(f"fresh-{number}"), case, label)
    assert (reordered.sync(), len(pacs.segs())) == ({"fetched": 0, "taken": 1, "sent": 0}, 3)


def test_a_partial_or_empty_label_returns_as_it_was(add_series, start, truth_of, tmp_path):
    partial, empty = add_series(0), add_series(1)
    campaign = start()
    campaign.submit(partial, truth_of(partial), complete="spleen,aorta")
    campaign.submit(empty, edited(truth_of(empty), tmp_path / "empty.nii.gz", np.zeros_like))
    campaign.sync()
    status = start("fresh").status()
    assert (status["labeled"], status["partial"]) == ([partial, empty], {partial: ["liver", "kidney"]})
    assert status["labels_per_class"] == {"liver": 0, "spleen": 1, "kidney": 0, "aorta": 1}


def test_a_foreign_seg_counts_only_if_its_classes_match(pacs, add_series, start, truth_of, tmp_path):
    matching, fewer, more, automatic = map(add_series, range(4))
    foreign_seg(pacs, matching, truth_of(matching), [name.upper() for name in CLASSES], "1.2.5.1", days=-1)
    foreign_seg(
        pacs, fewer, edited(truth_of(fewer), tmp_path / "liver.nii.gz", lambda v: v * (v == 1)), ["liver"], "1.2.5.2"
    )
    foreign_seg(pacs, more, truth_of(more), [*CLASSES, "tumour"], "1.2.5.3")
    foreign_seg(pacs, automatic, truth_of(automatic), CLASSES, "1.2.5.4", automatic=True)
    campaign = start()
    assert campaign.status()["labeled"] == [matching]
    assert_label(campaign, matching, truth_of(matching))
    causes = ("no segment called 'spleen'", "a segment called 'tumour'", "a model's own output")
    assert all(cause in problem for cause, problem in zip(causes, campaign.status()["problems"], strict=True))

    # A correction from a tool whose clock is behind still arrives later.
    campaign.sync()
    corrected = edited(truth_of(matching), tmp_path / "corrected.nii.gz", lambda label: label * (label != 4))
    foreign_seg(pacs, matching, corrected, CLASSES, "1.2.5.5", days=-0.4)
    assert campaign.sync() == {"fetched": 0, "taken": 1, "sent": 0}
    assert_label(campaign, matching, corrected)

    # Neither an old SEG from the archive nor fetching the series again undoes it.
    foreign_seg(pacs, matching, truth_of(matching), CLASSES, "1.2.5.6", days=-400)
    assert campaign.sync()["taken"] == 0
    scan_path(campaign.workspace, matching).unlink()
    assert [campaign.sync() for _ in range(2)] == [{"fetched": n, "taken": 0, "sent": 0} for n in (1, 0)]
    assert_label(campaign, matching, corrected)
    (model_output,) = (seg for seg in pacs.segs() if seg.SeriesInstanceUID == "1.2.5.4")
    with pytest.raises(AsfosdaError, match="a model's own output"):
        submit_seg(campaign.workspace, model_output, "OHIF")


def test_no_label_is_lost_to_a_pacs_that_is_read_only_silent_or_gone(pacs, add_series, start, truth_of, monkeypatch):
    case = add_series(0)
    monkeypatch.setenv("ASFOSDA_PACS_USERNAME", "guest")
    campaign = start()
    campaign.submit(case, truth_of(case))
    later = add_series(1)
    assert campaign.sync() == {"fetched": 1, "taken": 0, "sent": 0}
    assert "status 403" in campaign.status()["warnings"][-1]

    monkeypatch.setenv("ASFOSDA_PACS_USERNAME", USER)
    start(pacs_timeout=0.5, send_labels=False)
    pacs.process.send_signal(signal.SIGSTOP)
    with pytest.raises(AsfosdaError, match=r"silent for 0\.5 s"):
        campaign.sync()
    pacs.kill()
    with pytest.raises(AsfosdaError, match="connection failed"):
        campaign.sync()
    campaign.submit(later, truth_of(later))
    assert campaign.train(steps=2, score=False)["labels"].keys() == {case, later}

    pacs.start()
    assert pacs.segs() == []
    assert (start(pacs_timeout=30, send_labels=True).status()["pacs"]["to_send"], len(pacs.segs())) == (0, 2)
    pacs.remove(case)
    campaign.sync()
    assert campaign.status()["labeled"] == [case, later]


def test_a_pacs_that_goes_away_during_a_download_leaves_no_part_of_a_scan(pacs, add_series, start, monkeypatch):
    cases, whole = [add_series(0), add_series(1)], client.Pacs.instances

    def cut_short(*arguments):
        yield from list(whole(*arguments))[:5]
        pacs.kill()

    with monkeypatch.context() as patch:
        patch.setattr(client.Pacs, "instances", cut_short)
        with pytest.raises(AsfosdaError, match="connection failed"):
            start()
    assert not list((pacs.folder.parent / "workspace").rglob("*.nii.gz"))
    pacs.start()
    assert sorted(offered(start())) == cases


def test_the_commands_take_a_url_and_never_show_a_credential(pacs, add_series, source, tmp_path, monkeypatch, capsys):
    add_series(0)
    settings = ["--source", str(source), "--labels", LABELS]
    assert main(["init", pacs.url, *settings]) == 1
    assert "needs a folder" in capsys.readouterr().err
    settings += ["--workspace", str(tmp_path / "workspace")]
    assert main(["init", pacs.url.replace("//", "//reader:secret@"), *settings]) == 1
    assert "secret" not in (error := capsys.readouterr().err) and "ASFOSDA_PACS_PASSWORD" in error
    for name, value in (("PASSWORD", "wrong secret"), ("TOKEN", "split\nsecret")):
        with monkeypatch.context() as patch:
            patch.setenv(f"ASFOSDA_PACS_{name}", value)
            assert main(["init", pacs.url, *settings]) == 1
            assert "secret" not in capsys.readouterr().err
    assert main(["init", pacs.url, *settings, "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["cases"] == 1
    add_series(1)
    assert main(["sync", str(tmp_path / "workspace" / "studies"), "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["fetched"] == 1


def test_the_server_runs_on_a_pacs_and_shows_only_the_cohort(pacs, add_series, source, truth_of, tmp_path):
    cases, hidden = (
        [add_series(number) for number in range(3)],
        add_series(3, Modality="PT", StudyInstanceUID="1.2.3.1"),
    )
    add_series(4, Modality="PT")
    conf = {"source": source, "labels": LABELS, "warmup_steps": 2}
    with Server(tmp_path / "workspace", pacs=pacs.url, extra=["--verbose", "DEBUG", "--access_log"], **conf) as server:
        sample = server.client.next_sample("random", {})
        assert (sample["SeriesInstanceUID"], sample["Modality"]) == (sample["id"], "CT")
        server.client.save_label(sample["id"], str(truth_of(sample["id"])))
        wait_for(pacs.segs, 60)
        server.finish("train", "scoring")
        assert server.get("/asfosda/status")["scored"] == len(cases) - 1

        root = "/proxy/dicom/wado/studies"
        assert len(server.get("/proxy/dicom/qido/studies")) == 3
        (found,) = server.get("/proxy/dicom/qido/studies", **{"00100020": "*p1*", "StudyDate": "20260101-"})
        assert found["0020000D"]["Value"] == ["1.2.3.2"]
        assert server.http.get(f"{root}/1.2.3.1/series/{cases[0]}/metadata").status_code == 200
        for path in (
            "1.2.3.5/metadata",
            f"1.2.3.1/series/{hidden}/metadata",
            f"1.2.3.1/series/{cases[0]}/%2e%2e/{hidden}",
        ):
            assert server.http.get(f"{root}/{path}").status_code == 404
        refusal = server.http.post(root, content=b"junk", headers={"Content-Type": "multipart/related; boundary=b"})
        assert (refusal.status_code, "one DICOM SEG" in refusal.text) == (400, True)
        pacs.kill()
        assert server.http.get(f"{root}/1.2.3.1/metadata").status_code == 502
    with Server(tmp_path / "workspace", pacs=pacs.url) as server:
        assert server.client.next_sample("random", {})["id"] in set(cases) - {sample["id"]}
    for file in (server.log, *(tmp_path / "workspace").glob("*.*")):
        assert PASSWORD.encode() not in file.read_bytes()
    first = subprocess.run(Server(tmp_path / "new", pacs=pacs.url, **conf).command, capture_output=True, text=True)
    assert first.stderr.splitlines()[-1].startswith(f"error: The PACS at {pacs.url} could not list")


@pytest.mark.skipif(not REAL_SERIES.exists(), reason="It needs the folder shared/data/files beside the project.")
def test_a_real_series_makes_the_round_trip(pacs, start, tmp_path):
    case, names = "1.2.4.1", ["fat", "absent", "äußeres Weichteil", "bone"]
    for number, image in enumerate(map(pydicom.dcmread, REAL_SERIES.iterdir()), start=1):  # Its UIDs were blanked.
        image.StudyInstanceUID, image.SeriesInstanceUID, image.SOPInstanceUID = "1.2.3.1", case, f"1.2.6.{number}"
        image.SOPClassUID = pydicom.uid.CTImageStorage
        pacs.add_dataset(image)
    campaign = start(source="none", labels=names)
    scan = read_volume(campaign.workspace.studies / f"{case}.nii.gz")
    by_itk = SimpleITK.ReadImage(SimpleITK.ImageSeriesReader.GetGDCMSeriesFileNames(str(REAL_SERIES)))
    np.testing.assert_array_equal(scan.array, SimpleITK.GetArrayFromImage(by_itk).T)
    bands = np.array([0, 1, 3, 4], np.uint8)[np.digitize(scan.array, [-150, -20, 200])]
    campaign.submit(case, label := save(tmp_path / "label.nii.gz", bands, scan.affine))
    assert campaign.sync()["sent"] == 1
    assert [segment.SegmentLabel for segment in pacs.segs()[0].SegmentSequence] == names
    assert_label(start("fresh", source="none", labels=names), case, label)
