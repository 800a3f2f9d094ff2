"""Reading and verifying a model file, and its cached graphs."""

import json
from pathlib import Path

import onnx
import pytest

from tests.support.files import EXAMPLES
from tests.support.images import RED_BOX, create_color_image
from tests.support.models import write_color_model
from wsoldeploy import Localizer, ModelError
from wsoldeploy.inference.manifest import ExportCheck
from wsoldeploy.inference.model_file import get_int8_model_path, load_model_file
from wsoldeploy.utils.files import compute_sha256

INT8_CHECK = ExportCheck(float_box_error=0, float_mean_iou=100, int8_mean_iou=100, int8_permitted=True)


@pytest.fixture
def int8_model(monkeypatch, tmp_path):
    monkeypatch.setenv("WSOLDEPLOY_CACHE", str(tmp_path / "cache"))
    return write_color_model(Path("model.onnx"), export_check=INT8_CHECK)


def corrupt_weights(path):
    """Change the divisor 255 to 1020. The file keeps its size and remains valid ONNX."""
    original, corrupt = (b"\x00\x00\x7f" + exponent for exponent in (b"\x43", b"\x44"))
    content = path.read_bytes()
    assert content.count(original) == 1
    path.write_bytes(content.replace(original, corrupt))


def replace_metadata(path, entries):
    model = onnx.load(path)
    onnx.helper.set_model_props(model, entries)
    onnx.save(model, path)


def read_stored_manifest(path):
    (entry,) = onnx.load(path).metadata_props
    return json.loads(entry.value)


def test_load_model_file_hashes_whole_file(color_model):
    assert load_model_file(color_model).sha256 == compute_sha256(color_model)


@pytest.mark.parametrize("content", [b"", b"some text", (EXAMPLES / "cat.jpg").read_bytes()], ids=len)
def test_load_model_file_rejects_other_file_type(content):
    Path("model.onnx").write_bytes(content)
    with pytest.raises(ModelError, match="not a wsoldeploy model"):
        load_model_file("model.onnx")


def test_load_model_file_rejects_truncated_file(color_model):
    Path("model.onnx").write_bytes(color_model.read_bytes()[:-10])
    with pytest.raises(ModelError, match="corrupt"):
        load_model_file("model.onnx")


@pytest.mark.parametrize(
    ("entries", "message"), [({}, "no 'wsoldeploy' metadata entry"), ({"wsoldeploy": "{"}, "invalid manifest")]
)
def test_load_model_file_requires_valid_manifest(int8_model, entries, message):
    replace_metadata(int8_model, entries)
    with pytest.raises(ModelError, match=message):
        load_model_file(int8_model)


def test_load_model_file_rejects_newer_format():
    with pytest.raises(ModelError, match="format 99, so it needs a newer wsoldeploy"):
        load_model_file(write_color_model("model.onnx", format_version=99))


@pytest.mark.parametrize("precision", ["auto", "float", "int8"])
def test_localizer_rejects_corrupt_weights(int8_model, precision):
    Localizer(int8_model, device="cpu", precision=precision)  # a cached graph must not bypass the check
    corrupt_weights(int8_model)
    with pytest.raises(ModelError, match="does not match the SHA-256 checksum"):
        Localizer(int8_model, device="cpu", precision=precision)


@pytest.mark.parametrize("precision", ["float", "int8"])
def test_localize_command_rejects_corrupt_weights(run_cli, int8_model, precision):
    corrupt_weights(int8_model)
    arguments = ["--model", int8_model, "--precision", precision, "--out", "output"]
    assert "checksum" in run_cli("localize", EXAMPLES, *arguments, expected_status=2).err
    assert not Path("output/results.jsonl").exists()


@pytest.mark.parametrize("precision", ["float", "int8"])
def test_localizer_opens_file_without_checksum(int8_model, precision):
    manifest = read_stored_manifest(int8_model)
    del manifest["graph_sha256"]
    replace_metadata(int8_model, {"wsoldeploy": json.dumps(manifest)})
    assert Localizer(int8_model, device="cpu", precision=precision)(create_color_image()).boxes[0].xyxy == RED_BOX


def test_checksum_allows_additional_metadata(int8_model):
    replace_metadata(int8_model, {"author": "a user", "wsoldeploy": json.dumps(read_stored_manifest(int8_model))})
    assert load_model_file(int8_model).manifest.name == "colors"


def test_corrupt_cached_graph_is_regenerated(int8_model):
    path = get_int8_model_path(load_model_file(int8_model))
    expected_content = path.read_bytes()
    corrupt_weights(path)
    assert Localizer(int8_model, precision="int8")(create_color_image()).score == 1
    assert path.read_bytes() == expected_content


def test_cached_graph_depends_on_model_content(int8_model):
    previous_path = get_int8_model_path(load_model_file(int8_model))
    write_color_model(int8_model, name="retrained", export_check=INT8_CHECK)
    assert get_int8_model_path(load_model_file(int8_model)) != previous_path
