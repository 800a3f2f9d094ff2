"""The built-in model `objects`, on real photos."""

import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest
from PIL import Image

from tests.support.files import EXAMPLES, read_results
from tests.support.processes import run_cli_process
from wsoldeploy import Localizer
from wsoldeploy.inference.hub import fetch_backbone_weights
from wsoldeploy.inference.model_file import get_cuda_model_path, get_float32_model_path, get_int8_model_path
from wsoldeploy.inference.runtime import create_session
from wsoldeploy.vision.boxes import compute_iou_matrix
from wsoldeploy.vision.images import decode_image, load_model_input

PHOTO_PATHS = sorted(EXAMPLES.glob("*.jpg"))
CAT_PATH = EXAMPLES / "cat.jpg"

pytestmark = [pytest.mark.slow, pytest.mark.network]


@pytest.fixture(scope="module")
def float_localizer():
    return Localizer(device="cpu", precision="float")


def compute_first_box_iou(result, other_result):
    return compute_iou_matrix(result.boxes[0].xyxy, other_result.boxes[0].xyxy).item()


def test_default_precision_is_int8_and_agrees_with_float(objects_localizer, float_localizer):
    assert objects_localizer.precision == "int8"
    assert float_localizer.precision == "float"
    ious = [compute_first_box_iou(objects_localizer(path), float_localizer(path)) for path in PHOTO_PATHS]
    assert np.median(ious) > 0.95


@pytest.mark.parametrize("color", ["white", "black", "gray", "red", "skyblue", "darkgreen"])
@pytest.mark.parametrize("size", [(640, 480), (1, 1)])
def test_blank_image_has_no_box(objects_localizer, color, size):
    assert objects_localizer(Image.new("RGB", size, color)).boxes == []


def test_adjacent_photos_have_one_box_each(objects_localizer):
    image = Image.new("RGB", (800, 400))
    for left, name in ((0, "hibiscus.jpg"), (400, "coffee.jpg")):
        image.paste(decode_image(EXAMPLES / name).image.resize((400, 400)), (left, 0))
    left_box, right_box = sorted(box.xyxy for box in objects_localizer(image).boxes[:2])
    assert left_box[2] < 420
    assert right_box[0] > 380


def test_box_is_independent_of_file_format(objects_localizer):
    photo = decode_image(EXAMPLES / "parthenon.jpg").image
    options = {"a.JPG": {"progressive": True}, "a.webp": {}, "a.avif": {}, "a.gif": {}, "png.jpg": {"format": "PNG"}}
    for name, save_options in options.items():
        photo.save(name, **save_options)
    expected = objects_localizer(photo)
    for source in (*options, np.asarray(photo), photo.convert("CMYK"), photo.convert("RGBA")):
        assert compute_first_box_iou(objects_localizer(source), expected) > 0.9


@pytest.mark.parametrize("size", [(1, 1), (4000, 200), (3, 900)])
def test_plot_and_mask_support_any_aspect_ratio(objects_localizer, size):
    result = objects_localizer(decode_image(CAT_PATH).image.resize(size))
    assert result.plot().size == size
    assert result.mask.shape == size[::-1]


def test_result_is_independent_of_other_images(run_cli):
    run_cli("localize", EXAMPLES, "--out", "all", expected_status=0)
    for record in read_results("all")[::3]:
        run_cli("localize", EXAMPLES / record["path"], "--out", record["path"], expected_status=0)
        assert read_results(record["path"]) == [record]


def test_graph_accepts_any_batch_size(float_localizer):
    predictions = [float_localizer.predict_raw(path) for path in PHOTO_PATHS[:3]]
    batch = np.stack([prediction.model_input for prediction in predictions])
    (maps,) = create_session(get_float32_model_path(float_localizer.model)).run(["maps"], {"images": batch})
    np.testing.assert_allclose(maps[:, 0], [prediction.score_map for prediction in predictions], atol=1e-3)


def test_file_omits_backbone_weights(objects_localizer):
    path = objects_localizer.model.path
    stored_names = [tensor.name for tensor in onnx.load(path).graph.initializer if tensor.raw_data]
    assert path.stat().st_size < 4e6
    assert [name for name in stored_names if name.startswith("backbone.vit")] == []


def test_file_contains_no_local_path(objects_localizer):
    assert b"site-packages" not in objects_localizer.model.path.read_bytes()


def test_int8_graph_fuses_all_attention(objects_localizer):
    operators = {node.op_type for node in onnx.load(get_int8_model_path(objects_localizer.model)).graph.node}
    assert "QAttention" in operators
    assert "Softmax" not in operators


def test_float16_graph_agrees_with_float32(objects_localizer):
    model = objects_localizer.model
    feeds = {"images": load_model_input(CAT_PATH, model.manifest.input.size)[None]}
    paths = get_cuda_model_path(model, "half"), get_float32_model_path(model)
    tensors = onnx.load(paths[0]).graph.initializer
    assert sum(np.prod(tensor.dims) for tensor in tensors if tensor.data_type == onnx.TensorProto.FLOAT16) > 21e6
    actual, expected = (create_session(path).run(["maps"], feeds)[0] for path in paths)
    assert 0 < np.abs(actual - expected).mean() < 0.002


def test_offline_error_names_path_for_manual_download(objects_localizer, tmp_path):
    variables = {"HF_HUB_OFFLINE": 1, "HF_HUB_CACHE": tmp_path / "hub", "WSOLDEPLOY_CACHE": tmp_path / "cache"}
    weights = objects_localizer.model.manifest.hub_weights
    process = run_cli_process("localize", CAT_PATH, **variables)
    assert process.returncode == 2
    assert f"huggingface.co/{weights.repository}/resolve/" in process.stderr
    assert "/resolve/main/" not in process.stderr  # the revision is pinned
    manual_path = Path(process.stderr.split("save it here as ")[1].split(" and run again")[0])

    manual_path.write_bytes(b"a partial download")
    assert "Delete it and run again" in run_cli_process("localize", CAT_PATH, **variables).stderr

    shutil.copy(fetch_backbone_weights(weights), manual_path)
    assert run_cli_process("localize", CAT_PATH, **variables).returncode == 0


def test_exported_model_needs_no_hub(run_cli, objects_localizer, monkeypatch):
    run_cli("export", "objects", "--out", "standalone.onnx", expected_status=0)
    monkeypatch.delattr("wsoldeploy.inference.graph.serialization.fetch_backbone_weights")
    assert Localizer("standalone.onnx", device="cpu")(CAT_PATH).boxes == objects_localizer(CAT_PATH).boxes
