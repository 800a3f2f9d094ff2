import os
import sys
from typing import NamedTuple

import pytest
from PIL import Image

import wsoldeploy  # before any test imports onnxruntime, so that its telemetry is off
from tests.support.images import write_shape_dataset
from tests.support.models import write_color_model, write_stain_model
from wsoldeploy.cli.main import main

# Two test processes share the cores, and torch's threads would spin while they wait for each other.
os.environ["OMP_NUM_THREADS"] = "1"
# Many containers set this, and uv installs no bytecode. Each subprocess would then compile all that it imports.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
sys.dont_write_bytecode = False


class CliResult(NamedTuple):
    status: int
    out: str
    err: str


def pytest_addoption(parser):
    parser.addoption("--bfloat16", choices=("on", "off"), help="override the CPU's support for bfloat16 in training")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if "objects_localizer" in item.fixturenames:
            item.add_marker(pytest.mark.network)


@pytest.fixture(scope="session", autouse=True)
def configure_session(request, tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("WSOLDEPLOY_CACHE", str(tmp_path_factory.mktemp("cache")))
        if mode := request.config.getoption("--bfloat16"):
            patch.setattr("torch.cpu._is_avx512_bf16_supported", lambda: mode == "on")
        yield


@pytest.fixture(autouse=True)
def isolate_test(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", Image.MAX_IMAGE_PIXELS)  # the CLI changes it


@pytest.fixture(scope="session")
def color_model(tmp_path_factory):
    return write_color_model(tmp_path_factory.mktemp("models") / "colors.onnx")


@pytest.fixture(scope="session")
def stain_model(tmp_path_factory):
    return write_stain_model(tmp_path_factory.mktemp("models") / "stain.onnx")


@pytest.fixture(scope="session")
def objects_localizer(configure_session):
    return wsoldeploy.Localizer(device="cpu")


@pytest.fixture(scope="session")
def shape_dataset(tmp_path_factory):
    return write_shape_dataset(tmp_path_factory.mktemp("data") / "shapes", 10)


@pytest.fixture(scope="session")
def get_tiny_backbone(tmp_path_factory):
    """Return a function from a method's name to the timm name of a tiny backbone for it."""
    from tests.support.networks import write_tiny_backbones  # most tests need no torch

    return write_tiny_backbones(tmp_path_factory.mktemp("backbones"))


@pytest.fixture(scope="module")
def reduce_extractor_setup():
    """Export each frozen backbone once per process, and calibrate it on fewer images."""
    from tests.support.networks import export_backbone_once
    from wsoldeploy.nn import features

    calibrate_model = features.calibrate_model
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(features, "export_module", export_backbone_once)
        patch.setattr(features, "calibrate_model", lambda model, images: calibrate_model(model, list(images)[::4]))
        yield


@pytest.fixture
def run_cli(monkeypatch, capfd):
    """Return a function that runs the CLI in this process. With `expected_status`, it asserts the exit status."""

    def run_command(*arguments, expected_status=None):
        monkeypatch.setattr(sys, "argv", ["wsoldeploy", *map(str, arguments)])
        with pytest.raises(SystemExit) as exit_info:
            main()
        result = CliResult(exit_info.value.code, *capfd.readouterr())
        assert expected_status in (None, result.status), result.out + result.err
        return result

    return run_command
