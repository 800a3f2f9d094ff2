import io
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from tests.support.files import save_image
from tests.support.histology import create_tissue_image
from tests.support.images import RED_BOX, create_color_image
from tests.support.models import COLOR_GRAPH, write_color_model, write_stain_model
from wsoldeploy import ImageError, InputError, Localizer, ModelError

BLUE_BOX = (104, 0, 128, 64)
SOURCE_LOADERS = {
    "path": Path,
    "string": str,
    "image": Image.open,
    "array": lambda path: np.asarray(Image.open(path)),
    "bytes": Path.read_bytes,
    "bytearray": lambda path: bytearray(path.read_bytes()),
    "memoryview": lambda path: memoryview(path.read_bytes()),
    "file": lambda path: io.BytesIO(path.read_bytes()),
}


@pytest.fixture(scope="module")
def localizer(color_model):
    return Localizer(color_model, device="cpu")


def list_boxes(result):
    return [(box.label, box.xyxy) for box in result.boxes]


def create_two_color_image():
    return create_color_image(("red", RED_BOX), ((0, 0, 220), BLUE_BOX))


@pytest.mark.parametrize("source_type", SOURCE_LOADERS)
def test_localizer_accepts_source_type(localizer, source_type):
    result = localizer(SOURCE_LOADERS[source_type](save_image(create_color_image(), "red.png")))
    assert result.label == "red"
    assert result.score == 1
    assert list_boxes(result) == [("red", RED_BOX)]


@pytest.mark.parametrize("source_type", SOURCE_LOADERS)
def test_tiled_localizer_accepts_source_type(stain_model, source_type):
    source = SOURCE_LOADERS[source_type](save_image(create_tissue_image((60, 40, 200, 160)), "tile.png"))
    assert list_boxes(Localizer(stain_model, device="cpu")(source)) == [("tumor", (60, 40, 200, 160))]


def test_localizer_sorts_top_classes_by_score(localizer):
    assert list(localizer(create_two_color_image()).top_classes.items()) == [("red", 1), ("blue", 0.8627), ("green", 0)]


@pytest.mark.parametrize(("threshold", "expected"), [(None, []), (0.2, [("red", RED_BOX)])])
def test_threshold_overrides_stored_value(color_model, threshold, expected):
    image = create_color_image(((100, 0, 0), RED_BOX))
    assert list_boxes(Localizer(color_model, threshold=threshold)(image)) == expected


def test_threshold_of_zero_overrides_stored_value(color_model):
    assert list_boxes(Localizer(color_model, threshold=0)(create_color_image())) == [("red", (0, 0, 128, 64))]


def test_threshold_includes_equal_scores(color_model):
    result = Localizer(color_model, threshold=1)(Image.new("RGB", (8, 8), "red"))
    assert list_boxes(result) == [("red", (0, 0, 8, 8))]
    assert result.mask.all()


@pytest.mark.parametrize(("class_name", "expected"), [("Blue", [("blue", BLUE_BOX)]), ("green", [])])
def test_class_name_selects_map(color_model, class_name, expected):
    assert list_boxes(Localizer(color_model, class_name=class_name)(create_two_color_image())) == expected


def test_call_class_name_overrides_constructor(color_model):
    result = Localizer(color_model, class_name="green")(create_two_color_image(), "blue")
    assert result.label == "blue"
    assert result.score == 0.8627


@pytest.mark.parametrize(("ranking", "expected"), [("surest", (8, 8, 40, 40)), ("largest", (64, 8, 120, 56))])
def test_localizer_applies_stored_ranking(ranking, expected):
    image = create_color_image(("red", (8, 8, 40, 40)), ((170, 0, 0), (64, 8, 120, 56)))
    assert Localizer(write_color_model("m.onnx", ranking=ranking))(image).boxes[0].xyxy == expected


def test_suppressed_mask_gives_no_box():
    graph = COLOR_GRAPH.replace("GreaterOrEqual(maps, threshold)", "Less(maps, threshold)")  # empty at threshold 0
    result = Localizer(write_color_model("m.onnx", graph))(create_color_image())
    assert result.boxes == []
    assert not result.mask.any()


