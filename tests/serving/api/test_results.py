"""The server's results, compared with those of `wsoldeploy localize`."""

import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import tifffile
from PIL import ExifTags, Image

from tests.inference.test_multi_label_predictor import GRAPH as MULTI_LABEL_GRAPH
from tests.serving.api.servers import RED_PNG, encode_image, start_server
from tests.support.files import EXAMPLES, read_results
from tests.support.histology import create_tissue_image, write_slide
from tests.support.images import RED_BOX, create_color_image
from tests.support.models import write_color_model, write_stain_model
from tests.vision.decoding.test_dicom import create_dataset, write_dicom
from wsoldeploy.inference.manifest import AnomalyEntry, MultiLabelEntry

pytestmark = pytest.mark.slow

# One detection, whose far corner and score are the image's mean color.
DETECTOR_GRAPH = """
<ir_version: 10, opset_import: ["" : 20]>
mean (uint8[1, 32, 32, 3] images, float threshold, int64 class_index)
    => (float[1, 3] scores, float[1, 1, 6] detections, bool[1, 3] kept)
    <float threshold = {0.5}, int64 class_index = {-1}, float white = {255}, int64[2] spatial_axes = {1, 2},
     int64[4] padding = {0, 2, 0, 1}, int64[1] detection_axis = {1}>
{
    floats = Cast<to = 1>(images)
    scaled = Div(floats, white)
    scores = ReduceMean<keepdims = 0>(scaled, spatial_axes)
    row = Pad(scores, padding)
    detections = Unsqueeze(row, detection_axis)
    kept = GreaterOrEqual(scores, threshold)
}
"""
MODEL_WRITERS = {
    "map": write_color_model,
    "tiled": write_stain_model,
    "anomaly": lambda path: write_color_model(
        path, anomaly=AnomalyEntry(background_class="green", target="mask", window_size=128)
    ),
    "multi-label": lambda path: write_color_model(
        path, MULTI_LABEL_GRAPH, multi_label=MultiLabelEntry(class_thresholds=[0.5, 0.5, 0.9])
    ),
    "detector": lambda path: write_color_model(path, DETECTOR_GRAPH, kind="detector"),
}
DIM_GREEN_BOX = (0, 48, 32, 64)
TWO_COLOR_PNG = encode_image(create_color_image(("red", RED_BOX), ((0, 100, 0), DIM_GREEN_BOX)))


@pytest.fixture(scope="module")
def image_directory(tmp_path_factory):
    directory, exif = tmp_path_factory.mktemp("images"), Image.Exif()
    tissue = create_tissue_image((60, 40, 180, 140))
    gray = np.asarray(tissue.convert("L"), np.uint16) * 16
    exif[ExifTags.Base.Orientation] = 6
    Image.open(EXAMPLES / "cat.jpg").save(directory / "rotated.jpg", exif=exif)
    for suffix in ("png", "webp", "avif", "tif"):
        create_color_image().save(directory / f"red.{suffix}")
    Image.fromarray(gray).save(directory / "deep.png")
    tifffile.imwrite(directory / "deep.ome.tif", gray, metadata={"PhysicalSizeX": 0.5})
    write_dicom(create_dataset(gray), directory / "scan.dcm")
    write_slide(directory / "pyramid.tif", tissue.resize((600, 400)), mpp=0.5)
    description = "Aperio Image Library\n300x200|MPP = 2"  # only OpenSlide reads this pixel size
    options = {"tile": (64, 64), "description": description, "metadata": None}
    tifffile.imwrite(directory / "one-level.svs", np.asarray(tissue), **options)
    return directory


@pytest.mark.parametrize("kind", MODEL_WRITERS)
def test_localize_returns_cli_results_for_each_format(kind, image_directory, run_cli):
    model = MODEL_WRITERS[kind](Path("model.onnx"))
    run_cli("localize", image_directory, "--model", model, "--device", "cpu", "--out", "out", expected_status=0)
    expected = read_results("out")
    paths = [path for path in sorted(image_directory.iterdir()) if kind == "tiled" or path.suffix != ".svs"]
    assert any(record["boxes"] for record in expected)

    with start_server(model) as client, ThreadPoolExecutor(4) as executor:

        def post_file(path):
            return client.post("/localize", files={"file": (path.name, path.read_bytes())}).json()

        assert list(executor.map(post_file, paths)) == expected
        for path, record in zip(paths, expected, strict=True):  # one at a time, which uses all cores
            assert client.post("/localize", content=path.read_bytes()).json() == {**record, "path": "upload"}


@pytest.mark.parametrize(
    "content_type", [None, "application/x-www-form-urlencoded", "application/json", "image/jpeg", "text/plain"]
)
def test_localize_reads_raw_body_of_any_content_type(client, content_type):
    response = client.post("/localize", content=RED_PNG, headers={"Content-Type": content_type} if content_type else {})
    assert response.text.endswith("}\n")
    assert json.loads(response.text)["boxes"][0]["xyxy"] == list(RED_BOX)


@pytest.mark.parametrize("is_multipart", [False, True])
def test_localize_reads_body_that_is_spooled_to_disk(client, is_multipart):
    content = encode_image(create_color_image(("red", (0, 0, 400, 400)), size=(800, 800)), "BMP")
    request = {"files": {"file": content}} if is_multipart else {"content": iter([content[:100], content[100:]])}
    assert client.post("/localize", **request).json()["boxes"][0]["xyxy"] == [0, 0, 400, 400]


@pytest.mark.parametrize("location", ["params", "data"])
@pytest.mark.parametrize(
    ("parameters", "expected_boxes"),
    [
        ({"class": "Green"}, []),
        ({"class": "green", "threshold": 0.2}, [("green", list(DIM_GREEN_BOX))]),
        ({"threshold": 0}, [("red", [0, 0, 128, 64])]),
        ({}, [("red", list(RED_BOX))]),
    ],
)
def test_localize_applies_parameters_to_one_request(client, location, parameters, expected_boxes):
    record = client.post("/localize", files={"file": TWO_COLOR_PNG}, **{location: parameters}).json()
    assert [(box["label"], box["xyxy"]) for box in record["boxes"]] == expected_boxes


@pytest.mark.parametrize("name", ["../../up.png", "/no/such/file.svs", "猫 <b>.vms"])
def test_localize_only_echoes_file_name(stain_client, name):
    record = stain_client.post("/localize", files={"file": (name, RED_PNG)}).json()
    assert (record["path"], record["width"]) == (name, 128)


def test_localize_deletes_copy_of_slide(stain_client, image_directory, tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    assert stain_client.post("/localize", content=(image_directory / "pyramid.tif").read_bytes()).json()["boxes"]
    assert list(tmp_path.iterdir()) == []
