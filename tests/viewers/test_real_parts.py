import shutil

import pytest

from tests.support import in_namespace, lacking
from tests.viewers import orthanc

PRESENT = {
    "orthanc": orthanc.PROGRAM,
    "orthanc-dicomweb": orthanc.PLUGIN.exists(),
    "chromium": shutil.which("chromium"),
}
NEEDS = {"pacs": ["orthanc", "orthanc-dicomweb"], "page": ["chromium"], "ohif": list(PRESENT)}


@pytest.mark.parametrize("name", NEEDS)
def test_with_only_loopback(name, shared, tmp_path):
    if missing := [package for package in NEEDS[name] if not PRESENT[package]]:
        lacking(f"These tests need Debian's {' and '.join(missing)}.")
    options = ("--quiet", "--tb=short", "-p", "no:cacheprovider", f"--basetemp={tmp_path / 'inside'}")
    in_namespace("net", "ip link set lo up", "pytest", f"tests/viewers/inside_{name}.py", *options)
