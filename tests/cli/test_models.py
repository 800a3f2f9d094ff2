"""`info`, and `export` of a built-in model."""

import json
from pathlib import Path

import pytest

from wsoldeploy.inference.model_file import load_model_file


def test_info_lists_built_in_models(run_cli):
    names = [line.split(":")[0] for line in run_cli("info", expected_status=0).out.splitlines()]
    assert names == ["glas", "imagenet", "objects (default)", "objects-fast", "objects-large"]


@pytest.mark.parametrize("text", ["red, green, blue", "Threshold  0.5", "32 x 32"])
def test_info_describes_model_file(run_cli, color_model, text):
    assert text in run_cli("info", color_model, expected_status=0).out


def test_info_json_prints_manifest(run_cli, color_model):
    assert json.loads(run_cli("info", color_model, "--json", expected_status=0).out)["threshold"]["value"] == 0.5


@pytest.mark.slow
@pytest.mark.network
def test_export_overwrites_different_model_only_with_force(run_cli):
    path = Path("model.onnx")
    run_cli("export", "glas", "--out", path, expected_status=0)
    content = path.read_bytes()
    run_cli("export", "glas", "--out", path, expected_status=0)
    assert "set --force to overwrite it" in run_cli("export", "objects-fast", "--out", path, expected_status=2).err
    assert path.read_bytes() == content
    run_cli("export", "objects-fast", "--out", path, "--force", expected_status=0)
    assert load_model_file(path).manifest.name == "objects-fast"
