"""Single requests, good and bad."""

import io
import json
import shutil
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import nibabel
import numpy as np
import pytest

from asfosda import Campaign
from asfosda.volumes.grid import place
from asfosda.volumes.reading import read_volume
from benchmarks.harness import wait_for
from tests.support import convert, edited, save, voxels

CASE = "target_000"


def test_bad_labels_get_a_4xx_with_the_cause_and_are_not_stored(server, put_label, truth, tmp_path):
    (tmp_path / "junk.nii.gz").write_text("junk")
    before = set(server.studies.glob("labels/**/*"))
    for reply, message in (
        (put_label(CASE, edited(truth(CASE), tmp_path / "short.nii", lambda a: a[1:])), "short.nii is on another grid"),
        (put_label(CASE, edited(truth(CASE), tmp_path / "nine.nii", lambda a: a * 9)), "holds label value 9"),
        (put_label(CASE, tmp_path / "junk.nii.gz"), "junk.nii.gz cannot be read"),
        (put_label(CASE, Path(__file__)), "not in a supported format"),
        (put_label(CASE, truth(CASE), "{oops"), "params must be a JSON object"),
        (put_label(CASE, truth(CASE), {"label_info": "liver"}), "label_info must be a list"),
        (put_label(CASE, truth(CASE), {"complete": ["brain"]}), "complete lists 'brain'"),
        (put_label(CASE, truth(CASE), {"complete": 3}), "class names"),
        (put_label(CASE, truth(CASE), '{"size": 1e999}'), "params must be a JSON object"),
        (put_label("nobody", truth(CASE)), "no case 'nobody'"),
    ):
        assert reply.is_client_error
        assert message in reply.json()["detail"]
    assert set(server.studies.glob("labels/**/*")) == before
    assert not list(server.studies.glob(".asfosda/uploads/upload-*"))


@pytest.mark.parametrize(
    ("path", "body", "message"),
    [
        ("/train/asfosda", {"epochs": 3}, "Unknown setting 'epochs'"),
        ("/train/asfosda", {"steps": -1}, "'steps' cannot be -1"),
        ("/train/", {"asfosda": {"steps": "many"}}, "'steps' cannot be 'many'"),
        ("/train/other", None, "no trainer 'other'"),
        ("/scoring/other", None, "no scoring method 'other'"),
        ("/activelearning/other", None, "no strategy 'other'"),
        ("/infer/other?image=target_000", None, "no model 'other'"),
        ("/infer/asfosda", None, "Name a case"),
        ("/asfosda/rollback?version=99", None, "no model version 99"),
        ("/asfosda/schedules", {"cron": "0 0 31 2 *"}, "names no date"),
        ("/asfosda/cases/mark?image=target_011", None, "has no final label"),
    ],
)
def test_bad_requests_get_a_4xx_with_the_cause(server, path, body, message):
    reply = server.http.post(path, json=body)
    assert reply.is_client_error
    assert message in reply.json()["detail"]


def test_an_uploaded_scan_in_another_orientation_gets_the_same_mask_on_its_own_grid(server, tmp_path):
    scan = server.studies / f"{CASE}.nii.gz"
    nibabel.save(nibabel.load(scan).as_reoriented(nibabel.orientations.axcodes2ornt("ILP")), tmp_path / "turned.nii")
    turned = convert(tmp_path / "turned.nii", tmp_path / "turned.nrrd")
    session = json.loads(server.http.put("/session/", files={"files": ("a.nrrd", turned.read_bytes())}).text)
    expected = voxels(server.client.infer("asfosda", CASE, {})[0])
    for given in ({"file": str(turned)}, {"session_id": session["session_id"]}):
        mask = read_volume(Path(server.client.infer("asfosda", "", {}, **given)[0]))
        np.testing.assert_allclose(mask.affine, read_volume(turned).affine, atol=1e-4)
        np.testing.assert_array_equal(place(mask, read_volume(scan).grid), expected)


