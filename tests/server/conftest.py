import json
import shutil

import pytest

from benchmarks.harness import Server


@pytest.fixture(scope="module")
def server(tmp_path_factory, warm_studies):
    """One server for a file of tests, on a campaign that is warmed up and scored."""
    folder = tmp_path_factory.mktemp("served") / "studies"
    studies = shutil.copytree(warm_studies, folder, ignore=shutil.ignore_patterns("*-wal", "*-shm"))
    with Server(studies, extra=["--access_log"], max_upload_mb=2, hosts="proxy.example") as server:
        yield server


@pytest.fixture
def put_label(server):
    def put(case, path, params="{}", **query):
        form = {"params": params if isinstance(params, str) else json.dumps(params)}
        files = {"label": (path.name, path.read_bytes())}
        return server.http.put("/datastore/label", params={"image": case, **query}, data=form, files=files)

    return put
