"""The top-level package: its lazy exports, and the side effects of importing it."""

import pytest

import wsoldeploy
from tests.support.processes import run_python

PUBLIC_NAMES = {
    *("AnnotateResult", "Box", "EpochResult", "ExportResult", "Localizer", "Metrics", "Progress", "Result"),
    *("TrainResult", "ImageError", "InputError", "ModelError", "RuntimeEnvironmentError", "UsageError"),
    *("annotate", "evaluate", "export", "train"),
}


def list_imported_packages(statement):
    process = run_python("-c", f"import sys; {statement}; print(*sys.modules)")
    assert process.returncode == 0, process.stderr
    return {name.partition(".")[0] for name in process.stdout.split()}


def test_dir_lists_public_names():
    assert set(dir(wsoldeploy)) == {*PUBLIC_NAMES, "__version__"}


def test_getattr_rejects_unknown_name():
    with pytest.raises(AttributeError, match="has no attribute 'Localiser'"):
        _ = wsoldeploy.Localiser


def test_import_loads_no_numerical_library():
    packages = list_imported_packages("import wsoldeploy; dir(wsoldeploy); wsoldeploy.UsageError")
    assert packages & {"numpy", "cv2", "PIL", "scipy", "onnx", "onnxruntime", "torch"} == set()


@pytest.mark.slow
def test_public_names_resolve_without_torch():
    packages = list_imported_packages("from wsoldeploy import *")
    assert "numpy" in packages
    assert packages & {"torch", "timm", "gradio", "ray"} == set()


@pytest.mark.slow
def test_localizer_keeps_pillow_pixel_limit(color_model):
    script = (
        "import sys; from PIL import Image; print(Image.MAX_IMAGE_PIXELS); from wsoldeploy import Localizer; "
        "Localizer(sys.argv[1], device='cpu')(Image.new('RGB', (8, 8))); print(Image.MAX_IMAGE_PIXELS)"
    )
    process = run_python("-c", script, color_model)
    assert process.returncode == 0, process.stderr
    limit_before, limit_after = process.stdout.split()
    assert limit_after == limit_before


@pytest.mark.parametrize(("timeout", "expected"), [(1_500_000_000, 2_000_000), (30, 30)])
def test_import_limits_hub_timeout_to_range_of_poll(timeout, expected):
    statement = "import wsoldeploy; from huggingface_hub import constants; print(constants.HF_HUB_ETAG_TIMEOUT)"
    assert int(run_python("-c", statement, HF_HUB_ETAG_TIMEOUT=timeout).stdout) == expected
