"""The latency of the demo page, in headless Chromium on the same cores as the server.

Usage: python benchmarks/demo.py PHOTO...
"""

import shutil
import sys
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median
from typing import Any

from command import print_header, print_row, start_demo
from playwright.sync_api import Page, sync_playwright

_CHROMIUM_NAMES = ("chromium", "chromium-browser", "google-chrome")
_LOOPBACK_ONLY_ARGUMENTS = ["--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
_SLIDER_VALUES = ("0.1", "0.9", "0.2", "0.8", "0.4")
# `window.latency` resolves to the milliseconds from the next event until the thresholded image has been replaced.
_START_TIMER_SCRIPT = """(eventName) => {
    const getImage = () => document.querySelector("#mask img"), previousSource = getImage().src;
    window.latency = new Promise((resolve) => document.addEventListener(eventName, () => {
        const startTime = performance.now();
        const isUpdated = () => getImage()?.complete && getImage().src !== previousSource;
        const pollImage = () => isUpdated() ? resolve(performance.now() - startTime) : setTimeout(pollImage, 2);
        pollImage();
    }, {once: true, capture: true}));
}"""


def measure_latency(page: Page, event_name: str, set_input: Callable[[Any], None], value: object) -> float:
    page.wait_for_timeout(500)
    page.evaluate(_START_TIMER_SCRIPT, event_name)
    set_input(value)
    return page.evaluate("window.latency") / 1000


def measure_demo(photo_paths: list[Path]) -> None:
    executable_path = next(filter(None, map(shutil.which, _CHROMIUM_NAMES)), None)
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=executable_path, args=_LOOPBACK_ONLY_ARGUMENTS).new_page()
        start_time = time.perf_counter()
        with start_demo() as url:
            page.goto(url)
            page.wait_for_function("document.querySelector('#mask img')?.naturalWidth")
            print(f"The first result is on screen {time.perf_counter() - start_time:.1f} s after the command.\n")
            upload, slider = page.locator("#upload input[type=file]"), page.locator("#threshold input[type=range]")
            print_header("Photo", "Upload to result, s", "Slider, median s", "Slider, slowest s")
            for path in photo_paths:
                upload_seconds = measure_latency(page, "change", upload.set_input_files, path)
                latencies = [measure_latency(page, "input", slider.fill, value) for value in _SLIDER_VALUES]
                print_row(path.name, *(f"{value:.2f}" for value in (upload_seconds, median(latencies), max(latencies))))


if __name__ == "__main__":
    measure_demo(list(map(Path, sys.argv[1:]))) if sys.argv[1:] else sys.exit(__doc__)
