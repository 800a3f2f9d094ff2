"""The comparison of one image's masks from the model, from two pseudo-mask sources, and from the user.

The teacher of the training run was fitted to a dataset that the model file does not hold. Both sources are therefore
seeded with the model's mask, and the page says so.
"""

import math
from collections.abc import Callable
from functools import partial
from itertools import combinations
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageColor

from wsoldeploy.evaluation.ground_truth.masks import MaskPair, rasterize_ground_truth
from wsoldeploy.evaluation.ground_truth.types import GroundTruth
from wsoldeploy.evaluation.pixel_metrics import resize_mask
from wsoldeploy.evaluation.threshold import THRESHOLDS
from wsoldeploy.outputs.charts import Line, create_threshold_chart
from wsoldeploy.pseudo_labels.seeded.grabcut import run_grabcut
from wsoldeploy.serving.demo.analysis import Analysis
from wsoldeploy.serving.demo.comparison.jobs import JobQueue, Outcome
from wsoldeploy.serving.demo.comparison.sources import GROUND_TRUTH_STYLE, Style, convert_load_errors
from wsoldeploy.serving.demo.errors import ExpiredUploadError, format_error
from wsoldeploy.serving.demo.rendering import encode_data_url, render_template
from wsoldeploy.serving.demo.uploads import find_upload, validate_image_file
from wsoldeploy.utils.errors import ImageError, InputError
from wsoldeploy.vision.drawing import PRIMARY_COLOR, SECONDARY_COLOR
from wsoldeploy.vision.images import compute_fit_size
from wsoldeploy.vision.tiling import resolve_window_size
from wsoldeploy.vision.types import Mask

_GRABCUT_STYLE = Style("GrabCut", "#e69f00", "10 4", "Moves the model's outlines to where the colors change.")
_PROBE_STYLE = Style("Patch probe", "#009e73", "2 4", "Self-trained on this image's DINOv2 features.")
_GRABCUT_SIZE = 512
_DIFFERENCE_COLORS = {"both masks": "#009e73", "only the model's": PRIMARY_COLOR, "only the other": SECONDARY_COLOR}
_DIFFERENCE_ALPHA = 0.55
_MASK_SUBJECT = "This mask"


class _ComparedMask(NamedTuple):
    """The masks have the size of the preview image."""

    masks: MaskPair
    image_url: str
    iou_curve: list[tuple[float, float]]  # with the model's mask, per threshold


class Overlap(NamedTuple):
    """In percent. Two empty masks agree fully."""

    iou: float
    dice: float


def measure_overlap(first: MaskPair, second: MaskPair) -> Overlap:
    is_scored = ~(first.ignored & ~first.foreground | second.ignored & ~second.foreground)
    intersection = np.count_nonzero(first.foreground & second.foreground & is_scored)
    union = np.count_nonzero((first.foreground | second.foreground) & is_scored)
    return (
        Overlap(100 * intersection / union, 200 * intersection / (union + intersection)) if union else Overlap(100, 100)
    )


