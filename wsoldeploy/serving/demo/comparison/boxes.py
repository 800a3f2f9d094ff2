"""The comparison of one image's boxes from the model, from each pseudo-label source, and from the user."""

import re
from typing import NamedTuple

import cv2
import numpy as np

from wsoldeploy.evaluation.threshold import THRESHOLDS
from wsoldeploy.outputs.charts import Line, create_threshold_chart
from wsoldeploy.serving.demo.analysis import Analysis
from wsoldeploy.serving.demo.comparison.box_sources import BoxOutcomes, PseudoBox
from wsoldeploy.serving.demo.comparison.jobs import Outcome
from wsoldeploy.serving.demo.comparison.sources import GROUND_TRUTH_STYLE, Style
from wsoldeploy.serving.demo.rendering import encode_data_url, render_template
from wsoldeploy.utils.errors import InputError
from wsoldeploy.vision.boxes import compute_iou_matrix
from wsoldeploy.vision.drawing import PRIMARY_COLOR, overlay_heatmap
from wsoldeploy.vision.regions import compute_otsu_threshold
from wsoldeploy.vision.types import Size, Xyxy

_SOURCE_STYLES = {
    "selective-search": Style("Selective Search", "#e69f00", "10 4", "Merges regions of similar color and texture."),
    "lost": Style("LOST", "#cc79a7", "2 4", "Expands the patch that is least similar to the rest."),
    "tokencut": Style("TokenCut", "#009e73", "10 4 2 4", "Cuts the patch similarity graph in two."),
    "clip": Style("CLIP", "#56b4e9", "5 5", "Finds what “{}” describes."),
    "detr": Style("DETR", "#d55e00", "16 4", "A detector trained on other data. Its classes are ignored."),
}
_NUMBER_PATTERN = re.compile(r"-?(?:\d+\.?\d*|\.\d+)(?:e-?\d+)?", re.IGNORECASE)


class _Panel(NamedTuple):
    style: Style
    outcome: Outcome[PseudoBox]

    @property
    def box(self) -> Xyxy | None:
        return self.outcome.value.box if self.outcome.value else None


def parse_box(text: str, image_size: Size) -> Xyxy:
    """If no coordinate exceeds 1, they are fractions of the image's sides."""
    values = np.array(_NUMBER_PATTERN.findall(text), float)
    if len(values) == 4 and np.isfinite(values).all():
        x0, y0, x1, y1 = map(round, (values * (image_size * 2) if np.abs(values).max() <= 1 else values).tolist())
        if 0 <= x0 < x1 <= image_size[0] and 0 <= y0 < y1 <= image_size[1]:
            return x0, y0, x1, y1
    raise InputError(
        f"A box is left, top, right, bottom: in pixels within {image_size[0]} x {image_size[1]}, or from 0 to 1."
    )


def render_box_overview(analysis: Analysis, outcomes: BoxOutcomes, threshold: float) -> str:
    """Render all pseudo boxes in one figure, with the model's box at `threshold`."""
    model_box, panels = analysis.find_top_box(threshold), _create_source_panels(outcomes)
    return render_template(
        "box_overview.html",
        analysis=analysis,
        model_box=model_box,
        scored_panels=[(panel, _compute_iou(model_box, panel.box)) for panel in panels if panel.box],
    )


def render_box_comparison(analysis: Analysis, outcomes: BoxOutcomes, box_text: str) -> str:
    prediction = analysis.prediction
    stored, otsu = analysis.manifest.threshold.value, compute_otsu_threshold(prediction.score_map)
    model_styles = {
        Style("Model", PRIMARY_COLOR, "none", f"At its stored threshold, {stored:g}."): stored,
        Style("Otsu", PRIMARY_COLOR, "5 5", f"The same map at Otsu's threshold, {otsu:.2f}."): otsu,
    }
    model_panels = [_create_panel(style, analysis.find_top_box(value)) for style, value in model_styles.items()]
    source_panels, truth_panel = _create_source_panels(outcomes), _create_truth_panel(box_text, prediction.image.size)
    other_panels = [panel for panel in (*source_panels, truth_panel) if panel and panel.outcome.value]
    panels = [*model_panels, *other_panels]
    lines = [
        Line(style.name, _compute_iou_curve(analysis, outcome.value.box), style.color, style.dash_pattern)
        for style, outcome in other_panels
        if outcome.value and outcome.value.box
    ]
    cam_url = None
    if classification := outcomes.classification.value:
        cam = cv2.resize(np.array(classification.cam, np.float32) / 100, analysis.thumbnail.size)
        cam_url = encode_data_url(overlay_heatmap(analysis.thumbnail, np.asarray(cam, np.float32)))
    return render_template(
        "box_comparison.html",
        analysis=analysis,
        outcomes=outcomes,
        heatmap_url=encode_data_url(overlay_heatmap(analysis.thumbnail, prediction.score_map)),
        cam_url=cam_url,
        model_panels=model_panels,
        source_panels=source_panels,
        truth_panel=truth_panel,
        panels=panels,
        ious=[[_compute_iou(row.box, column.box) for column in panels] for row in panels],
        chart=create_threshold_chart(lines, {f"Stored {stored:g}": stored, f"Otsu {otsu:.2f}": otsu}),
    )


def _create_panel(style: Style, box: Xyxy | None) -> _Panel:
    return _Panel(style, Outcome(PseudoBox(box=box, scored_boxes=[], rejected_boxes=[], proposal_count=0)))


def _create_source_panels(outcomes: BoxOutcomes) -> list[_Panel]:
    clip_name = outcomes.clip_name or "the class name"
    return [
        _Panel(style._replace(caption=style.caption.format(clip_name)), outcomes.pseudo_boxes[name])
        for name, style in _SOURCE_STYLES.items()
    ]


def _create_truth_panel(box_text: str, image_size: Size) -> _Panel | None:
    try:
        return _create_panel(GROUND_TRUTH_STYLE, parse_box(box_text, image_size)) if box_text.strip() else None
    except InputError as error:
        return _Panel(GROUND_TRUTH_STYLE, Outcome(error=str(error)))


def _compute_iou(box: Xyxy | None, other_box: Xyxy | None) -> float:
    """In percent."""
    return 100 * float(compute_iou_matrix(box, other_box)[0, 0]) if box and other_box else 0


def _compute_iou_curve(analysis: Analysis, box: Xyxy) -> list[tuple[float, float]]:
    return list(zip(THRESHOLDS, (_compute_iou(top_box, box) for top_box in analysis.top_boxes), strict=True))
