"""The files named inside_*.py run in a network namespace that has only loopback. test_real_parts starts them."""

import os
import shutil
from pathlib import Path

import pytest

from tests.support import save_dicom
from tests.viewers.orthanc import PASSWORD, USER, Orthanc


@pytest.fixture
def pacs(tmp_path, monkeypatch):
    monkeypatch.setenv("ASFOSDA_PACS_USERNAME", USER)
    monkeypatch.setenv("ASFOSDA_PACS_PASSWORD", PASSWORD)
    orthanc = Orthanc(tmp_path / "orthanc").start()
    yield orthanc
    orthanc.kill()


@pytest.fixture
def add_series(pacs, target, tmp_path):
    """Stores phantom `number` in the PACS, and returns its series' UID."""

    def add(number, **tags):
        uids = {"StudyInstanceUID": f"1.2.3.{number + 1}", "SeriesInstanceUID": f"1.2.4.{number + 1}"}
        about = {"PatientID": f"P{number}", "PatientName": f"Phantom^{number}", "SeriesDescription": "abdomen"}
        scan = target / "imagesTr" / f"target_{number:03d}.nii.gz"
        return pacs.add(save_dicom(scan, tmp_path / "series" / str(number), **uids | about | tags))

    return add


@pytest.fixture
def truth_of(truth):
    return lambda uid: truth(f"target_{int(uid.rpartition('.')[2]) - 1:03d}")


@pytest.fixture
def page():
    """A tab of Chromium that accepts every question. Errors of its scripts are kept in `page.errors`."""
    from playwright.sync_api import expect, sync_playwright

    expect.set_options(timeout=90_000)
    with sync_playwright() as playwright:
        flags = ["--enable-unsafe-swiftshader", "--use-angle=swiftshader", "--ignore-gpu-blocklist"]
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=flags)
        page = browser.new_page(viewport={"width": 1280, "height": 900})
        page.set_default_timeout(120_000)
        page.errors = []
        page.on("pageerror", lambda error: page.errors.append(error))
        page.on("dialog", lambda dialog: dialog.accept())
        yield page
        if folder := os.environ.get("ASFOSDA_SCREENSHOTS"):
            page.screenshot(path=Path(folder) / "last.png")
        browser.close()


@pytest.fixture
def screenshot(page):
    """Set ASFOSDA_SCREENSHOTS to a folder to get them."""

    def take(name):
        if folder := os.environ.get("ASFOSDA_SCREENSHOTS"):
            page.screenshot(path=Path(folder) / f"{name}.png", full_page=True)

    return take