def test_localizer_rejects_missing_image(localizer):
    with pytest.raises(ImageError, match="No such file"):
        localizer("missing.jpg")


@pytest.mark.parametrize(
    ("arguments", "parameter", "message"),
    [
        ({"threshold": 50}, "threshold", "from 0 to 1"),
        ({"threshold": float("nan")}, "threshold", "from 0 to 1"),
        ({"device": "gpu"}, "device", "auto, cpu, cuda"),
        ({"precision": "double"}, "precision", "auto, float, half, int8"),
        ({"class_name": "pink"}, "class_name", "'pink'.*no such class"),
        ({"class_name": "gren"}, "class_name", "closest are 'green'"),
        ({"precision": "int8"}, "precision", "must be float"),
        ({"precision": "int8", "device": "cuda"}, "precision", "not supported on `device` cuda"),
        ({"precision": "half", "device": "cpu"}, "precision", "not supported on `device` cpu"),
        ({"mpp": 0.5}, "mpp", "only to histology models"),
    ],
)
def test_localizer_rejects_invalid_argument(color_model, arguments, parameter, message):
    with pytest.raises(InputError, match=message) as error_info:
        Localizer(color_model, **arguments)
    assert error_info.value.parameter == parameter


def test_localizer_rejects_missing_model():
    with pytest.raises(ModelError, match=r"'missing\.onnx' does not exist") as error_info:
        Localizer("missing.onnx")
    assert error_info.value.parameter == "model"


def test_localizer_rejects_background_class_name(stain_model):
    with pytest.raises(InputError, match="no regions for its background class"):
        Localizer(stain_model, class_name="normal")


def test_localizer_rejects_mpp_if_model_has_no_pixel_size():
    with pytest.raises(InputError, match="records no pixel size"):
        Localizer(write_stain_model("m.onnx", mpp=None), mpp=0.5)


def test_localizer_limits_window_count(stain_model):
    image = create_tissue_image(size=(112, 112))
    assert Localizer(stain_model, most_windows=4)(image).label == "normal"
    with pytest.raises(ImageError, match="needs 4 windows, and the limit is 3"):
        Localizer(stain_model, most_windows=3)(image)


def test_predict_raw_reports_progress_per_window(stain_model):
    fractions = []
    Localizer(stain_model).predict_raw(create_tissue_image(size=(112, 112)), on_progress=fractions.append)
    assert fractions == [0.25] * 4


@pytest.mark.parametrize("model_fixture", ["color_model", "stain_model"])
@pytest.mark.parametrize("seed", range(10))
def test_higher_threshold_shrinks_mask_and_keeps_boxes_in_image(request, model_fixture, seed):
    rng = np.random.default_rng(seed)
    width, height = size = rng.integers(1, 300, 2).tolist()
    image = Image.fromarray(rng.integers(0, 256, (6, 6, 3), np.uint8)).resize(size, Image.Resampling.BICUBIC)
    prediction = Localizer(request.getfixturevalue(model_fixture)).predict_raw(image)
    previous_mask = np.ones((height, width), bool)
    for result in map(prediction.apply_threshold, np.linspace(0, 1, 11).tolist()):
        assert not (result.mask & ~previous_mask).any()
        previous_mask = result.mask
        for x0, y0, x1, y1 in (box.xyxy for box in result.boxes):
            assert 0 <= x0 < x1 <= width
            assert 0 <= y0 < y1 <= height


def test_mask_includes_region_that_is_too_small_for_box(localizer):
    result = localizer(create_color_image(("red", (0, 0, 16, 32)), ("red", (28, 4, 30, 6)), size=(32, 32)))
    assert list_boxes(result) == [("red", (0, 0, 16, 32))]
    assert np.count_nonzero(result.mask) == 16 * 32 + 2 * 2


def test_predict_class_index_ignores_requested_class(localizer):
    assert localizer.predict_raw(create_two_color_image(), "blue").predict_class_index(0.5) == 0
