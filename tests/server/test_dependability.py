"""Short versions of the trials in benchmarks/, a full disk and a backup."""

import shlex
from concurrent.futures import ThreadPoolExecutor

from asfosda import Campaign
from benchmarks import concurrency, crashes
from benchmarks.harness import Server
from benchmarks.scene import LABELS, Scene, holds
from tests.support import in_namespace


def test_eight_clients_lose_nothing_and_share_no_case(tmp_path, source):
    result = concurrency.run(tmp_path, source, clients=8, labels=32)
    assert (result["labels"], result["lost"], result["misnamed"], result["leased_twice"]) == (32, 0, 0, 0)
    assert min(result["while_scoring"], result["while_training"]) >= 16


def test_a_kill_at_each_kind_of_moment_loses_nothing(tmp_path, source):
    result = crashes.run(tmp_path, source, kills=4)
    assert len(result.pop("kills")) == 4
    assert result.pop("acknowledged") > 0
    assert not any(result.values()), result


def test_a_full_disk_loses_nothing(warm, truth, tmp_path):
    disk = tmp_path / "disk"
    disk.mkdir()
    setup = f"mount -t tmpfs -o size=64m tmpfs {shlex.quote(str(disk))}"
    in_namespace("mount", setup, "tests.server.full_disk", warm.workspace.studies, disk, truth("any").parent)


def test_a_backup_taken_while_labels_arrive_restores_to_another_path(tmp_path, source):
    scene, acknowledged = Scene(tmp_path, 40), {}
    with Server(scene.studies, source=source, labels=LABELS, warmup_steps=2) as server:

        def submit(number):
            path, label_info, expected = scene.label(scene.cases[number], number)
            server.client.save_label(scene.cases[number], str(path), params={"label_info": label_info})
            acknowledged[scene.cases[number]] = expected

        submit(0)
        server.finish("train")
        with ThreadPoolExecutor(2) as pool:
            submitted = pool.map(submit, range(1, 35))
            next(submitted)
            before = dict(acknowledged)
            Campaign.open(scene.studies).back_up(tmp_path / "backup")
            list(submitted)
    scene.studies.rename(tmp_path / "lost")
    restored = Campaign.open((tmp_path / "backup").rename(tmp_path / "restored"))
    assert set(before) <= set(restored.status()["labeled"])
    assert all(holds(tmp_path / f"restored/labels/final/{case}.nii.gz", label) for case, label in before.items())
    assert restored.segmenter.case(scene.cases[-1])[1] == 1
    assert restored.train(steps=2, score=False)["version"] == 2
