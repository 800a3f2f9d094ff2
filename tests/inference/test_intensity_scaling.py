"""A model that stores the intensity range of its training images."""

import numpy as np
import pytest
from PIL import Image

from tests.support.models import write_color_model, write_stain_model
from wsoldeploy import Localizer, ModelError
from wsoldeploy.inference.manifest import InputEntry
from wsoldeploy.inference.model_file import load_model_file
from wsoldeploy.vision.bit_depth import IntensityRange

DARK_PIXELS = np.linspace(0, 1000, 64 * 64).astype(np.uint16).reshape(64, 64)


def write_deep_model(intensity_range=(0, 4095)):
    entry = InputEntry.model_construct(size=32, intensity_range=IntensityRange(*intensity_range))
    return write_color_model("deep.onnx", input=entry)


def test_localizer_applies_intensity_range_to_each_source_type():
    Image.fromarray(DARK_PIXELS).save("a.png")
    localizer, sources = Localizer(write_deep_model()), ["a.png", DARK_PIXELS, Image.fromarray(DARK_PIXELS)]
    results = [*map(localizer, sources), *localizer.stream(sources)]
    assert [(np.max(result.image), result.remark) for result in results] == [(62, None)] * 6


def test_tiled_localizer_applies_intensity_range():
    tissue = load_model_file(write_stain_model("stain.onnx")).manifest.tissue
    entry = InputEntry(size=32, intensity_range=(0, 4095))
    model_path = write_color_model("deep.onnx", input=entry, tissue=tissue, classes=["normal", "b", "c"])
    assert np.max(Localizer(model_path)(DARK_PIXELS).image) == 62


def test_localizer_does_not_scale_8bit_image():
    assert np.max(Localizer(write_deep_model())(np.full((8, 8), 200, np.uint8)).image) == 200


@pytest.mark.parametrize(
    ("low", "high", "dtype"), [(0, 0.5, np.float32), (0, 60000, np.uint16), (5000, 6000, np.uint16)]
)
def test_localizer_remarks_on_values_outside_intensity_range(low, high, dtype):
    result = Localizer(write_deep_model())(np.repeat(np.array([[low, high]], dtype), 8, axis=0))
    assert (
        result.remark == f"its values from {low} to {high} do not fit the training images' intensity range of 0 to 4095"
    )


def test_manifest_has_format_2_only_with_intensity_range(color_model):
    deep_manifest, plain_manifest = (load_model_file(path).manifest for path in (write_deep_model(), color_model))
    assert (deep_manifest.format_version, plain_manifest.format_version) == (2, 1)
    assert '"intensity_range":[0.0,4095.0]' in deep_manifest.model_dump_json()
    assert "intensity_range" not in plain_manifest.model_dump_json()


def test_load_model_file_rejects_empty_intensity_range():
    with pytest.raises(ModelError, match="intensity_range must be increasing"):
        load_model_file(write_deep_model((5, 5)))
