"""Models over protobuf's size limit, which is lowered below the size of a tiny model."""

import shutil
from pathlib import Path
from unittest.mock import create_autospec

import huggingface_hub
import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import wsoldeploy
from tests.support.images import RED_BOX, create_color_image
from tests.support.models import COLOR_GRAPH
from wsoldeploy import InputError, Localizer, ModelError
from wsoldeploy.inference.graph import external_data
from wsoldeploy.inference.graph.quantization import calibrate_model, create_quantized_copy, quantize_model
from wsoldeploy.inference.graph.serialization import serialize_model
from wsoldeploy.inference.manifest import ExportCheck
from wsoldeploy.inference.model_file import get_cuda_model_path, get_float32_model_path, load_model_file
from wsoldeploy.inference.runtime import create_session
from wsoldeploy.serving.space import create_space
from wsoldeploy.utils.files import compute_sha256

PIXELS = np.array(create_color_image().resize((32, 32)))
INT8_CHECK = ExportCheck(float_box_error=0, float_mean_iou=100, int8_mean_iou=100, int8_permitted=True)
IDENTITY_LAYERS = """
    normalized = Div(floats, white)
    expanded = MatMul(normalized, expansion)
    hidden = MatMul(expanded, identity)
    scaled = MatMul(hidden, projection)
"""


@pytest.fixture(autouse=True)
def lower_size_limit(monkeypatch):
    monkeypatch.setenv("WSOLDEPLOY_CACHE", "cache")
    monkeypatch.setattr(external_data, "_MAX_EMBEDDED_BYTES", 10_000)


@pytest.fixture
def graph():
    """The color model with three linear layers that cancel. Their sizes are not multiples of the page size."""
    model = onnx.parser.parse_model(COLOR_GRAPH.replace("scaled = Div(floats, white)", IDENTITY_LAYERS))
    weights = {"expansion": np.eye(3, 130), "identity": np.eye(130), "projection": np.eye(130, 3)}
    model.graph.initializer.extend(numpy_helper.from_array(np.float32(array), name) for name, array in weights.items())
    calibrate_model(model, [PIXELS])
    return model


@pytest.fixture
def manifest(color_model):
    return load_model_file(color_model).manifest.model_copy(update={"export_check": INT8_CHECK})


@pytest.fixture
def model_path(graph, manifest):
    model, path = serialize_model(graph, manifest), Path("run/model.onnx")
    model.write_data_file(path.parent)
    path.write_bytes(model.content)
    return path


@pytest.fixture
def data_path(model_path):
    return model_path.with_name("model.onnx.data")


def assert_finds_red_box(model, precision="float"):
    assert Localizer(model, device="cpu", precision=precision)(create_color_image()).boxes[0].xyxy == RED_BOX


def overwrite_with_zeros(path):
    path.write_bytes(bytes(path.stat().st_size))


def test_serialize_model_writes_standard_external_data(graph, model_path, data_path):
    manifest = load_model_file(model_path).manifest
    assert (manifest.format_version, manifest.external_data.sha256) == (2, compute_sha256(data_path))
    assert model_path.stat().st_size < 10_000
    for actual, expected in zip(onnx.load(model_path).graph.initializer, graph.graph.initializer, strict=True):
        np.testing.assert_array_equal(numpy_helper.to_array(actual), numpy_helper.to_array(expected))


def test_serialize_model_embeds_weights_below_limit(graph, manifest, monkeypatch):
    monkeypatch.setattr(external_data, "_MAX_EMBEDDED_BYTES", graph.ByteSize())
    model = serialize_model(graph, manifest)
    assert model.content == graph.SerializeToString()
    assert model.manifest.format_version == 1
    assert b"external_data" not in model.content


def test_create_quantized_copy_equals_rewrite_in_place(graph):
    original_content = graph.SerializeToString()
    copy = create_quantized_copy(graph, 7)
    assert graph.SerializeToString() == original_content
    quantize_model(graph, 7)
    assert copy.SerializeToString() == graph.SerializeToString()


def test_calibrate_model_leaves_no_outputs_and_no_temporary_files(graph):
    assert [output.name for output in graph.graph.output] == ["scores", "map_classes", "maps", "masks"]
    assert list(Path("cache").iterdir()) == []


@pytest.mark.parametrize("precision", ["float", "int8"])
def test_localizer_runs_renamed_model_with_external_data(model_path, precision):
    assert_finds_red_box(model_path.rename("run/tumor.onnx"), precision)


