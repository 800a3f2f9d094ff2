"""The Localize tab with each kind of model, in headless Chromium."""

import base64
import io
import json
from pathlib import Path

import pytest
import shapely
from PIL import Image, ImageColor
from playwright.sync_api import expect

from tests.support.files import EXAMPLES, save_image
from tests.support.histology import create_tissue_image, write_slide
from tests.support.images import RED_BOX, create_color_image

pytestmark = [pytest.mark.slow, pytest.mark.network]

BLUE_BOX = (100, 8, 120, 56)


def read_legend(page):
    keys = page.locator("#mask .key").all()
    return {key.inner_text(): ImageColor.getrgb(key.locator("i").get_attribute("style").split()[1]) for key in keys}


def test_page_opens_on_pseudo_boxes_and_features_second_class_and_tissue(page):
    page.expect_text("#summary", "parthenon.jpg")
    expect(page.locator("#map img")).to_have_js_property("naturalWidth", 594)
    expect(page.locator("#pseudo .key")).to_have_count(5)  # although the server has no torch
    page.click_button("Second class")
    page.expect_text("#summary", "for crash helmet. astronaut.jpg")
    expect(page.locator("#model input")).to_have_value("imagenet")
    expect(page.locator("#pseudo .key")).to_have_count(5)

    page.upload_image(EXAMPLES / "cat.jpg")
    page.expect_text("#summary", "cat.jpg")
    search = page.locator("#class input")
    for name, expected in (("tabby", "for tabby"), ("tench", "does not find tench in this image")):
        search.click()
        page.keyboard.type(name)
        expect(search).to_have_value(name)
        page.get_by_role("option", name=name, exact=True).click()
        page.expect_text("#summary", expected)

    page.click_button("Tissue")
    page.expect_text("#summary", "skin.jpg, 600 \N{MULTIPLICATION SIGN} 600, model glas")
    expect(page.locator("#mask .key").first).to_be_visible()
    page.get_by_alt_text("cat.jpg").click()
    page.expect_text("#summary", "cat.jpg, 451 \N{MULTIPLICATION SIGN} 300, model objects")


def test_upload_icon_opens_chooser_and_downloads_equal_localizer_result(page, objects_localizer):
    page.choose_files(page.locator("#upload .icon"), EXAMPLES / "birds.jpg")
    expected = objects_localizer(EXAMPLES / "birds.jpg")
    page.expect_text("#summary", ", ".join(map(str, expected.boxes[0].xyxy)))
    assert page.download_file("Download JSON").read_text() == expected.to_record("birds.jpg").to_json() + "\n"
    assert Image.open(page.download_file("Download PNG")).tobytes() == expected.plot().tobytes()
    image, caption = (page.locator(f"#mask {tag}").bounding_box() for tag in ("img", "figcaption"))
    assert caption["y"] >= image["y"] + image["height"]

    page.locator("#examples button").nth(1).click()
    page.expect_text("#summary", "astronaut.jpg")
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    page.evaluate("""async () => {
        const canvas = new OffscreenCanvas(77, 55);
        canvas.getContext("2d").fillRect(0, 0, 77, 55);
        await navigator.clipboard.write([new ClipboardItem({"image/png": await canvas.convertToBlob()})]);
    }""")
    page.keyboard.press("ControlOrMeta+V")
    page.expect_text("#summary", "77 \N{MULTIPLICATION SIGN} 55")


def test_class_and_threshold_controls_change_result_and_reject_invalid_threshold(page):
    page.show_result("colors", save_image(create_color_image(("red", RED_BOX), ((0, 0, 200), BLUE_BOX)), "two.png"))
    page.expect_text("#summary", "for red")
    page.click_button("blue")
    page.expect_text("#summary", "1 box at threshold 0.5, for blue")
    page.set_threshold(0.9)
    page.expect_text("#summary", "No box at threshold 0.9, for blue. The map's highest value is 0.78")

    number_input = page.locator("#threshold input[type=number]")
    for text in ("5", "-1", ""):
        number_input.fill(text)
        page.expect_text("#notice", "The threshold must be a number from 0 to 1")
        number_input.blur()
        expect(number_input).to_have_value("0.9")
        page.expect_text("#summary", "at threshold 0.9")
        page.click_button("Reset threshold")
        expect(number_input).to_have_value("0.5")
        expect(page.locator("#notice")).to_be_hidden()
        page.set_threshold(0.9)
        page.expect_text("#summary", "at threshold 0.9")


def test_multi_label_classes_have_colors_and_click_isolates_one(page):
    boxes = {"red": (0, 0, 160, 160), "lime": (320, 0, 480, 160), (0, 0, 204): (0, 320, 160, 480)}
    page.show_result("scene", save_image(create_color_image(*boxes.items(), size=(512, 512)), "scene.png"))
    page.expect_text("#summary", "2 boxes at threshold 0.5, for red, green")
    legend, overlay = read_legend(page), Image.open(page.download_file("Download PNG"))
    assert len(set(legend.values())) == 2
    assert {"red": overlay.getpixel((0, 100)), "green": overlay.getpixel((320, 100))} == legend

    page.click_button("green")
    page.expect_text("#summary", "1 box at threshold 0.5, for green")
    assert read_legend(page) == {"green": legend["green"]}
    displayed = Image.open(io.BytesIO(base64.b64decode(page.locator("#mask img").get_attribute("src").split(",")[1])))
    assert displayed.getpixel((80, 100))[0] < 128  # the red square is dimmed
    page.click_button("blue")
    page.expect_text("#summary", "The class blue scores 80.0%, and counts as present from 90.0%")
    page.click_button("Show all classes")
    page.expect_text("#summary", "2 boxes")
    page.open_tab("Compare")
    page.expect_text("#comparison", "Of “red”, by the scene model")


def test_slide_gets_preview_legend_and_outlines(page):
    page.show_result("stain", write_slide("slide.svs", create_tissue_image((0, 0, 150, 200)), mpp=1))
    page.expect_text("#summary", "1 region at threshold 0.5, covering 50.0%, for tumor")
    expect(page.locator("#upload img")).to_have_js_property("naturalWidth", 300)
    assert list(read_legend(page)) == ["tumor"]
    ((shell,),) = json.loads(page.download_file("Download JSON").read_text())["outlines"]
    assert shapely.Polygon(shell).bounds == pytest.approx((0, 0, 150, 200), abs=2)
    assert Image.open(page.download_file("Download PNG")).size == (300, 200)


def test_anomaly_model_names_defect_and_explains_background_image(page):
    page.show_result("defects", save_image(create_color_image(), "bad.png"))
    page.expect_text("#summary", "1 region at threshold 0.5, covering 25.0%, for rust")
    assert list(read_legend(page)) == ["outline of rust", "best box"]
    page.upload_image(save_image(create_color_image(("lime", RED_BOX)), "good.png"))
    page.expect_text("#summary", "so the image is ok. The image's score for not being ok is 0.00")
    expect(page.locator("#classes button").first).to_be_disabled()


def test_invalid_upload_keeps_result_and_gets_plain_message(page):
    contents = {
        "not an image, or its header is corrupt": b"some text",
        "it is corrupt, or its format is not supported": (EXAMPLES / "cat.jpg").read_bytes()[:10_000],
        "it's <b>.jpg is larger than 25 MB": bytes(26 * 2**20),
    }
    for expected, content in contents.items():
        Path("it's <b>.jpg").write_bytes(content)
        page.upload_image("it's <b>.jpg")
        page.expect_text("#notice", expected)
        page.expect_text("#summary", "parthenon.jpg")
