"""The Localize tab: the score map, the thresholded result, and the classes."""

from itertools import cycle
from typing import NamedTuple

from PIL import Image

from wsoldeploy.evaluation.threshold import THRESHOLDS
from wsoldeploy.inference.manifest import Manifest
from wsoldeploy.inference.predictions import MapPrediction, RawPrediction, WholeImagePrediction
from wsoldeploy.inference.predictors.multi_label import MultiLabelPrediction
from wsoldeploy.inference.spec import ModelSpec
from wsoldeploy.outputs.html import BOX_LEGEND
from wsoldeploy.serving.demo.analysis import Analysis
from wsoldeploy.serving.demo.rendering import Updates, encode_data_url, format_percent, render_template
from wsoldeploy.vision.boxes import Box
from wsoldeploy.vision.drawing import (
    PRIMARY_COLOR,
    SECONDARY_COLOR,
    dim_background,
    draw_boxes,
    get_class_color,
    overlay_heatmap,
)
from wsoldeploy.vision.results import Result
from wsoldeploy.vision.slides import SLIDE_SUFFIXES

# Assigned per image, since a model may have more classes than there are distinguishable colors.
_FOUND_CLASS_COLORS = (
    *(PRIMARY_COLOR, SECONDARY_COLOR, "#ff7a1a", "#00c896", "#ff8ad8"),
    *("#ffffff", "#a98bff", "#b5e61d", "#ff5a5a", "#c49a6c"),
)
_SLIDE_NOTE = "This is a slide. Choose a histology model, such as glas."


class _ClassRow(NamedTuple):
    name: str
    score: float
    color: str | None


def render_map(analysis: Analysis) -> str:
    heatmap = overlay_heatmap(analysis.preview_image, analysis.prediction.score_map)
    return render_template("map.html", url=encode_data_url(heatmap))


def render_result_updates(analysis: Analysis, unfiltered: Analysis, threshold: float, note: str) -> Updates:
    """`unfiltered` is the analysis from which a multi-label model's classes are listed."""
    prediction, spec = analysis.prediction, analysis.prediction.spec
    result = prediction.apply_threshold(threshold)
    found_colors = _assign_found_colors(unfiltered.prediction, result)
    image = draw_result(dim_background(analysis.preview_image, result.model_mask), result, unfiltered)
    labels = list(dict.fromkeys(box.label for box in result.boxes))
    legend = {name: found_colors[name] for name in labels} if found_colors else create_legend(spec, [result.boxes])
    class_names = dict.fromkeys([*found_colors, *result.top_classes, *filter(None, [analysis.key.class_name])])
    scores = dict(zip(spec.labels, prediction.class_scores.tolist(), strict=True)) | result.top_classes
    variables = {
        "url": encode_data_url(image),
        "legend": legend,
        "result": result,
        "labels": labels if found_colors and labels else [analysis.key.class_name or result.label],
        "spec": spec,
        "key": analysis.key,
        "threshold": threshold,
        "note": _SLIDE_NOTE if analysis.key.path.suffix.lower() in SLIDE_SUFFIXES and not spec.task.tiling else note,
        "reason": None if result.boxes else explain_empty_result(prediction, analysis.manifest, threshold),
        "class_rows": [_ClassRow(name, scores[name], found_colors.get(name)) for name in class_names if name in scores],
    }
    return {name: {"value": render_template(f"{name}.html", **variables)} for name in ("mask", "summary", "classes")}


def draw_result(image: Image.Image, result: Result, unfiltered: Analysis) -> Image.Image:
    """Draw in place. A multi-label model's boxes have the colors of their classes."""
    if not (colors := _assign_found_colors(unfiltered.prediction, result)):
        return result.draw_regions(image)
    return draw_boxes(image, result.boxes, result.decoded_image.size, [colors[box.label] for box in result.boxes])


def create_legend(spec: ModelSpec, box_lists: list[list[Box]]) -> dict[str, str]:
    """Return the colors with which `Result.draw_regions` draws the boxes of these images, by their meaning."""
    box_legend = dict(list(BOX_LEGEND.items())[: max(map(len, box_lists), default=0)])
    if spec.task.target_type == "box":
        return box_legend
    labels = {box.label for boxes in box_lists for box in boxes}
    colors = {name: get_class_color(index) for index, name in enumerate(spec.labels) if name in labels}
    if spec.task.is_anomaly:  # it draws both
        return {f"outline of {name}": color for name, color in colors.items()} | box_legend
    return colors


def explain_empty_result(prediction: RawPrediction, manifest: Manifest, threshold: float) -> str:
    """Return why `prediction` has no region at `threshold`."""
    spec, peak = prediction.spec, float(prediction.score_map.max())
    if spec.task.is_anomaly and prediction.foreground_score < threshold:
        score = prediction.foreground_score
        return f"The image's score for not being {spec.task.background_class} is {score:.2f}, below the threshold."
    if isinstance(prediction, WholeImagePrediction) and spec.classes and spec.kind == "map":
        name, score = spec.classes[prediction.class_index], float(prediction.scores[prediction.class_index])
        if isinstance(prediction, MultiLabelPrediction) and manifest.multi_label and not prediction.present_indices:
            min_score = manifest.multi_label.class_thresholds[prediction.class_index]
            return (
                f"The class {name} scores {format_percent(score)}, and counts as present from "
                f"{format_percent(min_score)}. The slider does not change that."
            )
        if peak < THRESHOLDS[0] or (isinstance(prediction, MapPrediction) and not prediction.is_present):
            return (
                f"The model does not find {name} in this image (its score is {format_percent(score)}), "
                "so a lower threshold does not help."
            )
    if peak < THRESHOLDS[0]:
        return "The map is empty, so a lower threshold does not help."
    if peak < threshold:
        return f"The map's highest value is {int(100 * peak) / 100:g}, below the threshold."
    return "What exceeds the threshold is too small or too faint to count."


def _assign_found_colors(prediction: RawPrediction, result: Result) -> dict[str, str]:
    """A graph outputs only a few maps, so `result` may have a requested class that `prediction` lacks."""
    if not isinstance(prediction, MultiLabelPrediction):
        return {}
    indices = sorted(prediction.present_indices, key=lambda index: -prediction.scores[index])
    names = dict.fromkeys(
        [*(prediction.spec.classes[index] for index in indices), *(box.label for box in result.boxes)]
    )
    return dict(zip(names, cycle(_FOUND_CLASS_COLORS), strict=False))
