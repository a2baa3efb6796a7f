import shutil

import numpy as np
import pytest

from asfosda.campaign import segmenter
from asfosda.volumes.grid import place
from asfosda.volumes.labels import own_names
from asfosda.volumes.reading import read_volume
from benchmarks.harness import Server, wait_for


@pytest.fixture
def computed(monkeypatch):
    calls, segment_prepared = [], segmenter.segment_prepared
    monkeypatch.setattr(segmenter, "segment_prepared", lambda *given: calls.append(1) or segment_prepared(*given))
    return calls


def catch_up(campaign):
    while campaign.segmenter.work_ahead():
        pass


@pytest.mark.parametrize("suffix", [".nii.gz", ".nrrd", ".seg.nrrd", ".nii"])
def test_the_offered_case_is_not_computed_again(warm, computed, tmp_path, suffix):
    catch_up(warm)
    case = warm.next(lease=True)[0].id
    assert len(computed) == 2
    assert warm.segmenter.write_case(case, tmp_path / f"mask{suffix}") == 1
    assert len(computed) == 2
    expected = warm.segmenter.case(case)[0]
    np.testing.assert_array_equal(place(read_volume(tmp_path / f"mask{suffix}"), expected.grid), expected.array)
    assert suffix.endswith(".nrrd") or tuple(own_names(tmp_path / f"mask{suffix}").values()) == warm.settings.labels


@pytest.mark.parametrize("change", ["model", "scan"])
def test_a_stale_mask_is_never_served(warm, tmp_path, change):
    case, other = (pick.id for pick in warm.next(2, lease=True))
    catch_up(warm)
    stale = warm.segmenter.case(case)[0].array
    if change == "model":
        warm.roll_back()
    else:
        shutil.copyfile(*(warm.workspace.studies / f"{name}.nii.gz" for name in (other, case)))
    warm.segmenter.write_case(case, tmp_path / "mask.nii.gz")
    served = read_volume(tmp_path / "mask.nii.gz").array
    np.testing.assert_array_equal(served, warm.segmenter.case(case)[0].array)
    assert (served != stale).any()


def test_masks_that_nobody_will_ask_for_are_deleted(warm, truth):
    for _ in range(3):
        case = warm.next(lease=True)[0].id
        catch_up(warm)
        assert len(list(warm.workspace.masks.iterdir())) == 2 * 3
        warm.submit(case, truth(case))


def test_the_server_works_ahead_by_itself(warm):
    with Server(warm.workspace.studies) as server:
        wait_for(lambda: len(list(warm.workspace.masks.glob("[!.]*"))) == 4)
        case = server.post("/activelearning/asfosda")["id"]
        reply = server.http.post("/infer/asfosda", params={"image": case, "output": "image"})
        wait_for(lambda: len(list(warm.workspace.masks.glob("[!.]*"))) == 6)
        assert reply.content in [file.read_bytes() for file in warm.workspace.masks.glob("[!.]*")]