@pytest.mark.parametrize(
    ("damage_file", "message"), [(Path.unlink, "which is missing"), (overwrite_with_zeros, "SHA-256 checksum")]
)
def test_localizer_rejects_damaged_data_file_despite_cached_graph(model_path, data_path, damage_file, message):
    assert_finds_red_box(model_path, "int8")
    damage_file(data_path)
    with pytest.raises(ModelError, match=rf"model\.onnx\.data.*{message}"):
        Localizer(model_path, precision="int8")


def test_load_model_file_rejects_data_path_in_manifest(model_path):
    model_path.write_bytes(model_path.read_bytes().replace(b'"model.onnx.data"', b'"../other/a.data"'))
    with pytest.raises(ModelError, match=r"invalid manifest \(external_data\.filename"):
        load_model_file(model_path)


@pytest.mark.parametrize("damage_file", [Path.unlink, overwrite_with_zeros])
def test_damaged_data_of_cached_graph_is_regenerated(model_path, damage_file):
    model_file = load_model_file(model_path)
    damage_file(Path(f"{get_cuda_model_path(model_file, 'half')}.data"))
    (scores,) = create_session(get_cuda_model_path(model_file, "half")).run(["scores"], {"images": PIXELS[None]})
    np.testing.assert_allclose(scores[0], PIXELS.max(axis=(0, 1)) / 255, atol=1e-3)


def test_derived_graph_below_limit_is_one_file(model_path, monkeypatch):
    monkeypatch.setattr(external_data, "_MAX_EMBEDDED_BYTES", 50_000)
    assert_finds_red_box(model_path, "int8")
    assert list(Path("cache").rglob("*.data")) == []


def test_localizer_follows_link_to_data_in_other_directory(model_path, data_path):
    data_path.symlink_to(data_path.rename("weights").absolute())
    assert_finds_red_box(model_path)


def test_load_model_file_downloads_data_file_and_uses_it_in_hub_cache(model_path, monkeypatch):
    def download_file(repository, filename, revision):
        link_path = Path("snapshots", revision, filename)
        link_path.parent.mkdir(parents=True, exist_ok=True)
        link_path.symlink_to(model_path.with_name(filename).rename(f"run/blob-{len(filename)}").absolute())
        return link_path

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download_file)
    monkeypatch.setattr(huggingface_hub, "get_hf_file_metadata", lambda url: None)
    model_file = load_model_file("hf:owner/repo@v2")
    assert get_float32_model_path(model_file) == model_file.path
    assert_finds_red_box(model_file)


def test_export_names_data_file_after_output_and_keeps_different_file(model_path, monkeypatch):
    monkeypatch.setattr("wsoldeploy.workflows.export.list_built_in_models", lambda: [str(model_path)])
    Path("tumor.onnx.data").write_text("other weights")
    with pytest.raises(InputError, match=r"tumor\.onnx\.data already exists with different content"):
        wsoldeploy.export(model_path, "tumor.onnx")
    assert not Path("tumor.onnx").exists()
    assert wsoldeploy.export(model_path, "tumor.onnx", force=True) == wsoldeploy.export(model_path, "tumor.onnx")
    assert_finds_red_box("tumor.onnx")


def test_publish_command_uploads_data_file(run_cli, model_path, monkeypatch):
    api = create_autospec(huggingface_hub.HfApi, instance=True)
    monkeypatch.setattr(huggingface_hub, "HfApi", lambda: api)
    run_cli("publish", model_path, "owner/repo", expected_status=0)
    names = {operation.path_in_repo for call in api.create_commit.call_args_list for operation in call.args[1]}
    assert names == {"README.md", "model.onnx", "model.onnx.data"}


def test_create_space_copies_data_file_of_each_model(model_path, monkeypatch):
    monkeypatch.setattr("wsoldeploy.serving.space._list_files", lambda directory, prefix: {})
    shutil.copytree("run", "other")
    for _ in range(2):  # a repeated call accepts its own files
        create_space(Path("space"), [str(model_path), "other/model.onnx"], [], lite=True)
    for name in ("models/1/model.onnx", "models/2/model.onnx"):
        assert name in Path("space/app.py").read_text()
        assert_finds_red_box(Path("space", name))
    assert "*.data filter=lfs" in Path("space/.gitattributes").read_text()
