"""The Compare tab, in headless Chromium."""

import pytest
from PIL import Image
from playwright.sync_api import expect

from tests.support.files import save_image
from tests.support.histology import create_tissue_image
from tests.support.images import RED_BOX, create_color_image

pytestmark = [pytest.mark.slow, pytest.mark.network]

MARKUP = "<img src=x onerror=alert(1)>${alert(2)}{{x}}'"


def submit_text(page, label, text):
    page.get_by_role("textbox", name=label).fill(text)
    page.click_button("Compare again")


def upload_mask(page, size, box):
    mask = Image.new("L", size)
    mask.paste(1, box)
    page.choose_files(page.locator("#truth-mask button"), save_image(mask, "truth.png"))


def test_box_comparison_runs_sources_and_scores_ground_truth(page):
    page.show_result("colors", save_image(create_color_image(), "a.png"))
    page.click_button("Find the pseudo boxes")
    expect(page.get_by_text("It needs the train extra")).to_have_count(4)
    expect(page.locator("[data-state=ready]")).to_have_count(4)  # two thresholds, the peak, and Selective Search
    expect(page.locator("#comparison polyline")).to_have_count(1)
    expect(page.locator("#pseudo .key")).to_have_count(1)

    truth_iou = page.locator(".ious tbody tr", has_text="Ground truth").locator("td").first
    canvas = page.locator("#canvas .frame")
    bounds = canvas.bounding_box()
    for x, y in ((0.75, 0.75), (0.25, 0.25)):
        canvas.click(position={"x": x * bounds["width"], "y": y * bounds["height"]})
    expect(page.get_by_role("textbox", name="Ground-truth box")).not_to_have_value("")
    clicked_box = page.get_by_role("textbox", name="Ground-truth box").input_value().split(",")
    assert list(map(int, clicked_box)) == pytest.approx(RED_BOX, abs=1)
    submit_text(page, "Ground-truth box", "0.25, .25, 0.5, 0.75")
    expect(truth_iou).to_have_text("50")
    submit_text(page, "Ground-truth box", "0, 0, 500, 10")
    page.expect_text("#canvas", "in pixels within 128 x 64, or from 0 to 1")
    submit_text(page, "Name for CLIP", MARKUP)
    page.expect_text("#comparison", MARKUP)

    page.get_by_alt_text("cat.jpg").click()
    expect(page.get_by_role("textbox", name="Ground-truth box")).to_have_value("")
    page.expect_text("#canvas", "Optional")


@pytest.mark.parametrize(
    ("model_name", "image", "half_box"),
    [
        ("stain", create_tissue_image((0, 0, 152, 200)), (0, 0, 152, 100)),
        ("defects", create_color_image(), (32, 16, 64, 48)),
    ],
    ids=["tiled", "anomaly"],
)
def test_mask_comparison_scores_pseudo_mask_and_ground_truth(page, model_name, image, half_box):
    page.show_result(model_name, save_image(image, "a.png"))
    page.open_tab("Compare")
    rows = page.locator(".overlaps tbody tr")
    expect(rows.filter(has_text="Model and GrabCut").locator("td")).to_have_text(["100.0", "100.0"])
    expect(page.get_by_role("textbox", name="Ground-truth box")).to_be_hidden()
    upload_mask(page, (10, 100), (0, 0, 5, 5))
    page.expect_text("#truth-mask", "This mask cannot be used: it is 10 x 100 pixels")
    upload_mask(page, image.size, half_box)
    expect(rows.filter(has_text="Model and Ground truth").locator("td")).to_have_text(["50.0", "66.7"])
    expect(page.locator("#comparison polyline")).to_have_count(2)
