"""Tiny model files with known outputs."""

from pathlib import Path

import onnx

from wsoldeploy.inference.graph.serialization import serialize_model
from wsoldeploy.inference.manifest import Curves, InputEntry, Manifest, ThresholdEntry, TissueEntry

# The classes are red, green and blue, and a class's map is that color channel.
COLOR_GRAPH = """
<ir_version: 10, opset_import: ["" : 20]>
colors (uint8[N, 32, 32, 3] images, float threshold, int64 class_index)
    => (float[N, 3] scores, int64[N, 1] map_classes, float[N, 1, 32, 32] maps, bool[N, 1, 32, 32] masks)
    <float threshold = {0.5}, int64 class_index = {-1}, float white = {255}, int64 zero = {0},
     int64[2] spatial_axes = {2, 3}, int64[1] channel_axis = {1}>
{
    floats = Cast<to = 1>(images)
    scaled = Div(floats, white)
    channels = Transpose<perm = [0, 3, 1, 2]>(scaled)
    scores = ReduceMax<keepdims = 0>(channels, spatial_axes)
    top1_class = ArgMax<axis = 1>(scores)
    is_unset = Less(class_index, zero)
    map_classes = Where(is_unset, top1_class, class_index)
    selected = GatherND<batch_dims = 1>(channels, map_classes)
    maps = Unsqueeze(selected, channel_axis)
    masks = GreaterOrEqual(maps, threshold)
}
"""

# The map is 1 minus the green channel, so stroma and tumor are equally far from the threshold.
_STAIN_GRAPH = """
<ir_version: 10, opset_import: ["" : 20]>
stain (uint8[N, 64, 64, 3] images, float threshold, int64 class_index)
    => (float[N, 2] scores, int64[N, 1] map_classes, float[N, 1, 64, 64] maps, bool[N, 1, 64, 64] masks)
    <float threshold = {0.5}, int64 class_index = {-1}, float white = {255}, float one = {1},
     int64[2] spatial_axes = {2, 3}, int64[1] green_index = {1}>
{
    floats = Cast<to = 1>(images)
    channels = Transpose<perm = [0, 3, 1, 2]>(floats)
    green = Gather<axis = 1>(channels, green_index)
    scaled = Div(green, white)
    maps = Sub(one, scaled)
    peak = ReduceMax<keepdims = 0>(maps, spatial_axes)
    complement = Sub(one, peak)
    scores = Concat<axis = 1>(complement, peak)
    ones = Add(complement, peak)
    rounded = Round(ones)
    map_classes = Cast<to = 7>(rounded)
    masks = GreaterOrEqual(maps, threshold)
}
"""


def write_color_model(path, graph=COLOR_GRAPH, **manifest_overrides):
    manifest = Manifest(
        name="colors",
        description="Localizes areas of color.",
        classes=["red", "green", "blue"],
        input=InputEntry(size=32),
        threshold=ThresholdEntry(value=0.5, source="a test", image_count=1, mean_iou=100),
        epoch=1,
        curves=Curves(selection=[(1, 100)], threshold=[(0.5, 100)]),
        method="none",
        backbone="none",
        license="none",
    )
    model = serialize_model(onnx.parser.parse_model(graph), manifest.model_copy(update=manifest_overrides))
    Path(path).write_bytes(model.content)
    return path


def write_stain_model(path, mpp=1.0):
    """Write a histology model with the classes normal and tumor."""
    return write_color_model(
        path,
        _STAIN_GRAPH,
        name="stain",
        classes=["normal", "tumor"],
        input=InputEntry(size=64, resize="tile-bilinear"),
        tissue=TissueEntry(window_size=64, mpp=mpp, background_class="normal"),
    )