class MaskComparer:
    def __init__(self) -> None:
        self._jobs = JobQueue[_ComparedMask]()

    def render_comparison(self, analysis: Analysis, mask_upload: str) -> str:
        """Return at once. What is missing is computed in the background."""
        outcomes = {
            style: self._jobs.poll_job((analysis.key, style), partial(_compare_mask, analysis, function))
            for style, function in ((_GRABCUT_STYLE, _find_grabcut_mask), (_PROBE_STYLE, _find_probe_mask))
        }
        truth_outcome = self._poll_ground_truth(analysis, mask_upload) if mask_upload else None
        compared = {
            style: outcome.value
            for style, outcome in (*outcomes.items(), (GROUND_TRUTH_STYLE, truth_outcome))
            if outcome and outcome.value
        }
        threshold, model_masks = analysis.manifest.threshold.value, _find_model_mask(analysis)
        masks = {"Model": model_masks} | {style.name: value.masks for style, value in compared.items()}
        lines = [
            Line(style.name, value.iou_curve, style.color, style.dash_pattern) for style, value in compared.items()
        ]
        return render_template(
            "mask_comparison.html",
            analysis=analysis,
            threshold=threshold,
            model_url=_draw_differences(
                analysis.thumbnail, model_masks.foreground, np.zeros_like(model_masks.foreground)
            ),
            has_regions=model_masks.foreground.any(),
            outcomes=outcomes,
            truth_style=GROUND_TRUTH_STYLE,
            truth_outcome=truth_outcome,
            legend=_DIFFERENCE_COLORS,
            overlaps={pair: measure_overlap(masks[pair[0]], masks[pair[1]]) for pair in combinations(masks, 2)},
            chart=create_threshold_chart(lines, {f"Stored {threshold:g}": threshold}),
        )

    def _poll_ground_truth(self, analysis: Analysis, mask_upload: str) -> Outcome[_ComparedMask]:
        try:
            path = find_upload(mask_upload)
        except ExpiredUploadError as error:
            return Outcome(error=format_error(error, _MASK_SUBJECT))
        return self._jobs.poll_job((analysis.key, path), partial(_compare_mask, analysis, partial(_read_truth, path)))


def _compare_mask(analysis: Analysis, find_mask: Callable[[Analysis], MaskPair]) -> _ComparedMask:
    masks = find_mask(analysis)
    curve = [(value, measure_overlap(_find_model_mask(analysis, value), masks).iou) for value in THRESHOLDS]
    image_url = _draw_differences(analysis.thumbnail, _find_model_mask(analysis).foreground, masks.foreground)
    return _ComparedMask(masks, image_url, curve)


def _create_pair(analysis: Analysis, foreground: Mask, ignored: Mask | None = None) -> MaskPair:
    foreground = resize_mask(foreground, size := analysis.preview_image.size)
    return MaskPair(foreground, np.zeros_like(foreground) if ignored is None else resize_mask(ignored, size))


def _find_model_mask(analysis: Analysis, threshold: float | None = None) -> MaskPair:
    result = analysis.prediction.apply_threshold(threshold or analysis.manifest.threshold.value)
    return _create_pair(analysis, result.model_mask)


def _find_grabcut_mask(analysis: Analysis) -> MaskPair:
    image = analysis.preview_image
    seed_mask = resize_mask(_find_model_mask(analysis).foreground, compute_fit_size(image.size, _GRABCUT_SIZE))
    return _create_pair(analysis, run_grabcut(image, seed_mask))


def _find_probe_mask(analysis: Analysis) -> MaskPair:
    image, tiling = analysis.open_image(), analysis.prediction.spec.task.tiling
    window_size = resolve_window_size(image, tiling, None)[0] if tiling else math.inf
    with convert_load_errors():
        from wsoldeploy.pseudo_labels.seeded.probe import fit_seeded_probe  # imports torch

        return _create_pair(analysis, fit_seeded_probe(image, _find_model_mask(analysis).foreground, window_size))


def _read_truth(path: Path, analysis: Analysis) -> MaskPair:
    """Read the file as `evaluate` does."""
    try:
        validate_image_file(path)
        masks = rasterize_ground_truth(GroundTruth([], mask_paths=[path]), analysis.prediction.image.size).grid
    except ImageError as error:
        message = format_error(error, _MASK_SUBJECT).replace(f"its mask {path}", "it")
        raise InputError(message.replace("ratio of its", "ratio of the image's")) from error
    return _create_pair(analysis, *masks)


def _draw_differences(image: Image.Image, model_mask: Mask, other_mask: Mask) -> str:
    model_mask, other_mask = resize_mask(model_mask, image.size), resize_mask(other_mask, image.size)
    pixels = np.array(image)
    differences = model_mask & other_mask, model_mask & ~other_mask, other_mask & ~model_mask
    for mask, color in zip(differences, _DIFFERENCE_COLORS.values(), strict=True):
        pixels[mask] = (1 - _DIFFERENCE_ALPHA) * pixels[mask] + _DIFFERENCE_ALPHA * np.array(ImageColor.getrgb(color))
    return encode_data_url(Image.fromarray(pixels))