def test_a_draft_and_a_reopened_case_come_back_with_their_saved_label(server, put_label, truth):
    case = server.client.next_sample("asfosda", {})["id"]

    def shown(**params):
        path, details = server.client.infer("asfosda", case, params)
        assert details["saved_label"] == np.array_equal(voxels(path), voxels(truth(case)))
        return details["saved_label"]

    assert put_label(case, truth(case), {"draft": True}).json()["tag"] == "draft"
    assert (shown(), shown(saved_label=False)) == (True, False)
    assert server.post("/asfosda/cases/mark", image=case, complete="liver")["silent_about"] == [
        "spleen",
        "kidney",
        "aorta",
    ]
    assert not shown()
    server.post("/asfosda/cases/reopen", image=case)
    assert (server.client.next_sample("asfosda", {})["id"], shown()) == (case, True)
    assert server.get("/asfosda/history", image=case)[0]["who"] == "local (user-xyz)"
    np.testing.assert_array_equal(voxels(server.client.download_label(case, "final")), voxels(truth(case)))
    assert "final" in server.client.datastore()["objects"][case]["labels"]
    assert (
        f"labels/final/{case}.nii.gz"
        in zipfile.ZipFile(io.BytesIO(server.http.get("/datastore/dataset").content)).namelist()
    )


def test_scans_that_come_and_go_are_noticed_and_only_new_ones_scored(server, target):
    new, other = sorted((target / "imagesTs").iterdir())[:2]
    assert server.client.upload_image(str(new), "ward 3/new.1") == {"image": "ward 3/new.1"}
    clash = server.http.put("/datastore/image?image=ward 3/new.1", files={"file": (other.name, other.read_bytes())})
    assert (clash.status_code, (server.studies / "ward 3/new.1.nii.gz").read_bytes()) == (400, new.read_bytes())
    assert wait_for(lambda: server.http.get("/scoring/").json().get("result"))["scored"] == 1
    server.post("/asfosda/cases/front", image="ward 3/new.1")
    sample = server.client.next_sample("asfosda", {})
    assert sample["name"] == f"ward_3_new_1-{sample['checksum'][7:19]}.nii.gz"
    shutil.rmtree(server.studies / "ward 3")
    wait_for(lambda: server.client.info()["datastore"]["total"] == 12)


def test_removing_an_image_deletes_no_file(server):
    server.http.delete("/datastore/image", params={"id": CASE}).raise_for_status()
    assert CASE in server.get("/asfosda/status")["excluded"]
    assert (server.studies / f"{CASE}.nii.gz").exists()
    server.post("/asfosda/cases/include", image=CASE)


def test_batch_inference_stores_originals_which_are_not_labels(server):
    labeled = server.get("/asfosda/status")["labeled"]
    assert server.post("/batch/infer/asfosda", images="labeled", run_sync=True) == {
        "segmented": len(labeled),
        "failed": {},
    }
    assert server.client.info()["datastore"]["label_tags"]["original"] == len(labeled)
    assert server.get("/asfosda/status")["labeled"] == labeled


def test_other_requests_are_answered_during_inference(server, tmp_path):
    large = save(tmp_path / "large.nii.gz", np.zeros((256, 256, 80), np.uint8), np.diag([6, 6, 15, 1]))
    with ThreadPoolExecutor() as pool:
        inference = pool.submit(server.client.infer, "asfosda", "", {}, file=str(large))
        wait_for(lambda: list(server.studies.glob(".asfosda/uploads/upload-*")), every=0.001)
        for path in ("/info/", "/asfosda/status", "/asfosda/queue"):
            server.get(path)
        assert not inference.done()
        assert voxels(inference.result()[0]).shape == (256, 256, 80)


def test_a_stopped_training_replaces_nothing_and_blocks_the_cli_meanwhile(server):
    server.client.train_start("asfosda", {"steps": 100_000})
    wait_for(lambda: server.client.info()["train_stats"]["asfosda"]["stage"] == "Supervised")
    with pytest.raises(Exception, match="already running"):
        Campaign.open(server.studies).train()
    assert server.client.train_stop()["status"] == "STOPPED"
    status = server.get("/asfosda/status")
    assert (status["model_version"], status["training"]["state"]) == (1, "stopped")


def test_the_stock_pages_are_there(server):
    for path in (
        "/",
        "/openapi.json",
        "/ohif/",
        "/logs/",
        "/model/asfosda",
        "/model/info/asfosda",
        "/datastore/?output=train",
    ):
        assert server.http.get(path).status_code == 200, path
