"""Two gloo processes, started by torchrun, by the library and by the server."""

import json
import subprocess
import sys

import pytest
import torch

from asfosda import AsfosdaError, Campaign
from asfosda.models import team
from asfosda.models.model import load_model
from asfosda.training.fitting import Stage, fit
from benchmarks.harness import Server, free_port
from tests.support import bias_towards_rank


def scores(campaign):
    return [tuple(row) for row in campaign.workspace.db.rows("SELECT case_id, cau, ceu FROM scores ORDER BY case_id")]


def torchrun(*arguments):
    where = ["--nproc-per-node=2", "--master-addr=127.0.0.1", f"--master-port={free_port()}"]
    command = [sys.executable, "-m", "torch.distributed.run", *where, "-m", "asfosda", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=170)


@pytest.fixture(autouse=True)
def on_loopback(monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", team.LOOPBACK)


def test_under_torchrun_one_model_is_published_and_the_scores_are_those_of_one_process(warm):
    done = torchrun("train", warm.workspace.studies, "--steps", 8, "--json")
    assert done.returncode == 0, done.stderr
    version = json.loads(done.stdout)
    assert (version["version"], version["processes"], version["pseudo_labeled"]) == (2, 2, 11)
    assert [one["version"] for one in warm.versions()] == [0, 1, 2]
    shared = scores(warm)
    warm.workspace.db.run("DELETE FROM scores")
    assert warm.score()["scored"] == len(shared) - 1 == 11
    for one, two in zip(scores(warm), shared, strict=True):
        assert one == (two[0], pytest.approx(two[1], rel=1e-4), pytest.approx(two[2], rel=1e-4))


def test_gradients_are_averaged_and_a_followers_unreadable_scan_is_set_aside(warm, monkeypatch, pytestconfig):
    monkeypatch.setenv("PYTHONPATH", str(pytestconfig.rootpath))
    second = warm.workspace.db.column("SELECT path FROM pool ORDER BY lot")[0]  # After the labelled one.
    scan = warm.workspace.studies / second
    scan.write_bytes(scan.read_bytes()[:-2000])
    warm.workspace.db.run("DELETE FROM scores")
    model = load_model(warm.workspace.model_file(1))
    before = model.network.last_convolution.bias.clone()
    with team.on_gpus("0,1"):
        fit(model, Stage("Test", bias_towards_rank, 2), seed=0)
        assert Campaign.open(warm.workspace.studies).score()["scored"] == 10
    assert second in warm.status()["problems"][0]
    moved = (model.network.last_convolution.bias - before).detach()
    torch.testing.assert_close(moved[:3], torch.tensor([1.0, 1.0, 0.0]) * 2**0.5 * 1e-3, atol=1e-4, rtol=0)
    assert team.size() == 1


def test_the_server_shares_a_multi_gpu_request(warm):
    with Server(warm.workspace.studies) as server:
        assert server.http.post("/train/asfosda", json={"multi_gpu": True, "gpus": "x"}).status_code == 400
        version = server.post("/train/asfosda", {"multi_gpu": True, "gpus": "0,1", "steps": 4}, run_sync=True)
        assert (version["version"], version["processes"]) == (2, 2)
        assert server.get("/scoring/")["request"]["gpus"] == "0,1"
        server.finish("scoring")
        assert server.get("/asfosda/status")["scored"] == 11
        assert server.tasks() == []


@pytest.mark.parametrize("gpus", ["0,0", "0,999", "two"])
def test_gpus_that_do_not_exist_are_refused(warm, gpus):
    with pytest.raises(AsfosdaError, match="'gpus'"):
        warm.score(gpus=gpus)
