"""The campaign page in Chromium, on the real server."""

import shutil

import pytest
from playwright.sync_api import expect

from asfosda import Campaign
from benchmarks.harness import Server, wait_for
from benchmarks.scene import LABELS

MARKUP = '<img src=x onerror="window.broken=1">'


def row(page, case):
    return page.locator("#cases tr").filter(has=page.get_by_role("link", name=case, exact=True))


def press(within, name):
    within.get_by_role("button", name=name, exact=True).click()


def listed(page):
    return page.locator("#cases td:first-child > a")


@pytest.fixture
def requested(page):
    addresses = []
    page.on("request", lambda request: addresses.append(request.url))
    return addresses


def test_every_button(warm, truth, page, screenshot, requested):
    (seed,) = warm.status()["labeled"]
    partial, excluded = sorted({f"target_00{n}" for n in range(3)} - {seed})[:2]
    warm.submit(partial, truth(partial), complete="liver,spleen,kidney")
    warm.exclude(excluded, "motion")
    warm.score()
    with Server(warm.workspace.studies) as server:
        page.goto(f"{server.url}/asfosda")
        expect(page.locator("#glance")).to_contain_text("2 of 3")
        queue = [pick.id for pick in warm.next(20)]
        expect(listed(page)).to_have_text(queue)
        expect(row(page, queue[0])).to_contain_text(warm.next()[0].reason)
        expect(page.locator(".map circle")).to_have_count(11)
        expect(page.locator(".map circle.labelled")).to_have_count(2)

        press(row(page, queue[0]), "Skip")
        expect(listed(page).last).to_have_text(queue[0])
        press(row(page, queue[4]), "Label next")
        expect(listed(page).first).to_have_text(queue[4])
        assert server.client.next_sample("asfosda", {})["id"] == queue[4]
        page.mouse.move(0, 0)
        expect(row(page, queue[4])).to_contain_text("being labelled")  # With no reload.

        page.get_by_role("link", name="Set aside").click()
        expect(row(page, excluded)).to_contain_text("motion")
        press(row(page, excluded), "Include")
        expect(page.get_by_text("No cases here.")).to_be_visible()
        page.get_by_role("link", name="Labelled", exact=True).click()
        expect(row(page, partial)).to_contain_text("says nothing about aorta")
        press(row(page, partial), "Mark complete")
        expect(row(page, partial)).not_to_contain_text("says nothing")
        press(row(page, seed), "Reopen")
        expect(row(page, seed)).to_contain_text("reopened")
        status = warm.status()
        assert (status["excluded"], status["partial"], warm.next()[0].id) == ({}, {}, seed)
        page.get_by_role("searchbox").fill(" GET_01")
        press(page, "Find")
        expect(listed(page)).to_have_text(["target_010", "target_011"])

        page.goto(f"{server.url}/asfosda/")
        press(page, "Train")
        expect(page.locator("#versions tr", has_text="2, trained")).to_contain_text("served")
        page.locator("#versions tr", has_text="1, warm-up").get_by_role("button", name="Roll back").click()
        expect(page.locator("#versions tr", has_text="1, warm-up")).to_contain_text("served")
        assert warm.status()["model_version"] == 1
        press(page, "Serve")
        wait_for(lambda: warm.status()["model_version"] == 2)

        server.finish("train")
        server.client.train_start("asfosda", {"steps": 100_000})
        page.mouse.move(0, 0)
        expect(page.locator("#training")).to_contain_text("of 100000")
        expect(page.get_by_role("button", name="Train")).to_be_disabled()
        press(page, "Stop")
        expect(page.locator("#training")).to_contain_text("was stopped")
        assert len(warm.versions()) == 3

        page.get_by_label("When to train").select_option("cron")
        page.locator("#schedule input").fill("every night")
        press(page, "Schedule")
        expect(page.get_by_role("alert")).to_contain_text("every night")
        for count, kind in enumerate(("after_labels", "interval", "cron"), start=1):
            page.get_by_label("When to train").select_option(kind)
            press(page, "Schedule")
            expect(page.locator("#schedules tr")).to_have_count(count)
        expect(page.locator("#schedules tr")).to_contain_text(["After 5 new labels", "Every 12 h", "0 2 * * 1-5"])
        press(page.locator("#schedules tr").first, "Remove")
        expect(page.locator("#schedules tr")).to_have_count(2)
        assert len(server.get("/asfosda/schedules")) == 2
        screenshot("page-mid-campaign")

        page.get_by_role("link", name=seed, exact=True).first.click()
        pictures = page.locator(".slices img")
        assert sorted(one.get_attribute("alt") for one in pictures.all()) == [
            "label",
            "prediction",
            "scan",
            "uncertainty",
        ]
        page.wait_for_load_state("networkidle")
        screenshot("page-case")
        before = [one.screenshot() for one in pictures.all()]
        page.get_by_label("Slice").fill("0")
        wait_for(lambda: all(one.screenshot() != old for one, old in zip(pictures.all(), before, strict=True)), 60)
        assert all(one.evaluate("image => image.naturalWidth") for one in pictures.all())
        page.go_back()
    expect(page.get_by_role("alert")).to_contain_text("cannot be reached")
    assert not page.errors
    assert all(address.startswith(server.url) for address in requested)


