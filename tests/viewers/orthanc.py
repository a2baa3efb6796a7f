"""Debian's Orthanc with its DICOMweb plugin. It listens on every address, so it runs only where loopback is all."""

import io
import json
import os
import shutil
import socket
import subprocess
from contextlib import suppress
from pathlib import Path

import httpx
import pydicom

from benchmarks.harness import free_port, wait_for

PROGRAM = shutil.which("Orthanc", path=f"{os.environ['PATH']}:/usr/sbin")
PLUGIN = Path("/usr/share/orthanc/plugins/libOrthancDicomWeb.so")
USER, PASSWORD = "reader", "pa$$ w0rd-ß"
READ_ONLY = """
function IncomingHttpRequestFilter(method, uri, ip, username)
  return method == 'GET' or username ~= 'guest'
end
"""


class Orthanc:
    """The user `guest` can only read."""

    def __init__(self, folder):
        assert [name for _, name in socket.if_nameindex() if name.startswith(("e", "w"))] == []
        self.folder, port = folder, free_port()
        folder.mkdir()
        (folder / "rules.lua").write_text(READ_ONLY)
        config = {
            "HttpPort": port,
            "DicomServerEnabled": False,
            "StorageDirectory": str(folder),
            "SyncStorageArea": False,
        }
        config |= {"Plugins": [str(PLUGIN)], "LuaScripts": [str(folder / "rules.lua")], "AuthenticationEnabled": True}
        config |= {"RegisteredUsers": {USER: PASSWORD, "guest": PASSWORD}, "DicomWeb": {"Enable": True}}
        (folder / "orthanc.json").write_text(json.dumps(config))
        self.url = f"http://127.0.0.1:{port}/dicom-web"
        self.http = httpx.Client(base_url=f"http://127.0.0.1:{port}", auth=(USER, PASSWORD), trust_env=False)

    def start(self):
        with (self.folder / "log").open("ab") as log:
            self.process = subprocess.Popen([PROGRAM, self.folder / "orthanc.json"], stdout=log, stderr=log)
        wait_for(self._answers, 60)
        return self

    def _answers(self):
        assert self.process.poll() is None, (self.folder / "log").read_text()
        with suppress(httpx.TransportError):
            return self.http.get("/system").is_success

    def kill(self):
        self.process.kill()
        self.process.wait()

    def add(self, folder):
        """Store a folder's files, and return the Series Instance UID of the last."""
        for file in sorted(folder.iterdir()):
            self.http.post("/instances", content=file.read_bytes()).raise_for_status()
        return pydicom.dcmread(file).SeriesInstanceUID

    def add_dataset(self, dataset):
        content = io.BytesIO()
        dataset.save_as(content)
        self.http.post("/instances", content=content.getvalue()).raise_for_status()

    def _find(self, level, **query):
        return self.http.post("/tools/find", json={"Level": level, "Query": query}).json()

    def remove(self, series):
        self.http.delete(f"/series/{self._find('Series', SeriesInstanceUID=series)[0]}").raise_for_status()

    def datasets(self, **query):
        files = [self.http.get(f"/instances/{one}/file").content for one in self._find("Instance", **query)]
        return [pydicom.dcmread(io.BytesIO(file)) for file in files]

    def segs(self):
        return sorted(self.datasets(Modality="SEG"), key=lambda seg: (seg.ContentDate, seg.ContentTime))
