"""Start-up, error messages and exit statuses that all commands share."""

import re

import pytest
import typer

from tests.support.files import EXAMPLES, ROOT, save_image, write_lines
from tests.support.images import create_color_image
from tests.support.processes import run_cli_process, run_python
from wsoldeploy import __version__
from wsoldeploy.cli.main import app

# Runs the CLI, and then prints the imported modules. Any use of the network exits with 99.
AUDITED_RUN = """
import atexit, os, sys
sys.addaudithook(lambda event, _: event in ("socket.connect", "socket.getaddrinfo") and os._exit(99))
atexit.register(lambda: print(*sys.modules))
from wsoldeploy.cli.main import main
main()
"""
TELEMETRY_SCRIPT = """
import os, sys
def audit_event(event, arguments):
    if event == "import" and arguments[0] == "onnxruntime":
        print(os.environ.get("ORT_DISABLE_TELEMETRY"))
sys.addaudithook(audit_event)
import wsoldeploy
wsoldeploy.Localizer(sys.argv[1], device="cpu")
"""
SLOW_IMPORTS = {"numpy", "scipy", "cv2", "PIL", "onnx", "onnxruntime", "torch", "rich", "gradio"}


def list_imported_modules(*arguments):
    process = run_python("-c", AUDITED_RUN, *arguments)
    assert process.returncode == 0, process.stderr
    return set(process.stdout.splitlines()[-1].split())


@pytest.mark.parametrize("command", [(), ("localize",), ("train",)])
def test_help_imports_no_numerical_library(command):
    modules = list_imported_modules(*command, "--help")
    assert "wsoldeploy.cli.main" in modules
    assert not modules & SLOW_IMPORTS


@pytest.mark.parametrize("command", typer.main.get_group(app).commands)
def test_help_prints_usage(run_cli, command):
    assert run_cli(command, "--help", expected_status=0).out.startswith(f"Usage: wsoldeploy {command} ")


def test_version_is_printed(run_cli):
    assert run_cli("--version", expected_status=0).out == f"wsoldeploy {__version__}\n"


@pytest.mark.slow
def test_localize_with_cached_model_needs_no_torch_or_network(objects_localizer):
    modules = list_imported_modules("localize", EXAMPLES / "cat.jpg", "--device", "cpu")
    assert "onnxruntime" in modules
    assert not modules & {"torch", "huggingface_hub", "onnx"}


@pytest.mark.slow
def test_evaluate_needs_no_torch(shape_dataset, color_model):
    assert "torch" not in list_imported_modules("evaluate", shape_dataset, "--model", color_model)


@pytest.mark.slow
def test_telemetry_is_disabled_before_onnxruntime_import(monkeypatch, color_model):
    monkeypatch.delenv("ORT_DISABLE_TELEMETRY")
    assert run_python("-c", TELEMETRY_SCRIPT, color_model).stdout.split() == ["1"]


def test_missing_extra_is_named(run_cli, shape_dataset, monkeypatch):
    monkeypatch.setattr("wsoldeploy.utils.extras.find_spec", lambda name: None)
    assert 'pip install ".[train]"' in run_cli("train", shape_dataset, "--out", "run", expected_status=2).err


@pytest.mark.slow
@pytest.mark.parametrize(
    ("module", "source", "message"),
    [
        ("onnxruntime", "raise ImportError('no libcudart.so.13')", "Cannot import onnxruntime (no libcudart.so.13)"),
        ("onnxruntime", "raise OSError('invalid ELF header')", "Cannot import onnxruntime (invalid ELF header)"),
        ("onnxruntime", "", "Uninstall both"),
        ("cv2", "raise ImportError('no libGL.so.1')", "Cannot import a dependency (no libGL.so.1)"),
    ],
)
def test_broken_dependency_exits_2_with_diagnosis(color_model, module, source, message):
    write_lines(f"stubs/{module}/__init__.py", source)
    image_path = save_image(create_color_image(), "a.png")
    process = run_cli_process("localize", image_path, "--model", color_model, PYTHONPATH=f"stubs:{ROOT}")
    assert process.returncode == 2
    (line,) = process.stderr.splitlines()
    assert message in line


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["localize", EXAMPLES, "--class", "cat"], "Invalid --class 'cat'"),
        (["localize", EXAMPLES, "--format", "xlsx"], "--format"),
        (["export", "glas", "--out", "model.txt"], "--out must be an .onnx file"),
        (["export", "glas", "--out", "a.onnx", "--rpn-weights", "a.pt"], "--rpn-weights does not apply"),
        (["evaluate", EXAMPLES], "exactly one of --model, --maps and --boxes"),
        (["space", "space", "--public"], "--public requires --push"),
    ],
)
def test_error_names_cli_option(run_cli, arguments, message):
    error = run_cli(*arguments, expected_status=2).err
    assert message in error
    assert not re.search("`[a-z_]+`", error)
