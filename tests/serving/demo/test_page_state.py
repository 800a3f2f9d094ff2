"""The page never shows the result of another image or model than it names, whatever happens to the server."""

import json

import pytest
from playwright.sync_api import expect

from tests.support.browser import wait_until
from tests.support.files import save_image
from tests.support.images import create_color_image

pytestmark = [pytest.mark.slow, pytest.mark.network]

EXPIRY_MESSAGE = "no longer on the server, so upload it again"


def read_download(page):
    record = json.loads(page.download_file("Download JSON").read_text())
    return record["path"], record["label"]


def test_upload_during_model_load_replaces_image(page, demo):
    (demo.directory / "hold").touch()
    page.choose_model("slow")
    wait_until((demo.directory / "waiting").exists)
    with page.expect_response("**/upload*"):
        page.upload_image(save_image(create_color_image(), "new.png"))
    page.set_threshold(0.7)
    (demo.directory / "hold").unlink()
    page.expect_text("#summary", "at threshold 0.7, for red. new.png, 128 \N{MULTIPLICATION SIGN} 64, model slow")
    expect(page.locator("#upload img")).to_have_js_property("naturalWidth", 128)
    expect(page.locator("#threshold input[type=number]")).to_have_value("0.7")
    assert read_download(page) == ("new.png", "red")


def test_failed_model_is_deselected_with_plain_message(page):
    page.show_result("colors", save_image(create_color_image(), "a.png"))
    page.choose_model("broken")
    expect(page.locator("#notice span")).to_have_text(
        "The model “broken” could not be loaded. The server's log has the cause."
    )
    expect(page.locator("#model input")).to_have_value("colors")
    page.set_threshold(0.7)
    page.expect_text("#summary", "at threshold 0.7, for red. a.png")


def test_expired_upload_is_requested_again_by_each_action(page, demo):
    path = save_image(create_color_image(), "expiring.png")
    page.show_result("colors", path)
    actions = [
        lambda: page.set_threshold(0.7),
        lambda: page.click_button("blue"),
        lambda: page.choose_model("defects"),
        lambda: page.open_tab("Compare"),
    ]
    for action in actions:
        demo.expire_file(path.name)
        action()
        page.expect_text("#notice", EXPIRY_MESSAGE)
        expect(page.locator("#figures figure, #comparison figure")).to_have_count(0)
        page.upload_image(path)
        expect(page.locator("#summary")).to_contain_text(path.name)
        expect(page.locator("#map img")).to_have_count(1)
    page.expect_text("#comparison", "Overlap of the masks")


def test_restart_keeps_example_and_requests_upload_again(page, browser_context, demo):
    example_page = type(page)(browser_context.new_page())
    example_page.open(demo.url)
    example_page.choose_model("colors")
    example_page.get_by_alt_text("hibiscus.jpg").click()
    example_page.expect_text("#summary", "hibiscus.jpg")
    page.show_result("colors", path := save_image(create_color_image(), "mine.png"))
    demo.stop()
    try:
        page.click_button("Download JSON")
        page.expect_text("#notice", "The server cannot be reached")
    finally:
        demo.start_again()

    assert read_download(example_page) == ("hibiscus.jpg", "red")
    example_page.open_tab("Batch")
    example_page.locator("#files input").set_input_files(path)
    example_page.click_button("Localize all")
    example_page.expect_text("#batch", "1 box in 1 image")
    example_page.close()
    page.click_button("Download JSON")
    page.expect_text("#notice", EXPIRY_MESSAGE)
    page.upload_image(path)
    expect(page.locator("#notice")).to_be_hidden()
    page.set_threshold(0.7)
    page.expect_text("#summary", "at threshold 0.7")
    assert read_download(page) == ("mine.png", "red")
