"""The loop in the bundled OHIF, on a real PACS."""

import numpy as np
from playwright.sync_api import expect

from benchmarks.harness import Server, wait_for
from benchmarks.scene import LABELS, SHAPE
from tests.support import voxels

CLASSES = LABELS.split(",")
SHOWN_MASK = """() => {
    const { segments } = services.segmentationService.getSegmentation("1");
    const volume = services.segmentationService.getLabelmapVolume("1");
    const names = [...volume.voxelManager.getCompleteScalarDataArray()].map((value) => segments[value]?.label ?? "");
    return { names, origin: [...volume.origin], direction: [...volume.direction] };
}"""


def connect(page):
    page.click(".settingsTable button")
    page.get_by_text("Active Learning").click()


def run_model(page, name):
    page.locator(".modelSelector select").first.select_option(name)
    page.locator(".modelSelector button").first.click()
    expect(page.get_by_text("Running Segmentation - Successful").first).to_be_visible()


def assert_shown(page, server, case, model, names, file):
    """The names in OHIF's own label map, which lies as the phantoms do, are those of the server's mask."""
    file.write_bytes(server.http.post(f"/infer/{model}", params={"image": case, "output": "image"}).content)
    expected = np.array(["", *names])[voxels(file)]
    assert expected.tolist() != expected[..., ::-1].tolist()
    wait_for(lambda: page.evaluate(SHOWN_MASK)["names"] == expected.ravel("F").tolist(), 30)
    shown = page.evaluate(SHOWN_MASK)
    assert (shown["origin"], shown["direction"]) == ([96, 96, -60], [-1, 0, 0, 0, -1, 0, 0, 0, 1])


def choose(page, action):
    page.locator("[aria-haspopup=menu]:visible").nth(1).click()
    page.get_by_role("menuitem", name="Export & Download").click()
    page.get_by_role("menuitem", name=action).click()


def export(page):
    choose(page, "Export DICOM SEG")
    page.get_by_role("button", name="Save").click()


def delete_last_segment(page):
    page.locator("[data-cy=data-row]").last.hover()
    page.locator("[aria-haspopup=menu]:visible").last.click()
    page.get_by_role("menuitem", name="Delete").click()


def test_next_sample_segment_store_train_and_serve(pacs, add_series, source, page, screenshot, tmp_path):
    cases = [add_series(number) for number in range(3)]
    cases += [add_series(number + 3, StudyInstanceUID=f"1.2.3.{number + 1}", SeriesNumber=1) for number in range(3)]
    mask, conf = tmp_path / "mask.nii.gz", {"source": source, "labels": LABELS, "warmup_steps": 2, "steps": 4}
    with Server(tmp_path / "workspace", pacs=pacs.url, **conf) as server:
        page.goto(f"{server.url}/ohif/")
        page.get_by_text("Confirm and Hide").click()
        page.get_by_text("Phantom, ").first.click()
        page.get_by_role("button", name="MONAI Label").click()
        expect(page.locator("[data-cy=viewport-overlay-top-left]").first).to_contain_text("abdomen")
        connect(page)
        page.get_by_role("button", name="Next Sample").click()
        with page.expect_navigation():
            page.get_by_role("button", name="OK", exact=True).click()
        (case,) = server.get("/asfosda/status")["leased"]
        expect(page.locator("[data-cy=viewport-overlay-top-left]").first).to_contain_text("abdomen")
        opened = page.evaluate("services.displaySetService.activeDisplaySets.map((set) => set.SeriesInstanceUID)")
        assert set(opened) & set(cases) == {case}

        connect(page)
        page.wait_for_function("services.segmentationService.getLabelmapVolume('1')")
        run_model(page, "uncertainty")
        assert_shown(page, server, case, "uncertainty", ["model_uncertainty"], mask)
        run_model(page, "asfosda")
        assert_shown(page, server, case, "asfosda", CLASSES, mask)
        screenshot("ohif-segmented")

        page.goto(page.url.replace("/monai-label", "/segmentation"))
        expect(page.locator("[data-cy=viewport-overlay-top-left]").first).to_contain_text("abdomen")
        page.get_by_text("ASFOSDA: edit and export").dblclick()
        page.click("[data-cy=yes-hydrate-btn]")
        expect(page.locator("[data-cy=data-row]")).to_contain_text(CLASSES)
        page.get_by_text("Add Segment", exact=True).click()
        export(page)
        expect(page.get_by_text("a segment called 'Segment 5'")).to_be_visible()
        assert server.get("/asfosda/status")["labeled"] == []
        delete_last_segment(page)

        page.get_by_text("kidney", exact=True).click()
        page.click("[data-cy=Brush]")
        page.locator("[data-cy=viewport-pane]").click()
        screenshot("ohif-edited")
        export(page)
        expect(page.get_by_text("The label is saved")).to_be_visible()
        label = voxels(stored := tmp_path / "workspace" / "studies" / "labels" / "final" / f"{case}.nii.gz")
        painted = label == CLASSES.index("kidney") + 1
        np.testing.assert_array_equal(label[~painted], voxels(mask)[~painted])
        assert painted.any(axis=(0, 1)).tolist() == [False] * (SHAPE[2] - 1) + [True]  # The slice that OHIF opens at.
        assert server.get("/asfosda/status")["partial"] == {}
        assert [segment.SegmentLabel for segment in wait_for(pacs.segs, 60)[0].SegmentSequence] == CLASSES

        # The other way in: the same SEG as a file, through the study list's Upload.
        with page.expect_download() as download:
            choose(page, "Download DICOM SEG")
        download.value.save_as(tmp_path / "label.dcm")
        delete_last_segment(page)
        export(page)
        expect(page.get_by_text("It says nothing about aorta.")).to_be_visible()
        server.http.delete("/datastore/label", params={"id": case, "tag": "final"}).raise_for_status()
        page.goto(f"{server.url}/ohif/")
        page.get_by_text("Upload", exact=True).click()
        page.locator("input[type=file]").first.set_input_files(tmp_path / "label.dcm")
        wait_for(lambda: page.wait_for_timeout(100) or stored.exists(), 60)
        np.testing.assert_array_equal(voxels(stored), label)

        page.goto(f"{server.url}/ohif/monai-label?StudyInstanceUIDs=1.2.3.1")
        server.finish("train")
        connect(page)
        page.get_by_role("button", name="Update Model").click()
        expect(page.get_by_text("Model update task STARTED")).to_be_visible()
        server.finish("train")
        versions = server.get("/asfosda/versions")
        assert [(one["served"], list(one["labels"])) for one in versions if one["kind"] == "trained"] == [
            (True, [case])
        ]
        assert server.post("/infer/asfosda", image=cases[0], output="json")["model_version"] == versions[-1]["version"]