def test_an_empty_campaign_and_then_a_failed_run(source, target, truth, page, screenshot, tmp_path):
    (studies := tmp_path / "studies").mkdir()
    with Server(studies, source=source, labels=LABELS, warmup_steps=2, steps=4) as server:
        page.goto(f"{server.url}/asfosda/")
        expect(page.locator(".next")).to_contain_text("Add scans")
        expect(page.get_by_role("button", name="Train")).to_be_disabled()
        screenshot("page-empty")
        shutil.copytree(target / "imagesTr", studies, dirs_exist_ok=True)
        expect(page.locator(".next")).to_contain_text("Label the seed case")
        server.client.save_label("target_000", str(truth("target_000")))
        server.finish("train")
        Campaign.open(studies).workspace.model_file(1).write_bytes(b"damaged")
        press(page, "Train")
        expect(page.locator("#glance .warning", has_text="The last training failed")).to_contain_text("safetensors")
        screenshot("page-failed")
    assert not page.errors


def test_names_stay_text(source, target, truth, page, tmp_path):
    (studies := tmp_path / "studies").mkdir()
    case, classes = f"{MARKUP} &page=2#'", ["liver", "spleen", "<b>kidney", "{{7*7}}&amp;"]
    for number, name in enumerate((case, "plain")):
        shutil.copy(target / "imagesTr" / f"target_00{number}.nii.gz", studies / f"{name}.nii.gz")
    campaign = Campaign.init(studies, source=source, labels=classes)
    with Server(studies) as server:
        page.goto(f"{server.url}/asfosda/")
        expect(page.locator("#training tbody tr")).to_contain_text(classes)
        press(row(page, case), "Label next")
        expect(row(page, case)).to_contain_text("Put at the front")
        assert campaign.next()[0].id == case
        page.get_by_role("searchbox").fill(MARKUP)
        press(page, "Find")
        expect(page.get_by_role("searchbox")).to_have_value(MARKUP)
        expect(listed(page)).to_have_text([case])
        listed(page).click()
        expect(page.get_by_role("heading", level=1)).to_contain_text(case)
        page.wait_for_function("() => document.querySelector('.slices img').naturalWidth")
        assert page.locator("img[src=x], b").count() == 0


def test_a_long_queue_is_shown_a_page_at_a_time(source, target, page, tmp_path):
    (studies := tmp_path / "studies").mkdir()
    for number in range(30):
        shutil.copy(target / "imagesTr" / "target_000.nii.gz", studies / f"{number}.nii.gz")
    queue = [pick.id for pick in Campaign.init(studies, source=source, labels=LABELS).next(30)]
    with Server(studies) as server:
        page.goto(f"{server.url}/asfosda/")
        page.get_by_role("link", name="Later cases").click()
        expect(listed(page)).to_have_text(queue[25:])
        page.get_by_role("link", name="Earlier cases").click()
        expect(listed(page)).to_have_text(queue[:25])
