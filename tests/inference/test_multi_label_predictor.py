"""A multi-label model whose maps are the color channels. Blue is present only from a score of 0.9."""

import pytest

from tests.support.images import create_color_image
from tests.support.models import write_color_model
from wsoldeploy import Localizer, ModelError
from wsoldeploy.inference.manifest import MultiLabelEntry

GRAPH = """
<ir_version: 10, opset_import: ["" : 20]>
colors (uint8[N, 32, 32, 3] images, float threshold, int64 class_index)
    => (float[N, 3] scores, int64[N, 3] map_classes, float[N, 3, 32, 32] maps, bool[N, 3, 32, 32] masks)
    <float threshold = {0.5}, int64 class_index = {-1}, float white = {255}, int64[2] spatial_axes = {2, 3},
     int64[1, 3] all_classes = {0, 1, 2}, float[3] class_thresholds = {0.5, 0.5, 0.9}>
{
    floats = Cast<to = 1>(images)
    scaled = Div(floats, white)
    maps = Transpose<perm = [0, 3, 1, 2]>(scaled)
    scores = ReduceMax<keepdims = 0>(maps, spatial_axes)
    map_classes = Identity(all_classes)
    is_present = GreaterOrEqual(scores, class_thresholds)
    gates = Unsqueeze(is_present, spatial_axes)
    is_above = GreaterOrEqual(maps, threshold)
    masks = And(is_above, gates)
}
"""
RED_BOX, GREEN_BOX, BLUE_BOX = (0, 0, 12, 12), (16, 0, 28, 12), (0, 16, 12, 28)
IMAGE = create_color_image(((204, 0, 0), RED_BOX), ((0, 255, 0), GREEN_BOX), ((0, 0, 204), BLUE_BOX), size=(32, 32))


def create_localizer(class_thresholds=(0.5, 0.5, 0.9), **options):
    entry = MultiLabelEntry(class_thresholds=class_thresholds, **options)
    return Localizer(write_color_model("model.onnx", GRAPH, multi_label=entry))


def test_localizer_boxes_each_present_class_with_its_label():
    result = create_localizer()(IMAGE)
    assert [(box.label, box.xyxy, box.score) for box in result.boxes] == [
        ("green", GREEN_BOX, 1),
        ("red", RED_BOX, 0.8),
    ]
    assert result.mask.sum() == 2 * 12**2
    assert result.map[20, 5] == 0


@pytest.mark.parametrize(("class_name", "expected_boxes"), [("red", [RED_BOX]), ("blue", [])])
def test_localizer_boxes_requested_class_only_if_present(class_name, expected_boxes):
    assert [box.xyxy for box in create_localizer()(IMAGE, class_name).boxes] == expected_boxes


def test_localizer_separates_instances_that_touch_at_neck():
    image = create_color_image(*[("red", box) for box in (RED_BOX, GREEN_BOX, (12, 5, 16, 7))], size=(32, 32))
    assert sorted(box.xyxy[0] // 10 for box in create_localizer()(image).boxes) == [0, 1]


def test_localizer_labels_image_without_boxes_as_negative_class():
    result = create_localizer(negative_class="ok")(create_color_image(((51, 0, 0), RED_BOX)))
    assert (result.label, result.score, result.boxes) == ("ok", 0.8, [])


def test_multi_label_model_has_format_2():
    assert create_localizer().model.manifest.format_version == 2


def test_localizer_rejects_wrong_threshold_count():
    with pytest.raises(ModelError, match="one threshold per class"):
        create_localizer([0.5])
