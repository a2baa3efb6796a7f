"""The user's story on the real server, with MONAI Label's own client."""

import hashlib
import subprocess
import sys

import numpy as np
import SimpleITK

import asfosda
from asfosda.volumes.metrics import dice
from benchmarks.harness import Server, wait_for
from benchmarks.scene import LABELS
from tests.support import voxels

CLASSES = LABELS.split(",")
# Slicer counts a background segment in idx, and does not export it.
SLICER_INFO = {"label_info": [{"name": name, "idx": index + 2} for index, name in enumerate(CLASSES)]}


def test_the_whole_loop(studies, source, truth, tmp_path):
    with Server(studies, source=source, labels=LABELS, budget=3, warmup_steps=120) as server:
        client = server.client

        def segment(case):
            path, params = client.infer(
                "asfosda", case, {"result_extension": ".nrrd", "result_dtype": "uint8", "device": "A GPU"}
            )
            mask = SimpleITK.ReadImage(path)
            assert mask.IsSameImageGeometryAs(SimpleITK.ReadImage(studies / f"{case}.nii.gz"))
            return SimpleITK.GetArrayFromImage(mask).T, params["model_version"]

        info = client.info()
        assert info["labels"] == info["models"]["asfosda"]["labels"] == CLASSES
        assert (info["models"]["asfosda"]["type"], info["datastore"]["total"]) == ("segmentation", 12)
        assert (list(info["trainers"]), list(info["scoring"]), info.get("config")) == (["asfosda"], ["cdu"], None)
        assert list(info["strategies"]) == ["asfosda", "cau", "ceu", "cdu", "rand", "random"]
        refusal = server.http.post("/train/asfosda")
        assert (refusal.status_code, "no labels to train on" in refusal.text) == (400, True)

        seed = client.next_sample("asfosda", {})
        download = server.http.get("/datastore/image", params={"image": seed["id"]}).content
        assert seed["checksum"] == f"SHA256:{hashlib.sha256(download).hexdigest()}"
        (expected,) = asfosda.segment(source, seed["path"], tmp_path / "source")
        np.testing.assert_array_equal(segment(seed["id"])[0], voxels(expected))

        client.save_label(seed["id"], str(truth(seed["id"])), params=dict(SLICER_INFO))
        assert client.train_status()["request"]["stage"] == "warmup"
        assert "at random" in client.next_sample("asfosda", {})["reason"]
        server.finish("train", "scoring")
        assert server.get("/scoring/")["result"] == {"model_version": 1, "scored": 11}
        assert dice(segment(seed["id"])[0], voxels(truth(seed["id"])), 4).min() > 50

        for strategy in ("asfosda", "random"):
            pick = client.next_sample(strategy, {})
            assert f"stand-in for {pick['represents']:.0f} of" in pick["reason"]
            client.save_label(pick["id"], str(truth(pick["id"])), params=dict(SLICER_INFO))
        client.train_start("asfosda", info["trainers"]["asfosda"]["config"] | {"steps": "160"})
        stats = wait_for(lambda: (s := client.info()["train_stats"]["asfosda"])["total_epochs"] == 160 and s)
        assert (stats["epoch"] < 160, 0 < stats["best_metric"] < 1, "total_time" in stats) == (True, True, False)
        assert server.http.post("/train/asfosda").status_code == 429
        server.finish("train", "scoring")
        assert client.info()["train_stats"]["asfosda"]["total_time"]
        assert server.get("/scoring/")["result"] == {"model_version": 2, "scored": 9}
        assert server.post("/scoring/cdu", run_sync=True) == {"model_version": 2, "scored": 0}

        unseen = client.next_sample("cdu", {})["id"]
        mask, version = segment(unseen)
        assert (version, dice(mask, voxels(truth(unseen)), 4).mean() > 75) == (2, True)
        server.post("/asfosda/rollback")
        assert segment(unseen)[1] == 1


def test_a_train_request_during_the_warm_up_is_queued(campaign, studies, truth):
    with Server(studies) as server:
        server.client.save_label("target_000", str(truth("target_000")))
        assert server.client.train_start("asfosda", {})["status"] == "SUBMITTED"
        assert server.client.train_status()["status"] == "RUNNING"
        server.finish("train")
        assert [version["kind"] for version in server.get("/asfosda/versions")] == ["source", "warmup", "trained"]
        assert [task["status"] for task in server.get("/train/", all=True)] == ["DONE", "DONE"]


def test_serve_on_an_empty_pool_from_a_path_with_spaces(tmp_path, source):
    studies = tmp_path / "no scans yet"
    studies.mkdir()
    asfosda.Campaign.init(studies, source=source, labels=LABELS)
    server = Server(studies)
    server.command = [sys.executable, "-m", "asfosda", "serve", str(studies), "--port", str(server.port)]
    with server:
        assert server.client.next_sample("asfosda", {}) == {}
        second = subprocess.run(
            Server(studies, labels=f"{LABELS},typo").command, capture_output=True, text=True, timeout=120
        )
        assert (second.returncode, "Another server is already running" in second.stderr) == (1, True)
        assert server.client.info()["labels"] == CLASSES


def test_a_bad_setting_ends_the_server_with_its_cause(studies, source):
    server = Server(studies, source=source, labels=LABELS, colour="red")
    server.launch()
    assert server.process.wait(120) == 1
    assert server.log.read_text().splitlines()[-1].startswith("error: Unknown setting 'colour'")


def test_a_baseline_answers_at_once_and_by_its_own_measure_once_that_is_taken(warm):
    with Server(warm.workspace.studies) as server:
        assert "coreset" not in server.get("/info/")["strategies"]
        assert "not been measured for coreset" in server.post("/activelearning/coreset", {})["reason"]
        wait_for(lambda: "furthest" in server.get("/asfosda/queue", strategy="coreset")[0]["reason"])
        assert server.post("/activelearning/coreset", {})["distance"] > 0
        assert len({pick["id"] for pick in server.get("/asfosda/queue", strategy="maxrep", n=20)}) == 9
