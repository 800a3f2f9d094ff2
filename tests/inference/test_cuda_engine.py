"""The GPU pipeline, on the CPU provider."""

import threading
import time

import numpy as np
import pytest

from tests.support.files import EXAMPLES, read_results
from tests.support.histology import create_tissue_image
from tests.support.images import RED_BOX, create_color_image
from wsoldeploy import Localizer, ModelError
from wsoldeploy.inference.cuda import driver
from wsoldeploy.inference.cuda.engine import BATCH_SIZE, _BatchRunner
from wsoldeploy.inference.engine import create_feeds
from wsoldeploy.inference.predictors.whole_image import MapPredictor

pytestmark = [pytest.mark.usefixtures("gpu_sessions"), pytest.mark.timeout(120)]

IMAGES = [create_color_image(("red", (x, 8, x + 24, 32)), ("blue", (100 - x, 40, 124 - x, 60))) for x in range(100)]


@pytest.fixture
def batch_sizes(monkeypatch):
    """Make the device slower than the workers, and return the list of the number of inputs in each batch."""
    sizes, run_inputs = [], _BatchRunner.run_inputs

    def run_with_delay(runner, class_index, inputs):
        sizes.append(len(inputs))
        time.sleep(0.1)
        return run_inputs(runner, class_index, inputs)

    monkeypatch.setattr(_BatchRunner, "run_inputs", run_with_delay)
    return sizes


def test_stream_fills_batches_and_equals_cpu(color_model, batch_sizes):
    actual, expected = (Localizer(color_model, device=device).stream(IMAGES) for device in ("cuda", "cpu"))
    assert [result.boxes for result in actual] == [result.boxes for result in expected]
    assert max(batch_sizes) == BATCH_SIZE


def test_concurrent_calls_keep_their_classes(color_model, batch_sizes):
    localizer, cpu_localizer = Localizer(color_model), Localizer(color_model, device="cpu")
    calls = [(image, (None, "blue")[index % 2]) for index, image in enumerate(IMAGES)]
    results = localizer.engine.map_in_order(lambda call: localizer(*call), calls)
    assert [result.boxes for result in results] == [cpu_localizer(*call).boxes for call in calls]
    assert len(batch_sizes) < 40


def test_localize_command_fills_batches_and_equals_cpu(run_cli, color_model, batch_sizes, tmp_path):
    (tmp_path / "images").mkdir()
    for index, image in enumerate(IMAGES):
        image.save(f"images/{index}.png")
    (tmp_path / "images/corrupt.png").write_bytes(b"not an image")
    for device in ("cuda", "cpu"):
        run_cli("localize", "images", "--model", color_model, "--device", device, "--out", device, expected_status=1)
    assert read_results("cuda") == read_results("cpu")
    assert max(batch_sizes) == BATCH_SIZE


@pytest.mark.parametrize("size", [100, 1500], ids=["few windows", "many windows"])
def test_tiled_model_equals_cpu(stain_model, size):
    image = create_tissue_image((10, 10, size // 2, size // 3), size=(size, size))
    (actual,), (expected,) = (Localizer(stain_model, device=device).stream([image]) for device in ("cuda", "cpu"))
    np.testing.assert_allclose(actual.model_map, expected.model_map, atol=1e-5)


def test_postprocessing_runs_outside_of_device_threads(color_model, monkeypatch):
    localizer, thread_names, postprocess = Localizer(color_model), set(), MapPredictor.postprocess

    def record_thread(*arguments):
        thread_names.add(threading.current_thread().name.rpartition("_")[0])
        return postprocess(*arguments)

    monkeypatch.setattr(MapPredictor, "postprocess", record_thread)
    list(localizer.stream(IMAGES))
    assert thread_names == {"wsoldeploy-worker"}


def test_graph_outputs_only_first_map_and_presence(color_model):
    localizer = Localizer(color_model)
    size = localizer.spec.input_size
    feeds = create_feeds(np.zeros((2, size, size, 3), np.uint8), None)
    maps, masks = localizer.engine.session.run(["maps", "masks"], feeds)
    assert maps.shape == (2, 1, size, size)
    assert masks.shape[2:] == (1, 1)


def test_engine_recovers_from_failed_batch(color_model, monkeypatch):
    localizer = Localizer(color_model)
    with monkeypatch.context() as patch:
        patch.setattr(localizer.engine.session, "run_with_iobinding", lambda *_: 1 / 0)
        with pytest.raises(ModelError, match="inference failed"):
            list(localizer.stream(IMAGES))
    assert localizer(create_color_image()).boxes[0].xyxy == RED_BOX


def test_pinned_array_is_registered_until_it_is_freed(monkeypatch):
    calls = []

    class FakeDriver:
        def __getattr__(self, name):
            return lambda *arguments: calls.append((name, arguments)) or 0

    monkeypatch.setattr(driver, "_load_driver", FakeDriver)
    array = driver.create_pinned_array((4, 8), np.dtype(np.float32))
    address, size, _ = dict(calls)["cuMemHostRegister_v2"]
    assert (address.value, size.value) == (array.ctypes.data, 128)
    assert "cuMemHostUnregister" not in dict(calls)
    del array
    assert dict(calls)["cuMemHostUnregister"] == (address,)


@pytest.mark.slow
@pytest.mark.network
def test_objects_model_in_half_precision_agrees_with_float():
    localizer, paths = Localizer(), sorted(EXAMPLES.glob("*.jpg"))[:4]
    assert localizer.precision == "half"
    expected = Localizer(device="cpu", precision="float").stream(paths)
    errors = [np.abs(a.model_map - b.model_map).mean() for a, b in zip(localizer.stream(paths), expected, strict=True)]
    assert np.median(errors) < 0.002
