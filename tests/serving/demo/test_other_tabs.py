"""The Batch and Model tabs, and all tabs at a phone's width, in headless Chromium."""

import json
import zipfile
from pathlib import Path

import pytest
from playwright.sync_api import expect

from tests.support.files import EXAMPLES, save_image
from tests.support.images import RED_BOX, create_color_image

pytestmark = [pytest.mark.slow, pytest.mark.network]

# Lists the cells and figures that are cut off, and the cells in which a short word is broken across lines.
LAYOUT_PROBLEMS_SCRIPT = """() => [...document.querySelectorAll("td, th, figure")].filter((element) => {
    if (!element.checkVisibility()) return false;
    const texts = document.createTreeWalker(element, NodeFilter.SHOW_TEXT), range = new Range();
    while (texts.nextNode()) {
        for (const match of texts.currentNode.data.matchAll(/(?<!\\S)[a-z]{2,12}(?!\\S)/gi)) {
            range.setStart(texts.currentNode, match.index);
            range.setEnd(texts.currentNode, match.index + match[0].length);
            if (range.getClientRects().length > 1) return true;
        }
    }
    return element.getBoundingClientRect().right > innerWidth || element.scrollWidth > element.clientWidth + 1;
}).map((element) => element.innerText)"""


def run_batch(page, paths):
    page.open_tab("Batch")
    page.choose_files(page.locator("#files .icon"), paths)
    page.click_button("Localize all")
    expect(page.locator("#table tbody tr")).to_have_count(len(paths))


def test_batch_isolates_failures_and_names_its_model(page, demo):
    page.choose_model("colors")
    Path("bad.jpg").write_bytes((EXAMPLES / "cat.jpg").read_bytes()[:10_000])
    Path("<b>.png").write_bytes(bytes(26 * 2**20))
    paths = [save_image(create_color_image((color, RED_BOX)), f"{color}/1.png") for color in ("red", "blue")]
    run_batch(page, [*paths, "bad.jpg", "<b>.png"])
    summary = "Results of the model colors at threshold 0.5: 2 boxes in 2 images, 0 without a box, 2 failed."
    page.expect_text("#batch", summary)
    page.expect_text("#table", "<b>.png Failed: it is larger than 25 MB")
    page.expect_text("#table", "bad.jpg Failed: it is corrupt, or its format is not supported")
    expect(page.locator("#gallery img")).to_have_count(2)
    with zipfile.ZipFile(page.download_file("Download results.zip")) as archive:
        records = [json.loads(line) for line in archive.read("results.jsonl").splitlines()]
        assert json.loads(archive.read("run.json"))["root"] == ""
        assert not any(b"/tmp/" in archive.read(name) for name in ("run.json", "index.html"))
        assert [name for name in archive.namelist() if name.startswith(".")] == []
    expected = {"1.png": "red", "copy 2/1.png": "blue", "bad.jpg": None, "<b>.png": None}
    assert {record["path"]: record["label"] for record in records} == expected

    page.choose_model("stain")
    page.expect_text("#about", "histology")
    page.expect_text("#batch", summary)
    demo.expire_file("results.zip")
    page.click_button("Download results.zip")
    page.expect_text("#notice", "no longer on the server")


def test_model_tab_explains_threshold_and_shows_verdict(page):
    page.open_tab("Model")
    expect(page.locator("#model-summary polyline")).to_have_count(2)
    page.expect_text("#verdict", "Passed, on held-out images")
    page.expect_text("#card", "Known failures")
    page.choose_model("slow")
    page.expect_text("#threshold-selection", "The model stores 0.5, where the smoothed curve peaks.")
    page.expect_text("#verdict", "Failed: the model has not learned to localize. Its boxes <b>don't</b> move.")
    page.expect_text("#verdict", "40.0% (30 to 50, 9 images)")
    page.choose_model("stain")
    page.expect_text("#verdict", "records no verdict")


def test_each_tab_fits_phone_width(page, objects_localizer):
    page.set_viewport_size({"width": 390, "height": 800})
    run_batch(page, [EXAMPLES / "birds.jpg"])
    box = objects_localizer(EXAMPLES / "birds.jpg").boxes[0]
    expect(page.locator("#table thead th")).to_have_text(["File", "Boxes", "Best box", "Box score"])
    expect(page.locator("#table td").last).to_have_text(f"{box.score:.2f}")
    for title, selector in {"Localize": "#map", "Compare": ".ious", "Batch": "#table", "Model": "#card table"}.items():
        page.open_tab(title)
        expect(page.locator(selector).first).to_be_visible()
        assert page.evaluate(LAYOUT_PROBLEMS_SCRIPT) == [], title
        expect(page.locator("html")).to_have_js_property("scrollWidth", 390)
