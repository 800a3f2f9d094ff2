"""The example that runs a model with ONNX Runtime alone."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import ExifTags, Image

from tests.support.files import EXAMPLES
from tests.support.markdown import list_code_blocks

(SCRIPT,) = (script for _, script in list_code_blocks("docs/guides/export.md", "python") if "onnxruntime" in script)


def test_onnx_example_has_ten_lines():
    assert len([line for line in SCRIPT.splitlines() if line]) == 10


def test_onnx_example_does_not_import_wsoldeploy():
    assert "import wsoldeploy" not in SCRIPT
    assert "from wsoldeploy" not in SCRIPT


@pytest.mark.slow
@pytest.mark.network
def test_onnx_example_gives_float_mask(run_cli):
    shutil.copytree(EXAMPLES, "photos")
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    Image.open(EXAMPLES / "coffee.jpg").resize((2400, 1600)).save("photos/large.jpg", exif=exif)
    run_cli("export", "objects", "--out", "objects.onnx", expected_status=0)
    options = ("--device", "cpu", "--precision", "float", "--save", "masks")
    run_cli("localize", "photos", *options, "--out", "out", expected_status=0)

    paths = sorted(Path("photos").glob("*.jpg"))
    assert len(paths) == 9
    for path in paths:
        shutil.copy(path, "photo.jpg")
        variables = {}
        exec(SCRIPT, variables)
        expected = np.asarray(Image.open(f"out/masks/{path.name}.png")) > 0
        assert expected.any()
        np.testing.assert_array_equal(np.asarray(variables["mask"]), expected, path.name)
