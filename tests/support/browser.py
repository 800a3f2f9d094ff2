"""A demo server in a subprocess, and headless Chromium. Both use only loopback."""

import shutil
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

from playwright.sync_api import expect, sync_playwright

from tests.support.processes import create_environment

CHROMIUM_PATH = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)

_OFFLINE_ARGUMENTS = ["--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
_TIMEOUT_SECONDS = 60

expect.set_options(timeout=1000 * _TIMEOUT_SECONDS)


@contextmanager
def start_demo_server(*python_arguments, python=sys.executable, **variables):
    """Yield the URL that the server prints. On exit, terminate the server and wait for it."""
    command = [python, *map(str, python_arguments)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=create_environment(**variables)) as process:
        try:
            line = process.stdout.readline()
            assert line.startswith("The demo is at http://127.0.0.1:"), line
            yield line.split()[4]
        finally:
            process.terminate()


@contextmanager
def launch_chromium():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM_PATH, args=_OFFLINE_ARGUMENTS)


def wait_until(condition):
    deadline = time.monotonic() + _TIMEOUT_SECONDS
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


class DemoPage:
    """A Playwright page, with the actions of the demo's user."""

    def __init__(self, page):
        self._page = page

    def __getattr__(self, name):
        return getattr(self._page, name)

    def open(self, url):
        self.goto(url)
        expect(self.locator("#upload img")).to_be_visible()  # the script has run

    def expect_text(self, selector, text):
        expect(self.locator(selector)).to_contain_text(text, use_inner_text=True)

    def choose_model(self, name):
        self.locator("#model input").click()
        self.get_by_role("option", name=name, exact=True).click()

    def upload_image(self, path):
        self.locator("#upload input").set_input_files(path)

    def show_result(self, model_name, path):
        self.choose_model(model_name)
        self.expect_text("#summary", f"model {model_name}")
        self.upload_image(path)
        self.expect_text("#summary", Path(path).name)

    def click_button(self, name):
        self.get_by_role("button", name=name).click()

    def open_tab(self, name):
        self.get_by_role("tab", name=name).click()

    def set_threshold(self, value):
        self.locator("#threshold input[type=range]").fill(str(value))

    def choose_files(self, locator, paths):
        with self.expect_file_chooser() as chooser:
            locator.click()
        chooser.value.set_files(paths)

    def download_file(self, button_name):
        with self.expect_download() as download:
            self.click_button(button_name)
        return Path(download.value.path())
