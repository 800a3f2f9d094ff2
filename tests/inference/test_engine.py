"""Failures of ONNX Runtime and of a model's graph."""

import builtins

import pytest

from tests.support.images import RED_BOX, create_color_image
from tests.support.models import COLOR_GRAPH, write_color_model
from wsoldeploy import ImageError, Localizer, ModelError, RuntimeEnvironmentError
from wsoldeploy.inference.runtime import import_onnxruntime

# For a bright image, this graph requests a tensor of 2**58 floats.
EXHAUSTING_GRAPH = COLOR_GRAPH.replace(
    "masks = GreaterOrEqual(maps, threshold)",
    """
    peak = ReduceMax<keepdims = 0>(maps)
    is_bright = Cast<to = 7>(peak)
    element_count = Constant<value_ints = [288230376151711744]>()
    shape = Mul(element_count, is_bright)
    zeros = ConstantOfShape(shape)
    total = ReduceSum<keepdims = 0>(zeros)
    level = Add(threshold, total)
    masks = GreaterOrEqual(maps, level)
    """,
)


@pytest.mark.parametrize(
    "error", [ImportError("libcudart.so.13 is missing"), OSError("DLL load failed"), AttributeError("no __version__")]
)
def test_localizer_diagnoses_onnxruntime_import_failure(color_model, monkeypatch, error):
    import_module = builtins.__import__

    def fail_for_onnxruntime(name, *arguments, **options):
        if name == "onnxruntime":
            raise error
        return import_module(name, *arguments, **options)

    monkeypatch.setattr(builtins, "__import__", fail_for_onnxruntime)
    import_onnxruntime.cache_clear()
    with pytest.raises(RuntimeEnvironmentError, match=rf"Cannot import onnxruntime \({error}\).*Uninstall both"):
        Localizer(color_model)


@pytest.mark.parametrize(
    ("graph", "manifest_overrides", "message"),
    [
        (COLOR_GRAPH.replace("images", "pixels"), {}, "inference failed"),
        (COLOR_GRAPH.replace("white = {255}", "white = {0}"), {}, "contains NaN or infinity"),
        (COLOR_GRAPH, {"classes": ["red"]}, "output 'scores' has 3 classes, but the manifest lists 1"),
        (COLOR_GRAPH.replace("Div(", "Unknown("), {}, "it cannot be loaded"),
    ],
    ids=["input name", "NaN", "class count", "operator"],
)
def test_localizer_rejects_invalid_graph(graph, manifest_overrides, message):
    path = write_color_model("m.onnx", graph, **manifest_overrides)
    with pytest.raises(ModelError, match=message):
        Localizer(path, device="cpu")(create_color_image())


def test_onnxruntime_allocation_failure_affects_only_one_image():
    localizer = Localizer(write_color_model("m.onnx", EXHAUSTING_GRAPH), device="cpu")
    with pytest.raises(ImageError, match="out of memory"):
        localizer(create_color_image())
    assert localizer(create_color_image(((250, 0, 0), RED_BOX))).boxes[0].xyxy == RED_BOX


@pytest.mark.parametrize(
    "function_path",
    [
        "wsoldeploy.vision.images._normalize_image",
        "wsoldeploy.inference.predictors.base.resize_to_square",
        "wsoldeploy.inference.engine.OnnxEngine._run_session",
        "wsoldeploy.vision.regions.find_regions",
    ],
)
def test_localizer_converts_memory_error_in_each_stage(color_model, monkeypatch, function_path):
    def fail_allocation(*_):
        raise MemoryError

    monkeypatch.setattr(function_path, fail_allocation)
    with pytest.raises(ImageError, match="out of memory"):
        Localizer(color_model, device="cpu")(create_color_image())
