from contextlib import ExitStack
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from tests.support.browser import CHROMIUM_PATH, DemoPage, launch_chromium, start_demo_server
from tests.support.models import write_color_model
from wsoldeploy.inference.evidence import Estimate, Evidence
from wsoldeploy.inference.manifest import AnomalyEntry, MultiLabelEntry

# As in a trained model, the first map is that of the requested class. Blue is present only from a score of 0.9.
MULTI_LABEL_GRAPH = """
<ir_version: 10, opset_import: ["" : 20]>
scene (uint8[N, 32, 32, 3] images, float threshold, int64 class_index)
    => (float[N, 3] scores, int64[N, 3] map_classes, float[N, 3, 32, 32] maps, bool[N, 3, 32, 32] masks)
    <float threshold = {0.5}, int64 class_index = {-1}, float white = {255}, int64[2] spatial_axes = {2, 3},
     int64[1] batch_axis = {0}, int64[4, 3] orders = {0, 1, 2, 1, 0, 2, 2, 0, 1, 0, 1, 2},
     float[3] class_thresholds = {0.5, 0.5, 0.9}>
{
    floats = Cast<to = 1>(images)
    scaled = Div(floats, white)
    channels = Transpose<perm = [0, 3, 1, 2]>(scaled)
    scores = ReduceMax<keepdims = 0>(channels, spatial_axes)
    order = Gather(orders, class_index)
    map_classes = Unsqueeze(order, batch_axis)
    maps = Gather<axis = 1>(channels, order)
    is_present = GreaterOrEqual(scores, class_thresholds)
    is_map_present = Gather<axis = 1>(is_present, order)
    gates = Unsqueeze(is_map_present, spatial_axes)
    is_above = GreaterOrEqual(maps, threshold)
    masks = And(is_above, gates)
}
"""
FAILED_EVIDENCE = Evidence(
    verdict="failed", problems=["Its boxes <b>don't</b> move."], accuracy=Estimate(value=40, low=30, high=50, count=9)
)


class Demo:
    """A server without torch. Its model `broken` cannot be loaded, since its file is deleted."""

    def __init__(self, directory, models):
        self.directory, self.upload_directory = directory, directory / "uploads"
        self._models, self._stack = models, ExitStack()

    def start(self, *arguments):
        broken_path = write_color_model(self.directory / "broken.onnx", name="broken")
        options = [f"--model={model}" for model in (*self._models, broken_path)]
        command = Path(__file__).with_name("launcher.py"), self.directory, *options, *arguments
        self.url = self._stack.enter_context(start_demo_server(*command, GRADIO_TEMP_DIR=self.upload_directory))
        broken_path.unlink()

    def stop(self):
        self._stack.close()

    def start_again(self):
        self.start(f"--port={urlsplit(self.url).port}")

    def expire_file(self, name):
        paths = list(self.upload_directory.rglob(name))
        assert paths
        for path in paths:
            path.unlink()


@pytest.fixture(scope="session")
def demo(configure_session, color_model, stain_model, tmp_path_factory):
    directory = tmp_path_factory.mktemp("demo")
    anomaly = AnomalyEntry(background_class="ok", target="mask")
    multi_label = MultiLabelEntry(class_thresholds=(0.5, 0.5, 0.9))
    models = [
        *("objects", color_model, stain_model),
        write_color_model(directory / "slow.onnx", name="slow", evidence=FAILED_EVIDENCE),
        write_color_model(directory / "defects.onnx", name="defects", classes=["rust", "ok", "ink"], anomaly=anomaly),
        write_color_model(directory / "scene.onnx", MULTI_LABEL_GRAPH, name="scene", multi_label=multi_label),
    ]
    demo = Demo(directory, models)
    demo.start()
    yield demo
    demo.stop()
    assert [path for path in demo.upload_directory.rglob("*") if path.is_file()] == []


@pytest.fixture(scope="module")
def browser_context():
    """The pages share its cache of Gradio's scripts. Playwright's event loop must end before other modules run."""
    if not CHROMIUM_PATH:
        pytest.skip("Chromium is not on the PATH")
    with launch_chromium() as browser:
        yield browser.new_context(viewport={"width": 1360, "height": 900})


@pytest.fixture
def page(browser_context, demo):
    page, urls, problems = DemoPage(browser_context.new_page()), [], []
    page.on("request", lambda request: urls.append(request.url))
    page.on("response", lambda response: response.status >= 500 and problems.append(response.url))
    page.on("dialog", lambda dialog: problems.append(dialog.message))
    page.open(demo.url)
    yield page
    text = page.locator("body").inner_text()
    page.close()
    assert [url for url in urls if not url.startswith((demo.url, "data:", "blob:"))] == []
    assert problems == []
    assert str(demo.directory) not in text
    assert "&#" not in text
