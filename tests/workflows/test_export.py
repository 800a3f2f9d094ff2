"""The arguments and the overwrite rule of `export`. The export of a checkpoint is in `test_train.py`."""

from pathlib import Path

import pytest

import wsoldeploy
from tests.support.files import EXAMPLES, ROOT, write_lines
from tests.support.training import get_parameter_defaults, record_call
from wsoldeploy.cli.models import run_export
from wsoldeploy.inference.model_file import load_model_file

RECIPE_PATH = ROOT / "export/objects.toml"


@pytest.fixture
def built_in_name(monkeypatch, color_model):
    """The name of a small stand-in for a built-in model."""
    monkeypatch.setattr("wsoldeploy.workflows.export.list_built_in_models", lambda: [str(color_model)])
    return str(color_model)


def test_export_defaults_equal_cli_defaults():
    assert get_parameter_defaults(wsoldeploy.export) == get_parameter_defaults(run_export)


def test_export_returns_typed_result_and_prints_nothing(built_in_name):
    call = record_call(wsoldeploy.export, built_in_name, "models/out.onnx")
    assert call.result == wsoldeploy.ExportResult(Path("models/out.onnx"), load_model_file("models/out.onnx").manifest)
    assert call.stdout == ""


@pytest.mark.slow
@pytest.mark.network
def test_export_of_classifier_logs_and_sends_progress_events(get_tiny_backbone):
    write_lines("classes.txt", *range(1000))
    options = {"calibrate": EXAMPLES, "pseudo": "lost", "classes": "classes.txt"}
    call = record_call(wsoldeploy.export, get_tiny_backbone("cam"), "out.onnx", **options)
    assert call.stdout == ""
    assert call.log_messages[-1] == "Selecting the threshold, exporting and checking the model"
    assert wsoldeploy.Progress("Reading images", 8, 8, finished=True) in call.progress_events


def test_export_accepts_existing_identical_file(built_in_name):
    expected = wsoldeploy.export(built_in_name, "out.onnx")
    assert wsoldeploy.export(built_in_name, "out.onnx") == expected


def test_export_command_keeps_different_file(run_cli, built_in_name):
    path = write_lines("out.onnx", "another model")
    assert "set --force to overwrite it" in run_cli("export", built_in_name, "--out", path, expected_status=2).err
    assert path.read_text() == "another model\n"


def test_export_command_overwrites_with_force(run_cli, built_in_name):
    path = write_lines("out.onnx", "another model")
    run_cli("export", built_in_name, "--out", path, "--force", expected_status=0)
    assert load_model_file(path).manifest.name == "colors"


def test_export_of_recipe_keeps_existing_file_before_building():
    path = write_lines("out.onnx", "another model")
    with pytest.raises(wsoldeploy.InputError, match=r"out\.onnx already exists") as error_info:
        wsoldeploy.export(RECIPE_PATH, path, calibrate="missing")
    assert error_info.value.parameter == "force"
    assert path.read_text() == "another model\n"


@pytest.mark.parametrize(
    ("source", "arguments", "parameter"),
    [
        ("objects", {"output_path": "out.pt"}, "output_path"),
        ("objects", {"calibrate": EXAMPLES}, "calibrate"),
        (RECIPE_PATH, {"pseudo": "lost"}, "pseudo"),
        ("resnet18", {"pseudo": "lost"}, "pseudo"),
        pytest.param("resnet18", {}, "calibrate", marks=pytest.mark.slow),
        pytest.param("resnet1800", {"calibrate": EXAMPLES}, "source", marks=pytest.mark.slow),
        pytest.param("resnet18", {"calibrate": EXAMPLES, "pseudo": "magic"}, "pseudo", marks=pytest.mark.slow),
    ],
)
def test_export_error_names_python_parameter(source, arguments, parameter):
    with pytest.raises(wsoldeploy.InputError) as error_info:
        wsoldeploy.export(source, **{"output_path": "out.onnx"} | arguments)
    assert error_info.value.parameter == parameter
    assert list(Path().iterdir()) == []
