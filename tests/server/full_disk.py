"""Run by test_dependability in a mount namespace of its own, with a small file system at `disk`."""

import shutil
import sys
from contextlib import suppress
from pathlib import Path

from benchmarks.harness import Server
from tests.support import voxels

original, disk, truth = map(Path, sys.argv[1:])
server = Server(shutil.copytree(original, disk / "studies"))
server.log = original.with_name("server.log")


def submit(case, label):
    files = {"label": ("a.nii.gz", (truth / f"{label}.nii.gz").read_bytes())}
    return server.http.put("/datastore/label", params={"image": case}, files=files)


def check(case):
    assert case in server.get("/asfosda/status")["labeled"]
    assert (voxels(server.studies / f"labels/final/{case}.nii.gz") == voxels(truth / f"{case}.nii.gz")).all()


with server:
    first, second = (pick["id"] for pick in server.get("/asfosda/queue", n=2))
    submit(first, first).raise_for_status()
    # Free a little more each time, so that each write of a submit gets its turn to fail.
    refused = 0
    for free in range(0, 200_000, 4096):
        with suppress(OSError), (disk / "filler").open("wb", buffering=0) as filler:
            while True:
                filler.write(bytes(1 << 16))
        with (disk / "filler").open("r+b") as filler:
            filler.truncate((disk / "filler").stat().st_size - free)
        if free == 0:
            assert server.http.post("/train/asfosda?run_sync=true").is_error
            server.kill()
            server.start()
        reply = submit(first, first)
        check(first)
        if reply.is_success:
            break
        assert reply.status_code == 507, reply.text
        refused += 1
    assert refused > 2
    (disk / "filler").unlink()
    submit(second, second).raise_for_status()
    check(second)
    assert server.post("/train/asfosda", run_sync=True)["version"] == 2
