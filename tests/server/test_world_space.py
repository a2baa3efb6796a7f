"""The same scan in any orientation and format gets the same mask, through REST, the CLI and Python."""

import hashlib
import itertools
from pathlib import Path

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from asfosda import Campaign
from asfosda.cli import main
from asfosda.volumes.grid import place
from asfosda.volumes.reading import read_volume
from tests.support import ORIENTATIONS, convert, reoriented, save_dicom

NUMBERS = itertools.count()
FORMATS = [".nii", ".nii.gz", ".nrrd", ".mha", ".mhd", ".nhdr", "dicom"]


def check(server, truth, folder, orientation, kind):
    case, original = f"ward/é {next(NUMBERS)}.1", server.studies / "target_000.nii.gz"
    campaign, turned = Campaign.open(server.studies), reoriented(original, folder / "turned.nii", orientation)
    expected = campaign.segmenter.case("target_000")[0]
    (server.studies / "ward").mkdir(exist_ok=True)
    scan = (
        save_dicom(turned, server.studies / case)
        if kind == "dicom"
        else convert(turned, server.studies / f"{case}{kind}")
    )
    campaign.refresh().set_aside(case)  # So that the server neither scores it nor trains on it.
    assert main(["segment", str(server.studies), str(scan), "--out", str(folder / "cli")]) == 0
    over_rest = Path(server.client.infer("asfosda", case, {"result_extension": ".nrrd"})[0])
    for path in (folder / f"cli/{case}.nii.gz", *campaign.segment(scan, folder / "python"), over_rest):
        mask = read_volume(path)
        np.testing.assert_allclose(mask.affine, read_volume(scan).affine, atol=1e-3)
        np.testing.assert_array_equal(place(mask, expected.grid), expected.array)

    campaign.put_first(case)
    sample = server.client.next_sample("asfosda", {})
    download = folder / sample["name"]
    download.write_bytes(server.http.get("/datastore/image", params={"image": case}).content)
    assert sample["checksum"] == f"SHA256:{hashlib.sha256(download.read_bytes()).hexdigest()}"
    np.testing.assert_array_equal(place(read_volume(download), expected.grid), read_volume(original).array)
    server.client.save_label(case, str(reoriented(truth("target_000"), folder / "label.nii", orientation)))
    stored = read_volume(server.studies / f"labels/final/{case}.nii.gz")
    np.testing.assert_array_equal(place(stored, expected.grid), read_volume(truth("target_000")).array)


@settings(max_examples=15)
@given(orientation=st.sampled_from(ORIENTATIONS), kind=st.sampled_from(FORMATS))
def test_any_orientation_in_any_format(server, truth, tmp_path, orientation, kind):
    check(server, truth, tmp_path, orientation, kind)


def test_every_orientation_and_every_format(server, truth, tmp_path):
    for orientation, kind in zip(ORIENTATIONS, itertools.cycle(FORMATS)):
        check(server, truth, tmp_path, orientation, kind)
